//! The settings of a reader.

use crate::Position;

/// The most that a node puts into one answer, its first batch aside.
pub(super) const MAX_FETCH_BYTES: usize = 16 << 20;

/// Where a reader starts in each of its partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the first record.
    #[default]
    Beginning,
    /// After the last record as of opening, or where the oldest open transaction began.
    End,
    /// At this offset, which may be the end but not beyond it.
    Offset(u64),
    /// This many offsets before the end, not counting those of gaps, or at the first record if
    /// there are fewer. Transactions' markers count, as do records that are aborted or compacted away.
    Last(u64),
    /// At the first record whose timestamp, in milliseconds since 1970, is at least this, or at the
    /// end if there is none.
    Time(i64),
}

/// What a reader does when its next record has been removed, by retention or a truncation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reset {
    /// It ends with an error that is [`overtaken`](crate::Error::overtaken).
    #[default]
    Fail,
    /// It reports [`Event::Skipped`](crate::Event::Skipped), and goes on at the new start.
    Start,
    /// The same, but it goes on at the end.
    End,
}

/// The settings of a [`Reader`](crate::Reader). By default it reads all partitions from their
/// beginning, and then follows them.
#[derive(Clone, Debug)]
#[must_use]
pub struct ReaderOptions {
    pub(crate) partition: Option<u32>,
    pub(crate) start: Start,
    pub(super) reset: Reset,
    pub(crate) until_end: bool,
    pub(super) max_bytes: usize,
    pub(super) read_uncommitted: bool,
    pub(super) resume: Option<Position>,
}

impl Default for ReaderOptions {
    fn default() -> Self {
        Self {
            partition: None,
            start: Start::Beginning,
            reset: Reset::Fail,
            until_end: false,
            max_bytes: 1 << 20,
            read_uncommitted: false,
            resume: None,
        }
    }
}

impl ReaderOptions {
    /// Reads only this partition.
    pub fn partition(self, partition: u32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Where to start. A partition that is added later is read from its beginning.
    pub fn from(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Goes on where another reader or a consumer stopped. [`from`](Self::from) then applies only
    /// to the partitions that `position` lacks, and that the topic had when the first reader
    /// opened. Later ones start at their beginning.
    ///
    /// Opening fails with the code `UnknownTopic` if the position is from a deleted topic of the
    /// same name.
    pub fn resume(self, position: Position) -> Self {
        Self { resume: Some(position), ..self }
    }

    /// What to do when records are removed before they are read. Where the reader was not given
    /// an offset or the end, and has yet to get anything of a partition, it just starts later.
    pub fn reset(self, reset: Reset) -> Self {
        Self { reset, ..self }
    }

    /// Whether to stop at the end offsets as of opening, which include every record that was
    /// acknowledged before then. A transaction that is open then ends its partitions where it began.
    pub fn until_end(self, until_end: bool) -> Self {
        Self { until_end, ..self }
    }

    /// Whether to get the records of open and aborted transactions too. By default a reader waits
    /// at an open transaction, and passes over an aborted one.
    pub fn read_uncommitted(self, read_uncommitted: bool) -> Self {
        Self { read_uncommitted, ..self }
    }

    /// How much to ask of a node at once: 1 MiB by default, and at most 16 MiB. A batch that is
    /// larger still comes whole.
    pub fn max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes: max_bytes.clamp(1, MAX_FETCH_BYTES), ..self }
    }
}
