//! Drops the end of a log.

use std::io::ErrorKind;
use std::sync::Arc;

use stamplog_vsr::OpNumber;
use stamplog_vsr::planted::Bug;

use super::base::Base;
use super::era::Era;
use super::index::{self, IndexTail};
use super::segment::LogDir;
use super::{Active, Log};
use crate::error::Context;
use crate::open_files::KeptFile;
use crate::place::Segment;
use crate::{File, WriteError, files};

impl Log {
    /// Drops the entries above `head`, in the page cache. Sync before appending again, or a power
    /// cut could leave a mix of old entries and new.
    ///
    /// A hole that hides the new head makes it fail, until the hole is [mended](Log::mend_job).
    ///
    /// # Panics
    ///
    /// If `head` is below the checkpoint or the base, or the log is [`redone_above`](Log::redone_above) it.
    pub fn cut(&mut self, head: OpNumber) -> Result<(), WriteError> {
        let base = self.base().op;
        let least = self.checkpoint.max(base);
        assert!(head >= least, "a cut to {head} passes the checkpoint or the base at {least}");
        let is_void = self.redone_above(head).is_none() || Bug::NoRedoVoiding.is_planted();
        assert!(is_void, "a replay would undo a cut to {head}");
        if head >= self.head().op {
            return Ok(());
        }
        let dir = Arc::clone(&self.contents.dir);
        self.flush_index();
        dir.data_dir().open_files().make_room()?;
        let active = (head > base).then(|| self.active_ending_at(head)).transpose()?;
        let (active, opened) = active.unzip();
        let shared = if active.is_none() { self.shared_with_base()? } else { None };
        self.begin_cut()?;
        self.witness.lower(&dir, head)?;
        if let Some(active) = &active {
            index::shorten(&dir, active.segment, active.end.position)?;
        }

        // There is no way back from here. Last file first, so that a kill halfway leaves no gap.
        Era::cut(&mut self.contents.era, head);
        let segments = Arc::make_mut(&mut self.contents.segments);
        while let Some(segment) = segments.pop_if(|last| last.first_op > head) {
            remove_segment(&dir, segment).map_err(WriteError::into_fatal)?;
        }
        match active.as_ref().zip(opened) {
            Some((Active { file, end, .. }, opened)) => {
                file.change_with(opened).set_len(end.position).or_fatal("cut", file.path())?;
            }
            None => segments.clear(),
        }
        let Base { segment, next, .. } = *self.contents.base;
        let shared = shared.map(|opened| (self.kept(segment), opened));
        self.unsynced.keep_sealed_before(active.as_ref().map_or(Segment::FIRST, |a| a.segment));
        if let Some((file, opened)) = shared {
            file.change_with(opened).set_len(next.position).or_fatal("cut", file.path())?;
            self.unsynced.note_sealed(segment, file);
        }
        self.contents.spans.forget(|segment| Some(segment) >= active.as_ref().map(|a| a.segment));
        self.contents.active = active;
        Ok(())
    }

    /// The file in which entries follow the base's last one. A cut to the base only shortens it, and
    /// leaves it to a sweep: until then the base may not be durable.
    fn shared_with_base(&self) -> Result<Option<Arc<dyn File>>, WriteError> {
        let (dir, segment) = (&self.contents.dir, self.contents.base.segment);
        if segment.first_op > self.base().op {
            return Ok(None);
        }
        let path = dir.data(segment);
        files::if_present(dir.disk().open(&path)).or_retry("open", &path)
    }

    fn active_ending_at(&self, head: OpNumber) -> Result<(Active, Arc<dyn File>), WriteError> {
        let found = self.contents.find_op(head);
        let (search, header) = found.map_err(|e| e.blocks("cut", self.contents.dir.path()))?;
        let reader = search.reader;
        let end = reader.cursor.after(&header);
        let index = IndexTail::new(reader.segment, end.position);
        let file = self.kept(reader.segment);
        Ok((Active { segment: reader.segment, file, end, index }, reader.file))
    }

    /// A file that may have unsynced changes must go on with the descriptor that made them.
    fn kept(&self, segment: Segment) -> Arc<KeptFile> {
        let active = self.contents.active.as_ref().filter(|active| active.segment == segment);
        let known = active.map(|active| &active.file).or(self.unsynced.sealed(segment));
        known.cloned().unwrap_or_else(|| self.contents.dir.kept(segment))
    }

    /// Leaves the marker of an unsynced cut, for the next sync job to remove.
    pub(super) fn begin_cut(&mut self) -> Result<(), WriteError> {
        // A job from before this cut must neither remove its marker nor restore its index points.
        Era::fence(&mut self.contents.era);
        self.unsynced.directory = true;
        self.unsynced.cut = true;
        create_marker(&self.contents.dir)
    }
}

/// After a kill, an unsynced cut looks like a clean log that needs no sync, and yet a power cut
/// would bring the old entries back among new ones. This empty file tells the two apart.
pub(super) fn create_marker(dir: &LogDir) -> Result<(), WriteError> {
    let path = dir.cut_marker();
    match dir.disk().create(&path) {
        // Cutting is one of the ways in which a full disk gets space back.
        Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
            Ok(())
        }
        result => result.map(drop).or_retry("create", &path),
    }
}

pub(super) fn remove_segment(dir: &LogDir, segment: Segment) -> Result<(), WriteError> {
    files::remove(dir.disk(), &dir.index(segment))?;
    files::remove(dir.disk(), &dir.data(segment))
}
