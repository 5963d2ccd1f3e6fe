//! Finding the message that kills its relay.
//!
//! After a lease has lapsed, all relays claim smaller batches, until they have claimed as many messages as that lease had.
//! Each further crash shrinks the batches. A crash with only one message under way counts against that message.

use idem_core::new_record::capped_micros;
use idem_core::retry::Attempts;

use super::held::{self, CRASH, Schedule, Sent};
use super::leases::Lapsed;
use super::overview::Overview;
use super::tables::{RELAYS, SHARED, count};
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::keys::rows::row;
use crate::transaction::state::Transaction;

const NARROWING: i64 = 8;
/// A crash costs far more than a refusal, so this many use up a message's attempts.
const MAX_CRASHES: u32 = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Caution {
    limit: i64,
    /// For how many more messages the limit holds.
    messages: i64,
}

impl Caution {
    pub(super) fn of(overview: &Overview) -> Self {
        Self { limit: overview.claim_limit.unwrap_or(1), messages: overview.limited_messages.unwrap_or(0) }
    }

    /// How many messages a relay may have under way.
    pub(super) fn limit(self) -> Option<usize> {
        usize::try_from(self.limit).ok().filter(|_| self.messages > 0)
    }

    pub(super) fn after_crash(self, messages: i64) -> Self {
        // A lease over the limit may be from before it, as when several relays are killed together. That says little.
        if self.messages > 0 && messages > self.limit {
            return Self { limit: (self.limit / 2).max(1), messages: self.messages.max(messages) };
        }
        Self { limit: (messages / NARROWING).max(1), messages }
    }

    pub(super) fn after_claim(self, messages: usize) -> Self {
        Self { messages: (self.messages - count(messages)).max(0), ..self }
    }

    pub(super) async fn write(self, tx: &mut Transaction<'_>, table: &Table) -> Result<(), Error> {
        tx.execute(Statement::on(table, const { RELAYS.get("insert_state") })).await?;
        let statement = Statement::on(table, const { RELAYS.get("set_claim_limit") });
        tx.execute(statement.int("claim_limit", self.limit).int("limited_messages", self.messages))
            .await
            .map(drop)
    }
}

/// Counts the crash against the message of a lease that had only one. Returns its schedule.
pub(super) async fn blame(
    tx: &mut Transaction<'_>,
    table: &Table,
    lapsed: &Lapsed,
    limits: Attempts,
    now: i64,
) -> Result<Option<Schedule>, Error> {
    row! {
        struct First {
            position: i64,
            id: String,
        }
    }
    let Some(lane) = lapsed.last_lane.filter(|_| lapsed.messages == 1) else { return Ok(None) };
    let after = |attempts: i64| {
        let attempts = attempts + i64::from(limits.max.div_ceil(MAX_CRASHES));
        let is_parked = limits.are_used_up(attempts);
        let due_at = (!is_parked).then(|| now + capped_micros(limits.pause_after(1)));
        Schedule { attempts, due_at, is_parked, last_error: Some(CRASH.into()) }
    };
    if let Some(first) = held::in_lane(tx, table, lane, i64::MIN, 1).await?.pop() {
        let schedule = after(first.attempts);
        return held::schedule(tx, table, &[(first.head.position, schedule.clone())])
            .await
            .map(|()| Some(schedule));
    }
    let query = Statement::on(table, const { SHARED.get("first_sent_of_lane") }).int("lane", lane);
    let Some(First { position, id }) = tx.load_first(query).await? else { return Ok(None) };
    let schedule = after(0);
    held::hold(tx, table, &[(Sent { position, id: Some(&id) }, schedule.clone())])
        .await
        .map(|_| Some(schedule))
}

#[cfg(test)]
mod tests {
    use super::Caution;

    #[test]
    fn each_crash_narrows_the_claims_until_as_many_messages_have_passed() {
        let first = Caution { limit: 1, messages: 0 }.after_crash(200);
        let second = first.after_claim(50).after_crash(25);
        assert_eq!([first, second, second.after_crash(3)].map(Caution::limit), [Some(25), Some(3), Some(1)]);
        assert_eq!([24, 25].map(|messages| second.after_claim(messages).limit()), [Some(3), None]);
    }

    #[test]
    fn relays_that_are_killed_together_narrow_the_claims_little() {
        let killed = |leases: &[i64]| {
            leases.iter().fold(Caution { limit: 1, messages: 0 }, |it, &n| it.after_crash(n))
        };
        assert_eq!(killed(&[1000, 900, 1000]), Caution { limit: 31, messages: 1000 });
        assert_eq!(killed(&[1000, 10]), Caution { limit: 1, messages: 10 });
    }
}
