//! The header, the stored response and arguments, the signed key, a cache's entry, a ciphertext and a table's name take
//! any bytes.
#![no_main]

// It is private to its crate, and needs nothing else of it.
#[allow(dead_code)]
#[path = "../../idem-diesel/src/driver/table.rs"]
mod table;

use std::time::Duration;

use idem_core::address::Address;
use idem_core::encryption::{Encryption, Place};
use idem_core::http::{decode, encode, into_parts, parse_key};
use idem_core::limits::Limits;
use idem_core::new_record::NewRecord;
use idem_core::options::Options;
use idem_core::{Identity, KeyIssuer, Keyring, cache_entry, value};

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
    if let Ok(arguments) = serde_json::from_slice::<(i64, String)>(bytes.trim_ascii()) {
        assert_eq!(
            value::decode_arguments(bytes.trim_ascii()),
            Some((arguments.0, arguments.1, None::<i64>))
        );
    }
    drop(value::decode_arguments::<Vec<serde_json::Value>>(bytes));
    if let Ok(table) = table::Table::parse(&String::from_utf8_lossy(bytes)) {
        let name = [table.schema(), table.name()].concat();
        assert!(name.is_ascii() && !name.contains(['"', '`', '\'', '\\', '.', '$', ' ', '\0']));
    }
    let address = &Address { scope: "7".into(), operation: "pay".into(), key: "1".into() };
    assert!(!matches!(cache_entry::decode("key", address, bytes), Some(cache_entry::Entry::Record(_))));
    let encryption = Encryption::new(Keyring::new(&[1; 32]).unwrap());
    let own_start = [&[1][..], &encryption.current_secret_id().unwrap(), bytes].concat();
    for stored in [bytes.to_vec(), own_start] {
        assert!(encryption.decrypt(2, Place::Request { address }, stored).is_err());
    }
    let issuer = KeyIssuer::new(&[1; 32], Duration::MAX).unwrap();
    let identity = Identity::new(&String::from_utf8_lossy(bytes)).signed_by(&issuer);
    assert!(NewRecord::new("pay", &Options::default(), identity, &Limits::DEFAULT).is_err());
});
