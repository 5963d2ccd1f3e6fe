//! A cache in front of the table.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use idem_diesel::Outcome::{Executed, Replayed};
use idem_diesel::cache::{Answer, Cache, Request};
use idem_diesel::{ErrorKind, Identity, Operation, Store};

use crate::harness::{AnyPool, Control, Db, Reply, caches, kind, refusal, use_store, wait};
use crate::shop::Shop;

cases! {
    a_hit_takes_no_connection: Native,
    only_what_has_committed_goes_in,
    a_call_that_joins_another_asks_the_table: Joined,
    an_entry_lives_no_longer_than_its_record_or_its_age: Native,
    tables_and_databases_share_no_entries: Native,
    forgetting_and_erasing_remove_entries: Native,
    whatever_is_wrong_with_the_cache_falls_through: Native,
}

fn each_cache() -> Vec<Arc<dyn Cache>> {
    vec![
        caches::memory(),
        #[cfg(feature = "full")]
        caches::redis(),
    ]
}

fn pay<'a>(store: &Store) -> Operation<'a, Reply> {
    Operation::new("pay").store(store)
}

pub fn pooled(db: &Db, pool: &AnyPool, operation: &Operation<Reply>, identity: Identity) -> Reply {
    if pool.is_async() {
        return wait(
            operation.run_pooled_async(pool, identity, async |conn, _| db.write_async(conn.conn()).await),
        );
    }
    operation.run_pooled(pool, identity, |conn, _| db.write(conn.conn()))
}

fn a_hit_takes_no_connection(db: &Db) {
    for (cache, key) in each_cache().into_iter().zip(0..) {
        let shop = Shop { store: Store::new().cache(cache), ..Shop::open(db) };
        let call = |key: i64, cents: i64| {
            pooled(db, &shop.pool, &pay(&shop.store), Identity::new(&key).argument(&cents))
        };
        // One record is filled by its first run, one by a replay, and one by a replay of steps.
        let first = call(key, 5).unwrap().into_inner();
        db.call(&mut *db.connect(), &pay(&Store::new()), Identity::new(&(key + 10)).argument(&5)).unwrap();
        call(key + 10, 5).unwrap();
        (0..2).for_each(|_| _ = shop.checkout(key, 500).unwrap());

        let checkouts = shop.pool.checkouts();
        assert_eq!(
            (call(key, 5).unwrap(), call(key + 10, 5).unwrap()),
            (Replayed(first), Replayed(first + 1))
        );
        assert_eq!((shop.checkout(key, 500), shop.pool.checkouts()), (Ok(Replayed(500)), checkouts));
        assert_eq!((kind(call(key, 9)), shop.pool.checkouts()), (ErrorKind::Mismatch, checkouts + 1));
    }
}

fn only_what_has_committed_goes_in(db: &Db) {
    let conn = &mut *db.connect();
    for (cache, key) in each_cache().into_iter().zip(0..) {
        let (operation, identity) = (pay(&Store::new().cache(cache)), Identity::new(&key));
        conn.run(&operation, identity.clone(), |_, _| Err(refusal())).unwrap_err();
        conn.step(Control::Begin);
        assert_eq!(
            [(); 2].map(|()| db.call(conn, &operation, identity.clone()).unwrap().is_replay()),
            [false, true]
        );
        conn.step(Control::Rollback);
        assert!(!db.call(conn, &operation, identity.clone()).unwrap().is_replay());

        // Inside a transaction the table answers, though the cache now has an entry.
        conn.step(Control::Begin);
        conn.sql("DELETE FROM idem_keys");
        assert!(!db.call(conn, &operation, identity).unwrap().is_replay());
        conn.step(Control::Rollback);
    }
}

fn a_call_that_joins_another_asks_the_table(db: &Db) {
    use_store(Store::new().cache(caches::memory()));
    let pool = &*db.joined(1);
    let inner = || pool.run("inner", crate::joined::write(db, pool));
    wait(inner()).unwrap();
    db.sql("DELETE FROM idem_keys");
    assert_eq!(wait(inner()).unwrap(), Replayed(1));
    assert_eq!(wait(pool.run("outer", inner())).unwrap(), Executed(2));
}

fn an_entry_lives_no_longer_than_its_record_or_its_age(db: &Db) {
    let (conn, short) = (&mut *db.connect(), Duration::from_millis(200));
    for (cache, key) in each_cache().into_iter().zip(0..) {
        let store = Store::new().cache(cache);
        db.call(conn, &pay(&store).ttl(short), Identity::new(&(key, "first run"))).unwrap();
        db.call(conn, &pay(&Store::new()).ttl(short), Identity::new(&(key, "replay"))).unwrap();
        db.call(conn, &pay(&store).ttl(short), Identity::new(&(key, "replay"))).unwrap();
        db.call(conn, &pay(&store.clone().cache_max_age(short)), Identity::new(&(key, "age"))).unwrap();
        db.sql("DELETE FROM idem_keys WHERE expires_at IS NULL");
        std::thread::sleep(short);
        for name in ["first run", "replay", "age"] {
            assert!(!db.call(conn, &pay(&store), Identity::new(&(key, name))).unwrap().is_replay(), "{name}");
        }
    }
}

fn tables_and_databases_share_no_entries(db: &Db) {
    let other = db.sibling();
    for (cache, key) in each_cache().into_iter().zip(0..) {
        let runs = |db: &Db, store: &Store, key: i64| {
            let conn = &mut *db.connect();
            conn.install_in(store).unwrap();
            // The first call teaches the store its table.
            db.call(conn, &pay(store), Identity::new("warm-up")).unwrap();
            !db.call(conn, &pay(store), Identity::new(&key)).unwrap().is_replay()
        };
        let store = Store::new().cache(cache.clone());
        assert!(runs(db, &store, key) && runs(db, &store.clone().table("second"), key));
        assert!(runs(&other, &Store::new().cache(cache), key));

        // One store on two databases is a mistake, which its first call there shows.
        assert!(runs(db, &store, key + 10));
        other.call(&mut *other.connect(), &pay(&store), Identity::new(&(key + 20))).unwrap();
        assert!(runs(&other, &store, key + 10));
    }
}

fn forgetting_and_erasing_remove_entries(db: &Db) {
    let conn = &mut *db.connect();
    for (cache, round) in each_cache().into_iter().zip(0..) {
        let store = Store::new().cache(cache.clone());
        let identities = [("a", 1), ("a", 2), ("b", 1), ("b", 2)]
            .map(|(scope, key)| Identity::new(&(round, key)).scope(scope));
        let mut replays =
            || identities.clone().map(|identity| db.call(conn, &pay(&store), identity).unwrap().is_replay());
        assert_eq!(replays(), [false; 4]);
        // As from another process, which has made no call.
        let (admin, operator) = (Store::new().cache(cache), &mut *db.connect());
        assert!(operator.forget_in(&admin, "pay", &identities[0]).unwrap());
        operator.erase_scope_in(&admin, "b").unwrap();
        assert_eq!(replays(), [false, true, false, false]);
    }
}

/// Keeps the last value, and gives what `spoil` makes of it for any key.
struct Spoiling(Mutex<Vec<u8>>, fn(Vec<u8>) -> Answer);

impl Cache for Spoiling {
    fn send(&self, request: Request<'_>) -> Answer {
        if let Request::Set { value, .. } = request {
            *self.0.lock().unwrap() = value.into();
        }
        self.1(self.0.lock().unwrap().clone())
    }
}

fn whatever_is_wrong_with_the_cache_falls_through(db: &Db) {
    let spoilers: [fn(Vec<u8>) -> Answer; 6] = [
        |value| Ok(Some(value)),
        |_| Err("down".into()),
        |_| Ok(Some(Vec::new())),
        |value| Ok(Some(value[..value.len() / 2].into())),
        |value| Ok(Some(value.iter().map(|&byte| if byte.is_ascii_digit() { b'9' } else { byte }).collect())),
        // A marker that never expires.
        |_| Ok(Some(b"m\x01whatever".into())),
    ];
    let conn = &mut *db.connect();
    for (spoil, round) in spoilers.into_iter().zip(0..) {
        let operation = pay(&Store::new().cache(Spoiling(Mutex::default(), spoil)));
        let replies = [1, 2, 1].map(|key| db.call(conn, &operation, Identity::new(&(round, key))).unwrap());
        assert_eq!(replies, [Executed(2 * round + 1), Executed(2 * round + 2), Replayed(2 * round + 1)]);
    }
}
