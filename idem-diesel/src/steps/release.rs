//! What an attempt writes that ends without finishing its run.

use std::time::Duration;

use idem_core::address::Address;
use idem_core::encryption::Place;
use idem_core::new_record::capped_micros;
use idem_core::random;

use super::rows::{ParkReason, StepRow};
use super::tables::{POSTGRES, SHARED, WAITS};
use super::waits::{self, Wait, WaitState};
use super::writes::{Ownership, bind_steps, insert_steps};
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::keys::postgres::is_division_by_zero;
use crate::store::Store;
use crate::transaction::state::Transaction;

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
    /// A bound on the completer's own pause, so that an open call is sent again before it expires.
    pub(super) longest_pause: Duration,
    /// With this, the run waits in place of pausing, and the attempt does not count.
    pub(super) waiting: Option<Waiting>,
}

#[derive(Clone)]
pub(super) enum Waiting {
    /// With the run's address.
    For(Wait, Address),
    RetryAfter(Duration),
}

impl Release {
    pub(super) fn new(ownership: Ownership, last_error: Option<String>, parked: Option<ParkReason>) -> Self {
        Self {
            ownership,
            unsaved: Vec::new(),
            last_error,
            parked,
            pause: Duration::ZERO,
            longest_pause: Duration::MAX,
            waiting: None,
        }
    }

    /// Returns whether the run was still the owner's.
    pub(super) async fn commit(&self, mut tx: Transaction<'_>, store: &Store) -> Result<bool, Error> {
        let table = store.valid_table()?;
        let busy_timeout = store.limits().busy_timeout;
        let encrypt =
            |text: &str| store.encryption.encrypt(Place::LastError { run: &self.ownership.run }, text.into());
        let last_error = self.last_error.as_deref().map(encrypt).transpose().map_err(Error::of)?;
        let release = &self
            .statement(table)
            .int("last_error_version", last_error.is_some().then(|| store.encryption.version()))
            .bytes("last_error", last_error.as_deref());
        let Some(sleep) = self.with_wait(&mut tx, table, release).await? else {
            return tx
                .run_in_own(busy_timeout, |tx, _| Box::pin(self.write_in_turn(tx, table, release.clone())))
                .await;
        };
        let sleep = &sleep;
        let committed = tx.run_alone(busy_timeout, |tx, _| {
            Box::pin(async move {
                tx.begin_own_with_only_statement().await?;
                let is_owner =
                    tx.execute_and_commit(sleep.clone(), is_division_by_zero, busy_timeout).await?;
                tx.rollback().await.map(|()| is_owner)
            })
        });
        committed.await
    }

    fn statement(&self, table: &Table) -> Statement<'_> {
        let (pause, until) = match &self.waiting {
            Some(Waiting::For(wait, _)) => (self.pause, Some(wait.until)),
            Some(Waiting::RetryAfter(pause)) => (*pause, None),
            None => (self.pause, None),
        };
        self.ownership
            .bind(table, const { SHARED.get("release") })
            .bool("is_waiting", self.waiting.is_some())
            .int("due_at", until.or(self.parked.is_none().then(|| capped_micros(pause))))
            .bool("is_from_now", until.is_none())
            .bool("has_progress", !self.unsaved.is_empty())
            .text("parked", self.parked.map(ParkReason::word))
    }

    /// On one PostgreSQL server, the one statement with which a run begins to wait for a signal.
    async fn with_wait<'a>(
        &'a self,
        tx: &mut Transaction<'_>,
        table: &Table,
        release: &Statement<'a>,
    ) -> Result<Option<Statement<'a>>, Error> {
        let Some(Waiting::For(wait @ Wait { signal: Some(_), .. }, address)) = &self.waiting else {
            return Ok(None);
        };
        if !tx.is_one_postgres(table).await? {
            return Ok(None);
        }
        let statement = bind_steps(release.clone(), &self.unsaved)
            .within(const { POSTGRES.get("sleep") })
            .part("insert_wait", const { WAITS.get("insert_wait") })
            .part("insert_wake", const { WAITS.get("insert_wake") })
            .int("id", random::positive().map_err(Error::of)?);
        Ok(Some(wait.bind(statement, address, WaitState::Open)))
    }

    async fn write_in_turn(
        &self,
        tx: &mut Transaction<'_>,
        table: &Table,
        release: Statement<'_>,
    ) -> Result<bool, Error> {
        let ownership = &self.ownership;
        if tx.execute(release).await? != 1 {
            return Ok(false);
        }
        if !self.unsaved.is_empty() {
            // A commit whose answer was lost may have saved them.
            let saved: i64 = tx.load_one(ownership.bind(table, const { SHARED.get("count_steps") })).await?;
            let first_new = self.unsaved.partition_point(|step| step.position < saved);
            insert_steps(tx, table, ownership.key(), &self.unsaved[first_new..]).await?;
        }
        if let Some(Waiting::For(wait, address)) = &self.waiting {
            waits::write(tx, table, &ownership.run, address, wait, WaitState::Open).await?;
        }
        Ok(true)
    }
}
