//! Readers that are given their partition. After each change of leader they ask whether what they
//! have read is still there.

use std::time::Duration;

use bytes::{Buf, Bytes};
use rand::RngExt;
use rand::seq::IteratorRandom;
use stamplog_proto::batch::{self, HEADER_BYTES, Record};
use stamplog_proto::kafka::{
    Code, EpochPartition, EpochTopic, FetchPartition, FetchRequest, FetchTopic, FetchedPartition,
    ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic, OffsetForLeaderEpochRequest,
};
use tokio::time::sleep;

use super::client::{Client, Leader, PATIENCE};
use super::{Attempt, MOVED, judge};
use crate::cluster::plan::{pick, up_to};
use crate::cluster::stage::Stage;
use crate::cluster::workload::{PAUSE, TOPIC, records};
use crate::history::ReadLog;

/// The times that ListOffsets takes for the two ends.
const END: i64 = -1;
const START: i64 = -2;

pub(in crate::cluster) struct Reader {
    client: Client,
    pub(in crate::cluster) log: ReadLog,
    /// That of the batch or the ListOffsets that gave its position, or -1.
    epoch: i32,
    /// The one that has vouched for its position.
    leader: Option<Leader>,
    /// The epoch of the last leader that did.
    validated_in: i32,
}

/// Follows a partition for ever.
pub(super) async fn follow(stage: &Stage, partition: u32) {
    let mut reader = Reader::new(stage, 85 + u64::from(partition), partition);
    let nibble = pick(&mut reader.client.random, &[1, 3000, 1 << 20]);
    loop {
        reader.poll(stage, if stage.calm.is_cancelled() { 1 << 20 } else { nibble }).await;
        stage.kafka.borrow_mut().reached.insert(partition, reader.log.next_offset());
    }
}

/// Reads a little at old offsets, and so meets what has been removed. It asks for the ends too.
pub(super) async fn browse(stage: &Stage) {
    let mut reader = Reader::new(stage, 89, 0);
    loop {
        let random = &mut reader.client.random;
        sleep(up_to(random, Duration::from_millis(600))).await;
        let Some((_, partition, offset)) = stage.history.borrow().acknowledged().choose(random)
        else {
            continue;
        };
        (reader.log, reader.epoch) = (ReadLog::starting_at(partition, offset), -1);
        reader.leader = None;
        for _ in 0..random.random_range(1..=3) {
            reader.poll(stage, 2000).await;
            let _ = reader.check_end(stage).await;
        }
    }
}

impl Reader {
    pub(in crate::cluster) fn new(stage: &Stage, purpose: u64, partition: u32) -> Self {
        let (client, log) = (Client::new(stage, purpose), ReadLog::new(partition));
        Self { client, log, epoch: -1, leader: None, validated_in: -1 }
    }

    /// Fetches once, or fails and waits a moment. Says whether it has fetched.
    pub(in crate::cluster) async fn poll(&mut self, stage: &Stage, max_bytes: i32) -> bool {
        let has_fetched = self.fetch(stage, max_bytes).await.is_ok();
        if !has_fetched {
            self.leader = None;
            sleep(PAUSE).await;
        }
        has_fetched
    }

    async fn leader(&mut self, stage: &Stage) -> Attempt<Leader> {
        if let Some(leader) = &self.leader {
            return Ok(leader.clone());
        }
        let leader = self.client.leader(stage, self.log.partition).await?;
        if self.epoch >= 0 && leader.epoch != self.validated_in {
            self.validate(stage, &leader).await?;
        }
        self.validated_in = leader.epoch;
        Ok(self.leader.insert(leader).clone())
    }

    async fn validate(&mut self, stage: &Stage, leader: &Leader) -> Attempt {
        let (partition, position) = (self.log.partition, self.log.next_offset());
        let partitions = vec![EpochPartition {
            index: partition as i32,
            current_leader_epoch: leader.epoch,
            leader_epoch: self.epoch,
        }];
        let topics = vec![EpochTopic { name: TOPIC.into(), partitions }];
        let request = OffsetForLeaderEpochRequest { replica_id: -1, topics };
        let response = self.client.call(&leader.address, &request, PATIENCE).await?;
        let answer = &response.topics[0].partitions[0];
        judge(stage, "OffsetForLeaderEpoch", answer.error_code, &MOVED)?;
        match u64::try_from(answer.end_offset) {
            Ok(end) if end < position => {
                tracing::debug!("a Kafka reader is told of a truncation to {partition}@{end}");
                stage.history.borrow_mut().on_sign_of_loss(
                    "a truncation",
                    partition,
                    end..position,
                );
                self.log = ReadLog::starting_at(partition, end);
            }
            Ok(_) => tracing::debug!("a Kafka reader's position holds under a new leader"),
            Err(_) => {
                let epoch = self.epoch;
                let why =
                    format!("partition {partition} does not know the epoch {epoch} it served");
                stage.violate_within_budget(why);
            }
        }
        Ok(())
    }

    async fn fetch(&mut self, stage: &Stage, max_bytes: i32) -> Attempt {
        let leader = self.leader(stage).await?;
        let partitions = vec![FetchPartition {
            index: self.log.partition as i32,
            current_leader_epoch: leader.epoch,
            fetch_offset: self.log.next_offset() as i64,
            max_bytes,
            ..FetchPartition::default()
        }];
        let request = FetchRequest {
            max_wait_ms: 500,
            min_bytes: pick(&mut self.client.random, &[1, 1, 1, 500]),
            topics: vec![FetchTopic { name: TOPIC.into(), partitions }],
            ..FetchRequest::default()
        };
        let mut response = self.client.call(&leader.address, &request, PATIENCE).await?;
        judge(stage, "Fetch", response.error_code, &[])?;
        let answer = response.topics.remove(0).partitions.remove(0);
        if answer.error_code == Code::OFFSET_OUT_OF_RANGE {
            return self.reset(stage).await;
        }
        judge(stage, "Fetch", answer.error_code, &MOVED)?;
        self.on_fetched(stage, answer);
        Ok(())
    }

    fn on_fetched(&mut self, stage: &Stage, answer: FetchedPartition) {
        let (partition, from) = (self.log.partition, self.log.next_offset());
        stage.history.borrow_mut().on_start(partition, answer.log_start_offset as u64);
        let mut batches = Bytes::from(answer.records.unwrap_or_default().0.concat());
        if batches.is_empty() {
            return;
        }
        while !batches.is_empty() {
            let length = 12 + (&batches[8..]).get_u32() as usize;
            self.on_batch(stage, batches.split_to(length));
        }
        let (to, end) = (self.log.next_offset(), answer.high_watermark);
        if to == from || to as i64 > end.min(answer.last_stable_offset) {
            stage.violate(format!("a fetch of {partition}@{from} led to {to}, of {end} in all"));
        }
    }

    fn on_batch(&mut self, stage: &Stage, batch: Bytes) {
        let (partition, base) = (self.log.partition, (&batch[..]).get_u64());
        let (epoch, last_delta) = ((&batch[12..]).get_i32(), (&batch[23..]).get_u32());
        self.epoch = epoch;
        if batch.len() == HEADER_BYTES {
            tracing::debug!("a Kafka reader gets an empty batch at {partition}@{base}");
        } else {
            let checked = stage.kafka.borrow_mut().epochs.on_batch(partition, base, epoch);
            checked.unwrap_or_else(|why| stage.violate_within_budget(why));
            for next in batch::records(&batch).expect("a fetched batch is valid") {
                let (delta, record) = next.expect("a fetched record is valid");
                self.on_record(stage, base + u64::from(delta), record);
            }
        }
        stage.history.borrow_mut().on_passed(&mut self.log, base + u64::from(last_delta) + 1);
    }

    fn on_record(&mut self, stage: &Stage, offset: u64, record: Record) {
        // A batch comes whole, wherever in it the position is.
        if offset >= self.log.next_offset() {
            stage.history.borrow_mut().on_passed(&mut self.log, offset);
            let Record { key, value, headers, .. } = &record;
            records::on_content(stage, &mut self.log, offset, (key, value, headers));
        }
    }

    /// Goes on at the start, which must have passed the position.
    async fn reset(&mut self, stage: &Stage) -> Attempt {
        let (partition, position) = (self.log.partition, self.log.next_offset());
        let before = stage.history.borrow().confirmed_start(partition).max(position + 1);
        let (start, epoch) = self.list_offset(stage, START).await?;
        stage.history.borrow_mut().on_confirmed_start(partition, before, start);
        if start > position {
            tracing::debug!("a Kafka reader is out of range, and skips {partition}@..{start}");
            stage.history.borrow_mut().on_overtaken(&mut self.log, position..start, start);
            self.epoch = epoch;
        }
        Ok(())
    }

    async fn check_end(&mut self, stage: &Stage) -> Attempt {
        let partition = self.log.partition;
        let known = stage.history.borrow().acknowledged_end(partition);
        let (end, _) = self.list_offset(stage, END).await?;
        if end < known {
            stage.violate(format!(
                "ListOffsets says that partition {partition} ends at {end}, below the acknowledged {known}"
            ));
        }
        Ok(())
    }

    async fn list_offset(&mut self, stage: &Stage, timestamp: i64) -> Attempt<(u64, i32)> {
        let Leader { address, epoch } = self.leader.clone().ok_or(Code::LEADER_NOT_AVAILABLE)?;
        let index = self.log.partition as i32;
        let partitions =
            vec![ListOffsetsPartition { index, current_leader_epoch: epoch, timestamp }];
        let topics = vec![ListOffsetsTopic { name: TOPIC.into(), partitions }];
        let request = ListOffsetsRequest { topics, ..ListOffsetsRequest::default() };
        let response = self.client.call(&address, &request, PATIENCE).await?;
        let answer = &response.topics[0].partitions[0];
        judge(stage, "ListOffsets", answer.error_code, &MOVED)?;
        Ok((answer.offset.try_into().expect("an end has an offset"), answer.leader_epoch))
    }
}
