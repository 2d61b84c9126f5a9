//! A group's name, and what the journal keeps for it.

use std::fmt;

use stamplog_vsr::{Configuration, Durability, HardState};

/// Names a replicated group, on every node and for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId {
    /// The topic's id, which is never reused.
    pub topic: u64,
    /// The partition's number within the topic.
    pub partition: u32,
}

impl GroupId {
    /// The metadata group.
    pub const METADATA: Self = Self { topic: 0, partition: 0 };

    /// Whether the group holds the cluster's own state rather than a topic's records.
    pub fn is_internal(self) -> bool {
        self.topic == Self::METADATA.topic
    }
}

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}

/// All that a node needs, besides the log, to start its replica of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupRecord {
    /// The group's members.
    pub configuration: Configuration,
    /// When its replicas acknowledge.
    pub durability: Durability,
    /// The size at which its segments roll.
    pub segment_bytes: u64,
    /// The replica's protocol state.
    pub state: HardState,
    /// The group's deletion is committed, and its files may be partly gone.
    pub deleting: bool,
    /// The mark and the ceiling are at the end of the log. The replica acknowledges no more records
    /// until it has saved again, so the loss of a redo log cannot concern it unnoticed.
    pub is_at_rest: bool,
    /// Only the [redo records](crate::RedoLog) that carry this number count. A new replica draws it
    /// at random, so that it takes on none of a deleted one's.
    pub redo_epoch: u64,
}

impl GroupRecord {
    /// Whether the syncs of `group` may go through a redo log. That has a single copy, so the
    /// cluster's own state does not depend on it; and background syncs gain nothing by it.
    pub fn uses_redo(&self, group: GroupId) -> bool {
        self.durability == Durability::Persisted && !group.is_internal()
    }
}
