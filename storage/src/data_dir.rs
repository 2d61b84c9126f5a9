//! The data directory: one process at a time, and a witness of whether the page cache survived.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::Context;
use crate::file_format::Format;
use crate::open_files::{FileSync, OpenFiles};
use crate::{Disk, Lock, OpenError, WriteError, files};

/// A node's locked data directory. The lock lasts until the last clone is dropped, including
/// those inside logs, journals and their jobs.
#[derive(Clone)]
pub struct DataDir(Arc<Inner>);

struct Inner {
    disk: Arc<dyn Disk>,
    root: PathBuf,
    open_files: Arc<OpenFiles>,
    _lock: Lock,
}

impl DataDir {
    /// Creates the directory and its parents if need be, durably, and locks it.
    pub fn open(disk: Arc<dyn Disk>, root: &Path) -> Result<Self, OpenError> {
        create_with_parents(&*disk, root)?;
        let dir = Self::lock(disk, root)?;
        // An empty directory may be the work of a process that was killed before these syncs.
        if files::list(dir.disk(), root)?.is_empty() {
            sync_parents(dir.disk(), root)?;
        }
        let token = dir.page_cache_path();
        if let Ok(Some(bytes)) = files::read_whole(dir.disk(), &token) {
            Format::PAGE_CACHE.check(&token, &bytes)?;
        }
        Ok(dir)
    }

    /// Locks a directory that exists.
    pub(crate) fn lock(disk: Arc<dyn Disk>, root: &Path) -> Result<Self, OpenError> {
        let lock = match disk.lock(root) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return Err(OpenError::Locked { path: root.to_owned() });
            }
            other => other.or_retry("lock", root)?,
        };
        Ok(Self(Arc::new(Inner {
            disk,
            root: root.to_owned(),
            open_files: Arc::default(),
            _lock: lock,
        })))
    }

    /// The same directory, under the same lock, on another view of its disk.
    pub(crate) fn seen_through(&self, disk: Arc<dyn Disk>) -> Self {
        let (root, _lock) = (self.path().to_owned(), Box::new(self.clone()));
        Self(Arc::new(Inner { disk, root, open_files: Arc::default(), _lock }))
    }

    /// Where the directory is.
    pub fn path(&self) -> &Path {
        &self.0.root
    }

    /// How much more its file system can take.
    pub fn available_bytes(&self) -> io::Result<u64> {
        self.disk().available_bytes(self.path())
    }

    /// Whether everything that the previous process wrote is still there, synced or not.
    pub fn page_cache_survived(&self) -> bool {
        self.page_cache_token().is_some_and(|token| {
            files::read_whole(self.disk(), &self.page_cache_path())
                .is_ok_and(|stored| stored == Some(token))
        })
    }

    /// Notes which page cache this process writes to. Call it once recovery has drawn its
    /// conclusions and made them durable.
    pub fn record_page_cache(&self) -> Result<(), WriteError> {
        // A kill halfway through rewriting a good token would make the next start suspicious.
        if self.page_cache_survived() {
            return Ok(());
        }
        let path = self.page_cache_path();
        let Some(token) = self.page_cache_token() else { return files::remove(self.disk(), &path) };
        // No sync: whatever could lose the token also makes it wrong.
        let file = self.disk().create(&path).or_retry("create", &path)?;
        files::write(&*file, 0, &token).or_retry("write", &path)
    }

    /// Makes the next start distrust the page cache, as it must after a failed sync. Best effort.
    pub fn distrust_page_cache(&self) {
        if let Err(error) = files::remove(self.disk(), &self.page_cache_path()) {
            tracing::error!(%error, "remove this file by hand before restarting the node");
        }
    }

    /// Sets how many files all logs together keep open.
    pub fn limit_open_files(&self, limit: usize) {
        self.0.open_files.set_limit(limit);
    }

    /// How many they have open now.
    pub fn open_file_count(&self) -> usize {
        self.0.open_files.count()
    }

    /// How often a change to a log has blocked on another file's sync, to get its place.
    pub fn waits_for_room(&self) -> u64 {
        self.0.open_files.waits_for_room()
    }

    /// The sync of the file that has waited longest for one, if unsynced files take more than
    /// three quarters of the places.
    pub fn early_sync(&self) -> Option<FileSync> {
        self.0.open_files.early_sync()
    }

    fn page_cache_token(&self) -> Option<Vec<u8>> {
        let identity = self.disk().cache_identity(self.path())?;
        Some(Format::PAGE_CACHE.wrap(identity.as_bytes()))
    }

    pub(crate) fn page_cache_path(&self) -> PathBuf {
        self.path().join("page-cache")
    }

    pub(crate) fn disk(&self) -> &dyn Disk {
        &*self.0.disk
    }

    pub(crate) fn open_files(&self) -> &Arc<OpenFiles> {
        &self.0.open_files
    }

    pub(crate) fn journal_path(&self) -> PathBuf {
        self.path().join("journal")
    }

    pub(crate) fn groups_path(&self) -> PathBuf {
        self.path().join("groups")
    }
}

fn create_with_parents(disk: &dyn Disk, path: &Path) -> Result<(), WriteError> {
    match (files::ensure_dir(disk, path), path.parent()) {
        (Err(WriteError::Write { cause, .. }), Some(parent))
            if cause.kind() == ErrorKind::NotFound =>
        {
            create_with_parents(disk, parent)?;
            files::ensure_dir(disk, path)
        }
        (result, _) => result,
    }
}

fn sync_parents(disk: &dyn Disk, root: &Path) -> Result<(), WriteError> {
    use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};

    for parent in root.ancestors().skip(1) {
        let parent = if parent.as_os_str().is_empty() { Path::new(".") } else { parent };
        match files::sync_dir(disk, parent) {
            // A directory that is closed to us, or read-only, holds no name that we made.
            Err(WriteError::Write { cause, .. } | WriteError::Fatal { cause, .. })
                if matches!(cause.kind(), PermissionDenied | ReadOnlyFilesystem | InvalidInput) => {
            }
            other => other?,
        }
    }
    Ok(())
}
