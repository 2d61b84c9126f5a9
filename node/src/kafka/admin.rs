//! The administration of topics, and what its requests have in common.
//!
//! Kafka's clients retry few of these requests, so a node itself waits out an election. A change is
//! answered once it has committed, and Metadata asks the controller, so any node then shows it.

mod create;
mod delete;
mod grow;
mod replicas;

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use stamplog_proto::kafka::Code;
use stamplog_proto::v1::{AlterTopicRequest, Error, ErrorCode};
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Session, errors};
use crate::broker::Extras;
use crate::machine::Topic;

/// A timeout of 0 asks Kafka not to wait, and some clients send that by default.
const LEAST_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_TIMEOUT: Duration = Duration::from_secs(600);
const RETRY: Duration = Duration::from_millis(50);

/// How many items of a request are under way together, and so can share a sync.
const AT_ONCE: usize = 16;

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

/// The first item of each key, in order, with whether others had that key too.
pub(super) fn distinct<T, K: Ord>(items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<(T, bool)> {
    let (mut places, mut firsts) = (BTreeMap::new(), Vec::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert(firsts.len());
        match firsts.get_mut(place) {
            Some((_, is_repeated)) => *is_repeated = true,
            None => firsts.push((item, false)),
        }
    }
    firsts
}

/// The answer to each item, in order.
pub(super) async fn each<T, F: Future>(items: Vec<T>, answer: impl Fn(T) -> F) -> Vec<F::Output> {
    let (mut items, mut answers) = (items.into_iter(), Vec::new());
    while items.len() > 0 {
        let turn: Vec<_> = items.by_ref().take(AT_ONCE).map(&answer).collect();
        answers.extend(join_all(turn).await);
        // Thousands of answers that wait for nothing must not hold up the node's heartbeats.
        consume_budget().await;
    }
    answers
}

/// Repeats a call for as long as there is no controller. A change must keep its request id.
pub(super) async fn persist<T, F: Future<Output = Result<T, Error>>>(
    deadline: Instant,
    call: impl Fn() -> F,
) -> Result<T, Error> {
    let mut last = Error::new(ErrorCode::OutcomeUnknown, "the request's time is up");
    while Instant::now() < deadline {
        match timeout_at(deadline, call()).await {
            Ok(Err(error))
                if matches!(error.code(), ErrorCode::Unavailable | ErrorCode::OutcomeUnknown) =>
            {
                last = error;
            }
            Ok(result) => return result,
            Err(_) => break,
        }
        sleep(RETRY).await;
    }
    Err(last)
}

impl Session {
    /// Alters a topic as `plan` says, if it says anything. The plan is made anew if another change
    /// comes first, so neither is lost. `blame` is the code for a plan that the catalog refuses.
    pub(super) async fn revise(
        &self,
        name: &str,
        deadline: Instant,
        blame: Code,
        plan: impl Fn(&Topic) -> Result<Option<(AlterTopicRequest, Extras)>, Refusal>,
    ) -> Result<(), Refusal> {
        let name = self.topic_name(name);
        let name = name.map_err(Refusal::blaming(Code::UNKNOWN_TOPIC_OR_PARTITION))?.to_string();
        loop {
            let topic = persist(deadline, || self.broker.topic_named(&name)).await?;
            let Some((request, extras)) = plan(&topic)? else { return Ok(()) };
            let request_id = self.broker.new_request_id();
            let request = AlterTopicRequest { topic: name.clone(), request_id, ..request };
            let extras = Extras { version: Some(topic.version), ..extras };
            let alter = || self.broker.alter_topic_with(request.clone(), extras.clone());
            match persist(deadline, alter).await {
                Err(error) if error.code() == ErrorCode::Fenced => {}
                result => return result.map(drop).map_err(Refusal::blaming(blame)),
            }
        }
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
