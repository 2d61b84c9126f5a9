//! The ways in which a command ends early.

use std::fmt::Display;
use std::io;

pub(super) type Result<T = (), E = Failure> = std::result::Result<T, E>;

#[derive(Debug, PartialEq)]
pub(super) enum Failure {
    /// A flag, variable or settings file is wrong.
    Usage(String),
    Failed(String),
    /// The work was not done, and there is nothing more to say.
    Quiet,
    /// Whoever read the output has seen enough.
    ClosedPipe,
}

impl Failure {
    pub(super) fn usage(message: impl Display) -> Failure {
        Failure::Usage(message.to_string())
    }

    pub(super) fn failed(message: impl Display) -> Failure {
        Failure::Failed(message.to_string())
    }

    /// For an error in writing to standard output.
    pub(super) fn output(error: io::Error) -> Failure {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Failure::ClosedPipe,
            _ => Failure::Failed(format!("cannot write to standard output: {error}")),
        }
    }

    /// For a command whose exit status is a promise, which a closed pipe must not turn into 0.
    pub(super) fn never_success(self) -> Failure {
        match self {
            Failure::ClosedPipe => Failure::Quiet,
            other => other,
        }
    }
}

impl From<stamplog_client::Error> for Failure {
    fn from(error: stamplog_client::Error) -> Failure {
        Failure::failed(error)
    }
}
