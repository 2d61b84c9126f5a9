//! Bounds the descriptors that a node's logs keep open.
//!
//! A file is closed only when all its changes are synced: the kernel may forget a failed write-back
//! to a file that nobody has open. Jobs share the [`KeptFile`] and not the descriptor, so those
//! that wait in a queue pin none.

use std::collections::BTreeMap;
use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::error::Context;
use crate::{File, WriteError};

/// How many files are kept open unless the node says otherwise.
pub const DEFAULT_OPEN_FILES: usize = 480;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The kept files that are open. Never lock a file while holding this.
pub(crate) struct OpenFiles {
    queues: Mutex<Queues>,
    /// How often a change has had to wait for room.
    waits: AtomicU64,
}

/// Each queue is in the order in which its files joined it.
struct Queues {
    limit: usize,
    tickets: u64,
    /// The unsynced files up to this ticket have been given an early sync.
    claimed: u64,
    synced: BTreeMap<u64, Weak<KeptFile>>,
    unsynced: BTreeMap<u64, Weak<KeptFile>>,
}

impl Queues {
    fn len(&self) -> usize {
        self.synced.len() + self.unsynced.len()
    }

    fn leave(&mut self, ticket: u64) {
        self.synced.remove(&ticket).or_else(|| self.unsynced.remove(&ticket));
    }
}

impl Default for OpenFiles {
    fn default() -> Self {
        let (synced, unsynced) = Default::default();
        let queues = Queues { limit: DEFAULT_OPEN_FILES, tickets: 0, claimed: 0, synced, unsynced };
        Self { queues: Mutex::new(queues), waits: AtomicU64::new(0) }
    }
}

impl OpenFiles {
    /// Closes synced files, oldest first, while there are too many.
    fn trim(&self) {
        while let Some(oldest) = self.pop_surplus() {
            oldest.upgrade().inspect(|file| file.close());
        }
    }

    fn pop_surplus(&self) -> Option<Weak<KeptFile>> {
        let mut queues = lock(&self.queues);
        (queues.len() > queues.limit).then(|| queues.synced.pop_first())?.map(|(_, file)| file)
    }

    /// Call it before opening a file in order to change it. It blocks only if unsynced files have
    /// taken all places, because the [early syncs](Self::early_sync) have not kept up.
    pub(crate) fn make_room(&self) -> Result<(), WriteError> {
        let oldest: Vec<_> = {
            let queues = lock(&self.queues);
            let surplus = (queues.unsynced.len() + 1).saturating_sub(queues.limit);
            queues.unsynced.values().take(surplus).cloned().collect()
        };
        self.waits.fetch_add(u64::from(!oldest.is_empty()), Ordering::Relaxed);
        oldest.iter().filter_map(Weak::upgrade).try_for_each(|file| file.sync())
    }

    pub(crate) fn set_limit(&self, limit: usize) {
        lock(&self.queues).limit = limit;
        self.trim();
    }

    pub(crate) fn count(&self) -> usize {
        lock(&self.queues).len()
    }

    pub(crate) fn waits_for_room(&self) -> u64 {
        self.waits.load(Ordering::Relaxed)
    }

    pub(crate) fn early_sync(&self) -> Option<FileSync> {
        let file = {
            let mut queues = lock(&self.queues);
            if queues.unsynced.len() <= queues.limit - queues.limit / 4 {
                return None;
            }
            let (&ticket, file) = queues.unsynced.range(queues.claimed + 1..).next()?;
            let file = file.clone();
            queues.claimed = ticket;
            file
        };
        file.upgrade().map(|file| FileSync(vec![file]))
    }
}

/// A blocking sync of some segments.
#[must_use = "a job does nothing until it is run"]
pub struct FileSync(pub(crate) Vec<Arc<KeptFile>>);

impl FileSync {
    /// Any error is fatal.
    pub fn run(self) -> Result<(), WriteError> {
        self.0.iter().try_for_each(KeptFile::sync)
    }
}

/// A file that stays open while there is room. Only its owner opens it again.
pub(crate) struct KeptFile {
    path: PathBuf,
    all: Arc<OpenFiles>,
    state: Mutex<State>,
    /// Why a sync has failed, if one has. It is locked during a sync, since the kernel would tell
    /// only one of two that overlap.
    failure: Mutex<Option<Arc<io::Error>>>,
}

#[derive(Default)]
struct State {
    file: Option<Arc<dyn File>>,
    /// Its place in a queue.
    ticket: u64,
    /// How many changes have begun, have ended, and had ended before a sync that succeeded.
    begun: u64,
    ended: u64,
    synced: u64,
    closes_when_synced: bool,
}

impl State {
    fn is_synced(&self) -> bool {
        self.synced == self.begun
    }
}

impl KeptFile {
    pub(crate) fn closed(all: &Arc<OpenFiles>, path: PathBuf) -> Arc<Self> {
        let all = Arc::clone(all);
        Arc::new(Self { path, all, state: Mutex::default(), failure: Mutex::default() })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// `None` while it is closed.
    pub(crate) fn get(&self) -> Option<Arc<dyn File>> {
        lock(&self.state).file.clone()
    }

    /// Takes a descriptor that has nothing to be synced, in place of any that it has.
    pub(crate) fn keep(self: &Arc<Self>, file: Arc<dyn File>) {
        let mut state = lock(&self.state);
        state.file = Some(file);
        self.requeue(&mut state);
        drop(state);
        self.all.trim();
    }

    /// Begins a change, unless the file is closed.
    pub(crate) fn change(self: &Arc<Self>) -> Option<Change> {
        let mut state = lock(&self.state);
        let file = state.file.clone()?;
        Some(self.begin(&mut state, file))
    }

    /// Begins a change, with `opened` if the file is closed.
    pub(crate) fn change_with(self: &Arc<Self>, opened: Arc<dyn File>) -> Change {
        let mut state = lock(&self.state);
        let file = Arc::clone(state.file.get_or_insert(opened));
        let change = self.begin(&mut state, file);
        drop(state);
        self.all.trim();
        change
    }

    fn begin(self: &Arc<Self>, state: &mut State, file: Arc<dyn File>) -> Change {
        let was_synced = state.is_synced();
        (state.begun, state.closes_when_synced) = (state.begun + 1, false);
        if was_synced {
            self.requeue(state);
        }
        Change { kept: Arc::clone(self), file }
    }

    /// Makes the changes that have ended durable. Blocks, unless they are. Any error is fatal.
    pub(crate) fn sync(self: &Arc<Self>) -> Result<(), WriteError> {
        let mut failure = lock(&self.failure);
        self.report(&failure)?;
        let (file, ended) = match &*lock(&self.state) {
            state if state.synced == state.ended => return Ok(()),
            state => (state.file.clone().expect("an unsynced file is open"), state.ended),
        };
        *failure = file.sync().err().map(Arc::new);
        self.report(&failure)?;
        let mut state = lock(&self.state);
        state.synced = ended;
        if state.is_synced() && state.closes_when_synced {
            state.file = None;
        }
        self.requeue(&mut state);
        drop(state);
        self.all.trim();
        Ok(())
    }

    /// Syncs what a repair has written through `file`, which may be the kept descriptor.
    pub(crate) fn sync_repair(&self, file: &dyn File) -> Result<(), WriteError> {
        let mut failure = lock(&self.failure);
        *failure = failure.take().or_else(|| file.sync().err().map(Arc::new));
        self.report(&failure)
    }

    /// Any of the syncs that fail may be the first to end the node, so each gives the cause.
    fn report(&self, failure: &Option<Arc<io::Error>>) -> Result<(), WriteError> {
        let Some(cause) = failure else { return Ok(()) };
        Err(io::Error::new(cause.kind(), Arc::clone(cause))).or_fatal("sync", &self.path)
    }

    /// Closes it now, or else once it is synced, unless it is changed before.
    pub(crate) fn close(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        if state.is_synced() {
            state.file = None;
            self.requeue(&mut state);
        } else {
            state.closes_when_synced = true;
        }
    }

    /// Moves it to the end of the queue for its state.
    fn requeue(self: &Arc<Self>, state: &mut State) {
        let queues = &mut *lock(&self.all.queues);
        queues.leave(state.ticket);
        if state.file.is_some() {
            queues.tickets += 1;
            state.ticket = queues.tickets;
            let queue = if state.is_synced() { &mut queues.synced } else { &mut queues.unsynced };
            queue.insert(state.ticket, Arc::downgrade(self));
        }
    }
}

impl Drop for KeptFile {
    fn drop(&mut self) {
        let ticket = lock(&self.state).ticket;
        lock(&self.all.queues).leave(ticket);
    }
}

/// Holds a file open for a change. Only a sync that begins after this is dropped covers it.
pub(crate) struct Change {
    kept: Arc<KeptFile>,
    file: Arc<dyn File>,
}

impl Deref for Change {
    type Target = dyn File;

    fn deref(&self) -> &Self::Target {
        &*self.file
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        lock(&self.kept.state).ended += 1;
    }
}
