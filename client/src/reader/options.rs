//! The settings of a reader.

/// The most that a node puts into one answer, its first batch aside.
pub(super) const MAX_FETCH_BYTES: usize = 16 << 20;

/// Where a reader starts in each of its partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    /// At the first record.
    #[default]
    Beginning,
    /// After the last record, as of opening.
    End,
    /// At this offset, which may be the end but not beyond it.
    Offset(u64),
}

/// The settings of a [`Reader`](crate::Reader). By default it reads all partitions from their
/// beginning, and then follows them.
#[derive(Clone, Debug)]
#[must_use]
pub struct ReaderOptions {
    pub(super) partition: Option<u32>,
    pub(super) start: Start,
    pub(super) until_end: bool,
    pub(super) max_bytes: usize,
}

impl Default for ReaderOptions {
    fn default() -> Self {
        Self { partition: None, start: Start::Beginning, until_end: false, max_bytes: 1 << 20 }
    }
}

impl ReaderOptions {
    /// Reads only this partition.
    pub fn partition(self, partition: u32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Where to start.
    pub fn from(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Whether to stop at the end offsets as of opening, which include every record that was
    /// acknowledged before then.
    pub fn until_end(self, until_end: bool) -> Self {
        Self { until_end, ..self }
    }

    /// How much to ask of a node at once: 1 MiB by default, and at most 16 MiB. A batch that is
    /// larger still comes whole.
    pub fn max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes: max_bytes.clamp(1, MAX_FETCH_BYTES), ..self }
    }
}
