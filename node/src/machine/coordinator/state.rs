//! All groups of one coordinator, the limits on them, and the answers to repeated requests.

mod checkpoints;
mod kafka;
mod staging;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::iter;

use stamplog_proto::peer::group_command::Action;
use stamplog_proto::peer::kafka_action::Request;
use stamplog_proto::peer::{
    FollowAction, GroupCommand, GroupKey, SeekAction, SeenRequest, TransactionAnswer,
    TransactionRef,
};
use stamplog_proto::v1::{Error, ErrorCode, GroupKind};
use stamplog_storage::entry_format::checksum;
use stamplog_vsr::OpNumber;

use super::group::{Group, Key, Refused};
use super::{Denial, Moment, Producers, check_group_command};

pub(super) const MAX_GROUPS: usize = 10_000;
const MAX_MEMBERS: usize = 10_000;
const MAX_PARTITIONS: usize = 250_000;
pub(super) const MAX_GROUP_MEMBERS: usize = 1000;
const MAX_GROUP_PARTITIONS: usize = 20_000;
/// For Kafka's members, assignments and metadata of positions, for staged positions and for checkpoints.
const MAX_BYTES: usize = 128 << 20;
pub(super) const MAX_GROUP_BYTES: usize = 16 << 20;

/// A gap may have swallowed generations that members still act on. They have 31 bits, too few to
/// skip as many as the gap has offsets.
const GENERATIONS_IN_A_GAP: i32 = 1 << 20;

/// How many joins, leaves, attaches, seeks and deletions are remembered. A late copy of one would
/// bring a member back, fence a live reader, or undo the commits made since.
pub(super) const REMEMBERED_REQUESTS: usize = 4096;

/// How many verdicts wait for their proposers, and how many refusals they may list together.
const KEPT_VERDICTS: usize = 4096;
const KEPT_REFUSALS: usize = 100_000;

pub(crate) type Verdict = Result<Refused, Error>;

/// The members or topics of a Kafka command that were refused, by their indexes.
pub(crate) type Denied = Vec<(usize, Denial)>;

#[derive(Debug)]
enum Outcome {
    Native(Verdict),
    Kafka(Result<Denied, Denial>),
    Transaction(Result<TransactionAnswer, Error>),
}

impl Outcome {
    fn refusals(&self) -> usize {
        match self {
            Self::Native(Ok(refused)) => refused.fenced.len() + refused.superseded.len(),
            Self::Kafka(Ok(denied)) => denied.len(),
            _ => 0,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct State {
    pub(super) groups: BTreeMap<Key, Group>,
    pub(super) seen: VecDeque<SeenRequest>,
    pub(super) producers: Producers,
    /// The last transactions that were settled in a group.
    pub(super) settled: VecDeque<TransactionRef>,
    /// A new group's generations start above those of all that were deleted.
    pub(super) first_generation: i32,
    /// Sums over all groups.
    pub(super) members: usize,
    pub(super) partitions: usize,
    pub(super) bytes: usize,
    /// No command depends on these, so a snapshot leaves them out.
    verdicts: VecDeque<(OpNumber, Outcome)>,
    refusals: usize,
}

impl State {
    pub(crate) fn groups(&self) -> impl Iterator<Item = (&Key, &Group)> {
        self.groups.iter()
    }

    pub(crate) fn group(&self, key: &Key) -> Option<&Group> {
        self.groups.get(key)
    }

    pub(crate) fn producers(&self) -> &Producers {
        &self.producers
    }

    /// Settles a kind that is unspecified.
    pub(crate) fn resolve(&self, wire: &GroupKey) -> Key {
        let mut key = Key::from_wire(wire);
        if wire.kind() == GroupKind::Unspecified && !self.groups.contains_key(&key) {
            key.lone = true;
            key.lone = self.groups.contains_key(&key);
        }
        key
    }

    /// What came of a recent entry.
    pub(crate) fn verdict(&self, op: OpNumber) -> Option<&Verdict> {
        if let Outcome::Native(verdict) = self.outcome(op)? { Some(verdict) } else { None }
    }

    pub(crate) fn kafka_verdict(&self, op: OpNumber) -> Option<&Result<Denied, Denial>> {
        if let Outcome::Kafka(verdict) = self.outcome(op)? { Some(verdict) } else { None }
    }

    pub(crate) fn transaction_verdict(
        &self,
        op: OpNumber,
    ) -> Option<&Result<TransactionAnswer, Error>> {
        if let Outcome::Transaction(verdict) = self.outcome(op)? { Some(verdict) } else { None }
    }

    fn outcome(&self, op: OpNumber) -> Option<&Outcome> {
        let index = self.verdicts.binary_search_by_key(&op, |(op, _)| *op).ok()?;
        Some(&self.verdicts[index].1)
    }

    /// Applies a gap.
    pub(super) fn skip(&mut self, at: u64) {
        self.producers.skip(at);
        let generations = self.groups.values().map(Group::generation);
        let highest = generations.fold(self.first_generation, i32::max);
        self.first_generation = highest.checked_add(GENERATIONS_IN_A_GAP).unwrap_or(0);
        for group in self.groups.values_mut() {
            group.skip(at);
            group.generation = self.first_generation;
        }
        self.recount();
    }

    /// Applies a command, and says whether an assignment may have changed.
    pub(super) fn apply(&mut self, op: OpNumber, now: Moment, command: GroupCommand) -> bool {
        let reassigns = match &command.action {
            Some(Action::Commit(commit)) => commit.partitions.iter().any(|each| each.release),
            Some(Action::Kafka(kafka)) => !matches!(kafka.request, Some(Request::Commit(_))),
            Some(Action::Settle(_)) => {
                let group = command.key.as_ref().and_then(|key| self.group(&Key::from_wire(key)));
                group.is_some_and(|group| group.kept_waiting().next().is_some())
            }
            Some(Action::Checkpoint(_)) => true,
            action => {
                matches!(action, Some(Action::Join(_) | Action::Leave(_) | Action::Follow(_)))
            }
        };
        let checked = check_group_command(&command);
        let GroupCommand { key, id, action, .. } = command;
        let wire = key.unwrap_or_default();
        let key = self.resolve(&wire);
        let outcome = match action.expect("the entry was decoded") {
            Action::Transaction(action) => Outcome::Transaction(
                checked.and_then(|()| self.judge_transaction(wire, id, action, now)),
            ),
            Action::Kafka(kafka) => Outcome::Kafka(
                checked.map_err(Denial::from).and_then(|()| self.judge_kafka(key, kafka, now)),
            ),
            action => Outcome::Native(checked.and_then(|()| self.judge(key, id, action, now))),
        };

        self.refusals += outcome.refusals();
        self.verdicts.push_back((op, outcome));
        while self.verdicts.len() > KEPT_VERDICTS || self.refusals > KEPT_REFUSALS {
            self.refusals -= self.verdicts.pop_front().map_or(0, |(_, old)| old.refusals());
        }
        reassigns
    }

    fn judge(&mut self, key: Key, id: u64, action: Action, now: Moment) -> Verdict {
        match action {
            Action::Follow(follow) => self.follow(&follow, now.at),
            Action::Settle(end) => self.settle(key, end, now),
            Action::Checkpoint(action) => self.judge_checkpoint(key, id, action, now)?,
            Action::Commit(commit) if let Some(transaction) = commit.transaction => {
                self.stage(key, id, transaction, commit, now)?;
            }
            Action::Commit(commit) => {
                return Ok(match self.groups.get_mut(&key) {
                    Some(group) => {
                        // It clears the metadata that Kafka's commits have left.
                        self.bytes -= group.metadata_bytes;
                        let refused = group.commit(id, commit, now);
                        self.bytes += group.metadata_bytes;
                        refused
                    }
                    None => Group::new(key.lone).commit(id, commit, now),
                });
            }
            Action::Expire(expire) => {
                let unused = self.group(&key).and_then(Group::unused_since);
                if unused.is_some_and(|(at, _)| at == expire.used_at) {
                    self.remove(&key);
                }
            }
            Action::Leave(_) => {
                // Also if its join has yet to arrive.
                self.remember(scope(&key, "member"), id, Ok(()));
                if self.groups.contains_key(&key) {
                    self.change(key, |group| group.leave(id, now));
                }
            }
            Action::Join(_) if self.group(&key).is_some_and(|group| group.member(id).is_some()) => {
            }
            action => {
                let scope = scope(
                    &key,
                    match action {
                        Action::Join(_) => "member",
                        Action::Attach(_) => "reader",
                        Action::Seek(_) => "seek",
                        _ => "delete",
                    },
                );
                match self.recall(scope, id) {
                    Some(SeenRequest { error: Some(error), .. }) => return Err(error.clone()),
                    Some(_) if matches!(action, Action::Join(_)) => {
                        return Err(unknown_member(&key, id));
                    }
                    Some(_) => {}
                    None => {
                        let result = self.judge_new(key, id, action, now);
                        self.remember(scope, id, result.clone());
                        result?;
                    }
                }
            }
        }
        Ok(Refused::default())
    }

    /// A join, an attach, a seek or a deletion that has not been seen before.
    fn judge_new(&mut self, key: Key, id: u64, action: Action, now: Moment) -> Result<(), Error> {
        let new = Group::new(key.lone);
        let group = self.group(&key).unwrap_or(&new);
        match action {
            Action::Join(_) if group.classic().is_some() => {
                let why = format!(
                    "group {} has Kafka members, and all members must speak one protocol; stop \
                     them first, or use another group",
                    key.name
                );
                Err(Error::new(ErrorCode::GroupInUse, why))
            }
            Action::Join(join) => {
                self.check_seat(group)?;
                let growth = join.topics.iter().map(|topic| group.growth(topic, iter::empty()));
                self.check_room(&key, growth.sum())?;
                self.change(key, |group| group.join(id, join, now));
                Ok(())
            }
            Action::Attach(attach) => {
                let partitions = attach.partitions.iter().copied();
                self.check_room(
                    &key,
                    attach.topic.as_ref().map_or(0, |t| group.growth(t, partitions)),
                )?;
                self.change(key, |group| group.attach(id, attach, now.at))
            }
            Action::Seek(SeekAction { ref topics, only_if_new: true })
                if topics.iter().flat_map(|it| &it.topic).any(|it| group.has_begun(it)) =>
            {
                Ok(())
            }
            _ if !matches!(action, Action::Seek(SeekAction { only_if_new: true, .. }))
                && let Err(in_use) = check_unused(&key, group) =>
            {
                Err(in_use)
            }
            Action::Seek(seek) => {
                let growth = seek.topics.iter().filter_map(|each| {
                    let partitions = each.positions.iter().map(|position| position.partition);
                    Some(group.growth(each.topic.as_ref()?, partitions))
                });
                self.check_room(&key, growth.sum())?;
                self.change(key, |group| group.seek(seek, now))
            }
            _ => self.remove(&key).then_some(()).ok_or_else(|| unknown_group(&key.name)),
        }
    }

    fn check_seat(&self, group: &Group) -> Result<(), Error> {
        within(group.member_count() + 1, MAX_GROUP_MEMBERS, "a group", "members")?;
        within(self.members + 1, MAX_MEMBERS, "a coordinator", "members")
    }

    fn check_room(&self, key: &Key, growth: usize) -> Result<(), Error> {
        let group = self.group(key);
        if group.is_none() {
            within(self.groups.len() + 1, MAX_GROUPS, "a coordinator", "groups and consumers")?;
        }
        // Added partitions are never refused, so a group may be over the limit already.
        if growth > 0 {
            let own = group.map_or(0, Group::partition_count);
            within(own + growth, MAX_GROUP_PARTITIONS, "a group or a consumer", "partitions")?;
            within(self.partitions + growth, MAX_PARTITIONS, "a coordinator", "positions")?;
        }
        Ok(())
    }

    fn check_bytes(&self, group: &Group, growth: usize) -> Result<(), Error> {
        if growth > 0 {
            let what = "bytes of metadata, assignments and checkpoints";
            within(group.bytes() + growth, MAX_GROUP_BYTES, "a group", what)?;
            within(self.bytes + growth, MAX_BYTES, "a coordinator", what)?;
        }
        Ok(())
    }

    /// Makes the group if there is none. A change that fails has changed nothing.
    fn change<T>(&mut self, key: Key, change: impl FnOnce(&mut Group) -> T) -> T {
        let new = |key: &Key| Group { generation: self.first_generation, ..Group::new(key.lone) };
        let group = self.groups.entry(key).or_insert_with_key(new);
        self.members -= group.member_count();
        self.partitions -= group.partition_count();
        self.bytes -= group.bytes();
        let result = change(group);
        self.members += group.member_count();
        self.partitions += group.partition_count();
        self.bytes += group.bytes();
        result
    }

    /// The group has no members.
    fn remove(&mut self, key: &Key) -> bool {
        let Some(group) = self.groups.remove(key) else { return false };
        self.partitions -= group.partition_count();
        self.bytes -= group.bytes();
        self.first_generation = self.first_generation.max(group.generation);
        true
    }

    fn follow(&mut self, follow: &FollowAction, at: u64) {
        let topics: BTreeSet<_> = follow.deleted_topics.iter().collect();
        let streams: BTreeSet<_> = follow.deleted_streams.iter().collect();
        self.groups.retain(|key, _| !streams.contains(&key.stream_id));
        for (key, group) in &mut self.groups {
            let own = follow.topics.iter().filter(|topic| topic.stream_id == key.stream_id);
            group.follow(own, |id| topics.contains(&id), at);
        }
        self.recount();
    }

    pub(super) fn recount(&mut self) {
        self.members = self.groups.values().map(Group::member_count).sum();
        self.partitions = self.groups.values().map(Group::partition_count).sum();
        self.bytes = self.groups.values().map(Group::bytes).sum();
    }

    fn recall(&self, scope: u32, id: u64) -> Option<&SeenRequest> {
        self.seen.iter().rfind(|seen| (seen.scope, seen.id) == (scope, id))
    }

    fn remember(&mut self, scope: u32, id: u64, result: Result<(), Error>) {
        if self.seen.len() == REMEMBERED_REQUESTS {
            self.seen.pop_front();
        }
        self.seen.push_back(SeenRequest { scope, id, error: result.err() });
    }
}

/// Whether its positions may be replaced.
fn check_unused(key: &Key, group: &Group) -> Result<(), Error> {
    let why = match group.member_count() {
        0 if group.staging().next().is_none() && group.taking().is_none() => return Ok(()),
        0 => format!("a transaction is about to store positions of {}; wait for its end", key.name),
        1 => format!("group {} has a member; stop its consumers first", key.name),
        members => format!("group {} has {members} members; stop its consumers first", key.name),
    };
    Err(Error::new(ErrorCode::GroupInUse, why))
}

/// Keeps apart the ids of callers who count from 1.
fn scope(key: &Key, request: &str) -> u32 {
    checksum(format!("{} {} {request}", key.stream_id, key.name).as_bytes())
}

pub(super) fn within(count: usize, most: usize, whose: &str, what: &str) -> Result<(), Error> {
    if count > most {
        let why = format!("{whose} has at most {most} {what}, and this would make {count}");
        return Err(Error::new(ErrorCode::LimitExceeded, why));
    }
    Ok(())
}

/// A member's or a reader's id, as people see it everywhere.
pub(crate) fn member_id(id: u64) -> String {
    format!("{id:016x}")
}

pub(crate) fn unknown_member(key: &Key, id: u64) -> Error {
    let id = member_id(id);
    let why = format!("member {id} has left group {}, or was removed; join it again", key.name);
    Error::new(ErrorCode::UnknownMember, why)
}

pub(crate) fn unknown_group(name: &str) -> Error {
    Error::new(ErrorCode::UnknownGroup, format!("there is no group or consumer {name}"))
}
