//! What the faults have done to each disk, and so which losses they excuse.

use std::cell::{LazyCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use stamplog_client::{Durability, RecoveryPlan};
use stamplog_storage::memory::MemoryDisk;
use stamplog_storage::{GroupId, JournalState};
use stamplog_vsr::OpNumber;

use super::disks::{Holdings, StoredLog, durable, journal};
use super::plan::Plan;
use super::waivers::Waivers;
use super::workload::TOPIC;
use crate::history::{Loss, RecordId};

/// The records of each partition on one disk. Most runs lose nothing, and never look.
type Snapshot = LazyCell<Vec<Holdings>, Box<dyn FnOnce() -> Vec<Holdings>>>;

/// A power cut or a wipe of one node.
struct Blow {
    node: usize,
    /// How many records had been sent by then.
    sent: usize,
    wiped: bool,
    /// That node's records, synced or not.
    before: Vec<Holdings>,
    /// Its synced ones. After an earlier power cut, some may be in its redo logs alone.
    synced_before: Snapshot,
    /// The synced records of every node.
    after: Vec<Snapshot>,
    /// The replicas that had been moved away by then, or had yet to come, by node and group.
    elsewhere: BTreeSet<(usize, GroupId)>,
}

/// What has happened to one node's disk.
#[derive(Default)]
pub(super) struct Harm {
    /// It has, at some time, had cause to suspect itself.
    forgetful: bool,
    /// When it last got such a cause, until a start has drawn the conclusions.
    pub(super) unjudged_since: Option<Duration>,
    /// When a file other than a segment was last damaged, until a start has replaced that.
    pub(super) unmended_since: Option<Duration>,
    /// The logs with damage that is not repaired yet, and the last entry that it hit.
    pub(super) holes: BTreeMap<GroupId, OpNumber>,
    /// How many records had been sent when a log's last hole went. It may have cost any of them.
    repaired_at: BTreeMap<GroupId, usize>,
}

impl Harm {
    pub(super) fn on_forgot(&mut self, now: Duration) {
        (self.forgetful, self.unjudged_since) = (true, Some(now));
    }

    pub(super) fn on_hole(&mut self, group: GroupId, op: OpNumber) {
        self.forgetful = true;
        let last = self.holes.entry(group).or_default();
        *last = op.max(*last);
    }

    /// A process that began at `started_at` has recovered, and serves. If its start was `hampered`,
    /// it may have gone on with one copy of its identity.
    pub(super) fn on_recovered(&mut self, started_at: Duration, hampered: bool) {
        self.unjudged_since.take_if(|since| *since <= started_at);
        self.unmended_since.take_if(|since| *since <= started_at && !hampered);
    }

    /// Forgets the holes that the disk no longer has.
    pub(super) fn note_repairs(&mut self, disk: &MemoryDisk, journal: &JournalState, sent: usize) {
        let is_gone = |group: &GroupId, op: &mut OpNumber| {
            journal.groups.get(group).is_none_or(|record| {
                // A replay would fill some holes, but a node that runs has them all the same.
                [disk, &durable(disk)].into_iter().all(|disk| {
                    let log = StoredLog::of(disk, *group);
                    log.flaw.is_none() && log.head() >= record.state.mark.max(*op)
                })
            })
        };
        self.repaired_at.extend(self.holes.extract_if(.., is_gone).map(|(group, _)| (group, sent)));
    }

    pub(super) fn on_emptied(&mut self, sent: usize) {
        self.repaired_at.extend(self.holes.keys().map(|&group| (group, sent)));
        self.holes.clear();
    }

    fn may_have_cost(&self, group: GroupId, id: RecordId) -> bool {
        self.holes.contains_key(&group) || self.repaired_at.get(&group) > Some(&id.0)
    }
}

pub(super) struct Ledger {
    durability: Durability,
    quorum: usize,
    has_moves: bool,
    /// The partitions of the workload's topic, once that exists.
    pub(super) groups: Vec<GroupId>,
    coordinators: Vec<GroupId>,
    pub(super) harm: Vec<Harm>,
    /// Wipes or damage have hit more replicas of some group than it can spare.
    pub(super) over_budget: bool,
    waivers: Waivers,
    blows: Vec<Blow>,
    /// How many blows there had been when each record was first known to be committed.
    committed_at: BTreeMap<RecordId, usize>,
    /// The last look at each node's disk for each partition, which serves a whole batch.
    synced: RefCell<BTreeMap<(usize, u32), Holdings>>,
}

impl Ledger {
    pub(super) fn new(plan: &Plan) -> Self {
        Self {
            durability: plan.durability,
            quorum: plan.quorum(),
            has_moves: plan.founders.is_some(),
            groups: Vec::new(),
            coordinators: plan.coordinators().collect(),
            harm: (0..plan.nodes).map(|_| Harm::default()).collect(),
            over_budget: false,
            waivers: Waivers::default(),
            blows: Vec::new(),
            committed_at: BTreeMap::new(),
            synced: RefCell::default(),
        }
    }

    /// The groups that are never deleted. A deleted one may be made again for a moment, from view 0,
    /// when a restart replays old metadata.
    pub(super) fn lasting_groups(&self) -> impl Iterator<Item = GroupId> {
        self.groups.iter().chain(&self.coordinators).copied().chain([GroupId::METADATA])
    }

    /// Cuts the power of a stopped node, or wipes its disk.
    pub(super) fn strike(&mut self, disks: &[MemoryDisk], node: usize, wiped: bool, sent: usize) {
        let holdings = |disk: &MemoryDisk, groups: &[GroupId]| -> Vec<_> {
            groups.iter().map(|&group| StoredLog::of(disk, group).holdings()).collect()
        };
        let snapshot = |disk: &MemoryDisk| {
            let (disk, groups) = (disk.synced_view(), self.groups.clone());
            Snapshot::new(Box::new(move || holdings(&durable(&disk), &groups)))
        };
        let (before, synced_before) =
            (holdings(&disks[node], &self.groups), snapshot(&disks[node]));
        if wiped {
            disks[node].wipe();
            self.harm[node].on_emptied(sent);
        } else {
            disks[node].power_cut();
        }
        let after = disks.iter().map(snapshot).collect();
        let mut elsewhere = BTreeSet::new();
        for (other, disk) in disks.iter().enumerate().filter(|_| self.has_moves) {
            let held = journal(disk).unwrap_or_default().groups;
            let lacked = self.groups.iter().filter(|it| held.get(it).is_none_or(|it| it.deleting));
            elsewhere.extend(lacked.map(|&group| (other, group)));
        }
        self.blows.push(Blow { node, sent, wiped, before, synced_before, after, elsewhere });
    }

    /// The operator is about to carry out `plan`.
    pub(super) fn on_recovery(&mut self, plan: &RecoveryPlan) {
        for log in &plan.logs {
            if log.topic.ends_with(TOPIC) && !log.survivors.is_empty() {
                self.waivers.on_recovery(log, self.committed_at.keys().copied().collect());
            }
        }
    }

    /// Checks that a `persisted` record is synced on a quorum when a client first hears of it, and
    /// that under a waiver any record is synced on every survivor.
    pub(super) fn on_committed(
        &mut self,
        id: RecordId,
        partition: u32,
        offset: u64,
        disks: &[MemoryDisk],
    ) -> Result<(), String> {
        if self.committed_at.contains_key(&id) {
            return Ok(());
        }
        self.committed_at.insert(id, self.blows.len());
        let group = self.groups[partition as usize];
        let (nodes, needed, promise) = match self.waivers.voters(group, disks) {
            Some(voters) => (Vec::from_iter(voters.clone()), voters.len(), "under a waiver"),
            None if self.durability != Durability::Persisted => return Ok(()),
            None => (Vec::from_iter(0..disks.len()), self.quorum, "as persisted"),
        };
        let mut synced = self.synced.borrow_mut();
        // A disk that was wiped or damaged while the answer was on its way still counts.
        let (mut holders, others): (Vec<_>, Vec<_>) = nodes.into_iter().partition(|&node| {
            synced.get(&(node, partition)).is_some_and(|synced| synced.has(offset, id))
                || self.has_dropped(node, id, partition, offset)
        });
        for node in others {
            if holders.len() < needed {
                let found = Holdings::synced(&disks[node], group);
                // Nothing is replayed on a disk that has lost both copies of its journal.
                let is_redone =
                    || self.over_budget && Holdings::redone(&disks[node], group).has(offset, id);
                holders.extend((found.has(offset, id) || is_redone()).then_some(node));
                synced.insert((node, partition), found);
            }
        }
        match holders.len() {
            copies if copies < needed => Err(format!(
                "{id} was acknowledged or served {promise} at {partition}@{offset}, but is synced on {copies} disks of the {needed} needed"
            )),
            _ => Ok(()),
        }
    }

    /// Whether a fault that its durability does not cover may have taken a record from a node.
    fn has_dropped(&self, node: usize, id: RecordId, partition: u32, offset: u64) -> bool {
        let at = partition as usize;
        let took_it = |blow: &Blow| {
            (blow.wiped || self.durability == Durability::Replicated)
                && (blow.before[at].has(offset, id) || blow.synced_before[at].has(offset, id))
                && !blow.after[node][at].has(offset, id)
        };
        self.harm[node].may_have_cost(self.groups[at], id)
            || self.blows.iter().filter(|blow| blow.node == node && blow.sent > id.0).any(took_it)
    }

    /// Whether a node was seen to have synced a committed record, and has kept its replica since.
    fn is_safe_on(&self, node: usize, id: RecordId, partition: u32, offset: u64) -> bool {
        let at = partition as usize;
        let since_commit = self.blows[self.committed_at[&id]..].iter().rev();
        // A deposed primary may have synced an entry that never committed, and its successor given
        // the producer's retry the same offset. Only the later entry is the committed one.
        let latest =
            self.blows.iter().filter_map(|it| it.before.get(at)?.view_of(offset, id)).max();
        let mut since_wipe = since_commit.take_while(|blow| {
            !(blow.wiped && blow.node == node || blow.elsewhere.contains(&(node, self.groups[at])))
        });
        !self.harm[node].may_have_cost(self.groups[at], id)
            && since_wipe.any(|blow| {
                let synced = &blow.after[node][at];
                let is_stale = synced.view_of(offset, id).is_some_and(|view| Some(view) < latest);
                offset >= synced.start && synced.has(offset, id) && !is_stale
            })
    }

    pub(super) fn excuse(&self, loss: &Loss) -> Result<(), String> {
        let is_waived = match loss {
            Loss::Gap { partition, offsets } => self.waivers.explains_gap(*partition, offsets),
            Loss::Record { id, partition, offset } => {
                self.waivers.gave_up(*id, *partition, *offset)
            }
        };
        if is_waived {
            return Ok(());
        }
        let persisted = self.durability == Durability::Persisted;
        let Loss::Record { id, partition, offset } = *loss else {
            let damaged = |harm: &Harm| !harm.holes.is_empty() || !harm.repaired_at.is_empty();
            let disk_lost = self.blows.iter().any(|b| b.wiped) || self.harm.iter().any(damaged);
            return match self.harm.iter().filter(|harm| harm.forgetful).count() {
                nodes if nodes < self.quorum => {
                    Err(format!("only {nodes} nodes can have forgotten"))
                }
                _ if persisted && !disk_lost => {
                    Err("it is persisted, and no disk was harmed".into())
                }
                _ => Ok(()),
            };
        };
        if persisted && !self.over_budget {
            return Err("it was persisted".into());
        }
        let nodes = || 0..self.harm.len();
        if let Some(node) = nodes().find(|&node| self.is_safe_on(node, id, partition, offset)) {
            return Err(format!("node {node} had synced it"));
        }
        match nodes().filter(|&node| self.has_dropped(node, id, partition, offset)).count() {
            disks if disks < self.quorum => Err(format!("only {disks} disks dropped it")),
            _ => Ok(()),
        }
    }
}
