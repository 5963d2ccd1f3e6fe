//! Writing down what has become of the lanes that a relay has sent. Doing it twice does no harm.

use std::collections::BTreeSet;

use super::delivery::Delivery;
use super::held::{self, Positions, Schedule};
use crate::driver::table::Table;
use crate::error::Error;
use crate::transaction::state::Transaction;

/// A lane that the relay has done with.
pub(super) struct SentLane {
    pub(super) lane: i64,
    /// Whether its messages came from `idem_held`.
    pub(super) is_held: bool,
    pub(super) delivered: Vec<Delivery>,
    /// The message after those, if it was refused.
    pub(super) refused: Option<(Delivery, Schedule)>,
}

pub(super) async fn settle(tx: &mut Transaction<'_>, table: &Table, lanes: &[SentLane]) -> Result<(), Error> {
    let delivered =
        |is_held| lanes.iter().filter(move |lane| lane.is_held == is_held).flat_map(|lane| &lane.delivered);
    let positions = |is_held| delivered(is_held).map(|message| message.row().position).collect::<Vec<_>>();
    let (from_outbox, mut from_held) = (positions(false), positions(true));
    let newest = lanes
        .iter()
        .flat_map(|lane| &lane.delivered)
        .map(|message| message.row().created_at)
        .max()
        .unwrap_or(0);
    let mut changed: BTreeSet<_> = lanes.iter().filter(|lane| lane.is_held).map(|lane| lane.lane).collect();

    // A lane that crowded others out has been moved while it was sent.
    if (Positions { positions: &from_outbox, newest }).delete_sent(tx, table).await? < from_outbox.len() {
        for message in delivered(false).collect::<Vec<_>>() {
            if let Some(moved) = held::by_id(tx, table, message.id()).await? {
                from_held.push(moved.position);
                changed.insert(moved.lane);
            }
        }
    }
    Positions { positions: &from_held, newest }.delete_held(tx, table).await?;

    for lane in lanes {
        let Some((message, schedule)) = &lane.refused else { continue };
        if !lane.is_held {
            Positions { positions: &[message.row().position], newest: message.row().created_at }
                .hold(tx, table)
                .await?;
        }
        match held::of_lane(tx, table, lane.lane, 1).await?.first() {
            Some(first) if first.id == message.id() => {
                schedule.write(tx, table, first.position).await?;
                changed.remove(&lane.lane);
            }
            _ => drop(changed.insert(lane.lane)),
        }
    }
    for lane in changed {
        held::schedule_first(tx, table, lane).await?;
    }
    Ok(())
}
