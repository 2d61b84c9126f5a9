//! Stories of one transactional id.

use stamplog_proto::peer::transaction_action::Step;
use stamplog_proto::peer::{
    CoordinatorSnapshot, DecideTransaction, EndTransaction, GroupKey, Participants,
    PartitionParticipant, ProducerEpoch, TransactionAction, TransactionAnswer,
};
use stamplog_proto::v1::TransactionState::{
    self, Aborted, Aborting, Committed, Committing, Empty, Open, Preparing,
};

use super::*;
use crate::machine::coordinator::producer::Producer;

/// The session of Kafka's producers, and of the primary's own commands.
const NO_SESSION: u64 = 0;
pub(super) const TIMEOUT_MS: u32 = 60_000;

fn transactional_id() -> GroupKey {
    GroupKey { name: "teller".into(), ..GroupKey::default() }
}

fn participants(partitions: Range<u32>) -> Participants {
    let each = |partition| PartitionParticipant { topic_id: 1, partition, since: Some(0) };
    Participants { partitions: partitions.map(each).collect(), groups: Vec::new() }
}

/// The requests give the serial of the transaction that they concern.
impl Log {
    pub(super) fn transact(
        &mut self,
        session: u64,
        producer: Option<ProducerEpoch>,
        step: Step,
    ) -> Result<TransactionAnswer, ErrorCode> {
        let key = (!matches!(step, Step::Enlist(_))).then(transactional_id);
        let action = Some(Action::Transaction(TransactionAction { producer, step: Some(step) }));
        let command = GroupCommand { format: GROUP_COMMAND_FORMAT, key, id: session, action };
        self.append(EntryKind::Data, command.encode_to_vec()).unwrap();
        let state = self.machine.state.borrow();
        state.transaction_verdict(OpNumber(self.op)).unwrap().clone().map_err(|error| error.code())
    }

    fn open(&mut self, session: u64) -> ProducerEpoch {
        self.transact(session, None, Step::Open(TIMEOUT_MS)).unwrap().producer.unwrap()
    }

    pub(super) fn announce(
        &mut self,
        sender: ProducerEpoch,
        partitions: Range<u32>,
    ) -> Result<u64, ErrorCode> {
        Ok(self.transact(NO_SESSION, Some(sender), Step::Add(participants(partitions)))?.serial)
    }

    pub(super) fn enlist(
        &mut self,
        sender: ProducerEpoch,
        partition: u32,
    ) -> Result<u64, ErrorCode> {
        let step = Step::Enlist(participants(partition..partition + 1));
        Ok(self.transact(NO_SESSION, Some(sender), step)?.serial)
    }

    pub(super) fn end(
        &mut self,
        session: u64,
        sender: ProducerEpoch,
        commit: bool,
    ) -> Result<u64, ErrorCode> {
        let step = Step::End(EndTransaction { commit, positions: Vec::new() });
        Ok(self.transact(session, Some(sender), step)?.serial)
    }

    pub(super) fn decide(&mut self, serial: u64, commits: bool) {
        let abort_cause = (!commits).then(|| "its time ran out".to_owned());
        let step = Step::Decide(DecideTransaction { serial, abort_cause });
        self.transact(NO_SESSION, None, step).unwrap();
    }

    pub(super) fn complete(&mut self, serial: u64) {
        self.transact(NO_SESSION, None, Step::Complete(serial)).unwrap();
    }

    /// Takes the sender's transaction through a commit to its end.
    fn see_through(&mut self, session: u64, sender: ProducerEpoch) -> u64 {
        let serial = self.end(session, sender, true).unwrap();
        self.decide(serial, true);
        self.complete(serial);
        assert_eq!(self.progress(), Committed);
        serial
    }

    pub(super) fn producer(&self) -> Option<Producer> {
        self.machine.state.borrow().producers().get(&Key::from_wire(&transactional_id())).cloned()
    }

    fn current(&self) -> ProducerEpoch {
        self.producer().unwrap().current()
    }

    fn progress(&self) -> TransactionState {
        self.producer().unwrap().summary().state()
    }

    fn has_committed(&self, session: u64, sender: ProducerEpoch) -> Result<bool, ErrorCode> {
        let producer = self.producer().unwrap();
        producer.outcome(session, sender).map(|cause| cause.is_none()).map_err(|error| error.code())
    }
}

#[test]
fn a_newer_producer_fences_the_older_and_waits_until_its_transaction_is_aborted() {
    let mut log = Log::new(false);
    let old = log.open(1);
    let serial = log.enlist(old, 0).unwrap();
    let new = log.open(2);
    assert_eq!(log.progress(), Aborting);
    assert_eq!(log.enlist(old, 1), Err(ErrorCode::TransactionAborted));
    assert_eq!(log.end(1, old, true), Err(ErrorCode::Fenced));
    assert_eq!(log.enlist(new, 0), Err(ErrorCode::TransactionEnding));

    log.complete(serial);
    assert!(log.enlist(new, 0).unwrap() > serial);
    // Late copies of both requests to open.
    assert_eq!(log.transact(1, None, Step::Open(TIMEOUT_MS)), Err(ErrorCode::Fenced));
    assert_eq!((log.open(2), log.progress()), (new, Open));
}

#[test]
fn a_timeout_aborts_the_transaction_and_its_producer_goes_on() {
    let mut log = Log::new(false);
    let slow = log.open(1);
    let serial = log.enlist(slow, 0).unwrap();
    log.decide(serial, false);
    assert_eq!(log.enlist(slow, 1), Err(ErrorCode::TransactionAborted));
    log.end(1, slow, true).unwrap();
    assert_eq!((log.progress(), log.has_committed(1, slow)), (Aborting, Ok(false)));

    log.complete(serial);
    assert_eq!(log.progress(), Aborted);
    let next = log.current();
    log.see_through(1, next);
    assert_eq!(log.has_committed(1, next), Ok(true));
}

#[test]
fn a_transaction_commits_only_when_asked_to_and_ends_only_when_decided() {
    let mut log = Log::new(false);
    let sender = log.open(1);
    let serial = log.enlist(sender, 0).unwrap();
    log.decide(serial, true);
    log.complete(serial);
    assert_eq!(log.progress(), Open);

    log.end(1, sender, true).unwrap();
    log.complete(serial);
    assert_eq!(log.progress(), Preparing);
    // This partition would commit records that it was never asked to sync.
    assert_eq!(log.enlist(sender, 1), Err(ErrorCode::TransactionEnding));
}

#[test]
fn nothing_reverses_a_decision() {
    for (commits, decided) in [(true, Committing), (false, Aborting)] {
        let mut log = Log::new(false);
        let sender = log.open(1);
        let serial = log.enlist(sender, 0).unwrap();
        log.end(1, sender, true).unwrap();
        log.decide(serial, commits);

        log.decide(serial, !commits);
        log.end(1, sender, !commits).unwrap();
        assert_eq!(log.has_committed(1, sender), Ok(commits));
        log.open(2);
        log.append(EntryKind::Gap, Vec::new()).unwrap();
        log.reload();
        assert_eq!(log.progress(), decided);
        assert_eq!(log.machine.state.borrow().producers().ending().collect::<Vec<_>>(), [serial]);
    }
}

#[test]
fn delayed_requests_do_not_touch_the_next_transaction() {
    let mut log = Log::new(false);
    let first = log.open(1);
    log.enlist(first, 0).unwrap();
    let serial = log.see_through(1, first);
    log.enlist(log.current(), 1).unwrap();
    let next = log.producer().unwrap().0.open;

    assert_eq!(log.enlist(first, 2), Err(ErrorCode::Fenced));
    for commits in [false, true] {
        log.end(1, first, commits).unwrap();
        log.decide(serial, commits);
    }
    log.complete(serial);
    assert_eq!((log.progress(), log.producer().unwrap().0.open), (Open, next));
}

#[test]
fn a_replaced_producer_learns_of_its_commit_or_that_it_is_forgotten() {
    let mut log = Log::new(false);
    let first = log.open(1);
    log.see_through(1, first);
    let second = log.open(2);
    log.end(2, second, false).unwrap();
    assert_eq!(log.has_committed(1, first), Ok(true));

    (3..=20).for_each(|session| _ = log.open(session));
    assert_eq!(log.has_committed(1, first), Err(ErrorCode::UnknownProducer));
}

#[test]
fn a_gap_aborts_what_is_undecided_and_retires_the_producer_id() {
    let mut log = Log::new(false);
    let sender = log.open(1);
    log.enlist(sender, 0).unwrap();
    log.append(EntryKind::Gap, Vec::new()).unwrap();
    assert_eq!(log.progress(), Aborting);
    assert_eq!(log.enlist(sender, 1), Err(ErrorCode::Fenced));
    assert_ne!(log.open(2).id, sender.id);
}

#[test]
fn a_producer_that_runs_out_of_epochs_gets_a_new_id_at_the_same_coordinator() {
    let mut log = Log::new(false);
    let last = ProducerEpoch { epoch: i32::from(i16::MAX) - 1, ..log.open(1) };
    let mut snapshot = CoordinatorSnapshot::decode(&log.machine.snapshot()[..]).unwrap();
    snapshot.producers[0].current = Some(last);
    log.machine = Coordinator::restore(&snapshot.encode_to_vec()).unwrap();

    log.see_through(1, last);
    let next = log.current();
    assert!(next.id != last.id && next.epoch == 0, "{next:?}");
    assert_eq!(coordinator_of_producer(next.id), coordinator_of_producer(last.id));
    log.enlist(next, 0).unwrap();
}

#[test]
fn an_id_is_forgotten_only_while_it_is_idle_and_only_by_its_own_producer() {
    let mut log = Log::new(false);
    let expiry = |log: &Log| Step::Expire(log.producer().unwrap().0.used_at);
    log.open(1);
    let (sender, late) = (log.open(2), expiry(&log));
    log.enlist(sender, 0).unwrap();
    log.transact(NO_SESSION, None, expiry(&log)).unwrap();
    log.transact(2, None, Step::Close(true)).unwrap();
    log.see_through(2, sender);
    log.transact(NO_SESSION, None, late).unwrap();
    log.transact(1, None, Step::Close(true)).unwrap();
    assert!(log.producer().is_some());

    log.transact(2, None, Step::Close(true)).unwrap();
    assert_eq!(log.end(2, sender, true), Err(ErrorCode::UnknownProducer));
    log.open(3);
    log.transact(NO_SESSION, None, expiry(&log)).unwrap();
    assert_eq!(log.producer(), None);
}

#[test]
fn a_kafka_producer_writes_only_where_it_has_said_and_keeps_its_epoch() {
    let mut log = Log::new(false);
    let sender = log.open(NO_SESSION);
    assert_eq!(log.enlist(sender, 0), Err(ErrorCode::InvalidTransactionState));
    let serial = log.announce(sender, 0..1).unwrap();
    assert_eq!(log.enlist(sender, 1), Err(ErrorCode::InvalidTransactionState));
    assert_eq!(log.enlist(sender, 0), Ok(serial));

    log.see_through(NO_SESSION, sender);
    assert_eq!(log.current(), sender);
    log.end(NO_SESSION, sender, true).unwrap();
    assert_eq!(log.end(NO_SESSION, sender, false), Err(ErrorCode::InvalidTransactionState));
    assert_eq!(log.enlist(sender, 0), Err(ErrorCode::InvalidTransactionState));
}

#[test]
fn a_kafka_producer_whose_transaction_timed_out_must_renew_its_epoch() {
    let mut log = Log::new(false);
    let slow = log.open(NO_SESSION);
    let serial = log.announce(slow, 0..1).unwrap();
    log.decide(serial, false);
    log.complete(serial);
    assert_eq!(log.announce(slow, 1..2), Err(ErrorCode::TransactionAborted));
    assert_eq!(log.end(NO_SESSION, slow, true), Err(ErrorCode::TransactionAborted));

    let renewed = ProducerEpoch { epoch: slow.epoch + 1, ..slow };
    let renew = |log: &mut Log| {
        log.transact(NO_SESSION, Some(slow), Step::Open(TIMEOUT_MS)).map(|answer| answer.producer)
    };
    for _attempt in 0..2 {
        assert_eq!(renew(&mut log), Ok(Some(renewed)));
    }
    log.open(NO_SESSION);
    assert_eq!(renew(&mut log), Err(ErrorCode::Fenced));
    assert_eq!(log.announce(renewed, 0..1), Err(ErrorCode::Fenced));
}

#[test]
fn what_is_beyond_the_limits_is_refused_and_begins_nothing() {
    let mut log = Log::new(false);
    for ms in [0, TRANSACTION_TIMEOUT_MS.end() + 1] {
        assert_eq!(log.transact(1, None, Step::Open(ms)), Err(ErrorCode::InvalidArgument));
    }
    let sender = log.open(NO_SESSION);
    assert_eq!(log.announce(sender, 0..40_001), Err(ErrorCode::LimitExceeded));
    assert_eq!(log.progress(), Empty);
}

#[test]
fn a_late_opening_of_a_closed_producer_fences_nobody() {
    let mut log = Log::new(false);
    log.open(1);
    log.transact(1, None, Step::Close(true)).unwrap();
    let sender = log.open(2);
    log.enlist(sender, 0).unwrap();
    assert_eq!(log.transact(1, None, Step::Open(TIMEOUT_MS)), Err(ErrorCode::Fenced));
    log.see_through(2, sender);
}

#[test]
fn one_name_in_two_streams_keeps_two_producer_ids_across_a_gap() {
    let now = Moment { at: 1, ms: 0 };
    let ids = (0..16).map(|stream_id| {
        let mut producer = Producer::new(GroupKey { stream_id, ..transactional_id() }, 1, 1, now);
        producer.skip(9);
        producer.current().id
    });
    assert_eq!(ids.collect::<std::collections::BTreeSet<_>>().len(), 16);
}
