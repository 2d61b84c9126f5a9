//! The promises that must hold at every step. They are checked against the disks, not against
//! what the replicas say of themselves.

use std::collections::BTreeMap;
use std::ops::Range;

use stamplog_vsr::{
    Body, Configuration, Durability, Entry, EntryKind, HardState, Incarnation, Message, NodeId,
    Notice, Offset, OpNumber, Output, Role, Ticket, Trust, View, Waiver,
};

use super::node::Node;

/// One run of a replica, in one epoch.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Run {
    node: NodeId,
    nonce: u64,
    configuration: Configuration,
    /// Of all nodes, when it first did something in its view.
    incarnations: Vec<Incarnation>,
}

impl Run {
    fn of(nodes: &[Node], node: &Node) -> Self {
        Self {
            node: node.id,
            nonce: node.process.as_ref().expect("it is up").nonce,
            configuration: node.replica().configuration().clone(),
            incarnations: nodes.iter().map(Node::incarnation).collect(),
        }
    }

    /// Whether wipes may have taken every trace of its view. In another epoch, another node may
    /// have that view's turn.
    fn is_forgotten_by(&self, later: &Self, all: &BTreeMap<u64, Configuration>) -> bool {
        let numbers = (0..).map(NodeId).zip(self.incarnations.iter().zip(&later.incarnations));
        let wiped: Vec<_> = numbers.filter(|(_, (then, now))| now > then).map(|it| it.0).collect();
        let mut sides = all.range(self.configuration.epoch()..).flat_map(|(_, it)| sides_of(it));
        match later.configuration == self.configuration {
            true => wiped.contains(&self.node),
            false => sides.any(|side| is_majority(&side, &wiped)),
        }
    }
}

pub(crate) struct Checker {
    /// By their epochs.
    configurations: BTreeMap<u64, Configuration>,
    /// The latest epoch in which a primary has served.
    pub(super) served: u64,
    durability: Durability,
    /// The run that has led each view.
    leaders: BTreeMap<View, Run>,
    /// Every entry that a primary has made.
    made: BTreeMap<(OpNumber, View), (Run, Entry)>,
    /// The group's log, as far as any replica has committed it.
    pub(crate) committed: Vec<Entry>,
    /// The end of the last record that was ever committed, even if it was lost since.
    records_end: Offset,
    /// How many committed entries were lost.
    pub(crate) lost: usize,
    /// The offsets that a primary has reported as skipped.
    pub(crate) reported: Vec<Range<Offset>>,
    /// Each node's commit number in its current run.
    commits: BTreeMap<NodeId, OpNumber>,
    /// `records_end` when each ticket was given.
    tickets: Vec<Offset>,
    /// An operator has given up the entries of earlier views, and may be lost.
    given_up_below: View,
}

impl Checker {
    pub(super) fn new(configuration: Configuration, durability: Durability) -> Self {
        Self {
            commits: BTreeMap::new(),
            configurations: [(configuration.epoch(), configuration)].into(),
            served: 0,
            durability,
            leaders: BTreeMap::new(),
            made: BTreeMap::new(),
            committed: Vec::new(),
            records_end: Offset(0),
            lost: 0,
            reported: Vec::new(),
            tickets: Vec::new(),
            given_up_below: View(0),
        }
    }

    pub(super) fn on_configuration(&mut self, configuration: Configuration) {
        self.configurations.insert(configuration.epoch(), configuration);
    }

    /// The sets of voters on which the log has rested since a primary last served.
    pub(crate) fn sides(&self) -> Vec<Vec<NodeId>> {
        self.configurations.range(self.served..).flat_map(|(_, it)| sides_of(it)).collect()
    }

    pub(super) fn on_overrule(&mut self, waiver: Waiver) {
        self.given_up_below = waiver.view;
    }

    pub(super) fn next_ticket(&mut self) -> Ticket {
        self.tickets.push(self.records_end);
        Ticket(self.tickets.len() as u64)
    }

    pub(super) fn on_start(&mut self, node: &Node) {
        let commit = node.replica().commit().op;
        self.commits.insert(node.id, commit);
        let agrees = self.committed.starts_with(&node.disk.log[..commit.0 as usize]);
        assert!(agrees, "node {} restarts with commits that are not the group's", node.id);
    }

    pub(super) fn on_install(&mut self, id: NodeId, prefix: &[Entry]) {
        assert!(self.committed.starts_with(prefix), "node {id} installs what is not committed");
        self.commits.insert(id, OpNumber(prefix.len() as u64));
    }

    /// Called before `output` is carried out.
    pub(super) fn on_output(&mut self, nodes: &[Node], id: NodeId, output: &Output) {
        let node = &nodes[id.0 as usize];
        match output {
            Output::Send { message, .. } if *message == Message::wake() => {}
            Output::Send { message: Message { body: Body::Configuration(shown), .. }, .. } => {
                assert_eq!(self.configurations.get(&shown.epoch()), Some(shown));
            }
            Output::Send { message, .. } => self.on_send(nodes, node, message),
            Output::Append { entry, .. } => self.on_append(nodes, node, entry),
            Output::Cut(head) => self.on_cut(node, *head),
            Output::Sync(_) => assert!(!node.disk.is_syncing(), "two syncs at once"),
            Output::Save { state, .. } => check_save(node, state),
            Output::Load { first, last, .. } => {
                assert!(first <= last && *last <= node.disk.head().op, "{output:?} is not written");
                assert!(first.0 > node.disk.base as u64, "{output:?} is under the base");
            }
            Output::Commit(op) => self.on_commit(nodes, node, *op),
            Output::Confirmed(ticket) => {
                let owed = self.tickets[ticket.0 as usize - 1];
                let end = node.replica().commit().end_offset;
                assert!(end >= owed, "node {id} confirms end offset {end}, but {owed} was reached");
            }
            Output::Notice(Notice::Violation { .. }) => panic!("node {id} reports {output:?}"),
            Output::Notice(Notice::Loss(offsets)) => self.reported.push(offsets.clone()),
            Output::Notice(Notice::QuorumRestored) => {
                let holds_all =
                    |node: &&Node| self.committed.last().is_none_or(|e| node.disk.holds(e));
                let holders: Vec<_> = nodes.iter().filter(holds_all).map(|it| it.id).collect();
                assert!(is_quorum(node, &holders), "the waiver ends with copies on {holders:?}");
            }
            Output::Notice(Notice::Trusted | Notice::Overruled | Notice::SteppedDown(_)) => {}
        }
    }

    /// Called once a step's outputs are carried out, and its appends reported.
    pub(super) fn after_step(&mut self, nodes: &[Node], id: NodeId) {
        let node = &nodes[id.0 as usize];
        let replica = node.replica();
        assert_eq!(replica.commit().op, self.commits[&node.id], "an untold commit");
        assert!(replica.head().op <= node.disk.head().op, "the head is not on the disk");
        assert!(replica.synced().op.0 <= node.disk.synced as u64, "a sync is taken for done");
        if replica.is_asleep() {
            let (head, state) =
                (node.disk.head(), node.disk.state.expect("it has saved its state"));
            let is_saved =
                (state.mark, state.commit, state.ceiling) == (head.op, head.op, head.end_offset);
            assert!(is_saved && state.suspicion.is_none(), "it sleeps at {head:?} with {state:?}");
        }
        if replica.role() == Role::Primary {
            self.leads(nodes, node, replica.view());
            self.served = self.served.max(replica.configuration().epoch());
        }
    }

    fn leads(&mut self, nodes: &[Node], node: &Node, view: View) {
        assert_eq!(
            node.id,
            node.replica().configuration().primary(view),
            "the wrong node leads view {view}"
        );
        assert_eq!(node.replica().suspicion(), None, "a suspect leads view {view}");
        let run = Run::of(nodes, node);
        // A wipe can take every trace of a view with it. `on_append` checks that it did.
        let earlier = self.leaders.entry(view).or_insert_with(|| run.clone());
        if (earlier.nonce, &earlier.configuration) != (run.nonce, &run.configuration) {
            assert!(
                earlier.is_forgotten_by(&run, &self.configurations),
                "view {view} is led a second time"
            );
            *earlier = run;
        }
    }

    fn on_send(&mut self, nodes: &[Node], node: &Node, message: &Message) {
        let durable = node.disk.state.expect("no message leaves before the first save");
        assert_eq!(message.view, durable.view, "a message shows a view that is not durable");
        assert_eq!(Some(message.epoch), node.disk.configuration.as_ref().map(Configuration::epoch));
        let check_standing = |log_view, suspicion| {
            assert!(log_view <= durable.log_view, "{message:?} shows more than {durable:?}");
            assert!(suspicion >= durable.suspicion, "{message:?} shows more than {durable:?}");
        };
        match &message.body {
            Body::Prepare(_) | Body::StartView(_) => {
                check_standing(message.view, None);
                self.leads(nodes, node, message.view);
            }
            Body::PrepareOk(ok) => {
                if ok.trust == Trust::Trusted {
                    check_standing(View(0), None);
                }
                if let Some(op) = ok.acknowledged {
                    check_standing(message.view, None);
                    self.check_acknowledgement(node, op, &durable);
                }
            }
            Body::StartViewChange(standing) => {
                check_standing(standing.log_view, standing.suspicion);
            }
            Body::DoViewChange(vote) => {
                check_standing(vote.standing.log_view, vote.standing.suspicion);
            }
            Body::RecoveryResponse { .. } => check_standing(View(0), None),
            Body::Recovery { .. } | Body::Wake | Body::Configuration(_) => {}
        }
    }

    fn check_acknowledgement(&self, node: &Node, op: OpNumber, durable: &HardState) {
        let Some(index) = (op.0 as usize).checked_sub(1) else { return };
        let end = node.disk.log.get(index).expect("an acknowledged entry is written").end_offset;
        assert!(end <= durable.ceiling, "offset {end} is acknowledged above {durable:?}");
        let may_be_unsynced = self.durability == Durability::Replicated && end < durable.ceiling;
        assert!(index < node.disk.synced || may_be_unsynced, "op {op} is acknowledged unsynced");
        let mut unsynced = node.disk.log[..=index].iter().skip(node.disk.synced);
        let barrier = unsynced.find(|entry| entry.kind == EntryKind::Barrier);
        assert_eq!(barrier, None, "op {op} is acknowledged before a barrier is synced");
    }

    fn on_append(&mut self, nodes: &[Node], node: &Node, entry: &Entry) {
        let head = node.disk.head();
        assert_eq!((entry.op, entry.base_offset), (head.op.next(), head.end_offset));
        assert!(node.disk.cut_off.is_none(), "op {} is appended before a cut is synced", entry.op);
        let durable_view = node.disk.state.map(|state| state.view);
        assert!(Some(entry.view) <= durable_view, "op {} is written before its view", entry.op);

        let key = (entry.op, entry.view);
        if let Some((maker, earlier)) = self.made.get(&key) {
            if earlier == entry {
                return;
            }
            let forgotten = maker.is_forgotten_by(&Run::of(nodes, node), &self.configurations)
                && holder(nodes, node, earlier).is_none();
            assert!(forgotten, "two entries have one op and view: {earlier:?} and {entry:?}");
        }
        assert_eq!(
            node.id,
            node.replica().configuration().primary(entry.view),
            "a backup made {entry:?}"
        );
        self.made.insert(key, (Run::of(nodes, node), entry.clone()));
    }

    fn on_cut(&self, node: &Node, head: OpNumber) {
        let commit = self.commits[&node.id];
        assert!(head >= commit, "a cut at {head} drops entries up to the commit {commit}");
        let mark = node.disk.state.map(|state| state.mark);
        assert!(mark <= Some(head), "a cut at {head} would look like damage below {mark:?}");
    }

    fn on_commit(&mut self, nodes: &[Node], node: &Node, op: OpNumber) {
        let before = self.commits.insert(node.id, op).expect("it has started");
        assert!(op > before, "the commit number goes from {before} to {op}");
        for index in before.0 as usize..op.0 as usize {
            let entry = &node.disk.log[index];
            if self.committed.get(index) != Some(entry) {
                for lost in self.committed.split_off(index) {
                    self.on_loss(nodes, &lost, node);
                }
                self.on_first_commit(nodes, entry, node);
            }
        }
    }

    /// Another entry is committed in the place of `lost`.
    fn on_loss(&mut self, nodes: &[Node], lost: &Entry, node: &Node) {
        self.lost += 1;
        if lost.view < self.given_up_below {
            return;
        }
        let losers: Vec<_> =
            nodes.iter().filter(|it| it.disk.has_lost(lost)).map(|it| it.id).collect();
        // It may have been lost in any epoch since, and without a commit to show it.
        let mut sides = self.configurations.values().flat_map(sides_of);
        let is_excused = match node.replica().waiver().is_open() {
            true => !losers.is_empty(),
            false => sides.any(|side| is_majority(&side, &losers)),
        };
        assert!(is_excused, "{lost:?} is gone after faults of {losers:?}");
        assert_eq!(
            holder(nodes, node, lost),
            None,
            "{lost:?} is given up, though a replica has it"
        );
    }

    fn on_first_commit(&mut self, nodes: &[Node], entry: &Entry, node: &Node) {
        let (waiver, configuration) = (node.replica().waiver(), node.replica().configuration());
        if waiver.is_open() {
            let mut voters = nodes.iter().filter(|n| waiver.counts(configuration, n.id));
            let is_safe = voters.all(|n| n.disk.has_stored(entry, Durability::Persisted));
            assert!(is_safe, "{entry:?} commits before every voter has synced it");
        } else {
            let is_barrier = entry.kind == EntryKind::Barrier;
            let durability = if is_barrier { Durability::Persisted } else { self.durability };
            let holders = nodes.iter().filter(|n| n.disk.has_stored(entry, durability));
            let holders: Vec<_> = holders.map(|it| it.id).collect();
            assert!(is_quorum(node, &holders), "{entry:?} commits with copies on {holders:?}");
        }
        let offsets = entry.base_offset..entry.end_offset;
        match entry.kind {
            EntryKind::Gap => assert!(self.reported.contains(&offsets), "an unreported gap"),
            EntryKind::Control | EntryKind::Seal => assert!(offsets.is_empty()),
            EntryKind::Data | EntryKind::Barrier if offsets.is_empty() => {}
            // So the offsets of lost records can only be passed by a gap.
            EntryKind::Data | EntryKind::Barrier => {
                let end = std::mem::replace(&mut self.records_end, offsets.end);
                assert!(offsets.start >= end, "{entry:?} reuses an offset below {end}");
            }
        }
        self.committed.push(entry.clone());
    }
}

/// A member of the epoch that `node` is in, which has `entry`.
fn holder(nodes: &[Node], node: &Node, entry: &Entry) -> Option<NodeId> {
    let own = node.replica().configuration();
    let is_member =
        |it: &&Node| it.disk.configuration.as_ref().is_some_and(|its| own.keeps(its, it.id));
    nodes.iter().filter(is_member).find(|it| it.disk.holds(entry)).map(|it| it.id)
}

fn sides_of(configuration: &Configuration) -> Vec<Vec<NodeId>> {
    let next = configuration.is_joint().then(|| configuration.next_voters());
    [configuration.voters()].into_iter().chain(next).collect()
}

pub(crate) fn is_majority(side: &[NodeId], nodes: &[NodeId]) -> bool {
    2 * side.iter().filter(|id| nodes.contains(id)).count() > side.len()
}

/// In the epoch that `node` is in.
fn is_quorum(node: &Node, nodes: &[NodeId]) -> bool {
    sides_of(node.replica().configuration()).iter().all(|side| is_majority(side, nodes))
}

fn check_save(node: &Node, state: &HardState) {
    let before = node.disk.latest_state().unwrap_or_default();
    let rises = before.view <= state.view && before.log_view <= state.log_view;
    assert!(rises && state.log_view <= state.view, "{state:?} follows {before:?}");
    let synced = OpNumber(node.disk.synced as u64);
    assert!(state.commit <= state.mark && state.mark <= synced, "{state:?} at {synced} synced");
    if state.log_view > before.log_view {
        let held = state.log_view_op <= synced && node.disk.cut_off.is_none();
        assert!(held, "{state:?} vouches for a log that is not synced");
    }
}
