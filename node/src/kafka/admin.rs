//! The administration of topics, and what its requests have in common.
//!
//! Kafka's clients retry few of these requests, so a node itself waits out an election. A change is
//! answered once it has committed, and Metadata asks the controller, so any node then shows it.

mod create;
mod delete;
mod grow;
mod replicas;

use std::time::Duration;

use stamplog_proto::kafka::Code;
use stamplog_proto::v1::{Error, ErrorCode, Right};
use tokio::time::Instant;

use super::{Session, errors};
use crate::broker::Revision;
use crate::machine::Topic;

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

impl Session {
    /// `blame` is the code for a plan that the catalog refuses.
    pub(super) async fn revise(
        &self,
        name: &str,
        deadline: Instant,
        blame: Code,
        plan: impl Fn(&Topic) -> Revision<Refusal>,
    ) -> Result<(), Refusal> {
        self.check_topic(Right::Manage, name)?;
        let name = self.topic_name(name);
        let name = name.map_err(Refusal::blaming(Code::UNKNOWN_TOPIC_OR_PARTITION))?;
        self.broker.revise_topic(&name, deadline, plan).await.map_err(Refusal::blaming(blame))?
    }

    /// The nodes of each new partition, if they can be had.
    fn assignment<'a>(
        &self,
        partitions: impl Iterator<Item = &'a Vec<i32>>,
        replicas: usize,
    ) -> Result<Vec<Vec<u32>>, Refusal> {
        // A negative id becomes one that no node may have.
        let ids = |nodes: &Vec<i32>| nodes.iter().map(|&node| node as u32).collect();
        let assignment: Vec<_> = partitions.map(ids).collect();
        let check = self.broker.check_assignment(&assignment, replicas);
        check.map(|()| assignment).map_err(Refusal::blaming(Code::INVALID_REPLICA_ASSIGNMENT))
    }
}
