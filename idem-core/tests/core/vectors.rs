//! The header's parser against the HTTP working group's `structured-field-tests`.

use std::path::PathBuf;

use idem_core::http::parse_key;

#[derive(serde::Deserialize)]
struct Vector {
    name: String,
    raw: Vec<String>,
    /// The string and its parameters, unless parsing must fail.
    expected: Option<(String, serde_json::Value)>,
}

#[test]
#[ignore = "needs the vectors' folder in IDEM_SFV_VECTORS"]
fn the_parser_agrees_with_the_string_vectors() {
    let folder = PathBuf::from(std::env::var_os("IDEM_SFV_VECTORS").unwrap());
    let read =
        |file| serde_json::from_slice::<Vec<Vector>>(&std::fs::read(folder.join(file)).unwrap()).unwrap();
    let vectors: Vec<_> = ["string.json", "string-generated.json"].into_iter().flat_map(read).collect();
    assert!(vectors.len() >= 270);

    for Vector { name, raw, expected } in vectors {
        let parsed = parse_key(raw.iter().map(String::as_bytes)).map_err(|problem| problem.code().to_owned());
        // Where a key is meant to differ from a string.
        match (name.as_str(), expected) {
            ("empty string", _) => assert_eq!(parsed, Err("key_empty".into())),
            ("long string", _) => assert_eq!(parsed, Err("key_too_long".into())),
            ("two lines string", _) => assert_eq!(parsed, Err("key_repeated".into())),
            ("single quoted string", _) => assert_eq!(parsed, Ok(Some("'foo'".into()))),
            (_, Some((string, _))) => assert_eq!(parsed, Ok(Some(string)), "{name}"),
            (_, None) => assert!(parsed.is_err(), "{name}"),
        }
    }
}
