//! A topic's settings as a request gives them: with the names that an answer has.

use serde::{Deserialize, Deserializer};
use stamplog_proto::v1::{self, Durability, ScaleBy};

/// An absent field keeps its value, which for a new topic is the default.
#[derive(Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub(super) struct TopicIn {
    pub(super) name: Option<String>,
    pub(super) partitions: Option<u32>,
    pub(super) replicas: Option<u32>,
    durability: Option<DurabilityIn>,
    segment_bytes: Option<u64>,
    #[serde(deserialize_with = "limit")]
    retention_ms: Option<i64>,
    #[serde(deserialize_with = "limit")]
    retention_bytes: Option<i64>,
    compact: Option<bool>,
    tombstone_ms: Option<u64>,
    compaction_delay_ms: Option<u64>,
    compaction_min_age_ms: Option<u64>,
    #[serde(deserialize_with = "limit")]
    max_batch_bytes: Option<i64>,
    timestamps: Option<Timestamps>,
    scaling: Option<ScalingIn>,
    tiering: Option<TieringIn>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum DurabilityIn {
    Replicated,
    Persisted,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Timestamps {
    Producer,
    Append,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum ScaleByIn {
    Bytes,
    Records,
    Manual,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
struct ScalingIn {
    by: Option<ScaleByIn>,
    target: Option<u64>,
    factor: Option<u32>,
    min_partitions: Option<u32>,
    max_partitions: Option<u32>,
    window_ms: Option<u64>,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
struct TieringIn {
    local_retention_bytes: Option<u64>,
    upload_delay_ms: Option<u64>,
}

/// `null` is no limit, which the broker knows as -1.
fn limit<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i64>, D::Error> {
    Ok(Some(Option::deserialize(deserializer)?.unwrap_or(-1)))
}

impl TopicIn {
    pub(super) fn durability(&self) -> i32 {
        i32::from(match self.durability {
            None => Durability::Unspecified,
            Some(DurabilityIn::Replicated) => Durability::Replicated,
            Some(DurabilityIn::Persisted) => Durability::Persisted,
        })
    }

    pub(super) fn settings(&self) -> v1::TopicSettings {
        let (scaling, tiering) =
            (self.scaling.unwrap_or_default(), self.tiering.unwrap_or_default());
        let scale_by = scaling.by.map(|by| match by {
            ScaleByIn::Bytes => ScaleBy::Bytes,
            ScaleByIn::Records => ScaleBy::Records,
            ScaleByIn::Manual => ScaleBy::Manual,
        });
        v1::TopicSettings {
            segment_bytes: self.segment_bytes,
            retention_ms: self.retention_ms,
            retention_bytes: self.retention_bytes,
            compact: self.compact,
            tombstone_ms: self.tombstone_ms,
            compaction_delay_ms: self.compaction_delay_ms,
            compaction_min_age_ms: self.compaction_min_age_ms,
            max_batch_bytes: self.max_batch_bytes,
            log_append_time: self.timestamps.map(|from| from == Timestamps::Append),
            scale_by: scale_by.map(i32::from),
            scale_target: scaling.target,
            scale_factor: scaling.factor,
            min_partitions: scaling.min_partitions,
            max_partitions: scaling.max_partitions,
            scale_window_ms: scaling.window_ms,
            tiered: self.tiering.map(|_| true),
            local_retention_bytes: tiering.local_retention_bytes,
            upload_delay_ms: tiering.upload_delay_ms,
        }
    }
}
