//! Moves a log's base, in three steps: stage both copies off the shard, rename them on it, and
//! delete what they replace off it again. A crash at any point leaves the old log or the new one.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use stamplog_vsr::Position;
use stamplog_vsr::planted::Bug;

use super::base::{Base, Snapshot};
use super::era::Era;
use super::segment::{self, LogDir};
use super::{Compacted, Log, LogView};
use crate::error::Context;
use crate::file_format::MAX_WHOLE_FILE_BYTES;
use crate::place::{Cursor, Segment};
use crate::{WriteError, files};

/// A base that is durable under temporary names, for [`Log::rebase`].
pub struct StagedBase {
    base: Base,
    life: Arc<Era>,
    /// When its place in a segment was found.
    era: Arc<Era>,
    /// It lies beyond the head, and replaces all entries.
    is_beyond: bool,
}

impl StagedBase {
    /// The last entry that it stands for.
    pub fn position(&self) -> Position {
        self.base.position()
    }
}

impl LogView {
    /// Writes a base for `snapshot`, which must be of this log's committed history, and not below
    /// its base. Blocks. Stage one base of a log at a time.
    pub fn stage(
        &self,
        snapshot: &Snapshot,
        compacted: Option<Compacted>,
    ) -> Result<StagedBase, WriteError> {
        let (contents, position) = (&self.contents, snapshot.position);
        assert!(snapshot.is_possible() && position.op >= self.base().op, "no base at {position:?}");
        let (dir, disk) = (&*contents.dir, contents.dir.disk());
        let (segment, next) = self.place_after(position)?;
        let refuse = |why: &str| Err(io::Error::other(why)).or_retry("write a base in", dir.path());
        let ends = compacted.as_ref().is_none_or(|c| c.end_offset() == position.end_offset);
        if next.head() != position || !ends {
            return refuse("it does not end where the log's entry does");
        }
        let base = Base { counter: contents.base.counter + 1, next, segment, compacted };
        let bytes = base.encode(snapshot);
        if bytes.len() as u64 > MAX_WHOLE_FILE_BYTES {
            return refuse("it is too large");
        }

        // A start takes the points before the base as they are.
        if next != segment.start() {
            files::sync_file(disk, &dir.index(segment))?;
        }
        for path in dir.base_copies().map(|path| files::temporary(&path)) {
            let file = self.create(&path)?;
            files::write(&*file, 0, &bytes).or_retry("write", &path)?;
            file.sync().or_fatal("sync", &path)?;
        }
        // The base must not outlast a power cut that takes the compacted records' name.
        dir.sync_with_parents()?;
        let is_beyond = position.op > contents.head().op;
        let (life, era) = (Arc::clone(&self.life), Arc::clone(&contents.era));
        Ok(StagedBase { base, life, era, is_beyond })
    }

    fn place_after(&self, position: Position) -> Result<(Segment, Cursor), WriteError> {
        let contents = &self.contents;
        let own = Segment { first_op: position.op.next(), base_offset: position.end_offset };
        if position.op > contents.head().op || contents.segments.binary_search(&own).is_ok() {
            return Ok((own, own.start()));
        }
        if position.op == self.base().op {
            return Ok((contents.base.segment, contents.base.next));
        }
        // This needs no walk, so no hole can be in the way.
        if let Some(active) = contents.active.as_ref().filter(|a| a.end.head().op == position.op) {
            return Ok((active.segment, active.end));
        }
        let found = contents.find_op(position.op);
        let (search, header) =
            found.map_err(|e| e.blocks("write a base in", contents.dir.path()))?;
        Ok((search.reader.segment, search.reader.cursor.after(&header)))
    }

    /// Makes the base durable, and then deletes what it replaces and what an abandoned one left.
    /// Blocks, and may be repeated. No other base may be under way.
    pub fn sweep(&self) -> Result<(), WriteError> {
        let (contents, dir) = (&self.contents, &*self.contents.dir);
        if !Bug::SweepBeforeSync.is_planted() {
            files::sync_dir(dir.disk(), dir.path())?;
        }
        for name in replaced_files(dir, &contents.base, contents.segments.first().copied())? {
            let remove = || files::remove(dir.disk(), &dir.path().join(name));
            self.life.unless_ended(remove).transpose()?;
        }
        Ok(())
    }
}

/// The files that `base` makes useless. `first` is the log's first segment.
pub(super) fn replaced_files(
    dir: &LogDir,
    base: &Base,
    first: Option<Segment>,
) -> Result<Vec<String>, WriteError> {
    let mut names =
        files::list(dir.disk(), dir.path()).map_err(|e| e.blocks("list", dir.path()))?;
    // If the base is lost, its compacted records may yet be of use to an operator.
    let is_lost =
        base.counter == 0 && first.is_some_and(|first| !names.contains(&first.data_name()));
    let staged = dir.base_copies().map(|path| files::temporary(&path));
    names.retain(|name| {
        (base.replaces(name, first) && !is_lost) || staged.contains(&dir.path().join(name))
    });
    Ok(names)
}

impl Log {
    /// Takes up a staged base, in the page cache. The log must be synced through it, unless it lies
    /// beyond the head: then sync before appending. Afterwards, [`sweep`](LogView::sweep).
    ///
    /// False, and nothing changes, if the log has moved on so that the base no longer fits.
    pub fn rebase(&mut self, staged: StagedBase) -> Result<bool, WriteError> {
        let StagedBase { base, life, era, is_beyond } = staged;
        let (position, head) = (base.position(), self.head());
        let at = segment::holding(&self.contents.segments, base.next.op);
        // A cut may have moved the next entry out of the segment that it had begun.
        let is_placed = position.op >= head.op
            || [base.segment, base.next.next_segment()].contains(&self.contents.segments[at]);
        // Or it may have replaced the entries before that place by others of another size.
        let is_placed = is_placed && (is_beyond || era.intact_through() >= position.op);
        let is_next =
            Arc::ptr_eq(&life, &self.life) && base.counter == self.contents.base.counter + 1;
        if !is_next || !is_placed || is_beyond != (position.op > head.op) {
            return Ok(false);
        }
        let dir = Arc::clone(&self.contents.dir);
        let [a, b] = dir.base_copies();
        dir.disk().rename(&files::temporary(&a), &a).or_retry("replace", &a)?;
        if !Bug::OneBaseCopy.is_planted() {
            dir.disk().rename(&files::temporary(&b), &b).or_fatal("replace", &b)?;
        }

        let contents = &mut self.contents;
        contents.fence();
        contents.latest_base.store(base.counter, Ordering::Release);
        if position.op >= head.op {
            contents.segments = Arc::default();
            // A start reads on from the base's place, so a cut back to there must still be synced.
            if let Some(active) = contents.active.take().filter(|a| a.segment == base.segment) {
                self.unsynced.note_sealed(active.segment, active.file);
            }
        } else {
            Arc::make_mut(&mut contents.segments).drain(..at);
        }
        let first = contents.segments.first().copied();
        contents.spans.forget(|segment| first.is_none_or(|first| segment <= first));
        contents.anchor.take_if(|anchor| anchor.cursor.op <= position.op);
        contents.compacted = base.compacted.as_ref().map(|c| Arc::new(c.contents(&dir)));
        (contents.end, contents.base) = (base.next, Arc::new(base));
        self.unsynced.directory = true;
        if is_beyond {
            self.witness.raise(&dir, position.op);
        }
        Ok(true)
    }
}
