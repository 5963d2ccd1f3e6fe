//! `idem reencrypt`

use anyhow::{Result, ensure};
use idem_diesel::{Reencryption, count_with_old_secrets_async, reencrypt_async};
use serde_json::json;

use crate::arguments::Reencrypt;
use crate::output;
use crate::secrets::HOW_TO_GIVE;
use crate::session::Session;

/// Returns whether the old secrets can retire.
pub async fn reencrypt(session: &mut Session, options: &Reencrypt) -> Result<bool> {
    ensure!(session.has_secrets, "there is no secret to encrypt with; {HOW_TO_GIVE}");
    let mut work = Reencryption::new();
    let mut plan =
        String::from("This encrypts with the first secret what the others protect. Every node must have it.");
    if options.include_clear {
        work = work.include_clear();
        plan += " It encrypts what is in clear too.";
    }
    if options.drop_fingerprints {
        work = work.drop_fingerprints();
        plan += " It deletes old fingerprints for good, so a different request with such a key then replays.";
    }
    if !options.skip_unreadable {
        require_readable(session, work.clone().dry_run()).await?;
    }
    session.confirm(&plan)?;

    let progress = output::progress("Starting");
    while reencrypt_async(&mut session.db(), &mut work).await? {
        progress.set_message(format!(
            "{} read, {} rewritten; you may stop, and start again",
            work.seen, work.rewritten
        ));
    }
    progress.set_message("Counting what is left");
    let left = count_with_old_secrets_async(&mut session.db()).await?;
    drop(progress);

    print(session, &work, left)?;
    Ok(left == 0 && work.busy == 0 && work.unreadable == 0)
}

async fn require_readable(session: &mut Session, mut dry_run: Reencryption) -> Result<()> {
    let progress = output::progress("Checking the secrets");
    while reencrypt_async(&mut session.db(), &mut dry_run).await? && dry_run.unreadable == 0 {
        progress.set_message(format!("Checking the secrets: {} read", dry_run.seen));
    }
    ensure!(
        dry_run.unreadable == 0,
        "some values need a secret that is missing, or were altered, and nothing was changed; {HOW_TO_GIVE}, or pass \
         --skip-unreadable"
    );
    Ok(())
}

fn print(session: &Session, work: &Reencryption, left: u64) -> Result<()> {
    if session.options.json {
        return output::json(&json!({
            "rewritten": work.rewritten,
            "old_fingerprints": work.old_fingerprints,
            "unreadable": work.unreadable,
            "busy": work.busy,
            "left": left,
        }));
    }
    output::line(&format!("Rewritten: {}", work.rewritten))?;
    let leftovers = [
        (work.unreadable, "Unreadable, and left as they are"),
        (work.busy, "Locked or deleted meanwhile, so run this again"),
        (
            work.old_fingerprints,
            "Fingerprints that cannot be rewritten, as their request is not stored (see --drop-fingerprints)",
        ),
        (left, "Rows that still need an old secret"),
    ];
    for (count, text) in leftovers.into_iter().filter(|(count, _)| *count > 0) {
        output::line(&format!("{text}: {count}"))?;
    }
    if left == 0 {
        output::line(
            "No live row needs an old secret. Backups, logs and a cache's entries are not rewritten.",
        )?;
    }
    Ok(())
}
