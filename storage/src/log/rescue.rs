//! Mends what no read of the active segment meets: the file's name and its header.
//!
//! While the file is open, appends, syncs and reads all go through it, so nothing else would notice
//! until it is closed. From then on, reads meet both as holes.

use std::path::PathBuf;
use std::sync::Arc;

use super::segment::{LogDir, SEGMENT_HEADER_BYTES};
use super::{Active, Log};
use crate::error::Context;
use crate::file_format::Format;
use crate::{File, WriteError, files};

const COPY_BYTES: usize = 1 << 20;

impl Log {
    /// If the active segment's file is missing, writes it again from the open one. If its header is
    /// damaged, writes that again. Only then does it block, and give the path. After a non-fatal
    /// error nothing has changed.
    pub fn rescue(&mut self) -> Result<Option<PathBuf>, WriteError> {
        let (dir, active) = (&*self.contents.dir, self.contents.active.as_ref());
        let Some(active) = active else { return Ok(None) };
        let path = dir.data(active.segment);
        let named = files::if_present(dir.disk().open(&path)).or_retry("open", &path)?;
        let open = match (active.file.get(), named) {
            (Some(file), Some(_)) | (None, Some(file)) => {
                return Ok(mend_header(dir, active, &*file)?.then_some(path));
            }
            (Some(open), None) => open,
            (None, None) => return Ok(None),
        };
        match copy(dir, active, &*open) {
            Ok(file) => active.file.keep(file),
            Err(error) => {
                // A partial copy would pass for the file that takes the appends.
                files::remove(dir.disk(), &path).map_err(WriteError::into_fatal)?;
                return Err(error);
            }
        }
        Ok(Some(path))
    }
}

/// Says whether it had to. The intact header of another segment stays, or the entries under it
/// could pass for ours.
fn mend_header(dir: &LogDir, active: &Active, file: &dyn File) -> Result<bool, WriteError> {
    let path = dir.data(active.segment);
    let found = files::read(file, 0, SEGMENT_HEADER_BYTES).or_retry("read", &path)?;
    if !matches!(Format::SEGMENT.body(&path, &found), Ok(None)) {
        return Ok(false);
    }
    files::write(file, 0, &dir.segment_header(active.segment)).or_retry("write", &path)?;
    active.file.sync_repair(file)?;
    Ok(true)
}

fn copy(dir: &LogDir, active: &Active, open: &dyn File) -> Result<Arc<dyn File>, WriteError> {
    let (disk, path) = (dir.disk(), dir.data(active.segment));
    dir.create()?;
    let file = disk.create(&path).or_retry("create", &path)?;
    for position in (0..active.end.position).step_by(COPY_BYTES) {
        let bytes = files::read(open, position, COPY_BYTES).or_retry("read", &path)?;
        files::write(&*file, position, &bytes).or_retry("write", &path)?;
    }
    file.sync().or_fatal("sync", &path)?;
    dir.sync_with_parents()?;
    Ok(file)
}
