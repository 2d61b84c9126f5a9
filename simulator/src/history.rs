//! What the clients did and saw, and what the faults took from each disk.
//!
//! Promises that can be judged at once are judged here. `check` judges the rest at the end.

use std::collections::BTreeMap;
use std::time::Duration;

use stamplog_client::Durability;
use stamplog_storage::GroupId;
use stamplog_storage::memory::MemoryDisk;

use crate::Plan;
use crate::disks::Holdings;

/// A record's place among all records sent. Its value is made from it, and so is unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RecordId(pub(crate) usize);

impl RecordId {
    pub(crate) fn value(self) -> Vec<u8> {
        let padding = if self.0.is_multiple_of(17) { 2000 } else { self.0 % 40 };
        format!("{}:{}", self.0, "x".repeat(padding)).into_bytes()
    }

    /// `None` unless `value` is exactly some record's value.
    pub(crate) fn of(value: Option<&[u8]>) -> Option<Self> {
        let (number, _) = std::str::from_utf8(value?).ok()?.split_once(':')?;
        Some(Self(number.parse().ok()?)).filter(|id| Some(&id.value()[..]) == value)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Unknown,
    Failed,
    Acknowledged { offset: u64 },
}

#[derive(Clone, Debug)]
pub(crate) struct Write {
    pub(crate) producer: usize,
    pub(crate) partition: u32,
    pub(crate) outcome: Outcome,
}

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
pub(crate) struct History {
    pub(crate) topic: Option<u64>,
    pub(crate) writes: Vec<Write>,
    /// Every record that any reader got, by partition and offset.
    pub(crate) seen: BTreeMap<(u32, u64), RecordId>,
    pub(crate) blows: Vec<Blow>,
    /// The acknowledged records that a node was seen to have synced, since it was last wiped.
    pub(crate) safe_on: BTreeMap<RecordId, Vec<usize>>,
    /// The highest acknowledged offset of each partition, plus one.
    pub(crate) acknowledged_end: BTreeMap<u32, u64>,
    /// When the latest request that found the cluster healthy began.
    pub(crate) healthy_at: Option<Duration>,
    pub(crate) violations: Vec<String>,
    /// The last look at the disks for a `persisted` acknowledgement, for the rest of its batch.
    synced: BTreeMap<u32, Vec<Holdings>>,
}

impl History {
    pub(crate) fn violate(&mut self, violation: String) {
        tracing::error!("BROKEN PROMISE: {violation}");
        self.violations.push(violation);
    }

    pub(crate) fn groups(&self, plan: &Plan) -> Vec<GroupId> {
        let groups =
            |topic| (0..plan.partitions).map(move |partition| GroupId { topic, partition });
        self.topic.into_iter().flat_map(groups).collect()
    }

    pub(crate) fn on_sent(&mut self, producer: usize, partition: u32) -> RecordId {
        self.writes.push(Write { producer, partition, outcome: Outcome::Unknown });
        RecordId(self.writes.len() - 1)
    }

    pub(crate) fn on_acknowledged(
        &mut self,
        id: RecordId,
        offset: u64,
        plan: &Plan,
        disks: &[MemoryDisk],
    ) {
        let partition = self.writes[id.0].partition;
        self.writes[id.0].outcome = Outcome::Acknowledged { offset };
        let end = self.acknowledged_end.entry(partition).or_default();
        *end = (offset + 1).max(*end);
        if plan.durability != Durability::Persisted
            || self.synced_copies(id, offset) >= plan.quorum()
        {
            return;
        }
        let group = self.groups(plan)[partition as usize];
        self.synced.insert(
            partition,
            disks.iter().map(|d| Holdings::of(&d.synced_view(), group)).collect(),
        );
        let copies = self.synced_copies(id, offset);
        if copies < plan.quorum() {
            self.violate(format!(
                "record {} was acknowledged as persisted at {partition}@{offset}, but is synced on {copies} disks",
                id.0
            ));
        }
    }

    /// A disk that was wiped while the acknowledgement was on its way still counts.
    fn synced_copies(&self, id: RecordId, offset: u64) -> usize {
        let partition = self.writes[id.0].partition;
        let wiped =
            |node| self.blows_to(id).any(|b| b.node == node && b.before.has(offset, id) && b.wiped);
        let disks = self.synced.get(&partition).into_iter().flatten().enumerate();
        disks.filter(|(node, synced)| synced.has(offset, id) || wiped(*node)).count()
    }

    /// The blows that can have hit a record.
    pub(crate) fn blows_to(&self, id: RecordId) -> impl Iterator<Item = &Blow> {
        let partition = self.writes[id.0].partition;
        self.blows.iter().filter(move |blow| blow.partition == partition && blow.sent > id.0)
    }

    /// Notes which acknowledged records of a partition `node` has on its disk for certain.
    pub(crate) fn on_synced(&mut self, node: usize, partition: u32, synced: &Holdings) {
        for (index, write) in self.writes.iter().enumerate() {
            let id = RecordId(index);
            if let Outcome::Acknowledged { offset } = write.outcome
                && write.partition == partition
                && synced.has(offset, id)
            {
                let nodes = self.safe_on.entry(id).or_default();
                nodes.extend((!nodes.contains(&node)).then_some(node));
            }
        }
    }

    pub(crate) fn on_wiped(&mut self, node: usize) {
        self.safe_on.values_mut().for_each(|nodes| nodes.retain(|other| *other != node));
    }

    pub(crate) fn on_read(&mut self, partition: u32, offset: u64, value: Option<&[u8]>) {
        let sent_here =
            |id: &RecordId| self.writes.get(id.0).is_some_and(|w| w.partition == partition);
        let Some(id) = RecordId::of(value).filter(sent_here) else {
            return self
                .violate(format!("{partition}@{offset} holds a record that nobody sent there"));
        };
        let first = *self.seen.entry((partition, offset)).or_insert(id);
        if first != id {
            let (first, id) = (first.0, id.0);
            self.violate(format!(
                "{partition}@{offset} was record {first}, and now is record {id}"
            ));
        }
    }
}
