//! What the cluster says about its health.

use std::ops::Range;

use stamplog_proto::v1;

/// The health of a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterStatus {
    /// All nodes are up, and every replica is trusted and caught up.
    pub healthy: bool,
    /// Chosen when the cluster was founded, and empty until then.
    pub cluster_id: String,
    /// The primary of the metadata group.
    pub controller: Option<u32>,
    /// All nodes, up or not.
    pub nodes: Vec<NodeStatus>,
    /// Why the cluster is not healthy.
    pub problems: Vec<String>,
    /// Gaps in the logs. They stay listed, but do not make the cluster unhealthy.
    pub losses: Vec<Loss>,
}

/// One node of a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Its id.
    pub id: u32,
    /// Whether it answers.
    pub up: bool,
    /// `HOST:PORT` for clients. Empty if it has not been heard from.
    pub address: String,
    /// How many partitions have a replica on it.
    pub replicas: u32,
    /// How many of those it leads.
    pub primaries: u32,
    /// Empty if none is set.
    pub rack: String,
    /// Whether it is being decommissioned.
    pub draining: bool,
    /// The version of its program. Empty if it has not been heard from.
    pub release: String,
    /// The latest version of the peer protocol that it speaks, or 0 likewise.
    pub protocol: u32,
}

/// A place where acknowledged records may have been lost.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loss {
    /// `STREAM/TOPIC`. Empty for the cluster's own metadata.
    pub topic: String,
    /// The partition.
    pub partition: u32,
    /// The offsets that were skipped.
    pub gap: Range<u64>,
}

impl ClusterStatus {
    #[doc(hidden)]
    pub fn from_answer(answer: v1::ClusterStatusResponse) -> Self {
        let nodes = answer.nodes.into_iter().map(|node| {
            let v1::NodeStatus { id, up, address, replicas, primaries, .. } = node;
            let v1::NodeStatus { rack, draining, release, protocol, .. } = node;
            NodeStatus { id, up, address, replicas, primaries, rack, draining, release, protocol }
        });
        let losses = answer.losses.into_iter().map(|v1::Loss { topic, partition, gap }| {
            let gap = gap.unwrap_or_default();
            Loss { topic, partition, gap: gap.start_offset..gap.end_offset }
        });
        Self {
            healthy: answer.healthy,
            cluster_id: answer.cluster_id,
            controller: answer.controller,
            nodes: nodes.collect(),
            problems: answer.problems,
            losses: losses.collect(),
        }
    }
}
