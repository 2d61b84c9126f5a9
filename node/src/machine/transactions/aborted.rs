//! The aborted transactions whose records a partition still holds.

use std::collections::VecDeque;
use std::ops::Range;

use stamplog_proto::batch::{BatchHeader, Part};
use stamplog_vsr::{Entry, Offset};

/// This producer's transactional batches from `first` up to `marker` are aborted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Aborted {
    pub(crate) producer_id: i64,
    pub(crate) first: Offset,
    pub(crate) marker: Offset,
}

/// In the order of their markers. Each has the lowest `first` of itself and all later ones, at which
/// a search can stop.
#[derive(Debug, Default)]
pub(crate) struct AbortedList(VecDeque<(Aborted, Offset)>);

impl AbortedList {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Aborted> {
        self.0.iter().map(|(aborted, _)| *aborted)
    }

    /// No offset from here on is aborted.
    pub(crate) fn end(&self) -> Offset {
        self.0.back().map_or(Offset(0), |(last, _)| last.marker)
    }

    pub(super) fn push(&mut self, aborted: Aborted) {
        let floors = self.0.iter_mut().rev().map(|(_, floor)| floor);
        floors.take_while(|floor| **floor > aborted.first).for_each(|floor| *floor = aborted.first);
        self.0.push_back((aborted, aborted.first));
    }

    /// The aborted records below `end` are gone.
    pub(crate) fn forget_below(&mut self, end: Offset) {
        while self.0.pop_front_if(|(aborted, _)| aborted.marker < end).is_some() {}
    }

    pub(crate) fn among(&self, offsets: Range<Offset>) -> AbortedSet {
        let from = self.0.partition_point(|(aborted, _)| aborted.marker <= offsets.start);
        let near = self.0.range(from..).take_while(|(_, floor)| *floor < offsets.end);
        let mut found: Vec<_> = near.map(|it| it.0).filter(|it| it.first < offsets.end).collect();
        found.sort_unstable();
        AbortedSet(found)
    }
}

/// Those that reach into some offsets.
#[derive(Clone, Debug, Default)]
pub(crate) struct AbortedSet(Vec<Aborted>);

impl AbortedSet {
    /// The one that `entry` holds records of, if any.
    pub(crate) fn of(&self, entry: &Entry) -> Option<Aborted> {
        self.0.first()?;
        let header =
            BatchHeader::parse(&entry.payload).ok().filter(|it| it.part == Part::Records)?;
        let place = (header.producer?.id, entry.base_offset);
        let before = &self.0[..self.0.partition_point(|it| (it.producer_id, it.first) <= place)];
        before.last().copied().filter(|it| it.producer_id == place.0 && place.1 < it.marker)
    }
}
