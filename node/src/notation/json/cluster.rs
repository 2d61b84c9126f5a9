//! The cluster's status.

use serde_json::{Value, json};
use stamplog_client::ClusterStatus;

pub(crate) fn cluster(status: &ClusterStatus) -> Value {
    let nodes = status.nodes.iter().map(|node| {
        json!({
            "id": node.id,
            "up": node.up,
            "address": node.address,
            "replicas": node.replicas,
            "primaries": node.primaries,
            "rack": node.rack,
            "draining": node.draining,
            "release": node.release,
            "protocol": node.protocol,
        })
    });
    let losses = status.losses.iter().map(|loss| {
        json!({
            "topic": loss.topic,
            "partition": loss.partition,
            "start_offset": loss.gap.start,
            "end_offset": loss.gap.end,
        })
    });
    json!({
        "healthy": status.healthy,
        "cluster_id": status.cluster_id,
        "controller": status.controller,
        "nodes": nodes.collect::<Value>(),
        "problems": status.problems,
        "losses": losses.collect::<Value>(),
    })
}
