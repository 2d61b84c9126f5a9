//! Counts what a reader has yet to read by offsets, leaving out those that gaps have skipped.

use std::ops::Range;

use stamplog_proto::v1::{Gap, PartitionState};

/// `None` while the partition has no primary.
pub(super) fn extent(state: &PartitionState) -> Option<Range<u64>> {
    let end = state.end_offset?;
    Some(state.start_offset?.min(end)..end)
}

/// How much a reader at `position`, or else at the start, has yet to read.
pub(super) fn lag(state: &PartitionState, position: Option<u64>) -> Option<u64> {
    let (start, end) = (extent(state)?.start, extent(state)?.end.min(sealed_at(state)));
    Some(without_gaps(state, position.unwrap_or(start).max(start).min(end)..end))
}

/// How much has been removed that a reader at `position` had yet to read.
pub(super) fn missed(state: &PartitionState, position: Option<u64>) -> Option<u64> {
    let start = extent(state)?.start.min(sealed_at(state));
    Some(without_gaps(state, position.unwrap_or(start).min(start)..start))
}

/// No reader goes on to the markers after a seal.
fn sealed_at(state: &PartitionState) -> u64 {
    state.range.and_then(|range| range.sealed_at()).unwrap_or(u64::MAX)
}

fn without_gaps(state: &PartitionState, Range { start, end }: Range<u64>) -> u64 {
    let inside = |gap: &Gap| gap.end_offset.min(end).saturating_sub(gap.start_offset.max(start));
    (end - start).saturating_sub(state.gaps.iter().map(inside).sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_gaps_nor_removed_records_count() {
        let gaps = [(2, 8), (20, 1000), (1005, 2000)];
        let gaps = gaps.map(|(start_offset, end_offset)| Gap { start_offset, end_offset }).to_vec();
        let (start_offset, end_offset) = (Some(10), Some(2003));
        let state = PartitionState { start_offset, end_offset, gaps, ..Default::default() };
        for (position, expected) in [
            (None, 18),
            (Some(0), 18),
            (Some(19), 9),
            (Some(500), 8),
            (Some(2003), 0),
            (Some(9999), 0),
        ] {
            assert_eq!(lag(&state, position), Some(expected), "from {position:?}");
        }
        let missed = [None, Some(0), Some(9), Some(19)].map(|position| missed(&state, position));
        assert_eq!(missed, [0, 4, 1, 0].map(Some));
        assert_eq!(lag(&PartitionState::default(), Some(3)), None);
    }
}
