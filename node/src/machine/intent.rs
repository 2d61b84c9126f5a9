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
}

/// A coordinator's word that a transaction is open.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Enlistment {
    pub(crate) producer_id: i64,
    pub(crate) serial: u64,
    /// The partition's view and commit number before the coordinator was asked.
    pub(crate) asked_at: (View, OpNumber),
}
