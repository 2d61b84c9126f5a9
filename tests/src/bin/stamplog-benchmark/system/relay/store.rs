//! Writes a relay process's frames to files, and reports how many are stored.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use super::serve::spawn;

/// How many frames a connection may write ahead of its syncs before it stops reading.
const MAX_UNSYNCED_FRAMES: usize = 32;

/// How a relay process stores frames.
#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Storage {
    /// Count a frame as stored only after fdatasync
    #[arg(long)]
    pub(crate) sync: bool,
    /// Write all producers' frames to one file, so that they share syncs, not to a file each
    #[arg(long)]
    pub(crate) shared_file: bool,
}

/// A file with group commit.
pub(crate) struct Log {
    file: File,
    writes: AtomicU64,
    synced_writes: Mutex<u64>,
}

impl Log {
    pub(crate) fn create(path: &Path) -> io::Result<Arc<Log>> {
        let file = File::options().append(true).create_new(true).open(path)?;
        Ok(Arc::new(Log { file, writes: AtomicU64::new(0), synced_writes: Mutex::new(0) }))
    }

    /// Returns the write's number, for [`Log::sync_through`].
    fn append(&self, frame: &[u8]) -> io::Result<u64> {
        (&self.file).write_all(frame)?;
        Ok(self.writes.fetch_add(1, Ordering::SeqCst) + 1)
    }

    /// Writes that arrive during a sync share the next one.
    fn sync_through(&self, write: u64) -> io::Result<()> {
        let mut synced = self.synced_writes.lock().expect("no thread panics");
        if *synced < write {
            let covered = self.writes.load(Ordering::SeqCst);
            self.file.sync_data()?;
            *synced = covered;
        }
        Ok(())
    }
}

/// Stores one connection's frames. Syncs run on a thread of their own, so that the next frame is
/// received and written meanwhile.
pub(crate) struct Store {
    log: Arc<Log>,
    frames: u64,
    on_written: Box<dyn FnMut(Written) -> io::Result<()>>,
}

struct Written {
    frames: u64,
    write: u64,
}

impl Store {
    /// `on_stored` is told the number of frames stored so far.
    pub(crate) fn new(
        log: Arc<Log>,
        sync: bool,
        mut on_stored: impl FnMut(u64) -> io::Result<()> + Send + 'static,
    ) -> Store {
        if !sync {
            let on_written = Box::new(move |written: Written| on_stored(written.frames));
            return Store { log, frames: 0, on_written };
        }
        let (sender, unsynced) = mpsc::sync_channel::<Written>(MAX_UNSYNCED_FRAMES);
        let synced_log = log.clone();
        spawn(move || {
            while let Ok(first) = unsynced.recv() {
                let last = unsynced.try_iter().last().unwrap_or(first);
                synced_log.sync_through(last.write)?;
                on_stored(last.frames)?;
            }
            Ok(())
        });
        let on_written =
            Box::new(move |written| sender.send(written).or(Err(io::ErrorKind::BrokenPipe.into())));
        Store { log, frames: 0, on_written }
    }

    pub(crate) fn append(&mut self, frame: &[u8]) -> io::Result<()> {
        let write = self.log.append(frame)?;
        self.frames += 1;
        (self.on_written)(Written { frames: self.frames, write })
    }
}
