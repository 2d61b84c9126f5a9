//! Writes one shard's frames to its two copies, and compacts them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stamplog_vsr::planted::Bug;

use super::generation::{self, Shard};
use super::{Changes, JournalState, frame};
use crate::error::Context;
use crate::file_format::{Format, MAX_WHOLE_FILE_BYTES};
use crate::files::{self, Staged};
use crate::{DataDir, File, WriteError};

/// Files grow by this many zeros ahead of the frames. A frame then overwrites blocks that exist,
/// so its sync changes no metadata, and it still fits when the disk has just filled.
pub(super) const GROWTH_BYTES: u64 = 32 << 10;
/// A journal is compacted when it passes both this size and [`COMPACT_RATIO`] times the size that
/// it had after the last compaction.
const COMPACT_BYTES: u64 = 256 << 10;
const COMPACT_RATIO: u64 = 4;

pub(super) struct Writer {
    dir: DataDir,
    shard: Shard,
    directory: PathBuf,
    /// Includes failed commits, whose changes the next commit repeats.
    state: JournalState,
    /// The last number that may have reached a file. No two frames ever share one.
    number: u64,
    /// `None` after a failure left the copies unlike each other; only a compaction mends that.
    copies: Option<Copies>,
}

struct Copies {
    files: [Arc<dyn File>; 2],
    /// Where the next frame goes.
    end: u64,
    /// Where the zeros end.
    reserved: u64,
    compact_at: u64,
}

impl Copies {
    fn new(files: [Arc<dyn File>; 2], image: &Image) -> Self {
        let compact_at = COMPACT_BYTES.max(image.end * COMPACT_RATIO);
        Self { files, end: image.end, reserved: image.bytes.len() as u64, compact_at }
    }
}

/// The contents of a new copy: the preamble, a full frame, and zeros.
struct Image {
    bytes: Vec<u8>,
    end: u64,
}

impl Image {
    fn new(shard: Shard, number: u64, state: &JournalState) -> Self {
        let records = state.groups.iter().map(|(group, record)| (group, Some(record)));
        let mut bytes = Format::JOURNAL.preamble();
        bytes.extend(frame::encode(shard, number, true, state.deleted_through, records));
        let end = bytes.len() as u64;
        bytes.resize(end.next_multiple_of(GROWTH_BYTES) as usize, 0);
        Self { bytes, end }
    }
}

impl Writer {
    /// Writes both copies into `staging`, which the caller renames to the generation's directory.
    pub(super) fn create(
        dir: &DataDir,
        shard: Shard,
        staging: &Path,
        state: JournalState,
    ) -> Result<Self, WriteError> {
        let image = Image::new(shard, 1, &state);
        let create = |path: PathBuf| files::create_synced(dir.disk(), &path, &image.bytes);
        let [a, b] = shard.copies(staging);
        let copies = Some(Copies::new([create(a)?, create(b)?], &image));
        let directory = generation::path(dir, shard.generation);
        Ok(Self { dir: dir.clone(), shard, directory, state, number: 1, copies })
    }

    pub(super) fn home(&self) -> (&DataDir, &Path, (u64, u32)) {
        (&self.dir, &self.directory, (self.shard.generation, self.shard.index))
    }

    pub(super) fn commit(
        &mut self,
        changes: &Changes,
        deleted_through: u64,
    ) -> Result<(), WriteError> {
        self.state.apply(changes.clone(), deleted_through);
        if self.copies.as_ref().is_none_or(|copies| copies.end >= copies.compact_at) {
            match self.compact() {
                // Compaction needs space and descriptors, which one more frame may do without.
                Err(error) if !error.is_fatal() && self.copies.is_some() => {
                    tracing::debug!(%error, "the journal's compaction is put off");
                }
                result => return result,
            }
        }
        self.append(changes)
    }

    fn append(&mut self, changes: &Changes) -> Result<(), WriteError> {
        let changes = changes.iter().map(|(group, record)| (group, record.as_ref()));
        let number = self.number + 1;
        let frame = frame::encode(self.shard, number, false, self.state.deleted_through, changes);
        let paths = self.shard.copies(&self.directory);
        let copies = self.copies.as_mut().expect("unlike copies are compacted, not appended to");

        let end = copies.end + frame.len() as u64;
        if end > MAX_WHOLE_FILE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into()).or_retry("extend", &paths[0]);
        }
        if end > copies.reserved {
            let reserved = end.next_multiple_of(GROWTH_BYTES);
            let zeros = vec![0; (reserved - copies.reserved) as usize];
            for (file, path) in copies.files.iter().zip(&paths) {
                files::write(&**file, copies.reserved, &zeros).or_retry("extend", path)?;
            }
            copies.reserved = reserved;
        }

        // One copy at a time: a power cut may garble the sector that the frame shares with the
        // one before it, and must not do so in both.
        self.number = number;
        let count = if Bug::OneJournalCopy.is_planted() { 1 } else { paths.len() };
        let result = copies.files.iter().zip(&paths).take(count).try_for_each(|(file, path)| {
            files::write(&**file, copies.end, &frame).or_retry("write", path)?;
            file.sync().or_fatal("sync", path)
        });
        match result {
            Ok(()) => copies.end = end,
            Err(_) => self.copies = None,
        }
        result
    }

    /// Replaces each copy by one full frame. If only one is replaced before a crash, recovery
    /// starts from that frame, and the other copy still holds all that was confirmed.
    fn compact(&mut self) -> Result<(), WriteError> {
        let disk = self.dir.disk();
        let image = Image::new(self.shard, self.number + 1, &self.state);
        let [a, b] = self.shard.copies(&self.directory);
        let a = Staged::write(disk, &a, &image.bytes)?;
        let b = Staged::write(disk, &b, &image.bytes)?;

        self.number += 1;
        self.copies = None;
        let files = [a.install(disk)?, b.install(disk)?];
        files::sync_dir(disk, &self.directory)?;
        self.copies = Some(Copies::new(files, &image));
        Ok(())
    }
}
