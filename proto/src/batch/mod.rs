//! Kafka's record batch, version 2: the one format of records on the wire and on disk.
//!
//! A batch is a fixed header of [`HEADER_BYTES`], followed by records whose lengths and deltas
//! are zigzag varints. A CRC32C covers all of it but the base offset, the length, the leader epoch
//! and the magic byte. Stamplog keeps offsets outside the batch, so it stores one as it was sent,
//! unless its time has to be set ([`retime`]).
//!
//! The records may be compressed together by a [`Codec`]. A batch that compaction has thinned out
//! ([`retain`]) is *sparse*: it spans more offsets than it has records.
//!
//! No input makes anything here panic.
//!
//! ```
//! use stamplog_proto::batch::{self, BatchBuilder, Record};
//!
//! let record = Record { value: Some("paid".into()), timestamp_ms: 5, ..Record::default() };
//! let mut builder = BatchBuilder::new();
//! builder.push(&record);
//! let bytes = builder.finish(None);
//!
//! assert_eq!(batch::validate(&bytes, 1024)?.records, 1);
//! assert_eq!(batch::records(&bytes)?.next(), Some(Ok((0, record))));
//! # Ok::<(), batch::BatchError>(())
//! ```

mod build;
mod codec;
mod error;
mod header;
mod marker;
mod place;
mod read;
mod rewrite;
mod varint;

use bytes::Bytes;

pub use build::{BatchBuilder, restamp};
pub use codec::{Codec, MAX_DECOMPRESSED_BYTES, UnknownCodec};
pub use error::{BatchError, MAX_HEADERS};
pub use header::{BatchHeader, HEADER_BYTES, Part};
pub use marker::Marker;
pub use place::{placed, placeholder};
pub use read::{Records, records, validate, validate_keyed};
pub use rewrite::{compress, retain, retime};

/// One record of a batch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// The key. An empty one differs from none.
    pub key: Option<Bytes>,
    /// The value. An empty one differs from none.
    pub value: Option<Bytes>,
    /// In order. Names may repeat.
    pub headers: Vec<Header>,
    /// Milliseconds since 1970.
    pub timestamp_ms: i64,
}

impl Record {
    /// The bytes of the key, the value and the headers: what `max_record_bytes` limits.
    #[inline]
    pub fn size(&self) -> usize {
        let header = |header: &Header| header.name.len() + length(&header.value);
        length(&self.key) + length(&self.value) + self.headers.iter().map(header).sum::<usize>()
    }

    /// An upper bound on what the record adds to a batch.
    #[inline]
    pub fn max_encoded_len(&self) -> usize {
        // The attributes, the timestamp delta, and five 32-bit varints; two more for a header.
        self.size() + 1 + 10 + 5 * 5 + self.headers.len() * 2 * 5
    }
}

#[inline]
fn length(field: &Option<Bytes>) -> usize {
    field.as_ref().map_or(0, Bytes::len)
}

/// A named value beside a record's key and value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// The name, which need not be unique.
    pub name: String,
    /// The value. An empty one differs from none.
    pub value: Option<Bytes>,
}

/// What makes a batch idempotent: who sent it, and its place among that producer's batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerStamp {
    /// The producer. A negative id reads back as no stamp.
    pub id: i64,
    /// A higher epoch starts again at sequence 0, and shuts out the lower ones.
    pub epoch: i16,
    /// The sequence number of the batch's first record.
    pub sequence: i32,
}

/// The sequence of the batch that follows one of `records` records at `sequence`. After
/// `i32::MAX` comes 0.
pub fn sequence_after(sequence: i32, records: u32) -> i32 {
    sequence.wrapping_add_unsigned(records) & i32::MAX
}
