//! What a seed decides before its run begins.

use std::fmt;

use rand::RngExt;
use rand::seq::IndexedRandom;
use stamplog_vsr::{Configuration, Durability, Limits, NodeId};

use super::agenda::{TICK, Time};
use super::nemesis::{FAULTS, Fault, MOMENTS, Moment};
use super::world::Random;
use crate::Options;

pub(super) struct Plan {
    pub(super) configuration: Configuration,
    pub(super) durability: Durability,
    pub(super) limits: Limits,
    pub(super) announce_commits: bool,
    pub(super) segment_bytes: u64,
    pub(super) checkpoint_entries: u64,
    pub(super) offer_bytes: usize,
    /// With none, appends run into the full disk itself.
    pub(super) reserve_bytes: u64,
    /// The chance of a scrub's read in a tick.
    pub(super) scrub: f64,
    /// How many other groups share the journal, to make it grow.
    pub(super) neighbours: u32,
    /// The longest that a message, or a job on the disk, takes without a fault.
    pub(super) network_time: Time,
    pub(super) disk_time: Time,
    /// The chance that a peer's arrival or departure is noticed in a tick.
    pub(super) vigilance: f64,
    pub(super) bases: Bases,
    pub(super) workload: Workload,
    pub(super) mix: Mix,
}

pub(super) struct Bases {
    /// The chance that a replica begins to trim its log in a tick.
    pub(super) trim: f64,
    /// Most bases keep compacted records.
    pub(super) compacts: bool,
    /// The chance that a client has its primary append an order, which takes no offsets.
    pub(super) order: f64,
}

pub(super) struct Workload {
    pub(super) clients: usize,
    pub(super) pause: Time,
    pub(super) payload_bytes: usize,
    /// All writes have one size, so that an entry fits the place of any other.
    pub(super) uniform: bool,
    /// The chance that a client falls silent for long enough to lower the ceilings.
    pub(super) silence: f64,
    /// The chance that all do, for long enough to let the group sleep.
    pub(super) idleness: f64,
}

pub(super) struct Mix {
    pub(super) lasts: Time,
    /// Each as often as its weight.
    pub(super) faults: Vec<Fault>,
    pub(super) interval: Time,
    /// The longest that a usual fault lasts.
    pub(super) outage: Time,
    /// The moments that faults are aimed at, and the chance for each.
    pub(super) moments: Vec<Moment>,
    pub(super) aim: f64,
    /// The chance that a message is lost, repeated, or kept for much later.
    pub(super) mishap: f64,
    pub(super) reorders: bool,
    pub(super) over_budget: bool,
}

pub(super) fn pick<T: Copy>(random: &mut Random, options: &[T]) -> T {
    *options.choose(random).expect("there are options")
}

impl Plan {
    pub(super) fn draw(random: &mut Random, options: &Options) -> Self {
        let nodes = (0..pick(random, &[1, 3, 3, 3, 3, 3, 3, 5, 5, 5])).map(NodeId).collect();
        let drawn = pick(random, &[Durability::Replicated, Durability::Persisted]);
        // Only large entries make a segment long enough for an index.
        let large = random.random_bool(0.05);
        let payload_bytes = if large { 8_000 } else { pick(random, &[8, 40, 40, 600]) };
        let entry_bytes = payload_bytes as u64 + 64;
        let neighbours = if random.random_bool(0.02) { 200 } else { 0 };
        let mut mix = Mix::draw(random);
        // Only a journal that grows can fail to, and only an index that exists can be damaged.
        if neighbours > 0 {
            mix.faults.push(Fault::FullDisk);
        }
        if large {
            mix.faults.extend([Fault::FlipBit; 3]);
        }
        Self {
            configuration: Configuration::new(1, nodes).expect("1 to 5 nodes"),
            durability: options.durability.map_or(drawn, |durability| match durability {
                stamplog_client::Durability::Persisted => Durability::Persisted,
                _ => Durability::Replicated,
            }),
            limits: small_limits(random, entry_bytes),
            announce_commits: random.random(),
            segment_bytes: entry_bytes * pick(random, &[2, 5, 12, 40, 1_000]),
            checkpoint_entries: pick(random, &[3, 10, 30, u64::MAX]),
            offer_bytes: entry_bytes as usize * pick(random, &[0, 3, 100]),
            reserve_bytes: pick(random, &[0, 8 * entry_bytes]),
            scrub: pick(random, &[0.0, 0.02, 0.2]),
            neighbours,
            network_time: pick(random, &[3, 20, 60]),
            disk_time: pick(random, &[3, 20, 60]),
            vigilance: pick(random, &[0.1, 0.5, 1.0]),
            bases: Bases {
                trim: pick(random, &[0.0, 0.02, 0.08, 0.3]),
                compacts: random.random_bool(0.3),
                order: pick(random, &[0.0, 0.05, 0.3]),
            },
            workload: Workload {
                clients: random.random_range(1..=4),
                pause: pick(random, &[3, 8, 8, 20]) * TICK,
                payload_bytes,
                uniform: random.random_bool(0.4),
                silence: pick(random, &[0.0, 0.03, 0.1]),
                idleness: pick(random, &[0.0, 0.0, 0.02, 0.1]),
            },
            mix,
        }
    }
}

impl Mix {
    fn draw(random: &mut Random) -> Self {
        // A few kinds at a time meet each other far more often than all kinds at once.
        let share = pick(random, &[0.15, 0.3, 0.6]);
        let mut faults = vec![pick(random, &[Fault::Kill, Fault::PowerCut, Fault::Isolate])];
        for &(fault, weight) in FAULTS {
            if random.random_bool(share) {
                faults.extend(vec![fault; random.random_range(1..=weight)]);
            }
        }
        Self {
            lasts: random.random_range(40..300) * TICK,
            faults,
            interval: pick(random, &[6, 15, 40]) * TICK,
            outage: pick(random, &[4, 15, 40]) * TICK,
            moments: MOMENTS.iter().copied().filter(|_| random.random_bool(0.3)).collect(),
            aim: pick(random, &[0.05, 0.15, 0.4]),
            mishap: pick(random, &[0.0, 0.0, 0.02, 0.1, 0.25]),
            reorders: random.random(),
            over_budget: random.random_bool(0.25),
        }
    }
}

fn small_limits(random: &mut Random, entry_bytes: u64) -> Limits {
    let heartbeat_ticks = random.random_range(2..=4);
    Limits {
        heartbeat_ticks,
        silence_ticks: heartbeat_ticks * random.random_range(3..=8),
        view_change_ticks: heartbeat_ticks * random.random_range(2..=5),
        handover_ticks: random.random_range(1..=6),
        return_ticks: random.random_range(1..=60),
        sync_ticks: random.random_range(1..=30),
        mark_ticks: random.random_range(1..=30),
        sync_bytes: random.random_range(1..=30 * entry_bytes),
        idle_ticks: random.random_range(1..=30),
        ceiling_step: 1 << random.random_range(0..8),
        window_bytes: random.random_range(1..=10 * entry_bytes),
        transfer_bytes: random.random_range(1..=5 * entry_bytes),
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = self.configuration.nodes().len();
        let plural = if nodes == 1 { "" } else { "s" };
        let budget = if self.mix.over_budget { "no budget for damage, " } else { "" };
        let durability = match self.durability {
            Durability::Replicated => "replicated",
            Durability::Persisted => "persisted",
        };
        write!(f, "{nodes} node{plural}, {budget}{durability}")
    }
}
