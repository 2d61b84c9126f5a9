//! What a node says of its replicas: their sizes, and that none is being moved.

use std::collections::{BTreeMap, BTreeSet};
use std::path;

use stamplog_proto::kafka::{
    DescribeLogDirsRequest, DescribeLogDirsResponse, Head, ListPartitionReassignmentsRequest,
    ListPartitionReassignmentsResponse, LogDir, LogDirPartition, LogDirTopic,
};
use stamplog_storage::GroupId;

use super::each;
use crate::kafka::Session;

impl Session {
    /// Leaves out the partitions that have no replica here, as Kafka does.
    pub(in crate::kafka) async fn describe_log_dirs(
        &self,
        _: &Head,
        request: DescribeLogDirsRequest,
    ) -> DescribeLogDirsResponse {
        let catalog = self.names().await.catalog;
        let wanted: Option<BTreeSet<_>> = request.topics.as_ref().map(|topics| {
            let all = topics.iter().flat_map(|it| it.partitions.iter().map(|&at| (&*it.name, at)));
            all.collect()
        });
        let named = |group: GroupId| {
            let name = &catalog.with_id(group.topic).ok()?.name;
            let key = (name.topic(), group.partition as i32);
            let is_wanted = wanted.as_ref().is_none_or(|wanted| wanted.contains(&key));
            (is_wanted && name.stream() == self.stream).then(|| (group, key.0.to_owned()))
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

    /// Replicas never move.
    pub(in crate::kafka) async fn list_partition_reassignments(
        &self,
        _: &Head,
        _: ListPartitionReassignmentsRequest,
    ) -> ListPartitionReassignmentsResponse {
        ListPartitionReassignmentsResponse::default()
    }
}
