//! Steps that every kind of file needs, with errors that name the place.

use std::io::{self, ErrorKind, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::Context;
use crate::file_format::MAX_WHOLE_FILE_BYTES;
use crate::{Disk, File, ReadError, SyncDirError, WriteError};

/// Turns "no such file" into `None`.
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// The names in a directory; none if it is missing.
pub(crate) fn list(disk: &dyn Disk, path: &Path) -> Result<Vec<String>, ReadError> {
    Ok(if_present(disk.list(path)).or_unreadable(path)?.unwrap_or_default())
}

/// Up to `len` bytes from `position`.
pub(crate) fn read(file: &dyn File, position: u64, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.read_at(position, len, &mut bytes)?;
    Ok(bytes)
}

/// A file's bytes, or `None` if it is missing. A file too long to be ours is read only in part,
/// and then fails its checks.
pub(crate) fn read_whole(disk: &dyn Disk, path: &Path) -> io::Result<Option<Vec<u8>>> {
    let Some(file) = if_present(disk.open(path))? else { return Ok(None) };
    read(&*file, 0, file.len()?.min(MAX_WHOLE_FILE_BYTES) as usize).map(Some)
}

pub(crate) fn write(file: &dyn File, position: u64, bytes: &[u8]) -> io::Result<()> {
    file.write_at(position, &[IoSlice::new(bytes)])
}

/// Creates a directory unless it is there.
pub(crate) fn ensure_dir(disk: &dyn Disk, path: &Path) -> Result<(), WriteError> {
    match disk.create_dir(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        other => other.or_retry("create", path),
    }
}

/// Removes a file unless it is gone.
pub(crate) fn remove(disk: &dyn Disk, path: &Path) -> Result<(), WriteError> {
    if_present(disk.remove(path)).map(drop).or_retry("remove", path)
}

/// Removes a directory of files unless it is gone.
pub(crate) fn remove_dir(disk: &dyn Disk, path: &Path) -> Result<(), WriteError> {
    let Some(names) = if_present(disk.list(path)).or_retry("list", path)? else { return Ok(()) };
    for name in names {
        remove(disk, &path.join(name))?;
    }
    disk.remove_dir(path).or_retry("remove", path)
}

pub(crate) fn sync_dir(disk: &dyn Disk, path: &Path) -> Result<(), WriteError> {
    disk.sync_dir(path).or_else(|error| match error {
        SyncDirError::Open(cause) => Err(cause).or_retry("open", path),
        SyncDirError::Sync(cause) => Err(cause).or_fatal("sync", path),
    })
}

/// Syncs a file that is not open, unless it is gone.
pub(crate) fn sync_file(disk: &dyn Disk, path: &Path) -> Result<(), WriteError> {
    let file = if_present(disk.open(path)).or_retry("open", path)?;
    file.map_or(Ok(()), |file| file.sync().or_fatal("sync", path))
}

/// Creates a file with durable contents. Its name is not durable yet.
pub(crate) fn create_synced(
    disk: &dyn Disk,
    path: &Path,
    bytes: &[u8],
) -> Result<Arc<dyn File>, WriteError> {
    let file = disk.create(path).or_retry("create", path)?;
    if let Err(cause) = write(&*file, 0, bytes) {
        // Gives the space back. If that fails too, the next attempt overwrites the file.
        let _ = disk.remove(path);
        return Err(cause).or_retry("write", path);
    }
    file.sync().or_fatal("sync", path)?;
    Ok(file)
}

/// The synced replacement of a file, still under a temporary name.
pub(crate) struct Staged {
    path: PathBuf,
    file: Arc<dyn File>,
}

impl Staged {
    pub(crate) fn write(disk: &dyn Disk, path: &Path, bytes: &[u8]) -> Result<Self, WriteError> {
        Ok(Self { path: path.to_owned(), file: create_synced(disk, &temporary(path), bytes)? })
    }

    /// Takes the old file's place. A sync of the directory makes that durable.
    pub(crate) fn install(self, disk: &dyn Disk) -> Result<Arc<dyn File>, WriteError> {
        disk.rename(&temporary(&self.path), &self.path).or_retry("replace", &self.path)?;
        Ok(self.file)
    }
}

pub(crate) fn temporary(path: &Path) -> PathBuf {
    path.with_added_extension("new")
}
