//! The promises that only Kafka's protocol makes. `workload::kafka` reports to them.

mod commits;
mod epochs;
pub(super) mod group;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use self::commits::Commits;
use self::epochs::Epochs;
use self::group::Group;

#[derive(Default)]
pub(super) struct Kafka {
    pub(super) epochs: Epochs,
    pub(super) group: Group,
    pub(super) commits: Commits,
    /// Where each partition's follower has got to.
    pub(super) reached: BTreeMap<u32, u64>,
}
