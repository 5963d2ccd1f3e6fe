//! A worker process whose transfers are runs of steps, with a provider, a compensation and a completer.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};
use diesel::connection::SimpleConnection;
use diesel::r2d2;
use diesel_async::SimpleAsyncConnection;
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool};
use diesel_async::sync_connection_wrapper::SyncConnectionWrapper;
use idem_diesel::{AsyncSteps, Completer, OnError, Outcome, Steps, idempotent};
use serde::{Deserialize, Serialize};

use crate::database::Kind;
use crate::history::{Answer, Failure, Transfer};
use crate::worker::{Config, Request};

pub const LEASE: Duration = Duration::from_millis(300);
/// While the provider's folder has this file, a run waits for its charge to be settled.
pub const SETTLES_LATER: &str = "settles later";
pub const PATIENCE: Duration = Duration::from_millis(100);
/// What a run writes to the table `entries`.
pub const DEBIT: i64 = 1;
pub const CREDIT: i64 = 2;
pub const REFUND: i64 = 3;

#[derive(Debug, Serialize, Deserialize)]
enum Unpaid {
    Declined,
    Passing(String),
}

impl<E: std::error::Error> From<E> for Unpaid {
    fn from(error: E) -> Self {
        Self::Passing(error.to_string())
    }
}

fn finality(unpaid: &Unpaid) -> OnError {
    if matches!(unpaid, Unpaid::Declined) { OnError::Store } else { OnError::Release }
}

pub fn is_declined(key: i64) -> bool {
    key % 5 == 0
}

/// A charge is an empty file. Its name has the request too, so another request under one key is a second charge.
fn charge(provider: &Path, provider_key: &str, (key, nonce): (i64, i64)) -> Result<i64, Unpaid> {
    if is_declined(key) {
        return Err(Unpaid::Declined);
    }
    fs::write(provider.join(format!("{key} {nonce} {provider_key}")), "")?;
    if fastrand::u8(..8) == 0 { Err(Unpaid::Passing("the provider timed out".into())) } else { Ok(nonce) }
}

fn statements(key: i64, entry: i64) -> [String; 2] {
    let Transfer { payer, payee, cents } = Transfer::of(key);
    let (account, cents) =
        (if entry == CREDIT { payee } else { payer }, if entry == DEBIT { -cents } else { cents });
    [
        format!("INSERT INTO entries VALUES ({}, {key}, {entry})", fastrand::i64(0..)),
        format!("UPDATE accounts SET balance = balance + {cents} WHERE id = {account}"),
    ]
}

/// The two scopes that a transfer may have.
fn everyone(_: i64) {}

fn payer(key: i64) -> i64 {
    Transfer::of(key).payer
}

type Session = Box<dyn Fn(i64) -> Result<Outcome<i64>, Unpaid>>;

macro_rules! transfer {
    ($scope:ident, $pool:ty, $steps:ident, $conn:ty $(, $async:tt $await:tt)?) => {
        #[idempotent(key = key, scope = $scope(key), name = "transfer", pool = pool, skip(provider), steps = steps, lease = "300ms", on_error = finality)]
        $($async)? fn transfer(pool: &$pool, provider: &Path, key: i64, steps: &mut $steps<'_, $conn, Unpaid>) -> Result<Outcome<i64>, Unpaid> {
            $($async)? fn book(conn: &mut $conn, key: i64, entry: i64) -> Result<(), Unpaid> {
                for sql in statements(key, entry) {
                    conn.batch_execute(&sql)$(.$await)??;
                }
                Ok(())
            }
            steps.transaction("debit", $($async)? |conn| book(conn, key, DEBIT)$(.$await)?)$(.$await)??;
            let request = (key, fastrand::i64(0..));
            let mut charged = steps.call("charge", request, $($async)? |provider_key, request| charge(provider, provider_key, request))$(.$await)?;
            if charged.is_ok() && provider.join(SETTLES_LATER).exists() {
                charged = steps.wait_for("settled", &key, PATIENCE)$(.$await)??.ok_or(Unpaid::Declined).and_then(|()| charged);
            }
            match charged {
                Ok(nonce) => steps.transaction("credit", $($async)? |conn| book(conn, key, CREDIT)$(.$await)?)$(.$await)?.map(|()| nonce.into()),
                Err(unpaid) => steps.transaction("refund", $($async)? |conn| book(conn, key, REFUND)$(.$await)?)$(.$await)?.and(Err(unpaid)),
            }
        }
    };
}

/// Starts a completer that lasts as long as the process.
macro_rules! session {
    ($config:ident, $provider:ident, $scope:ident, $url:expr, $sync:ty, $nonblocking:ty) => {{
        let completer = Completer::new().interval(LEASE / 4).backoff(LEASE / 30, LEASE).max_attempts(u32::MAX).on_sweep(drop);
        if $config.is_async {
            transfer!($scope, deadpool::Pool<$nonblocking>, AsyncSteps, $nonblocking, async await);
            let pool = deadpool::Pool::builder(AsyncDieselConnectionManager::<$nonblocking>::new($url)).max_size(3).build()?;
            let own = pool.clone();
            let resume = async move |(key,)| transfer(&own, $provider, key).await;
            std::mem::forget(completer.resume_async("transfer", resume).spawn_async(pool.clone()));
            Box::new(move |key| pollster::block_on(transfer(&pool, $provider, key))) as Session
        } else {
            transfer!($scope, r2d2::Pool<r2d2::ConnectionManager<$sync>>, Steps, $sync);
            let builder = r2d2::Pool::builder().max_size(3).min_idle(Some(0)).connection_timeout(Duration::from_secs(1));
            let pool = builder.build_unchecked(r2d2::ConnectionManager::<$sync>::new($url));
            let own = pool.clone();
            std::mem::forget(completer.resume("transfer", move |(key,)| transfer(&own, $provider, key)).spawn(pool.clone())?);
            Box::new(move |key| transfer(&pool, $provider, key))
        }
    }};
}

fn start(config: &Config) -> Result<Session> {
    let provider: &'static Path = Box::leak(config.provider.as_deref().context("no provider")?.into());
    let (url, mariadb_url) = (&config.url, &config.url.replacen("mysql:", "mariadb:", 1));
    Ok(match config.kind {
        Kind::Sqlite => session!(
            config,
            provider,
            everyone,
            url,
            diesel::SqliteConnection,
            SyncConnectionWrapper<diesel::SqliteConnection>
        ),
        Kind::Postgres if config.layout.has_tenants() => {
            session!(config, provider, payer, url, diesel::PgConnection, diesel_async::AsyncPgConnection)
        }
        Kind::Postgres => {
            session!(config, provider, everyone, url, diesel::PgConnection, diesel_async::AsyncPgConnection)
        }
        Kind::Mariadb => session!(
            config,
            provider,
            everyone,
            mariadb_url,
            diesel::MariadbConnection,
            diesel_async::AsyncMariadbConnection
        ),
        Kind::Mysql => {
            session!(
                config,
                provider,
                everyone,
                url,
                diesel::MysqlConnection,
                diesel_async::AsyncMysqlConnection
            )
        }
    })
}

/// Like the plain worker's. A transfer that is declined answers with the kind `Declined`.
pub fn serve(config: &Config) -> Result<ExitCode> {
    let session = start(config)?;
    println!();
    for line in io::stdin().lines() {
        let answer = match session(serde_json::from_str::<Request>(&line?)?.key) {
            Ok(Outcome::Executed(nonce)) => Answer::Executed(nonce),
            Ok(Outcome::Replayed(nonce)) => Answer::Replayed(nonce),
            Err(Unpaid::Declined) => {
                Answer::Failed(Failure { kind: "Declined".into(), is_final: true, text: String::new() })
            }
            Err(Unpaid::Passing(text)) => {
                Answer::Failed(Failure { kind: "Passing".into(), is_final: false, text })
            }
        };
        println!("{}", serde_json::to_string(&answer)?);
    }
    Ok(ExitCode::SUCCESS)
}
