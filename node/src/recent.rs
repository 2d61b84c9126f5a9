//! The last entries of the partitions that readers follow, in memory.
//!
//! A reader at the end of a log is woken by each commit. From here it gets the entry at once,
//! where a read of the file would wait for the shard, for another thread, and behind cold reads.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use stamplog_storage::GroupId;
use stamplog_vsr::planted::Bug;
use stamplog_vsr::{Entry, Offset, OpNumber, View};
use tokio::time::Instant;

/// For all partitions together. The oldest entries make room.
const BUDGET_BYTES: usize = 8 << 20;
/// What an entry costs beside its payload.
const OVERHEAD_BYTES: usize = 192;
/// A reader that is further behind than this reads enough at a time to make up for the file's cost.
const LIFETIME: Duration = Duration::from_secs(1);
/// How long a partition counts as followed after a reader was at its end: the longest poll.
const INTEREST: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Recent(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    tails: BTreeMap<GroupId, Tail>,
    /// When each entry came, and to which tail. Some may be for entries that have gone.
    arrivals: VecDeque<(Instant, GroupId)>,
    bytes: usize,
    swept_at: Option<Instant>,
}

struct Tail {
    /// Consecutive, and of one view.
    entries: VecDeque<Entry>,
    followed_at: Instant,
}

impl Tail {
    /// Gives the bytes that this frees.
    fn clear(&mut self) -> usize {
        self.entries.drain(..).map(|entry| cost(&entry)).sum()
    }
}

fn cost(entry: &Entry) -> usize {
    entry.payload.len() + OVERHEAD_BYTES
}

impl Recent {
    /// A reader is at the end of `group`.
    pub(crate) fn follow(&self, group: GroupId) {
        let followed_at = Instant::now();
        let mut inner = self.0.lock().unwrap();
        let new = || Tail { entries: VecDeque::new(), followed_at };
        inner.tails.entry(group).or_insert_with(new).followed_at = followed_at;
    }

    /// Takes entries that have been appended, committed or not.
    pub(crate) fn on_append(&self, group: GroupId, entries: &[Entry]) {
        if !self.0.lock().unwrap().tails.contains_key(&group) {
            return;
        }
        for entry in entries.iter().filter(|entry| cost(entry) <= BUDGET_BYTES / 4) {
            // A slice would keep alive the whole request that it came in, however large.
            let entry = Entry { payload: Bytes::copy_from_slice(&entry.payload), ..entry.clone() };
            self.0.lock().unwrap().push(group, entry);
        }
    }

    /// A new replica of `group` starts, whose log may differ from the last one's.
    pub(crate) fn forget(&self, group: GroupId) {
        let mut inner = self.0.lock().unwrap();
        inner.bytes -= inner.tails.remove(&group).map_or(0, |mut tail| tail.clear());
    }

    pub(crate) fn on_tick(&self) {
        let (mut inner, now) = (self.0.lock().unwrap(), Instant::now());
        while inner.arrivals.front().is_some_and(|(at, _)| now - *at >= LIFETIME) {
            inner.drop_oldest();
        }
        if inner.swept_at.is_none_or(|at| now - at >= INTEREST) {
            inner.swept_at = Some(now);
            let unfollowed = inner.tails.extract_if(.., |_, it| now - it.followed_at > INTEREST);
            let freed: usize = unfollowed.map(|(_, mut tail)| tail.clear()).sum();
            inner.bytes -= freed;
        }
    }

    /// What a read of the log would give, unless the entry that holds `from` is not here.
    ///
    /// `view` and `ops`, from the base to the commit number, are a primary's. It never cuts an entry
    /// of its own view, so those are committed. An entry of another view may have been replaced.
    pub(crate) fn read(
        &self,
        group: GroupId,
        (view, ops): (View, RangeInclusive<OpNumber>),
        from: Offset,
        max_bytes: usize,
    ) -> Option<Vec<Entry>> {
        let mut inner = self.0.lock().unwrap();
        let tail = inner.tails.get_mut(&group)?;
        let at = tail.entries.partition_point(|entry| entry.end_offset <= from);
        let first = tail.entries.get(at)?;
        let is_committed =
            |entry: &&Entry| entry.op <= *ops.end() || Bug::UncommittedRead.is_planted();
        let is_current = first.view == view && first.op > *ops.start();
        if first.base_offset > from || !is_current || !is_committed(&first) {
            return None;
        }
        tail.followed_at = Instant::now();
        let mut bytes = 0;
        let fits = |entry: &&Entry| {
            bytes += entry.extent().bytes as usize;
            bytes <= max_bytes || entry.op == first.op
        };
        let entries = tail.entries.range(at..).take_while(is_committed).take_while(fits);
        Some(entries.filter(|entry| entry.end_offset > entry.base_offset).cloned().collect())
    }
}

impl Inner {
    fn push(&mut self, group: GroupId, entry: Entry) {
        let Some(tail) = self.tails.get_mut(&group) else { return };
        if tail.entries.back().is_some_and(|it| (it.op.next(), it.view) != (entry.op, entry.view)) {
            self.bytes -= tail.clear();
        }
        self.bytes += cost(&entry);
        tail.entries.push_back(entry);
        self.arrivals.push_back((Instant::now(), group));
        while self.bytes > BUDGET_BYTES {
            self.drop_oldest();
        }
    }

    fn drop_oldest(&mut self) {
        let (_, group) = self.arrivals.pop_front().expect("every entry has its arrival");
        let Some(tail) = self.tails.get_mut(&group) else { return };
        self.bytes -= tail.entries.pop_front().as_ref().map_or(0, cost);
        // Each of many tails may have been long in its turn.
        if tail.entries.capacity() > 4 * tail.entries.len().max(2) {
            tail.entries.shrink_to(2 * tail.entries.len());
        }
    }
}

#[cfg(test)]
mod tests;
