//! PostgreSQL: insert first, behind a try-lock.
//!
//! A second insert of an uncommitted row would block, so the lock lets a duplicate hear "in flight" at once. The
//! primary key alone keeps the promise.

use std::collections::HashMap;

use idem_core::claim::Obstacle;
use idem_core::intent::Intent;
use idem_core::options::{Isolation, isolation_sql};
use idem_core::record::{self, Found};

use super::{
    Bid, Claim, Completion, Dialect, Sql, addressing, claim_gone, claiming, fingerprint, response,
    store_and_commit,
};
use crate::Error;
use crate::transaction::Transaction;
use crate::wire::{Pending, Row, Statement};

/// The table's id keeps the same key in two schemas apart.
macro_rules! try_lock {
    ($lock:literal) => {
        concat!("pg_try_advisory_xact_lock(", $lock, " # 'idem_keys'::regclass::oid::int8)")
    };
}

macro_rules! expiry {
    () => {
        "statement_timestamp() + $ttl * interval '1 microsecond'"
    };
}

/// Counts the ttl from now, unless that moves it by less than 1%: an unchanged expiry spares the indexes.
macro_rules! final_expiry {
    () => {
        concat!(
            "CASE WHEN statement_timestamp() > created_at + $ttl * interval '1 microsecond' / 100 THEN ",
            expiry!(),
            " ELSE expires_at END"
        )
    };
}

macro_rules! found {
    () => {
        "version, kind, fingerprint, response, expires_at <= statement_timestamp() AS expired"
    };
}

macro_rules! select {
    () => {
        concat!(
            "SELECT scope, operation, idem_key, request, ",
            found!(),
            ",
                (extract(epoch FROM created_at) * 1000000)::int8 AS created,
                (extract(epoch FROM expires_at) * 1000000)::int8 AS expires
            FROM idem_keys"
        )
    };
}

/// Going by `ctid` reads no index, where SERIALIZABLE would lock a page that unrelated keys share.
macro_rules! store {
    () => {
        concat!(
            "UPDATE idem_keys SET kind = $kind, response = $response, expires_at = ",
            final_expiry!(),
            " WHERE ctid = $place::tid AND ",
            addressed!(),
            " AND kind = 'running'"
        )
    };
}

/// The claim and the read in one round trip. `LIMIT` skips the read after a claim that was won.
macro_rules! claim {
    ($guard:literal) => {
        concat!(
            "WITH claimed AS (", insert!(),
            " SELECT $scope, $operation, $key, $fingerprint, $version, 'running', $request, statement_timestamp(), ", expiry!(),
            " WHERE ", $guard, try_lock!("$lock"), " ON CONFLICT (scope, operation, idem_key) DO NOTHING RETURNING ctid)
            SELECT ctid::text AS place,
                NULL::int2 AS version, NULL AS kind, NULL::bytea AS fingerprint, NULL::bytea AS response, false AS expired
            FROM claimed
            UNION ALL SELECT NULL, ", found!(), " FROM idem_keys WHERE ", addressed!(), " LIMIT 1"
        )
    };
}

const CLAIM: &str = claim!("");

/// Follows a BEGIN that is sent ahead. Should that fail, the claim must not commit on its own.
const CLAIM_IF_BEGUN: &str = claim!("current_setting('idem.begun', true) = 'on' AND ");

const TRY_LOCK: &str = concat!("SELECT ", try_lock!("$lock"), " AS locked");

const EVICT: &str = concat!(
    "DELETE FROM idem_keys WHERE ",
    addressed!(),
    " AND expires_at <= statement_timestamp() AND ",
    try_lock!("$lock")
);

/// Divides by zero unless it hits our row, as the COMMIT behind it is already on its way.
const STORE_OR_RAISE: &str =
    concat!("WITH stored AS (", store!(), " RETURNING 1) SELECT 1 / count(*) FROM stored");
const DIVISION_BY_ZERO: &str = "22012";

const CLAIM_ALL: &str = concat!(
    insert!(),
    " SELECT scope, $operation, idem_key, fingerprint, $version, 'running', request, statement_timestamp(), ", expiry!(),
    " FROM unnest($scopes, $keys, $fingerprints, $requests, $locks) AS bids (scope, idem_key, fingerprint, request, lock)
    WHERE ", try_lock!("lock"), "
    ON CONFLICT (scope, operation, idem_key) DO NOTHING RETURNING scope, idem_key, ctid::text AS place"
);

const READ_ALL: &str = concat!(
    "SELECT bids.scope, bids.idem_key, record.*, ",
    try_lock!("lock"),
    " AS locked
    FROM unnest($scopes, $keys, $locks) AS bids (scope, idem_key, lock) LEFT JOIN LATERAL (
        SELECT ",
    found!(),
    " FROM idem_keys
        WHERE scope = bids.scope AND operation = $operation AND idem_key = bids.idem_key LIMIT 1
    ) AS record ON true"
);

const STORE_ALL: &str = concat!(
    "UPDATE idem_keys SET kind = done.kind, response = done.response, expires_at = ", final_expiry!(),
    " FROM unnest($places::tid[], $scopes, $keys, $kinds, $responses) AS done (place, scope, idem_key, kind, response)
    WHERE idem_keys.ctid = done.place AND idem_keys.kind = 'running'
        AND (idem_keys.scope, operation, idem_keys.idem_key) = (done.scope, $operation, done.idem_key)"
);

/// Keeps a statement's parameters far below the protocol's 1 GB.
const MAX_STORE_BYTES: usize = 16 << 20;

static SQL: Sql = Sql {
    ddl: crate::sql::POSTGRES,
    ddl_commits: false,
    has_one_writer: false,
    is_installed: "SELECT relname::text AS fact FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
        WHERE relname = 'idem_keys' AND nspname = current_schema()",
    facts: "SELECT concat('column ', attname, ' ', format_type(atttypid, atttypmod),
            ' COLLATE ' || nullif(collname, 'default')) AS fact
        FROM pg_attribute LEFT JOIN pg_collation c ON c.oid = attcollation WHERE attrelid = 'idem_keys'::regclass
        UNION ALL SELECT lower(pg_get_constraintdef(oid)) FROM pg_constraint WHERE conrelid = 'idem_keys'::regclass
        UNION ALL SELECT 'logged storage' FROM pg_class WHERE oid = 'idem_keys'::regclass AND relpersistence = 'p'",
    required_facts: &[
        "column scope text COLLATE C",
        "column operation text COLLATE C",
        "column idem_key text COLLATE C",
        "column fingerprint bytea",
        "column version smallint",
        "column kind text",
        "column response bytea",
        "column request text",
        "column created_at timestamp with time zone",
        "column expires_at timestamp with time zone",
        "primary key (scope, operation, idem_key)",
        "logged storage",
    ],
    after_lost_savepoint: "SELECT 1",
    mark_begun: "SET LOCAL idem.begun = 'on'",
    store: store!(),
    lookup: concat!(select!(), " WHERE ", addressed!()),
    list: concat!(select!(), page!()),
    // Partitions reuse a `ctid`, so these two repeat their condition outside.
    erase: concat!(
        "DELETE FROM idem_keys WHERE scope = $scope AND ctid = ANY (ARRAY(
            SELECT ctid FROM idem_keys WHERE scope = $scope AND ", deletable!(), " LIMIT $limit FOR UPDATE))"
    ),
    purge: "DELETE FROM idem_keys WHERE (expires_at <= statement_timestamp()) IS TRUE AND kind <> 'running' AND ctid = ANY (ARRAY(
            SELECT ctid FROM idem_keys WHERE expires_at <= statement_timestamp() AND kind <> 'running'
            ORDER BY expires_at LIMIT $limit FOR UPDATE SKIP LOCKED))",
    latest_rows: "",
    unless_conflict: " ON CONFLICT DO NOTHING",
};

pub(crate) struct Postgres;

impl Dialect for Postgres {
    fn sql(&self) -> &'static Sql {
        &SQL
    }

    fn begin(&self, isolation: Option<Isolation>) -> String {
        isolation
            .map_or_else(|| "BEGIN".into(), |level| format!("BEGIN ISOLATION LEVEL {}", isolation_sql(level)))
    }

    fn claim<'a>(&'a self, tx: &'a mut Transaction<'_>, bid: Bid<'a>) -> Pending<'a, Result<Claim, Error>> {
        Box::pin(async move {
            evict(tx, bid).await?;
            let lock = bid.intent.address.lock();
            let sql = if tx.is_begin_unsent() { CLAIM_IF_BEGUN } else { CLAIM };
            let row = tx.load_one(claiming(sql, bid.intent).int("lock", lock)).await?;
            if row.place.is_some() {
                return Ok(Claim::Won(row.place));
            }
            let found = row.found();
            let locked = found.as_ref().is_some_and(Found::is_live)
                || tx.load_one(Statement::new(TRY_LOCK).int("lock", lock)).await?.locked == Some(true);
            Ok(lost(found, locked))
        })
    }

    fn claim_all<'a>(
        &'a self,
        tx: &'a mut Transaction<'_>,
        bids: &'a [Bid<'a>],
    ) -> Pending<'a, Result<Vec<Claim>, Error>> {
        Box::pin(async move {
            for &bid in bids {
                evict(tx, bid).await?;
            }
            let intents: Vec<_> = bids.iter().map(|bid| bid.intent).collect();
            let claim = listing(CLAIM_ALL, &intents)
                .ints("locks", intents.iter().map(|intent| intent.address.lock()))
                .blobs("fingerprints", intents.iter().map(|intent| fingerprint(intent)))
                .texts("requests", intents.iter().map(|intent| intent.request.as_deref()))
                .int("version", record::VERSION);
            let mut rows: HashMap<_, _> = tx.load(claim).await?.into_iter().map(keyed).collect();

            let unclaimed: Vec<_> =
                intents.iter().copied().filter(|intent| !rows.contains_key(&key(intent))).collect();
            if !unclaimed.is_empty() {
                let read = listing(READ_ALL, &unclaimed)
                    .ints("locks", unclaimed.iter().map(|intent| intent.address.lock()));
                rows.extend(tx.load(read).await?.into_iter().map(keyed));
            }
            let claim = |intent| match rows.remove(&key(intent)).unwrap_or_default() {
                Row { place: place @ Some(_), .. } => Claim::Won(place),
                row @ Row { locked, .. } => lost(row.found(), locked == Some(true)),
            };
            Ok(intents.into_iter().map(claim).collect())
        })
    }

    fn store_and_commit<'a>(
        &'a self,
        tx: &'a mut Transaction<'_>,
        completion: Completion<'a>,
    ) -> Pending<'a, Result<(), Error>> {
        Box::pin(async move {
            let sql = if tx.joins_commit() { STORE_OR_RAISE } else { SQL.store };
            store_and_commit(tx, sql, completion).await.map_err(|error| {
                if error.sqlstate().as_deref() == Some(DIVISION_BY_ZERO) { claim_gone() } else { error }
            })
        })
    }

    fn store_all<'a>(
        &'a self,
        tx: &'a mut Transaction<'_>,
        completions: &'a [Completion<'a>],
    ) -> Pending<'a, Result<(), Error>> {
        Box::pin(async move {
            let largest =
                completions.iter().map(|completion| completion.stored.response.len()).max().unwrap_or(0);
            for part in completions.chunks(responses_per_store(largest)) {
                let intents: Vec<_> = part.iter().map(|completion| completion.intent).collect();
                let statement = listing(STORE_ALL, &intents)
                    .texts("places", part.iter().map(|completion| completion.place))
                    .texts(
                        "kinds",
                        part.iter().map(|completion| Some(record::kind_name(completion.stored.kind))),
                    )
                    .blobs("responses", part.iter().map(|completion| response(completion.stored)));
                if tx.execute(statement).await? != part.len() {
                    return Err(claim_gone());
                }
            }
            Ok(())
        })
    }

    fn is_missing_table(&self, error: &Error) -> bool {
        error.sqlstate().as_deref() == Some("42P01")
    }
}

async fn evict(tx: &mut Transaction<'_>, bid: Bid<'_>) -> Result<(), Error> {
    if bid.evicts {
        let address = &bid.intent.address;
        tx.execute(addressing(EVICT, address).int("lock", address.lock())).await?;
    }
    Ok(())
}

fn responses_per_store(largest: usize) -> usize {
    (MAX_STORE_BYTES / largest.max(1)).max(1)
}

/// Two replays contend for the lock, so a live record outranks it.
fn lost(found: Option<Found>, locked: bool) -> Claim {
    Claim::Lost(match found {
        Some(found) if locked || found.is_live() => Obstacle::Record(found),
        None if locked => Obstacle::Moved,
        _ => Obstacle::Held,
    })
}

/// Binds the addresses of calls that share their operation, and so their ttl.
fn listing<'a>(sql: &'static str, intents: &[&'a Intent]) -> Statement<'a> {
    let first = intents.first();
    Statement::new(sql)
        .text("operation", first.map(|intent| &*intent.address.operation))
        .int("ttl", first.and_then(|intent| intent.ttl))
        .texts("scopes", intents.iter().map(|intent| Some(&*intent.address.scope)))
        .texts("keys", intents.iter().map(|intent| Some(&*intent.address.key)))
}

fn key(intent: &Intent) -> (String, String) {
    (intent.address.scope.clone(), intent.address.key.clone())
}

fn keyed(mut row: Row) -> ((String, String), Row) {
    ((row.scope.take().unwrap_or_default(), row.idem_key.take().unwrap_or_default()), row)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_store_carries_16_mib_and_at_least_one_response() {
        assert_eq!([0, 4 << 20, 512 << 20].map(super::responses_per_store), [16 << 20, 4, 1]);
    }
}
