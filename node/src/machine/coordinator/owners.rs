//! Which member has which partition.

use std::collections::BTreeMap;

use stamplog_proto::peer::TopicShape;

use super::Partition;

/// The topics whose partitions are shared out, by their full names.
pub(super) type Topics = BTreeMap<String, TopicShape>;
pub(super) type Owners = BTreeMap<Partition, Owner>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Owner {
    pub(super) member: u64,
    pub(super) epoch: u64,
}
