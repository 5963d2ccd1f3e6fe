//! Rewriting one record, whose fingerprint, response and request go together.

use super::columns::{Key, Rewritten, SQL};
use crate::admin::rewrite::{decrypt, encrypt, renew_fingerprint};
use crate::error::Error;
use crate::keys::rows::{RecordRow, row};
use crate::store::Store;
use crate::transaction::state::Transaction;

row! {
    struct Locked {
        /// Whether the response or the request needs rewriting.
        has_stale_values: bool,
        row: RecordRow,
    }
}

pub(super) async fn rewrite(
    tx: &mut Transaction<'_>,
    store: &Store,
    key: &Key,
    drops_fingerprint: bool,
    is_dry_run: bool,
) -> Result<Rewritten, Error> {
    let table = store.valid_table()?;
    let secret = store.encryption.current_secret_id().unwrap_or_default();
    let secret_in_hex = format!("{:016x}", u64::from_be_bytes(secret));
    let lock = key.bind(table, const { SQL.get("lock_record") });
    let lock = lock.bytes("secret", Some(&secret)).text("secret_in_hex", &*secret_in_hex);
    let Some(Locked { has_stale_values, mut row }) = tx.load_first(lock).await? else {
        return Ok(Rewritten::Busy);
    };
    if decrypt(&mut row, &store.encryption).is_err() {
        return Ok(Rewritten::Unreadable);
    }
    let mut rewritten = Rewritten::Whole;
    if !renew_fingerprint(&mut row, &store.encryption) {
        if drops_fingerprint {
            row.fingerprint = None;
        } else if has_stale_values {
            rewritten = Rewritten::ExceptFingerprint;
        } else {
            return Ok(Rewritten::OnlyFingerprintLeft);
        }
    }
    if is_dry_run {
        return Ok(rewritten);
    }
    encrypt(&mut row, &store.encryption).map_err(Error::of)?;
    let update = key
        .bind(table, const { SQL.get("update_record") })
        .bytes("fingerprint", row.fingerprint.as_deref())
        .bytes("response", row.response.as_deref())
        .text("request", row.request.as_deref());
    tx.execute(update).await.map(|_| rewritten)
}
