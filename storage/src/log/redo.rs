//! A log's side of its shard's [redo log](crate::RedoLog).

use std::mem;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use stamplog_vsr::{Entry, OpNumber, View};

use super::segment::{LogDir, SEGMENT_HEADER_BYTES};
use super::{Log, SyncJob};
use crate::error::Context;
use crate::open_files::KeptFile;
use crate::place::Segment;
use crate::{DataDir, File, FileSync, GroupId, ReadError, files};

/// Where a record's entries belong.
#[derive(Clone, Copy)]
pub(crate) struct Row {
    pub(crate) group: GroupId,
    pub(crate) epoch: u64,
    pub(crate) segment: Segment,
    pub(crate) position: u64,
    pub(crate) last_op: OpNumber,
    pub(crate) last_view: View,
    pub(crate) bytes: u32,
}

/// Entries that follow each other in one segment.
pub(crate) struct Record {
    pub(crate) row: Row,
    pub(crate) entries: Vec<Entry>,
}

/// A log's sync that a [`RedoLog`](crate::RedoLog) can do instead. Made by [`Log::redo_job`].
#[must_use = "the appends are not durable until it is in a redo log, or is run as a sync"]
pub struct RedoJob {
    pub(crate) record: Record,
    pub(crate) file: Arc<KeptFile>,
    pub(crate) sync: SyncJob,
}

#[derive(Default)]
pub(super) struct Redone {
    /// The most that one record may hold.
    limit: u32,
    /// The last entry that has a record in the current epoch.
    through: OpNumber,
    /// Its file, which the redo log holds on to until it is synced. Earlier files were synced when
    /// the log rolled.
    file: Weak<KeptFile>,
}

/// The appends since the last sync.
#[derive(Default)]
pub(super) struct Recent {
    bytes: u64,
    needs_sync: bool,
    /// Empty once they are too many for a record, or need a sync of the segment.
    entries: Vec<Entry>,
}

impl Log {
    /// Lets up to `bytes` of appends at a time go through a redo log. Until the next sync, the log
    /// holds on to their payloads.
    pub fn allow_redo(&mut self, bytes: u32) {
        assert_eq!(self.unsynced.recent.bytes, 0, "earlier appends would be left out");
        self.redone.limit = bytes;
    }

    pub(super) fn note_recent(&mut self, entries: &[Entry], bytes: u64) {
        let recent = &mut self.unsynced.recent;
        recent.bytes += bytes;
        // An entry without offsets can be acknowledged while the journal shows its replica at rest.
        recent.needs_sync |= entries.iter().any(|entry| entry.end_offset == entry.base_offset);
        match recent.bytes <= self.redone.limit.into() && !recent.needs_sync {
            true => recent.entries.extend_from_slice(entries),
            false => recent.entries = Vec::new(),
        }
    }

    /// In place of [`sync_job`](Self::sync_job), if all that the log has unsynced is a few appends
    /// to a segment with a durable name. `epoch` is that of the group's record.
    pub fn redo_job(&mut self, epoch: u64) -> Option<RedoJob> {
        let (active, dir) = (self.contents.active.as_ref()?, &self.contents.dir);
        let &Entry { op: last_op, view: last_view, .. } = self.unsynced.recent.entries.last()?;
        if !self.unsynced.has_only_appends() || dir.rebuilt.is_pending() {
            return None;
        }
        let Recent { bytes, entries, .. } = mem::take(&mut self.unsynced.recent);
        let (segment, position, file) =
            (active.segment, active.end.position - bytes, Arc::clone(&active.file));
        let row = Row {
            group: dir.group(),
            epoch,
            segment,
            position,
            last_op,
            last_view,
            bytes: bytes as u32,
        };
        (self.redone.through, self.redone.file) = (last_op, Arc::downgrade(&file));
        Some(RedoJob { record: Record { row, entries }, file, sync: self.sync_job() })
    }

    /// `Some` if a replay could bring back entries above `head`. Before they are cut, run this job,
    /// then make a new epoch durable in the journal, and then call [`forget_redo`](Self::forget_redo).
    /// Make no [`RedoJob`] meanwhile.
    pub fn redone_above(&self, head: OpNumber) -> Option<FileSync> {
        (self.redone.through > head)
            .then(|| FileSync(self.redone.file.upgrade().into_iter().collect()))
    }

    /// The log's records are void.
    pub fn forget_redo(&mut self) {
        self.redone = Redone { limit: self.redone.limit, ..Redone::default() };
    }
}

type NamedFile = (PathBuf, Arc<dyn File>);

/// `None` if the segment's file is missing, or is another's.
pub(crate) fn open_for_replay(
    dir: &DataDir,
    group: GroupId,
    segment: Segment,
) -> Result<Option<NamedFile>, ReadError> {
    let dir = LogDir::new(dir, group);
    let path = dir.data(segment);
    let Some(file) = files::if_present(dir.disk().open(&path)).or_unreadable(&path)? else {
        return Ok(None);
    };
    let header = files::read(&*file, 0, SEGMENT_HEADER_BYTES).or_unreadable(&path)?;
    Ok((!dir.is_foreign(segment, &header)?).then_some((path, file)))
}
