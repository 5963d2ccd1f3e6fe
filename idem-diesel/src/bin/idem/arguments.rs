//! The command line. Its comments are the help.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum};
use idem_diesel::State;
use serde_json::Value;
use serde_json::value::RawValue;

const ENVIRONMENT: &str = "\
Environment, also read from .env:
  DATABASE_URL  postgres://, mysql://, mariadb://, or the path of a SQLite file
  IDEM_SECRETS  The keyring's secrets, the current one first, with spaces between them.
                Each is text, or hex:DIGITS, or base64:DIGITS.

Exit status: 0 if all is well, 1 if something needs a person, 2 if the command has failed.";

/// See what happened under an idempotency key, and settle runs and messages that are stuck
#[derive(Parser)]
#[command(name = "idem", version, after_help = ENVIRONMENT)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Options {
    /// The store's table of keys, as TABLE or SCHEMA.TABLE
    #[arg(long, global = true, env = "IDEM_TABLE")]
    pub table: Option<String>,
    /// On Citus, the table that the store is colocated with
    #[arg(long, global = true, env = "IDEM_COLOCATE_WITH", value_name = "TABLE")]
    pub colocate_with: Option<String>,
    /// A file with one secret on each line, in place of those in the environment
    #[arg(long, global = true, env = "IDEM_SECRETS_FILE", value_name = "PATH")]
    pub secrets_file: Option<PathBuf>,
    /// Print one JSON object on each line
    #[arg(long, global = true)]
    pub json: bool,
    /// Make changes without asking
    #[arg(long, short, global = true)]
    pub yes: bool,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    OnDatabase(OnDatabase),
    /// Print the tables' definitions, for a migration
    Sql { database: Database },
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub enum OnDatabase {
    /// Count records, runs, signals and messages by state, and name failing destinations
    Status,
    /// Show everything under a key: its record, its steps, its signal, and what to do next
    Show(Key),
    /// List, show and settle open runs
    #[command(subcommand)]
    Runs(Runs),
    /// List, show and settle messages that have not gone out
    #[command(subcommand)]
    Messages(Messages),
    /// Send a signal, as a webhook would
    Signal(NewSignal),
    /// List signals that came late, or forget one
    #[command(subcommand)]
    Signals(Signals),
    /// Delete a key's record and its run, so that the key runs again
    Forget(Key),
    /// Delete everything of a scope
    Erase {
        /// JSON, or a bare string: 7 is a number, and '"7"' a string
        #[arg(value_parser = json_or_string, allow_negative_numbers = true)]
        scope: Value,
    },
    /// Delete what has expired
    Purge,
    /// Encrypt with the current secret what old secrets protect
    Reencrypt(Reencrypt),
    /// Create the tables that are missing
    Install {
        /// Also create the index that makes `show` and `forget` fast
        #[arg(long)]
        key_index: bool,
    },
    /// Name whatever keeps the tables from doing their job
    Check,
}

#[derive(Args)]
pub struct Key {
    /// Bare or in quotes. A key of several parts is a list, as in '[7,"a"]'.
    #[arg(value_name = "KEY", allow_negative_numbers = true)]
    pub text: String,
    /// Only in this scope, bare or in quotes
    #[arg(long, allow_negative_numbers = true)]
    pub scope: Option<String>,
    /// Only of this operation
    #[arg(long)]
    pub operation: Option<String>,
}

#[derive(Subcommand)]
pub enum Runs {
    /// List open runs
    List {
        #[command(flatten)]
        filter: Filter,
        /// Only of this operation
        #[arg(long)]
        operation: Option<String>,
    },
    /// Show a run's steps, and what to do next
    Show { id: String },
    /// Make a run due at once
    Retry {
        id: String,
        /// Send the open call again, though the other system may have forgotten its key. That may charge twice.
        #[arg(long)]
        resend: bool,
    },
    /// Give the open call the answer that the other system has confirmed
    Resolve {
        id: String,
        #[command(flatten)]
        answer: Answer,
    },
    /// End a run where it stands, and undo nothing
    GiveUp { id: String },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Answer {
    /// The step's value
    #[arg(long, value_name = "JSON", value_parser = json, allow_negative_numbers = true)]
    pub value: Option<Box<RawValue>>,
    /// A final error, of the function's own type
    #[arg(long, value_name = "JSON", value_parser = json, allow_negative_numbers = true)]
    pub error: Option<Box<RawValue>>,
}

#[derive(Args)]
pub struct NewSignal {
    /// JSON, or a bare string: 7 is a number, and '"7"' a string
    #[arg(value_parser = json_or_string, allow_negative_numbers = true)]
    pub key: Value,
    /// The payload
    #[arg(long, value_name = "JSON", value_parser = json, allow_negative_numbers = true)]
    pub value: Box<RawValue>,
    /// The scope with which `erase` deletes it
    #[arg(long, value_parser = json_or_string, allow_negative_numbers = true)]
    pub scope: Option<Value>,
    /// How long it is kept, such as 90d, if not for ever
    #[arg(long, value_parser = humantime::parse_duration)]
    pub ttl: Option<Duration>,
}

#[derive(Subcommand)]
pub enum Signals {
    /// List signals that came after their wait had ended
    Late,
    /// Delete a signal, which also takes it off that list
    Forget {
        /// JSON, or a bare string
        #[arg(value_parser = json_or_string, allow_negative_numbers = true)]
        key: Value,
    },
}

#[derive(Subcommand)]
pub enum Messages {
    /// List messages that have not gone out
    List {
        #[command(flatten)]
        filter: Filter,
        /// Only to this destination
        #[arg(long)]
        destination: Option<String>,
    },
    /// Show a message with its payload
    Show { id: String },
    /// Make a parked or pausing message due at once
    Retry(Target),
    /// Delete a message, so that those after it go on
    Discard(Target),
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Target {
    pub id: Option<String>,
    /// All messages to this destination, in place of one
    #[arg(long)]
    pub destination: Option<String>,
}

#[derive(Args)]
pub struct Filter {
    /// Only in this state
    #[arg(long, value_parser = state())]
    pub state: Option<State>,
    /// Stop after so many
    #[arg(long)]
    pub limit: Option<u32>,
}

impl Filter {
    /// The size of the next page, or `None` once enough have been listed.
    pub fn page_size(&self, listed: usize) -> Option<u32> {
        const PAGE: u32 = 50;
        let left =
            self.limit.map_or(PAGE, |limit| limit.saturating_sub(listed.try_into().unwrap_or(u32::MAX)));
        Some(left.min(PAGE)).filter(|&size| size > 0)
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Database {
    Postgres,
    #[value(alias = "mariadb")]
    Mysql,
    Sqlite,
}

fn state() -> impl TypedValueParser<Value = State> {
    PossibleValuesParser::new(State::ALL.iter().map(|state| state.name()))
        .try_map(|name| State::ALL.iter().copied().find(|state| state.name() == name).ok_or("no such state"))
}

/// It stays text, so that no number loses digits.
fn json(text: &str) -> Result<Box<RawValue>, String> {
    serde_json::from_str::<Value>(text)
        .and_then(|_| serde_json::from_str(text))
        .map_err(|error| format!("it is not JSON: {error}. A string needs quotes, as in '\"ch_1\"'"))
}

pub fn json_or_string(text: &str) -> Result<Value, String> {
    match serde_json::from_str(text) {
        Err(error) if text.starts_with(['"', '[', '{']) => Err(format!("it is not JSON: {error}")),
        // No key or scope is a float, but a string may look like one.
        Ok(Value::Number(number)) if number.is_f64() => Ok(text.into()),
        parsed => Ok(parsed.unwrap_or_else(|_| text.into())),
    }
}

#[derive(Args)]
pub struct Reencrypt {
    /// Delete fingerprints that need an old secret. A different request with such a key then replays.
    #[arg(long)]
    pub drop_fingerprints: bool,
    /// Also encrypt what was stored in clear, except messages
    #[arg(long)]
    pub include_clear: bool,
    /// Go on though some values cannot be read, and leave those as they are
    #[arg(long)]
    pub skip_unreadable: bool,
}
