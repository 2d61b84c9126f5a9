//! Which partition a key belongs to, and in which order an elastic topic's partitions are read.
//!
//! A partition's successors have higher numbers. So of all partitions whose ranges hold one hash,
//! each was sealed before the next was opened.

mod murmur2;

use std::collections::BTreeSet;

pub use murmur2::{hash, partition_for_key};

use crate::v1::key_range::Phase;
use crate::v1::{KeyRange, KeyRanges};

/// The number of hashes.
pub const SPACE: u32 = 1 << 31;

/// The hashes that cut `low..high` into so many equal pieces, or into fewer if it is too narrow.
pub fn even_cuts(low: u32, high: u32, pieces: u32) -> Vec<u32> {
    let width = u64::from(high - low);
    let pieces = u64::from(pieces).min(width);
    (1..pieces).map(|piece| low + (width * piece / pieces) as u32).collect()
}

impl KeyRange {
    /// Whether it holds this hash.
    pub fn contains(&self, hash: u32) -> bool {
        (self.low..self.high).contains(&hash)
    }

    /// Where its records end, if it is sealed or removed.
    pub fn sealed_at(&self) -> Option<u64> {
        matches!(self.phase(), Phase::Sealed | Phase::Removed).then_some(self.end_offset)
    }
}

impl KeyRanges {
    /// The range of a partition.
    pub fn get(&self, partition: u32) -> Option<&KeyRange> {
        self.partitions.get(partition as usize)
    }

    /// Each partition with its range.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &KeyRange)> {
        (0..).zip(&self.partitions)
    }

    /// Those that take records, in the order of their ranges.
    pub fn open(&self) -> Vec<(u32, KeyRange)> {
        let open = self.iter().filter(|(_, range)| range.phase() == Phase::Open);
        let mut open: Vec<_> = open.map(|(partition, range)| (partition, *range)).collect();
        open.sort_by_key(|(_, range)| range.low);
        open
    }

    /// How many partitions have ever been open. The pending ones follow them.
    pub fn opened(&self) -> u32 {
        self.partitions.partition_point(|range| range.phase() != Phase::Pending) as u32
    }

    /// Whether it has this many ranges, none is empty, and the open ones cover each hash once.
    pub fn is_valid(&self, partitions: u32) -> bool {
        let follow = |next, (_, it): (u32, KeyRange)| (it.low == next).then_some(it.high);
        self.partitions.len() == partitions as usize
            && self.partitions.iter().all(|range| range.low < range.high && range.high <= SPACE)
            && self.partitions.is_sorted_by_key(|range| range.phase() == Phase::Pending)
            && self.open().into_iter().try_fold(0, follow) == Some(SPACE)
    }

    /// The unfinished partitions that a reader must not begin yet, because an unfinished one may
    /// have earlier records of their keys.
    pub fn held(&self, is_finished: impl Fn(u32, &KeyRange) -> bool) -> BTreeSet<u32> {
        let (mut earlier, mut held) = (Vec::<&KeyRange>::new(), BTreeSet::new());
        for (partition, range) in self.iter().filter(|(id, range)| !is_finished(*id, range)) {
            if earlier.iter().rev().any(|other| other.low < range.high && range.low < other.high) {
                held.insert(partition);
            }
            earlier.push(range);
        }
        held
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 0 is split into 1 and 2, 2 into 3 and 4, and then 1 and 3 merge into 5.
    fn history() -> KeyRanges {
        let quarter = SPACE / 4;
        let range = |(low, high, phase): (u32, u32, Phase)| KeyRange {
            low: low * quarter,
            high: high * quarter,
            phase: phase.into(),
            ..KeyRange::default()
        };
        let (sealed, open) = (Phase::Sealed, Phase::Open);
        let all = [
            (0, 4, sealed),
            (0, 2, sealed),
            (2, 4, sealed),
            (2, 3, sealed),
            (3, 4, open),
            (0, 3, open),
        ];
        KeyRanges { version: 1, partitions: all.map(range).into() }
    }

    #[test]
    fn a_partition_waits_for_all_that_had_its_keys_and_for_no_others() {
        let held =
            |finished: &[u32]| Vec::from_iter(history().held(|id, _| finished.contains(&id)));
        assert_eq!(held(&[]), [1, 2, 3, 4, 5]);
        assert_eq!(held(&[0]), [3, 4, 5]);
        assert_eq!(held(&[0, 2, 3]), [5]);
        assert_eq!(held(&[0, 1, 3]), [4, 5], "an empty parent does not hide its own parent");
        assert_eq!(held(&[0, 1, 2, 3]), [0; 0]);
    }

    #[test]
    fn open_ranges_must_tile_the_hashes() {
        assert!(history().is_valid(6) && !history().is_valid(5));
        for (partition, phase) in [(4, Phase::Sealed), (3, Phase::Open), (0, Phase::Pending)] {
            let mut ranges = history();
            ranges.partitions[partition].set_phase(phase);
            assert!(!ranges.is_valid(6), "{partition} as {phase:?}");
        }
    }

    #[test]
    fn no_cut_makes_an_empty_piece() {
        assert_eq!(even_cuts(0, SPACE, 4), [1 << 29, 2 << 29, 3 << 29]);
        assert_eq!(even_cuts(7, 10, 16), [8, 9]);
        assert_eq!(even_cuts(7, 8, 2), [0; 0]);
    }
}
