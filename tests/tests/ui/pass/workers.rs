use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use diesel::prelude::*;
use diesel::r2d2::{self, ConnectionManager};
use idem_diesel::{
    Completer, Delivery, Error, ErrorKind, Identity, Message, Operation, Outcome, Relay, Steps, Store,
    Undelivered, Workers, idempotent, outbox,
};

type Pool = r2d2::Pool<ConnectionManager<SqliteConnection>>;

struct Carrier {
    is_away: AtomicBool,
}

struct Shop(Pool);

impl Shop {
    /// An associated function is resumed as a free one is.
    #[idempotent(key = id, pool = pool, store = store, skip(carrier), steps = steps)]
    fn ship(
        pool: &Pool,
        store: &Store,
        carrier: &Carrier,
        id: &str,
        (mut width, height): (u8, u8),
        steps: &mut Steps<'_, SqliteConnection, anyhow::Error>,
    ) -> anyhow::Result<String> {
        width += height;
        steps.call("label", width, |_, _| {
            if carrier.is_away.load(SeqCst) { Err(anyhow::anyhow!("away")) } else { Ok(()) }
        })?;
        steps.transaction("tell", |conn| Ok(outbox::send(conn, Message::new("shipped", &(id, width)))?))
    }

    #[idempotent(key = id, scope = (), name = "refund", pool = self.0, steps = steps)]
    fn refund(
        &self,
        id: i64,
        cents: i64,
        steps: &mut Steps<'_, SqliteConnection, Error>,
    ) -> Result<i64, Error> {
        steps.call("refund", cents, |_, cents| Ok(cents))
    }
}

/// The body sees nothing of `token` but the scope, so a retry may bring another.
#[idempotent(before(user = token.len()), key = id, scope = user, name = "greet")]
fn greet(_conn: &mut SqliteConnection, token: &str, id: i64) -> Result<Outcome<usize>, Error> {
    Ok(user.into())
}

/// Here the body sees more, so `order` is compared.
#[idempotent(before(parsed = (order.len(), order.to_owned())), key = id, scope = parsed.0)]
fn place(_conn: &mut SqliteConnection, order: &str, id: i64) -> Result<String, Error> {
    Ok(parsed.1.clone())
}

/// And so is `user`, which gives no scope.
#[idempotent(before(_is_allowed = user > 0), key = id)]
fn export(_conn: &mut SqliteConnection, user: i64, id: i64) -> Result<(), Error> {
    Ok(())
}

fn refusal(workers: Workers<Pool>) -> String {
    let error = workers.start().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::WorkerNotStarted);
    error.to_string()
}

/// What a process prints that begins a refund, after it has started these workers.
fn warnings(workers: &str) -> anyhow::Result<String> {
    let output = std::process::Command::new(std::env::current_exe()?).arg(workers).output()?;
    assert!(output.status.success(), "{output:?}");
    Ok(String::from_utf8(output.stderr)?)
}

fn main() -> anyhow::Result<()> {
    let pool = Pool::builder().max_size(1).build(ConnectionManager::new(":memory:"))?;
    let store = Store::new().table("own");
    let carrier = Arc::new(Carrier { is_away: true.into() });
    let workers = || Workers::new(pool.clone()).store(&store);
    let complete = || workers().shared_state(carrier.clone());
    let shop = Arc::new(Shop(pool.clone()));
    let refunds = |name| {
        let shop = shop.clone();
        Completer::new()
            .interval(Duration::from_millis(10))
            .resume(name, move |(id, cents)| shop.refund(id, cents))
    };

    if let Some(started) = std::env::args().nth(1) {
        idem_diesel::install_all(&mut pool.get()?)?;
        let _running = match &*started {
            "here" => Some(complete().completer(refunds("refund")).start()?),
            "elsewhere" => Some(complete().resumed_elsewhere("refund").start()?),
            _ => None,
        };
        return Ok(shop.refund(1, 500).and(shop.refund(2, 500)).map(drop)?);
    }
    assert_eq!(warnings("none")?.matches("refund: this function has steps, and no completer").count(), 1);
    assert_eq!([warnings("here")?, warnings("elsewhere")?], ["", ""]);

    assert!(refusal(workers().resumed_elsewhere("refund")).contains("`carrier` needs a"));
    assert!(refusal(complete()).contains("\"refund\": idem cannot call a method"));
    assert!(refusal(complete().completer(refunds("refnud"))).contains("\"refund\""));
    let too_short = Completer::new().resume("refund", |(_,): (i64,)| ());
    assert!(refusal(complete().completer(too_short)).contains("stores 2 arguments"));
    let unchecked = complete().resumed_elsewhere("refund").without_install().start();
    assert!(unchecked.is_err_and(|error| error.kind() == ErrorKind::NotInstalled));

    let (sender, shipped) = std::sync::mpsc::channel();
    let relay = Relay::new(move |message: &Delivery| {
        sender.send(message.bytes().to_vec()).map_err(Undelivered::refused)
    });
    let running = complete()
        .completer(refunds("refund").backoff(Duration::ZERO, Duration::ZERO).max_attempts(u32::MAX))
        .relay(relay)
        .start()?;
    assert!(Shop::ship(&pool, &store, &carrier, "a", (3, 4)).is_err());
    carrier.is_away.store(false, SeqCst);
    assert_eq!(shipped.recv_timeout(Duration::from_secs(60))?, br#"["a",7]"#);
    assert!(running.stop_within(Duration::from_secs(60)).is_empty());

    let conn = &mut *pool.get()?;
    idem_diesel::install(conn)?;
    assert!(!greet(conn, "abc", 1)?.is_replay() && greet(conn, "xyz", 1)?.is_replay());
    assert!(export(conn, 1, 1).is_ok() && export(conn, 2, 1).is_err());
    // A release that had the token in the fingerprint has stored this.
    let former = Identity::new(&2).scope(&3).argument("abc").argument(&2);
    Operation::new("greet").run(conn, former, |_, _| Ok::<_, Error>(9))?;
    assert_eq!(greet(conn, "abc", 2)?, Outcome::Replayed(9));
    assert!(
        place(conn, "one", 1)
            .and(place(conn, "two", 1))
            .is_err_and(|error| error.kind() == ErrorKind::Mismatch)
    );
    Ok(())
}
