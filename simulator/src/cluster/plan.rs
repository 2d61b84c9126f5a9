//! What a seed decides before the run starts.
//!
//! The limits are drawn small, so that rare paths (full windows, segment rolls, raised ceilings,
//! checkpoints) run all the time.

use std::ops::RangeInclusive;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use stamplog::{Config, Secret, StoreSettings};
use stamplog_client::{Durability, TopicSettings};
use stamplog_storage::GroupId;

use super::feed::Feed;
use super::policy::Policy;

pub(crate) type Random = Xoshiro256PlusPlus;

pub(crate) const DATA_DIR: &str = "/data";
pub(crate) const NODE_NAMES: [&str; 5] = ["node0", "node1", "node2", "node3", "node4"];
/// Followed by a number: a name that leads to any of so many nodes, as that of a service does.
pub(crate) const ANY_NODE: &str = "any-of-";
/// The host that all clients run on.
pub(crate) const CLIENTS: &str = "clients";
pub(crate) const RESERVE_BYTES: u64 = 4 << 20;

/// A backup catches up by one read of the disk at a time. With smaller reads from a slow disk,
/// even a faultless one would take longer than a run allows for recovery.
const TRANSFER_BYTES_PER_DISK_MS: u64 = 50;

/// One run's cluster, workload and pace of faults.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) seed: u64,
    pub(crate) nodes: usize,
    /// If the members change: how many nodes found the cluster. The others join it.
    pub(crate) founders: Option<usize>,
    /// Of every topic. Where the members change, the workload's topic may have more for a while.
    pub(crate) replicas: usize,
    pub(crate) partitions: u32,
    pub(crate) producers: usize,
    pub(crate) durability: Durability,
    pub(crate) segment_bytes: u64,
    pub(crate) max_batch_bytes: Option<u64>,
    pub(crate) log_append_time: bool,
    pub(crate) policy: Policy,
    /// Groups and lone consumers read the topic, and so the coordinators exist.
    pub(crate) has_consumers: bool,
    /// Clients of Kafka's protocol work beside the others.
    pub(crate) has_kafka: bool,
    /// So do transactions, a synchronizer and checkpoints. That takes the coordinators.
    pub(crate) has_bank: bool,
    /// Users are changed, and their credentials tried.
    pub(crate) has_users: bool,
    /// A further topic is elastic, tiered or both.
    pub(crate) feed: Option<Feed>,
    pub(crate) max_latency: Duration,
    pub(crate) max_disk_delay: Duration,
    pub(crate) fault_time: Duration,
    pub(crate) max_fault_interval: Duration,
    pub(crate) max_write_interval: Duration,
    /// No producer writes in the second half of each such period, so that partitions fall asleep.
    pub(crate) idle_period: Option<Duration>,
    /// Each start of a node draws one of these numbers of shards.
    pub(crate) shards: RangeInclusive<usize>,
    /// Wipes and damage may exceed their budget.
    pub(crate) is_reckless: bool,
    pub(crate) settings: Config,
}

pub(crate) fn pick<T: Copy>(random: &mut Random, choices: &[T]) -> T {
    *choices.choose(random).expect("there are choices")
}

pub(crate) fn up_to(random: &mut Random, most: Duration) -> Duration {
    Duration::from_millis(random.random_range(0..=most.as_millis() as u64))
}

impl Plan {
    /// Three nodes with one partition, the limits that ship, and a quick network and disk.
    pub(crate) fn plain(seed: u64, durability: Durability) -> Self {
        let mut settings = Config::new(0, DATA_DIR);
        settings.listen = "0.0.0.0:7400".into();
        settings.kafka_listen = stamplog::Listen::At("0.0.0.0:9092".into());
        settings.http_listen = stamplog::Listen::Off;
        settings.peer_listen = "0.0.0.0:7500".into();
        settings.security.insecure = true;
        settings.security.cheap_hashes = true;
        settings.object_store = Some(StoreSettings::Directory("/objects".into()));
        settings.block_bytes = 600;
        settings.reserve_bytes = RESERVE_BYTES;
        settings.scrub_bytes_per_second = 64 << 20;
        settings.scrub_interval = Duration::from_secs(2);
        Self {
            seed,
            nodes: 3,
            founders: None,
            replicas: 3,
            partitions: 1,
            producers: 1,
            durability,
            segment_bytes: 8 << 10,
            max_batch_bytes: None,
            log_append_time: false,
            policy: Policy::default(),
            has_consumers: false,
            has_kafka: false,
            has_bank: false,
            has_users: false,
            feed: None,
            max_latency: Duration::from_millis(2),
            max_disk_delay: Duration::from_millis(4),
            fault_time: Duration::ZERO,
            max_fault_interval: Duration::ZERO,
            max_write_interval: Duration::ZERO,
            idle_period: None,
            shards: 2..=2,
            is_reckless: false,
            settings,
        }
    }

    /// The plan of `seed`. `durability` overrides the one that the seed would choose.
    pub(crate) fn new(seed: u64, durability: Option<Durability>) -> Self {
        let random = &mut Random::seed_from_u64(seed);
        let millis =
            |random: &mut Random, choices: &[u64]| Duration::from_millis(pick(random, choices));
        let nodes = pick(random, &[1, 3, 3, 3, 3, 5, 5]);
        let drawn = pick(random, &[Durability::Replicated, Durability::Persisted]);
        let mut plan = Self {
            nodes,
            replicas: pick(random, &[1, 2, 3, 3, 3, 3, 3, 5, 5]).min(nodes),
            partitions: random.random_range(1..=3),
            producers: random.random_range(1..=3),
            segment_bytes: pick(random, &[1 << 10, 8 << 10, 100 << 10]),
            max_latency: millis(random, &[1, 5, 30]),
            max_disk_delay: millis(random, &[0, 3, 20, 60]),
            fault_time: Duration::from_secs(15),
            max_fault_interval: millis(random, &[600, 1500, 3000]),
            max_write_interval: millis(random, &[60, 150, 300]),
            shards: 1..=3,
            is_reckless: random.random_ratio(1, 6),
            ..Self::plain(seed, durability.unwrap_or(drawn))
        };

        let settings = &mut plan.settings;
        settings.sync_interval = millis(random, &[50, 300, 1000, 1000]);
        settings.scrub_interval = millis(random, &[500, 2000, 5000]);
        settings.checkpoint_bytes = pick(random, &[4 << 10, 32 << 10, 256 << 10]);
        let least = TRANSFER_BYTES_PER_DISK_MS * plan.max_disk_delay.as_millis() as u64;
        let limits = &mut settings.limits;
        limits.window_bytes = pick(random, &[500, 10_000, 1 << 20]);
        limits.transfer_bytes = pick(random, &[1, 3000, 100_000]).max(least);
        limits.ceiling_step = pick(random, &[4, 100, 1 << 24]);
        limits.idle_ticks = pick(random, &[2, 20, 200]);
        limits.return_ticks = pick(random, &[4, 60]);
        limits.silence_ticks = pick(random, &[20, 60]);
        settings.snapshot_bytes = pick(random, &[200, 600, 4 << 20]);
        settings.compaction_bytes = pick(random, &[200, 1000, 1 << 20]);
        plan.policy = Policy::draw(random);
        plan.has_consumers = plan.random(6).random_ratio(2, 5);
        plan.has_kafka = plan.random(8).random();
        plan.has_bank = plan.has_consumers && plan.random(9).random_ratio(2, 3);
        let random = &mut plan.random(7);
        // The largest record just fits, and a producer's full batch would not.
        plan.max_batch_bytes = random.random_ratio(1, 4).then_some(2120);
        plan.log_append_time = random.random_ratio(1, 4);
        let random = &mut plan.random(20);
        plan.settings.redo_bytes = pick(random, &[0, 1500, 8000, 8000, 64 << 20, 64 << 20]);
        plan.settings.open_files = pick(random, &[1, 4, 1000, 1000]);
        if random.random_ratio(1, 3) {
            plan.idle_period = Some(millis(random, &[3750, 7500, 15_000]));
            plan.settings.limits.idle_ticks = plan.settings.limits.idle_ticks.min(20);
        }
        let random = &mut plan.random(340);
        plan.has_users = random.random_ratio(1, 3);
        let secrets =
            (0..pick(random, &[0, 0, 1, 2])).map(|it| format!("cluster secret number {it}"));
        plan.settings.security.cluster_secrets = secrets.map(Secret::from).collect();
        plan.feed = Feed::draw(&mut plan.random(400));
        let random = &mut plan.random(500);
        if random.random_ratio(1, 3) {
            plan.nodes = pick(random, &[4, 5, 5]);
            plan.replicas = plan.replicas.min(plan.nodes - 1).min(3);
            plan.founders = Some(random.random_range(plan.replicas..=plan.nodes));
            plan.settings.move_bytes_per_second = pick(random, &[50 << 10, 64 << 20]);
        }
        plan
    }

    /// The number of the clients' host. The nodes' hosts come before it.
    pub(crate) fn clients(&self) -> usize {
        self.nodes
    }

    pub(crate) fn host_name(&self, host: usize) -> &'static str {
        if host == self.clients() { CLIENTS } else { NODE_NAMES[host] }
    }

    /// A generator of its own for each `purpose`, so that one part's draws never shift another's.
    pub(crate) fn random(&self, purpose: u64) -> Random {
        Random::seed_from_u64(self.seed ^ (purpose + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    pub(crate) fn quorum(&self) -> usize {
        self.replicas / 2 + 1
    }

    /// How many replicas a topic or a coordinator can do without, whichever is fewer.
    pub(crate) fn spare_replicas(&self) -> usize {
        let spare = self.replicas - self.quorum();
        if self.has_consumers { spare.min(1) } else { spare }
    }

    /// The coordinator groups, which the first consumer makes.
    pub(crate) fn coordinators(&self) -> impl Iterator<Item = GroupId> {
        let count = if self.has_consumers { 4 } else { 0 };
        (1..=count).map(|partition| GroupId { partition, ..GroupId::METADATA })
    }

    pub(crate) fn topic_settings(&self) -> TopicSettings {
        TopicSettings::default()
            .partitions(self.partitions)
            .replicas(self.replicas as u32)
            .durability(self.durability)
            .segment_bytes(self.segment_bytes)
            .max_batch_bytes(self.max_batch_bytes)
            .log_append_time(self.log_append_time)
    }

    pub(crate) fn node_settings(&self, node: usize, shards: usize, joins: bool) -> Config {
        let founders = &NODE_NAMES[..if joins { 0 } else { self.founders.unwrap_or(self.nodes) }];
        let peers = (0..).zip(founders).map(|(id, name)| (id, format!("{name}:7500")));
        let mut settings = self.settings.clone();
        if joins {
            settings.join = Some(format!("{ANY_NODE}{}:7500", self.nodes));
            settings.advertise = Some(NODE_NAMES[node].into());
        }
        // With two secrets, the cluster is halfway through a change from one to the other.
        if node % 2 == 1 {
            settings.security.cluster_secrets.reverse();
        }
        Config { id: node as u32, peers: peers.collect(), shards, ..settings }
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
