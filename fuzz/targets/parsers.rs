//! The header, the stored response and the signed key take any bytes.
#![no_main]

use std::time::Duration;

use idem_core::Identity;
use idem_core::KeyIssuer;
use idem_core::http::{decode, encode, into_parts, parse_key};
use idem_core::limits::Limits;
use idem_core::new_record::NewRecord;
use idem_core::options::Options;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(Some(key)) = parse_key([bytes]) {
        let quoted = format!("\"{}\"", key.replace('\\', "\\\\").replace('"', "\\\""));
        assert_eq!(parse_key([quoted.as_bytes()]), Ok(Some(key)));
    }
    if let Ok(reply) = decode(bytes) {
        let again = into_parts(decode(&encode(&reply).unwrap()).unwrap());
        let reply = into_parts(reply);
        assert_eq!((again.0, again.2), (reply.0, reply.2));
    }
    let issuer = KeyIssuer::new(&[1; 32], Duration::MAX).unwrap();
    let identity = Identity::new(&String::from_utf8_lossy(bytes)).signed_by(&issuer);
    assert!(NewRecord::new("pay", &Options::default(), identity, &Limits::DEFAULT).is_err());
});
