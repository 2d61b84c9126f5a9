//! The end of a run. Healing everything would hide livelocks, so at first only a quorum is healed,
//! and the other faults stay for good. Then the rest is healed, and every replica must be whole.

use std::path::Path;

use rand::seq::SliceRandom;
use stamplog_storage::{Disk, Seek};
use stamplog_vsr::{NodeId, OpNumber};

use super::agenda::{TICK, Time};
use super::check::Promise;
use super::network::Condition;
use super::node::read_base;
use super::paths;
use super::world::{Season, World};

const LIMIT: Time = 1_000 * TICK;
/// After this long, a group that is over the budget and says why it is stuck is recovered, or left so.
const OVER_BUDGET_LIMIT: Time = 150 * TICK;
/// A cut at one hole can bring up another.
const RECOVERIES: usize = 5;
const LULL_LIMIT: Time = 150 * TICK;
const WRITES: usize = 3;

impl World {
    pub(super) fn end(&mut self) {
        if self.checker.is_done() {
            return;
        }
        self.season = Season::Standstill;
        if self.plan.workload.idleness > 0.0 && self.chance(0.5) {
            self.lull();
        }
        self.cripple_primary();
        let everyone: Vec<_> = self.nodes().collect();
        // After a recovery, a quorum may mean replicas in particular.
        let quorum = if self.checker.has_recovered() { None } else { self.heal_trusted_quorum() };
        let healed = quorum.unwrap_or_else(|| everyone.clone());
        self.heal(&healed);
        let is_partial = healed.len() < everyone.len();
        if is_partial {
            self.trace.reach(paths::QUORUM_HEALED);
        }
        let goal = self.checker.acknowledgements() + WRITES;
        let commits = |world: &mut Self| world.checker.acknowledgements() >= goal;
        if !self.wait(Promise::Liveness, !is_partial, commits) {
            return;
        }

        self.season = Season::Rest;
        self.heal(&everyone);
        if self.wait(Promise::Repair, true, Self::is_whole) {
            self.wait(Promise::Sleep, true, |world| world.is_asleep());
        }
    }

    /// Gives the group the chance to meet its last faults asleep.
    fn lull(&mut self) {
        self.heal(&self.nodes().collect::<Vec<_>>());
        self.idle_until = self.now() + LULL_LIMIT;
        while self.now() < self.idle_until && !self.is_asleep() && !self.checker.is_done() {
            self.run_for(2 * TICK);
        }
        if self.is_asleep() {
            self.trace.reach(paths::STRUCK_ASLEEP);
        }
        self.idle_until = 0;
        for (node, peer) in
            self.nodes().flat_map(|a| self.nodes().map(move |b| (a, b))).collect::<Vec<_>>()
        {
            self.network.link(node, peer).healed = false;
        }
    }

    fn is_asleep(&self) -> bool {
        self.nodes().all(|node| self[node].running().is_some_and(|it| it.replica.is_asleep()))
    }

    /// Runs until `done`, and says whether that came.
    fn wait(
        &mut self,
        promise: Promise,
        may_be_stuck: bool,
        done: impl Fn(&mut Self) -> bool,
    ) -> bool {
        let (mut began, mut recoveries) = (self.now(), 0);
        while !self.checker.is_done() {
            self.run_for(2 * TICK);
            if done(self) {
                return true;
            }
            let waited = self.now() - began;
            let is_overdue =
                may_be_stuck && waited > OVER_BUDGET_LIMIT && self.checker.is_over_budget;
            if is_overdue && recoveries < RECOVERIES && self.recover_again() {
                (began, recoveries) = (self.now(), recoveries + 1);
            } else if is_overdue && self.is_beyond_repair() {
                self.trace.reach(paths::LEFT_DAMAGED);
                return false;
            }
            if waited > LIMIT {
                let states: Vec<_> = self.nodes().map(|node| self.describe(node)).collect();
                let how = format!("not after {} ticks: {}", LIMIT / TICK, states.join("; "));
                self.checker.fail(promise, how);
            }
        }
        false
    }

    fn is_beyond_repair(&mut self) -> bool {
        self.nodes().any(|node| self.has_unfillable_hole(node))
    }

    /// Whether `node` knows of a hole that the rules in docs/durability.md let no peer fill.
    fn has_unfillable_hole(&mut self, node: NodeId) -> bool {
        let Some(process) = &self[node].process else { return false };
        let commit = self[node].record().expect("it is up").state.commit;
        process.holes.clone().into_iter().any(|op| {
            let Some(wanted) = self.checker.log_of(node).get(op.0 as usize - 1).cloned() else {
                return true;
            };
            // The end of the last file is a stalled replica's only record of where its log ended.
            if self[node].is_stalled() && self.checker.ends_before(node, op) {
                return true;
            }
            if self.peers_of(node).any(|peer| self.has_base_for(peer, node, op)) {
                return false;
            }
            let knows_it = !self[node].is_stalled() || self.checker.has_header_of(node, &wanted);
            !self.peers_of(node).any(|peer| {
                let offer = self[peer].is_awake().then(|| self.lend(peer, node, op)).flatten();
                offer.is_some_and(|offer| {
                    offer.entries.first() == Some(&wanted)
                        && (knows_it || op <= commit.min(offer.commit))
                })
            })
        })
    }

    /// Whether `peer` has a whole base that would replace the hole of `node` at `op`.
    fn has_base_for(&self, peer: NodeId, node: NodeId, op: OpNumber) -> bool {
        self[peer].running().zip(self[node].running()).is_some_and(|(theirs, ours)| {
            let wanted = op.max(ours.log.base().op)..=ours.replica.commit().op;
            theirs.replica.waiver().view == ours.replica.waiver().view
                && wanted.contains(&theirs.log.base().op)
                && read_base(&theirs.log.view()).is_ok()
                // Otherwise the hole may hide the base's place for good.
                && self.primary().is_some_and(|primary| !self.checker.is_damaged(primary))
        })
    }

    fn describe(&self, node: NodeId) -> String {
        let Some(process) = &self[node].process else { return format!("node {node} is down") };
        let holes: Vec<_> = process.holes.iter().map(|op| op.0).collect();
        let Some(replica) = self[node].running().map(|group| &group.replica) else {
            return format!("node {node} is stalled at {holes:?}");
        };
        let (role, view, suspicion) = (replica.role(), replica.view(), replica.suspicion());
        let (head, commit) = (replica.head().op, replica.commit().op);
        let base = self[node].running().map_or(OpNumber(0), |group| group.log.base().op);
        format!(
            "node {node} is {role:?} in view {view}, with head {head}, commit {commit}, base \
             {base}, suspicion {suspicion:?} and holes {holes:?}"
        )
    }

    /// Whether a node is trusted shows only once it has started, so each is tried in turn.
    fn heal_trusted_quorum(&mut self) -> Option<Vec<NodeId>> {
        self.examine_logs();
        let mut candidates: Vec<_> = self.nodes().collect();
        candidates.shuffle(&mut self.random);
        if self.chance(0.7) {
            let primary = self.primary();
            candidates.sort_by_key(|&node| Some(node) == primary);
        }
        let mut healed = Vec::new();
        for node in candidates {
            let is_suspect = self[node].process.is_some() && self[node].may_be_suspect;
            if is_suspect || self[node].harm.whole_journal || self.checker.is_damaged(node) {
                continue;
            }
            self.cure(node);
            if self[node].running().is_some_and(|group| group.replica.suspicion().is_none()) {
                healed.push(node);
            }
            if healed.len() == self.plan.configuration.quorum() {
                return Some(healed);
            }
        }
        None
    }

    fn heal(&mut self, nodes: &[NodeId]) {
        let shown: Vec<_> = nodes.iter().map(|node| node.0).collect();
        self.trace.tell(None, format_args!("HEALED nodes {shown:?}, and the links between them"));
        for &node in nodes {
            self.cure(node);
            for &peer in nodes {
                let link = self.network.link(node, peer);
                (link.condition, link.healed) = (Condition::Sound, true);
            }
        }
    }

    /// Leaves the node up, with nothing in store for it.
    fn cure(&mut self, node: NodeId) {
        self.cure_disk(node);
        self.resume(node);
        self[node].disk.crash_after(u64::MAX);
        self[node].ailments.crash = None;
        // The process may be about to hear of the failure, or the failure may be yet to come.
        let is_doomed = std::mem::take(&mut self[node].ailments.sync_will_fail)
            && self[node].disk.sync_dir(Path::new("/")).is_ok();
        // A stalled replica does not look at its log again, so it misses damage that came later. With
        // no primary to go on without it, that takes a restart.
        let is_stale = self.checker.is_over_budget && self[node].is_stalled();
        if is_doomed || is_stale || self[node].is_stopping() {
            self.end_process(node, false);
        }
        // A node without its journal is wiped after the first try.
        for _ in 0..2 {
            if self[node].process.is_none() {
                self.start(node);
            }
        }
    }

    /// Whether every replica is trusted, and gives a reader its base and the rest of the committed log.
    fn is_whole(&mut self) -> bool {
        let head = OpNumber(self.checker.committed().len() as u64);
        let is_current = |node: NodeId| {
            self[node].running().map(|group| &group.replica).is_some_and(|replica| {
                let has_all = (replica.head().op, replica.commit().op) == (head, head);
                has_all && replica.suspicion().is_none() && !replica.waiver().is_open()
            })
        };
        // A hole that nobody has met may be what keeps a replica behind, so all are read.
        let are_current = self.nodes().all(is_current);
        let are_read = are_current || self.nodes().any(|node| self.checker.is_damaged(node));
        are_read && self.nodes().filter(|&node| !self.reads_all(node)).count() == 0 && are_current
    }

    fn reads_all(&mut self, node: NodeId) -> bool {
        let Some(commit) = self[node].running().map(|group| group.replica.commit().op) else {
            return false;
        };
        let base = self[node].group().log.base().op;
        if base > OpNumber(0) && self.read_own_base(node).is_none() {
            return false;
        }
        let mut next = base.next();
        while next <= commit {
            let job = self[node].group().log.read_job(Seek::Op(next), commit, usize::MAX);
            let expected = self.checker.expect_read(node, Seek::Op(next), commit);
            let result = self.read(node, || job.run());
            self.checker.on_read(node, &expected, &result);
            match result.as_deref() {
                Ok([.., last]) => next = last.op.next(),
                Ok([]) => return false,
                Err(error) => {
                    self.report_read(node, error);
                    return false;
                }
            }
        }
        true
    }
}
