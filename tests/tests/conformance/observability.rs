//! What `tracing` and `metrics` hear.

use std::io::{Read, Seek};
use std::sync::Arc;

use idem_diesel::{Identity, Undelivered};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};

use crate::broker::{Broker, send_all};
use crate::harness::{Db, pay, refusal, until};
use crate::shop::{Failure, Shop};

cases! {
    each_call_is_counted_and_timed_by_operation_and_outcome,
    steps_and_the_outbox_have_metrics_of_their_own: Native,
    each_call_is_logged_without_its_key_scope_or_payload,
    a_lease_that_cannot_be_given_up_is_logged: Native,
    a_delivery_and_a_resumed_attempt_link_to_their_cause: Native,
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

/// What `work` logs. Only a child process gets that, as `tracing` caches for the whole process whether anyone listens.
fn log_of(db: &Db, work: impl FnOnce()) -> Option<String> {
    if Db::role().is_none() {
        db.run_child("logger");
        return None;
    }
    let (file, mut log) = (Arc::new(tempfile::tempfile().unwrap()), String::new());
    tracing::subscriber::set_global_default(
        tracing_subscriber::fmt().with_ansi(false).with_writer(file.clone()).finish(),
    )
    .unwrap();
    work();
    (&*file).rewind().and_then(|()| (&*file).read_to_string(&mut log)).unwrap();
    Some(log)
}

fn each_call_is_logged_without_its_key_scope_or_payload(db: &Db) {
    let Some(log) = log_of(db, || have_each_outcome(db)) else { return };
    assert_eq!(log.lines().count(), OUTCOMES.len(), "{log}");
    for (line, outcome) in log.lines().zip(OUTCOMES) {
        assert!(
            line.contains(&format!(r#"idem: idempotent call operation="pay" outcome="{outcome}" seconds="#)),
            "{line}"
        );
    }
    assert!(log.ends_with("error=EmptyKey\n") && !log.contains("secret"), "{log}");
}

fn a_lease_that_cannot_be_given_up_is_logged(db: &Db) {
    let lose_the_table = |now: &str| {
        if now != "after the provider" {
            return Ok(());
        }
        db.sql("ALTER TABLE idem_runs RENAME TO gone");
        Err(Failure::Timeout)
    };
    let Some(log) = log_of(db, || drop(Shop::open(db).checkout_with(1, 500, &lose_the_table))) else {
        return;
    };
    assert!(log.contains(r#"WARN idem: run not released operation="checkout" run="#), "{log}");
}

fn steps_and_the_outbox_have_metrics_of_their_own(db: &Db) {
    // Background work runs on other threads, so the recorder must be the whole process's.
    if Db::role().is_none() {
        db.run_child("recorder");
        return;
    }
    let (recorder, shop, broker) = (DebuggingRecorder::new(), Shop::open(db), Broker::open(db));
    let snapshotter = recorder.snapshotter();
    recorder.install().unwrap();
    (1..=2).for_each(|order| shop.leave_open(order));
    let stop =
        shop.pool.spawn_completer(shop.completer_with(|shop, order, _| shop.checkout(order * order, 500)));
    until("one was finished and one parked", || {
        db.count("idem_runs") == 1 && db.count("idem_runs WHERE due_at IS NULL") == 1
    });
    stop();
    // A caller's retry parks a run too.
    shop.leave_open(3);
    shop.run(3, 500, |steps| steps.transaction("renamed", &|_| Ok(0))).unwrap_err();
    send_all(&mut *db.connect(), [(1, 1), (2, -1)]);
    db.sql("UPDATE idem_outbox SET created_at = created_at - 3600000000");
    broker.run(
        &broker
            .relay_with(|payload| if payload < 0 { Err(Undelivered::refused("no")) } else { Ok(()) })
            .max_attempts(2),
    );

    let describe = |(key, _, _, value): (metrics_util::CompositeKey, _, _, _)| {
        let labels: Vec<_> = key.key().labels().map(metrics::Label::value).collect();
        let value = match value {
            DebugValue::Counter(count) => count.to_string(),
            DebugValue::Gauge(gauge) => format!("{:.0} h", gauge.0 / 3600.0),
            DebugValue::Histogram(_) => String::new(),
        };
        format!("{} {} {value}", key.key().name(), labels.join(" "))
    };
    let seen: Vec<_> = snapshotter.snapshot().into_vec().into_iter().map(describe).collect();
    for expected in [
        "idem_steps_total checkout executed 5",
        "idem_steps_total checkout failed 3",
        "idem_steps_total checkout replayed 1",
        "idem_runs_resumed_total checkout finished 1",
        "idem_runs_parked_total checkout arguments_changed 1",
        "idem_runs_parked_total checkout steps_changed 1",
        "idem_runs_oldest_seconds  0 h",
        "idem_runs_overdue  0 h",
        "idem_outbox_messages_total delivered 1",
        "idem_outbox_messages_total refused 2",
        "idem_outbox_messages_total parked 1",
        "idem_outbox_oldest_seconds  1 h",
    ] {
        assert!(seen.iter().any(|line| line == expected), "{expected}: {seen:#?}");
    }
}

/// Keeps the name and the linked traces of each span that has ended.
#[derive(Debug, Clone, Default)]
struct Links(Arc<std::sync::Mutex<Vec<LinkedSpan>>>);

type LinkedSpan = (String, Vec<opentelemetry::TraceId>);

impl opentelemetry_sdk::trace::SpanExporter for Links {
    async fn export(
        &self,
        spans: Vec<opentelemetry_sdk::trace::SpanData>,
    ) -> opentelemetry_sdk::error::OTelSdkResult {
        for span in spans {
            let traces = span.links.iter().map(|link| link.span_context.trace_id()).collect();
            self.0.lock().unwrap().push((span.name.into(), traces));
        }
        Ok(())
    }
}

fn a_delivery_and_a_resumed_attempt_link_to_their_cause(db: &Db) {
    use opentelemetry::trace::{TraceContextExt, TracerProvider};
    use tracing_opentelemetry::OpenTelemetrySpanExt;
    use tracing_subscriber::prelude::*;

    if Db::role().is_none() {
        db.run_child("tracer");
        return;
    }
    let (links, shop, broker) = (Links::default(), Shop::open(db), Broker::open(db));
    let provider =
        opentelemetry_sdk::trace::SdkTracerProvider::builder().with_simple_exporter(links.clone()).build();
    tracing_subscriber::registry()
        .with(tracing_opentelemetry::layer().with_tracer(provider.tracer("test")))
        .init();
    let request = tracing::info_span!("request");
    let trace = request.context().span().span_context().trace_id();
    request.in_scope(|| {
        shop.leave_open(1);
        send_all(&mut *db.connect(), [(1, 1)]);
    });
    assert_eq!((broker.run(&broker.relay())[0], shop.complete(&shop.completer())[0]), (1, 1));
    assert!(broker.accepted()[0].header("traceparent").unwrap().contains(&trace.to_string()));
    assert_eq!(
        *links.0.lock().unwrap(),
        ["idem.deliver", "idem.resume"].map(|name| (name.into(), vec![trace]))
    );
}
