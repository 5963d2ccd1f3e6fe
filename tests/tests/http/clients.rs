//! Real payment clients, whose first reply is lost.

use idem_tests::proxy::{Cut, Proxy};

use crate::service::{Service, python};

cases! {
    stripe_retries_and_pays_once,
    modern_treasury_retries_and_pays_once,
    stripe_raises_its_idempotency_error_under_the_manuals_format: stripe_format,
}

fn stripe_retries_and_pays_once(service: &Service) {
    assert_pays_once(service, "stripe");
}

fn modern_treasury_retries_and_pays_once(service: &Service) {
    assert_pays_once(service, "modern-treasury");
}

fn stripe_raises_its_idempotency_error_under_the_manuals_format(service: &Service) {
    let printed = python("clients.py", &["stripe-mismatch", &format!("http://{}", service.address)]);
    assert_eq!((&*printed, service.tally()), ("IdempotencyError\n", (1, 1, 1)));
}

fn assert_pays_once(service: &Service, client: &str) {
    let proxy = Proxy::start(&format!("http://{}", service.address));
    proxy.cut(Cut::AtReply("HTTP/1.1 200"));
    assert_eq!(python("clients.py", &[client, proxy.url()]), "payment-1\n");
    assert_eq!((proxy.cuts(), service.tally()), (1, (1, 1, 1)));
}
