//! Starts a stalled replica while the node runs, in the same order as a start of the node would:
//! judge the log, make the verdict durable, and only then open it.

use stamplog_storage::{GroupId, OpenError};
use stamplog_vsr::{OpNumber, Replica, WriteId};

use super::{Phase, Result, Worker};
use crate::NodeError;
use crate::shard::Command;
use crate::shard::group::Group;
use crate::shard::jobs::Done;
use crate::shard::journal::Awaiting;
use crate::shard::judge::{Judged, Opened, Verdict, judge};
use crate::shard::stalled::{Stage, Stalled};

const RETRY_TICKS: u32 = 10;

impl Worker {
    pub(super) fn restart(&mut self, id: GroupId, opened: Opened, last_id: WriteId) -> Result {
        let state = opened.record.state;
        let restart = |setup, log| Replica::restart(setup, state, log);
        self.add(id, Group::new(&self.io.context, id, opened, last_id, restart))
    }

    pub(super) fn stall(&mut self, id: GroupId, stalled: Stalled) {
        self.registry.write().unwrap().insert(id, stalled.watch());
        self.lifecycle.unsettled.insert(id);
        if id == GroupId::METADATA {
            self.io.context.roster.set_metadata(&stalled.record.configuration);
        }
        self.stalled.insert(id, stalled);
        self.advance_stalled(id);
    }

    /// Ends a running replica as a kill would, and starts it again without the entries from `op` on.
    pub(super) fn cut_at_hole(&mut self, id: GroupId, op: OpNumber) -> Result {
        if !self.groups[&id].expose_hole(op)? {
            return Ok(());
        }
        let mut group = self.groups.remove(&id).expect("the group is running");
        group.void_redo_at_end()?;
        let mut stalled = Stalled::new(group.record.clone(), true);
        (stalled.give_up_at, stalled.last_id) = (Some(op), group.replica.last_id());
        drop(group);
        self.stall(id, stalled);
        Ok(())
    }

    pub(super) fn on_stalled_command(&mut self, id: GroupId, command: Command) {
        if let Some(stalled) = self.stalled.get_mut(&id) {
            stalled.on_command(command);
            self.advance_stalled(id);
        }
    }

    pub(super) fn tick_stalled(&mut self) {
        for id in self.stalled.keys().copied().collect::<Vec<_>>() {
            if let Some(Stalled { stage: Stage::Due(ticks), .. }) = self.stalled.get_mut(&id) {
                *ticks = ticks.saturating_sub(1);
                self.advance_stalled(id);
            }
        }
    }

    fn advance_stalled(&mut self, group: GroupId) {
        let (context, stalled) = (&self.io.context, self.stalled.get_mut(&group));
        let Some(stalled) = stalled else { return };
        match &stalled.stage {
            Stage::Waiting(broken) => {
                context.holes.report(group, broken.log.stop(), &broken.damage)
            }
            Stage::Due(0) if matches!(self.phase, Phase::Running) => {
                context.holes.forget_all(group);
                stalled.stage = Stage::Busy;
                let (dir, record) = (context.dir.clone(), stalled.record.clone());
                let (survived, give_up_at) = (stalled.page_cache_survived, stalled.give_up_at);
                self.io.jobs.queue(move || {
                    let result = Box::new(judge(&dir, group, record, survived, give_up_at));
                    Done::Judged { group, result }
                });
            }
            _ => {}
        }
    }

    pub(super) fn on_judged(&mut self, id: GroupId, result: Result<Judged>) -> Result {
        let Some(Judged { record, verdict }) = self.or_later(id, result)? else { return Ok(()) };
        let stalled = self.stalled.get_mut(&id).expect("a busy replica is not deleted");
        stalled.record = record.clone();
        match verdict {
            Verdict::Wait(broken) => stalled.wait(broken),
            Verdict::Open(scanned) => {
                self.io.journal.put(id, record, Awaiting::Verdict);
                stalled.stage = Stage::Judged(scanned);
            }
        }
        self.advance_stalled(id);
        self.follow_catalog()
    }

    pub(super) fn on_verdict_saved(&mut self, group: GroupId) {
        let Some(stalled) = self.stalled.get_mut(&group) else { return };
        let Stage::Judged(scanned) = std::mem::replace(&mut stalled.stage, Stage::Busy) else {
            unreachable!("only a judged replica waits for the journal");
        };
        let record = stalled.record.clone();
        self.io.jobs.queue(move || Done::Opened { group, result: Box::new(scanned.open(record)) });
    }

    pub(super) fn on_opened(&mut self, id: GroupId, result: Result<Opened>) -> Result {
        let Some(opened) = self.or_later(id, result)? else { return Ok(()) };
        if matches!(self.phase, Phase::Closing { .. }) {
            return Ok(());
        }
        let stalled = self.stalled.remove(&id).expect("a busy replica is not deleted");
        let what = self.io.context.describe(id);
        match stalled.give_up_at.filter(|&op| opened.log.head().op < op) {
            Some(op) => {
                tracing::warn!(group = %id, "cut this replica of {what} at its damaged op {op}")
            }
            None => {
                tracing::info!(group = %id, "this replica of {what} has started after its repair")
            }
        }
        self.restart(id, opened, stalled.last_id)?;
        if let Some((waiver, configuration)) = stalled.waiver {
            self.on_command(id, Command::Overrule(waiver, configuration))?;
        }
        self.follow_catalog()
    }

    /// A step that failed for want of something, such as a file descriptor, starts over.
    fn or_later<T>(&mut self, id: GroupId, result: Result<T>) -> Result<Option<T>> {
        let error = match result {
            Ok(value) => return Ok(Some(value)),
            Err(error) => error,
        };
        match &error {
            NodeError::Open(OpenError::Read(_)) => {}
            NodeError::Open(OpenError::Write(write)) if !write.is_fatal() => {}
            _ => return Err(error),
        }
        tracing::warn!(group = %id, "the start of a replica has to wait: {error}");
        self.stalled.entry(id).and_modify(|stalled| stalled.stage = Stage::Due(RETRY_TICKS));
        self.follow_catalog().map(|()| None)
    }
}
