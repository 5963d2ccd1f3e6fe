//! Tables that are distributed by tenant, or lie in a distributed schema.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use idem_diesel::Outcome::{Executed, Replayed};
use idem_diesel::{ErrorKind, Identity, Message, Store};
use serde_json::json;

use crate::broker::{Broker, send};
use crate::harness::{AnyPool, Conn, Db, Reply, Server, kind, layout, pay, race, store, until, use_store};
use crate::shop::{PAID, Receipt, Shop, books, idem, lapse_leases, open_rows};

cases! {
    tenants_of_each_type_come_from_the_scope: Tenants,
    a_scope_that_is_no_tenant_runs_nothing: Tenants,
    a_tenants_work_reaches_one_worker_and_commits_in_one_phase: Citus,
    a_message_or_a_signal_commits_with_a_worker_in_two_phases: Citus & Tenants,
    rows_move_from_one_server_with_nothing_lost: Tenants & Sync,
    rows_move_with_their_schema: Citus & Tenants & Sync,
    a_constraint_that_fails_on_a_worker_fails_one_event: Citus,
    many_processes_distribute_at_once: Tenants,
    erasing_a_tenant_leaves_nothing_that_names_it: Tenants,
    a_table_that_has_no_tenants_is_named: Tenants & Sync,
    each_layout_that_breaks_the_promise_is_named: Citus & Tenants & Sync,
    a_connection_through_a_worker_is_refused: Citus,
    another_engine_is_refused_by_name: SearchPath & Native,
    only_postgres_can_colocate: Native,
}

const DAY: Duration = Duration::from_secs(86_400);
const UUID: &str = "6f1c1f0e-8a53-4f0b-9d55-0123456789ab";

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, idem_diesel::Error>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
}

fn tenants_of_each_type_come_from_the_scope(db: &Db) {
    let conn = &mut *db.connect();
    let types = [
        ("smallint", json!(-7), "-7"),
        ("integer", json!("70000"), "70000"),
        ("bigint", json!([5_000_000_000_i64, "user"]), "5000000000"),
        ("varchar(9)", json!(7), "7"),
        ("text COLLATE \"C\"", json!("o'\"é"), "o''\"é"),
        ("uuid", json!(UUID.to_uppercase()), UUID),
    ];
    for (run, (of_type, scope, tenant)) in (1..).zip(types) {
        db.sql(&layout().tenants_table(&format!("orders{run}"), of_type));
        let store = Store::new().table(format!("keys{run}")).colocate_with(format!("orders{run}"));
        conn.install_in(&store).and_then(|()| conn.check_in(&store)).unwrap();
        let mut call = || db.call(conn, &pay().store(&store), Identity::new("k").scope(&scope)).unwrap();
        assert_eq!([call(), call()], [Executed(run), Replayed(run)]);
        assert_eq!(db.count(&format!("keys{run} WHERE scope <> '' AND tenant = '{tenant}'")), 1, "{of_type}");
    }
}

fn a_scope_that_is_no_tenant_runs_nothing(db: &Db) {
    let conn = &mut *db.connect();
    db.sql(&layout().tenants_table("numbered", "bigint"));
    use_store(Store::new().table("numbered_keys").colocate_with("numbered"));
    let shop = Shop::open(db);
    assert_refused(
        db.call(conn, &pay(), Identity::new("k").scope("acme")),
        ErrorKind::InvalidTenant,
        "64-bit",
    );
    assert_eq!((shop.checkout(1, 500), db.runs(), db.rows()), (idem("InvalidTenant"), 0, 0));

    let replies = conn.run_batch(
        &pay(),
        &["1", "acme", "2"],
        |scope| Identity::new("k").scope(scope),
        |conn, _, _| db.write(conn),
    );
    let replies: Vec<_> = replies.into_iter().map(|reply| reply.map_err(|error| error.kind())).collect();
    assert_eq!(replies, [Ok(Executed(1)), Err(ErrorKind::InvalidTenant), Ok(Executed(2))]);
    assert_eq!((db.rows(), db.count("numbered_keys WHERE scope <> ''")), (2, 2));

    conn.signal_with("debit", &1, idem_diesel::steps::SignalOptions::new().scope("acme")).unwrap();
    assert_eq!((conn.erase_scope("acme").unwrap(), db.count("idem_signals_numbered_keys")), (0, 0));
}

/// How many workers the session has a connection to, and how many transactions it has prepared on them.
fn workers_and_prepared(db: &Db, conn: &mut Conn) -> [i64; 2] {
    let session = conn.number("SELECT citus_backend_gpid() AS n");
    let process = conn.number(db.server().session_id());
    let on_workers =
        format!("SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE '%={session}'");
    [
        db.count(&format!("run_command_on_workers($${on_workers}$$) WHERE result <> '0'")),
        db.count(&format!("pg_dist_transaction WHERE starts_with(gid, 'citus_0_{process}_')")),
    ]
}

/// A row on the worker that has the scope `shop`.
fn row_of_shop() -> &'static str {
    if layout().has_tenants() { "tenants VALUES ('shop', 1)" } else { "effects VALUES (1)" }
}

fn write_for_shop(conn: &mut Conn) -> Reply {
    Ok(conn.execute(&format!("INSERT INTO {}", row_of_shop())).map(|()| 1)?.into())
}

fn wait_for_debit(shop: &Shop, order: i64) -> Receipt {
    debit(shop, order, row_of_shop())
}

fn debit(shop: &Shop, order: i64, row: &str) -> Receipt {
    let write = |conn: &mut Conn| {
        Ok(conn.execute(&format!("INSERT INTO {row}")).map(|()| 1).map_err(idem_diesel::Error::from)?)
    };
    shop.run(order, 0, |steps| {
        steps.transaction("reserve", &write)?;
        steps.call("debit", 500, &|_, cents| Ok(cents))?;
        steps.wait_for("settled", &format!("debit {order}"), DAY)?;
        steps.transaction("confirm", &write)
    })
}

fn a_tenants_work_reaches_one_worker_and_commits_in_one_phase(db: &Db) {
    let mut other = Shop::open(db);
    // A process looks at all tenants' runs until it knows of an operation's first.
    other.name = format!("debit {}", db.schema());
    assert_eq!(
        [wait_for_debit(&other, 1), wait_for_debit(&other, 2)],
        [idem("RunWaiting"), idem("RunWaiting")]
    );

    let shop = Shop { pool: AnyPool::new(db, 1), ..other };
    assert_eq!(wait_for_debit(&shop, 3), idem("RunWaiting"));
    db.connect().signal("debit 3", &json!(1)).unwrap();
    assert_eq!([wait_for_debit(&shop, 3), wait_for_debit(&shop, 3)], [Ok(Executed(1)), Ok(Replayed(1))]);

    let mut lease = shop.pool.get();
    let conn = lease.conn();
    let of_shop = |key: &i64| Identity::new(key).scope("shop");
    let with_key = |conn: &mut Conn, call: &idem_diesel::Call| {
        assert!(!call.downstream_key("charge").is_empty());
        write_for_shop(conn)
    };
    for expected in [Executed(1), Replayed(1)] {
        assert_eq!(conn.run(&pay(), of_shop(&0), with_key).unwrap(), expected);
        let replies = conn.run_batch(&pay(), &[1, 2, 3], of_shop, |conn, _, _| write_for_shop(conn));
        assert!(replies.into_iter().all(|reply| reply.unwrap() == expected));
    }
    assert_eq!(workers_and_prepared(db, conn), [1, 0]);
}

fn a_message_or_a_signal_commits_with_a_worker_in_two_phases(db: &Db) {
    db.connect().install_all().unwrap();
    let writes: [fn(&mut Conn, i64); 2] = [
        |conn, key| drop(send(conn, key, 1)),
        |conn, key| assert!(conn.signal(&key.to_string(), &json!(1)).unwrap()),
    ];
    let mut keys = 0..;
    for write in writes {
        // Citus may tidy its list of prepared transactions at any moment.
        until("a commit had two phases", || {
            let conn = &mut *db.connect();
            let key = keys.next().unwrap();
            // This tenant has the signals' wakes, so no second worker causes the two phases.
            let reply = conn.run(&pay(), Identity::new(&key).scope("0"), |conn, _| {
                write(conn, key);
                Ok(1.into())
            });
            assert!(reply.is_ok() && key < 5);
            workers_and_prepared(db, conn) == [1, 1]
        });
    }
}

/// The manual's steps: `pg_dump` into the cluster, and `install_all`.
fn rows_move_from_one_server_with_nothing_lost(db: &Db) {
    let colocated = store().table("moved").colocate_with("tenants");
    let old_schema = format!("old_{}", db.schema());
    let old_url =
        format!("{}?options=-csearch_path%3D{old_schema}", std::env::var("IDEM_POSTGRES_URL").unwrap());
    let old = &mut *db.connect_to(&old_url);
    old.sql(&format!("CREATE SCHEMA {old_schema}; CREATE TABLE effects (run BIGINT); CREATE TABLE tenants (tenant text, n BIGINT)"));
    let shop = Shop::open(db);
    let old_shop =
        Shop { pool: AnyPool::on(db, &old_url), store: Store::new().table("moved"), ..shop.clone() };
    old.install_all_in(&old_shop.store).unwrap();
    let scopes = [json!("acme"), json!(7), json!(["acme", 1]), json!({ "no": "tenant" })];
    let call = |conn: &mut Conn, store: &Store, scope| {
        db.call(conn, &pay().store(store), Identity::new("k").scope(scope))
    };
    for scope in &scopes {
        call(old, &old_shop.store, scope).unwrap();
    }
    old_shop.leave_open(1);
    assert_eq!(wait_for_debit(&old_shop, 2), idem("RunWaiting"));
    old.signal_in(&old_shop.store, "debit 2", &json!(1)).unwrap();
    old.send_message(&old_shop.store, Message::new("topic", &1).key(&1)).unwrap();

    let dump = Command::new("pg_dump")
        .args(["--no-owner", "--table", &format!("{old_schema}.*moved*"), &old_url])
        .output()
        .unwrap();
    assert!(dump.status.success(), "{dump:?}");
    old.sql(&format!("DROP SCHEMA {old_schema} CASCADE"));
    let restore = Command::new("psql")
        .args(["-qv", "ON_ERROR_STOP=1", &db.url])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn();
    let mut restore = restore.unwrap();
    let dump = String::from_utf8(dump.stdout).unwrap().replace(&old_schema, db.schema());
    restore.stdin.take().unwrap().write_all(dump.as_bytes()).unwrap();
    assert!(restore.wait().unwrap().success());

    let conn = &mut *db.connect();
    assert_refused(conn.install_all_in(&colocated), ErrorKind::InvalidTenant, r#"{"no":"tenant"}"#);
    assert!(conn.forget_in(&old_shop.store, "pay", &Identity::new("k").scope(&scopes[3])).unwrap());
    conn.install_all_in(&colocated).and_then(|()| conn.check_all_in(&colocated)).unwrap();

    for (run, scope) in (1..).zip(&scopes[..3]) {
        assert_eq!(call(conn, &colocated, scope).unwrap(), Replayed(run));
    }
    use_store(colocated.clone());
    let shop = Shop { store: colocated, ..shop };
    db.sql("UPDATE idem_runs_moved SET due_at = 0 WHERE idem_key = '1'");
    let row = row_of_shop();
    let resume = move |shop: &Shop, order, cents| {
        if order == 1 { shop.checkout(order, cents) } else { debit(shop, order, row) }
    };
    assert_eq!(shop.complete(&shop.completer_with(resume)), [2, 0, 0]);
    assert_eq!((books(db, 1).charges, books(db, 1).confirmed, db.count("idem_steps_moved")), (1, 1, 0));
    let broker = Broker::open(db);
    send(conn, 1, 2);
    broker.run(&broker.relay());
    assert_eq!(broker.of_key(1), [1, 2]);
    if layout().is_on_citus() {
        assert_eq!(
            conn.number("SELECT pg_relation_size('moved') AS n"),
            0,
            "rows are left on the coordinator"
        );
    }
}

fn rows_move_with_their_schema(db: &Db) {
    let schema = format!("own_{}", db.schema());
    db.sql(&format!(
        "CREATE SCHEMA {schema}; SET LOCAL search_path = {schema}; {}",
        idem_diesel::sql::POSTGRES
    ));
    let conn = &mut *db.connect();
    let store = Store::new().table(format!("{schema}.idem_keys"));
    assert_eq!(db.call(conn, &pay().store(&store), Identity::new("k")).unwrap(), Executed(1));
    db.sql(&format!("SELECT citus_schema_distribute('{schema}')"));
    db.sql(&format!("SELECT truncate_local_data_after_distributing_table('{schema}.idem_keys')"));
    conn.install_all_in(&store).unwrap();
    assert_eq!(db.call(conn, &pay().store(&store), Identity::new("k")).unwrap(), Replayed(1));
    assert_eq!(conn.number(&format!("SELECT pg_relation_size('{schema}.idem_keys') AS n")), 0);
    db.sql(&format!("DROP SCHEMA {schema} CASCADE"));
}

fn a_constraint_that_fails_on_a_worker_fails_one_event(db: &Db) {
    db.sql("CREATE TABLE refunds (tenant text, n BIGINT, UNIQUE (tenant, n) DEFERRABLE INITIALLY DEFERRED)");
    if layout().has_tenants() {
        db.sql("SELECT create_distributed_table('refunds', 'tenant', colocate_with => 'tenants')");
    }
    db.sql("INSERT INTO refunds VALUES ('shop', 2)");
    let replies = db.connect().run_batch(
        &pay(),
        &[1, 2, 3],
        |n| Identity::new(n).scope("shop"),
        |conn, &n, _| {
            Ok(conn.execute(&format!("INSERT INTO refunds VALUES ('shop', {n})")).map(|()| n)?.into())
        },
    );
    assert_eq!(replies.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, true]);
    assert_eq!((db.count("refunds"), db.records()), (3, 2));
}

fn many_processes_distribute_at_once(db: &Db) {
    race(db, 4, |conn, _| conn.install_all().unwrap());
    db.connect().check_all().unwrap();
    let shop = Shop::open(db);
    shop.leave_open(1);
    lapse_leases(db);
    assert_eq!((shop.complete(&shop.completer()), books(db, 1), open_rows(db)), ([1, 0, 0], PAID, 0));
}

fn erasing_a_tenant_leaves_nothing_that_names_it(db: &Db) {
    let shop = Shop::open(db);
    shop.checkout(1, 500).unwrap();
    shop.leave_open(2);
    assert_eq!(db.connect().erase_scope("shop").unwrap(), 2);
    assert_eq!(db.count("idem_keys WHERE tenant = 'shop'") + open_rows(db), 0);
    assert_eq!(db.count("idem_keys WHERE operation = 'checkout' AND kind = 'downstream'"), 1);
}

fn a_table_that_has_no_tenants_is_named(db: &Db) {
    let conn = &mut *db.connect();
    db.sql(&layout().tenants_table("dated", "date"));
    for (other, words) in
        [("missing", "does not exist"), ("pledges", "is not "), ("dated", "no integers, text or UUIDs")]
    {
        let store = Store::new().table("other").colocate_with(other);
        assert_refused(conn.install_in(&store), ErrorKind::UnsafeTable, words);
    }
    assert_eq!(kind(conn.install_in(&Store::new().colocate_with("a b"))), ErrorKind::InvalidTable);
    assert_refused(conn.check_in(&Store::new()), ErrorKind::UnsafeTable, "primary key");
    assert!(db.call(conn, &pay().store(Store::new()), Identity::new("k")).is_err() && db.runs() == 0);
}

fn each_layout_that_breaks_the_promise_is_named(db: &Db) {
    let conn = &mut *db.connect();
    let layouts = [
        ("plain", "SELECT 1", "does not commit together"),
        ("everywhere", "SELECT create_reference_table('everywhere')", "a copy on each node"),
        (
            "scoped",
            "SELECT create_distributed_table('scoped', 'scope', shard_count => 2)",
            "no `colocate_with`",
        ),
        ("managed", "SELECT citus_add_local_table_to_metadata('managed')", "must name its schema"),
    ];
    for (table, change, words) in layouts {
        db.sql(&idem_diesel::sql::POSTGRES.split(';').next().unwrap().replace("idem_keys", table));
        db.sql(change);
        let store = Store::new().table(table);
        assert_refused(conn.check_in(&store), ErrorKind::UnsafeTable, words);
        assert_refused(conn.install_in(&store), ErrorKind::UnsafeTable, words);
    }
    let managed = Store::new().table(format!("{}.managed", db.schema()));
    conn.check_in(&managed).unwrap();
    assert_eq!(db.call(conn, &pay().store(&managed), Identity::new("k")).unwrap(), Executed(1));

    conn.install_all().unwrap();
    db.sql("SELECT citus_add_local_table_to_metadata('idem_outbox')");
    assert_refused(conn.check_all(), ErrorKind::UnsafeTable, "`idem_outbox` must stay");
    db.sql("SELECT update_distributed_table_colocation('idem_keys', 'none')");
    assert_refused(conn.check(), ErrorKind::UnsafeTable, "`idem_keys` is not distributed");
}

fn a_connection_through_a_worker_is_refused(db: &Db) {
    let broker = Broker::open(db);
    let port = |group| {
        db.connect()
            .number(&format!("SELECT min(nodeport)::int8 AS n FROM pg_dist_node WHERE groupid {group} 0"))
    };
    let url = db.url.replace(&format!(":{}/", port("=")), &format!(":{}/", port(">")));
    let conn = &mut *db.connect_to(&url);
    assert_refused(conn.check_all(), ErrorKind::UnsupportedDatabase, "a worker of Citus");
    assert_refused(conn.install_all(), ErrorKind::UnsupportedDatabase, "a worker of Citus");
    assert!(conn.send_message(&store(), Message::new("topic", &1)).is_err());
    send(&mut *db.connect(), 1, 1);
    assert!(AnyPool::on(db, &url).relay(&broker.relay()).is_err());
    assert_eq!((broker.accepted().len(), db.count("idem_outbox")), (0, 1));
}

fn another_engine_is_refused_by_name(db: &Db) {
    let conn = &mut *db.connect();
    conn.sql("CREATE FUNCTION version() RETURNS text LANGUAGE sql AS $$SELECT 'CockroachDB CCL v25.1.0'$$");
    conn.sql(&format!("SET search_path = {}, pg_catalog", db.schema()));
    assert_refused(conn.check(), ErrorKind::UnsupportedDatabase, "it is CockroachDB");
    assert_refused(conn.install_all(), ErrorKind::UnsupportedDatabase, "it is CockroachDB");
}

fn only_postgres_can_colocate(db: &Db) {
    let conn = &mut *db.connect();
    let store = Store::new().table("other").colocate_with("pledges");
    let [at_start, at_call] = match db.server() {
        Server::Postgres => [ErrorKind::UnsafeTable, ErrorKind::NotInstalled],
        _ => [ErrorKind::UnsupportedDatabase; 2],
    };
    assert_eq!(kind(conn.install_in(&store)), at_start);
    assert_eq!((kind(db.call(conn, &pay().store(&store), Identity::new("k"))), db.runs()), (at_call, 0));
}
