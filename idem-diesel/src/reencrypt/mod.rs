//! Rewriting what old secrets protect, in short transactions that wait for no row.

mod columns;
mod record;

use std::fmt;
use std::time::Instant;

use idem_core::cause::{Cause, ErrorKind};

use self::columns::{Column, Key, Rewritten, Seen};
use crate::admin::counts::load_alone;
use crate::error::Error;
use crate::store::Store;
use crate::store_functions::store_functions;
use crate::transaction::state::Transaction;

/// How many rows one call looks at, and how many of them one transaction rewrites.
const PAGE: u16 = 1000;
const BATCH: usize = 50;

store_functions! {
    /// Looks at the next 1,000 rows, and encrypts with the keyring's current secret what another has encrypted. Returns
    /// whether any rows are left to look at.
    ///
    /// It may run beside live traffic, once every node has the current secret. To stop, do not call it again. A new
    /// [`Reencryption`] passes over what is done, so it resumes the work.
    ///
    /// ```
    /// # use diesel::prelude::*;
    /// use idem_diesel::{Error, Keyring, Reencryption, Store, idempotent};
    ///
    /// #[idempotent(key = id, store = store, store_request)]
    /// fn issue_token(conn: &mut SqliteConnection, store: &Store, id: i64) -> Result<String, Error> {
    ///     Ok("token".into())
    /// }
    ///
    /// # let conn = &mut SqliteConnection::establish(":memory:")?;
    /// # let [old, new] = [[7; 32], [8; 32]];
    /// # idem_diesel::install(conn)?;
    /// issue_token(conn, &Store::new().encrypt(Keyring::new(&old)?), 7)?;
    ///
    /// let store = Store::new().encrypt(Keyring::new(&new)?.also_accept(&old)?);
    /// let mut progress = Reencryption::new();
    /// while idem_diesel::reencrypt(&mut store.on(conn), &mut progress)? {}
    /// assert_eq!(progress.rewritten, 1);
    /// assert_eq!(idem_diesel::count_with_old_secrets(&mut store.on(conn))?, 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`SecretMissing`](ErrorKind::SecretMissing) if the store does not encrypt. A row that it cannot read is only counted.
    fn reencrypt, reencrypt_async(progress: &mut Reencryption) -> bool { next_page }
}

/// How [`reencrypt`](crate::reencrypt()) is to work, and how far it has come.
#[derive(Clone, Default)]
#[must_use]
pub struct Reencryption {
    /// How many values it has looked at.
    pub seen: u64,
    /// How many it has rewritten.
    pub rewritten: u64,
    /// How many records still need an old secret for their fingerprint. Without `store_request`, that cannot be made again.
    pub old_fingerprints: u64,
    /// How many values it has left, as their secret is missing, they were altered, or a later release wrote them.
    pub unreadable: u64,
    /// How many it has left, as a transaction had locked or deleted them. Another pass gets those that remain.
    pub busy: u64,
    drops_fingerprints: bool,
    includes_clear: bool,
    is_dry_run: bool,
    column: usize,
    after: Key,
}

impl Reencryption {
    /// Starts at the first row.
    pub fn new() -> Self {
        Self::default()
    }

    /// Deletes each fingerprint that would need an old secret. Its key still runs only once, but a different request with
    /// that key then gets the replay, in place of `Mismatch`. This cannot be undone.
    pub fn drop_fingerprints(mut self) -> Self {
        self.drops_fingerprints = true;
        self
    }

    /// Also encrypts what was stored in clear, so that the keyring can become `encrypted_only`. That covers messages only
    /// under `Store::encrypt_outbox`.
    pub fn include_clear(mut self) -> Self {
        self.includes_clear = true;
        self
    }

    /// Counts as a real pass would, and writes nothing. This finds a missing secret before any row has changed.
    pub fn dry_run(mut self) -> Self {
        self.is_dry_run = true;
        self
    }

    fn note(&mut self, rewritten: Rewritten) {
        self.rewritten += u64::from(matches!(rewritten, Rewritten::Whole | Rewritten::ExceptFingerprint));
        self.old_fingerprints +=
            u64::from(matches!(rewritten, Rewritten::ExceptFingerprint | Rewritten::OnlyFingerprintLeft));
        self.unreadable += u64::from(rewritten == Rewritten::Unreadable);
        self.busy += u64::from(rewritten == Rewritten::Busy);
    }
}

impl fmt::Debug for Reencryption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reencryption")
            .field("seen", &self.seen)
            .field("rewritten", &self.rewritten)
            .field("old_fingerprints", &self.old_fingerprints)
            .field("unreadable", &self.unreadable)
            .field("busy", &self.busy)
            .finish_non_exhaustive()
    }
}

async fn next_page(
    mut tx: Transaction<'_>,
    store: &Store,
    progress: &mut Reencryption,
) -> Result<bool, Error> {
    let secret = store.encryption.current_secret_id();
    let secret = secret
        .ok_or_else(|| Error::of(Cause::new(ErrorKind::SecretMissing, "the store does not encrypt")))?;
    let Some(&column) = Column::ALL.get(progress.column) else { return Ok(false) };
    // A wrapped connection reveals its backend only after this call.
    tx.read_outer_depth().await?;
    let secret_in_hex = format!("{:016x}", u64::from_be_bytes(secret));
    let query = column
        .page(tx.backend(), store.valid_table()?, &progress.after)
        .bytes("secret", Some(&secret))
        .text("secret_in_hex", &*secret_in_hex)
        .bool("includes_clear", progress.includes_clear && column.is_encrypted_in(store))
        .int("limit", i64::from(PAGE));
    let mut page: Vec<Seen> = match load_alone(&mut tx, store, query).await {
        // A feature may be on without its tables.
        Err(error) if error.kind() == ErrorKind::NotInstalled && column != Column::Record => Vec::new(),
        page => page?,
    };
    let stale: Vec<_> = page.iter().filter(|seen| seen.is_stale).map(|seen| &seen.key).collect();
    for batch in stale.chunks(BATCH) {
        let started = Instant::now();
        for rewritten in rewrite(&mut tx, store, column, batch, progress).await? {
            progress.note(rewritten);
        }
        // SQLite keeps no queue for its one write lock, so other writers need a gap to get it.
        if tx.backend().has_one_writer() {
            tx.pause(started.elapsed()).await;
        }
    }
    progress.seen += page.len() as u64;
    let is_full = page.len() == usize::from(PAGE);
    progress.after = page.pop().filter(|_| is_full).map(|seen| seen.key).unwrap_or_default();
    progress.column += usize::from(!is_full);
    Ok(progress.column < Column::ALL.len())
}

async fn rewrite(
    tx: &mut Transaction<'_>,
    store: &Store,
    column: Column,
    batch: &[&Key],
    options: &Reencryption,
) -> Result<Vec<Rewritten>, Error> {
    let outcomes = tx.run_in_own(store.limits().busy_timeout, |tx, _| {
        Box::pin(async move {
            let mut outcomes = Vec::new();
            for key in batch {
                outcomes.push(match column {
                    Column::Record => {
                        record::rewrite(tx, store, key, options.drops_fingerprints, options.is_dry_run)
                            .await?
                    }
                    _ => column.rewrite(tx, store, key, options.is_dry_run).await?,
                });
            }
            Ok(outcomes)
        })
    });
    outcomes.await
}
