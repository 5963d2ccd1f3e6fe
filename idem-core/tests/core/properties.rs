//! Equal values give equal text, and different values different text.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use idem_core::canonical::{RawBody, text};
use proptest::collection::{btree_map, btree_set, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::Serialize;

/// Every part of serde's data model. Within one type, the form equates no two values.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum Value {
    Unit,
    Int(i128),
    Text(String),
    #[allow(clippy::option_option)]
    Maybe(Option<Option<Box<Value>>>),
    List(Vec<Value>),
    Pair(String, String),
    Set(BTreeSet<Value>),
    Map(BTreeMap<Value, Option<Value>>),
    Struct {
        a: Option<Box<Value>>,
        b: Option<String>,
    },
}

/// Few and confusable, so that near misses are common.
fn string() -> impl Strategy<Value = String> {
    r#"(["\\,:\n\[\]a]|null|u000a){0,3}"#
}

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Unit),
        (-1..2_i128).prop_map(Value::Int),
        string().prop_map(Value::Text),
        (string(), string()).prop_map(|(a, b)| Value::Pair(a, b)),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        let boxed = || proptest::option::of(inner.clone().prop_map(Box::new));
        prop_oneof![
            proptest::option::of(boxed()).prop_map(Value::Maybe),
            vec(inner.clone(), 0..3).prop_map(Value::List),
            btree_set(inner.clone(), 0..3).prop_map(Value::Set),
            btree_map(inner.clone(), proptest::option::of(inner.clone()), 0..3).prop_map(Value::Map),
            (boxed(), proptest::option::of(string())).prop_map(|(a, b)| Value::Struct { a, b }),
        ]
    })
}

fn json() -> impl Strategy<Value = serde_json::Value> {
    use serde_json::Value as Json;
    let leaf = prop_oneof![
        Just(Json::Null),
        any::<bool>().prop_map(Json::from),
        any::<i64>().prop_map(Json::from),
        (-1_000_000..1_000_000, -30..30)
            .prop_map(|(digits, power)| format!("{digits}e{power}").parse().unwrap()),
        ".{0,4}".prop_map(Json::from),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Json::from),
            vec((string(), inner), 0..3).prop_map(Json::from_iter)
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn different_values_give_different_text(values in vec(value(), 40)) {
        let values = BTreeSet::from_iter(values);
        let texts: HashSet<_> = values.iter().map(|value| text(value).unwrap()).collect();
        prop_assert_eq!(texts.len(), values.len());
    }

    #[test]
    fn a_hashers_order_leaves_no_trace(map in btree_map(string(), btree_set(any::<i16>(), 0..9), 0..20)) {
        let hashed: HashMap<_, HashSet<_>> = map.iter().map(|(key, set)| (key, set.iter().collect())).collect();
        prop_assert_eq!(text(&hashed), text(&map));
    }

    #[test]
    fn a_float_reads_back_exactly(float in any::<f64>()) {
        prop_assert_eq!(text(&float).unwrap().parse(), Ok(float));
    }

    #[test]
    fn a_string_is_json_for_itself(string in "(?s).{0,20}|[\0-\x7f]{0,20}") {
        prop_assert_eq!(serde_json::from_str::<String>(&text(&string).unwrap()).unwrap(), string);
    }

    #[test]
    fn raw_json_equals_parsed_json_however_it_is_spaced(json in json()) {
        for spelt in [format!("{json}"), format!("\n{json:#}\t")] {
            prop_assert_eq!(text(&RawBody::new(spelt.as_bytes())), text(&json));
        }
    }
}
