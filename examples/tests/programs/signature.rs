//! The webhook example's signature check, on a clock that the test sets.

#[path = "../../webhook/signature.rs"]
mod example;

use axum::http::{HeaderMap, HeaderValue};
use ntest_timeout::timeout;

use self::example::{Refusal, Secret};

const SECRET: &str = "whsec_YW4gZXhhbXBsZSwgYW5kIG5vIHNlY3JldCBhdCBhbGw=";
const SENT_AT: u64 = 1_700_000_000;
const BODY: &str = r#"{"name": "Zoë"}"#;
/// What the Python package `standardwebhooks` 1.4.2 makes of these, for the id `msg_1`.
const SIGNATURE: &str = "v1,VmzPYJV9sZmmFENFDtP94eU79cK/eZ0Huk8nxrQIfdg=";

fn secret() -> Secret {
    Secret::parse(SECRET).unwrap()
}

fn headers() -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert("webhook-id", HeaderValue::from_static("msg_1"));
    headers.insert("webhook-timestamp", SENT_AT.into());
    headers.insert("webhook-signature", HeaderValue::from_static(SIGNATURE));
    headers
}

/// Verifies the reference delivery with one header replaced.
fn with(name: &'static str, value: &str) -> Result<(), Refusal> {
    let mut headers = headers();
    headers.insert(name, value.parse().unwrap());
    secret().verify(&headers, BODY.as_bytes(), SENT_AT).map(drop)
}

#[test]
#[timeout(300_000)]
fn agrees_with_the_reference_library() {
    assert_eq!(secret().sign("msg_1", &SENT_AT.to_string(), BODY.as_bytes()), SIGNATURE);
    assert_eq!(secret().verify(&headers(), BODY.as_bytes(), SENT_AT), Ok("msg_1"));
}

#[test]
#[timeout(300_000)]
fn covers_the_id_the_timestamp_and_every_byte_of_the_body() {
    assert_eq!(with("webhook-id", "msg_2"), Err(Refusal::Forged));
    assert_eq!(with("webhook-timestamp", "1700000001"), Err(Refusal::Forged));
    assert_eq!(secret().verify(&headers(), BODY.replace(' ', "").as_bytes(), SENT_AT), Err(Refusal::Forged));
}

#[test]
#[timeout(300_000)]
fn needs_one_whole_v1_signature_among_any_others() {
    let other = secret().sign("msg_2", "0", b"");
    assert_eq!(with("webhook-signature", &format!("v1a,AAAA v1,? {other} {SIGNATURE}")), Ok(()));
    for signature in ["", "v1,", &other, &SIGNATURE[..23], &SIGNATURE[3..], &SIGNATURE.replace("v1,", "v2,")]
    {
        assert_eq!(with("webhook-signature", signature), Err(Refusal::Forged), "{signature}");
    }
}

#[test]
#[timeout(300_000)]
fn the_window_is_five_minutes_either_way() {
    let at = |now| secret().verify(&headers(), BODY.as_bytes(), now).map(drop);
    assert_eq!([SENT_AT - 300, SENT_AT + 300].map(at), [Ok(()), Ok(())]);
    assert_eq!([SENT_AT - 301, SENT_AT + 301].map(at), [Err(Refusal::Stale), Err(Refusal::Stale)]);
}

#[test]
#[timeout(300_000)]
fn refuses_missing_and_malformed_headers() {
    for name in headers().keys() {
        let mut headers = headers();
        headers.remove(name);
        assert_eq!(secret().verify(&headers, BODY.as_bytes(), SENT_AT), Err(Refusal::Malformed), "{name}");
    }
    for id in ["", "msg.1"] {
        assert_eq!(with("webhook-id", id), Err(Refusal::Malformed), "{id}");
    }
    for timestamp in ["", "-1", "1700000000.5", "99999999999999999999"] {
        assert_eq!(with("webhook-timestamp", timestamp), Err(Refusal::Malformed), "{timestamp}");
    }
}

#[test]
#[timeout(300_000)]
fn reads_a_secret_without_its_padding_or_with_a_line_ending() {
    for text in [SECRET.trim_end_matches('='), &format!("{SECRET}\r\n")] {
        assert_eq!(Secret::parse(text).unwrap().verify(&headers(), BODY.as_bytes(), SENT_AT), Ok("msg_1"));
    }
}

#[test]
#[timeout(300_000)]
fn refuses_a_secret_that_is_short_or_misspelt() {
    for text in ["whsec_", "whsec_c2hvcnQ=", "whsec_?", &SECRET[6..]] {
        assert!(Secret::parse(text).is_err(), "{text}");
    }
}
