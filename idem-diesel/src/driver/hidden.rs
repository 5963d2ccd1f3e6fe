//! Every use of Diesel's `doc(hidden)` API, but for `joined/r2d2_lease.rs`.
//!
//! Diesel's own `transaction` does not roll back on a panic or a dropped future, cannot repeat a COMMIT that
//! SQLite found busy, and cannot share a round trip. So idem sends that SQL itself, and keeps Diesel's count of
//! open transactions in step here.

use std::num::NonZeroU32;

use diesel::connection::{TransactionDepthChange, TransactionManager, TransactionManagerStatus};
use diesel::{Connection, QueryResult};

use super::interface::Nesting;

pub(super) fn nesting<C: Connection>(conn: &mut C) -> QueryResult<Nesting> {
    let is_unusable = C::TransactionManager::is_broken_transaction_manager(conn);
    read(C::TransactionManager::transaction_manager_status_mut(conn), is_unusable)
}

pub(super) fn set_depth<C: Connection>(conn: &mut C, depth: u32) {
    write(C::TransactionManager::transaction_manager_status_mut(conn), depth);
}

pub(super) fn mark_broken<C: Connection>(conn: &mut C) {
    C::TransactionManager::transaction_manager_status_mut(conn).set_in_error();
}

/// `is_unusable` is what pools are told: true inside any transaction but the test one, and after a cancelled BEGIN.
fn read(status: &TransactionManagerStatus, is_unusable: bool) -> QueryResult<Nesting> {
    let depth = status.transaction_depth()?.map_or(0, NonZeroU32::get);
    if depth == 0 && is_unusable {
        return Err(diesel::result::Error::BrokenTransactionManager);
    }
    Ok(Nesting { depth, is_test: depth == 1 && !is_unusable })
}

fn write(status: &mut TransactionManagerStatus, depth: u32) {
    let TransactionManagerStatus::Valid(valid) = status else { return };
    let current = valid.transaction_depth().map_or(0, NonZeroU32::get);
    let step = || {
        if depth > current {
            TransactionDepthChange::IncreaseDepth
        } else {
            TransactionDepthChange::DecreaseDepth
        }
    };
    if (0..depth.abs_diff(current)).any(|_| valid.change_transaction_depth(step()).is_err()) {
        status.set_in_error();
    }
}

#[cfg(feature = "async")]
pub(super) mod nonblocking {
    use diesel::QueryResult;
    use diesel_async::{AnsiTransactionManager, AsyncConnection, TransactionManager};

    use super::{Nesting, read, write};

    pub(in crate::driver) fn nesting<C: AsyncConnection>(conn: &mut C) -> QueryResult<Nesting> {
        let is_unusable = C::TransactionManager::is_broken_transaction_manager(conn);
        read(C::TransactionManager::transaction_manager_status_mut(conn), is_unusable)
    }

    pub(in crate::driver) fn set_depth<C: AsyncConnection>(conn: &mut C, depth: u32) {
        write(C::TransactionManager::transaction_manager_status_mut(conn), depth);
    }

    pub(in crate::driver) fn mark_broken<C: AsyncConnection>(conn: &mut C) {
        C::TransactionManager::transaction_manager_status_mut(conn).set_in_error();
    }

    /// Forgets a savepoint statement of the body's that was cancelled, once idem has rolled back past it.
    pub(in crate::driver) fn forget_cancellation<C>(conn: &mut C)
    where
        C: AsyncConnection<TransactionManager = AnsiTransactionManager>,
    {
        let status = std::mem::take(AnsiTransactionManager::transaction_manager_status_mut(conn));
        *conn.transaction_state() = AnsiTransactionManager::default();
        *AnsiTransactionManager::transaction_manager_status_mut(conn) = status;
    }
}

#[cfg(test)]
mod tests {
    use diesel::connection::SimpleConnection;
    use diesel::{Connection, QueryResult, SqliteConnection};

    use super::{mark_broken, nesting, set_depth};

    fn connect() -> SqliteConnection {
        SqliteConnection::establish(":memory:").unwrap()
    }

    fn state(conn: &mut SqliteConnection) -> (u32, bool) {
        nesting(conn).map(|nesting| (nesting.depth, nesting.is_test)).unwrap()
    }

    #[test]
    fn diesel_reports_depth_and_its_test_transaction() {
        let conn = &mut connect();
        assert_eq!(state(conn), (0, false));
        assert_eq!(conn.transaction(|conn| QueryResult::Ok(state(conn))), Ok((1, false)));
        conn.begin_test_transaction().unwrap();
        assert_eq!(state(conn), (1, true));
        assert_eq!(conn.transaction(|conn| QueryResult::Ok(state(conn))), Ok((2, false)));
    }

    #[test]
    fn diesel_nests_inside_a_depth_that_we_set() {
        let conn = &mut connect();
        conn.batch_execute("BEGIN").unwrap();
        set_depth(conn, 1);
        assert_eq!(conn.transaction(|conn| QueryResult::Ok(state(conn))), Ok((2, false)));
        conn.batch_execute("ROLLBACK").unwrap();
        set_depth(conn, 0);
        assert_eq!(conn.transaction(|conn| QueryResult::Ok(state(conn))), Ok((1, false)));
    }

    #[test]
    fn diesel_refuses_a_connection_that_we_marked_broken() {
        let conn = &mut connect();
        mark_broken(conn);
        set_depth(conn, 0);
        assert!(conn.transaction(|_| QueryResult::Ok(())).is_err());
        assert!(diesel::r2d2::R2D2Connection::is_broken(conn));
    }
}
