//! The order service. Each change to an order commits together with the event that announces it.

use std::io::BufRead;
use std::path::Path;

use anyhow::Context;
use diesel::prelude::*;
use idem_diesel::{Message, Outcome, idempotent, outbox};
use serde::{Deserialize, Serialize};

use crate::database;
use crate::event::{Event, Step};

pub const FILE: &str = "orders.db";

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS orders (
        id INTEGER PRIMARY KEY, item TEXT NOT NULL, quantity INTEGER NOT NULL CHECK (quantity > 0),
        has_failed BOOLEAN NOT NULL DEFAULT FALSE
    )";

diesel::table! {
    orders {
        id -> BigInt,
        item -> Text,
        quantity -> Integer,
        has_failed -> Bool,
    }
}

#[derive(Insertable, Queryable, Selectable, Serialize, Deserialize)]
struct Order {
    id: i64,
    item: String,
    quantity: i32,
}

#[idempotent(key = order.id, name = "orders.place")]
fn place(conn: &mut SqliteConnection, order: Order) -> anyhow::Result<Outcome<()>> {
    diesel::insert_into(orders::table).values(&order).execute(conn)?;
    Ok(announce(conn, order, Step::Placed)?.into())
}

/// Starts the compensation for an order that cannot go ahead, as when its payment is declined.
#[idempotent(key = id, name = "orders.fail")]
fn fail(conn: &mut SqliteConnection, id: i64) -> anyhow::Result<Outcome<()>> {
    let update = diesel::update(orders::table.find(id)).set(orders::has_failed.eq(true));
    let order = update.returning(Order::as_returning()).get_result(conn).optional()?;
    let order = order.with_context(|| format!("there is no order {id}"))?;
    Ok(announce(conn, order, Step::Failed)?.into())
}

fn announce(conn: &mut SqliteConnection, order: Order, step: Step) -> anyhow::Result<()> {
    let event = Event { order_id: order.id, step, item: order.item, quantity: order.quantity };
    outbox::send(conn, Message::new("orders", &event).key(&order.id))?;
    Ok(())
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Place(Order),
    Fail(i64),
}

pub struct Shop(SqliteConnection);

impl Shop {
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        database::open(folder, FILE, SCHEMA).map(Self)
    }

    /// Serves one request a line.
    pub fn run(mut self, requests: impl BufRead) -> anyhow::Result<()> {
        for request in requests.lines() {
            let request = request?;
            if request.trim().is_empty() {
                continue;
            }
            match self.serve(&request) {
                Ok(answer) => println!("shop:  {answer}"),
                Err(error) => println!("shop:  refused: {error}"),
            }
        }
        Ok(())
    }

    fn serve(&mut self, request: &str) -> anyhow::Result<String> {
        let (id, step, outcome) = match serde_json::from_str(request)? {
            Request::Place(order) => (order.id, "placed", place(&mut self.0, order)?),
            Request::Fail(id) => (id, "failed", fail(&mut self.0, id)?),
        };
        Ok(format!("order {id} {step}{}", if outcome.is_replay() { " (replayed)" } else { "" }))
    }
}
