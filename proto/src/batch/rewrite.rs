//! Makes one batch from another. Records are copied as they are, and never encoded again.

use bytes::{Bytes, BytesMut};

use super::{
    BatchError, BatchHeader, Codec, HEADER_BYTES, MAX_DECOMPRESSED_BYTES, Record, records,
};

/// Compresses a batch's records.
///
/// The batch stays as it is if that would not make it smaller, if it is compressed already, or if
/// its records are over [`MAX_DECOMPRESSED_BYTES`]. So it keeps to every limit that it kept to.
pub fn compress(batch: &Bytes, codec: Codec) -> Result<Bytes, BatchError> {
    let (header, base_timestamp_ms) = BatchHeader::verify(batch)?;
    let records = &batch[HEADER_BYTES..];
    if codec == Codec::None || header.codec != Codec::None || records.len() > MAX_DECOMPRESSED_BYTES
    {
        return Ok(batch.clone());
    }
    let compressed = assemble(BatchHeader { codec, ..header }, base_timestamp_ms, records);
    Ok(if compressed.len() < batch.len() { compressed } else { batch.clone() })
}

/// Sets a batch's max timestamp, and whether that is the [append time](BatchHeader::log_append_time).
///
/// The records are neither read nor decompressed. A batch that says so already is not copied.
/// Otherwise its old checksum is checked first, so that the new one cannot vouch for damage.
pub fn retime(
    batch: Bytes,
    max_timestamp_ms: i64,
    log_append_time: bool,
) -> Result<Bytes, BatchError> {
    let before = BatchHeader::parse(&batch)?;
    let after = BatchHeader { max_timestamp_ms, log_append_time, ..before };
    if after == before {
        return Ok(batch);
    }
    let (_, base_timestamp_ms) = BatchHeader::verify(&batch)?;
    let mut batch = BytesMut::from(batch);
    after.write(&mut batch, base_timestamp_ms);
    Ok(batch.freeze())
}

/// Removes the records that `keep` refuses. It gets each one's offset delta, in order.
///
/// The result is `None` if no record stays, and the same bytes if all do. Otherwise it is a batch
/// as Kafka's cleaner leaves it: it spans the same offsets, with the same codec, stamp and base
/// timestamp, and each record keeps its offset delta and its timestamp. A compressed one is
/// compressed anew, and so may be larger than it was.
pub fn retain(
    batch: &Bytes,
    mut keep: impl FnMut(u32, &Record) -> bool,
) -> Result<Option<Bytes>, BatchError> {
    let mut records = records(batch)?;
    let before = records.header();
    let mut after = BatchHeader { records: 0, max_timestamp_ms: i64::MIN, ..before };
    let mut kept = Vec::new();
    while let Some(next) = records.next() {
        let (offset_delta, record) = next?;
        if keep(offset_delta, &record) {
            kept.extend_from_slice(records.last_encoded());
            after.records += 1;
            after.max_timestamp_ms = after.max_timestamp_ms.max(record.timestamp_ms);
        }
    }
    Ok(match after.records {
        0 => None,
        count if count == before.records => Some(batch.clone()),
        _ => Some(assemble(after, records.base_timestamp_ms(), &kept)),
    })
}

fn assemble(header: BatchHeader, base_timestamp_ms: i64, records: &[u8]) -> Bytes {
    let mut batch = vec![0; HEADER_BYTES];
    header.codec.compress(records, &mut batch);
    header.write(&mut batch, base_timestamp_ms);
    batch.into()
}
