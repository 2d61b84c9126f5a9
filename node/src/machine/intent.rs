//! What a write asks of a group's state machine.

use stamplog_proto::batch::{BatchHeader, Marker};
use stamplog_vsr::{Offset, OpNumber, View};

use super::Opening;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Intent {
    /// A command to the metadata or a coordinator, or an order to a partition.
    Command,
    /// If it has `log_append_time`, the payload is yet to be given that time.
    Batch(BatchHeader, Terms),
    /// The payload is the order that opens a transaction in this partition.
    Begin(Enlistment),
    /// There is no payload. Its commit shows that a quorum has synced the log.
    Prepare,
    End(Marker),
    /// An order that only the primary of this view may give.
    InView(View),
    /// There is no payload. In a log that is being restored, it takes the offsets up to this one,
    /// or as many as an entry can.
    StandIn(Offset),
}

impl Intent {
    pub(crate) fn batch(&self) -> Option<&BatchHeader> {
        if let Self::Batch(header, _) = self { Some(header) } else { None }
    }

    /// Whether a full disk refuses it. The others may be what frees the disk, or its readers.
    pub(crate) fn needs_room(&self) -> bool {
        matches!(self, Self::Batch(..) | Self::Begin(_))
    }
}

/// The conditions on a batch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub(crate) opening: Opening,
    /// Where the log must end.
    pub(crate) expected: Option<Offset>,
    /// The metadata has the partition as sealed. Its log says so too, unless it was restored, or an
    /// operator's recovery has lost that.
    pub(crate) is_sealed: bool,
}

impl Terms {
    pub(crate) fn new(opening: Opening, expected: Option<u64>) -> Self {
        Self { opening, expected: expected.map(Offset), is_sealed: false }
    }
}

/// A coordinator's word that a transaction is open.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Enlistment {
    pub(crate) producer_id: i64,
    pub(crate) serial: u64,
    /// The partition's view and commit number before the coordinator was asked.
    pub(crate) asked_at: (View, OpNumber),
}
