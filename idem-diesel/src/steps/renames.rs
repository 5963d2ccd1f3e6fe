//! Refusing to start a run whose key has an open one under a name that the program no longer has.
//!
//! Without the attribute, the program has no list of functions to hold against its earlier deploys. So this looks at
//! the runs that were already open when the operation's name first appeared. As a rule there are none.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError, RwLock};

use idem_core::address::Address;
use idem_core::cause::{Cause, ErrorKind};
use idem_core::new_record::NewRecord;
use idem_core::record::{RecordKind, Stored};

use super::tables::SHARED;
use super::take;
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::keys::params::RunKey;
use crate::keys::records;
use crate::protocol::name;
use crate::transaction::state::Transaction;
use crate::worker::signal::lock;

/// The operations that this process has called, or has told a completer of.
static KNOWN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
/// For each table and operation, what was open before it.
static EARLIER: RwLock<BTreeMap<(Table, String), Earlier>> = RwLock::new(BTreeMap::new());

#[derive(Clone)]
struct Earlier {
    /// When the operation's name first appeared.
    than: i64,
    /// The operations that have runs from before that.
    operations: Vec<String>,
}

pub(super) fn note_known(operation: &str) {
    lock(&KNOWN).insert(operation.into());
}

/// Fails if a run with this record's scope, key and arguments is open under a former name.
pub(super) async fn check(tx: &mut Transaction<'_>, table: &Table, record: &NewRecord) -> Result<(), Error> {
    let Earlier { than, operations } = earlier(tx, table, &record.address.operation).await?;
    for operation in operations {
        if lock(&KNOWN).contains(&operation)
            || name::all().any(|declared| declared.function().name == operation)
        {
            continue;
        }
        let mut former = record.clone();
        former.address = Address { operation, ..record.address.clone() };
        if let Some(found) = records::lookup(tx, table, &former.address).await?
            && found.created_at <= than
            && let Ok(Some(Stored { kind: RecordKind::Steps, response })) = former.replay(found.into_found(), false)
            // A run that is running may be another service's, which has called this one.
            && take::read(tx, table, RunKey { id: &String::from_utf8_lossy(&response), scope: &record.address.scope }).await?.is_some_and(|run| !run.is_running())
        {
            let detail = format!(
                "this key has an open run under another name; if the operation was renamed, write `name = {:?}`; if it \
                 is a new one, first let that run finish, or give it up",
                former.address.operation
            );
            return Err(Error::of(Cause::new(ErrorKind::Renamed, detail)));
        }
    }
    Ok(())
}

async fn earlier(tx: &mut Transaction<'_>, table: &Table, operation: &str) -> Result<Earlier, Error> {
    let key = (table.clone(), operation.to_owned());
    if let Some(earlier) = EARLIER.read().unwrap_or_else(PoisonError::into_inner).get(&key) {
        return Ok(earlier.clone());
    }
    note_known(operation);
    let first_run = records::first_run_at(tx, table, operation).await?;
    let than = first_run.unwrap_or(i64::MAX);
    let query = Statement::on(table, const { SHARED.get("operations_open_before") });
    let operations = tx.load(query.text("operation", operation).int("time", than)).await?;
    let earlier = Earlier { than, operations };
    if first_run.is_some() {
        EARLIER.write().unwrap_or_else(PoisonError::into_inner).insert(key, earlier.clone());
    }
    Ok(earlier)
}
