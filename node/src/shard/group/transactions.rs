//! What a partition's replica tells of its transactions.

use std::ops::Range;

use stamplog_vsr::planted::Bug;
use stamplog_vsr::{Offset, Position};
use tokio::sync::oneshot::Sender;

use super::Group;
use crate::machine::{AbortedSet, Open, Partition};

pub(crate) enum Question {
    /// Whether this producer and epoch have an open transaction, as of the log's last entry.
    Takes(i64, i16, Sender<bool>),
    Open(Sender<Vec<(i64, Open)>>),
    /// As [`Partition::producers`], and no more than this many.
    Producers(usize, Sender<Vec<(i64, i16, i32, i64)>>),
    GapEnd(Sender<Offset>),
    /// For records that were read while the log had this base. `None` if they may have been removed
    /// since, and with them the knowledge that they are aborted.
    Aborted(Range<Offset>, Position, Sender<Option<AbortedSet>>),
}

impl Group {
    /// Below this offset, no record belongs to an open transaction.
    pub(super) fn stable(&self) -> Offset {
        let end = self.replica.commit().end_offset;
        let first = self.machine.partition().and_then(Partition::stable);
        let first = first.filter(|_| !Bug::ReadPastStable.is_planted());
        first.map_or(end, |first| first.max(self.start()).min(end))
    }

    pub(super) fn answer(&self, question: Question) {
        let Some(partition) = self.machine.partition() else { return };
        match question {
            Question::Takes(id, epoch, reply) => drop(reply.send(partition.takes(id, epoch))),
            Question::Open(reply) => drop(reply.send(partition.open_transactions().collect())),
            Question::Producers(most, reply) => {
                let _ = reply.send(partition.producers().take(most).collect());
            }
            Question::GapEnd(reply) => drop(reply.send(partition.gap_end())),
            Question::Aborted(offsets, base, reply) => {
                let is_known = self.log.base() == base && self.start() <= offsets.start;
                let _ = reply.send(is_known.then(|| partition.aborted(offsets)));
            }
        }
    }
}
