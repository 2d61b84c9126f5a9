//! Makes a shard's groups follow the catalog: it creates replicas, and removes deleted ones.

use std::collections::BTreeSet;
use std::sync::Arc;

use stamplog_storage::{GroupId, GroupRecord, Log};
use stamplog_vsr::{Configuration, Durability, HardState, Incarnation, Replica, WriteId};

use super::{Phase, Result, Worker};
use crate::machine::Catalog;
use crate::shard::group::Group;
use crate::shard::jobs::Done;
use crate::shard::journal::Awaiting;
use crate::shard::recover::open_new;
use crate::shard::stalled::{Stage, Stalled};
use crate::shard::{partitions_of, shard_of};

const RETRY_TICKS: u32 = 20;
/// More would keep the shard from its other groups, and could make it seem to hang.
const CREATIONS_A_TURN: usize = 1024;

pub(super) struct Lifecycle {
    /// The partitions that the metadata made up to this offset have their replicas here.
    created_through: u64,
    /// How far the metadata went when this node last deleted a group. Its journal has forgotten
    /// such groups, but its copy of the metadata may replay their creation after a restart.
    deleted_through: u64,
    deleting: BTreeSet<GroupId>,
    /// Ticks until the creations that failed, or had to wait for their turn, are taken up again.
    retry_in: Option<u32>,
    creations_left: usize,
    followed: Arc<Catalog>,
    /// The topics whose replicas here may not be as that catalog has them.
    pub(super) unsettled: BTreeSet<u64>,
}

impl Lifecycle {
    pub(super) fn new(deleted_through: u64, deleting: &[GroupId]) -> Self {
        let deleting = deleting.iter().copied().collect();
        let (created_through, retry_in, creations_left, followed, unsettled) = Default::default();
        Self {
            created_through,
            deleted_through,
            deleting,
            retry_in,
            creations_left,
            followed,
            unsettled,
        }
    }

    pub(super) fn is_creating(&self) -> bool {
        self.retry_in.is_some()
    }
}

impl Worker {
    pub(super) fn add(&mut self, id: GroupId, group: Group) -> Result {
        self.registry.write().unwrap().insert(id, group.watch());
        self.news.lock().unwrap().insert(id);
        self.lifecycle.unsettled.insert(id.topic);
        self.groups.insert(id, Box::new(group));
        self.tell_of_nodes(id)
    }

    fn lacks(&self, id: GroupId) -> bool {
        shard_of(id, self.io.context.config.shards) == self.index
            && !self.groups.contains_key(&id)
            && !self.stalled.contains_key(&id)
            && !self.lifecycle.deleting.contains(&id)
    }

    /// `trusted` says that this node cannot have held, and lost, a replica of the group.
    fn open(&self, id: GroupId, record: GroupRecord, trusted: bool) -> Result<Group> {
        let record = GroupRecord { redo_epoch: self.io.context.environment.random(), ..record };
        let opened = open_new(&self.io.context.dir, id, record)?;
        let create = |setup, _| Replica::create(setup, trusted);
        Ok(Group::new(&self.io.context, id, opened, WriteId(0), create))
    }

    /// The founding of the cluster is the metadata group's creation, and names the first
    /// incarnation of every node.
    pub(super) fn create_metadata(&mut self) -> Result {
        if !self.lacks(GroupId::METADATA) {
            return Ok(());
        }
        let context = &self.io.context;
        let members =
            Configuration::new(0, context.config.nodes()).expect("the settings were checked");
        let record = new_record(members, Durability::Persisted, context.config.snapshot_bytes);
        let founder = context.roster.incarnation(context.id()) == Incarnation(1);
        self.add(GroupId::METADATA, self.open(GroupId::METADATA, record, founder)?)
    }

    pub(super) fn follow_catalog(&mut self) -> Result {
        if matches!(self.phase, Phase::Closing { .. }) {
            return Ok(());
        }
        let catalog = self.io.context.catalog.borrow().clone();
        if catalog.end_offset() >= self.lifecycle.deleted_through {
            self.create_replicas(&catalog)?;
        }

        let before = std::mem::replace(&mut self.lifecycle.followed, catalog.clone());
        let mut topics = std::mem::take(&mut self.lifecycle.unsettled);
        topics.extend(catalog.changed_since(&before));
        for id in topics.into_iter().filter(|&id| id != GroupId::METADATA.topic) {
            if let Ok(topic) = catalog.with_id(id) {
                let groups = self.groups.range_mut(partitions_of(id));
                groups.for_each(|(_, group)| group.set_segment_bytes(topic.settings.roll_bytes()));
                if topic.layout.is_none() {
                    continue;
                }
            }
            let topic = catalog.with_id(id).ok();
            let is_surplus =
                |group: &GroupId| topic.is_none_or(|it| it.removed_at(group.partition).is_some());
            if topic.is_some() || catalog.is_deleted(id) {
                self.delete_replicas(id, is_surplus, &catalog);
            }
            let running = self.groups.range(partitions_of(id)).map(|(group, _)| group);
            let stalled = self.stalled.range(partitions_of(id)).map(|(group, _)| group);
            if running.chain(stalled).any(is_surplus) {
                self.lifecycle.unsettled.insert(id);
            }
        }
        Ok(())
    }

    fn delete_replicas(
        &mut self,
        topic: u64,
        is_meant: impl Fn(&GroupId) -> bool,
        catalog: &Catalog,
    ) {
        // A checkpoint that is being written would leave its file behind, so that group waits.
        let is_due =
            |id: &GroupId, group: &mut Box<Group>| is_meant(id) && !group.checkpoints.is_writing();
        let running = self
            .groups
            .extract_if(partitions_of(topic), is_due)
            .map(|(id, group)| (id, group.record));
        let is_due = |id: &GroupId, stalled: &mut Stalled| {
            is_meant(id) && matches!(stalled.stage, Stage::Waiting(_) | Stage::Due(_))
        };
        let stalled = self
            .stalled
            .extract_if(partitions_of(topic), is_due)
            .map(|(id, stalled)| (id, stalled.record));
        for (id, record) in running.chain(stalled) {
            self.io.context.holes.forget_all(id);
            self.registry.write().unwrap().remove(&id);
            self.news.lock().unwrap().insert(id);
            self.lifecycle.deleting.insert(id);
            self.lifecycle.deleted_through =
                self.lifecycle.deleted_through.max(catalog.end_offset());
            self.io.journal.note_deletion(catalog.end_offset());
            let record = GroupRecord { deleting: true, ..record };
            self.io.journal.put(id, record, Awaiting::Removal);
        }
    }

    /// `catalog` reaches as far as this node's last deletion.
    fn create_replicas(&mut self, catalog: &Catalog) -> Result {
        let context = self.io.context.clone();
        let (own, incarnation) = (context.id(), context.roster.incarnation(context.id()));
        let Lifecycle { created_through, deleted_through, .. } = self.lifecycle;
        // A recovery of the metadata can lose a deletion, and so bring back a topic that was here.
        let shows_deletions = catalog.has_applied(deleted_through);
        self.lifecycle.creations_left = CREATIONS_A_TURN;

        for topic in catalog.topics().filter(|topic| topic.version > created_through) {
            for cohort in topic.cohorts().iter().filter(|c| c.created_at > created_through) {
                let trusted = cohort.was_created_on(own, incarnation)
                    && (shows_deletions || cohort.created_at > deleted_through)
                    && !catalog.may_repeat(topic.id, cohort);
                for partition in
                    cohort.partitions.clone().filter(|&it| topic.removed_at(it).is_none())
                {
                    let id = GroupId { topic: topic.id, partition };
                    let configuration = topic.configuration(partition);
                    let segment_bytes = topic.settings.segment_bytes;
                    let record = new_record(configuration, topic.durability, segment_bytes);
                    self.create_replica(id, record, trusted)?;
                }
            }
        }
        if let Some(all) = catalog.coordinators().filter(|c| c.cohort.created_at > created_through)
        {
            // They are never deleted, so only a wipe can have taken one from this node.
            let trusted = all.cohort.was_created_on(own, incarnation)
                && !catalog.may_repeat(GroupId::METADATA.topic, &all.cohort);
            for (id, configuration) in all.groups() {
                let record =
                    new_record(configuration, Durability::Persisted, context.config.snapshot_bytes);
                self.create_replica(id, record, trusted)?;
            }
        }
        if self.lifecycle.retry_in.is_none() {
            self.lifecycle.created_through = created_through.max(catalog.end_offset());
        }
        Ok(())
    }

    /// Does nothing unless this shard is to have the replica, and lacks it.
    fn create_replica(&mut self, id: GroupId, record: GroupRecord, trusted: bool) -> Result {
        if !self.lacks(id) || !record.configuration.nodes().contains(&self.io.context.id()) {
            return Ok(());
        }
        if self.lifecycle.creations_left == 0 {
            self.lifecycle.retry_in = Some(0);
            return Ok(());
        }
        match self.open(id, record, trusted) {
            Ok(group) => {
                self.lifecycle.creations_left -= 1;
                self.add(id, group)?;
            }
            Err(error) => {
                tracing::error!(group = %id, "cannot create a replica: {error}");
                self.io.context.faults.note(Some(id), &error.to_string());
                self.lifecycle.retry_in = Some(RETRY_TICKS);
            }
        }
        Ok(())
    }

    pub(super) fn retry_creations(&mut self) -> Result {
        let Some(ticks) = self.lifecycle.retry_in else { return Ok(()) };
        self.lifecycle.retry_in = ticks.checked_sub(1);
        if ticks == 0 { self.follow_catalog() } else { Ok(()) }
    }

    fn removal(&self, group: GroupId) -> impl FnOnce() -> Done + use<> {
        let dir = self.io.context.dir.clone();
        move || Done::Removal { group, result: Log::remove(&dir, group) }
    }

    pub(super) fn remove_files(&mut self, id: GroupId) {
        self.io.redo.settle();
        self.io.jobs.queue(self.removal(id));
    }

    pub(super) fn on_removed(&mut self, id: GroupId, result: std::result::Result<(), String>) {
        match result {
            Ok(()) => {
                self.lifecycle.deleting.remove(&id);
                self.io.journal.remove(id);
            }
            Err(failure) => {
                tracing::warn!(group = %id, "a deletion has to wait: {failure}");
                self.io.jobs.retry(self.removal(id));
            }
        }
    }
}

fn new_record(
    configuration: Configuration,
    durability: Durability,
    segment_bytes: u64,
) -> GroupRecord {
    GroupRecord {
        configuration,
        durability,
        segment_bytes,
        state: HardState::default(),
        deleting: false,
        is_at_rest: false,
        redo_epoch: 0,
    }
}
