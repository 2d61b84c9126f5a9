//! An operator: creates and deletes topics through the faults, and watches the cluster's health.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::RngExt;
use stamplog_client::{Client, ClusterStatus, ErrorCode, ErrorKind, ProducerOptions, Record};
use stamplog_storage::GroupId;
use tokio::time::sleep;

use super::{PAUSE, TOPIC, choices, connect, pause, persist};
use crate::cluster::disks::files_of;
use crate::cluster::plan::up_to;
use crate::cluster::stage::Stage;

/// Creates the topic that the history is about.
pub(in crate::cluster) async fn create_topic(stage: &Stage) {
    let policy = stage.plan.policy;
    stage.history.borrow_mut().allow_retention(policy.retention);
    if let Some(compaction) = policy.compaction {
        stage.history.borrow_mut().allow_compaction(compaction.tombstone_time);
    }
    let topic = ensure_topic(stage, &connect(stage, 10).await, TOPIC).await;
    let groups = (0..stage.plan.partitions).map(|partition| GroupId { topic, partition });
    stage.ledger.borrow_mut().groups = groups.collect();
}

/// Creates a topic however many tries that takes, and gives its id.
pub(in crate::cluster) async fn ensure_topic(stage: &Stage, client: &Client, name: &str) -> u64 {
    let plain = stage.plan.topic_settings();
    let settings = if name == TOPIC { stage.plan.policy.apply(plain) } else { plain };
    loop {
        match client.create_topic(name, settings.clone()).await {
            Ok(topic) => return topic.id,
            Err(error) if error.code() == Some(ErrorCode::TopicExists) => {
                return persist(stage, || client.describe_topic(name)).await.topic.id;
            }
            Err(error) => pause(stage, &error).await,
        }
    }
}

/// The topics whose fate the operator was told of.
#[derive(Default)]
pub(in crate::cluster) struct Topics {
    existing: BTreeMap<String, u64>,
    pub(super) deleted: Vec<u64>,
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
    topics.existing.insert("last".into(), ensure_topic(stage, &client, "last").await);
    topics
}

/// Checks that the topics are as the operator was told, and waits for the deleted ones' files to go.
pub(in crate::cluster) async fn check_topics(stage: &Stage, topics: Topics) {
    let client = connect(stage, 41).await;
    let listed = persist(stage, || client.list_topics()).await;
    let id_of = |name: &str| listed.iter().find(|topic| topic.name == name).map(|topic| topic.id);
    let expected = topics.existing.into_iter().map(|(name, id)| (name, Some(id)));
    for (name, id) in expected.chain(topics.absent.into_iter().map(|name| (name, None))) {
        if id_of(&name) != id {
            let why = format!("topic {name} should have the id {id:?}, but has {:?}", id_of(&name));
            stage.violate(why);
        }
    }
    for id in topics.deleted {
        while stage.disks.iter().any(|disk| files_of(disk, &[id]) > 0) {
            tracing::debug!("the files of deleted topic {id} are still there");
            sleep(PAUSE).await;
        }
    }
}

pub(in crate::cluster) async fn await_health(stage: &Stage) -> ClusterStatus {
    let client = connect(stage, 42).await;
    loop {
        let status = persist(stage, || client.cluster_status()).await;
        if status.healthy {
            return status;
        }
        tracing::debug!("not healthy: {}", status.problems.join("; "));
        sleep(2 * PAUSE).await;
    }
}
