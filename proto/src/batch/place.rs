//! Gives a stored batch the place in its log that Kafka's clients expect to find inside it.

use bytes::Bytes;

use super::{BatchHeader, Codec, HEADER_BYTES, Part};

/// The base offset, the length and the leader epoch, which the checksum does not cover.
const FRONT_BYTES: usize = 16;

/// A valid batch with this base offset and leader epoch, as a new front and the shared rest.
pub fn placed(batch: &Bytes, base_offset: u64, leader_epoch: i32) -> [Bytes; 2] {
    let rest = batch.slice(FRONT_BYTES.min(batch.len())..);
    let length = rest.len() as u32 + 4;
    let front =
        [&base_offset.to_be_bytes()[..], &length.to_be_bytes(), &leader_epoch.to_be_bytes()];
    [front.concat().into(), rest]
}

/// A batch that spans one offset and has no records, like those that Kafka's cleaner leaves.
pub fn placeholder() -> Bytes {
    let mut batch = vec![0; HEADER_BYTES];
    let header = BatchHeader {
        records: 0,
        offsets: 1,
        codec: Codec::None,
        max_timestamp_ms: -1,
        log_append_time: false,
        producer: None,
        part: Part::None,
    };
    header.write(&mut batch, -1);
    batch.into()
}
