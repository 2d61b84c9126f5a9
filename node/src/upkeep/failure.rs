//! Why some work was not done.

use stamplog_storage::{ReadError, WriteError};

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error("{0}")]
    Other(String),
    /// The replica has moved on, or a peer is not ready. That is routine.
    #[error("it must be tried again")]
    Later,
}
