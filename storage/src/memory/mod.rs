//! A disk in memory that fails as real ones do, and the same way for the same seed.
//!
//! It is harsher than most file systems: at a power cut, each unsynced change to a file or a
//! directory survives or not whatever became of the others.

mod calls;
mod directory;
mod file;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus as Random;

use self::directory::Node;

/// A handle on a simulated disk. Clones share it.
#[derive(Clone)]
pub struct MemoryDisk(Arc<Mutex<State>>);

struct State {
    root: Node,
    seed: u64,
    random: Random,
    /// Counts kills. A handle from an earlier process is dead.
    process: u64,
    /// Counts the losses of the page cache.
    boot: u64,
    locks: BTreeSet<PathBuf>,
    capacity: Option<u64>,
    out_of_descriptors: bool,
    fail_next_sync: bool,
    changes_until_crash: Option<u64>,
    crashed: bool,
    bytes_read: u64,
    syncs: u64,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl MemoryDisk {
    /// An empty disk of unlimited size.
    pub fn new(seed: u64) -> Self {
        Self::with_root(seed, 0, Node::empty_directory())
    }

    fn with_root(seed: u64, boot: u64, root: Node) -> Self {
        Self(Arc::new(Mutex::new(State {
            root,
            seed,
            random: Random::seed_from_u64(seed),
            process: 0,
            boot,
            locks: BTreeSet::new(),
            capacity: None,
            out_of_descriptors: false,
            fail_next_sync: false,
            changes_until_crash: None,
            crashed: false,
            bytes_read: 0,
            syncs: 0,
        })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    /// The process dies. The page cache stays, locks are released, and open files fail from now on.
    pub fn kill(&self) {
        self.state().kill();
    }

    /// The machine dies. Each unsynced write is kept, lost, torn or left as zeros; each unsynced
    /// truncation, creation, rename and removal is kept or lost.
    pub fn power_cut(&self) {
        let state = &mut *self.state();
        state.kill();
        state.boot += 1;
        state.root.power_cut(&mut state.random);
    }

    /// The machine dies and comes back with an empty disk.
    pub fn wipe(&self) {
        let mut state = self.state();
        state.kill();
        state.boot += 1;
        state.root = Node::empty_directory();
    }

    /// Limits the total length of all files. A write that passes it is cut short and fails.
    /// `u64::MAX` lifts the limit.
    pub fn set_capacity(&self, bytes: u64) {
        self.state().capacity = (bytes < u64::MAX).then_some(bytes);
    }

    /// While set, whatever needs a new file descriptor fails.
    pub fn set_out_of_descriptors(&self, out: bool) {
        self.state().out_of_descriptors = out;
    }

    /// Fails the next sync of a file or directory. As on Linux, the file's unsynced writes stay
    /// readable, but no later sync saves them unless they are written again.
    pub fn fail_next_sync(&self) {
        self.state().fail_next_sync = true;
    }

    /// Lets this many more changes and syncs succeed. The next fails, a write perhaps halfway, and
    /// so does every call after it until [`kill`](Self::kill) or [`power_cut`](Self::power_cut).
    pub fn crash_after(&self, operations: u64) {
        self.state().changes_until_crash = Some(operations);
    }

    /// Whether the point set by [`crash_after`](Self::crash_after) has been reached.
    pub fn has_crashed(&self) -> bool {
        self.state().crashed
    }

    /// How many bytes have been read from files.
    pub fn bytes_read(&self) -> u64 {
        self.state().bytes_read
    }

    /// How many syncs of files and directories have succeeded.
    pub fn syncs(&self) -> u64 {
        self.state().syncs
    }

    /// The total length of all files.
    pub fn used_bytes(&self) -> u64 {
        self.state().root.used_bytes()
    }

    /// The absolute path and the length of every file, in order.
    pub fn files(&self) -> Vec<(PathBuf, u64)> {
        let mut files = Vec::new();
        self.state().root.list_files(Path::new("/"), &mut files);
        files
    }

    /// A file's bytes, as a process would read them.
    pub fn contents(&self, path: &Path) -> io::Result<Vec<u8>> {
        let state = self.state();
        Ok(lock(&*state.root.file(path)?).cached().to_vec())
    }

    /// Rots one byte of a file, on the disk and in the page cache. Flipping it again mends it.
    pub fn flip_byte(&self, path: &Path, position: u64) -> io::Result<()> {
        let state = self.state();
        lock(&*state.root.file(path)?).flip(position as usize)
    }

    /// Shortens a file, on the disk and in the page cache.
    pub fn truncate_file(&self, path: &Path, len: u64) -> io::Result<()> {
        let state = self.state();
        lock(&*state.root.file(path)?).lose_from(len as usize);
        Ok(())
    }

    /// Makes a file or a whole directory vanish, from the disk and from the page cache.
    pub fn remove_file(&self, path: &Path) -> io::Result<()> {
        let state = self.state();
        let (parent, name) = state.root.parent(path)?;
        lock(&parent).lose(&name)
    }

    /// A separate, unlocked disk with only what has been synced. File contents are shared until
    /// one side changes them, so the cost follows the number of files.
    pub fn synced_view(&self) -> Self {
        let state = self.state();
        Self::with_root(state.seed, state.boot + 1, state.root.synced_copy())
    }
}

impl State {
    fn kill(&mut self) {
        self.process += 1;
        self.locks.clear();
        self.changes_until_crash = None;
        self.crashed = false;
    }
}
