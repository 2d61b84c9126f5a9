//! The clients: real producers, readers and administrators, whose every result is recorded.

mod admin;
mod records;

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use stamplog_client::{Client, Error, ErrorCode, ErrorKind};
use tokio::time::sleep;

use crate::cluster::host::World;
use crate::cluster::nodes::Stage;
use crate::cluster::plan::{Random, node_name};
use crate::history::ReadLog;

/// The host that all clients run on.
pub(crate) const CLIENTS: &str = "clients";

const TOPIC: &str = "orders";
const PAUSE: Duration = Duration::from_millis(100);

/// Runs through the faults, sees the cluster recover, and reads what it then holds.
pub(crate) async fn run(stage: Rc<Stage>) -> Vec<ReadLog> {
    let stage = &*stage;
    let client = connect(stage, 10).await;
    let work = async {
        let id = loop {
            match client.create_topic(TOPIC, stage.plan.topic_settings()).await {
                Err(error) if error.code() != Some(ErrorCode::TopicExists) => {
                    pause(stage, &error).await
                }
                _ => break persist(stage, || client.describe_topic(TOPIC)).await.topic.id,
            }
        };
        stage.ledger.borrow_mut().topic = Some(id);
        let producers = (0..stage.plan.producers).map(|index| records::produce(stage, index));
        let readers = (0..stage.plan.partitions).map(|partition| records::follow(stage, partition));
        tokio::select! {
            _ = join_all(producers) => {}
            _ = join_all(readers) => {}
        }
    };
    let watch = stage.calm.run_until_cancelled(admin::watch_health(stage, &client));
    let ((), _, topics) = tokio::join!(work, watch, admin::churn_topics(stage));

    tracing::info!("the workload has ended; waiting for a healthy cluster");
    let status = admin::await_health(stage, &client).await;
    admin::check_topics(stage, &client, topics).await;
    let mut logs = Vec::new();
    for partition in 0..stage.plan.partitions {
        let log = records::read_all(stage, &client, partition).await;
        let reported =
            status.losses.iter().filter(|l| l.topic.ends_with(TOPIC) && l.partition == partition);
        if !reported.map(|loss| &loss.gap).eq(&log.gaps) {
            let why = format!(
                "the status does not list the gaps {:?} of partition {partition}",
                log.gaps
            );
            stage.history.borrow_mut().violate(why);
        }
        logs.push(log);
    }
    logs
}

async fn connect(stage: &Stage, purpose: u64) -> Client {
    let nodes: Vec<_> = (0..stage.plan.nodes).map(node_name).collect();
    let url = format!("stamplog://{}?timeout=4s", nodes.join(","));
    let world = World::new(stage.plan.random(purpose));
    persist(stage, || Client::connect_with(url.parse().expect("the URL is valid"), world.clone()))
        .await
}

/// A generator for a client's own choices, apart from the one that its library draws from.
fn choices(stage: &Stage, purpose: u64) -> Random {
    stage.plan.random(purpose + 1000)
}

/// Repeats a call until it succeeds. The run's time limit is what ends a hopeless one.
async fn persist<T, F: Future<Output = Result<T, Error>>>(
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

/// Faults explain a failure that may pass. They explain no other.
async fn pause(stage: &Stage, error: &Error) {
    tracing::debug!("{error}");
    if !matches!(error.kind(), ErrorKind::Retry | ErrorKind::Unknown) {
        stage.history.borrow_mut().violate(format!("a correct request was refused: {error}"));
    }
    sleep(PAUSE).await;
}
