//! Listing, describing and deleting groups and lone consumers.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use stamplog_proto::name::DEFAULT_STREAM;
use stamplog_proto::peer::coordinator_call::Call;
use stamplog_proto::peer::group_command::Action;
use stamplog_proto::peer::{
    CoordinatorAnswer, DeleteAction, StoredGroup, StoredMember, TopicShape,
};
use stamplog_proto::v1::{
    DeleteGroupRequest, DescribeGroupRequest, DescribeGroupResponse, Error, ErrorCode,
    GetPositionsRequest, GroupMember, GroupSummary, PartitionLag, PartitionState, StoredPosition,
};
use tokio::task::coop::consume_budget;

use super::Named;
use super::kafka::report_members;
use super::lag::{lag, missed};
use crate::broker::{Broker, Permit};
use crate::machine::{Catalog, Group, Key, coordinator_of, coordinators};

impl Broker {
    pub(crate) async fn list_groups(
        &self,
        permit: &Permit,
        stream: &str,
    ) -> Result<Vec<GroupSummary>, Error> {
        let stream = if stream.is_empty() { DEFAULT_STREAM } else { stream };
        Catalog::check_stream_name(stream)?;
        let id = self.confirmed_catalog().await?.stream(stream)?.id;
        let answers =
            try_join_all(coordinators().map(|each| self.ask(each, Call::List(id)))).await?;
        let groups = answers.into_iter().flatten().flat_map(|answer| answer.groups);
        let mut groups: Vec<_> =
            groups.map(|group| GroupSummary { stream: stream.to_owned(), ..group }).collect();
        groups.sort_by(|a, b| (&a.name, a.kind).cmp(&(&b.name, b.kind)));
        Ok(permit.show_groups(groups))
    }

    pub(crate) async fn positions(
        &self,
        permit: &Permit,
        request: GetPositionsRequest,
    ) -> Result<Vec<StoredPosition>, Error> {
        let named = self.group_named(&request.group, request.kind).await?;
        let only = (!request.topic.is_empty()).then(|| named.topic(&request.topic)).transpose()?;
        let Some((_, group)) = self.read_group(&named).await? else { return Ok(Vec::new()) };
        let topics = named.topics_of(&group).filter(|t| only.is_none_or(|only| only.id == t.id));
        Ok(permit.show_positions(topics.flat_map(|topic| positions_in(&group, topic)).collect()))
    }

    pub(crate) async fn describe_group(
        &self,
        permit: &Permit,
        request: DescribeGroupRequest,
    ) -> Result<DescribeGroupResponse, Error> {
        let named = self.group_named(&request.group, request.kind).await?;
        let answer = self.ask_group(&named).await?;
        let (key, group) = unpack(answer.group)?.ok_or_else(|| named.unknown())?;
        let silences: BTreeMap<_, _> =
            answer.silences.iter().map(|it| (it.member, it.ms)).collect();
        let mut members: Vec<_> = group.members().collect();
        members.sort_by_key(|member| member.joined_at);
        let member = |member: &StoredMember| GroupMember {
            member_id: member.id,
            client_name: member.client_name.clone(),
            topics: member.topics.clone(),
            assignment: Some(group.assignment(member.id)),
            session_timeout_ms: member.session_timeout_ms,
            join_time_ms: member.join_time_ms,
            kafka: None,
            silent_ms: silences.get(&member.id).copied(),
        };
        let mut members: Vec<_> = members.into_iter().map(member).collect();
        let (kafka, subscribed) = report_members(&group, &named.stream, &named.catalog).await;
        members.extend(kafka);
        let mut owners = BTreeMap::new();
        for member in &members {
            for topic in member.assignment.iter().flat_map(|assignment| &assignment.topics) {
                let owned = topic.partitions.iter().map(|each| (topic.topic_id, each.partition));
                owners.extend(owned.map(|partition| (partition, member.member_id)));
                consume_budget().await;
            }
        }

        let topics = subscribed.iter().chain(named.topics_of(&group));
        let topics: BTreeMap<_, _> = topics.map(|topic| (&topic.name, topic)).collect();
        // The ends are read after the positions, so none lies before its position.
        let states =
            try_join_all(topics.values().map(|topic| self.partition_states(topic))).await?;

        let (mut names, mut partitions) = (Vec::new(), Vec::new());
        for (topic, states) in topics.into_values().zip(states) {
            let Some(states) = states else { continue };
            names.push(topic.name.clone());
            for state in states.iter().filter(|state| group.covers(topic, state.id)) {
                let stored = group.position((topic.id, state.id));
                let committed = stored.map(|stored| stored.offset);
                partitions.push(PartitionLag {
                    topic: topic.name.clone(),
                    partition: state.id,
                    committed,
                    commit_time_ms: stored.map(|stored| stored.commit_time_ms),
                    start_offset: state.start_offset,
                    end_offset: state.end_offset,
                    lag: lag(state, committed),
                    missed: missed(state, committed),
                    member_id: owners.get(&(topic.id, state.id)).copied(),
                });
            }
        }
        Ok(permit.show_group(DescribeGroupResponse {
            group: Some(GroupSummary {
                stream: named.stream,
                topics: names,
                ..group.summary(&key)
            }),
            members,
            partitions,
        }))
    }

    pub(crate) async fn delete_group(&self, request: DeleteGroupRequest) -> Result<(), Error> {
        let named = self.group_named(&request.group, request.kind).await?;
        if named.catalog.coordinators().is_none() {
            return Err(named.unknown());
        }
        let id = self.request_id(request.request_id);
        self.command(named.key, id, Action::Delete(DeleteAction {})).await.map(drop)
    }

    pub(super) async fn read_group(&self, named: &Named) -> Result<Option<(Key, Group)>, Error> {
        unpack(self.ask_group(named).await?.group)
    }

    async fn ask_group(&self, named: &Named) -> Result<CoordinatorAnswer, Error> {
        let answer = self.ask(coordinator_of(&named.key), Call::Read(named.key.clone())).await?;
        Ok(answer.unwrap_or_default())
    }

    /// `None` if the topic has been deleted.
    pub(super) async fn partition_states(
        &self,
        topic: &TopicShape,
    ) -> Result<Option<Vec<PartitionState>>, Error> {
        match self.describe_topic(&topic.name).await {
            Ok(found) => Ok(found.topic.filter(|it| it.id == topic.id).map(|_| found.partitions)),
            Err(error) if error.code() == ErrorCode::UnknownTopic => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl Named {
    /// Leaves out deleted topics, which the coordinator drops only a moment later.
    pub(super) fn topics_of<'a>(&self, group: &'a Group) -> impl Iterator<Item = &'a TopicShape> {
        group.topics().filter(|topic| !self.catalog.is_deleted(topic.id))
    }
}

pub(super) fn unpack(stored: Option<StoredGroup>) -> Result<Option<(Key, Group)>, Error> {
    stored.map(Group::from_stored).transpose().map_err(|why| {
        Error::new(ErrorCode::Damaged, format!("the coordinator's answer is malformed: {why}"))
    })
}

pub(super) fn positions_in(
    group: &Group,
    topic: &TopicShape,
) -> impl Iterator<Item = StoredPosition> {
    group.positions_in(topic.id).map(|stored| StoredPosition {
        topic: topic.name.clone(),
        topic_id: topic.id,
        partition: stored.partition,
        position: stored.offset,
        commit_time_ms: stored.commit_time_ms,
    })
}
