//! Where the tables of the running scenario lie.

use std::sync::Mutex;

use idem_diesel::Store;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Layout {
    OneServer,
    /// On plain PostgreSQL. As on Citus, a transfer's tenant is its payer.
    Partitioned,
    CitusByTenant,
    CitusBySchema,
}

static CURRENT: Mutex<Layout> = Mutex::new(Layout::OneServer);

impl Layout {
    pub fn current() -> Self {
        *CURRENT.lock().unwrap()
    }

    pub fn make_current(self) {
        *CURRENT.lock().unwrap() = self;
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::OneServer => "",
            Self::Partitioned => "partitioned",
            Self::CitusByTenant => "citus-by-tenant",
            Self::CitusBySchema => "citus-by-schema",
        }
    }

    pub fn is_on_citus(self) -> bool {
        matches!(self, Self::CitusByTenant | Self::CitusBySchema)
    }

    pub fn has_tenants(self) -> bool {
        matches!(self, Self::Partitioned | Self::CitusByTenant)
    }

    pub fn store(self) -> Store {
        match self {
            Self::OneServer => Store::new(),
            Self::Partitioned | Self::CitusByTenant => Store::new().colocate_with("accounts"),
            Self::CitusBySchema => Store::new().table("bank.idem_keys"),
        }
    }

    /// What follows the creation of one of the suite's tables.
    pub fn spread(self, table: &str, column: &str) -> Option<String> {
        match self {
            Self::OneServer | Self::CitusBySchema => None,
            Self::CitusByTenant => Some(format!("SELECT create_distributed_table('{table}', '{column}')")),
            Self::Partitioned => Some(idem_tests::partitioned(table, column)),
        }
    }
}

/// The store of the running scenario.
pub fn store() -> Store {
    Layout::current().store()
}
