//! Makes appends and cuts durable, with the names that lead to them.

use std::mem;
use std::sync::Arc;

use stamplog_vsr::planted::Bug;

use super::Log;
use super::era::Era;
use super::redo::Recent;
use super::segment::LogDir;
use crate::open_files::KeptFile;
use crate::place::Segment;
use crate::{WriteError, files};

/// What the next sync must cover besides the active segment.
#[derive(Default)]
pub(super) struct Unsynced {
    sealed: Vec<(Segment, Arc<KeptFile>)>,
    /// Files were created or removed.
    pub(super) directory: bool,
    /// The directory itself may be new, and `groups` too.
    pub(super) parents: bool,
    /// There may be a cut marker.
    pub(super) cut: bool,
    pub(super) recent: Recent,
}

impl Unsynced {
    pub(super) fn has_only_appends(&self) -> bool {
        self.sealed.is_empty() && !(self.directory || self.parents || self.cut)
    }

    pub(super) fn note_sealed(&mut self, segment: Segment, file: Arc<KeptFile>) {
        file.close();
        self.sealed.push((segment, file));
    }

    pub(super) fn sealed(&self, segment: Segment) -> Option<&Arc<KeptFile>> {
        self.sealed.iter().find(|(other, _)| *other == segment).map(|(_, file)| file)
    }

    pub(super) fn keep_sealed_before(&mut self, active: Segment) {
        self.sealed.retain(|(segment, _)| *segment < active);
    }
}

impl Log {
    /// Prepares a sync of everything appended or cut so far. Later jobs rely on this one, so run
    /// it until it succeeds before making the next.
    pub fn sync_job(&mut self) -> SyncJob {
        self.unsynced.recent = Recent::default();
        let active = self.contents.active.as_ref();
        SyncJob {
            dir: Arc::clone(&self.contents.dir),
            era: Arc::clone(&self.contents.era),
            active: active.map(|active| Arc::clone(&active.file)),
            unsynced: mem::take(&mut self.unsynced),
        }
    }
}

/// A blocking sync: one `fdatasync`, unless the log has rolled, been cut or had an index rebuilt
/// since the last.
#[must_use = "a job does nothing until it is run"]
pub struct SyncJob {
    dir: Arc<LogDir>,
    era: Arc<Era>,
    active: Option<Arc<KeptFile>>,
    unsynced: Unsynced,
}

impl SyncJob {
    /// Syncs. After a non-fatal error, run the same job again.
    pub fn run(&self) -> Result<(), WriteError> {
        let dir = &*self.dir;
        let sealed = self.unsynced.sealed.iter().filter(|_| !Bug::NoSealedSync.is_planted());
        sealed.map(|(_, file)| file).chain(&self.active).try_for_each(KeptFile::sync)?;
        if self.unsynced.directory && !Bug::NoDirectorySync.is_planted() {
            files::sync_dir(dir.disk(), dir.path())?;
        }
        if self.unsynced.parents {
            files::sync_dir(dir.disk(), &dir.data_dir().groups_path())?;
            files::sync_dir(dir.disk(), dir.data_dir().path())?;
        }
        if self.unsynced.cut {
            // A marker that stays costs the next start one sync, and nothing else.
            self.era.unless_ended(|| dir.disk().remove(&dir.cut_marker()).ok());
        }
        dir.rebuilt.sync(dir)
    }
}
