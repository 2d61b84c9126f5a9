//! Decides whether a batch may be the first that a partition sees of its producer.
//!
//! Kafka takes any sequence from a producer that it does not know. If a first batch is refused, as
//! by a partition that has no primary yet, the next one in flight then overtakes it. So on each
//! connection only the batch that is next in line has that freedom.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use siphasher::sip::SipHasher13;
use stamplog_proto::batch::{BatchHeader, sequence_after};

use crate::machine::Opening;

/// Beyond this, a connection's new producers start at sequence 0.
const MAX_LINES: usize = 100_000;

/// The next sequence of each line: a producer's epoch in a partition, by a hash of those.
#[derive(Default)]
pub(super) struct Openings(BTreeMap<u64, i32>);

/// A batch's place in its line.
#[derive(Clone, Copy)]
pub(super) struct Place {
    line: u64,
    sequence: i32,
    records: u32,
}

/// The lines into one topic.
pub(super) struct Lines(SipHasher13);

impl Lines {
    pub(super) fn of(topic: &str) -> Self {
        let mut hasher = SipHasher13::new();
        topic.hash(&mut hasher);
        Self(hasher)
    }

    /// `None` unless the batch is idempotent.
    pub(super) fn place(&self, partition: i32, batch: &[u8]) -> Option<Place> {
        let BatchHeader { producer, records, .. } = BatchHeader::parse(batch).ok()?;
        let (stamp, mut hasher) = (producer?, self.0);
        (partition, stamp.id, stamp.epoch).hash(&mut hasher);
        Some(Place { line: hasher.finish(), sequence: stamp.sequence, records })
    }
}

impl Openings {
    pub(super) fn on_sent(&mut self, place: Place) -> Opening {
        if self.0.len() < MAX_LINES {
            self.0.entry(place.line).or_insert(place.sequence);
        }
        let is_next = self.0.get(&place.line) == Some(&place.sequence);
        if is_next { Opening::Anywhere } else { Opening::AtZero }
    }

    pub(super) fn on_acknowledged(&mut self, place: Place) {
        if let Some(next) = self.0.get_mut(&place.line) {
            *next = sequence_after(place.sequence, place.records);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_unacknowledged_batch_may_open() {
        let (mut openings, at) =
            (Openings::default(), |sequence| Place { line: 1, sequence, records: 2 });
        assert_eq!(openings.on_sent(at(10)), Opening::Anywhere);
        assert_eq!(openings.on_sent(at(12)), Opening::AtZero);
        assert_eq!(openings.on_sent(at(10)), Opening::Anywhere);
        openings.on_acknowledged(at(10));
        assert_eq!(openings.on_sent(at(14)), Opening::AtZero);
        assert_eq!(openings.on_sent(at(12)), Opening::Anywhere);
        assert_eq!(openings.on_sent(Place { line: 2, ..at(14) }), Opening::Anywhere);
    }
}
