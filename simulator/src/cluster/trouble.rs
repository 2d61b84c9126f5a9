//! The faults that last for a while. Any number may overlap on one link or machine.
//!
//! Hosts are numbered: the nodes from 0, and then the clients' machine.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::RngExt;
use turmoil::Sim;

use super::host::Symptoms;
use super::plan::Random;
use super::stage::Stage;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trouble {
    /// Nothing passes between two hosts.
    Cut(usize, usize),
    /// Nothing passes from the first to the second.
    OneWay(usize, usize),
    /// All between two hosts is held back, and arrives at once in the end.
    Hold(usize, usize),
    /// The link is cut in every other period of this length.
    Flap(usize, usize, Duration),
    /// Now and then, what is on its way is lost. turmoil never retransmits, so that stream stalls.
    Lossy(usize, usize),
    /// A machine without power neither closes nor refuses a connection.
    Dark(usize),
    /// As by SIGSTOP.
    Paused(usize),
    HungShard(usize, usize),
    /// Each job for the disk takes this much longer.
    SlowDisk(usize, Duration),
    /// The disk holds only this many bytes.
    Capacity(usize, u64),
    NoFiles(usize),
    NoSockets(usize),
}

impl Trouble {
    /// The two ends of its link, or its machine twice.
    pub(super) fn hosts(self) -> [usize; 2] {
        use Trouble::*;
        match self {
            Cut(a, b) | OneWay(a, b) | Hold(a, b) | Flap(a, b, _) | Lossy(a, b) => [a, b],
            Dark(node) | Paused(node) | NoFiles(node) | NoSockets(node) => [node; 2],
            HungShard(node, _) | SlowDisk(node, _) | Capacity(node, _) => [node; 2],
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Link {
    held: bool,
    /// From the lower host to the higher, and back.
    drops: [bool; 2],
}

pub(super) struct Troubles {
    /// Each with its end.
    active: Vec<(Trouble, Duration)>,
    changed: bool,
    links: BTreeMap<(usize, usize), Link>,
    random: Random,
}

impl Troubles {
    pub(super) fn new(random: Random) -> Self {
        Self { active: Vec::new(), changed: false, links: BTreeMap::new(), random }
    }

    pub(super) fn impose(&mut self, trouble: Trouble, until: Duration) {
        self.active.push((trouble, until));
        self.changed = true;
    }

    pub(super) fn lift(&mut self, which: impl Fn(Trouble) -> bool) {
        self.active.retain(|(trouble, _)| !which(*trouble));
        self.changed = true;
    }

    pub(super) fn make_permanent(&mut self) {
        self.active.iter_mut().for_each(|(_, until)| *until = Duration::MAX);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Trouble> {
        self.active.iter().map(|(trouble, _)| *trouble)
    }

    /// Brings the network and the machines up to date. Called before each step.
    pub(super) fn apply(&mut self, sim: &Sim<'_>, stage: &Stage) {
        let now = sim.elapsed();
        for (trouble, _) in self.active.extract_if(.., |(_, until)| *until <= now) {
            tracing::debug!("{trouble:?} ends");
            self.changed = true;
        }
        for &(trouble, _) in &self.active {
            match trouble {
                Trouble::Flap(.., period) => {
                    self.changed |= now.as_millis().is_multiple_of(period.as_millis());
                }
                Trouble::Lossy(a, b) if self.random.random_ratio(1, 100) => {
                    sim.partition(stage.plan.host_name(a), stage.plan.host_name(b));
                    self.links.insert((a.min(b), a.max(b)), Link { held: false, drops: [true; 2] });
                    self.changed = true;
                }
                _ => {}
            }
        }
        if std::mem::take(&mut self.changed) {
            (0..stage.plan.nodes).for_each(|node| self.apply_to_machine(stage, node));
            for b in 1..=stage.plan.nodes {
                (0..b).for_each(|a| self.apply_to_link(sim, stage, a, b));
            }
        }
    }

    fn apply_to_machine(&self, stage: &Stage, node: usize) {
        let (mut symptoms, mut capacity, mut no_files) = (Symptoms::default(), u64::MAX, false);
        for trouble in self.iter().filter(|trouble| trouble.hosts() == [node; 2]) {
            match trouble {
                Trouble::Paused(_) => symptoms.paused = true,
                Trouble::HungShard(_, shard) => symptoms.hung_shard = Some(shard),
                Trouble::SlowDisk(_, delay) => symptoms.extra_disk_delay = delay,
                Trouble::Capacity(_, bytes) => capacity = bytes,
                Trouble::NoFiles(_) => no_files = true,
                Trouble::NoSockets(_) => symptoms.out_of_sockets = true,
                _ => {}
            }
        }
        stage.conditions[node].set(symptoms);
        stage.disks[node].set_capacity(capacity);
        stage.disks[node].set_out_of_descriptors(no_files);
    }

    fn apply_to_link(&mut self, sim: &Sim<'_>, stage: &Stage, a: usize, b: usize) {
        let mut link = Link::default();
        let on_link = |trouble: &Trouble| trouble.hosts().iter().all(|host| [a, b].contains(host));
        for trouble in self.iter().filter(on_link) {
            match trouble {
                Trouble::Cut(..) | Trouble::Dark(_) => link.drops = [true; 2],
                Trouble::OneWay(from, _) => link.drops[usize::from(from == b)] = true,
                Trouble::Hold(..) | Trouble::Paused(_) => link.held = true,
                Trouble::Flap(.., period)
                    if sim.elapsed().as_millis() / period.as_millis() % 2 == 1 =>
                {
                    link.drops = [true; 2];
                }
                _ => {}
            }
        }
        if self.links.insert((a, b), link).unwrap_or_default() == link {
            return;
        }
        let (a, b) = (stage.plan.host_name(a), stage.plan.host_name(b));
        // Either call ends the partitions of both directions.
        if link.held {
            sim.hold(a, b)
        } else {
            sim.release(a, b)
        }
        for ((from, to), _) in
            [(a, b), (b, a)].into_iter().zip(link.drops).filter(|(_, drops)| *drops)
        {
            sim.partition_oneway(from, to);
        }
    }
}
