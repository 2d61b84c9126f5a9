//! The settings of a consumer.

use std::time::Duration;

use crate::{ReaderOptions, Reset, Start};

/// The settings of a [`Consumer`](crate::Consumer). By default it starts a partition that has no
/// stored position at its beginning, follows its partitions, and commits only when it is told to.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ConsumerOptions {
    pub(super) reading: ReaderOptions,
    pub(super) auto_commit: bool,
    pub(super) max_records: u32,
    pub(super) session_timeout: Option<Duration>,
    pub(super) release_timeout: Option<Duration>,
    pub(super) member_name: String,
}

impl ConsumerOptions {
    /// Where to start in a partition that has no stored position. That start is stored at once.
    /// A partition that is added after the group or consumer first knew the topic starts at its
    /// beginning.
    pub fn from(self, start: Start) -> Self {
        Self { reading: self.reading.from(start), ..self }
    }

    /// What to do when records are removed before they are read, as when retention has overtaken a
    /// stored position.
    pub fn reset(self, reset: Reset) -> Self {
        Self { reading: self.reading.reset(reset), ..self }
    }

    /// Reads only this partition. A group's member cannot choose.
    pub fn partition(self, partition: u32) -> Self {
        Self { reading: self.reading.partition(partition), ..self }
    }

    /// Whether to stop once each of its partitions is at the end that it had when it was assigned.
    ///
    /// A group's member also waits for a rebalance to finish. One that is then left without a
    /// partition waits until it gets one, or the others have committed up to the ends.
    pub fn until_end(self, until_end: bool) -> Self {
        Self { reading: self.reading.until_end(until_end), ..self }
    }

    /// As [`ReaderOptions::read_uncommitted`].
    pub fn read_uncommitted(self, read_uncommitted: bool) -> Self {
        Self { reading: self.reading.read_uncommitted(read_uncommitted), ..self }
    }

    /// As [`ReaderOptions::max_bytes`].
    pub fn max_bytes(self, max_bytes: usize) -> Self {
        Self { reading: self.reading.max_bytes(max_bytes), ..self }
    }

    /// Whether the cluster stores the position as it returns the records, so that each is
    /// delivered at most once. A crash loses those that were fetched and not processed.
    ///
    /// The consumer then fetches only while [`next`](crate::Consumer::next) waits. When it closes
    /// or a partition is revoked, it hands back what it has fetched and not delivered.
    pub fn auto_commit(self, auto_commit: bool) -> Self {
        Self { auto_commit, ..self }
    }

    /// With [`auto_commit`](Self::auto_commit), the most records that one fetch takes from a node.
    /// By default only [`max_bytes`](Self::max_bytes) limits them.
    pub fn max_records(self, max_records: u32) -> Self {
        Self { max_records: max_records.max(1), ..self }
    }

    /// How long a member may be out of touch before it is removed: 1 s to 30 min, and 5 s by
    /// default. Heartbeats run in the background, so this does not limit processing.
    pub fn session_timeout(self, timeout: Duration) -> Self {
        Self { session_timeout: Some(timeout), ..self }
    }

    /// How long a member may take to hand a revoked partition over before it is removed: 1 s to
    /// 1 h, and 30 s by default. That takes two calls of [`next`](crate::Consumer::next).
    pub fn release_timeout(self, timeout: Duration) -> Self {
        Self { release_timeout: Some(timeout), ..self }
    }

    /// Tells people who describe the group which process this is. At most 255 bytes.
    pub fn member_name(self, name: impl Into<String>) -> Self {
        Self { member_name: name.into(), ..self }
    }
}
