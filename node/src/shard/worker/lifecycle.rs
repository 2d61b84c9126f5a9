//! Makes a shard's groups follow the catalog: it creates replicas, tells them of new configurations,
//! and removes those that are deleted or have moved away.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use stamplog_storage::{GroupId, GroupRecord, Log};
use stamplog_vsr::planted::Bug;
use stamplog_vsr::{Configuration, Durability, HardState, Incarnation, Input, Replica, WriteId};

use super::{Phase, Result, Worker};
use crate::machine::{Catalog, coordinators};
use crate::shard::group::Group;
use crate::shard::jobs::Done;
use crate::shard::journal::Awaiting;
use crate::shard::judge::open_new;
use crate::shard::stalled::Stage;
use crate::shard::{partitions_of, shard_of};

const RETRY_TICKS: u32 = 20;
/// More would keep the shard from its other groups, and could make it seem to hang.
const CREATIONS_A_TURN: usize = 1024;

#[derive(Default)]
pub(super) struct Lifecycle {
    /// How far the metadata went when this node last deleted a replica. Its journal has forgotten
    /// such replicas, but its copy of the metadata may replay their creation after a restart.
    deleted_through: u64,
    deleting: BTreeSet<GroupId>,
    /// The highest of any deleted replica, whose jobs may end after its group has come back.
    last_id: WriteId,
    /// Ticks until `unsettled` is taken up again, after a creation has failed.
    pause: u32,
    creations_left: usize,
    followed: Arc<Catalog>,
    /// The groups whose replicas here may not be as that catalog has them.
    pub(super) unsettled: BTreeSet<GroupId>,
}

impl Lifecycle {
    pub(super) fn new(deleted_through: u64, deleting: &[GroupId]) -> Self {
        Self { deleted_through, deleting: deleting.iter().copied().collect(), ..Self::default() }
    }
}

impl Worker {
    pub(super) fn add(&mut self, id: GroupId, group: Group) -> Result {
        self.registry.write().unwrap().insert(id, group.watch());
        self.news.lock().unwrap().insert(id);
        self.lifecycle.unsettled.insert(id);
        self.groups.insert(id, Box::new(group));
        self.tell_of_nodes(id)
    }

    /// `trusted` says that this node cannot have held, and lost, a replica of the group.
    fn open(&self, id: GroupId, record: GroupRecord, trusted: bool) -> Result<Group> {
        let record = GroupRecord { redo_epoch: self.io.context.environment.random(), ..record };
        let opened = open_new(&self.io.context.dir, id, record)?;
        let create = |setup, _| Replica::create(setup, trusted);
        Ok(Group::new(&self.io.context, id, opened, self.lifecycle.last_id, create))
    }

    /// The founding of the cluster is the metadata group's creation, and names the first
    /// incarnation of every founder.
    pub(super) fn create_metadata(&mut self) -> Result {
        let (context, id) = (&self.io.context, GroupId::METADATA);
        if !self.is_home_of(id) || self.groups.contains_key(&id) || self.stalled.contains_key(&id) {
            return Ok(());
        }
        let (members, _) = context.roster.metadata().expect("the node has joined");
        let record = new_record(members, Durability::Persisted, context.config.snapshot_bytes);
        let founder = context.roster.incarnation(context.id()) == Incarnation(1);
        self.add(id, self.open(id, record, founder)?)
    }

    fn is_home_of(&self, id: GroupId) -> bool {
        shard_of(id, self.io.context.config.shards) == self.index
    }

    pub(super) fn follow_catalog(&mut self) -> Result {
        if matches!(self.phase, Phase::Closing { .. }) {
            return Ok(());
        }
        // In this order, so that the catalog is no older than the confirmed one.
        let is_confirmed = self.io.context.was_catalog_confirmed.load(Ordering::Acquire);
        let catalog = self.io.context.catalog.borrow().clone();
        let before = std::mem::replace(&mut self.lifecycle.followed, catalog.clone());
        let mut groups = std::mem::take(&mut self.lifecycle.unsettled);
        if !Arc::ptr_eq(&before, &catalog) {
            groups.extend([GroupId::METADATA].into_iter().chain(coordinators()));
        }
        for id in catalog.changed_since(&before) {
            match (catalog.with_id(id), before.with_id(id)) {
                (Ok(now), Ok(then)) if now.version == then.version && now.layout == then.layout => {
                    let moved = now
                        .moved_groups()
                        .filter(|(it, moved)| **moved != then.configuration(it.partition));
                    groups.extend(moved.map(|(group, _)| group));
                }
                (Ok(topic), _) => groups.extend(topic.all_groups()),
                (Err(_), _) => {
                    groups.extend(self.groups.range(partitions_of(id)).map(|(group, _)| group));
                    groups.extend(self.stalled.range(partitions_of(id)).map(|(group, _)| group));
                }
            }
        }
        self.lifecycle.creations_left =
            if self.lifecycle.pause == 0 { CREATIONS_A_TURN } else { 0 };
        for id in groups {
            if self.is_home_of(id) && !self.settle(id, &catalog, is_confirmed)? {
                self.lifecycle.unsettled.insert(id);
            }
        }
        Ok(())
    }

    /// Says whether the replica is now as `catalog` has it.
    fn settle(&mut self, id: GroupId, catalog: &Catalog, is_confirmed: bool) -> Result<bool> {
        let (own, wanted) = (self.io.context.id(), catalog.configuration(id));
        let running = self.groups.get(&id).map(|group| &group.record);
        let Some(record) = running.or(self.stalled.get(&id).map(|stalled| &stalled.record)) else {
            return match wanted.filter(|wanted| wanted.member(own).is_some()) {
                Some(wanted) => self.create(id, wanted, catalog, is_confirmed),
                None => Ok(true),
            };
        };
        let (present, topic) = (record.configuration.clone(), catalog.with_id(id.topic).ok());
        let is_removed = topic.is_some_and(|topic| topic.removed_at(id.partition).is_some());
        if is_removed || (!id.is_internal() && catalog.is_deleted(id.topic)) {
            return Ok(self.delete(id, catalog));
        }
        if let Some((group, topic)) = self.groups.get_mut(&id).zip(topic) {
            group.set_segment_bytes(topic.settings.roll_bytes());
        }
        // A topic that the catalog has yet to show may turn out to be deleted, with no change to see.
        let Some(wanted) = wanted else { return Ok(id.topic <= catalog.end_offset()) };
        if wanted.epoch() <= present.epoch() {
            return Ok(true);
        }
        // The node itself goes with its copy of the metadata.
        let stays = wanted.keeps(&present, own) || id == GroupId::METADATA;
        self.stalled.entry(id).and_modify(|stalled| stalled.peers = wanted.clone());
        self.step(id, Input::Reconfigure(wanted))?;
        // A primary first lets its entries commit.
        let has_left = self.groups.get(&id).is_none_or(|group| group.replica.is_retired());
        Ok(stays || (has_left && self.delete(id, catalog)))
    }

    /// Says whether that has begun, and nothing is to follow it.
    fn delete(&mut self, id: GroupId, catalog: &Catalog) -> bool {
        // A checkpoint that is being written would leave its file behind, so that group waits.
        let is_busy = self.groups.get(&id).is_some_and(|group| group.checkpoints.is_writing())
            || self
                .stalled
                .get(&id)
                .is_some_and(|it| !matches!(it.stage, Stage::Waiting(_) | Stage::Due(_)));
        if is_busy {
            return false;
        }
        let running = self.groups.remove(&id).map(|it| (it.replica.last_id(), it.record));
        let stalled = || self.stalled.remove(&id).map(|it| (it.last_id, it.record));
        let (last_id, record) = running.or_else(stalled).expect("the replica is here");
        self.io.context.holes.forget_all(id);
        self.io.context.coordinators.lock().unwrap().remove(&id);
        self.registry.write().unwrap().remove(&id);
        self.news.lock().unwrap().insert(id);
        self.lifecycle.deleting.insert(id);
        self.lifecycle.last_id = self.lifecycle.last_id.max(last_id);
        self.lifecycle.deleted_through = self.lifecycle.deleted_through.max(catalog.end_offset());
        self.io.journal.note_deletion(catalog.end_offset());
        self.io.journal.put(id, GroupRecord { deleting: true, ..record }, Awaiting::Removal);
        catalog.configuration(id).is_none_or(|it| it.member(self.io.context.id()).is_none())
    }

    /// Says whether it has.
    fn create(
        &mut self,
        id: GroupId,
        configuration: Configuration,
        catalog: &Catalog,
        is_confirmed: bool,
    ) -> Result<bool> {
        let Lifecycle { deleted_through, creations_left, .. } = self.lifecycle;
        if creations_left == 0
            || catalog.end_offset() < deleted_through
            || self.lifecycle.deleting.contains(&id)
        {
            return Ok(false);
        }
        let context = self.io.context.clone();
        let (own, incarnation) = (context.id(), context.roster.incarnation(context.id()));
        let (cohort, durability, segment_bytes) =
            match (catalog.with_id(id.topic), catalog.coordinators()) {
                (Ok(it), _) => {
                    (it.cohort_of(id.partition), it.durability, it.settings.segment_bytes)
                }
                (_, Some(all)) => {
                    (&all.cohort, Durability::Persisted, context.config.snapshot_bytes)
                }
                _ => unreachable!("the catalog has a configuration for {id}"),
            };
        // A recovery of the metadata can lose a deletion, and so bring back a replica that was here.
        let shows_deletions = deleted_through == 0 || catalog.has_applied(deleted_through);
        let trusted = cohort.was_created_on(own, incarnation)
            && configuration.member(own).is_some_and(|member| member.since == 0)
            && (shows_deletions || cohort.created_at > deleted_through)
            && !catalog.may_repeat(id.topic, cohort);
        if !trusted && !is_confirmed && !Bug::StalePlacement.is_planted() {
            return Ok(false);
        }
        match self.open(id, new_record(configuration, durability, segment_bytes), trusted) {
            Ok(group) => {
                self.lifecycle.creations_left -= 1;
                self.add(id, group).map(|()| true)
            }
            Err(error) => {
                tracing::error!(group = %id, "cannot create a replica: {error}");
                context.faults.note(Some(id), &error.to_string());
                self.lifecycle.pause = RETRY_TICKS;
                Ok(false)
            }
        }
    }

    pub(super) fn retry_unsettled(&mut self) -> Result {
        self.lifecycle.pause = self.lifecycle.pause.saturating_sub(1);
        if self.lifecycle.unsettled.is_empty() { Ok(()) } else { self.follow_catalog() }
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
