//! Writes one shard's frames, and makes and removes its files.

use std::io::IoSlice;
use std::path::PathBuf;
use std::sync::Arc;

use super::frame::{Encoded, HEADER_BYTES, Header, Owner};
use crate::error::Context;
use crate::log::{Record, RedoJob};
use crate::{DataDir, File, WriteError, files, journal};

/// A file grows by at most this many zeros ahead of its frames. A frame then overwrites blocks that
/// exist, and its sync changes no metadata.
static ZEROS: [u8; 256 << 10] = [0; _];

pub(super) enum Work {
    Frame { place: Place, header: Header },
    Removal { last_half: usize },
}

/// A blocking change of a redo log's files.
#[must_use = "the redo log writes nothing more until this is run and given back"]
pub struct RedoWrite<T> {
    pub(super) writer: Writer,
    pub(super) work: Work,
    pub(super) jobs: Vec<(T, RedoJob)>,
    pub(super) result: Result<(), WriteError>,
}

/// What a [`RedoWrite`] gives back to [`RedoLog::finish_write`](super::RedoLog::finish_write).
#[must_use = "the redo log writes nothing more until this is given back"]
pub struct RedoOutcome<T>(pub(super) RedoWrite<T>);

impl<T> RedoWrite<T> {
    /// For a frame, one write and one `fdatasync`.
    pub fn run(mut self) -> RedoOutcome<T> {
        self.result = match self.work {
            Work::Frame { place, header } => {
                let records: Vec<_> = self.jobs.iter().map(|(_, job)| &job.record).collect();
                self.writer.write(place, header, &records)
            }
            Work::Removal { last_half } => self.writer.remove(last_half),
        };
        RedoOutcome(self)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) half: usize,
    pub(super) position: u64,
}

pub(super) struct Writer {
    dir: DataDir,
    directory: PathBuf,
    owner: Owner,
    half_bytes: u64,
    open: Option<Open>,
}

struct Open {
    half: usize,
    path: PathBuf,
    file: Arc<dyn File>,
    len: u64,
}

impl Writer {
    pub(super) fn new(dir: &DataDir, directory: PathBuf, owner: Owner, half_bytes: u64) -> Self {
        Self { dir: dir.clone(), directory, owner, half_bytes, open: None }
    }

    fn write(
        &mut self,
        place: Place,
        header: Header,
        records: &[&Record],
    ) -> Result<(), WriteError> {
        let open = match self.open.take().filter(|open| open.half == place.half) {
            Some(open) => open,
            None => self.open(place.half)?,
        };
        let Open { path, file, len, .. } = self.open.insert(open);
        let frame = Encoded::new(self.owner, header, records);
        let mut parts = frame.parts(records);
        let end = place.position + parts.iter().map(|part| part.len() as u64).sum::<u64>();

        // Zeros in place of the next header show that no later frame was begun.
        let mut zeros = HEADER_BYTES as u64;
        if end + zeros > *len {
            zeros = end.min(ZEROS.len() as u64).min(self.half_bytes.saturating_sub(end)).max(zeros);
        }
        parts.push(IoSlice::new(&ZEROS[..zeros as usize]));
        if let Err(cause) = file.write_at(place.position, &parts) {
            // What stays would cost the next start after a power cut a needless suspicion.
            let _ = files::write(&**file, place.position, &ZEROS[..HEADER_BYTES]);
            return Err(cause).or_retry("write", path);
        }
        *len = (end + zeros).max(*len);
        file.sync().or_fatal("sync", path)
    }

    /// By its name at each turn, so that a file which was deleted is missed for one turn only.
    fn open(&self, half: usize) -> Result<Open, WriteError> {
        let (disk, path) =
            (self.dir.disk(), journal::redo_path(&self.directory, self.owner.shard, half));
        let file = match files::if_present(disk.open(&path)).or_retry("open", &path)? {
            Some(file) => file,
            None => disk.create(&path).or_retry("create", &path)?,
        };
        files::write(&*file, 0, &self.owner.file_header()).or_retry("write", &path)?;
        file.sync().or_fatal("sync", &path)?;
        files::sync_dir(disk, &self.directory)?;
        let len = file.len().or_retry("read", &path)?;
        Ok(Open { half, path, file, len })
    }

    /// A power cut may bring either file back. Each is consistent by itself.
    fn remove(&mut self, last_half: usize) -> Result<(), WriteError> {
        self.open = None;
        [1 - last_half, last_half].into_iter().try_for_each(|half| {
            files::remove(
                self.dir.disk(),
                &journal::redo_path(&self.directory, self.owner.shard, half),
            )
        })
    }
}
