//! One transactional id: its producer, and the transaction that it has open.
//!
//! A transaction goes from open through preparing to committing, or at any point before that to
//! aborting, and is gone once all participants know. Stamplog's own producers get a new epoch for
//! each. Kafka's keep theirs, unless the transaction was aborted for them.

use std::hash::Hasher;

use siphasher::sip::SipHasher13;
use stamplog_proto::peer::{
    EndTransaction, FormerSession, GroupKey, GroupParticipant, Participants, PartitionParticipant,
    ProducerEpoch, StoredProducer, StoredTransaction,
};
use stamplog_proto::v1::{Error, ErrorCode, TransactionState, TransactionSummary};
use stamplog_storage::GroupId;

use super::Moment;
use crate::machine::{COORDINATORS, coordinator_of};

/// How many replaced producers can still learn whether their last transaction was committed.
const FORMER_SESSIONS: usize = 8;
/// Kafka's clients expect to be able to raise an epoch once more.
const LAST_EPOCH: i32 = i16::MAX as i32 - 1;
/// What a group counts for, in partitions: its name may be long.
const GROUP_WEIGHT: usize = 100;

pub(crate) fn coordinator_of_producer(producer_id: i64) -> GroupId {
    GroupId { partition: 1 + producer_id as u32 % COORDINATORS, ..GroupId::METADATA }
}

/// It is as unlikely to be another's as a random one.
fn new_id(key: &GroupKey, now: Moment) -> ProducerEpoch {
    let mut hasher = SipHasher13::new_with_keys(now.at, now.ms as u64);
    hasher.write(&key.stream_id.to_le_bytes());
    hasher.write(key.name.as_bytes());
    let id = (hasher.finish() >> 1) as i64;
    let coordinator = i64::from(coordinator_of(key).partition - 1);
    ProducerEpoch { id: id - id % i64::from(COORDINATORS) + coordinator, epoch: 0 }
}

/// What some participants count for in the limits.
pub(super) fn weight(participants: &Participants) -> usize {
    participants.partitions.len() + GROUP_WEIGHT * participants.groups.len()
}

pub(super) fn weight_of_positions(requests: &[stamplog_proto::v1::CommitRequest]) -> usize {
    requests.iter().map(|it| GROUP_WEIGHT + it.partitions.len()).sum()
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Producer(pub(crate) StoredProducer);

impl Producer {
    pub(super) fn new(key: GroupKey, session: u64, timeout_ms: u32, now: Moment) -> Self {
        let current = Some(new_id(&key, now));
        Self(StoredProducer { key: Some(key), session, current, timeout_ms, ..Default::default() })
    }

    pub(crate) fn current(&self) -> ProducerEpoch {
        self.0.current.unwrap_or_default()
    }

    pub(crate) fn open(&self) -> Option<&StoredTransaction> {
        self.0.open.as_ref()
    }

    pub(super) fn serial(&self) -> u64 {
        self.open().map_or(0, |open| open.serial)
    }

    pub(super) fn weight(&self) -> usize {
        self.open().map_or(0, |open| {
            open.participants.as_ref().map_or(0, weight) + weight_of_positions(&open.positions)
        })
    }

    fn name(&self) -> &str {
        self.0.key.as_ref().map_or("", |key| &key.name)
    }

    fn is_kafkas(&self) -> bool {
        self.0.session == 0
    }

    fn state(&self) -> TransactionState {
        match (self.open(), self.0.last, &self.0.abort_cause) {
            (Some(open), ..) => open.state(),
            (None, None, _) => TransactionState::Empty,
            (None, _, None) => TransactionState::Committed,
            (None, _, Some(_)) => TransactionState::Aborted,
        }
    }

    pub(crate) fn summary(&self) -> TransactionSummary {
        let participants = self.open().and_then(|open| open.participants.as_ref());
        TransactionSummary {
            name: self.name().to_owned(),
            state: self.state().into(),
            producer_id: self.current().id,
            epoch: self.current().epoch,
            timeout_ms: self.0.timeout_ms,
            begin_time_ms: self.open().map(|open| open.begin_time_ms),
            partitions: participants.map_or(0, |all| all.partitions.len() as u32),
        }
    }

    /// A new producer takes over, or one of Kafka's asks for a new epoch in place of `renews`.
    pub(super) fn take_over(
        &mut self,
        session: u64,
        renews: Option<ProducerEpoch>,
        timeout_ms: u32,
        now: Moment,
    ) -> Result<(), Error> {
        let is_repeated = match renews {
            Some(_) => self.is_kafkas() && renews == self.0.renewable,
            None => session != 0 && session == self.0.session,
        };
        if is_repeated {
            return Ok(());
        }
        let is_late = self.0.former.iter().any(|former| former.session == session);
        if is_late || (renews.is_some() && (renews != self.0.current || !self.is_kafkas())) {
            return Err(self.fenced());
        }
        self.replace("a newer producer has taken its transactional id", now);
        self.advance(now);
        (self.0.session, self.0.timeout_ms, self.0.renewable) = (session, timeout_ms, renews);
        Ok(())
    }

    /// Commands were lost, which may have given out epochs and begun transactions.
    pub(super) fn skip(&mut self, at: u64) {
        // A gap has no time, so the id does not expire before it is used again.
        let now = Moment { at, ms: i64::MAX };
        self.replace("its coordinator has lost entries", now);
        self.0.current = self.0.key.as_ref().map(|key| new_id(key, now));
        (self.0.session, self.0.renewable) = (0, None);
        // They may have committed transactions that nobody remembers.
        self.0.former.clear();
    }

    fn replace(&mut self, cause: &str, now: Moment) {
        self.decide(Some(cause.to_owned()), now);
        if !self.is_kafkas() {
            let committed = self.0.last.filter(|_| self.0.abort_cause.is_none());
            self.0.former.push(FormerSession { session: self.0.session, committed });
            self.0.former.drain(..self.0.former.len().saturating_sub(FORMER_SESSIONS));
        }
    }

    fn advance(&mut self, now: Moment) {
        self.0.current = match self.current() {
            ProducerEpoch { id, epoch: epoch @ ..LAST_EPOCH } => {
                Some(ProducerEpoch { id, epoch: epoch + 1 })
            }
            _ => self.0.key.as_ref().map(|key| new_id(key, now)),
        };
    }

    /// Kafka's producers name their participants beforehand.
    pub(super) fn add(
        &mut self,
        sender: ProducerEpoch,
        added: Participants,
        now: Moment,
    ) -> Result<(), Error> {
        if !self.is_kafkas() {
            return Err(self.fenced());
        }
        let all = self.participants(sender, now)?;
        all.partitions
            .extend(added.partitions.iter().map(|&it| PartitionParticipant { since: None, ..it }));
        // The sort is stable, so one that has enlisted stays.
        all.partitions.sort_by_key(|it| (it.topic_id, it.partition));
        all.partitions.dedup_by_key(|it| (it.topic_id, it.partition));
        for GroupParticipant { key, .. } in added.groups {
            if all.groups.iter().all(|known| known.key != key) {
                all.groups.push(GroupParticipant { key, enlisted: false });
            }
        }
        self.0.renewable = None;
        Ok(())
    }

    /// From now on, the transaction is not over until this one participant has been told.
    pub(super) fn enlist(
        &mut self,
        sender: ProducerEpoch,
        asker: &Participants,
        now: Moment,
    ) -> Result<(), Error> {
        let not_added = self.misplaced("the partition or group has not been added to it");
        let is_kafkas = self.is_kafkas();
        self.check_sender(sender)?;
        if is_kafkas && self.state() != TransactionState::Open {
            return Err(not_added);
        }
        if let Some(group) = asker.groups.first() {
            let all = self.0.open.as_mut().and_then(|open| open.participants.as_mut());
            let known = all.and_then(|all| all.groups.iter_mut().find(|it| it.key == group.key));
            known.ok_or(not_added)?.enlisted = true;
        } else if let Some(&partition) = asker.partitions.first() {
            let all = &mut self.participants(sender, now)?.partitions;
            let key = |it: &PartitionParticipant| (it.topic_id, it.partition);
            match all.binary_search_by_key(&key(&partition), key) {
                Ok(at) => all[at].since = all[at].since.or(partition.since),
                Err(_) if is_kafkas => return Err(not_added),
                Err(at) => all.insert(at, partition),
            }
        }
        Ok(())
    }

    /// Those of the sender's transaction, which this begins if it has not begun.
    fn participants(
        &mut self,
        sender: ProducerEpoch,
        now: Moment,
    ) -> Result<&mut Participants, Error> {
        self.check_sender(sender)?;
        if self.open().is_some_and(|open| open.state() != TransactionState::Open) {
            return Err(self.ending());
        }
        Ok(self.begin(now).participants.get_or_insert_default())
    }

    fn begin(&mut self, now: Moment) -> &mut StoredTransaction {
        self.0.open.get_or_insert_with(|| StoredTransaction {
            serial: now.at,
            producer: self.0.current,
            begin_time_ms: now.ms,
            state: TransactionState::Open.into(),
            ..StoredTransaction::default()
        })
    }

    fn check_sender(&self, sender: ProducerEpoch) -> Result<(), Error> {
        let was_aborted =
            self.0.last == Some(sender) && (!self.is_kafkas() || self.0.renewable == Some(sender));
        match &self.0.abort_cause {
            _ if sender == self.current() => Ok(()),
            Some(cause) if was_aborted => Err(self.aborted(cause)),
            _ => Err(self.fenced()),
        }
    }

    /// A repeat changes nothing. Its sender learns the [outcome](Self::outcome) like the first.
    pub(super) fn end(
        &mut self,
        (session, sender): (u64, ProducerEpoch),
        end: EndTransaction,
        now: Moment,
    ) -> Result<(), Error> {
        if session == 0 {
            self.check_kafka_end(sender, end.commit)?;
        } else if (session, sender) != (self.0.session, self.current()) {
            return self.outcome(session, sender).map(drop);
        } else if self.open().is_some_and(|open| open.producer != Some(sender)) {
            return Err(self.ending());
        } else {
            self.begin(now);
        }
        if !end.commit {
            self.decide(Some("its producer has aborted it".to_owned()), now);
        } else if let Some(open) =
            self.0.open.as_mut().filter(|it| it.state() == TransactionState::Open)
        {
            open.set_state(TransactionState::Preparing);
            open.positions = end.positions;
        }
        Ok(())
    }

    /// With one epoch for many transactions, a repeat can only be told by what it asks for.
    fn check_kafka_end(&self, sender: ProducerEpoch, commits: bool) -> Result<(), Error> {
        use TransactionState::*;
        if !self.is_kafkas() {
            return Err(self.fenced());
        }
        self.check_sender(sender)?;
        let is_repeat = self.0.last == Some(sender);
        match (self.state(), commits) {
            (Open, _) | (Preparing, true) => Ok(()),
            (Committing | Committed, true) | (Aborting | Aborted, false) if is_repeat => Ok(()),
            _ => Err(self.misplaced("it has not begun, or has been ended the other way")),
        }
    }

    /// The primary's verdict.
    pub(super) fn rule(&mut self, abort_cause: Option<String>, now: Moment) {
        let (is_forced, sender) = (abort_cause.is_some(), self.0.current);
        let may_rule = is_forced || self.state() == TransactionState::Preparing;
        // Kafka's producer would go on writing, into what it takes for the same transaction.
        if may_rule && self.decide(abort_cause, now) && is_forced && self.is_kafkas() {
            self.advance(now);
            self.0.renewable = sender;
        }
    }

    /// Says whether there was an undecided transaction.
    fn decide(&mut self, abort_cause: Option<String>, now: Moment) -> bool {
        let Some(open) = self.0.open.as_mut().filter(|open| is_undecided(open)) else {
            return false;
        };
        open.set_state(match abort_cause {
            Some(_) => TransactionState::Aborting,
            None => TransactionState::Committing,
        });
        (self.0.last, self.0.abort_cause) = (open.producer, abort_cause);
        if !self.is_kafkas() {
            self.advance(now);
        }
        true
    }

    /// Of a decided transaction: why it was aborted, or `None` if it was committed.
    pub(crate) fn outcome(
        &self,
        session: u64,
        sender: ProducerEpoch,
    ) -> Result<Option<&str>, Error> {
        let cause = self.0.abort_cause.as_deref();
        let is_last = self.0.last == Some(sender);
        match self.0.former.iter().find(|former| former.session == session) {
            _ if is_last && (cause.is_none() || session == self.0.session) => Ok(cause),
            Some(former) if former.committed == Some(sender) => Ok(None),
            Some(_) => Err(self.fenced()),
            None if session == 0 => Err(self.fenced()),
            None if session == self.0.session => Err(self.misplaced("it ended some time ago")),
            None => Err(unknown_producer(self.name())),
        }
    }

    fn fenced(&self) -> Error {
        let why = format!("a newer producer has taken the transactional id {}", self.name());
        Error::new(ErrorCode::Fenced, why)
    }

    fn aborted(&self, cause: &str) -> Error {
        let why = format!("the transaction of {} is aborted, because {cause}", self.name());
        Error::new(ErrorCode::TransactionAborted, why)
    }

    fn ending(&self) -> Error {
        let why = format!("a transaction of {} is still ending", self.name());
        Error::new(ErrorCode::TransactionEnding, why)
    }

    fn misplaced(&self, why: &str) -> Error {
        let why = format!("the transaction of {} cannot take this request: {why}", self.name());
        Error::new(ErrorCode::InvalidTransactionState, why)
    }
}

pub(crate) fn is_undecided(transaction: &StoredTransaction) -> bool {
    matches!(transaction.state(), TransactionState::Open | TransactionState::Preparing)
}

pub(crate) fn unknown_producer(name: &str) -> Error {
    let why = format!(
        "this producer of the transactional id {name} is forgotten: the id has expired or been \
         closed, or many others have had it since"
    );
    Error::new(ErrorCode::UnknownProducer, why)
}
