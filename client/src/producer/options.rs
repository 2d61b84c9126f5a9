//! The settings of a producer.

use std::time::Duration;

use crate::{Codec, Error};

/// A partition remembers this many batches of a producer, and so can answer their retries.
const MAX_IN_FLIGHT: usize = 5;

/// The settings of a [`Producer`](crate::Producer).
#[derive(Clone, Debug)]
#[must_use]
pub struct ProducerOptions {
    pub(super) batch_bytes: usize,
    pub(super) linger: Duration,
    pub(super) in_flight: usize,
    pub(super) buffer_bytes: usize,
    pub(super) deadline: Option<Duration>,
    pub(super) stop_on_failure: bool,
    pub(super) compression: Codec,
    pub(crate) expected: Option<(u32, u64)>,
}

impl Default for ProducerOptions {
    fn default() -> Self {
        Self {
            batch_bytes: 256 << 10,
            linger: Duration::ZERO,
            in_flight: MAX_IN_FLIGHT,
            buffer_bytes: 32 << 20,
            deadline: None,
            stop_on_failure: false,
            compression: Codec::None,
            expected: None,
        }
    }
}

impl ProducerOptions {
    /// The size of a full batch: 256 KiB by default. A larger record gets a batch to itself.
    /// A topic's [own limit](crate::TopicSettings::max_batch_bytes) lowers it.
    pub fn batch_bytes(self, batch_bytes: usize) -> Self {
        Self { batch_bytes, ..self }
    }

    /// How long a batch that is not full waits for more records. By default it does not wait, and
    /// fills only while the partition has no free slot in flight.
    pub fn linger(self, linger: Duration) -> Self {
        Self { linger, ..self }
    }

    /// How many unacknowledged batches a partition may have: 1 to 5, and 5 by default.
    pub fn in_flight(self, in_flight: usize) -> Self {
        Self { in_flight, ..self }
    }

    /// How many unacknowledged bytes make sending wait: 32 MiB by default.
    pub fn buffer_bytes(self, buffer_bytes: usize) -> Self {
        Self { buffer_bytes, ..self }
    }

    /// How long a batch is retried, from its first record and beyond any linger. By default it is
    /// the connection's timeout.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Whether one failed batch ends the producer, so that each partition holds a prefix of the
    /// records that were meant for it. By default later records go on.
    pub fn stop_on_failure(self, stop_on_failure: bool) -> Self {
        Self { stop_on_failure, ..self }
    }

    /// How batches are compressed: not at all by default. Readers need no setting.
    ///
    /// All sizes and limits count uncompressed bytes. A batch is sent as it is if compression would
    /// not make it smaller, or if it is over the 16 MiB that a node is willing to decompress.
    pub fn compression(self, compression: Codec) -> Self {
        Self { compression, ..self }
    }

    /// Writes all records to `partition`, at consecutive offsets from `offset` or not at all. Each
    /// batch is [conditional](crate::Producer::send_batch_at), and the first failure ends the producer.
    pub fn expect_offset(self, partition: u32, offset: u64) -> Self {
        Self { expected: Some((partition, offset)), ..self }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if !(1..=MAX_IN_FLIGHT).contains(&self.in_flight) {
            let given = self.in_flight;
            let message = format!("in_flight must be 1 to {MAX_IN_FLIGHT} batches, not {given}");
            return Err(Error::invalid(message));
        }
        if self.buffer_bytes == 0 || self.deadline == Some(Duration::ZERO) {
            return Err(Error::invalid("buffer_bytes and deadline must be more than zero"));
        }
        Ok(())
    }
}
