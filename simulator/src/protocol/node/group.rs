//! Carries out a running replica's outputs on its log, its journal and the network.

use stamplog_storage::{GroupRecord, Log, ReadJob, Seek, WriteError};
use stamplog_vsr::{
    Entry, EntryKind, Input, NodeId, OpNumber, Output, Position, Replica, Role, Setup, StoredLog,
    Ticket, WriteId,
};

use super::jobs::Awaiting;
use super::sightings::Sightings;
use super::{Device, survivable};
use crate::protocol::check::state_of;
use crate::protocol::clients::Waiter;
use crate::protocol::nemesis::Moment;
use crate::protocol::paths;
use crate::protocol::trace::Brief;
use crate::protocol::world::{Outcome, World};

pub(in crate::protocol) struct Group {
    pub(in crate::protocol) replica: Replica,
    pub(in crate::protocol) log: Log,
    pub(in crate::protocol) waiters: Vec<Waiter>,
    pub(in crate::protocol) last_ticket: Ticket,
    pub(super) nonce: u64,
    pub(super) record: GroupRecord,
    pub(super) role: Role,
    pub(super) sightings: Sightings,
    outputs: Vec<Output>,
    /// A cut, and the sync after it, wait here while the cut fails.
    cut: Option<OpNumber>,
    sync: Option<WriteId>,
    last_cut_after: WriteId,
    /// The latest checkpoint, which may be waiting for the log to be synced that far.
    checkpoint: Position,
    is_checkpoint_due: bool,
    pub(super) is_checkpoint_running: bool,
}

/// A log that is synced and ready.
pub(super) struct Opened {
    pub(super) record: GroupRecord,
    pub(super) log: Log,
    pub(super) stored: StoredLog,
}

impl Group {
    pub(in crate::protocol) fn has_cut_pending(&self) -> bool {
        self.cut.is_some()
    }
}

impl World {
    /// `replica` makes the core from its setup and its log.
    pub(super) fn new_group(
        &mut self,
        node: NodeId,
        Opened { record, log, stored }: Opened,
        last_id: WriteId,
        replica: impl FnOnce(Setup, StoredLog) -> Replica,
    ) -> Box<Group> {
        self.runs += 1;
        let setup = Setup {
            id: node,
            configuration: record.configuration.clone(),
            durability: record.durability,
            limits: self.plan.limits,
            announce_commits: self.plan.announce_commits,
            nonce: self.runs,
            last_id,
        };
        let (mut replica, base, mut outputs) = (replica(setup, stored), log.base().op, Vec::new());
        if base > OpNumber(0) {
            replica.step(Input::Trimmed(base), &mut outputs);
        }
        self.checker.on_open(node, &replica, base, self.runs);
        let (view, head, commit) = (replica.view(), replica.head().op, replica.commit().op);
        let trust = match replica.suspicion() {
            None => "trusted".to_owned(),
            Some(suspicion) => format!("suspect ({suspicion:?})"),
        };
        let text = format_args!(
            "starts {trust} in view {view}, base {base}, head {head}, commit {commit}"
        );
        self.trace.tell(node, text);
        Box::new(Group {
            role: replica.role(),
            checkpoint: replica.commit(),
            replica,
            log,
            waiters: Vec::new(),
            last_ticket: Ticket(0),
            nonce: self.runs,
            record,
            sightings: Sightings::default(),
            outputs,
            cut: None,
            sync: None,
            last_cut_after: last_id,
            is_checkpoint_due: false,
            is_checkpoint_running: false,
        })
    }

    /// Gives the replica one input, if it is running, and does what it asks.
    pub(in crate::protocol) fn step(&mut self, node: NodeId, input: Input) -> Outcome {
        if self[node].running().is_none() {
            return Ok(());
        }
        if !matches!(input, Input::Tick | Input::Flush) {
            self.trace.detail(node, format_args!("{}", Brief(&input)));
        }
        let group = self[node].group();
        let mut outputs = std::mem::take(&mut group.outputs);
        group.replica.step(input, &mut outputs);
        let (mut entries, mut last_append) = (Vec::new(), None);
        for output in outputs.drain(..) {
            self.trace.output(node, &output);
            self.sight_output(node, &output);
            let replica = &self.machines[node.0 as usize].group().replica;
            self.checker.on_output(node, replica, &output, &mut self.trace);
            match output {
                Output::Send { to, message } => self.send(node, to, message),
                Output::Append { id, entry } => {
                    entries.push(entry);
                    last_append = Some(id);
                }
                Output::Cut(head) => {
                    let group = self[node].group();
                    (group.cut, group.last_cut_after) = (Some(head), group.replica.last_id());
                }
                Output::Sync(id) => self[node].group().sync = Some(id),
                Output::Save { id, state, .. } => {
                    let record = &mut self[node].group().record;
                    record.state = state;
                    let record = record.clone();
                    self[node].process().journal.put(record, Awaiting::Save(id));
                }
                Output::Load { id, first, last, max_bytes, .. } => {
                    let log = &self[node].group().log;
                    let job = log.read_job(Seek::Op(first), last, max_bytes as usize);
                    self.load(node, id, job);
                }
                Output::Commit(_) | Output::Confirmed(_) | Output::Notice(_) => {}
            }
        }
        self[node].group().outputs = outputs;
        last_append.map_or(Ok(()), |id| self.append(node, id, entries))
    }

    fn append(&mut self, node: NodeId, id: WriteId, entries: Vec<Entry>) -> Outcome {
        let needs_space = entries.iter().any(|entry| entry.kind == EntryKind::Data);
        let refused = needs_space && self[node].process().is_out_of_space;
        if refused || survivable(self[node].group().log.append(&entries))?.is_err() {
            self.trace.reach(paths::APPEND_FAILED);
            return self.step(node, Input::AppendFailed);
        }
        self.checker.on_written(node, entries);
        self.aim_at_fork(node);
        self.step(node, Input::Written(id))
    }

    fn load(&mut self, node: NodeId, id: WriteId, job: ReadJob) {
        let read = move |world: &mut Self| world.read(node, || job.run());
        self.offload(node, Device::Reads, read, move |world, result| {
            let entries = result.unwrap_or_else(|error| {
                // A read for an earlier view may have run into a cut, which is no damage.
                if world[node].running().is_some_and(|group| id > group.last_cut_after) {
                    world.trace.reach(paths::LOAD_FAILED);
                    world.report_read(node, &error);
                }
                Vec::new()
            });
            if !entries.is_empty() {
                world.trace.reach(paths::LOAD);
                world.aim(node, Moment::Transfer);
            }
            world.step(node, Input::Loaded { id, entries })
        });
    }

    pub(super) fn flush_group(&mut self, node: NodeId) -> Outcome {
        loop {
            let replica = &self[node].group().replica;
            let (head, view) = (replica.head(), replica.view());
            self.step(node, Input::Flush)?;
            self.sight_flush(node, view);
            // An election may have appended a gap.
            if self[node].group().replica.head() == head {
                break;
            }
        }
        self.start_disk_work(node)?;
        self.sight_role(node);
        self.sight_sleep(node);
        self.answer_waiters(node);
        Ok(())
    }

    fn start_disk_work(&mut self, node: NodeId) -> Outcome {
        if let Some(head) = self[node].group().cut {
            self.checker.on_cut(node, head);
            if let Err(error) = survivable(self[node].group().log.cut(head))? {
                self.trace.reach(paths::CUT_PUT_OFF);
                self[node].process().holes.extend(WriteError::hole(&error).map(|hole| hole.op()));
                return Ok(());
            }
            self[node].group().cut = None;
            if head > OpNumber(0) && head == self[node].group().log.base().op {
                self.trace.reach(paths::CUT_TO_BASE);
            }
        }
        if let Some(id) = self[node].group().sync.take() {
            self.checker.on_sync_begun(node, id);
            let job = self[node].group().log.sync_job();
            self.sync(node, id, job);
        }
        self.checkpoint(node);
        Ok(())
    }

    fn checkpoint(&mut self, node: NodeId) {
        let interval = self.plan.checkpoint_entries;
        let group = self[node].group();
        let commit = group.replica.commit();
        let is_idle = !group.is_checkpoint_due && !group.is_checkpoint_running;
        if is_idle && commit.op.0.saturating_sub(group.checkpoint.op.0) >= interval {
            (group.checkpoint, group.is_checkpoint_due) = (commit, true);
        }
        if !group.is_checkpoint_due || group.replica.synced() < group.checkpoint {
            return;
        }
        (group.is_checkpoint_due, group.is_checkpoint_running) = (false, true);
        let (position, mut views) = (group.checkpoint, group.replica.views().clone());
        views.cut(position.op);
        let state = state_of(&self.checker.log_of(node)[..position.op.0 as usize]);
        let job = self[node].group().log.checkpoint_job(position, views, state);
        self.offload(
            node,
            Device::Syncs,
            move |_| job.run(),
            move |world, result| {
                // The one before still holds, and another will come.
                let _ = survivable(result)?;
                world[node].group().is_checkpoint_running = false;
                Ok(())
            },
        );
    }
}
