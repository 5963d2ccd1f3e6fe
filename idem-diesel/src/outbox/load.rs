//! The sizes and the contents of messages, a bounded number of bytes at a time.

use foldhash::HashMap;

use super::delivery::{Content, Delivery, Envelope};
use super::lane::{Claim, Lane, Origin};
use super::room::MAX_BYTES;
use super::tables::{SHARED, groups};
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::keys::rows::row;
use crate::store::Store;
use crate::transaction::state::Transaction;

/// A message that a relay may claim or move.
pub(super) struct Candidate {
    pub(super) lane: i64,
    pub(super) envelope: Envelope,
    pub(super) bytes: Option<i64>,
    pub(super) content: Option<Content>,
}

/// The size that a relay expects of unmeasured messages, from the largest recent one.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    largest: i64,
}

impl Sizes {
    pub(super) const UNKNOWN: Self = Self { largest: MAX_BYTES / 4 };
    /// Messages of up to this size are read together with their positions.
    pub(super) const TINY: i64 = 512;

    /// If recent messages were small, a size to assume instead of measuring. A larger message waits for the next turn.
    pub(super) fn assumed(self) -> Option<i64> {
        Some((2 * self.largest).max(Self::TINY)).filter(|&bytes| bytes <= 8 << 10)
    }

    /// Measures the first of the messages, and as many more as are likely to fit in `bytes`.
    pub(super) async fn measure(
        &mut self,
        tx: &mut Transaction<'_>,
        table: &Table,
        is_held: bool,
        messages: Vec<&mut Candidate>,
        bytes: i64,
    ) -> Result<(), Error> {
        row! {
            struct Size {
                position: i64,
                bytes: i64,
            }
        }
        let page = usize::try_from(bytes / self.largest.max(1)).unwrap_or(0).clamp(1, 500);
        let unmeasured = messages.into_iter().filter(|message| message.bytes.is_none()).take(page);
        let mut unmeasured: HashMap<_, _> =
            unmeasured.map(|message| (message.envelope.position, &mut message.bytes)).collect();
        self.largest = 0;
        for group in groups(&unmeasured.keys().copied().collect::<Vec<_>>()) {
            let query = select(table, const { SHARED.get("size") }, is_held).among("among", &group);
            for Size { position, bytes } in tx.load(query).await? {
                self.largest = self.largest.max(bytes);
                unmeasured.entry(position).and_modify(|size| **size = Some(bytes));
            }
        }
        Ok(())
    }
}

fn select<'a>(table: &Table, columns: &'static str, is_held: bool) -> Statement<'a> {
    Statement::on(table, columns).within(if is_held {
        const { SHARED.get("of_held") }
    } else {
        const { SHARED.get("of_sent") }
    })
}

pub(super) struct Chosen {
    pub(super) claim: Claim,
    pub(super) messages: Vec<Candidate>,
    pub(super) bytes: i64,
}

/// Reads what was chosen, with no lock held. A lane ends before a message that has gone, or is larger than was assumed.
pub(super) async fn load(
    tx: &mut Transaction<'_>,
    store: &Store,
    origin: &Origin,
    mut chosen: Vec<Chosen>,
    sizes: &mut Sizes,
) -> Result<Vec<Lane>, Error> {
    for is_held in [false, true] {
        let lanes = chosen.iter_mut().filter(|lane| lane.claim.is_held == is_held);
        let mut unread: Vec<_> =
            lanes.flat_map(|lane| &mut lane.messages).filter(|it| it.content.is_none()).collect();
        unread.sort_by_key(|message| message.envelope.position);
        // Read in pages, as a driver keeps several copies of a whole result in memory.
        let mut total = 0;
        let pages = unread.split_inclusive_mut(|message| {
            total += message.bytes.unwrap_or(0);
            total >= MAX_BYTES / 8 && std::mem::take(&mut total) > 0
        });
        for page in pages.collect::<Vec<_>>() {
            read(tx, store, is_held, page).await?;
        }
    }
    let contents =
        chosen.iter().flat_map(|lane| &lane.messages).filter_map(|message| message.content.as_ref());
    sizes.largest = contents.map(|content| content.bytes).max().unwrap_or(sizes.largest);

    let lane = |Chosen { claim, messages, .. }| {
        let delivery = |message: Candidate| {
            let content = message.content.filter(|content| content.payload.is_some())?;
            Some(Delivery::new(message.envelope, content, store))
        };
        let messages = messages.into_iter().map_while(delivery).collect();
        Lane { origin: origin.clone(), claim, messages, delivered: Vec::new() }
    };
    Ok(chosen.into_iter().map(lane).collect())
}

async fn read(
    tx: &mut Transaction<'_>,
    store: &Store,
    is_held: bool,
    page: &mut [&mut Candidate],
) -> Result<(), Error> {
    row! {
        struct Loaded {
            position: i64,
            content: Content,
        }
    }
    let max_bytes = page.iter().filter_map(|message| message.bytes).max();
    for group in groups(&page.iter().map(|message| message.envelope.position).collect::<Vec<_>>()) {
        let query = select(store.valid_table()?, const { SHARED.get("content") }, is_held);
        let query = &query.int("max_bytes", max_bytes).among("among", &group);
        let rows =
            tx.run_alone(store.limits().busy_timeout, |tx, _| Box::pin(tx.load(query.clone()))).await?;
        for Loaded { position, content } in rows {
            if let Ok(index) = page.binary_search_by_key(&position, |message| message.envelope.position) {
                page[index].content = Some(content);
            }
        }
    }
    tx.end_implicit().await
}
