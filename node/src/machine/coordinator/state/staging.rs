//! Judges what transactions ask of groups, and of the memory of requests.

use stamplog_proto::peer::transaction_action::Step;
use stamplog_proto::peer::{
    CommitAction, GroupKey, TransactionAction, TransactionAnswer, TransactionEnd, TransactionRef,
};
use stamplog_proto::v1::{Error, ErrorCode};

use super::{REMEMBERED_REQUESTS, State, scope};
use crate::machine::coordinator::group::POSITION_BYTES;
use crate::machine::coordinator::{Key, Moment};

impl State {
    /// A closed id has forgotten its sessions, and a late opening of one would fence the next.
    pub(super) fn judge_transaction(
        &mut self,
        wire: GroupKey,
        session: u64,
        action: TransactionAction,
        now: Moment,
    ) -> Result<TransactionAnswer, Error> {
        let scope = || scope(&Key::from_wire(&wire), "producer");
        match action.step {
            Some(Step::Close(_)) if session != 0 => self.remember(scope(), session, Ok(())),
            Some(Step::Open(_)) if self.recall(scope(), session).is_some() => {
                let why = format!("this producer of {} has been closed", wire.name);
                return Err(Error::new(ErrorCode::Fenced, why));
            }
            _ => {}
        }
        self.producers.judge(wire, session, action, now)
    }

    pub(super) fn stage(
        &mut self,
        key: Key,
        member: u64,
        transaction: TransactionRef,
        commit: CommitAction,
        now: Moment,
    ) -> Result<(), Error> {
        self.check_unsettled(transaction)?;
        let deleted = || Error::new(ErrorCode::Fenced, format!("{} has been deleted", key.name));
        let group = self.group(&key).ok_or_else(deleted)?;
        self.check_bytes(group, POSITION_BYTES * commit.partitions.len())?;
        self.change(key, |group| group.stage(member, transaction, commit, now))
    }

    /// Positions that came after their transaction's end would hold their partitions up, and a late
    /// copy of that end would store them.
    pub(super) fn check_unsettled(&self, transaction: TransactionRef) -> Result<(), Error> {
        match self.settled.contains(&transaction) {
            true => Err(Error::new(ErrorCode::InvalidTransactionState, "the transaction is over")),
            false => Ok(()),
        }
    }

    pub(super) fn settle(&mut self, key: Key, end: TransactionEnd, now: Moment) {
        let producer_id = end.producer.unwrap_or_default().id;
        let transaction = TransactionRef { producer_id, serial: end.serial };
        if self.settled.len() == REMEMBERED_REQUESTS {
            self.settled.pop_front();
        }
        self.settled.push_back(transaction);
        if self.groups.contains_key(&key) {
            self.change(key, |group| group.settle(transaction, end.commits, now));
        }
    }
}
