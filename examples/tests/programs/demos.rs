//! Each example prints what the comment at its top says.

use std::process::Command;

use ntest_timeout::timeout;

use crate::broker;
use crate::process::{example, lines};

#[track_caller]
fn assert_prints_as_documented(command: &mut Command, source: &str) {
    let comment = source.lines().map_while(|line| line.strip_prefix("//!"));
    let block = comment.skip_while(|line| *line != " ```text").skip(1).take_while(|line| *line != " ```");
    let documented: Vec<_> = block.map(|line| &line[1..]).collect();
    assert!(!documented.is_empty(), "the comment shows no output");
    assert_eq!(lines(command).unwrap(), documented);
}

#[test]
#[timeout(300_000)]
fn the_quickstart_makes_two_pledges() -> anyhow::Result<()> {
    assert_prints_as_documented(&mut example("quickstart")?, include_str!("../../quickstart.rs"));
    Ok(())
}

#[test]
#[timeout(300_000)]
fn a_webhook_counts_once_and_only_if_it_is_signed_and_recent() -> anyhow::Result<()> {
    assert_prints_as_documented(&mut example("webhook")?, include_str!("../../webhook/main.rs"));
    Ok(())
}

#[test]
#[timeout(300_000)]
fn a_payment_that_crashes_after_its_charge_is_finished_with_no_retry() -> anyhow::Result<()> {
    assert_prints_as_documented(&mut example("provider")?, include_str!("../../provider/main.rs"));
    Ok(())
}

#[test]
#[timeout(300_000)]
fn the_orders_demo_counts_each_event_once_on_its_own_broker_or_a_given_one() -> anyhow::Result<()> {
    let source = include_str!("../../orders/main.rs");
    assert_prints_as_documented(&mut example("orders")?, source);
    assert_prints_as_documented(example("orders")?.args(["demo", &broker::url()?]), source);
    Ok(())
}
