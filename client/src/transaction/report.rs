//! What the cluster says about transactional ids.

use std::fmt;
use std::time::Duration;

use stamplog_proto::name::check_stream;
use stamplog_proto::v1;

use crate::call::Call;
use crate::{Client, Error};

/// A transactional id, and its open or last transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransactionInfo {
    /// Without its stream.
    pub name: String,
    /// How far its transaction has come.
    pub state: TransactionState,
    /// The producer id in its batches.
    pub producer_id: i64,
    /// How long a transaction may be open.
    pub timeout: Duration,
    /// When the open transaction began, in milliseconds since 1970.
    pub begin_time_ms: Option<i64>,
    /// How many partitions the open transaction has.
    pub partitions: u32,
}

/// How far a transaction has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransactionState {
    /// The id has had none.
    Empty,
    /// It takes records.
    Open,
    /// Its commit has been asked for, and its partitions are syncing. It may yet be aborted.
    Preparing,
    /// It is committed, and its partitions are being told.
    Committing,
    /// It is aborted, and its partitions are being told.
    Aborting,
    /// It is over.
    Committed,
    /// Likewise.
    Aborted,
}

impl fmt::Display for TransactionState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl TransactionInfo {
    fn from_answer(answer: v1::TransactionSummary) -> Self {
        Self {
            state: match answer.state() {
                v1::TransactionState::Empty => TransactionState::Empty,
                v1::TransactionState::Open => TransactionState::Open,
                v1::TransactionState::Preparing => TransactionState::Preparing,
                v1::TransactionState::Committing => TransactionState::Committing,
                v1::TransactionState::Aborting => TransactionState::Aborting,
                v1::TransactionState::Committed => TransactionState::Committed,
                v1::TransactionState::Aborted => TransactionState::Aborted,
            },
            name: answer.name,
            producer_id: answer.producer_id,
            timeout: Duration::from_millis(answer.timeout_ms.into()),
            begin_time_ms: answer.begin_time_ms,
            partitions: answer.partitions,
        }
    }
}

impl Client {
    /// A stream's transactional ids, those of Kafka's clients included, in the order of their names.
    pub async fn list_transactions(&self, stream: &str) -> Result<Vec<TransactionInfo>, Error> {
        check_stream(stream)?;
        let request = &v1::ListTransactionsRequest { stream: stream.to_owned() };
        let answer = Call::read("could not list the transactions".into())
            .run_transactions(&self.pool, |mut stub| async move {
                stub.list_transactions(request.clone()).await
            })
            .await?;
        Ok(answer.transactions.into_iter().map(TransactionInfo::from_answer).collect())
    }
}
