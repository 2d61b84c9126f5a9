//! A log as it was at one moment, for long work beside the appends.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stamplog_vsr::{OpNumber, Position};

use super::base::Base;
use super::era::Era;
use super::{Compacted, CompactedReader, Contents, Log, ReadJob, Seek, Snapshot};
use crate::error::Context;
use crate::place::Hole;
use crate::{File, ReadError, WriteError};

/// A log as it was. It is cheap to make, and creates no files once the log has been dropped.
#[derive(Clone)]
pub struct LogView {
    pub(super) contents: Contents,
    pub(super) life: Arc<Era>,
}

impl Log {
    /// The log as it is now.
    pub fn view(&self) -> LogView {
        LogView { contents: self.contents.clone(), life: Arc::clone(&self.life) }
    }

    /// Writes out the index, as it must be before a base is [staged](LogView::stage) in it.
    pub fn flush_index(&mut self) {
        if let Some(active) = &mut self.contents.active {
            active.index.flush(&self.contents.dir);
        }
    }
}

impl LogView {
    /// As [`Log::base`].
    pub fn base(&self) -> Position {
        self.contents.base.position()
    }

    /// The records that the base has kept.
    pub fn compacted(&self) -> Option<&Compacted> {
        self.contents.base.compacted.as_ref()
    }

    /// Where each segment but the last one ends, oldest first.
    pub fn boundaries(&self) -> impl Iterator<Item = Position> {
        self.contents.segments.iter().skip(1).map(|segment| segment.start().head())
    }

    /// As [`Log::read_job`].
    pub fn read_job(&self, from: Seek, through: OpNumber, max_bytes: usize) -> ReadJob {
        self.contents.read_job(from, through, max_bytes)
    }

    /// Reads the base, and opens its compacted records. Blocks. Damage to either is a hole at the
    /// base's op.
    ///
    /// # Panics
    ///
    /// If the log has deleted nothing.
    pub fn open_base(&self) -> Result<(Snapshot, Option<CompactedReader>), ReadError> {
        assert!(self.base().op > OpNumber(0), "the log has no base");
        let (contents, dir) = (&self.contents, &*self.contents.dir);
        let open = || {
            let stored = Base::read(dir)?.filter(|s| s.base.counter == contents.base.counter);
            let cause = "it and its other copy are missing or corrupt";
            let stored = stored.ok_or_else(|| self.damaged(dir.base_copies()[0].clone(), cause))?;
            Ok((stored.snapshot, self.open_compacted()?))
        };
        open().map_err(|error| contents.unless_outdated(error))
    }

    /// Checks both copies of the base, which the log must have. Blocks. Damage to either is a hole
    /// at the base's op.
    pub fn check_base(&self) -> Result<(), ReadError> {
        let (contents, dir) = (&self.contents, &*self.contents.dir);
        let stale = match Base::read(dir)? {
            // The next base is just taking its place.
            Some(stored) if stored.base.counter > contents.base.counter => None,
            Some(stored) if stored.base.counter == contents.base.counter => stored.stale,
            _ => dir.base_copies().into_iter().next(),
        };
        let damaged = |path| self.damaged(path, "this copy of the base is missing or corrupt");
        stale.map_or(Ok(()), |path| Err(contents.unless_outdated(damaged(path))))
    }

    fn damaged(&self, path: PathBuf, cause: &str) -> ReadError {
        let hole = Hole::of(&self.contents.base);
        ReadError::Damaged { path, position: 0, cause: cause.into(), hole }
    }

    /// Creates a file in the log's directory. After a deletion of the group it would stay behind.
    pub(super) fn create(&self, path: &Path) -> Result<Arc<dyn File>, WriteError> {
        let dir = &*self.contents.dir;
        let create =
            || dir.create().and_then(|()| dir.disk().create(path).or_retry("create", path));
        let closed = || Err(io::Error::other("the log is closed")).or_retry("create", path);
        self.life.unless_ended(create).unwrap_or_else(closed)
    }
}
