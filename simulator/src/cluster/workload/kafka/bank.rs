//! A clerk and an auditor of the bank that speak Kafka's protocol. With each transaction the clerk
//! stores its number as a group's position.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, Bytes};
use rand::RngExt;
use stamplog_proto::batch::{self, BatchBuilder, Marker, Part, ProducerStamp};
use stamplog_proto::kafka::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, Call, Code, EndTxnRequest, FetchPartition,
    FetchRequest, FetchTopic, FindCoordinatorRequest, InitProducerIdRequest, OffsetFetchGroup,
    OffsetFetchRequest, OffsetTopic, ProducePartition, ProduceRequest, ProduceTopic,
    TxnCommitPartition, TxnCommitTopic, TxnOffsetCommitRequest,
};
use tokio::time::sleep;

use super::client::{Client, PATIENCE};
use super::{Attempt, MOVED, judge};
use crate::bank::{Fate, TRANSACTION_TIMEOUT};
use crate::cluster::plan::up_to;
use crate::cluster::stage::Stage;
use crate::cluster::workload::PAUSE;

const ID: &str = "bank-kafka-clerk";
const GROUP: &str = "clerks";

const EXPLAINED: [Code; 13] = [
    Code::NOT_COORDINATOR,
    Code::COORDINATOR_NOT_AVAILABLE,
    Code::CONCURRENT_TRANSACTIONS,
    Code::UNSTABLE_OFFSET_COMMIT,
    Code::NOT_LEADER_OR_FOLLOWER,
    Code::REQUEST_TIMED_OUT,
    Code::KAFKA_STORAGE_ERROR,
    // The transaction has timed out, or has lost records in a power cut.
    Code::INVALID_PRODUCER_EPOCH,
    Code::OUT_OF_ORDER_SEQUENCE_NUMBER,
    // A request that it had given up on has opened the id again, or ended the transaction.
    Code::PRODUCER_FENCED,
    Code::INVALID_TXN_STATE,
    // The node has yet to learn of the topic.
    Code::UNKNOWN_TOPIC_OR_PARTITION,
    Code::OPERATION_NOT_ATTEMPTED,
];

pub(in crate::cluster::workload) async fn run(stage: &Stage) {
    if stage.plan.has_kafka {
        tokio::join!(clerk(stage), audit(stage));
    }
}

struct Clerk<'a> {
    stage: &'a Stage,
    client: Client,
    producer: (i64, i16),
    sequences: BTreeMap<u32, i32>,
    /// The last of its transactions that it knows to be committed.
    committed: Option<usize>,
}

/// After any failure it starts again under a new epoch, as an application does after a fatal error.
async fn clerk(stage: &Stage) {
    let (client, (producer, sequences, committed)) = (Client::new(stage, 230), Default::default());
    let mut clerk = Clerk { stage, client, producer, sequences, committed };
    loop {
        if clerk.start().await.is_ok() {
            while clerk.transact().await.is_ok() {
                sleep(up_to(&mut clerk.client.random, 4 * PAUSE)).await;
            }
        }
        sleep(PAUSE).await;
    }
}

impl Clerk<'_> {
    async fn coordinate<C: Call>(
        &mut self,
        key: &str,
        request: C,
        code: impl Fn(&C::Response) -> Code,
    ) -> Attempt<C::Response> {
        let find = FindCoordinatorRequest {
            key_type: (key == ID).into(),
            keys: vec![key.into()],
            ..Default::default()
        };
        let found = self.client.call_any(self.stage, &find).await?.coordinators.remove(0);
        judge(self.stage, "FindCoordinator", found.error_code, &EXPLAINED)?;
        let response =
            self.client.call(&format!("{}:{}", found.host, found.port), &request, PATIENCE).await?;
        judge(self.stage, C::API.name, code(&response), &EXPLAINED).map(|()| response)
    }

    async fn start(&mut self) -> Attempt {
        let transaction_timeout_ms = TRANSACTION_TIMEOUT.as_millis() as i32;
        let init = InitProducerIdRequest {
            transactional_id: Some(ID.into()),
            transaction_timeout_ms,
            ..Default::default()
        };
        let given = self.coordinate(ID, init, |it| it.error_code).await?;
        (self.producer, self.sequences) =
            ((given.producer_id, given.producer_epoch), BTreeMap::new());
        self.check_position().await
    }

    async fn check_position(&mut self) -> Attempt {
        let topics = Some(vec![OffsetTopic {
            name: self.stage.bank.transfers.clone(),
            partitions: vec![0],
        }]);
        let groups = vec![OffsetFetchGroup { group_id: GROUP.into(), topics }];
        let fetch = OffsetFetchRequest { groups, require_stable: true, ..Default::default() };
        let found = self.coordinate(GROUP, fetch, |it| {
            it.groups[0]
                .topics
                .first()
                .map_or(it.groups[0].error_code, |it| it.partitions[0].error_code)
        });
        let stored = usize::try_from(found.await?.groups[0].topics[0].partitions[0].offset).ok();
        if stored < self.committed {
            let why = format!(
                "a committed transaction is whole: the position is {stored:?}, after {:?}",
                self.committed
            );
            self.stage.violate_within_budget(why);
        }
        stored
            .into_iter()
            .for_each(|number| self.stage.bank.books().on_fate(number, Fate::Committed));
        Ok(())
    }

    async fn transact(&mut self) -> Attempt {
        let (bank, (producer_id, producer_epoch)) = (&self.stage.bank, self.producer);
        let number = bank.books().begin(ID);
        for _ in 0..2 {
            self.write(number).await?;
        }
        let add = AddOffsetsToTxnRequest {
            transactional_id: ID.into(),
            producer_id,
            producer_epoch,
            group_id: GROUP.into(),
        };
        self.coordinate(ID, add, |it| it.error_code).await?;
        let partitions =
            vec![TxnCommitPartition { index: 0, offset: number as i64, ..Default::default() }];
        let topics = vec![TxnCommitTopic { name: bank.transfers.clone(), partitions }];
        let stage = TxnOffsetCommitRequest {
            transactional_id: ID.into(),
            group_id: GROUP.into(),
            producer_id,
            producer_epoch,
            topics,
            ..Default::default()
        };
        self.coordinate(GROUP, stage, |it| it.topics[0].partitions[0].error_code).await?;

        let committed = self.client.random.random_ratio(2, 3);
        if committed {
            bank.books().on_fate(number, Fate::Asked);
        }
        let end =
            EndTxnRequest { transactional_id: ID.into(), producer_id, producer_epoch, committed };
        self.coordinate(ID, end, |it| it.error_code).await?;
        if committed {
            bank.books().on_fate(number, Fate::Committed);
            self.committed = Some(number);
        }
        self.check_position().await
    }

    async fn write(&mut self, number: usize) -> Attempt {
        let (bank, (producer_id, producer_epoch)) = (&self.stage.bank, self.producer);
        let item = bank.books().new_transfer();
        let (name, partition, _, value) = bank.place(number, item);
        let topics = vec![OffsetTopic { name: name.into(), partitions: vec![partition as i32] }];
        let add = AddPartitionsToTxnRequest {
            transactional_id: ID.into(),
            producer_id,
            producer_epoch,
            topics,
        };
        self.coordinate(ID, add, |it| it.topics[0].partitions[0].error_code).await?;

        let (mut builder, sequence) =
            (BatchBuilder::new(), self.sequences.entry(partition).or_default());
        builder.push(&batch::Record { value: Some(value.into()), ..Default::default() });
        let stamp = ProducerStamp { id: producer_id, epoch: producer_epoch, sequence: *sequence };
        *sequence += 1;
        let records = Some(builder.finish_as(Part::Records, Some(stamp)));
        let partitions = vec![ProducePartition { index: partition as i32, records }];
        let topics = vec![ProduceTopic { name: name.into(), partitions }];
        let produce = ProduceRequest {
            transactional_id: Some(ID.into()),
            acks: -1,
            timeout_ms: 2000,
            topics,
        };
        let leader = self.client.leader_in(self.stage, name, partition).await?;
        let response = self.client.call(&leader.address, &produce, PATIENCE).await?;
        judge(self.stage, "Produce", response.topics[0].partitions[0].error_code, &EXPLAINED)
    }
}

/// Goes through one partition after another, a few batches at a time.
async fn audit(stage: &Stage) {
    let (mut client, bank) = (Client::new(stage, 231), &stage.bank);
    for (topic, partition) in
        [(&bank.transfers, 0), (&bank.signatures, 0), (&bank.postings, 1)].into_iter().cycle()
    {
        let mut offset = 0;
        while let Ok(Some(next)) = fetch(stage, &mut client, (topic, partition), offset).await {
            offset = next;
        }
        sleep(5 * PAUSE).await;
    }
}

/// Drops aborted batches as Kafka's clients do. Gives where to go on, unless this is the end.
async fn fetch(
    stage: &Stage,
    client: &mut Client,
    (topic, partition): (&str, u32),
    offset: i64,
) -> Attempt<Option<i64>> {
    let leader = client.leader_in(stage, topic, partition).await?;
    let wanted = FetchPartition {
        index: partition as i32,
        fetch_offset: offset,
        max_bytes: 1000,
        ..Default::default()
    };
    let topics = vec![FetchTopic { name: topic.into(), partitions: vec![wanted] }];
    let request = FetchRequest { isolation_level: 1, topics, ..Default::default() };
    let found = client
        .call(&leader.address, &request, PATIENCE)
        .await?
        .topics
        .remove(0)
        .partitions
        .remove(0);
    judge(stage, "Fetch", found.error_code, &MOVED)?;

    let mut listed = found.aborted_transactions.unwrap_or_default();
    let (mut bytes, mut dropped, mut next) =
        (Bytes::from(found.records.unwrap_or_default().0.concat()), BTreeSet::new(), None);
    while bytes.has_remaining() {
        let mut front = &bytes[..];
        let (base, length) = (front.get_i64(), front.get_u32());
        let batch = bytes.split_to(12 + length as usize);
        let last = base + i64::from((&batch[23..]).get_i32());
        next = Some(last + 1);
        dropped
            .extend(listed.extract_if(.., |it| it.first_offset <= last).map(|it| it.producer_id));
        if let Some(marker) = Marker::decode(&batch) {
            dropped.retain(|&id| marker.commits || id != marker.producer_id);
        } else if let Ok(records) = batch::records(&batch) {
            if records.header().producer.is_some_and(|it| dropped.contains(&it.id)) {
                tracing::debug!("a Kafka reader drops an aborted batch");
                continue;
            }
            for (_, record) in records.flatten() {
                stage.bank.books().on_read(&record.value.unwrap_or_default());
            }
        }
    }
    Ok(next)
}
