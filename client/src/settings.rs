//! What a topic is created or altered with.

use std::time::Duration;

use stamplog_proto::name::TopicName;
use stamplog_proto::v1;

use crate::{Durability, ScaleBy};

/// How the API says that there is no limit.
const UNLIMITED: i64 = -1;

/// Settings to give a topic. For those that are left out, a new topic gets the defaults, and an
/// altered one keeps its own.
///
/// ```
/// # use std::time::Duration;
/// let week = Duration::from_secs(7 * 24 * 3600);
/// let settings = stamplog_client::TopicSettings::default().partitions(4).retention_time(Some(week));
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TopicSettings {
    partitions: Option<u32>,
    replicas: Option<u32>,
    durability: v1::Durability,
    alterable: v1::TopicSettings,
}

impl TopicSettings {
    /// How many partitions it has: 1 by default. It can only be raised.
    pub fn partitions(self, partitions: u32) -> Self {
        Self { partitions: Some(partitions), ..self }
    }

    /// How many nodes hold each partition: 3 by default, or all where there are fewer. After an
    /// alteration, [`Client::moves`](crate::Client::moves) shows how far that is.
    pub fn replicas(self, replicas: u32) -> Self {
        Self { replicas: Some(replicas), ..self }
    }

    /// When its records are acknowledged: [`Durability::Replicated`] by default. It cannot be
    /// altered.
    pub fn durability(self, durability: Durability) -> Self {
        let durability = match durability {
            Durability::Replicated => v1::Durability::Replicated,
            Durability::Persisted => v1::Durability::Persisted,
        };
        Self { durability, ..self }
    }

    /// The size at which a partition starts a new file: 256 MiB by default.
    pub fn segment_bytes(mut self, bytes: u64) -> Self {
        self.alterable.segment_bytes = Some(bytes);
        self
    }

    /// How long records are kept. `None`, the default, is no limit.
    pub fn retention_time(mut self, time: Option<Duration>) -> Self {
        self.alterable.retention_ms = Some(limit(time.map(milliseconds)));
        self
    }

    /// How much each partition keeps. `None`, the default, is no limit.
    pub fn retention_bytes(mut self, bytes: Option<u64>) -> Self {
        self.alterable.retention_bytes = Some(limit(bytes));
        self
    }

    /// Whether only the last record of each key is kept: off by default. A compacted topic refuses
    /// records without a key.
    pub fn compact(mut self, compact: bool) -> Self {
        self.alterable.compact = Some(compact);
        self
    }

    /// How long compaction keeps a tombstone, a record without a value: one day by default.
    pub fn tombstone_time(mut self, time: Duration) -> Self {
        self.alterable.tombstone_ms = Some(milliseconds(time));
        self
    }

    /// The longest that a superseded record waits for a compaction to start: one hour by default.
    pub fn compaction_delay(mut self, delay: Duration) -> Self {
        self.alterable.compaction_delay_ms = Some(milliseconds(delay));
        self
    }

    /// How old a record must be for compaction to look at it, whatever the delay: 0 by default.
    pub fn compaction_min_age(mut self, age: Duration) -> Self {
        self.alterable.compaction_min_age_ms = Some(milliseconds(age));
        self
    }

    /// The limit on a batch as it is sent, and so on a record. With `None`, the default, only the
    /// nodes' limit applies.
    pub fn max_batch_bytes(mut self, bytes: Option<u64>) -> Self {
        self.alterable.max_batch_bytes = Some(limit(bytes));
        self
    }

    /// Whether new records get the time at which the primary appends them, in place of their own
    /// timestamps: off by default.
    pub fn log_append_time(mut self, log_append_time: bool) -> Self {
        self.alterable.log_append_time = Some(log_append_time);
        self
    }

    /// Makes a new topic elastic: its partitions split and merge, and each key keeps its order. A
    /// topic stays fixed or elastic for good.
    pub fn scale_by(mut self, by: ScaleBy) -> Self {
        self.alterable.scale_by = Some(by.to_wire().into());
        self
    }

    /// The bytes or records a second above which a partition splits. Two neighbours merge when
    /// they have under half of it together.
    pub fn scale_target(mut self, target: u64) -> Self {
        self.alterable.scale_target = Some(target);
        self
    }

    /// How many partitions a split makes: 2 by default, and at most 16.
    pub fn scale_factor(mut self, factor: u32) -> Self {
        self.alterable.scale_factor = Some(factor);
        self
    }

    /// The least number of open partitions, with which a new topic begins: 1 by default.
    pub fn min_partitions(mut self, partitions: u32) -> Self {
        self.alterable.min_partitions = Some(partitions);
        self
    }

    /// The greatest number of open partitions: 64 by default, and at most 1,000.
    pub fn max_partitions(mut self, partitions: u32) -> Self {
        self.alterable.max_partitions = Some(partitions);
        self
    }

    /// The span of the moving averages, and so how long a new partition is left alone: 5 minutes by
    /// default.
    pub fn scale_window(mut self, window: Duration) -> Self {
        self.alterable.scale_window_ms = Some(milliseconds(window));
        self
    }

    /// Whether old records move to the nodes' object store: off by default. It cannot be turned off
    /// again.
    pub fn tiered(mut self, tiered: bool) -> Self {
        self.alterable.tiered = Some(tiered);
        self
    }

    /// How much each replica of a tiered topic keeps on its disk: 1 GiB by default.
    pub fn local_retention_bytes(mut self, bytes: u64) -> Self {
        self.alterable.local_retention_bytes = Some(bytes);
        self
    }

    /// The longest that a tiered topic's record waits for its upload to start: 10 minutes by default.
    pub fn upload_delay(mut self, delay: Duration) -> Self {
        self.alterable.upload_delay_ms = Some(milliseconds(delay));
        self
    }

    pub(crate) fn into_creation(self, name: &TopicName, request_id: u64) -> v1::CreateTopicRequest {
        v1::CreateTopicRequest {
            topic: name.to_string(),
            partitions: self.partitions,
            replicas: self.replicas,
            durability: self.durability.into(),
            settings: Some(self.alterable),
            request_id,
        }
    }

    pub(crate) fn into_alteration(
        self,
        name: &TopicName,
        request_id: u64,
    ) -> v1::AlterTopicRequest {
        let v1::CreateTopicRequest { topic, partitions, replicas, durability, settings, .. } =
            self.into_creation(name, request_id);
        v1::AlterTopicRequest { topic, partitions, replicas, durability, settings, request_id }
    }
}

fn milliseconds(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

fn limit(limit: Option<u64>) -> i64 {
    limit.map_or(UNLIMITED, |limit| limit.try_into().unwrap_or(i64::MAX))
}
