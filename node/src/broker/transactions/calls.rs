//! The calls of Stamplog's own transactional producers. Any node takes them.

use futures_util::future::try_join_all;
use stamplog_proto::name::{DEFAULT_STREAM, parse_transactional_id};
use stamplog_proto::peer::coordinator_call::Call;
use stamplog_proto::peer::group_command::Action;
use stamplog_proto::peer::transaction_action::Step;
use stamplog_proto::peer::{
    CoordinatorAnswer, EndTransaction, GroupCommand, ProducerEpoch, TransactionAnswer,
};
use stamplog_proto::v1::{
    EndTransactionRequest, EndTransactionResponse, Error, ErrorCode, OpenProducerRequest,
    Transaction, TransactionSummary,
};
use stamplog_storage::GroupId;
use stamplog_vsr::OpNumber;

use super::action;
use crate::broker::groups::forgotten;
use crate::broker::{Broker, Permit};
use crate::machine::{
    Catalog, DEFAULT_TRANSACTION_TIMEOUT_MS, Key, State, coordinators, unknown_producer,
};

impl Broker {
    pub(crate) async fn open_producer(
        &self,
        request: OpenProducerRequest,
    ) -> Result<Transaction, Error> {
        let OpenProducerRequest { transactional_id, session_id, timeout_ms } = request;
        let (stream, name) = parse_transactional_id(&transactional_id, DEFAULT_STREAM)
            .map_err(|error| Error::new(ErrorCode::InvalidArgument, error.to_string()))?;
        let stream_id = self.confirmed_catalog().await?.stream(stream)?.id;
        let first =
            Transaction { stream_id, name: name.to_owned(), session_id, ..Default::default() };
        let step =
            Step::Open(if timeout_ms == 0 { DEFAULT_TRANSACTION_TIMEOUT_MS } else { timeout_ms });
        let answer = self.for_session(&first, None, step).await?;
        Ok(with_epoch(first, answer.producer.unwrap_or_default()))
    }

    pub(crate) async fn end_transaction(
        &self,
        request: EndTransactionRequest,
    ) -> Result<EndTransactionResponse, Error> {
        let EndTransactionRequest { transaction, commit, positions } = request;
        let transaction = transaction.unwrap_or_default();
        let sender = ProducerEpoch { id: transaction.producer_id, epoch: transaction.epoch };
        let step = Step::End(EndTransaction { commit, positions });
        let answer = self.for_session(&transaction, Some(sender), step).await?;
        let next = answer.producer.map(|next| with_epoch(transaction, next));
        Ok(EndTransactionResponse { abort_cause: answer.abort_cause, next })
    }

    pub(crate) async fn close_producer(
        &self,
        transaction: Option<Transaction>,
    ) -> Result<(), Error> {
        self.for_session(&transaction.unwrap_or_default(), None, Step::Close(true)).await.map(drop)
    }

    async fn for_session(
        &self,
        Transaction { stream_id, name, session_id, .. }: &Transaction,
        sender: Option<ProducerEpoch>,
        step: Step,
    ) -> Result<TransactionAnswer, Error> {
        if *session_id == 0 {
            let why = "the session's id is 0; open a producer with a random one, and pass its \
                       transaction on unchanged";
            return Err(Error::new(ErrorCode::InvalidArgument, why));
        }
        let key = super::transactional_key(*stream_id, name);
        let answer = self.command(key, *session_id, action(sender, step)).await?;
        match answer.transaction.unwrap_or_default() {
            TransactionAnswer { is_pending: true, .. } => {
                let why = format!("a transaction of {name} waits for a partition or a group");
                Err(Error::new(ErrorCode::OutcomeUnknown, why))
            }
            answer => Ok(answer),
        }
    }

    pub(crate) async fn list_transactions(
        &self,
        permit: &Permit,
        stream: &str,
    ) -> Result<Vec<TransactionSummary>, Error> {
        let stream = if stream.is_empty() { DEFAULT_STREAM } else { stream };
        Catalog::check_stream_name(stream)?;
        let id = self.confirmed_catalog().await?.stream(stream)?.id;
        let asked = coordinators().map(|each| self.ask(each, Call::ListTransactions(id)));
        let answers = try_join_all(asked).await?.into_iter().flatten();
        let mut all: Vec<_> = answers.flat_map(|answer| answer.transactions).collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(permit.show_transactions(stream, all))
    }

    /// As the primary, which has committed `command` at `op`. A producer is answered only once its
    /// last transaction is over everywhere, so that it can read what it has committed.
    pub(in crate::broker) async fn answer_transaction(
        &self,
        coordinator: GroupId,
        op: OpNumber,
        command: GroupCommand,
    ) -> Result<CoordinatorAnswer, Error> {
        let state = self.state(coordinator)?;
        let mut answer = state.borrow().transaction_verdict(op).ok_or_else(forgotten)?.clone()?;
        let Some(Action::Transaction(action)) = command.action else {
            unreachable!("it has a transaction's verdict");
        };
        let (key, serial) = (Key::from_wire(&command.key.unwrap_or_default()), answer.serial);
        if let Some(Step::Open(_) | Step::End(_)) = action.step {
            self.bells.of(coordinator).notify_one();
            // A late repeat finds the sender's next transaction open, and need not wait for it.
            let is_over = |state: &State| !state.producers().is_ending(serial);
            answer.is_pending = !self.await_state(coordinator, is_over).await?;
        }
        if matches!(action.step, Some(Step::End(_))) && !answer.is_pending {
            let state = state.borrow();
            let producer =
                state.producers().get(&key).ok_or_else(|| unknown_producer(&key.name))?;
            let outcome = producer.outcome(command.id, action.producer.unwrap_or_default())?;
            answer.abort_cause = outcome.map(str::to_owned);
            answer.producer = producer.0.current.filter(|_| producer.0.session == command.id);
        }
        Ok(CoordinatorAnswer { transaction: Some(answer), ..CoordinatorAnswer::default() })
    }
}

fn with_epoch(transaction: Transaction, ProducerEpoch { id, epoch }: ProducerEpoch) -> Transaction {
    Transaction { producer_id: id, epoch, ..transaction }
}
