//! The driver of one replica: it carries out the core's outputs on the log, the journal, the
//! links and the state machine.

use std::sync::Arc;

use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_storage::{GroupId, GroupRecord, Log, Seek, WriteError};
use stamplog_vsr::{
    Entry, EntryKind, Input, Notice, OpNumber, Output, Replica, Request, Role, Setup, Suspicion,
    Ticket, WriteId,
};
use tokio::sync::watch;

use super::checkpoint::Checkpoints;
use super::jobs::{self, Done, Jobs};
use super::journal::{Awaiting, JournalWriter};
use super::peers::Peers;
use super::recover::Opened;
use super::requests::{Committed, Confirmation, Requests, Write};
use super::space::Space;
use super::{Command, Inspection, Progress};
use crate::NodeError;
use crate::context::Context;
use crate::machine::{Admission, Machine};
use crate::peer::wire::Addressed;

/// What a shard's groups share.
pub(super) struct Services {
    pub(super) context: Arc<Context>,
    pub(super) journal: JournalWriter,
    pub(super) jobs: Jobs,
    pub(super) peers: Peers,
    pub(super) space: Space,
}

pub(super) struct Group {
    id: GroupId,
    pub(super) replica: Replica,
    pub(super) record: GroupRecord,
    pub(super) checkpoints: Checkpoints,
    log: Log,
    machine: Machine,
    requests: Requests,
    progress: watch::Sender<Progress>,
    outputs: Vec<Output>,
    /// A cut, and the sync after it, wait here while the cut fails for want of a descriptor.
    cut: Option<OpNumber>,
    sync: Option<WriteId>,
    last_cut_after: Option<WriteId>,
    last_load: Option<WriteId>,
    confirmed: Option<Ticket>,
    damage: Option<String>,
    write_failure: Option<String>,
}

impl Group {
    /// `replica` makes the core from its setup and its log.
    pub(super) fn new(
        context: &Context,
        id: GroupId,
        opened: Opened,
        replica: impl FnOnce(Setup, stamplog_vsr::StoredLog) -> Replica,
    ) -> Self {
        let Opened { record, log, replayed } = opened;
        let setup = Setup {
            id: context.id(),
            configuration: record.configuration.clone(),
            durability: record.durability,
            limits: context.config.replica_limits(),
            announce_commits: id == GroupId::METADATA,
            nonce: context.environment.random(),
        };
        let replica = replica(setup, replayed.stored);
        let group = Self {
            id,
            progress: watch::Sender::new(Progress::of(&replica)),
            replica,
            record,
            checkpoints: Checkpoints::new(context.config.checkpoint_bytes, replayed.tail_weight),
            log,
            machine: replayed.machine,
            requests: Requests::default(),
            outputs: Vec::new(),
            cut: None,
            sync: None,
            last_cut_after: None,
            last_load: None,
            confirmed: None,
            damage: None,
            write_failure: None,
        };
        group.publish_catalog(context);
        group
    }

    pub(super) fn watch(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    pub(super) fn on_command(
        &mut self,
        command: Command,
        io: &mut Services,
    ) -> Result<(), NodeError> {
        match command {
            Command::Write(write) => self.requests.queued.push_back(write),
            Command::Confirm(reply) => self.confirm(Confirmation::Answer(reply), io)?,
            Command::Read { offset, max_bytes, reply } => {
                let through = self.replica.commit().op;
                let _ = reply.send(self.log.read_job(Seek::Offset(offset), through, max_bytes));
            }
            Command::Inspect { through, reply } => drop(reply.send(self.inspect(through))),
            Command::Damaged(damage) => self.on_damage(damage),
        }
        Ok(())
    }

    /// Whether the log has not been cut since this load was asked for.
    pub(super) fn is_load_current(&self, load: WriteId) -> bool {
        Some(load) > self.last_cut_after
    }

    pub(super) fn on_damage(&mut self, damage: String) {
        if self.damage.is_none() {
            tracing::error!(group = %self.id, "{damage}");
            self.damage = Some(damage);
        }
    }

    fn inspect(&self, through: OpNumber) -> Inspection {
        let suspect = self.replica.suspicion().map(|suspicion| {
            let cause = match suspicion {
                Suspicion::Tail => "it may have lost its unsynced entries",
                Suspicion::Damaged => "its log was damaged",
                Suspicion::Wiped => "its disk is new",
            };
            format!("the replica is suspect until it has caught up: {cause}")
        });
        let problems = [suspect, self.damage.clone(), self.write_failure.clone()];
        Inspection {
            gaps: self.machine.gaps().to_vec(),
            behind: self.replica.backups_behind(through),
            problems: problems.into_iter().flatten().collect(),
        }
    }

    fn confirm(&mut self, waiting: Confirmation, io: &mut Services) -> Result<(), NodeError> {
        let ticket = self.requests.await_quorum(waiting);
        self.step(Input::Confirm(ticket), io)
    }

    /// Ends a turn: takes the queued writes, lets the core act on all that came, and answers.
    pub(super) fn flush(&mut self, io: &mut Services) -> Result<(), NodeError> {
        loop {
            while self.replica.accepts_requests()
                && let Some(write) = self.requests.queued.pop_front()
            {
                self.admit(write, io)?;
            }
            let head = self.replica.head();
            self.step(Input::Flush, io)?;
            // A commit may have opened the window, and an election may have appended a gap.
            let room = self.replica.accepts_requests() && !self.requests.queued.is_empty();
            if !room && self.replica.head() == head {
                break;
            }
        }
        self.start_disk_work(io)?;

        // Published before anyone is answered, so that a client can read what it was just told of.
        let progress = Progress::of(&self.replica);
        let before = *self.progress.borrow();
        if progress != before {
            self.progress.send_replace(progress);
            self.log_role(&io.context, before, progress);
        }
        self.requests.answer_committed(&self.replica);
        if let Some(ticket) = self.confirmed.take() {
            self.requests.answer_confirmed(ticket);
        }
        if !self.requests.is_empty()
            && let Err(refusal) = progress.check_primary(&io.context, self.id)
        {
            self.requests.fail_all(&refusal);
        }
        Ok(())
    }

    fn admit(&mut self, write: Write, io: &mut Services) -> Result<(), NodeError> {
        let now_ms = io.context.environment.now_ms();
        match self.machine.admit(write.batch.as_ref(), now_ms) {
            Admission::Duplicate { op, base_offset } => {
                let view = self.replica.views().view_of(op);
                self.requests.await_commit(write, Committed { op, base_offset }, view);
                Ok(())
            }
            Admission::Refuse(error) => self.confirm(Confirmation::Refuse(write, error), io),
            Admission::Append if write.batch.is_some() && io.space.is_short() => {
                let why =
                    format!("node {} takes no records: {}", io.context.id(), io.space.explain());
                let _ = write.reply.send(Err(Error::new(ErrorCode::DiskFull, why)));
                Ok(())
            }
            Admission::Append => {
                let request = Request {
                    records: write.batch.map_or(1, |batch| batch.records),
                    append_time_ms: now_ms,
                    max_timestamp_ms: write.batch.map_or(-1, |batch| batch.max_timestamp_ms),
                    checksum: write.checksum,
                    payload: write.payload.clone(),
                };
                let head = self.replica.head();
                let entry = Committed { op: head.op.next(), base_offset: head.end_offset };
                self.requests.await_commit(write, entry, Some(self.replica.view()));
                self.step(Input::Request(request), io)
            }
        }
    }

    /// Gives the core one input, and does what it asks.
    pub(super) fn step(&mut self, input: Input, io: &mut Services) -> Result<(), NodeError> {
        let mut outputs = std::mem::take(&mut self.outputs);
        self.replica.step(input, &mut outputs);
        let (mut entries, mut last_append) = (Vec::new(), None);
        for output in outputs.drain(..) {
            match output {
                Output::Send { to, message } => {
                    let epoch = self.record.configuration.epoch();
                    io.peers.send(to, Addressed { group: self.id, epoch, message });
                }
                Output::Append { id, entry } => {
                    entries.push(entry);
                    last_append = Some(id);
                }
                Output::Cut(head) => {
                    self.machine.on_cut(head);
                    (self.cut, self.last_cut_after) = (Some(head), self.last_load);
                }
                Output::Sync(id) => self.sync = Some(id),
                Output::Save { id, state } => {
                    self.record.state = state;
                    io.journal.put(self.id, self.record.clone(), Awaiting::Save(id));
                }
                Output::Load { id, to, first, last, max_bytes } => {
                    let job = self.log.read_job(Seek::Op(first), last, max_bytes as usize);
                    io.peers.queue_load(to, self.id, id, job);
                    self.last_load = Some(id);
                }
                Output::Commit(op) => {
                    let group = self.id;
                    let unreadable =
                        |cause| NodeError::Unreadable { group: group.to_string(), cause };
                    self.machine.on_commit(op).map_err(unreadable)?;
                    self.publish_catalog(&io.context);
                }
                Output::Confirmed(ticket) => self.confirmed = Some(ticket),
                Output::Notice(notice) => self.log_notice(&io.context, &notice),
            }
        }
        self.outputs = outputs;
        match last_append {
            Some(id) => self.append(id, &entries, io),
            None => Ok(()),
        }
    }

    fn append(
        &mut self,
        id: WriteId,
        entries: &[Entry],
        io: &mut Services,
    ) -> Result<(), NodeError> {
        let bytes = entries.iter().map(|entry| entry.extent().bytes).sum();
        if bytes >= OVERLAP_BYTES {
            io.peers.flush();
        }
        let needs_space = self.id != GroupId::METADATA && entries[0].kind == EntryKind::Data;
        let written = match needs_space && io.space.is_short() {
            true => Err(io.space.explain()),
            false => survivable(self.log.append(entries))?,
        };
        if let Err(failure) = written {
            self.on_write_failure(failure);
            return self.step(Input::AppendFailed, io);
        }
        self.write_failure = None;
        io.space.on_written(bytes);
        for entry in entries {
            self.machine.on_append(entry);
            self.checkpoints.on_append(entry);
        }
        self.step(Input::Written(id), io)
    }

    fn on_write_failure(&mut self, failure: String) {
        if self.write_failure.is_none() {
            tracing::error!(group = %self.id, "cannot write the log: {failure}");
        }
        self.write_failure = Some(failure);
    }

    fn start_disk_work(&mut self, io: &mut Services) -> Result<(), NodeError> {
        if let Some(head) = self.cut {
            if let Err(failure) = survivable(self.log.cut(head))? {
                self.on_write_failure(failure);
                return Ok(());
            }
            (self.cut, self.write_failure) = (None, None);
        }
        let group = self.id;
        if let Some(id) = self.sync.take() {
            io.jobs.queue(jobs::sync(group, id, self.log.sync_job()));
        }
        if let Machine::Partition(partition) = &self.machine
            && let Some(job) = self.checkpoints.next_job(&self.replica, partition, &mut self.log)
        {
            io.jobs.queue(move || Done::Checkpoint { group, result: job.run() });
        }
        Ok(())
    }

    fn publish_catalog(&self, context: &Context) {
        if let Machine::Metadata(metadata) = &self.machine {
            context.catalog.send_replace(metadata.catalog().clone());
        }
    }

    fn log_role(&self, context: &Context, before: Progress, now: Progress) {
        if now.role == Role::Primary && (before.role, before.view) != (now.role, now.view) {
            let (group, led_view) = (self.id, now.view.0);
            tracing::info!(%group, led_view, "this node now leads {}", context.describe(group));
        } else if now.role != before.role {
            tracing::debug!(group = %self.id, view = %now.view, role = ?now.role, "a role changed");
        }
    }

    fn log_notice(&self, context: &Context, notice: &Notice) {
        let (group, what) = (self.id, context.describe(self.id));
        match notice {
            Notice::Trusted => tracing::info!(%group, "this replica of {what} is trusted again"),
            Notice::Loss(gap) => tracing::error!(
                %group,
                "{what} may have lost acknowledged records from offset {}, and goes on at {}",
                gap.start,
                gap.end,
            ),
            Notice::SteppedDown(why) => tracing::warn!(%group, "this node gives up {what}: {why}"),
            Notice::Violation { from, reason } => {
                tracing::error!(%group, violation = reason, "dropped a message from node {from}");
            }
        }
    }
}

/// Before a write this large, the prepares are let go, to travel while it runs. Smaller ones wait
/// for the end of the turn, and share a frame.
const OVERLAP_BYTES: u64 = 64 << 10;

/// Separates an error that ends the node (the outer one) from one that may pass.
pub(super) fn survivable<T>(result: Result<T, WriteError>) -> Result<Result<T, String>, NodeError> {
    match result {
        Err(error) if error.is_fatal() => Err(error.into()),
        result => Ok(result.map_err(|error| error.to_string())),
    }
}
