//! What one run of a body can find of its call: the call itself, the connection that a `Joined` pool lends, and the store.

use super::client;
#[cfg(any(feature = "outbox", feature = "steps"))]
use crate::call_store::{self, OnConnection};
use crate::context::{CallContext, Owner};
use crate::protocol::call::{Ending, Spec};
use crate::protocol::rounds::Rounds;
use crate::warnings::{OncePerOperation, warn};

pub(super) struct BodyRun {
    /// What the pool has added to the context.
    of_pool: Option<CallContext>,
    pub(super) context: CallContext,
    #[cfg(any(feature = "outbox", feature = "steps"))]
    _on_connection: Option<OnConnection>,
}

impl BodyRun {
    /// `connection` is `Transaction::connection_address`.
    #[cfg_attr(not(any(feature = "outbox", feature = "steps")), allow(unused_variables))]
    pub(super) fn start(rounds: &Rounds<'_>, of_pool: Option<CallContext>, connection: usize) -> Self {
        client::note_body_start();
        let mut context = of_pool.clone().unwrap_or_else(CallContext::current);
        if let Some(call) = rounds.first_to_run() {
            context = context.with(Owner::CALL, call);
        }
        #[cfg(any(feature = "outbox", feature = "steps"))]
        if let Some(context) = call_store::add_to(Some(&context), &rounds.spec().store) {
            let on_connection = OnConnection::new(connection, &rounds.spec().store);
            return Self { of_pool, context, _on_connection: Some(on_connection) };
        }
        Self {
            of_pool,
            context,
            #[cfg(any(feature = "outbox", feature = "steps"))]
            _on_connection: None,
        }
    }

    /// Warns, once for each operation, if writes are kept before any body has borrowed the connection.
    pub(super) fn end(self, spec: &Spec, endings: &[Ending]) {
        static SETTLED: OncePerOperation = OncePerOperation::new();
        let Some(is_borrowed) = self.of_pool.as_ref().and_then(CallContext::is_borrowed) else { return };
        let operation = &spec.name.text;
        let keeps_writes = endings.iter().any(|ending| ending.keeps_writes);
        let is_settled = (is_borrowed || keeps_writes) && SETTLED.is_first(operation);
        if is_settled && !is_borrowed {
            warn(&format!(
                "{operation}: no call has borrowed its connection from the `Joined` pool, so any writes were outside \
                 its transaction. If a helper hands them to another thread, write \
                 `spawn_blocking(idem_diesel::in_current_call(..))` there. If it has another `Joined`, give it a clone \
                 of this one."
            ));
        }
    }
}
