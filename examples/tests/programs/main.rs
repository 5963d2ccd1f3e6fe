//! Runs the examples as processes.
//!
//! `cargo test` builds the examples, but not when `--test` selects this binary alone. Then first run
//! `cargo build --workspace --features full --examples`.

mod broker;
mod demos;
mod orders;
mod process;
mod signature;
mod tripwire;
mod web;
mod webhook;
