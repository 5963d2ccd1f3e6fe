//! The web examples answer as their docs show, and the checkout page pays once.

use std::env;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use diesel_async::{AsyncConnection, AsyncPgConnection, SimpleAsyncConnection};
use ntest_timeout::timeout;

use crate::process::{Running, example, lines};

/// Gives the port that it chose.
fn serve(command: &mut Command) -> Result<(Running, String)> {
    let mut server = Running::start(command.env("PORT", "0").stdout(Stdio::piped()))?;
    let greeting = BufReader::new(server.output()?).lines().next().context("the server ended")??;
    let (_, port) = greeting.rsplit_once(':').context("no port")?;
    Ok((server, port.into()))
}

/// Runs the lines of the `console` block that start with `$`, and expects the others. `…` stands for any text.
fn assert_answers_as_documented(command: &mut Command, docs: &str) -> Result<()> {
    let block =
        docs.lines().map(|line| line.trim_start_matches("//! ")).skip_while(|line| *line != "```console");
    let block = block
        .skip(1)
        .take_while(|line| *line != "```")
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    let (script, expected): (Vec<_>, Vec<_>) = block.partition(|line| line.starts_with("$ "));
    let script: Vec<_> = script.iter().map(|line| &line[2..]).collect();

    let (_server, port) = serve(command)?;
    let printed =
        lines(Command::new("bash").arg("-ec").arg(script.join("\n")).env("PORT", port).env("no_proxy", "*"))?;
    assert!(!expected.is_empty() && printed.len() == expected.len(), "{printed:#?}");
    for (printed, expected) in printed.iter().map(|line| line.trim_end()).zip(expected) {
        match expected.split_once('…') {
            Some((start, end)) => assert!(printed.starts_with(start) && printed.ends_with(end), "{printed}"),
            None => assert_eq!(printed, expected),
        }
    }
    Ok(())
}

const PAYMENTS: &str = include_str!("../../payments/README.md");

#[test]
#[timeout(300_000)]
fn payments_answers_as_documented_on_sqlite() -> Result<()> {
    assert_answers_as_documented(example("payments")?.env_remove("DATABASE_URL"), PAYMENTS)
}

#[tokio::test]
#[timeout(300_000)]
async fn payments_answers_as_documented_on_postgres() -> Result<()> {
    let server = env::var("IDEM_POSTGRES_URL").context("`scripts/test` starts PostgreSQL")?;
    let (conn, schema) =
        (&mut AsyncPgConnection::establish(&server).await?, format!("idem_{:x}", fastrand::u64(..)));
    conn.batch_execute(&format!("CREATE SCHEMA {schema}")).await?;
    let url =
        format!("{server}{}options=-csearch_path%3D{schema}", if server.contains('?') { '&' } else { '?' });
    assert_answers_as_documented(example("payments")?.env("DATABASE_URL", url), PAYMENTS)?;
    Ok(conn.batch_execute(&format!("DROP TABLE {schema}.entries; DROP SCHEMA {schema} CASCADE")).await?)
}

#[test]
#[timeout(300_000)]
fn the_actix_example_answers_as_documented() -> Result<()> {
    assert_answers_as_documented(&mut example("actix")?, include_str!("../../actix.rs"))
}

#[test]
#[timeout(600_000)]
fn the_checkout_page_pays_once_in_a_browser() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let database = folder.path().join("payments.db");
    let (_server, port) = serve(example("payments")?.env("DATABASE_URL", &database))?;
    let python = env::var("IDEM_PYTHON").context("`scripts/test` installs Playwright")?;
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/checkout.py");
    lines(Command::new(python).arg(script).arg(port).arg(database)).map(drop)
}
