//! What clients did and saw, and whether that keeps Stamplog's promises.
//!
//! It knows nothing of how the cluster runs, so the simulator and the chaos run on real processes
//! share it. Promises that can be judged at once are judged as the events arrive.
//! [`History::check`] judges the rest at the end.

mod check;
mod removal;
mod unmarked;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

pub use check::{Loss, Verdict};
use removal::Removals;
pub use removal::{Key, Retention};
use unmarked::Unmarked;

/// A record's place among all records sent. Its value is made from it, and so is unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordId(pub usize);

impl RecordId {
    /// The value to send.
    pub fn value(self) -> Vec<u8> {
        let mut value = format!("{}:", self.0).into_bytes();
        value.resize(value.len() + self.padding(), b'x');
        value
    }

    /// `None` unless `value` is exactly some record's value.
    pub fn of(value: Option<&[u8]>) -> Option<Self> {
        let (number, _) = std::str::from_utf8(value?).ok()?.split_once(':')?;
        Some(Self(number.parse().ok()?)).filter(|id| Some(&id.value()[..]) == value)
    }

    fn padding(self) -> usize {
        if self.0.is_multiple_of(17) { 2000 } else { self.0 % 40 }
    }
}

impl fmt::Display for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "record {}", self.0)
    }
}

/// How a write ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It may or may not be there. Every write starts so.
    Unknown,
    /// It is not there, and never will be.
    Failed,
    /// It is there.
    Acknowledged {
        /// Where.
        offset: u64,
    },
}

/// One record that was sent.
#[derive(Clone, Debug)]
pub struct Write {
    /// Who sent it. A producer's records must keep the order of their ids in each partition.
    pub producer: usize,
    /// Where to. A caller with several topics numbers all their partitions in one series.
    pub partition: u32,
    /// How it ended.
    pub outcome: Outcome,
    /// Its key, if compaction may remove it.
    pub key: Option<Key>,
    sent_at: Duration,
}

/// What one reader has got from one partition.
#[derive(Clone, Debug, Default)]
pub struct ReadLog {
    /// The partition.
    pub partition: u32,
    /// The records, by offset.
    pub records: BTreeMap<u64, RecordId>,
    /// The reported losses.
    pub gaps: Vec<Range<u64>>,
    /// The reader gave up before the end, so nothing can be concluded about the rest.
    pub is_partial: bool,
    /// The reader was told that all below this has been removed.
    pub start: u64,
    next_offset: u64,
}

impl ReadLog {
    /// The log of a reader that has read nothing yet.
    pub fn new(partition: u32) -> Self {
        Self { partition, ..Self::default() }
    }

    /// The log of a reader that skips what lies before `offset`. It is not for [`History::check`].
    pub(crate) fn starting_at(partition: u32, offset: u64) -> Self {
        Self { partition, next_offset: offset, ..Self::default() }
    }

    /// Where the reader goes on.
    pub fn next_offset(&self) -> u64 {
        self.next_offset
    }
}

/// All writes and reads of a run.
#[derive(Debug, Default)]
pub struct History {
    writes: Vec<Write>,
    /// Every record that any reader got, by partition and offset.
    seen: BTreeMap<(u32, u64), RecordId>,
    acknowledged_ends: BTreeMap<u32, u64>,
    removals: Removals,
    unmarked: Vec<Unmarked>,
    violations: Vec<String>,
}

impl History {
    /// Names the next record. Call it just before sending [`RecordId::value`].
    pub fn on_sent(&mut self, producer: usize, partition: u32) -> RecordId {
        let (outcome, sent_at) = (Outcome::Unknown, self.removals.now);
        self.writes.push(Write { producer, partition, outcome, key: None, sent_at });
        RecordId(self.writes.len() - 1)
    }

    /// The producer was given an offset.
    pub fn on_acknowledged(&mut self, id: RecordId, offset: u64) {
        let write = &mut self.writes[id.0];
        write.outcome = Outcome::Acknowledged { offset };
        let end = self.acknowledged_ends.entry(write.partition).or_default();
        *end = (offset + 1).max(*end);
    }

    /// The producer was told that the record is not there.
    pub fn on_failed(&mut self, id: RecordId) {
        self.writes[id.0].outcome = Outcome::Failed;
    }

    /// The reader of `log` got a record. Says which, unless nobody sent it there.
    pub fn on_record(
        &mut self,
        log: &mut ReadLog,
        offset: u64,
        value: Option<&[u8]>,
    ) -> Option<RecordId> {
        let partition = log.partition;
        self.advance(log, offset..offset + 1);
        let sent_here =
            |id: &RecordId| self.writes.get(id.0).is_some_and(|w| w.partition == partition);
        let Some(id) = RecordId::of(value).filter(sent_here) else {
            self.violate(format!("{partition}@{offset} holds a record that nobody sent there"));
            return None;
        };
        log.records.insert(offset, id);
        let first = *self.seen.entry((partition, offset)).or_insert(id);
        if first != id {
            self.violate(format!("{partition}@{offset} was {first}, and now is {id}"));
        }
        Some(id)
    }

    /// The reader of `log` was told of a loss.
    pub fn on_gap(&mut self, log: &mut ReadLog, offsets: Range<u64>) {
        self.advance(log, offsets.clone());
        self.removals.gaps.insert((log.partition, offsets.start, offsets.end));
        log.gaps.push(offsets);
    }

    fn advance(&mut self, log: &mut ReadLog, offsets: Range<u64>) {
        let ReadLog { partition, next_offset, .. } = *log;
        if offsets.start != next_offset
            && !self.may_pass_over(partition, next_offset..offsets.start)
        {
            self.violate(format!(
                "a reader of partition {partition} at {next_offset} got {offsets:?}"
            ));
        }
        log.next_offset = offsets.end;
    }

    /// Notes a broken promise that the caller has found.
    pub fn violate(&mut self, violation: String) {
        tracing::error!("BROKEN PROMISE: {violation}");
        self.violations.push(violation);
    }

    /// The promises broken so far.
    pub fn violations(&self) -> &[String] {
        &self.violations
    }

    /// All writes, indexed by [`RecordId`].
    pub fn writes(&self) -> &[Write] {
        &self.writes
    }

    /// The acknowledged records, each with its partition and offset.
    pub fn acknowledged(&self) -> impl Iterator<Item = (RecordId, u32, u64)> {
        self.writes.iter().enumerate().filter_map(|(id, write)| match write.outcome {
            Outcome::Acknowledged { offset } => Some((RecordId(id), write.partition, offset)),
            _ => None,
        })
    }

    /// One past the highest acknowledged offset. An end that is asked for later must not be lower.
    pub fn acknowledged_end(&self, partition: u32) -> u64 {
        self.acknowledged_ends.get(&partition).copied().unwrap_or(0)
    }
}
