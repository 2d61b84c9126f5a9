//! What compaction may remove: a record whose key has a later one, and a tombstone after its time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::Moment;
use crate::history::{History, ReadLog, RecordId};

/// What a record does to which key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    /// Which key.
    pub number: u32,
    /// The record has no value.
    pub is_tombstone: bool,
}

impl History {
    /// The topic may be compacted at any time.
    pub(crate) fn allow_compaction(&mut self, tombstone_time: Duration) {
        self.removals.tombstone_time = Some(tombstone_time);
    }

    /// The record that is about to be sent has this key.
    pub(crate) fn set_key(&mut self, id: RecordId, key: Key) {
        self.writes[id.0].key = Some(key);
    }

    /// At this moment, `place` holds `records` as all that is left of `offsets`.
    pub(crate) fn on_compacted_copy(
        &mut self,
        place: String,
        partition: u32,
        offsets: Range<u64>,
        records: BTreeMap<u64, RecordId>,
        gaps: Vec<Range<u64>>,
    ) {
        let Range { start, end: next_offset } = offsets;
        let copy = ReadLog { partition, records, gaps, is_partial: false, start, next_offset };
        self.removals.copies.push((place, copy, self.moment()));
    }

    /// Whether some replica may have compacted a record away by now. Each does so in its own time.
    pub(crate) fn may_be_compacted(&self, partition: u32, offset: u64, id: RecordId) -> bool {
        self.keyed(partition).may_be_gone(offset, id, self.moment())
    }

    /// Whether a reader may find no record at `offsets`, for all that is known yet.
    pub(in crate::history) fn may_pass_over(
        &mut self,
        partition: u32,
        offsets: Range<u64>,
    ) -> bool {
        let may = self.removals.tombstone_time.is_some() && !offsets.is_empty();
        self.removals.passed.extend(may.then_some((partition, offsets, self.moment())));
        may
    }

    pub(in crate::history) fn keyed(&self, partition: u32) -> Keyed<'_> {
        let known = self.known(partition);
        let unplaced = self.unplaced(partition, &known);
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        let placed = known.iter().map(|(&offset, &id)| (Some(offset), id));
        for (offset, id) in placed.chain(unplaced.iter().map(|&id| (None, id))) {
            if let Some(key) = self.writes[id.0].key {
                by_key.entry(key.number).or_default().push((offset, id));
            }
        }
        Keyed { history: self, partition, known, unplaced, by_key }
    }
}

/// All that is known of one partition's records.
pub(in crate::history) struct Keyed<'a> {
    history: &'a History,
    partition: u32,
    pub(super) known: BTreeMap<u64, RecordId>,
    pub(super) unplaced: Vec<RecordId>,
    by_key: BTreeMap<u32, Vec<(Option<u64>, RecordId)>>,
}

impl Keyed<'_> {
    /// The records of the key of `id` that were sent by `moment`, and may lie at `offset` or later.
    fn from(
        &self,
        offset: u64,
        id: RecordId,
        moment: Moment,
    ) -> impl Iterator<Item = (Option<u64>, RecordId)> {
        let key = self.history.removals.tombstone_time.and(self.history.writes[id.0].key);
        let all = key.and_then(|key| self.by_key.get(&key.number)).into_iter().flatten();
        all.copied().filter(move |(at, id)| at.is_none_or(|at| at >= offset) && id.0 < moment.sent)
    }

    fn is_spent_tombstone(&self, id: RecordId, moment: Moment) -> bool {
        let History { writes, removals, .. } = self.history;
        writes[id.0].key.is_some_and(|key| key.is_tombstone)
            && removals.tombstone_time.is_some_and(|time| self.history.has_aged(id, time, moment))
    }

    pub(super) fn may_be_gone(&self, offset: u64, id: RecordId, moment: Moment) -> bool {
        self.from(offset, id, moment)
            .any(|(at, other)| at != Some(offset) || self.is_spent_tombstone(other, moment))
    }

    /// Whether compaction may have left no record at `offsets`.
    pub(in crate::history) fn may_be_empty(&self, offsets: Range<u64>, moment: Moment) -> bool {
        self.history.removals.tombstone_time.is_some()
            && self.known.range(offsets).all(|(&at, &id)| self.may_be_gone(at, id, moment))
    }

    /// Whether `log` may lack a record: it has a later one of that key, or the key was deleted.
    pub(in crate::history) fn explains(
        &self,
        log: &ReadLog,
        offset: u64,
        id: RecordId,
        moment: Moment,
    ) -> bool {
        if log.is_partial {
            return self.may_be_gone(offset, id, moment);
        }
        let number = |id: &RecordId| self.history.writes[id.0].key.map(|key| key.number);
        let is_lost = |at: u64| log.gaps.iter().any(|gap| gap.contains(&at));
        self.history.removals.tombstone_time.and(number(&id)).is_some()
            && (log.records.range(offset + 1..).any(|(_, later)| number(later) == number(&id))
                || self.from(offset, id, moment).any(|(at, other)| {
                    !at.is_some_and(is_lost) && self.is_spent_tombstone(other, moment)
                }))
    }

    /// Judges what readers passed over, and what the disks held.
    pub(super) fn check(&self) -> impl Iterator<Item = String> {
        let (removals, partition) = (&self.history.removals, self.partition);
        let mut passed = removals.passed.iter().filter(|passed| passed.0 == partition);
        let early = passed.find_map(|(_, offsets, moment)| {
            let mut known = self.known.range(offsets.clone());
            let (offset, id) = known.find(|&(&at, &id)| !self.may_be_gone(at, id, *moment))?;
            Some(format!("after {:?}, a reader missed {id} at {partition}@{offset}", moment.at))
        });
        let mut copies = removals.copies.iter().filter(|(_, copy, _)| copy.partition == partition);
        let wrong = copies.find_map(|(place, copy, moment)| {
            let why = self.check_copy(copy, *moment).err()?;
            Some(format!("after {:?}, {place} {why}", moment.at))
        });
        early.into_iter().chain(wrong)
    }

    /// A pass leaves only the last record of each key, so any other is one that has come back.
    fn check_copy(&self, copy: &ReadLog, moment: Moment) -> Result<(), String> {
        let is_held = |at: &u64| {
            (copy.start..copy.next_offset).contains(at)
                && !copy.gaps.iter().any(|gap| gap.contains(at))
        };
        for (&offset, &id) in copy.records.iter().filter(|(at, _)| is_held(at)) {
            let mut later = self.from(offset + 1, id, moment).filter_map(|(at, _)| at);
            if let Some(at) = later.find(is_held) {
                return Err(format!("has {id} at offset {offset}, which offset {at} replaced"));
            }
        }
        for (offset, &id) in self.known.iter().filter(|(at, _)| is_held(at)) {
            match copy.records.get(offset) {
                Some(&found) if found == id => {}
                None if self.explains(copy, *offset, id, moment) => {}
                Some(found) => return Err(format!("has {found} at offset {offset}, not {id}")),
                None => return Err(format!("lacks {id} at offset {offset}")),
            }
        }
        Ok(())
    }
}
