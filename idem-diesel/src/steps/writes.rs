//! What a run's owner writes. Each write checks, in its own transaction, that the run is still the owner's.

use std::borrow::Cow;
use std::time::Duration;

use idem_core::ErrorKind;
use idem_core::address::Address;
use idem_core::new_record::{NewRecord, capped_micros};
use idem_core::record::{self, Stored};

use super::rows::{StepKind, StepRow};
use super::tables::{POSTGRES, SHARED};
use crate::backend::Backend;
use crate::driver::interface::BoxFuture;
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::keys::params::{RunKey, StoreParams, bind_address};
use crate::keys::postgres::{bind_store, is_division_by_zero};
use crate::keys::{claims, notes, records};
use crate::protocol::call::LastWrite;
use crate::store::Store;
use crate::transaction::state::Transaction;

/// A run, and the random number that stands for one attempt at it.
#[derive(Clone)]
pub(super) struct Ownership {
    pub(super) run: String,
    pub(super) scope: String,
    pub(super) owner: i64,
}

impl Ownership {
    pub(super) fn key(&self) -> RunKey<'_> {
        RunKey { id: &self.run, scope: &self.scope }
    }

    pub(super) fn bind(&self, table: &Table, sql: &'static str) -> Statement<'_> {
        self.key().bind(table, sql).int("owner", self.owner)
    }
}

/// Records steps, and renews the lease. With a run's first steps, it inserts the run.
#[derive(Clone)]
pub(super) struct Save {
    pub(super) store: Store,
    pub(super) ownership: Ownership,
    pub(super) lease: Duration,
    pub(super) new_run: Option<NewRun>,
    pub(super) steps: Vec<StepRow>,
}

#[derive(Clone)]
pub(super) struct NewRun {
    pub(super) address: Address,
    pub(super) ttl: Option<i64>,
    pub(super) version: i64,
    pub(super) arguments: Vec<u8>,
    /// The `traceparent` of the call that begins it.
    pub(super) trace: Option<StepRow>,
}

impl Save {
    /// Saves in a transaction that does nothing else. The run must exist.
    pub(super) async fn commit_alone(&self, mut tx: Transaction<'_>) -> Result<(), Error> {
        let busy_timeout = self.store.limits().busy_timeout;
        if tx.is_one_postgres(self.store.valid_table()?).await? {
            return tx.run_alone(busy_timeout, |tx, _| Box::pin(self.write_in_one_statement(tx))).await;
        }
        tx.run_in_own(busy_timeout, |tx, _| Box::pin(self.write_in_turn(tx))).await
    }

    /// Adds the row that gives later attempts the downstream keys of this one, if the run's key was used before.
    fn with_replaces(&self, record: Option<&NewRecord>) -> Result<Cow<'_, Self>, Error> {
        let mut save = Cow::Borrowed(self);
        if let Some(NewRecord { address, replaces: Some(replaces), .. }) = record {
            let json = replaces.to_string().into();
            let place = (-1, "", StepRow::REPLACES);
            let row = StepRow::encrypt(place, json, address, &self.ownership.run, &self.store.encryption)?;
            save.to_mut().steps.push(row);
        }
        Ok(save)
    }

    async fn write_in_one_statement(&self, tx: &mut Transaction<'_>) -> Result<(), Error> {
        match tx.execute(self.postgres_statement(tx, None)?).await {
            Err(error) if is_division_by_zero(&error) => require_owner(false),
            executed => executed.map(drop),
        }
    }

    pub(super) async fn write_in_turn(&self, tx: &mut Transaction<'_>) -> Result<(), Error> {
        let table = self.store.valid_table()?;
        let mut sql = const { SHARED.get("renew") };
        if let Some(run) = &self.new_run {
            claims::check_size(tx, &run.arguments, ErrorKind::RequestTooLarge).await?;
            notes::note_run(tx, table, &run.address).await?;
            sql = const { SHARED.get("insert_run") };
        }
        require_owner(tx.execute(self.bind(Statement::on(table, sql))).await? == 1)?;
        insert_steps(tx, table, self.ownership.key(), &self.steps).await
    }

    /// Only a new run comes with a record to store.
    fn postgres_statement<'a>(
        &'a self,
        tx: &Transaction<'_>,
        record: Option<StoreParams<'a>>,
    ) -> Result<Statement<'a>, Error> {
        let table = self.store.valid_table()?;
        let statement = match record {
            Some(record) => bind_store(table, record).within(const { POSTGRES.get("start") }),
            None => Statement::on(table, const { POSTGRES.get("save") }),
        };
        Ok(bind_steps(self.bind(statement), &self.steps).bool("is_nested", tx.is_nested()))
    }

    fn bind<'a>(&'a self, statement: Statement<'a>) -> Statement<'a> {
        let statement = statement
            .text("run", &*self.ownership.run)
            .text("scope", &*self.ownership.scope)
            .int("owner", self.ownership.owner)
            .int("lease", capped_micros(self.lease))
            .bool("has_progress", !self.steps.is_empty())
            .bool("has_request", self.steps.iter().any(|step| step.kind == StepKind::Request.word()));
        let Some(run) = &self.new_run else { return statement };
        statement
            .text("operation", &*run.address.operation)
            .text("key", &*run.address.key)
            .int("run_ttl", run.ttl)
            .int("version", run.version)
            .bytes("arguments", Some(&run.arguments))
    }
}

impl LastWrite for Save {
    fn write_and_commit<'a>(
        &'a self,
        tx: &'a mut Transaction<'_>,
        record: Option<StoreParams<'a>>,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            let save = self.with_replaces(record.map(|params| params.record))?;
            let table = self.store.valid_table()?;
            let busy_timeout = self.store.limits().busy_timeout;
            if !tx.is_one_postgres(table).await? {
                tx.end_session_if_frozen().await?;
                save.write_in_turn(tx).await?;
                return claims::store_and_commit(tx, table, record.as_slice(), busy_timeout).await;
            }
            let note_key = notes::run_note_key(tx)?;
            let statement = save.postgres_statement(tx, record)?.text("note_key", &*note_key);
            let is_committed = tx.execute_and_commit(statement, is_division_by_zero, busy_timeout).await?;
            if record.is_some() { claims::require_record(is_committed) } else { require_owner(is_committed) }
        })
    }
}

/// Binds the columns of steps as PostgreSQL's arrays.
pub(super) fn bind_steps<'a>(statement: Statement<'a>, steps: &'a [StepRow]) -> Statement<'a> {
    statement
        .ints("positions", steps.iter().map(|step| step.position))
        .texts("names", steps.iter().map(|step| Some(&*step.name)))
        .texts("kinds", steps.iter().map(|step| Some(&*step.kind)))
        .ints("versions", steps.iter().map(|step| step.version))
        .blobs("contents", steps.iter().map(|step| Some(&*step.content)))
}

fn require_owner(is_owner: bool) -> Result<(), Error> {
    if is_owner { Ok(()) } else { Err(Error::of(ErrorKind::RunLost)) }
}

pub(super) async fn insert_steps(
    tx: &mut Transaction<'_>,
    table: &Table,
    run: RunKey<'_>,
    steps: &[StepRow],
) -> Result<(), Error> {
    for step in steps {
        claims::check_size(tx, &step.content, ErrorKind::ResponseTooLarge).await?;
        let statement = run
            .bind(table, const { SHARED.get("insert_step") })
            .int("position", step.position)
            .text("name", &*step.name)
            .text("kind", &*step.kind)
            .int("version", step.version)
            .bytes("content", Some(&step.content));
        tx.execute(statement).await?;
    }
    Ok(())
}

/// Deletes the run and its steps, and makes its record an ordinary one that holds `stored`.
pub(super) struct Finish<'a> {
    pub(super) store: &'a Store,
    pub(super) ownership: &'a Ownership,
    pub(super) record: &'a NewRecord,
    pub(super) stored: &'a Stored,
}

impl Finish<'_> {
    pub(super) async fn commit(&self, mut tx: Transaction<'_>) -> Result<(), Error> {
        let busy_timeout = self.store.limits().busy_timeout;
        if tx.is_one_postgres(self.store.valid_table()?).await? {
            return tx.run_alone(busy_timeout, |tx, _| Box::pin(self.commit_in_one_statement(tx))).await;
        }
        tx.run_in_own(busy_timeout, |tx, _| Box::pin(self.write_in_turn(tx))).await
    }

    async fn commit_in_one_statement(&self, tx: &mut Transaction<'_>) -> Result<(), Error> {
        let statement = self
            .end_run(Backend::Postgres)?
            .within(const { POSTGRES.get("finish") })
            .text("run", &*self.ownership.run)
            .int("owner", self.ownership.owner);
        tx.begin_own_with_only_statement().await?;
        require_owner(
            tx.execute_and_commit(statement, is_division_by_zero, self.store.limits().busy_timeout).await?,
        )
    }

    async fn write_in_turn(&self, tx: &mut Transaction<'_>) -> Result<(), Error> {
        let table = self.store.valid_table()?;
        claims::check_size(tx, &self.stored.response, ErrorKind::ResponseTooLarge).await?;
        require_owner(
            records::delete_run(tx, table, self.ownership.key(), Some(self.ownership.owner)).await?
                && tx.execute(self.end_run(tx.backend())?).await? == 1,
        )
    }

    fn end_run(&self, backend: Backend) -> Result<Statement<'_>, Error> {
        let Self { store, ownership, record, stored } = self;
        Ok(bind_address(store.valid_table()?, records::end_run_sql(backend), &record.address)
            .bytes("run_bytes", Some(ownership.run.as_bytes()))
            .int("version", record.version)
            .bytes("fingerprint", record.fingerprint.as_ref().map(<[u8; 32]>::as_slice))
            .text("kind", record::kind_name(stored.kind))
            .bytes("response", Some(&*stored.response).filter(|response| !response.is_empty()))
            .text("request", record.request.as_deref())
            .int("ttl", record.ttl))
    }
}
