//! What is remembered of compacted records: for each stretch of offsets, its size and its times.

use bytes::Bytes;
use prost::Message;
use stamplog_proto::peer::{CompactionNotes, Stretch};
use stamplog_storage::LogView;
use stamplog_vsr::{Offset, OpNumber};

const MAX_STRETCHES: usize = 64;

#[derive(Clone, Default)]
pub(super) struct Stretches(CompactionNotes);

impl Stretches {
    #[cfg(test)]
    pub(super) fn decode(notes: Bytes) -> Self {
        Self(CompactionNotes::decode(notes).unwrap())
    }

    pub(super) fn of(log: &LogView) -> Self {
        let notes = log.compacted().and_then(|c| CompactionNotes::decode(c.notes.clone()).ok());
        Self(notes.unwrap_or_default())
    }

    /// The last order that has been carried out in full.
    pub(super) fn order(&self) -> OpNumber {
        OpNumber(self.0.order)
    }

    /// The last pass kept no record below this.
    pub(super) fn start(&self) -> Offset {
        Offset(self.0.start_offset)
    }

    pub(super) fn compacted_ms(&self) -> i64 {
        self.0.compacted_ms
    }

    pub(super) fn bytes(&self) -> u64 {
        self.iter().fold(0, |sum, stretch| stretch.bytes.saturating_add(sum))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Stretch> {
        self.0.stretches.iter()
    }
}

/// The notes for `stretches`, after a compaction that ends now.
pub(super) fn encode(
    mut stretches: Vec<Stretch>,
    order: OpNumber,
    start: Offset,
    now_ms: i64,
) -> Bytes {
    stretches.retain(|stretch| stretch.bytes > 0);
    while stretches.len() > MAX_STRETCHES {
        // A merge delays the older stretch's expiry, so the pair goes for which that delay is the
        // smallest share of its age. Merging the newest each time would delay them for ever.
        let delay = |&at: &usize| {
            let time = |at: usize| stretches[at].compacted_ms as f64;
            (time(at + 1) - time(at - 1)) / (now_ms as f64 - time(at + 1)).max(1.0)
        };
        let pairs = 1..stretches.len() - 1;
        let at = pairs.min_by(|a, b| delay(a).total_cmp(&delay(b))).expect("there are pairs");
        let older = stretches.remove(at);
        let merged = &mut stretches[at];
        merged.bytes = merged.bytes.saturating_add(older.bytes);
        merged.appended_ms = merged.appended_ms.max(older.appended_ms);
        merged.compacted_ms = merged.compacted_ms.max(older.compacted_ms);
        merged.has_tombstones |= older.has_tombstones;
    }
    CompactionNotes { order: order.0, compacted_ms: now_ms, stretches, start_offset: start.0 }
        .encode_to_vec()
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_never_makes_a_record_older_nor_much_younger() {
        let mut stretches = Vec::new();
        for at in 1..=5000 {
            let compacted_ms = at as i64 * 1000;
            stretches.push(Stretch {
                end_offset: at,
                bytes: 1,
                compacted_ms,
                ..Stretch::default()
            });
            let notes = encode(stretches, OpNumber(0), Offset(0), compacted_ms);
            stretches = CompactionNotes::decode(notes).unwrap().stretches;
        }
        assert_eq!(stretches.len(), MAX_STRETCHES);
        for offset in 0..5000 {
            let age = 5000 - (offset + 1) as i64;
            let stretch = stretches.iter().find(|stretch| stretch.end_offset > offset).unwrap();
            let noted = 5000 - stretch.compacted_ms / 1000;
            assert!((age / 2..=age).contains(&noted), "{age} s old, and noted as {noted} s");
        }
    }
}
