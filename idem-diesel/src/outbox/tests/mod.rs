//! The relay's decisions, with the test as its only sender. So no thread runs, and each outcome is exact.

mod dispatch;
mod judge;
mod senders;
mod tables;
mod turns;
