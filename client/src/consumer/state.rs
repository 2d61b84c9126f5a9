//! What a consumer owns and how far it has got, as a state machine without I/O.
//!
//! It guarantees that a committed position has been delivered, that nothing is delivered between
//! a partition's revocation and its next assignment, and that a revoked partition is released only
//! after the application has been told.

mod checkpoint;
mod succession;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use stamplog_proto::v1::{Assignment, KeyRanges, PartitionCommit};

use super::event::{ConsumerEvent, TopicPartition};
use crate::locate::deleted;
use crate::{Error, Position};
use checkpoint::Checkpoint;
use succession::Turn;

/// A topic's id and a partition.
pub(super) type Key = (u64, u32);

/// One ownership of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Claim {
    pub(super) key: Key,
    /// The `member_id` of the session that holds it.
    pub(super) session: u64,
    pub(super) epoch: u64,
    /// The stored position, as far as it is known.
    pub(super) stored: Option<u64>,
}

impl Claim {
    pub(super) fn commit(&self, position: Option<u64>, release: bool) -> Commit {
        let Self { key: (topic_id, partition), session, epoch, .. } = *self;
        (session, PartitionCommit { topic_id, partition, epoch, position, release })
    }
}

/// With the `member_id` of the session that sends it.
pub(super) type Commit = (u64, PartitionCommit);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Active,
    /// Delivery has stopped, and the application may still commit.
    Revoked,
    /// Kept until an assignment lacks it, or one that is older than the release would start it anew.
    Released,
}

struct Holding {
    claim: Claim,
    phase: Phase,
    /// What is still to be delivered. `None` until it is known where reading starts.
    unread: Option<Range<u64>>,
    /// The offset after the last event that the application has got.
    delivered: u64,
    /// Where its records end for good.
    sealed_at: Option<u64>,
    turn: Turn,
}

impl Holding {
    fn next(&self) -> Option<u64> {
        self.unread.as_ref().map(|unread| unread.start)
    }

    fn is_ahead(&self) -> bool {
        self.next() > self.claim.stored
    }

    /// It may also be ahead by nothing but markers and aborted records.
    fn has_unstored_records(&self) -> bool {
        self.is_ahead() && self.delivered > self.claim.stored.unwrap_or(0)
    }

    fn position(&self) -> Option<u64> {
        self.next().or(self.claim.stored)
    }
}

/// What an assignment asks of the consumer.
#[derive(Debug, Default)]
pub(super) struct Changes {
    pub(super) start: Vec<Claim>,
    /// Their fetching ends, and their buffered records are dropped.
    pub(super) stop: Vec<Key>,
}

pub(super) struct State {
    /// The names of the topics that were subscribed to, by id.
    topics: BTreeMap<u64, Arc<str>>,
    auto_commit: bool,
    holdings: BTreeMap<Key, Holding>,
    /// That of each session's last assignment.
    versions: BTreeMap<u64, u64>,
    /// They go to the application before anything else happens.
    notices: VecDeque<ConsumerEvent>,
    has_revoked: bool,
    /// Records were delivered, and their partition has gone before their position was stored.
    pub(super) has_forfeited: bool,
    checkpoint: Checkpoint,
    /// A lone consumer's, by topic. A group's coordinator holds successors back itself.
    ranges: BTreeMap<u64, KeyRanges>,
    /// Some partition's [`Turn`] may have come, or be over.
    may_turn: bool,
}

impl State {
    pub(super) fn new(topics: BTreeMap<u64, Arc<str>>, auto_commit: bool) -> Self {
        let (holdings, versions, notices, has_revoked, has_forfeited, checkpoint) =
            Default::default();
        Self {
            topics,
            auto_commit,
            holdings,
            versions,
            notices,
            has_revoked,
            has_forfeited,
            checkpoint,
            ranges: BTreeMap::new(),
            may_turn: false,
        }
    }

    pub(super) fn topic(&self, id: u64) -> Arc<str> {
        self.topics[&id].clone()
    }

    pub(super) fn version(&self, session: u64) -> u64 {
        self.versions.get(&session).copied().unwrap_or(0)
    }

    /// Fails, and changes nothing, if the assignment shows that a topic has been deleted.
    pub(super) fn on_assignment(
        &mut self,
        session: u64,
        assignment: &Assignment,
    ) -> Result<Changes, Error> {
        let mut changes = Changes::default();
        if assignment.version <= self.version(session) {
            return Ok(changes);
        }
        let mut listed = BTreeMap::new();
        for topic in &assignment.topics {
            if !self.topics.contains_key(&topic.topic_id) {
                return Err(deleted(&topic.topic));
            }
            listed.extend(topic.partitions.iter().map(|it| ((topic.topic_id, it.partition), it)));
        }
        let has_ended = |&Claim { key, session: holder, epoch, .. }: &Claim| {
            holder == session && listed.get(&key).is_none_or(|listed| listed.epoch != epoch)
        };
        // Only a deletion takes a partition from a member that has not released it.
        let mut kept = self.holdings.values().filter(|holding| holding.phase != Phase::Released);
        if let Some(holding) = kept.find(|holding| has_ended(&holding.claim)) {
            return Err(deleted(self.topic(holding.claim.key.0)));
        }
        self.holdings.retain(|_, holding| !has_ended(&holding.claim));
        self.versions.insert(session, assignment.version);
        self.on_marker(assignment.checkpoint.as_ref());

        for (key, listed) in listed {
            let claim = Claim { key, session, epoch: listed.epoch, stored: listed.position };
            let holding = self.holdings.entry(key).or_insert_with(|| {
                // One that is revoked before it was heard of is none of the application's business.
                changes.start.extend((!listed.revoked).then_some(claim));
                let phase = if listed.revoked { Phase::Revoked } else { Phase::Active };
                Holding {
                    claim,
                    phase,
                    unread: None,
                    delivered: 0,
                    sealed_at: None,
                    turn: Turn::Waiting,
                }
            });
            self.may_turn |= listed.sealed_at > holding.sealed_at;
            holding.sealed_at = holding.sealed_at.or(listed.sealed_at);
            if listed.revoked && holding.phase == Phase::Active {
                holding.phase = Phase::Revoked;
                changes.stop.push(key);
            }
            self.has_revoked |= holding.phase == Phase::Revoked;
        }
        self.announce(ConsumerEvent::Revoked, changes.stop.iter().copied());
        self.announce(ConsumerEvent::Assigned, changes.start.iter().map(|claim| claim.key));
        Ok(changes)
    }

    /// The membership has ended, and all partitions with it.
    pub(super) fn on_fenced(&mut self) {
        let active: Vec<_> = self.active().map(|holding| holding.claim.key).collect();
        self.announce(ConsumerEvent::Lost, active);
        self.has_forfeited |= self.has_unstored_records();
        self.checkpoint = Checkpoint::default();
        self.holdings.clear();
        self.versions.clear();
    }

    fn announce(
        &mut self,
        event: fn(Vec<TopicPartition>) -> ConsumerEvent,
        keys: impl IntoIterator<Item = Key>,
    ) {
        let partitions = keys.into_iter().map(|key| TopicPartition {
            topic: self.topic(key.0),
            partition: key.1,
            offset: self.holdings[&key].position(),
        });
        let partitions: Vec<_> = partitions.collect();
        self.notices.extend((!partitions.is_empty()).then(|| event(partitions)));
    }

    pub(super) fn take_notice(&mut self) -> Option<ConsumerEvent> {
        self.notices.pop_front().or_else(|| self.take_marker())
    }

    /// The application has come back for more, so it is done with the revoked partitions that it
    /// has been told of.
    pub(super) fn take_releases(&mut self) -> Vec<Commit> {
        if !self.notices.is_empty() || !std::mem::take(&mut self.has_revoked) {
            return Vec::new();
        }
        let revoked = self.holdings.values_mut().filter(|holding| holding.phase == Phase::Revoked);
        let releases = revoked.map(|holding| {
            self.has_forfeited |= holding.has_unstored_records();
            holding.phase = Phase::Released;
            // It may be ahead by markers alone, which the application has no cause to commit.
            let is_stored = holding.turn == Turn::Over && !holding.has_unstored_records();
            holding.claim.commit(holding.next().filter(|_| self.auto_commit || is_stored), true)
        });
        releases.collect()
    }

    /// Takes what follows `processed` as never delivered, in the revoked partitions. Only a
    /// consumer that `is_closing` can do so in the others, whose fetches are further on.
    pub(super) fn hand_back(&mut self, processed: &Position, is_closing: bool) {
        for Holding { claim, phase, unread, .. } in self.holdings.values_mut() {
            let is_meant = *phase == Phase::Revoked || (is_closing && *phase == Phase::Active);
            if let Some(unread) = unread.as_mut().filter(|_| is_meant) {
                // An old position must not reach into what a commit or an earlier owner has covered.
                let offset = processed.offset(claim.key.0, claim.key.1).max(claim.stored);
                unread.start = offset.map_or(unread.start, |offset| offset.min(unread.start));
            }
        }
    }

    /// Takes all that follows the stored positions as never delivered.
    pub(super) fn rewind(&mut self) -> Changes {
        if self.has_unstored_records() {
            self.withhold_confirmation();
        }
        let mut changes = Changes::default();
        for holding in self.holdings.values_mut().filter(|it| it.is_ahead()) {
            (holding.unread, holding.delivered, holding.turn) = (None, 0, Turn::Waiting);
            self.may_turn = true;
            if holding.phase == Phase::Active {
                changes.stop.push(holding.claim.key);
                changes.start.push(holding.claim);
            }
        }
        self.has_forfeited = false;
        changes
    }

    /// With auto-commit, hands back what was fetched and never delivered.
    pub(super) fn farewell(&self) -> Vec<Commit> {
        let started = self.holdings.values().filter(|it| self.auto_commit && it.unread.is_some());
        started.map(|holding| holding.claim.commit(holding.next(), true)).collect()
    }

    /// Whether `claim` is active, and has yet to start.
    pub(super) fn awaits(&self, claim: &Claim) -> bool {
        self.holdings.get(&claim.key).is_some_and(|holding| {
            holding.claim == *claim && holding.phase == Phase::Active && holding.unread.is_none()
        })
    }

    /// Notes what is to be read under `claim`, from a start that has been stored. Says whether it
    /// is still wanted.
    pub(super) fn on_started(&mut self, claim: &Claim, offsets: Range<u64>) -> bool {
        let is_wanted = self.awaits(claim);
        if is_wanted && let Some(holding) = self.holdings.get_mut(&claim.key) {
            holding.claim.stored = Some(offsets.start);
            holding.unread = Some(offsets);
            self.may_turn = true;
        }
        is_wanted
    }

    /// All before `next` has been handed to the application.
    pub(super) fn on_delivered(&mut self, key: Key, next: u64) {
        *self.advance(key, next) = next;
    }

    /// The offsets up to `next` hold nothing more for the application.
    pub(super) fn on_passed(&mut self, key: Key, next: u64) {
        self.advance(key, next);
    }

    /// Gives the holding's `delivered`.
    fn advance(&mut self, key: Key, next: u64) -> &mut u64 {
        let holding = self.holdings.get_mut(&key).filter(|it| it.phase == Phase::Active);
        let Some(Holding { unread: Some(unread), delivered, sealed_at, .. }) = holding else {
            panic!("only a partition that is being read delivers");
        };
        unread.start = next;
        self.may_turn |= sealed_at.is_some_and(|end| next >= end);
        delivered
    }

    pub(super) fn has_unstored_records(&self) -> bool {
        self.held().any(Holding::has_unstored_records)
    }

    /// The commits that store what has been delivered, or only as much of it as `limit` covers.
    pub(super) fn uncommitted(&self, limit: Option<&Position>) -> Vec<Commit> {
        let commits = self.held().filter(|_| !self.auto_commit).filter_map(|holding| {
            let (Claim { key, stored, .. }, next) = (holding.claim, holding.next()?);
            let offset = limit.map_or(Some(next), |limit| limit.offset(key.0, key.1))?.min(next);
            // An old `limit` must not undo a commit.
            (Some(offset) > stored).then(|| holding.claim.commit(Some(offset), false))
        });
        commits.collect()
    }

    pub(super) fn on_committed(&mut self, commits: &[Commit]) {
        for (_, commit) in commits {
            if let Some(holding) = self.holdings.get_mut(&(commit.topic_id, commit.partition)) {
                holding.claim.stored = commit.position;
                self.may_turn |= holding.turn == Turn::Over;
            }
        }
    }

    pub(super) fn position(&self, first_partitions: impl Fn(u64) -> u32) -> Position {
        self.topics.iter().fold(Position::default(), |position, (&id, name)| {
            let holdings = self.holdings.range((id, 0)..=(id, u32::MAX));
            let held = holdings.filter(|(_, holding)| holding.phase != Phase::Released);
            position.with_topic(
                name,
                id,
                first_partitions(id),
                held.filter_map(|(key, it)| Some((key.1, it.position()?))),
            )
        })
    }

    fn active(&self) -> impl Iterator<Item = &Holding> {
        self.holdings.values().filter(|holding| holding.phase == Phase::Active)
    }

    fn held(&self) -> impl Iterator<Item = &Holding> {
        self.holdings.values().filter(|holding| holding.phase != Phase::Released)
    }
}

#[cfg(test)]
mod tests;
