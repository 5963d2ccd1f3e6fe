//! The canonical text of an HTTP request. Records in users' tables depend on every vector here, so none may change.

use idem_core::limits::Limits;
use idem_core::new_record::NewRecord;
use idem_core::options::Options;
use idem_core::{ErrorKind, Identity};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const FORM: &str = "application/x-www-form-urlencoded";
/// Of `abc`.
const DIGEST: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

fn stored(
    identity: Identity,
    target: &str,
    content_type: &str,
    body: &[u8],
) -> Result<Option<String>, ErrorKind> {
    let request = http::Request::post(target).header("content-type", content_type).body(body).unwrap();
    let options = Options { store_request: true, ..Options::default() };
    let record = NewRecord::new("pay", &options, identity.http_request(&request), &Limits::DEFAULT);
    record.map(|record| record.unwrap().request).map_err(|cause| cause.kind)
}

fn body(content_type: &str, body: impl AsRef<[u8]>) -> String {
    let text = stored(Identity::new("k"), "/", content_type, body.as_ref()).unwrap().unwrap();
    text.strip_prefix(r#"{"body":"#)
        .unwrap()
        .strip_suffix(r#","method":"POST","path":[""],"query":[]}"#)
        .unwrap()
        .into()
}

#[test]
fn the_method_the_path_and_the_query_are_pinned() {
    let text = stored(Identity::new("k"), "https://shop.test/a%2Fb/%63+/?z=1&a=%ff&z=0&b+c", FORM, b"");
    let pinned =
        r#"{"method":"POST","path":["a/b","c+",""],"query":[["a",x"ff"],["b c",""],["z","1"],["z","0"]]}"#;
    assert_eq!(text.unwrap().unwrap(), pinned);
}

#[test]
fn each_kind_of_body_is_pinned() {
    assert_eq!(body("application/json", r#"{"b": 1.50, "a": null}"#), r#"{"json":{"a":null,"b":1.5e0}}"#);
    assert_eq!(body("application/merge-patch+json", "[ ]"), r#"{"json":[]}"#);
    assert_eq!(body(FORM, "b=1=2&a=%C3%A9"), r#"{"form":[["a","é"],["b","1=2"]]}"#);
    for content_type in ["text/plain", "application/json", "multipart/form-data; boundary=x", "", "no type"] {
        assert_eq!(body(content_type, "abc"), format!(r#"{{"sha256":"{DIGEST}"}}"#));
    }
    let upload = "--x\r\nContent-Disposition: form-data; name=\"z\"; filename=\"f\"\r\nContent-Type: Text/Plain; a=b\r\n\
                  Content-Length: 3\r\n\r\nabc\r\n--x\r\nContent-Disposition: form-data; name=a\r\n\r\nabc\r\n--x--\r\n";
    assert_eq!(
        body("multipart/form-data; boundary=x", upload),
        format!(
            r#"{{"parts":[["a",null,[],"{DIGEST}"],["z","f",[["content-type","text/plain;a=b"]],"{DIGEST}"]]}}"#
        )
    );
}

#[test]
fn what_the_application_adds_is_pinned() {
    let text = |identity| stored(identity, "/", FORM, b"").unwrap();
    let with = |added| Some(format!(r#"{{"method":"POST","path":[""],"query":[],"request":{added}}}"#));
    assert_eq!(text(Identity::new("k").request("v2")), with(r#""v2""#));
    assert_eq!(text(Identity::new("k").argument(&7)), with("[7]"));
    assert_eq!(text(Identity::new("k").request(&())), None);
}

#[test]
fn a_file_name_that_the_parser_cannot_read_still_counts() {
    let upload = |name| {
        format!("--x\r\nContent-Disposition: form-data; name=a; filename*=UTF-8''{name}\r\n\r\n\r\n--x--")
    };
    let [first, other] =
        ["%C3%A9", "%C3%A8"].map(|name| body("multipart/form-data; boundary=x", upload(name)));
    assert!(first.starts_with(r#"{"parts""#) && first != other, "{first}");
}

fn upload(disposition: &str, before: &str, after: &str) -> String {
    body(
        "multipart/form-data; boundary=x",
        format!("{before}--x\r\n{disposition}\r\n\r\nabc\r\n--x--{after}"),
    )
}

#[test]
fn a_part_counts_the_same_however_it_is_spelt() {
    let pinned = format!(r#"{{"parts":[["a","b;\\\"=",[],"{DIGEST}"]]}}"#);
    for disposition in [
        r#"Content-Disposition: form-data; name="a"; filename="b;\"=""#,
        r#"content-disposition:Form-Data;FileName = "b;\"=" ;name=a ;"#,
    ] {
        for (before, after) in [("", ""), ("A preamble.\r\n", " \r\nAn epilogue.")] {
            assert_eq!(upload(disposition, before, after), pinned);
        }
    }
}

#[test]
fn a_disposition_that_says_more_than_the_names_counts() {
    for more in ["attachment; name=a", "form-data; name=a; name=b", "form-data; name=a; size=3"] {
        let pinned = format!(r#"{{"parts":[["a",null,[["content-disposition","{more}"]],"{DIGEST}"]]}}"#);
        assert_eq!(upload(&format!("Content-Disposition: {more}"), "", ""), pinned);
    }
}

#[test]
fn a_multipart_body_that_parsers_may_read_differently_counts_by_its_bytes() {
    for (head, before, after) in [
        ("A: b", "in a line", ""),
        ("A: b", "", "in a line"),
        ("A: b\r\n\r\n\r\n--xy\r\nA: b", "", ""),
        ("A: b\r\n folded: c", "", ""),
        ("no colon", "", ""),
        (r#"Content-Disposition: form-data; name="open"#, "", ""),
        (r#"Content-Disposition: form-data; name="a"b"#, "", ""),
    ] {
        assert!(upload(head, before, after).starts_with(r#"{"sha256""#), "{head:?} {before:?} {after:?}");
    }
}

#[test]
fn a_part_without_headers_still_counts() {
    let mixed = |content| format!("--x\r\n\r\n{content}\r\n--x\r\nContent-Type: a/b\r\n\r\nlast\r\n--x--");
    let [first, other] = ["a", "b"].map(|content| body("multipart/mixed; boundary=x", mixed(content)));
    assert_ne!(first, other);
}

#[test]
fn a_body_may_be_as_deep_as_any_other_input() {
    let nested = |levels| ["[".repeat(levels), "]".repeat(levels)].concat();
    let result =
        |levels| stored(Identity::new("k"), "/", "application/json", nested(levels).as_bytes()).map(drop);
    assert_eq!([result(128), result(129)], [Ok(()), Err(ErrorKind::TooDeep)]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 256, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn forms_are_equal_exactly_if_each_name_has_the_same_values(forms in [(); 2].map(|()| vec((0..2_u8, 254..=255_u8), 1..4))) {
        let text = |form: &[(u8, u8)]| body(FORM, form.iter().map(|(name, value)| format!("{name}=%{value:x}")).collect::<Vec<_>>().join("&"));
        let values = |form: &[(u8, u8)]| [0, 1].map(|name| form.iter().filter(|pair| pair.0 == name).copied().collect::<Vec<_>>());
        prop_assert_eq!(text(&forms[0]) == text(&forms[1]), values(&forms[0]) == values(&forms[1]));
    }

    #[test]
    fn any_multipart_body_has_a_text(pieces in vec(prop::sample::select(&["--x", "--", "\r\n", "a: b", "Content-Disposition: ", "name=", "\"", ";", "é"]), 1..24)) {
        let text = body("multipart/mixed; boundary=x", pieces.concat());
        let is_known = text.starts_with(r#"{"parts":"#) || text.starts_with(r#"{"sha256":"#);
        prop_assert!(is_known);
    }
}
