//! What the partitions of a producer share.

use std::sync::Arc;
use std::time::Duration;

use stamplog_proto::batch::{Part, ProducerStamp};
use stamplog_proto::name::TopicName;
use tokio::time::Instant;

use super::batch::Batch;
use crate::transport::Environment;
use crate::{Error, ErrorKind};

pub(super) struct Config {
    pub(super) topic: TopicName,
    pub(super) topic_id: u64,
    pub(super) batch_bytes: usize,
    pub(super) linger: Duration,
    pub(super) in_flight: usize,
    pub(super) buffer_bytes: usize,
    pub(super) deadline: Duration,
    pub(super) stop_on_failure: bool,
}

/// What the partitions of a producer account for together.
pub(super) struct Ledger {
    pub(super) env: Arc<dyn Environment>,
    /// The cost of all queued batches.
    pub(super) buffered: usize,
    /// The failure that the next flush reports.
    pub(super) failure: Option<Error>,
    /// Why no more records are taken.
    pub(super) stopped: Option<Error>,
    /// The latest fault that any partition was told of, and when.
    pub(super) fault: Option<(Instant, Arc<str>)>,
}

impl Ledger {
    pub(super) fn new_producer_id(&self) -> i64 {
        (self.env.random() >> 1) as i64
    }

    /// How a new partition's batches begin.
    pub(super) fn first_stamp(&self, transaction: Option<ProducerStamp>) -> (ProducerStamp, Part) {
        match transaction {
            Some(stamp) => (stamp, Part::Records),
            None => {
                (ProducerStamp { id: self.new_producer_id(), epoch: 0, sequence: 0 }, Part::None)
            }
        }
    }

    /// Accounts for a batch that has left its queue, and fails it unless it was acknowledged.
    pub(super) fn fail(&mut self, batch: &Batch, error: &Error) {
        self.buffered -= batch.cost();
        if !batch.outcome.is_settled() {
            keep_gravest(&mut self.failure, batch.fail(error));
        }
    }
}

/// Keeps the first error, unless that would hide that something may have been written.
pub(super) fn keep_gravest(kept: &mut Option<Error>, error: Error) {
    let in_doubt = |error: &Error| error.kind() == ErrorKind::Unknown;
    if kept.as_ref().is_none_or(|kept| in_doubt(&error) && !in_doubt(kept)) {
        *kept = Some(error);
    }
}
