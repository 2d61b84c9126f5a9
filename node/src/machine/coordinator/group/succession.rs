//! The order in which a group is given an elastic topic's partitions.
//!
//! A sealed partition is finished once its stored position has reached its end, and its owner has
//! let go of it. The position alone would not do: auto-commit stores it before the records are
//! delivered, and may hand them back.

use std::collections::BTreeSet;

use stamplog_proto::peer::TopicShape;
use stamplog_proto::v1::KeyRange;
use stamplog_proto::v1::key_range::Phase;
use stamplog_vsr::planted::Bug;

use super::{Group, Partition};

impl Group {
    pub(super) fn range(&self, (topic_id, partition): Partition) -> Option<&KeyRange> {
        self.topics().find(|topic| topic.id == topic_id)?.ranges.as_ref()?.get(partition)
    }

    /// Whether it has a position in the topic, or a member that may read it.
    pub(crate) fn has_begun(&self, topic: &TopicShape) -> bool {
        (0..topic.partitions).any(|partition| self.position((topic.id, partition)).is_some())
            || self.native().map_or(self.classic().is_some(), |it| it.subscribes_to(&topic.name))
    }

    /// Whether a reader that starts from the stored position has nothing left to read in it.
    pub(super) fn is_read_out(&self, partition: Partition, range: &KeyRange) -> bool {
        range.sealed_at().is_some_and(|end| match self.position(partition) {
            Some(stored) => stored.offset >= end,
            None => end == 0 || range.phase() == Phase::Removed,
        })
    }

    /// The partitions that no member is to be given: they are finished, or their turn is to come.
    pub(super) fn idle_partitions(&self) -> BTreeSet<Partition> {
        let mut idle = BTreeSet::new();
        for topic in self.topics() {
            let Some(ranges) = &topic.ranges else { continue };
            let is_finished = |id, range: &KeyRange| {
                self.owner((topic.id, id)).is_none() && self.is_read_out((topic.id, id), range)
            };
            let held = ranges.held(is_finished).into_iter();
            let held = held.filter(|_| !Bug::SuccessorsFirst.is_planted());
            let finished = ranges.iter().filter(|(id, range)| is_finished(*id, range));
            idle.extend(finished.map(|(id, _)| id).chain(held).map(|id| (topic.id, id)));
        }
        idle
    }
}
