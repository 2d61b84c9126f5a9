//! A segment's index: for every [`INTERVAL`]th byte of the segment, the entry that lies there.
//!
//! The index is a function of the segment. Each point has a fixed slot, so the segment's length
//! says how long the index should be, a failed write leaves only a hole, and anyone may fill a
//! hole without agreeing with the writer.
//!
//! No point outlives its entry. A cut shortens the index at once; that need not be durable,
//! because a checkpoint syncs the points below it and opening discards those above it.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::BufMut;
use stamplog_vsr::View;

use super::segment::LogDir;
use crate::entry_format::{Header, checksum};
use crate::error::Context;
use crate::file_format::{Fields, Format, PREAMBLE_BYTES};
use crate::place::{Cursor, Segment};
use crate::{File, ReadError, WriteError, files};

/// The distance between indexed bytes, and so about the most that a search walks.
pub(super) const INTERVAL: u64 = 16 << 10;
pub(super) const POINT_BYTES: usize = 48;
/// How many new points are written together. As many again stay in memory for reads of the tail.
const BATCH_POINTS: usize = 128;

/// The number of slots for a segment of `len` bytes. Slot `n` is for byte `(n + 1) * INTERVAL`.
pub(super) fn slots(len: u64) -> u64 {
    len.saturating_sub(1) / INTERVAL
}

pub(super) fn slot_position(slot: u64) -> u64 {
    PREAMBLE_BYTES as u64 + slot * POINT_BYTES as u64
}

/// Says where one entry is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Point {
    pub(super) cursor: Cursor,
    /// With the op, this identifies the entry and so all entries before it.
    pub(super) view: View,
    pub(super) entry_bytes: u32,
}

impl Point {
    pub(super) fn new(cursor: Cursor, header: &Header) -> Self {
        Self { cursor, view: header.view, entry_bytes: header.entry_bytes() as u32 }
    }

    /// The byte after the entry.
    pub(super) fn end(&self) -> u64 {
        self.cursor.position.saturating_add(self.entry_bytes.into())
    }

    /// The slots that name the entry.
    pub(super) fn slots(&self) -> Range<u64> {
        slots(self.cursor.position)..slots(self.end())
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        self.cursor.encode(out);
        out.put_u64_le(self.view.0);
        out.put_u32_le(self.entry_bytes);
    }

    pub(super) fn decode(fields: &mut Fields<'_>) -> Option<Self> {
        let cursor = Cursor::decode(fields)?;
        Some(Self { cursor, view: View(fields.u64()?), entry_bytes: fields.u32()? })
    }

    /// Decodes a slot of an index file, which ends in a checksum.
    pub(super) fn decode_checked(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        let point = Self::decode(&mut fields)?;
        (fields.u32()? == checksum(&bytes[..POINT_BYTES - 4])).then_some(point)
    }
}

/// An index file, open for searching.
pub(super) struct IndexFile(Arc<dyn File>);

impl IndexFile {
    /// `None` if the file is missing or its preamble is damaged.
    pub(super) fn open(dir: &LogDir, segment: Segment) -> Result<Option<Self>, ReadError> {
        let path = dir.index(segment);
        let Some(file) = files::if_present(dir.disk().open(&path)).or_unreadable(&path)? else {
            return Ok(None);
        };
        let preamble = files::read(&*file, 0, PREAMBLE_BYTES).unwrap_or_default();
        Ok(Format::INDEX.check(&path, &preamble)?.then_some(Self(file)))
    }

    /// `None` if the point is missing, damaged, or not about the slot's byte.
    pub(super) fn point(&self, slot: u64) -> Option<Point> {
        let bytes = files::read(&*self.0, slot_position(slot), POINT_BYTES).ok()?;
        let point = Point::decode_checked(&bytes)?;
        let covers = (point.cursor.position..point.end()).contains(&((slot + 1) * INTERVAL));
        covers.then_some(point)
    }
}

/// Drops the points for byte `len` and beyond from a segment's index.
pub(super) fn shorten(dir: &LogDir, segment: Segment, len: u64) -> Result<(), WriteError> {
    let path = dir.index(segment);
    let shorten = || {
        let Some(file) = files::if_present(dir.disk().open(&path))? else { return Ok(()) };
        let keep = slot_position(slots(len));
        if file.len()? > keep { file.set_len(keep) } else { Ok(()) }
    };
    shorten().or_retry("shorten", &path)
}

/// The latest points of a segment that is being written or walked, some not yet in the file.
#[derive(Clone)]
pub(super) struct IndexTail {
    segment: Segment,
    first_slot: u64,
    points: Arc<Vec<Point>>,
    /// How many of `points` have been written.
    written: usize,
    /// The slot whose write also writes the preamble.
    opening_slot: u64,
}

impl IndexTail {
    /// For a segment whose first `len` bytes are indexed already.
    pub(super) fn new(segment: Segment, len: u64) -> Self {
        Self {
            segment,
            first_slot: slots(len),
            points: Arc::default(),
            written: 0,
            opening_slot: 0,
        }
    }

    /// For a segment whose first `len` bytes need no points, and whose index may have no preamble.
    pub(super) fn anew(segment: Segment, len: u64) -> Self {
        Self { opening_slot: slots(len), ..Self::new(segment, len) }
    }

    /// The first slot that is in memory, if any is.
    pub(super) fn first_slot(&self) -> Option<u64> {
        (!self.points.is_empty()).then_some(self.first_slot)
    }

    pub(super) fn point(&self, slot: u64) -> Option<Point> {
        self.points.get(usize::try_from(slot.checked_sub(self.first_slot)?).ok()?).copied()
    }

    /// Notes the segment's next entry. Returns whether it is time to [`flush`](Self::flush).
    pub(super) fn push(&mut self, point: Point) -> bool {
        for _ in point.slots() {
            Arc::make_mut(&mut self.points).push(point);
        }
        self.points.len() - self.written >= BATCH_POINTS
    }

    /// Writes the new points. A failure leaves a hole, for a later read to fill.
    pub(super) fn flush(&mut self, dir: &LogDir) {
        if self.written == self.points.len() {
            return;
        }
        if let Err(error) = self.write(dir) {
            let path = dir.index(self.segment);
            tracing::debug!(path = %path.display(), %error, "leaving a hole in an index");
        }
        let old = self.points.len().saturating_sub(BATCH_POINTS);
        self.first_slot += old as u64;
        self.points = Arc::new(self.points[old..].to_vec());
        self.written = self.points.len();
    }

    fn write(&self, dir: &LogDir) -> io::Result<()> {
        let path = dir.index(self.segment);
        let slot = self.first_slot + self.written as u64;
        let file = match files::if_present(dir.disk().open(&path))? {
            Some(file) => file,
            None => dir.disk().create(&path)?,
        };
        // A file that was lost and made again has no preamble until a read rebuilds it whole.
        let (position, mut bytes) = match slot {
            0 => (0, Format::INDEX.preamble()),
            _ => (slot_position(slot), Vec::new()),
        };
        if slot > 0 && slot == self.opening_slot {
            files::write(&*file, 0, &Format::INDEX.preamble())?;
        }
        for point in &self.points[self.written..] {
            let start = bytes.len();
            point.encode(&mut bytes);
            bytes.put_u32_le(checksum(&bytes[start..]));
        }
        files::write(&*file, position, &bytes)
    }
}
