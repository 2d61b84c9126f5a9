//! The driver of one replica: it carries out the core's outputs on the log, the journal, the
//! links and the state machine.

mod admission;
mod base;
mod clock;
mod disk;
mod report;
mod transactions;
mod void;

use std::sync::Arc;

pub(crate) use base::{Adoption, Capture, Chore, Rebase, Survey};
use stamplog_storage::{GroupId, GroupRecord, Log, Seek, WriteError};
use stamplog_vsr::planted::Bug;
use stamplog_vsr::{Input, NodeId, Offer, OpNumber, Output, Replica, Seat, Setup, Ticket, WriteId};
use tokio::sync::watch;
pub(crate) use transactions::Question;

use super::checkpoint::Checkpoints;
use super::jobs::Jobs;
use super::journal::{Awaiting, JournalWriter};
use super::judge::Opened;
use super::peers::Peers;
use super::redo::{self, Redo};
use super::requests::{Confirmation, Requests};
use super::space::Space;
use super::{Command, Mending, Progress};
use crate::NodeError;
use crate::context::Context;
use crate::machine::Machine;
use crate::peer::wire::Addressed;
use clock::Clock;

/// What a shard's groups share.
pub(super) struct Services {
    pub(super) context: Arc<Context>,
    pub(super) journal: JournalWriter,
    pub(super) redo: Redo,
    pub(super) jobs: Jobs,
    pub(super) peers: Peers,
    pub(super) space: Space,
    /// Empty between steps, and kept for its memory.
    pub(super) outputs: Vec<Output>,
}

pub(super) struct Group {
    id: GroupId,
    pub(super) replica: Replica,
    pub(super) record: GroupRecord,
    pub(super) checkpoints: Checkpoints,
    /// Its sync has failed, and is tried again each tick.
    is_sync_waiting: bool,
    /// Ticks until a failed sync is news again.
    sync_quiet_ticks: u32,
    /// Ticks for which writes have waited without any commit.
    stuck_ticks: u32,
    clock: Clock,
    log: Log,
    machine: Machine,
    requests: Requests,
    progress: watch::Sender<Progress>,
    /// A cut, and the sync after it, wait here while the cut fails for want of a descriptor, or
    /// redo records are being voided.
    cut: Option<OpNumber>,
    sync: Option<WriteId>,
    voiding: Option<void::Voiding>,
    last_cut_after: Option<WriteId>,
    owes_sweep: bool,
    last_load: Option<WriteId>,
    confirmed: Option<Ticket>,
    write_failure: Option<String>,
    /// Ticks until that failure is forgotten, unless it happens again.
    failure_ticks: u32,
}

impl Group {
    /// `replica` makes the core from its setup and its log.
    pub(super) fn new(
        context: &Context,
        id: GroupId,
        opened: Opened,
        last_id: WriteId,
        replica: impl FnOnce(Setup, stamplog_vsr::StoredLog) -> Replica,
    ) -> Self {
        let Opened { record, mut log, replayed } = opened;
        if record.uses_redo(id) {
            log.allow_redo(redo::RECORD_BYTES);
        }
        context.recent.forget(id);
        let setup = Setup {
            id: context.id(),
            configuration: record.configuration.clone(),
            durability: record.durability,
            limits: context.config.replica_limits(),
            announce_commits: id == GroupId::METADATA,
            nonce: context.environment.random(),
            last_id,
        };
        let shifts = setup.nonce;
        let mut replica = replica(setup, replayed.stored);
        if log.base().op > OpNumber(0) {
            let mut outputs = Vec::new();
            replica.step(Input::Trimmed(log.base().op), &mut outputs);
            assert!(outputs.is_empty(), "only a new replica, which has no base, begins with work");
        }
        let mut group = Self {
            id,
            progress: watch::Sender::new(Progress::idle(replica.role(), replica.view())),
            replica,
            record,
            checkpoints: Checkpoints::new(context.config.checkpoint_bytes, replayed.tail_weight),
            is_sync_waiting: false,
            sync_quiet_ticks: 0,
            stuck_ticks: 0,
            clock: Clock::default(),
            log,
            machine: replayed.machine,
            requests: Requests::default(),
            cut: None,
            sync: None,
            voiding: None,
            last_cut_after: Some(last_id),
            owes_sweep: false,
            last_load: None,
            confirmed: None,
            write_failure: None,
            failure_ticks: 0,
        };
        if id.is_internal() {
            group.set_segment_bytes(context.config.snapshot_bytes);
        }
        group.progress.send_replace(Progress { shifts, ..group.progress() });
        group.publish_catalog(context);
        group.publish_configuration(context);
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
            Command::Read { from, max_bytes, reply } => {
                let end = if Bug::UncommittedRead.is_planted() {
                    self.replica.head()
                } else {
                    self.replica.commit()
                };
                let _ = reply.send(self.log.read_job(from, end.op, max_bytes));
            }
            Command::Views(reply) => drop(reply.send(self.replica.views().clone())),
            Command::History(reply) => {
                drop(reply.send(self.history().cloned().unwrap_or_default()))
            }
            Command::Inspect { through, reply } => drop(reply.send(self.inspect(through, io))),
            Command::Lend { waiver_view, .. } if waiver_view != self.replica.waiver().view => {}
            Command::Lend { op, max_bytes, reply, .. } => {
                let job = self.log.read_job(Seek::Op(op), self.replica.head().op, max_bytes);
                let (commit, otherwise) = (self.replica.commit().op, self.replica.lack());
                let _ = reply.send((job, Offer { entries: Vec::new(), commit, otherwise }));
            }
            Command::Mend { op, reply } => {
                let job = self.log.mend_job(op, self.replica.views(), self.replica.head().op);
                let configuration = self.record.configuration.clone();
                let _ = reply.send(Mending {
                    job,
                    configuration,
                    waiver: self.replica.waiver(),
                    is_running: true,
                });
            }
            Command::Rescue => self.rescue()?,
            Command::Mended(op) => {
                io.context.holes.forget(self.id, op);
                self.step(Input::Mended, io)?;
            }
            Command::Overrule(waiver, configuration) => {
                if configuration.epoch() > self.record.configuration.epoch() {
                    self.step(Input::Reconfigure(configuration.clone()), io)?;
                    self.flush(io)?;
                }
                if configuration == self.record.configuration {
                    self.step(Input::Overrule(waiver), io)?;
                }
            }
            Command::Upkeep(chore) => self.on_chore(chore, io)?,
            Command::Transactions(question) => self.answer(question),
            Command::CutAtHole(_) => unreachable!("the worker ends the group for this"),
        }
        Ok(())
    }

    fn on_tick(&mut self) {
        self.checkpoints.on_tick();
        self.requests.drop_abandoned();
        self.stuck_ticks =
            if self.requests.has_writes() { self.stuck_ticks.saturating_add(1) } else { 0 };
        self.sync_quiet_ticks = self.sync_quiet_ticks.saturating_sub(1);
        self.failure_ticks = self.failure_ticks.saturating_sub(1);
        self.write_failure.take_if(|_| self.failure_ticks == 0);
    }

    pub(super) fn tell_of_incarnations(&mut self, io: &mut Services) -> Result<(), NodeError> {
        for &node in self.record.configuration.clone().nodes() {
            self.step(Input::Incarnation(node, io.context.roster.incarnation(node)), io)?;
        }
        Ok(())
    }

    pub(super) fn tell_of_peers(&mut self, io: &mut Services) -> Result<(), NodeError> {
        // Gains come first, or a primary could step down for a quorum that it never lacked.
        for reachable in [true, false] {
            for index in 0..self.record.configuration.nodes().len() {
                let node = self.record.configuration.nodes()[index];
                if io.peers.reaches(node, self.id) == reachable {
                    self.step(Input::Reachable(node, reachable), io)?;
                }
            }
        }
        let preferred = self.record.configuration.nodes()[0];
        self.step(Input::Steady(io.peers.is_steady(preferred)), io)
    }

    /// Whether the log has not been cut since this load was asked for.
    pub(super) fn is_load_current(&self, load: WriteId) -> bool {
        Some(load) > self.last_cut_after
    }

    /// Readies the files for a start that will meet the hole at `op`. False if that must wait.
    pub(super) fn expose_hole(&self, op: OpNumber) -> Result<bool, NodeError> {
        Ok(!self.checkpoints.is_writing() && survivable(self.log.expose(op))?.is_ok())
    }

    fn confirm(&mut self, waiting: Confirmation, io: &mut Services) -> Result<(), NodeError> {
        let ticket = self.requests.await_quorum(waiting);
        self.step(Input::Confirm(ticket), io)
    }

    /// Ends a turn: takes the queued writes, lets the core act on all that came, and answers.
    pub(super) fn flush(&mut self, io: &mut Services) -> Result<(), NodeError> {
        loop {
            self.admit_queued(io)?;
            let (head, epoch) = (self.replica.head(), self.record.configuration.epoch());
            self.step(Input::Flush, io)?;
            if self.record.configuration.epoch() != epoch {
                self.publish_configuration(&io.context);
                self.tell_of_incarnations(io)?;
                self.tell_of_peers(io)?;
                continue;
            }
            // A commit may have opened the window, and an election may have appended a gap.
            let room = self.replica.accepts_requests() && !self.requests.queued.is_empty();
            if !room && self.replica.head() == head {
                break;
            }
        }
        self.start_disk_work(io)?;

        // Published before anyone is answered, so that a client can read what it was just told of.
        let progress = self.publish(io);
        if let Some(ticket) = self.confirmed.take() {
            self.requests.answer_confirmed(ticket);
        }
        let observe = |wait| io.context.metrics.on_commit(self.record.durability, wait);
        self.requests.answer_committed(&self.replica, observe);
        if !self.requests.is_empty()
            && let Err(refusal) = progress.check_primary(&io.context, self.id)
        {
            self.requests.fail_all(&refusal);
        }
        self.refuse_stuck(io);
        self.note_sleep();
        Ok(())
    }

    fn progress(&self) -> Progress {
        let partition = self.machine.partition();
        let history = self.history();
        Progress {
            closed_at: history.and_then(|it| it.closed_at),
            local: self.local_start(),
            uploaded: history.map(|it| it.uploaded).unwrap_or_default(),
            is_restored: history.is_some_and(|it| it.restored.is_some()),
            stable: self.stable(),
            aborted_end: partition.map(|it| it.aborted_end()).unwrap_or_default(),
            has_open: partition.is_some_and(|it| it.open_transactions().next().is_some()),
            role: self.replica.role(),
            view: self.replica.view(),
            epoch: self.record.configuration.epoch(),
            commit: self.replica.commit(),
            start: self.start(),
            base: self.log.base(),
            order: self.machine.order().map_or(OpNumber(0), |order| order.op),
            needs_base: self.replica.needs_base().is_some(),
            owes_sweep: self.owes_sweep,
            is_suspect: self.replica.suspicion().is_some(),
            gaps: self.machine.gaps().len(),
            shifts: 0,
        }
    }

    fn publish(&mut self, io: &Services) -> Progress {
        let before = *self.progress.borrow();
        let progress = self.progress().after(&before);
        if progress != before {
            (self.stuck_ticks, self.clock.has_news) = (0, true);
            self.progress.send_replace(progress);
            self.log_role(&io.context, before, progress);
        }
        progress
    }

    /// Gives the core one input, and does what it asks.
    pub(super) fn step(&mut self, input: Input, io: &mut Services) -> Result<(), NodeError> {
        let mut outputs = std::mem::take(&mut io.outputs);
        self.replica.step(input, &mut outputs);
        let (mut entries, mut last_append) = (Vec::new(), None);
        for output in outputs.drain(..) {
            match output {
                Output::Send { to, message } => {
                    io.peers.send(to, Addressed { group: self.id, message })
                }
                Output::Append { id, entry } => {
                    entries.push(entry);
                    last_append = Some(id);
                }
                Output::Cut(head) => {
                    tracing::debug!(group = %self.id, "cutting a stale tail after op {head}");
                    self.machine.on_cut(head);
                    (self.cut, self.last_cut_after) = (Some(head), self.last_load);
                }
                Output::Sync(id) => self.sync = Some(id),
                Output::Save { id, state, configuration } => {
                    let head = self.replica.head();
                    self.record.is_at_rest =
                        (state.mark, state.ceiling) == (head.op, head.end_offset);
                    (self.record.state, self.record.configuration) = (state, configuration);
                    io.journal.put(self.id, self.record.clone(), Awaiting::Save(id));
                }
                Output::Load { id, to, first, last, max_bytes } => {
                    tracing::debug!(group = %self.id, backup = to.0, "reading entries for a backup from op {first}");
                    let job = self.log.read_job(Seek::Op(first), last, max_bytes as usize);
                    io.peers.queue_load(to, self.id, (id, job), self.paced_newcomer() == Some(to));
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
        io.outputs = outputs;
        match last_append {
            Some(id) => self.append(id, &entries, io),
            None => Ok(()),
        }
    }

    /// The node that a partition is being copied to, while nothing waits for that.
    fn paced_newcomer(&self) -> Option<NodeId> {
        let configuration = &self.record.configuration;
        configuration
            .seated(Seat::Joining)
            .find(|_| !self.id.is_internal() && !configuration.is_joint())
    }

    fn publish_configuration(&self, context: &Context) {
        if self.id == GroupId::METADATA {
            context.roster.set_metadata(&self.record.configuration);
        }
    }

    fn publish_catalog(&self, context: &Context) {
        if let Machine::Metadata(metadata) = &self.machine {
            context.catalog.send_replace(metadata.catalog().clone());
        } else if let Machine::Coordinator(coordinator) = &self.machine {
            context.coordinators.lock().unwrap().insert(self.id, coordinator.watch());
        }
    }
}

/// Separates an error that ends the node (the outer one) from one that may pass.
pub(super) fn survivable<T>(result: Result<T, WriteError>) -> Result<Result<T, String>, NodeError> {
    match result {
        Err(error) if error.is_fatal() => Err(error.into()),
        result => Ok(result.map_err(|error| error.to_string())),
    }
}
