//! Every cause of an error, with the words that explain it.

use std::fmt;

/// How a call collided with another that has the same key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Conflict {
    /// The first call is still running.
    InFlight,
    /// The key was used with another request.
    Mismatch,
    /// The work is done, and its response is not replayed.
    Duplicate,
}

/// Declares each kind beside its explanation, which is also its documentation.
macro_rules! kinds {
    ($($kind:ident: $cause:literal, $remedy:literal;)*) => {
        /// The cause of an error.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorKind {
            $(#[doc = concat!("Cause: ", $cause, ". Remedy: ", $remedy, ".")] $kind,)*
        }

        /// The cause and the remedy, in words.
        pub const fn explain(kind: ErrorKind) -> (&'static str, &'static str) {
            match kind {
                $(ErrorKind::$kind => ($cause, $remedy),)*
            }
        }
    };
}

kinds! {
    InFlight: "a call with this key is still running", "retry shortly, or set `wait`";
    Mismatch: "this key was used with a different request", "send the first request again, or use a new key";
    Duplicate: "this key's work is done, and its response is not replayed", "treat the work as done";
    Reentered: "this transaction sees a running call with this key, which is usually its own",
        "give the inner call its own `name` or key, or if there is none, treat it as `UnfinishedRecord`";

    MissingKey: "the key is missing", "supply one, or set `on_missing_key = run`";
    EmptyKey: "the key or a part of it is empty, `None` or `()`", "give every part a value";
    KeyTooLong: "the key is longer than 1,024 bytes", "use a shorter key, or its hash";
    FloatInKey: "the key holds a float", "use an integer or a string";
    EmptyScope: "the scope or a part of it is empty, `None` or null",
        "give every part a value, or write `scope = ()` to share keys among all callers";
    ScopeTooLong: "the scope is longer than 255 bytes", "use the caller's id alone";
    FloatInScope: "the scope holds a float", "use an integer or a string";
    TooDeep: "the input is nested more than 128 levels deep", "flatten it, or leave it out with `skip`";
    Unserializable: "the input's `Serialize` implementation failed", "mend it, or leave the input out with `skip`";
    RequestTooLarge: "the request is too large to store",
        "drop `store_request`, or raise the limit: `max_stored_bytes`, unless another is named";
    ForgedKey: "the key was not issued by this server", "ask the server for a key";
    KeyOfAnotherScope: "the key was issued to another caller", "ask the server for a key of your own";
    StaleKey: "the key is outside its window of time", "check whether the work was done, then ask for a new key";

    InvalidName: "the operation's name is empty, longer than 255 bytes or holds a control character",
        "choose another `name`";
    NameClash: "two functions have the same default name", "give one of them a `name`";
    SecretTooShort: "the issuer's secret is shorter than 32 bytes", "use at least that many random bytes";
    InvalidTtl: "the ttl is under a millisecond or over 1,000 years", "choose one in between, or \"forever\"";
    IsolationInTransaction: "`isolation` cannot apply inside the caller's transaction",
        "set the level on that transaction";
    AfterCommitInTransaction: "`after_commit` cannot see the caller's transaction commit, so nothing was kept",
        "call the function outside any transaction, or write to an outbox";
    DiscardInSnapshot: "the caller's transaction cannot see the messages that may follow the discarded one",
        "discard outside any transaction, or at READ COMMITTED";
    BatchTooLarge: "a batch inside the caller's transaction holds more than 256 events",
        "split it, or run it outside any transaction";
    NoUniqueIndex: "the key does not identify exactly one row, so nothing was kept",
        "put a unique index on exactly the key's columns, and keep NULL out of them";

    ResponseTooLarge: "the response is too large to store, so nothing was kept",
        "return less, or raise the limit: `max_stored_bytes`, unless another is named";
    ResponseUnreadable: "the response does not read back from JSON, so nothing was kept",
        "make its `Serialize` and `Deserialize` agree, and keep NaN and infinity out of it";
    ResponseIncomplete: "the response body broke off or did not end in time, so nothing was kept",
        "return a body that is ready, and stream from a route without idem";
    ResultCount: "the batch's body did not return one result for each event, so nothing was kept",
        "return the results in the order of the events";
    Panicked: "the body panicked on this event, so nothing was kept of it", "mend the cause, which the panic's message gives";

    RecordUndecodable: "the stored response does not decode as the type that the function returns",
        "keep the type able to read its old JSON, for example with `#[serde(default)]`";
    UnknownFormat: "the record has an unknown version or kind", "upgrade idem to the release that wrote it";
    UnfinishedRecord: "the record was committed without its response, as a body ended the transaction itself",
        "check what that call wrote, then `forget` the key";
    NotInstalled: "one of idem's tables does not exist", "call `install`, or `install_all` for steps and the outbox, or add its SQL to a migration";
    UnsafeTable: "one of idem's tables cannot keep the promise",
        "define it as idem's SQL does, or change the setting that is named";

    ConnectionLost: "the connection is gone or broken", "retry on a new connection";
    OutcomeUnknown: "the commit was not confirmed, so the outcome is unknown",
        "retry with the same key, which replays the call if it did commit";
    PoolUnavailable: "the pool gave no connection", "retry, or enlarge the pool";
    Busy: "the database stayed locked by other writers", "retry, or raise `Store::busy_timeout`";
    Serialization: "the transaction lost a deadlock or a serialization conflict", "retry it";
    ReadOnly: "the database is read-only", "retry on the primary";
    TransactionLost: "the transaction failed or ended inside the body",
        "return database errors from the body, and leave COMMIT and ROLLBACK to idem";
    NoRandomness: "the operating system gave no random bytes", "check its source of entropy";
    Database: "a statement failed", "see the error's source";

    TimedOut: "a statement or the call ran out of time, or was cancelled", "retry it, or raise the timeout";
    WouldHideRecords: "a new table would hide one that has records, whose keys would then run again",
        "name the table that you mean with `Store::table`, or mend the `search_path`";
    InvalidTable: "the store's table name is invalid", "write `table` or `schema.table`";
    ConnectionInUse: "the call's connection is in use, so a `Joined` pool cannot lend it",
        "drop the first lease before the second `get`, and give the function no `conn` argument";
    ConnectionKept: "a lease of the call's connection outlived the body, so nothing was kept",
        "drop each lease inside the body, and give other work a connection from `Joined::separate`";

    StepFailed: "an earlier step of this attempt did not end, so the run cannot go on now",
        "retry with the same key, or let the completer finish the run";
    StepRepeated: "two steps of one run have the same name", "give each its own, as in `(\"ship\", line)`";
    StepsInTransaction: "steps commit one by one, which they cannot inside the caller's transaction",
        "call the function outside any transaction";
    ArgumentsNotStored: "the completer could not resume this run, as its arguments are not stored",
        "add each with `Identity::stored_argument`, and let it be valid JSON";
    RunLost: "the run was taken over, given up or forgotten, so this attempt commits nothing more",
        "retry with the same key, and set `lease` above the slowest step";
    RunWaiting: "the run waits for a signal or a time", "retry with the same key later, or let the completer finish the run";
    RunParked: "the run is parked", "have an operator retry it or give it up";
    RunGivenUp: "an operator gave this key's run up before it had finished", "check what its steps did";
    WorkerNotStarted: "the workers did not start", "change the program as shown";
    InvalidMessage: "the message cannot be sent", "mend the part that is named";

    SecretMissing: "the record is encrypted with a secret that the store does not have",
        "give the store that secret, with `Keyring::new` or `also_accept`";
    RecordAltered: "the record was altered, or copied from another row",
        "restore it, or check what its call wrote and `forget` the key";

    Renamed: "the operation's name is new and another with records has vanished, so their keys might run again",
        "change the program as shown";
    FieldNotCompared: "an argument's type reads a field that it does not write, so a different request could be replayed",
        "have the type write the field, or name the argument in `skip` if it is no part of the request";

    RunRunning: "the run is running, so an operator cannot change it", "wait until its attempt has ended, or its lease has lapsed";
    CallExpired: "the other system may have forgotten the open call's key, so sending it again could repeat its effect",
        "ask that system, and `resolve` the call with its answer, or `resend` it if it never took effect";
    NoOpenCall: "the run has no call that waits for an answer", "`retry` the run, or give it up";

    InvalidTenant: "the store's tables are distributed by tenant, and the scope names none",
        "make the tenant the `scope`, or the first part of a tuple there";
    UnsupportedDatabase: "idem cannot keep the promise on this server", "connect to one that the manual lists";
}

/// The conflict that a kind stands for, if any.
pub const fn conflict(kind: ErrorKind) -> Option<Conflict> {
    match kind {
        ErrorKind::InFlight => Some(Conflict::InFlight),
        ErrorKind::Mismatch => Some(Conflict::Mismatch),
        ErrorKind::Duplicate => Some(Conflict::Duplicate),
        _ => None,
    }
}

/// Whether the same call may succeed later.
pub const fn is_retryable(kind: ErrorKind) -> bool {
    matches!(
        kind,
        ErrorKind::InFlight
            | ErrorKind::RunRunning
            | ErrorKind::ConnectionLost
            | ErrorKind::OutcomeUnknown
            | ErrorKind::PoolUnavailable
            | ErrorKind::Busy
            | ErrorKind::Serialization
            | ErrorKind::ReadOnly
            | ErrorKind::TimedOut
            | ErrorKind::StepFailed
            | ErrorKind::RunLost
            | ErrorKind::RunWaiting
            | ErrorKind::RunParked
    )
}

/// An error's kind, and details that never quote a payload.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cause {
    /// The kind.
    pub kind: ErrorKind,
    /// What the kind's fixed text leaves out, such as the value of a limit.
    pub detail: Option<String>,
}

impl Cause {
    /// A cause with details.
    pub fn new(kind: ErrorKind, detail: impl Into<String>) -> Self {
        Self { kind, detail: Some(detail.into()) }
    }
}

impl From<ErrorKind> for Cause {
    fn from(kind: ErrorKind) -> Self {
        Self { kind, detail: None }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cause, remedy) = explain(self.kind);
        match &self.detail {
            Some(detail) => write!(f, "{cause} ({detail}); {remedy}"),
            None => write!(f, "{cause}; {remedy}"),
        }
    }
}
