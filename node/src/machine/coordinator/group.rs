//! One consumer group or lone consumer: its topics, its positions, and who may commit them.

mod checkpoints;
mod kafka;
mod staging;
mod succession;
mod view;

use std::collections::BTreeMap;

use stamplog_proto::peer::{
    AttachAction, CommitAction, GroupKey, JoinAction, SeekAction, StoredCheckpoints, StoredMember,
    StoredOffset, TopicShape,
};
use stamplog_proto::v1::{Error, ErrorCode, GroupKind};
use stamplog_vsr::planted::Bug;

pub(crate) use checkpoints::report_checkpoint;
pub(crate) use kafka::without_stream;
pub(super) use staging::{POSITION_BYTES, Staged};

use super::classic::Classic;
use super::native::Native;
use super::owners::{Owner, Owners, Topics};
use super::{Moment, Partition};

/// The owner of a lone consumer's partition that no reader has.
const NOBODY: u64 = 0;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) stream_id: u64,
    pub(crate) name: String,
    pub(crate) lone: bool,
}

impl Key {
    /// An unspecified kind counts as a group.
    pub(crate) fn from_wire(key: &GroupKey) -> Self {
        let lone = key.kind() == GroupKind::LoneConsumer;
        Self { stream_id: key.stream_id, name: key.name.clone(), lone }
    }

    pub(crate) fn to_wire(&self) -> GroupKey {
        let kind = if self.lone { GroupKind::LoneConsumer } else { GroupKind::Group };
        GroupKey { stream_id: self.stream_id, name: self.name.clone(), kind: kind.into() }
    }
}

/// Who may commit. The positions are kept apart from it, so an empty group can take on any protocol.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Membership {
    Empty,
    /// It has at least one member.
    Native(Native),
    /// Likewise.
    Kafka(Classic),
    /// The latest reader of each partition that was ever attached or sought.
    Lone(Owners),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Group {
    /// Those that it reads, read last, or has positions in.
    pub(super) topics: Topics,
    pub(super) positions: BTreeMap<Partition, StoredOffset>,
    /// The sum over the positions.
    pub(super) metadata_bytes: usize,
    pub(super) staged: Staged,
    pub(super) checkpoints: StoredCheckpoints,
    pub(super) membership: Membership,
    /// Kafka's latest generation, which outlasts the members.
    pub(super) generation: i32,
    /// Present if the last members were Kafka's. Empty if a Kafka commit made the group.
    pub(super) protocol_type: Option<String>,
    /// The last join, leave, seek or Kafka commit, from which an empty group's time runs.
    pub(super) used_at: u64,
    pub(super) used_ms: i64,
}

/// The indexes of a commit's positions that were not stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Refused {
    pub(crate) fenced: Vec<u32>,
    pub(crate) superseded: Vec<u32>,
}

impl Group {
    pub(super) fn new(lone: bool) -> Self {
        Self {
            topics: Topics::new(),
            positions: BTreeMap::new(),
            metadata_bytes: 0,
            staged: Staged::new(),
            checkpoints: StoredCheckpoints::default(),
            generation: 0,
            protocol_type: None,
            membership: if lone { Membership::Lone(Owners::new()) } else { Membership::Empty },
            used_at: 0,
            used_ms: 0,
        }
    }

    pub(super) fn join(&mut self, id: u64, join: JoinAction, now: Moment) {
        let mut topics: Vec<_> = join.topics.iter().map(|topic| topic.name.clone()).collect();
        topics.sort();
        topics.dedup();
        join.topics.into_iter().for_each(|topic| _ = self.learn(topic, now.at));
        let member = StoredMember {
            id,
            topics,
            session_timeout_ms: join.session_timeout_ms,
            release_timeout_ms: join.release_timeout_ms,
            client_name: join.client_name,
            joined_at: now.at,
            join_time_ms: now.ms,
            version: now.at,
        };
        if self.membership == Membership::Empty {
            (self.membership, self.protocol_type) = (Membership::Native(Native::default()), None);
        }
        if let Membership::Native(native) = &mut self.membership {
            native.members.insert(id, member);
        }
        (self.used_at, self.used_ms) = (now.at, now.ms);
        self.rebalance(now.at);
    }

    pub(super) fn leave(&mut self, id: u64, now: Moment) {
        self.lose_from_checkpoint(id, now.at);
        let Membership::Native(native) = &mut self.membership else { return };
        if native.members.remove(&id).is_none() {
            return;
        }
        native.take_away(now.at, |_, owner| owner.member == id);
        if native.members.is_empty() {
            self.membership = Membership::Empty;
        }
        (self.used_at, self.used_ms) = (now.at, now.ms);
        self.rebalance(now.at);
    }

    pub(super) fn attach(&mut self, id: u64, attach: AttachAction, at: u64) -> Result<(), Error> {
        let topic = attach.topic.unwrap_or_default();
        self.check_current(&topic)?;
        let topic_id = topic.id;
        self.learn(topic, at);
        if let Membership::Lone(owners) = &mut self.membership {
            let owner = Owner { member: id, epoch: at };
            owners.extend(attach.partitions.iter().map(|&p| ((topic_id, p), owner)));
        }
        Ok(())
    }

    pub(super) fn commit(&mut self, member: u64, commit: CommitAction, now: Moment) -> Refused {
        let (sequence, mut refused) = (commit.sequence, Refused::default());
        let mut has_finished = false;
        for (index, each) in (0..).zip(commit.partitions) {
            let (partition, epoch) = ((each.topic_id, each.partition), each.epoch);
            let owns = self.owner(partition) == Some(Owner { member, epoch });
            // A sequence orders only the commits of one ownership.
            let last = self.positions.get(&partition).filter(|last| last.epoch == epoch);
            match (each.position, last) {
                (None, _) => {}
                // A retry is answered like its original, even if that released the partition.
                (Some(offset), Some(last))
                    if (last.sequence, last.offset) == (sequence, offset) => {}
                _ if !owns && !Bug::UnfencedCommit.is_planted() => refused.fenced.push(index),
                (_, Some(last)) if last.sequence >= sequence => refused.superseded.push(index),
                (Some(offset), _) => {
                    let stored = StoredOffset { epoch, sequence, ..stored(partition, offset, now) };
                    self.store(partition, Some(stored));
                }
            }
            let finishes = each.release
                && self.range(partition).is_some_and(|range| self.is_read_out(partition, range));
            match &mut self.membership {
                Membership::Native(native) if owns && finishes => {
                    native.take_away(now.at, |other, _| other == partition);
                    has_finished = true;
                }
                Membership::Native(native) if owns && each.release => {
                    native.release(partition, now.at);
                }
                Membership::Lone(owners) if owns && each.release => {
                    owners.insert(partition, Owner { member: NOBODY, epoch: now.at });
                }
                _ => {}
            }
        }
        if has_finished {
            self.rebalance(now.at);
        }
        refused
    }

    /// No member of the group reads these topics.
    pub(super) fn seek(&mut self, seek: SeekAction, now: Moment) -> Result<(), Error> {
        seek.topics.iter().flat_map(|each| &each.topic).try_for_each(|t| self.check_current(t))?;
        for each in seek.topics {
            let topic = each.topic.unwrap_or_default();
            let topic_id = topic.id;
            if !self.learn(topic, now.at) {
                continue;
            }
            for position in each.positions {
                let partition = (topic_id, position.partition);
                self.store(partition, Some(stored(partition, position.offset, now)));
                if let Membership::Lone(owners) = &mut self.membership {
                    owners.insert(partition, Owner { member: NOBODY, epoch: now.at });
                }
            }
        }
        (self.used_at, self.used_ms) = (now.at, now.ms);
        Ok(())
    }

    /// Takes in added partitions and new topics of the names that members subscribe to, and
    /// forgets deleted topics.
    pub(super) fn follow<'a>(
        &mut self,
        topics: impl Iterator<Item = &'a TopicShape>,
        is_deleted: impl Fn(u64) -> bool,
        at: u64,
    ) {
        let before = self.topics.clone();
        before.values().filter(|topic| is_deleted(topic.id)).for_each(|t| self.forget(t, at));
        for topic in topics {
            if self.native().is_some_and(|native| native.subscribes_to(&topic.name)) {
                self.learn(topic.clone(), at);
            }
        }
        if self.topics != before {
            self.rebalance(at);
        }
    }

    /// Commands were lost, and readers may act on what those gave them. All start again. Members
    /// are removed: to one that stays, a partition that vanishes means a deleted topic.
    pub(super) fn skip(&mut self, at: u64) {
        self.fail_checkpoint("its coordinator has lost entries".to_owned(), at);
        match &mut self.membership {
            Membership::Empty => {}
            Membership::Native(_) | Membership::Kafka(_) => {
                // A gap has no time, so the group does not expire before it is used again.
                (self.membership, self.used_at, self.used_ms) = (Membership::Empty, at, i64::MAX);
            }
            Membership::Lone(owners) => {
                owners.values_mut().for_each(|owner| *owner = Owner { member: NOBODY, epoch: at });
            }
        }
    }

    fn store(&mut self, partition: Partition, position: Option<StoredOffset>) {
        position.iter().for_each(|position| self.move_cut(position));
        self.metadata_bytes += position.as_ref().map_or(0, |new| new.metadata.len());
        let old = match position {
            Some(position) => self.positions.insert(partition, position),
            None => self.positions.remove(&partition),
        };
        self.metadata_bytes -= old.map_or(0, |old| old.metadata.len());
    }

    fn check_current(&self, topic: &TopicShape) -> Result<(), Error> {
        if self.topics.get(&topic.name).is_some_and(|known| known.id > topic.id) {
            let why = format!("{} was deleted and made again meanwhile", topic.name);
            return Err(Error::new(ErrorCode::UnknownTopic, why));
        }
        Ok(())
    }

    /// Proposers' catalogs differ in age, so only what is newer counts: a topic's partitions only
    /// grow, and a later topic of a name has a higher id. Says whether `topic` is the latest one.
    fn learn(&mut self, topic: TopicShape, at: u64) -> bool {
        match self.topics.get_mut(&topic.name) {
            Some(known) if known.id > topic.id => return false,
            Some(known) if known.id == topic.id => {
                known.partitions = known.partitions.max(topic.partitions);
                known.whole |= topic.whole;
                let version = |topic: &TopicShape| topic.ranges.as_ref().map(|it| it.version);
                if version(&topic) > version(known) {
                    known.ranges = topic.ranges;
                    if let Membership::Native(native) = &mut self.membership {
                        native.notify_owners(topic.id, at);
                    }
                }
                return true;
            }
            Some(known) => {
                let deleted = known.clone();
                self.forget(&deleted, at);
            }
            None => {}
        }
        let first_partitions = topic.ranges.as_ref().map_or(topic.partitions, |it| it.opened());
        let topic = TopicShape { first_partitions, ..topic };
        self.topics.insert(topic.name.clone(), topic);
        true
    }

    fn forget(&mut self, topic: &TopicShape, at: u64) {
        self.topics.remove(&topic.name);
        self.staged.values_mut().for_each(|staged| staged.retain(|(id, _), _| *id != topic.id));
        let gone = self.positions.extract_if((topic.id, 0)..=(topic.id, u32::MAX), |_, _| true);
        self.metadata_bytes -= gone.map(|(_, old)| old.metadata.len()).sum::<usize>();
        match &mut self.membership {
            Membership::Empty | Membership::Kafka(_) => {}
            Membership::Native(native) => native.take_away(at, |(id, _), _| id == topic.id),
            Membership::Lone(owners) => owners.retain(|(id, _), _| *id != topic.id),
        }
    }

    fn rebalance(&mut self, at: u64) {
        if self.native().is_some() {
            self.drop_unused_topics();
        }
        let idle = self.idle_partitions();
        if let Membership::Native(native) = &mut self.membership {
            native.rebalance(&self.topics, &idle, at);
        }
    }

    fn drop_unused_topics(&mut self) {
        self.topics.retain(|name, topic| {
            let mut all = self.staged.values().chain([&self.positions]);
            all.any(|positions| {
                positions.range((topic.id, 0)..=(topic.id, u32::MAX)).next().is_some()
            }) || matches!(&self.membership, Membership::Native(it) if it.subscribes_to(name))
        });
    }
}

fn stored((topic_id, partition): Partition, offset: u64, now: Moment) -> StoredOffset {
    StoredOffset { topic_id, partition, offset, commit_time_ms: now.ms, ..StoredOffset::default() }
}
