//! Group commit for a shard's small `persisted` writes: those that arrive during one sync of the
//! redo log share the next. Whatever it cannot take is synced in its own segment.

use stamplog_storage::{GroupId, RedoJob, RedoLog, RedoOutcome, WriteError};
use stamplog_vsr::WriteId;

use super::jobs::{self, Done, Jobs, Tag};

/// The most that a log may have unsynced for the redo log to take it. Writing more twice costs more
/// than a sync of its own.
pub(super) const RECORD_BYTES: u32 = 64 << 10;
/// The longest that a record waits to be settled, and so keeps its segment open.
const SETTLE_TICKS: u32 = 200;
const SETTLING_LIMIT: usize = 2;
/// How long the redo log is left alone after a failed write.
const PAUSE_TICKS: u32 = 20;

pub(super) struct Redo {
    log: RedoLog<Tag>,
    settling: usize,
    unsettled_ticks: u32,
    pause_ticks: u32,
    /// It takes no records, and gives its space back.
    is_retiring: bool,
}

impl Redo {
    pub(super) fn new(log: RedoLog<Tag>) -> Self {
        Self { log, settling: 0, unsettled_ticks: 0, pause_ticks: 0, is_retiring: false }
    }

    pub(super) fn is_open(&self) -> bool {
        self.pause_ticks == 0 && !self.is_retiring
    }

    pub(super) fn sync(&mut self, group: GroupId, id: WriteId, job: RedoJob, jobs: &mut Jobs) {
        if let Some(job) = self.log.push((group, id), job) {
            tracing::debug!(%group, "the redo log is full");
            jobs.queue(jobs::sync(group, id, job));
        }
    }

    /// Lets go of the segments soon, so that those which are deleted free their space.
    pub(super) fn settle(&mut self) {
        self.log.settle();
    }

    pub(super) fn has_nothing_to_time(&self) -> bool {
        self.pause_ticks == 0 && !self.log.has_unsettled()
    }

    pub(super) fn on_tick(&mut self) {
        self.pause_ticks = self.pause_ticks.saturating_sub(1);
        self.unsettled_ticks = if self.log.has_unsettled() { self.unsettled_ticks + 1 } else { 0 };
        if self.unsettled_ticks >= SETTLE_TICKS {
            self.unsettled_ticks = 0;
            self.log.settle();
        }
    }

    /// Ends a turn. It `retires` while the node stops or its disk is short of space.
    pub(super) fn flush(&mut self, retires: bool, jobs: &mut Jobs) {
        self.is_retiring = retires;
        if retires {
            self.log.settle();
        }
        // An idle shard removes the files, so that they keep no space and no deleted records.
        if self.pause_ticks == 0
            && let Some(write) = self.log.begin_write().or_else(|| self.log.begin_removal())
        {
            jobs.start(move || Done::Redo(write.run()));
        }
        while self.settling < SETTLING_LIMIT
            && let Some(job) = self.log.begin_settling()
        {
            (self.settling, self.unsettled_ticks) = (self.settling + 1, 0);
            jobs.start(move || Done::Settled(job.run()));
        }
    }

    /// Gives the syncs that are done. Any error is fatal.
    pub(super) fn on_written(
        &mut self,
        outcome: RedoOutcome<Tag>,
        jobs: &mut Jobs,
    ) -> Result<Vec<Tag>, WriteError> {
        let (error, refused) = match self.log.finish_write(outcome) {
            Ok(synced) => return Ok(synced),
            Err((error, _)) if error.is_fatal() => return Err(error),
            Err(failure) => failure,
        };
        tracing::debug!("doing without the redo log for now: {error}");
        self.pause_ticks = PAUSE_TICKS;
        refused.into_iter().for_each(|((group, id), job)| jobs.queue(jobs::sync(group, id, job)));
        Ok(Vec::new())
    }

    pub(super) fn on_settled(&mut self) {
        self.settling -= 1;
        self.log.finish_settling();
    }
}
