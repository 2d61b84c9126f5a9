//! The clients: real producers, readers and an operator, whose every result is recorded.

pub(super) mod admin;
pub(super) mod bank;
pub(super) mod consumer;
pub(super) mod content;
mod counter;
pub(super) mod feed;
pub(super) mod groups;
pub(super) mod kafka;
pub(super) mod members;
pub(super) mod records;
mod removal;
mod streams;
mod tally;
pub(super) mod users;

use std::time::Duration;

use futures_util::future::{join, join_all};
use stamplog_client::{Client, Error, ErrorKind};
use tokio::time::sleep;

use super::host::{Condition, World};
use super::plan::{NODE_NAMES, Random};
use super::stage::Stage;

pub(super) const TOPIC: &str = "orders";
/// With which the clients log in, where they must.
pub(super) const ADMIN_PASSWORD: &str = "open-sesame";
const PAUSE: Duration = Duration::from_millis(100);

/// Works while the faults last, and then until every partition and the metadata have taken a write,
/// and the consumers have read all.
pub(super) async fn run(stage: &Stage) -> admin::Topics {
    let work = async {
        let topics = write(stage).await;
        stage.written.cancel();
        groups::drain(stage).await;
        kafka::drain(stage).await;
        topics
    };
    tokio::select! {
        topics = work => topics,
        never = groups::consume(stage) => match never {},
        never = kafka::consume(stage) => match never {},
    }
}

async fn write(stage: &Stage) -> admin::Topics {
    let work = async {
        admin::create_topic(stage).await;
        let producers = (0..stage.plan.producers).map(|index| records::produce(stage, index));
        let readers = (0..stage.plan.partitions).map(|partition| records::follow(stage, partition));
        tokio::select! {
            _ = join(join_all(producers), kafka::produce(stage)) => {}
            _ = join_all(readers) => {}
            () = records::browse(stage) => {}
            () = removal::operate(stage) => {}
            () = members::reshape(stage) => {}
        }
    };
    let ((), mut topics, deleted) =
        tokio::join!(work, admin::churn_topics(stage), streams::churn(stage));
    topics.deleted.extend(deleted);
    topics
}

/// Each `purpose` gets random numbers of its own.
pub(super) async fn connect(stage: &Stage, purpose: u64) -> Client {
    connect_from(stage, purpose, stage.conditions[stage.plan.clients()].clone()).await
}

async fn connect_from(stage: &Stage, purpose: u64, condition: Condition) -> Client {
    dial(stage, purpose, condition, &NODE_NAMES[..stage.plan.nodes]).await
}

/// A client that knows of no other node, until it locates a topic.
async fn connect_to(stage: &Stage, purpose: u64, node: usize) -> Client {
    dial(stage, purpose, stage.conditions[stage.plan.clients()].clone(), &[NODE_NAMES[node]]).await
}

async fn dial(stage: &Stage, purpose: u64, condition: Condition, hosts: &[&str]) -> Client {
    let login = stage.plan.settings.security.auth.then(|| format!("admin:{ADMIN_PASSWORD}@"));
    let url = format!("stamplog://{}{}?timeout=4s", login.unwrap_or_default(), hosts.join(","));
    let world = World::new(stage.plan.random(purpose), condition);
    persist(stage, || Client::connect_with(url.parse().expect("the URL is valid"), world.clone()))
        .await
}

/// A generator for a client's own choices, apart from the one that its library draws from.
fn choices(stage: &Stage, purpose: u64) -> Random {
    stage.plan.random(purpose + 1000)
}

/// Repeats a call until it succeeds. The director's time limit is what ends a hopeless one.
pub(super) async fn persist<T, F: Future<Output = Result<T, Error>>>(
    stage: &Stage,
    call: impl Fn() -> F,
) -> T {
    loop {
        match call().await {
            Ok(value) => return value,
            Err(error) => pause(stage, &error).await,
        }
    }
}

pub(super) async fn pause(stage: &Stage, error: &Error) {
    judge(stage, error);
    sleep(PAUSE).await;
}

/// Faults within the budget explain a failure that may pass. They explain no other.
fn judge(stage: &Stage, error: &Error) {
    tracing::debug!("{error}");
    let may_pass = matches!(error.kind(), ErrorKind::Retry | ErrorKind::Unknown);
    if !may_pass && !stage.ledger.borrow().over_budget {
        stage.violate(format!("a correct request was refused: {error}"));
    }
}
