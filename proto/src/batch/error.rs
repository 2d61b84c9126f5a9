//! Why a batch is refused.

use super::{Codec, HEADER_BYTES, MAX_DECOMPRESSED_BYTES};

/// A reader needs far more memory for a header than a batch does.
pub const MAX_HEADERS: usize = 100_000;

/// Why a batch is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    /// There is no room for a header.
    #[error("the batch has {0} bytes, fewer than the {HEADER_BYTES} of its header")]
    TooShort(usize),
    /// It is of another format version.
    #[error("the batch has format version {0}; only version 2 is supported")]
    Magic(u8),
    /// It is cut short, or something follows it.
    #[error("the batch declares {declared} bytes, but has {actual}")]
    Length {
        /// The whole batch's size according to its header.
        declared: i64,
        /// The bytes given.
        actual: usize,
    },
    /// It was changed after it was built.
    #[error("the batch fails its checksum: it holds {stored:#010x}, but sums to {computed:#010x}")]
    Checksum {
        /// The CRC32C in the header.
        stored: u32,
        /// The CRC32C of the bytes.
        computed: u32,
    },
    /// It uses the named feature of the format.
    #[error("{0} batches are not taken")]
    Unsupported(&'static str),
    /// Its header contradicts itself or the records.
    #[error("the batch is malformed: {0}")]
    Malformed(&'static str),
    /// Its records cannot be decompressed.
    #[error("the batch's {codec} data cannot be decompressed: {cause}")]
    Compression {
        /// The codec that its header names.
        codec: Codec,
        /// What is wrong with the data.
        cause: String,
    },
    /// Its records decompress to more than [`MAX_DECOMPRESSED_BYTES`].
    #[error(
        "the batch decompresses to more than the limit of {MAX_DECOMPRESSED_BYTES} bytes; split \
         it, or send it uncompressed"
    )]
    DecompressedTooLarge,
    /// One of its records cannot be read.
    #[error("record {index} of the batch is malformed: {cause}")]
    MalformedRecord {
        /// The record's place in the batch, from 0.
        index: u32,
        /// What is wrong with it.
        cause: &'static str,
    },
    /// It is for a compacted topic, and one of its records has no key.
    #[error("a record has no key, but the topic is compacted; give every record a key")]
    NoKey,
    /// One of its records has too many headers.
    #[error("a record has {0} headers, and the limit is {MAX_HEADERS}")]
    TooManyHeaders(usize),
    /// It is over its topic's own limit.
    #[error(
        "a batch of {size} bytes is larger than the topic's limit of {limit} bytes; split it, or \
         raise the topic's max-batch-size (max.message.bytes)"
    )]
    TooLargeForTopic {
        /// Its bytes.
        size: usize,
        /// The most that is allowed.
        limit: usize,
    },
    /// One of its records is over the limit.
    #[error(
        "a record of {size} bytes is larger than the limit of {limit} bytes; split it, or raise \
         the nodes' max-record-size"
    )]
    RecordTooLarge {
        /// The bytes of its key, value and headers.
        size: usize,
        /// The most that is allowed.
        limit: usize,
    },
}
