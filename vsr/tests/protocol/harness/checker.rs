//! The promises that must hold at every step. They are checked against the disks, not against
//! what the replicas say of themselves.

use std::collections::BTreeMap;
use std::ops::Range;

use stamplog_vsr::{
    Body, Configuration, Durability, Entry, EntryKind, HardState, Incarnation, Message, NodeId,
    Notice, Offset, OpNumber, Output, Role, Ticket, Trust, View, Waiver,
};

use super::node::Node;

pub(crate) struct Checker {
    configuration: Configuration,
    durability: Durability,
    /// The run that has led each view.
    leaders: BTreeMap<View, (Incarnation, u64)>,
    /// Every entry that a primary has made.
    made: BTreeMap<(OpNumber, View), (Incarnation, Entry)>,
    /// The group's log, as far as any replica has committed it.
    pub(crate) committed: Vec<Entry>,
    /// The end of the last record that was ever committed, even if it was lost since.
    records_end: Offset,
    /// How many committed entries were lost.
    pub(crate) lost: usize,
    /// The offsets that a primary has reported as skipped.
    pub(crate) reported: Vec<Range<Offset>>,
    /// Each node's commit number in its current run.
    commits: Vec<OpNumber>,
    /// `records_end` when each ticket was given.
    tickets: Vec<Offset>,
    /// An operator has given up the entries of earlier views, and may be lost.
    given_up_below: View,
}

impl Checker {
    pub(super) fn new(configuration: Configuration, durability: Durability) -> Self {
        Self {
            commits: vec![OpNumber(0); configuration.nodes().len()],
            configuration,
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

    pub(super) fn on_overrule(&mut self, waiver: Waiver) {
        self.given_up_below = waiver.view;
    }

    pub(super) fn next_ticket(&mut self) -> Ticket {
        self.tickets.push(self.records_end);
        Ticket(self.tickets.len() as u64)
    }

    pub(super) fn on_start(&mut self, node: &Node) {
        let commit = node.replica().commit().op;
        self.commits[node.id.0 as usize] = commit;
        let agrees = self.committed.starts_with(&node.disk.log[..commit.0 as usize]);
        assert!(agrees, "node {} restarts with commits that are not the group's", node.id);
    }

    pub(super) fn on_install(&mut self, id: NodeId, prefix: &[Entry]) {
        assert!(self.committed.starts_with(prefix), "node {id} installs what is not committed");
        self.commits[id.0 as usize] = OpNumber(prefix.len() as u64);
    }

    /// Called before `output` is carried out.
    pub(super) fn on_output(&mut self, nodes: &[Node], id: NodeId, output: &Output) {
        let node = &nodes[id.0 as usize];
        match output {
            Output::Send { message, .. } if *message == Message::wake() => {}
            Output::Send { message, .. } => self.on_send(node, message),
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
                let copies = nodes.iter().filter(holds_all).count();
                assert!(
                    copies >= self.configuration.quorum(),
                    "the waiver ends with {copies} copies"
                );
            }
            Output::Notice(Notice::Trusted | Notice::Overruled | Notice::SteppedDown(_)) => {}
        }
    }

    /// Called once a step's outputs are carried out, and its appends reported.
    pub(super) fn after_step(&mut self, node: &Node) {
        let replica = node.replica();
        assert_eq!(replica.commit().op, self.commits[node.id.0 as usize], "an untold commit");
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
            self.leads(node, replica.view());
        }
    }

    fn leads(&mut self, node: &Node, view: View) {
        assert_eq!(node.id, self.configuration.primary(view), "the wrong node leads view {view}");
        assert_eq!(node.replica().suspicion(), None, "a suspect leads view {view}");
        let run = (node.incarnation(), node.process.as_ref().expect("it is up").nonce);
        // A wipe can take every trace of a view with it. `on_append` checks that it did.
        let earlier = self.leaders.insert(view, run).unwrap_or(run);
        assert!(earlier == run || earlier.0 < run.0, "view {view} is led a second time");
    }

    fn on_send(&mut self, node: &Node, message: &Message) {
        let durable = node.disk.state.expect("no message leaves before the first save");
        assert_eq!(message.view, durable.view, "a message shows a view that is not durable");
        let check_standing = |log_view, suspicion| {
            assert!(log_view <= durable.log_view, "{message:?} shows more than {durable:?}");
            assert!(suspicion >= durable.suspicion, "{message:?} shows more than {durable:?}");
        };
        match &message.body {
            Body::Prepare(_) | Body::StartView(_) => {
                check_standing(message.view, None);
                self.leads(node, message.view);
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
            Body::Recovery { .. } | Body::Wake => {}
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
            let forgotten =
                node.incarnation() > *maker && !nodes.iter().any(|n| n.disk.holds(earlier));
            assert!(forgotten, "two entries have one op and view: {earlier:?} and {entry:?}");
        }
        assert_eq!(node.id, self.configuration.primary(entry.view), "a backup made {entry:?}");
        self.made.insert(key, (node.incarnation(), entry.clone()));
    }

    fn on_cut(&self, node: &Node, head: OpNumber) {
        let commit = self.commits[node.id.0 as usize];
        assert!(head >= commit, "a cut at {head} drops entries up to the commit {commit}");
        let mark = node.disk.state.map(|state| state.mark);
        assert!(mark <= Some(head), "a cut at {head} would look like damage below {mark:?}");
    }

    fn on_commit(&mut self, nodes: &[Node], node: &Node, op: OpNumber) {
        let before = std::mem::replace(&mut self.commits[node.id.0 as usize], op);
        assert!(op > before, "the commit number goes from {before} to {op}");
        for index in before.0 as usize..op.0 as usize {
            let entry = &node.disk.log[index];
            if self.committed.get(index) != Some(entry) {
                for lost in self.committed.split_off(index) {
                    self.on_loss(nodes, &lost, node.replica().waiver());
                }
                self.on_first_commit(nodes, entry, node.replica().waiver());
            }
        }
    }

    /// Another entry is committed in the place of `lost`.
    fn on_loss(&mut self, nodes: &[Node], lost: &Entry, waiver: Waiver) {
        self.lost += 1;
        if lost.view < self.given_up_below {
            return;
        }
        let losers = nodes.iter().filter(|node| node.disk.has_lost(lost)).count();
        let quorum = if waiver.is_open() { 1 } else { self.configuration.quorum() };
        assert!(losers >= quorum, "{lost:?} is gone after {losers} faults");
        let holder = nodes.iter().find(|node| node.disk.holds(lost)).map(|node| node.id);
        assert_eq!(holder, None, "{lost:?} is given up, though a replica has it");
    }

    fn on_first_commit(&mut self, nodes: &[Node], entry: &Entry, waiver: Waiver) {
        if waiver.is_open() {
            let mut voters = nodes.iter().filter(|n| waiver.counts(&self.configuration, n.id));
            let is_safe = voters.all(|n| n.disk.has_stored(entry, Durability::Persisted));
            assert!(is_safe, "{entry:?} commits before every voter has synced it");
        } else {
            let is_barrier = entry.kind == EntryKind::Barrier;
            let durability = if is_barrier { Durability::Persisted } else { self.durability };
            let copies = nodes.iter().filter(|n| n.disk.has_stored(entry, durability)).count();
            assert!(
                copies >= self.configuration.quorum(),
                "{entry:?} commits with {copies} copies"
            );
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
