//! Writes batches.

use bytes::{Bytes, BytesMut};

use super::{
    BatchError, BatchHeader, Codec, HEADER_BYTES, Part, ProducerStamp, Record, header, varint,
};

/// Encodes records straight into the bytes of a batch.
#[derive(Clone, Debug)]
pub struct BatchBuilder {
    bytes: Vec<u8>,
    records: u32,
    base_timestamp_ms: i64,
    max_timestamp_ms: i64,
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl BatchBuilder {
    /// A batch without records.
    pub fn new() -> Self {
        Self::with_capacity(0)
    }

    /// A batch that grows to `bytes`, its header included, without reallocating.
    pub fn with_capacity(bytes: usize) -> Self {
        let mut bytes = Vec::with_capacity(bytes.max(HEADER_BYTES));
        bytes.resize(HEADER_BYTES, 0);
        Self { bytes, records: 0, base_timestamp_ms: 0, max_timestamp_ms: i64::MIN }
    }

    /// Adds a record.
    #[inline]
    pub fn push(&mut self, record: &Record) {
        self.push_at(record, record.timestamp_ms);
    }

    /// Adds a record with `timestamp_ms` in place of its own.
    pub fn push_at(&mut self, record: &Record, timestamp_ms: i64) {
        if self.records == 0 {
            self.base_timestamp_ms = timestamp_ms;
        }
        self.max_timestamp_ms = self.max_timestamp_ms.max(timestamp_ms);
        let timestamp_delta = timestamp_ms.wrapping_sub(self.base_timestamp_ms);
        let offset_delta = i64::from(self.records);
        self.records += 1;

        let (key, value) = (record.key.as_deref(), record.value.as_deref());
        let mut length = 1 + varint::len(timestamp_delta) + varint::len(offset_delta);
        length += field_len(key) + field_len(value) + varint::len(record.headers.len() as i64);
        for header in &record.headers {
            length += field_len(Some(header.name.as_bytes())) + field_len(header.value.as_deref());
        }

        let out = &mut self.bytes;
        out.reserve(varint::len(length as i64) + length);
        varint::put(out, length as i64);
        out.push(0); // Attributes, of which a record has none.
        varint::put(out, timestamp_delta);
        varint::put(out, offset_delta);
        put_field(out, key);
        put_field(out, value);
        varint::put(out, record.headers.len() as i64);
        for header in &record.headers {
            put_field(out, Some(header.name.as_bytes()));
            put_field(out, header.value.as_deref());
        }
    }

    /// The size of the batch in bytes, its header included.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Whether there are no records. Such a batch is not valid.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.records == 0
    }

    /// How many records there are.
    #[inline]
    pub fn records(&self) -> u32 {
        self.records
    }

    /// Writes the header and the checksum.
    pub fn finish(self, producer: Option<ProducerStamp>) -> Bytes {
        self.finish_as(Part::None, producer)
    }

    /// The same, for a batch with this `part` in a transaction, which takes a `producer`.
    pub fn finish_as(mut self, part: Part, producer: Option<ProducerStamp>) -> Bytes {
        let Self { records, base_timestamp_ms, max_timestamp_ms, .. } = self;
        let header = BatchHeader {
            records,
            offsets: records,
            codec: Codec::None,
            max_timestamp_ms,
            log_append_time: false,
            producer,
            part,
        };
        header.write(&mut self.bytes, base_timestamp_ms);
        // Whoever holds batches budgets for their length, not for their capacity.
        if self.bytes.capacity() > 2 * self.bytes.len() {
            self.bytes.shrink_to_fit();
        }
        self.bytes.into()
    }
}

/// Replaces the stamp of a finished batch, in place unless its bytes are shared.
///
/// The old checksum is checked first, so that the new one cannot vouch for damage.
pub fn restamp(batch: Bytes, producer: Option<ProducerStamp>) -> Result<Bytes, BatchError> {
    BatchHeader::verify(&batch)?;
    let mut batch = BytesMut::from(batch);
    header::stamp(&mut batch, producer);
    Ok(batch.freeze())
}

#[inline]
fn field_len(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| varint::len(bytes.len() as i64) + bytes.len())
}

#[inline]
fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    varint::put(out, field.map_or(-1, |bytes| bytes.len() as i64));
    if let Some(bytes) = field {
        out.extend_from_slice(bytes);
    }
}
