//! What every command on a database has: the store, a connection, and the person to ask.

use std::io::{self, BufRead, Write};

use anyhow::{Result, ensure};
use idem_diesel::{OnStore, Store};
use serde_json::Value;

use crate::arguments::Options;
use crate::connection::{self, Connection};
use crate::{output, secrets};

pub struct Session {
    pub options: Options,
    pub has_secrets: bool,
    store: Store,
    conn: Connection,
}

impl Session {
    pub async fn open(options: Options, creates_file: bool) -> Result<Self> {
        let mut store = Store::new();
        if let Some(table) = &options.table {
            store = store.table(table);
        }
        if let Some(table) = &options.colocate_with {
            store = store.colocate_with(table);
        }
        let keyring = secrets::keyring(options.secrets_file.as_deref())?;
        let has_secrets = keyring.is_some();
        if let Some(keyring) = keyring {
            store = store.encrypt(keyring);
        }
        Ok(Self { options, has_secrets, store, conn: connection::open(creates_file).await? })
    }

    pub fn db(&mut self) -> OnStore<'_, Connection> {
        self.store.on(&mut self.conn)
    }

    /// Says what is about to happen, and fails unless the person agrees.
    pub fn confirm(&self, plan: &str) -> Result<()> {
        output::warn(plan);
        if self.options.yes {
            return Ok(());
        }
        write!(io::stderr(), "Go on? [y/N] ")?;
        let mut answer = String::new();
        io::stdin().lock().read_line(&mut answer)?;
        let agrees = matches!(&*answer.trim().to_lowercase(), "y" | "yes");
        ensure!(agrees, "nothing was changed; answer `y`, or pass --yes");
        Ok(())
    }

    /// Prints an outcome, for a person or as JSON.
    pub fn report(&self, text: &str, json: &Value) -> Result<()> {
        if self.options.json { output::json(json) } else { output::line(text) }
    }
}
