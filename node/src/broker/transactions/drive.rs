//! A coordinator's primary takes each transaction that is ending to its end.
//!
//! To prepare, every partition syncs on a quorum and says whether it has lost anything, and every
//! group stages its positions. The decision is then an entry in the coordinator's log. Only after
//! that are the participants told. A new primary goes on from the log, and repeats what it must.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use stamplog_proto::peer::group_command::Action;
use stamplog_proto::peer::transaction_action::Step;
use stamplog_proto::peer::{
    CommitAction, DecideTransaction, GroupKey, SettleResponse, StoredTransaction, TransactionEnd,
    TransactionRef, settle_request,
};
use stamplog_proto::v1::{CommitRequest, ErrorCode, TransactionState};
use stamplog_storage::GroupId;
use tokio::time::{sleep, timeout};

use super::command;
use crate::broker::Broker;
use crate::broker::groups::open;
use crate::broker::metadata::PATIENCE;
use crate::machine::Key;

/// These share their syncs.
const AT_ONCE: usize = 256;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// What one participant is asked.
#[derive(Clone)]
enum Errand {
    Partition(GroupId, settle_request::Step),
    /// With the member who commits, if it is to stage.
    Group(GroupKey, u64, Box<Action>),
}

enum Reply {
    Done,
    /// Why the transaction must not commit.
    Veto(String),
    Later,
}

impl Broker {
    pub(super) async fn drive_transactions(&self, coordinator: GroupId) {
        let (mut serials, mut running) = (BTreeSet::new(), FuturesUnordered::new());
        loop {
            tokio::select! {
                biased;
                Some(serial) = running.next() => { serials.remove(&serial); }
                () = self.bells.of(coordinator).notified() => {
                    let Ok(state) = self.state(coordinator) else { continue };
                    for serial in state.borrow().producers().ending().filter(|&it| serials.insert(it)) {
                        running.push(self.drive(coordinator, serial));
                    }
                }
            }
        }
    }

    /// Returns once the transaction is over, or this node no longer leads.
    async fn drive(&self, coordinator: GroupId, serial: u64) -> u64 {
        let (mut state, mut errands, mut pause) = (None, Vec::new(), FIRST_PAUSE);
        while let Some((key, transaction)) = self.led_transaction(coordinator, serial) {
            let is_preparing = transaction.state() == TransactionState::Preparing;
            if state.replace(transaction.state()) != Some(transaction.state()) {
                errands =
                    if is_preparing { to_prepare(&transaction) } else { to_end(&transaction) };
            }
            let veto;
            (errands, veto) = self.run_errands(errands).await;
            let step = match is_preparing {
                true if veto.is_some() || errands.is_empty() => {
                    Some(Step::Decide(DecideTransaction { serial, abort_cause: veto }))
                }
                false if errands.is_empty() => Some(Step::Complete(serial)),
                _ => None,
            };
            if let Some(step) = step {
                let command = command(Some(&key), None, step);
                if let Ok(Ok(_)) = timeout(PATIENCE, self.append(coordinator, &command)).await {
                    continue;
                }
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
        serial
    }

    fn led_transaction(
        &self,
        coordinator: GroupId,
        serial: u64,
    ) -> Option<(Key, StoredTransaction)> {
        let state = self.led(coordinator).and_then(|_| self.state(coordinator)).ok()?;
        let state = state.borrow();
        state.producers().transaction(serial).map(|(key, it)| (key.clone(), it.clone()))
    }

    /// Tries each once, so that a partition without a primary holds up no other. Gives those that are
    /// not done, and any veto.
    async fn run_errands(&self, errands: Vec<Errand>) -> (Vec<Errand>, Option<String>) {
        let (mut left, mut veto) = (Vec::new(), None);
        for some in errands.chunks(AT_ONCE) {
            let replies: Vec<_> =
                some.iter().map(|it| Box::pin(self.run_errand(it.clone()))).collect();
            for (errand, reply) in some.iter().zip(join_all(replies).await) {
                match reply {
                    Reply::Done => continue,
                    Reply::Veto(cause) => veto = Some(cause),
                    Reply::Later => {}
                }
                left.push(errand.clone());
            }
        }
        (left, veto)
    }

    async fn run_errand(&self, errand: Errand) -> Reply {
        match errand {
            Errand::Partition(group, step) => match self.settle_at_primary(group, step).await {
                Ok(SettleResponse { has_lost: false, .. }) => Reply::Done,
                Ok(SettleResponse { has_lost: true, .. }) => {
                    let what = self.context.describe(group);
                    tracing::info!("a transaction cannot commit across a gap in {what}");
                    Reply::Veto(format!("{what} may have lost some of its records"))
                }
                Err(_) if self.is_gone(group).await => Reply::Done,
                Err(_) => Reply::Later,
            },
            Errand::Group(key, member, action) => match self.command(key, member, *action).await {
                Ok(_) => Reply::Done,
                Err(error) => match error.code() {
                    ErrorCode::Unavailable | ErrorCode::OutcomeUnknown => Reply::Later,
                    _ => Reply::Veto(error.message),
                },
            },
        }
    }

    /// Whether the partition's topic is deleted, or went with lost metadata.
    async fn is_gone(&self, group: GroupId) -> bool {
        self.topic_with_id(group.topic).is_err()
            && self.confirmed_catalog().await.is_ok_and(|it| it.with_id(group.topic).is_err())
    }
}

/// Each with where it ended when it enlisted. The others have taken nothing, and never will.
fn enlisted(transaction: &StoredTransaction) -> impl Iterator<Item = (GroupId, u64)> {
    let all = transaction.participants.iter().flat_map(|all| &all.partitions);
    all.filter_map(|it| Some((GroupId { topic: it.topic_id, partition: it.partition }, it.since?)))
}

fn group_of(request: &CommitRequest) -> Option<(GroupKey, u64)> {
    open(request.session.as_ref()).ok().map(|(key, member)| (key.to_wire(), member))
}

fn to_prepare(transaction: &StoredTransaction) -> Vec<Errand> {
    let producer_id = transaction.producer.unwrap_or_default().id;
    let reference = Some(TransactionRef { producer_id, serial: transaction.serial });
    let stage = |request: &CommitRequest| {
        let (key, member) = group_of(request)?;
        let (sequence, partitions) = (request.sequence, request.partitions.clone());
        let commit = CommitAction { sequence, partitions, transaction: reference };
        Some(Errand::Group(key, member, Action::Commit(commit).into()))
    };
    let prepare = |(group, since)| Errand::Partition(group, settle_request::Step::Prepare(since));
    enlisted(transaction)
        .map(prepare)
        .chain(transaction.positions.iter().filter_map(stage))
        .collect()
}

fn to_end(transaction: &StoredTransaction) -> Vec<Errand> {
    let commits = transaction.state() == TransactionState::Committing;
    let end =
        TransactionEnd { producer: transaction.producer, serial: transaction.serial, commits };
    let groups = transaction.participants.iter().flat_map(|all| &all.groups);
    let groups = groups.filter(|it| it.enlisted).filter_map(|it| it.key.clone());
    let groups = groups.chain(transaction.positions.iter().filter_map(|it| Some(group_of(it)?.0)));
    let mark = |(group, _)| Errand::Partition(group, settle_request::Step::End(end));
    let settle = |key| Errand::Group(key, 0, Action::Settle(end).into());
    enlisted(transaction).map(mark).chain(groups.map(settle)).collect()
}
