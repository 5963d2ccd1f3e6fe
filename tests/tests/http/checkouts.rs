//! How many of an r2d2 pool's connections are in use at once.
//!
//! The pool's size does not tell: r2d2 opens a connection each time a caller wakes and finds none free.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use diesel::r2d2::HandleEvent;
use diesel::r2d2::event::{CheckinEvent, CheckoutEvent};

#[derive(Debug, Default, Clone)]
pub struct Checkouts {
    current: Arc<AtomicUsize>,
    peak: Arc<AtomicUsize>,
}

impl Checkouts {
    pub fn peak(&self) -> usize {
        self.peak.load(SeqCst)
    }
}

impl HandleEvent for Checkouts {
    fn handle_checkout(&self, _: CheckoutEvent) {
        self.peak.fetch_max(self.current.fetch_add(1, SeqCst) + 1, SeqCst);
    }

    fn handle_checkin(&self, _: CheckinEvent) {
        self.current.fetch_sub(1, SeqCst);
    }
}
