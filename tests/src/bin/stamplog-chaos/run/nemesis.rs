//! Chooses the faults, and keeps damage and wipes within their budget.
//!
//! Kills, pauses, partitions and power cuts are unlimited. At most n − quorum nodes are wiped,
//! damaged or suspect when a file is harmed, and a node counts as damaged until `inspect` finds it
//! whole.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::excuses::{Excuses, Gap};
use super::rig::Rig;
use crate::harm::{self, Harm};
use crate::nodes;
use crate::session::Random;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Kill,
    KillAll,
    Pause,
    Partition,
    Reset,
    Flip,
    Cut,
    Delete,
    Wipe,
    /// Of this many nodes.
    PowerCut(usize),
}

/// Those that may strike while another fault lasts.
const OVERLAPPING: [Fault; 4] = [Fault::Kill, Fault::Pause, Fault::Partition, Fault::Reset];

pub(super) struct Nemesis {
    random: Random,
    nodes: usize,
    budget: usize,
    /// Faults are dealt from a shuffled deck, so that a short run has each kind.
    deck: Vec<Fault>,
    hand: Vec<Fault>,
    /// The harmed files of the nodes that have not been seen whole since.
    pub(super) damaged: BTreeMap<usize, Vec<PathBuf>>,
    /// Nodes that were wiped or lost power since the cluster was last seen healthy.
    suspect: BTreeSet<usize>,
    /// One of those was wiped.
    has_wiped: bool,
    pub(super) excuses: Excuses,
}

impl Nemesis {
    pub(super) fn new(random: Random, nodes: usize, power_cuts: bool) -> Self {
        let quorum = nodes / 2 + 1;
        let mut deck = vec![Fault::Kill, Fault::KillAll, Fault::Pause];
        if nodes > 1 {
            deck.extend([Fault::Partition, Fault::Partition, Fault::Reset]);
        }
        if nodes > quorum {
            deck.extend([Fault::Flip, Fault::Cut, Fault::Delete, Fault::Wipe]);
        }
        if power_cuts {
            deck.extend([1, quorum, nodes].map(Fault::PowerCut));
        }
        let (damaged, suspect, has_wiped, hand, excuses) = Default::default();
        let budget = nodes - quorum;
        Self { random, nodes, budget, deck, hand, damaged, suspect, has_wiped, excuses }
    }

    /// Whether every kind of fault has had its turn.
    pub(super) fn is_between_rounds(&self) -> bool {
        self.hand.is_empty()
    }

    /// Injects a fault, perhaps with others on top of it, and heals them.
    pub(super) fn step(&mut self, rig: &mut Rig<'_>) -> Result<()> {
        self.excuses.note_progress(&rig.history.lock());
        if self.hand.is_empty() {
            self.hand = self.deck.clone();
            self.hand.shuffle(&mut self.random);
        }
        let fault = self.hand.pop().expect("the deck is not empty");
        self.inject(rig, fault)?;
        while self.random.random_ratio(1, 3) {
            self.rest(rig, 800)?;
            let kinds: Vec<_> =
                OVERLAPPING.iter().filter(|kind| self.deck.contains(kind)).collect();
            let fault = **kinds.choose(&mut self.random).expect("a node can always be killed");
            self.inject(rig, fault)?;
        }
        self.rest(rig, 2000)?;
        rig.heal()?;
        self.rest(rig, 1000)
    }

    /// Waits until the cluster is healthy, and gives the gaps that it then lists.
    pub(super) fn await_recovery(&mut self, rig: &mut Rig<'_>) -> Result<Vec<Gap>> {
        let losses = rig.wait_healthy()?.losses.into_iter();
        let gaps: Vec<_> =
            losses.map(|it| (it.topic, it.partition, it.gap.start, it.gap.end)).collect();
        let ids = rig.topic_ids()?;
        // The cluster's own groups have no name, and the id 0.
        let with_id = |gap: &Gap| (gap.clone(), ids.get(&gap.0).copied().unwrap_or(0));
        self.excuses.on_healthy(gaps.iter().map(with_id));
        self.suspect.clear();
        self.has_wiped = false;
        Ok(gaps)
    }

    fn rest(&mut self, rig: &mut Rig<'_>, longest_ms: u64) -> Result<()> {
        rig.session.sleep(Duration::from_millis(self.random.random_range(0..longest_ms)))?;
        nodes::check_running(&mut rig.cluster)
    }

    fn inject(&mut self, rig: &mut Rig<'_>, fault: Fault) -> Result<()> {
        let mut order: Vec<_> = (0..self.nodes).collect();
        order.shuffle(&mut self.random);
        let node = order[0];
        match fault {
            Fault::Kill | Fault::Pause if !rig.cluster.is_started(node) => rig.start(node),
            Fault::Kill => {
                rig.fault("kill", format_args!("kill -9 of node {node}"));
                rig.kill(&[node])?;
            }
            Fault::KillAll => {
                rig.fault("kill_all", "kill -9 of every node");
                rig.kill(&order)?;
            }
            Fault::Pause => {
                rig.fault("pause", format_args!("SIGSTOP of node {node}"));
                rig.cluster.pause(node);
                rig.paused.insert(node);
            }
            Fault::Partition => self.partition(rig, &order),
            Fault::Reset => {
                rig.fault("reset", "every connection between nodes is closed");
                rig.network.reset();
            }
            Fault::Flip | Fault::Cut | Fault::Delete => {
                let node = self.victim(rig, node)?;
                let file = self.damage(rig, node, fault)?;
                self.damaged.entry(node).or_default().push(file);
            }
            Fault::Wipe => {
                let node = self.victim(rig, node)?;
                rig.fault("wipe", format_args!("node {node} is killed, and its disk wiped"));
                rig.kill(&[node])?;
                rig.wipe(node)?;
                self.damaged.remove(&node);
                self.suspect.insert(node);
                self.has_wiped = true;
            }
            Fault::PowerCut(count) => self.cut_power(rig, &order[..count])?,
        }
        Ok(())
    }

    fn partition(&mut self, rig: &mut Rig<'_>, order: &[usize]) {
        let (some, rest) = order.split_at(self.random.random_range(1..=self.nodes / 2));
        let (senders, receivers, is_mutual) = match self.random.random_range(0..5) {
            0 => (some, rest, false),
            1 => (rest, some, false),
            // The remaining nodes bridge the two.
            2 => (some, &rest[..1], true),
            _ => (some, rest, true),
        };
        let links = senders.iter().flat_map(|&from| receivers.iter().map(move |&to| (from, to)));
        rig.network.block(links.clone().chain(links.map(|(a, b)| (b, a)).filter(|_| is_mutual)));
        let way = if is_mutual { "either way" } else { "one way" };
        rig.fault("partition", format_args!("nodes {senders:?} to {receivers:?} is blocked {way}"));
    }

    /// Waits for the suspects to recover. Returns `wish` if the budget then allows harming it, and
    /// otherwise a node that is still damaged. The restart that this takes also mends the second
    /// copy of its identity and journal, without which it could not start.
    fn victim(&mut self, rig: &mut Rig<'_>, wish: usize) -> Result<usize> {
        self.await_recovery(rig)?;
        for node in self.damaged.clone().into_keys() {
            if rig.look_at_files(node)?.is_ok() {
                self.damaged.remove(&node);
            }
        }
        let has_room = self.damaged.len() < self.budget || self.damaged.contains_key(&wish);
        Ok(self.damaged.keys().next().copied().filter(|_| !has_room).unwrap_or(wish))
    }

    fn damage(&mut self, rig: &mut Rig<'_>, node: usize, fault: Fault) -> Result<PathBuf> {
        let state = *["killed", "stopped", "running"].choose(&mut self.random).expect("not empty");
        match state {
            "killed" => rig.kill(&[node])?,
            "stopped" => nodes::stop(&mut rig.cluster, node)?,
            _ => {}
        }
        // How many numbers this takes depends on the files, and must not shift the later faults.
        let random = &mut Random::from_rng(&mut self.random);
        let root = rig.cluster.data_dir(node);
        // A running node may replace the file that was chosen.
        let (file, harm) = rig.session.wait_for("a file to damage", || {
            let Some(file) = choose_file(harm::files(&root), random) else {
                return Ok(Err("there is none".into()));
            };
            let len = harm::used_len(&file, &fs::read(root.join(&file)).unwrap_or_default()).max(1);
            let position = match random.random_range(0..4) {
                0 => random.random_range(0..len.min(120)),
                1 => random.random_range(len.saturating_sub(200)..len),
                _ => random.random_range(0..len),
            };
            let harm = match fault {
                Fault::Flip => Harm::Flip { position, bit: random.random_range(0..8) },
                Fault::Cut => Harm::Cut { len: position },
                _ => Harm::Delete,
            };
            Ok(harm.apply(&root.join(&file)).map(|()| (file, harm)).map_err(|e| e.to_string()))
        })?;
        rig.fault(
            harm.name(),
            format_args!("{} of the {state} node {node}: {harm}", file.display()),
        );
        Ok(file)
    }

    fn cut_power(&mut self, rig: &mut Rig<'_>, victims: &[usize]) -> Result<()> {
        // Half of the time, so that a lone cut is also held to losing nothing.
        if self.random.random() {
            self.await_recovery(rig)?;
        }
        let kind = match victims.len() {
            count if count == self.nodes => "power_cut_all",
            1 => "power_cut_one",
            _ => "power_cut_quorum",
        };
        rig.fault(kind, format_args!("nodes {victims:?} lose power"));
        rig.cut_power(victims)?;
        self.suspect.extend(victims);
        let harmed: BTreeSet<_> = self.suspect.iter().chain(self.damaged.keys()).collect();
        if harmed.len() > self.budget {
            self.excuses.on_quorum_cut(&rig.history.lock());
            if self.has_wiped {
                self.excuses.on_cut_beside_wipe();
            }
            for file in self.damaged.values().flatten() {
                self.excuses.on_cut_beside_damage(file);
            }
        }
        Ok(())
    }
}

/// Chooses the kind first, or nearly every choice would be an old segment or its index.
fn choose_file(mut files: Vec<PathBuf>, random: &mut Random) -> Option<PathBuf> {
    let mut kinds: Vec<_> = files.iter().filter_map(|file| harm::kind(file)).collect();
    kinds.sort_unstable();
    kinds.dedup();
    kinds.extend(["segment"; 5]);
    let kind = kinds.choose(random).copied();
    files.retain(|file| harm::kind(file) == kind);
    let any = files.choose(random)?;
    let latest = files.iter().rfind(|file| file.parent() == any.parent())?;
    Some(if random.random_ratio(1, 3) { latest } else { any }.clone())
}
