//! Walks the entries of one segment, checking each against its checksums and the one before it.

use std::sync::Arc;

use bytes::Bytes;
use stamplog_vsr::Entry;

use super::segment::{LogDir, SEGMENT_HEADER_BYTES};
use crate::entry_format::{HEADER_BYTES, Header};
use crate::error::Context;
use crate::file_format::Format;
use crate::place::{Cursor, Hole, Segment};
use crate::{File, ReadError, files};

/// Why a walk cannot go on.
pub(super) enum Stop {
    /// The file ends inside something that is right so far, as a kill leaves it.
    Short(ReadError),
    /// Other damage, or a file that cannot be read.
    Failed(ReadError),
}

impl From<ReadError> for Stop {
    fn from(error: ReadError) -> Self {
        Self::Failed(error)
    }
}

impl From<Stop> for ReadError {
    fn from(stop: Stop) -> Self {
        let (Stop::Short(error) | Stop::Failed(error)) = stop;
        error
    }
}

pub(super) struct Reader<'a> {
    dir: &'a LogDir,
    pub(super) segment: Segment,
    pub(super) file: Arc<dyn File>,
    /// Nothing at or after this byte is read.
    pub(super) end: u64,
    /// The segment's first entry above the log's base.
    pub(super) start: Cursor,
    pub(super) cursor: Cursor,
    /// The least to ask of the disk at a time.
    pub(super) read_ahead: usize,
    buffer: Bytes,
    buffer_position: u64,
}

impl<'a> Reader<'a> {
    /// Begins at `start`, in a file that is known to be this segment.
    pub(super) fn new(
        dir: &'a LogDir,
        segment: Segment,
        start: Cursor,
        file: Arc<dyn File>,
        end: u64,
    ) -> Self {
        let (cursor, buffer) = (start, Bytes::new());
        Self { dir, segment, file, end, start, cursor, read_ahead: 0, buffer, buffer_position: 0 }
    }

    /// Opens a segment and checks its file header.
    pub(super) fn open(dir: &'a LogDir, segment: Segment, start: Cursor) -> Result<Self, Stop> {
        let path = dir.data(segment);
        let damaged = |cause: &str| ReadError::Damaged {
            path: path.clone(),
            position: 0,
            cause: cause.into(),
            hole: Hole { segment, cursor: start },
        };
        let Some(file) = files::if_present(dir.disk().open(&path)).or_unreadable(&path)? else {
            return Err(damaged("the file is missing").into());
        };
        let end = file.len().or_unreadable(&path)?;
        let found = files::read(&*file, 0, SEGMENT_HEADER_BYTES).or_unreadable(&path)?;
        Format::SEGMENT.check(&path, &found).map_err(ReadError::from)?;
        if !dir.segment_header(segment).starts_with(&found) {
            return Err(damaged("the file's header is corrupt, or is another segment's").into());
        }
        if end <= SEGMENT_HEADER_BYTES as u64 || end < start.position {
            return Err(Stop::Short(damaged("the file ends before its first entry")));
        }
        Ok(Self::new(dir, segment, start, file, end))
    }

    /// Another walk of the same file, from its first entry.
    pub(super) fn restart(&self) -> Self {
        Self::new(self.dir, self.segment, self.start, Arc::clone(&self.file), self.end)
    }

    /// The header at the cursor, which stays where it is. `None` at the end.
    pub(super) fn peek(&mut self) -> Result<Option<Header>, Stop> {
        if self.cursor.position >= self.end {
            return Ok(None);
        }
        let bytes = self.fill(HEADER_BYTES)?;
        if bytes.len() < HEADER_BYTES {
            let error = self.damaged("the file ends inside an entry's header");
            let right_so_far =
                bytes.iter().zip(self.cursor.op.0.to_le_bytes()).all(|(a, b)| *a == b);
            return Err(if right_so_far { Stop::Short(error) } else { Stop::Failed(error) });
        }
        let header = Header::decode(&bytes).map_err(|error| self.damaged(error))?;
        if !self.cursor.precedes(&header) {
            return Err(Stop::Failed(self.damaged(format_args!(
                "op {} at offset {} is where op {} at offset {} belongs",
                header.op, header.base_offset, self.cursor.op, self.cursor.offset
            ))));
        }
        if header.entry_bytes() as u64 > self.end - self.cursor.position {
            return Err(Stop::Short(self.damaged("the file ends inside an entry")));
        }
        Ok(Some(header))
    }

    /// Moves past the entry that was peeked at, without reading its payload.
    pub(super) fn skip(&mut self, header: &Header) {
        self.cursor = self.cursor.after(header);
    }

    /// Reads, checks and moves past the entry that was peeked at.
    pub(super) fn take(&mut self, header: Header) -> Result<Entry, ReadError> {
        let bytes = self.fill(header.entry_bytes())?;
        let payload = bytes.slice(HEADER_BYTES.min(bytes.len())..);
        let entry = header.with_payload(payload).map_err(|error| self.damaged(error))?;
        self.skip(&header);
        Ok(entry)
    }

    /// The `len` bytes at the cursor, or as many as there are, in one buffer.
    pub(super) fn fill(&mut self, len: usize) -> Result<Bytes, ReadError> {
        let position = self.cursor.position;
        let left = usize::try_from(self.end.saturating_sub(position)).unwrap_or(usize::MAX);
        let len = len.min(left);
        let skipped = position.checked_sub(self.buffer_position);
        let held = match skipped.filter(|&skipped| skipped <= self.buffer.len() as u64) {
            Some(skipped) => self.buffer.slice(skipped as usize..),
            None => Bytes::new(),
        };
        if held.len() >= len {
            return Ok(held.slice(..len));
        }

        let wanted = len.max(self.read_ahead).min(left);
        let mut buffer = Vec::with_capacity(wanted);
        buffer.extend_from_slice(&held);
        self.file
            .read_at(position + held.len() as u64, wanted - held.len(), &mut buffer)
            .map_err(|cause| ReadError::Io { path: self.dir.data(self.segment), cause })?;
        self.buffer = buffer.into();
        self.buffer_position = position;
        Ok(self.buffer.slice(..len.min(self.buffer.len())))
    }

    /// Reports damage at the cursor.
    pub(super) fn damaged(&self, cause: impl ToString) -> ReadError {
        let path = self.dir.data(self.segment);
        let hole = Hole { segment: self.segment, cursor: self.cursor };
        ReadError::Damaged { path, position: self.cursor.position, cause: cause.to_string(), hole }
    }
}
