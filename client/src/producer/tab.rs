//! A producer's part in a transaction.

use std::sync::atomic::AtomicUsize;

use stamplog_proto::batch::ProducerStamp;

use crate::{Error, ErrorCode};

/// What a transaction shares with its producers.
pub(crate) struct Tab {
    pub(crate) stamp: ProducerStamp,
    /// The sends that have begun, and have not got their records into a buffer.
    pub(crate) unsent: AtomicUsize,
}

/// Whether the same records may succeed in the next transaction.
pub(crate) fn may_pass(failure: &Error) -> bool {
    use ErrorCode::{OutOfOrderSequence, TransactionAborted};
    failure.is_transient()
        || matches!(failure.code(), Some(TransactionAborted | OutOfOrderSequence))
}
