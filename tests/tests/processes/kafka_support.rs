//! Kafka's requests about one partition, and the batches in its answers.

use bytes::{Buf, Bytes};
use stamplog_proto::batch::{self, BatchBuilder, ProducerStamp, Record};
use stamplog_proto::kafka::*;
use stamplog_tests::Kafka;

pub(crate) fn batch_of(records: &[Record], stamp: Option<ProducerStamp>) -> Bytes {
    let mut builder = BatchBuilder::new();
    records.iter().for_each(|record| builder.push(record));
    builder.finish(stamp)
}

pub(crate) fn record(value: &str, timestamp_ms: i64) -> Record {
    Record { value: Some(value.to_owned().into()), timestamp_ms, ..Record::default() }
}

pub(crate) fn write(topic: &str, batch: Bytes) -> ProduceRequest {
    let partitions = vec![ProducePartition { index: 0, records: Some(batch) }];
    let topics = vec![ProduceTopic { name: topic.into(), partitions }];
    ProduceRequest { acks: -1, timeout_ms: 30_000, topics, transactional_id: None }
}

pub(crate) fn outcome(response: &ProduceResponse) -> (Code, i64) {
    let partition = &response.topics[0].partitions[0];
    (partition.error_code, partition.base_offset)
}

pub(crate) fn read(topic: &str, fetch_offset: i64) -> FetchRequest {
    let partitions =
        vec![FetchPartition { fetch_offset, max_bytes: 1 << 20, ..Default::default() }];
    let topics = vec![FetchTopic { name: topic.into(), partitions }];
    FetchRequest { topics, min_bytes: 1, ..Default::default() }
}

#[track_caller]
pub(crate) fn fetch(kafka: &mut Kafka, request: &FetchRequest) -> FetchedPartition {
    kafka.call(request).topics.remove(0).partitions.remove(0)
}

/// Each with its base offset and leader epoch.
pub(crate) fn batches(fetched: &FetchedPartition) -> Vec<(i64, i32, Bytes)> {
    let mut rest = Bytes::from(fetched.records.as_ref().expect("never null").0.concat());
    let mut batches = Vec::new();
    while !rest.is_empty() {
        let mut front = &rest[..];
        let (offset, length, epoch) = (front.get_i64(), front.get_u32(), front.get_i32());
        batches.push((offset, epoch, rest.split_to(12 + length as usize)));
    }
    batches
}

pub(crate) fn records(fetched: &FetchedPartition) -> Vec<(i64, Record)> {
    let decode = |(base, _, batch): (i64, i32, Bytes)| {
        let records = batch::records(&batch).expect("a batch").map(Result::unwrap);
        records.map(move |(delta, record)| (base + i64::from(delta), record))
    };
    batches(fetched).into_iter().flat_map(decode).collect()
}

pub(crate) fn about(topics: &[&str]) -> MetadataRequest {
    let topics = topics.iter().map(|&name| WantedTopic { id: 0, name: Some(name.into()) });
    MetadataRequest { topics: Some(topics.collect()), ..Default::default() }
}
