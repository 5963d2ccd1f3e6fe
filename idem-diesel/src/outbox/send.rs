//! Putting a message in the outbox.

use std::time::{SystemTime, UNIX_EPOCH};

use idem_core::address::short_hash;
use idem_core::cause::{Cause, ErrorKind};
use idem_core::encryption::{Encryption, Place};
use idem_core::{new_record, random};

use super::message::{Message, invalid};
use super::tables::{POSTGRES, SHARED};
use super::{destination, floor};
use crate::call_store;
use crate::driver::statement::Statement;
use crate::error::Error;
use crate::keys::{claims, cluster};
use crate::store::Store;
use crate::store_functions::store_functions;
use crate::transaction::state::Transaction;
use crate::worker::trace;
use crate::worker::wake;

const MAX_HEADERS_BYTES: usize = 64 << 10;

store_functions! {
    /// Puts a message in the outbox, as a part of whatever transaction the connection is in. Returns the message's id.
    ///
    /// Inside a call it uses that call's store, also in a step or a helper, unless [`Store::on`] names another.
    ///
    /// It is one `INSERT`. The payload may be as large as a stored response. The module [`outbox`](crate::outbox) has an
    /// example.
    fn send, send_async(message: Message) -> String { insert, in_call }
}

async fn insert(mut tx: Transaction<'_>, store: Option<&Store>, message: Message) -> Result<String, Error> {
    tx.read_outer_depth().await?;
    let store = &call_store::find(store, tx.connection_address());
    let table = store.valid_table()?;
    let row = NewRow::new(store, message).map_err(Error::of)?;
    claims::check_size(&mut tx, &row.payload, ErrorKind::InvalidMessage).await?;
    cluster::before_shared_write(&mut tx, table).await?;
    let values = if floor::is_kept(&mut tx, table).await? {
        const { POSTGRES.get("new_row") }
    } else {
        const { SHARED.get("new_row") }
    };
    let statement = Statement::on(table, values)
        .within(const { SHARED.get("send") })
        .text("id", &*row.id)
        .text("topic", &*row.topic)
        .text("key", row.key.as_deref())
        .int("lane", short_hash(row.key.as_ref().unwrap_or(&row.id)))
        .int("version", row.version)
        .text("headers", &*row.headers)
        .bytes("payload", Some(&row.payload));
    tx.execute(statement).await?;
    wake::note_write("relay", table);
    Ok(row.id)
}

struct NewRow {
    id: String,
    topic: String,
    key: Option<String>,
    version: i64,
    headers: String,
    payload: Vec<u8>,
}

impl NewRow {
    fn new(
        store: &Store,
        Message { topic, destination, key, mut headers, payload }: Message,
    ) -> Result<Self, Cause> {
        let key = key?;
        let payload = payload?;
        let limit = store.limits().max_stored_bytes;
        for (part, name) in [("topic", Some(&topic)), ("destination", destination.as_ref())] {
            if name.is_some_and(|name| new_record::check_name(name).is_err()) {
                return Err(invalid(format!(
                    "its {part} is empty, over 255 bytes, or holds a control character"
                )));
            }
        }
        if headers.contains_key(destination::HEADER) {
            return Err(invalid("the header `:destination` is idem's own"));
        }
        if !headers.keys().any(|name| name.eq_ignore_ascii_case(trace::HEADER)) {
            headers.extend(trace::current().map(|traceparent| (trace::HEADER.into(), traceparent)));
        }
        if payload.len() > limit {
            return Err(invalid(format!("its payload is over `max_stored_bytes`, which is {limit}")));
        }
        let headers = destination::encode_headers(&headers, destination.as_deref(), MAX_HEADERS_BYTES);
        let headers = headers.ok().and_then(|json| String::from_utf8(json).ok());
        let headers = headers.ok_or_else(|| invalid("its headers are over 64 KiB"))?;
        if store.encrypts_outbox && !store.encryption.has_keyring() {
            return Err(invalid("its store has `encrypt_outbox` without `encrypt`"));
        }
        let id = new_id()?;
        let none = Encryption::NONE;
        let encryption = if store.encrypts_outbox { &store.encryption } else { &none };
        let payload =
            encryption.encrypt(Place::Message { id: &id, topic: &topic, key: key.as_deref() }, payload)?;
        Ok(Self { id, topic, key, version: encryption.version(), headers, payload })
    }
}

/// A UUID of version 7 grows with time, so a consumer's index on it stays compact.
fn new_id() -> Result<String, Cause> {
    let millis = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
    let id =
        uuid::Builder::from_unix_timestamp_millis(millis.try_into().unwrap_or_default(), &random::bytes()?);
    Ok(id.into_uuid().to_string())
}
