//! Gives the fetcher each partition in its turn: in an elastic topic, only after all that had its
//! keys before. Parcels keep their order, so then each key's records do.

use std::collections::{BTreeMap, BTreeSet};

use stamplog_proto::v1::KeyRanges;

use super::{Fetcher, Span};
use crate::route::Route;

#[derive(Default)]
pub(super) struct Succession {
    /// Without them, no partition waits.
    ranges: Option<KeyRanges>,
    waiting: BTreeMap<u32, (Route, Span)>,
    /// The sealed partitions that the fetcher has.
    ending: BTreeSet<u32>,
    is_changed: bool,
}

impl Succession {
    pub(super) fn add(&mut self, partition: u32, route: Route, span: Span) {
        self.waiting.insert(partition, (route, span));
        self.is_changed = true;
    }

    pub(super) fn on_ranges(&mut self, ranges: KeyRanges) {
        (self.ranges, self.is_changed) = (Some(ranges), true);
    }

    pub(super) fn advance(&mut self, fetcher: &mut Fetcher) {
        if !std::mem::take(&mut self.is_changed) && self.ending.iter().all(|&id| fetcher.has(id)) {
            return;
        }
        let mut held = BTreeSet::new();
        if let Some(ranges) = &self.ranges {
            self.ending.clear();
            for (id, end) in ranges.iter().filter_map(|(id, range)| Some((id, range.sealed_at()?)))
            {
                fetcher.end_at(id, end);
                if let Some((_, Span { offsets, .. })) = self.waiting.get_mut(&id) {
                    offsets.end = offsets.end.min(end);
                }
            }
            let is_unread = |id| {
                fetcher.has(id) || self.waiting.get(&id).is_some_and(|it| !it.1.offsets.is_empty())
            };
            held = ranges.held(|id, _| !is_unread(id));
            // Of one that no range is known for, neither are its predecessors.
            held.extend(self.waiting.range(ranges.partitions.len() as u32..).map(|(id, _)| id));
        }
        for (id, (route, span)) in self.waiting.extract_if(.., |id, _| !held.contains(id)) {
            fetcher.add(id, route, span);
        }
        let sealed =
            self.ranges.iter().flat_map(KeyRanges::iter).filter(|(_, it)| it.sealed_at().is_some());
        self.ending.extend(sealed.map(|(id, _)| id).filter(|&id| fetcher.has(id)));
    }
}
