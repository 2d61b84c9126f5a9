//! Writing records. `state` decides, `driver` acts, and this is the handle on both.

mod batch;
mod compress;
mod delivery;
mod driver;
mod ledger;
#[cfg(test)]
mod model;
mod options;
mod partition;
mod record;
mod state;
mod tab;
mod tiling;

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use stamplog_proto::MESSAGE_ALLOWANCE_BYTES;
use stamplog_proto::batch::{BatchBuilder, BatchError, HEADER_BYTES};
use tokio::time::Instant;

pub use delivery::{Ack, Delivery};
pub use options::ProducerOptions;
pub use record::Record;
pub use stamplog_proto::keys::partition_for_key;
pub(crate) use tab::{Tab, may_pass};

use crate::growth::Watch;
use crate::locate::{Located, unknown_partition};
use crate::pool::Pool;
use crate::transport::Environment;
use crate::{Error, ErrorCode};
use driver::{Driver, Shared};
use ledger::keep_gravest;
use state::{State, transaction_over};

/// The most that a batch takes in a request beside its own bytes.
const BATCH_FRAMING_BYTES: usize = 64;

fn max_batch_bytes(topic: &Located) -> usize {
    topic.max_record_bytes + MESSAGE_ALLOWANCE_BYTES - BATCH_FRAMING_BYTES
}

/// Writes records to one topic: in order within each partition, and never twice, however often it
/// has to retry.
///
/// Clones share one buffer. When the last is dropped, what is buffered is still sent for as long
/// as the runtime lives; [`flush`](Self::flush) waits for it.
///
/// ```no_run
/// # use stamplog_client::{Client, ProducerOptions, Record};
/// # async fn example(client: Client) -> Result<(), stamplog_client::Error> {
/// let producer = client.producer("orders", ProducerOptions::default()).await?;
/// for n in 0..1_000_000 {
///     producer.send(Record::new(format!("order {n}"))).await?;
/// }
/// producer.flush().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Producer(Arc<Handle>, Option<Arc<Tab>>);

struct Handle {
    shared: Arc<Shared>,
    env: Arc<dyn Environment>,
    topic: Located,
    /// The partition that takes all records.
    only: Option<u32>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.shared.close();
    }
}

impl Producer {
    pub(crate) fn start(pool: Arc<Pool>, topic: Located, options: ProducerOptions) -> Self {
        let env = pool.env.clone();
        let state = State::new(&topic, &options, pool.url.timeout(), env.clone(), Instant::now());
        let shared = Arc::new(Shared::new(state, &topic));
        let (codec, news) = (options.compression, Watch::new(pool.clone(), &topic));
        tokio::spawn(Driver { shared: shared.clone(), pool, topic_id: topic.id, codec }.run(news));
        let only = options.expected.map(|(partition, _)| partition);
        Self(Arc::new(Handle { shared, env, topic, only }), None)
    }

    /// A handle whose records belong to this transaction. All earlier handles stop working.
    pub(crate) fn begin(&self, transaction: Arc<Tab>) -> Self {
        self.0.shared.update(|inner| inner.state.begin(transaction.stamp, Instant::now()));
        Self(self.0.clone(), Some(transaction))
    }

    /// Takes no more records for the transaction. Unless it `sends`, it fails those that it has.
    pub(crate) fn seal(&self, sends: bool) {
        self.0.shared.update(|inner| {
            inner.state.seal();
            if !sends {
                inner.state.abort(&transaction_over());
            }
        });
    }

    /// How many partitions the topic has. Added ones count within seconds.
    pub fn partitions(&self) -> u32 {
        self.0.shared.partitions.load(Relaxed)
    }

    /// Whether the topic is elastic, so that only its keys choose a record's partition.
    pub fn is_elastic(&self) -> bool {
        self.0.topic.ranges.is_some()
    }

    /// Fails as [`send`](Self::send) would for a record that names this partition.
    pub fn check_partition(&self, partition: u32) -> Result<(), Error> {
        self.0.topic.check_fixed()?;
        if let Some(only) = self.0.only.filter(|&only| only != partition) {
            let why =
                format!("an expected offset is for partition {only}, and this is for {partition}");
            return Err(Error::invalid(why));
        }
        match self.partitions() {
            partitions if partition < partitions => Ok(()),
            partitions => Err(unknown_partition(&self.0.topic.name, partition, partitions)),
        }
    }

    /// The cluster's limit on a record's [size](Record::size).
    pub fn max_record_bytes(&self) -> usize {
        self.0.topic.max_record_bytes
    }

    /// Buffers a record, waiting only while the buffer is full. Await the [`Delivery`] for its
    /// acknowledgement.
    ///
    /// It goes to the partition that it names, else to [that of its key](partition_for_key), else
    /// to the next in turn. In an elastic topic a key's partition is the open one whose range has its
    /// hash. If this fails or is cancelled, the record is not sent.
    pub async fn send(&self, record: Record) -> Result<Delivery, Error> {
        self.on_send();
        self.check_record(&record)?;
        if self.check_batch(HEADER_BYTES + record.content.max_encoded_len()).is_err() {
            // That is only a bound, and the record may just fit.
            let mut alone = BatchBuilder::new();
            record.encode(&mut alone, 0);
            self.check_batch(alone.len())?;
        }
        let partition = match (record.partition.or(self.0.only), &record.content.key) {
            (Some(partition), _) => self.check_partition(partition).map(|()| Some(partition))?,
            (None, Some(key)) if !self.is_elastic() => {
                Some(partition_for_key(key, self.partitions()))
            }
            (None, _) => None,
        };
        let now_ms = self.0.env.now_ms();
        self.admit(|state| state.add(partition, &record, now_ms, Instant::now)).await
    }

    /// Sends `records` to `partition` as exactly one batch, which does not linger: all are written
    /// or none. The [`Ack`] is the first record's, and the others follow it.
    ///
    /// The batch may be up to 1 MiB larger than [`max_record_bytes`](Self::max_record_bytes),
    /// unless the topic has a [lower limit](crate::TopicSettings::max_batch_bytes).
    /// Keys, and partitions that the records name, do not affect where it goes.
    pub async fn send_batch(&self, partition: u32, records: &[Record]) -> Result<Delivery, Error> {
        self.send_whole(partition, None, records).await
    }

    /// Like [`send_batch`](Self::send_batch), but only if the partition ends at `offset`. Otherwise
    /// the delivery fails with the code `OffsetConflict`, and tells the [real end](Error::end_offset).
    /// The producer's own retries never conflict with their first attempt.
    pub async fn send_batch_at(
        &self,
        partition: u32,
        offset: u64,
        records: &[Record],
    ) -> Result<Delivery, Error> {
        self.send_whole(partition, Some(offset), records).await
    }

    async fn send_whole(
        &self,
        partition: u32,
        expected: Option<u64>,
        records: &[Record],
    ) -> Result<Delivery, Error> {
        self.on_send();
        self.check_partition(partition)?;
        if records.is_empty() {
            return Err(Error::invalid("a batch needs at least one record"));
        }
        let mut capacity = HEADER_BYTES;
        for record in records {
            self.check_record(record)?;
            capacity += record.content.max_encoded_len();
        }
        let mut builder = BatchBuilder::with_capacity(capacity.min(max_batch_bytes(&self.0.topic)));
        let now_ms = self.0.env.now_ms();
        for record in records {
            record.encode(&mut builder, now_ms);
            self.check_batch(builder.len())?;
        }
        self.admit(|state| state.add_batch(partition, builder, expected, Instant::now())).await
    }

    /// Waits until every record sent so far is acknowledged or has failed. It is an error if any
    /// has failed since the last flush.
    pub async fn flush(&self) -> Result<(), Error> {
        let mut deliveries = self.0.shared.update(|inner| {
            inner.state.hurry(Instant::now());
            VecDeque::from(inner.state.deliveries())
        });
        // Kept here too, in case a clone's flush takes the failure first.
        let mut seen = None;
        while let Some(delivery) = deliveries.pop_front() {
            match delivery.of_batch().await {
                Ok(moved) => deliveries.extend(moved),
                Err(error) => keep_gravest(&mut seen, error),
            }
        }
        self.0.shared.update(|inner| inner.state.take_failure()).or(seen).map_or(Ok(()), Err)
    }

    /// Unless [`admit`](Self::admit) takes its records, their transaction cannot commit.
    fn on_send(&self) {
        self.1.iter().for_each(|transaction| _ = transaction.unsent.fetch_add(1, Relaxed));
    }

    /// Calls `add` once the buffer has room.
    async fn admit(&self, add: impl FnOnce(&mut State) -> Delivery) -> Result<Delivery, Error> {
        // A loop of sends that never waits would keep the streams on its thread from running.
        tokio::task::coop::consume_budget().await;
        let shared = &self.0.shared;
        let mut add = Some(add);
        loop {
            // Made before the look at the buffer, so that no wake-up falls between the two.
            let room = shared.room.notified();
            let delivery = shared.update(|inner| {
                inner.state.check_transaction(self.1.as_ref().map(|it| it.stamp))?;
                if inner.state.has_room()? {
                    return Ok(add.take().map(|add| add(&mut inner.state)));
                }
                inner.senders_wait = true;
                inner.state.hurry(Instant::now());
                Ok::<_, Error>(None)
            });
            match (delivery, &self.1) {
                (Ok(None), _) => room.await,
                (Ok(Some(delivery)), transaction) => {
                    transaction.iter().for_each(|it| _ = it.unsent.fetch_sub(1, Relaxed));
                    return Ok(delivery);
                }
                (Err(error), Some(_)) if may_pass(&error) => {
                    return Err(Error::aborted(error.to_string()));
                }
                (Err(error), _) => return Err(error),
            }
        }
    }

    fn check_record(&self, record: &Record) -> Result<(), Error> {
        if record.content.key.is_none() && self.0.shared.needs_keys.load(Relaxed) {
            return Err(Error::invalid(BatchError::NoKey.to_string()));
        }
        let (size, limit) = (record.size(), self.max_record_bytes());
        if size > limit {
            let message = BatchError::RecordTooLarge { size, limit }.to_string();
            return Err(Error::coded(ErrorCode::RecordTooLarge, message));
        }
        Ok(())
    }

    fn check_batch(&self, bytes: usize) -> Result<(), Error> {
        let limit = self.0.shared.topic_limit.load(Relaxed);
        if bytes > limit {
            let message = BatchError::TooLargeForTopic { size: bytes, limit }.to_string();
            return Err(Error::coded(ErrorCode::RecordTooLarge, message));
        }
        let limit = max_batch_bytes(&self.0.topic);
        if bytes > limit {
            let message = format!(
                "the batch would be larger than the limit of {limit} bytes; split it, or raise \
                 the nodes' max-record-size"
            );
            return Err(Error::coded(ErrorCode::RecordTooLarge, message));
        }
        Ok(())
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("topic", &self.0.topic.name).finish_non_exhaustive()
    }
}
