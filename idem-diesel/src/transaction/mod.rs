//! idem's transaction on a borrowed connection: how it begins and ends, and that it always ends.

mod begin;
mod body_savepoint;
pub(crate) mod busy;
pub(crate) mod commit;
pub(crate) mod dyn_pool;
pub(crate) mod guard;
pub(crate) mod layout;
pub(crate) mod own;
mod rollback;
pub(crate) mod state;
pub(crate) mod statements;
