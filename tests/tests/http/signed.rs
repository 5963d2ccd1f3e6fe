//! Keys that the server issues.

use std::time::Duration;

use idem_diesel::KeyIssuer;

use crate::service::{OLD_SECRET, SECRET, Service};

cases! {
    a_key_of_the_present_or_the_former_secret_runs_once,
    forged_foreign_and_stale_keys_each_have_their_refusal,
    a_stale_key_replays_but_never_runs_again,
}

/// Issued in 1970, to user 1, with `SECRET`. The tags were computed with Python's `hmac`.
const STALE: &str = "v1.1500.00.dfdc4af8fb655afa685081c8649096da.055c46f7f5786c7beeec2888fc0a54fd";

fn issue(secret: &[u8], user: u32) -> String {
    KeyIssuer::new(secret, Duration::from_secs(3600)).unwrap().issue(&user).unwrap()
}

fn a_key_of_the_present_or_the_former_secret_runs_once(service: &Service) {
    for secret in [SECRET, OLD_SECRET] {
        let request = service.post("/signed").key(issue(secret, 1));
        assert_eq!([request.send().gist(), request.send().gist()], ["201", "201 replayed"]);
    }
    assert_eq!(service.tally(), (2, 2, 2));
}

fn forged_foreign_and_stale_keys_each_have_their_refusal(service: &Service) {
    for (key, code) in [
        ("abc".into(), "key_forged"),
        (issue(&[3; 32], 1), "key_forged"),
        (STALE.replace("v1.1500", "v1.9999999999999"), "key_forged"),
        (issue(SECRET, 2), "key_foreign"),
        (STALE.into(), "key_stale"),
    ] {
        assert_eq!(service.post("/signed").key(key).send().gist(), format!("400 {code}"));
    }
    assert_eq!(service.tally(), (0, 0, 0));
}

fn a_stale_key_replays_but_never_runs_again(service: &Service) {
    service.post("/signed").key(issue(SECRET, 1)).send();
    service.sql(&format!("UPDATE idem_keys SET idem_key = '\"{STALE}\"', fingerprint = NULL"));
    let captured = service.post("/signed").key(STALE);
    assert_eq!(captured.send().gist(), "201 replayed");
    service.sql("UPDATE idem_keys SET expires_at = created_at");
    assert_eq!(captured.send().gist(), "400 key_stale");
    assert_eq!(service.count("effects"), 1);
}
