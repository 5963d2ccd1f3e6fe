//! Each database's SQL, and how it claims a key without blocking.

/// The record that `$scope`, `$operation` and `$key` address.
macro_rules! addressed {
    () => {
        "scope = $scope AND operation = $operation AND idem_key = $key"
    };
}

/// What a claim inserts, in this order.
macro_rules! insert {
    () => {
        "INSERT INTO idem_keys (scope, operation, idem_key, fingerprint, version, kind, request, created_at, expires_at)"
    };
}

/// A page of `$scope`, after `$operation` and `$key`, where a comparison of rows can use the index.
macro_rules! page {
    () => {
        " WHERE scope = $scope AND (operation, idem_key) > ($operation, $key) ORDER BY operation, idem_key LIMIT $limit"
    };
}

/// A body must not delete the record of the call that it runs in, which `$nested` says is possible.
macro_rules! deletable {
    () => {
        "($nested = 0 OR kind <> 'running')"
    };
}

pub(crate) mod mysql;
pub(crate) mod postgres;
pub(crate) mod sqlite;

use idem_core::claim::Obstacle;
use idem_core::fault::{ErrorKind, Fault};
use idem_core::intent::{Address, Intent};
use idem_core::options::Isolation;
use idem_core::record::{self, Found, RecordKind, Stored};

use crate::Error;
use crate::transaction::Transaction;
use crate::wire::{Pending, Statement, Wire};

/// Deletes the record at an address.
pub(crate) const FORGET: &str = concat!("DELETE FROM idem_keys WHERE ", addressed!(), " AND ", deletable!());

/// The statements that every database has in some spelling.
pub(crate) struct Sql {
    pub(crate) ddl: &'static str,
    /// Whether DDL commits the transaction around it.
    pub(crate) ddl_commits: bool,
    pub(crate) has_one_writer: bool,
    /// Gives a row if the table is in the connection's own schema.
    pub(crate) is_installed: &'static str,
    /// Gives a `fact` for each thing that is true of the table.
    pub(crate) facts: &'static str,
    /// The facts that the promise rests on.
    pub(crate) required_facts: &'static [&'static str],
    /// Runs when our savepoint has gone with the caller's transaction, and fails if the connection has too.
    pub(crate) after_lost_savepoint: &'static str,
    /// Follows a BEGIN whose answer is not awaited, so that the claim can tell whether it took effect.
    pub(crate) mark_begun: &'static str,
    pub(crate) store: &'static str,
    pub(crate) lookup: &'static str,
    /// A page of a scope, after `$operation` and `$key`.
    pub(crate) list: &'static str,
    /// Deletes up to `$limit` records of a scope.
    pub(crate) erase: &'static str,
    /// Deletes up to `$limit` expired records, and waits for none that is locked.
    pub(crate) purge: &'static str,
    /// Makes a `SELECT` see rows that were committed after the transaction's snapshot.
    pub(crate) latest_rows: &'static str,
    /// Makes an `INSERT` raise a serialization failure where it collides with such a row.
    pub(crate) unless_conflict: &'static str,
}

/// One attempt at a key.
#[derive(Clone, Copy)]
pub(crate) struct Bid<'a> {
    pub(crate) intent: &'a Intent,
    /// Delete an expired record first.
    pub(crate) evicts: bool,
}

#[derive(Clone)]
pub(crate) enum Claim {
    Won(Place),
    Lost(Obstacle),
}

/// Where the claimed row lies, on a database that can address it directly.
pub(crate) type Place = Option<String>;

/// A claimed record, and what it is to hold.
#[derive(Clone, Copy)]
pub(crate) struct Completion<'a> {
    pub(crate) intent: &'a Intent,
    pub(crate) place: Option<&'a str>,
    pub(crate) stored: &'a Stored,
}

pub(crate) trait Dialect: Sync {
    fn sql(&self) -> &'static Sql;

    fn begin(&self, isolation: Option<Isolation>) -> String;

    /// A look for the record before any transaction, where that is worth its cost.
    fn peek<'a>(
        &'a self,
        _: &'a mut Transaction<'_>,
        _: &'a Address,
    ) -> Pending<'a, Result<Option<Found>, Error>> {
        Box::pin(async { Ok(None) })
    }

    /// Inserts the running record. Nothing else decides that a call is a duplicate.
    fn claim<'a>(&'a self, tx: &'a mut Transaction<'_>, bid: Bid<'a>) -> Pending<'a, Result<Claim, Error>>;

    /// Claims distinct keys of one operation.
    fn claim_all<'a>(
        &'a self,
        tx: &'a mut Transaction<'_>,
        bids: &'a [Bid<'a>],
    ) -> Pending<'a, Result<Vec<Claim>, Error>> {
        Box::pin(async move {
            let mut claims = Vec::with_capacity(bids.len());
            tx.mark().await?;
            for &bid in bids {
                let mut claim = self.claim(tx, bid).await?;
                if matches!(claim, Claim::Lost(Obstacle::Busy)) {
                    // A server can be set to roll everything back on a lock timeout, and the rest would autocommit.
                    tx.advance_mark(ErrorKind::Serialization).await?;
                    claim = Claim::Lost(Obstacle::Held);
                }
                claims.push(claim);
            }
            Ok(claims)
        })
    }

    /// Says whether a lock that timed out was the key's own. The transaction has been rolled back.
    fn identify_holder<'a>(
        &'a self,
        _: &'a mut Transaction<'_>,
        _: &'a Address,
    ) -> Pending<'a, Result<Obstacle, Error>> {
        Box::pin(async { Ok(Obstacle::Busy) })
    }

    /// Releases a lock that `claim` put in `Transaction::session_locks`.
    fn unlock<'a>(&'a self, _: &'a mut Transaction<'_>, _lock: i64) -> Pending<'a, Result<(), Error>> {
        Box::pin(async { Ok(()) })
    }

    fn store_and_commit<'a>(
        &'a self,
        tx: &'a mut Transaction<'_>,
        completion: Completion<'a>,
    ) -> Pending<'a, Result<(), Error>> {
        Box::pin(store_and_commit(tx, self.sql().store, completion))
    }

    fn store_all<'a>(
        &'a self,
        tx: &'a mut Transaction<'_>,
        completions: &'a [Completion<'a>],
    ) -> Pending<'a, Result<(), Error>> {
        Box::pin(async move {
            for &completion in completions {
                if tx.execute(completing(self.sql().store, completion)).await? != 1 {
                    return Err(claim_gone());
                }
            }
            Ok(())
        })
    }

    /// Asks the server for a cause that the error does not carry.
    fn diagnose<'a>(&'a self, _: &'a mut dyn Wire, error: Error) -> Pending<'a, Error> {
        Box::pin(async { error })
    }

    fn is_missing_table(&self, error: &Error) -> bool;

    /// Whether the transaction is still open after this error from COMMIT, which may then succeed.
    fn may_repeat_commit(&self, _: &Error) -> bool {
        false
    }
}

async fn store_and_commit(
    tx: &mut Transaction<'_>,
    sql: &'static str,
    completion: Completion<'_>,
) -> Result<(), Error> {
    if tx.execute_and_commit(completing(sql, completion)).await? { Ok(()) } else { Err(claim_gone()) }
}

fn claim_gone() -> Error {
    Error::of(Fault::new(ErrorKind::TransactionLost, "the call's record is gone"))
}

pub(crate) fn addressing<'a>(sql: &'static str, address: &'a Address) -> Statement<'a> {
    Statement::new(sql)
        .text("scope", &*address.scope)
        .text("operation", &*address.operation)
        .text("key", &*address.key)
}

fn claiming<'a>(sql: &'static str, intent: &'a Intent) -> Statement<'a> {
    addressing(sql, &intent.address)
        .bytes("fingerprint", fingerprint(intent))
        .int("version", record::VERSION)
        .text("request", intent.request.as_deref())
        .int("ttl", intent.ttl)
}

fn completing<'a>(sql: &'static str, completion: Completion<'a>) -> Statement<'a> {
    addressing(sql, &completion.intent.address)
        .text("place", completion.place)
        .text("kind", record::kind_name(completion.stored.kind))
        .bytes("response", response(completion.stored))
        .int("ttl", completion.intent.ttl)
}

fn fingerprint(intent: &Intent) -> Option<&[u8]> {
    intent.fingerprint.as_ref().map(<[u8; 32]>::as_slice)
}

fn response(stored: &Stored) -> Option<&[u8]> {
    (stored.kind != RecordKind::Done).then_some(&stored.response)
}

/// What follows an insert that collided: the record, unless it has gone since.
async fn read_obstacle(
    tx: &mut Transaction<'_>,
    sql: &'static str,
    address: &Address,
) -> Result<Claim, Error> {
    Ok(Claim::Lost(read(tx, sql, address).await?.map_or(Obstacle::Moved, Obstacle::Record)))
}

async fn read(
    tx: &mut Transaction<'_>,
    sql: &'static str,
    address: &Address,
) -> Result<Option<Found>, Error> {
    Ok(tx.load_one(addressing(sql, address)).await?.found())
}
