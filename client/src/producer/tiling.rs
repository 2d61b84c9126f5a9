//! Which partition's queue takes a key of an elastic topic.
//!
//! All of a key's waiting records are in one queue, which keeps their order. So a sealed partition
//! keeps its keys until it is known which of its batches it has, and then hands over the rest.

use stamplog_proto::keys;
use stamplog_proto::v1::KeyRanges;
use stamplog_proto::v1::key_range::Phase;

pub(super) struct Tiling {
    ranges: KeyRanges,
    /// The first hash of each tile, and its partition, in order.
    tiles: Vec<(u32, u32)>,
    /// The partitions that are sealed and still have tiles.
    leaving: Vec<u32>,
}

impl Tiling {
    pub(super) fn new(ranges: KeyRanges) -> Self {
        let tiles =
            ranges.open().iter().map(|(partition, range)| (range.low, *partition)).collect();
        Self { ranges, tiles, leaving: Vec::new() }
    }

    /// Records without a key take the tiles in turn.
    pub(super) fn partition_for(&self, key: Option<&[u8]>, turn: &mut u32) -> u32 {
        let tile = match key.map(keys::hash) {
            Some(hash) => self.tiles.partition_point(|(low, _)| *low <= hash) - 1,
            None => {
                *turn = (*turn + 1) % self.tiles.len() as u32;
                *turn as usize
            }
        };
        self.tiles[tile].1
    }

    pub(super) fn update(&mut self, ranges: KeyRanges) {
        let is_open = |id: &u32| ranges.get(*id).is_some_and(|range| range.phase() == Phase::Open);
        self.leaving = self.tiles.iter().map(|(_, id)| *id).filter(|id| !is_open(id)).collect();
        self.ranges = ranges;
    }

    pub(super) fn leaving(&self) -> &[u32] {
        &self.leaving
    }

    /// Gives a partition's tiles to those that are open.
    pub(super) fn hand_over(&mut self, partition: u32) {
        let (open, mut tiles) = (self.ranges.open(), Vec::new());
        for (at, &(low, owner)) in self.tiles.iter().enumerate() {
            let high = self.tiles.get(at + 1).map_or(keys::SPACE, |(next, _)| *next);
            if owner == partition {
                let heirs = open.iter().filter(|(_, range)| range.low < high && low < range.high);
                tiles.extend(heirs.map(|(heir, range)| (range.low.max(low), *heir)));
            } else {
                tiles.push((low, owner));
            }
        }
        tiles.dedup_by_key(|(_, owner)| *owner);
        self.tiles = tiles;
        self.leaving.retain(|&id| id != partition);
    }
}

#[cfg(test)]
mod tests {
    use stamplog_proto::v1::KeyRange;

    use super::*;

    /// Each from one quarter of the hashes up to another.
    fn ranges(all: &[(u32, u32, Phase)]) -> KeyRanges {
        let range = |&(low, high, phase): &(u32, u32, Phase)| KeyRange {
            low: low << 29,
            high: high << 29,
            phase: phase.into(),
            ..KeyRange::default()
        };
        KeyRanges { version: 1, partitions: all.iter().map(range).collect() }
    }

    #[test]
    fn a_sealed_partition_keeps_its_keys_until_it_hands_them_over() {
        let (open, sealed) = (Phase::Open, Phase::Sealed);
        let mut tiling = Tiling::new(ranges(&[(0, 2, open), (2, 4, open)]));
        let quarters =
            |tiling: &Tiling| tiling.tiles.iter().map(|it| (it.0 >> 29, it.1)).collect::<Vec<_>>();
        tiling.update(ranges(&[
            (0, 2, sealed),
            (2, 4, sealed),
            (0, 4, sealed),
            (0, 3, open),
            (3, 4, open),
        ]));
        assert_eq!((quarters(&tiling), tiling.leaving()), (vec![(0, 0), (2, 1)], &[0, 1][..]));
        tiling.hand_over(1);
        assert_eq!(quarters(&tiling), [(0, 0), (2, 3), (3, 4)]);
        tiling.hand_over(0);
        assert_eq!((quarters(&tiling), tiling.leaving()), (vec![(0, 3), (3, 4)], &[][..]));
    }
}
