//! Any body has a canonical text, which keeps all that its JSON means.
#![no_main]

use idem_core::canonical::{self, RawBody};
use idem_core::cause::ErrorKind;
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let body = RawBody::new(bytes);
    let text = match canonical::text(&body) {
        Ok(text) => text,
        Err(kind) => return assert_eq!(kind, ErrorKind::TooDeep),
    };
    if let Ok(Some(key)) = canonical::key(&body) {
        assert!(key == text && key.len() <= 1024);
    }
    if let Ok(json) = serde_json::from_slice::<Value>(bytes) {
        assert_eq!(canonical::text(&RawBody::new(text.as_bytes())).as_ref(), Ok(&text));
        assert!(is_same(&json, &serde_json::from_str(&text).unwrap()), "{json} became {text}");
    }
});

/// `serde_json` reads `-0` as a float.
fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => a == b || (a.as_f64(), b.as_f64()) == (Some(0.0), Some(0.0)),
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| is_same(a, b))
        }
        _ => a == b,
    }
}
