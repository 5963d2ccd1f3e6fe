//! What `tracing` and `metrics` hear.

use std::io::{Read, Seek};
use std::sync::Arc;

use idem_diesel::Identity;
use metrics_util::debugging::{DebugValue, DebuggingRecorder};

use crate::harness::{Db, pay, refusal};

cases! {
    each_call_is_counted_and_timed_by_operation_and_outcome,
    each_call_is_logged_without_its_key_scope_or_payload,
}

const OUTCOMES: [&str; 5] = ["failed", "executed", "replayed", "mismatch", "error"];

fn have_each_outcome(db: &Db) {
    let conn = &mut *db.connect();
    let identity = Identity::new("secret").scope("secret").argument("secret");
    conn.run(&pay(), identity.clone(), |_, _| Err(refusal())).unwrap_err();
    for identity in [identity.clone(), identity.clone(), identity.argument(&1), Identity::new("")] {
        _ = db.call(conn, &pay(), identity);
    }
}

fn each_call_is_counted_and_timed_by_operation_and_outcome(db: &Db) {
    let recorder = DebuggingRecorder::new();
    metrics::with_local_recorder(&recorder, || have_each_outcome(db));
    let describe = |(key, _, _, value): (metrics_util::CompositeKey, _, _, _)| {
        let labels: Vec<_> =
            key.key().labels().map(|label| format!("{}={}", label.key(), label.value())).collect();
        let samples = match value {
            DebugValue::Counter(count) => count,
            DebugValue::Histogram(samples) => samples.len() as u64,
            DebugValue::Gauge(_) => 0,
        };
        format!("{} {} {samples}", key.key().name(), labels.join(" "))
    };
    let seen: Vec<_> = recorder.snapshotter().snapshot().into_vec().into_iter().map(describe).collect();
    let expected = OUTCOMES.map(|outcome| {
        ["idem_calls_total", "idem_call_duration_seconds"]
            .map(|name| format!("{name} operation=pay outcome={outcome} 1"))
    });
    assert_eq!(seen, expected.concat());
}

fn each_call_is_logged_without_its_key_scope_or_payload(db: &Db) {
    // `tracing` caches whether anyone listens for the whole process, where other cases are running.
    if Db::role().is_none() {
        return db.run_child("logger");
    }
    let (file, mut log) = (Arc::new(tempfile::tempfile().unwrap()), String::new());
    tracing::subscriber::set_global_default(
        tracing_subscriber::fmt().with_ansi(false).with_writer(file.clone()).finish(),
    )
    .unwrap();
    have_each_outcome(db);
    (&*file).rewind().and_then(|()| (&*file).read_to_string(&mut log)).unwrap();

    assert_eq!(log.lines().count(), OUTCOMES.len(), "{log}");
    for (line, outcome) in log.lines().zip(OUTCOMES) {
        assert!(
            line.contains(&format!(r#"idem: idempotent call operation="pay" outcome="{outcome}" seconds="#)),
            "{line}"
        );
    }
    assert!(log.ends_with("error=EmptyKey\n") && !log.contains("secret"), "{log}");
}
