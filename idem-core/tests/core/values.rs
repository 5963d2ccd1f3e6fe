//! Responses on their way into a record and out of it.

use std::collections::BTreeMap;
use std::sync::mpsc;

use idem_core::Identity;
use idem_core::call;
use idem_core::canonical::RawBody;
use idem_core::cause::ErrorKind;
use idem_core::limits::Limits;
use idem_core::outcome::{self, Outcome, Storable, replay};

fn store<T: Storable>(value: T) -> Result<(T, Vec<u8>), idem_core::cause::Cause> {
    outcome::store(value, Limits::DEFAULT.max_stored_bytes)
}

#[test]
fn an_outcome_is_stored_as_its_value() {
    assert_eq!(store(Outcome::Replayed(7)).unwrap(), (Outcome::Executed(7), b"7".into()));
    assert_eq!(store(7).unwrap(), (7, b"7".into()));
    assert_eq!(replay(b"7"), Ok(Outcome::Replayed(7)));
    assert_eq!([Outcome::Replayed(7), 7.into()].map(|outcome| outcome.is_replay()), [true, false]);
}

#[test]
fn the_first_caller_sees_what_a_replay_will() {
    assert_eq!(store(Some(None::<u8>)).unwrap().0, None);
    let float = 0.1 + 0.2_f64;
    assert_eq!(replay::<f64>(&store(float).unwrap().1).unwrap().to_bits(), float.to_bits());
}

#[test]
fn what_does_not_read_back_is_refused() {
    assert_eq!(store(f64::NAN).unwrap_err().kind, ErrorKind::ResponseUnreadable);
    assert_eq!(store(BTreeMap::from([((1, 2), 3)])).unwrap_err().kind, ErrorKind::ResponseUnreadable);
}

#[test]
fn a_response_may_reach_the_limit_and_not_pass_it() {
    let of =
        |bytes: usize| store("a".repeat(bytes - 2)).map(|(_, json)| json.len()).map_err(|cause| cause.kind);
    assert_eq!(of(4 << 20), Ok(4 << 20));
    assert_eq!(of((4 << 20) + 1), Err(ErrorKind::ResponseTooLarge));
}

#[test]
fn no_error_or_debug_text_quotes_a_payload() {
    let cause = replay::<u8>(br#""4242""#).unwrap_err();
    assert_eq!(cause.kind, ErrorKind::RecordUndecodable);
    let texts = format!("{cause} {:?} {:?}", Identity::new("4242").argument("4242"), RawBody::new(b"4242"));
    assert!(!texts.contains("4242"), "{texts}");
}

#[test]
fn hooks_are_taken_once_and_in_order() {
    let (call, (sender, ran)) = (call::without_key().unwrap(), mpsc::channel());
    for hook in [1, 2] {
        let sender = sender.clone();
        call.after_commit(move || sender.send(hook).unwrap());
    }
    call::take_hooks(&call).into_iter().chain(call::take_hooks(&call)).for_each(|hook| hook());
    assert_eq!(ran.try_iter().collect::<Vec<_>>(), [1, 2]);
}

#[test]
fn a_keyless_call_has_downstream_keys_of_its_own() {
    let [one, other] = [(); 2].map(|()| call::without_key().unwrap());
    assert_eq!(one.downstream_key("a"), one.downstream_key("a"));
    assert_ne!(one.downstream_key("a"), other.downstream_key("a"));
}
