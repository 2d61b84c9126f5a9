//! Stories of Kafka's group protocol.

use std::time::Duration;

use stamplog_proto::peer::KafkaPhase::{self, Joining, Stable, Syncing};
use stamplog_proto::peer::kafka_action::Request;
use stamplog_proto::peer::{
    KafkaAction, KafkaAssignment, KafkaCaller, KafkaCommit, KafkaDeleteOffsets, KafkaJoin,
    KafkaLeave, KafkaMember, KafkaOffset, KafkaProtocol, KafkaSync, KafkaTopicOffsets,
};

use super::staging::reference;
use super::*;

/// A consumer of `t`. An id such as `a/1` is that of the static member `a`.
pub(super) fn member(id: &str, protocols: &[&str]) -> KafkaMember {
    let metadata = consumer_protocol::write_subscription(&["t"]);
    let protocol = |name: &&str| KafkaProtocol { name: (*name).into(), metadata: metadata.clone() };
    KafkaMember {
        member_id: id.into(),
        instance_id: caller(id, 0).instance_id,
        session_timeout_ms: 5000,
        rebalance_timeout_ms: 8000,
        protocols: protocols.iter().map(protocol).collect(),
        ..KafkaMember::default()
    }
}

pub(super) fn caller(id: &str, generation: i32) -> KafkaCaller {
    let instance_id = id.split_once('/').map(|(instance, _)| instance.into());
    KafkaCaller { member_id: id.into(), instance_id, generation }
}

fn offsets(topic: TopicShape, offset: u64, metadata: &str) -> Vec<KafkaTopicOffsets> {
    let (offset, leader_epoch, metadata) = (Some(offset), Some(3), metadata.into());
    let partitions = vec![KafkaOffset { partition: 0, offset, leader_epoch, metadata }];
    vec![KafkaTopicOffsets { topic: Some(topic), partitions }]
}

fn failure(verdict: Result<Denied, Denial>) -> ErrorCode {
    let Err(Denial::Failed(error)) = verdict else { panic!("{verdict:?}") };
    error.code()
}

impl Log {
    pub(super) fn kafka(&mut self, request: Request) -> Result<Denied, Denial> {
        let action = Some(Action::Kafka(KafkaAction { request: Some(request) }));
        let key = Some(self.key.to_wire());
        let command = GroupCommand { format: GROUP_COMMAND_FORMAT, key, id: 0, action };
        self.append(EntryKind::Data, command.encode_to_vec()).unwrap();
        self.machine.state.borrow().kafka_verdict(OpNumber(self.op)).unwrap().clone()
    }

    pub(super) fn offer(&mut self, member: KafkaMember, is_new: bool) -> Result<Denied, Denial> {
        let (member, protocol_type) = (Some(member), "consumer".into());
        self.kafka(Request::Join(KafkaJoin { member, protocol_type, is_new }))
    }

    fn enter(&mut self, id: &str) {
        self.offer(member(id, &["range"]), true).unwrap();
    }

    fn rejoin(&mut self, id: &str) {
        self.offer(member(id, &["range"]), false).unwrap();
    }

    pub(super) fn depart(&mut self, id: &str) -> Denied {
        self.kafka(Request::Leave(KafkaLeave { members: vec![caller(id, 0)] })).unwrap()
    }

    /// Assigns each member its own id.
    pub(super) fn sync(&mut self, id: &str, generation: i32) -> Result<Denied, Denial> {
        let each =
            |member_id: String| KafkaAssignment { assignment: member_id.clone().into(), member_id };
        let assignments = self.ids().into_iter().map(each).collect();
        self.kafka(Request::Sync(KafkaSync { caller: Some(caller(id, generation)), assignments }))
    }

    pub(super) fn store(&mut self, id: &str, generation: i32, offset: u64) -> Result<(), Denial> {
        let (caller, topics) =
            (Some(caller(id, generation)), offsets(topic("t", 1, 2), offset, "m"));
        self.kafka(Request::Commit(KafkaCommit { caller, topics, transaction: None })).map(drop)
    }

    pub(super) fn classic(&self) -> Option<Classic> {
        self.group()?.classic().cloned()
    }

    pub(super) fn ids(&self) -> Vec<String> {
        self.classic().into_iter().flat_map(|classic| classic.members.into_keys()).collect()
    }

    fn stage(&self) -> (KafkaPhase, i32) {
        (self.classic().unwrap().phase, self.group().unwrap().generation)
    }

    fn time_out(&mut self) {
        self.kafka(Request::EndJoining(self.classic().unwrap().phase_at)).unwrap();
    }

    /// A stable group in its second generation, which the first of the members leads.
    fn stable(ids: &[&str]) -> Self {
        let mut log = Log::new(false);
        ids.iter().for_each(|id| log.enter(id));
        log.rejoin(ids[0]);
        log.sync(ids[0], 2).unwrap();
        assert_eq!(log.stage(), (Stable, 2));
        log
    }
}

#[test]
fn commits_pass_while_members_join_and_not_until_they_are_assigned() {
    let mut log = Log::stable(&["a", "b"]);
    log.enter("c");
    assert_eq!((log.stage(), log.store("b", 2, 5)), ((Joining, 2), Ok(())));
    assert_eq!(log.sync("a", 2), Err(Denial::Rebalancing));
    ["b", "a"].iter().for_each(|id| log.rejoin(id));
    assert_eq!((log.stage(), &*log.classic().unwrap().leader), ((Syncing, 3), "a"));
    assert_eq!(log.store("b", 2, 6), Err(Denial::IllegalGeneration));
    assert_eq!(log.store("b", 3, 6), Err(Denial::Rebalancing));

    log.sync("b", 3).unwrap();
    assert_eq!(log.stage(), (Syncing, 3), "only the leader assigns");
    log.sync("a", 3).unwrap();
    assert_eq!(log.store("", -1, 7), Err(Denial::UnknownMember));
    assert_eq!(log.store("d", 3, 7), Err(Denial::UnknownMember));
    let stored = log.group().unwrap().position((1, 0)).cloned().unwrap();
    assert_eq!((stored.offset, stored.leader_epoch, &*stored.metadata), (5, Some(3), "m"));
}

#[test]
fn only_a_leader_or_news_make_a_member_that_joins_again_cause_a_rebalance() {
    let mut log = Log::stable(&["a", "b"]);
    log.rejoin("b");
    assert_eq!(log.stage(), (Stable, 2));
    log.rejoin("a");
    log.rejoin("b");
    // Both have missed their answers.
    ["a", "b"].iter().for_each(|id| log.rejoin(id));
    assert_eq!(log.stage(), (Syncing, 3));
    log.sync("a", 3).unwrap();
    log.offer(member("b", &["sticky", "range"]), false).unwrap();
    assert_eq!(log.stage(), (Joining, 3));
    assert_eq!(log.offer(member("c", &["range"]), false), Err(Denial::UnknownMember));
}

#[test]
fn the_protocol_is_the_favourite_of_most_among_those_that_all_support() {
    let mut log = Log::new(false);
    assert_eq!(log.offer(member("a", &[]), true), Err(Denial::InconsistentProtocol));
    assert!(log.group().is_none());
    let first = member("a", &["x", "y", "z"]);
    for each in [first.clone(), member("b", &["w", "z", "y"]), member("c", &["x", "z", "y"])] {
        log.offer(each, true).unwrap();
    }
    log.offer(first, false).unwrap();
    assert_eq!(log.classic().unwrap().protocol, "z");

    assert_eq!(log.offer(member("d", &["x", "w"]), true), Err(Denial::InconsistentProtocol));
    let (member, protocol_type) = (Some(member("d", &["z"])), "connect".into());
    let join = Request::Join(KafkaJoin { member, protocol_type, is_new: true });
    assert_eq!(log.kafka(join), Err(Denial::InconsistentProtocol));
    assert_eq!(log.stage(), (Syncing, 2));
}

#[test]
fn a_static_members_successor_inherits_its_place_and_fences_it() {
    let mut log = Log::stable(&["a/1", "b/1"]);
    log.enter("a/2");
    let classic = log.classic().unwrap();
    assert_eq!((log.stage(), &*classic.leader), ((Stable, 2), "a/2"));
    assert_eq!(classic.member("a/2", Some("a")).unwrap().assignment, "a/1");
    assert_eq!(log.store("a/1", 2, 1), Err(Denial::FencedInstance));
    assert_eq!(log.offer(member("a/1", &["range"]), false), Err(Denial::FencedInstance));
    assert_eq!(log.depart("a/1"), [(0, Denial::FencedInstance)]);
    assert_eq!(log.store("a/2", 2, 1), Ok(()));

    // The leader is assigning to the old id.
    ["a/2", "b/1"].iter().for_each(|id| log.rejoin(id));
    log.enter("b/2");
    assert_eq!(log.stage(), (Joining, 3));

    let by_instance = KafkaCaller { member_id: String::new(), ..caller("a/", 0) };
    assert_eq!(log.kafka(Request::Leave(KafkaLeave { members: vec![by_instance] })), Ok(vec![]));
    assert_eq!((log.ids(), log.stage()), (vec!["b/2".into()], (Syncing, 4)));
}

#[test]
fn when_the_time_to_join_is_up_only_static_absentees_stay() {
    let mut log = Log::stable(&["a/1", "b", "c"]);
    assert_eq!(log.depart("c"), []);
    let first = log.classic().unwrap().phase_at;
    log.time_out();
    assert_eq!((log.ids(), log.stage()), (vec!["a/1".into()], (Joining, 2)), "nobody could lead");

    log.enter("d");
    log.kafka(Request::EndJoining(first)).unwrap();
    assert_eq!(log.stage(), (Joining, 2), "that verdict was on an earlier wait");
    log.time_out();
    assert_eq!((log.ids().len(), log.stage()), (2, (Syncing, 3)));
    assert_eq!(log.classic().unwrap().leader, "d");
}

#[test]
fn no_generation_returns_after_a_deletion_or_a_gap() {
    let mut log = Log::stable(&["a", "b"]);
    assert_eq!(log.refusal(1, Action::Delete(DeleteAction {})), ErrorCode::GroupInUse);
    ["a", "b"].iter().for_each(|id| _ = log.depart(id));
    log.run(2, Action::Delete(DeleteAction {})).unwrap();
    assert_eq!(log.store("a", 2, 1), Err(Denial::IllegalGeneration));
    log.enter("c");
    assert_eq!(log.stage(), (Syncing, 4));

    log.append(EntryKind::Gap, Vec::new()).unwrap();
    assert_eq!(log.store("c", 4, 1), Err(Denial::UnknownMember));
    // The second group may have been made in the lost entries.
    for name in ["g", "other"] {
        log.key.name = name.into();
        log.enter("d");
        assert!(log.stage().1 > 1_000_000);
    }
}

#[test]
fn a_group_changes_its_protocol_only_while_it_is_empty() {
    let (mut log, topics) = (Log::stable(&["a", "b"]), [topic("t", 1, 2)]);
    log.store("a", 2, 5).unwrap();
    assert_eq!(log.refusal(1, joining(&topics)), ErrorCode::GroupInUse);
    assert_eq!(log.refusal(1, seeking(topic("t", 1, 2), 0)), ErrorCode::GroupInUse);
    ["a", "b"].iter().for_each(|id| _ = log.depart(id));

    log.join(2, &topics);
    assert_eq!(log.group().unwrap().assignment(2).topics[0].partitions[0].position, Some(5));
    assert_eq!(log.offer(member("c", &["range"]), true), Err(Denial::InconsistentProtocol));
    assert_eq!(log.store("", -1, 9), Err(Denial::UnknownMember));
    let held = log.held()[0];
    assert!(!log.is_fenced(held, 1, 6));
    log.leave(2);

    log.enter("c");
    assert!(log.is_fenced(held, 2, 7));
    let stored = log.group().unwrap().position((1, 0)).cloned().unwrap();
    assert_eq!((stored.offset, stored.leader_epoch, &*stored.metadata), (6, None, ""));
    assert_eq!(log.stage(), (Syncing, 4));
}

#[test]
fn a_commit_without_membership_makes_a_group_and_counts_as_use() {
    let mut log = Log::new(false);
    log.store("", -1, 1).unwrap();
    assert_eq!(log.group().unwrap().protocol_type(), Some(""));
    let late = Action::Expire(ExpireAction { used_at: log.group().unwrap().used_at });
    log.store("", -1, 2).unwrap();
    log.run(0, late).unwrap();
    assert_eq!(log.position((1, 0)), Some(2));
    log.follow(&[], &[1]);
    assert!(!log.group().unwrap().has_positions());
    assert_eq!(log.machine.state.borrow().bytes, 0);
}

#[test]
fn a_transaction_stages_only_for_the_current_generation_and_yields_to_a_later_commit() {
    let staging = |generation, serial, offset| {
        Request::Commit(KafkaCommit {
            caller: Some(caller("a", generation)),
            topics: offsets(topic("t", 1, 2), offset, "m"),
            transaction: Some(reference(serial)),
        })
    };
    let mut log = Log::stable(&["a", "b"]);
    assert_eq!(log.kafka(staging(1, 1, 4)), Err(Denial::IllegalGeneration));
    log.kafka(staging(2, 1, 5)).unwrap();
    assert_eq!(log.position((1, 0)), None);
    log.conclude(1, true);
    assert_eq!(log.position((1, 0)), Some(5));
    assert_eq!(failure(log.kafka(staging(2, 1, 6))), ErrorCode::InvalidTransactionState);

    log.kafka(staging(2, 2, 7)).unwrap();
    log.store("a", 2, 6).unwrap();
    log.conclude(2, true);
    assert_eq!(log.position((1, 0)), Some(6));
}

#[test]
fn positions_are_deleted_only_where_no_member_reads() {
    let both = || [offsets(topic("t", 1, 2), 4, ""), offsets(topic("u", 2, 1), 4, "")].concat();
    let delete = || Request::DeleteOffsets(KafkaDeleteOffsets { topics: both() });
    assert_eq!(failure(Log::new(false).kafka(delete())), ErrorCode::UnknownGroup);

    let mut log = Log::stable(&["a", "b"]);
    let commit = KafkaCommit { caller: Some(caller("a", 2)), topics: both(), transaction: None };
    log.kafka(Request::Commit(commit)).unwrap();
    assert_eq!(log.kafka(delete()), Ok(vec![(0, Denial::Subscribed)]));
    assert_eq!([log.position((1, 0)), log.position((2, 0))], [Some(4), None]);
    assert_eq!(log.group().unwrap().topics().count(), 1);

    let mut unreadable = member("c", &["range"]);
    unreadable.protocols[0].metadata = "?".into();
    log.offer(unreadable, true).unwrap();
    assert_eq!(failure(log.kafka(delete())), ErrorCode::GroupInUse);
}

#[test]
fn a_deletion_of_positions_spares_the_topics_of_stamplogs_own_members() {
    let mut log = Log::new(false);
    log.join(1, &[topic("t", 1, 2)]);
    let topics = [offsets(topic("u", 2, 1), 0, ""), offsets(topic("t", 1, 2), 0, "")].concat();
    let delete = Request::DeleteOffsets(KafkaDeleteOffsets { topics });
    assert_eq!(log.kafka(delete), Ok(vec![(1, Denial::Subscribed)]));
}

#[test]
fn a_deletion_of_positions_reads_a_bounded_number_of_names() {
    let topics = offsets(topic("t", 1, 2), 0, "");
    let delete = Request::DeleteOffsets(KafkaDeleteOffsets { topics });
    let subscription = consumer_protocol::write_subscription(&vec!["u"; 10_000]);
    let mut log = Log::new(false);
    for id in 0..100 {
        let mut member = member(&id.to_string(), &["range"]);
        member.protocols[0].metadata = subscription.clone();
        log.offer(member, true).unwrap();
    }
    assert_eq!(log.kafka(delete.clone()), Ok(vec![]));
    log.enter("one more");
    assert_eq!(failure(log.kafka(delete)), ErrorCode::GroupInUse);
}

#[test]
fn a_group_without_positions_expires_after_ten_minutes_and_another_after_its_retention() {
    let expiry = |log: &Log, minutes: i64| {
        let group = log.group().unwrap();
        group.expiry(group.used_ms + minutes * 60_000, Duration::from_secs(3600))
    };
    for (commits, minutes) in [(false, 10), (true, 60)] {
        let mut log = Log::stable(&["a", "b"]);
        if commits {
            log.store("a", 2, 1).unwrap();
        }
        assert_eq!(expiry(&log, 1000), None, "it has members");
        ["a", "b"].iter().for_each(|id| _ = log.depart(id));
        assert_eq!(expiry(&log, minutes - 1), None);
        let used_at = expiry(&log, minutes).unwrap();
        log.run(0, Action::Expire(ExpireAction { used_at })).unwrap();
        assert!(log.group().is_none());
    }
}

#[test]
fn what_members_store_is_bounded() {
    let large = |id: usize, bytes: usize| {
        let mut member = member(&id.to_string(), &["range"]);
        member.protocols[0].metadata = vec![0; bytes].into();
        member
    };
    let mut log = Log::new(false);
    assert_eq!(failure(log.offer(large(0, (1 << 20) + 1), true)), ErrorCode::LimitExceeded);
    assert_eq!(failure(log.offer(member("a/1", &["\n"]), true)), ErrorCode::InvalidArgument);
    (0..15).for_each(|id| _ = log.offer(large(id, 1 << 20), true).unwrap());
    assert_eq!(failure(log.offer(large(15, 1 << 20), true)), ErrorCode::LimitExceeded);

    // A full group can still rebalance, but not assign more than fits.
    log.offer(large(0, 1 << 20), false).unwrap();
    let assignment = KafkaAssignment { member_id: "0".into(), assignment: vec![0; 1 << 20].into() };
    let sync = KafkaSync { caller: Some(caller("0", 2)), assignments: vec![assignment] };
    assert_eq!(failure(log.kafka(Request::Sync(sync))), ErrorCode::LimitExceeded);
    assert_eq!(log.stage(), (Syncing, 2));
}

mod timers {
    use tokio::time::Instant;

    use super::*;
    use crate::broker::kafka_groups::Timers;

    /// A primary, which sweeps every 100 ms.
    struct Primary {
        timers: Timers,
        view: u64,
        now: Instant,
    }

    impl Primary {
        fn new() -> Self {
            Self { timers: Timers::default(), view: 1, now: Instant::now() }
        }

        /// Runs until something is due, and gives the milliseconds until then. The members that are
        /// `alive` send heartbeats.
        fn run(&mut self, log: &mut Log, alive: &[&str], most_ms: u32) -> Option<u32> {
            (0..=most_ms).step_by(100).find(|_| {
                self.now += Duration::from_millis(100);
                let classic = log.classic().unwrap();
                alive.iter().for_each(|id| self.timers.on_heartbeat(&classic.members[*id]));
                let state = log.machine.state.borrow();
                let due = self.timers.sweep(View(self.view), self.now, &state).pop();
                let due = due.map(|(_, request)| request);
                drop(state);
                due.map(|request| log.kafka(request).unwrap()).is_some()
            })
        }
    }

    #[test]
    fn neither_a_pause_nor_a_failover_counts_against_a_session() {
        let (mut log, mut primary) = (Log::stable(&["a", "b"]), Primary::new());
        assert_eq!(primary.run(&mut log, &["a"], 4000), None);
        primary.now += Duration::from_secs(60);
        assert_eq!(primary.run(&mut log, &["a"], 0), None);
        primary.view += 1;
        assert_eq!(primary.run(&mut log, &["a"], 60_000), Some(5000));
        assert_eq!(log.ids(), ["a"]);
    }

    #[test]
    fn a_member_that_waits_outlasts_its_session_and_one_that_does_not_join_is_dropped() {
        let (mut log, mut primary) = (Log::stable(&["a", "b"]), Primary::new());
        log.rejoin("a");
        assert_eq!(primary.run(&mut log, &["b"], 60_000), Some(8000));
        assert_eq!((log.ids(), log.stage()), (vec!["a".into()], (Syncing, 3)));
    }

    #[test]
    fn a_member_that_never_asks_for_its_assignment_is_dropped() {
        let (mut log, mut primary) = (Log::stable(&["a", "b", "c/1"]), Primary::new());
        assert_eq!(primary.run(&mut log, &["a", "b", "c/1"], 20_000), None);
        ["a", "b", "c/1"].iter().for_each(|id| log.rejoin(id));
        log.sync("a", 3).unwrap();
        log.enter("c/2");
        let classic = log.classic().unwrap();
        primary.timers.on_sync(&classic.members["a"], classic.phase_at);
        assert_eq!(primary.run(&mut log, &["a", "b", "c/2"], 60_000), Some(8000));
        assert_eq!(log.ids(), ["a", "c/2"]);
    }
}
