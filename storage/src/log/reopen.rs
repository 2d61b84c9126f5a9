//! Closes a log's files while it is idle, and opens them again when it is not.

use std::sync::Arc;

use super::reader::Reader;
use super::segment::SEGMENT_HEADER_BYTES;
use super::{Active, Contents, Log};
use crate::error::Context;
use crate::open_files::Change;
use crate::place::Hole;
use crate::{File, ReadError, WriteError, files};

impl Log {
    /// Gives the log's descriptors back: at once, or for a file with unsynced changes after its
    /// sync. Whatever needs a file later opens it again.
    pub fn close_files(&mut self) {
        self.witness.close();
        self.contents.active.iter().for_each(|active| active.file.close());
    }
}

impl Contents {
    /// A walk of the active segment. If that is closed, it is open only as long as the walk.
    pub(super) fn read_active(&self, active: &Active) -> Result<Reader<'_>, ReadError> {
        let (segment, start) = (active.segment, self.base.start_of(active.segment));
        let mut reader = match active.file.get() {
            Some(file) => Reader::new(&self.dir, segment, start, file, 0),
            None => Reader::open(&self.dir, segment, start)?,
        };
        reader.end = active.end.position;
        Ok(reader)
    }

    /// Begins a change of the active segment. Damage that came while it was closed is a hole.
    pub(super) fn change_active(&self, active: &Active) -> Result<Change, WriteError> {
        if let Some(change) = active.file.change() {
            return Ok(change);
        }
        self.dir.data_dir().open_files().make_room()?;
        let file =
            self.reopen(active).map_err(|error| error.blocks("write", active.file.path()))?;
        Ok(active.file.change_with(file))
    }

    fn reopen(&self, active: &Active) -> Result<Arc<dyn File>, ReadError> {
        let (segment, path) = (active.segment, active.file.path());
        let damaged = |cause: &str, position| {
            let hole = Hole { segment, cursor: self.base.start_of(segment) };
            ReadError::Damaged { path: path.to_owned(), position, cause: cause.into(), hole }
        };
        let Some(file) = files::if_present(self.dir.disk().open(path)).or_unreadable(path)? else {
            return Err(damaged("the file is missing", 0));
        };
        let header = files::read(&*file, 0, SEGMENT_HEADER_BYTES).or_unreadable(path)?;
        // A header that is only corrupt is mended by the scrub, as that of an open file is.
        if self.dir.is_foreign(segment, &header)? {
            return Err(damaged("the file is another segment's", 0));
        }
        let len = file.len().or_unreadable(path)?;
        if len < active.end.position {
            // A read of the last entry finds where the repair must begin.
            let (mut search, last) = self.find_op(active.end.head().op)?;
            search.reader.take(last)?;
            return Err(damaged("the file has lost its end", len));
        }
        Ok(file)
    }
}
