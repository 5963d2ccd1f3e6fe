//! A function that was renamed since an earlier deploy does not run its keys again.
//!
//! This program cannot change, so each case edits the deploy that `install` has noted, to make it an earlier one.

use idem_diesel::Outcome::{Executed, Replayed};
use idem_diesel::{Error, ErrorKind, Identity, Operation, Steps, Store, idempotent};

use crate::harness::{AnyPool, Conn, Control, Db, Pooled, Reply, wait};
use crate::shop::{Failure, Shop, books, idem};

cases! {
    a_renamed_function_is_refused_with_the_lines_to_write,
    a_renamed_crate_is_refused,
    the_old_name_replays_and_the_new_one_runs,
    a_name_that_is_added_or_changed_is_refused,
    a_name_without_live_records_may_vanish,
    a_first_call_notes_the_deploy_and_later_calls_ask_nothing,
    a_function_with_steps_leaves_markers_from_the_install_on,
    records_of_earlier_releases_show_a_rename,
    a_function_with_an_open_run_keeps_its_name,
    an_open_run_is_not_started_again_under_another_name,
}

#[idempotent(key = id, store = store, skip(db))]
fn refund_order(conn: &mut &mut Conn, db: &Db, store: &Store, id: i64) -> Reply {
    db.write(*conn)
}

#[idempotent(key = id, store = store, skip(db))]
async fn refund_order_async(conn: &mut &mut Conn, db: &Db, store: &Store, id: i64) -> Reply {
    db.write_async(*conn).await
}

#[idempotent(key = id, name = "conformance::credit", store = store, skip(db))]
async fn credit_order(conn: &mut Box<Conn>, db: &Db, store: &Store, id: i64) -> Reply {
    db.write_async(&mut **conn).await
}

#[idempotent(key = id, name = "conformance::credit", store = store, skip(db))]
fn credit_order_blocking(conn: &mut Box<Conn>, db: &Db, store: &Store, id: i64) -> Reply {
    db.write(&mut **conn)
}

#[allow(dead_code)]
#[idempotent(key = id, name = "conformance::notify")]
fn notify(_conn: &mut Pooled, id: i64) -> Reply {
    Ok(0.into())
}

#[allow(dead_code)]
#[idempotent(key = id, name = "renames.sell", pool = pool, steps = _steps)]
fn sell(pool: &AnyPool, id: i64, _steps: &mut Steps<'_, Pooled, Error>) -> Reply {
    Ok(0.into())
}

/// A store whose table no other case has, as a process checks each function once for each table.
struct Deployed<'a> {
    db: &'a Db,
    conn: Box<Conn>,
    table: String,
    store: Store,
    /// `refund_order`, or its async twin.
    function: &'static str,
}

impl<'a> Deployed<'a> {
    fn new(db: &'a Db) -> Self {
        let (mut conn, table) = (db.connect(), format!("t{:x}", fastrand::u64(..)));
        let (store, function) =
            (Store::new().table(&table), if conn.is_async() { "refund_order_async" } else { "refund_order" });
        conn.install_in(&store).unwrap();
        Self { db, conn, table, store, function }
    }

    /// Has the earlier deploy say `then` where this program says `now`.
    fn had(&self, then: &str, now: &str) {
        let replace = |text: &str| format!("replace({text}, '{now}', '{then}')");
        let response = self.db.server().choose(
            format!("CAST({} AS BLOB)", replace("CAST(response AS TEXT)")),
            format!("convert_to({}, 'UTF8')", replace("convert_from(response, 'UTF8')")),
            replace("response"),
        );
        self.db.sql(&format!("UPDATE {} SET response = {response} WHERE kind = 'deploy'", self.table));
    }

    fn had_refund(&mut self) {
        self.had(r#"::refund""#, &format!(r#"::{}""#, self.function));
        self.ran("conformance::refund");
    }

    /// Leaves the record of an earlier deploy's call.
    fn ran(&mut self, name: &str) {
        let operation = Operation::new(name.to_owned()).store(&self.store);
        self.db.call(&mut *self.conn, &operation, Identity::new(&7).argument(&7)).unwrap();
    }

    fn refund(&mut self) -> Reply {
        let (is_async, conn) = (self.conn.is_async(), &mut &mut *self.conn);
        if is_async {
            wait(refund_order_async(conn, self.db, &self.store, 7))
        } else {
            refund_order(conn, self.db, &self.store, 7)
        }
    }

    fn credit(&mut self) -> Reply {
        if self.conn.is_async() {
            return wait(credit_order(&mut self.conn, self.db, &self.store, 7));
        }
        credit_order_blocking(&mut self.conn, self.db, &self.store, 7)
    }

    /// The text of the refusal that `install` and `check` both give.
    #[track_caller]
    fn refusal(&mut self) -> String {
        let [installed, checked] =
            [self.conn.install_in(&self.store), self.conn.check_in(&self.store)].map(Result::unwrap_err);
        assert_eq!((installed.kind(), installed.to_string()), (ErrorKind::Renamed, checked.to_string()));
        installed.to_string()
    }

    #[track_caller]
    fn starts(&mut self) {
        self.conn.check_in(&self.store).and_then(|()| self.conn.install_in(&self.store)).unwrap();
    }

    fn deploys(&self) -> i64 {
        self.db.count(&format!("{} WHERE kind = 'deploy'", self.table))
    }
}

fn a_renamed_function_is_refused_with_the_lines_to_write(db: &Db) {
    let mut program = Deployed::new(db);
    program.had_refund();
    let function = program.function;
    let expected = format!(
        "the operation's name is new and another with records has vanished, so their keys might run again (if \
         `conformance::renames::{function}` was renamed, write `name = \"conformance::refund\"`; if it is a new operation, \
         write `name = \"conformance::{function}\"`); change the program as shown"
    );
    assert_eq!(program.refusal(), expected);

    // Another function goes on, and does not make the rename pass.
    assert_eq!(program.credit().unwrap(), Executed(2));
    assert_eq!(program.refund().unwrap_err().to_string(), format!("conformance::{function}: {expected}"));
    program.conn.step(Control::Begin);
    assert_eq!(program.refund().unwrap_err().kind(), ErrorKind::Renamed);
    db.write(&mut *program.conn).unwrap();
    program.conn.step(Control::Commit);
    assert_eq!((db.runs(), db.rows(), program.deploys()), (3, 3, 1));
}

fn a_renamed_crate_is_refused(db: &Db) {
    let mut program = Deployed::new(db);
    program.had("shop::", "conformance::");
    let name = format!("shop::{}", program.function);
    program.ran(&name);
    assert!(program.refusal().contains(&format!("was renamed, write `name = {name:?}`")));
    assert_eq!((program.refund().unwrap_err().kind(), db.rows()), (ErrorKind::Renamed, 1));
}

fn the_old_name_replays_and_the_new_one_runs(db: &Db) {
    let mut program = Deployed::new(db);
    // `credit` has become `credit_order`, with the old name. `mail` is gone, and `notify` says that it is new.
    program.had(r#"::credit""#, r#"::credit_order""#);
    program.had(r#"::mail""#, r#"::notify""#);
    program.ran("conformance::credit");
    program.ran("conformance::mail");
    program.starts();
    assert_eq!((program.credit().unwrap(), program.refund().unwrap()), (Replayed(1), Executed(3)));
    program.starts();
    assert_eq!(program.deploys(), 2);
}

fn a_name_that_is_added_or_changed_is_refused(db: &Db) {
    let mut program = Deployed::new(db);
    program.had(r#""credits.add""#, r#""conformance::credit""#);
    program.ran("credits.add");
    let lines = r#"write `name = "credits.add"`; if it is a new operation, give the function itself another name too"#;
    assert!(program.refusal().contains(lines));
    assert_eq!((program.credit().unwrap_err().kind(), db.rows()), (ErrorKind::Renamed, 1));

    program.had("::other_function", "::credit_order");
    program.starts();
    assert_eq!(program.credit().unwrap(), Executed(2));
}

fn a_name_without_live_records_may_vanish(db: &Db) {
    let mut program = Deployed::new(db);
    program.had_refund();
    program.refusal();
    db.sql(&format!("UPDATE {} SET expires_at = created_at WHERE scope <> ''", program.table));
    program.starts();
    assert_eq!(program.refund().unwrap(), Executed(2));
}

fn a_first_call_notes_the_deploy_and_later_calls_ask_nothing(db: &Db) {
    let mut program = Deployed::new(db);
    db.sql(&format!("DELETE FROM {}", program.table));
    program.conn.check_in(&program.store).unwrap();
    assert_eq!(program.deploys(), 0);
    program.conn.step(Control::Begin);
    program.refund().unwrap();
    program.conn.step(Control::Rollback);
    assert_eq!((program.refund().unwrap(), program.deploys()), (Executed(2), 1));

    let statements = program.conn.statements();
    assert_eq!(program.refund().unwrap(), Replayed(2));
    let sent: Vec<_> = statements.try_iter().collect();
    assert!(!sent.is_empty() && sent.iter().all(|sql| !sql.contains("'deploy'")), "{sent:?}");
}

fn a_function_with_steps_leaves_markers_from_the_install_on(db: &Db) {
    let Deployed { mut conn, table, store, .. } = Deployed::new(db);
    // Like a call of an earlier release, this one notes no downstream key.
    db.call(&mut *conn, &Operation::new("renames.sell").store(&store), Identity::new(&1)).unwrap();
    assert!(conn.forget_in(&store, "renames.sell", &Identity::new(&1)).unwrap());
    assert_eq!(db.count(&format!("{table} WHERE kind = 'deleted'")), 1);
}

fn records_of_earlier_releases_show_a_rename(db: &Db) {
    let mut program = Deployed::new(db);
    program.ran("conformance::refund");
    db.sql(&format!("DELETE FROM {} WHERE scope = ''", program.table));
    assert!(program.refusal().contains(r#"write `name = "conformance::refund"`"#));
    assert_eq!(program.refund().unwrap_err().kind(), ErrorKind::Renamed);

    // This program has run since, so `refund` was removed before the upgrade.
    std::thread::sleep(std::time::Duration::from_millis(2));
    program.ran("conformance::credit");
    program.starts();
    assert_eq!(program.refund().unwrap(), Executed(3));
}

fn a_function_with_an_open_run_keeps_its_name(db: &Db) {
    let mut program = Deployed::new(db);
    program.conn.install_steps_in(&program.store).unwrap();
    let shop = Shop { store: program.store.clone(), ..Shop::open(db) };
    shop.leave_open(1);
    program.had(r#""checkout""#, r#""renames.sell""#);
    assert!(program.refusal().contains(r#"write `name = "checkout"`"#));

    program.had(r#"::checkout""#, r#"::sell""#);
    assert!(program.refusal().contains("first let the old name's open runs finish, or give them up"));
    assert_eq!(shop.complete(&shop.completer()), [1, 0, 0]);
    program.starts();
}

fn an_open_run_is_not_started_again_under_another_name(db: &Db) {
    let shop = Shop::open(db);
    let [old, new] = ["old", "new"].map(|age| format!("{age} {:x}", fastrand::u64(..)));
    let named = |name: &str| Shop { name: name.into(), ..shop.clone() };
    shop.leave_open(1);
    shop.leave_open(2);
    // An earlier process had the old name, which this one has never heard of.
    for table in ["idem_keys", "idem_runs"] {
        db.sql(&format!("UPDATE {table} SET operation = '{old}' WHERE operation = 'checkout'"));
    }
    assert_eq!(named(&new).checkout(3, 500), Ok(Executed(500)));
    assert_eq!((named(&new).checkout(1, 500), books(db, 1).reserved), (idem("Renamed"), 1));
    let identity = Identity::new(&1).scope("shop").stored_argument(&1).stored_argument(&500);
    let operation = Operation::<Reply>::new(new.clone());
    let refused = if shop.pool.is_async() {
        wait(operation.run_steps_async(&shop.pool, identity, async |_| Ok(0.into())))
    } else {
        operation.run_steps(&shop.pool, identity, |_| Ok(0.into()))
    };
    assert!(
        refused
            .unwrap_err()
            .to_string()
            .contains(&format!("if the operation was renamed, write `name = {old:?}`"))
    );

    let run = db.connect().list_runs(None, 9).unwrap().into_iter().find(|run| run.key() == "2").unwrap();
    db.connect().give_up_run(run.id()).unwrap();
    assert_eq!(named(&new).checkout(2, 500), Ok::<_, Failure>(Executed(500)));
    assert_eq!((named(&old).checkout(1, 500), books(db, 1).reserved), (Ok(Executed(500)), 1));
}
