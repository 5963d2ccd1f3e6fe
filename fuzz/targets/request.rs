//! Any HTTP request has a fingerprint, which the spelling of its query does not change.
#![no_main]

use idem_core::Identity;
use idem_core::cause::ErrorKind;
use idem_core::limits::Limits;
use idem_core::new_record::NewRecord;
use idem_core::options::Options;

const MEDIA_TYPES: [&[u8]; 3] =
    [b"application/json", b"application/x-www-form-urlencoded", b"multipart/form-data; boundary=b"];

// The bytes are a query, a media type and a body, with a zero between them.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(3, |&byte| byte == 0);
    let [query, own_type, body] = [(); 3].map(|()| parts.next().unwrap_or_default());
    // Few random bodies would get past the start of a first part.
    let part = [b"--b\r\nContent-Disposition: form-data; name=", body, b"\r\n--b--\r\n"].concat();
    let bodies = MEDIA_TYPES.into_iter().chain([own_type]).map(|media_type| (media_type, body));
    for (media_type, body) in bodies.chain([(MEDIA_TYPES[2], &part[..])]) {
        let plain = fingerprint(&[b"/pay?", query].concat(), media_type, body);
        let respelt = fingerprint(&[b"/%70ay?&", query].concat(), media_type, body);
        assert_eq!(plain, respelt);
    }
});

/// `None` if no server would accept the request, or if its JSON is nested too deeply.
fn fingerprint(uri: &[u8], media_type: &[u8], body: &[u8]) -> Option<[u8; 32]> {
    let request = http::Request::post(uri).header("content-type", media_type).body(body).ok()?;
    let identity = Identity::new(&1).http_request(&request);
    match NewRecord::new("pay", &Options::default(), identity, &Limits::DEFAULT) {
        Ok(record) => Some(record.unwrap().fingerprint.unwrap()),
        Err(cause) => {
            assert_eq!(cause.kind, ErrorKind::TooDeep);
            None
        }
    }
}
