//! OffsetCommit, TxnOffsetCommit, OffsetFetch and OffsetDelete.

use std::collections::BTreeMap;
use std::mem;

use stamplog_proto::kafka::{
    Code, CommitPartition, CommittedGroup, CommittedPartition, CommittedTopic, Head,
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse,
    OffsetFetchGroup, OffsetFetchRequest, OffsetFetchResponse, OffsetPartitionResult, OffsetTopic,
    OffsetTopicResult, TxnCommitPartition, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};
use stamplog_proto::peer::{KafkaCaller, KafkaOffset, ProducerEpoch};
use stamplog_proto::v1::Right;
use tokio::task::coop::consume_budget;

use super::{code, code_of};
use crate::broker::kafka_groups::{Position, Wanted};
use crate::kafka::Session;
use crate::machine::Denial;

impl Session {
    pub(in crate::kafka) async fn offset_commit(
        &self,
        _: &Head,
        request: OffsetCommitRequest,
    ) -> OffsetCommitResponse {
        let OffsetCommitRequest { group_id, member_id, instance_id, generation, .. } = request;
        let mut offsets = Wanted::new();
        for topic in request.topics {
            let each = |CommitPartition { index, offset, leader_epoch, metadata }| {
                (index, to_store(offset, leader_epoch, metadata))
            };
            add(&mut offsets, topic.name, topic.partitions.into_iter().map(each)).await;
        }
        let caller = KafkaCaller { member_id, instance_id, generation };
        let topics = self.commit(&group_id, (caller, None), offsets).await;
        OffsetCommitResponse { throttle_time_ms: 0, topics }
    }

    pub(in crate::kafka) async fn txn_offset_commit(
        &self,
        _: &Head,
        request: TxnOffsetCommitRequest,
    ) -> TxnOffsetCommitResponse {
        let TxnOffsetCommitRequest { group_id, member_id, instance_id, generation, .. } = request;
        let producer =
            ProducerEpoch { id: request.producer_id, epoch: request.producer_epoch.into() };
        let mut offsets = Wanted::new();
        for topic in request.topics {
            let each = |TxnCommitPartition { index, offset, leader_epoch, metadata }| {
                (index, to_store(offset, leader_epoch, metadata))
            };
            add(&mut offsets, topic.name, topic.partitions.into_iter().map(each)).await;
        }
        let sender = (KafkaCaller { member_id, instance_id, generation }, Some(producer));
        let topics = match self.transactional(Right::Write, &request.transactional_id) {
            Ok(_) => self.commit(&group_id, sender, offsets).await,
            Err(_) => refused(offsets, Code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED),
        };
        TxnOffsetCommitResponse { throttle_time_ms: 0, topics }
    }

    async fn commit(
        &self,
        group: &str,
        sender: (KafkaCaller, Option<ProducerEpoch>),
        mut offsets: Wanted<KafkaOffset>,
    ) -> Vec<OffsetTopicResult> {
        let Ok(group) = self.group(Right::Read, group) else {
            return refused(offsets, Code::GROUP_AUTHORIZATION_FAILED);
        };
        let forbidden = self.take_forbidden(Right::Read, &mut offsets).await;
        let mut topics = results_of(self.broker.kafka_commit(group, sender, offsets).await);
        topics.extend(refused(forbidden, Code::TOPIC_AUTHORIZATION_FAILED));
        topics
    }

    async fn take_forbidden<T>(&self, right: Right, wanted: &mut Wanted<T>) -> Wanted<T> {
        let mut forbidden = Wanted::new();
        for (name, partitions) in mem::take(wanted) {
            consume_budget().await;
            match self.check_topic(right, &name) {
                Ok(()) => wanted.insert(name, partitions),
                Err(_) => forbidden.insert(name, partitions),
            };
        }
        forbidden
    }

    pub(in crate::kafka) async fn offset_delete(
        &self,
        _: &Head,
        request: OffsetDeleteRequest,
    ) -> OffsetDeleteResponse {
        let mut partitions = Wanted::new();
        gather(&mut partitions, request.topics).await;
        let forbidden = self.take_forbidden(Right::Read, &mut partitions).await;
        let group = self.group(Right::Manage, &request.group_id);
        let results = async { self.broker.kafka_delete_offsets(group?, partitions).await }.await;
        let error_code = code_of(&results);
        let all = |results| {
            [results_of(results), refused(forbidden, Code::TOPIC_AUTHORIZATION_FAILED)].concat()
        };
        let topics = results.map(all).unwrap_or_default();
        OffsetDeleteResponse { error_code, throttle_time_ms: 0, topics }
    }

    pub(in crate::kafka) async fn offset_fetch(
        &self,
        head: &Head,
        request: OffsetFetchRequest,
    ) -> OffsetFetchResponse {
        let OffsetFetchRequest { group_id, topics, mut groups, require_stable } = request;
        if head.version < 8 {
            groups.push(OffsetFetchGroup { group_id, topics });
        }
        let mut asked = BTreeMap::new();
        for OffsetFetchGroup { group_id, topics } in groups {
            consume_budget().await;
            match (asked.entry(group_id).or_insert(Some(Wanted::new())), topics) {
                (Some(wanted), Some(topics)) => gather(wanted, topics).await,
                (wanted, _) => *wanted = None,
            }
        }
        let mut groups = Vec::new();
        for (group_id, wanted) in asked {
            consume_budget().await;
            let group = self.group(Right::Describe, &group_id);
            let found = async { self.broker.kafka_positions(group?, wanted.as_ref()).await }.await;
            let error_code = code_of(&found);
            let topics = match found {
                Ok(mut found) => {
                    let forbidden = self.take_forbidden(Right::Describe, &mut found).await;
                    let mut topics = committed(found, |it| position(it, require_stable));
                    // Only those that the request has named.
                    if wanted.is_some() {
                        let error_code = Code::TOPIC_AUTHORIZATION_FAILED;
                        topics.extend(committed(forbidden, |_| CommittedPartition {
                            error_code,
                            ..Default::default()
                        }));
                    }
                    topics
                }
                // Version 1 has no other place for the error.
                Err(_) => {
                    committed(wanted.filter(|_| head.version < 2).unwrap_or_default(), |()| {
                        CommittedPartition { error_code, ..CommittedPartition::default() }
                    })
                }
            };
            groups.push(CommittedGroup { group_id, topics, error_code });
        }
        let only = groups.first_mut().filter(|_| head.version < 8).map(mem::take);
        let CommittedGroup { topics, error_code, .. } = only.unwrap_or_default();
        OffsetFetchResponse { throttle_time_ms: 0, topics, error_code, groups }
    }
}

fn to_store(offset: i64, leader_epoch: i32, metadata: Option<String>) -> KafkaOffset {
    // Kafka would store a negative offset, and its clients take that for none.
    let (offset, metadata) = (offset.try_into().ok(), metadata.unwrap_or_default());
    let leader_epoch = (leader_epoch >= 0).then_some(leader_epoch);
    KafkaOffset { offset, leader_epoch, metadata, ..KafkaOffset::default() }
}

async fn gather<T: Default>(wanted: &mut Wanted<T>, topics: Vec<OffsetTopic>) {
    for OffsetTopic { name, partitions } in topics {
        add(wanted, name, partitions.into_iter().map(|index| (index, T::default()))).await;
    }
}

async fn add<T>(wanted: &mut Wanted<T>, topic: String, partitions: impl Iterator<Item = (i32, T)>) {
    consume_budget().await;
    let known = wanted.entry(topic).or_default();
    for (index, value) in partitions {
        consume_budget().await;
        known.insert(index, value);
    }
}

fn results_of(results: Wanted<Result<(), Denial>>) -> Vec<OffsetTopicResult> {
    let partition = |(index, result): (i32, Result<(), Denial>)| OffsetPartitionResult {
        index,
        error_code: result
            .err()
            .map_or(Code::NONE, |it| code(&it, Code::INVALID_COMMIT_OFFSET_SIZE)),
    };
    let topics = results.into_iter().map(|(name, partitions)| OffsetTopicResult {
        name,
        partitions: partitions.into_iter().map(partition).collect(),
    });
    topics.collect()
}

fn refused<T>(wanted: Wanted<T>, error_code: Code) -> Vec<OffsetTopicResult> {
    let topics = wanted.into_iter().map(|(name, partitions)| OffsetTopicResult {
        name,
        partitions: partitions
            .into_keys()
            .map(|index| OffsetPartitionResult { index, error_code })
            .collect(),
    });
    topics.collect()
}

fn committed<T>(found: Wanted<T>, each: impl Fn(T) -> CommittedPartition) -> Vec<CommittedTopic> {
    let partition = |(index, found)| CommittedPartition { index, ..each(found) };
    let topics = found.into_iter().map(|(name, partitions)| CommittedTopic {
        name,
        partitions: partitions.into_iter().map(partition).collect(),
    });
    topics.collect()
}

fn position(position: Position, require_stable: bool) -> CommittedPartition {
    if require_stable && position.is_staged {
        return CommittedPartition {
            error_code: Code::UNSTABLE_OFFSET_COMMIT,
            ..Default::default()
        };
    }
    position.stored.map_or_else(CommittedPartition::default, |stored| CommittedPartition {
        offset: stored.offset.try_into().unwrap_or(i64::MAX),
        leader_epoch: stored.leader_epoch.unwrap_or(-1),
        metadata: Some(stored.metadata),
        ..CommittedPartition::default()
    })
}
