//! ListTransactions, DescribeTransactions and DescribeProducers.

use std::collections::{BTreeMap, BTreeSet};

use stamplog_proto::kafka::{
    Code, DescribeProducersRequest, DescribeProducersResponse, DescribeTransactionsRequest,
    DescribeTransactionsResponse, DescribedProducer, DescribedTransaction, Head,
    ListTransactionsRequest, ListTransactionsResponse, ListedTransaction, OffsetTopic,
    PartitionProducers, TopicProducers,
};
use stamplog_proto::v1::{Right, TransactionState, TransactionSummary};
use stamplog_storage::GroupId;

use super::code;
use crate::broker::ProducerReport;
use crate::kafka::items::{distinct, each};
use crate::kafka::names::Found;
use crate::kafka::{Session, errors};

/// Kafka's names, also of the states that no transaction has here.
const STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "Dead",
    "PrepareEpochFence",
];

/// An answer ends with the partition in which it comes to this many.
const MAX_PRODUCERS: usize = 250_000;

fn state(transaction: &TransactionSummary) -> &'static str {
    STATES[match transaction.state() {
        TransactionState::Empty => 0,
        TransactionState::Open | TransactionState::Preparing => 1,
        TransactionState::Committing => 2,
        TransactionState::Aborting => 3,
        TransactionState::Committed => 4,
        TransactionState::Aborted => 5,
    }]
}

impl Session {
    pub(in crate::kafka) async fn list_transactions(
        &self,
        _: &Head,
        request: ListTransactionsRequest,
    ) -> ListTransactionsResponse {
        let Ok(all) = self.broker.kafka_transactions(&self.stream).await else {
            let error_code = Code::COORDINATOR_LOAD_IN_PROGRESS;
            return ListTransactionsResponse { error_code, ..Default::default() };
        };
        let (states, ids) =
            (BTreeSet::from_iter(request.states), BTreeSet::from_iter(request.producer_ids));
        let now_ms = self.broker.now_ms();
        let is_wanted = |it: &TransactionSummary| {
            let is_old = |ms: i64| now_ms.saturating_sub(ms) > request.duration_ms;
            self.transactional(Right::Describe, &it.name).is_ok()
                && (states.is_empty() || states.contains(state(it)))
                && (ids.is_empty() || ids.contains(&it.producer_id))
                && (request.duration_ms < 0 || it.begin_time_ms.is_some_and(is_old))
        };
        let listed = all.into_iter().filter(is_wanted).map(|it| ListedTransaction {
            state: state(&it).into(),
            producer_id: it.producer_id,
            transactional_id: it.name,
        });
        ListTransactionsResponse {
            transactions: listed.collect(),
            unknown_states: states.into_iter().filter(|it| !STATES.contains(&&**it)).collect(),
            ..Default::default()
        }
    }

    pub(in crate::kafka) async fn describe_transactions(
        &self,
        _: &Head,
        request: DescribeTransactionsRequest,
    ) -> DescribeTransactionsResponse {
        let describe = |(transactional_id, _): (String, bool)| async move {
            let named = self.transactional(Right::Describe, &transactional_id);
            let found = async { self.broker.kafka_describe_transaction(named?).await }.await;
            let bare = DescribedTransaction { transactional_id, ..Default::default() };
            match found {
                Ok(Some((it, partitions))) => DescribedTransaction {
                    state: state(&it).into(),
                    timeout_ms: it.timeout_ms as i32,
                    start_time_ms: it.begin_time_ms.unwrap_or(-1),
                    producer_id: it.producer_id,
                    producer_epoch: it.epoch as i16,
                    topics: self.by_topic(partitions),
                    ..bare
                },
                Ok(None) => {
                    DescribedTransaction { error_code: Code::TRANSACTIONAL_ID_NOT_FOUND, ..bare }
                }
                Err(error) => DescribedTransaction { error_code: code(&error, true), ..bare },
            }
        };
        let transactions =
            each(distinct(request.transactional_ids, String::clone).await, describe).await;
        DescribeTransactionsResponse { throttle_time_ms: 0, transactions }
    }

    /// Only the topics that this connection sees.
    fn by_topic(&self, partitions: Vec<GroupId>) -> Vec<OffsetTopic> {
        let (catalog, mut topics) = (self.broker.catalog(), BTreeMap::<_, Vec<_>>::new());
        partitions
            .iter()
            .for_each(|it| topics.entry(it.topic).or_default().push(it.partition as i32));
        let named = topics.into_iter().filter_map(|(id, partitions)| {
            let topic = catalog.with_id(id).ok().filter(|it| self.shows(it))?;
            Some(OffsetTopic { name: topic.name.topic().into(), partitions })
        });
        named.collect()
    }

    pub(in crate::kafka) async fn describe_producers(
        &self,
        _: &Head,
        request: DescribeProducersRequest,
    ) -> DescribeProducersResponse {
        let (names, mut response, mut count) =
            (self.names().await, DescribeProducersResponse::default(), 0);
        for (topic, _) in distinct(request.topics, |it| it.name.clone()).await {
            let (found, mut partitions) = (names.find(Right::Read, &topic.name), Vec::new());
            for (index, _) in distinct(topic.partitions, i32::clone).await {
                let described = match count < MAX_PRODUCERS {
                    true => self.producers_of(&found, index).await,
                    false => Err(Code::POLICY_VIOLATION),
                };
                let error_code = described.as_ref().err().copied().unwrap_or(Code::NONE);
                let producers = described.unwrap_or_default();
                count += producers.len();
                partitions.push(PartitionProducers {
                    index,
                    error_code,
                    error_message: None,
                    producers,
                });
            }
            response.topics.push(TopicProducers { name: topic.name, partitions });
        }
        response
    }

    async fn producers_of(
        &self,
        topic: &Found<'_>,
        index: i32,
    ) -> Result<Vec<DescribedProducer>, Code> {
        let group = topic.partition(index).map_err(|it| errors::code(&it))?;
        let reports =
            self.broker.describe_producers(group).await.map_err(|it| errors::code(&it))?;
        let described = |(producer_id, report): (i64, ProducerReport)| {
            let (last_sequence, last_timestamp) = report.last.unwrap_or((-1, -1));
            DescribedProducer {
                producer_id,
                producer_epoch: report.epoch.into(),
                last_sequence,
                last_timestamp,
                coordinator_epoch: 0,
                transaction_start_offset: report.open_from.map_or(-1, |it| it as i64),
            }
        };
        Ok(reports.into_iter().map(described).collect())
    }
}
