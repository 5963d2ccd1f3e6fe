//! What was asked of the workers, and what they answered.

use serde::{Deserialize, Serialize};

pub const ACCOUNTS: i64 = 16;

/// What a key means. Each call with the key makes the same one.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, diesel::Queryable)]
pub struct Transfer {
    pub payer: i64,
    pub payee: i64,
    pub cents: i64,
}

impl Transfer {
    pub fn of(key: i64) -> Self {
        let mut random = crate::random(key.unsigned_abs());
        let payer = random.i64(0..ACCOUNTS);
        Self { payer, payee: (payer + random.i64(1..ACCOUNTS)) % ACCOUNTS, cents: random.i64(1..10_000) }
    }
}

/// A body writes its call's number and returns it, so every row and every answer names the call that ran.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Executed(i64),
    Replayed(i64),
    Failed(Failure),
    /// The worker died first.
    Silence,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// The name of an `ErrorKind`.
    pub kind: String,
    /// Whether idem raised it, and told the caller not to retry.
    pub is_final: bool,
    pub text: String,
}

impl Answer {
    pub fn value(&self) -> Option<i64> {
        match *self {
            Self::Executed(call) | Self::Replayed(call) => Some(call),
            _ => None,
        }
    }

    pub fn is(&self, kind: &str) -> bool {
        matches!(self, Self::Failed(failure) if failure.kind == kind)
    }

    /// Whether the call may have committed without saying so.
    pub fn is_unknown(&self) -> bool {
        *self == Self::Silence || self.is("OutcomeUnknown")
    }

    pub fn is_final(&self) -> bool {
        matches!(self, Self::Failed(Failure { is_final: true, .. }))
    }
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub key: i64,
    pub call: i64,
    pub answer: Answer,
}
