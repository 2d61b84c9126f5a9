//! Transactions, for both protocols.
//!
//! `calls` and `kafka` turn clients' requests into commands. A partition's primary `enlist`s with
//! the coordinator before it takes a transaction's first batch. The coordinator's primary `drive`s
//! each transaction that is ending, by asking its `participant`s, and its `upkeep` ends those that
//! nobody else does.

mod calls;
mod drive;
mod enlist;
mod kafka;
mod participant;
mod route;
mod upkeep;

pub(super) use enlist::Refusals;
pub(crate) use participant::ProducerReport;
use stamplog_proto::peer::group_command::Action;
use stamplog_proto::peer::transaction_action::Step;
use stamplog_proto::peer::{GroupCommand, GroupKey, ProducerEpoch, TransactionAction};
use stamplog_storage::GroupId;
use tokio::sync::Notify;

use super::groups::wire_command;
use crate::machine::{COORDINATORS, Key};

/// For each coordinator, wakes its driver.
#[derive(Default)]
pub(super) struct Bells([Notify; COORDINATORS as usize]);

impl Bells {
    fn of(&self, coordinator: GroupId) -> &Notify {
        &self.0[coordinator.partition as usize - 1]
    }
}

/// A transactional id has no kind, and so is no group's key.
fn transactional_key(stream_id: u64, name: &str) -> GroupKey {
    GroupKey { stream_id, name: name.to_owned(), kind: 0 }
}

fn action(producer: Option<ProducerEpoch>, step: Step) -> Action {
    Action::Transaction(TransactionAction { producer, step: Some(step) })
}

/// One that has no session: a Kafka client's, a participant's, or the primary's own.
fn command(key: Option<&Key>, producer: Option<ProducerEpoch>, step: Step) -> GroupCommand {
    let key = key.map(|key| transactional_key(key.stream_id, &key.name));
    wire_command(key, 0, action(producer, step))
}
