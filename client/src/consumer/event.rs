//! What a consumer hands to the application.

use std::ops::Range;
use std::sync::Arc;

use crate::{Event, ReadRecord};

/// What a [`Consumer`](crate::Consumer) comes to next. A topic's name is `STREAM/TOPIC`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConsumerEvent {
    /// A committed record.
    #[non_exhaustive]
    Record {
        /// Its topic.
        topic: Arc<str>,
        /// The record.
        record: ReadRecord,
    },
    /// Offsets that the cluster skipped, because acknowledged records at them may have been lost.
    #[non_exhaustive]
    Gap {
        /// The topic.
        topic: Arc<str>,
        /// The partition.
        partition: u32,
        /// The offsets without records.
        offsets: Range<u64>,
    },
    /// Offsets that the consumer passed over, because the first of them had been removed. It comes
    /// only with a [`reset`](crate::ConsumerOptions::reset) other than `Fail`.
    #[non_exhaustive]
    Skipped {
        /// The topic.
        topic: Arc<str>,
        /// The partition.
        partition: u32,
        /// The offsets that were not read.
        offsets: Range<u64>,
    },
    /// These partitions are the consumer's from now on, beside those that it has. Each offset is
    /// the stored position, if there is one.
    Assigned(Vec<TopicPartition>),
    /// Another member waits for these partitions, and no more of their records come. Finish those
    /// that did and [`commit`](crate::Consumer::commit): the next call of
    /// [`next`](crate::Consumer::next) hands the partitions over.
    Revoked(Vec<TopicPartition>),
    /// A scale event has sealed these partitions, and all their records have been returned.
    /// [`commit`](crate::Consumer::commit) them soon: only then does a group go on to their
    /// successors, and `Revoked` follows.
    Finished(Vec<TopicPartition>),
    /// The member has been fenced: it was out of touch for its session, or too slow to hand a
    /// partition over. Others may be reading these partitions already, from the last commit. It
    /// joins again by itself.
    Lost(Vec<TopicPartition>),
    /// The group is taking a checkpoint. Save the state that the records so far have led to: the
    /// next call of [`next`](crate::Consumer::next) confirms it. A member that cannot save its state
    /// closes instead, which fails the checkpoint.
    #[non_exhaustive]
    Checkpoint {
        /// Its name.
        name: String,
        /// Tells it from a failed one of the same name.
        id: u64,
    },
}

impl ConsumerEvent {
    pub(super) fn read(topic: Arc<str>, event: Event) -> Self {
        match event {
            Event::Record(record) => Self::Record { topic, record },
            Event::Gap { partition, offsets } => Self::Gap { topic, partition, offsets },
            Event::Skipped { partition, offsets } => Self::Skipped { topic, partition, offsets },
        }
    }
}

/// A partition that a consumer gains or loses.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicPartition {
    /// `STREAM/TOPIC`.
    pub topic: Arc<str>,
    /// Its number.
    pub partition: u32,
    /// The offset that the consumer has got to, if it has one yet.
    pub offset: Option<u64>,
}
