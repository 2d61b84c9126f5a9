//! A group's log: a directory of segments, each with an index, a checkpoint, and a base that
//! stands for the entries which have been deleted.
//!
//! The [`Log`] lives on a shard and touches only the page cache. Syncs, reads and checkpoints are
//! jobs that carry what they need and run on other threads while appends go on. Memory grows with
//! the number of segments, never with the number of entries.

mod append;
mod base;
mod broken;
mod checkpoint;
mod compacted;
mod cut;
mod era;
mod index;
mod inspect;
mod mend;
mod open;
mod outline;
mod read;
mod reader;
mod rebase;
mod redo;
mod reopen;
mod rescue;
mod scan;
mod search;
mod segment;
mod sync;
mod view;
mod witness;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use stamplog_vsr::{Offset, OpNumber, Position};

use self::base::Base;
pub use self::base::{Compacted, Snapshot};
pub use self::broken::BrokenLog;
pub use self::checkpoint::CheckpointJob;
pub use self::compacted::{CompactedReader, CompactedWriter};
use self::era::Era;
use self::index::{IndexTail, Point};
pub use self::inspect::LogSummary;
pub(crate) use self::inspect::{inspect, segment_bytes};
pub use self::mend::{MendJob, Patch, Patched};
pub use self::outline::Span;
use self::outline::Spans;
pub use self::read::ReadJob;
pub use self::rebase::StagedBase;
pub use self::redo::RedoJob;
use self::redo::Redone;
pub(crate) use self::redo::{Record, Row, open_for_replay};
pub use self::scan::{Replay, Scan};
pub use self::search::Seek;
pub(crate) use self::segment::LogDir;
pub use self::sync::SyncJob;
use self::sync::Unsynced;
pub use self::view::LogView;
use self::witness::Witness;
use crate::open_files::KeptFile;
use crate::place::{Cursor, Segment};
use crate::{DataDir, GroupId, WriteError, files};

/// An open log. Made by [`Log::scan`] and then [`Scan::open`].
pub struct Log {
    contents: Contents,
    segment_bytes: u64,
    unsynced: Unsynced,
    redone: Redone,
    witness: Witness,
    /// The latest op that a checkpoint may name. No cut goes below it.
    checkpoint: OpNumber,
    /// The op of the latest finished checkpoint, up to which the indexes are durable.
    indexed: Arc<AtomicU64>,
    /// Ends when the log is dropped.
    life: Arc<Era>,
}

/// Where a log's entries are. A clone is cheap, and gives a job the log as it was then.
#[derive(Clone)]
struct Contents {
    dir: Arc<LogDir>,
    base: Arc<Base>,
    /// The counter of the log's base by now.
    latest_base: Arc<AtomicU64>,
    /// The base's records, as a log of their own.
    compacted: Option<Arc<Contents>>,
    /// Oldest first. Each holds an entry above the base.
    segments: Arc<Vec<Segment>>,
    /// The last segment, if there is one.
    active: Option<Active>,
    /// The entry at which the opening scan began. Everything from there was seen whole, so a
    /// search that starts there cannot be stopped by older damage.
    anchor: Option<Point>,
    /// Where it ends if there is no active segment.
    end: Cursor,
    spans: Arc<Spans>,
    era: Arc<Era>,
}

/// The segment that takes appends.
#[derive(Clone)]
struct Active {
    segment: Segment,
    file: Arc<KeptFile>,
    end: Cursor,
    index: IndexTail,
}

impl Contents {
    /// A log with no active segment.
    fn new(dir: LogDir, base: Base, segments: Vec<Segment>) -> Self {
        Self {
            compacted: base.compacted.as_ref().map(|compacted| Arc::new(compacted.contents(&dir))),
            dir: Arc::new(dir),
            latest_base: Arc::new(AtomicU64::new(base.counter)),
            end: base.next,
            base: Arc::new(base),
            segments: Arc::new(segments),
            active: None,
            anchor: None,
            spans: Arc::default(),
            era: Arc::default(),
        }
    }

    fn head(&self) -> Position {
        self.active.as_ref().map_or(self.end, |active| active.end).head()
    }

    /// Whether the base has moved since this clone was made, so that its files may be gone.
    fn is_outdated(&self) -> bool {
        self.latest_base.load(Ordering::Acquire) != self.base.counter
    }

    /// Keeps existing jobs from changing any more files.
    fn fence(&mut self) {
        Era::fence(&mut self.era);
        if let Some(compacted) = &self.compacted {
            Era::fence(&mut Arc::clone(&compacted.era));
        }
    }
}

impl Log {
    /// The log's last entry.
    pub fn head(&self) -> Position {
        self.contents.head()
    }

    /// The last entry that has been deleted.
    pub fn base(&self) -> Position {
        self.contents.base.position()
    }

    /// The lowest offset that can be read.
    pub fn first_offset(&self) -> Offset {
        if self.contents.compacted.is_some() { Offset(0) } else { self.base().end_offset }
    }

    /// Deletes a group's files, durably. Blocks, and may be repeated. Drop the group's `Log` and
    /// let its checkpoint job finish first.
    pub fn remove(dir: &DataDir, group: GroupId) -> Result<(), WriteError> {
        files::remove_dir(dir.disk(), LogDir::new(dir, group).path())?;
        match files::sync_dir(dir.disk(), &dir.groups_path()) {
            Err(WriteError::Write { cause, .. })
                if cause.kind() == std::io::ErrorKind::NotFound =>
            {
                Ok(())
            }
            result => result,
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        // The files may now be deleted or opened again, so late jobs must leave them alone.
        self.contents.fence();
        Era::fence(&mut self.life);
    }
}
