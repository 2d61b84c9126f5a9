//! An operator: creates and deletes topics through the faults, and watches the cluster's health.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::RngExt;
use stamplog_client::{Client, ClusterStatus, ErrorKind, ProducerOptions, Record};
use tokio::time::sleep;

use super::{PAUSE, choices, connect, pause, persist};
use crate::cluster::disks::files_of;
use crate::cluster::nodes::Stage;
use crate::cluster::plan::up_to;

/// The topics whose fate the operator was told of.
#[derive(Default)]
pub(super) struct Topics {
    existing: BTreeMap<String, u64>,
    deleted: Vec<u64>,
    absent: Vec<String>,
}

pub(super) async fn churn_topics(stage: &Stage) -> Topics {
    let (client, random) = (connect(stage, 40).await, &mut choices(stage, 40));
    let mut topics = Topics::default();
    for round in 0.. {
        if stage
            .calm
            .run_until_cancelled(sleep(up_to(random, Duration::from_secs(3))))
            .await
            .is_none()
        {
            break;
        }
        let name = format!("scratch-{round}");
        let id = match client.create_topic(&name, stage.plan.topic_settings()).await {
            Ok(topic) => topic.id,
            Err(error) => {
                topics.absent.extend((error.kind() == ErrorKind::Retry).then_some(name));
                pause(stage, &error).await;
                continue;
            }
        };
        // It needs files for its deletion to remove. The write itself may fail.
        let options = ProducerOptions::default().deadline(Duration::from_secs(1));
        let write = async {
            client.producer(&name, options).await?.send(Record::new("scratch")).await?.await
        };
        if let Err(error) = write.await {
            pause(stage, &error).await;
        }
        if random.random_ratio(1, 4) {
            topics.existing.insert(name, id);
            continue;
        }
        match client.delete_topic(&name).await {
            Ok(()) => {
                topics.deleted.push(id);
                topics.absent.push(name);
            }
            Err(error) => {
                topics.existing.extend((error.kind() == ErrorKind::Retry).then_some((name, id)));
                pause(stage, &error).await;
            }
        }
    }
    topics
}

pub(super) async fn check_topics(stage: &Stage, client: &Client, topics: Topics) {
    let listed = persist(stage, || client.list_topics()).await;
    let id_of = |name: &str| listed.iter().find(|topic| topic.name == name).map(|topic| topic.id);
    let expected = topics.existing.into_iter().map(|(name, id)| (name, Some(id)));
    for (name, id) in expected.chain(topics.absent.into_iter().map(|name| (name, None))) {
        if id_of(&name) != id {
            let why = format!("topic {name} should have the id {id:?}, but has {:?}", id_of(&name));
            stage.history.borrow_mut().violate(why);
        }
    }
    for id in topics.deleted {
        while stage.disks.iter().any(|disk| files_of(disk, id) > 0) {
            tracing::debug!("the files of deleted topic {id} are still there");
            sleep(PAUSE).await;
        }
    }
}

/// Tells the nemesis when a wipe is within the promises.
pub(super) async fn watch_health(stage: &Stage, client: &Client) {
    loop {
        await_health(stage, client).await;
        sleep(5 * PAUSE).await;
    }
}

pub(super) async fn await_health(stage: &Stage, client: &Client) -> ClusterStatus {
    loop {
        let asked_at = turmoil::sim_elapsed();
        let status = persist(stage, || client.cluster_status()).await;
        if status.healthy {
            stage.ledger.borrow_mut().healthy_at = asked_at;
            return status;
        }
        tracing::debug!("not healthy: {}", status.problems.join("; "));
        sleep(3 * PAUSE).await;
    }
}
