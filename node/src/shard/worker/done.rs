//! Takes in the results of the jobs that ran off the shard.

use stamplog_storage::{GroupId, ReadError};
use stamplog_vsr::{Input, WriteId};

use super::{Result, Worker};
use crate::shard::group::survivable;
use crate::shard::jobs::{self, Done};
use crate::shard::journal::Awaiting;

impl Worker {
    pub(super) fn on_done(&mut self, done: Done) -> Result {
        match done {
            Done::Journal(outcome) => match survivable(self.io.journal.on_committed(outcome))? {
                Ok(durable) => {
                    for (id, epoch) in durable.epochs {
                        self.groups.entry(id).and_modify(|group| group.on_epoch_saved(epoch));
                        self.touched.insert(id);
                    }
                    for (id, awaiting) in durable.records {
                        match awaiting {
                            Awaiting::Save(save) => self.step(id, Input::Saved(save))?,
                            Awaiting::Verdict => self.on_verdict_saved(id),
                            Awaiting::Removal => self.remove_files(id),
                        }
                    }
                }
                Err(failure) => {
                    tracing::error!("cannot write the journal: {failure}");
                    self.io.context.faults.note(None, &failure);
                }
            },
            Done::Sync { group, id, job, result } => match survivable(result)? {
                Ok(()) => {
                    self.groups.entry(group).and_modify(|open| open.on_synced());
                    self.step(group, Input::Synced(id))?;
                }
                Err(failure) if let Some(waiting) = self.groups.get_mut(&group) => {
                    waiting.on_sync_failure(&failure, &self.io.context);
                    self.io.jobs.retry(jobs::sync(group, id, job));
                }
                Err(_) => {}
            },
            Done::Redo(outcome) => {
                for (group, id) in self.io.redo.on_written(outcome, &mut self.io.jobs)? {
                    self.step(group, Input::Synced(id))?;
                }
            }
            Done::Settled(result) => result.map(|()| self.io.redo.on_settled())?,
            Done::Needless { group, epoch, result } => {
                result?;
                self.groups.entry(group).and_modify(|it| it.on_redo_needless(epoch, &mut self.io));
            }
            Done::EarlySync(result) => result?,
            Done::Load { group, id, to, is_paced, result } => {
                self.io.peers.on_loaded(to);
                let entries = result.unwrap_or_else(|error| {
                    self.on_load_failed(group, id, &error);
                    Vec::new()
                });
                if is_paced {
                    self.io.context.pace.charge(entries.iter().map(|it| it.extent().bytes).sum());
                }
                self.step(group, Input::Loaded { id, entries })?;
            }
            Done::Checkpoint { group, result } => {
                if let Err(failure) = survivable(result)? {
                    tracing::warn!(%group, "cannot write a checkpoint: {failure}");
                }
                self.groups.entry(group).and_modify(|open| open.checkpoints.on_written());
                if self.lifecycle.unsettled.contains(&group) {
                    self.follow_catalog()?;
                }
            }
            Done::Judged { group, result } => self.on_judged(group, *result)?,
            Done::Opened { group, result } => self.on_opened(group, *result)?,
            Done::Removal { group, result } => self.on_removed(group, survivable(result)?),
        }
        Ok(())
    }

    fn on_load_failed(&self, id: GroupId, load: WriteId, error: &ReadError) {
        // A read for an earlier view may have run into a cut, which is no damage.
        let is_current = self.groups.get(&id).is_some_and(|group| group.is_load_current(load));
        if is_current && self.io.context.holes.report_read(id, error).is_none() {
            tracing::warn!(group = %id, "{error}");
        }
    }
}
