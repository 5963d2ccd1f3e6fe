//! The tenant that a scope names, where tables are distributed by tenant.

use serde_json::Value;

use crate::cause::{Cause, ErrorKind};

/// A value of the column by which the tables are distributed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Tenant {
    SmallInt(i16),
    Integer(i32),
    BigInt(i64),
    Text(String),
    Uuid([u8; 16]),
}

/// The type of the tenant column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum TenantType {
    SmallInt,
    Integer,
    BigInt,
    Text,
    Uuid,
}

impl TenantType {
    /// From PostgreSQL's name for it.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "smallint" => Self::SmallInt,
            "integer" => Self::Integer,
            "bigint" => Self::BigInt,
            "text" | "character varying" => Self::Text,
            "uuid" => Self::Uuid,
            _ => return None,
        })
    }

    /// The tenant of a canonical scope: the scope itself, or the first part of a tuple. The empty scope, which only idem's
    /// own rows have, gets zero.
    pub fn tenant_of(self, scope: &str) -> Result<Tenant, Cause> {
        let text = match self {
            Self::Uuid if scope.is_empty() => Some("0".repeat(32)),
            _ if scope.is_empty() => Some("0".into()),
            _ => serde_json::from_str(scope).ok().and_then(first_part),
        };
        text.and_then(|text| self.parse(text)).ok_or_else(|| {
            let expected = match self {
                Self::SmallInt => "a 16-bit integer",
                Self::Integer => "a 32-bit integer",
                Self::BigInt => "a 64-bit integer",
                Self::Text => "text without NUL",
                Self::Uuid => "a UUID",
            };
            Cause::new(ErrorKind::InvalidTenant, format!("a tenant is {expected}"))
        })
    }

    fn parse(self, text: String) -> Option<Tenant> {
        match self {
            Self::SmallInt => text.parse().ok().map(Tenant::SmallInt),
            Self::Integer => text.parse().ok().map(Tenant::Integer),
            Self::BigInt => text.parse().ok().map(Tenant::BigInt),
            Self::Text => (!text.contains('\0')).then_some(Tenant::Text(text)),
            Self::Uuid => {
                let digits = text.replace('-', "");
                let is_uuid = digits.len() == 32 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
                let number = u128::from_str_radix(&digits, 16).ok().filter(|_| is_uuid)?;
                Some(Tenant::Uuid(number.to_be_bytes()))
            }
        }
    }
}

impl Tenant {
    /// The tenant as text, for PostgreSQL to cast.
    pub fn into_text(self) -> String {
        match self {
            Self::SmallInt(int) => int.to_string(),
            Self::Integer(int) => int.to_string(),
            Self::BigInt(int) => int.to_string(),
            Self::Text(text) => text,
            Self::Uuid(bytes) => format!("{:032x}", u128::from_be_bytes(bytes)),
        }
    }
}

fn first_part(scope: Value) -> Option<String> {
    match scope {
        Value::String(text) => Some(text),
        Value::Number(number) => number.as_i128().map(|int| int.to_string()),
        Value::Array(parts) => first_part(parts.into_iter().next()?),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::canonical;

    #[test]
    fn a_tenant_is_the_scope_or_its_first_part() {
        for scope in [canonical::scope(&7), canonical::scope("7"), canonical::scope(&(7, "user"))] {
            let scope = scope.unwrap();
            assert_eq!(TenantType::BigInt.tenant_of(&scope), Ok(Tenant::BigInt(7)));
            assert_eq!(TenantType::Text.tenant_of(&scope), Ok(Tenant::Text("7".into())));
        }
        let quoted = canonical::scope("a\"b\n").unwrap();
        assert_eq!(TenantType::Text.tenant_of(&quoted), Ok(Tenant::Text("a\"b\n".into())));
        let uuid = TenantType::Uuid.tenant_of(r#""00000000-0000-0000-0000-0000000000Ff""#).unwrap();
        assert_eq!(uuid, Tenant::Uuid(255_u128.to_be_bytes()));
        assert_eq!(uuid.into_text(), format!("{:032x}", 255));
    }

    #[test]
    fn any_other_scope_is_refused() {
        for (of_type, scope) in [
            (TenantType::SmallInt, "32768"),
            (TenantType::Integer, "2147483648"),
            (TenantType::BigInt, "9223372036854775808"),
            (TenantType::BigInt, r#""acme""#),
            (TenantType::Text, "null"),
            (TenantType::Text, "true"),
            (TenantType::Text, r#"{"id":7}"#),
            (TenantType::Text, r#""a\u0000""#),
            (TenantType::Uuid, "7"),
            (TenantType::Uuid, r#""+0000000000000000000000000000007""#),
        ] {
            assert_eq!(of_type.tenant_of(scope).unwrap_err().kind, ErrorKind::InvalidTenant, "{scope}");
        }
    }
}
