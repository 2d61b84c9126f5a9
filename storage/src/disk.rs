//! What storage needs from a file system.
//!
//! Nothing is durable until it is synced: a file's contents and length by [`File::sync`], its name
//! by [`Disk::sync_dir`] on the directory that holds it.

use std::io::{self, IoSlice};
use std::path::Path;
use std::sync::Arc;

/// Holds a directory's lock until it is dropped or the process dies.
pub type Lock = Box<dyn Send + Sync>;

/// Which half of [`Disk::sync_dir`] failed.
#[derive(Debug, thiserror::Error)]
pub enum SyncDirError {
    /// The directory could not be opened. Nothing was tried, so nothing was lost.
    #[error(transparent)]
    Open(io::Error),
    /// The sync itself failed, and what the disk holds is unknown.
    #[error(transparent)]
    Sync(io::Error),
}

/// A file system.
pub trait Disk: Send + Sync {
    /// Opens an existing file for reading and writing.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>>;

    /// Creates a file, or empties the one that is there.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>>;

    /// The names in a directory, sorted.
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;

    /// Creates one directory. Fails with `AlreadyExists` if the name is taken.
    fn create_dir(&self, path: &Path) -> io::Result<()>;

    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Removes an empty directory.
    fn remove_dir(&self, path: &Path) -> io::Result<()>;

    /// Atomically renames a file or directory within its parent, replacing a file at `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Makes the names in a directory durable.
    fn sync_dir(&self, path: &Path) -> Result<(), SyncDirError>;

    /// Locks a directory. Fails with `WouldBlock` if someone else holds it.
    fn lock(&self, path: &Path) -> io::Result<Lock>;

    /// How much more can be written to the file system that holds `path`.
    fn available_bytes(&self, path: &Path) -> io::Result<u64>;

    /// A name for the page cache behind `path`, which changes whenever unsynced writes may have
    /// been dropped: at a reboot or a remount. `None` if the system cannot tell.
    fn cache_identity(&self, path: &Path) -> Option<String>;
}

/// An open file.
#[expect(clippy::len_without_is_empty, reason = "a file is not a collection")]
pub trait File: Send + Sync {
    /// Appends to `buffer` the `len` bytes at `position`, or fewer if the file ends first.
    fn read_at(&self, position: u64, len: usize, buffer: &mut Vec<u8>) -> io::Result<()>;

    /// Writes all of `parts` at `position`. After an error, any prefix may have been written.
    fn write_at(&self, position: u64, parts: &[IoSlice<'_>]) -> io::Result<()>;

    /// The file's length.
    fn len(&self) -> io::Result<u64>;

    /// Cuts the file, or extends it with zeros.
    fn set_len(&self, len: u64) -> io::Result<()>;

    /// Makes the contents and the length durable, as `fdatasync` does.
    fn sync(&self) -> io::Result<()>;
}
