//! Stories of a group's checkpoints.

use std::collections::BTreeMap;

use stamplog_proto::peer::checkpoint_action::Step;
use stamplog_proto::peer::{BeginCheckpoint, CheckpointAction, ConfirmCheckpoint};

use super::staging::position_of;
use super::*;

pub(super) type Cut = BTreeMap<Partition, u64>;

impl Log {
    pub(super) fn checkpoint(&mut self, id: u64, step: Step) -> Result<(), ErrorCode> {
        let action = Action::Checkpoint(CheckpointAction { step: Some(step) });
        self.run(id, action).map(drop).map_err(|error| error.code())
    }

    pub(super) fn begin(&mut self, request: u64, name: &str) -> Result<(), ErrorCode> {
        self.checkpoint(
            request,
            Step::Begin(BeginCheckpoint { name: name.into(), timeout_ms: 900 }),
        )
    }

    pub(super) fn confirm(&mut self, member: u64, id: u64, positions: &[(Held, u64)]) {
        let positions = positions.iter().map(position_of).collect();
        self.checkpoint(member, Step::Confirm(ConfirmCheckpoint { id, positions })).unwrap();
    }

    pub(super) fn go_back(&mut self, request: u64, name: &str) -> Result<(), ErrorCode> {
        self.checkpoint(request, Step::Restore(name.into()))
    }

    /// The id of the checkpoint that a member is asked to confirm.
    pub(super) fn marker(&self, member: u64) -> Option<u64> {
        Some(self.group()?.assignment(member).checkpoint?.id)
    }

    /// That of a checkpoint that has been taken.
    pub(super) fn cut(&self, name: &str) -> Option<Cut> {
        let report = report_checkpoint(self.group()?.checkpoint(name).ok()?, true);
        Some(report.positions.iter().map(|it| ((it.topic_id, it.partition), it.position)).collect())
    }

    fn why_failed(&self, request: u64) -> String {
        let error = self.group().unwrap().checkpoint_for(request).unwrap_err();
        assert_eq!(error.code(), ErrorCode::CheckpointFailed);
        error.message
    }

    /// A group whose members 1 and 2 own a partition each.
    fn with_two_owners() -> (Self, Held, Held) {
        let mut log = Log::new(false);
        (1..=2).for_each(|member| log.join(member, &[topic("t", 1, 2)]));
        log.settle();
        let [first, second] = log.held()[..] else { panic!("there are two partitions") };
        (log, first, second)
    }
}

#[test]
fn the_cut_is_where_the_members_confirm_whatever_they_commit() {
    let (mut log, first, second) = Log::with_two_owners();
    log.commit(first, 1, Some(3), false);
    let before = log.group().unwrap().assignment(1).version;
    log.begin(10, "c").unwrap();
    assert!(log.group().unwrap().assignment(1).version > before);

    let id = log.marker(1).unwrap();
    log.confirm(1, id, &[(first, 5)]);
    log.commit(first, 2, Some(9), false);
    log.confirm(1, id, &[(first, 9)]);
    log.reload();
    assert_eq!((log.marker(1), log.marker(2), log.cut("c")), (None, Some(id), None));
    assert_eq!(log.begin(11, "d"), Err(ErrorCode::GroupInUse));

    log.confirm(2, id, &[(second, 6)]);
    assert_eq!(log.cut("c"), Some(Cut::from([(first.partition, 5), (second.partition, 6)])));
    assert_eq!([log.position(first.partition), log.position(second.partition)], [Some(9), None]);
}

#[test]
fn a_member_that_leaves_before_confirming_fails_the_checkpoint_and_not_the_group() {
    let (mut log, first, _) = Log::with_two_owners();
    log.begin(10, "c").unwrap();
    let failed = log.marker(1).unwrap();
    log.leave(2);
    assert!(log.why_failed(10).contains(&format!("member {} has left", member_id(2))));
    assert!(log.held_by(1).len() == 2 && !log.is_fenced(first, 1, 4));
    log.begin(10, "c").unwrap();
    assert_eq!(log.marker(1), None, "a repeated request begins nothing");

    // The name is free, and what was meant for the failed one does not touch the next.
    log.begin(11, "c").unwrap();
    log.confirm(1, failed, &[(first, 2)]);
    log.checkpoint(0, Step::TimeOut(failed)).unwrap();
    log.confirm(1, log.marker(1).unwrap(), &[(first, 5)]);
    assert_eq!(log.cut("c"), Some(Cut::from([(first.partition, 5)])));
}

#[test]
fn a_member_that_leaves_after_confirming_fails_nothing() {
    let (mut log, first, second) = Log::with_two_owners();
    log.begin(10, "c").unwrap();
    let id = log.marker(1).unwrap();
    log.confirm(1, id, &[(first, 5)]);
    log.leave(1);
    log.confirm(2, id, &[(second, 6)]);
    assert_eq!(log.cut("c"), Some(Cut::from([(first.partition, 5), (second.partition, 6)])));
}

#[test]
fn a_timeout_names_the_silent_member_and_withdraws_its_marker() {
    let (mut log, first, second) = Log::with_two_owners();
    log.begin(10, "c").unwrap();
    let id = log.marker(1).unwrap();
    log.confirm(1, id, &[(first, 5)]);
    let before = log.group().unwrap().assignment(2).version;
    log.checkpoint(0, Step::TimeOut(id)).unwrap();
    assert!(log.why_failed(10).contains(&format!("{} did not answer within 900", member_id(2))));
    assert!(log.marker(2).is_none() && log.group().unwrap().assignment(2).version > before);

    log.confirm(2, id, &[(second, 6)]);
    assert_eq!((log.cut("c"), log.held()), (None, vec![first, second]));
}

#[test]
fn a_partition_that_changes_hands_is_cut_where_its_last_owner_stopped() {
    let (mut log, topics) = (Log::new(false), [topic("t", 1, 2)]);
    log.join(1, &topics);
    log.join(2, &topics);
    let [kept, revoked] = log.held_by(1)[..] else { panic!("the first member has both") };
    log.begin(10, "c").unwrap();
    let id = log.marker(1).unwrap();
    log.confirm(2, id, &[]);
    log.commit(revoked, 1, Some(4), true);
    assert!(!log.is_fenced(log.held_by(2)[0], 1, 8));

    log.confirm(1, id, &[(kept, 2)]);
    assert_eq!(log.cut("c"), Some(Cut::from([(kept.partition, 2), (revoked.partition, 4)])));
}

#[test]
fn a_checkpoint_waits_for_a_transaction_that_may_move_its_cut() {
    for (commits, position) in [(true, 8), (false, 3)] {
        let (mut log, held) = Log::with_one_owner();
        log.commit(held, 1, Some(3), false);
        log.prepare(1, 2, &[(held, 8)]).unwrap();
        log.leave(1);
        log.begin(10, "c").unwrap();
        assert_eq!(log.cut("c"), None);

        log.conclude(1, commits);
        assert_eq!(log.cut("c"), Some(Cut::from([(held.partition, position)])));
    }
}

#[test]
fn a_checkpoint_does_not_begin_while_a_partition_is_kept_from_its_heir() {
    let (mut log, held) = Log::with_one_owner();
    log.prepare(1, 1, &[(held, 8)]).unwrap();
    log.leave(1);
    log.join(2, &[topic("t", 1, 1)]);
    assert_eq!(log.begin(10, "c"), Err(ErrorCode::TransactionEnding));

    log.conclude(1, true);
    log.begin(10, "c").unwrap();
    assert!(log.marker(2).is_some());
}

#[test]
fn a_restore_replaces_all_positions_once_and_only_without_members() {
    let (mut log, topics) = (Log::new(false), [topic("t", 1, 2)]);
    assert_eq!(log.begin(9, "c"), Err(ErrorCode::UnknownGroup));
    log.run(1, seeking(topics[0].clone(), 3)).unwrap();
    log.begin(10, "c").unwrap();
    assert_eq!(log.begin(11, "c"), Err(ErrorCode::CheckpointExists));
    log.join(1, &topics);
    log.held().into_iter().for_each(|held| _ = log.commit(held, 1, Some(8), false));
    assert_eq!(log.go_back(12, "c"), Err(ErrorCode::GroupInUse));

    log.leave(1);
    log.go_back(13, "c").unwrap();
    assert_eq!([log.position((1, 0)), log.position((1, 1))], [Some(3), None]);
    log.run(2, seeking(topics[0].clone(), 5)).unwrap();
    log.go_back(13, "c").unwrap();
    assert_eq!(log.position((1, 0)), Some(5), "a late copy undoes nothing");
}

#[test]
fn a_restore_fences_a_lone_reader() {
    let mut log = Log::new(true);
    log.attach(1, &[0]);
    let held = log.held_by(1)[0];
    log.commit(held, 1, Some(5), false);
    log.begin(10, "c").unwrap();
    log.commit(held, 2, Some(9), false);

    log.go_back(11, "c").unwrap();
    assert!(log.is_fenced(held, 3, 12));
    assert_eq!(log.position(held.partition), Some(5));
}

#[test]
fn a_restore_puts_no_position_into_a_topic_that_was_made_again() {
    let mut log = Log::new(false);
    log.run(1, seeking(topic("t", 1, 1), 3)).unwrap();
    log.begin(10, "c").unwrap();
    log.run(2, seeking(topic("t", 9, 1), 5)).unwrap();
    log.go_back(11, "c").unwrap();
    assert!(!log.group().unwrap().has_positions());
}

#[test]
fn a_group_does_not_expire_until_its_checkpoints_are_deleted() {
    let mut log = Log::new(false);
    log.run(1, seeking(topic("t", 1, 1), 3)).unwrap();
    log.begin(10, "c").unwrap();
    assert_eq!(log.group().unwrap().unused_since(), None);

    log.checkpoint(11, Step::Delete("c".into())).unwrap();
    assert_eq!(log.go_back(12, "c"), Err(ErrorCode::UnknownCheckpoint));
    assert!(log.group().unwrap().unused_since().is_some());
    assert_eq!(log.machine.state.borrow().bytes, 0);
}

#[test]
fn a_restore_and_a_deletion_may_have_the_request_id_of_their_checkpoint() {
    let mut log = Log::new(false);
    log.run(1, seeking(topic("t", 1, 1), 3)).unwrap();
    log.begin(7, "c").unwrap();
    log.run(2, seeking(topic("t", 1, 1), 5)).unwrap();
    log.go_back(7, "c").unwrap();
    assert_eq!(log.position((1, 0)), Some(3));
    log.checkpoint(7, Step::Delete("c".into())).unwrap();
    assert_eq!(log.cut("c"), None);
}
