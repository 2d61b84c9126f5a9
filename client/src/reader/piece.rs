//! Turns fetched chunks into events.

use std::ops::Range;

use bytes::Bytes;
use stamplog_proto::batch::{self, Header, Records};
use stamplog_proto::v1::{Chunk, ErrorCode};

use crate::Error;

/// What a reader finds at its next offset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A committed record.
    Record(ReadRecord),
    /// Offsets that the cluster skipped, because acknowledged records at them may have been lost.
    Gap {
        /// The partition.
        partition: u32,
        /// The offsets without records.
        offsets: Range<u64>,
    },
}

/// A committed record. Its bytes share the memory of the answer that brought them: copy those
/// that are kept for long.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReadRecord {
    /// Its partition.
    pub partition: u32,
    /// Its offset.
    pub offset: u64,
    /// Milliseconds since 1970, as its producer set them.
    pub timestamp_ms: i64,
    /// Its key.
    pub key: Option<Bytes>,
    /// Its value.
    pub value: Option<Bytes>,
    /// Its headers, in order.
    pub headers: Vec<Header>,
}

/// The part of a chunk that a reader wants, as an iterator.
pub(super) struct Piece {
    partition: u32,
    /// The offsets still to be yielded.
    offsets: Range<u64>,
    /// `None` for a gap.
    records: Option<Records>,
}

impl Piece {
    /// The part of `chunk` within `wanted`, whose start it must hold. Verifies the checksum.
    pub(super) fn new(partition: u32, chunk: &Chunk, wanted: Range<u64>) -> Result<Self, Error> {
        let &Chunk { base_offset, end_offset, ref batch } = chunk;
        let fail = |cause: String| damaged(partition, wanted.start, cause);
        if !(base_offset..end_offset).contains(&wanted.start) {
            return Err(fail(format!("the node sent offsets {base_offset}..{end_offset} instead")));
        }
        let offsets = wanted.start..wanted.end.min(end_offset);
        if batch.is_empty() {
            return Ok(Self { partition, offsets, records: None });
        }
        let mut records = batch::records(batch).map_err(|error| fail(error.to_string()))?;
        let count = records.header().records;
        if u64::from(count) != end_offset - base_offset {
            return Err(fail(format!("{count} records came for {base_offset}..{end_offset}")));
        }
        for skipped in records.by_ref().take((wanted.start - base_offset) as usize) {
            skipped.map_err(|error| fail(error.to_string()))?;
        }
        Ok(Self { partition, offsets, records: Some(records) })
    }

    pub(super) fn end(&self) -> u64 {
        self.offsets.end
    }
}

impl Iterator for Piece {
    type Item = Result<Event, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let partition = self.partition;
        let offset = self.offsets.next()?;
        let Some(records) = &mut self.records else {
            self.offsets.start = self.offsets.end;
            return Some(Ok(Event::Gap { partition, offsets: offset..self.offsets.end }));
        };
        Some(match records.next()? {
            Ok(batch::Record { key, value, headers, timestamp_ms }) => {
                Ok(Event::Record(ReadRecord {
                    partition,
                    offset,
                    timestamp_ms,
                    key,
                    value,
                    headers,
                }))
            }
            Err(error) => Err(damaged(partition, offset, error.to_string())),
        })
    }
}

fn damaged(partition: u32, offset: u64, cause: String) -> Error {
    let message = format!("cannot read offset {offset} of partition {partition}: {cause}");
    Error::coded(ErrorCode::Damaged, message)
}
