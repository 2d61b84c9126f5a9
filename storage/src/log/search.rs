//! Finds an entry: the segment by its name, a nearby entry by the index, the rest by walking.
//!
//! The index only shortens the walk. A point is used once the entry that it names is found there,
//! and an index that is missing or wrong is rebuilt on the way.

use stamplog_vsr::{Entry, Offset, OpNumber};

use super::Contents;
use super::index::{self, INTERVAL, IndexFile, IndexTail, Point};
use super::reader::Reader;
use super::segment;
use crate::ReadError;
use crate::entry_format::{HEADER_BYTES, Header};
use crate::place::{Cursor, Segment};

/// Where a read starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seek {
    /// At this entry.
    Op(OpNumber),
    /// At the entry whose span holds this offset, which may be a gap.
    Offset(Offset),
    /// At the first entry whose `max_timestamp_ms` is at least this, among those that hold this
    /// offset or later ones.
    Time(i64, Offset),
}

impl Seek {
    /// Whether no entry of the segment before `cursor` is wanted.
    fn is_past(self, cursor: Cursor) -> bool {
        match self {
            Self::Op(op) => cursor.op <= op,
            Self::Offset(offset) => cursor.offset <= offset,
            Self::Time(time, from) => cursor.max_timestamp_ms < time || cursor.offset <= from,
        }
    }

    fn wants(self, header: &Header) -> bool {
        match self {
            Self::Op(op) => header.op >= op,
            Self::Offset(offset) => header.end_offset > offset,
            Self::Time(time, from) => {
                header.max_timestamp_ms >= time && header.end_offset > from.max(header.base_offset)
            }
        }
    }
}

/// A search within one segment. When it succeeds, the reader is just before the entry.
pub(super) struct Search<'a> {
    contents: &'a Contents,
    pub(super) reader: Reader<'a>,
    /// The points in memory, if this is the active segment.
    tail: Option<&'a IndexTail>,
    /// Opened when first needed, which a read of the tail never does.
    file: Option<Option<IndexFile>>,
    saw_hole: bool,
}

impl Contents {
    /// The first entry up to `through` that `seek` wants.
    pub(super) fn find(
        &self,
        seek: Seek,
        through: OpNumber,
    ) -> Result<Option<(Search<'_>, Header)>, ReadError> {
        let head = self.head();
        let through = through.min(head.op);
        let base = self.base.position();
        let start = match seek {
            Seek::Op(op) if op > through => return Ok(None),
            Seek::Offset(offset) if offset >= head.end_offset => return Ok(None),
            Seek::Op(op) if op <= base.op && base.op > OpNumber(0) => {
                return Err(ReadError::Trimmed);
            }
            Seek::Offset(offset) if offset < base.end_offset => return Err(ReadError::Trimmed),
            // Timestamps are in no order, so every later segment may hold the first match.
            Seek::Time(_, from) => Seek::Offset(from),
            _ => seek,
        };
        let started = self.segments.partition_point(|segment| start.is_past(segment.start()));

        for (at, &segment) in self.segments.iter().enumerate().skip(started.saturating_sub(1)) {
            if segment.first_op > through {
                break;
            }
            if let Seek::Time(time, _) = seek
                && at + 1 < self.segments.len()
                && self.span(at).max_timestamp_ms < time
            {
                continue;
            }
            let mut search = Search::new(self, segment)?;
            if let Some(header) = search.run(seek, through)? {
                return Ok(Some((search, header)));
            }
            let end = search.reader.cursor;
            if end.op <= through && self.segments.get(at + 1) != Some(&end.next_segment()) {
                let cause =
                    format!("op {} is missing: the file is short, or the next is gone", end.op);
                return Err(search.reader.damaged(cause));
            }
        }
        Ok(None)
    }

    /// Entry `op`, which the log holds.
    pub(super) fn find_op(&self, op: OpNumber) -> Result<(Search<'_>, Header), ReadError> {
        let found = self.find(Seek::Op(op), op)?;
        Ok(found.unwrap_or_else(|| panic!("op {op} is not in a log of {} ops", self.head().op)))
    }
}

impl<'a> Search<'a> {
    fn new(contents: &'a Contents, segment: Segment) -> Result<Self, ReadError> {
        let dir = &*contents.dir;
        let active = contents.active.as_ref().filter(|active| active.segment == segment);
        let start = contents.base.start_of(segment);
        let mut reader = match active {
            Some(active) => contents.read_active(active)?,
            None => Reader::open(dir, segment, start)?,
        };
        reader.read_ahead = INTERVAL as usize + HEADER_BYTES;
        let tail = active.map(|active| &active.index);
        Ok(Self { contents, reader, tail, file: None, saw_hole: false })
    }

    fn run(&mut self, seek: Seek, through: OpNumber) -> Result<Option<Header>, ReadError> {
        let mut misled = false;
        let mut highest = through;
        while let Some(point) = self.nearest(seek, highest)? {
            self.reader.cursor = point.cursor;
            if matches!(self.reader.peek(), Ok(Some(h)) if Point::new(point.cursor, &h) == point) {
                break;
            }
            // Either the point or its entry is wrong. A walk from an earlier point shows which.
            misled = true;
            highest = OpNumber(point.cursor.op.0 - 1);
            self.reader.cursor = self.reader.start;
        }

        let found = self.walk(seek, through)?;
        if self.saw_hole || (misled && found.is_some()) {
            self.rebuild_index();
        }
        Ok(found)
    }

    fn walk(&mut self, seek: Seek, through: OpNumber) -> Result<Option<Header>, ReadError> {
        while self.reader.cursor.op <= through {
            match self.reader.peek()? {
                Some(header) if !seek.wants(&header) => self.reader.skip(&header),
                found => return Ok(found),
            }
        }
        Ok(None)
    }

    /// The last point up to op `highest` from which a walk would find the entry.
    fn nearest(&mut self, seek: Seek, highest: OpNumber) -> Result<Option<Point>, ReadError> {
        let first_op = self.reader.start.op;
        let usable =
            |p: &Point| (first_op..=highest).contains(&p.cursor.op) && seek.is_past(p.cursor);
        let (indexed, _) = self.partition(usable)?;
        let segments = &self.contents.segments;
        let anchor = self.contents.anchor.filter(usable).filter(|anchor| {
            segments[segment::holding(segments, anchor.cursor.op)] == self.reader.segment
        });
        Ok(indexed.into_iter().chain(anchor).max_by_key(|point| point.cursor.op))
    }

    /// A byte before which lie all the entries from the cursor on that are wanted: those up to op
    /// `through` that fit in `max_bytes`. It is within an interval of the last such entry's end.
    pub(super) fn limit(&mut self, through: OpNumber, max_bytes: usize) -> Result<u64, ReadError> {
        let start = self.reader.cursor.position;
        let limit = start.saturating_add(max_bytes as u64).min(self.reader.end);
        if limit <= start + INTERVAL {
            return Ok(limit);
        }
        let (_, beyond) = self.partition(|p| p.cursor.op <= through && p.end() <= limit)?;
        Ok(beyond.map_or(limit, |point| point.cursor.position.min(limit)))
    }

    /// By binary search, the last point for which `holds` is true and the first for which not.
    fn partition(
        &mut self,
        holds: impl Fn(&Point) -> bool,
    ) -> Result<(Option<Point>, Option<Point>), ReadError> {
        let (mut last_true, mut first_false) = (None, None);
        let (mut low, mut high) =
            (index::slots(self.reader.start.position), index::slots(self.reader.end));
        let mut first_probe = self.tail.and_then(IndexTail::first_slot).filter(|&slot| slot >= low);
        while low < high {
            let slot = first_probe.take().unwrap_or(low + (high - low) / 2);
            match self.point(slot)? {
                Some(point) if holds(&point) => (last_true, low) = (Some(point), slot + 1),
                Some(point) => (first_false, high) = (Some(point), slot),
                None => (self.saw_hole, high) = (true, slot),
            }
        }
        Ok((last_true, first_false))
    }

    fn point(&mut self, slot: u64) -> Result<Option<Point>, ReadError> {
        if let Some(point) = self.tail.and_then(|tail| tail.point(slot)) {
            return Ok(Some(point));
        }
        if self.file.is_none() {
            self.file = Some(IndexFile::open(&self.contents.dir, self.reader.segment)?);
        }
        Ok(self.file.as_ref().and_then(|file| file.as_ref()?.point(slot)))
    }

    /// Rebuilds the index unless it has the right points for `entries`, which start at the cursor.
    pub(super) fn check_index(&mut self, entries: &[Entry]) -> Result<(), ReadError> {
        let mut cursor = self.reader.cursor;
        for header in entries.iter().map(Header::of) {
            let point = Point::new(cursor, &header);
            for slot in point.slots() {
                if self.point(slot)? != Some(point) {
                    self.rebuild_index();
                    return Ok(());
                }
            }
            cursor = cursor.after(&header);
        }
        Ok(())
    }

    /// Writes the segment's points again, as far as its entries can be walked.
    fn rebuild_index(&mut self) {
        let Contents { dir, era, .. } = self.contents;
        let mut reader = self.reader.restart();
        reader.read_ahead = self.reader.read_ahead;
        let mut tail = IndexTail::anew(reader.segment, reader.start.position);
        // After a cut these points may be for entries that are gone.
        let flush = |tail: &mut IndexTail| era.unless_ended(|| tail.flush(dir)).is_some();
        while let Ok(Some(header)) = reader.peek() {
            if tail.push(Point::new(reader.cursor, &header)) && !flush(&mut tail) {
                return;
            }
            reader.skip(&header);
        }
        if flush(&mut tail) {
            dir.rebuilt.note(reader.segment);
            tracing::info!(path = %dir.index(reader.segment).display(), "rebuilt an index");
        }
        self.file = None;
    }
}
