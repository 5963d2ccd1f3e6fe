//! Redis as a gate for duplicates, and a Redis that does not answer.

use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio, abort};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{fs, thread};

use idem_diesel::Outcome::{Executed, Replayed};
use idem_diesel::cache::{Answer, Cache, Request};
use idem_diesel::{ErrorKind, Identity, Operation, RedisCache, Store};
use idem_tests::proxy::Proxy;

use crate::caching::{pooled, pooled_with};
use crate::harness::{AnyPool, Db, PATIENCE, Reply, caches, kind, pay, refusal, spawn, until};

cases! {
    duplicates_wait_on_redis_and_not_on_the_pool: ManyWriters & Native,
    a_marker_stays_while_a_call_runs_and_goes_when_that_fails: ManyWriters & Native,
    a_marker_that_a_crash_left_never_fails_a_retry: Native,
    a_redis_that_is_frozen_or_gone_fails_no_call: Native,
    forgetting_outlasts_a_connection_that_redis_has_closed: Native,
    a_handshake_may_take_longer_than_a_call_waits: Native,
    a_server_that_cannot_be_the_cache_is_named: Native & OneWriter,
}

/// An operation on a store of its own, as on another node, that has learnt its table.
fn node(pool: &AnyPool, cache: impl Cache) -> Operation<'static, Reply> {
    let operation = Operation::new("pay").store(Store::new().cache(cache));
    pooled_with(pool, &operation, Identity::new("warm-up"), |_| Err(refusal())).unwrap_err();
    operation
}

fn duplicates_wait_on_redis_and_not_on_the_pool(db: &Db) {
    // One duplicate a second asks the database. On a machine that stalls, all lose patience, so one good try is enough.
    assert!((1..=5).any(|key| checkouts_of_forty_duplicates(db, key) < 30));
}

/// `key` counts the calls that have run.
fn checkouts_of_forty_duplicates(db: &Db, key: i64) -> usize {
    let (pool, refused) = (&AnyPool::new(db, 5), &AtomicUsize::new(0));
    let (first, hasty, patient) = (
        node(pool, caches::redis()),
        &node(pool, caches::redis()),
        &node(pool, caches::redis()).wait(PATIENCE),
    );
    let before = pool.checkouts() + 1;
    thread::scope(|scope| {
        let reply = pooled_with(pool, &first, Identity::new(&key), |conn| {
            for _ in 0..20 {
                spawn(scope, || {
                    assert_eq!(pooled(db, pool, patient, Identity::new(&key)).unwrap(), Replayed(key));
                });
                spawn(scope, || {
                    assert_eq!(kind(pooled(db, pool, hasty, Identity::new(&key))), ErrorKind::InFlight);
                    refused.fetch_add(1, SeqCst);
                });
            }
            until("those without `wait` had their answer", || refused.load(SeqCst) == 20);
            db.write(conn)
        });
        assert_eq!(reply.unwrap(), Executed(key));
    });
    pool.checkouts() - before
}

struct CountsRemovals(Arc<dyn Cache>, Arc<AtomicUsize>);

impl Cache for CountsRemovals {
    fn send(&self, request: Request<'_>) -> Answer {
        self.1.fetch_add(matches!(request, Request::Remove { .. }).into(), SeqCst);
        self.0.send(request)
    }

    fn is_gate(&self) -> bool {
        true
    }
}

fn a_marker_stays_while_a_call_runs_and_goes_when_that_fails(db: &Db) {
    let (pool, removals) = (&AnyPool::new(db, 1), Arc::new(AtomicUsize::new(0)));
    for wait in [0, 100] {
        let operation =
            node(pool, CountsRemovals(caches::redis(), removals.clone())).wait(Duration::from_millis(wait));
        let before = removals.load(SeqCst);
        // This call has no cache, so only the database knows of it.
        let first = db.connect().run(&pay(), Identity::new(&wait), |conn, _| {
            // On this thread the duplicate would be a nested call, which uses no cache.
            let duplicate = || kind(pooled(db, pool, &operation, Identity::new(&wait)));
            assert_eq!(thread::scope(|scope| spawn(scope, duplicate).join().unwrap()), ErrorKind::InFlight);
            db.write(conn)
        });
        assert_eq!((first.is_ok(), removals.load(SeqCst)), (true, before));
        pooled_with(pool, &operation, Identity::new(&(wait, "fails")), |_| Err(refusal())).unwrap_err();
        assert_eq!(removals.load(SeqCst), before + 1);
    }
}

/// Ends the process when a record is about to be cached.
struct AbortsAtFill(Arc<dyn Cache>);

impl Cache for AbortsAtFill {
    fn send(&self, request: Request<'_>) -> Answer {
        if matches!(request, Request::Set { .. }) { abort() } else { self.0.send(request) }
    }

    fn is_gate(&self) -> bool {
        true
    }
}

fn a_marker_that_a_crash_left_never_fails_a_retry(db: &Db) {
    let pool = &AnyPool::new(db, 1);
    if let Some(moment) = Db::role() {
        let operation = node(pool, AbortsAtFill(caches::redis()));
        let body = |conn: &mut _| if moment == "in the body" { abort() } else { db.write(conn) };
        return drop(pooled_with(pool, &operation, Identity::new(&moment), body));
    }
    let operation = node(pool, caches::redis());
    for (moment, rows) in [("in the body", 1), ("after the commit", 2)] {
        assert_eq!(db.child(moment).status.code(), None);
        let retry = pooled(db, pool, &operation, Identity::new(moment)).unwrap();
        assert_eq!((retry.is_replay(), db.rows()), (moment == "after the commit", rows));
    }
}

fn a_redis_that_is_frozen_or_gone_fails_no_call(db: &Db) {
    let (frozen, cut) =
        (Proxy::with_delay(&caches::redis_url(), Duration::from_secs(4)), Proxy::start(&caches::redis_url()));
    let pool = &AnyPool::new(db, 1);
    for (proxy, round) in [&frozen, &cut].into_iter().zip(0..) {
        let operation = node(pool, RedisCache::new(redis::Client::open(proxy.url()).unwrap()));
        for key in 0..10 {
            let call = || pooled(db, pool, &operation, Identity::new(&(round, key))).unwrap().is_replay();
            let first = call();
            cut.cut_all();
            assert_eq!((first, call()), (false, true));
        }
    }
    assert_eq!(db.rows(), 20);
}

fn forgetting_outlasts_a_connection_that_redis_has_closed(db: &Db) {
    let (proxy, pool, conn) = (Proxy::start(&caches::redis_url()), &AnyPool::new(db, 1), &mut *db.connect());
    let cache = RedisCache::new(redis::Client::open(proxy.url()).unwrap()).timeout(PATIENCE);
    let store = Store::new().cache(cache).cache_max_age(PATIENCE);
    let (operation, identity) = (Operation::new("pay").store(&store), Identity::new("k").scope("a"));
    let call = || pooled(db, pool, &operation, identity.clone()).unwrap();
    assert_eq!([call(), call()], [Executed(1), Replayed(1)]);
    proxy.cut_all();
    assert!(conn.forget_in(&store, "pay", &identity).unwrap());
    assert_eq!([call(), call()], [Executed(2), Replayed(2)]);
    proxy.cut_all();
    assert_eq!((conn.erase_scope_in(&store, "a").unwrap(), call()), (1, Executed(3)));
}

fn a_handshake_may_take_longer_than_a_call_waits(db: &Db) {
    let slow = Proxy::start(&caches::redis_url());
    slow.delay_handshakes(Duration::from_millis(600));
    let cache = RedisCache::new(redis::Client::open(slow.url()).unwrap()).timeout(Duration::from_millis(200));
    let pool = &AnyPool::new(db, 1);
    let operation = node(pool, cache);
    let call = || pooled(db, pool, &operation, Identity::new("k")).unwrap();
    assert_eq!(call(), Executed(1));
    until("a replay took no connection", || {
        let before = pool.checkouts();
        call() == Replayed(1) && pool.checkouts() == before
    });
}

struct RedisServer(Child);

impl Drop for RedisServer {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

fn a_server_that_cannot_be_the_cache_is_named(db: &Db) {
    if let Some(socket) = Db::role() {
        let pool = &AnyPool::new(db, 1);
        let client = redis::Client::open(format!("redis+unix://{socket}")).unwrap();
        let operation = node(pool, RedisCache::new(client).timeout(PATIENCE));
        let call = || pooled(db, pool, &operation, Identity::new(&socket)).unwrap().is_replay();
        return assert_eq!([call(), call()], [false, true]);
    }
    let primary = TcpListener::bind("127.0.0.1:0").unwrap();
    let modes: [(&str, &[&str]); 3] = [
        ("Redis Cluster", &["--cluster-enabled", "yes", "--cluster-port", &free_port()]),
        ("Sentinel", &["--sentinel"]),
        ("replica", &["--replicaof", "127.0.0.1", &primary.local_addr().unwrap().port().to_string()]),
    ];
    for (name, arguments) in modes {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("socket");
        let settings = format!("bind 127.0.0.1\nport {}\nunixsocket {}", free_port(), socket.display());
        fs::write(folder.path().join("redis.conf"), settings).unwrap();
        let mut command = Command::new("redis-server");
        command.current_dir(&folder).arg("redis.conf").args(arguments).stdout(Stdio::null());
        let _server = RedisServer(command.spawn().unwrap());
        until("Redis listened", || UnixStream::connect(&socket).is_ok());
        let errors = db.run_child(socket.to_str().unwrap());
        assert_eq!(errors.matches(name).count(), 1, "{errors}");
    }
}

fn free_port() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string()
}
