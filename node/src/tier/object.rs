//! Makes and checks the objects: those of records, and manifests.

use std::ops::Range;

use bytes::Bytes;
use prost::Message;
use stamplog_proto::peer::{Block, ObjectIndex, StoredTopic, Upload};
use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_storage::entry_format::{HEADER_BYTES, MAX_PAYLOAD_BYTES, encode_header};
use stamplog_storage::object_format::{self, ENVELOPE_BYTES, Envelope};
use stamplog_vsr::{Entry, EntryKind};

use super::names::Name;
use super::{Objects, damaged};

/// A block ends with the entry that makes it this large. Stores keep objects in chunks of several
/// MiB, and may load a whole one for each smaller read.
pub(crate) const BLOCK_BYTES: usize = 8 << 20;
const MAX_BLOCK_BYTES: u64 = (BLOCK_BYTES + HEADER_BYTES + MAX_PAYLOAD_BYTES) as u64;
const MAX_INDEX_BYTES: u64 = 64 << 10;
const MAX_MANIFEST_BYTES: u64 = 4 << 20;

/// Collects consecutive entries.
pub(crate) struct Builder {
    upload: Upload,
    block_bytes: usize,
    blocks: Vec<Block>,
    /// The bytes of each block.
    pieces: Vec<Vec<u8>>,
}

impl Builder {
    /// The entries begin at `start_offset`, or with the one that holds it.
    pub(crate) fn new(start_offset: u64, view: u64, nonce: u64, block_bytes: usize) -> Self {
        let upload =
            Upload { start_offset, end_offset: start_offset, view, nonce, ..Default::default() };
        Self { upload, block_bytes, blocks: Vec::new(), pieces: Vec::new() }
    }

    pub(crate) fn end_offset(&self) -> u64 {
        self.upload.end_offset
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.blocks.last().map_or(0, |last| last.end_position)
    }

    pub(crate) fn push(&mut self, entry: &Entry) {
        let end_position = self.bytes() + (HEADER_BYTES + entry.payload.len()) as u64;
        if self.pieces.last().is_none_or(|piece| piece.len() >= self.block_bytes) {
            self.pieces.push(Vec::new());
            self.blocks.push(Block { max_timestamp_ms: i64::MIN, ..Block::default() });
        }
        let last = self.blocks.len() - 1;
        let (piece, block) = (&mut self.pieces[last], &mut self.blocks[last]);
        piece.extend_from_slice(&encode_header(entry));
        piece.extend_from_slice(&entry.payload);
        if piece.len() >= self.block_bytes {
            piece.shrink_to_fit();
        }
        let max_timestamp_ms = block.max_timestamp_ms.max(entry.max_timestamp_ms);
        *block = Block { end_offset: entry.end_offset.0, end_position, max_timestamp_ms };
        self.upload.end_offset = entry.end_offset.0;
        if entry.kind != EntryKind::Gap {
            self.upload.appended_ms = self.upload.appended_ms.max(entry.append_time_ms);
        }
    }

    /// What the log is to record, and the object.
    pub(crate) fn finish(self) -> (Upload, Vec<Bytes>) {
        let latest = self.blocks.iter().map(|block| block.max_timestamp_ms).max();
        let (upload, bytes) =
            (Upload { max_timestamp_ms: latest.unwrap_or(-1), ..self.upload }, self.bytes());
        let index = ObjectIndex { upload: Some(upload), blocks: self.blocks };
        let index = Envelope::Index.wrap(&index.encode_to_vec());
        let index_bytes = index.len() as u64;
        let pieces = [index].into_iter().chain(self.pieces).map(Bytes::from).collect();
        (Upload { index_bytes, bytes: index_bytes + bytes, ..upload }, pieces)
    }
}

fn open<'a>(envelope: Envelope, name: &str, bytes: &'a [u8]) -> Result<&'a [u8], Error> {
    let newer = |why| Error::new(ErrorCode::Damaged, format!("in the object store, {why}"));
    let body = envelope.open(name, bytes).map_err(newer)?;
    body.ok_or_else(|| damaged(format!("the head of {name} does not match its checksum")))
}

/// An object's checked index.
#[derive(Debug)]
pub(crate) struct Index {
    pub(crate) upload: Upload,
    pub(super) blocks: Vec<Block>,
}

impl Index {
    /// A restored copy has another view than its index says, so that is not compared.
    fn decode(name: &str, wanted: &Upload, bytes: &[u8]) -> Result<Self, Error> {
        let body = open(Envelope::Index, name, bytes)?;
        let ObjectIndex { upload, blocks } = ObjectIndex::decode(body).unwrap_or_default();
        let (view, index_bytes) = (wanted.view, bytes.len() as u64);
        let upload =
            Upload { view, index_bytes, bytes: wanted.bytes, ..upload.unwrap_or_default() };
        let follow = |(offset, position): (u64, u64), block: &Block| {
            let size = block.end_position.checked_sub(position)?;
            (block.end_offset > offset && (1..=MAX_BLOCK_BYTES).contains(&size))
                .then_some((block.end_offset, block.end_position))
        };
        let end = blocks.iter().try_fold((upload.start_offset, 0), follow);
        let fits = Name::of(&upload) == Name::of(wanted)
            && end == Some((upload.end_offset, upload.bytes.wrapping_sub(index_bytes)));
        fits.then_some(Self { upload, blocks })
            .ok_or_else(|| damaged(format!("{name} is cut short, or is another")))
    }

    pub(super) fn positions(&self, blocks: &Range<usize>) -> Range<u64> {
        let before =
            |block: usize| block.checked_sub(1).map_or(0, |it| self.blocks[it].end_position);
        self.upload.index_bytes + before(blocks.start)..self.upload.index_bytes + before(blocks.end)
    }

    pub(super) fn offsets(&self, blocks: &Range<usize>) -> Range<u64> {
        let first = self.upload.start_offset;
        let before =
            |block: usize| block.checked_sub(1).map_or(first, |it| self.blocks[it].end_offset);
        before(blocks.start)..before(blocks.end)
    }

    fn decode_blocks(
        &self,
        name: &str,
        blocks: &Range<usize>,
        bytes: Bytes,
    ) -> Result<Vec<Entry>, Error> {
        let (at, offsets) = (self.positions(blocks).start, self.offsets(blocks));
        let flaw = |why: String| damaged(format!("in the block of {name} at byte {at}, {why}"));
        let entries = object_format::entries(bytes).map_err(|error| flaw(error.to_string()))?;
        let fits = entries.first().is_some_and(|first| first.base_offset.0 <= offsets.start)
            && entries.windows(2).all(|pair| pair[0].end_offset == pair[1].base_offset)
            && entries.last().is_some_and(|last| last.end_offset.0 == offsets.end);
        fits.then_some(entries).ok_or_else(|| flaw("the offsets are not those of the index".into()))
    }
}

impl Objects {
    /// If `upload` is from a listing, it lacks the size of its index, which takes a further read.
    pub(crate) async fn index(&self, folder: &str, upload: &Upload) -> Result<Index, Error> {
        let name = Name::of(upload).within(folder);
        let bytes = match upload.index_bytes {
            0 => Envelope::claimed_bytes(&self.get(&name, 0..ENVELOPE_BYTES as u64).await?),
            known => Some(known),
        };
        let bytes = bytes.unwrap_or(ENVELOPE_BYTES as u64).min(MAX_INDEX_BYTES);
        Index::decode(&name, upload, &self.get(&name, 0..bytes).await?)
    }

    pub(super) async fn blocks(
        &self,
        folder: &str,
        index: &Index,
        blocks: &Range<usize>,
    ) -> Result<Vec<Entry>, Error> {
        let name = Name::of(&index.upload).within(folder);
        index.decode_blocks(&name, blocks, self.get(&name, index.positions(blocks)).await?)
    }

    pub(crate) async fn put_manifest(
        &self,
        folder: &str,
        topic: &StoredTopic,
    ) -> Result<(), Error> {
        let bytes = Envelope::Manifest.wrap(&topic.encode_to_vec());
        self.put(&Name::Manifest(topic.version).within(folder), vec![bytes.into()]).await
    }

    /// The latest one in a topic's folder, if it has any.
    pub(crate) async fn manifest(&self, folder: &str) -> Result<Option<StoredTopic>, Error> {
        let Some((version, bytes)) = self.list(folder).await?.manifest() else { return Ok(None) };
        let name = Name::Manifest(version).within(folder);
        let bytes = self.get(&name, 0..bytes.clamp(1, MAX_MANIFEST_BYTES)).await?;
        let body = open(Envelope::Manifest, &name, &bytes)?;
        StoredTopic::decode(body).map(Some).map_err(|error| damaged(format!("{name}: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use stamplog_storage::entry_format::checksum;
    use stamplog_vsr::{Offset, OpNumber, View};

    use super::*;

    fn entries(sizes: &[usize]) -> Vec<Entry> {
        let entry = |(at, &size): (u64, &usize)| Entry {
            op: OpNumber(at + 1),
            view: View(1),
            kind: EntryKind::Data,
            base_offset: Offset(10 + 3 * at),
            end_offset: Offset(13 + 3 * at),
            append_time_ms: 5,
            max_timestamp_ms: size as i64,
            checksum: checksum(&vec![at as u8; size]),
            payload: vec![at as u8; size].into(),
        };
        (0..).zip(sizes).map(entry).collect()
    }

    fn read(upload: &Upload, object: &[u8]) -> Result<Vec<Entry>, Error> {
        let part = |it: Range<u64>| {
            object.iter().take(it.end as usize).skip(it.start as usize).copied().collect::<Bytes>()
        };
        let index = Index::decode("it", upload, &part(0..upload.index_bytes))?;
        let blocks = (0..index.blocks.len())
            .step_by(2)
            .map(|at| at..index.blocks.len().min(at + 2))
            .map(|blocks| index.decode_blocks("it", &blocks, part(index.positions(&blocks))));
        Ok(blocks.collect::<Result<Vec<_>, _>>()?.concat())
    }

    #[test]
    fn an_object_of_a_later_release_is_not_called_damaged() {
        for envelope in [Envelope::Index, Envelope::Manifest] {
            let mut bytes = envelope.wrap(b"body");
            bytes[8] += 1;
            assert!(open(envelope, "it", &bytes).unwrap_err().message.contains("a good copy"));
            let sum = checksum(&bytes[..12]);
            bytes[12..16].copy_from_slice(&sum.to_le_bytes());
            let why = open(envelope, "it", &bytes).unwrap_err().message;
            assert!(why.contains("format version 2") && !why.contains("damaged"), "{why}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_object_reads_back_whole_or_not_at_all(
            sizes in prop::collection::vec(0..200_usize, 1..12),
            place: prop::sample::Index,
            bit in 0..8_u32,
        ) {
            let (entries, mut builder) = (entries(&sizes), Builder::new(11, 2, 7, 300));
            entries.iter().for_each(|entry| builder.push(entry));
            let (upload, pieces) = builder.finish();
            let mut object = pieces.concat();
            prop_assert_eq!(read(&upload, &object), Ok(entries));
            prop_assert_eq!(upload.max_timestamp_ms as usize, *sizes.iter().max().unwrap());

            let other = Upload { nonce: 8, ..upload };
            prop_assert!(read(&other, &object).is_err());
            let place = place.index(object.len());
            prop_assert!(read(&upload, &object[..place]).is_err());
            object[place] ^= 1_u8 << bit;
            prop_assert!(read(&upload, &object).is_err());
        }
    }
}
