//! The `idem` command: see what happened under a key, and settle what is stuck. It uses only the library's public API.

mod arguments;
mod connection;
mod messages;
mod mysql;
mod output;
mod postgres;
mod records;
mod reencrypt;
mod runs;
mod secrets;
mod session;
mod show;
mod signals;
mod status;
mod tables;
mod tls;

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use self::arguments::{Arguments, Command, OnDatabase, Options};
use self::session::Session;

/// The exit status when something needs a person, and when the command has failed.
const NEEDS_OPERATOR: u8 = 1;
const FAILED: u8 = 2;

fn main() -> ExitCode {
    // The error's text would quote the line, which may hold a password.
    if dotenvy::dotenv().is_err_and(|error| !error.not_found()) {
        output::warn("idem: the file .env cannot be read, or has a line that is not NAME=value");
        return FAILED.into();
    }
    match start(Arguments::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => NEEDS_OPERATOR.into(),
        // Whoever read the output has seen enough, as `head` does.
        Err(error) if error.is::<output::Closed>() => ExitCode::SUCCESS,
        Err(error) => {
            // The library's own text has its source's already, where that helps.
            let text =
                if error.is::<idem_diesel::Error>() { error.to_string() } else { format!("{error:#}") };
            output::warn(&format!("idem: {text}"));
            FAILED.into()
        }
    }
}

/// Returns whether all is well.
fn start(arguments: Arguments) -> Result<bool> {
    match arguments.command {
        Command::Sql { database } => tables::sql(database, &arguments.options)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "idem", &mut script);
            io::Write::write_all(&mut io::stdout(), &script)?;
        }
        Command::OnDatabase(command) => {
            // SQLite's connection blocks in place when it is dropped, which needs this kind of runtime.
            let runtime =
                tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
            let result = runtime.block_on(run(command, arguments.options));
            // A lookup of a host's name that has timed out may still hold a thread.
            runtime.shutdown_background();
            return result;
        }
    }
    Ok(true)
}

async fn run(command: OnDatabase, options: Options) -> Result<bool> {
    let session = &mut Session::open(options, matches!(command, OnDatabase::Install { .. })).await?;
    match command {
        OnDatabase::Status => return status::status(session).await,
        OnDatabase::Check => return tables::check(session).await,
        OnDatabase::Reencrypt(options) => return reencrypt::reencrypt(session, &options).await,
        OnDatabase::Show(key) => show::key(session, &key).await?,
        OnDatabase::Runs(command) => runs::run(session, command).await?,
        OnDatabase::Messages(command) => messages::run(session, command).await?,
        OnDatabase::Signal(signal) => signals::send(session, &signal).await?,
        OnDatabase::Signals(command) => signals::run(session, command).await?,
        OnDatabase::Forget(key) => records::forget(session, &key).await?,
        OnDatabase::Erase { scope } => records::erase(session, &scope).await?,
        OnDatabase::Purge => records::purge(session).await?,
        OnDatabase::Install { key_index } => tables::install(session, key_index).await?,
    }
    Ok(true)
}
