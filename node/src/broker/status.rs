//! The state of a topic or of the cluster, judged from what every node says after the request.

use std::collections::BTreeMap;
use std::time::Duration;

use stamplog_proto::v1::{
    ClusterStatusResponse, DescribeTopicResponse, Error, Loss, NodeStatus, PartitionState,
};
use stamplog_storage::GroupId;
use stamplog_vsr::NodeId;
use tokio::time::{Instant, sleep};

use super::Broker;
use super::report::Reports;
use super::topics::{replica_ids, topic_to_wire};
use crate::peer::SILENCE;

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
            PartitionState {
                id: group.partition,
                replicas: replica_ids(&topic, group.partition),
                primary: primary.map(|(node, _)| node.0),
                view: primary.map(|(_, report)| report.view).or_else(|| views().max()).unwrap_or(0),
                start_offset: primary.map(|_| 0),
                end_offset: primary.map(|(_, report)| report.end_offset),
                gaps: primary.map(|(_, report)| report.gaps.clone()).unwrap_or_default(),
            }
        };
        let partitions = topic.groups().map(state).collect();
        Ok(DescribeTopicResponse { topic: Some(topic_to_wire(&topic)), partitions })
    }

    pub(crate) async fn cluster_status(&self) -> ClusterStatusResponse {
        let current = self.current_catalog(SILENCE).await;
        let catalog = current.clone().unwrap_or_else(|_| self.catalog());
        let reports = self.gather(None).await;

        let status = |(&node, report): (&NodeId, &Result<_, _>)| {
            let (up, address) = (report.is_ok(), self.client_address(node));
            (node, NodeStatus { id: node.0, up, address, replicas: 0, primaries: 0 })
        };
        let mut nodes: BTreeMap<_, _> = reports.nodes.iter().map(status).collect();
        let (mut problems, mut losses) = (node_problems(&reports), Vec::new());
        let mut judge = |group: GroupId, topic: String, replicas: &[NodeId]| {
            let found = group_problems(&reports, group, replicas);
            problems.extend(found.iter().map(|p| format!("{}: {p}", self.context.describe(group))));
            let gaps = reports.replicas(group).map(|(_, r)| &r.gaps).max_by_key(|gaps| gaps.len());
            let loss =
                |&gap| Loss { topic: topic.clone(), partition: group.partition, gap: Some(gap) };
            losses.extend(gaps.into_iter().flatten().map(loss));
        };
        judge(GroupId::METADATA, String::new(), &self.context.config.nodes());
        // A topic that was deleted while the nodes answered is nobody's problem.
        let later = self.catalog();
        for topic in catalog.topics().filter(|topic| !later.is_deleted(topic.id)) {
            for group in topic.groups() {
                let configuration = topic.configuration(group.partition);
                judge(group, topic.name.to_string(), configuration.nodes());
                let primary = reports.primary(group).map(|(node, _)| node);
                for &replica in configuration.nodes() {
                    nodes.entry(replica).and_modify(|node| {
                        node.replicas += 1;
                        node.primaries += u32::from(primary == Some(replica));
                    });
                }
            }
        }
        if let (Err(error), true) = (current, problems.is_empty()) {
            problems.push(error.message);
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

fn is_up(reports: &Reports, node: NodeId) -> bool {
    reports.nodes.get(&node).is_some_and(Result::is_ok)
}

fn node_problems(reports: &Reports) -> Vec<String> {
    let mut problems = Vec::new();
    for (node, report) in &reports.nodes {
        match report {
            Err(why) if why.is_empty() => problems.push(format!("node {node} is down")),
            Err(why) => problems.push(format!("node {node} is down: {why}")),
            Ok(report) => {
                problems.extend(report.problems.iter().map(|p| format!("node {node}: {p}")));
                let cut_off = report.unreachable.iter().filter(|&&n| is_up(reports, NodeId(n)));
                problems
                    .extend(cut_off.map(|other| format!("node {node} cannot reach node {other}")));
            }
        }
    }
    problems
}

/// What is wrong with a group, beyond its nodes that are down.
fn group_problems(reports: &Reports, group: GroupId, replicas: &[NodeId]) -> Vec<String> {
    let mut problems = Vec::new();
    let primary = reports.primary(group);
    if primary.is_none() {
        let obstacle = reports.replicas(group).map(|(_, r)| &r.obstacle).find(|o| !o.is_empty());
        problems.push(obstacle.map_or("no primary is confirmed".to_owned(), String::clone));
    }
    for &node in replicas.iter().filter(|&&node| is_up(reports, node)) {
        let behind = primary.is_some_and(|(_, report)| report.behind.contains(&node.0));
        match reports.replicas(group).find(|(replica, _)| *replica == node) {
            None => problems.push(format!("node {node} has not opened its replica")),
            Some((_, report)) if !report.problems.is_empty() => {
                problems.extend(report.problems.iter().map(|p| format!("on node {node}, {p}")));
            }
            Some(_) if behind => problems.push(format!("node {node} is catching up")),
            Some(_) => {}
        }
    }
    problems
}
