//! DeleteTopics and DeleteRecords.

use stamplog_proto::kafka::{
    Code, DeleteRecordsRequest, DeleteRecordsResponse, DeleteTopicsRequest, DeleteTopicsResponse,
    DeletedTopic, Head, PartitionToTruncate, TopicToDelete, TruncatedPartition, TruncatedTopic,
};
use stamplog_proto::v1::{Error, ErrorCode, Right, TruncateRequest};
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, timeout_at};

use crate::broker::persist;
use crate::kafka::items::{distinct, each};
use crate::kafka::names::Found;
use crate::kafka::verdict::{Refusal, deadline, verdict};
use crate::kafka::{Session, errors};

/// As an offset: all that is committed.
const END: i64 = -1;

impl Session {
    pub(in crate::kafka) async fn delete_topics(
        &self,
        _: &Head,
        request: DeleteTopicsRequest,
    ) -> DeleteTopicsResponse {
        let DeleteTopicsRequest { mut topics, names, timeout_ms } = request;
        topics.extend(names.into_iter().map(|name| TopicToDelete { name: Some(name), id: 0 }));
        let deadline = deadline(timeout_ms);
        let answer = |(mut topic, is_repeated): (TopicToDelete, bool)| async move {
            let (error_code, error_message) = verdict(match is_repeated {
                true => Err(Refusal::repeated("topic")),
                false => self.delete_topic(&mut topic, deadline).await,
            });
            DeletedTopic { name: topic.name, id: topic.id, error_code, error_message }
        };
        let topics =
            each(distinct(topics, |topic| (topic.name.clone(), topic.id)).await, answer).await;
        DeleteTopicsResponse { throttle_time_ms: 0, topics }
    }

    /// Fills in the name or the id, whichever was not given.
    async fn delete_topic(
        &self,
        wanted: &mut TopicToDelete,
        deadline: Instant,
    ) -> Result<(), Refusal> {
        let unknown = match (&wanted.name, wanted.id) {
            (Some(_), 0) => Code::UNKNOWN_TOPIC_OR_PARTITION,
            (None, 1..) => Code::UNKNOWN_TOPIC_ID,
            _ => return Err(Refusal(Code::INVALID_REQUEST, "give either a name or an id".into())),
        };
        let refuse = |error: Error| match error.code() {
            ErrorCode::UnknownTopic | ErrorCode::InvalidArgument => Refusal(unknown, error.message),
            _ => error.into(),
        };
        let find = || async {
            let names = self.names().await;
            let no_id = || Error::new(ErrorCode::UnknownTopic, "there is no topic with this id");
            match (names.doubt(), &wanted.name) {
                (Some(doubt), _) => Err(doubt.clone()),
                (None, Some(name)) => names.topic(Right::Manage, name).cloned(),
                (None, None) => names.with_uuid(wanted.id).cloned().ok_or_else(no_id),
            }
        };
        let topic = persist(deadline, find).await.map_err(refuse)?;
        (wanted.name, wanted.id) = (Some(topic.name.topic().into()), self.topic_uuid(&topic));
        self.check_topic(Right::Manage, topic.name.topic())?;
        let request_id = self.broker.new_request_id();
        let delete = || self.broker.delete_exactly(&topic, request_id);
        persist(deadline, delete).await.map_err(refuse)
    }

    pub(in crate::kafka) async fn delete_records(
        &self,
        _: &Head,
        request: DeleteRecordsRequest,
    ) -> DeleteRecordsResponse {
        let (deadline, names) = (deadline(request.timeout_ms), &self.names().await);
        let mut response = DeleteRecordsResponse::default();
        for topic in request.topics {
            consume_budget().await;
            let found = &names.find(Right::Manage, &topic.name);
            let only_compacts = names
                .topic(Right::Manage, &topic.name)
                .is_ok_and(|it| self.configs_of(it).only_compacts());
            let answer = |wanted: PartitionToTruncate| async move {
                let start =
                    timeout_at(deadline, self.truncate(found, only_compacts, &wanted)).await;
                let (low_watermark, error_code) = match start {
                    Ok(Ok(start)) => (start as i64, Code::NONE),
                    Ok(Err(code)) => (-1, code),
                    Err(_) => (-1, Code::REQUEST_TIMED_OUT),
                };
                TruncatedPartition { index: wanted.index, low_watermark, error_code }
            };
            let partitions = each(topic.partitions, answer).await;
            response.topics.push(TruncatedTopic { name: topic.name, partitions });
        }
        response
    }

    async fn truncate(
        &self,
        topic: &Found<'_>,
        only_compacts: bool,
        wanted: &PartitionToTruncate,
    ) -> Result<u64, Code> {
        let code = |error| errors::code(&error);
        let (group, _) = self.led(topic, wanted.index, -1)?;
        if only_compacts {
            return Err(Code::POLICY_VIOLATION);
        }
        let (topic_id, partition) = (group.topic, group.partition);
        let offset = match wanted.offset {
            END => self.broker.extent(group).await.map_err(code)?.commit.end_offset.0,
            offset => offset.try_into().map_err(|_| Code::OFFSET_OUT_OF_RANGE)?,
        };
        self.broker.truncate(TruncateRequest { topic_id, partition, offset }).await.map_err(code)
    }
}
