//! What the faults took from each disk, and so which losses they excuse.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use stamplog_client::Durability;
use stamplog_storage::GroupId;
use stamplog_storage::memory::MemoryDisk;

use crate::cluster::disks::Holdings;
use crate::cluster::plan::Plan;
use crate::history::{History, Loss, RecordId};

/// What a power cut or a wipe did to one node's log of one partition.
pub(crate) struct Blow {
    pub(crate) node: usize,
    pub(crate) partition: u32,
    /// How many records had been sent by then.
    pub(crate) sent: usize,
    pub(crate) wiped: bool,
    pub(crate) before: Holdings,
    pub(crate) after: Holdings,
}

#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) topic: Option<u64>,
    pub(crate) blows: Vec<Blow>,
    /// The acknowledged records that a node was seen to have synced, since it was last wiped.
    safe_on: BTreeMap<RecordId, BTreeSet<usize>>,
    /// When the latest request that found the cluster healthy began.
    pub(crate) healthy_at: Option<Duration>,
    /// The last look at the disks for a `persisted` acknowledgement, for the rest of its batch.
    synced: BTreeMap<u32, Vec<Holdings>>,
}

impl Ledger {
    pub(crate) fn groups(&self, plan: &Plan) -> Vec<GroupId> {
        let groups =
            |topic| (0..plan.partitions).map(move |partition| GroupId { topic, partition });
        self.topic.into_iter().flat_map(groups).collect()
    }

    pub(crate) fn check_synced(
        &mut self,
        id: RecordId,
        partition: u32,
        offset: u64,
        plan: &Plan,
        disks: &[MemoryDisk],
    ) -> Result<(), String> {
        if plan.durability != Durability::Persisted
            || self.synced_copies(id, partition, offset) >= plan.quorum()
        {
            return Ok(());
        }
        let group = self.groups(plan)[partition as usize];
        self.synced.insert(
            partition,
            disks.iter().map(|d| Holdings::of(&d.synced_view(), group)).collect(),
        );
        match self.synced_copies(id, partition, offset) {
            copies if copies < plan.quorum() => Err(format!(
                "{id} was acknowledged as persisted at {partition}@{offset}, but is synced on {copies} disks"
            )),
            _ => Ok(()),
        }
    }

    /// A disk that was wiped while the acknowledgement was on its way still counts.
    fn synced_copies(&self, id: RecordId, partition: u32, offset: u64) -> usize {
        let wiped = |node| {
            self.blows_to(id, partition)
                .any(|b| b.node == node && b.before.has(offset, id) && b.wiped)
        };
        let disks = self.synced.get(&partition).into_iter().flatten().enumerate();
        disks.filter(|(node, synced)| synced.has(offset, id) || wiped(*node)).count()
    }

    /// The blows that can have hit a record.
    fn blows_to(&self, id: RecordId, partition: u32) -> impl Iterator<Item = &Blow> {
        self.blows.iter().filter(move |blow| blow.partition == partition && blow.sent > id.0)
    }

    /// Notes which acknowledged records of a partition `node` has on its disk for certain.
    pub(crate) fn on_synced(
        &mut self,
        history: &History,
        node: usize,
        partition: u32,
        synced: &Holdings,
    ) {
        for (id, written_to, offset) in history.acknowledged() {
            if written_to == partition && synced.has(offset, id) {
                self.safe_on.entry(id).or_default().insert(node);
            }
        }
    }

    pub(crate) fn on_wiped(&mut self, node: usize) {
        self.safe_on.values_mut().for_each(|nodes| _ = nodes.remove(&node));
    }

    pub(crate) fn excuse(&self, plan: &Plan, loss: &Loss) -> Result<(), String> {
        let persisted = plan.durability == Durability::Persisted;
        let Loss::Record { id, partition, offset } = *loss else {
            let excused = !persisted || self.blows.iter().any(|blow| blow.wiped);
            return if excused { Ok(()) } else { Err("it is persisted".into()) };
        };
        if persisted {
            return Err("it was persisted".into());
        }
        if let Some(node) = self.safe_on.get(&id).and_then(|nodes| nodes.first()) {
            return Err(format!("node {node} had synced it"));
        }
        let took_it = self
            .blows_to(id, partition)
            .filter(|b| b.before.has(offset, id) && !b.after.has(offset, id));
        match took_it.map(|blow| blow.node).collect::<BTreeSet<_>>().len() {
            nodes if nodes < plan.quorum() => Err(format!("only {nodes} disks dropped it")),
            _ => Ok(()),
        }
    }
}
