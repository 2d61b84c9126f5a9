//! Draws a seed's faults, and injects them.

mod network;

use std::time::Duration;

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};

use super::control::Cluster;
use super::damage::Damage;
use super::nodes::{Death, Life};
use super::paths;
use super::plan::{RESERVE_BYTES, Random, pick, up_to};
use super::survey::Survey;
use super::trouble::Trouble;

/// Injects one kind of fault, usually into the given node. `None` if it cannot just now.
type Fault = fn(&mut Nemesis, &mut Cluster, usize) -> Option<()>;

/// These leave their node no worse than unreachable or slow, so they can be made permanent.
const LASTING: &[Fault] = &[
    Nemesis::kill,
    Nemesis::isolate,
    Nemesis::power_cut,
    Nemesis::pause,
    Nemesis::hang_shard,
    Nemesis::one_way,
    Nemesis::cut_link,
    Nemesis::flap,
    Nemesis::lose_packets,
    Nemesis::delay,
    Nemesis::fill_disk,
    Nemesis::slow_disk,
    Nemesis::exhaust_descriptors,
];

const OTHERS: &[Fault] = &[
    Nemesis::kill_all,
    Nemesis::restart,
    Nemesis::power_cut_many,
    Nemesis::crash_mid_write,
    |n, _, _| n.lie_in_wait(paths::STARTED, |n, c, node| n.crash(c, node, "crash-after-recovery")),
    |n, _, _| n.lie_in_wait(paths::ELECTION, |n, c, node| n.crash(c, node, "crash-in-view-change")),
    |n, _, _| {
        n.lie_in_wait(paths::STATE_TRANSFER, |n, c, node| n.crash(c, node, "crash-in-transfer"))
    },
    |n, _, _| n.lie_in_wait(paths::DAMAGE_FOUND, |n, c, node| n.crash(c, node, "crash-in-repair")),
    |n, _, _| n.lie_in_wait(paths::DAMAGE_FOUND, Nemesis::fill_disk),
    |n, _, _| n.lie_in_wait(paths::HOLE_REPAIRED, Nemesis::exhaust_descriptors),
    |n, _, _| {
        n.lie_in_wait(paths::COMPACTING, |n, c, node| n.crash(c, node, "crash-in-compaction"))
    },
    |n, _, _| n.lie_in_wait(paths::REBASING, |n, c, node| n.crash(c, node, "crash-in-rebase")),
    |n, _, _| n.lie_in_wait(paths::VOIDING, |n, c, node| n.crash(c, node, "crash-in-cut")),
    |n, _, _| {
        n.lie_in_wait(paths::PARENTS_CLOSED, |n, c, node| n.crash(c, node, "crash-in-scaling"))
    },
    |n, _, _| n.lie_in_wait(paths::UPLOADING, |n, c, node| n.crash(c, node, "crash-in-upload")),
    |n, _, _| n.lie_in_wait(paths::MOVING, |n, c, node| n.crash(c, node, "crash-in-move")),
    Nemesis::crash_in_recovery,
    Nemesis::jump_clock,
    Nemesis::split,
    Nemesis::bridge,
    Nemesis::reset,
    Nemesis::strand_primary,
    Nemesis::fail_sync,
];

/// These have a budget.
const HARMFUL: &[Fault] = &[
    Nemesis::wipe,
    |nemesis, cluster, node| nemesis.damage(cluster, node, Damage::Flip),
    |nemesis, cluster, node| nemesis.damage(cluster, node, Damage::Truncate),
    |nemesis, cluster, node| nemesis.damage(cluster, node, Damage::Remove),
];

pub(super) struct Nemesis {
    random: Random,
    /// This seed's faults, with their weights.
    mix: Vec<(Fault, u32)>,
    next_fault: Duration,
    /// The second halves of faults: when, what, and to which node.
    sequels: Vec<(Duration, Fault, usize)>,
    /// The paths on which the next node is struck, and by what.
    ambushes: Vec<(&'static str, Fault)>,
}

impl Nemesis {
    pub(super) fn new(cluster: &Cluster) -> Self {
        let plan = &cluster.stage.plan;
        let mut random = plan.random(2);
        // Leaving kinds out lets the others combine in ways that a full mix rarely reaches.
        let mut mix = vec![(pick(&mut random, &LASTING[..3]), 2)];
        mix.extend(LASTING.iter().chain(OTHERS).map(|&f| (f, pick(&mut random, &[0, 0, 1, 4]))));
        let weights: &[u32] = if plan.is_reckless { &[0, 4, 12] } else { &[0, 2, 8] };
        mix.extend(HARMFUL.iter().map(|&fault| (fault, pick(&mut random, weights))));
        // Some seeds strike while the cluster is being founded.
        let next_fault = up_to(&mut random, Duration::from_secs(2));
        Self { random, mix, next_fault, sequels: Vec::new(), ambushes: Vec::new() }
    }

    /// Called before each step of the simulation.
    pub(super) fn act(&mut self, cluster: &mut Cluster) {
        let now = cluster.now();
        for cue in std::mem::take(&mut cluster.cues) {
            if let Some(at) = self.ambushes.iter().position(|(path, _)| *path == cue.path) {
                let node = cue.backup.filter(|_| self.random.random()).unwrap_or(cue.node);
                let fault = self.ambushes.remove(at).1;
                fault(self, cluster, node);
            }
        }
        while let Some(at) = self.sequels.iter().position(|(due, ..)| *due <= now) {
            let (_, fault, node) = self.sequels.remove(at);
            fault(self, cluster, node);
        }
        if now >= self.next_fault {
            let choice = self.mix.choose_weighted(&mut self.random, |(_, weight)| *weight);
            let fault = choice.expect("some fault has a weight").0;
            let node = self.random.random_range(0..cluster.processes.len());
            let longest = match fault(self, cluster, node) {
                Some(()) => cluster.stage.plan.max_fault_interval,
                None => Duration::from_millis(100),
            };
            self.next_fault = now + up_to(&mut self.random, longest);
        }
    }

    /// Gives `node` a fault that can be left in place for good.
    pub(super) fn afflict(&mut self, cluster: &mut Cluster, node: usize) {
        pick(&mut self.random, LASTING)(self, cluster, node);
    }

    /// How long a fault lasts: from a blink to well past every timeout.
    fn span(&mut self) -> Duration {
        let most = pick(&mut self.random, &[30, 500, 1500, 5000]);
        up_to(&mut self.random, Duration::from_millis(most))
    }

    /// The nodes other than `node`, in a random order.
    fn peers(&mut self, cluster: &Cluster, node: usize) -> Vec<usize> {
        let mut peers: Vec<_> = (0..cluster.processes.len()).filter(|peer| *peer != node).collect();
        peers.shuffle(&mut self.random);
        peers
    }

    fn impose(
        &mut self,
        cluster: &mut Cluster,
        fault: &str,
        what: &str,
        troubles: impl IntoIterator<Item = Trouble>,
    ) -> Option<()> {
        let span = self.span();
        cluster.announce(fault, &format!("{what}, for {span:?}"));
        let until = cluster.now() + span;
        troubles.into_iter().for_each(|trouble| cluster.troubles.impose(trouble, until));
        Some(())
    }

    fn end(
        &mut self,
        cluster: &mut Cluster,
        fault: &str,
        nodes: &[usize],
        death: Death,
    ) -> Option<()> {
        cluster.announce(fault, &format!("{death:?} of nodes {nodes:?}"));
        nodes.iter().for_each(|&node| cluster.end(node, death, self.span()));
        Some(())
    }

    /// Sets a node to die within its next few disk operations, or else after at most `limit`.
    fn doom(
        &mut self,
        cluster: &mut Cluster,
        node: usize,
        fault: &str,
        limit: Duration,
    ) -> Option<()> {
        (cluster.processes[node].life == Life::Up).then_some(())?;
        let most = pick(&mut self.random, &[5, 40]);
        cluster.stage.disks[node].crash_after(self.random.random_range(0..most));
        let death = pick(&mut self.random, &[Death::Kill, Death::PowerCut]);
        let at_latest = cluster.now() + up_to(&mut self.random, limit);
        cluster.processes[node].life = Life::Doomed { death, at_latest, downtime: self.span() };
        cluster.announce(fault, &format!("{fault} of node {node}"));
        Some(())
    }

    fn kill(&mut self, cluster: &mut Cluster, node: usize) -> Option<()> {
        self.end(cluster, "kill", &[node], Death::Kill)
    }

    fn kill_all(&mut self, cluster: &mut Cluster, _: usize) -> Option<()> {
        self.end(cluster, "kill-all", &Vec::from_iter(0..cluster.processes.len()), Death::Kill)
    }

    fn power_cut(&mut self, cluster: &mut Cluster, node: usize) -> Option<()> {
        self.end(cluster, "power-cut", &[node], Death::PowerCut)
    }

    /// Often a quorum, and sometimes all.
    fn power_cut_many(&mut self, cluster: &mut Cluster, node: usize) -> Option<()> {
        let mut nodes = self.peers(cluster, node);
        nodes.truncate(self.random.random_range(1..=cluster.processes.len()));
        nodes.push(node);
        self.end(cluster, "power-cut-of-many", &nodes, Death::PowerCut)
    }

    fn restart(&mut self, cluster: &mut Cluster, node: usize) -> Option<()> {
        (cluster.processes[node].life == Life::Up).then_some(())?;
        cluster.announce("restart", &format!("SIGTERM to node {node}"));
        cluster.restart(node);
        Some(())
    }

    fn crash(&mut self, cluster: &mut Cluster, node: usize, fault: &str) -> Option<()> {
        self.doom(cluster, node, fault, Duration::from_millis(60))
    }

    fn crash_mid_write(&mut self, cluster: &mut Cluster, node: usize) -> Option<()> {
        self.doom(cluster, node, "crash-mid-write", Duration::from_secs(2))
    }

    fn crash_in_recovery(&mut self, cluster: &mut Cluster, node: usize) -> Option<()> {
        pick(&mut self.random, &[Self::kill, Self::power_cut])(self, cluster, node);
        cluster.start(node);
        self.doom(cluster, node, "crash-in-recovery", Duration::from_secs(1))
    }

    /// Gives `None`, so that a fault which may lead to the path follows soon.
    fn lie_in_wait(&mut self, path: &'static str, fault: Fault) -> Option<()> {
        if self.ambushes.iter().all(|(other, _)| *other != path) {
            self.ambushes.push((path, fault));
        }
        None
    }

    fn pause(&mut self, cluster: &mut Cluster, node: usize) -> Option<()> {
        self.impose(cluster, "pause", &format!("node {node} is paused"), [Trouble::Paused(node)])
    }

    fn hang_shard(&mut self, cluster: &mut Cluster, node: usize) -> Option<()> {
        let trouble = Trouble::HungShard(node, self.random.random_range(0..6));
        self.impose(cluster, "hung-shard", &format!("a shard of node {node} hangs"), [trouble])
    }

    /// Two clocks stay less than the seven days apart for which a producer is remembered.
    fn jump_clock(&mut self, cluster: &mut Cluster, _: usize) -> Option<()> {
        let host = self.random.random_range(0..=cluster.processes.len());
        let most = pick(&mut self.random, &[2000, 3_600_000, 3 * 86_400_000]);
        let (ms, name) =
            (self.random.random_range(-most..=most), cluster.stage.plan.host_name(host));
        cluster.stage.conditions[host].set_clock_skew(ms);
        if host != cluster.stage.plan.clients() {
            cluster.stage.history.borrow_mut().on_clock_skew(ms);
        }
        cluster.announce("clock-jump", &format!("the clock of {name} is now off by {ms} ms"));
        Some(())
    }

    fn fail_sync(&mut self, cluster: &mut Cluster, node: usize) -> Option<()> {
        (!cluster.processes[node].has_failing_sync()).then_some(())?;
        cluster.announce("failed-sync", &format!("the next sync of node {node} will fail"));
        cluster.fail_next_sync(node);
        Some(())
    }

    /// Records meet the reserve or its second half, or another program takes even that.
    fn fill_disk(&mut self, cluster: &mut Cluster, node: usize) -> Option<()> {
        let around = pick(&mut self.random, &[RESERVE_BYTES, RESERVE_BYTES / 2, 0]);
        let free = (around + self.random.random_range(0..8000)).saturating_sub(4000);
        let trouble = Trouble::Capacity(node, cluster.stage.disks[node].used_bytes() + free);
        self.impose(cluster, "full-disk", &format!("node {node} has {free} bytes free"), [trouble])
    }

    fn slow_disk(&mut self, cluster: &mut Cluster, node: usize) -> Option<()> {
        let delay = Duration::from_millis(pick(&mut self.random, &[100, 400, 2000]));
        let what = format!("the disk of node {node} takes {delay:?} longer");
        self.impose(cluster, "slow-disk", &what, [Trouble::SlowDisk(node, delay)])
    }

    fn exhaust_descriptors(&mut self, cluster: &mut Cluster, node: usize) -> Option<()> {
        let troubles = [Trouble::NoFiles(node), Trouble::NoSockets(node)];
        self.impose(cluster, "no-descriptors", &format!("node {node} has no descriptors"), troubles)
    }

    /// Over the budget, the workload still needs its topic to have existed.
    fn is_reckless(cluster: &Cluster) -> bool {
        cluster.stage.plan.is_reckless && !cluster.stage.ledger.borrow().groups.is_empty()
    }

    fn wipe(&mut self, cluster: &mut Cluster, node: usize) -> Option<()> {
        let (stage, survey) = (&cluster.stage, Survey::take(&cluster.stage));
        if !survey.can_spare_node(node, stage.plan.spare_replicas()) {
            (Self::is_reckless(cluster) && survey.is_remembered_without(node)).then_some(())?;
            stage.ledger.borrow_mut().over_budget = true;
        }
        self.end(cluster, "wipe", &[node], Death::Wipe)
    }

    /// A sequel has a start meet the damage, or a repair meet a shortage.
    fn damage(&mut self, cluster: &mut Cluster, node: usize, damage: Damage) -> Option<()> {
        cluster.damage_any(node, damage, Self::is_reckless(cluster), &mut self.random)?;
        if self.random.random() {
            let sequels = [
                Self::kill,
                Self::power_cut,
                Self::restart,
                Self::exhaust_descriptors,
                Self::fill_disk,
            ];
            let due = cluster.now() + self.span() / 4;
            self.sequels.push((due, pick(&mut self.random, &sequels), node));
        }
        Some(())
    }
}
