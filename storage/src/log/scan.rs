//! The first half of a restart: finds where a log ends and how, changing nothing. The caller must
//! make its conclusions durable before [`Scan::open`] destroys the evidence.

use std::path::PathBuf;

use bytes::Bytes;
use stamplog_vsr::planted::Bug;
use stamplog_vsr::{Ending, Entry, OpNumber, Position, ViewTable};

use super::Log;
use super::base::{Base, Snapshot};
use super::checkpoint::Checkpoint;
use super::index::Point;
use super::reader::{Reader, Stop};
use super::segment::{self, CUT_MARKER, DATA, INDEX, LogDir};
use super::witness::Witness;
use crate::error::Context;
use crate::file_format::Format;
use crate::place::{Cursor, Hole, Segment};
use crate::{DataDir, GroupId, OpenError, ReadError, files};

pub(super) const READ_AHEAD_BYTES: usize = 1 << 20;
/// Nothing that is left can tell whether the log ever had a base.
const NO_BEGINNING: &str =
    "the log's beginning is lost: either base.a and base.b, or the segments before this one";

/// What a scan shows its caller, in the log's order.
#[derive(Clone, Copy, Debug)]
pub enum Replay<'a> {
    /// The state as of `position`, from the checkpoint or else from the base. Comes first, if at all.
    Checkpoint {
        /// The last entry that the state reflects.
        position: Position,
        /// What was given to [`Log::checkpoint_job`], or staged.
        state: &'a [u8],
    },
    /// The next entry. Its payload is a slice of a large buffer, so copy what is to be kept.
    Entry(&'a Entry),
}

/// What a log was found to hold.
pub struct Scan {
    /// The last whole entry.
    pub head: Position,
    /// The views of the entries up to `head`.
    pub views: ViewTable,
    /// What follows `head`.
    pub ending: Ending,
    /// The file and byte at which the log broke off, and why, unless `ending` is clean.
    pub damage: Option<String>,
    /// The base's state, even if a checkpoint was shown instead. That may have been taken earlier.
    pub base_state: Option<Bytes>,
    pub(super) hole: Option<Hole>,
    /// How far the last process says that it wrote.
    written: OpNumber,
    pub(super) layout: Layout,
}

/// What opening needs from the scan.
pub(super) struct Layout {
    pub(super) dir: LogDir,
    pub(super) base: Base,
    /// The copy of the base that must be written again.
    pub(super) stale_base: Option<PathBuf>,
    /// Without those that the base replaces.
    pub(super) segments: Vec<Segment>,
    pub(super) indexes: Vec<Segment>,
    /// The checkpoint's entry, and the place after it, from which the scan went on.
    pub(super) checkpoint: Option<(Point, Cursor)>,
    /// The place after the last whole entry.
    pub(super) end: Cursor,
    /// The segment that holds that entry.
    pub(super) end_segment: Option<Segment>,
    pub(super) unusable_checkpoint: bool,
    pub(super) unsynced_cut: bool,
}

impl Log {
    /// Shows `visit` the checkpoint, if there is one that the segments agree with, and then each
    /// later entry, verified. Holds one read buffer at a time, and no file once it returns.
    pub fn scan(
        dir: &DataDir,
        group: GroupId,
        mut visit: impl FnMut(Replay<'_>),
    ) -> Result<Scan, OpenError> {
        let dir = LogDir::new(dir, group);
        let names = files::list(dir.disk(), dir.path())?;
        let named = |suffix| names.iter().filter_map(move |name| Segment::parse(name, suffix));
        let (base, snapshot, stale_base) = match Base::read(&dir)? {
            Some(stored) => (stored.base, Some(stored.snapshot), stored.stale),
            None => (Base::none(), None, None),
        };
        let mut layout = Layout {
            dir,
            segments: base.live(named(DATA).collect()),
            indexes: named(INDEX).collect(),
            checkpoint: None,
            end: base.next,
            base,
            stale_base,
            end_segment: None,
            unusable_checkpoint: false,
            unsynced_cut: names.iter().any(|name| name == CUT_MARKER),
        };

        let base_state = snapshot.as_ref().map(|snapshot| snapshot.state.clone());
        let mut views = match (layout.replay_checkpoint(&mut visit)?, snapshot) {
            (Some(views), _) => views,
            (None, Some(Snapshot { position, views, state })) => {
                visit(Replay::Checkpoint { position, state: &state });
                views
            }
            (None, None) => ViewTable::default(),
        };
        let first = layout.checkpoint.map_or(0, |(point, _)| layout.holding(point.cursor.op));
        let (mut ending, mut found) = (Ending::Clean, None);
        for at in first..layout.segments.len() {
            let resume = at == first && layout.checkpoint.is_some();
            let Err(stop) = layout.replay_segment(at, resume, &mut views, &mut visit) else {
                continue;
            };
            let short = matches!(stop, Stop::Short(_)) && at + 1 == layout.segments.len();
            ending = if short { Ending::Short } else { Ending::Broken };
            found = Some(describe_damage(stop)?);
            // Opening deletes the rest, which it must not do to the work of a newer release.
            for &segment in &layout.segments[at..] {
                layout.reader(segment).err().map(describe_damage).transpose()?;
            }
            break;
        }
        let (damage, hole) = found.unzip();
        let written = Witness::read(&layout.dir)?;
        Ok(Scan {
            head: layout.end.head(),
            views,
            ending,
            damage,
            base_state,
            hole,
            written,
            layout,
        })
    }
}

impl Scan {
    /// As [`Log::base`].
    pub fn base(&self) -> Position {
        self.layout.base.position()
    }

    /// How far the log must reach if nothing but a crash has happened to it.
    pub fn owed(&self, mark: OpNumber, page_cache_survived: bool) -> OpNumber {
        let knows = page_cache_survived && !Bug::IgnoreHeadNote.is_planted();
        if knows { mark.max(self.written) } else { mark }
    }

    /// The ending to judge the replica by: a log that has lost what was written to a surviving
    /// page cache is broken, however cleanly it ends.
    pub fn judged_ending(&self, page_cache_survived: bool) -> Ending {
        let is_short = self.head.op < self.owed(OpNumber(0), page_cache_survived);
        if is_short { Ending::Broken } else { self.ending }
    }
}

/// Describes damage, and passes on any other reason to stop.
fn describe_damage(stop: Stop) -> Result<(String, Hole), ReadError> {
    match stop.into() {
        ReadError::Damaged { path, position, cause, hole } => {
            Ok((format!("{} at byte {position}: {cause}", path.display()), hole))
        }
        other => Err(other),
    }
}

impl Layout {
    pub(super) fn holding(&self, op: OpNumber) -> usize {
        segment::holding(&self.segments, op)
    }

    pub(super) fn reader(&self, segment: Segment) -> Result<Reader<'_>, Stop> {
        Reader::open(&self.dir, segment, self.base.start_of(segment))
    }

    fn replay_checkpoint(
        &mut self,
        visit: &mut impl FnMut(Replay<'_>),
    ) -> Result<Option<ViewTable>, ReadError> {
        let path = self.dir.checkpoint();
        let Some(bytes) = files::read_whole(self.dir.disk(), &path).or_unreadable(&path)? else {
            return Ok(None);
        };
        let decoded = Format::CHECKPOINT.body(&path, &bytes)?.and_then(Checkpoint::decode);
        if decoded.as_ref().is_some_and(|older| older.point.cursor.op < self.base.next.op) {
            return Ok(None);
        }
        if let Some(Checkpoint { point, views, state }) = decoded
            && let Some(end) = self.after(point).or_else(|s| describe_damage(s).map(|_| None))?
        {
            visit(Replay::Checkpoint { position: end.head(), state });
            self.checkpoint = Some((point, end));
            self.end = end;
            self.end_segment = Some(self.segments[self.holding(point.cursor.op)]);
            return Ok(Some(views));
        }
        tracing::warn!(
            path = %path.display(),
            "the checkpoint or its entry is damaged; reading the whole log instead"
        );
        self.unusable_checkpoint = true;
        Ok(None)
    }

    /// The place after the entry that `point` names, if that entry is there.
    fn after(&self, point: Point) -> Result<Option<Cursor>, Stop> {
        let segment = self.segments.get(self.holding(point.cursor.op));
        let Some(&segment) = segment.filter(|segment| segment.first_op <= point.cursor.op) else {
            return Ok(None);
        };
        let mut reader = self.reader(segment)?;
        reader.cursor = point.cursor;
        match reader.peek()? {
            Some(header) if Point::new(point.cursor, &header) == point => {
                reader.take(header)?;
                Ok(Some(reader.cursor))
            }
            _ => Ok(None),
        }
    }

    fn replay_segment(
        &mut self,
        at: usize,
        resume: bool,
        views: &mut ViewTable,
        visit: &mut impl FnMut(Replay<'_>),
    ) -> Result<(), Stop> {
        let segment = self.segments[at];
        let start = self.base.start_of(segment);
        if !resume && start.head() != self.end.head() {
            let Cursor { op, offset, .. } = self.end;
            let cause = match op.0 {
                1 => NO_BEGINNING.to_owned(),
                _ => format!("the log should go on with op {op} at offset {offset}"),
            };
            let path = self.dir.data(segment);
            // The segment before may be the base's, with no entry of its own above the base.
            let hole = match at.checked_sub(1) {
                Some(before) => Hole { segment: self.segments[before], cursor: self.end },
                None => Hole {
                    segment: self.end.next_segment(),
                    cursor: self.end.next_segment().start(),
                },
            };
            return Err(ReadError::Damaged { path, position: 0, cause, hole }.into());
        }
        let mut reader = Reader::open(&self.dir, segment, start)?;
        reader.read_ahead = READ_AHEAD_BYTES;
        if resume {
            reader.cursor = self.end;
        }
        while let Some(header) = reader.peek()? {
            if views.last_view() > Some(header.view) {
                let cause = format!("op {} has a lower view than the entry before it", header.op);
                return Err(reader.damaged(cause).into());
            }
            let entry = reader.take(header)?;
            views.push(entry.op, entry.view);
            (self.end, self.end_segment) = (reader.cursor, Some(segment));
            visit(Replay::Entry(&entry));
        }
        Ok(())
    }
}
