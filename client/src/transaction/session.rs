//! The calls that a transactional producer makes to its coordinator. Each may be repeated unchanged.

use std::time::Duration;

use stamplog_proto::batch::ProducerStamp;
use stamplog_proto::v1::{self, CommitRequest};

use crate::call::Call;
use crate::time::millis;
use crate::{Client, Error, ErrorCode, ErrorKind};

#[derive(Clone)]
pub(super) struct Session {
    pub(super) client: Client,
    /// `STREAM/NAME`.
    pub(super) id: String,
    /// The open or next transaction. `None` once a newer producer has taken over.
    transaction: Option<v1::Transaction>,
}

impl Session {
    pub(super) async fn open(
        client: Client,
        id: String,
        timeout: Option<Duration>,
    ) -> Result<Self, Error> {
        let request = &v1::OpenProducerRequest {
            transactional_id: id.clone(),
            session_id: client.request_id(),
            timeout_ms: timeout.map_or(0, millis),
        };
        let answer = Call::write(format!("could not open the transactional id {id}"))
            .run_transactions(&client.pool, |mut stub| async move {
                stub.open_producer(request.clone()).await
            })
            .await
            // Another try takes over from this one.
            .map_err(|error| {
                if error.is_transient() { error.with_kind(ErrorKind::Retry) } else { error }
            })?;
        Ok(Self { client, id, transaction: answer.transaction })
    }

    fn transaction(&self) -> Result<&v1::Transaction, Error> {
        self.transaction.as_ref().ok_or_else(|| {
            let why = format!("a newer producer has taken the transactional id {}", self.id);
            Error::coded(ErrorCode::Fenced, why)
        })
    }

    /// That of the transaction's first batch in any partition.
    pub(super) fn stamp(&self) -> Result<ProducerStamp, Error> {
        let &v1::Transaction { producer_id: id, epoch, .. } = self.transaction()?;
        match (id, i16::try_from(epoch)) {
            (0.., Ok(epoch @ 0..)) => Ok(ProducerStamp { id, epoch, sequence: 0 }),
            _ => {
                Err(Error::new(ErrorKind::Damaged, "the node's answer has an impossible producer"))
            }
        }
    }

    /// Gives why the transaction is aborted, if it is, and moves on to the next.
    pub(super) async fn end(
        &mut self,
        commit: bool,
        positions: Vec<CommitRequest>,
    ) -> Result<Option<String>, Error> {
        let transaction = Some(self.transaction()?.clone());
        let request = &v1::EndTransactionRequest { transaction, commit, positions };
        let verb = if commit { "commit" } else { "abort" };
        let answer = Call::write(format!("could not {verb} the transaction of {}", self.id))
            .run_transactions(&self.client.pool, |mut stub| async move {
                stub.end_transaction(request.clone()).await
            })
            .await?;
        self.transaction = answer.next;
        Ok(answer.abort_cause)
    }

    pub(super) async fn close(self) -> Result<(), Error> {
        let request = &v1::CloseProducerRequest { transaction: self.transaction };
        if request.transaction.is_some() {
            Call::write(format!("could not close the transactional id {}", self.id))
                .run_transactions(&self.client.pool, |mut stub| async move {
                    stub.close_producer(request.clone()).await
                })
                .await?;
        }
        Ok(())
    }
}
