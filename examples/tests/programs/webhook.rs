//! What the webhook receiver makes of authentic bodies.

use std::fs;

use ntest_timeout::timeout;

use crate::process::{example, lines};

const INVOICE: &str = include_str!("../../webhook/invoice.json");
const ONE_CREDIT: &str = r#"credits: [("north", 500)]"#;

/// Delivers each body under one message id, and gives the answers and then the credits.
fn deliver(bodies: &[&str]) -> anyhow::Result<Vec<String>> {
    let (folder, mut command) = (tempfile::tempdir()?, example("webhook")?);
    for (index, body) in bodies.iter().enumerate() {
        let file = folder.path().join(index.to_string());
        fs::write(&file, body)?;
        command.arg(file);
    }
    lines(&mut command)
}

#[test]
#[timeout(300_000)]
fn the_same_event_in_another_spelling_replays() -> anyhow::Result<()> {
    let spellings = [
        INVOICE,
        &INVOICE.replace('\n', "\r\n"),
        &format!("\u{feff}{INVOICE}"),
        r#"{"data":{"cents":500,"note":null,"account":"n\u006frth"},"type":"invoice.paid"}"#,
    ];
    let replay = "204 No Content (replayed)";
    assert_eq!(deliver(&spellings)?, ["204 No Content", replay, replay, replay, ONE_CREDIT]);
    Ok(())
}

#[test]
#[timeout(300_000)]
fn another_amount_under_the_same_id_is_refused() -> anyhow::Result<()> {
    let lines = deliver(&[INVOICE, &INVOICE.replace("500", "900")])?;
    assert!(lines[1].starts_with("422"), "{lines:?}");
    assert_eq!(lines.last().unwrap(), ONE_CREDIT);
    Ok(())
}

#[test]
#[timeout(300_000)]
fn an_unknown_type_is_acknowledged_and_leaves_no_record() -> anyhow::Result<()> {
    let lines = deliver(&[r#"{"type":"contact.created","data":{"id":7}}"#, INVOICE])?;
    assert_eq!(lines, ["200 OK (ignored: the type is not `invoice.paid`)", "204 No Content", ONE_CREDIT]);
    Ok(())
}

#[test]
#[timeout(300_000)]
fn an_unreadable_invoice_is_refused_with_its_cause_and_leaves_no_record() -> anyhow::Result<()> {
    for (body, cause) in [
        (INVOICE.replace("500", "5.5"), "expected i64"),
        (INVOICE.replace("account", "acount"), "missing field `account`"),
        (INVOICE.replace("type", "kind"), "missing field `type`"),
        (INVOICE.repeat(2), "trailing characters"),
        (String::new(), "EOF"),
    ] {
        let lines = deliver(&[&body, INVOICE])?;
        assert!(lines[0].starts_with('4') && lines[0].contains(cause), "{lines:?}");
        assert_eq!(lines[1..], ["204 No Content", ONE_CREDIT]);
    }
    Ok(())
}
