//! Random faults, then a heal of no more than a quorum, after which writes must commit again.
//!
//! `VSR_SEEDS=17` replays one seed, and `VSR_SEEDS=0..50000` runs a range.

use std::ops::Range;
use std::{env, panic};

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use stamplog_vsr::{Durability, Ending, Input, Limits, NodeId, Obstacle, Role, Step, Suspicion};

use crate::harness::{Cluster, Event, is_majority};

const DEFAULT_SEEDS: Range<u64> = 0..400;
const FAULTY_STEPS: Range<usize> = 200..6_000;
const LIVENESS_TICKS: u64 = 1_000;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    PowerCut,
    PowerCutEverywhere,
    Wipe,
    Damage,
    Block,
    Isolate,
    Pause,
    StallSyncs,
    StallSaves,
    FailAppends,
    FailLoads,
    Unwilling,
    Close,
}

const FAULTS: [Fault; 14] = {
    use Fault::*;
    [
        Kill,
        PowerCut,
        PowerCutEverywhere,
        Wipe,
        Damage,
        Block,
        Isolate,
        Pause,
        StallSyncs,
        StallSaves,
        FailAppends,
        FailLoads,
        Unwilling,
        Close,
    ]
};

/// One seed's faults, and its chances at each step.
#[derive(Debug)]
struct Mix {
    faults: Vec<Fault>,
    fault: f64,
    repair: f64,
    request: f64,
    /// That the clients fall silent, or come back.
    lull: f64,
    early_tick: f64,
    /// That a message is lost, repeated, or kept for much later.
    mishap: f64,
    reorder: f64,
    /// Whether wipes and damage may hit more replicas than the group can spare.
    over_budget: bool,
    /// That the group takes a step of a move. Nodes hear of those three times as often.
    step: f64,
}

struct Run {
    random: Xoshiro256PlusPlus,
    mix: Mix,
    cluster: Cluster,
    requests: u64,
    is_idle: bool,
    /// Whether a quorum was ever wiped or damaged at once.
    quorum_ruined: bool,
}

fn small_limits(random: &mut impl RngExt) -> Limits {
    let heartbeat_ticks = random.random_range(1..=4);
    Limits {
        heartbeat_ticks,
        silence_ticks: heartbeat_ticks * random.random_range(3..=8),
        view_change_ticks: heartbeat_ticks * random.random_range(2..=5),
        handover_ticks: random.random_range(1..=6),
        return_ticks: random.random_range(1..=60),
        sync_ticks: random.random_range(1..=30),
        mark_ticks: random.random_range(1..=30),
        sync_bytes: random.random_range(1..=3_000),
        idle_ticks: random.random_range(1..=30),
        ceiling_step: 1 << random.random_range(0..8),
        window_bytes: random.random_range(1..=1_000),
        transfer_bytes: random.random_range(1..=500),
    }
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let size = *[1, 2, 3, 3, 3, 3, 4, 5, 5].choose(&mut random).expect("a size");
        let durability =
            if random.random() { Durability::Replicated } else { Durability::Persisted };
        let moves = seed % 2 == 1;
        let nodes = if moves { (size + 2).min(6) } else { size };
        let mut cluster =
            Cluster::stopped_among(size, nodes, durability, small_limits(&mut random));
        cluster.announce_commits = random.random();
        let faults = FAULTS.iter().flat_map(|&fault| vec![fault; random.random_range(0..4)]);
        let faults = faults.collect();
        let mut chance = |options: &[f64]| *options.choose(&mut random).expect("an option");
        let mix = Mix {
            faults,
            fault: chance(&[0.003, 0.01, 0.03]),
            repair: chance(&[0.02, 0.05, 0.15]),
            request: chance(&[0.01, 0.05, 0.2]),
            lull: chance(&[0.0, 0.001, 0.005]),
            early_tick: chance(&[0.0, 0.01, 0.04]),
            mishap: chance(&[0.0, 0.02, 0.1, 0.3]),
            reorder: chance(&[0.1, 0.5, 1.0]),
            step: if moves { chance(&[0.003, 0.01, 0.05]) } else { 0.0 },
            over_budget: random.random_bool(0.3),
        };
        cluster.ids().filter(|_| random.random_bool(0.9)).for_each(|id| cluster.start(id));
        Self { random, mix, cluster, requests: 0, is_idle: false, quorum_ruined: false }
    }

    fn any_node(&mut self) -> NodeId {
        NodeId(self.random.random_range(0..self.cluster.nodes.len() as u32))
    }

    fn any_ending(&mut self) -> Ending {
        let endings = [Ending::Clean, Ending::Clean, Ending::Short, Ending::Broken];
        *endings.choose(&mut self.random).expect("an ending")
    }

    fn step(&mut self) {
        if self.random.random_bool(self.mix.fault) {
            self.inject_fault();
        }
        if self.random.random_bool(self.mix.repair) {
            self.repair();
        }
        if self.random.random_bool(self.mix.step) {
            self.take_step();
        }
        if self.random.random_bool(3.0 * self.mix.step) {
            let id = self.any_node();
            self.cluster.inform(id);
        }
        self.is_idle ^= self.random.random_bool(self.mix.lull);
        if !self.is_idle && self.random.random_bool(self.mix.request) {
            self.ask();
        }
        if self.random.random_bool(self.mix.mishap / 4.0) && !self.cluster.network.held.is_empty() {
            let index = self.random.random_range(0..self.cluster.network.held.len());
            let late = self.cluster.network.held.swap_remove(index);
            self.cluster.network.in_flight.push_back(late);
        }
        let events = self.cluster.events();
        if events.is_empty() || self.random.random_bool(self.mix.early_tick) {
            // Clocks do not run alike.
            return self.cluster.tick(|_| self.random.random_bool(0.9));
        }
        let choices = if self.random.random_bool(self.mix.reorder) { events.len() } else { 1 };
        match events[self.random.random_range(0..choices)] {
            Event::Deliver(index) if self.random.random_bool(self.mix.mishap) => {
                self.mishandle(index);
            }
            Event::Saves(id, count) => {
                self.cluster.perform(Event::Saves(id, self.random.random_range(1..=count)));
            }
            event => self.cluster.perform(event),
        }
    }

    /// Safety may rest on one thing only: a move is finished after a primary has served in it.
    fn take_step(&mut self) {
        let (one, other) = (self.any_node(), self.any_node());
        let step = match self.random.random_range(0..12) {
            0..3 => Step::Begin {
                leaving: self.random.random_bool(0.7).then_some(one),
                joining: self.random.random_bool(0.8).then_some(other),
            },
            3..6 => Step::Join,
            6..9 if self.cluster.has_served() => Step::Finish,
            9 if self.random.random_bool(0.3) => Step::Abandon,
            10 => Step::Prefer(one),
            11 if self.random.random_bool(0.3) => Step::Observe(one),
            _ => Step::Dismiss(one),
        };
        self.cluster.decide(step);
        self.note_ruin();
    }

    fn mishandle(&mut self, index: usize) {
        let network = &mut self.cluster.network;
        if self.random.random_bool(0.7) {
            network.held.push(network.in_flight[index].clone());
        }
        if self.random.random_bool(0.7) {
            network.in_flight.remove(index);
        }
    }

    /// A client turns to every node that takes itself for the primary.
    fn ask(&mut self) {
        for id in self.cluster.ids() {
            if !self.cluster[id].is_running() {
                continue;
            }
            if self.random.random_bool(0.2) {
                self.cluster.confirm(id);
            } else if self.cluster[id].replica().accepts_requests() {
                self.requests += 1;
                let records = self.random.random_range(0..=4);
                if self.requests.is_multiple_of(16) {
                    self.cluster.barrier(id, records % 2);
                } else {
                    self.cluster.request(id, records, &self.requests.to_string());
                }
            }
        }
    }

    fn inject_fault(&mut self) {
        let Some(&fault) = self.mix.faults.choose(&mut self.random) else { return };
        let primary = self.cluster.primary().filter(|_| self.random.random_bool(0.3));
        let (id, peer) = (primary.unwrap_or(self.any_node()), self.any_node());
        self.cluster.note(id, format!("{fault:?}"));
        let running = self.cluster[id].is_running();
        let ailments = &mut self.cluster[id].ailments;
        match fault {
            Fault::Pause => ailments.paused = true,
            Fault::StallSyncs => ailments.syncs_stall = true,
            Fault::StallSaves => ailments.saves_stall = true,
            Fault::FailAppends => ailments.appends_fail = true,
            Fault::FailLoads => ailments.loads_fail = true,
            Fault::Kill => self.kill(id),
            Fault::PowerCut => self.cut_power(id),
            Fault::PowerCutEverywhere => self.cluster.ids().for_each(|id| self.cut_power(id)),
            Fault::Wipe if self.may_ruin(id) => self.cluster.wipe(id),
            Fault::Damage if self.may_ruin(id) => self.damage(id),
            Fault::Block if peer != id => self.cluster.block(id, peer),
            Fault::Isolate => self.cluster.isolate(id),
            Fault::Unwilling if running => self.cluster.input(id, Input::Willing(false)),
            Fault::Close if running => self.cluster.input(id, Input::Close),
            Fault::Wipe | Fault::Damage | Fault::Block | Fault::Unwilling | Fault::Close => {}
        }
        self.note_ruin();
    }

    fn note_ruin(&mut self) {
        let is_ruined = |&id: &NodeId| self.cluster.stored_suspicion(id) > Some(Suspicion::Tail);
        let ruined: Vec<_> = self.cluster.ids().filter(is_ruined).collect();
        self.quorum_ruined |=
            self.cluster.checker.sides().iter().any(|it| is_majority(it, &ruined));
    }

    fn kill(&mut self, id: NodeId) {
        let saves = self.random.random_range(0..=self.cluster[id].disk.pending_saves());
        self.cluster.kill_after_saves(id, saves);
        if self.random.random_bool(0.1) {
            self.cluster.kill_while_writing(id);
        }
    }

    fn cut_power(&mut self, id: NodeId) {
        self.kill(id);
        let kept = self.random.random_range(0..=self.cluster[id].disk.entries_at_risk());
        let ending = self.any_ending();
        self.cluster.cut_power_keeping(id, kept, ending);
    }

    fn damage(&mut self, id: NodeId) {
        self.kill(id);
        let disk = &self.cluster[id].disk;
        let mark = disk.state.map_or(0, |state| state.mark.0 as usize).min(disk.log.len());
        if mark > 0 {
            let depth = if self.random.random() { mark } else { mark.min(3) };
            let (kept, ending) = (mark - self.random.random_range(1..=depth), self.any_ending());
            self.cluster.damage(id, kept, ending);
        }
    }

    fn trusted(&self) -> Vec<NodeId> {
        self.cluster.ids().filter(|&id| self.cluster.stored_suspicion(id).is_none()).collect()
    }

    fn may_ruin(&self, id: NodeId) -> bool {
        let others: Vec<_> = self.trusted().into_iter().filter(|&other| other != id).collect();
        self.mix.over_budget || self.is_quorum(&others)
    }

    fn is_quorum(&self, nodes: &[NodeId]) -> bool {
        self.cluster.checker.sides().iter().all(|side| is_majority(side, nodes))
    }

    fn repair(&mut self) {
        let (id, peer) = (self.any_node(), self.any_node());
        match self.random.random_range(0..4) {
            0 => self.cluster.reconnect(id),
            1 => self.cluster.join(id, peer),
            _ => self.cure(id),
        }
    }

    fn cure(&mut self, id: NodeId) {
        self.cluster.note(id, "cured".into());
        self.cluster[id].ailments = Default::default();
        if !self.cluster[id].is_up() {
            self.cluster.start(id);
        } else if self.cluster.role(id) == Role::Unavailable(Obstacle::Closed) {
            self.cluster.restart(id);
        } else {
            self.cluster.input(id, Input::Willing(true));
        }
    }

    /// Heals a quorum of trusted replicas, or all where there is none. Other faults stay.
    fn heal_a_quorum(&mut self) -> Vec<NodeId> {
        let mut trusted = self.trusted();
        trusted.shuffle(&mut self.random);
        let enough =
            (1..=trusted.len()).map(|count| &trusted[..count]).find(|it| self.is_quorum(it));
        let healed = enough.map_or_else(|| self.cluster.ids().collect(), <[_]>::to_vec);
        self.heal(&healed);
        healed
    }

    fn heal(&mut self, nodes: &[NodeId]) {
        for (index, &id) in nodes.iter().enumerate() {
            self.cure(id);
            self.cluster.inform(id);
            self.cure(id);
            nodes[..index].iter().for_each(|&peer| self.cluster.join(id, peer));
        }
        self.cluster.network.release();
    }

    /// Whether a client that retries gets a record committed on one of `nodes`.
    fn commits_again(&mut self, nodes: &[NodeId]) -> bool {
        let first = self.requests + 1;
        let is_new = |record: &&str| record.parse::<u64>().is_ok_and(|number| number >= first);
        for _ in 0..LIVENESS_TICKS {
            self.ask();
            self.cluster.run(1);
            self.follow_moves(nodes);
            let up = nodes.iter().filter(|&&id| self.cluster[id].is_up());
            if up.into_iter().any(|&id| self.cluster.records(id).last().is_some_and(is_new)) {
                return true;
            }
        }
        false
    }

    /// Deletes the replicas that have retired, and starts those that are wanted again.
    fn follow_moves(&mut self, nodes: &[NodeId]) {
        for &id in nodes {
            if self.cluster[id].is_up() && self.cluster[id].replica().is_retired() {
                self.cluster.inform(id);
                self.cluster.start(id);
            }
        }
    }

    fn run(mut self) -> Cluster {
        for _ in 0..self.random.random_range(FAULTY_STEPS) {
            self.step();
        }
        // Half of the groups meet their last faults asleep, if they can get there.
        if self.random.random() {
            self.cluster.ids().for_each(|id| self.cure(id));
            self.cluster.run_at_most(100, Cluster::sleeps);
            (0..3).for_each(|_| self.inject_fault());
        }
        let healed = self.heal_a_quorum();
        if !self.commits_again(&healed) {
            let roles = self.cluster.roles();
            let in_doubt = Some(Role::Unavailable(Obstacle::InDoubt));
            let members = self.cluster.configuration.nodes();
            let excused =
                self.quorum_ruined && members.iter().all(|id| roles[id.0 as usize] == in_doubt);
            assert!(excused, "nothing commits on {healed:?}, with roles {roles:?}");
            return self.cluster;
        }

        let all: Vec<_> = self.cluster.ids().collect();
        self.heal(&all);
        self.cluster.run(2 * self.cluster.limits.handover_ticks + 1);
        self.follow_moves(&all);
        self.cluster.converge();
        self.cluster.await_sleep();
        assert!(self.cluster.has_converged(), "it sleeps with roles {:?}", self.cluster.roles());
        let safe = self.cluster.durability == Durability::Persisted && !self.quorum_ruined;
        assert!(!safe || self.cluster.checker.lost == 0, "a persisted entry was lost");
        self.cluster
    }
}

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("VSR_SEEDS") else { return DEFAULT_SEEDS };
    let number = |text: &str| text.parse().expect("VSR_SEEDS is a seed, or a range like 0..1000");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

#[test]
fn promises_hold_under_random_faults() {
    let fails = |&seed: &u64| panic::catch_unwind(|| Run::new(seed).run()).is_err();
    let failed: Vec<_> = seeds().filter(fails).take(10).collect();
    assert_eq!(failed, [], "replay with: VSR_SEEDS=N cargo test -p stamplog-vsr random_faults");
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..5 {
        assert!(Run::new(seed).run().history() == Run::new(seed).run().history(), "seed {seed}");
    }
}
