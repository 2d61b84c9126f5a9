//! The compression of a batch's records, in the forms that Kafka's clients write and read.
//!
//! Output grows only as it is decoded, and decoding stops at [`MAX_DECOMPRESSED_BYTES`].

use std::fmt;
use std::io::{self, Read, Write};
use std::str::FromStr;

use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use super::BatchError;

/// The most that the records of a compressed batch may take once they are decompressed.
///
/// It is no setting, so that whatever was stored stays readable by every node and client.
pub const MAX_DECOMPRESSED_BYTES: usize = 16 << 20;

/// Starts the framing of Java's snappy library. Two version numbers follow, and then the blocks.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_VERSION_BYTES: usize = 8;
/// Snappy's densest element turns 3 bytes into 64.
const SNAPPY_MAX_RATIO: usize = 22;

const LZ4_MAGIC: &[u8] = b"\x04\x22\x4d\x18";
const LZ4_INDEPENDENT_BLOCKS: u8 = 0x20;

/// How a batch's records are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Codec {
    /// Not at all.
    #[default]
    None = 0,
    /// Slow, and about as dense as zstd.
    Gzip = 1,
    /// Fast.
    Snappy = 2,
    /// Fast.
    Lz4 = 3,
    /// Dense, at a moderate cost.
    Zstd = 4,
}

/// A name that is no [`Codec`]'s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected none, gzip, snappy, lz4 or zstd")]
#[non_exhaustive]
pub struct UnknownCodec;

impl Codec {
    /// All codecs, in the order of their numbers in a batch's attributes.
    #[doc(hidden)]
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// Its name, as Kafka's tools spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }

    /// Appends the compressed form of `records` to `out`.
    pub(super) fn compress(self, records: &[u8], out: &mut Vec<u8>) {
        let mut write = || -> io::Result<()> {
            match self {
                Self::None => out.extend_from_slice(records),
                Self::Gzip => {
                    let mut encoder = flate2::write::GzEncoder::new(&mut *out, Default::default());
                    encoder.write_all(records)?;
                    encoder.finish()?;
                }
                // Raw, as librdkafka writes it. Java's reader falls back to that.
                Self::Snappy => out.extend(snap::raw::Encoder::new().compress_vec(records)?),
                Self::Lz4 => {
                    let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
                    let mut encoder = FrameEncoder::with_frame_info(frame, &mut *out);
                    encoder.write_all(records)?;
                    encoder.finish()?;
                }
                Self::Zstd => {
                    out.extend(zstd::bulk::compress(records, zstd::DEFAULT_COMPRESSION_LEVEL)?);
                }
            }
            Ok(())
        };
        write().expect("records within the cap compress into memory");
    }

    /// Decompresses all of `input`. What Kafka's consumers would stumble over is refused, even
    /// where the libraries here could read it.
    pub(super) fn decompress(self, mut input: &[u8]) -> Result<Vec<u8>, BatchError> {
        let input = &mut input;
        let records = match self {
            Self::None => self.read_capped(&mut *input),
            Self::Gzip => self.read_capped(flate2::bufread::GzDecoder::new(&mut *input)),
            Self::Snappy => unsnap(std::mem::take(input)),
            Self::Lz4 => match input.strip_prefix(LZ4_MAGIC) {
                Some([flags, ..]) if flags & LZ4_INDEPENDENT_BLOCKS != 0 => {
                    self.read_capped(FrameDecoder::new(Unending(input)))
                }
                _ => Err(self.broken("it is not a frame of independent blocks")),
            },
            Self::Zstd => {
                let failed = |error| self.broken(error);
                let mut decoder = zstd::Decoder::with_buffer(&mut *input).map_err(failed)?;
                decoder.window_log_max(MAX_DECOMPRESSED_BYTES.ilog2()).map_err(failed)?;
                self.read_capped(decoder)
            }
        }?;
        if input.is_empty() { Ok(records) } else { Err(self.broken("bytes follow its end")) }
    }

    fn read_capped(self, decoder: impl Read) -> Result<Vec<u8>, BatchError> {
        let mut records = Vec::new();
        let mut decoder = decoder.take(MAX_DECOMPRESSED_BYTES as u64);
        decoder.read_to_end(&mut records).map_err(|error| self.broken(error))?;
        if decoder.limit() == 0
            && decoder.into_inner().read(&mut [0]).map_err(|error| self.broken(error))? > 0
        {
            return Err(BatchError::DecompressedTooLarge);
        }
        Ok(records)
    }

    fn broken(self, cause: impl fmt::Display) -> BatchError {
        BatchError::Compression { codec: self, cause: cause.to_string() }
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Codec {
    type Err = UnknownCodec;

    /// Reads a name in any letter case.
    fn from_str(name: &str) -> Result<Self, UnknownCodec> {
        let is_named = |codec: &Self| codec.name().eq_ignore_ascii_case(name.trim());
        Self::ALL.into_iter().find(is_named).ok_or(UnknownCodec)
    }
}

/// Fails at its end. The lz4 decoder would take that for the end mark that a frame must have.
struct Unending<'a, 'b>(&'a mut &'b [u8]);

impl Read for Unending<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.is_empty() {
            return Err(io::Error::other("it is cut short"));
        }
        self.0.read(buffer)
    }
}

fn unsnap(input: &[u8]) -> Result<Vec<u8>, BatchError> {
    let mut records = Vec::new();
    let Some(mut framed) = input.strip_prefix(XERIAL_MAGIC) else {
        return unsnap_block(input, &mut records).map(|()| records);
    };
    let short = || Codec::Snappy.broken("it is cut short");
    framed.split_off(..XERIAL_VERSION_BYTES).ok_or_else(short)?;
    while !framed.is_empty() {
        let (length, rest) = framed.split_first_chunk().ok_or_else(short)?;
        framed = rest;
        let block = framed.split_off(..u32::from_be_bytes(*length) as usize).ok_or_else(short)?;
        unsnap_block(block, &mut records)?;
    }
    Ok(records)
}

/// A block cannot be decoded piece by piece, so its claimed length is held against its own.
fn unsnap_block(block: &[u8], records: &mut Vec<u8>) -> Result<(), BatchError> {
    let failed = |error| Codec::Snappy.broken(error);
    let (start, claimed) = (records.len(), snap::raw::decompress_len(block).map_err(failed)?);
    if claimed / SNAPPY_MAX_RATIO > block.len() {
        return Err(Codec::Snappy.broken("a block claims more bytes than it can hold"));
    }
    if claimed > MAX_DECOMPRESSED_BYTES - start {
        return Err(BatchError::DecompressedTooLarge);
    }
    records.resize(start + claimed, 0);
    snap::raw::Decoder::new().decompress(block, &mut records[start..]).map(drop).map_err(failed)
}
