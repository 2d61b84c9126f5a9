//! Takes out of an answer whatever its caller may not see.

use stamplog_proto::name::DEFAULT_STREAM;
use stamplog_proto::v1::{
    Checkpoint, DescribeGroupResponse, GroupSummary, Right, StoredPosition, Stream, Topic,
    TransactionSummary, User,
};

use super::Permit;
use crate::machine::Object;

impl Permit {
    pub(crate) fn sees(&self, object: Object) -> bool {
        self.allows(Right::Describe, object)
    }

    /// `name` is `STREAM/TOPIC`.
    fn sees_topic(&self, name: &str) -> bool {
        let (stream, topic) = name.split_once('/').unwrap_or((DEFAULT_STREAM, name));
        self.sees(Object::topic(stream, topic))
    }

    pub(in crate::broker) fn show_streams(&self, mut streams: Vec<Stream>) -> Vec<Stream> {
        streams.retain(|it| self.sees(Object::stream(&it.name)));
        streams
    }

    pub(in crate::broker) fn show_topics(&self, mut topics: Vec<Topic>) -> Vec<Topic> {
        topics.retain(|it| self.sees(Object::topic(&it.stream, &it.name)));
        topics
    }

    pub(in crate::broker) fn show_groups(
        &self,
        mut groups: Vec<GroupSummary>,
    ) -> Vec<GroupSummary> {
        groups.retain(|it| self.sees(Object::group(&it.stream, &it.name)));
        groups.iter_mut().for_each(|it| it.topics.retain(|topic| self.sees_topic(topic)));
        groups
    }

    pub(in crate::broker) fn show_group(
        &self,
        mut answer: DescribeGroupResponse,
    ) -> DescribeGroupResponse {
        answer.group = self.show_groups(Vec::from_iter(answer.group)).pop();
        answer.partitions.retain(|it| self.sees_topic(&it.topic));
        for member in &mut answer.members {
            member.topics.retain(|topic| self.sees_topic(topic));
            if let Some(assignment) = &mut member.assignment {
                assignment.topics.retain(|it| self.sees_topic(&it.topic));
            }
        }
        answer
    }

    pub(in crate::broker) fn show_positions(
        &self,
        mut positions: Vec<StoredPosition>,
    ) -> Vec<StoredPosition> {
        positions.retain(|it| self.sees_topic(&it.topic));
        positions
    }

    pub(in crate::broker) fn show_checkpoint(&self, checkpoint: Checkpoint) -> Checkpoint {
        Checkpoint { positions: self.show_positions(checkpoint.positions), ..checkpoint }
    }

    pub(in crate::broker) fn show_transactions(
        &self,
        stream: &str,
        mut transactions: Vec<TransactionSummary>,
    ) -> Vec<TransactionSummary> {
        transactions.retain(|it| self.sees(Object::transaction(stream, &it.name)));
        transactions
    }

    pub(in crate::broker) fn show_users(&self, mut users: Vec<User>) -> Vec<User> {
        if !self.allows(Right::Manage, Object::CLUSTER) {
            users.retain(|it| self.user().is_some_and(|own| own.id == it.id));
        }
        users
    }
}
