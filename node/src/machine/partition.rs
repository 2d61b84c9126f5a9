//! A partition's state machine: its producers, its transactions, its gaps, and what it was ordered to do.
//!
//! The committed state is kept apart from the effect of later entries. So a cut only discards that
//! effect, and a checkpoint holds nothing that a view change could take back.

mod admission;
mod snapshot;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use prost::Message;
use stamplog_proto::batch::{BatchHeader, Marker, Part, sequence_after};
use stamplog_proto::peer::{BeginTransaction, Compaction, Control};
use stamplog_vsr::{Entry, EntryKind, Offset, OpNumber};

use super::producers::{Batch, Producer, Producers};
use super::transactions::{AbortedSet, Open, Step, Transactions};
use super::{History, gap_of};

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
    Control(Option<Box<Control>>, Offset),
}

#[derive(Debug, Default)]
pub(crate) struct Partition {
    producers: Producers,
    /// Those that end above the start.
    gaps: Vec<Range<Offset>>,
    /// Where the last gap ended, even if the start has passed it.
    gap_end: Offset,
    start: Offset,
    order: Option<Order>,
    /// Absent until it has seen one.
    transactions: Option<Box<Transactions>>,
    /// Likewise.
    history: Option<Box<History>>,
    /// The first entry that closes it, which may yet be cut.
    closing: Option<OpNumber>,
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

    pub(crate) fn history(&self) -> Option<&History> {
        self.history.as_deref()
    }

    pub(crate) fn gap_end(&self) -> Offset {
        self.gap_end
    }

    /// The first record of the oldest open transaction.
    pub(crate) fn stable(&self) -> Option<Offset> {
        self.transactions.as_ref()?.stable()
    }

    pub(crate) fn open_transactions(&self) -> impl Iterator<Item = (i64, Open)> {
        self.transactions.iter().flat_map(|all| all.open())
    }

    /// Whether this producer has an open transaction here, as of the log's last entry.
    pub(crate) fn takes(&self, producer_id: i64, epoch: i16) -> bool {
        self.transactions.as_ref().is_some_and(|all| all.takes(producer_id, epoch))
    }

    pub(crate) fn aborted_end(&self) -> Offset {
        self.transactions.as_ref().map_or(Offset(0), |all| all.aborted.end())
    }

    pub(crate) fn aborted(&self, offsets: Range<Offset>) -> AbortedSet {
        self.transactions.as_ref().map(|all| all.aborted.among(offsets)).unwrap_or_default()
    }

    /// No aborted record is left below `end`.
    pub(crate) fn forget_aborted(&mut self, end: Offset) {
        self.transactions.iter_mut().for_each(|all| all.aborted.forget_below(end));
    }

    /// The last committed batch of each producer: its id, epoch, last sequence and time.
    pub(crate) fn producers(&self) -> impl Iterator<Item = (i64, i16, i32, i64)> {
        self.producers.last_batches().map(|Batch { stamp, records, append_time_ms, .. }| {
            let last = sequence_after(stamp.sequence, records.wrapping_sub(1));
            (stamp.id, stamp.epoch, last, append_time_ms)
        })
    }

    pub(super) fn on_append(&mut self, entry: &Entry) {
        let &Entry { op, base_offset, append_time_ms, .. } = entry;
        if let Some(gap) = gap_of(entry) {
            self.uncommitted.push_back((op, Effect::Gap(gap)));
        } else if entry.kind == EntryKind::Barrier {
            match Marker::decode(&entry.payload) {
                Some(marker) => {
                    let offset = (entry.end_offset > base_offset).then_some(base_offset);
                    self.step(op, marker.producer_id, Step::End(marker, offset));
                }
                None if entry.payload.is_empty() => {}
                None => self.on_order(entry),
            }
        } else if entry.kind != EntryKind::Data {
            self.on_order(entry);
        } else if let Ok(BatchHeader { producer: Some(stamp), offsets: records, part, .. }) =
            BatchHeader::parse(&entry.payload)
        {
            if part == Part::Records {
                self.step(op, stamp.id, Step::Write { epoch: stamp.epoch, offset: base_offset });
            }
            self.push(Batch { stamp, records, op, base_offset, append_time_ms });
        }
    }

    fn on_order(&mut self, &Entry { op, base_offset, ref payload, .. }: &Entry) {
        let control = Control::decode(&**payload).ok().filter(|it| it.format <= CONTROL_FORMAT);
        if let Some(BeginTransaction { producer: Some(producer), serial }) =
            control.and_then(|control| control.begin)
        {
            self.step(op, producer.id, Step::Begin { epoch: producer.epoch as i16, serial });
        }
        self.closing = self.closing.or(control.is_some_and(|it| it.closes).then_some(op));
        self.uncommitted.push_back((op, Effect::Control(control.map(Box::new), base_offset)));
    }

    fn step(&mut self, op: OpNumber, producer_id: i64, step: Step) {
        self.transactions.get_or_insert_default().on_append(op, producer_id, step);
    }

    fn push(&mut self, batch: Batch) {
        let committed = || self.producers.get(batch.stamp.id).cloned().unwrap_or_default();
        self.at_head.entry(batch.stamp.id).or_insert_with(committed).push(batch);
        self.uncommitted.push_back((batch.op, Effect::Batch(batch)));
    }

    pub(super) fn on_cut(&mut self, head: OpNumber) {
        self.at_head.clear();
        self.closing.take_if(|op| *op > head);
        self.transactions.iter_mut().for_each(|all| all.on_cut(head));
        for (op, effect) in std::mem::take(&mut self.uncommitted) {
            match effect {
                _ if op > head => break,
                Effect::Batch(batch) => self.push(batch),
                other => self.uncommitted.push_back((op, other)),
            }
        }
    }

    pub(super) fn on_commit(&mut self, commit: OpNumber) -> Result<(), String> {
        self.transactions.iter_mut().for_each(|all| all.on_commit(commit));
        while let Some((op, effect)) = self.uncommitted.pop_front_if(|(op, _)| *op <= commit) {
            match effect {
                Effect::Gap(gap) => {
                    self.gap_end = self.gap_end.max(gap.end);
                    self.gaps.extend((gap.end > self.start).then_some(gap));
                }
                Effect::Control(Some(control), end) => self.obey(op, *control, end),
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
        if History::heeds(&control) {
            self.history.get_or_insert_default().obey(&control, end);
        }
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
        self.forget_aborted(self.start);
        self.history.iter_mut().for_each(|history| history.forget_below(self.start));
    }

    /// A base has given up the records below its start, of which an older checkpoint knows nothing.
    pub(crate) fn keep_start_of(&mut self, base: &[u8]) -> Result<(), String> {
        let base = Self::restore(base)?;
        self.keep_history_of(&base);
        self.raise_start(base.start);
        Ok(())
    }

    /// A base has given up uploaded records, and this state may not know of their uploads yet.
    pub(crate) fn keep_history_of(&mut self, base: &Self) {
        if let Some(later) = base.history() {
            let history = self.history.get_or_insert_default();
            history.catch_up(later);
            history.forget_below(self.start);
        }
    }
}

#[cfg(test)]
mod tests;
