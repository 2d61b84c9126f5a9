//! What goes into a replica and what comes out.

use std::ops::Range;

use bytes::Bytes;

use crate::{
    Configuration, Entry, EntryKind, HardState, Incarnation, Message, NodeId, Offset, OpNumber,
    Position, Ticket, Waiver, WriteId,
};

/// Something that happened.
#[derive(Clone, Debug)]
pub enum Input {
    /// One tick of time has passed.
    Tick,
    /// A node has restarted or cannot send to this one, so [sleep](crate#sleep) may hide a failure.
    Wake,
    /// No more inputs are waiting.
    Flush,
    /// A new entry. Give it only while [`accepts_requests`](crate::Replica::accepts_requests).
    Request(Request),
    /// Ask a quorum whether this replica is still the primary. The answer is
    /// [`Output::Confirmed`], or none if it is not.
    Confirm(Ticket),
    /// A message arrived.
    Message {
        /// Its sender.
        from: NodeId,
        /// The message.
        message: Message,
    },
    /// This append and all earlier ones are in the page cache.
    Written(WriteId),
    /// The first append after the last `Written` failed. The driver has cut off what it left,
    /// and dropped the ones after it.
    AppendFailed,
    /// This [`Output::Sync`] is done.
    Synced(WriteId),
    /// This [`Output::Save`] is durable. Earlier ones may have been skipped.
    Saved(WriteId),
    /// The answer to an [`Output::Load`].
    Loaded {
        /// From the request.
        id: WriteId,
        /// Consecutive entries, or none if the read failed.
        entries: Vec<Entry>,
    },
    /// A [hole](crate::Offer) in the log has been filled, so a read that failed may work now.
    Mended,
    /// Sync the log without waiting for its turn, because a base waits for that.
    Hasten,
    /// The log's [base](crate#the-base) is now at this op, which is committed and synced. Give it
    /// before any entry is deleted, and after a restart.
    Trimmed(OpNumber),
    /// The log has been replaced, in the page cache, by a peer's base at this position. Do that
    /// only if the replica [`accepts_base`](crate::Replica::accepts_base).
    Installed(Position),
    /// Whether a round trip to a node works. At first none does.
    Reachable(NodeId, bool),
    /// A node has this incarnation, or a later one.
    Incarnation(NodeId, Incarnation),
    /// Whether the preferred replica's node has stayed up for long enough to be given the lead back.
    /// At first it has.
    Steady(bool),
    /// Whether this replica should lead. An unwilling primary hands over if it can.
    Willing(bool),
    /// Whether this replica's disk is too full for more records. Its primary is told, so that it
    /// can refuse [what would never commit](crate::Replica::full_backups_in_the_way).
    Full(bool),
    /// The operator's decision, for each of its voters. The nodes that it excuses must first be
    /// superseded, so that they return with nothing.
    Overrule(Waiver),
    /// The group has this configuration, or a later one. A primary first lets its entries commit.
    Reconfigure(Configuration),
    /// Take no more part, and make everything durable, until
    /// [`is_closed`](crate::Replica::is_closed).
    Close,
}

/// What a client wants in the log. The fields are those of [`Entry`].
#[derive(Clone, Debug)]
pub struct Request {
    /// Anything but a gap.
    pub kind: EntryKind,
    /// How many offsets it takes.
    pub records: u32,
    /// The primary's clock.
    pub append_time_ms: i64,
    /// The latest timestamp among its records, or -1.
    pub max_timestamp_ms: i64,
    /// The CRC32C of `payload`.
    pub checksum: u32,
    /// Opaque to the protocol.
    pub payload: Bytes,
}

/// Something for the driver to do.
#[derive(Clone, Debug)]
pub enum Output {
    /// Send a message, or drop it.
    Send {
        /// Its receiver.
        to: NodeId,
        /// The message.
        message: Message,
    },
    /// Add an entry to the log, and report [`Input::Written`].
    Append {
        /// For the report.
        id: WriteId,
        /// The entry after the log's last.
        entry: Entry,
    },
    /// Drop the entries above this op. None of them is committed.
    Cut(OpNumber),
    /// Make all earlier appends and cuts durable, and report [`Input::Synced`]. Only one is asked
    /// for at a time.
    Sync(WriteId),
    /// Put this state in the journal, and report [`Input::Saved`].
    Save {
        /// For the report.
        id: WriteId,
        /// It replaces the one before.
        state: HardState,
        /// To be saved with it, all at once.
        configuration: Configuration,
    },
    /// Read entries for a backup, and report [`Input::Loaded`]. Put it off while the link to the
    /// backup is full.
    Load {
        /// For the report.
        id: WriteId,
        /// The backup.
        to: NodeId,
        /// The first entry, which is read whatever its size.
        first: OpNumber,
        /// The last entry that may be read.
        last: OpNumber,
        /// Where to stop.
        max_bytes: u64,
    },
    /// The log is committed through this op, and written here.
    Commit(OpNumber),
    /// A quorum has confirmed this primary since this ticket, and all earlier ones, were given.
    Confirmed(Ticket),
    /// Tell the operator.
    Notice(Notice),
}

/// An event worth a line in the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// This replica was suspect, and is trusted again.
    Trusted,
    /// Acknowledged records may have been lost, so this primary skips these offsets.
    Loss(Range<Offset>),
    /// This replica has taken up an operator's [`Waiver`].
    Overruled,
    /// This primary has ended the waiver, since an ordinary quorum holds the log again.
    QuorumRestored,
    /// This primary stepped down, and why.
    SteppedDown(&'static str),
    /// A message that no correct replica sends was dropped.
    Violation {
        /// Its sender.
        from: NodeId,
        /// What was wrong with it.
        reason: &'static str,
    },
}
