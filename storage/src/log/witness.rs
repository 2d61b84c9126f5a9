//! A note of how far the log is written, which is never synced.
//!
//! The journal's mark is up to a second old. Without this note, a file that lost its last entries
//! after a kill would look as if the kill had come before them, and its replica would vote as if it
//! had never acknowledged them. The note means nothing once the page cache may have been lost.

use std::io;
use std::sync::Arc;

use stamplog_vsr::OpNumber;

use super::segment::LogDir;
use crate::error::Context;
use crate::file_format::{ENVELOPE_BYTES, Fields, Format};
use crate::open_files::KeptFile;
use crate::{File, ReadError, WriteError, files};

#[derive(Default)]
pub(super) struct Witness(Option<Arc<KeptFile>>);

impl Witness {
    /// 0 if the note is missing or damaged.
    pub(super) fn read(dir: &LogDir) -> Result<OpNumber, ReadError> {
        let path = dir.witness();
        let bytes = files::read_whole(dir.disk(), &path).or_unreadable(&path)?.unwrap_or_default();
        let op = Format::WITNESS.body(&path, &bytes)?.and_then(|body| Fields(body).u64());
        Ok(OpNumber(op.unwrap_or(0)))
    }

    /// After an append. If this fails, the mark is all that there is.
    pub(super) fn raise(&mut self, dir: &LogDir, head: OpNumber) {
        let _ = self.write(dir, head);
    }

    /// Before entries go, or their absence would pass for damage.
    pub(super) fn lower(&mut self, dir: &LogDir, head: OpNumber) -> Result<(), WriteError> {
        self.write(dir, head).or_else(|_| self.remove(dir))
    }

    pub(super) fn remove(&mut self, dir: &LogDir) -> Result<(), WriteError> {
        self.0 = None;
        files::remove(dir.disk(), &dir.witness())
    }

    pub(super) fn close(&mut self) {
        self.0 = None;
    }

    fn write(&mut self, dir: &LogDir, head: OpNumber) -> io::Result<()> {
        let file = match self.0.as_ref().and_then(|kept| kept.get()) {
            Some(file) => file,
            None => {
                let file = open(dir)?;
                self.0
                    .insert(KeptFile::closed(dir.data_dir().open_files(), dir.witness()))
                    .keep(file.clone());
                file
            }
        };
        files::write(&*file, 0, &Format::WITNESS.wrap(&head.0.to_le_bytes()))
    }
}

/// Empties the file only if its length is wrong, since a kill just after that would lose the note.
fn open(dir: &LogDir) -> io::Result<Arc<dyn File>> {
    match files::if_present(dir.disk().open(&dir.witness()))? {
        Some(file) if file.len()? == (ENVELOPE_BYTES + 8) as u64 => Ok(file),
        _ => dir.disk().create(&dir.witness()),
    }
}
