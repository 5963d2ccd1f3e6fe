//! Whether a store's tables are on one server or on Citus. The server is asked once, and only for a store that names a schema
//! or a table to colocate with.

use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

use idem_core::cause::{Cause, ErrorKind};
use idem_core::tenant::TenantType;

use super::state::Transaction;
use crate::backend::Backend;
use crate::driver::row::{FromRow, Row};
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;

const QUERY: &str = "SELECT to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL, to_regclass('$table') IS NOT NULL, \
    (SELECT format_type(atttypid, NULL) FROM pg_attribute WHERE attrelid = to_regclass('$table') AND attname = 'tenant')";

static KNOWN: RwLock<BTreeMap<Table, Layout>> = RwLock::new(BTreeMap::new());

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layout {
    OneServer,
    /// On Citus, with all tables on one node, as in a distributed schema.
    OneNode,
    /// Records, runs and waits have a column `tenant`. Signals and the outbox stay on the coordinator.
    ByTenant(TenantType),
}

/// What the server says of a table.
pub(crate) struct Found {
    pub(crate) has_citus: bool,
    pub(crate) is_installed: bool,
    /// The type of its column `tenant`.
    pub(crate) tenant_type: Option<String>,
}

impl FromRow for Found {
    fn from_row(row: &mut Row) -> Option<Self> {
        Some(Self { has_citus: row.take()?, is_installed: row.take()?, tenant_type: row.take()? })
    }
}

impl Transaction<'_> {
    pub(crate) async fn layout(&mut self, table: &Table) -> Result<Layout, Error> {
        if !self.must_ask(table) {
            return Ok(Layout::OneServer);
        }
        let known = KNOWN.read().unwrap_or_else(PoisonError::into_inner).get(table).copied();
        match known {
            Some(layout) => Ok(layout),
            None => Box::pin(self.learn_layout(table)).await,
        }
    }

    /// Whether PostgreSQL's statements that do several things at once can be used. Citus would commit them in two phases.
    pub(crate) async fn is_one_postgres(&mut self, table: &Table) -> Result<bool, Error> {
        Ok(self.backend == Backend::Postgres && self.layout(table).await? == Layout::OneServer)
    }

    fn must_ask(&self, table: &Table) -> bool {
        table.colocated_with().is_some() || (self.backend == Backend::Postgres && !table.schema().is_empty())
    }

    /// Asks again. Fails if the process has had another answer for this name, as from another database.
    pub(crate) async fn confirm_layout(&mut self, table: &Table) -> Result<(), Error> {
        if self.must_ask(table) && self.layout(table).await? != self.learn_layout(table).await? {
            let detail = "this process has met a table of the same name that lies otherwise; rename one, or start again";
            return Err(Error::of(Cause::new(ErrorKind::UnsafeTable, detail)));
        }
        Ok(())
    }

    async fn learn_layout(&mut self, table: &Table) -> Result<Layout, Error> {
        let found = self.find_table(table).await?;
        let layout = match (table.colocated_with(), found.tenant_type.as_deref().and_then(TenantType::named))
        {
            (None, _) if found.has_citus => Layout::OneNode,
            (None, _) => Layout::OneServer,
            (Some(_), Some(of_type)) => Layout::ByTenant(of_type),
            (Some(_), None) => {
                let detail = format!("it is `{}`, with a column `tenant`", table.name());
                return Err(Error::of(Cause::new(ErrorKind::NotInstalled, detail)));
            }
        };
        KNOWN.write().unwrap_or_else(PoisonError::into_inner).entry(table.clone()).or_insert(layout);
        Ok(layout)
    }

    pub(crate) async fn find_table(&mut self, table: &Table) -> Result<Found, Error> {
        if self.backend != Backend::Postgres {
            return Err(Error::of(Cause::new(
                ErrorKind::UnsupportedDatabase,
                "`colocate_with` needs PostgreSQL",
            )));
        }
        let rows = self.send_query(Statement::on(table, QUERY)).await;
        let found = self.take_answer(rows).await?.first_mut().and_then(Row::take);
        found.ok_or_else(|| diesel::result::Error::NotFound.into())
    }

    /// Gives a statement its tenant, if its tables have one.
    pub(super) async fn with_tenant<'s>(&mut self, statement: Statement<'s>) -> Result<Statement<'s>, Error> {
        let Some(table) = statement.colocated_table() else { return Ok(statement) };
        match self.layout(table).await? {
            Layout::ByTenant(of_type) => statement.with_tenant(of_type).map_err(Error::of),
            Layout::OneServer | Layout::OneNode => Ok(statement),
        }
    }
}
