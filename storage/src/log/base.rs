//! The base: what stands for the entries that a log has deleted, and where the rest begins.
//!
//! Unlike a checkpoint it cannot be derived from anything, so it is kept in two copies. Nothing
//! that it replaces is deleted until both are durable.

use std::path::PathBuf;

use bytes::{BufMut, Bytes};
use stamplog_vsr::{Offset, OpNumber, Position, ViewTable};

use super::checkpoint::{decode_views, encode_views};
use super::segment::{self, DATA, INDEX, LogDir, SEGMENT_HEADER_BYTES};
use crate::entry_format::NUMBER_LIMIT;
use crate::error::Context;
use crate::file_format::{Fields, Format};
use crate::place::{Cursor, Segment};
use crate::{ReadError, files};

/// What the entries of a log up to one position have left.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// The last of those entries.
    pub position: Position,
    /// Their views.
    pub views: ViewTable,
    /// The state machine's state.
    pub state: Bytes,
}

impl Snapshot {
    /// Whether a log could have this base.
    pub fn is_possible(&self) -> bool {
        let Position { op, end_offset } = self.position;
        self.views.rows().last().is_some_and(|last| last.op <= op && last.view.0 < NUMBER_LIMIT)
            && op.0 < NUMBER_LIMIT - 1
            && end_offset.0 < NUMBER_LIMIT
    }
}

/// What a running log keeps of its base in memory.
#[derive(Clone)]
pub(super) struct Base {
    /// Rises with each base. The intact copy with the higher one wins.
    pub(super) counter: u64,
    /// The place after the base's last entry, and the segment that has that place. If the next
    /// entry has begun a segment of its own, that one counts instead.
    pub(super) next: Cursor,
    pub(super) segment: Segment,
    pub(super) compacted: Option<Compacted>,
}

/// Names a finished file of compacted records.
#[derive(Clone, Debug)]
pub struct Compacted {
    pub(super) generation: u64,
    pub(super) end: Cursor,
    /// Whatever its writer wants to remember of it.
    pub notes: Bytes,
}

impl Compacted {
    /// The file's size.
    pub fn bytes(&self) -> u64 {
        self.end.position
    }

    pub(super) fn end_offset(&self) -> Offset {
        self.end.offset
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.generation);
        self.end.encode(out);
        out.put_u32_le(self.notes.len() as u32);
        out.put_slice(&self.notes);
    }

    pub(super) fn decode(fields: &mut Fields<'_>) -> Option<Self> {
        let (generation, end) = (fields.u64()?, Cursor::decode(fields)?);
        let notes = Bytes::copy_from_slice(fields.bytes()?);
        (2..NUMBER_LIMIT).contains(&end.op.0).then_some(Self { generation, end, notes })
    }
}

/// A base as its files have it.
pub(super) struct Stored {
    pub(super) base: Base,
    pub(super) snapshot: Snapshot,
    /// The copy that is missing, damaged or older.
    pub(super) stale: Option<PathBuf>,
}

impl Base {
    /// That of a log which has deleted nothing.
    pub(super) fn none() -> Self {
        Self { counter: 0, next: Segment::FIRST.start(), segment: Segment::FIRST, compacted: None }
    }

    pub(super) fn position(&self) -> Position {
        self.next.head()
    }

    /// The place of the first entry of `segment` that lies above the base.
    pub(super) fn start_of(&self, segment: Segment) -> Cursor {
        if segment == self.segment { self.next } else { segment.start() }
    }

    /// Those of a directory's segments that may hold entries above the base.
    pub(super) fn live(&self, mut found: Vec<Segment>) -> Vec<Segment> {
        let is_needed = !found.contains(&self.next.next_segment());
        found.retain(|&s| s.first_op >= self.next.op || (s == self.segment && is_needed));
        found
    }

    /// If the oldest file was lost, reads of its entries must fail rather than start later.
    pub(super) fn with_the_first(&self, mut live: Vec<Segment>) -> Vec<Segment> {
        if live.first().is_some_and(|first| first.first_op > self.next.op) {
            live.insert(0, self.next.next_segment());
        }
        live
    }

    /// Whether the file `name` is of no use to a log with this base, whose first segment is `first`.
    pub(super) fn replaces(&self, name: &str, first: Option<Segment>) -> bool {
        let segment = Segment::parse(name, DATA).or_else(|| Segment::parse(name, INDEX));
        let generation = segment::generation_of(name);
        segment.is_some_and(|segment| segment.first_op < self.next.op && Some(segment) != first)
            || (generation.is_some() && generation != self.compacted.as_ref().map(|c| c.generation))
    }

    /// A whole file.
    pub(super) fn encode(&self, snapshot: &Snapshot) -> Vec<u8> {
        let mut body = Vec::new();
        body.put_u64_le(self.counter);
        body.put_u64_le(self.segment.first_op.0);
        body.put_u64_le(self.segment.base_offset.0);
        self.next.encode(&mut body);
        body.put_u8(self.compacted.is_some().into());
        self.compacted.iter().for_each(|compacted| compacted.encode(&mut body));
        encode_views(&snapshot.views, &mut body);
        body.put_slice(&snapshot.state);
        Format::BASE.wrap(&body)
    }

    fn decode(body: Bytes) -> Option<(Self, Snapshot)> {
        let mut fields = Fields(&body);
        let counter = fields.u64().filter(|&counter| counter < NUMBER_LIMIT)?;
        let segment =
            Segment { first_op: OpNumber(fields.u64()?), base_offset: Offset(fields.u64()?) };
        let next = Cursor::decode(&mut fields)?;
        let compacted = if fields.bool()? { Some(Compacted::decode(&mut fields)?) } else { None };
        let is_placed = (OpNumber(1)..=next.op).contains(&segment.first_op)
            && (SEGMENT_HEADER_BYTES as u64..NUMBER_LIMIT).contains(&next.position);
        let position = is_placed.then(|| next.head())?;
        let views = decode_views(&mut fields)?;
        let snapshot = Snapshot { position, views, state: body.slice_ref(fields.0) };
        snapshot.is_possible().then_some((Self { counter, next, segment, compacted }, snapshot))
    }

    /// The better of the two copies, unless neither is intact.
    pub(super) fn read(dir: &LogDir) -> Result<Option<Stored>, ReadError> {
        let read = |path: &PathBuf| {
            let bytes =
                files::read_whole(dir.disk(), path).or_unreadable(path)?.unwrap_or_default();
            let bytes = Bytes::from(bytes);
            let body = Format::BASE.body(path, &bytes)?;
            Ok::<_, ReadError>(body.and_then(|body| Self::decode(bytes.slice_ref(body))))
        };
        let [a, b] = dir.base_copies();
        let (first, second) = (read(&a)?, read(&b)?);
        let counter = |copy: &Option<(Self, _)>| copy.as_ref().map(|(base, _)| base.counter);
        let (best, stale) = match counter(&first).cmp(&counter(&second)) {
            std::cmp::Ordering::Less => (second, Some(a)),
            std::cmp::Ordering::Equal => (first, None),
            std::cmp::Ordering::Greater => (first, Some(b)),
        };
        Ok(best.map(|(base, snapshot)| Stored { base, snapshot, stale }))
    }
}
