//! The few phrases that each database spells its own way, so that one statement can serve them all.

use crate::backend::MYSQL_BEGIN;

pub(super) struct Dialect {
    pub(super) quote: &'static str,
    /// Whether `$select` puts the echo before a query's own columns. `Transaction::check_answers_match` explains it.
    pub(super) has_echo: bool,
    /// `$now`: microseconds since 1970.
    now: &'static str,
    /// `$timestamp`: the same moment, as the table of keys stores it.
    timestamp: &'static str,
    /// `$for_update`
    for_update: &'static str,
    /// `$skip_locked`, which follows that.
    skip_locked: &'static str,
    /// `$by_primary_key`, which keeps a statement from scanning, and so from waiting for, rows that are not its own.
    ///
    /// On MySQL and MariaDB, a `DELETE` takes it only if its table is also named before `FROM`. And they still scan unless
    /// the statement reads a column outside the key. Both additions stand in `/*! */`, which the others skip.
    by_primary_key: &'static str,
    /// `$unless_conflict`, which ends an `INSERT`. MySQL has `IGNORE` at its start instead.
    unless_conflict: &'static str,
    /// `$opaque`, which starts an expression in brackets. PostgreSQL then cannot plan by its value, and so keeps its plan.
    opaque: &'static str,
    /// `$marker`: the assignments that turn a record into the marker of a deleted one.
    marker: &'static str,
}

/// A marker lasts 61 days. `PayPal`, which remembers a key longest, does so for 45.
macro_rules! marker_until {
    ($expiry:literal) => {
        concat!(
            "version = 1, kind = 'deleted', fingerprint = NULL, response = NULL, request = NULL, expires_at = ",
            $expiry
        )
    };
}

impl Dialect {
    pub(super) const POSTGRES: Self = Self {
        quote: "\"",
        has_echo: false,
        now: "(date_part('epoch', statement_timestamp()) * 1000000)::int8",
        timestamp: "statement_timestamp()",
        for_update: "FOR UPDATE",
        skip_locked: "SKIP LOCKED",
        by_primary_key: "",
        unless_conflict: "ON CONFLICT DO NOTHING",
        opaque: "SELECT",
        marker: marker_until!("statement_timestamp() + interval '61 days'"),
    };

    pub(super) const MYSQL: Self = Self {
        quote: "`",
        has_echo: true,
        now: "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))",
        timestamp: "UTC_TIMESTAMP(6)",
        by_primary_key: "FORCE INDEX (PRIMARY)",
        unless_conflict: "",
        opaque: "",
        marker: marker_until!("UTC_TIMESTAMP(6) + INTERVAL 61 DAY"),
        ..Self::POSTGRES
    };

    /// `unixepoch` has fractions only from SQLite 3.42. A writer locks the whole database, so no row needs a lock.
    pub(super) const SQLITE: Self = {
        let now = "(CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)";
        let marker = marker_until!("strftime('%s', 'now', '+61 days') * 1000000");
        Self { now, timestamp: now, for_update: "", skip_locked: "", marker, ..Self::POSTGRES }
    };

    pub(super) fn spell(&self, name: &str) -> Option<&'static str> {
        Some(match name {
            "begin" => MYSQL_BEGIN,
            "now" => self.now,
            "timestamp" => self.timestamp,
            "for_update" => self.for_update,
            "skip_locked" => self.skip_locked,
            "by_primary_key" => self.by_primary_key,
            "unless_conflict" => self.unless_conflict,
            "opaque" => self.opaque,
            "marker" => self.marker,
            _ => return None,
        })
    }
}
