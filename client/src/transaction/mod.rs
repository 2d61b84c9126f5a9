//! Transactions: records in any topics, and a consumer's position, that take effect together.

mod options;
mod report;
mod session;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use stamplog_proto::name::{TopicName, parse_transactional_id};
use stamplog_proto::v1::CommitRequest;
use tokio::runtime::Handle;

pub use options::TransactionOptions;
pub use report::{TransactionInfo, TransactionState};

use crate::moment::Moment;
use crate::producer::{Tab, may_pass};
use crate::{
    Client, Consumer, Delivery, Error, ErrorCode, ErrorKind, Producer, ProducerOptions, Record,
};
use session::Session;

/// Writes one [`Transaction`] after another, under a transactional id.
///
/// An id has one producer at a time. Give each instance of an application its own, and the same one
/// again when it restarts: its old transaction is then aborted at once, and not after its timeout.
///
/// ```no_run
/// # use stamplog_client::{Client, Record, TransactionOptions};
/// # async fn example(client: Client) -> Result<(), stamplog_client::Error> {
/// let options = TransactionOptions::default();
/// let mut producer = client.transactional_producer("teller-1", options).await?;
/// let mut transaction = producer.begin().await?;
/// transaction.send("debits", Record::new("ada -5")).await?;
/// transaction.send("credits", Record::new("grace +5")).await?;
/// transaction.commit().await
/// # }
/// ```
pub struct TransactionalProducer {
    session: Session,
    options: ProducerOptions,
    /// They outlast a transaction, with their streams and routes.
    producers: BTreeMap<TopicName, Producer>,
    /// A transaction has been begun, and its end is not known.
    is_unsettled: bool,
    /// The last write of the last transaction that was not committed.
    spoiled_at: Moment,
}

impl Client {
    /// Takes over the transactional id `STREAM/NAME`, or `NAME` in the connection's stream.
    ///
    /// Its earlier producer gets errors with the code `Fenced` from now on, and that one's open
    /// transaction is aborted before this returns.
    pub async fn transactional_producer(
        &self,
        id: &str,
        options: TransactionOptions,
    ) -> Result<TransactionalProducer, Error> {
        options.producer.check()?;
        let (stream, name) = parse_transactional_id(id, self.pool.url.stream())?;
        let session =
            Session::open(self.clone(), format!("{stream}/{name}"), options.timeout).await?;
        let (producers, is_unsettled, spoiled_at) = Default::default();
        let options = options.producer;
        Ok(TransactionalProducer { session, options, producers, is_unsettled, spoiled_at })
    }
}

impl TransactionalProducer {
    /// Begins a transaction, whose time runs from its first record. It makes no call, unless the
    /// last one was dropped or has an unknown outcome: that is then aborted, if it still can be.
    pub async fn begin(&mut self) -> Result<Transaction<'_>, Error> {
        self.settle().await?;
        let tab = Arc::new(Tab { stamp: self.session.stamp()?, unsent: AtomicUsize::new(0) });
        self.is_unsettled = true;
        Ok(Transaction { owner: self, tab, used: BTreeMap::new(), wrote_at: Moment::default() })
    }

    /// After an error of the kind [`Unknown`](ErrorKind::Unknown) from a commit, finds out whether
    /// that transaction is committed, and aborts it if it is undecided. `None` if the last
    /// transaction's outcome was known already.
    pub async fn settle(&mut self) -> Result<Option<bool>, Error> {
        match self.is_unsettled {
            true => Ok(Some(self.end(false, Vec::new()).await?.is_none())),
            false => Ok(None),
        }
    }

    /// Has the cluster forget the id. Without this, it does so after seven days.
    pub async fn close(mut self) -> Result<(), Error> {
        self.settle().await?;
        self.session.close().await
    }

    /// Gives why it is aborted, if it is.
    async fn end(
        &mut self,
        commit: bool,
        positions: Vec<CommitRequest>,
    ) -> Result<Option<String>, Error> {
        let abort_cause = self.session.end(commit, positions).await?;
        self.is_unsettled = false;
        Ok(abort_cause)
    }
}

impl fmt::Debug for TransactionalProducer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TransactionalProducer")
            .field("id", &self.session.id)
            .finish_non_exhaustive()
    }
}

/// Records that readers get all of, or none of. One that is dropped is aborted.
///
/// A commit ends in one of three ways:
///
/// | Result | The transaction | Then |
/// |---|---|---|
/// | `Ok` | is committed, and readers can see it | Begin the next. |
/// | The kind [`Unknown`](ErrorKind::Unknown) | may be committed | [`settle`](TransactionalProducer::settle) finds out. |
/// | Any other error | is not committed, and never will be | Begin again, unless the code is `Fenced`. |
#[must_use = "a transaction is aborted unless it is committed"]
pub struct Transaction<'a> {
    owner: &'a mut TransactionalProducer,
    tab: Arc<Tab>,
    used: BTreeMap<TopicName, Producer>,
    wrote_at: Moment,
}

impl Transaction<'_> {
    /// As [`Producer::send`]. There is no need to wait for the delivery: the commit fails if any
    /// send or delivery has failed, or a send was cancelled.
    pub async fn send(&mut self, topic: &str, record: Record) -> Result<Delivery, Error> {
        self.tab.unsent.fetch_add(1, Relaxed);
        let delivery = self.producer(topic).await?.send(record).await;
        self.tab.unsent.fetch_sub(1, Relaxed);
        delivery
    }

    /// A producer whose records are part of this transaction. It takes none once that has ended.
    pub async fn producer(&mut self, topic: &str) -> Result<&Producer, Error> {
        self.wrote_at = Moment::now();
        let TransactionalProducer { session, options, producers, .. } = &mut *self.owner;
        let name = session.client.topic_name(topic)?;
        if !self.used.contains_key(&name) {
            if !producers.contains_key(&name) {
                producers
                    .insert(name.clone(), session.client.producer(topic, options.clone()).await?);
            }
            self.used.insert(name.clone(), producers[&name].begin(self.tab.clone()));
        }
        Ok(&self.used[&name])
    }

    /// Waits for all its records to be acknowledged, and commits.
    pub async fn commit(mut self) -> Result<(), Error> {
        self.commit_positions(Vec::new()).await
    }

    /// Commits, and in the same step stores the position after all that `consumer` has returned.
    ///
    /// After an error, the consumer goes back to its stored position. If the outcome is unknown, a
    /// group's member does that by joining again, and a lone consumer ends with that error.
    ///
    /// Commit on [`Revoked`](crate::ConsumerEvent::Revoked). A transaction that covers records of a
    /// partition which the consumer has since given up or lost is aborted. So is one that follows an
    /// aborted or dropped transaction, unless the consumer was [rewound](Consumer::rewind) in between.
    pub async fn commit_with(mut self, consumer: &mut Consumer) -> Result<(), Error> {
        let offer = match consumer.driver.offer(self.owner.spoiled_at) {
            Ok(offer) => offer,
            Err(error) => {
                consumer.rewind();
                return Err(self.give_up(error).await);
            }
        };
        let result = self.commit_positions(offer.requests.clone()).await;
        consumer.driver.on_transaction(&offer, &result);
        result
    }

    /// Aborts, and returns once readers no longer wait for it. [Rewind](Consumer::rewind) a consumer
    /// whose records it was made from.
    pub async fn abort(mut self) -> Result<(), Error> {
        self.stop();
        self.owner.settle().await.map(drop)
    }

    async fn commit_positions(&mut self, positions: Vec<CommitRequest>) -> Result<(), Error> {
        self.used.values().for_each(|producer| producer.seal(true));
        for (name, producer) in self.used.clone() {
            if let Err(error) = producer.flush().await {
                // A later topic of that name needs a producer of its own.
                if error.code() == Some(ErrorCode::UnknownTopic) {
                    self.owner.producers.remove(&name);
                }
                return Err(self.give_up(error).await);
            }
        }
        if self.tab.unsent.load(Relaxed) > 0 {
            let why = "the transaction is aborted, because a send failed or was cancelled";
            return Err(self.give_up(Error::aborted(why.into())).await);
        }
        match self.owner.end(true, positions).await {
            Ok(None) => {
                self.wrote_at = Moment::default();
                Ok(())
            }
            Ok(Some(cause)) => {
                Err(Error::aborted(format!("the transaction is aborted, because {cause}")))
            }
            Err(error) if error.code() == Some(ErrorCode::Fenced) => Err(error),
            Err(error) if error.kind() == ErrorKind::Unknown => Err(error),
            // An earlier attempt may have been taken.
            Err(error) => Err(error.in_doubt()),
        }
    }

    /// No commit has been asked for, so there will be none, whatever comes of the abort.
    async fn give_up(&mut self, cause: Error) -> Error {
        self.stop();
        match self.owner.settle().await {
            Err(error) if error.code() == Some(ErrorCode::Fenced) => error,
            _ if may_pass(&cause) => Error::aborted(cause.to_string()),
            // The same records would fail again.
            _ => cause.context("the transaction is aborted"),
        }
    }

    fn stop(&mut self) {
        self.owner.spoiled_at = self.owner.spoiled_at.max(self.wrote_at);
        std::mem::take(&mut self.used).values().for_each(|producer| producer.seal(false));
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        let has_written = !self.used.is_empty();
        self.stop();
        if let (true, Ok(runtime)) = (has_written && self.owner.is_unsettled, Handle::try_current())
        {
            let mut session = self.owner.session.clone();
            runtime.spawn(async move { session.end(false, Vec::new()).await });
        }
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("id", &self.owner.session.id).finish_non_exhaustive()
    }
}
