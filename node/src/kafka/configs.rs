//! Kafka's configs: a topic's can be read and altered, and a node's can be read.

mod alter;
mod describe;
mod node;
mod table;
#[cfg(test)]
mod tests;
mod topic;

use stamplog_proto::kafka::Code;
use stamplog_proto::v1::{Error, Right};
use stamplog_vsr::Durability;

use super::Session;
use super::verdict::Refusal;
use crate::machine::Topic;
pub(super) use topic::Configs;
use topic::Facts;

// The kinds of resource that have configs here.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;

/// For one topic in one request. Both are well above what a topic can keep.
const MAX_GIVEN: usize = 100;
const MAX_GIVEN_BYTES: usize = 16 << 10;

impl Session {
    pub(super) fn facts(&self, replicas: u32, durability: Durability) -> Facts {
        let config = self.broker.config();
        let sync_interval_ms = config.sync_interval.as_millis() as u64;
        Facts { replicas, durability, max_record_bytes: config.max_record_bytes, sync_interval_ms }
    }

    fn check_node(&self, right: Right) -> Result<(), Refusal> {
        let refuse = |error: Error| Refusal(Code::CLUSTER_AUTHORIZATION_FAILED, error.message);
        self.check_cluster(right).map_err(refuse)
    }

    pub(super) fn configs_of(&self, topic: &Topic) -> Configs {
        let facts = self.facts(topic.replicas, topic.durability);
        Configs::of(&topic.settings, topic.notes.clone(), facts)
    }
}

/// Bounds the work on one topic's configs, which does not yield.
pub(super) fn check_size<'a>(
    values: impl ExactSizeIterator<Item = &'a Option<String>>,
) -> Result<(), String> {
    let (count, bytes) = (values.len(), values.flatten().map(String::len).sum::<usize>());
    if count > MAX_GIVEN || bytes > MAX_GIVEN_BYTES {
        return Err(format!(
            "a request gives a topic at most {MAX_GIVEN} configs with {MAX_GIVEN_BYTES} bytes of \
             values, not {count} with {bytes}"
        ));
    }
    Ok(())
}

fn unknown_resource(kind: i8) -> Refusal {
    let why = format!("only topics and brokers have configs here, not resources of type {kind}");
    Refusal(Code::INVALID_REQUEST, why)
}
