//! CreatePartitions.

use stamplog_proto::kafka::{
    Code, CreatePartitionsRequest, CreatePartitionsResponse, GrownTopic, Head, TopicToGrow,
};
use stamplog_proto::v1::AlterTopicRequest;

use crate::broker::Extras;
use crate::kafka::Session;
use crate::kafka::items::{distinct, each};
use crate::kafka::verdict::{Refusal, deadline, verdict};
use crate::machine::Topic;

impl Session {
    pub(in crate::kafka) async fn create_partitions(
        &self,
        _: &Head,
        request: CreatePartitionsRequest,
    ) -> CreatePartitionsResponse {
        let (deadline, is_rehearsal) = (deadline(request.timeout_ms), request.validate_only);
        let answer = |(wanted, is_repeated): (TopicToGrow, bool)| async move {
            let plan = |topic: &Topic| {
                let (partitions, assignment) = self.growth(topic, &wanted)?;
                let request =
                    AlterTopicRequest { partitions: Some(partitions), ..Default::default() };
                Ok(Some((request, Extras { assignment, is_rehearsal, ..Default::default() })))
            };
            let (error_code, error_message) = verdict(match is_repeated {
                true => Err(Refusal::repeated("topic")),
                false => self.revise(&wanted.name, deadline, Code::INVALID_PARTITIONS, plan).await,
            });
            GrownTopic { name: wanted.name, error_code, error_message }
        };
        let topics = each(distinct(request.topics, |topic| topic.name.clone()).await, answer).await;
        CreatePartitionsResponse { throttle_time_ms: 0, topics }
    }

    /// How many partitions it is to have, and the nodes of the new ones if they are given.
    fn growth(&self, topic: &Topic, wanted: &TopicToGrow) -> Result<(u32, Vec<Vec<u32>>), Refusal> {
        let (has, count) = (topic.partitions, wanted.count);
        let Some(count) = u32::try_from(count).ok().filter(|&count| count > has) else {
            let why =
                format!("{} already has {has} partitions; ask for more, not {count}", topic.name);
            return Err(Refusal(Code::INVALID_PARTITIONS, why));
        };
        let Some(given) = &wanted.assignments else { return Ok((count, Vec::new())) };
        if given.len() != (count - has) as usize {
            let why = format!("{} partitions are added, but {} assigned", count - has, given.len());
            return Err(Refusal(Code::INVALID_REPLICA_ASSIGNMENT, why));
        }
        Ok((count, self.assignment(given.iter().map(|it| &it.nodes), topic.replicas as usize)?))
    }
}
