//! What a log is made of.

use bytes::Bytes;

use crate::{Offset, OpNumber, View};

/// What an entry's payload is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// Input for the group's state machine: a record batch, or a metadata command.
    Data,
    /// No payload. Skips the offsets at which acknowledged records may have been lost.
    Gap,
    /// An order to a partition's state machine, such as to move its start. It takes no offsets.
    Control,
    /// As `Control`, and the first entry of a new segment.
    Seal,
    /// A replica acknowledges it only once it is synced, whatever the durability. So its commit
    /// shows that a quorum has synced the log this far. Transactions are prepared and ended by these.
    Barrier,
}

/// One entry of a log. Two entries with the same `op` and `view` are the same entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its place in the log.
    pub op: OpNumber,
    /// The view whose primary made it.
    pub view: View,
    /// What `payload` is.
    pub kind: EntryKind,
    /// Its first offset, which is the `end_offset` of the entry before it.
    pub base_offset: Offset,
    /// The first offset after it.
    pub end_offset: Offset,
    /// The primary's clock when it made the entry, in milliseconds since 1970. 0 for a gap.
    pub append_time_ms: i64,
    /// The latest timestamp among its records, or -1.
    pub max_timestamp_ms: i64,
    /// The CRC32C of `payload`, computed once on the primary. That of no bytes is 0.
    pub checksum: u32,
    /// Opaque to the protocol.
    pub payload: Bytes,
}

impl Entry {
    /// Where a log ends if this is its last entry.
    pub fn position(&self) -> Position {
        Position { op: self.op, end_offset: self.end_offset }
    }

    /// What a replica remembers of this entry until it is committed.
    pub fn extent(&self) -> Extent {
        // The allowance for the header keeps a window of empty entries bounded too.
        let bytes = self.payload.len() as u64 + 64;
        Extent { kind: self.kind, end_offset: self.end_offset, bytes }
    }
}

/// How much room an entry takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// What it is.
    pub kind: EntryKind,
    /// The first offset after it.
    pub end_offset: Offset,
    /// Its weight in windows.
    pub bytes: u64,
}

/// The end of a log, or of a prefix of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The last entry.
    pub op: OpNumber,
    /// The first offset after that entry.
    pub end_offset: Offset,
}
