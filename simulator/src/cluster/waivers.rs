//! What an operator's recoveries change about the promises of the workload's partitions.

use std::collections::BTreeSet;
use std::ops::Range;

use stamplog_client::StuckLog;
use stamplog_storage::GroupId;
use stamplog_storage::memory::MemoryDisk;

use super::disks::journal;
use crate::history::RecordId;

/// The least that a recovery skips.
const MIN_GAP: u64 = 1 << 32;

/// A plan that the operator has agreed to, for one partition.
struct Decision {
    partition: u32,
    survivors: BTreeSet<usize>,
    /// The plan promised to keep the records below this.
    kept_offset: u64,
    /// Only records that were known to be committed by then can have been given up.
    committed: BTreeSet<RecordId>,
}

#[derive(Default)]
pub(super) struct Waivers(Vec<Decision>);

impl Waivers {
    pub(super) fn on_recovery(&mut self, log: &StuckLog, committed: BTreeSet<RecordId>) {
        let survivors = log.survivors.iter().map(|&node| node as usize).collect();
        let (partition, kept_offset) = (log.partition, log.uncommitted.start);
        self.0.push(Decision { partition, survivors, kept_offset, committed });
    }

    fn of(&self, partition: u32) -> impl Iterator<Item = &Decision> {
        self.0.iter().filter(move |decision| decision.partition == partition)
    }

    /// The nodes that must all sync a record, while a waiver is open. The journals say only when it
    /// is: a waiver that the operator did not order excuses nothing.
    pub(super) fn voters(&self, group: GroupId, disks: &[MemoryDisk]) -> Option<BTreeSet<usize>> {
        self.of(group.partition).next()?;
        let records = disks.iter().filter_map(|disk| journal(disk)?.groups.remove(&group));
        let latest = records.max_by_key(|record| record.state.waiver.recency())?;
        let (waiver, configuration) = (latest.state.waiver, &latest.configuration);
        let voters = configuration.nodes().iter().filter(|&&n| waiver.counts(configuration, n));
        let voters: BTreeSet<_> = voters.map(|node| node.0 as usize).collect();
        let is_ordered = self.of(group.partition).any(|decision| decision.survivors == voters);
        (waiver.is_open() && is_ordered).then_some(voters)
    }

    pub(super) fn gave_up(&self, id: RecordId, partition: u32, offset: u64) -> bool {
        self.of(partition).any(|d| offset >= d.kept_offset && d.committed.contains(&id))
    }

    pub(super) fn explains_gap(&self, partition: u32, gap: &Range<u64>) -> bool {
        gap.end - gap.start >= MIN_GAP && self.of(partition).any(|d| gap.start >= d.kept_offset)
    }
}
