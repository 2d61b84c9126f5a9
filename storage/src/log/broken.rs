//! A log that a restart could not read to its end, and that stays untouched until it is repaired.

use std::path::Path;
use std::sync::Arc;

use stamplog_vsr::{Ending, OpNumber, Position};

use super::era::Era;
use super::index::IndexTail;
use super::mend::Proof;
use super::scan::Layout;
use super::witness::Witness;
use super::{Active, Contents, MendJob, Patch, ReadJob, Scan, Seek};
use crate::OpenError;
use crate::place::{Hole, Segment};

/// A log whose scan stopped early. Its whole prefix can be read, and its hole filled; then scan it
/// again.
pub struct BrokenLog {
    prefix: Contents,
    segments: Arc<Vec<Segment>>,
    hole: Option<Hole>,
    era: Arc<Era>,
}

impl Scan {
    /// Whether the scan stopped at an entry that once was whole, rather than where a crash cut a
    /// write short. Entries may follow it, which [`open`](Self::open) would destroy.
    pub fn stopped_at_hole(&self, mark: OpNumber, page_cache_survived: bool) -> bool {
        self.ending == Ending::Broken && (self.head.op < mark || page_cache_survived)
    }

    /// The log's directory.
    pub fn path(&self) -> &Path {
        self.layout.dir.path()
    }

    /// Keeps the entries as they are, instead of opening the log.
    pub fn into_broken(self, page_cache_survived: bool) -> Result<BrokenLog, OpenError> {
        // The next scan may come after a mere kill, and must not believe a note from before.
        if !page_cache_survived {
            Witness::default().remove(&self.layout.dir)?;
        }
        let Layout { dir, base, segments, checkpoint, end, end_segment, .. } = self.layout;
        let active = end_segment.map(|segment| {
            let index = IndexTail::new(segment, end.position);
            Active { segment, file: dir.kept(segment), end, index }
        });
        let segments = base.with_the_first(segments);
        let whole = segments.iter().copied().filter(|&segment| Some(segment) <= end_segment);

        // Reads get an era that has ended, so that they rebuild no index.
        let mut era = Arc::<Era>::default();
        let ended = Arc::clone(&era);
        Era::fence(&mut era);
        let anchor = checkpoint.map(|(point, _)| point);
        let prefix =
            Contents { active, anchor, era: ended, ..Contents::new(dir, base, whole.collect()) };
        Ok(BrokenLog { prefix, segments: Arc::new(segments), hole: self.hole, era })
    }
}

impl BrokenLog {
    /// The last entry that the scan found whole.
    pub fn head(&self) -> Position {
        self.prefix.head()
    }

    /// The first entry that the scan did not find whole.
    pub fn stop(&self) -> OpNumber {
        self.prefix.head().op.next()
    }

    /// As [`Log::read_job`](super::Log::read_job), for the entries before [`stop`](Self::stop).
    pub fn read_job(&self, from: Seek, max_bytes: usize) -> ReadJob {
        self.prefix.read_job(from, self.prefix.head().op, max_bytes)
    }

    /// Prepares the repair of the hole. `commit` is how far the journal knows the log to be
    /// committed.
    pub fn mend_job(&self, commit: OpNumber) -> MendJob {
        MendJob::known(self.hole.map(|hole| Patch {
            dir: Arc::clone(&self.prefix.dir),
            segments: Arc::clone(&self.segments),
            active: None,
            era: Arc::clone(&self.era),
            proof: Proof::Remains { commit },
            hole,
        }))
    }
}

impl Drop for BrokenLog {
    fn drop(&mut self) {
        // The files may now be deleted or opened, so late patches must leave them alone.
        Era::fence(&mut self.era);
    }
}
