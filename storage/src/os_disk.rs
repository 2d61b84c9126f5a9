//! The operating system's file system.

mod backlog;

use std::fs::{self, OpenOptions};
use std::io::{self, IoSlice};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;

use rustix::buffer::spare_capacity;
use rustix::fs::FlockOperation;
use rustix::io::retry_on_intr;

use crate::{Disk, File, Lock, SyncDirError};
use backlog::Backlog;

/// The most buffers that Linux and macOS take in one call.
const IOV_MAX: usize = 1024;

/// The real disk.
#[derive(Clone, Copy, Debug, Default)]
pub struct OsDisk;

impl Disk for OsDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(OsFile::new(OpenOptions::new().read(true).write(true).open(path)?)))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let file = OpenOptions::new().read(true).write(true).create(true).truncate(true).open(path);
        Ok(Arc::new(OsFile::new(file?)))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let mut names = fs::read_dir(path)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect::<io::Result<Vec<_>>>()?;
        names.sort_unstable();
        Ok(names)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        // Other users of the host are to read neither records nor the hashes of passwords.
        fs::DirBuilder::new().mode(0o750).create(path)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn sync_dir(&self, path: &Path) -> Result<(), SyncDirError> {
        fs::File::open(path).map_err(SyncDirError::Open)?.sync_all().map_err(SyncDirError::Sync)
    }

    fn lock(&self, path: &Path) -> io::Result<Lock> {
        let directory = fs::File::open(path)?;
        rustix::fs::flock(&directory, FlockOperation::NonBlockingLockExclusive)?;
        Ok(Box::new(directory))
    }

    fn available_bytes(&self, path: &Path) -> io::Result<u64> {
        let stats = rustix::fs::statvfs(path)?;
        Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
    }

    #[cfg(target_os = "linux")]
    fn cache_identity(&self, path: &Path) -> Option<String> {
        use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

        // Since Linux 6.8. Device numbers and plain mount ids repeat after a remount.
        const MNT_ID_UNIQUE: StatxFlags = StatxFlags::from_bits_retain(0x4000);

        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let stats = statx(CWD, path, AtFlags::empty(), MNT_ID_UNIQUE).ok()?;
        let given = stats.stx_mask & MNT_ID_UNIQUE.bits() != 0;
        given.then(|| format!("{}/{}", boot.trim(), stats.stx_mnt_id))
    }

    #[cfg(not(target_os = "linux"))]
    fn cache_identity(&self, _path: &Path) -> Option<String> {
        None
    }
}

/// The real disk, for a process that must change nothing and may have no right to.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOnlyDisk;

impl Disk for ReadOnlyDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        // Opening a pipe would wait for a writer.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(Arc::new(OsFile::new(fs::File::open(path)?)))
    }

    fn create(&self, _path: &Path) -> io::Result<Arc<dyn File>> {
        refuse()
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        OsDisk.list(path)
    }

    fn create_dir(&self, _path: &Path) -> io::Result<()> {
        refuse()
    }

    fn remove(&self, _path: &Path) -> io::Result<()> {
        refuse()
    }

    fn remove_dir(&self, _path: &Path) -> io::Result<()> {
        refuse()
    }

    fn rename(&self, _from: &Path, _to: &Path) -> io::Result<()> {
        refuse()
    }

    fn sync_dir(&self, _path: &Path) -> Result<(), SyncDirError> {
        refuse().map_err(SyncDirError::Open)
    }

    /// Keeps a node out, but no other reader.
    fn lock(&self, path: &Path) -> io::Result<Lock> {
        let directory = fs::File::open(path)?;
        rustix::fs::flock(&directory, FlockOperation::NonBlockingLockShared)?;
        Ok(Box::new(directory))
    }

    fn available_bytes(&self, path: &Path) -> io::Result<u64> {
        OsDisk.available_bytes(path)
    }

    fn cache_identity(&self, path: &Path) -> Option<String> {
        OsDisk.cache_identity(path)
    }
}

pub(crate) fn refuse<T>() -> io::Result<T> {
    Err(io::ErrorKind::ReadOnlyFilesystem.into())
}

struct OsFile {
    file: fs::File,
    backlog: Backlog,
}

impl OsFile {
    fn new(file: fs::File) -> Self {
        Self { file, backlog: Backlog::default() }
    }
}

impl File for OsFile {
    fn read_at(&self, position: u64, len: usize, buffer: &mut Vec<u8>) -> io::Result<()> {
        let start = buffer.len();
        buffer.reserve_exact(len);
        while buffer.len() - start < len {
            let at = position + (buffer.len() - start) as u64;
            if retry_on_intr(|| rustix::io::pread(&self.file, spare_capacity(buffer), at))? == 0 {
                break;
            }
        }
        // The read fills all spare capacity, of which the caller may have brought more.
        buffer.truncate(start + len);
        Ok(())
    }

    fn write_at(&self, mut position: u64, parts: &[IoSlice<'_>]) -> io::Result<()> {
        let mut parts = parts.to_vec();
        let mut rest = parts.as_mut_slice();
        // Drops leading empty parts, so that a write of no bytes always means failure.
        IoSlice::advance_slices(&mut rest, 0);
        while !rest.is_empty() {
            let some = &rest[..rest.len().min(IOV_MAX)];
            let written = retry_on_intr(|| rustix::io::pwritev(&self.file, some, position))?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            self.backlog.on_written(position, written as u64);
            position += written as u64;
            IoSlice::advance_slices(&mut rest, written);
        }
        Ok(())
    }

    fn len(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.file.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.backlog.write_back(&self.file)?;
        self.file.sync_data()
    }
}
