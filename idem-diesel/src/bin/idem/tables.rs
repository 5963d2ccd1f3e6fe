//! `idem install`, `check` and `sql`.

use anyhow::{Result, ensure};
use idem_diesel::{ErrorKind, outbox, records, sql, steps};
use serde_json::json;

use crate::arguments::{Database, Options};
use crate::output;
use crate::session::Session;

pub async fn install(session: &mut Session, has_key_index: bool) -> Result<()> {
    let index =
        if has_key_index { ", and an index on keys, which every first run then writes to" } else { "" };
    let distribution = match session.options.colocate_with {
        Some(_) => " It distributes those that are not yet distributed, and calls wait meanwhile.",
        None => "",
    };
    session
        .confirm(&format!("This creates those of idem's tables that are missing{index}.{distribution}"))?;
    let progress = output::progress("Installing");
    idem_diesel::install_all_async(&mut session.db()).await?;
    if has_key_index {
        records::install_key_index_async(&mut session.db()).await?;
    }
    drop(progress);
    session.report("The tables are installed.", &json!({ "outcome": "installed" }))
}

/// Returns whether the tables are sound. Those of steps and of the outbox may be missing, but not in part.
pub async fn check(session: &mut Session) -> Result<bool> {
    let unless_unused = |checked: Result<(), idem_diesel::Error>, first_table| match checked {
        Err(error) if error.kind() == ErrorKind::NotInstalled && error.to_string().contains(first_table) => {
            Ok("not installed")
        }
        checked => checked.map(|()| "sound"),
    };
    let mut checks = vec![("keys", idem_diesel::check_async(&mut session.db()).await.map(|()| "sound"))];
    // The check of steps covers the table of keys again.
    if checks.iter().all(|(_, checked)| checked.is_ok()) {
        checks.push(("steps", unless_unused(steps::check_async(&mut session.db()).await, "`idem_runs")));
    }
    checks.push(("outbox", unless_unused(outbox::check_async(&mut session.db()).await, "`idem_outbox")));

    let is_sound = checks.iter().all(|(_, checked)| checked.is_ok());
    for (tables, checked) in checks {
        let finding = match checked {
            Ok(finding) => finding.into(),
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotInstalled | ErrorKind::UnsafeTable | ErrorKind::UnsupportedDatabase
                ) =>
            {
                error.to_string()
            }
            Err(error) => return Err(error.into()),
        };
        session.report(&format!("{tables}: {finding}"), &json!({ "tables": tables, "finding": finding }))?;
    }
    Ok(is_sound)
}

pub fn sql(database: Database, options: &Options) -> Result<()> {
    ensure!(
        options.table.is_none() && options.colocate_with.is_none(),
        "this SQL is for the default names; for another store, use `idem install`"
    );
    let files = match database {
        Database::Postgres => [sql::POSTGRES, steps::sql::POSTGRES, outbox::sql::POSTGRES],
        Database::Mysql => [sql::MYSQL, steps::sql::MYSQL, outbox::sql::MYSQL],
        Database::Sqlite => [sql::SQLITE, steps::sql::SQLITE, outbox::sql::SQLITE],
    };
    let text = files.join("\n");
    if options.json { output::json(&json!({ "sql": text })) } else { text.lines().try_for_each(output::line) }
}
