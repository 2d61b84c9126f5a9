//! Stories of positions that wait for their transaction.

use stamplog_proto::peer::{ProducerEpoch, TransactionEnd, TransactionRef};

use super::*;

const PRODUCER: ProducerEpoch = ProducerEpoch { id: 7, epoch: 0 };

pub(super) fn reference(serial: u64) -> TransactionRef {
    TransactionRef { producer_id: PRODUCER.id, serial }
}

pub(super) fn position_of(&(held, position): &(Held, u64)) -> PartitionCommit {
    let Held { partition: (topic_id, partition), epoch, .. } = held;
    PartitionCommit { topic_id, partition, epoch, position: Some(position), release: false }
}

impl Log {
    /// Stages one member's positions for the transaction with this serial.
    pub(super) fn prepare(
        &mut self,
        serial: u64,
        sequence: u64,
        positions: &[(Held, u64)],
    ) -> Result<(), ErrorCode> {
        let partitions = positions.iter().map(position_of).collect();
        let commit = CommitAction { sequence, partitions, transaction: Some(reference(serial)) };
        self.run(positions[0].0.member, Action::Commit(commit)).map(drop).map_err(|it| it.code())
    }

    pub(super) fn conclude(&mut self, serial: u64, commits: bool) {
        let end = TransactionEnd { producer: Some(PRODUCER), serial, commits };
        self.run(0, Action::Settle(end)).unwrap();
    }

    /// A group whose only member owns the only partition.
    pub(super) fn with_one_owner() -> (Self, Held) {
        let mut log = Log::new(false);
        log.join(1, &[topic("t", 1, 1)]);
        let held = log.held()[0];
        (log, held)
    }
}

#[test]
fn a_staged_position_is_stored_only_if_its_transaction_commits() {
    for (commits, position) in [(true, 8), (false, 3)] {
        let (mut log, held) = Log::with_one_owner();
        log.commit(held, 1, Some(3), false);
        log.prepare(1, 2, &[(held, 8)]).unwrap();
        log.conclude(2, true);
        log.reload();
        assert_eq!(log.position(held.partition), Some(3));

        log.conclude(1, commits);
        assert_eq!(log.position(held.partition), Some(position));
        assert_eq!(log.machine.state.borrow().bytes, 0);
    }
}

#[test]
fn one_partition_that_has_moved_on_keeps_all_from_being_staged() {
    let (mut log, topics) = (Log::new(false), [topic("t", 1, 2)]);
    log.join(1, &topics);
    log.join(2, &topics);
    let [kept, revoked] = log.held_by(1)[..] else { panic!("the first member has both") };
    log.settle();
    assert_eq!(log.prepare(1, 2, &[(kept, 5), (revoked, 5)]), Err(ErrorCode::Fenced));
    log.conclude(1, true);
    assert!(!log.group().unwrap().has_positions());
}

#[test]
fn an_heir_hears_of_its_partition_only_once_the_last_owners_transaction_has_ended() {
    for (commits, position) in [(true, Some(8)), (false, None)] {
        let (mut log, held) = Log::with_one_owner();
        log.prepare(1, 1, &[(held, 8)]).unwrap();
        log.leave(1);
        log.join(2, &[topic("t", 1, 1)]);
        let waiting = log.group().unwrap().assignment(2);
        assert!(waiting.topics.is_empty());
        // A new primary prepares again, and must come to the same verdict.
        log.prepare(1, 1, &[(held, 8)]).unwrap();

        let watcher = log.machine.watch();
        log.conclude(1, commits);
        let told = log.group().unwrap().assignment(2);
        assert!(told.version > waiting.version && watcher.has_changed().unwrap());
        assert_eq!(told.topics[0].partitions[0].position, position);
    }
}

#[test]
fn late_copies_of_a_transactions_requests_store_nothing() {
    let (mut log, held) = Log::with_one_owner();
    log.prepare(1, 1, &[(held, 3)]).unwrap();
    log.conclude(1, true);
    log.prepare(2, 2, &[(held, 8)]).unwrap();
    log.reload();

    assert_eq!(log.prepare(1, 1, &[(held, 3)]), Err(ErrorCode::InvalidTransactionState));
    log.conclude(1, true);
    assert_eq!(log.position(held.partition), Some(3));
    assert_eq!(log.group().unwrap().staging().collect::<Vec<_>>(), [reference(2)]);
}

#[test]
fn a_transaction_that_ends_late_does_not_undo_its_members_next_commit() {
    let (mut log, held) = Log::with_one_owner();
    log.prepare(1, 1, &[(held, 3)]).unwrap();
    log.commit(held, 2, Some(8), false);
    log.conclude(1, true);
    assert_eq!(log.position(held.partition), Some(8));
}

#[test]
fn a_group_with_staged_positions_is_neither_sought_nor_deleted_nor_left_to_expire() {
    let (mut log, held) = Log::with_one_owner();
    log.prepare(1, 1, &[(held, 8)]).unwrap();
    log.leave(1);
    assert_eq!(log.refusal(2, seeking(topic("t", 1, 1), 0)), ErrorCode::GroupInUse);
    assert_eq!(log.refusal(3, Action::Delete(DeleteAction {})), ErrorCode::GroupInUse);
    assert_eq!(log.group().unwrap().unused_since(), None);

    log.conclude(1, true);
    log.run(4, Action::Delete(DeleteAction {})).unwrap();
    log.conclude(1, true);
    assert!(log.group().is_none());
}

#[test]
fn a_deleted_topic_takes_its_staged_positions_with_it() {
    let (mut log, held) = Log::with_one_owner();
    log.prepare(1, 1, &[(held, 8)]).unwrap();
    log.follow(&[], &[1]);
    log.conclude(1, true);
    assert!(!log.group().unwrap().has_positions());
}
