//! What a seed decides before the run starts.
//!
//! The limits are drawn small, so that rare paths (full windows, segment rolls, raised ceilings,
//! checkpoints) run all the time.

use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use stamplog::Config;
use stamplog_client::{Durability, TopicSettings};

use crate::cluster::nemesis::Fault;

pub(crate) type Random = Xoshiro256PlusPlus;

pub(crate) const DATA_DIR: &str = "/data";

/// A backup catches up by one read of the disk at a time. With smaller reads from a slow disk,
/// even a faultless one would take longer than a run allows for recovery.
const TRANSFER_BYTES_PER_DISK_MS: u64 = 50;

/// One run's cluster, workload and mix of faults.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) seed: u64,
    pub(crate) nodes: usize,
    pub(crate) replicas: usize,
    pub(crate) partitions: u32,
    pub(crate) producers: usize,
    pub(crate) durability: Durability,
    pub(crate) segment_bytes: u64,
    pub(crate) max_latency: Duration,
    pub(crate) max_disk_delay: Duration,
    pub(crate) fault_time: Duration,
    pub(crate) max_fault_interval: Duration,
    pub(crate) faults: Vec<(Fault, u32)>,
    settings: Config,
}

pub(crate) fn pick<T: Copy>(random: &mut Random, choices: &[T]) -> T {
    *choices.choose(random).expect("there are choices")
}

pub(crate) fn up_to(random: &mut Random, most: Duration) -> Duration {
    Duration::from_millis(random.random_range(0..=most.as_millis() as u64))
}

pub(crate) fn node_name(node: usize) -> String {
    format!("node{node}")
}

impl Plan {
    /// The plan of `seed`. `durability` overrides the one that the seed would choose.
    pub(crate) fn new(seed: u64, durability: Option<Durability>) -> Self {
        let random = &mut Random::seed_from_u64(seed);
        let nodes = pick(random, &[1, 3, 3, 3, 3, 5, 5]);
        let drawn = pick(random, &[Durability::Replicated, Durability::Persisted]);

        let mut settings = Config::new(0, DATA_DIR);
        settings.peers = (0..nodes).map(|n| (n as u32, format!("{}:7500", node_name(n)))).collect();
        settings.listen = "0.0.0.0:7400".into();
        settings.peer_listen = "0.0.0.0:7500".into();
        settings.sync_interval = Duration::from_millis(pick(random, &[50, 300, 1000, 1000]));
        settings.checkpoint_bytes = pick(random, &[4 << 10, 32 << 10, 256 << 10]);
        settings.limits.window_bytes = pick(random, &[500, 10_000, 1 << 20]);
        settings.limits.transfer_bytes = pick(random, &[1, 3000, 100_000]);
        settings.limits.ceiling_step = pick(random, &[4, 100, 1 << 24]);
        settings.limits.idle_ticks = pick(random, &[2, 20, 200]);
        settings.limits.return_ticks = pick(random, &[4, 60]);
        settings.limits.silence_ticks = pick(random, &[20, 60]);

        // Leaving kinds out lets the others combine in ways that a full mix rarely reaches.
        let mut faults = Fault::ALL.map(|fault| (fault, pick(random, &[0, 1, 1, 4]))).to_vec();
        faults.push((pick(random, &[Fault::Kill, Fault::PowerCut, Fault::Isolate]), 1));
        let mut plan = Self {
            seed,
            nodes,
            replicas: pick(random, &[1, 2, 3, 3, 3, 3, 3, 5, 5]).min(nodes),
            partitions: random.random_range(1..=3),
            producers: random.random_range(1..=3),
            durability: durability.unwrap_or(drawn),
            segment_bytes: pick(random, &[1 << 10, 8 << 10, 100 << 10]),
            max_latency: Duration::from_millis(pick(random, &[1, 5, 30])),
            max_disk_delay: Duration::from_millis(pick(random, &[0, 3, 20, 60])),
            fault_time: Duration::from_secs(20),
            max_fault_interval: Duration::from_millis(pick(random, &[600, 2000, 4000])),
            faults,
            settings,
        };
        let least = TRANSFER_BYTES_PER_DISK_MS * plan.max_disk_delay.as_millis() as u64;
        plan.settings.limits.transfer_bytes = plan.settings.limits.transfer_bytes.max(least);
        plan
    }

    /// A generator of its own for each `purpose`, so that one part's draws never shift another's.
    pub(crate) fn random(&self, purpose: u64) -> Random {
        Random::seed_from_u64(self.seed ^ (purpose + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    pub(crate) fn quorum(&self) -> usize {
        self.replicas / 2 + 1
    }

    pub(crate) fn topic_settings(&self) -> TopicSettings {
        TopicSettings::default()
            .partitions(self.partitions)
            .replicas(self.replicas as u32)
            .durability(self.durability)
            .segment_bytes(self.segment_bytes)
    }

    pub(crate) fn node_settings(&self, node: usize, shards: usize) -> Config {
        Config { id: node as u32, shards, ..self.settings.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fast_disk_is_read_an_entry_at_a_time() {
        let plans = (0..200).map(|seed| Plan::new(seed, None));
        let tiny: Vec<_> = plans.filter(|plan| plan.settings.limits.transfer_bytes < 200).collect();
        assert!(!tiny.is_empty());
        assert!(tiny.iter().all(|plan| plan.max_disk_delay <= Duration::from_millis(3)));
    }
}
