//! Holds a history against what the database has committed.

use std::collections::{BTreeMap, BTreeSet};

use crate::history::{ACCOUNTS, Answer, Entry, Failure, Transfer};

/// What the database holds. Every account opens at zero.
#[derive(Debug, Clone)]
pub struct Books {
    /// The key and the call of each row.
    pub transfers: Vec<(i64, i64)>,
    pub balances: Vec<i64>,
    pub records: usize,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    /// The key has several rows.
    Doubled(i64),
    /// A call reported success, and the key has no row.
    Lost(i64),
    /// A call reported success with an answer that is not the committed one.
    Diverged(i64),
    /// The call that committed said that it had not.
    Disowned(i64),
    /// No call with the key ever succeeded, though it was retried with all faults over.
    Stuck(i64),
    Balances,
    /// There is a record without its effect, or the reverse.
    Records,
}

pub fn check(history: &[Entry], books: &Books) -> BTreeSet<Violation> {
    let mut violations = BTreeSet::new();
    let (mut committed, mut balances) =
        (BTreeMap::new(), (0..ACCOUNTS).map(|id| (id, 0)).collect::<BTreeMap<_, _>>());
    for &(key, call) in &books.transfers {
        if committed.insert(key, call).is_some() {
            violations.insert(Violation::Doubled(key));
            continue;
        }
        let Transfer { payer, payee, cents } = Transfer::of(key);
        balances.entry(payer).and_modify(|balance| *balance -= cents);
        balances.entry(payee).and_modify(|balance| *balance += cents);
    }
    violations.extend((!balances.values().eq(&books.balances)).then_some(Violation::Balances));
    violations.extend((books.records != committed.len()).then_some(Violation::Records));

    let succeeded: BTreeSet<_> =
        history.iter().filter_map(|entry| entry.answer.value().map(|_| entry.key)).collect();
    for &Entry { key, call, ref answer } in history {
        let winner = committed.get(&key).copied();
        violations.extend(match answer.value() {
            Some(_) if winner.is_none() => Some(Violation::Lost(key)),
            Some(value) if winner != Some(value) => Some(Violation::Diverged(key)),
            Some(value) if (value == call) != matches!(answer, Answer::Executed(_)) => {
                Some(Violation::Diverged(key))
            }
            None if winner == Some(call) && !answer.is_unknown() => Some(Violation::Disowned(key)),
            None if !succeeded.contains(&key) => Some(Violation::Stuck(key)),
            _ => None,
        });
    }
    violations
}

pub fn names_each_violation() {
    use Answer::{Executed, Replayed, Silence};
    use Violation::{Balances, Disowned, Diverged, Doubled, Lost, Records, Stuck};

    let Transfer { payer, payee, cents } = Transfer::of(7);
    let balances =
        (0..ACCOUNTS).map(|id| cents * (i64::from(id == payee) - i64::from(id == payer))).collect();
    let right = Books { transfers: vec![(7, 1)], balances, records: 1 };
    let empty = Books { transfers: vec![], balances: right.balances.iter().map(|_| 0).collect(), records: 0 };
    let busy = Answer::Failed(Failure { kind: "Busy".into(), is_final: false, text: String::new() });

    for (answers, books, expected) in [
        ([Executed(1), Replayed(1)], right.clone(), None),
        ([Silence, Replayed(1)], right.clone(), None),
        (
            [Silence, Executed(2)],
            Books { transfers: vec![(7, 1), (7, 2)], ..right.clone() },
            Some(Doubled(7)),
        ),
        ([Executed(1), Replayed(1)], empty.clone(), Some(Lost(7))),
        ([Executed(1), Replayed(9)], right.clone(), Some(Diverged(7))),
        ([Executed(1), Executed(1)], right.clone(), Some(Diverged(7))),
        ([busy.clone(), Replayed(1)], right.clone(), Some(Disowned(7))),
        ([Silence, busy], empty.clone(), Some(Stuck(7))),
        ([Executed(1), Replayed(1)], Books { balances: empty.balances, ..right.clone() }, Some(Balances)),
        ([Executed(1), Replayed(1)], Books { records: 2, ..right }, Some(Records)),
    ] {
        let history: Vec<_> =
            answers.into_iter().zip(1..).map(|(answer, call)| Entry { key: 7, call, answer }).collect();
        assert_eq!(check(&history, &books), expected.into_iter().collect(), "{history:?}");
    }
}
