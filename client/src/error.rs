//! Errors, grouped by what the caller can do next.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use stamplog_proto::name::NameError;
use stamplog_proto::v1::{self, ErrorCode};
use tonic::{Code, Status};

use crate::transport::{ConnectError, root_cause};

/// What the caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request certainly had no effect, and may succeed later. The client has already
    /// retried it for as long as it was allowed to.
    Retry,
    /// The request had no effect, and would fail again: correct it.
    Invalid,
    /// The request may or may not take effect. Sending a record again may write it twice.
    Unknown,
    /// Stored records, or a node's answer, are corrupt. It takes an operator.
    Damaged,
}

/// A failure of the client. It is displayed with its cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    code: Option<ErrorCode>,
    message: Arc<str>,
    /// The part of the message that tells of a node's failing disk.
    fault: Option<Arc<str>>,
    overtaken: Option<Overtaken>,
    end_offset: Option<u64>,
    /// TLS failed. A running client goes on trying, since a node's certificate can be mended.
    is_distrust: bool,
}

/// Retention or a truncation has removed records that a reader had yet to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overtaken {
    /// The partition.
    pub partition: u32,
    /// The offset that the reader wanted.
    pub offset: u64,
    /// Where the partition starts now.
    pub start_offset: u64,
}

impl Overtaken {
    pub(crate) fn into_error(self, topic: impl Display) -> Error {
        let Self { partition, offset, start_offset } = self;
        let message = format!(
            "offset {offset} is out of range: partition {partition} of {topic} now starts at \
             {start_offset}, and the records before that were removed"
        );
        Error { overtaken: Some(self), ..Error::coded(ErrorCode::OffsetOutOfRange, message) }
    }
}

impl Error {
    /// What the caller can do about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The API's code for the cause, if it has one. A broken connection has none.
    pub fn code(&self) -> Option<ErrorCode> {
        self.code
    }

    /// The details, if the code is `OffsetOutOfRange` because the offset has been removed.
    pub fn overtaken(&self) -> Option<Overtaken> {
        self.overtaken
    }

    /// Where the partition ends, if the code is `OffsetConflict`.
    pub fn end_offset(&self) -> Option<u64> {
        self.end_offset
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<Arc<str>>) -> Self {
        Self {
            kind,
            code: None,
            message: message.into(),
            fault: None,
            overtaken: None,
            end_offset: None,
            is_distrust: false,
        }
    }

    /// The error that a node would give.
    pub(crate) fn coded(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::from_node(&v1::Error::new(code, message))
    }

    /// The transaction is over, and its records may succeed in the next.
    pub(crate) fn aborted(message: String) -> Self {
        Self::coded(ErrorCode::TransactionAborted, message).with_kind(ErrorKind::Retry)
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::coded(ErrorCode::InvalidArgument, message)
    }

    pub(crate) fn from_node(error: &v1::Error) -> Self {
        // By range, so that the codes of a newer node land in the right group.
        let kind = match error.code {
            _ if error.code() == ErrorCode::Damaged => ErrorKind::Damaged,
            1..10 => ErrorKind::Retry,
            20.. => ErrorKind::Invalid,
            _ => ErrorKind::Unknown,
        };
        let fault = (!error.fault.is_empty()).then(|| error.fault.as_str().into());
        Self {
            kind,
            code: error.code.try_into().ok(),
            message: error.message.as_str().into(),
            fault,
            overtaken: None,
            end_offset: (error.code() == ErrorCode::OffsetConflict).then_some(error.end_offset),
            is_distrust: false,
        }
    }

    /// Explains a status that holds no error of Stamplog's own.
    pub(crate) fn from_transport(address: &str, status: &Status) -> Self {
        let first: &(dyn std::error::Error + 'static) = status;
        let mut causes = std::iter::successors(Some(first), |error| error.source());
        if let Some(error) = causes.find_map(|error| error.downcast_ref::<ConnectError>()) {
            return error.clone().into();
        }
        let cause = match first.source() {
            Some(source) => root_cause(source),
            None => format!("{} ({:?})", status.message(), status.code()),
        };
        match status.code() {
            Code::Unimplemented => Self::new(
                ErrorKind::Invalid,
                format!(
                    "{address} does not serve Stamplog's client API, so it may be a node's peer \
                     port; check the port, which for clients is the node's `listen` (7400+id by \
                     default)"
                ),
            ),
            // tonic's answer to a message that is over its limit, before any of it is decoded.
            Code::OutOfRange => {
                Self::invalid(format!("the call to {address} is too large: {}", status.message()))
            }
            _ => Self::new(ErrorKind::Unknown, format!("the call to {address} failed: {cause}")),
        }
    }

    pub(crate) fn silent(who: impl Display) -> Self {
        Self::new(ErrorKind::Unknown, format!("{who} does not answer"))
    }

    /// Whether another attempt at an idempotent request can end differently.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self.kind, ErrorKind::Retry | ErrorKind::Unknown)
    }

    pub(crate) fn is_distrust(&self) -> bool {
        self.is_distrust
    }

    pub(crate) fn fault(&self) -> Option<&Arc<str>> {
        self.fault.as_ref()
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Marks the failure of a request of which some attempt may have taken effect.
    pub(crate) fn in_doubt(self) -> Self {
        let message = format!("{} (the outcome is unknown)", self.message).into();
        Self { kind: ErrorKind::Unknown, message, ..self }
    }

    pub(crate) fn advise(self, advice: impl Display) -> Self {
        Self { message: format!("{}; {advice}", self.message).into(), ..self }
    }

    pub(crate) fn context(self, context: impl Display) -> Self {
        Self { message: format!("{context}: {}", self.message).into(), ..self }
    }
}

impl From<NameError> for Error {
    fn from(error: NameError) -> Self {
        Self::invalid(error.to_string())
    }
}

impl From<ConnectError> for Error {
    fn from(error: ConnectError) -> Self {
        Self { is_distrust: error.is_lasting, ..Self::new(ErrorKind::Retry, error.to_string()) }
    }
}

/// The most telling of the failures that lead up to a deadline.
#[derive(Default)]
pub(crate) struct Cause {
    error: Option<Error>,
    /// The latest fault. It outlasts later errors, which may tell only of its effects.
    fault: Option<Arc<str>>,
}

impl Cause {
    pub(crate) fn note(&mut self, error: &Error) {
        // "No quorum" explains a refused connection, which in turn explains why the client keeps
        // asking nodes that are not the primary.
        let rank = |error: &Error| match error.code {
            Some(ErrorCode::NotPrimary) => 0,
            None => 1,
            Some(ErrorCode::OutcomeUnknown) => 2,
            Some(_) => 3,
        };
        if self.error.as_ref().is_none_or(|known| rank(error) >= rank(known)) {
            self.error = Some(error.clone());
        }
        self.fault = error.fault.clone().or(self.fault.take());
    }

    /// Notes a fault that another request has met. One of its own says more.
    pub(crate) fn note_nearby(&mut self, fault: &Arc<str>) {
        self.fault.get_or_insert_with(|| fault.clone());
    }

    /// Notes an attempt that is unanswered at the deadline. It may only just have been sent, so
    /// any failure says more.
    pub(crate) fn note_silence(&mut self, who: impl Display) {
        self.error.get_or_insert_with(|| Error::silent(who));
    }

    /// The error for `what` not having happened within `limit`. Its kind is `Retry`.
    pub(crate) fn timed_out(&self, what: impl Display, limit: Duration) -> Error {
        let mut cause =
            self.error.clone().unwrap_or_else(|| Error::new(ErrorKind::Retry, "no answer"));
        if let Some(fault) = self.fault.as_ref().filter(|_| cause.fault.is_none()) {
            cause = cause.advise(format_args!("earlier, {fault}"));
        }
        let limit = humantime::format_duration(limit);
        cause.context(format_args!("{what} within {limit}")).with_kind(ErrorKind::Retry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at_deadline(cause: &Cause) -> String {
        cause.timed_out("no write", Duration::from_secs(1)).to_string()
    }

    #[test]
    fn a_fault_outlasts_later_errors_and_is_told_once() {
        let electing = v1::Error::new(ErrorCode::Unavailable, "electing");
        let message = "electing; no space".into();
        let faulty = v1::Error { message, fault: "no space".into(), ..electing.clone() };
        let mut cause = Cause::default();
        cause.note(&Error::from_node(&faulty));
        assert_eq!(at_deadline(&cause), "no write within 1s: electing; no space");
        cause.note(&Error::from_node(&electing));
        cause.note_nearby(&"no descriptor".into());
        assert_eq!(at_deadline(&cause), "no write within 1s: electing; earlier, no space");
    }

    #[test]
    fn silence_is_explained_by_a_fault_that_another_request_met() {
        let mut cause = Cause::default();
        cause.note_silence("node 0");
        cause.note_nearby(&"no space".into());
        let expected = "no write within 1s: node 0 does not answer; earlier, no space";
        assert_eq!(at_deadline(&cause), expected);
    }
}
