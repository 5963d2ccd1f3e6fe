//! One suite for every connection type.
//!
//! Each case is plain sync code over `harness::Conn`, which reaches idem's sync or async API as its driver needs.
//! It gets a database of its own. A case that only some drivers can meet names the capability that it needs.

// `&mut Conn` is itself the connection type that idem is given.
#![allow(clippy::mut_mut)]

#[macro_use]
mod harness;

mod attribute;
mod batches;
mod broker;
mod caching;
mod calls;
mod cancellation;
mod causes;
mod checks;
mod cleanup;
#[cfg(feature = "full")]
mod command;
#[cfg(feature = "full")]
mod command_connections;
mod crashes;
mod deadlines;
mod downstream_keys;
mod encryption;
mod errors;
mod expiry;
mod failures;
mod growth;
mod injection;
mod input;
mod insert_once;
mod joined;
mod nesting;
#[cfg(feature = "full")]
mod observability;
mod outbox;
mod outbox_destinations;
mod outbox_faults;
mod outbox_stores;
mod outbox_troubles;
mod outbox_waits;
mod pools;
mod races;
mod records;
#[cfg(feature = "full")]
mod redis_gate;
mod reencrypt;
mod renames;
mod responses;
mod schema;
mod settling;
mod sharding;
mod shop;
mod steps;
mod steps_completer;
mod steps_faults;
mod steps_limits;
mod steps_waiting;
mod store;
mod stored;
mod support;
mod waiting;
#[cfg(feature = "full")]
mod wire;
mod workers;

fn main() -> std::process::ExitCode {
    let status = harness::run(&[
        attribute::CASES,
        batches::CASES,
        calls::CASES,
        cancellation::CASES,
        causes::CASES,
        checks::CASES,
        cleanup::CASES,
        #[cfg(feature = "full")]
        command::CASES,
        #[cfg(feature = "full")]
        command_connections::CASES,
        crashes::CASES,
        deadlines::CASES,
        downstream_keys::CASES,
        errors::CASES,
        expiry::CASES,
        failures::CASES,
        growth::CASES,
        injection::CASES,
        input::CASES,
        insert_once::CASES,
        joined::CASES,
        nesting::CASES,
        #[cfg(feature = "full")]
        observability::CASES,
        pools::CASES,
        races::CASES,
        records::CASES,
        #[cfg(feature = "full")]
        redis_gate::CASES,
        reencrypt::CASES,
        renames::CASES,
        responses::CASES,
        schema::CASES,
        settling::CASES,
        sharding::CASES,
        store::CASES,
        stored::CASES,
        stored::second::CASES,
        stored::third::CASES,
        caching::CASES,
        encryption::CASES,
        outbox::CASES,
        outbox_destinations::CASES,
        outbox_troubles::CASES,
        outbox_faults::CASES,
        outbox_stores::CASES,
        outbox_waits::CASES,
        steps::CASES,
        steps_completer::CASES,
        steps_faults::CASES,
        steps_limits::CASES,
        steps_waiting::CASES,
        support::CASES,
        workers::CASES,
        waiting::CASES,
        #[cfg(feature = "full")]
        wire::CASES,
    ]);
    injection::print_totals();
    status
}
