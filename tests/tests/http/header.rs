//! The `Idempotency-Key` header, as clients send it.

use crate::service::Service;

cases! {
    a_key_is_the_same_bare_quoted_or_spaced,
    a_bad_header_is_a_400_that_names_its_cause,
    a_keys_text_stays_text,
    an_optional_key_may_be_missing_but_not_bad,
    idems_own_answers_take_the_applications_format,
}

fn a_key_is_the_same_bare_quoted_or_spaced(service: &Service) {
    assert_eq!(service.post("/pay").key("abc").send().gist(), "201");
    for line in ["Idempotency-Key: \"abc\"", "idempotency-key: \t abc ", "IDEMPOTENCY-KEY:abc"] {
        assert_eq!(service.post("/pay").line(line).send().gist(), "201 replayed", "{line}");
    }
    assert_eq!(service.post("/pay").key("ABC").send().gist(), "201");
}

fn a_bad_header_is_a_400_that_names_its_cause(service: &Service) {
    let post = || service.post("/pay");
    for (request, code) in [
        (post(), "key_missing"),
        (post().key(""), "key_empty"),
        (post().key("\"\""), "key_empty"),
        (post().key("a").key("a"), "key_repeated"),
        (post().key("a, b"), "key_repeated"),
        (post().key("\"a"), "key_malformed"),
        (post().key("a\"b"), "key_malformed"),
        (post().key("schlüssel"), "key_malformed"),
        (post().key([0xff]), "key_malformed"),
        (post().key("a".repeat(256)), "key_too_long"),
    ] {
        assert_eq!(request.send().gist(), format!("400 {code}"));
    }
    assert_eq!(service.tally(), (0, 0, 0));
    assert_eq!(post().key("a".repeat(255)).send().gist(), "201");
}

fn a_keys_text_stays_text(service: &Service) {
    let request = service.post("/pay").key(r"'); DROP TABLE effects; -- $1 \ %s");
    assert_eq!([request.send().gist(), request.send().gist()], ["201", "201 replayed"]);
    assert_eq!(service.tally(), (1, 1, 1));
}

fn an_optional_key_may_be_missing_but_not_bad(service: &Service) {
    let post = || service.post("/optional");
    let gists = [post(), post(), post().key("k"), post().key("k"), post().key(""), post().key("\"")];
    let gists = gists.map(|request| request.send().gist());
    assert_eq!(gists, ["201", "201", "201", "201 replayed", "400 key_empty", "400 key_malformed"]);
    assert_eq!(service.tally(), (3, 3, 1));
}

fn idems_own_answers_take_the_applications_format(service: &Service) {
    let secret = service.post("/secret").key("k");
    assert!(secret.send().header("x-format").is_empty());
    assert_eq!(secret.send().header("x-format"), ["own"]);
    assert_eq!(service.post("/secret").send().header("x-format"), ["own"]);
}
