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
    BeginTransaction, Control, CoordinatorAnswer, EnlistForUser, GroupKey, GroupParticipant,
    Participants, PartitionParticipant, ProducerEpoch, TransactionRef,
};
use stamplog_proto::v1::{Error, ErrorCode, Right};
use stamplog_storage::GroupId;
use tokio::task::coop::consume_budget;

use super::command;
use crate::broker::{Broker, Permit};
use crate::machine::{
    CONTROL_FORMAT, Catalog, Enlistment, Intent, Object, coordinator_of_producer, replaced,
};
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
    pub(in crate::broker) async fn enlist(
        &self,
        permit: &Permit,
        batches: Vec<(GroupId, &Bytes)>,
    ) -> Refusals {
        let mut claims: Vec<_> =
            batches.into_iter().filter_map(|(group, it)| claim(group, it)).collect();
        claims.sort_unstable();
        claims.dedup();
        let mut refusals = Refusals::default();
        for some in claims.chunks(AT_ONCE) {
            consume_budget().await;
            let joins: Vec<_> =
                some.iter().map(|&claim| Box::pin(self.enlist_partition(permit, claim))).collect();
            for (&claim, joined) in some.iter().zip(join_all(joins).await) {
                refusals.0.extend(joined.err().map(|error| (claim, without_doubt(error))));
            }
        }
        refusals
    }

    async fn enlist_partition(
        &self,
        permit: &Permit,
        (group, producer_id, epoch): Claim,
    ) -> Result<(), Error> {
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
        let serial = self.ask_to_join(permit, producer, asker).await?;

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
        let asker = Participants { partitions: Vec::new(), groups };
        // That request names its transactional id, and was checked by it.
        let serial = self.ask_to_join(&Permit::UNLIMITED, producer, asker).await?;
        Ok(TransactionRef { producer_id: producer.id, serial })
    }

    async fn ask_to_join(
        &self,
        permit: &Permit,
        producer: ProducerEpoch,
        asker: Participants,
    ) -> Result<u64, Error> {
        let command = command(None, Some(producer), Step::Enlist(asker));
        let call = match permit.user() {
            Some(user) => Call::EnlistForUser(EnlistForUser {
                command: Some(command),
                producer_id: producer.id,
                user_id: user.id,
            }),
            None => Call::Command(command),
        };
        let answer = self.ask(coordinator_of_producer(producer.id), call).await?;
        Ok(answer.and_then(|it| it.transaction).ok_or_else(|| replaced(producer))?.serial)
    }

    /// As the coordinator's primary. A batch names only its producer, whose id anyone can guess.
    pub(in crate::broker) async fn enlist_for_user(
        &self,
        coordinator: GroupId,
        EnlistForUser { command, producer_id, user_id }: EnlistForUser,
    ) -> Result<CoordinatorAnswer, Error> {
        let state = self.state(coordinator)?;
        let owner = || state.borrow().producers().owner(producer_id).cloned();
        if owner().is_none() {
            self.confirmed(coordinator).await?;
        }
        let key = owner().ok_or_else(|| replaced(ProducerEpoch { id: producer_id, epoch: 0 }))?;
        let may_write = |catalog: &Catalog| {
            let (user, stream) =
                (catalog.users().with_id(user_id), catalog.stream_with_id(key.stream_id));
            user.ok().zip(stream.ok()).is_some_and(|(user, stream)| {
                let id = Object::transaction(&stream.name, &key.name);
                Permit::of(user.clone()).allows(Right::Write, id)
            })
        };
        if !may_write(&self.latest_catalog()) && !may_write(&*self.confirm_users().await?) {
            let why = format!(
                "the user lacks the permission write on the transactional id of producer {producer_id}"
            );
            return Err(Error::new(ErrorCode::PermissionDenied, why));
        }
        self.execute(coordinator, command.unwrap_or_default()).await
    }
}

/// Whatever came of the joining, the batch has not been written.
fn without_doubt(mut error: Error) -> Error {
    if error.code() == ErrorCode::OutcomeUnknown {
        error.set_code(ErrorCode::Unavailable);
    }
    error
}
