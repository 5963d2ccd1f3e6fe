//! A shop that charges a card through a provider. It crashes after the charge, nobody retries, and the order is finished.
//!
//! ```sh
//! cargo run --features events --example provider
//! ```
//!
//! ```text
//! order 1, for 500 cents
//!   provider: charges 500 cents as ch_1
//!   shop: crashes
//!   client: no answer, and gives up
//!   order 1 is reserved
//! the shop starts again, with its completer
//!   provider: knows this key, and answers ch_1 again
//!   order 1 is paid
//! order 1 again
//!   client: 200 "ch_1" (replayed)
//! order 1 again, for 900 cents
//!   client: 422
//! order 2, for 100000 cents
//!   provider: declines 100000 cents
//!   client: 402
//!   order 2 is released
//! requests to the provider: 3, charges: 1
//! ```

mod checkout;
mod demo;
mod shop;
mod stand_in;

fn main() -> anyhow::Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => demo::run(),
        [database, provider, crashes] => shop::serve(database, provider, crashes.parse()?),
        _ => anyhow::bail!("run this without arguments"),
    }
}
