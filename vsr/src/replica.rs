//! One replica of one group: its state, and the dispatch of inputs to the parts of the protocol.

mod backup;
mod base;
mod durability;
mod follower;
mod handover;
mod overrule;
mod primary;
mod reconfigure;
mod recovery;
mod role;
mod sleep;
mod stall;
mod view_change;

use std::collections::BTreeMap;
use std::mem::{discriminant, take};

pub use role::{Obstacle, Role};

use crate::journal::Journal;
use crate::log::Log;
use crate::planted::Bug;
use crate::{
    Body, Configuration, Durability, HardState, Incarnation, Input, Limits, Message, NodeId,
    Notice, Output, StoredLog, WriteId,
};
use backup::Backup;
use primary::Primary;
use reconfigure::Upcoming;
use recovery::Recovery;
use sleep::Sleep;
use view_change::{Election, PreVote};

/// What a replica is. Only its configuration changes during a run.
#[derive(Clone, Debug)]
pub struct Setup {
    /// The node that it runs on, which must be in `configuration`.
    pub id: NodeId,
    /// Its group's members.
    pub configuration: Configuration,
    /// When it acknowledges.
    pub durability: Durability,
    /// Its timeouts and bounds.
    pub limits: Limits,
    /// Tell backups of each commit at once, instead of with the next entry or heartbeat.
    pub announce_commits: bool,
    /// A random number, new for each run.
    pub nonce: u64,
    /// Its write ids lie above this. A driver that restarts a replica but not its own process
    /// gives the [last id](Replica::last_id) of the run before, whose completions may yet come.
    pub last_id: WriteId,
}

#[derive(Debug)]
enum Status {
    /// In a view whose start it has not seen.
    ViewChange(Election),
    /// Elected, and syncing the log that the view starts with. Holds the voters' pardons.
    Starting(BTreeMap<NodeId, u64>),
    Primary(Primary),
    Backup(Backup),
    /// The view's primary, which will never lead it (again).
    Resigned,
    Closed,
}

/// One replica of one group. See the [crate] documentation for how to drive it.
#[derive(Debug)]
pub struct Replica {
    setup: Setup,
    status: Status,
    /// The latest state, which `journal` may not have made durable yet.
    hard: HardState,
    journal: Journal,
    log: Log,
    recovery: Recovery,
    upcoming: Option<Upcoming>,
    pre_votes: BTreeMap<NodeId, PreVote>,
    /// One for each member, in the configuration's order.
    incarnations: Vec<Incarnation>,
    reachable: Vec<NodeId>,
    is_preferred_steady: bool,
    willing: bool,
    full: bool,
    /// The next sync does not wait for its turn.
    is_hastened: bool,
    /// Messages that wait for the journal: the latest of each kind for each receiver.
    held: Vec<(NodeId, Message)>,
    timers: Timers,
    sleep: Sleep,
    last_id: WriteId,
    outputs: Vec<Output>,
}

/// Moments, in ticks since the start. Time asleep does not count.
#[derive(Debug, Default)]
struct Timers {
    now: u64,
    appended_at: u64,
    marked_at: u64,
    sync_began_at: u64,
    /// When the oldest entry that no sync covers was appended.
    dirty_since: Option<u64>,
    /// When the current view change began, and how many before it failed in a row.
    view_change_at: u64,
    failed_view_changes: u32,
    pre_voted_at: Option<u64>,
    /// When it withdrew from elections for a while, because it could not lead.
    withdrew_at: Option<u64>,
    /// How often it has done so for want of commits, since it last saw a write commit in good time.
    stalls: u32,
    /// When it resigned because the backups that it reaches have no room.
    made_way_at: Option<u64>,
}

impl Timers {
    /// Whether something last done at `last` should be done (again).
    fn is_due(&self, last: Option<u64>, interval: u64) -> bool {
        last.is_none_or(|last| self.now - last >= interval)
    }
}

impl Replica {
    /// A replica with an empty log and no saved state. It is trusted only if its node has never
    /// held a replica of this group before; otherwise it starts as a wiped one.
    pub fn create(setup: Setup, trusted: bool) -> Self {
        let hard = if trusted { HardState::default() } else { HardState::wiped() };
        let mut replica = Self::new(setup, hard, Journal::new(None), StoredLog::default());
        replica.save();
        if trusted {
            replica.status = Status::ViewChange(Election::default());
        }
        replica
    }

    /// A replica that has run before. `hard` is durable, and `log` is synced.
    pub fn restart(setup: Setup, hard: HardState, log: StoredLog) -> Self {
        Self::new(setup, hard, Journal::new(Some(hard)), log)
    }

    fn new(setup: Setup, hard: HardState, journal: Journal, log: StoredLog) -> Self {
        let members = setup.configuration.nodes();
        assert!(members.contains(&setup.id), "node {} is not one of {members:?}", setup.id);
        // A primary sends entries before it writes them. If it went on after a crash, it could
        // give the same op and view to a second entry.
        let has_led = setup.configuration.primary(hard.view) == setup.id;
        let status = if has_led && !Bug::PrimaryResumes.is_planted() {
            Status::Resigned
        } else {
            Status::ViewChange(Election::default())
        };
        Self {
            status,
            hard,
            journal,
            log: Log::new(log),
            recovery: Recovery::default(),
            upcoming: None,
            pre_votes: BTreeMap::new(),
            incarnations: vec![Incarnation(1); members.len()],
            reachable: vec![setup.id],
            is_preferred_steady: true,
            willing: true,
            full: false,
            is_hastened: false,
            held: Vec::new(),
            timers: Timers::default(),
            sleep: Sleep::default(),
            last_id: setup.last_id,
            outputs: Vec::new(),
            setup,
        }
    }

    /// Takes one input, and adds what must be done about it to `out`.
    pub fn step(&mut self, input: Input, out: &mut Vec<Output>) {
        let is_no_news = matches!(input, Input::Tick | Input::Flush)
            || (Bug::SleepsThroughFailure.is_planted()
                && matches!(input, Input::Reachable(_, false)));
        if self.sleep.is_asleep && is_no_news {
            return;
        }
        self.sleep.is_asleep = false;
        // The caller's buffer serves, so that thousands of replicas need not each keep one.
        out.append(&mut self.outputs);
        self.outputs = take(out);
        match input {
            Input::Tick => self.on_tick(),
            Input::Wake => self.wake(),
            Input::Flush => self.on_flush(),
            Input::Request(request) => self.on_request(request),
            Input::Confirm(ticket) => self.on_confirm(ticket),
            Input::Message { from, message } => self.on_message(from, message),
            Input::Written(id) => self.log.on_written(id),
            Input::AppendFailed => self.on_append_failed(),
            Input::Synced(id) => self.log.on_synced(id),
            Input::Saved(id) => self.on_saved(id),
            Input::Loaded { id, entries } => self.on_loaded(id, entries),
            Input::Mended => self.on_mended(),
            Input::Hasten => self.is_hastened = true,
            Input::Trimmed(base) => self.on_trimmed(base),
            Input::Installed(base) => self.on_installed(base),
            Input::Reachable(node, reachable) => self.on_reachable(node, reachable),
            Input::Incarnation(node, incarnation) => self.learn_incarnation(node, incarnation),
            Input::Steady(is_steady) => self.is_preferred_steady = is_steady,
            Input::Willing(willing) => self.on_fitness(willing, self.full),
            Input::Full(full) => self.on_fitness(self.willing, full),
            Input::Overrule(waiver) => self.on_overrule(waiver),
            Input::Reconfigure(configuration) => self.on_configuration(None, configuration),
            Input::Close => self.status = Status::Closed,
        }
        *out = take(&mut self.outputs);
    }

    fn on_tick(&mut self) {
        self.timers.now += 1;
        self.check_quorum();
    }

    fn on_flush(&mut self) {
        if self.enter_due_epoch() {
            return;
        }
        self.drop_uncommitted();
        self.flush_view_change();
        self.flush_recovery();
        self.flush_backup();
        self.flush_primary();
        self.flush_handover();
        self.flush_durability();
        self.flush_sleep();
    }

    fn on_fitness(&mut self, willing: bool, full: bool) {
        if (self.willing, self.full) != (willing, full) {
            (self.willing, self.full) = (willing, full);
            self.wake();
        }
    }

    fn on_message(&mut self, from: NodeId, Message { epoch, view, waiver, body }: Message) {
        if matches!(self.status, Status::Closed) || from == self.setup.id {
            return;
        }
        match body {
            Body::Wake => return self.on_wake(from),
            Body::Configuration(configuration) => {
                return self.on_configuration(Some(from), configuration);
            }
            _ if epoch != self.setup.configuration.epoch() => {
                return self.on_other_epoch(from, epoch);
            }
            _ if self.index_of(from).is_none() => return,
            Body::Prepare(_) | Body::PrepareOk(_) => {}
            // Even from an old view: its sender may be our primary, and have forgotten that.
            _ => self.wake(),
        }
        if view < waiver.view || !self.accept_waiver(waiver) {
            return;
        }
        if view > self.hard.view {
            self.enter_view_change(view);
        }
        match body {
            // A suspect may have forgotten the view, and learns it from the answers.
            Body::Recovery { nonce, incarnations } => self.on_recovery(from, nonce, &incarnations),
            _ if view < self.hard.view => {}
            Body::Wake | Body::Configuration(_) => {}
            Body::Prepare(prepare) => self.on_prepare(from, prepare),
            Body::PrepareOk(ok) => self.on_prepare_ok(from, ok),
            Body::StartViewChange(standing) => self.on_start_view_change(from, standing),
            Body::DoViewChange(vote) => self.on_do_view_change(from, vote),
            Body::StartView(start) => self.on_start_view(from, start),
            Body::RecoveryResponse { nonce, head, incarnations } => {
                self.on_recovery_response(from, nonce, head, &incarnations);
            }
        }
    }

    fn on_reachable(&mut self, node: NodeId, reachable: bool) {
        let known = self.reachable.contains(&node);
        if node == self.setup.id || self.index_of(node).is_none() || known == reachable {
            return;
        }
        self.wake();
        if reachable {
            self.reachable.push(node);
            // What was sent while it was away is lost, so say it again without waiting.
            self.timers.pre_voted_at = None;
            self.recovery.asked_at = None;
            if let Status::ViewChange(election) = &mut self.status {
                election.voted_at = None;
            }
        } else {
            self.reachable.retain(|other| *other != node);
            self.on_backup_unreachable(node);
        }
    }

    /// The one way out for messages that show anything. None leaves before the view, log view, trust
    /// and waiver are durable: a replica that forgot them could take back a vote or an acknowledgement.
    fn send(&mut self, to: NodeId, body: Body) {
        let epoch = self.setup.configuration.epoch();
        let message = Message { epoch, view: self.hard.view, waiver: self.hard.waiver, body };
        if self.journal.backs(&self.hard) || Bug::UnsyncedView.is_planted() {
            self.outputs.push(Output::Send { to, message });
        } else {
            let kind = discriminant(&message.body);
            self.held.retain(|(node, held)| *node != to || discriminant(&held.body) != kind);
            self.held.push((to, message));
        }
    }

    fn on_saved(&mut self, id: WriteId) {
        self.journal.on_saved(id);
        for (to, message) in take(&mut self.held) {
            if message.view == self.hard.view {
                self.send(to, message.body);
            }
        }
    }

    fn broadcast(&mut self, body: &Body) {
        for index in 0..self.setup.configuration.nodes().len() {
            let to = self.setup.configuration.nodes()[index];
            if to != self.setup.id {
                self.send(to, body.clone());
            }
        }
    }

    fn notice(&mut self, notice: Notice) {
        self.outputs.push(Output::Notice(notice));
    }

    fn violation(&mut self, from: NodeId, reason: &'static str) {
        self.notice(Notice::Violation { from, reason });
    }

    fn next_id(&mut self) -> WriteId {
        self.last_id = self.last_id.next();
        self.last_id
    }

    fn index_of(&self, node: NodeId) -> Option<usize> {
        self.setup.configuration.nodes().iter().position(|member| *member == node)
    }

    /// The only node that may lead the current view.
    fn primary_id(&self) -> NodeId {
        self.setup.configuration.primary(self.hard.view)
    }
}
