//! What the databases' errors mean.

use diesel::result::{DatabaseErrorKind, Error as DieselError};
use idem_core::ErrorKind;

/// Diesel hides MySQL's error numbers. This saves the last one in a variable, and `READ_MYSQL_NUMBER` reads it.
pub(crate) const SAVE_MYSQL_NUMBER: &str =
    "GET DIAGNOSTICS @idem_errno = NUMBER; GET DIAGNOSTICS CONDITION @idem_errno @idem_errno = MYSQL_ERRNO";
pub(crate) const READ_MYSQL_NUMBER: &str =
    "SELECT CAST($echo AS SIGNED), CAST(IF(@idem_errno = 0 AND @@read_only, 1290, @idem_errno) AS SIGNED)";

/// MySQL's and MariaDB's errors that share a SQLSTATE with many others, and how their English messages start.
///
/// The number of an error in the body is gone by the time idem sees it, so only the message is left. It decides the kind
/// that is reported, and never what commits.
const MYSQL_ERRORS: [(i64, &str, ErrorKind); 10] = [
    (1020, "Record has changed since last read", ErrorKind::Serialization),
    (1205, "Lock wait timeout exceeded", ErrorKind::Busy),
    (1206, "The total number of locks exceeds", ErrorKind::Busy),
    (1290, "The MySQL server is running with the --read-only", ErrorKind::ReadOnly),
    (1290, "The MariaDB server is running with the --read-only", ErrorKind::ReadOnly),
    (1836, "Running in read-only mode", ErrorKind::ReadOnly),
    (1969, "Query was interrupted", ErrorKind::TimedOut),
    (3024, "Query execution was interrupted", ErrorKind::TimedOut),
    (3101, "Plugin instructed the server to rollback", ErrorKind::Serialization),
    (3572, "Statement aborted because lock(s) could not be acquired", ErrorKind::Busy),
];

pub(crate) fn kind_of(error: &DieselError) -> ErrorKind {
    let (kind, message) = match error {
        DieselError::BrokenTransactionManager => return ErrorKind::ConnectionLost,
        DieselError::TransactionRolledBackByDatabase => return ErrorKind::TransactionLost,
        DieselError::DatabaseError(kind, information) => (kind, information.message()),
        _ => return ErrorKind::Database,
    };
    let by_state = match sqlstate(error).as_deref() {
        None => kind_of_sqlite_message(message),
        Some("HY000") => kind_of_mysql_message(message),
        Some("70100") => kind_of_mysql_message(message).or(Some(ErrorKind::ConnectionLost)),
        Some("57P01" | "57P02" | "57P03" | "25P03" | "25P04") => Some(ErrorKind::ConnectionLost),
        Some(state) if state.starts_with("08") => Some(ErrorKind::ConnectionLost),
        Some("40000" | "40001" | "40P01") => Some(ErrorKind::Serialization),
        Some("25006") => Some(ErrorKind::ReadOnly),
        Some("25P02") => Some(ErrorKind::TransactionLost),
        // 53200 is what PostgreSQL reports when its lock table is full.
        Some("55P03" | "53200") => Some(ErrorKind::Busy),
        Some("57014") => Some(ErrorKind::TimedOut),
        Some(_) => None,
    };
    match kind {
        DatabaseErrorKind::ClosedConnection | DatabaseErrorKind::UnableToSendCommand => {
            ErrorKind::ConnectionLost
        }
        DatabaseErrorKind::SerializationFailure => ErrorKind::Serialization,
        DatabaseErrorKind::ReadOnlyTransaction => ErrorKind::ReadOnly,
        _ => by_state.unwrap_or(ErrorKind::Database),
    }
}

pub(crate) fn kind_of_mysql_number(number: i64) -> Option<ErrorKind> {
    MYSQL_ERRORS.iter().find(|(known, ..)| *known == number).map(|&(.., kind)| kind)
}

fn kind_of_mysql_message(message: &str) -> Option<ErrorKind> {
    MYSQL_ERRORS.iter().find(|(_, start, _)| message.starts_with(start)).map(|&(.., kind)| kind)
}

/// Diesel passes on no code of SQLite's, only its message, which is fixed and never translated.
fn kind_of_sqlite_message(message: &str) -> Option<ErrorKind> {
    match message.split(':').next()? {
        "database is locked" | "database table is locked" | "database schema is locked" => {
            Some(ErrorKind::Busy)
        }
        "attempt to write a readonly database" => Some(ErrorKind::ReadOnly),
        _ => None,
    }
}

pub(crate) fn sqlstate(error: &DieselError) -> Option<String> {
    match error {
        DieselError::DatabaseError(_, information) => information.sqlstate().map(|state| state.to_string()),
        _ => None,
    }
}

fn sqlite_message(error: &DieselError) -> Option<&str> {
    match error {
        DieselError::DatabaseError(_, information) if information.sqlstate().is_none() => {
            Some(information.message())
        }
        _ => None,
    }
}

pub(crate) fn is_missing_table(error: &DieselError) -> bool {
    matches!(sqlstate(error).as_deref(), Some("42P01" | "42S02"))
        || sqlite_message(error).is_some_and(|message| message.starts_with("no such table: "))
}

/// Whether PostgreSQL refused a statement only because an earlier one had failed.
pub(crate) fn is_in_failed_transaction(error: &DieselError) -> bool {
    sqlstate(error).as_deref() == Some("25P02")
}

/// Whether a ROLLBACK failed only because SQLite had no transaction left.
pub(crate) fn is_already_rolled_back(error: &DieselError) -> bool {
    matches!(error, DieselError::TransactionRolledBackByDatabase)
        || sqlite_message(error) == Some("cannot rollback - no transaction is active")
}

/// Whether neither Diesel nor the SQLSTATE nor the message names the cause of a MySQL error.
pub(crate) fn is_unexplained(error: &DieselError) -> bool {
    matches!(error, DieselError::DatabaseError(DatabaseErrorKind::Unknown, _))
        && kind_of(error) == ErrorKind::Database
        && sqlstate(error).is_none_or(|state| state == "HY000")
}

/// Whether this error from COMMIT proves that nothing was committed. `kind` is its diagnosed kind.
pub(crate) fn is_refused_commit(error: &DieselError, kind: ErrorKind) -> bool {
    let state = sqlstate(error);
    let is_in =
        |classes: &[&str]| state.as_ref().is_some_and(|state| classes.iter().any(|c| state.starts_with(c)));
    match kind {
        ErrorKind::ConnectionLost | ErrorKind::TimedOut => false,
        // These failures of the server itself can come after the commit is in its log.
        _ if is_in(&["40003", "53", "57", "58", "XX"]) => false,
        ErrorKind::Database => match error {
            DieselError::DatabaseError(DatabaseErrorKind::Unknown, _) => {
                state.is_some() && !is_in(&["HY000"])
            }
            error => matches!(error, DieselError::DatabaseError(..)),
        },
        _ => true,
    }
}
