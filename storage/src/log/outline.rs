//! The size and the times of each segment. A start reads none of them, so they are found when
//! first needed, and remembered while the segment stays as it is.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use stamplog_vsr::{EntryKind, OpNumber, Position};

use super::{Compacted, Contents, LogView};
use crate::ReadError;
use crate::place::Segment;

/// One segment, as far as it lies above the base.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// Its last entry.
    pub end: Position,
    /// The size of its file.
    pub bytes: u64,
    /// How much of that the base has replaced.
    pub spent_bytes: u64,
    /// When its first and last records were appended. `None` if it has none, or damage hides them.
    pub appended_ms: Option<(i64, i64)>,
    /// No record in it has a later timestamp.
    pub max_timestamp_ms: i64,
}

#[derive(Default)]
pub(super) struct Spans(Mutex<BTreeMap<Segment, Span>>);

impl Spans {
    /// Call it after ending the era, so that no older job puts them back.
    pub(super) fn forget(&self, mut is_stale: impl FnMut(Segment) -> bool) {
        self.known().retain(|&segment, _| !is_stale(segment));
    }

    fn known(&self) -> MutexGuard<'_, BTreeMap<Segment, Span>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl LogView {
    /// The size of the segments and the compacted records. Blocks.
    pub fn bytes(&self) -> u64 {
        let segments = self.outline().into_iter().map(|span| span.bytes);
        segments.chain(self.compacted().map(Compacted::bytes)).fold(0, u64::saturating_add)
    }

    /// All segments, oldest first. Blocks.
    pub fn outline(&self) -> Vec<Span> {
        (0..self.contents.segments.len()).map(|at| self.contents.span(at)).collect()
    }
}

impl Contents {
    pub(super) fn span(&self, at: usize) -> Span {
        let (segment, next) = (self.segments[at], self.segments.get(at + 1));
        let end = next.map_or(self.head(), |next| next.start().head());
        if let Some(&span) = self.spans.known().get(&segment).filter(|span| span.end == end) {
            return span;
        }
        let spent_bytes = self.base.start_of(segment).position - segment.start().position;
        let Ok(span) = self.measure(segment, end, spent_bytes) else {
            let file = self.dir.disk().open(&self.dir.data(segment));
            let bytes = file.and_then(|file| file.len()).unwrap_or(0);
            return Span { end, bytes, spent_bytes, appended_ms: None, max_timestamp_ms: i64::MAX };
        };
        self.era.unless_ended(|| self.spans.known().insert(segment, span));
        span
    }

    fn measure(
        &self,
        segment: Segment,
        end: Position,
        spent_bytes: u64,
    ) -> Result<Span, ReadError> {
        let (search, last) = self.find_op(end.op)?;
        let after = search.reader.cursor.after(&last);
        // A gap has no time, and an order's says nothing of the records' age.
        let time_of_records = |ops: &mut dyn Iterator<Item = u64>| {
            for op in ops {
                let (_, header) = self.find_op(OpNumber(op))?;
                if header.kind == EntryKind::Data {
                    return Ok(Some(header.append_time_ms));
                }
            }
            Ok::<_, ReadError>(None)
        };
        let ops = self.base.start_of(segment).op.0..=end.op.0;
        let (first, last) = (time_of_records(&mut ops.clone())?, time_of_records(&mut ops.rev())?);
        let (bytes, max_timestamp_ms) = (after.position, after.max_timestamp_ms);
        Ok(Span { end, bytes, spent_bytes, appended_ms: first.zip(last), max_timestamp_ms })
    }
}
