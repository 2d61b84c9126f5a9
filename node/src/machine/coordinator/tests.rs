//! Stories and properties of the state machine, told through its log.

mod checkpoints;
mod kafka;
mod kafka_properties;
mod properties;
mod staging;
mod staging_properties;
mod transaction_properties;
mod transactions;

use proptest::sample::Index;
use stamplog_proto::peer::group_command::Action;
use stamplog_proto::peer::{
    AttachAction, CommitAction, DeleteAction, ExpireAction, FollowAction, JoinAction, LeaveAction,
    SeekAction, TopicSeek, TopicShape,
};
use stamplog_proto::v1::{ErrorCode, FetchPosition, PartitionCommit};
use stamplog_vsr::{EntryKind, View};

use super::group::Refused;
use super::state::{MAX_GROUP_MEMBERS, MAX_GROUPS, Verdict};
use super::*;

/// A coordinator, and the group or lone consumer that commands go to.
struct Log {
    machine: Coordinator,
    op: u64,
    key: Key,
}

/// One ownership, as its member knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Held {
    partition: Partition,
    member: u64,
    epoch: u64,
    revoked: bool,
}

fn topic(name: &str, id: u64, partitions: u32) -> TopicShape {
    TopicShape { name: format!("default/{name}"), id, partitions, ..Default::default() }
}

fn joining(topics: &[TopicShape]) -> Action {
    let (session_timeout_ms, release_timeout_ms) = (5000, 5000);
    let topics = topics.to_vec();
    Action::Join(JoinAction {
        topics,
        session_timeout_ms,
        release_timeout_ms,
        ..Default::default()
    })
}

fn seeking(topic: TopicShape, offset: u64) -> Action {
    let positions = vec![FetchPosition { partition: 0, offset }];
    Action::Seek(SeekAction {
        topics: vec![TopicSeek { topic: Some(topic), positions }],
        only_if_new: false,
    })
}

impl Log {
    /// What is restored from its snapshot with one of these bits flipped, unless that is refused.
    fn damaged(&self, bits: Vec<(Index, u32)>) -> impl Iterator<Item = Log> {
        let snapshot = self.machine.snapshot();
        bits.into_iter().filter_map(move |(at, bit)| {
            let mut bytes = snapshot.clone();
            *at.get_mut(&mut bytes) ^= 1 << bit;
            let machine = Coordinator::restore(&bytes).ok()?;
            Some(Log { machine, op: self.op, key: self.key.clone() })
        })
    }

    /// Goes on from its own snapshot.
    fn reload(&mut self) {
        self.machine = Coordinator::restore(&self.machine.snapshot()).unwrap();
    }

    fn new(lone: bool) -> Self {
        Self {
            machine: Coordinator::default(),
            op: 0,
            key: Key { stream_id: 0, name: "g".into(), lone },
        }
    }

    fn append(&mut self, kind: EntryKind, payload: Vec<u8>) -> Result<(), String> {
        self.op += 1;
        self.machine.on_append(&Entry {
            op: OpNumber(self.op),
            view: View(0),
            kind,
            base_offset: Offset(self.op - 1),
            end_offset: Offset(self.op),
            append_time_ms: self.op as i64,
            max_timestamp_ms: -1,
            checksum: 0,
            payload: payload.into(),
        });
        self.machine.on_commit(OpNumber(self.op))
    }

    fn run(&mut self, id: u64, action: Action) -> Verdict {
        let (key, action) = (Some(self.key.to_wire()), Some(action));
        let command = GroupCommand { format: GROUP_COMMAND_FORMAT, key, id, action };
        self.append(EntryKind::Data, command.encode_to_vec()).unwrap();
        self.machine.state.borrow().verdict(OpNumber(self.op)).unwrap().clone()
    }

    fn refusal(&mut self, id: u64, action: Action) -> ErrorCode {
        self.run(id, action).unwrap_err().code()
    }

    fn join(&mut self, id: u64, topics: &[TopicShape]) {
        self.run(id, joining(topics)).unwrap();
    }

    fn leave(&mut self, id: u64) {
        self.run(id, Action::Leave(LeaveAction {})).unwrap();
    }

    fn attach(&mut self, id: u64, partitions: &[u32]) {
        let attach =
            AttachAction { topic: Some(topic("t", 1, 2)), partitions: partitions.to_vec() };
        self.run(id, Action::Attach(attach)).unwrap();
    }

    fn follow(&mut self, topics: &[TopicShape], deleted: &[u64]) {
        let (topics, deleted_topics) = (topics.to_vec(), deleted.to_vec());
        let follow = FollowAction { topics, deleted_topics, deleted_streams: Vec::new() };
        self.run(0, Action::Follow(follow)).unwrap();
    }

    fn commit(
        &mut self,
        held: Held,
        sequence: u64,
        position: Option<u64>,
        release: bool,
    ) -> Refused {
        let Held { partition: (topic_id, partition), epoch, .. } = held;
        let partitions = vec![PartitionCommit { topic_id, partition, epoch, position, release }];
        let commit = CommitAction { sequence, partitions, transaction: None };
        self.run(held.member, Action::Commit(commit)).unwrap()
    }

    fn is_fenced(&mut self, held: Held, sequence: u64, position: u64) -> bool {
        self.commit(held, sequence, Some(position), false).fenced == [0]
    }

    fn group(&self) -> Option<Group> {
        self.machine.state.borrow().group(&self.key).cloned()
    }

    fn position(&self, partition: Partition) -> Option<u64> {
        Some(self.group()?.position(partition)?.offset)
    }

    fn held_by(&self, member: u64) -> Vec<Held> {
        let topics = self.group().into_iter().flat_map(|group| group.assignment(member).topics);
        let held = topics.flat_map(|topic| {
            topic.partitions.into_iter().map(move |each| Held {
                partition: (topic.topic_id, each.partition),
                member,
                epoch: each.epoch,
                revoked: each.revoked,
            })
        });
        held.collect()
    }

    fn members(&self) -> Vec<u64> {
        self.group().iter().flat_map(Group::members).map(|member| member.id).collect()
    }

    fn held(&self) -> Vec<Held> {
        self.members().into_iter().flat_map(|member| self.held_by(member)).collect()
    }

    /// Releases all that is revoked, which must cause no further revocation.
    fn settle(&mut self) {
        for held in self.held().into_iter().filter(|held| held.revoked) {
            self.commit(held, 1, None, true);
        }
        assert!(self.held().iter().all(|held| !held.revoked));
    }
}

#[test]
fn an_heir_gets_a_partition_only_after_its_owners_last_commit() {
    let (mut log, topics) = (Log::new(false), [topic("t", 1, 2)]);
    log.join(1, &topics);
    log.join(2, &topics);
    let [kept, revoked] = log.held_by(1)[..] else { panic!("the first member has both") };
    assert!(!kept.revoked && revoked.revoked && log.held_by(2).is_empty());

    for _attempt in 0..2 {
        assert_eq!(log.commit(revoked, 1, Some(7), true), Refused::default());
    }
    assert_eq!(log.group().unwrap().assignment(2).topics[0].partitions[0].position, Some(7));
    assert!(log.is_fenced(revoked, 2, 9) && !log.is_fenced(kept, 2, 9));

    // The partition comes back, but not the ownership that the late commit belongs to.
    log.leave(2);
    assert_eq!(log.held_by(1).len(), 2);
    assert!(log.is_fenced(revoked, 3, 9));
    assert_eq!(log.position(revoked.partition), Some(7));
}

#[test]
fn a_newcomer_is_assigned_after_all_died_halfway_through_a_rebalance() {
    let (mut log, topics) = (Log::new(false), [topic("t", 1, 12)]);
    (1..=4).for_each(|member| log.join(member, &topics));
    assert!(log.held_by(4).is_empty());
    (1..=3).for_each(|member| log.leave(member));
    assert_eq!(log.held_by(4).iter().filter(|held| !held.revoked).count(), 12);
}

#[test]
fn a_late_join_brings_no_member_back() {
    let (mut log, topics) = (Log::new(false), [topic("t", 1, 1)]);
    log.join(1, &topics);
    let held = log.held();
    log.join(1, &topics);
    assert_eq!(log.held(), held);
    for member in [1, 2] {
        log.leave(member);
        assert_eq!(log.refusal(member, joining(&topics)), ErrorCode::UnknownMember);
    }
}

#[test]
fn a_late_seek_or_deletion_spares_what_was_committed_since() {
    let (mut log, t) = (Log::new(false), topic("t", 1, 1));
    log.run(1, seeking(t.clone(), 3)).unwrap();
    log.run(2, Action::Delete(DeleteAction {})).unwrap();
    log.join(1, std::slice::from_ref(&t));
    assert!(!log.is_fenced(log.held()[0], 1, 8));
    assert_eq!(log.refusal(3, Action::Delete(DeleteAction {})), ErrorCode::GroupInUse);
    assert_eq!(log.refusal(4, seeking(t.clone(), 0)), ErrorCode::GroupInUse);
    log.leave(1);

    log.run(1, seeking(t.clone(), 3)).unwrap();
    log.run(2, Action::Delete(DeleteAction {})).unwrap();
    assert_eq!(log.refusal(4, seeking(t, 0)), ErrorCode::GroupInUse);
    assert_eq!(log.position((1, 0)), Some(8));
}

#[test]
fn a_lone_reader_is_fenced_by_its_successor_and_by_a_seek() {
    let mut log = Log::new(true);
    log.attach(1, &[0, 1]);
    let first = log.held_by(1);
    log.attach(2, &[0]);
    log.attach(1, &[0, 1]);
    let second = log.held_by(2)[0];
    assert!(log.is_fenced(first[0], 1, 5) && !log.is_fenced(first[1], 1, 5));
    assert!(!log.is_fenced(second, 1, 6));

    log.run(3, seeking(topic("t", 1, 2), 2)).unwrap();
    assert!(log.is_fenced(second, 1, 6));
    assert_eq!([log.position((1, 0)), log.position((1, 1))], [Some(2), Some(5)]);
    assert_eq!(log.group().unwrap().unused_since(), None);
}

#[test]
fn a_topic_that_is_made_again_shows_no_old_position() {
    let mut log = Log::new(false);
    log.join(1, &[topic("t", 1, 1)]);
    let old = log.held()[0];
    assert!(!log.is_fenced(old, 1, 5));
    log.follow(&[], &[1]);
    assert!(log.held().is_empty() && log.is_fenced(old, 1, 5));

    log.follow(&[topic("t", 9, 2)], &[]);
    // This member asked a node that was behind.
    log.join(2, &[topic("t", 1, 1)]);
    log.settle();
    assert_eq!(log.held().iter().map(|held| held.partition).collect::<Vec<_>>(), [(9, 0), (9, 1)]);
    assert!(log.group().unwrap().positions.is_empty());

    let follow = FollowAction { deleted_streams: vec![0], ..FollowAction::default() };
    log.run(0, Action::Follow(follow)).unwrap();
    assert!(log.group().is_none());
}

#[test]
fn a_group_that_was_used_again_does_not_expire() {
    let (mut log, topics) = (Log::new(false), [topic("t", 1, 1)]);
    let expiry = |log: &Log| Action::Expire(ExpireAction { used_at: log.group().unwrap().used_at });
    log.join(1, &topics);
    log.run(0, expiry(&log)).unwrap();
    log.leave(1);
    let late = expiry(&log);
    log.join(2, &topics);
    log.leave(2);
    log.run(0, late).unwrap();
    assert!(log.group().is_some());
    log.run(0, expiry(&log)).unwrap();
    assert!(log.group().is_none());
}

#[test]
fn a_gap_in_the_log_removes_every_member_and_lets_no_group_expire() {
    let mut log = Log::new(false);
    log.join(1, &[topic("t", 1, 1)]);
    let before = log.held()[0];
    log.append(EntryKind::Gap, Vec::new()).unwrap();
    assert_eq!(log.group().unwrap().unused_since(), Some((2, i64::MAX)));
    log.join(2, &[topic("t", 1, 1)]);
    assert!(log.is_fenced(before, 1, 1) && !log.is_fenced(log.held()[0], 1, 1));
}

#[test]
fn limits_refuse_newcomers_and_change_nothing() {
    let (mut log, topics) = (Log::new(false), [topic("t", 1, 1)]);
    let large = [topic("a", 2, 10_000), topic("b", 3, 10_000), topic("c", 4, 1)];
    assert_eq!(log.refusal(u64::MAX, joining(&large)), ErrorCode::LimitExceeded);
    assert!(log.group().is_none());

    log.join(1, &topics);
    let (key, mut stored) = (log.key.clone(), log.group().unwrap().to_stored(&log.key));
    let members = (1..=MAX_GROUP_MEMBERS as u64)
        .map(|id| stamplog_proto::peer::StoredMember { id, ..stored.members[0].clone() });
    stored.members = members.collect();
    log.machine.state.send_modify(|state| {
        let other = |n: usize| (Key { name: n.to_string(), ..key.clone() }, Group::new(false));
        state.groups.extend((1..MAX_GROUPS).map(other).chain(Group::from_stored(stored)));
        state.recount();
    });
    assert_eq!(log.refusal(5000, joining(&topics)), ErrorCode::LimitExceeded);
    log.leave(1);
    log.join(5001, &topics);
    log.key.name = "another".into();
    assert_eq!(log.refusal(1, joining(&topics)), ErrorCode::LimitExceeded);
}

#[test]
fn what_a_later_release_wrote_is_not_guessed_at() {
    let action = Some(Action::Leave(LeaveAction {}));
    let command = GroupCommand { format: GROUP_COMMAND_FORMAT + 1, action, ..Default::default() };
    let why = Log::new(false).append(EntryKind::Data, command.encode_to_vec()).unwrap_err();
    assert!(why.contains("upgrade this node"), "{why}");
    assert!(Coordinator::restore(&[8, 2]).is_err_and(|why| why.contains("upgrade this node")));
}
