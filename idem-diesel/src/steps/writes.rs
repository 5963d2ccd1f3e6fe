//! What a run's owner writes. Each write checks, in its own transaction, that the run is still the owner's.

use std::time::Duration;

use idem_core::ErrorKind;
use idem_core::address::Address;
use idem_core::encryption::Place;
use idem_core::new_record::{NewRecord, capped_micros};
use idem_core::record::{self, Stored};

use super::rows::{ParkReason, StepKind, StepRow};
use super::tables::{POSTGRES, SHARED};
use crate::backend::Backend;
use crate::driver::interface::BoxFuture;
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::keys::params::bind_address;
use crate::keys::postgres::is_division_by_zero;
use crate::keys::{claims, records};
use crate::protocol::call::LastWrite;
use crate::store::Store;
use crate::transaction::state::Transaction;

/// A run, and the random number that stands for one attempt at it.
#[derive(Clone)]
pub(super) struct Ownership {
    pub(super) run: String,
    pub(super) owner: i64,
}

impl Ownership {
    pub(super) fn bind(&self, table: &Table, sql: &'static str) -> Statement<'_> {
        Statement::on(table, sql).text("run", &*self.run).int("owner", self.owner)
    }
}

/// Records steps, and renews the lease. With a run's first steps, it inserts the run.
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
}

impl Save {
    /// Saves in a transaction that does nothing else.
    pub(super) async fn commit_alone(&self, mut tx: Transaction<'_>) -> Result<(), Error> {
        let busy_timeout = self.store.limits().busy_timeout;
        if tx.backend() == Backend::Postgres {
            return tx.run_alone(busy_timeout, |tx, _| self.write(tx, false)).await;
        }
        tx.run_in_own(busy_timeout, |tx, _| self.write(tx, false)).await
    }

    async fn write_in_one_statement(
        &self,
        tx: &mut Transaction<'_>,
        then_commits: bool,
    ) -> Result<bool, Error> {
        let statement = self
            .bind(const { POSTGRES.get("save") })?
            .bool("is_nested", tx.is_nested())
            .ints("positions", self.steps.iter().map(|step| step.position))
            .texts("names", self.steps.iter().map(|step| Some(&*step.name)))
            .texts("kinds", self.steps.iter().map(|step| Some(&*step.kind)))
            .ints("versions", self.steps.iter().map(|step| step.version))
            .blobs("contents", self.steps.iter().map(|step| Some(&*step.content)));
        if then_commits {
            return tx
                .execute_and_commit(statement, is_division_by_zero, self.store.limits().busy_timeout)
                .await;
        }
        match tx.execute(statement).await {
            Err(error) if is_division_by_zero(&error) => Ok(false),
            executed => executed.map(|_| true),
        }
    }

    async fn write_in_turn(&self, tx: &mut Transaction<'_>, then_commits: bool) -> Result<bool, Error> {
        let mut sql = const { SHARED.get("renew") };
        if let Some(run) = &self.new_run {
            claims::check_size(tx, &run.arguments, ErrorKind::RequestTooLarge).await?;
            sql = const { SHARED.get("insert_run") };
        }
        if tx.execute(self.bind(sql)?).await? != 1 {
            return Ok(false);
        }
        insert_steps(tx, self.store.valid_table()?, &self.ownership, &self.steps).await?;
        if then_commits {
            tx.commit(self.store.limits().busy_timeout).await?;
        }
        Ok(true)
    }

    fn bind(&self, sql: &'static str) -> Result<Statement<'_>, Error> {
        let run = self.new_run.as_ref();
        let address = run.map(|run| &run.address);
        Ok(self
            .ownership
            .bind(self.store.valid_table()?, sql)
            .int("lease", capped_micros(self.lease))
            .bool("has_request", self.steps.iter().any(|step| step.kind == StepKind::Request.word()))
            .text("scope", address.map_or("", |address| &address.scope))
            .text("operation", address.map_or("", |address| &address.operation))
            .text("key", address.map_or("", |address| &address.key))
            .int("ttl", run.and_then(|run| run.ttl))
            .int("version", run.map_or(0, |run| run.version))
            .bytes("arguments", Some(run.map_or(&[], |run| &run.arguments))))
    }
}

impl LastWrite for Save {
    fn write<'a>(
        &'a self,
        tx: &'a mut Transaction<'_>,
        then_commits: bool,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            require_owner(if tx.backend() == Backend::Postgres {
                self.write_in_one_statement(tx, then_commits).await?
            } else {
                self.write_in_turn(tx, then_commits).await?
            })
        })
    }
}

fn require_owner(is_owner: bool) -> Result<(), Error> {
    if is_owner { Ok(()) } else { Err(Error::of(ErrorKind::RunLost)) }
}

async fn insert_steps(
    tx: &mut Transaction<'_>,
    table: &Table,
    run: &Ownership,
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

/// Gives the lease up, with what an attempt that did not finish has left.
#[derive(Clone)]
pub(super) struct Release {
    pub(super) ownership: Ownership,
    /// Results of calls that no commit is known to have carried.
    pub(super) unsaved: Vec<StepRow>,
    pub(super) last_error: Option<String>,
    pub(super) parked: Option<ParkReason>,
    /// How long the completer leaves the run alone.
    pub(super) pause: Duration,
}

impl Release {
    pub(super) fn new(ownership: Ownership, last_error: Option<String>, parked: Option<ParkReason>) -> Self {
        Self { ownership, unsaved: Vec::new(), last_error, parked, pause: Duration::ZERO }
    }

    /// Returns whether the run was still the owner's.
    pub(super) async fn commit(&self, mut tx: Transaction<'_>, store: &Store) -> Result<bool, Error> {
        tx.run_in_own(store.limits().busy_timeout, |tx, _| Box::pin(self.write(tx, store))).await
    }

    pub(super) async fn write(&self, tx: &mut Transaction<'_>, store: &Store) -> Result<bool, Error> {
        let (table, ownership) = (store.valid_table()?, &self.ownership);
        let encrypt =
            |text: &str| store.encryption.encrypt(Place::LastError { run: &ownership.run }, text.into());
        let last_error = self.last_error.as_deref().map(encrypt).transpose().map_err(Error::of)?;
        let statement = ownership
            .bind(table, const { SHARED.get("release") })
            .int("pause", self.parked.is_none().then(|| capped_micros(self.pause)))
            .text("parked", self.parked.map(ParkReason::word))
            .int("last_error_version", last_error.is_some().then(|| store.encryption.version()))
            .bytes("last_error", last_error.as_deref());
        let is_owner = tx.execute(statement).await? == 1;
        if is_owner && !self.unsaved.is_empty() {
            // A commit whose answer was lost may have saved them.
            let saved: i64 = tx.load_one(ownership.bind(table, const { SHARED.get("count_steps") })).await?;
            let first_new = self.unsaved.partition_point(|step| step.position < saved);
            insert_steps(tx, table, ownership, &self.unsaved[first_new..]).await?;
        }
        Ok(is_owner)
    }
}

/// Deletes the run and its steps, and makes its record an ordinary one that holds `stored`.
pub(super) async fn finish(
    tx: &mut Transaction<'_>,
    store: &Store,
    ownership: &Ownership,
    record: &NewRecord,
    stored: &Stored,
) -> Result<(), Error> {
    let table = store.valid_table()?;
    claims::check_size(tx, &stored.response, ErrorKind::ResponseTooLarge).await?;
    let end_run = bind_address(table, records::end_run_sql(tx.backend()), &record.address)
        .bytes("run_bytes", Some(ownership.run.as_bytes()))
        .int("version", record.version)
        .bytes("fingerprint", record.fingerprint.as_ref().map(<[u8; 32]>::as_slice))
        .text("kind", record::kind_name(stored.kind))
        .bytes("response", Some(&*stored.response).filter(|response| !response.is_empty()))
        .text("request", record.request.as_deref())
        .int("ttl", record.ttl);
    require_owner(if tx.backend() == Backend::Postgres {
        let statement = end_run
            .within(const { POSTGRES.get("finish") })
            .text("run", &*ownership.run)
            .int("owner", ownership.owner);
        tx.execute_and_commit(statement, is_division_by_zero, store.limits().busy_timeout).await?
    } else {
        records::delete_run(tx, table, &ownership.run, Some(ownership.owner)).await?
            && tx.execute(end_run).await? == 1
    })
}
