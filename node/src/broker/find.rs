//! Finds the offset at which a reader starts.

use std::ops::Range;

use stamplog_proto::batch::{self, BatchError};
use stamplog_proto::v1::get_offsets_request::Find;
use stamplog_proto::v1::{Error, ErrorCode, GetOffsetsRequest, GetOffsetsResponse};
use stamplog_storage::{GroupId, Seek};
use stamplog_vsr::{Entry, EntryKind, Offset, OpNumber, View};

use super::{Broker, Isolation};
use crate::shard::Command;

/// A record's offset and timestamp.
pub(crate) type Dated = (u64, i64);

impl Broker {
    /// A partition's confirmed offsets, and the one among them that the request asks for.
    pub(crate) async fn find_offset(
        &self,
        request: GetOffsetsRequest,
    ) -> Result<GetOffsetsResponse, Error> {
        let GetOffsetsRequest { topic_id, partition, find, read_uncommitted } = request;
        let group = Self::partition(topic_id, partition)?;
        self.learn_of(group).await?;
        let progress = self.extent(group).await?;
        let offsets = progress.start.0..Isolation::new(read_uncommitted).end(&progress).0;
        let found_offset = match find {
            None => offsets.start,
            Some(_) if offsets.is_empty() => offsets.end,
            Some(Find::TimeMs(time_ms)) => {
                let found = self.first_since(group, &offsets, time_ms).await?;
                found.map_or(offsets.end, |(offset, _)| offset)
            }
            Some(Find::Last(count)) => {
                let inspect = |reply| Command::Inspect { through: OpNumber(0), reply };
                let inspection = self.shards.ask(group, inspect).await;
                before_end(&offsets, &inspection.ok_or_else(|| self.absent(group))?.gaps, count)
            }
        };
        Ok(GetOffsetsResponse {
            start_offset: offsets.start,
            end_offset: progress.commit.end_offset.0,
            stable_offset: progress.stable.0,
            found_offset,
        })
    }

    /// The first record among `offsets` whose timestamp is at least `time_ms`.
    pub(crate) async fn first_since(
        &self,
        group: GroupId,
        offsets: &Range<u64>,
        time_ms: i64,
    ) -> Result<Option<Dated>, Error> {
        if offsets.is_empty() {
            return Ok(None);
        }
        let (start, mut next) = (offsets.start, offsets.start);
        loop {
            let entries = self.read_entry(group, Seek::Time(time_ms, Offset(next))).await?;
            let Some(last) = entries.last() else { return Ok(None) };
            next = last.end_offset.0;
            let search = move || first_among(&entries, start, time_ms);
            let found = self.decompressing(search).await.map_err(|error| {
                Error::new(ErrorCode::Damaged, format!("{}: {error}", self.context.describe(group)))
            })?;
            if found.is_some() || next >= offsets.end {
                return Ok(found.filter(|(offset, _)| *offset < offsets.end));
            }
            // The batch's only record that is late enough lies before the start.
        }
    }

    /// The first of the records among `offsets` that have the latest timestamp.
    pub(crate) async fn latest_dated(
        &self,
        group: GroupId,
        offsets: &Range<u64>,
    ) -> Result<Option<Dated>, Error> {
        let (mut best, mut low, mut high) = (None, i128::from(i64::MIN), i128::from(i64::MAX));
        while low <= high {
            let middle = low.midpoint(high);
            match self.first_since(group, offsets, middle as i64).await? {
                Some(found) => (best, low) = (Some(found), i128::from(found.1) + 1),
                None => high = middle - 1,
            }
        }
        Ok(best)
    }

    /// Where the entries of the views up to `view` end. A reader that is past it has read records
    /// that a gap now stands for. `None` for a view that is yet to come.
    pub(crate) async fn end_of_view(
        &self,
        group: GroupId,
        view: View,
    ) -> Result<Option<Offset>, Error> {
        let confirmed = self.extent(group).await?;
        if view > confirmed.view {
            return Ok(None);
        } else if self.removed(group).is_some() {
            return Ok(Some(confirmed.commit.end_offset));
        }
        let views =
            self.shards.ask(group, Command::Views).await.ok_or_else(|| self.absent(group))?;
        let later = views.rows().iter().find(|row| row.view > view);
        for op in later.map_or(u64::MAX, |row| row.op.0)..=confirmed.commit.op.0 {
            // Orders take no offsets, and a read leaves them out.
            if let Some(entry) = self.read_entry(group, Seek::Op(OpNumber(op))).await?.first() {
                return Ok(Some(entry.base_offset));
            }
            // The place is no longer known. A later one alarms no reader without cause.
            let base = self.led(group)?.0.base;
            if op <= base.op.0 {
                return Ok(Some(base.end_offset));
            }
        }
        Ok(Some(confirmed.commit.end_offset))
    }
}

fn first_among(entries: &[Entry], start: u64, time_ms: i64) -> Result<Option<Dated>, BatchError> {
    for entry in entries.iter().filter(|it| it.kind == EntryKind::Data && !it.payload.is_empty()) {
        for next in batch::records(&entry.payload)? {
            let (delta, record) = next?;
            let offset = entry.base_offset.0 + u64::from(delta);
            if offset >= start && record.timestamp_ms >= time_ms {
                return Ok(Some((offset, record.timestamp_ms)));
            }
        }
    }
    Ok(None)
}

/// The offset from which on `offsets` has `count` that lie in none of the sorted `gaps`.
fn before_end(offsets: &Range<u64>, gaps: &[Range<Offset>], count: u64) -> u64 {
    let mut first = offsets.end.saturating_sub(count);
    for gap in gaps.iter().rev().filter(|gap| gap.end.0 <= offsets.end) {
        if first < gap.end.0 {
            first = first.saturating_sub(gap.end.0 - gap.start.0);
        }
    }
    first.max(offsets.start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_offsets_are_counted_around_gaps_and_stop_at_the_start() {
        let gaps = [2..4, 7..10, 10..12, 13..20].map(|gap| Offset(gap.start)..Offset(gap.end));
        for end in [7, 13, 20, 22] {
            for start in 0..=end {
                let in_gap = |offset: &u64| gaps.iter().any(|gap| gap.contains(&Offset(*offset)));
                let mut expected = (start..end).rev().filter(|offset| !in_gap(offset));
                assert_eq!(before_end(&(start..end), &gaps, 0), end);
                for count in (1..25).chain([u64::MAX]) {
                    let found = before_end(&(start..end), &gaps, count);
                    assert_eq!(
                        found,
                        expected.next().unwrap_or(start),
                        "{count} of {start}..{end}"
                    );
                }
            }
        }
    }
}
