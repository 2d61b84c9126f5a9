//! Injects the faults, and ends each after a while.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use turmoil::Sim;

use crate::cluster::nodes::{Death, Stage};
use crate::cluster::plan::{Random, node_name, pick, up_to};
use crate::cluster::workload::CLIENTS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Kill,
    KillAll,
    /// A clean stop, and a start.
    Restart,
    PowerCut,
    /// Of a random set of nodes at once: often a quorum, sometimes all.
    PowerCutMany,
    /// A kill or a power cut between two of a node's next few disk operations, or inside one.
    CrashMidWrite,
    Wipe,
    /// One node loses the other nodes, and perhaps the clients.
    Isolate,
    /// The nodes fall into two sets.
    Split,
    /// One node can send but not receive, or the reverse.
    OneWay,
    /// Two hosts lose each other, while both reach the rest.
    CutLink,
    /// A node's messages are held back, and arrive all at once.
    Delay,
}

impl Fault {
    pub(crate) const ALL: [Self; 12] = [
        Self::Kill,
        Self::KillAll,
        Self::Restart,
        Self::PowerCut,
        Self::PowerCutMany,
        Self::CrashMidWrite,
        Self::Wipe,
        Self::Isolate,
        Self::Split,
        Self::OneWay,
        Self::CutLink,
        Self::Delay,
    ];
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    Up,
    Stopping,
    Doomed { death: Death, at_latest: Duration },
    Down { until: Duration },
}

pub(crate) struct Nemesis {
    stage: Rc<Stage>,
    random: Random,
    lives: Vec<Life>,
    /// The pairs of hosts between which something is wrong, and until when.
    links: BTreeMap<(String, String), Duration>,
    next_fault: Duration,
    /// The last moment at which a node may have become suspect.
    forgot_at: Duration,
    pub(crate) injected: BTreeMap<String, usize>,
}

impl Nemesis {
    pub(crate) fn new(stage: Rc<Stage>) -> Self {
        let mut random = stage.plan.random(2);
        Self {
            lives: vec![Life::Up; stage.plan.nodes],
            links: BTreeMap::new(),
            // Some seeds strike while the cluster is being founded.
            next_fault: up_to(&mut random, Duration::from_secs(2)),
            forgot_at: Duration::ZERO,
            injected: BTreeMap::new(),
            random,
            stage,
        }
    }

    /// Called before each step of the simulation.
    pub(crate) fn act(&mut self, sim: &mut Sim<'_>) {
        let now = sim.elapsed();
        let over = now >= self.stage.plan.fault_time;
        for node in 0..self.lives.len() {
            self.tend(sim, node, over);
        }
        for ((a, b), _) in self.links.extract_if(.., |_, until| over || *until <= now) {
            tracing::info!("heal {a} and {b}");
            sim.release(&*a, &*b);
            sim.repair(&*a, &*b);
        }
        if over && self.lives.iter().all(|life| *life == Life::Up) {
            self.stage.calm.cancel();
        } else if !over && now >= self.next_fault {
            let choice =
                self.stage.plan.faults.choose_weighted(&mut self.random, |(_, weight)| *weight);
            let fault = choice.expect("some fault has a weight").0;
            if self.inject(sim, fault) {
                *self.injected.entry(format!("{fault:?}")).or_default() += 1;
            }
            self.next_fault = now + up_to(&mut self.random, self.stage.plan.max_fault_interval);
        }
    }

    fn tend(&mut self, sim: &mut Sim<'_>, node: usize, over: bool) {
        let now = sim.elapsed();
        match self.lives[node] {
            Life::Stopping if !sim.is_host_running(node_name(node)) => {
                self.end(sim, node, Death::Kill)
            }
            Life::Doomed { death, at_latest }
                if now >= at_latest || self.stage.disks[node].has_crashed() =>
            {
                self.end(sim, node, death);
            }
            Life::Down { until } if over || now >= until => {
                tracing::info!("start node {node}");
                sim.bounce(node_name(node));
                self.lives[node] = Life::Up;
                if !over
                    && self
                        .stage
                        .plan
                        .faults
                        .iter()
                        .any(|&(f, w)| f == Fault::CrashMidWrite && w > 0)
                    && self.random.random_ratio(1, 6)
                {
                    self.doom(now, node);
                }
            }
            _ => {}
        }
    }

    /// Says whether the fault could be injected.
    fn inject(&mut self, sim: &mut Sim<'_>, fault: Fault) -> bool {
        let mut nodes: Vec<_> = (0..self.lives.len()).collect();
        nodes.shuffle(&mut self.random);
        let (node, some) = (nodes[0], self.random.random_range(1..=nodes.len()));
        let mut others: Vec<_> = nodes[1..].iter().map(|&other| node_name(other)).collect();
        others.extend((others.is_empty() || self.random.random()).then(|| CLIENTS.to_owned()));
        let (name, until) = (node_name(node), sim.elapsed() + self.span());
        match fault {
            Fault::Kill => self.end(sim, node, Death::Kill),
            Fault::KillAll => nodes.iter().for_each(|&node| self.end(sim, node, Death::Kill)),
            Fault::PowerCut => self.end(sim, node, Death::PowerCut),
            Fault::PowerCutMany => {
                nodes[..some].iter().for_each(|&n| self.end(sim, n, Death::PowerCut))
            }
            Fault::Wipe if self.may_wipe() => self.end(sim, node, Death::Wipe),
            Fault::Restart if self.lives[node] == Life::Up => {
                tracing::info!("stop node {node}");
                self.stage.stop(node);
                self.lives[node] = Life::Stopping;
            }
            Fault::CrashMidWrite if self.lives[node] == Life::Up => self.doom(sim.elapsed(), node),
            Fault::Wipe | Fault::Restart | Fault::CrashMidWrite => return false,
            Fault::Isolate => others.iter().for_each(|other| self.cut(sim, &name, other, until)),
            Fault::Split if some == nodes.len() => return false,
            Fault::Split => {
                for (a, b) in
                    nodes[..some].iter().flat_map(|a| nodes[some..].iter().map(move |b| (a, b)))
                {
                    self.cut(sim, &node_name(*a), &node_name(*b), until);
                }
            }
            Fault::CutLink => self.cut(sim, &name, &others[others.len() - 1], until),
            Fault::OneWay => {
                let deaf = self.random.random();
                for other in &others {
                    let (from, to) = if deaf { (other, &name) } else { (&name, other) };
                    if self.claim(from, to, until) {
                        tracing::info!("drop all from {from} to {to}");
                        sim.partition_oneway(&**from, &**to);
                    }
                }
            }
            Fault::Delay => {
                for other in &others {
                    if self.claim(&name, other, until) {
                        tracing::info!("hold back all between {name} and {other}");
                        sim.hold(&*name, &**other);
                    }
                }
            }
        }
        true
    }

    /// How long a fault lasts: from a blink to well past every timeout.
    fn span(&mut self) -> Duration {
        let most = pick(&mut self.random, &[30, 500, 1500, 5000]);
        up_to(&mut self.random, Duration::from_millis(most))
    }

    /// A wipe is within the promises only if every group can spare a replica, and none is suspect.
    fn may_wipe(&self) -> bool {
        let plan = &self.stage.plan;
        let settled = self.lives.iter().all(|life| *life == Life::Up);
        plan.replicas > plan.quorum()
            && settled
            && self.stage.ledger.borrow().healthy_at > Some(self.forgot_at)
    }

    fn doom(&mut self, now: Duration, node: usize) {
        let most = pick(&mut self.random, &[5, 40]);
        self.stage.disks[node].crash_after(self.random.random_range(0..most));
        let death = pick(&mut self.random, &[Death::Kill, Death::PowerCut]);
        self.lives[node] = Life::Doomed { death, at_latest: now + Duration::from_secs(1) };
    }

    fn end(&mut self, sim: &mut Sim<'_>, node: usize, death: Death) {
        tracing::info!("{death:?} of node {node}");
        let until = sim.elapsed() + self.span();
        if death != Death::Kill {
            self.forgot_at = sim.elapsed();
            // A machine without power closes no connection.
            let (name, silent_until) = (node_name(node), until);
            let others = (0..self.lives.len()).filter(|other| *other != node).map(node_name);
            for other in others.chain([CLIENTS.to_owned()]) {
                if self.claim(&name, &other, silent_until) {
                    sim.partition(&*name, other);
                }
            }
        }
        self.stage.end(sim, node, death);
        self.lives[node] = Life::Down { until };
    }

    fn cut(&mut self, sim: &Sim<'_>, a: &str, b: &str, until: Duration) {
        if self.claim(a, b, until) {
            tracing::info!("cut {a} from {b}");
            sim.partition(a, b);
        }
    }

    /// Takes a link for one fault. turmoil does not define what two on one link do.
    fn claim(&mut self, a: &str, b: &str, until: Duration) -> bool {
        let pair = (a.min(b).to_owned(), a.max(b).to_owned());
        let is_free = !self.links.contains_key(&pair);
        self.links.entry(pair).or_insert(until);
        is_free
    }
}
