//! Places in a log, as its code, the redo log and errors name them. What they mean on the disk
//! is in `log/segment.rs`.

use stamplog_vsr::{Offset, OpNumber};

/// A segment's name: where its first entry lies in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Segment {
    pub(crate) first_op: OpNumber,
    pub(crate) base_offset: Offset,
}

/// The place just before an entry of a segment, or its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cursor {
    /// The next entry's op.
    pub(crate) op: OpNumber,
    /// The next entry's base offset.
    pub(crate) offset: Offset,
    /// The byte at which the next entry starts.
    pub(crate) position: u64,
    /// The latest timestamp among the segment's entries before this place.
    pub(crate) max_timestamp_ms: i64,
}

/// The place of an entry that cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hole {
    pub(crate) segment: Segment,
    pub(crate) cursor: Cursor,
}

impl Hole {
    /// The entry.
    pub fn op(&self) -> OpNumber {
        self.cursor.op
    }
}
