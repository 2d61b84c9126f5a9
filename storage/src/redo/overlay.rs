//! A read-only view of a data directory in which the redo logs have been replayed.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::replay::Writes;
use crate::os_disk::refuse;
use crate::{DataDir, Disk, File, Lock, SyncDirError};

pub(super) fn restored(dir: &DataDir, segments: BTreeMap<PathBuf, Writes>) -> DataDir {
    let segments = segments.into_iter().map(|(path, writes)| (path, Arc::new(writes))).collect();
    dir.seen_through(Arc::new(Overlay { dir: dir.clone(), segments }))
}

struct Overlay {
    dir: DataDir,
    segments: BTreeMap<PathBuf, Arc<Writes>>,
}

impl Disk for Overlay {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let file = self.dir.disk().open(path)?;
        let Some(writes) = self.segments.get(path).cloned() else { return Ok(file) };
        let ends = writes.iter().map(|(position, entries)| position + entries.len() as u64);
        Ok(Arc::new(Restored { len: ends.fold(file.len()?, u64::max), file, writes }))
    }

    fn create(&self, _path: &Path) -> io::Result<Arc<dyn File>> {
        refuse()
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.dir.disk().list(path)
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

    fn lock(&self, _path: &Path) -> io::Result<Lock> {
        refuse()
    }

    fn available_bytes(&self, path: &Path) -> io::Result<u64> {
        self.dir.disk().available_bytes(path)
    }

    fn cache_identity(&self, path: &Path) -> Option<String> {
        self.dir.disk().cache_identity(path)
    }
}

struct Restored {
    file: Arc<dyn File>,
    /// In the order of their positions.
    writes: Arc<Writes>,
    len: u64,
}

impl File for Restored {
    fn read_at(&self, position: u64, len: usize, buffer: &mut Vec<u8>) -> io::Result<()> {
        let (start, end) = (buffer.len(), (position + len as u64).min(self.len).max(position));
        self.file.read_at(position, len, buffer)?;
        buffer.resize(start + (end - position) as usize, 0);
        let first =
            self.writes.partition_point(|(at, entries)| at + entries.len() as u64 <= position);
        for (at, entries) in self.writes[first..].iter().take_while(|(at, _)| *at < end) {
            let skipped = position.saturating_sub(*at) as usize;
            let target = &mut buffer[start + at.saturating_sub(position) as usize..];
            target.iter_mut().zip(entries.iter().skip(skipped)).for_each(|(to, from)| *to = *from);
        }
        Ok(())
    }

    fn write_at(&self, _position: u64, _parts: &[IoSlice<'_>]) -> io::Result<()> {
        refuse()
    }

    fn len(&self) -> io::Result<u64> {
        Ok(self.len)
    }

    fn set_len(&self, _len: u64) -> io::Result<()> {
        refuse()
    }

    fn sync(&self) -> io::Result<()> {
        refuse()
    }
}
