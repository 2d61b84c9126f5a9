//! Gives the active segment a name again, if someone has deleted it.
//!
//! Appends, syncs and reads all go through the open file, so nothing else would notice until the
//! next start found the entries gone.

use std::path::PathBuf;
use std::sync::Arc;

use super::segment::LogDir;
use super::{Active, Log};
use crate::error::Context;
use crate::{File, WriteError, files};

const COPY_BYTES: usize = 1 << 20;

impl Log {
    /// If the active segment's file is missing, writes it again from the open one, and gives its
    /// path. Only then does it block. After a non-fatal error nothing has changed.
    pub fn rescue(&mut self) -> Result<Option<PathBuf>, WriteError> {
        let (dir, active) = (&*self.contents.dir, self.contents.active.as_mut());
        let Some(active) = active else { return Ok(None) };
        let path = dir.data(active.segment);
        if files::if_present(dir.disk().open(&path)).or_retry("open", &path)?.is_some() {
            return Ok(None);
        }
        match copy(dir, active) {
            Ok(file) => active.file = file,
            Err(error) => {
                // A partial copy would pass for the file that takes the appends.
                files::remove(dir.disk(), &path).map_err(WriteError::into_fatal)?;
                return Err(error);
            }
        }
        Ok(Some(path))
    }
}

fn copy(dir: &LogDir, active: &Active) -> Result<Arc<dyn File>, WriteError> {
    let (disk, path, groups) = (dir.disk(), dir.data(active.segment), dir.data_dir().groups_path());
    files::ensure_dir(disk, &groups)?;
    files::ensure_dir(disk, dir.path())?;
    let file = disk.create(&path).or_retry("create", &path)?;
    for position in (0..active.end.position).step_by(COPY_BYTES) {
        let bytes = files::read(&*active.file, position, COPY_BYTES).or_retry("read", &path)?;
        files::write(&*file, position, &bytes).or_retry("write", &path)?;
    }
    file.sync().or_fatal("sync", &path)?;
    for parent in [dir.path(), &groups, dir.data_dir().path()] {
        files::sync_dir(disk, parent)?;
    }
    Ok(file)
}
