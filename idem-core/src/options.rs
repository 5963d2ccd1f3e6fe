//! What an operation may be told.

use std::time::Duration;

/// A transaction's isolation level. SQLite is always serializable.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isolation {
    /// `READ COMMITTED`
    ReadCommitted,
    /// `REPEATABLE READ`
    RepeatableRead,
    /// `SERIALIZABLE`
    Serializable,
}

/// The level's name in SQL.
pub const fn isolation_sql(isolation: Isolation) -> &'static str {
    match isolation {
        Isolation::ReadCommitted => "READ COMMITTED",
        Isolation::RepeatableRead => "REPEATABLE READ",
        Isolation::Serializable => "SERIALIZABLE",
    }
}

/// What becomes of a call whose body returns an error.
///
/// `Store` and `Commit` are for final refusals, as every retry gets the same error. idem cannot see inside
/// your error type: answer `Release` for timeouts, deadlocks and whatever else may pass.
///
/// ```
/// # use idem_core as idem_diesel;
/// use idem_diesel::OnError;
///
/// enum PayError {
///     Declined,
///     ProviderAway,
/// }
///
/// // For `on_error = is_final`.
/// fn is_final(error: &PayError) -> OnError {
///     match error {
///         PayError::Declined => OnError::Commit,
///         PayError::ProviderAway => OnError::Release,
///     }
/// }
/// # assert_eq!(is_final(&PayError::Declined), OnError::Commit);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnError {
    /// Roll back, and free the key.
    Release,
    /// Undo the body's writes, store the error, and replay it.
    Store,
    /// Keep the body's writes too, such as a declined payment that is on record.
    Commit,
}

/// An operation's options, apart from those that depend on its result type.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// How long a record lives; `None` is for ever.
    pub ttl: Option<Duration>,
    /// How long a duplicate waits for a running call.
    pub wait: Duration,
    /// How long an async call may take, from asking for a connection to the end of its body.
    pub timeout: Option<Duration>,
    /// `None` leaves the connection's level.
    pub isolation: Option<Isolation>,
    /// Whether the record holds the canonical request.
    pub store_request: bool,
    /// Whether a call without a key runs.
    pub allow_missing_key: bool,
    /// Whether the body is made of steps.
    pub has_steps: bool,
    /// How long one step may take before another executor takes the run over; `None` is the default.
    pub lease: Option<Duration>,
    /// How long another system remembers the key of a `call`; `None` is the default.
    pub downstream_ttl: Option<Duration>,
}
