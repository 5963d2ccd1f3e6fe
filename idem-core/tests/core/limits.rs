//! What is refused before any body runs.

use std::collections::BTreeMap;
use std::time::Duration;

use idem_core::Identity;
use idem_core::canonical::{self, RawBody};
use idem_core::cause::ErrorKind::{self, *};
use idem_core::limits::Limits;
use idem_core::new_record::NewRecord;
use idem_core::options::Options;
use serde::{Serialize, Serializer};

fn refusal(name: &str, options: &Options, identity: Identity) -> Option<ErrorKind> {
    NewRecord::new(name, options, identity, &Limits::DEFAULT).err().map(|cause| cause.kind)
}

/// How a value fares as a key, and as a scope.
fn as_key_and_scope(value: impl Serialize) -> (Option<ErrorKind>, Option<ErrorKind>) {
    let refusal = |identity| refusal("pay", &Options::default(), identity);
    (refusal(Identity::new(&value)), refusal(Identity::new("k").scope(&value)))
}

#[test]
fn an_empty_part_is_refused_at_any_depth() {
    #[derive(Serialize)]
    struct Hidden {
        id: u8,
        #[serde(skip_serializing_if = "Option::is_none")]
        part: Option<u8>,
    }
    for verdict in [
        as_key_and_scope(""),
        as_key_and_scope(Some("")),
        as_key_and_scope(Some(None::<u8>)),
        as_key_and_scope([0_u8; 0]),
        as_key_and_scope(RawBody::new(b"")),
        as_key_and_scope((1, "")),
        as_key_and_scope((1, None::<u8>)),
        as_key_and_scope((1, ())),
        as_key_and_scope((1, (2, Vec::<u8>::new()))),
        as_key_and_scope(Ok::<_, u8>("")),
        as_key_and_scope(BTreeMap::from([("", 1)])),
        as_key_and_scope(Hidden { id: 1, part: None }),
    ] {
        assert_eq!(verdict, (Some(EmptyKey), Some(EmptyScope)));
    }
    assert_eq!(as_key_and_scope(None::<u8>), (Some(MissingKey), Some(EmptyScope)));
    assert_eq!(as_key_and_scope(()), (Some(EmptyKey), None));
    assert_eq!(as_key_and_scope((0, false, " ", Ok::<_, u8>(0))), (None, None));
    assert_eq!(as_key_and_scope(RawBody::new(b"[0, true, false]")), (None, None));
}

#[test]
fn a_json_null_is_not_everyones_scope_and_is_compared_as_a_request() {
    let claims = serde_json::json!({});
    for verdict in [as_key_and_scope(&claims["sub"]), as_key_and_scope(RawBody::new(b"null"))] {
        assert_eq!(verdict, (Some(EmptyKey), Some(EmptyScope)));
    }
    assert_eq!(canonical::scope(&&()), Ok("null".into()));

    for request in [canonical::request(&claims["body"]), canonical::request(&RawBody::new(b"null"))] {
        assert_eq!(request, Ok(Some("null".into())));
    }
    assert_eq!(canonical::request(&&()), Ok(None));
}

#[test]
fn only_a_missing_key_may_run_without_a_record() {
    let options = Options { allow_missing_key: true, ..Options::default() };
    assert!(NewRecord::new("pay", &options, Identity::new(&None::<u8>), &Limits::DEFAULT).unwrap().is_none());
    assert_eq!(refusal("pay", &options, Identity::new("")), Some(EmptyKey));
    assert_eq!(refusal("pay", &options, Identity::new(&None::<u8>).scope("")), Some(EmptyScope));
}

#[test]
fn floats_identify_nothing() {
    for verdict in
        [as_key_and_scope(1.0), as_key_and_scope((1, 1.0_f32)), as_key_and_scope(RawBody::new(b"[1.0]"))]
    {
        assert_eq!(verdict, (Some(FloatInKey), Some(FloatInScope)));
    }
}

#[test]
fn lengths_count_the_canonical_text() {
    assert_eq!(as_key_and_scope("a".repeat(253)), (None, None));
    assert_eq!(as_key_and_scope("a".repeat(254)), (None, Some(ScopeTooLong)));
    assert_eq!(as_key_and_scope("a".repeat(1022)).0, None);
    assert_eq!(as_key_and_scope("a".repeat(1023)).0, Some(KeyTooLong));
    assert_eq!(as_key_and_scope("\"".repeat(512)).0, Some(KeyTooLong));
    assert_eq!(as_key_and_scope(RawBody::new(&[0; 510])).0, None);
    assert_eq!(as_key_and_scope(RawBody::new(&[0; 511])).0, Some(KeyTooLong));
    assert_eq!(as_key_and_scope(RawBody::new(&[0; 126])).1, None);
}

#[test]
fn an_endless_key_is_refused() {
    struct Endless;

    impl Serialize for Endless {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_seq(std::iter::repeat(1))
        }
    }
    assert_eq!(as_key_and_scope(Endless), (Some(KeyTooLong), Some(ScopeTooLong)));
}

#[test]
fn nesting_ends_at_128_levels() {
    #[derive(Serialize)]
    struct Chain(Option<Box<Chain>>);

    let nested = |levels| (0..levels).fold(serde_json::json!(1), |inner, _| serde_json::json!([inner]));
    assert!(canonical::text(&nested(128)).is_ok());
    assert_eq!(canonical::text(&nested(129)), Err(TooDeep));
    assert_eq!(canonical::key(&nested(129)), Err(TooDeep));
    assert_eq!(canonical::text(&RawBody::new(nested(129).to_string().as_bytes())), Err(TooDeep));

    let chain = |links| (0..links).fold(Chain(None), |inner, _| Chain(Some(Box::new(inner))));
    assert!(canonical::text(&chain(255)).is_ok());
    assert_eq!(canonical::text(&chain(256)), Err(TooDeep));
    // Siblings add no depth.
    assert!(canonical::text(&vec![Some([1]); 1000]).is_ok());
}

#[test]
fn a_failing_serializer_shows_no_payload() {
    struct Failing;

    impl Serialize for Failing {
        fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            Err(serde::ser::Error::custom("4242"))
        }
    }
    let cause =
        NewRecord::new("pay", &Options::default(), Identity::new("k").argument(&Failing), &Limits::DEFAULT)
            .unwrap_err();
    assert_eq!((cause.kind, cause.detail), (Unserializable, None));
}

#[test]
fn names_and_ttls_have_bounds() {
    let named = |name: &str| refusal(name, &Options::default(), Identity::new("k"));
    assert_eq!(named(&"a".repeat(255)), None);
    for name in ["", "a\0", &"a".repeat(256)] {
        assert_eq!(named(name), Some(InvalidName));
    }

    let living = |ttl| refusal("pay", &Options { ttl: Some(ttl), ..Options::default() }, Identity::new("k"));
    let (least, most, tick) =
        (Duration::from_millis(1), Duration::from_secs(31_557_600_000), Duration::from_nanos(1));
    assert_eq!([least, most].map(living), [None; 2]);
    assert_eq!([least.saturating_sub(tick), most + tick, Duration::MAX].map(living), [Some(InvalidTtl); 3]);
}

#[test]
fn only_a_stored_request_has_a_size_limit() {
    let request = |bytes: usize| Identity::new("k").request(&"a".repeat(bytes - 2));
    let storing = Options { store_request: true, ..Options::default() };
    assert_eq!(refusal("pay", &storing, request(4 << 20)), None);
    assert_eq!(refusal("pay", &storing, request((4 << 20) + 1)), Some(RequestTooLarge));
    assert_eq!(
        NewRecord::new("pay", &Options::default(), request(5 << 20), &Limits::DEFAULT)
            .unwrap()
            .unwrap()
            .request,
        None
    );
}

#[test]
fn a_raw_body_is_read_once_however_deep_it_is() {
    let body = ["[".repeat(1 << 20), "]".repeat(1 << 20)].concat();
    let work = allocation_counter::measure(|| {
        assert_eq!(canonical::text(&RawBody::new(body.as_bytes())), Err(TooDeep));
    });
    // Each pass over the body needs a stack of up to its size.
    assert!(work.bytes_total < 4 * body.len() as u64, "{} bytes allocated", work.bytes_total);
}

#[test]
fn a_raw_member_that_is_not_written_may_be_too_deep() {
    let deep = ["[".repeat(200), "]".repeat(200)].concat();
    let text = |json: &str| canonical::text(&RawBody::new(json.as_bytes()));
    assert_eq!(text(&format!(r#"{{"a": {deep}, "a": 1}}"#)), Ok(r#"{"a":1}"#.into()));
    let verbatim = format!(r#"{{"b": {deep}, "\ud800": 1}}"#);
    assert_eq!(text(&format!("[ {verbatim} ]")), Ok(format!("[{verbatim}]")));
}
