//! What a node says of its replicas: their sizes, and which are moving.

use std::collections::{BTreeMap, BTreeSet};
use std::path;

use stamplog_proto::kafka::{
    Code, DescribeLogDirsRequest, DescribeLogDirsResponse, Head, ListPartitionReassignmentsRequest,
    ListPartitionReassignmentsResponse, LogDir, LogDirPartition, LogDirTopic, NamedPartitions,
    ReassignedPartition, ReassignedTopic,
};
use stamplog_proto::v1::Right;
use stamplog_storage::GroupId;
use stamplog_vsr::{Configuration, Seat};
use tokio::task::coop::consume_budget;

use crate::kafka::Session;
use crate::kafka::items::each;

impl Session {
    /// Leaves out the partitions that have no replica here, as Kafka does.
    pub(in crate::kafka) async fn describe_log_dirs(
        &self,
        _: &Head,
        request: DescribeLogDirsRequest,
    ) -> DescribeLogDirsResponse {
        if self.check_cluster(Right::Describe).is_err() {
            let error_code = Code::CLUSTER_AUTHORIZATION_FAILED;
            return DescribeLogDirsResponse { error_code, ..Default::default() };
        }
        let (names, mut wanted) = (self.names().await, BTreeSet::new());
        for NamedPartitions { name, partitions } in request.topics.iter().flatten() {
            consume_budget().await;
            let Ok(topic) = names.last_named(name) else { continue };
            for &index in partitions {
                consume_budget().await;
                wanted.insert(GroupId { topic: topic.id, partition: index as u32 });
            }
        }
        let named = |group: GroupId| {
            let name = &names.catalog.with_id(group.topic).ok()?.name;
            let is_wanted = request.topics.is_none() || wanted.contains(&group);
            (is_wanted && name.stream() == self.stream).then(|| (group, name.topic().to_owned()))
        };
        let groups: Vec<_> = self.broker.shards().groups().into_iter().filter_map(named).collect();
        let measure = |(group, name): (GroupId, String)| async move {
            let (index, bytes) = (group.partition as i32, self.broker.size_of(group).await? as i64);
            Some((name, LogDirPartition { index, bytes, ..Default::default() }))
        };
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        for (name, partition) in each(groups, measure).await.into_iter().flatten() {
            topics.entry(name).or_default().push(partition);
        }
        let dir = LogDir {
            path: self.log_dir(),
            topics: topics
                .into_iter()
                .map(|(name, partitions)| LogDirTopic { name, partitions })
                .collect(),
            usable_bytes: self.broker.free_bytes().and_then(|it| it.try_into().ok()).unwrap_or(-1),
            ..Default::default()
        };
        DescribeLogDirsResponse { dirs: vec![dir], ..Default::default() }
    }

    pub(in crate::kafka) fn log_dir(&self) -> String {
        let dir = &self.broker.config().data_dir;
        path::absolute(dir).as_ref().unwrap_or(dir).display().to_string()
    }

    /// Only the moves that have begun.
    pub(in crate::kafka) async fn list_partition_reassignments(
        &self,
        _: &Head,
        request: ListPartitionReassignmentsRequest,
    ) -> ListPartitionReassignmentsResponse {
        if let Err(error) = self.check_cluster(Right::Describe) {
            let (error_code, error_message) =
                (Code::CLUSTER_AUTHORIZATION_FAILED, Some(error.message));
            return ListPartitionReassignmentsResponse {
                error_code,
                error_message,
                ..Default::default()
            };
        }
        let mut wanted = BTreeSet::new();
        for NamedPartitions { name, partitions } in request.topics.iter().flatten() {
            consume_budget().await;
            wanted.extend(partitions.iter().map(|&index| (name.as_str(), index)));
        }
        let is_wanted =
            |name: &str, index| request.topics.is_none() || wanted.contains(&(name, index));
        let (catalog, mut topics) = (self.broker.catalog(), Vec::new());
        for topic in catalog.topics().filter(|topic| topic.name.stream() == self.stream) {
            let name = topic.name.topic();
            let moving = topic
                .moved_groups()
                .filter(|(group, it)| it.is_moving() && is_wanted(name, group.partition as i32));
            let partitions: Vec<_> =
                moving.map(|(group, it)| reassigned(group.partition, it)).collect();
            topics.extend(
                (!partitions.is_empty()).then(|| ReassignedTopic { name: name.into(), partitions }),
            );
        }
        ListPartitionReassignmentsResponse { topics, ..Default::default() }
    }
}

fn reassigned(partition: u32, configuration: &Configuration) -> ReassignedPartition {
    let seated = |seat| configuration.seated(seat).map(|node| node.0 as i32).collect();
    ReassignedPartition {
        index: partition as i32,
        replicas: configuration.nodes().iter().map(|node| node.0 as i32).collect(),
        adding: seated(Seat::Joining),
        removing: seated(Seat::Leaving),
    }
}
