//! The settings of a transactional producer.

use std::time::Duration;

use crate::ProducerOptions;

/// The settings of a [`TransactionalProducer`](crate::TransactionalProducer).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TransactionOptions {
    pub(super) timeout: Option<Duration>,
    pub(super) producer: ProducerOptions,
}

impl TransactionOptions {
    /// How long a transaction may be open before the cluster aborts it: at most 15 min, and 1 min
    /// by default. If its producer dies, readers wait that long.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// How records are sent. Each topic has a buffer of its own, and always
    /// [stops on a failure](ProducerOptions::stop_on_failure). An
    /// [expected offset](ProducerOptions::expect_offset) serves one transaction: its marker then
    /// moves the end.
    pub fn producer(self, producer: ProducerOptions) -> Self {
        Self { producer, ..self }
    }
}
