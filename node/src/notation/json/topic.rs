//! Streams and topics.

use serde_json::{Value, json};
use stamplog_client::{
    PartitionState, ScaleEvent, Scaling, TierState, Tiering, TopicDescription, TopicInfo,
};

pub(crate) fn stream(name: &str, id: u64) -> Value {
    json!({"name": name, "id": id})
}

pub(crate) fn topic(topic: &TopicInfo) -> Value {
    json!({
        "name": topic.name,
        "stream": topic.stream,
        "id": topic.id,
        "durability": topic.durability.to_string(),
        "replicas": topic.replicas,
        "segment_bytes": topic.segment_bytes,
        "retention_ms": topic.retention_time.map(|time| time.as_millis() as u64),
        "retention_bytes": topic.retention_bytes,
        "compact": topic.compact,
        "tombstone_ms": topic.tombstone_time.as_millis() as u64,
        "compaction_delay_ms": topic.compaction_delay.as_millis() as u64,
        "compaction_min_age_ms": topic.compaction_min_age.as_millis() as u64,
        "max_batch_bytes": topic.max_batch_bytes,
        "timestamps": if topic.log_append_time { "append" } else { "producer" },
        "partitions": topic.partitions,
        "scaling": topic.scaling.as_ref().map(policy),
        "tiering": topic.tiering.as_ref().map(tiering),
    })
}

pub(crate) fn topic_description(description: &TopicDescription) -> Value {
    let mut json = topic(&description.topic);
    json["partitions"] = description.partitions.iter().map(partition).collect();
    json["scale_events"] = description.scale_events.iter().map(scale_event).collect();
    json
}

fn partition(partition: &PartitionState) -> Value {
    let gaps = partition.gaps.iter();
    let gaps = gaps.map(|gap| json!({"start_offset": gap.start, "end_offset": gap.end}));
    json!({
        "id": partition.id,
        "primary": partition.primary,
        "view": partition.view,
        "replicas": partition.replicas,
        "start_offset": partition.start_offset,
        "end_offset": partition.end_offset,
        "stable_offset": partition.stable_offset,
        "bytes": partition.bytes,
        "gaps": gaps.collect::<Value>(),
        "unavailable_reason": partition.unavailable_reason,
        "range": partition.range.as_ref().map(|it| {
            json!({"low": it.hashes.start, "high": it.hashes.end, "phase": it.phase.to_string(), "sealed_at": it.sealed_at})
        }),
        "rates": partition.rates.map(|it| json!({"bytes_per_s": it.bytes_per_s, "records_per_s": it.records_per_s})),
        "tier": partition.tier.as_ref().map(tier_state),
    })
}

pub(crate) fn scale_event(event: &ScaleEvent) -> Value {
    json!({"time": event.time_ms, "parents": event.parents, "children": event.children, "cause": event.cause})
}

fn policy(scaling: &Scaling) -> Value {
    json!({
        "by": scaling.by.to_string(),
        "target": scaling.target,
        "factor": scaling.factor,
        "min_partitions": scaling.min_partitions,
        "max_partitions": scaling.max_partitions,
        "window_ms": scaling.window.as_millis() as u64,
    })
}

fn tiering(tiering: &Tiering) -> Value {
    json!({
        "local_retention_bytes": tiering.local_retention_bytes,
        "upload_delay_ms": tiering.upload_delay.as_millis() as u64,
    })
}

fn tier_state(state: &TierState) -> Value {
    json!({
        "local_offset": state.local_offset,
        "uploaded_offset": state.uploaded_offset,
        "uploaded_bytes": state.uploaded_bytes,
        "restoring": state.restoring,
        "problem": state.problem,
    })
}
