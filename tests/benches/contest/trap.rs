//! Holds up a call at a chosen moment, so that it can be raced or killed there.

use std::sync::{PoisonError, RwLock};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Moment {
    /// The payment is written.
    BeforeCommit,
    /// The payment is committed, and the caller has not heard.
    AfterCommit,
}

type Trap = Option<(Moment, fn())>;

static TRAP: RwLock<Trap> = RwLock::new(None);

pub fn set(trap: Trap) {
    *TRAP.write().unwrap_or_else(PoisonError::into_inner) = trap;
}

pub fn pass(now: Moment) {
    let trap = *TRAP.read().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, hold)) = trap.filter(|&(moment, _)| moment == now) {
        hold();
    }
}
