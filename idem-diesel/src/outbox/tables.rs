//! The outbox's tables, and the statements on them.
//!
//! A *lane* is the messages of one key, or one message without a key. `idem_outbox` has the messages as they were sent.
//! Those of a lane that cannot go on move to `idem_held`, so that relays need not read past them again and again. A
//! lane's held messages come before all its others. `idem_leases` says which lanes each relay is sending. `idem_queues` has
//! the destinations that fail, or for which held lanes wait. The one row of `idem_relay` has what else relays share.

use crate::driver::fragment::Among;
use crate::keys::schema::Definition;
use crate::keys::sql_file::SqlFile;

pub(super) const SHARED: SqlFile = SqlFile::parse(include_str!("shared.sql"));
pub(super) const RELAYS: SqlFile = SqlFile::parse(include_str!("relays.sql"));
pub(super) const POSTGRES: SqlFile = SqlFile::parse(include_str!("postgres.sql"));

pub(crate) const ALL: &[Definition] = &[
    OUTBOX,
    HELD,
    LEASES,
    Definition { name: "idem_queues", ..LEASES },
    Definition { name: "idem_relay", ..LEASES },
];

const OUTBOX: Definition = Definition {
    name: "idem_outbox",
    files: [sql::SQLITE, sql::POSTGRES, sql::MYSQL],
    count_with_other_secrets: Some(SHARED.get("count_sent_with_other_secrets")),
};
const HELD: Definition = Definition {
    name: "idem_held",
    count_with_other_secrets: Some(SHARED.get("count_held_with_other_secrets")),
    ..OUTBOX
};
const LEASES: Definition = Definition { name: "idem_leases", count_with_other_secrets: None, ..OUTBOX };

/// The DDL of the tables, for your own migrations.
pub mod sql {
    /// For PostgreSQL.
    #[doc = concat!("```sql\n", include_str!("../../sql/outbox/postgres.sql"), "```")]
    pub const POSTGRES: &str = include_str!("../../sql/outbox/postgres.sql");

    /// For MySQL and MariaDB.
    #[doc = concat!("```sql\n", include_str!("../../sql/outbox/mysql.sql"), "```")]
    pub const MYSQL: &str = include_str!("../../sql/outbox/mysql.sql");

    /// For SQLite.
    #[doc = concat!("```sql\n", include_str!("../../sql/outbox/sqlite.sql"), "```")]
    pub const SQLITE: &str = include_str!("../../sql/outbox/sqlite.sql");
}

/// Splits positions into sorted groups, one for each statement. Many consecutive positions become a range, which a server
/// plans much faster than a list.
///
/// InnoDB also locks the row after a range, which an open transaction may have inserted. So a range leaves out the last of
/// its consecutive positions.
pub(super) fn groups(positions: &[i64]) -> Vec<Among> {
    const MIN_RANGE: usize = 32;
    // MariaDB turns a list of 1,000 into a subquery, which may scan the table.
    const MAX_LIST: usize = 500;

    let mut sorted = positions.to_vec();
    let mut groups = Vec::new();
    let mut list = Vec::new();
    sorted.sort_unstable();
    for stretch in sorted.chunk_by(|a, b| a + 1 == *b) {
        let (range, rest) = stretch.split_at(if stretch.len() > MIN_RANGE { stretch.len() - 1 } else { 0 });
        if let [first, .., last] = *range {
            groups.extend(
                list.chunks(MAX_LIST).map(|list| Among::List(list.into())).chain([Among::Range(first, last)]),
            );
            list.clear();
        }
        list.extend(rest);
    }
    groups.extend(list.chunks(MAX_LIST).map(|list| Among::List(list.into())));
    groups
}

/// Like `groups`, with each group's items.
pub(super) fn grouped<T>(items: &[T], position: impl Fn(&T) -> i64) -> Vec<(Among, Vec<&T>)> {
    let mut sorted: Vec<_> = items.iter().collect();
    sorted.sort_by_key(|item| position(item));
    sorted.dedup_by_key(|item| position(item));
    let mut sorted = sorted.into_iter().peekable();
    let with_items = |group: Among| {
        let last = match &group {
            Among::Range(_, last) => Some(*last),
            Among::List(list) => list.last().copied(),
        };
        (group, std::iter::from_fn(|| sorted.next_if(|item| Some(position(item)) <= last)).collect())
    };
    groups(&items.iter().map(&position).collect::<Vec<_>>()).into_iter().map(with_items).collect()
}

pub(super) fn count(number: usize) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::Among::{List, Range};

    #[test]
    fn a_range_has_no_gap_and_leaves_its_last_position_to_a_list() {
        let positions: Vec<_> = [200, 2, 1].into_iter().chain(10..=100).collect();
        assert_eq!(super::groups(&positions), [List(vec![1, 2]), Range(10, 99), List(vec![100, 200])]);
    }
}
