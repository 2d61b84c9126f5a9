//! A participant joins a transaction before it takes anything of it.
//!
//! The coordinator says whether the transaction is open, and from then on owes the participant its
//! end. So a delayed or a fenced write cannot open a transaction that nothing would ever close.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::future::join_all;
use prost::Message;
use stamplog_proto::batch::{BatchHeader, Part};
use stamplog_proto::peer::coordinator_call::Call;
use stamplog_proto::peer::transaction_action::Step;
use stamplog_proto::peer::{
    BeginTransaction, Control, GroupKey, GroupParticipant, Participants, PartitionParticipant,
    ProducerEpoch, TransactionRef,
};
use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_storage::GroupId;
use tokio::task::coop::consume_budget;

use super::command;
use crate::broker::Broker;
use crate::machine::{CONTROL_FORMAT, Enlistment, Intent, coordinator_of_producer, replaced};
use crate::shard::Question;

/// These share their syncs.
const AT_ONCE: usize = 256;

/// A partition, and a producer's id and epoch.
type Claim = (GroupId, i64, i16);

fn claim(group: GroupId, batch: &[u8]) -> Option<Claim> {
    let header = BatchHeader::parse(batch).ok().filter(|it| it.part == Part::Records)?;
    header.producer.map(|stamp| (group, stamp.id, stamp.epoch))
}

/// The transactions that some partitions could not join.
#[derive(Default)]
pub(in crate::broker) struct Refusals(BTreeMap<Claim, Error>);

impl Refusals {
    pub(in crate::broker) fn check(&self, group: GroupId, batch: &[u8]) -> Result<(), Error> {
        let refusal = self.0.first_key_value().and_then(|_| self.0.get(&claim(group, batch)?));
        refusal.cloned().map_or(Ok(()), Err)
    }
}

impl Broker {
    /// Opens the transactions of a request's batches in their partitions, where they are not open.
    pub(in crate::broker) async fn enlist(&self, batches: Vec<(GroupId, &Bytes)>) -> Refusals {
        let mut claims: Vec<_> =
            batches.into_iter().filter_map(|(group, it)| claim(group, it)).collect();
        claims.sort_unstable();
        claims.dedup();
        let mut refusals = Refusals::default();
        for some in claims.chunks(AT_ONCE) {
            consume_budget().await;
            let joins: Vec<_> =
                some.iter().map(|&claim| Box::pin(self.enlist_partition(claim))).collect();
            for (&claim, joined) in some.iter().zip(join_all(joins).await) {
                refusals.0.extend(joined.err().map(|error| (claim, without_doubt(error))));
            }
        }
        refusals
    }

    async fn enlist_partition(&self, (group, producer_id, epoch): Claim) -> Result<(), Error> {
        self.learn_of(Self::partition(group.topic, group.partition)?).await?;
        let (progress, _) = self.led(group)?;
        if self.question(group, |reply| Question::Takes(producer_id, epoch, reply)).await? {
            return Ok(());
        }
        let (topic_id, partition) = (group.topic, group.partition);
        let since = Some(progress.commit.end_offset.0);
        let partitions = vec![PartitionParticipant { topic_id, partition, since }];
        let producer = ProducerEpoch { id: producer_id, epoch: epoch.into() };
        let asker = Participants { partitions, groups: Vec::new() };
        let serial = self.ask_to_join(producer, asker).await?;

        let begin = Some(BeginTransaction { producer: Some(producer), serial });
        let order = Control { format: CONTROL_FORMAT, begin, ..Control::default() };
        let asked_at = (progress.view, progress.commit.op);
        let intent = Intent::Begin(Enlistment { producer_id, serial, asked_at });
        self.commit_order(group, order.encode_to_vec().into(), intent).await
    }

    /// For a group that is to stage a Kafka producer's positions.
    pub(in crate::broker) async fn enlist_group(
        &self,
        producer: ProducerEpoch,
        key: GroupKey,
    ) -> Result<TransactionRef, Error> {
        let groups = vec![GroupParticipant { key: Some(key), enlisted: true }];
        let serial =
            self.ask_to_join(producer, Participants { partitions: Vec::new(), groups }).await?;
        Ok(TransactionRef { producer_id: producer.id, serial })
    }

    async fn ask_to_join(
        &self,
        producer: ProducerEpoch,
        asker: Participants,
    ) -> Result<u64, Error> {
        let call = Call::Command(command(None, Some(producer), Step::Enlist(asker)));
        let answer = self.ask(coordinator_of_producer(producer.id), call).await?;
        Ok(answer.and_then(|it| it.transaction).ok_or_else(|| replaced(producer))?.serial)
    }
}

/// Whatever came of the joining, the batch has not been written.
fn without_doubt(mut error: Error) -> Error {
    if error.code() == ErrorCode::OutcomeUnknown {
        error.set_code(ErrorCode::Unavailable);
    }
    error
}
