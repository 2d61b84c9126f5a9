//! What the cluster says about groups and lone consumers.

use std::fmt;
use std::time::Duration;

use stamplog_proto::v1;

use crate::{Error, ErrorKind};

/// What a name with stored positions stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupKind {
    /// A group, whose members share the partitions.
    Group,
    /// A lone consumer, which has no members.
    LoneConsumer,
}

impl GroupKind {
    pub(super) fn to_request(kind: Option<Self>) -> i32 {
        i32::from(match kind {
            None => v1::GroupKind::Unspecified,
            Some(Self::Group) => v1::GroupKind::Group,
            Some(Self::LoneConsumer) => v1::GroupKind::LoneConsumer,
        })
    }
}

impl fmt::Display for GroupKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Group => "group",
            Self::LoneConsumer => "consumer",
        })
    }
}

/// What a group is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupState {
    /// It has no members. A lone consumer never has.
    Empty,
    /// Each partition is with the member that is to keep it.
    Stable,
    /// A member has yet to release a partition, while the others are being read. Or Kafka members
    /// are forming a new generation.
    Rebalancing,
}

impl fmt::Display for GroupState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Empty => "empty",
            Self::Stable => "stable",
            Self::Rebalancing => "rebalancing",
        })
    }
}

/// A group or a lone consumer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    /// The stream that it is in.
    pub stream: String,
    /// Its name within the stream.
    pub name: String,
    /// Which of the two it is.
    pub kind: GroupKind,
    /// What it is doing.
    pub state: GroupState,
    /// How many members it has.
    pub members: u32,
    /// Each `STREAM/TOPIC` that it reads, read last, or has positions in.
    pub topics: Vec<String>,
    /// Present if its members are Kafka clients, or its last ones were, or a Kafka commit made it.
    pub kafka: Option<KafkaGroup>,
}

/// What only a group of Kafka clients has.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KafkaGroup {
    /// Such as `consumer` or `connect`. Empty if it has only had commits.
    pub protocol_type: String,
    /// The assignor that the members have agreed on. Empty if there is none.
    pub protocol: String,
    /// Rises with each rebalance.
    pub generation: i32,
}

impl GroupInfo {
    #[doc(hidden)]
    pub fn from_answer(group: Option<v1::GroupSummary>) -> Result<Self, Error> {
        let malformed = |flaw| Error::new(ErrorKind::Damaged, format!("the node's answer {flaw}"));
        let group = group.ok_or_else(|| malformed("lacks the group"))?;
        let kind = match group.kind() {
            v1::GroupKind::Group => GroupKind::Group,
            v1::GroupKind::LoneConsumer => GroupKind::LoneConsumer,
            v1::GroupKind::Unspecified => return Err(malformed("has an unknown kind of group")),
        };
        let state = match group.state() {
            v1::GroupState::Empty => GroupState::Empty,
            v1::GroupState::Stable => GroupState::Stable,
            v1::GroupState::Rebalancing => GroupState::Rebalancing,
            v1::GroupState::Unspecified => return Err(malformed("has an unknown state of group")),
        };
        let v1::GroupSummary { stream, name, members, topics, kafka, .. } = group;
        let kafka = kafka.map(|v1::KafkaGroupDetails { protocol_type, protocol, generation }| {
            KafkaGroup { protocol_type, protocol, generation }
        });
        Ok(Self { stream, name, kind, state, members, topics, kafka })
    }
}

/// A group or a lone consumer, with its members and how far it has read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupDescription {
    /// Its name and state.
    pub group: GroupInfo,
    /// In the order in which they joined.
    pub members: Vec<GroupMember>,
    /// In the order of topic and partition.
    pub partitions: Vec<PartitionLag>,
}

impl GroupDescription {
    #[doc(hidden)]
    pub fn from_answer(answer: v1::DescribeGroupResponse) -> Result<Self, Error> {
        let members = answer.members.into_iter().map(|member| GroupMember {
            id: member.member_id,
            name: member.client_name,
            topics: member.topics,
            session_timeout: Duration::from_millis(member.session_timeout_ms.into()),
            join_time_ms: member.join_time_ms,
            kafka: member.kafka.map(|v1::KafkaMemberDetails { member_id, instance_id, host }| {
                KafkaMember { member_id, instance_id, host }
            }),
        });
        let partitions = answer.partitions.into_iter().map(|lag| PartitionLag {
            topic: lag.topic,
            partition: lag.partition,
            committed: lag.committed,
            commit_time_ms: lag.commit_time_ms,
            start_offset: lag.start_offset,
            end_offset: lag.end_offset,
            lag: lag.lag,
            missed: lag.missed,
            member: lag.member_id,
        });
        let group = GroupInfo::from_answer(answer.group)?;
        Ok(Self { group, members: members.collect(), partitions: partitions.collect() })
    }
}

/// A member of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupMember {
    /// Names this membership. A consumer that joins again has a new one.
    pub id: u64,
    /// Its [`member_name`](crate::ConsumerOptions::member_name), or a Kafka client's id.
    pub name: String,
    /// Each `STREAM/TOPIC` that it subscribes to.
    pub topics: Vec<String>,
    /// It is removed after this long without a heartbeat.
    pub session_timeout: Duration,
    /// When it joined, in milliseconds since 1970.
    pub join_time_ms: i64,
    /// Present for a Kafka client. Its topics and partitions are known only under the protocol type
    /// `consumer`.
    pub kafka: Option<KafkaMember>,
}

/// What only a Kafka client has, as a member.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KafkaMember {
    /// As Kafka's tools show it. It ends in the [`id`](GroupMember::id), as 16 hex digits.
    pub member_id: String,
    /// A static member's `group.instance.id`.
    pub instance_id: Option<String>,
    /// Where it joined from.
    pub host: String,
}

/// How far a partition has been read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionLag {
    /// `STREAM/TOPIC`.
    pub topic: String,
    /// Its number.
    pub partition: u32,
    /// The stored position, if there is one: the offset to read next.
    pub committed: Option<u64>,
    /// When that was stored, in milliseconds since 1970.
    pub commit_time_ms: Option<i64>,
    /// Its first offset. Absent, like `end_offset`, `lag` and `missed`, while it has no primary.
    pub start_offset: Option<u64>,
    /// The offset that its next record will get.
    pub end_offset: Option<u64>,
    /// The offsets that are left to read. Gaps do not count, but records that compaction has
    /// removed do.
    pub lag: Option<u64>,
    /// The offsets that retention or a truncation removed before they were read. While there are
    /// any, a consumer fails here unless it may [`reset`](crate::ConsumerOptions::reset).
    pub missed: Option<u64>,
    /// The [`id`](GroupMember::id) of the member that owns it.
    pub member: Option<u64>,
}

/// The offset that a group or a lone consumer reads next in a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredPosition {
    /// `STREAM/TOPIC`.
    pub topic: String,
    /// The partition.
    pub partition: u32,
    /// The offset.
    pub offset: u64,
}

impl StoredPosition {
    #[doc(hidden)]
    pub fn from_answer(answer: v1::StoredPosition) -> Self {
        Self { topic: answer.topic, partition: answer.partition, offset: answer.position }
    }
}
