//! What retention, truncation and compaction may remove, and when.
//!
//! Each sighting is kept with its moment, and judged at the end: only then is it known which record
//! lay at which offset. A caller that allows no removal need not tell the time.

mod compaction;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

pub use self::compaction::Key;
use super::{History, Loss, Outcome, ReadLog, RecordId};

/// At most what a record takes on a disk beside its value, as a batch and an entry of its own.
const RECORD_OVERHEAD_BYTES: u64 = 170;
/// At most what a primary's orders add to its log, with the segments that they begin.
const ORDER_BYTES_PER_SECOND: f64 = 700.0;
/// The time is told between the steps, and clocks show whole milliseconds.
const TIME_GRAIN: Duration = Duration::from_millis(2);

/// A topic's limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// How long a record stays at least.
    pub time: Option<Duration>,
    /// How much of a partition stays at least.
    pub bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    pub(super) at: Duration,
    /// How many records had been sent.
    sent: usize,
    /// The most by which two readings of the nodes' clocks had been wrong of each other.
    clock_spread: Duration,
}

#[derive(Debug, Default)]
pub(super) struct Removals {
    pub(super) now: Duration,
    skews_ms: Range<i64>,
    /// Each from when it was asked for, until it had been replaced for certain.
    retentions: Vec<(Retention, Duration, Option<Moment>)>,
    /// The highest offset that each partition was asked to be truncated at.
    truncations: BTreeMap<u32, u64>,
    /// When each start that no truncation explains was first heard of.
    starts: BTreeMap<(u32, u64), Moment>,
    confirmed_starts: BTreeMap<u32, u64>,
    falls: Vec<(u32, Range<u64>)>,
    /// All that any reader was told of: the partition, and from where to where.
    pub(super) gaps: BTreeSet<(u32, u64, u64)>,
    /// `None` unless the topic may be compacted.
    tombstone_time: Option<Duration>,
    /// Where readers found no record.
    passed: Vec<(u32, Range<u64>, Moment)>,
    copies: Vec<(String, ReadLog, Moment)>,
}

impl Removals {
    pub(super) fn has_gap_at(&self, partition: u32, offset: u64) -> bool {
        self.gaps.iter().any(|&(p, from, to)| p == partition && (from..to).contains(&offset))
    }

    /// The parts of `offsets` that lie in no known gap.
    pub(super) fn outside_gaps(&self, partition: u32, offsets: Range<u64>) -> Vec<Range<u64>> {
        let (mut parts, mut next) = (Vec::new(), offsets.start);
        for &(_, from, to) in self.gaps.iter().filter(|gap| gap.0 == partition) {
            parts.push(next..from.min(offsets.end));
            next = next.max(to);
        }
        parts.push(next..offsets.end);
        parts.retain(|part| !part.is_empty());
        parts
    }
}

impl History {
    /// Tells the true time, whatever the clocks say.
    pub(crate) fn set_time(&mut self, now: Duration) {
        self.removals.now = now;
    }

    /// A node's clock is now off by this much.
    pub(crate) fn on_clock_skew(&mut self, ms: i64) {
        let skews = &mut self.removals.skews_ms;
        *skews = skews.start.min(ms)..skews.end.max(ms);
    }

    /// The most by which the nodes can have misjudged an age.
    pub(crate) fn clock_spread(&self) -> Duration {
        Duration::from_millis(self.removals.skews_ms.end.abs_diff(self.removals.skews_ms.start))
    }

    /// The topic is about to be given these limits. Gives their number.
    pub(crate) fn allow_retention(&mut self, retention: Retention) -> usize {
        self.removals.retentions.push((retention, self.removals.now, None));
        self.removals.retentions.len() - 1
    }

    /// The limits with that number have been replaced, and cannot come into force again.
    pub(crate) fn end_retention(&mut self, number: usize) {
        self.removals.retentions[number].2 = Some(self.moment());
    }

    /// A partition is about to be truncated at `offset`.
    pub(crate) fn allow_truncation(&mut self, partition: u32, offset: u64) {
        let highest = self.removals.truncations.entry(partition).or_default();
        *highest = offset.max(*highest);
    }

    /// Someone was told that a partition has no record below `start`.
    pub(crate) fn on_start(&mut self, partition: u32, start: u64) {
        if start > self.removals.truncations.get(&partition).copied().unwrap_or(0) {
            let moment = self.moment();
            self.removals.starts.entry((partition, start)).or_insert(moment);
        }
    }

    /// The highest start that a quorum has vouched for.
    pub(crate) fn confirmed_start(&self, partition: u32) -> u64 {
        self.removals.confirmed_starts.get(&partition).copied().unwrap_or(0)
    }

    /// Whether a confirmed start has been lower than an earlier one.
    pub(crate) fn has_start_fallen(&self, partition: u32) -> bool {
        self.removals.falls.iter().any(|fall| fall.0 == partition)
    }

    /// A quorum vouches for `start`. When that was asked, the confirmed start was `before`.
    pub(crate) fn on_confirmed_start(&mut self, partition: u32, before: u64, start: u64) {
        self.on_start(partition, start);
        let highest = start.max(self.confirmed_start(partition));
        self.removals.confirmed_starts.insert(partition, highest);
        let fall = (partition, start..before);
        if start < before && !self.removals.falls.contains(&fall) {
            self.removals.falls.push(fall);
        }
    }

    /// The reader of `log` goes on at the end of `offsets`, because all below `start` is gone.
    pub(crate) fn on_overtaken(&mut self, log: &mut ReadLog, offsets: Range<u64>, start: u64) {
        if start <= offsets.start {
            let partition = log.partition;
            self.violate(format!("a reader of {partition}@{offsets:?} was overtaken by {start}"));
        }
        self.on_start(log.partition, start);
        self.advance(log, offsets);
        log.start = start;
    }

    pub(super) fn moment(&self) -> Moment {
        Moment { at: self.removals.now, sent: self.writes.len(), clock_spread: self.clock_spread() }
    }

    /// Whether some node's clock can have shown a record to be `age` old.
    fn has_aged(&self, id: RecordId, age: Duration, moment: Moment) -> bool {
        moment.at + moment.clock_spread + TIME_GRAIN >= self.writes[id.0].sent_at + age
    }

    /// The records that were acknowledged or read, by offset.
    fn known(&self, partition: u32) -> BTreeMap<u64, RecordId> {
        let acknowledged = self.acknowledged().filter(|write| write.1 == partition);
        let read = self.seen.range((partition, 0)..=(partition, u64::MAX));
        let read = read.map(|(&(_, offset), &id)| (offset, id));
        acknowledged.map(|(id, _, offset)| (offset, id)).chain(read).collect()
    }

    /// The records that may be anywhere in a partition, or nowhere.
    fn unplaced(&self, partition: u32, known: &BTreeMap<u64, RecordId>) -> Vec<RecordId> {
        let placed: BTreeSet<_> = known.values().collect();
        let is_unplaced = |id: &RecordId| {
            let write = &self.writes[id.0];
            (write.partition, write.outcome) == (partition, Outcome::Unknown)
                && !placed.contains(id)
        };
        (0..self.writes.len()).map(RecordId).filter(is_unplaced).collect()
    }

    pub(super) fn check_removals(
        &self,
        excuse: impl Fn(&Loss) -> Result<(), String>,
    ) -> Vec<String> {
        let mut violations = Vec::new();
        // An order is an entry like any other, and can be lost as one.
        for (partition, offsets) in self.removals.falls.iter().cloned() {
            let fall =
                format!("the start of {partition} fell from {} to {}", offsets.end, offsets.start);
            let excused = excuse(&Loss::Gap { partition, offsets });
            violations.extend(excused.err().map(|why| format!("{fall}, though {why}")));
        }
        let partitions = self.writes.iter().map(|write| write.partition);
        for partition in partitions.collect::<BTreeSet<_>>() {
            let keyed = self.keyed(partition);
            let starts = self.removals.starts.range((partition, 0)..=(partition, u64::MAX));
            let mut early = starts.filter(|&(&(_, start), &moment)| {
                let is_gone = |offset, id| {
                    keyed.may_be_gone(offset, id, moment)
                        || excuse(&Loss::Record { id, partition, offset }).is_ok()
                };
                !self.allows_start(&keyed, start, moment, is_gone)
            });
            violations.extend(early.next().map(|((_, start), Moment { at, .. })| {
                format!(
                    "partition {partition} started at {start} after {at:?}, which nothing allowed"
                )
            }));
            violations.extend(keyed.check());
        }
        violations
    }

    /// A record for which `is_gone` holds may have left before the rest, and so has no age.
    fn allows_start(
        &self,
        keyed: &compaction::Keyed<'_>,
        start: u64,
        heard: Moment,
        is_gone: impl Fn(u64, RecordId) -> bool,
    ) -> bool {
        let removed = || keyed.known.range(..start).rev().map(|(&offset, &id)| (offset, id));
        let asked_for = self.removals.retentions.iter().filter(|(_, from, _)| *from <= heard.at);
        asked_for.into_iter().any(|&(Retention { time, bytes }, _, until)| {
            let moment = until.filter(|until| until.at < heard.at).unwrap_or(heard);
            let has_expired = |time| {
                removed().all(|(offset, id)| self.has_aged(id, time, moment) || is_gone(offset, id))
            };
            let leaves_enough = |bytes| {
                let later = keyed.known.range(start..).map(|(_, id)| id).chain(&keyed.unplaced);
                let sent = later.filter(|id| id.0 < moment.sent);
                let records: u64 =
                    sent.map(|id| id.value().len() as u64 + RECORD_OVERHEAD_BYTES).sum();
                let since =
                    removed().next().map_or(Duration::ZERO, |(_, id)| self.writes[id.0].sent_at);
                let orders = moment.at.saturating_sub(since).as_secs_f64() * ORDER_BYTES_PER_SECOND;
                records + orders as u64 >= bytes
            };
            bytes.is_some_and(leaves_enough) || time.is_some_and(has_expired)
        })
    }
}
