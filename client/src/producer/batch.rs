//! One batch, from its first record to its outcome.

use std::sync::Arc;

use bytes::Bytes;
use stamplog_proto::batch::{self, BatchBuilder, Part, ProducerStamp};
use tokio::time::Instant;

use super::delivery::{Delivery, Outcome};
use crate::Error;

/// What a batch costs beside its bytes, so that the buffer also bounds a flood of tiny ones.
const OVERHEAD_BYTES: usize = 256;

/// One sending of a batch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Attempt {
    pub(super) id: u64,
    pub(super) node: u32,
    /// Whether all earlier batches were acknowledged when it was sent.
    pub(super) led: bool,
}

enum Body {
    Building(BatchBuilder),
    Sent(Bytes),
}

pub(super) struct Batch {
    body: Body,
    pub(super) records: u32,
    /// Where the partition must end for it to be written.
    pub(super) expected: Option<u64>,
    /// Whether it takes no more records.
    closed: bool,
    /// When it stops lingering.
    pub(super) due: Instant,
    pub(super) deadline: Instant,
    /// `None` until it is sent, and again when its epoch is given up.
    pub(super) stamp: Option<ProducerStamp>,
    /// The attempt whose error would be acted on. `None` while the batch waits to be sent.
    pub(super) current: Option<u64>,
    /// The attempts that may yet be answered, abandoned ones included.
    pub(super) unanswered: Vec<Attempt>,
    /// Whether an attempt that is over may have been written.
    pub(super) in_doubt: bool,
    pub(super) outcome: Arc<Outcome>,
}

impl Batch {
    pub(super) fn new(builder: BatchBuilder, due: Instant, deadline: Instant) -> Self {
        Self {
            records: builder.records(),
            expected: None,
            body: Body::Building(builder),
            closed: false,
            due,
            deadline,
            stamp: None,
            current: None,
            unanswered: Vec::new(),
            in_doubt: false,
            outcome: Arc::default(),
        }
    }

    pub(super) fn len(&self) -> usize {
        match &self.body {
            Body::Building(builder) => builder.len(),
            Body::Sent(bytes) => bytes.len(),
        }
    }

    /// Its share of the producer's buffer.
    pub(super) fn cost(&self) -> usize {
        self.len() + OVERHEAD_BYTES
    }

    pub(super) fn was_sent(&self) -> bool {
        matches!(self.body, Body::Sent(_))
    }

    /// Lets `encode` add one record, unless the batch is closed or longer than `max_len`.
    /// Also returns by how much it grew.
    pub(super) fn try_add(
        &mut self,
        max_len: usize,
        encode: impl FnOnce(&mut BatchBuilder),
    ) -> Option<(Delivery, usize)> {
        let Body::Building(builder) = &mut self.body else { return None };
        let before = builder.len();
        if self.closed || before > max_len {
            return None;
        }
        encode(builder);
        self.records += 1;
        Some((Delivery::new(self.outcome.clone(), self.records - 1), builder.len() - before))
    }

    /// Takes no more records, and stops lingering.
    pub(super) fn close(&mut self, now: Instant) {
        self.closed = true;
        self.due = self.due.min(now);
    }

    /// The bytes to send. Without a stamp it takes `next`, and advances it.
    pub(super) fn stamped(&mut self, next: &mut ProducerStamp, part: Part) -> Bytes {
        let is_new = self.stamp.is_none();
        if is_new {
            self.stamp = Some(*next);
            next.sequence = batch::sequence_after(next.sequence, self.records);
        }
        let bytes = match std::mem::replace(&mut self.body, Body::Sent(Bytes::new())) {
            Body::Building(builder) => builder.finish_as(part, self.stamp),
            Body::Sent(bytes) if is_new => {
                batch::restamp(bytes, self.stamp).expect("a batch of our own is intact")
            }
            Body::Sent(bytes) => bytes,
        };
        self.body = Body::Sent(bytes.clone());
        bytes
    }

    /// For a batch that is to be made anew, for other partitions.
    pub(super) fn into_records(self) -> impl Iterator<Item = batch::Record> {
        let bytes = match self.body {
            Body::Building(builder) => builder.finish(None),
            Body::Sent(bytes) => bytes,
        };
        let records = batch::records(&bytes).expect("a batch of our own is intact");
        records.map(|next| next.expect("a batch of our own is intact").1)
    }

    /// Settles it with `error`, which is definite only if no attempt can have been written.
    pub(super) fn fail(&self, error: &Error) -> Error {
        let in_doubt = self.in_doubt || !self.unanswered.is_empty();
        let error = if in_doubt { error.clone().in_doubt() } else { error.clone() };
        self.outcome.settle(Err(error.clone()));
        error
    }
}
