//! The records that a base keeps: one immutable file in the format of a segment, with an index.
//!
//! Its entries have op numbers of their own, from 1, and span all offsets from 0 to the base. Each
//! replica makes its own, so an entry cannot be repaired from a peer; only a whole base can.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use stamplog_vsr::{Entry, Offset, OpNumber, View};

use super::append::write_entries;
use super::base::{Base, Compacted};
use super::index::{IndexTail, Point};
use super::reader::Reader;
use super::scan::READ_AHEAD_BYTES;
use super::segment::LogDir;
use super::{Contents, LogView};
use crate::entry_format::Header;
use crate::error::Context;
use crate::place::{Cursor, Hole, Segment};
use crate::{File, ReadError, WriteError, files};

impl Compacted {
    pub(super) fn contents(&self, dir: &LogDir) -> Contents {
        let dir = dir.compacted(self.generation);
        Contents { end: self.end, ..Contents::new(dir, Base::none(), vec![Segment::FIRST]) }
    }
}

impl Hole {
    /// Damage to a base, which only another base can mend.
    pub(super) fn of(base: &Base) -> Self {
        Self { segment: base.segment, cursor: Cursor { op: base.position().op, ..base.next } }
    }

    /// Moves the hole of `error` here.
    pub(super) fn claim(self, error: ReadError) -> ReadError {
        match error {
            ReadError::Damaged { path, position, cause, .. } => {
                ReadError::Damaged { path, position, cause, hole: self }
            }
            other => other,
        }
    }
}

/// Writes the compacted records of a log's next base. Every call blocks.
pub struct CompactedWriter {
    view: LogView,
    dir: LogDir,
    generation: u64,
    file: Arc<dyn File>,
    end: Cursor,
    index: IndexTail,
}

/// Reads a base's compacted records from first to last, even if a later base replaces them.
pub struct CompactedReader {
    dir: Arc<LogDir>,
    file: Arc<dyn File>,
    next: Cursor,
    end: Cursor,
    hole: Hole,
}

impl LogView {
    /// Begins the compacted records of the next base. Blocks.
    pub fn begin_compacted(&self) -> Result<CompactedWriter, WriteError> {
        let generation = self.contents.base.counter + 1;
        let (dir, segment) = (self.contents.dir.compacted(generation), Segment::FIRST);
        files::remove(dir.disk(), &dir.index(segment))?;
        let path = dir.data(segment);
        let file = self.create(&path)?;
        files::write(&*file, 0, &dir.segment_header(segment)).or_retry("write", &path)?;
        let (end, index) = (segment.start(), IndexTail::new(segment, 0));
        Ok(CompactedWriter { view: self.clone(), dir, generation, file, end, index })
    }

    /// Opens the base's compacted records, if it has any. Blocks.
    pub fn open_compacted(&self) -> Result<Option<CompactedReader>, ReadError> {
        let Some(compacted) = &self.contents.compacted else { return Ok(None) };
        let (hole, next) = (Hole::of(&self.contents.base), Segment::FIRST.start());
        let reader = Reader::open(&compacted.dir, Segment::FIRST, next)
            .map_err(|stop| self.contents.unless_outdated(hole.claim(stop.into())))?;
        let (dir, file) = (Arc::clone(&compacted.dir), reader.file);
        Ok(Some(CompactedReader { dir, file, next, end: compacted.end, hole }))
    }
}

impl CompactedWriter {
    /// The first offset that no entry spans yet.
    pub fn end_offset(&self) -> Offset {
        self.end.offset
    }

    /// Adds entries whose offsets go on from the last one's. It gives them new ops and views.
    pub fn append(&mut self, mut entries: Vec<Entry>) -> Result<(), WriteError> {
        let path = self.dir.data(Segment::FIRST);
        let (mut end, mut points) = (self.end, Vec::new());
        for entry in &mut entries {
            (entry.op, entry.view) = (end.op, View(0));
            let header = Header::of(entry);
            if !end.precedes(&header) || header.check_fields().is_err() {
                let why = format!("an entry at offset {} is out of place", entry.base_offset);
                return Err(io::Error::other(why)).or_retry("write", &path);
            }
            points.push(Point::new(end, &header));
            end = end.after(&header);
        }
        write_entries(&*self.file, self.end.position, &[], &entries).or_retry("write", &path)?;
        self.end = end;
        for point in points {
            if self.index.push(point) {
                self.flush_index();
            }
        }
        Ok(())
    }

    fn flush_index(&mut self) {
        self.view.life.unless_ended(|| self.index.flush(&self.dir));
    }

    /// Syncs the files. `None` if they hold no entry.
    pub fn finish(mut self, notes: Bytes) -> Result<Option<Compacted>, WriteError> {
        self.flush_index();
        self.file.sync().or_fatal("sync", &self.dir.data(Segment::FIRST))?;
        files::sync_file(self.dir.disk(), &self.dir.index(Segment::FIRST))?;
        let compacted = Compacted { generation: self.generation, end: self.end, notes };
        Ok((self.end.op > OpNumber(1)).then_some(compacted))
    }
}

impl CompactedReader {
    /// The next entries, verified: about `max_bytes` of them, or none at the end. Blocks.
    pub fn read(&mut self, max_bytes: u64) -> Result<Vec<Entry>, ReadError> {
        let file = Arc::clone(&self.file);
        let mut reader = Reader::new(&self.dir, Segment::FIRST, self.next, file, self.end.position);
        reader.read_ahead = READ_AHEAD_BYTES.min(max_bytes as usize);
        let mut entries = Vec::new();
        while reader.cursor.position - self.next.position <= max_bytes
            && let Some(header) = reader.peek().map_err(|stop| self.hole.claim(stop.into()))?
        {
            entries.push(reader.take(header).map_err(|error| self.hole.claim(error))?);
        }
        self.next = reader.cursor;
        Ok(entries)
    }
}
