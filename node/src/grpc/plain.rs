//! Converts plain protobuf records to batches and back, for callers with generated stubs alone.

use stamplog_proto::batch::{self, BatchBuilder, BatchError, Header, ProducerStamp};
use stamplog_proto::v1::{
    self, AppendRequest, AppendResponse, Error, ErrorCode, FetchPosition, FetchRequest, Gap,
    ReadRequest, ReadResponse,
};

use crate::broker::Broker;

/// A small record takes far more memory as a message than in its batch.
const MAX_READ_RECORDS: usize = 10_000;

pub(super) async fn append(
    broker: &Broker,
    request: AppendRequest,
    now_ms: i64,
) -> Result<AppendResponse, Error> {
    let invalid = |why| Err(Error::new(ErrorCode::InvalidArgument, why));
    if request.records.is_empty() {
        return invalid("there are no records to append");
    }
    if request.producer.is_some_and(|p| p.producer_id < 0 || p.sequence < 0) {
        return invalid("a producer's id and sequence must not be negative");
    }
    let mut batch = BatchBuilder::new();
    for record in request.records {
        let headers = record.headers.into_iter().map(|h| Header { name: h.name, value: h.value });
        batch.push(&batch::Record {
            key: record.key,
            value: record.value,
            headers: headers.collect(),
            timestamp_ms: record.timestamp.unwrap_or(now_ms),
        });
    }
    let stamp = request.producer.map(|p| ProducerStamp {
        id: p.producer_id,
        epoch: 0,
        sequence: p.sequence,
    });
    let topic = broker.topic_named(&request.topic).await?.id;
    let pending = broker.write(topic, request.partition, batch.finish(stamp)).await?;
    Ok(AppendResponse { base_offset: pending.outcome().await?.base_offset.0 })
}

pub(super) async fn read(broker: &Broker, request: ReadRequest) -> Result<ReadResponse, Error> {
    let ReadRequest { topic, partition, offset, max_bytes, max_wait_ms, auto_commit } = request;
    let topic_id = broker.topic_named(&topic).await?.id;
    let positions = vec![FetchPosition { partition, offset }];
    let fetched = broker
        .fetch(&FetchRequest { topic_id, positions, max_bytes, max_wait_ms, auto_commit })
        .await?;

    let mut response = ReadResponse { next_offset: offset, ..Default::default() };
    let Some(fetched) = fetched.into_iter().next() else { return Ok(response) };
    if let Some(error) = fetched.error {
        return Err(error);
    }
    let damaged = |error: BatchError| Error::new(ErrorCode::Damaged, error.to_string());
    for chunk in fetched.chunks {
        if chunk.batch.is_empty() {
            response
                .gaps
                .push(Gap { start_offset: chunk.base_offset, end_offset: chunk.end_offset });
            response.next_offset = chunk.end_offset;
            continue;
        }
        let records = (chunk.base_offset..).zip(batch::records(&chunk.batch).map_err(damaged)?);
        for (offset, record) in records.filter(|(at, _)| *at >= offset) {
            if response.records.len() == MAX_READ_RECORDS {
                return Ok(response);
            }
            let record = record.map_err(damaged)?;
            let headers =
                record.headers.into_iter().map(|h| v1::Header { name: h.name, value: h.value });
            response.records.push(v1::Record {
                key: record.key,
                value: record.value,
                headers: headers.collect(),
                timestamp: Some(record.timestamp_ms),
                offset,
            });
            response.next_offset = offset + 1;
        }
    }
    Ok(response)
}
