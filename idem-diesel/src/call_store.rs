//! The store of the running call, for `outbox::send` and `steps::signal`.
//!
//! It travels in the context. A closure that is sent to the connection runs on another thread, as under
//! deadpool-diesel's `interact`, so the store is also listed under the connection's address.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::context::{CallContext, Owner};
use crate::store::Store;

static BY_CONNECTION: Mutex<BTreeMap<usize, Store>> = Mutex::new(BTreeMap::new());

/// Adds the store to this context, or else to the current one. `None` if `send` would behave the same without it.
pub(crate) fn add_to(context: Option<&CallContext>, store: &Store) -> Option<CallContext> {
    let context = context.cloned().unwrap_or_else(CallContext::current);
    let is_needed =
        !(store.is_plain() && Store::of_process().is_plain()) || context.find(Owner::STORE).is_some();
    is_needed.then(|| context.with(Owner::STORE, Arc::new(store.clone())))
}

/// The first of: the named store, the store of the call on this connection, the context's store, the default store.
pub(crate) fn find(named: Option<&Store>, connection: usize) -> Cow<'_, Store> {
    if let Some(store) = named {
        return Cow::Borrowed(store);
    }
    let of_connection = by_connection().get(&connection).cloned();
    let of_context = || CallContext::current().find(Owner::STORE)?.downcast_ref().cloned();
    of_connection.or_else(of_context).map_or(Cow::Borrowed(Store::of_process()), Cow::Owned)
}

/// Lists a store under a connection, until it is dropped.
pub(crate) struct OnConnection {
    connection: usize,
    /// The enclosing call's store, which `drop` restores.
    outer: Option<Store>,
}

impl OnConnection {
    pub(crate) fn new(connection: usize, store: &Store) -> Self {
        Self { connection, outer: by_connection().insert(connection, store.clone()) }
    }
}

impl Drop for OnConnection {
    fn drop(&mut self) {
        let _own = match self.outer.take() {
            Some(outer) => by_connection().insert(self.connection, outer),
            None => by_connection().remove(&self.connection),
        };
    }
}

fn by_connection() -> MutexGuard<'static, BTreeMap<usize, Store>> {
    BY_CONNECTION.lock().unwrap_or_else(PoisonError::into_inner)
}
