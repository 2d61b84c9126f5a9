//! A partition's state machine: its producers, its gaps, its start, and its order to compact.
//!
//! The committed state is kept apart from the effect of later entries. So a cut only discards that
//! effect, and a checkpoint holds nothing that a view change could take back.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use bytes::{Buf, BufMut, TryGetError};
use prost::Message;
use stamplog_proto::batch::BatchHeader;
use stamplog_proto::peer::{Compaction, Control};
use stamplog_vsr::{Entry, EntryKind, Offset, OpNumber, Position};

use super::gap_of;
use super::producers::{Admission, Batch, Opening, Producer, Producers};

const SNAPSHOT_FORMAT: u16 = 1;
/// The version of the control entries in a partition's log.
pub(crate) const CONTROL_FORMAT: u32 = 1;

/// An order to compact. Each replica carries it out in its own time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Order {
    /// The entry that gave it.
    pub(crate) op: OpNumber,
    pub(crate) through: OpNumber,
    pub(crate) tombstone_ms: u64,
}

#[derive(Debug)]
enum Effect {
    Batch(Batch),
    Gap(Range<Offset>),
    /// `None` if a later release wrote it. With the offset at which it lies.
    Control(Option<Control>, Offset),
}

#[derive(Debug, Default)]
pub(crate) struct Partition {
    producers: Producers,
    /// Those that end above the start.
    gaps: Vec<Range<Offset>>,
    start: Offset,
    order: Option<Order>,
    uncommitted: VecDeque<(OpNumber, Effect)>,
    /// The producers that have uncommitted batches, as they are at the head of the log.
    at_head: BTreeMap<i64, Producer>,
}

impl Partition {
    /// Frees the room that uncommitted batches took.
    pub(crate) fn shrink(&mut self) {
        self.uncommitted.shrink_to_fit();
        if self.at_head.is_empty() {
            self.at_head = BTreeMap::new();
        }
    }

    pub(super) fn gaps(&self) -> &[Range<Offset>] {
        &self.gaps
    }

    pub(super) fn start(&self) -> Offset {
        self.start
    }

    pub(super) fn order(&self) -> Option<Order> {
        self.order
    }

    pub(super) fn kind_of(control: &[u8]) -> EntryKind {
        let seals = Control::decode(control).is_ok_and(|control| control.seals);
        if seals { EntryKind::Seal } else { EntryKind::Control }
    }

    pub(super) fn admit(&self, batch: &BatchHeader, opening: Opening, now_ms: i64) -> Admission {
        let Some(stamp) = batch.producer else { return Admission::Append };
        match self.at_head.get(&stamp.id).or_else(|| self.producers.get(stamp.id)) {
            Some(producer) => producer.admit(stamp, batch.records),
            None => match self.producers.check_room(now_ms) {
                Ok(()) if opening == Opening::Anywhere => Admission::Append,
                Ok(()) => Producer::default().admit(stamp, batch.records),
                Err(error) => Admission::Refuse(error),
            },
        }
    }

    pub(super) fn on_append(&mut self, entry: &Entry) {
        if let Some(gap) = gap_of(entry) {
            self.uncommitted.push_back((entry.op, Effect::Gap(gap)));
        } else if entry.kind != EntryKind::Data {
            let control =
                Control::decode(&*entry.payload).ok().filter(|c| c.format <= CONTROL_FORMAT);
            self.uncommitted.push_back((entry.op, Effect::Control(control, entry.base_offset)));
        } else if let Ok(BatchHeader { producer: Some(stamp), offsets: records, .. }) =
            BatchHeader::parse(&entry.payload)
        {
            let &Entry { op, base_offset, append_time_ms, .. } = entry;
            self.push(Batch { stamp, records, op, base_offset, append_time_ms });
        }
    }

    fn push(&mut self, batch: Batch) {
        let committed = || self.producers.get(batch.stamp.id).cloned().unwrap_or_default();
        self.at_head.entry(batch.stamp.id).or_insert_with(committed).push(batch);
        self.uncommitted.push_back((batch.op, Effect::Batch(batch)));
    }

    pub(super) fn on_cut(&mut self, head: OpNumber) {
        self.at_head.clear();
        for (op, effect) in std::mem::take(&mut self.uncommitted) {
            match effect {
                _ if op > head => break,
                Effect::Batch(batch) => self.push(batch),
                other => self.uncommitted.push_back((op, other)),
            }
        }
    }

    pub(super) fn on_commit(&mut self, commit: OpNumber) -> Result<(), String> {
        while let Some((op, effect)) = self.uncommitted.pop_front_if(|(op, _)| *op <= commit) {
            match effect {
                Effect::Gap(gap) => self.gaps.extend((gap.end > self.start).then_some(gap)),
                Effect::Control(Some(control), end) => self.obey(op, control, end),
                Effect::Control(None, _) => {
                    return Err(format!(
                        "entry {op} is not an order of format {CONTROL_FORMAT}, so a later release \
                         wrote it; upgrade this node"
                    ));
                }
                Effect::Batch(batch) => {
                    self.producers.apply(batch);
                    if self.at_head.get(&batch.stamp.id).and_then(Producer::last) == Some(&batch) {
                        self.at_head.remove(&batch.stamp.id);
                    }
                }
            }
        }
        Ok(())
    }

    /// Obeying an order again, or an earlier one, changes nothing.
    fn obey(&mut self, op: OpNumber, control: Control, end: Offset) {
        self.raise_start(Offset(control.start_offset.unwrap_or(0)).min(end));
        if let Some(Compaction { through, tombstone_ms }) = control.compaction
            && self.order.is_none_or(|order| order.op < op)
        {
            self.order = Some(Order { op, through: OpNumber(through).min(op), tombstone_ms });
        }
    }

    fn raise_start(&mut self, start: Offset) {
        self.start = self.start.max(start);
        self.gaps.retain(|gap| gap.end > self.start);
    }

    /// A base has given up the records below its start, of which an older checkpoint knows nothing.
    pub(crate) fn keep_start_of(&mut self, base: &[u8]) -> Result<(), String> {
        Self::restore(base).map(|base| self.raise_start(base.start))
    }

    /// A state from which the entries after `at` lead to the committed one.
    pub(super) fn snapshot(&self, at: Position) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_u16_le(SNAPSHOT_FORMAT);
        out.put_u64_le(self.start.0);
        let order = self.order.filter(|order| order.op <= at.op);
        let order = order.map_or([0; 3], |o| [o.op.0, o.through.0, o.tombstone_ms]);
        order.into_iter().for_each(|field| out.put_u64_le(field));
        let gaps = &self.gaps[..self.gaps.partition_point(|gap| gap.end <= at.end_offset)];
        out.put_u64_le(gaps.len() as u64);
        for gap in gaps {
            out.put_u64_le(gap.start.0);
            out.put_u64_le(gap.end.0);
        }
        self.producers.encode(at.op, &mut out);
        out
    }

    pub(super) fn restore(mut snapshot: &[u8]) -> Result<Self, String> {
        let short = |error: TryGetError| format!("its snapshot is malformed: {error}");
        let format = snapshot.try_get_u16_le().map_err(short)?;
        if format != SNAPSHOT_FORMAT {
            return Err(format!(
                "its snapshot has format {format}, and this release reads {SNAPSHOT_FORMAT}; \
                 upgrade this node"
            ));
        }
        let mut number = || snapshot.try_get_u64_le().map_err(short);
        let start = Offset(number()?);
        let (op, through, tombstone_ms) = (OpNumber(number()?), OpNumber(number()?), number()?);
        let order = (op > OpNumber(0)).then_some(Order { op, through, tombstone_ms });
        let gaps = (0..number()?).map(|_| Ok(Offset(number()?)..Offset(number()?)));
        let gaps = gaps.collect::<Result<_, String>>()?;
        let producers = Producers::decode(snapshot).map_err(short)?;
        Ok(Self { producers, gaps, start, order, ..Self::default() })
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use stamplog_proto::batch::{BatchBuilder, Codec, ProducerStamp, Record};
    use stamplog_vsr::View;

    use super::*;

    fn header(id: i64, epoch: i16, sequence: i32) -> BatchHeader {
        let producer = Some(ProducerStamp { id, epoch, sequence });
        BatchHeader {
            records: 1,
            offsets: 1,
            codec: Codec::None,
            max_timestamp_ms: 0,
            log_append_time: false,
            producer,
        }
    }

    /// The entry after `log`: a batch of one record, or a gap.
    fn entry(log: &[Entry], producer: Option<ProducerStamp>) -> Entry {
        let mut builder = BatchBuilder::new();
        builder.push(&Record { key: None, value: None, headers: Vec::new(), timestamp_ms: 0 });
        let op = log.len() as u64 + 1;
        Entry {
            op: OpNumber(op),
            view: View(0),
            kind: if producer.is_some() { EntryKind::Data } else { EntryKind::Gap },
            base_offset: Offset(op - 1),
            end_offset: Offset(op),
            append_time_ms: 0,
            max_timestamp_ms: 0,
            checksum: 0,
            payload: producer.map_or_else(Bytes::new, |_| builder.finish(producer)),
        }
    }

    fn end(log: &[Entry]) -> Position {
        log.last().map(Entry::position).unwrap_or_default()
    }

    fn all_headers() -> impl Iterator<Item = BatchHeader> {
        (0..2).flat_map(|id| (0..2).flat_map(move |e| (0..12).map(move |s| header(id, e, s))))
    }

    #[test]
    fn a_checkpoint_from_before_the_base_does_not_lower_the_start() {
        let with_start = |start| Partition { start: Offset(start), ..Partition::default() };
        let base = with_start(50).snapshot(Position::default());
        for (checkpoint, expected) in [(10, 50), (70, 70)] {
            let mut partition = with_start(checkpoint);
            partition.keep_start_of(&base).unwrap();
            assert_eq!(partition.start(), Offset(expected));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_state_is_a_function_of_the_log_whatever_was_cut_or_restored(
            steps in prop::collection::vec((0..11u8, any::<prop::sample::Index>()), 0..60),
        ) {
            let (mut partition, mut log, mut commit) = (Partition::default(), Vec::new(), 0);
            for (step, pick) in steps {
                let uncommitted_prefix = commit + pick.index(log.len() - commit + 1);
                match step {
                    0 => {
                        log.truncate(uncommitted_prefix);
                        partition.on_cut(OpNumber(log.len() as u64));
                    }
                    1 | 2 => {
                        commit = uncommitted_prefix;
                        partition.on_commit(OpNumber(commit as u64)).unwrap();
                    }
                    3 => {
                        let base = pick.index(commit + 1);
                        partition = Partition::restore(&partition.snapshot(end(&log[..base]))).unwrap();
                        log[base..].iter().for_each(|entry| partition.on_append(entry));
                        partition.on_commit(OpNumber(commit as u64)).unwrap();
                    }
                    4 => {
                        let number = pick.index(log.len() + 2) as u64;
                        let compaction = Some(Compaction { through: number, tombstone_ms: number });
                        let control = Control { start_offset: Some(number), compaction, ..Control::default() };
                        let (kind, payload) = (EntryKind::Control, control.encode_to_vec().into());
                        log.push(Entry { kind, payload, ..entry(&log, None) });
                        partition.on_append(&log[log.len() - 1]);
                    }
                    _ => {
                        let next = all_headers().filter(|h| partition.admit(h, Opening::AtZero, 0) == Admission::Append);
                        let mut choices: Vec<_> = next.map(|header| header.producer).collect();
                        choices.push(None);
                        log.push(entry(&log, *pick.get(&choices)));
                        partition.on_append(&log[log.len() - 1]);
                    }
                }
            }

            let mut replayed = Partition::default();
            log.iter().for_each(|entry| replayed.on_append(entry));
            for header in all_headers() {
                prop_assert_eq!(partition.admit(&header, Opening::AtZero, 0), replayed.admit(&header, Opening::AtZero, 0));
            }
            replayed.on_commit(OpNumber(commit as u64)).unwrap();
            prop_assert_eq!(partition.snapshot(end(&log)), replayed.snapshot(end(&log)));
        }

        #[test]
        fn a_snapshot_that_restores_is_written_back_no_longer(tail: Vec<u8>, gaps in 0..3u64) {
            let bytes = [&SNAPSHOT_FORMAT.to_le_bytes()[..], &[0; 32], &gaps.to_le_bytes(), &tail].concat();
            if let Ok(partition) = Partition::restore(&bytes) {
                let all = Position { op: OpNumber(u64::MAX), end_offset: Offset(u64::MAX) };
                prop_assert!(partition.snapshot(all).len() <= bytes.len());
            }
        }
    }
}
