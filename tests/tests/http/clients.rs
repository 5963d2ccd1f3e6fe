//! Real payment clients, whose first reply is lost.

use std::process::Command;

use idem_tests::proxy::{Cut, Proxy};

use crate::service::Service;

cases! {
    stripe_retries_and_pays_once,
    modern_treasury_retries_and_pays_once,
}

fn stripe_retries_and_pays_once(service: &Service) {
    assert_pays_once(service, "stripe");
}

fn modern_treasury_retries_and_pays_once(service: &Service) {
    assert_pays_once(service, "modern-treasury");
}

fn assert_pays_once(service: &Service, client: &str) {
    let proxy = Proxy::start(&format!("http://{}", service.address));
    proxy.cut(Cut::AtReply("HTTP/1.1 200"));
    let mut python = Command::new(std::env::var("IDEM_PYTHON").expect("`scripts/test` installs the clients"));
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/http/clients.py")).args([client, proxy.url()]);
    let output = python.env("no_proxy", "*").output().unwrap();
    assert_eq!(output.stdout, b"payment-1\n", "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!((proxy.cuts(), service.tally()), (1, (1, 1, 1)));
}
