//! Draining the calls that have outlived their clients.

use std::time::Duration;

use crate::service::{PATIENCE, Service, until};

cases! {
    drain_waits_for_calls_whose_clients_have_gone: alone,
    drain_counts_calls_that_were_dropped_with_their_server: alone,
}

#[tokio::main(flavor = "current_thread")]
async fn drain(timeout: Duration) -> usize {
    idem_diesel::drain(timeout).await
}

fn drain_waits_for_calls_whose_clients_have_gone(service: &Service) {
    let routes = ["/pay", "/blocking", "/patient", "/patient-blocking"];
    let calls = routes.map(|route| service.post(&format!("{route}?holds=true")).key(route).start());
    until(|| service.tally().0 == 4);
    assert_eq!(drain(Duration::ZERO), 0);
    drop(calls);
    until(|| drain(Duration::from_millis(10)) == 4);

    service.app.gate.close();
    assert_eq!((drain(PATIENCE), service.tally()), (0, (4, 4, 4)));
}

fn drain_counts_calls_that_were_dropped_with_their_server(service: &Service) {
    let call = service.post("/pay?holds=true").key("k").start();
    until(|| service.tally().0 == 1);
    drop(call);
    until(|| drain(Duration::ZERO) == 1);

    service.stop();
    assert_eq!([drain(PATIENCE), drain(PATIENCE)], [1, 0]);
    assert_eq!(service.tally(), (1, 0, 0));
}
