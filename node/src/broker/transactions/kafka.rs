//! The requests of Kafka's transactional producers. Only a coordinator's primary answers them.
//!
//! Such a producer keeps its epoch from one transaction to the next, so a request that was passed on
//! and delayed could end the next one.

use stamplog_proto::name;
use stamplog_proto::peer::coordinator_call::Call;
use stamplog_proto::peer::transaction_action::Step;
use stamplog_proto::peer::{
    EndTransaction, GroupParticipant, Participants, PartitionParticipant, ProducerEpoch,
    TransactionAnswer,
};
use stamplog_proto::v1::{Error, ErrorCode, TransactionSummary};
use stamplog_storage::GroupId;

use super::{command, transactional_key};
use crate::broker::Broker;
use crate::broker::kafka_groups::patiently;
use crate::machine::{Key, coordinator_of};

/// A stream, and a transactional id in it.
type Named<'a> = (&'a str, &'a str);

impl Broker {
    pub(crate) async fn kafka_open_producer(
        &self,
        named: Named<'_>,
        renews: Option<ProducerEpoch>,
        timeout_ms: u32,
    ) -> Result<ProducerEpoch, Error> {
        Ok(self
            .for_kafka(named, renews, Step::Open(timeout_ms))
            .await?
            .producer
            .unwrap_or_default())
    }

    pub(crate) async fn kafka_add_partitions(
        &self,
        named: Named<'_>,
        sender: ProducerEpoch,
        partitions: Vec<GroupId>,
    ) -> Result<(), Error> {
        let participant = |GroupId { topic: topic_id, partition }| PartitionParticipant {
            topic_id,
            partition,
            since: None,
        };
        let added = Participants {
            partitions: partitions.into_iter().map(participant).collect(),
            groups: Vec::new(),
        };
        self.for_kafka(named, Some(sender), Step::Add(added)).await.map(drop)
    }

    pub(crate) async fn kafka_add_group(
        &self,
        named: Named<'_>,
        sender: ProducerEpoch,
        group: String,
    ) -> Result<(), Error> {
        let key = Key { stream_id: self.stream_id(named.0).await?, name: group, lone: false };
        let groups = vec![GroupParticipant { key: Some(key.to_wire()), enlisted: false }];
        let added = Participants { partitions: Vec::new(), groups };
        self.for_kafka(named, Some(sender), Step::Add(added)).await.map(drop)
    }

    pub(crate) async fn kafka_end_transaction(
        &self,
        named: Named<'_>,
        sender: ProducerEpoch,
        commit: bool,
    ) -> Result<(), Error> {
        let step = Step::End(EndTransaction { commit, positions: Vec::new() });
        let answer = self.for_kafka(named, Some(sender), step).await?;
        match answer.abort_cause {
            // Aborted for it, so its epoch is spent.
            Some(cause) if commit => Err(Error::new(ErrorCode::TransactionAborted, cause)),
            _ => Ok(()),
        }
    }

    async fn for_kafka(
        &self,
        named: Named<'_>,
        sender: Option<ProducerEpoch>,
        step: Step,
    ) -> Result<TransactionAnswer, Error> {
        let (coordinator, key) = self.transactional_id(named).await?;
        let answer =
            patiently(self.execute(coordinator, command(Some(&key), sender, step))).await?;
        let ending = || Error::new(ErrorCode::TransactionEnding, "the transaction is still ending");
        answer.transaction.filter(|answer| !answer.is_pending).ok_or_else(ending)
    }

    async fn transactional_id(&self, (stream, name): Named<'_>) -> Result<(GroupId, Key), Error> {
        name::check_transactional_id(name)
            .map_err(|error| Error::new(ErrorCode::InvalidArgument, error.to_string()))?;
        let key =
            Key { stream_id: self.stream_id(stream).await?, name: name.to_owned(), lone: false };
        Ok((coordinator_of(&transactional_key(key.stream_id, name)), key))
    }

    /// With the partitions of its open transaction.
    pub(crate) async fn kafka_describe_transaction(
        &self,
        named: Named<'_>,
    ) -> Result<Option<(TransactionSummary, Vec<GroupId>)>, Error> {
        let (coordinator, key) = self.transactional_id(named).await?;
        self.confirmed(coordinator).await?;
        let state = self.state(coordinator)?;
        let state = state.borrow();
        Ok(state.producers().get(&key).map(|producer| {
            let all = producer
                .0
                .open
                .iter()
                .flat_map(|it| &it.participants)
                .flat_map(|it| &it.partitions);
            let all = all.map(|it| GroupId { topic: it.topic_id, partition: it.partition });
            (producer.summary(), all.collect())
        }))
    }

    /// Kafka's clients ask every node, so each lists those of the coordinators that it leads.
    pub(crate) async fn kafka_transactions(
        &self,
        stream: &str,
    ) -> Result<Vec<TransactionSummary>, Error> {
        let (stream_id, mut all) = (self.stream_id(stream).await?, Vec::new());
        for coordinator in self.own_coordinators().await? {
            all.extend(
                self.serve(coordinator, Call::ListTransactions(stream_id)).await?.transactions,
            );
        }
        Ok(all)
    }
}
