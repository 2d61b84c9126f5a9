//! Small batches with valid checksums that decompress to far too much.

use std::io::Write;

use anyhow::Result;
use bytes::Bytes;
use crc_fast::CrcAlgorithm;
use stamplog_proto::batch::{self, BatchBuilder, Codec, HEADER_BYTES, Record};

/// Four times what a batch may decompress to.
const BOMB_BYTES: usize = 64 << 20;
/// Just under that limit, so that all of it is decompressed before its one record is refused.
const LARGE_RECORD_BYTES: usize = batch::MAX_DECOMPRESSED_BYTES - 100;

// Where the fields of a batch's header start.
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;

/// Two for each codec. A node refuses each as too large.
pub fn bombs() -> Result<Vec<Bytes>> {
    let zeros = |bytes| {
        let mut builder = BatchBuilder::new();
        builder.push(&Record { value: Some(vec![0; bytes].into()), ..Record::default() });
        builder.finish(None)
    };
    let (huge, large) = (zeros(BOMB_BYTES), zeros(LARGE_RECORD_BYTES));
    let mut bombs = Vec::new();
    for codec in Codec::ALL.into_iter().filter(|&codec| codec != Codec::None) {
        bombs.extend([compress_uncapped(&huge, codec)?, batch::compress(&large, codec)?]);
    }
    Ok(bombs)
}

fn compress_uncapped(batch: &[u8], codec: Codec) -> Result<Bytes> {
    let (header, records) = batch.split_at(HEADER_BYTES);
    let mut bomb = header.to_vec();
    match codec {
        Codec::None => bomb.extend_from_slice(records),
        Codec::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(&mut bomb, flate2::Compression::fast());
            encoder.write_all(records)?;
            encoder.finish()?;
        }
        // In Java's framing, since a single block would be refused for the length that it claims.
        Codec::Snappy => {
            bomb.extend_from_slice(b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01");
            for piece in records.chunks(1 << 20) {
                let block = snap::raw::Encoder::new().compress_vec(piece)?;
                bomb.extend((block.len() as u32).to_be_bytes());
                bomb.extend(block);
            }
        }
        // The largest blocks and the largest window, which the decoders need memory for.
        Codec::Lz4 => {
            use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
            let frame = FrameInfo::new().block_size(BlockSize::Max4MB);
            let mut encoder = FrameEncoder::with_frame_info(frame, &mut bomb);
            encoder.write_all(records)?;
            encoder.finish()?;
        }
        Codec::Zstd => {
            let mut encoder = zstd::Encoder::new(&mut bomb, 1)?;
            encoder.window_log(batch::MAX_DECOMPRESSED_BYTES.ilog2())?;
            encoder.write_all(records)?;
            encoder.finish()?;
        }
        _ => anyhow::bail!("there is no bomb for {codec:?}"),
    }
    let length = (bomb.len() - LEADER_EPOCH) as u32;
    bomb[LENGTH..LEADER_EPOCH].copy_from_slice(&length.to_be_bytes());
    bomb[ATTRIBUTES..][..2].copy_from_slice(&(codec as u16).to_be_bytes());
    let crc = crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, &bomb[ATTRIBUTES..]) as u32;
    bomb[CRC..ATTRIBUTES].copy_from_slice(&crc.to_be_bytes());
    Ok(bomb.into())
}
