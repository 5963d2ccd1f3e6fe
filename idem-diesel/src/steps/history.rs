//! The steps of a run that has ended.
//!
//! They follow the request in the record's column `request`, one to a line. So they are encrypted, purged and erased with
//! the record, by every release, and a replay never reads them.

use std::borrow::Cow;

use idem_core::ErrorKind;
use idem_core::address::Address;
use idem_core::encryption::Place;
use idem_core::new_record::NewRecord;

use super::rows::{StepKind, StepRow};
use super::run::Step;
use super::take::steps_of;
use crate::admin::records::Record;
use crate::error::Error;
use crate::keys::claims;
use crate::keys::params::RunKey;
use crate::store::Store;
use crate::transaction::state::Transaction;

/// In hex, this fits the least `max_allowed_packet` that `check` accepts.
const SMALL: usize = 128 << 10;

impl Record {
    /// What its run had recorded, if that was given up, or has finished under `store_request`.
    ///
    /// Past the store's `max_stored_bytes` for all together, a step has its name and no JSON.
    /// [`steps::give_up`](super::give_up) has an example.
    pub fn steps(&self) -> Vec<Step> {
        let step = |line: &str| {
            let (kind, rest) = line.split_once('\t')?;
            let (name, json) = rest.split_once('\t')?;
            let json = Some(json.to_owned()).filter(|json| !json.is_empty());
            Some(Step::new(name.into(), StepKind::from_word(kind), json))
        };
        self.lines_of_steps().lines().filter_map(step).collect()
    }
}

/// The record that a run finishes with, which under `store_request` has its steps. `unsaved` are those that no commit has carried.
pub(super) async fn finished_record<'a>(
    tx: &mut Transaction<'_>,
    store: &Store,
    record: &'a NewRecord,
    run: &str,
    unsaved: &[StepRow],
) -> Result<Cow<'a, NewRecord>, Error> {
    let Some(stored) = &record.request else { return Ok(Cow::Borrowed(record)) };
    let table = store.valid_table()?;
    let address = &record.address;
    let place = Place::Request { address };
    let request = &store.encryption.decrypt_text(record.version, place, stored.clone()).map_err(Error::of)?;
    let column = tx.run_alone(store.limits().busy_timeout, |tx, _| {
        Box::pin(async move {
            let mut rows = steps_of(tx, table, RunKey { id: run, scope: &address.scope }).await?;
            let last = rows.last().map(|row| row.position);
            rows.extend(unsaved.iter().filter(|row| Some(row.position) > last).cloned());
            let column = after_request(tx, store, request, address, run, &rows).await?;
            tx.end_implicit().await.map(|()| column)
        })
    });
    let mut record = record.clone();
    record.request = Some(store.encryption.encrypt_text(place, column.await?).map_err(Error::of)?);
    Ok(Cow::Owned(record))
}

/// The column `request` in clear, with these steps after `request`.
pub(super) async fn after_request(
    tx: &mut Transaction<'_>,
    store: &Store,
    request: &str,
    address: &Address,
    run: &str,
    rows: &[StepRow],
) -> Result<String, Error> {
    let mut steps = Vec::new();
    for row in rows.iter().filter(|row| row.position >= 0) {
        let json = match row.clone().decrypt(address, run, &store.encryption) {
            Err(error) if error.kind() == ErrorKind::SecretMissing => return Err(error),
            json => json.ok().and_then(|json| String::from_utf8(json).ok()),
        };
        // Raw JSON may have line breaks, but only where a space does as well.
        steps.push((row, json.unwrap_or_default().replace('\n', " ")));
    }
    let column = with_lines(request, &steps, store.limits().max_stored_bytes);
    if column.len() <= SMALL {
        return Ok(column);
    }
    // The record must not become too large to send, or its run could never end. Encrypted, it is twice as long.
    match claims::check_size(tx, column.repeat(2).as_bytes(), ErrorKind::RequestTooLarge).await {
        Err(error) if error.kind() == ErrorKind::RequestTooLarge => Ok(with_lines(request, &steps, SMALL)),
        checked => checked.map(|()| column),
    }
}

fn with_lines(request: &str, steps: &[(&StepRow, String)], max_json_bytes: usize) -> String {
    let mut column = request.to_owned();
    let mut room = max_json_bytes;
    for (row, json) in steps {
        let json = if json.len() <= room { json } else { "" };
        room -= json.len();
        column.extend(["\n", &row.kind, "\t", &row.name, "\t", json]);
    }
    column
}
