//! Work that waits for the commit of the running call, from any depth of its body.

use std::sync::Arc;

use idem_core::Call;

use crate::context::{CallContext, Owner};

/// Runs `work` once the running call has committed, or at once outside a call.
///
/// Use it in a helper that sends mail, or spawns a task that reads what the body wrote. It is [`Call::after_commit`]
/// without the argument: `work` never runs after a rollback or on a replay, and a crash just after the commit loses it.
/// In a nested call it waits for the outer one, and in a step's `transaction` for that step. A savepoint that the body rolls
/// back does not cancel it.
///
/// Another thread or task is outside the call, unless it goes through [`in_current_call`](crate::in_current_call). So is a
/// closure that is sent to a connection, unless that is a `Joined` pool's.
///
/// ```
/// # use diesel::prelude::*;
/// use std::sync::mpsc::{Sender, channel};
///
/// use idem_diesel::{Error, after_commit, idempotent};
///
/// fn send_receipt(mailer: &Sender<i64>, order: i64) {
///     let mailer = mailer.clone();
///     after_commit(move || mailer.send(order).unwrap());
/// }
///
/// #[idempotent(key = order, skip(mailer))]
/// fn pay(conn: &mut SqliteConnection, mailer: &Sender<i64>, order: i64) -> Result<(), Error> {
///     send_receipt(mailer, order);
///     Ok(())
/// }
///
/// # let conn = &mut SqliteConnection::establish(":memory:")?;
/// # idem_diesel::install(conn)?;
/// let (mailer, sent) = channel();
/// pay(conn, &mailer, 7)?;
/// pay(conn, &mailer, 7)?; // replays
/// send_receipt(&mailer, 8); // outside a call
/// assert_eq!(sent.try_iter().collect::<Vec<_>>(), [7, 8]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn after_commit(work: impl FnOnce() + Send + 'static) {
    match running_call() {
        Some(call) => call.after_commit(work),
        None => work(),
    }
}

/// The innermost call whose body this code is a part of.
pub(crate) fn running_call() -> Option<Arc<Call>> {
    CallContext::current().find(Owner::CALL)?.downcast().ok()
}
