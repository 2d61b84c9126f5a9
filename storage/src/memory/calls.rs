//! The simulated system calls, and the points at which they fail.

use std::io::{self, ErrorKind, IoSlice};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use rand::RngExt;
use rustix::io::Errno;

use super::directory::{Change, Node};
use super::file::FileNode;
use super::{MemoryDisk, State, lock};
use crate::{Disk, File, Lock, SyncDirError};

/// What a disk without a limit says it has left.
const PLENTY_BYTES: u64 = 1 << 40;

fn died() -> io::Error {
    io::Error::other("the simulated process has died")
}

impl State {
    fn check_alive(&self) -> io::Result<()> {
        if self.crashed { Err(died()) } else { Ok(()) }
    }

    fn check_descriptor(&self) -> io::Result<()> {
        self.check_alive()?;
        if self.out_of_descriptors { Err(Errno::MFILE.into()) } else { Ok(()) }
    }

    /// Counts one step towards the crash point.
    fn begin_change(&mut self) -> io::Result<()> {
        match &mut self.changes_until_crash {
            Some(0) => self.crashed = true,
            Some(left) => *left -= 1,
            None => {}
        }
        self.check_alive()
    }

    fn free_bytes(&self) -> u64 {
        self.capacity.map_or(PLENTY_BYTES, |all| all.saturating_sub(self.root.used_bytes()))
    }
}

impl MemoryDisk {
    fn handle(&self, state: &State, node: Arc<Mutex<FileNode>>) -> Arc<dyn File> {
        Arc::new(Handle { disk: self.clone(), process: state.process, node })
    }
}

impl Disk for MemoryDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let state = self.state();
        state.check_descriptor()?;
        Ok(self.handle(&state, state.root.file(path)?))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let mut state = self.state();
        state.check_descriptor()?;
        state.begin_change()?;
        let (parent, name) = state.root.parent(path)?;
        let mut parent = lock(&parent);
        let file = if let Ok(node) = parent.get(&name) {
            let file = node.into_file()?;
            lock(&file).set_len(0);
            file
        } else {
            let file = Arc::default();
            parent.change(Change::Create(name, Node::File(Arc::clone(&file))));
            file
        };
        Ok(self.handle(&state, file))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let state = self.state();
        state.check_descriptor()?;
        Ok(lock(&*state.root.directory(path)?).names().keys().cloned().collect())
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.begin_change()?;
        if state.root.find(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let (parent, name) = state.root.parent(path)?;
        lock(&parent).change(Change::Create(name, Node::empty_directory()));
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.begin_change()?;
        state.root.file(path)?;
        let (parent, name) = state.root.parent(path)?;
        lock(&parent).change(Change::Remove(name));
        Ok(())
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.begin_change()?;
        if !lock(&*state.root.directory(path)?).names().is_empty() {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        let (parent, name) = state.root.parent(path)?;
        lock(&parent).change(Change::Remove(name));
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.begin_change()?;
        if from.parent() != to.parent() {
            return Err(ErrorKind::CrossesDevices.into());
        }
        if state.root.directory(to).is_ok() {
            return Err(ErrorKind::IsADirectory.into());
        }
        let node = state.root.find(from)?;
        let (parent, name) = state.root.parent(to)?;
        lock(&parent).change(Change::Rename(name, node));
        Ok(())
    }

    fn sync_dir(&self, path: &Path) -> Result<(), SyncDirError> {
        let mut state = self.state();
        state.check_descriptor().map_err(SyncDirError::Open)?;
        let directory = state.root.directory(path).map_err(SyncDirError::Open)?;
        state.begin_change().map_err(SyncDirError::Sync)?;
        if mem::take(&mut state.fail_next_sync) {
            return Err(SyncDirError::Sync(Errno::IO.into()));
        }
        lock(&directory).sync();
        state.syncs += 1;
        Ok(())
    }

    fn lock(&self, path: &Path) -> io::Result<Lock> {
        let mut state = self.state();
        state.check_descriptor()?;
        state.root.directory(path)?;
        let path = Path::new("/").join(path);
        if !state.locks.insert(path.clone()) {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(HeldLock { disk: self.clone(), process: state.process, path }))
    }

    fn available_bytes(&self, _path: &Path) -> io::Result<u64> {
        let state = self.state();
        state.check_alive()?;
        Ok(state.free_bytes())
    }

    fn cache_identity(&self, _path: &Path) -> Option<String> {
        let state = self.state();
        Some(format!("{}/{}", state.seed, state.boot))
    }
}

struct HeldLock {
    disk: MemoryDisk,
    process: u64,
    path: PathBuf,
}

impl Drop for HeldLock {
    fn drop(&mut self) {
        let mut state = self.disk.state();
        if state.process == self.process {
            state.locks.remove(&self.path);
        }
    }
}

struct Handle {
    disk: MemoryDisk,
    process: u64,
    node: Arc<Mutex<FileNode>>,
}

impl Handle {
    fn state(&self) -> io::Result<MutexGuard<'_, State>> {
        let state = self.disk.state();
        state.check_alive()?;
        if state.process == self.process { Ok(state) } else { Err(died()) }
    }
}

impl File for Handle {
    fn read_at(&self, position: u64, len: usize, buffer: &mut Vec<u8>) -> io::Result<()> {
        let mut state = self.state()?;
        let node = lock(&self.node);
        let rest = node.cached().get(position as usize..).unwrap_or_default();
        let bytes = &rest[..len.min(rest.len())];
        buffer.extend_from_slice(bytes);
        state.bytes_read += bytes.len() as u64;
        Ok(())
    }

    fn write_at(&self, position: u64, parts: &[IoSlice<'_>]) -> io::Result<()> {
        let mut state = self.state()?;
        let mut bytes = Vec::with_capacity(parts.iter().map(|part| part.len()).sum());
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        let mut result = state.begin_change();
        if result.is_err() {
            bytes.truncate(state.random.random_range(0..=bytes.len()));
        }
        let free = state.free_bytes();
        let mut node = lock(&self.node);
        let room = (node.cached().len() as u64).saturating_add(free).saturating_sub(position);
        if bytes.len() as u64 > room {
            bytes.truncate(room as usize);
            result = result.and(Err(Errno::NOSPC.into()));
        }
        node.write(position as usize, bytes);
        result
    }

    fn len(&self) -> io::Result<u64> {
        let _state = self.state()?;
        Ok(lock(&self.node).cached().len() as u64)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        let mut state = self.state()?;
        state.begin_change()?;
        lock(&self.node).set_len(len as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.state()?;
        state.begin_change()?;
        if mem::take(&mut state.fail_next_sync) {
            lock(&self.node).fail_sync();
            return Err(Errno::IO.into());
        }
        lock(&self.node).sync();
        state.syncs += 1;
        Ok(())
    }
}
