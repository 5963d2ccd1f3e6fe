//! The ways to take a payment.

pub mod direct;
pub mod driver;
pub mod http;
pub mod schema;

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use idem_diesel::Conflict;
use serde::{Deserialize, Serialize};

use crate::order::{Order, Receipt};
use crate::timing::timed;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Contender {
    /// The business write in a transaction, and nothing else.
    Bare,
    /// The hand-written transaction: claim, compare, run, store.
    Hand,
    /// The same after a lookup, which makes a replay cheaper and a first run dearer.
    Lookup,
    /// Redis `SET NX` around the bare transaction.
    Redis,
    /// The `axum-idempotent` layer around the bare transaction's route.
    Layer,
    /// The attribute.
    Idem,
    /// The attribute, with a `RedisCache`.
    Cached,
    /// The attribute, with a `MemoryCache`.
    Memory,
    /// The attribute, with a keyring.
    Encrypted,
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// One caller, with its connections. The contenders share them, so that none gets a luckier server process.
pub trait Client: Send {
    fn pay(&mut self, contender: Contender, order: Order) -> Result<Receipt>;

    /// Times a duplicate of the order that made the payment `id`.
    fn replay(&mut self, contender: Contender, order: &Order, id: i64) -> Result<Duration> {
        let order = order.clone();
        let (time, receipt) = timed(|| self.pay(contender, order))?;
        ensure!(receipt.id == id, "{contender} did not replay");
        Ok(time)
    }
}

/// A rival's answer to a duplicate whose first call seems to be running.
#[derive(Debug)]
pub struct InFlight;

impl InFlight {
    pub fn caused(error: &anyhow::Error) -> bool {
        let conflict = error.downcast_ref().and_then(idem_diesel::Error::conflict);
        error.is::<Self>() || conflict == Some(Conflict::InFlight)
    }
}

impl fmt::Display for InFlight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the first call is still running")
    }
}

impl std::error::Error for InFlight {}
