//! An idempotent producer of one partition, with several batches in flight.
//!
//! It takes two precautions of librdkafka's, without which Kafka itself may reorder or double
//! records: it waits for all that is in flight before it turns to another leader, and when one
//! batch has expired it gives up those behind it too.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use rand::RngExt;
use stamplog_proto::batch::{self, BatchBuilder, Codec, ProducerStamp, sequence_after};
use stamplog_proto::kafka::{
    Code, InitProducerIdRequest, ProducePartition, ProduceRequest, ProduceTopic,
};
use tokio::time::{Instant, sleep, sleep_until};

use super::client::{Client, PATIENCE};
use super::connection::Connection;
use super::{Attempt, judge};
use crate::cluster::plan::{pick, up_to};
use crate::cluster::stage::Stage;
use crate::cluster::workload::{PAUSE, TOPIC, content, records};
use crate::history::RecordId;

/// The numbers by which the history knows these producers begin here.
const FIRST_NUMBER: usize = 100;

const EXPLAINED: [Code; 4] = [
    Code::NOT_LEADER_OR_FOLLOWER,
    Code::REQUEST_TIMED_OUT,
    Code::KAFKA_STORAGE_ERROR,
    Code::OUT_OF_ORDER_SEQUENCE_NUMBER,
];

struct Batch {
    ids: Vec<RecordId>,
    bytes: Bytes,
    made_at: Instant,
    is_retry: bool,
    /// How often it was sent, and not refused for certain.
    doubts: usize,
}

pub(in crate::cluster) struct Producer {
    client: Client,
    partition: u32,
    /// The address that took the last batch.
    leader: Option<String>,
    window: usize,
    codec: Codec,
    /// Like librdkafka. The Java client repeats one batch at a time.
    overlaps_retries: bool,
    delivery_timeout: Duration,
    /// Its number in the history, which changes with its id.
    number: usize,
    /// That of the next batch. `None` until it has an id.
    stamp: Option<ProducerStamp>,
    /// The batches that are not acknowledged, in order.
    queue: VecDeque<Batch>,
    /// The latest record that was acknowledged in this epoch, and its offset.
    latest: Option<(RecordId, u64)>,
}

pub(super) async fn produce(stage: &Stage, partition: u32) {
    let mut producer = Producer::new(stage, partition);
    while !stage.calm.is_cancelled() {
        let random = &mut producer.client.random;
        let count = random.random_range(1..=8);
        sleep(up_to(random, 3 * stage.plan.max_write_interval)).await;
        stage.sit_out_idleness().await;
        // The first batches of an id are those that may overtake each other.
        if random.random_ratio(1, 8) {
            (producer.stamp, producer.latest) = (None, None);
            producer.number += 1;
        }
        producer.write(stage, count).await;
    }
    producer.delivery_timeout = Duration::MAX;
    producer.write(stage, 1).await;
}

impl Producer {
    pub(in crate::cluster) fn new(stage: &Stage, partition: u32) -> Self {
        let mut client = Client::new(stage, 80 + u64::from(partition));
        let random = &mut client.random;
        Self {
            window: pick(random, &[1, 5, 5, 5]),
            codec: if random.random() { pick(random, &Codec::ALL) } else { Codec::None },
            overlaps_retries: random.random(),
            delivery_timeout: match stage.plan.fault_time.is_zero() {
                true => Duration::MAX,
                false => Duration::from_millis(pick(random, &[700, 3000, 10_000])),
            },
            number: FIRST_NUMBER,
            leader: None,
            stamp: None,
            queue: VecDeque::new(),
            latest: None,
            client,
            partition,
        }
    }

    /// Ends when each of `count` new batches is acknowledged or has expired.
    pub(in crate::cluster) async fn write(&mut self, stage: &Stage, mut count: usize) {
        while self.attempt(stage, &mut count).await.is_err() {
            self.queue.iter_mut().for_each(|batch| batch.is_retry = true);
            if self.queue.front().is_some_and(|it| it.made_at.elapsed() > self.delivery_timeout) {
                tracing::debug!("a Kafka producer's batches expire");
                let refused = self.queue.drain(..).filter(|batch| batch.doubts == 0);
                for id in refused.flat_map(|batch| batch.ids) {
                    stage.history.borrow_mut().on_failed(id);
                }
                return self.bump_epoch();
            }
            sleep(PAUSE).await;
        }
    }

    async fn attempt(&mut self, stage: &Stage, count: &mut usize) -> Attempt {
        if self.stamp.is_none() {
            let given = self.client.call_any(stage, &InitProducerIdRequest::default()).await?;
            judge(stage, "InitProducerId", given.error_code, &[])?;
            let (id, epoch) = (given.producer_id, given.producer_epoch);
            self.stamp = Some(ProducerStamp { id, epoch, sequence: 0 });
        }
        let leader = match self.leader.take() {
            Some(leader) => leader,
            None => self.client.leader(stage, self.partition).await?.address,
        };
        let mut connection = self.client.take(&leader).await?;
        let refusal = self.pipeline(stage, &mut connection, count).await?;
        let drained = self.drain(stage, &mut connection).await;
        if drained.is_ok() {
            self.client.keep(&leader, connection);
        }
        if refusal == Some(Code::OUT_OF_ORDER_SEQUENCE_NUMBER) {
            self.on_out_of_order(stage);
        }
        self.leader = refusal.is_none().then_some(leader);
        refusal.map_or(Ok(()), Err)
    }

    /// Writes until all is acknowledged, or until the oldest batch is refused. Gives that refusal.
    async fn pipeline(
        &mut self,
        stage: &Stage,
        connection: &mut Connection,
        count: &mut usize,
    ) -> Attempt<Option<Code>> {
        let mut due = Instant::now();
        while *count > 0 || !self.queue.is_empty() {
            let (sent, is_retrying) =
                (connection.in_flight(), self.queue.front().is_some_and(|it| it.is_retry));
            if sent < self.queue.len() && (sent == 0 || !is_retrying || self.overlaps_retries) {
                self.queue[sent].doubts += 1;
                connection.send(&self.request(&self.queue[sent]), PATIENCE).await?;
                continue;
            }
            // A partition remembers five batches, and some after a retry's may be acknowledged.
            let has_room = *count > 0 && !is_retrying && self.queue.len() < self.window;
            tokio::select! {
                biased;
                () = sleep_until(due), if has_room => {
                    *count -= 1;
                    self.add_batch(stage);
                    due += Duration::from_millis(pick(&mut self.client.random, &[0, 0, 5, 60]));
                }
                outcome = self.settle(stage, connection, 0), if sent > 0 => {
                    if let Err(code) = outcome? {
                        return Ok(Some(code));
                    }
                }
            }
        }
        Ok(None)
    }

    /// Takes the answers for the batches behind a refused one.
    async fn drain(&mut self, stage: &Stage, connection: &mut Connection) -> Attempt {
        let mut index = 1;
        while connection.in_flight() > 0 {
            index += usize::from(self.settle(stage, connection, index).await?.is_err());
        }
        Ok(())
    }

    /// Takes the next answer, which is for the batch at `index` of the queue.
    async fn settle(
        &mut self,
        stage: &Stage,
        connection: &mut Connection,
        index: usize,
    ) -> Attempt<Attempt> {
        let response = connection.receive::<ProduceRequest>().await?;
        let answer = &response.topics[0].partitions[0];
        if let Err(code) = judge(stage, "Produce", answer.error_code, &EXPLAINED) {
            self.queue[index].doubts -= usize::from(code != Code::REQUEST_TIMED_OUT);
            return Ok(Err(code));
        }
        let batch = self.queue.remove(index).expect("it is in flight");
        if batch.is_retry {
            tracing::debug!("a Kafka producer's retry is acknowledged");
        }
        for (id, offset) in batch.ids.into_iter().zip(answer.base_offset as u64..) {
            records::on_acknowledged(stage, id, self.partition, offset);
            self.latest = self.latest.max(Some((id, offset)));
        }
        Ok(Ok(()))
    }

    /// Every batch before the refused one was acknowledged, so the partition must have lost the last.
    fn on_out_of_order(&mut self, stage: &Stage) {
        const SIGN: &str = "OUT_OF_ORDER_SEQUENCE_NUMBER";
        tracing::debug!("a Kafka producer is out of sequence");
        match self.latest {
            Some((_, at)) => {
                stage.history.borrow_mut().on_sign_of_loss(SIGN, self.partition, at..at + 1);
            }
            None => stage.violate(format!("the first batch of an epoch got {SIGN}")),
        }
        self.bump_epoch();
    }

    /// Numbers what is left from 0 again.
    fn bump_epoch(&mut self) {
        let stamp = self.stamp.as_mut().expect("it has made a batch");
        (stamp.epoch, stamp.sequence, self.latest) = (stamp.epoch + 1, 0, None);
        for Batch { ids, bytes, .. } in &mut self.queue {
            *bytes = batch::restamp(bytes.clone(), Some(*stamp)).expect("it is valid");
            stamp.sequence = sequence_after(stamp.sequence, ids.len() as u32);
        }
    }

    fn add_batch(&mut self, stage: &Stage) {
        let most = if stage.plan.max_batch_bytes.is_some() { 1 } else { 3 };
        let (mut builder, mut ids) = (BatchBuilder::new(), Vec::new());
        for _ in 0..self.client.random.random_range(1..=most) {
            let (id, key) = records::next_id(stage, self.number, self.partition);
            builder.push_at(&content::in_batch(id, key), self.client.now_ms());
            ids.push(id);
        }
        let stamp = self.stamp.as_mut().expect("it has an id");
        let bytes =
            batch::compress(&builder.finish(Some(*stamp)), self.codec).expect("it is valid");
        stamp.sequence = sequence_after(stamp.sequence, ids.len() as u32);
        self.queue.push_back(Batch {
            ids,
            bytes,
            made_at: Instant::now(),
            is_retry: false,
            doubts: 0,
        });
    }

    fn request(&self, batch: &Batch) -> ProduceRequest {
        let (index, records) = (self.partition as i32, Some(batch.bytes.clone()));
        let partitions = vec![ProducePartition { index, records }];
        let topics = vec![ProduceTopic { name: TOPIC.into(), partitions }];
        ProduceRequest { transactional_id: None, acks: -1, timeout_ms: 1500, topics }
    }
}
