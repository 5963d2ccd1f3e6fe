//! The `idem` command, as a process.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use idem_diesel::Outcome::Replayed;
use idem_diesel::{Delivery, Identity, Message, Operation, Relay, Store, Undelivered};
use serde_json::{Value, json};

use crate::broker::{Broker, pending};
use crate::harness::{Db, Layout, Server, layout, pay, use_store};
use crate::reencrypt::{NEW, OLD, with};
use crate::settling::{only_run, park_as_expired};
use crate::shop::{Failure, PAID, Shop, books, lapse_leases, open_rows};

cases! {
    a_stuck_payment_is_found_and_settled: Native & Sync,
    a_waiting_run_gets_its_signal_and_a_late_one_is_listed: Native & Sync,
    the_readme_shows_what_it_prints_of_a_crash: Native & Sync & OneWriter,
    what_is_refused_or_declined_changes_nothing: Native & Sync,
    stored_text_reaches_no_terminal_as_control_characters: Native & Sync,
    lists_go_on_past_a_page_and_hold_no_payload: Native & Sync,
    secrets_come_from_the_environment_or_a_file: Native & Sync,
    tables_are_installed_checked_and_printed: Native & Sync,
    each_line_of_the_runbook_runs: Native & Sync,
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn expect(&self, status: i32, text: &str) -> &Self {
        assert!(
            self.status == status && (self.out.contains(text) || self.err.contains(text)),
            "{text}: {self:?}"
        );
        self
    }

    fn objects(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// The command with these arguments, and with nothing of this process's environment.
pub fn command(url: &str, line: &str) -> Command {
    let program = std::env::current_exe().unwrap().parent().unwrap().with_file_name("idem");
    let mut command = Command::new(program);
    command.args(shlex::split(line).unwrap()).env_clear().env("DATABASE_URL", url).current_dir("/");
    match (layout(), url.rsplit_once("%3D")) {
        (Layout::Partitioned | Layout::CitusByTenant, _) => command.env("IDEM_COLOCATE_WITH", "tenants"),
        (Layout::CitusBySchema, Some((_, schema))) => {
            command.env("IDEM_TABLE", format!("{schema}.idem_keys"))
        }
        _ => &mut command,
    };
    command
}

pub fn run(command: &mut Command, input: &str) -> Ran {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.expect("`scripts/test` builds the command");
    // It may have ended without asking.
    _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { status: output.status.code().unwrap(), out, err }
}

pub fn idem(db: &Db, line: &str) -> Ran {
    run(&mut command(&db.url, line), "")
}

fn a_stuck_payment_is_found_and_settled(db: &Db) {
    let shop = Shop::open(db);
    idem(db, "status").expect(0, "parked");
    park_as_expired(db, &shop, 1);
    idem(db, "status").expect(1, "idem runs list --state parked");

    let listed = idem(db, "runs list --state parked --operation checkout --json").objects();
    let [parked] = &listed[..] else { panic!("{listed:?}") };
    let id = parked["id"].as_str().unwrap();
    assert_eq!((&parked["reason"], &parked["key"]), (&json!("call_expired"), &json!("1")));
    idem(db, "runs list --state pausing").expect(0, "No runs.");
    for line in ["show 1".into(), "show 1 --scope shop".into(), format!("runs show {id}")] {
        idem(db, &line)
            .expect(0, "2. charge   request  500  (no answer)")
            .expect(0, only_run(db).downstream_key().unwrap())
            .expect(0, &format!("idem runs resolve {id} --value"));
    }

    let mut resolve = command(&db.url, &format!("runs resolve {id} --value 499"));
    run(&mut resolve, "y\n").expect(0, "This answers the call charge of the run of checkout for the key 1");
    assert_eq!((shop.complete(&shop.completer()), books(db, 1)), ([1, 0, 0], PAID));
    assert_eq!((shop.checkout(1, 500), db.count("charges")), (Ok(Replayed(499)), 1));
    idem(db, "show 1").expect(0, "Response   499");
    idem(db, "status --json").expect(0, r#""subject":"runs""#);
}

fn wait_for_debit(shop: &Shop, order: i64) -> Result<Option<String>, Failure> {
    let identity = Identity::new(&order).scope("shop").stored_argument(&order);
    Operation::new("debit").store(&shop.store).run_steps(&shop.pool, identity, |steps| {
        steps.wait_for("settled", &format!("debit_{order}"), Duration::from_secs(3600))
    })
}

fn a_waiting_run_gets_its_signal_and_a_late_one_is_listed(db: &Db) {
    let shop = Shop::open(db);
    let own = shop.clone();
    let completer = shop.completer().resume("debit", move |(order,)| wait_for_debit(&own, order));
    wait_for_debit(&shop, 1).unwrap_err();
    idem(db, "status").expect(0, "waiting  1");
    idem(db, "show 1")
        .expect(0, r#"for the signal "debit_1", until 20"#)
        .expect(0, r#"idem signal '"debit_1"'"#);
    idem(db, &format!("runs resolve {} --value 1 --yes", only_run(db).id())).expect(2, "no call");
    idem(db, r#"signal debit_1 --value '"Paid"'"#).expect(2, "nothing was changed");
    idem(db, r#"signal debit_1 --value '"Paid"' --scope 7 --ttl 90d --yes"#).expect(0, "sent");
    idem(db, "signal debit_1 --value null --yes").expect(2, "has a signal already");
    assert_eq!((shop.complete(&completer), wait_for_debit(&shop, 1)), ([1, 0, 0], Ok(Some("Paid".into()))));
    idem(db, "erase 7 --yes").expect(0, "erased");
    assert_eq!(db.count("idem_signals"), 0);

    wait_for_debit(&shop, 2).unwrap_err();
    idem(db, &format!("runs give-up {} --yes", only_run(db).id())).expect(0, "given up");
    idem(db, "show 2").expect(0, "given up").expect(0, "debit_2");
    idem(db, "signal debit_2 --value 31337.5 --yes").expect(0, "sent");
    shop.complete(&completer);
    idem(db, "status").expect(1, "idem signals late");
    assert!(!idem(db, "signals late").expect(0, r#""debit_2""#).out.contains("31337.5"));
    idem(db, "show debit_2").expect(0, "Payload    31337.5");
    idem(db, "signals forget debit_3 --yes").expect(2, "no signal");
    idem(db, "signals forget debit_2 --yes").expect(0, "forgotten: 1");
    idem(db, "status").expect(0, "late");
}

fn the_readme_shows_what_it_prints_of_a_crash(db: &Db) {
    let shop = Shop::open(db);
    let pool = shop.pool.clone();
    let checkout = move |(order, cents): (String, i64)| -> Result<Value, Failure> {
        let identity = Identity::new(&order).scope(&7).stored_argument(&order).stored_argument(&cents);
        Operation::new("checkout").store_request().run_steps(&pool, identity, |steps| {
            steps.transaction("reserve", |_| Ok(json!({ "order": 1042 })))?;
            let charge = steps.call("charge", json!({ "cents": cents }), |_, _| match Db::role() {
                Some(_) => std::process::abort(),
                None => Ok(json!({ "id": "ch_81" })),
            })?;
            steps.transaction("confirm", |_| Ok(()))?;
            Ok(json!({ "order": 1042, "charge": charge["id"] }))
        })
    };
    if Db::role().is_some() {
        checkout(("k-5f2a".into(), 4900)).unwrap();
    }
    assert!(!db.child("crash").status.success());
    let crashed = idem(db, "show k-5f2a").out;
    lapse_leases(db);
    assert_eq!(shop.complete(&shop.completer().resume("checkout", checkout)), [1, 0, 0]);
    let printed = crashed + &idem(db, "show k-5f2a").out;

    let readme = include_str!("../../../README.md");
    let sample =
        readme.split("```console\n$ idem show").nth(1).unwrap_or_default().split("```").next().unwrap();
    let steady = |text: &str| -> Vec<String> {
        let varies = |line: &&str| ["$", " k-5f2a", "Run "].iter().any(|start| line.starts_with(start));
        let without_time = |line: &str| line.split(" 20").next().unwrap().to_owned();
        text.lines().filter(|line| !line.is_empty() && !varies(line)).map(without_time).collect()
    };
    assert!(steady(sample) == steady(&printed), "it prints:\n{printed}");
}

fn what_is_refused_or_declined_changes_nothing(db: &Db) {
    let shop = Shop::open(db);
    Broker::open(db);
    let conn = &mut *db.connect();
    park_as_expired(db, &shop, 1);
    let id = only_run(db).id().to_owned();
    db.call(conn, &pay(), Identity::new("1").scope(&7)).unwrap();
    let message = conn.send_message(&Store::new(), Message::new("topic", &1)).unwrap();
    let rows = || (open_rows(db), db.count("idem_runs WHERE parked IS NOT NULL"), db.records(), pending(db));
    let before = rows();

    let refused = [
        (format!("runs retry {id}"), "could charge twice"),
        (format!("runs resolve {id} --value ch_1"), "it is not JSON"),
        (format!("runs resolve {id} --value 1 --error 2"), "cannot be used with"),
        (format!("messages discard {message}"), "on its way"),
        ("runs give-up 0123".into(), "no open run has the id 0123"),
        ("runs list --state stuck".into(), "possible values"),
        ("messages retry 0123".into(), "no message has the id"),
        ("messages discard --destination nobody".into(), "no message waits"),
        ("show nothing".into(), "no record has the key"),
        ("forget 1".into(), "2 records have this key"),
        ("erase '[7'".into(), "it is not JSON"),
        ("reencrypt".into(), "no secret"),
        ("purge --table 'a;b'".into(), "table name is invalid"),
        ("status --table other".into(), "does not exist"),
    ];
    for (line, reason) in refused {
        idem(db, &format!("{line} --yes")).expect(2, reason);
    }
    let changes = ["retry --resend", "resolve --value 1", "give-up"].map(|act| format!("runs {act} {id}"));
    let others =
        ["forget 1 --scope 7", "erase 7", "purge", "install", "messages discard --destination topic"];
    for (line, answer) in
        changes.iter().map(String::as_str).chain(others).zip(["", "n\n", "\n"].into_iter().cycle())
    {
        run(&mut command(&db.url, line), answer).expect(2, "Go on?").expect(2, "nothing was changed");
    }
    assert_eq!(rows(), before);

    db.sql("UPDATE idem_runs SET parked = NULL, owner = 7, due_at = called_at + 4000000000000000");
    for line in changes {
        idem(db, &format!("{line} --yes")).expect(2, "the run is running");
    }
    assert_eq!(open_rows(db), before.0);
}

fn stored_text_reaches_no_terminal_as_control_characters(db: &Db) {
    const TEXT: &str = "a\u{1b}[2J\u{9b}\u{7f}\u{202e}\r\nb";
    let broker = Broker::open(db);
    let conn = &mut *db.connect();
    db.call(conn, &pay().store_request(), Identity::new("k").scope(TEXT).argument(TEXT)).unwrap();
    let id = conn.send_message(&Store::new(), Message::new("topic", TEXT).key(TEXT)).unwrap();
    let pause = Some(Duration::from_secs(3600));
    broker.run(&Relay::new(move |_: &Delivery| {
        Err::<(), _>(Undelivered::unavailable(TEXT).retry_after(pause))
    }));

    for line in ["show k", "messages list", &format!("messages show {id}"), "status"] {
        for format in ["", "--json"] {
            let out = idem(db, &format!("{line} {format}")).out;
            assert!(
                out.contains(r"\u009b") && out.bytes().all(|byte| matches!(byte, b'\n' | b' '..=b'~')),
                "{out:?}"
            );
        }
    }
    assert!(idem(db, "forget k").expect(2, r"\u009b").err.is_ascii());
    assert_eq!(
        idem(db, "messages list --json").objects()[0]["key"],
        idem_diesel::canonical_form(TEXT).unwrap()
    );
}

fn lists_go_on_past_a_page_and_hold_no_payload(db: &Db) {
    let shop = Shop::open(db);
    Broker::open(db);
    let conn = &mut *db.connect();
    for order in 1..=60 {
        shop.run(order, 1, |steps| steps.call("charge", -31_337, &|_, _| Err(Failure::Timeout))).unwrap_err();
        conn.send_message(&Store::new(), Message::new("topic", &-31_337.5)).unwrap();
    }
    for (list, payload) in [("runs list", "-31337"), ("messages list", "-31337.5")] {
        let objects = idem(db, &format!("{list} --json")).objects();
        let ids: std::collections::BTreeSet<_> = objects.iter().map(|object| object["id"].as_str()).collect();
        assert_eq!((objects.len(), ids.len()), (60, 60));
        let table = idem(db, &format!("{list} --limit 55")).out;
        assert_eq!(table.lines().count(), 56);
        assert!(!table.contains(payload) && !json!(objects).to_string().contains(payload));
        idem(db, &list.replace("list", &format!("show {}", objects[0]["id"]))).expect(0, payload);
    }
}

fn secrets_come_from_the_environment_or_a_file(db: &Db) {
    use_store(with(&OLD));
    let shop = Shop::open(db);
    park_as_expired(db, &shop, 1);
    let id = only_run(db).id().to_owned();
    let with_secrets = |secrets: &str, line: &str| {
        let ran = run(command(&db.url, line).env("IDEM_SECRETS", secrets), "");
        assert!(secrets.split_whitespace().all(|secret| !format!("{ran:?}").contains(secret)), "{ran:?}");
        ran
    };
    let old = format!("hex:{}", hex::encode(OLD));
    let new = str::from_utf8(&NEW).unwrap();
    for secrets in ["", new] {
        for line in
            ["show 1", &format!("runs resolve {id} --value 1 --yes"), &format!("runs give-up {id} --yes")]
        {
            with_secrets(secrets, line).expect(2, "a secret that is missing");
        }
    }
    with_secrets("tiny", "status").expect(2, "shorter than 32 bytes");
    with_secrets("base64:???", "status").expect(2, "secret 1");
    with_secrets(new, "reencrypt --yes --skip-unreadable").expect(1, "Unreadable");
    let lost = [9; 32];
    db.call(&mut *db.connect(), &pay().store(with(&lost)), Identity::new("lost").scope("lost")).unwrap();
    with_secrets(&format!("{new} {old}"), "reencrypt --yes").expect(2, "a secret that is missing");
    db.connect().erase_scope("lost").unwrap();
    with_secrets(&old, "show 1").expect(0, "[1,500]");

    let mut file = tempfile::NamedTempFile::new().unwrap();
    write!(file, "{new}\r\n{old}\n\n").unwrap();
    let reencrypt = format!("reencrypt --yes --secrets-file {}", file.path().display());
    idem(db, &reencrypt).expect(1, "Fingerprints that cannot be rewritten");
    idem(db, &format!("{reencrypt} --drop-fingerprints")).expect(0, "No live row needs an old secret");
    with_secrets(new, &format!("runs resolve {id} --value 500 --yes")).expect(0, "has its answer");
    let shop = Shop { store: with(&NEW), ..shop };
    assert_eq!((shop.complete(&shop.completer()), books(db, 1)), ([1, 0, 0], PAID));

    wait_for_debit(&shop, 2).unwrap_err();
    idem(db, "signal debit_2 --value 1 --yes").expect(2, "a secret that is missing");
    assert_eq!(db.count("idem_signals"), 0);
}

fn tables_are_installed_checked_and_printed(db: &Db) {
    idem(db, "check").expect(0, "keys: sound").expect(0, "steps: not installed");
    idem(db, "check --table other").expect(1, "does not exist");
    idem(db, "install --table other --key-index --yes").expect(0, "installed");
    db.connect().check_all_in(&Store::new().table("other")).unwrap();

    db.sql(&idem(db, db.server().choose("sql sqlite", "sql postgres", "sql mariadb")).out);
    db.connect().check_all().unwrap();
    db.sql("DROP TABLE idem_steps");
    idem(db, "check").expect(1, "`idem_steps`").expect(1, "outbox: sound");
    idem(db, "completions bash").expect(0, "give-up");
}

/// Runs the lines of the runbook's `sh` blocks in order, each on trouble of its own where it settles some.
fn each_line_of_the_runbook_runs(db: &Db) {
    let runbook = include_str!("../../../docs/operations.md");
    let blocks = runbook.split("```sh\n").skip(1).flat_map(|rest| rest.split("```").next().unwrap().lines());
    let lines: Vec<_> = blocks.filter_map(|line| line.strip_prefix("idem ")).collect();
    assert!(lines.len() > 20);

    use_store(with(&NEW));
    let shop = Shop::open(db);
    let broker = Broker::open(db);
    let conn = &mut *db.connect();
    for (line, order) in lines.into_iter().zip(1..) {
        db.sql("DELETE FROM idem_steps; DELETE FROM idem_runs; DELETE FROM idem_held; DELETE FROM idem_keys WHERE scope <> ''");
        db.call(conn, &pay(), Identity::new("abc").scope(&7)).unwrap();
        conn.signal("debit_1", &1.into()).unwrap();
        shop.leave_open(order);
        db.sql("UPDATE idem_runs SET due_at = NULL, parked = 'too_many_attempts'");
        let message =
            conn.send_message(&with(&NEW), Message::new("topic", &1).destination("billing")).unwrap();
        broker.run(&broker.relay_with(|_| Err(Undelivered::refused("no"))).max_attempts(1));
        let unsettled = || {
            db.count("idem_runs WHERE parked IS NOT NULL")
                + db.count("idem_held WHERE is_parked = 1")
                + db.records()
                + db.count("idem_signals WHERE signal_key = '\"debit_1\"'")
        };
        let before = unsettled();

        let line = line.replace("$RUN", only_run(db).id()).replace("$MESSAGE", &message);
        let ran = run(command(&db.url, &line).env("IDEM_SECRETS", str::from_utf8(&NEW).unwrap()), "y\n");
        assert_eq!(ran.status, i32::from(line.starts_with("status")), "{line}: {ran:?}");
        let words = shlex::split(&line).unwrap();
        let settles = ["retry", "resolve", "give-up", "discard", "forget", "erase"].map(String::from);
        assert_eq!(unsettled() < before, words.iter().any(|word| settles.contains(word)), "{line}");
    }
    if db.server() == Server::Sqlite {
        let rules = include_str!("../../../docs/alerts.yml");
        for alert in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
            assert!(runbook.contains(&format!("`{alert}`")), "{alert}");
        }
        for metric in
            rules.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.starts_with("idem_"))
        {
            assert!(runbook.contains(&format!("`{metric}`")), "{metric}");
        }
    }
}
