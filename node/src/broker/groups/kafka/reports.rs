//! Shows the groups of each protocol to the tools of the other.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures_util::future::try_join_all;
use stamplog_proto::peer::coordinator_call::Call;
use stamplog_proto::peer::{KafkaMember, KafkaPhase, StoredMember, TopicShape};
use stamplog_proto::v1::{
    AssignedPartition, AssignedTopic, Assignment, Error, GroupMember, KafkaMemberDetails,
};
use stamplog_storage::GroupId;
use tokio::task::coop::consume_budget;

use super::offsets::find;
use crate::broker::Broker;
use crate::machine::{
    Catalog, Classic, Denial, Group, consumer_protocol, coordinators, member_id, without_stream,
};

/// What Kafka's tools show as the assignor of a group of Stamplog's own protocol.
const NATIVE_PROTOCOL: &str = "stamplog";

/// A group in Kafka's terms.
pub(crate) struct Report {
    /// `None` if it is empty.
    pub(crate) phase: Option<KafkaPhase>,
    pub(crate) protocol_type: String,
    pub(crate) protocol: String,
    /// Each with its metadata, and without its protocols. A list leaves them out.
    pub(crate) members: Vec<(KafkaMember, Bytes)>,
}

impl Broker {
    /// Kafka's tools ask every node for what it leads, and merge the answers. So this waits until
    /// each coordinator has a primary: otherwise its part would be missing without a word.
    pub(in crate::broker) async fn own_coordinators(&self) -> Result<Vec<GroupId>, Error> {
        let located = coordinators().map(|each| self.ask(each, Call::Locate(true)));
        let primaries = try_join_all(located).await?.into_iter().map(|it| Some(it?.primary));
        let own = coordinators().zip(primaries).filter(|it| it.1 == Some(self.context.id().0));
        Ok(own.map(|(coordinator, _)| coordinator).collect())
    }

    /// The groups of the coordinators that this node leads.
    pub(crate) async fn kafka_groups(&self, stream: &str) -> Result<Vec<(String, Report)>, Error> {
        let (stream_id, mut reports) = (self.stream_id(stream).await?, Vec::new());
        for coordinator in self.own_coordinators().await? {
            let state = self.state(coordinator)?;
            let state = state.borrow();
            let own = state.groups().filter(|(key, _)| key.stream_id == stream_id && !key.lone);
            reports.extend(own.map(|(key, group)| (key.name.clone(), outline(group))));
        }
        Ok(reports)
    }

    pub(crate) async fn kafka_describe(
        &self,
        (stream, group): (&str, &str),
    ) -> Result<Option<Report>, Denial> {
        let seat = self.seat(stream, group).await?;
        self.confirmed(seat.coordinator).await?;
        let report = |group: &Group| {
            let native = group.members().map(|member| as_kafka(group, member));
            let kafka = group.classic().into_iter().flat_map(own_members);
            Report { members: native.chain(kafka).collect(), ..outline(group) }
        };
        Ok(self.peek(&seat, |group| group.map(report))?)
    }
}

fn outline(group: &Group) -> Report {
    let (phase, protocol) = match group.classic() {
        Some(it) if it.phase == KafkaPhase::Stable => (Some(it.phase), &*it.protocol),
        Some(it) => (Some(it.phase), ""),
        None if group.member_count() == 0 => (None, ""),
        None if group.revocations().next().is_none() => (Some(KafkaPhase::Stable), NATIVE_PROTOCOL),
        None => (Some(KafkaPhase::Syncing), NATIVE_PROTOCOL),
    };
    let protocol_type = group.protocol_type().unwrap_or(consumer_protocol::TYPE).to_owned();
    Report { phase, protocol_type, protocol: protocol.to_owned(), members: Vec::new() }
}

/// As in Kafka, only a stable group shows metadata and assignments.
fn own_members(classic: &Classic) -> impl Iterator<Item = (KafkaMember, Bytes)> {
    classic.members().map(|member| {
        let shown = KafkaMember { protocols: Vec::new(), ..member.clone() };
        match classic.phase {
            KafkaPhase::Stable => (shown, classic.metadata(member).unwrap_or_default()),
            _ => (KafkaMember { assignment: Bytes::new(), ..shown }, Bytes::new()),
        }
    })
}

fn as_kafka(group: &Group, member: &StoredMember) -> (KafkaMember, Bytes) {
    let owned = group.assignment(member.id).topics;
    let numbers = |topic: &AssignedTopic| topic.partitions.iter().map(|it| it.partition).collect();
    let owned: Vec<_> = owned.iter().map(|it| (without_stream(&it.topic), numbers(it))).collect();
    let topics: Vec<_> = member.topics.iter().map(|name| without_stream(name)).collect();
    let shown = KafkaMember {
        member_id: member_id(member.id),
        client_id: member.client_name.clone(),
        assignment: consumer_protocol::write_assignment(&owned),
        ..KafkaMember::default()
    };
    (shown, consumer_protocol::write_subscription(&topics))
}

/// A group's Kafka members in Stamplog's terms, in the order in which they joined, and the topics
/// that exist of those that they subscribe to. They may name millions, so this yields.
pub(in crate::broker::groups) async fn report_members(
    group: &Group,
    stream: &str,
    catalog: &Catalog,
) -> (Vec<GroupMember>, Vec<TopicShape>) {
    let mut members: Vec<_> = group.classic().into_iter().flat_map(Classic::members).collect();
    members.sort_by_key(|member| member.joined_at);
    let (mut reports, mut subscribed) = (Vec::new(), BTreeMap::new());
    for member in members {
        let mut topics = BTreeSet::new();
        for name in group.subscription(member).unwrap_or_default() {
            if let Some(topic) = find(catalog, stream, name).await {
                topics.insert(topic.name.clone());
                subscribed.insert(name, topic);
            }
        }
        let assigned = match group.has_consumers() {
            true => assigned(member, stream, catalog).await,
            false => Vec::new(),
        };
        let digits = member.member_id.rsplit('-').next().unwrap_or_default();
        reports.push(GroupMember {
            silent_ms: None,
            member_id: u64::from_str_radix(digits, 16).unwrap_or(member.joined_at),
            client_name: member.client_id.clone(),
            topics: topics.into_iter().collect(),
            assignment: Some(Assignment { checkpoint: None, version: 1, topics: assigned }),
            session_timeout_ms: member.session_timeout_ms,
            join_time_ms: member.join_time_ms,
            kafka: Some(KafkaMemberDetails {
                member_id: member.member_id.clone(),
                instance_id: member.instance_id.clone(),
                host: member.client_host.clone(),
            }),
        });
    }
    (reports, subscribed.into_values().collect())
}

/// The partitions that exist, of those that a consumer was assigned.
async fn assigned(member: &KafkaMember, stream: &str, catalog: &Catalog) -> Vec<AssignedTopic> {
    let mut topics = BTreeMap::new();
    for (name, numbers) in consumer_protocol::assignment(&member.assignment).unwrap_or_default() {
        let Some(shape) = find(catalog, stream, name).await else { continue };
        let mut existing = BTreeSet::new();
        for number in numbers {
            consume_budget().await;
            existing.extend((number < shape.partitions).then_some(number));
        }
        let each = |partition| AssignedPartition { partition, ..Default::default() };
        let partitions = existing.into_iter().map(each).collect();
        let TopicShape { name: topic, id: topic_id, .. } = shape;
        topics.insert(name, AssignedTopic { topic, topic_id, partitions, ..Default::default() });
    }
    topics.into_values().collect()
}
