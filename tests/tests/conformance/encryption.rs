//! A store with a keyring.

use std::sync::{Arc, Mutex};

use idem_diesel::__private::PoolId;
use idem_diesel::Outcome::Replayed;
use idem_diesel::cache::{Answer, Cache, Request};
use idem_diesel::{
    Delivery, Error, ErrorKind, Identity, Keyring, Message, Operation, Relay, Store, Undelivered,
};
use sha2::{Digest, Sha256};

use crate::broker::Broker;
use crate::harness::{Conn, Db, Reply, Server, kind};
use crate::shop::{Failure, PAID, Shop, books, fail_at};

cases! {
    no_dump_holds_a_secret_or_its_hash: Native,
    a_record_that_was_altered_or_moved_is_an_error,
    a_missing_or_wrong_secret_is_an_error_of_its_own,
    secrets_rotate_in_a_rolling_deploy: Native,
    a_cache_gets_no_record_in_clear,
}

fn keyring(byte: u8) -> Keyring {
    Keyring::new(&[byte; 32]).unwrap()
}

fn encrypting(keyring: Keyring) -> Store {
    Store::new().encrypt(keyring).encrypt_outbox()
}

fn call(db: &Db, conn: &mut Conn, store: &Store, key: &str, pin: i64) -> Reply {
    db.call(conn, &Operation::new("pay").store(store).store_request(), Identity::new(key).argument(&pin))
}

/// What the server's own tool writes, or SQLite's files.
fn dump(db: &Db) -> Vec<u8> {
    let run = |program: &str, arguments: &[&str]| {
        let output = std::process::Command::new(program).args(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output.stdout
    };
    match db.server() {
        Server::Sqlite => {
            ["", "-wal"].map(|suffix| std::fs::read(format!("{}{suffix}", db.url)).unwrap()).concat()
        }
        // Unlike `pg_dump`, this reads a server of any version.
        Server::Postgres => {
            let copy = ["idem_keys", "idem_runs", "idem_steps", "idem_outbox", "idem_held"]
                .map(|table| format!("COPY {table} TO STDOUT;"));
            run("psql", &[&db.url, "-c", &copy.concat()])
        }
        Server::Mariadb | Server::Mysql => {
            let (user, address) = db.url.split('/').nth(2).unwrap().split_once('@').unwrap();
            let (host, port) = address.split_once(':').unwrap();
            run(
                "mariadb-dump",
                &[
                    "--no-defaults",
                    "--hex-blob",
                    "--skip-lock-tables",
                    "-u",
                    user,
                    "-h",
                    host,
                    "-P",
                    port,
                    db.schema(),
                ],
            )
        }
    }
}

fn no_dump_holds_a_secret_or_its_hash(db: &Db) {
    const PIN: i64 = 4_929_731_850_264_117;
    let hashes = [format!("[{PIN}]"), format!("[1,{PIN}]")].map(|request| Sha256::digest(request).to_vec());
    let holds_secret = |bytes: Vec<u8>| {
        let lower = bytes.to_ascii_lowercase();
        let holds = |bytes: &[u8], wanted: &[u8]| bytes.windows(wanted.len()).any(|window| window == wanted);
        let is_there = |wanted: &[u8]| holds(&bytes, wanted) || holds(&lower, hex::encode(wanted).as_bytes());
        [is_there(PIN.to_string().as_bytes()), hashes.iter().any(|hash| is_there(hash))]
    };
    // The same search finds both in a store without a keyring.
    for (db, store, expected) in [(db, encrypting(keyring(1)), false), (&db.sibling(), Store::new(), true)] {
        #[cfg(feature = "full")]
        let (prefix, redis) = (
            format!("{:x}:", fastrand::u64(..)),
            redis::Client::open(crate::harness::caches::redis_url()).unwrap(),
        );
        #[cfg(feature = "full")]
        let store = store.cache_max_age(crate::harness::PATIENCE).cache(
            idem_diesel::RedisCache::new(redis.clone()).prefix(&prefix).timeout(crate::harness::PATIENCE),
        );
        let (shop, broker, conn) =
            (Shop { store: store.clone(), ..Shop::open(db) }, Broker::open(db), &mut *db.connect());
        let identity = |key| Identity::new(key).argument(&PIN);
        let pool = PoolId::unique();
        conn.run_as_pool(
            &pool,
            &Operation::<Reply>::new("pay").store(&store).store_request(),
            identity("value"),
            |_, _| Ok(PIN.into()),
        )
        .unwrap();
        conn.run_as_pool(
            &pool,
            &Operation::<Result<(), Error>>::rejecting("pay").store(&store),
            identity("done"),
            |_, _| Ok(()),
        )
        .unwrap();
        let open = shop.run(1, PIN, |steps| {
            steps.transaction("reserve", &|_| Ok(PIN))?;
            steps.call("charge", PIN, &|_, _| Err(Failure::Idem(PIN.to_string())))
        });
        assert!(open.is_err());
        conn.send_message(&store, Message::new("topic", &PIN)).unwrap();
        assert_eq!(
            broker.run(
                &Relay::new(|_: &Delivery| Err::<(), _>(Undelivered::refused("no")))
                    .store(&store)
                    .max_attempts(1)
            )[3],
            1
        );
        conn.send_message(&store, Message::new("topic", &PIN)).unwrap();

        assert_eq!(holds_secret(dump(db)), [expected; 2]);
        #[cfg(feature = "full")]
        {
            let (redis, mut keys) = (&mut redis.get_connection().unwrap(), Vec::<String>::new());
            crate::harness::until("both records were cached", || {
                keys = redis::cmd("KEYS").arg(format!("{prefix}*")).query(redis).unwrap();
                keys.len() == 2
            });
            assert_eq!(
                holds_secret(redis::cmd("MGET").arg(keys).query::<Vec<Vec<u8>>>(redis).unwrap().concat()),
                [expected; 2]
            );
        }
        let record = conn.lookup_in(&store, "pay", &identity("value")).unwrap().unwrap();
        assert_eq!((record.value::<i64>().unwrap(), record.request()), (PIN, Some(&*format!("[{PIN}]"))));
        assert!(
            conn.list_runs_in(&store, None, 1).unwrap()[0].last_error().unwrap().contains(&PIN.to_string())
        );
        assert_eq!(
            conn.list_parked_messages_in(&store, None, 1).unwrap()[0].message().payload::<i64>().unwrap(),
            PIN
        );
    }
    let shown = format!("{:?} {:?}", keyring(0x41), encrypting(keyring(0x41)));
    assert!(!shown.contains("65") && !shown.contains("AA"), "{shown}");
}

fn a_record_that_was_altered_or_moved_is_an_error(db: &Db) {
    let (store, conn) = (encrypting(keyring(1)), &mut *db.connect());
    call(db, conn, &store, "source", 7).unwrap();
    db.sql("CREATE TABLE copy AS SELECT response, fingerprint FROM idem_keys WHERE scope <> ''");
    let changes = [
        "response = (SELECT response FROM copy)",
        "response = (SELECT response FROM copy), fingerprint = (SELECT fingerprint FROM copy)",
        "response = substr(response, 1, length(response) - 1)",
        "response = substr(response, 1, 5)",
        "fingerprint = NULL",
        "kind = 'error'",
    ];
    for (change, key) in changes.into_iter().zip(["a", "b", "c", "d", "e", "f"]) {
        call(db, conn, &store, key, 7).unwrap();
        db.sql(&format!("UPDATE idem_keys SET {change} WHERE idem_key = '\"{key}\"'"));
        assert_eq!(kind(call(db, conn, &store, key, 7)), ErrorKind::RecordAltered, "{change}");
    }
    db.sql("UPDATE idem_keys SET version = 1");
    assert_eq!(
        kind(call(db, conn, &encrypting(keyring(1).encrypted_only()), "e", 7)),
        ErrorKind::RecordAltered
    );
    let forged = &conn.find_in(&encrypting(keyring(1).encrypted_only()), "e", 1).unwrap()[0];
    assert_eq!(
        (forged.unreadable().map(|error| error.kind()), forged.response()),
        (Some(ErrorKind::RecordAltered), None)
    );
    db.sql("UPDATE idem_keys SET kind = 'given_up', request = '[7]' WHERE idem_key = '\"e\"'");
    let strict = encrypting(keyring(1).encrypted_only());
    assert_eq!(kind(call(db, conn, &strict, "e", 7)), ErrorKind::RecordAltered);
    let forged = &conn.find_in(&strict, "e", 1).unwrap()[0];
    assert_eq!(
        (forged.unreadable().map(|error| error.kind()), forged.request()),
        (Some(ErrorKind::RecordAltered), None)
    );
    assert_eq!((kind(call(db, conn, &store, "source", 7)), db.runs()), (ErrorKind::Mismatch, 7));

    let shop = Shop { store, ..Shop::open(db) };
    shop.leave_open(1);
    db.sql("UPDATE idem_steps SET name = '\"confirm\"' WHERE position = 0");
    assert_eq!((shop.checkout(1, 500), db.count("charges")), (crate::shop::idem("RecordAltered"), 1));
    (2..=3).for_each(|order| shop.leave_open(order));
    db.sql("UPDATE idem_keys SET response = NULL WHERE idem_key = '3'; DELETE FROM copy; INSERT INTO copy SELECT response, fingerprint FROM idem_keys WHERE idem_key = '2'");
    db.sql("UPDATE idem_keys SET response = (SELECT response FROM copy) WHERE idem_key = '3'");
    assert_eq!(shop.checkout(3, 500), crate::shop::idem("RecordAltered"));
}

fn a_missing_or_wrong_secret_is_an_error_of_its_own(db: &Db) {
    let (store, broker, conn) = (encrypting(keyring(1)), Broker::open(db), &mut *db.connect());
    let shop = Shop { store: store.clone(), ..Shop::open(db) };
    call(db, conn, &store, "k", 7).unwrap();
    shop.leave_open(1);
    conn.send_message(&store, Message::new("topic", &7)).unwrap();
    assert_eq!(kind(call(db, conn, &store, "k", 8)), ErrorKind::Mismatch);
    for other in [Store::new(), encrypting(keyring(2))] {
        assert_eq!(kind(call(db, conn, &other, "k", 7)), ErrorKind::SecretMissing);
        let record = conn.lookup_in(&other, "pay", &Identity::new("k")).unwrap().unwrap();
        assert_eq!(
            (kind(record.value::<i64>()), record.response(), record.request()),
            (ErrorKind::SecretMissing, None, None)
        );
        let stranger = Shop { store: other.clone(), ..shop.clone() };
        assert_eq!(stranger.checkout(1, 500), crate::shop::idem("SecretMissing"));
    }
    assert_eq!(broker.run(&broker.relay().max_attempts(1)), [0, 1, 0, 1]);
    assert_eq!((db.runs(), shop.complete(&shop.completer()), books(db, 1)), (1, [1, 0, 0], PAID));
}

fn secrets_rotate_in_a_rolling_deploy(db: &Db) {
    let conn = &mut *db.connect();
    let stages = [
        Store::new(),
        encrypting(keyring(1).decrypt_only()),
        encrypting(keyring(1)),
        encrypting(keyring(1).also_accept(&[2; 32]).unwrap()),
        encrypting(keyring(2).also_accept(&[1; 32]).unwrap()),
    ];
    let shop = Shop::open(db);
    // Nodes of two stages in a row run side by side, and each reads what the other writes.
    for (pair, stage) in stages.windows(2).zip(0..) {
        for ([writer, reader], order) in
            [[&pair[0], &pair[1]], [&pair[1], &pair[0]]].into_iter().zip(2 * stage..)
        {
            let run = call(db, conn, writer, &order.to_string(), 7).unwrap().into_inner();
            assert_eq!(call(db, conn, reader, &order.to_string(), 7).unwrap(), Replayed(run));
            assert_eq!(kind(call(db, conn, reader, &order.to_string(), 8)), ErrorKind::Mismatch);
            Shop { store: writer.clone(), ..shop.clone() }.leave_open(order);
            let reader = Shop { store: reader.clone(), ..shop.clone() };
            assert_eq!(
                (reader.complete(&reader.completer()), reader.checkout(order, 500)),
                ([1, 0, 0], Ok(Replayed(500)))
            );
        }
    }
    // Four plain calls and four runs have ended under the first secret.
    assert_eq!(conn.count_with_old_secrets_in(&stages[4]).unwrap(), 8);
    db.expire_all();
    assert_eq!(conn.count_with_old_secrets_in(&stages[4]).unwrap(), 0);
    Broker::open(db);
    conn.send_message(&stages[3], Message::new("topic", &7)).unwrap();
    let old = Shop { store: stages[3].clone(), ..shop };
    old.checkout_with(9, 500, &fail_at("before charge", Failure::Timeout)).unwrap_err();
    // A message, a run, its record and its step.
    assert_eq!([3, 4].map(|stage| conn.count_with_old_secrets_in(&stages[stage]).unwrap()), [0, 4]);
}

#[derive(Default)]
struct Watched(Mutex<usize>);

impl Cache for Watched {
    fn send(&self, request: Request<'_>) -> Answer {
        *self.0.lock().unwrap() += usize::from(matches!(request, Request::Set { .. }));
        Ok(None)
    }
}

fn a_cache_gets_no_record_in_clear(db: &Db) {
    let (cache, conn) = (Arc::new(Watched::default()), &mut *db.connect());
    let store = encrypting(keyring(1)).cache(cache.clone());
    call(db, conn, &Store::new(), "old", 7).unwrap();
    let (pool, operation) = (PoolId::unique(), Operation::new("pay").store(&store));
    let mut pay =
        |key| conn.run_as_pool(&pool, &operation, Identity::new(key).argument(&7), |conn, _| db.write(conn));
    assert_eq!((pay("old").unwrap(), *cache.0.lock().unwrap()), (Replayed(1), 0));
    pay("new").unwrap();
    assert_eq!(*cache.0.lock().unwrap(), 1);
}
