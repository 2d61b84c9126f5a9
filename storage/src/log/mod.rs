//! A group's log: a directory of segments, each with an index, and a checkpoint.
//!
//! The [`Log`] lives on a shard and touches only the page cache. Syncs, reads and checkpoints are
//! jobs that carry what they need and run on other threads while appends go on. Memory grows with
//! the number of segments, never with the number of entries.

mod append;
mod broken;
mod checkpoint;
mod cut;
mod era;
mod index;
mod inspect;
mod mend;
mod open;
mod read;
mod reader;
mod rescue;
mod scan;
mod search;
mod segment;
mod sync;
mod witness;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use stamplog_vsr::{OpNumber, Position};

pub use self::broken::BrokenLog;
pub use self::checkpoint::CheckpointJob;
use self::era::Era;
use self::index::{IndexTail, Point};
pub use self::inspect::LogSummary;
pub(crate) use self::inspect::{inspect, segment_bytes};
pub use self::mend::{Hole, MendJob, Patch, Patched};
pub use self::read::ReadJob;
pub use self::scan::{Replay, Scan};
pub use self::search::Seek;
use self::segment::{Cursor, LogDir, Segment};
pub use self::sync::SyncJob;
use self::sync::Unsynced;
use self::witness::Witness;
use crate::{DataDir, File, GroupId, WriteError, files};

/// An open log. Made by [`Log::scan`] and then [`Scan::open`].
pub struct Log {
    contents: Contents,
    segment_bytes: u64,
    unsynced: Unsynced,
    witness: Witness,
    /// The latest op that a checkpoint may name. No cut goes below it.
    checkpoint: OpNumber,
    /// The op of the latest finished checkpoint, up to which the indexes are durable.
    indexed: Arc<AtomicU64>,
}

/// Where a log's entries are. A clone is cheap, and gives a job the log as it was then.
#[derive(Clone)]
struct Contents {
    dir: Arc<LogDir>,
    /// Oldest first. None is empty.
    segments: Arc<Vec<Segment>>,
    /// The last segment, if there is one.
    active: Option<Active>,
    /// The entry at which the opening scan began. Everything from there was seen whole, so a
    /// search that starts there cannot be stopped by older damage.
    anchor: Option<Point>,
    era: Arc<Era>,
}

/// The segment that takes appends.
#[derive(Clone)]
struct Active {
    segment: Segment,
    file: Arc<dyn File>,
    end: Cursor,
    index: IndexTail,
}

impl Contents {
    fn head(&self) -> Position {
        self.active.as_ref().map_or_else(Position::default, |active| active.end.head())
    }
}

impl Log {
    /// The log's last entry.
    pub fn head(&self) -> Position {
        self.contents.head()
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
        Era::fence(&mut self.contents.era);
    }
}
