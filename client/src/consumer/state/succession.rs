//! When each partition is fetched, and when a sealed one is let go.
//!
//! A group's member lets go only once all that it has delivered is stored. Otherwise, if it died,
//! the next owner would deliver a key's old records after its successor's.

use std::collections::BTreeSet;
use std::ops::Range;

use stamplog_proto::v1::KeyRanges;

use super::{Claim, Holding, Key, Phase, State};
use crate::ConsumerEvent;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Turn {
    /// For its start to be known, or for its predecessors.
    Waiting,
    Fetching,
    /// It is sealed, and all its records have been delivered.
    Over,
}

/// How the fetches are to change.
#[derive(Default)]
pub(in crate::consumer) struct Turns {
    pub(in crate::consumer) stop: Vec<Key>,
    pub(in crate::consumer) begin: Vec<(Claim, Range<u64>)>,
}

impl Holding {
    fn is_read_out(&self) -> bool {
        self.sealed_at.is_some_and(|end| self.next() >= Some(end))
    }
}

impl State {
    /// For a lone consumer.
    pub(in crate::consumer) fn on_ranges(&mut self, topic: u64, ranges: KeyRanges) {
        for (key, holding) in self.holdings.range_mut((topic, 0)..=(topic, u32::MAX)) {
            holding.sealed_at =
                holding.sealed_at.or(ranges.get(key.1).and_then(|it| it.sealed_at()));
        }
        self.ranges.insert(topic, ranges);
        self.may_turn = true;
    }

    fn held_back(&self) -> BTreeSet<Key> {
        let of_topic = |(&topic, ranges): (&u64, &KeyRanges)| {
            let held = ranges
                .held(|id, _| self.holdings.get(&(topic, id)).is_none_or(Holding::is_read_out));
            held.into_iter().map(move |id| (topic, id))
        };
        self.ranges.iter().flat_map(of_topic).collect()
    }

    /// `None` if nothing has changed. Otherwise there may be notices too.
    pub(in crate::consumer) fn take_turns(&mut self) -> Option<Turns> {
        std::mem::take(&mut self.may_turn).then_some(())?;
        let (held, is_member) = (self.held_back(), self.ranges.is_empty());
        let (mut turns, mut finished, mut stored) = (Turns::default(), Vec::new(), Vec::new());
        for (&key, holding) in self.holdings.iter_mut().filter(|(_, it)| it.phase == Phase::Active)
        {
            let Some(unread) = holding.unread.clone() else { continue };
            let turn = match holding.is_read_out() {
                true => Turn::Over,
                false if held.contains(&key) => Turn::Waiting,
                false => Turn::Fetching,
            };
            match (std::mem::replace(&mut holding.turn, turn), turn) {
                (Turn::Over, Turn::Over)
                    if is_member && (self.auto_commit || !holding.has_unstored_records()) =>
                {
                    holding.phase = Phase::Revoked;
                    stored.push(key);
                }
                (before, now) if before == now => {}
                (_, Turn::Fetching) => turns.begin.push((holding.claim, unread)),
                (_, now) => {
                    turns.stop.push(key);
                    finished.extend((now == Turn::Over).then_some(key));
                }
            }
        }
        // The application gets the chance to finish its work before they are let go.
        self.may_turn = !finished.is_empty();
        self.has_revoked |= !stored.is_empty();
        self.announce(ConsumerEvent::Finished, finished);
        self.announce(ConsumerEvent::Revoked, stored);
        Some(turns)
    }

    /// Whether all that it holds has been delivered to its end, and leads to nothing more.
    pub(in crate::consumer) fn is_at_end(&self) -> bool {
        let is_member = self.ranges.is_empty();
        self.holdings.values().all(|holding| match (holding.turn, &holding.unread) {
            (Turn::Over, _) => !is_member,
            _ if holding.phase != Phase::Active => true,
            (_, None) => false,
            (turn, Some(unread)) => unread.is_empty() || (turn == Turn::Waiting && !is_member),
        })
    }
}
