//! The second half of a restart: makes the disk hold exactly what the scan found.
//!
//! After a crash at any step, the next scan finds at least the same entries.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use stamplog_vsr::planted::Bug;
use stamplog_vsr::{Ending, OpNumber};

use super::base::Base;
use super::index::{self, INTERVAL, IndexFile, IndexTail, Point};
use super::reader::Reader;
use super::scan::{Layout, READ_AHEAD_BYTES};
use super::sync::Unsynced;
use super::witness::Witness;
use super::{Active, Contents, Log, Scan, cut, rebase};
use crate::entry_format::Header;
use crate::error::Context;
use crate::files::Staged;
use crate::place::{Cursor, Segment};
use crate::{File, OpenError, ReadError, WriteError, files};

impl Scan {
    /// Cuts whatever follows the head, and makes the rest durable. `mark` is how far the log is
    /// known to be synced; a clean log that ends at or below it is opened without a sync.
    pub fn open(self, mark: OpNumber, segment_bytes: u64) -> Result<Log, OpenError> {
        let mut layout = self.layout;
        let head = layout.end.head().op;
        let anchor = layout.checkpoint.map(|(point, _)| point);
        let checkpoint = anchor.map_or(OpNumber(0), |point| point.cursor.op);
        let broken = self.ending != Ending::Clean;
        let must_sync = broken || head > mark || layout.unusable_checkpoint || layout.unsynced_cut;

        let mut witness = Witness::default();
        if head > mark {
            witness.lower(&layout.dir, head)?
        } else {
            witness.remove(&layout.dir)?
        }
        if broken {
            cut::create_marker(&layout.dir)?;
        }
        layout.settle_base()?;
        layout.remove_beyond_head()?;
        let mut active = None;
        for &segment in &layout.segments[layout.holding(checkpoint)..] {
            let (opened, file, rewritten) = layout.open_segment(segment, mark)?;
            let is_last = layout.segments.last() == Some(&segment);
            if rewritten || (is_last && must_sync) {
                file.sync().or_fatal("sync", &layout.dir.data(segment))?;
            }
            opened.file.keep(file);
            active = Some(opened);
        }

        let Layout { dir, base, segments, .. } = layout;
        let segments = base.with_the_first(segments);
        let replaced = rebase::replaced_files(&dir, &base, segments.first().copied())?;
        if must_sync || !replaced.is_empty() {
            dir.sync_with_parents()?;
            files::remove(dir.disk(), &dir.cut_marker())?;
        }
        for name in replaced {
            files::remove(dir.disk(), &dir.path().join(name))?;
        }
        Ok(Log {
            contents: Contents { active, anchor, ..Contents::new(dir, base, segments) },
            life: Arc::default(),
            segment_bytes,
            unsynced: Unsynced::default(),
            redone: Default::default(),
            witness,
            checkpoint,
            indexed: Arc::new(AtomicU64::new(checkpoint.0)),
        })
    }
}

impl Layout {
    /// Makes both copies of the base durable, if anything that it replaces may be about to go.
    fn settle_base(&self) -> Result<(), OpenError> {
        let disk = self.dir.disk();
        if let Some(path) = &self.stale_base
            && let Some(stored) = Base::read(&self.dir)?
        {
            Staged::write(disk, path, &stored.base.encode(&stored.snapshot))?.install(disk)?;
        }
        let is_empty = self.base.counter > 0 && self.end_segment.is_none();
        if self.stale_base.is_some() || is_empty {
            files::sync_dir(disk, self.dir.path())?;
        }
        Ok(())
    }

    /// Removes the files that hold nothing up to the head, last first, as a cut does.
    fn remove_beyond_head(&mut self) -> Result<(), WriteError> {
        let disk = self.dir.disk();
        if self.unusable_checkpoint {
            files::remove(disk, &self.dir.checkpoint())?;
        }
        let last_kept = self.end_segment;
        while let Some(segment) = self.segments.pop_if(|segment| Some(*segment) > last_kept) {
            cut::remove_segment(&self.dir, segment)?;
        }
        // An index left without its segment would be stale if a segment of that name came again.
        for &index in self.indexes.iter().filter(|&&index| Some(index) > last_kept) {
            files::remove(disk, &self.dir.index(index))?;
        }
        Ok(())
    }

    /// Walks the part of a segment that the scan verified, to index it and to write again what
    /// lies above `mark`. Also returns the open file, and whether anything did.
    fn open_segment(
        &self,
        segment: Segment,
        mark: OpNumber,
    ) -> Result<(Active, Arc<dyn File>, bool), OpenError> {
        let path = self.dir.data(segment);
        let mut reader = self.reader(segment).map_err(ReadError::from)?;
        if let Some((_, end)) = self.checkpoint.filter(|(p, _)| p.cursor.op >= segment.first_op) {
            reader.cursor = end;
        }
        if self.segments.last() == Some(&segment) && reader.end > self.end.position {
            reader.file.set_len(self.end.position).or_retry("cut", &path)?;
            reader.end = self.end.position;
        }

        // Points above the checkpoint may be stale. Opening the index refuses a newer format.
        IndexFile::open(&self.dir, segment)?;
        index::shorten(&self.dir, segment, reader.cursor.position)?;
        let mut index = IndexTail::new(segment, reader.cursor.position);
        let mut note = |cursor: Cursor, header: &Header| {
            if index.push(Point::new(cursor, header)) {
                index.flush(&self.dir);
            }
        };

        reader.read_ahead = INTERVAL as usize;
        while reader.cursor.op <= mark
            && let Some(header) = reader.peek().map_err(ReadError::from)?
        {
            note(reader.cursor, &header);
            reader.skip(&header);
        }
        let rewritten = reader.cursor.position < reader.end;
        self.rewrite(&mut reader, note)?;
        // The caller goes on from the scan's head, which may have waited long for the journal.
        if self.segments.last() == Some(&segment) && reader.cursor.op != self.end.op {
            return Err(reader.damaged("the file has lost its end since it was scanned").into());
        }
        index.flush(&self.dir);
        let active = Active { segment, file: self.dir.kept(segment), end: reader.cursor, index };
        Ok((active, reader.file, rewritten))
    }

    /// Writes the rest of a segment over itself. After a failed sync the kernel calls pages clean
    /// that never reached the disk, and only a new write makes the next sync cover them. Entries
    /// are checked again first, since such a page may have been dropped since the scan.
    fn rewrite(
        &self,
        reader: &mut Reader<'_>,
        mut note: impl FnMut(Cursor, &Header),
    ) -> Result<(), OpenError> {
        let path = self.dir.data(reader.segment);
        if reader.cursor == reader.segment.start() {
            let header = self.dir.segment_header(reader.segment);
            files::write(&*reader.file, 0, &header).or_retry("write", &path)?;
        }
        while let Some(first) = reader.peek().map_err(ReadError::from)? {
            let start = reader.cursor.position;
            let chunk = reader.fill(READ_AHEAD_BYTES.max(first.entry_bytes()))?;
            let chunk_end = start + chunk.len() as u64;
            let mut next = Some(first);
            while let Some(header) = next {
                note(reader.cursor, &header);
                reader.take(header)?;
                next = reader.peek().map_err(ReadError::from)?;
                next = next.filter(|header| reader.cursor.after(header).position <= chunk_end);
            }
            let checked = &chunk[..(reader.cursor.position - start) as usize];
            if !Bug::NoRewriteAtStart.is_planted() {
                files::write(&*reader.file, start, checked).or_retry("write", &path)?;
            }
        }
        Ok(())
    }
}
