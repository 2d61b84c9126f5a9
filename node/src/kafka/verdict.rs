//! What the requests of administration have in common: a deadline, and a verdict on each item.

use std::time::Duration;

use stamplog_proto::kafka::Code;
use stamplog_proto::v1::{Error, ErrorCode};
use tokio::time::Instant;

use super::errors;

/// A timeout of 0 asks Kafka not to wait, and some clients send that by default.
const LEAST_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_TIMEOUT: Duration = Duration::from_secs(600);

/// Why one item of a request has failed.
pub(super) struct Refusal(pub(super) Code, pub(super) String);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let code = match error.code() {
            // No other node would do better.
            ErrorCode::Unavailable => Code::REQUEST_TIMED_OUT,
            _ => errors::code(&error),
        };
        Self(code, error.message)
    }
}

impl Refusal {
    /// With `code` for an invalid argument, which Kafka reports by its kind.
    pub(super) fn blaming(code: Code) -> impl Fn(Error) -> Self {
        move |error| match error.code() {
            ErrorCode::InvalidArgument => Self(code, error.message),
            _ => error.into(),
        }
    }

    pub(super) fn repeated(what: &str) -> Self {
        Self(Code::INVALID_REQUEST, format!("the request names this {what} more than once"))
    }
}

/// An item's error code and message.
pub(super) fn verdict(result: Result<(), Refusal>) -> (Code, Option<String>) {
    result.map_or_else(|Refusal(code, why)| (code, Some(why)), |()| (Code::NONE, None))
}

pub(super) fn deadline(timeout_ms: i32) -> Instant {
    let timeout = Duration::from_millis(timeout_ms.max(0) as u64);
    Instant::now() + timeout.clamp(LEAST_TIMEOUT, MOST_TIMEOUT)
}
