//! Writes: each is checked once, here, before any shard sees it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use stamplog_proto::batch::{self, BatchError, BatchHeader, Codec};
use stamplog_proto::v1::{Error, ErrorCode, Right};
use stamplog_storage::{GroupId, entry_format};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::Instant;

use super::access::Flow;
use super::transactions::Refusals;
use super::{Broker, Permit, Visit};
use crate::machine::{Intent, Terms};
use crate::memory::Account;
use crate::shard::{Command, Committed, Write};

/// What a write costs beside its payload, so that small ones are bounded in number too.
const WRITE_OVERHEAD_BYTES: usize = 1 << 10;

/// A bound on the memory of unanswered writes.
pub(super) struct Budget {
    bytes: usize,
    free: Arc<Semaphore>,
}

impl Budget {
    pub(super) fn new(bytes: usize) -> Self {
        Self { bytes, free: Arc::new(Semaphore::new(bytes)) }
    }

    /// Waits for room. A payload that is larger than the budget waits for all of it.
    async fn take(&self, payload: &Bytes) -> OwnedSemaphorePermit {
        let cost = (payload.len() + WRITE_OVERHEAD_BYTES).min(self.bytes) as u32;
        self.free.clone().acquire_many_owned(cost).await.expect("the budget is never closed")
    }
}

/// A write that has its place in a shard's queue.
pub(crate) struct Pending(oneshot::Receiver<Result<Committed, Error>>);

impl Pending {
    pub(crate) async fn outcome(self) -> Result<Committed, Error> {
        self.0.await.unwrap_or_else(|_| {
            let why = "the replica closed before the write committed";
            Err(Error::new(ErrorCode::OutcomeUnknown, why))
        })
    }
}

/// What a request's batches need before any of them is written.
pub(crate) struct Clearance {
    account: Arc<Account>,
    permit: Permit,
    unjoined: Refusals,
    /// How long the user's quota holds up its next request.
    pub(crate) throttle: Duration,
}

impl Broker {
    /// Waits for the caller's quota, and opens the batches' transactions in their partitions.
    pub(crate) async fn clear(
        &self,
        visit: &Visit,
        mut batches: Vec<(GroupId, &Bytes)>,
    ) -> Result<Clearance, Error> {
        let permit = self.paced_permit(visit.caller, Flow::Write).await?;
        batches.retain(|(group, _)| self.check_writer(&permit, *group).is_ok());
        let throttle =
            self.charge(&permit, Flow::Write, batches.iter().map(|(_, it)| it.len()).sum());
        let account = visit.request.account.clone();
        let unjoined = self.enlist(&permit, batches).await;
        Ok(Clearance { account, permit, throttle, unjoined })
    }

    fn check_writer(&self, permit: &Permit, group: GroupId) -> Result<(), Error> {
        match permit.user() {
            Some(_) => permit.check_topic(Right::Write, group.topic, &self.latest_catalog()),
            None => Ok(()),
        }
    }

    /// For an idempotent producer that cannot choose its own.
    pub(crate) fn new_producer_id(&self) -> i64 {
        (self.context.environment.random() >> 1) as i64
    }

    /// Queues a record batch, waiting while the node is too far behind. Batches that are given
    /// one after another reach their log in that order.
    pub(crate) async fn write(
        &self,
        clearance: &Clearance,
        GroupId { topic, partition }: GroupId,
        batch: Bytes,
        terms: Terms,
    ) -> Result<Pending, Error> {
        let group = Self::partition(topic, partition)?;
        self.check_writer(&clearance.permit, group)?;
        self.learn_of(group).await?;
        let terms = Terms { is_sealed: self.check_phase(group).await?, ..terms };
        clearance.unjoined.check(group, &batch)?;
        self.served(group)?;
        let limit = self.context.config.max_record_bytes;
        let settings = self.context.catalog.borrow().with_id(topic).map(|it| it.settings);
        let settings = settings.unwrap_or_default();
        if let Some(limit) = settings.max_batch_bytes.filter(|&most| batch.len() as u64 > most) {
            let (size, limit) = (batch.len(), limit as usize);
            return Err(refusal(BatchError::TooLargeForTopic { size, limit }));
        }
        let validate = if settings.compact { batch::validate_keyed } else { batch::validate };
        let verdict = if BatchHeader::parse(&batch).is_ok_and(|it| it.codec != Codec::None) {
            let batch = batch.clone();
            self.decompressing(move || validate(&batch, limit)).await
        } else {
            validate(&batch, limit)
        };
        let header = verdict.map_err(refusal)?;
        let most = self.config().max_batch_bytes();
        if batch.len() > most {
            let why = format!(
                "a batch of {} bytes is over the limit of {most}; split it, or raise the nodes' \
                 max-record-size",
                batch.len()
            );
            return Err(Error::new(ErrorCode::RecordTooLarge, why));
        }
        let batch = batch::retime(batch, header.max_timestamp_ms, false).map_err(refusal)?;
        let header = BatchHeader { log_append_time: settings.log_append_time, ..header };
        if settings.is_elastic() && !terms.is_sealed {
            self.meter(group, &settings.scaling, &batch, &header).await;
        }
        let _excuse = clearance.account.excuse();
        self.submit(group, batch, Intent::Batch(header, terms)).await
    }

    pub(super) async fn submit(
        &self,
        group: GroupId,
        payload: Bytes,
        intent: Intent,
    ) -> Result<Pending, Error> {
        self.led(group)?;
        let checksum = entry_format::checksum(&payload);
        let budget = match group {
            GroupId::METADATA => &self.metadata_budget,
            _ if group.is_internal() => &self.coordinator_budget,
            _ => &self.write_budget,
        };
        let since = Instant::now();
        let budget = budget.take(&payload).await;
        let (reply, answer) = oneshot::channel();
        let write = Write { payload, checksum, intent, reply, budget, since };
        self.shards.command(group, Command::Write(write)).await;
        Ok(Pending(answer))
    }
}

fn refusal(error: BatchError) -> Error {
    let code = match error {
        BatchError::RecordTooLarge { .. }
        | BatchError::DecompressedTooLarge
        | BatchError::TooManyHeaders(_)
        | BatchError::TooLargeForTopic { .. } => ErrorCode::RecordTooLarge,
        BatchError::Checksum { .. } => ErrorCode::CorruptBatch,
        _ => ErrorCode::InvalidArgument,
    };
    Error::new(code, error.to_string())
}
