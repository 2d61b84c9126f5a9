//! An entry's bytes, in a segment and between peers: a header, then the payload.
//!
//! The header has a checksum of its own, so its length field is trusted before any payload is
//! read. It carries the payload's checksum from the primary that made the entry, so damage on the
//! way, in memory included, is never stamped as good.

use bytes::{Buf, BufMut, Bytes};
use stamplog_vsr::planted::Bug;
use stamplog_vsr::{Entry, EntryKind, Offset, OpNumber, View};

/// The size of an entry's header.
pub const HEADER_BYTES: usize = 64;

/// The largest payload.
pub const MAX_PAYLOAD_BYTES: usize = 66 << 20;

/// Ops, views and offsets stay below this, so that sums of them cannot overflow.
pub(crate) const NUMBER_LIMIT: u64 = 1 << 62;

/// The part of the header that its checksum covers.
const FIELD_BYTES: usize = HEADER_BYTES - 4;

/// Why some bytes are not an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    /// The header is not [`HEADER_BYTES`] long.
    #[error("an entry's header has {0} bytes instead of {HEADER_BYTES}")]
    HeaderLength(usize),
    /// The header is damaged.
    #[error("an entry's header does not match its checksum")]
    HeaderChecksum,
    /// The header is intact, but no entry could have it.
    #[error("an entry's header has an impossible {0}")]
    Field(&'static str),
    /// The payload is not as long as the header says.
    #[error("an entry's payload has {found} bytes instead of {expected}")]
    PayloadLength {
        /// What the header says.
        expected: usize,
        /// What is there.
        found: usize,
    },
    /// The payload is damaged.
    #[error("an entry's payload does not match its checksum")]
    PayloadChecksum,
}

/// The CRC32C of `bytes`.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// The header of `entry`. Takes `entry.checksum` as it is, without reading the payload.
///
/// # Panics
///
/// If the payload is longer than [`MAX_PAYLOAD_BYTES`].
pub fn encode_header(entry: &Entry) -> [u8; HEADER_BYTES] {
    let payload_bytes = entry.payload.len();
    assert!(payload_bytes <= MAX_PAYLOAD_BYTES, "op {} has {payload_bytes} bytes", entry.op);
    let mut header = [0; HEADER_BYTES];
    let (fields, crc) = header.split_at_mut(FIELD_BYTES);
    let mut out = &mut *fields;
    out.put_u64_le(entry.op.0);
    out.put_u64_le(entry.view.0);
    out.put_u64_le(entry.base_offset.0);
    out.put_u64_le(entry.end_offset.0);
    out.put_i64_le(entry.append_time_ms);
    out.put_i64_le(entry.max_timestamp_ms);
    out.put_u32_le(payload_bytes as u32);
    out.put_u32_le(entry.checksum);
    out.put_u32_le(match entry.kind {
        EntryKind::Data => 1,
        EntryKind::Gap => 2,
        EntryKind::Control => 3,
        EntryKind::Seal => 4,
        EntryKind::Barrier => 5,
    });
    crc.copy_from_slice(&checksum(fields).to_le_bytes());
    header
}

/// Checks a header and its payload, and joins them without a copy.
pub fn decode(header: &[u8], payload: Bytes) -> Result<Entry, FormatError> {
    Header::decode(header)?.with_payload(payload)
}

/// Whether `bytes` begin with the header of `entry`, or with what damage to either its fields or
/// its checksum would leave of it.
pub(crate) fn resembles_header(bytes: &[u8], entry: &Entry) -> bool {
    let header = encode_header(entry);
    bytes.get(..HEADER_BYTES).is_some_and(|found| {
        let same_checksum = found[FIELD_BYTES..] == header[FIELD_BYTES..];
        // An intact header with the same checksum and other fields is another entry's.
        found[..FIELD_BYTES] == header[..FIELD_BYTES]
            || (same_checksum && Header::decode(found).is_err())
    })
}

/// The size of the entry that `header` begins, going by a length field that may be damaged.
pub(crate) fn claimed_entry_bytes(header: &[u8]) -> Option<u64> {
    let payload_bytes = u32::from_le_bytes(*header.get(48..)?.first_chunk()?);
    Some(HEADER_BYTES as u64 + u64::from(payload_bytes))
}

/// A checked header, whose payload has not been read.
#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub(crate) op: OpNumber,
    pub(crate) view: View,
    pub(crate) base_offset: Offset,
    pub(crate) end_offset: Offset,
    pub(crate) append_time_ms: i64,
    pub(crate) max_timestamp_ms: i64,
    payload_bytes: usize,
    checksum: u32,
    pub(crate) kind: EntryKind,
}

impl Header {
    pub(crate) fn of(entry: &Entry) -> Self {
        Self {
            op: entry.op,
            view: entry.view,
            base_offset: entry.base_offset,
            end_offset: entry.end_offset,
            append_time_ms: entry.append_time_ms,
            max_timestamp_ms: entry.max_timestamp_ms,
            payload_bytes: entry.payload.len(),
            checksum: entry.checksum,
            kind: entry.kind,
        }
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        if bytes.len() != HEADER_BYTES {
            return Err(FormatError::HeaderLength(bytes.len()));
        }
        let (mut fields, crc) = bytes.split_at(FIELD_BYTES);
        if crc != checksum(fields).to_le_bytes() {
            return Err(FormatError::HeaderChecksum);
        }
        let header = Self {
            op: OpNumber(fields.get_u64_le()),
            view: View(fields.get_u64_le()),
            base_offset: Offset(fields.get_u64_le()),
            end_offset: Offset(fields.get_u64_le()),
            append_time_ms: fields.get_i64_le(),
            max_timestamp_ms: fields.get_i64_le(),
            payload_bytes: fields.get_u32_le() as usize,
            checksum: fields.get_u32_le(),
            kind: match fields.get_u32_le() {
                1 => EntryKind::Data,
                2 => EntryKind::Gap,
                3 => EntryKind::Control,
                4 => EntryKind::Seal,
                5 => EntryKind::Barrier,
                _ => return Err(FormatError::Field("kind")),
            },
        };
        header.check_fields().map(|()| header)
    }

    pub(crate) fn check_fields(&self) -> Result<(), FormatError> {
        let require = |holds, field| if holds { Ok(()) } else { Err(FormatError::Field(field)) };
        let longest = match self.kind {
            EntryKind::Gap => 0,
            _ => MAX_PAYLOAD_BYTES,
        };
        require((1..NUMBER_LIMIT).contains(&self.op.0), "op number")?;
        require(self.view.0 < NUMBER_LIMIT, "view")?;
        require((self.base_offset.0..NUMBER_LIMIT).contains(&self.end_offset.0), "offset range")?;
        require(self.payload_bytes <= longest, "payload length")
    }

    /// The size of the header and the payload together.
    pub(crate) fn entry_bytes(&self) -> usize {
        HEADER_BYTES + self.payload_bytes
    }

    pub(crate) fn with_payload(self, payload: Bytes) -> Result<Entry, FormatError> {
        if payload.len() != self.payload_bytes {
            let (expected, found) = (self.payload_bytes, payload.len());
            return Err(FormatError::PayloadLength { expected, found });
        }
        if checksum(&payload) != self.checksum && !Bug::UncheckedPayload.is_planted() {
            return Err(FormatError::PayloadChecksum);
        }
        Ok(Entry {
            op: self.op,
            view: self.view,
            kind: self.kind,
            base_offset: self.base_offset,
            end_offset: self.end_offset,
            append_time_ms: self.append_time_ms,
            max_timestamp_ms: self.max_timestamp_ms,
            checksum: self.checksum,
            payload,
        })
    }
}
