//! Turns fetched chunks into events.

use std::ops::Range;

use bytes::Bytes;
use stamplog_proto::batch::{self, Header, Records};
use stamplog_proto::v1::{Chunk, ErrorCode};

use crate::Error;

/// What a reader finds at its next offset.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A committed record.
    Record(ReadRecord),
    /// Offsets that the cluster skipped, because acknowledged records at them may have been lost.
    #[non_exhaustive]
    Gap {
        /// The partition.
        partition: u32,
        /// The offsets without records.
        offsets: Range<u64>,
    },
    /// Offsets that the reader passed over, because the first of them had been removed. It comes
    /// only with a [`Reset`](crate::Reset) other than `Fail`.
    #[non_exhaustive]
    Skipped {
        /// The partition.
        partition: u32,
        /// The offsets that were not read.
        offsets: Range<u64>,
    },
}

/// A committed record. Its bytes share the memory of the answer that brought them: copy those
/// that are kept for long.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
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

impl ReadRecord {
    /// Makes one with no key, value or header, for a test of an application to fill in.
    pub fn new(partition: u32, offset: u64, timestamp_ms: i64) -> Self {
        Self { partition, offset, timestamp_ms, key: None, value: None, headers: Vec::new() }
    }
}

/// The part of a chunk that a reader wants, as an iterator.
pub(crate) struct Piece {
    partition: u32,
    /// The offsets still to be passed.
    offsets: Range<u64>,
    content: Content,
}

enum Content {
    Records {
        base_offset: u64,
        records: Records,
    },
    /// No record is left, and the caller has missed none.
    Nothing,
    Gap,
    Skipped,
}

impl Piece {
    /// The part of `chunk` within `wanted`, whose start it must hold. Verifies the checksum, but
    /// leaves a compressed batch as small as it is until its first record is asked for.
    pub(super) fn new(partition: u32, chunk: &Chunk, wanted: Range<u64>) -> Result<Self, Error> {
        let &Chunk { base_offset, end_offset, ref batch, gap } = chunk;
        let fail = |cause: String| damaged(partition, wanted.start, cause);
        if !(base_offset..end_offset).contains(&wanted.start) {
            return Err(fail(format!("the node sent offsets {base_offset}..{end_offset} instead")));
        }
        let content = if gap {
            Content::Gap
        } else if batch.is_empty() {
            Content::Nothing
        } else {
            let records = batch::records(batch).map_err(|error| fail(error.to_string()))?;
            let count = records.header().offsets;
            if u64::from(count) != end_offset - base_offset {
                return Err(fail(format!("{count} offsets came for {base_offset}..{end_offset}")));
            }
            Content::Records { base_offset, records }
        };
        Ok(Self { partition, offsets: wanted.start..wanted.end.min(end_offset), content })
    }

    /// Offsets that were not fetched. The caller hears of them if it has `missed` something.
    pub(super) fn skipped(partition: u32, offsets: Range<u64>, missed: bool) -> Self {
        Self {
            partition,
            offsets,
            content: if missed { Content::Skipped } else { Content::Nothing },
        }
    }

    pub(crate) fn partition_id(&self) -> u32 {
        self.partition
    }

    pub(super) fn end(&self) -> u64 {
        self.offsets.end
    }

    /// The offsets still to be passed. Once the iterator has ended, there are none.
    pub(crate) fn offsets(&self) -> Range<u64> {
        self.offsets.clone()
    }
}

impl Iterator for Piece {
    type Item = Result<Event, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let (partition, Range { start, end }) = (self.partition, self.offsets());
        if start == end {
            return None;
        }
        if let Content::Records { base_offset, records } = &mut self.content {
            for next in records {
                let (delta, batch::Record { key, value, headers, timestamp_ms }) = match next {
                    Ok(next) => next,
                    Err(error) => return Some(Err(damaged(partition, start, error.to_string()))),
                };
                let offset = *base_offset + u64::from(delta);
                if offset >= end {
                    break;
                } else if offset >= start {
                    self.offsets.start = offset + 1;
                    let record =
                        ReadRecord { partition, offset, timestamp_ms, key, value, headers };
                    return Some(Ok(Event::Record(record)));
                }
            }
        }
        self.offsets.start = end;
        match self.content {
            Content::Gap => Some(Ok(Event::Gap { partition, offsets: start..end })),
            Content::Skipped => Some(Ok(Event::Skipped { partition, offsets: start..end })),
            Content::Records { .. } | Content::Nothing => None,
        }
    }
}

fn damaged(partition: u32, offset: u64, cause: String) -> Error {
    let message = format!("cannot read offset {offset} of partition {partition}: {cause}");
    Error::coded(ErrorCode::Damaged, message)
}
