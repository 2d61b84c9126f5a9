//! Carries a replica's appends, cuts, syncs and checkpoints out on its log.

use stamplog_storage::WriteError;
use stamplog_vsr::{Entry, EntryKind, Input, OpNumber, Role, WriteId};

use super::{Group, Services, survivable};
use crate::NodeError;
use crate::context::Context;
use crate::shard::jobs::{self, Done};

/// Before a write this large, the prepares are let go, to travel while it runs. Smaller ones wait
/// for the end of the turn, and share a frame.
const OVERLAP_BYTES: u64 = 64 << 10;

/// How long a failed write stays a problem. No later write may come to show that its cause is gone.
const FAILURE_TICKS: u32 = 100;

impl Group {
    pub(super) fn append(
        &mut self,
        id: WriteId,
        entries: &[Entry],
        io: &mut Services,
    ) -> Result<(), NodeError> {
        let bytes = entries.iter().map(|entry| entry.extent().bytes).sum();
        if bytes >= OVERLAP_BYTES {
            io.peers.flush();
        }
        let needs_space =
            !self.id.is_internal() && entries.iter().any(|entry| entry.kind == EntryKind::Data);
        let written = match needs_space && io.space.is_exhausted() {
            true => Err(io.space.explain()),
            false => {
                let result = self.log.append(entries);
                self.report_hole(&result, &io.context);
                survivable(result)?
            }
        };
        if let Err(failure) = written {
            self.on_write_failure(failure, &io.context);
            return self.step(Input::AppendFailed, io);
        }
        self.write_failure = None;
        io.space.on_written(bytes);
        io.context.metrics.appended_bytes.inc_by(bytes);
        if self.paced_newcomer().is_some() && self.replica.role() == Role::Primary {
            io.context.pace.refund(bytes);
        }
        io.context.recent.on_append(self.id, entries);
        for entry in entries {
            self.machine.on_append(entry);
            self.checkpoints.on_append(entry);
        }
        self.step(Input::Written(id), io)
    }

    /// The journal keeps it with the replica's next save, for a start that precedes the catalog.
    pub(in crate::shard) fn set_segment_bytes(&mut self, bytes: u64) {
        self.record.segment_bytes = bytes;
        self.log.set_segment_bytes(bytes);
    }

    pub(super) fn rescue(&mut self) -> Result<(), NodeError> {
        let group = self.id;
        match survivable(self.log.rescue())? {
            Ok(None) => {}
            Ok(Some(path)) => {
                tracing::error!(%group, "{} was deleted or damaged while in use, and has been written again", path.display())
            }
            Err(failure) => tracing::warn!(%group, "the scrub skips a check: {failure}"),
        }
        Ok(())
    }

    pub(in crate::shard) fn on_synced(&mut self) {
        self.is_sync_waiting = false;
    }

    /// Only the first failure of a spell is logged, even if some syncs succeed in between.
    pub(in crate::shard) fn on_sync_failure(&mut self, failure: &str, context: &Context) {
        if self.sync_quiet_ticks == 0 {
            tracing::warn!(group = %self.id, "a sync has to wait: {failure}");
        }
        (self.is_sync_waiting, self.sync_quiet_ticks) = (true, FAILURE_TICKS);
        context.faults.note(Some(self.id), failure);
    }

    fn report_hole(&self, result: &Result<(), WriteError>, context: &Context) {
        if let Err(error) = result
            && let Some(hole) = error.hole()
        {
            context.holes.report(self.id, hole.op(), &error.to_string());
        }
    }

    fn on_write_failure(&mut self, failure: String, context: &Context) {
        context.faults.note(Some(self.id), &failure);
        context.metrics.write_failures.inc();
        if self.write_failure.is_none() {
            tracing::error!(group = %self.id, "cannot write the log: {failure}");
        }
        (self.write_failure, self.failure_ticks) = (Some(failure), FAILURE_TICKS);
    }

    pub(super) fn start_disk_work(&mut self, io: &mut Services) -> Result<(), NodeError> {
        if let Some(head) = self.cut {
            if !self.void_redo_above(head, io) {
                return Ok(());
            }
            let result = self.log.cut(head);
            self.report_hole(&result, &io.context);
            if let Err(failure) = survivable(result)? {
                self.on_write_failure(failure, &io.context);
                return Ok(());
            }
            (self.cut, self.write_failure) = (None, None);
            self.owes_sweep |= head > OpNumber(0) && head == self.log.base().op;
        }
        let group = self.id;
        if let Some(id) = self.sync.take() {
            match io.redo.is_open().then(|| self.log.redo_job(self.record.redo_epoch)).flatten() {
                Some(job) => io.redo.sync(group, id, job, &mut io.jobs),
                None => io.jobs.queue(jobs::sync(group, id, self.log.sync_job())),
            }
        }
        if !group.is_internal()
            && let Some(job) =
                self.checkpoints.next_job(&self.replica, &self.machine, &mut self.log)
        {
            io.jobs.queue(move || Done::Checkpoint { group, result: job.run() });
        }
        Ok(())
    }
}
