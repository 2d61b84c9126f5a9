//! Voids a replica's redo records before the entries that they hold are cut.
//!
//! The segment is synced first, since the records of the entries that stay become void too. Then a
//! new epoch goes into the journal, and only once that is durable may the files change.

use stamplog_vsr::OpNumber;
use stamplog_vsr::planted::Bug;

use super::{Group, Services};
use crate::NodeError;
use crate::shard::jobs::Done;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Voiding {
    Syncing,
    Saving,
}

impl Group {
    /// Whether the log may be cut to `head`. If not, the group is flushed again once it may.
    pub(super) fn void_redo_above(&mut self, head: OpNumber, io: &mut Services) -> bool {
        if self.voiding.is_none()
            && let Some(job) = self.log.redone_above(head)
            && !Bug::NoRedoVoiding.is_planted()
        {
            let (group, epoch) = (self.id, self.record.redo_epoch);
            tracing::debug!(%group, "voiding its redo records before a cut");
            self.voiding = Some(Voiding::Syncing);
            io.jobs.queue(move || Done::Needless { group, epoch, result: job.run() });
        }
        self.voiding.is_none()
    }

    /// The epochs tell this replica's jobs from those of one that ran before it.
    pub(in crate::shard) fn on_redo_needless(&mut self, epoch: u64, io: &mut Services) {
        if (self.voiding, self.record.redo_epoch) == (Some(Voiding::Syncing), epoch) {
            (self.voiding, self.record.redo_epoch) = (Some(Voiding::Saving), epoch.wrapping_add(1));
            io.journal.put_epoch(self.id, self.record.clone());
        }
    }

    pub(in crate::shard) fn on_epoch_saved(&mut self, epoch: u64) {
        if (self.voiding, self.record.redo_epoch) == (Some(Voiding::Saving), epoch) {
            self.voiding = None;
            self.log.forget_redo();
        }
    }

    /// For a replica that ends, and whose successor saves this record before it cuts the log. Blocks.
    pub(in crate::shard) fn void_redo_at_end(&mut self) -> Result<(), NodeError> {
        self.log.redone_above(OpNumber(0)).map(|job| job.run()).transpose()?;
        self.record.redo_epoch = self.record.redo_epoch.wrapping_add(1);
        Ok(())
    }
}
