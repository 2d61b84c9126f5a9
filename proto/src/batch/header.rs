//! The fixed header of a batch. All its numbers are big-endian.

use super::{BatchError, Codec, ProducerStamp};

/// The size of a batch without its records.
pub const HEADER_BYTES: usize = 61;

// Where each field starts. The base offset, at 0, is left as zero.
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
const RECORD_COUNT: usize = 57;

const VERSION: u8 = 2;
const NO_PRODUCER: ProducerStamp = ProducerStamp { id: -1, epoch: -1, sequence: -1 };

const CODEC_BITS: u16 = 0x07;
const LOG_APPEND_TIME_BIT: u16 = 0x08;
const TRANSACTIONAL_BIT: u16 = 0x10;
const CONTROL_BIT: u16 = 0x20;
const DELETE_HORIZON_BIT: u16 = 0x40;

/// What a batch has to do with transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// Nothing.
    None,
    /// Its records belong to its producer's open transaction.
    Records,
    /// It is a [`Marker`](super::Marker).
    Marker,
}

/// What a batch's header says about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    /// How many records it has. At least one.
    pub records: u32,
    /// How many offsets, and sequence numbers, it spans. More than `records` only if it is sparse.
    pub offsets: u32,
    /// How its records are compressed.
    pub codec: Codec,
    /// The latest timestamp of its records.
    pub max_timestamp_ms: i64,
    /// Whether `max_timestamp_ms` is when it was appended, and stands for every record's timestamp.
    pub log_append_time: bool,
    /// Present if it is idempotent.
    pub producer: Option<ProducerStamp>,
    /// Its part in a transaction.
    pub part: Part,
}

impl BatchHeader {
    /// Reads the first [`HEADER_BYTES`] of a batch. Unlike [`validate`](super::validate), it
    /// looks at neither the checksum nor the records.
    pub fn parse(batch: &[u8]) -> Result<Self, BatchError> {
        let header = fixed(batch)?;
        let records = i32::from_be_bytes(field(header, RECORD_COUNT));
        if records < 1 {
            return Err(BatchError::Malformed("it has no records"));
        }
        let last_offset_delta = i32::from_be_bytes(field(header, LAST_OFFSET_DELTA));
        if last_offset_delta < records - 1 {
            return Err(BatchError::Malformed("its last offset delta is too low for its count"));
        }
        let attributes = u16::from_be_bytes(field(header, ATTRIBUTES));
        let Some(&codec) = Codec::ALL.get(usize::from(attributes & CODEC_BITS)) else {
            return Err(BatchError::Malformed("its compression codec is unknown"));
        };
        let stamp = ProducerStamp {
            id: i64::from_be_bytes(field(header, PRODUCER_ID)),
            epoch: i16::from_be_bytes(field(header, PRODUCER_EPOCH)),
            sequence: i32::from_be_bytes(field(header, BASE_SEQUENCE)),
        };
        let producer = (stamp.id >= 0).then_some(stamp);
        let part = match (attributes & TRANSACTIONAL_BIT != 0, attributes & CONTROL_BIT != 0) {
            (false, false) => Part::None,
            (true, false) => Part::Records,
            (true, true) => Part::Marker,
            (false, true) => return Err(BatchError::Unsupported("control")),
        };
        if producer.is_none() && part != Part::None {
            return Err(BatchError::Malformed("it is transactional, but has no producer"));
        }
        if producer.is_some() && (stamp.epoch < 0 || (stamp.sequence < 0 && part != Part::Marker)) {
            return Err(BatchError::Malformed("its producer's epoch or sequence is negative"));
        }
        Ok(Self {
            records: records.unsigned_abs(),
            offsets: last_offset_delta.unsigned_abs() + 1,
            codec,
            max_timestamp_ms: i64::from_be_bytes(field(header, MAX_TIMESTAMP)),
            log_append_time: attributes & LOG_APPEND_TIME_BIT != 0,
            producer,
            part,
        })
    }

    /// Checks all of a batch but its records. Also returns its base timestamp.
    pub(super) fn verify(batch: &[u8]) -> Result<(Self, i64), BatchError> {
        let header = fixed(batch)?;
        let declared = i64::from(i32::from_be_bytes(field(header, LENGTH))) + LEADER_EPOCH as i64;
        if usize::try_from(declared) != Ok(batch.len()) {
            return Err(BatchError::Length { declared, actual: batch.len() });
        }
        let (stored, computed) = (u32::from_be_bytes(field(header, CRC)), checksum(batch));
        if stored != computed {
            return Err(BatchError::Checksum { stored, computed });
        }
        let attributes = u16::from_be_bytes(field(header, ATTRIBUTES));
        if attributes & DELETE_HORIZON_BIT != 0 {
            return Err(BatchError::Unsupported("delete-horizon"));
        }
        if attributes > DELETE_HORIZON_BIT {
            return Err(BatchError::Malformed("it has unknown attributes"));
        }
        Ok((Self::parse(batch)?, i64::from_be_bytes(field(header, BASE_TIMESTAMP))))
    }

    /// Fills in the header of `batch`, whose records are in place.
    pub(super) fn write(&self, batch: &mut [u8], base_timestamp_ms: i64) {
        // A length that does not fit is written as one that `verify` refuses.
        let length = i32::try_from(batch.len() - LEADER_EPOCH).unwrap_or(-1);
        set(batch, LENGTH, length.to_be_bytes());
        set(batch, LEADER_EPOCH, (-1_i32).to_be_bytes());
        set(batch, MAGIC, [VERSION]);
        let time_bit = if self.log_append_time { LOG_APPEND_TIME_BIT } else { 0 };
        let part_bits = match self.part {
            Part::None => 0,
            Part::Records => TRANSACTIONAL_BIT,
            Part::Marker => TRANSACTIONAL_BIT | CONTROL_BIT,
        };
        set(batch, ATTRIBUTES, (self.codec as u16 | time_bit | part_bits).to_be_bytes());
        set(batch, LAST_OFFSET_DELTA, self.offsets.wrapping_sub(1).to_be_bytes());
        set(batch, BASE_TIMESTAMP, base_timestamp_ms.to_be_bytes());
        set(batch, MAX_TIMESTAMP, self.max_timestamp_ms.to_be_bytes());
        set(batch, RECORD_COUNT, self.records.to_be_bytes());
        stamp(batch, self.producer);
    }
}

/// Writes the producer's fields, and the checksum that covers them.
pub(super) fn stamp(batch: &mut [u8], producer: Option<ProducerStamp>) {
    let producer = producer.unwrap_or(NO_PRODUCER);
    set(batch, PRODUCER_ID, producer.id.to_be_bytes());
    set(batch, PRODUCER_EPOCH, producer.epoch.to_be_bytes());
    set(batch, BASE_SEQUENCE, producer.sequence.to_be_bytes());
    let crc = checksum(batch);
    set(batch, CRC, crc.to_be_bytes());
}

fn fixed(batch: &[u8]) -> Result<&[u8; HEADER_BYTES], BatchError> {
    // Older formats have the magic byte in the same place, and may be shorter.
    match batch.get(MAGIC) {
        Some(&magic) if magic != VERSION => Err(BatchError::Magic(magic)),
        _ => batch.first_chunk().ok_or(BatchError::TooShort(batch.len())),
    }
}

fn checksum(batch: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(&batch[ATTRIBUTES..])
}

fn field<const N: usize>(header: &[u8; HEADER_BYTES], at: usize) -> [u8; N] {
    std::array::from_fn(|i| header[at + i])
}

fn set<const N: usize>(batch: &mut [u8], at: usize, value: [u8; N]) {
    batch[at..at + N].copy_from_slice(&value);
}
