//! Redis as a gate for duplicates, and a Redis that does not answer.

use std::process::abort;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use idem_diesel::Outcome::{Executed, Replayed};
use idem_diesel::cache::{Answer, Cache, Request};
use idem_diesel::{ErrorKind, Identity, Operation, RedisCache, Store};
use idem_tests::proxy::Proxy;

use crate::caching::pooled;
use crate::harness::{AnyPool, Db, PATIENCE, Reply, caches, kind, refusal, spawn, until};

cases! {
    duplicates_wait_on_redis_and_not_on_the_pool: ManyWriters & Native,
    a_marker_that_a_crash_left_never_fails_a_retry: Native,
    a_redis_that_is_frozen_or_gone_fails_no_call: Native,
}

/// An operation on a store of its own, as on another node, that has learnt its table.
fn node(db: &Db, cache: impl Cache) -> Operation<'static, Reply> {
    let operation = Operation::new("pay").store(Store::new().cache(cache));
    db.connect().run(&operation, Identity::new("warm-up"), |_, _| Err(refusal())).unwrap_err();
    operation
}

fn duplicates_wait_on_redis_and_not_on_the_pool(db: &Db) {
    let (pool, refused) = (&AnyPool::new(db, 4), &AtomicUsize::new(0));
    let (first, hasty, patient) =
        (node(db, caches::redis()), &node(db, caches::redis()), &node(db, caches::redis()).wait(PATIENCE));
    thread::scope(|scope| {
        let reply = db.connect().run(&first, Identity::new("k"), |conn, _| {
            for _ in 0..20 {
                spawn(scope, || {
                    assert_eq!(pooled(db, pool, patient, Identity::new("k")).unwrap(), Replayed(1));
                });
                spawn(scope, || {
                    assert_eq!(kind(pooled(db, pool, hasty, Identity::new("k"))), ErrorKind::InFlight);
                    refused.fetch_add(1, SeqCst);
                });
            }
            until("those without `wait` had their answer", || refused.load(SeqCst) == 20);
            db.write(conn)
        });
        assert_eq!(reply.unwrap(), Executed(1));
    });
    // One duplicate a second asks the database. On a loaded machine, those without `wait` may lose patience too.
    assert!(pool.checkouts() < 30, "{}", pool.checkouts());
}

/// Ends the process when a record is about to be cached.
struct AbortsAtFill(std::sync::Arc<dyn Cache>);

impl Cache for AbortsAtFill {
    fn send(&self, request: Request<'_>) -> Answer {
        if matches!(request, Request::Set { .. }) { abort() } else { self.0.send(request) }
    }

    fn is_gate(&self) -> bool {
        true
    }
}

fn a_marker_that_a_crash_left_never_fails_a_retry(db: &Db) {
    if let Some(moment) = Db::role() {
        let operation = node(db, AbortsAtFill(caches::redis()));
        let body = |conn: &mut _, _: &_| if moment == "in the body" { abort() } else { db.write(conn) };
        return drop(db.connect().run(&operation, Identity::new(&moment), body));
    }
    let (operation, conn) = (node(db, caches::redis()), &mut *db.connect());
    for (moment, rows) in [("in the body", 1), ("after the commit", 2)] {
        assert_eq!(db.child(moment).status.code(), None);
        let retry = db.call(conn, &operation, Identity::new(moment)).unwrap();
        assert_eq!((retry.is_replay(), db.rows()), (moment == "after the commit", rows));
    }
}

fn a_redis_that_is_frozen_or_gone_fails_no_call(db: &Db) {
    let (frozen, cut) =
        (Proxy::with_delay(&caches::redis_url(), Duration::from_secs(4)), Proxy::start(&caches::redis_url()));
    let conn = &mut *db.connect();
    for (proxy, round) in [&frozen, &cut].into_iter().zip(0..) {
        let operation = node(db, RedisCache::new(redis::Client::open(proxy.url()).unwrap()));
        for key in 0..10 {
            let mut call = || db.call(conn, &operation, Identity::new(&(round, key))).unwrap().is_replay();
            let first = call();
            cut.cut_all();
            assert_eq!((first, call()), (false, true));
        }
    }
    assert_eq!(db.rows(), 20);
}
