//! Converts plain protobuf records to batches and back, for callers that have no codec for those.

use std::sync::Arc;

use prost::Message;
use stamplog_proto::batch::{
    self, BatchBuilder, BatchError, BatchHeader, Codec, Header, Part, ProducerStamp,
};
use stamplog_proto::keys;
use stamplog_proto::v1::{
    self, AppendRequest, AppendResponse, Chunk, Error, ErrorCode, FetchPosition, FetchRequest, Gap,
    PartitionCommit, ReadRequest, ReadResponse,
};
use stamplog_storage::GroupId;

use super::{Broker, Visit};
use crate::machine::{Opening, Terms};
use crate::memory::no_room_for_answers;

/// A small record takes far more memory as a message than in its batch.
pub(crate) const MAX_READ_RECORDS: usize = 10_000;

/// An answer ends after this many bytes of records, or as many as their batches took if that is more.
const DECOMPRESSED_READ_BYTES: usize = 1 << 20;

impl Broker {
    pub(crate) async fn append_records(
        &self,
        visit: &Visit,
        request: AppendRequest,
    ) -> Result<AppendResponse, Error> {
        let invalid = |why| Err(Error::new(ErrorCode::InvalidArgument, why));
        if request.records.is_empty() {
            return invalid("there are no records to append");
        }
        if request.producer.is_some_and(|p| p.producer_id < 0 || p.sequence < 0) {
            return invalid("a producer's id and sequence must not be negative");
        }
        let topic = self.topic_named(&request.topic).await?;
        let mut hashes = request.records.iter().filter_map(|it| it.key.as_deref()).map(keys::hash);
        if topic.range(request.partition).is_some_and(|range| hashes.any(|it| !range.contains(it)))
        {
            return invalid("a key's hash is outside the partition's range, which `Locate` gives");
        }
        let (mut batch, now_ms) = (BatchBuilder::new(), self.now_ms());
        for record in request.records {
            let headers =
                record.headers.into_iter().map(|h| Header { name: h.name, value: h.value });
            batch.push(&batch::Record {
                key: record.key,
                value: record.value,
                headers: headers.collect(),
                timestamp_ms: record.timestamp.unwrap_or(now_ms),
            });
        }
        let transaction = request.producer.and_then(|producer| producer.transaction_epoch);
        let Ok(epoch @ 0..) = i16::try_from(transaction.unwrap_or(0)) else {
            return invalid("no transaction has that epoch");
        };
        let stamp = request.producer.map(|p| ProducerStamp {
            id: p.producer_id,
            epoch,
            sequence: p.sequence,
        });
        let batch = batch.finish_as(transaction.map_or(Part::None, |_| Part::Records), stamp);
        let group = GroupId { topic: topic.id, partition: request.partition };
        let clearance = self.clear(visit, vec![(group, &batch)]).await?;
        let terms = Terms::new(Opening::AtZero, request.expected_offset);
        let pending = self.write(&clearance, group, batch, terms).await?;
        Ok(AppendResponse { base_offset: pending.outcome().await?.base_offset.0 })
    }

    /// The answer may be empty for want of quota, unless the caller has [waited](Self::await_read_quota).
    pub(crate) async fn read_records(
        &self,
        visit: &Arc<Visit>,
        request: ReadRequest,
        max_records: Option<usize>,
    ) -> Result<ReadResponse, Error> {
        let ReadRequest {
            topic,
            partition,
            offset,
            max_bytes,
            max_wait_ms,
            auto_commit,
            read_uncommitted,
        } = request;
        let topic_id = self.topic_named(&topic).await?.id;
        let committed = auto_commit.as_ref().map(|auto| auto.max_records as usize);
        let max_records = max_records.or(committed.filter(|&limit| limit > 0));
        let positions = vec![FetchPosition { partition, offset }];
        auto_commit.iter().try_for_each(|auto| Self::check_auto_commit(auto, 1))?;
        let request = FetchRequest {
            topic_id,
            positions,
            max_bytes,
            max_wait_ms,
            read_uncommitted,
            auto_commit: None,
        };
        let fetched = self.fetch(visit, &request, max_records).await?;

        let fetched = fetched.into_iter().next().unwrap_or_default();
        if let Some(error) = fetched.error {
            return Err(error);
        }
        let is_compressed = |chunk: &Chunk| {
            BatchHeader::parse(&chunk.batch).is_ok_and(|it| it.codec != Codec::None)
        };
        let visit = visit.clone();
        let mut response = match fetched.chunks.iter().any(is_compressed) {
            true => self.decompressing(move || inflate(&visit, &fetched.chunks, offset)).await?,
            false => charged(&visit, &fetched.chunks, offset)?,
        };

        max_records.inspect(|&count| keep_first(&mut response, count));

        // Not left to the fetch, which would commit past the records that the answer has no room for.
        if let Some(auto) = auto_commit.filter(|_| response.next_offset > offset) {
            let (epoch, position) = (auto.epochs[0], Some(response.next_offset));
            let commit = PartitionCommit { topic_id, partition, epoch, position, release: false };
            if let Some(error) = self.auto_commit(&auto, vec![commit]).await.pop().flatten() {
                return Err(error);
            }
        }
        Ok(response)
    }
}

/// Ends the answer after so many records.
pub(super) fn keep_first(response: &mut ReadResponse, count: usize) {
    if let Some(next) = response.records.get(count).map(|record| record.offset) {
        response.records.truncate(count);
        response.gaps.retain(|gap| gap.start_offset < next);
        response.next_offset = next;
    }
}

/// Only now is it known whether there is memory, after the reads that had their turns before. It
/// cannot wait for any, since it holds some.
fn inflate(visit: &Visit, chunks: &[Chunk], from: u64) -> Result<ReadResponse, Error> {
    match visit.answer.account.room_for_records().is_some() {
        true => charged(visit, chunks, from),
        false => Err(no_room_for_answers()),
    }
}

fn charged(visit: &Visit, chunks: &[Chunk], from: u64) -> Result<ReadResponse, Error> {
    let response = unpack(chunks, from);
    let response = response.map_err(|error| Error::new(ErrorCode::Damaged, error.to_string()))?;
    visit.answer.grow_to(response.encoded_len() + response.records.len() * size_of::<v1::Record>());
    Ok(response)
}

/// The records and gaps of `chunks` from the offset `from` on, as far as they fit an answer.
fn unpack(chunks: &[Chunk], from: u64) -> Result<ReadResponse, BatchError> {
    let mut response = ReadResponse { next_offset: from, ..Default::default() };
    let stored: usize = chunks.iter().map(|chunk| chunk.batch.len()).sum();
    let mut room = stored.max(DECOMPRESSED_READ_BYTES);
    for &Chunk { base_offset, end_offset, ref batch, gap } in chunks {
        if base_offset == end_offset {
            continue;
        } else if gap {
            response.gaps.push(Gap { start_offset: base_offset, end_offset });
        } else if !batch.is_empty() {
            for next in batch::records(batch)? {
                let (delta, record) = next?;
                let offset = base_offset + u64::from(delta);
                if offset < from {
                    continue;
                }
                if response.records.len() == MAX_READ_RECORDS || room == 0 {
                    return Ok(ReadResponse { next_offset: offset, ..response });
                }
                room = room.saturating_sub(record.size() + 2 * record.headers.len());
                let headers =
                    record.headers.into_iter().map(|h| v1::Header { name: h.name, value: h.value });
                response.records.push(v1::Record {
                    key: record.key,
                    value: record.value,
                    headers: headers.collect(),
                    timestamp: Some(record.timestamp_ms),
                    offset,
                });
            }
        }
        response.next_offset = end_offset;
    }
    Ok(response)
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    fn zeros(records: usize, bytes: usize) -> Bytes {
        let record = batch::Record { value: Some(vec![0; bytes].into()), ..Default::default() };
        let mut builder = BatchBuilder::new();
        (0..records).for_each(|_| builder.push(&record));
        batch::compress(&builder.finish(None), Codec::Lz4).unwrap()
    }

    fn read(chunks: &[Chunk], from: u64) -> (Vec<u64>, usize, u64) {
        let ReadResponse { records, gaps, next_offset } = unpack(chunks, from).unwrap();
        (records.iter().map(|record| record.offset).collect(), gaps.len(), next_offset)
    }

    #[test]
    fn what_compaction_removed_is_passed_and_only_a_gap_is_reported() {
        let sparse = batch::retain(&zeros(6, 100), |delta, _| delta % 2 == 0).unwrap().unwrap();
        let chunks = [
            Chunk { base_offset: 10, end_offset: 16, batch: sparse, gap: false },
            Chunk { base_offset: 16, end_offset: 16, batch: Bytes::new(), gap: true },
            Chunk { base_offset: 16, end_offset: 30, batch: Bytes::new(), gap: false },
            Chunk { base_offset: 30, end_offset: 40, batch: Bytes::new(), gap: true },
        ];
        assert_eq!(read(&chunks[..1], 15), (vec![], 0, 16));
        assert_eq!(read(&chunks[..3], 11), (vec![12, 14], 0, 30));
        assert_eq!(read(&chunks, 10), (vec![10, 12, 14], 1, 40));
    }

    #[test]
    fn an_answer_is_bounded_by_its_decompressed_size() {
        let chunks =
            [Chunk { base_offset: 0, end_offset: 5, batch: zeros(5, 600_000), gap: false }];
        assert_eq!(read(&chunks, 0), (vec![0, 1], 0, 2));
        assert_eq!(read(&chunks, 4), (vec![4], 0, 5));
    }
}
