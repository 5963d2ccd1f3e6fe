//! Telling operators of open runs, and of those that no completer takes up.

use std::time::{Duration, Instant};

use idem_core::new_record::capped_micros;

use super::lists;
use super::rows::OVERDUE_AFTER;
use super::tables::SHARED;
use crate::admin::counts::load_alone;
use crate::driver::statement::Statement;
use crate::error::Error;
use crate::store::Store;
use crate::transaction::dyn_pool::DynPool;
use crate::transaction::state::Transaction;
use crate::warnings::{OncePerOperation, warn};
use crate::worker::run::Assignment;

const INTERVAL: Duration = Duration::from_secs(15);
/// Counting reads every open run, so it gets only one part in so many of the time.
const TIME_SHARE: u32 = 1000;

#[derive(Default)]
pub(super) struct Lookout {
    next_at: Option<Instant>,
}

impl Lookout {
    /// `is_known` says whether this completer resumes an operation. A failure here shows in the completer's own work too.
    pub(super) async fn look(
        &mut self,
        pool: &dyn DynPool,
        assignment: &Assignment,
        is_known: &(dyn Fn(&str) -> bool + Sync),
    ) {
        static TOLD: OncePerOperation = OncePerOperation::new();
        let store = &assignment.store;
        let started = Instant::now();
        if self.next_at.is_some_and(|at| at > started) {
            return;
        }
        let overdue = pool.with(|mut tx, _| {
            Box::pin(async move {
                let found = overdue_operations(&mut tx, store, is_known).await?;
                #[cfg(feature = "metrics")]
                if assignment.is_spawned {
                    set_gauges(super::operators::read_status(tx.reborrow(), store).await?);
                    set_late_gauge(&mut tx, store).await;
                }
                tx.end_implicit().await.map(|()| found)
            })
        });
        for operation in overdue.await.unwrap_or_default() {
            if TOLD.is_first(&operation) {
                warn(&format!(
                    "runs of {operation:?} are overdue, and this completer does not resume that operation. Give a completer its \
                     function, or give the runs up."
                ));
            }
        }
        self.next_at = started.checked_add(INTERVAL.max(started.elapsed().saturating_mul(TIME_SHARE)));
    }
}

/// The operations that have overdue runs, and are not known.
async fn overdue_operations(
    tx: &mut Transaction<'_>,
    store: &Store,
    is_known: &(dyn Fn(&str) -> bool + Sync),
) -> Result<Vec<String>, Error> {
    let mut overdue = Vec::new();
    for operation in lists::operations(tx, store).await?.into_iter().filter(|operation| !is_known(operation))
    {
        let query = Statement::on(store.valid_table()?, const { SHARED.get("due") })
            .text("operation", &*operation)
            .int("within", -capped_micros(OVERDUE_AFTER));
        if !load_alone::<()>(tx, store, query.int("limit", 1)).await?.is_empty() {
            overdue.push(operation);
        }
    }
    Ok(overdue)
}

#[cfg(feature = "metrics")]
#[allow(clippy::cast_precision_loss)]
fn set_gauges(status: super::operators::Status) {
    metrics::gauge!("idem_runs_open").set(status.open as f64);
    metrics::gauge!("idem_runs_parked").set(status.parked as f64);
    metrics::gauge!("idem_runs_waiting").set(status.waiting as f64);
    metrics::gauge!("idem_runs_overdue").set(status.overdue as f64);
    metrics::gauge!("idem_runs_oldest_seconds").set(status.oldest.unwrap_or_default());
}

#[cfg(feature = "metrics")]
#[allow(clippy::cast_precision_loss)]
async fn set_late_gauge(tx: &mut Transaction<'_>, store: &Store) {
    let Ok(table) = store.valid_table() else { return };
    let query = &Statement::on(table, const { super::tables::WAITS.get("count_late") });
    if let Ok(late) =
        tx.run_alone(store.limits().busy_timeout, |tx, _| Box::pin(tx.load_one::<i64>(query.clone()))).await
    {
        metrics::gauge!("idem_signals_late").set(late as f64);
    }
}
