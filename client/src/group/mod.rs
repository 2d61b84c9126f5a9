//! The administration of groups and lone consumers.

mod checkpoint;
mod report;

use stamplog_proto::name::{TopicName, check_stream, parse_group};
use stamplog_proto::v1;
use stamplog_proto::v1::seek_group_request::{Edge, Target};

pub use checkpoint::Checkpoint;
pub use report::{
    GroupDescription, GroupInfo, GroupKind, GroupMember, GroupState, KafkaGroup, KafkaMember,
    PartitionLag, StoredPosition,
};

use crate::call::Call;
use crate::{Client, Error, ErrorCode, Start};

/// Where [`Client::seek_group`] moves which stored positions: by default those of all the topics
/// that the group reads or has read.
#[derive(Clone, Debug)]
#[must_use]
pub struct Seek {
    to: Start,
    topic: Option<String>,
    partitions: Vec<u32>,
    pub(crate) only_if_new: bool,
}

impl Seek {
    /// Moves positions here. An offset outside a partition becomes its start or its end.
    pub fn to(to: Start) -> Self {
        Self { to, topic: None, partitions: Vec::new(), only_if_new: false }
    }

    /// Moves only those of this topic, which the group need not have read yet.
    pub fn topic(self, topic: impl Into<String>) -> Self {
        Self { topic: Some(topic.into()), ..self }
    }

    /// Moves only those of these partitions of the [`topic`](Self::topic).
    pub fn partitions(self, partitions: impl IntoIterator<Item = u32>) -> Self {
        Self { partitions: partitions.into_iter().collect(), ..self }
    }
}

impl Start {
    #[doc(hidden)]
    pub fn to_seek_target(self) -> Target {
        match self {
            Self::Beginning => Target::Edge(Edge::Start.into()),
            Self::End => Target::Edge(Edge::End.into()),
            Self::Offset(offset) => Target::Offset(offset),
            Self::Last(count) => Target::Last(count),
            Self::Time(time_ms) => Target::TimeMs(time_ms),
        }
    }
}

/// Groups and lone consumers.
///
/// A name is `STREAM/NAME`, or `NAME` in the connection's stream if it has no slash. A group and a
/// lone consumer of the same name are unrelated. Without a `kind`, a name means the group, or the
/// lone consumer if there is only that.
impl Client {
    /// The groups and lone consumers of the connection's stream, in the order of their names.
    pub async fn list_groups(&self) -> Result<Vec<GroupInfo>, Error> {
        self.list_groups_in(self.pool.url.stream()).await
    }

    /// Those of all streams, in the order of stream and name.
    pub async fn list_all_groups(&self) -> Result<Vec<GroupInfo>, Error> {
        let mut groups = Vec::new();
        for stream in self.list_streams().await? {
            match self.list_groups_in(&stream.name).await {
                // It has been deleted meanwhile.
                Err(error) if error.code() == Some(ErrorCode::UnknownStream) => {}
                found => groups.extend(found?),
            }
        }
        Ok(groups)
    }

    /// Those of one stream.
    pub async fn list_groups_in(&self, stream: &str) -> Result<Vec<GroupInfo>, Error> {
        check_stream(stream)?;
        let request = &v1::ListGroupsRequest { stream: stream.to_owned() };
        let response = Call::read("could not list the groups".into())
            .run_groups(
                &self.pool,
                |mut stub| async move { stub.list_groups(request.clone()).await },
            )
            .await?;
        response.groups.into_iter().map(|group| GroupInfo::from_answer(Some(group))).collect()
    }

    /// A group's members, and its stored position and lag in each partition.
    pub async fn describe_group(
        &self,
        name: &str,
        kind: Option<GroupKind>,
    ) -> Result<GroupDescription, Error> {
        let group = self.group_name(name, None)?;
        let call = Call::read(format!("could not describe {group}"));
        let request = &v1::DescribeGroupRequest { group, kind: GroupKind::to_request(kind) };
        let response =
            call.run_groups(&self.pool, |mut stub| async move {
                stub.describe_group(request.clone()).await
            })
            .await?;
        GroupDescription::from_answer(response)
    }

    /// Moves stored positions, all or none, and returns them. If the seek names a topic, a `NAME`
    /// without a stream is in that topic's, and is made if it is unknown.
    ///
    /// While a group has members, the error's code is `GroupInUse`. A lone consumer that is being
    /// read is moved all the same, and its reader is fenced.
    pub async fn seek_group(
        &self,
        name: &str,
        kind: Option<GroupKind>,
        seek: Seek,
    ) -> Result<Vec<StoredPosition>, Error> {
        let topic = seek.topic.as_deref().map(|topic| self.topic_name(topic)).transpose()?;
        let request = &v1::SeekGroupRequest {
            group: self.group_name(name, topic.as_ref())?,
            kind: GroupKind::to_request(kind),
            topic: topic.map(|topic| topic.to_string()).unwrap_or_default(),
            target: Some(seek.to.to_seek_target()),
            only_if_new: seek.only_if_new,
            partitions: seek.partitions,
            request_id: self.request_id(),
        };
        let response = Call::write(format!("could not move the positions of {}", request.group))
            .run_groups(
                &self.pool,
                |mut stub| async move { stub.seek_group(request.clone()).await },
            )
            .await?;
        Ok(response.positions.into_iter().map(StoredPosition::from_answer).collect())
    }

    /// Forgets a group or a lone consumer, with its positions. While a group has members, the
    /// error's code is `GroupInUse`.
    pub async fn delete_group(&self, name: &str, kind: Option<GroupKind>) -> Result<(), Error> {
        let request = &v1::DeleteGroupRequest {
            group: self.group_name(name, None)?,
            kind: GroupKind::to_request(kind),
            request_id: self.request_id(),
        };
        Call::write(format!("could not delete {}", request.group))
            .run_groups(
                &self.pool,
                |mut stub| async move { stub.delete_group(request.clone()).await },
            )
            .await?;
        Ok(())
    }

    /// `STREAM/NAME`. A group reads only the topics of its own stream, so a topic tells which.
    pub(crate) fn group_name(
        &self,
        name: &str,
        topic: Option<&TopicName>,
    ) -> Result<String, Error> {
        let (stream, name) =
            parse_group(name, topic.map_or(self.pool.url.stream(), TopicName::stream))?;
        Ok(format!("{stream}/{name}"))
    }
}
