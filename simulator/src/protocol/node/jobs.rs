//! The work that waits for the disk. A job runs at one moment, and its result is heard at a later one.

use std::path::Path;

use stamplog_storage::{CommitOutcome, GroupId, GroupRecord, Journal, SyncJob};
use stamplog_vsr::{HardState, Input, NodeId, WriteId};

use super::{DATA_DIR, GROUP, survivable};
use crate::protocol::agenda::TICK;
use crate::protocol::nemesis::Moment;
use crate::protocol::paths;
use crate::protocol::world::{Outcome, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::protocol) enum Device {
    Journal,
    Syncs,
    Reads,
}

/// What waits for a record to be durable.
#[derive(Clone, Copy)]
pub(super) enum Awaiting {
    Save(WriteId),
    Verdict,
}

pub(super) struct JournalWriter {
    journal: Journal,
    buffered: Option<(Awaiting, HardState)>,
    is_committing: bool,
    /// The last commit failed, and the next waits for a tick.
    pub(super) is_paused: bool,
}

impl JournalWriter {
    pub(super) fn new(journal: Journal) -> Self {
        Self { journal, buffered: None, is_committing: false, is_paused: false }
    }

    pub(super) fn put(&mut self, record: GroupRecord, awaiting: Awaiting) {
        self.buffered = Some((awaiting, record.state));
        self.journal.put(GROUP, record);
    }
}

impl World {
    pub(in crate::protocol) fn offload<T: 'static>(
        &mut self,
        node: NodeId,
        device: Device,
        job: impl FnOnce(&mut Self) -> T + 'static,
        done: impl FnOnce(&mut Self, T) -> Outcome + 'static,
    ) {
        let ailments = &self[node].ailments;
        let longest = self.plan.disk_time + ailments.slowness;
        let wait = if ailments.hung == Some(device) { TICK } else { 0 };
        let delay = 1 + wait + self.up_to(longest);
        self.step_after(node, delay, move |world| {
            if world[node].ailments.hung == Some(device) {
                world.offload(node, device, job, done);
                return Ok(());
            }
            let result = job(world);
            let delay = world.up_to(longest / 4);
            world.step_after(node, delay, move |world| {
                done(world, result)?;
                world.flush_soon(node);
                Ok(())
            });
            Ok(())
        });
    }

    pub(super) fn commit_journal(&mut self, node: NodeId) {
        let neighbours = self.plan.neighbours;
        let writer = &mut self[node].process().journal;
        if writer.is_paused || writer.is_committing {
            return;
        }
        let Some(committing) = writer.buffered.take() else { return };
        writer.is_committing = true;
        let record = self[node].record().expect("the node is up").clone();
        let journal = &mut self[node].process().journal.journal;
        for partition in 0..neighbours {
            journal.put(GroupId { topic: 2, partition }, record.clone());
        }
        let job = journal.begin_commit().expect("a record is buffered");
        let commit = move |world: &mut Self| {
            let before = (neighbours > 0).then(|| world.journal_bytes(node));
            let outcome = job.run();
            if before.is_some_and(|before| world.journal_bytes(node) < before) {
                world.trace.reach(paths::JOURNAL_COMPACTED);
            }
            outcome
        };
        self.offload(node, Device::Journal, commit, move |world, outcome| {
            world.on_committed(node, outcome, committing)
        });
    }

    fn journal_bytes(&self, node: NodeId) -> u64 {
        let journal = Path::new(DATA_DIR).join("journal");
        let files = self[node].disk.files().into_iter();
        files.filter(|(path, _)| path.starts_with(&journal)).map(|(_, len)| len).sum()
    }

    fn on_committed(
        &mut self,
        node: NodeId,
        outcome: CommitOutcome,
        (awaiting, state): (Awaiting, HardState),
    ) -> Outcome {
        let writer = &mut self[node].process().journal;
        writer.is_committing = false;
        if survivable(writer.journal.finish_commit(outcome))?.is_err() {
            writer.buffered.get_or_insert((awaiting, state));
            writer.is_paused = true;
            self.trace.reach(paths::JOURNAL_PUT_OFF);
            return Ok(());
        }
        self.checker.on_durable(node, &state);
        self[node].may_be_suspect = state.suspicion.is_some();
        match awaiting {
            Awaiting::Save(id) => self.step(node, Input::Saved(id))?,
            Awaiting::Verdict => self.open_stalled(node),
        }
        Ok(())
    }

    pub(super) fn sync(&mut self, node: NodeId, id: WriteId, job: SyncJob) {
        let sync = move |world: &mut Self| {
            let result = job.run();
            if result.is_ok() {
                world.checker.on_synced(node, id);
            }
            (job, result)
        };
        self.offload(node, Device::Syncs, sync, move |world, (job, result)| {
            if survivable(result)?.is_ok() {
                return world.step(node, Input::Synced(id));
            }
            world.trace.reach(paths::SYNC_PUT_OFF);
            world.step_after(node, TICK, move |world| {
                if world[node].running().is_some() {
                    world.sync(node, id, job);
                }
                Ok(())
            });
            Ok(())
        });
        self.aim(node, Moment::Sync);
    }
}
