//! The state of a topic or of the cluster, judged from what every node says after the request.

mod problems;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use stamplog_proto::v1::{
    ClusterStatusResponse, DescribeTopicResponse, Error, Loss, NodeStatus, PartitionState,
};
use stamplog_storage::GroupId;
use stamplog_vsr::{Configuration, NodeId};
use tokio::time::{Instant, sleep};

use super::Broker;
use super::topics::replica_ids;
use crate::cluster::PeerState;
use crate::cluster::protocol::VERSIONS;
use crate::machine::{Catalog, PARTITIONS};
use crate::peer::SILENCE;
pub(super) use problems::why_unavailable;
use problems::{Tally, group_problems, node_problems};

const LISTED_PROBLEMS: usize = 50;
const POLL: Duration = Duration::from_millis(50);

impl Broker {
    pub(crate) async fn describe_topic(&self, name: &str) -> Result<DescribeTopicResponse, Error> {
        let topic = self.topic_last_named(name).await?;
        // An election, as right after a creation, is over in a moment, and worth waiting for.
        let deadline = Instant::now() + SILENCE;
        let reports = loop {
            let reports = self.gather(Some(topic.id)).await;
            if topic.groups().all(|g| reports.primary(g).is_some()) || Instant::now() >= deadline {
                break reports;
            }
            sleep(POLL).await;
        };
        let state = |group: GroupId| {
            let primary = reports.primary(group);
            let views = || reports.replicas(group).map(|(_, report)| report.view);
            let range = topic.range(group.partition).copied();
            if let end @ Some(_) = topic.removed_at(group.partition) {
                let (start_offset, stable_offset, end_offset, bytes) = (end, end, end, Some(0));
                let id = group.partition;
                return PartitionState {
                    id,
                    range,
                    start_offset,
                    stable_offset,
                    end_offset,
                    bytes,
                    ..Default::default()
                };
            }
            PartitionState {
                id: group.partition,
                range,
                rates: primary.and_then(|(_, report)| report.rates),
                tier: primary.and_then(|(_, report)| report.tier.clone()),
                replicas: replica_ids(&topic, group.partition),
                primary: primary.map(|(node, _)| node.0),
                view: primary.map(|(_, report)| report.view).or_else(|| views().max()).unwrap_or(0),
                start_offset: primary.map(|(_, report)| report.start_offset),
                stable_offset: primary.map(|(_, report)| report.stable_offset),
                bytes: primary.map(|(_, report)| report.bytes),
                end_offset: primary.map(|(_, report)| report.end_offset),
                gaps: primary.map(|(_, report)| report.gaps.clone()).unwrap_or_default(),
                unavailable_reason: why_unavailable(
                    &reports,
                    group,
                    &topic.configuration(group.partition),
                ),
            }
        };
        let partitions = topic.all_groups().map(state).collect();
        let scale_events = topic.layout.iter().flat_map(|layout| layout.events.clone()).collect();
        Ok(DescribeTopicResponse { topic: Some(topic.to_wire()), partitions, scale_events })
    }

    /// The metadata group, and the coordinators if there are any.
    pub(super) fn internal_groups(&self, catalog: &Catalog) -> Vec<(GroupId, Configuration)> {
        let metadata = (GroupId::METADATA, self.metadata_configuration(catalog));
        let coordinators = catalog.configurations().take_while(|(group, _)| group.is_internal());
        [metadata].into_iter().chain(coordinators).collect()
    }

    pub(crate) async fn cluster_status(&self) -> ClusterStatusResponse {
        let current = self.current_catalog(SILENCE).await;
        let catalog = current.clone().unwrap_or_else(|_| self.catalog());
        let reports = self.gather(None).await;

        let status = |(&node, report): (&NodeId, &Result<_, _>)| {
            let PeerState { release, protocol, .. } = self.context.liveness.get(node);
            let own = (env!("CARGO_PKG_VERSION").to_owned(), *VERSIONS.end());
            let (release, protocol) =
                if node == self.context.id() { own } else { (release, protocol) };
            let status = NodeStatus {
                id: node.0,
                up: report.is_ok(),
                address: self.client_address(node),
                rack: self.context.roster.rack(node),
                draining: catalog.members().draining.contains(&node),
                release,
                protocol,
                ..NodeStatus::default()
            };
            (node, status)
        };
        let mut nodes: BTreeMap<_, _> = reports.nodes.iter().map(status).collect();
        let (mut problems, mut losses) = (node_problems(&reports), Vec::new());
        let mut note_losses = |group: GroupId, topic: String| {
            let gaps = reports.replicas(group).map(|(_, r)| &r.gaps).max_by_key(|gaps| gaps.len());
            let loss =
                |&gap| Loss { topic: topic.clone(), partition: group.partition, gap: Some(gap) };
            losses.extend(gaps.into_iter().flatten().map(loss));
        };
        for (group, configuration) in self.internal_groups(&catalog) {
            note_losses(group, String::new());
            for problem in group_problems(&reports, group, &configuration) {
                problems.push(format!("{}: {problem}", self.context.describe(group)));
            }
        }
        // A topic that was deleted while the nodes answered is nobody's problem.
        let later = self.catalog();
        for topic in catalog.topics().filter(|topic| !later.is_deleted(topic.id)) {
            let mut tally = Tally::default();
            // Nor is a partition that was removed.
            let is_kept = |it: &GroupId| self.removed(*it).is_none();
            for group in topic.groups().filter(is_kept) {
                let configuration = topic.configuration(group.partition);
                note_losses(group, topic.name.to_string());
                tally.add(group.partition, group_problems(&reports, group, &configuration));
                let primary = reports.primary(group).map(|(node, _)| node);
                for &replica in configuration.nodes() {
                    nodes.entry(replica).and_modify(|node| {
                        node.replicas += 1;
                        node.primaries += u32::from(primary == Some(replica));
                    });
                }
            }
            problems.extend(tally.lines(&topic.name));
            if topic.layout.is_some()
                && topic.partitions + topic.settings.scaling.factor > *PARTITIONS.end()
            {
                problems.push(format!(
                    "{} has used up its partition numbers, and scales no more; move on to a new topic",
                    topic.name
                ));
            }
        }
        let draining = catalog.members().draining.iter();
        problems.extend(draining.map(|node| format!("node {node} is being decommissioned")));
        if let moves @ 1.. = self.count_moves(&catalog) {
            problems.push(format!(
                "replicas are moving, in {moves} of the logs; see `stamplog cluster moves`"
            ));
        }
        if let (Err(error), true) = (current, problems.is_empty()) {
            problems.push(error.message);
        }
        // Its password opens this call before any other, and a script that waits goes on to those.
        if problems.is_empty() && self.is_making_administrator.load(Relaxed) {
            problems.push("the administrator is being made".into());
        }
        if problems.len() > LISTED_PROBLEMS {
            let more = problems.split_off(LISTED_PROBLEMS).len();
            problems.push(format!("and {more} more"));
        }
        ClusterStatusResponse {
            healthy: problems.is_empty(),
            cluster_id: format!("{:032x}", self.context.roster.cluster_id().unwrap_or_default()),
            controller: reports.primary(GroupId::METADATA).map(|(node, _)| node.0),
            nodes: nodes.into_values().collect(),
            problems,
            losses,
        }
    }
}
