//! Reads that run beside the appends.

use stamplog_vsr::{Entry, OpNumber};

use super::{Contents, Log, Seek};
use crate::place::Hole;
use crate::{ReadError, WriteError};

const ALL: OpNumber = OpNumber(u64::MAX);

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

    /// A file that a later base has replaced is not damaged.
    pub(super) fn unless_outdated(&self, error: ReadError) -> ReadError {
        if self.is_outdated() { ReadError::Trimmed } else { error }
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
    ///
    /// A seek by offset or time also finds compacted records, whose ops mean nothing.
    pub fn run(self) -> Result<Vec<Entry>, ReadError> {
        self.in_either_part(Self::read_uncut)
    }

    fn in_either_part(
        &self,
        read: fn(&Self) -> Result<Vec<Entry>, ReadError>,
    ) -> Result<Vec<Entry>, ReadError> {
        let Contents { base, compacted, .. } = &self.contents;
        let is_below = matches!(self.from, Seek::Offset(from) | Seek::Time(_, from) if from < base.next.offset);
        let entries = match compacted.as_ref().filter(|_| is_below) {
            Some(compacted) => read(&compacted.read_job(self.from, ALL, self.max_bytes))
                .map_err(|error| Hole::of(base).claim(error)),
            None => Ok(Vec::new()),
        };
        entries
            .and_then(|entries| if entries.is_empty() { read(self) } else { Ok(entries) })
            .map_err(|error| self.contents.unless_outdated(error))
    }

    /// As [`run`](Self::run), and rebuilds the index if any point of these entries is wrong. A
    /// search alone meets only a few points, and always the same.
    pub fn scrub(self) -> Result<Vec<Entry>, ReadError> {
        self.in_either_part(Self::read_and_check)
    }

    fn read_and_check(&self) -> Result<Vec<Entry>, ReadError> {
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
        let entries = self.in_either_part(Self::read_and_check);
        for Contents { dir, .. } in
            self.contents.compacted.as_deref().into_iter().chain([&self.contents])
        {
            dir.rebuilt.sync(dir)?;
        }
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
