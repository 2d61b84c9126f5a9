//! Reads that run beside the appends.

use std::sync::Arc;

use stamplog_vsr::{Entry, OpNumber};

use super::{Contents, Log, Seek};
use crate::{ReadError, WriteError};

impl Log {
    /// Prepares a read of the log as it is now, without any I/O. `max_bytes` counts each entry's
    /// header as well as its payload.
    pub fn read_job(&self, from: Seek, through: OpNumber, max_bytes: usize) -> ReadJob {
        self.contents.read_job(from, through, max_bytes)
    }
}

impl Contents {
    pub(super) fn read_job(&self, from: Seek, through: OpNumber, max_bytes: usize) -> ReadJob {
        ReadJob { contents: self.clone(), from, through: through.min(self.head().op), max_bytes }
    }
}

/// A blocking read.
#[must_use = "a job does nothing until it is run"]
pub struct ReadJob {
    contents: Contents,
    from: Seek,
    through: OpNumber,
    max_bytes: usize,
}

impl ReadJob {
    /// Consecutive verified entries up to op `through`, their payloads slices of one buffer: the
    /// first whatever its size, then more while all fit in `max_bytes` and lie in one segment.
    ///
    /// Empty only if nothing matches; entries cut since the job was made no longer do. Damage ends
    /// the result early, or is the error if it hides the first entry.
    pub fn run(self) -> Result<Vec<Entry>, ReadError> {
        self.read_uncut()
    }

    /// As [`run`](Self::run), and rebuilds the index if any point of these entries is wrong. A
    /// search alone meets only a few points, and always the same.
    pub fn scrub(self) -> Result<Vec<Entry>, ReadError> {
        let entries = self.read_uncut()?;
        // Whatever keeps the entries from being found again is for the next read to report.
        if let Some(first) = entries.first()
            && let Ok(Some((mut search, _))) = self.contents.find(Seek::Op(first.op), first.op)
        {
            search.check_index(&entries)?;
        }
        Ok(entries)
    }

    /// As [`scrub`](Self::scrub), and then syncs the log's rebuilt indexes, whoever rebuilt them.
    /// The outer error is fatal.
    pub fn scrub_and_sync(self) -> Result<Result<Vec<Entry>, ReadError>, WriteError> {
        let dir = Arc::clone(&self.contents.dir);
        let entries = self.scrub();
        dir.rebuilt.sync(&dir)?;
        Ok(entries)
    }

    fn read_uncut(&self) -> Result<Vec<Entry>, ReadError> {
        loop {
            let through = self.through.min(self.contents.era.intact_through());
            let result = self.read(through);
            // A cut during the read may have looked like damage, or mixed old entries with new.
            if self.contents.era.intact_through() >= through {
                return result;
            }
        }
    }

    fn read(&self, through: OpNumber) -> Result<Vec<Entry>, ReadError> {
        let Some((mut search, first)) = self.contents.find(self.from, through)? else {
            return Ok(Vec::new());
        };
        let start = search.reader.cursor.position;
        let mut limit = start + first.entry_bytes() as u64;
        if first.op < through && first.entry_bytes() < self.max_bytes {
            limit = limit.max(search.limit(through, self.max_bytes)?);
        }

        let mut reader = search.reader;
        reader.end = limit;
        reader.fill((limit - start) as usize)?;
        let mut entries = vec![reader.take(first)?];
        while reader.cursor.op <= through {
            // This is the limit, or damage that the next read will meet first and report.
            let Ok(Some(header)) = reader.peek() else { break };
            let Ok(entry) = reader.take(header) else { break };
            entries.push(entry);
        }
        Ok(entries)
    }
}
