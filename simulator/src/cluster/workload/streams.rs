//! An operator who makes one stream and its topic again and again, and looks for old records.

use std::time::Duration;

use rand::RngExt;
use stamplog_client::{
    Client, Error, Event, ProducerOptions, ReaderOptions, Record, TopicSettings,
};
use tokio::time::sleep;

use super::{choices, connect, pause};
use crate::cluster::plan::up_to;
use crate::cluster::stage::Stage;

/// Gives the ids of the topics that it has deleted.
pub(super) async fn churn(stage: &Stage) -> Vec<u64> {
    let (random, mut deleted) = (&mut choices(stage, 44), Vec::new());
    if !random.random_ratio(1, 3) {
        return deleted;
    }
    let (client, mut names, mut has_stream) = (connect(stage, 44).await, 0, false);
    let rest = Duration::from_secs(3);
    while stage.calm.run_until_cancelled(sleep(up_to(random, rest))).await.is_some() {
        let (stream, takes_stream) = (format!("stream-{names}"), random.random());
        let life = async {
            if !has_stream {
                client.create_stream(&stream).await?;
            }
            let topic = format!("{stream}/events");
            let id = live(stage, &client, &topic, deleted.len()).await?;
            match takes_stream {
                true => client.delete_stream(&stream, true).await.map(|()| id),
                false => client.delete_topic(&topic).await.map(|()| id),
            }
        };
        match stage.calm.run_until_cancelled(life).await {
            Some(Ok(id)) => {
                deleted.push(id);
                has_stream = !takes_stream;
            }
            // A request whose outcome is unknown may yet strike whatever has that name.
            Some(Err(error)) => {
                pause(stage, &error).await;
                (names, has_stream) = (names + 1, false);
            }
            None => break,
        }
    }
    deleted
}

/// Creates a topic, adds a partition, writes to that, and reads it back. Gives the topic's id.
async fn live(stage: &Stage, client: &Client, topic: &str, life: usize) -> Result<u64, Error> {
    let id = client.create_topic(topic, stage.plan.topic_settings().partitions(1)).await?.id;
    client.alter_topic(topic, TopicSettings::default().partitions(2)).await?;
    let value = format!("life {life}");
    let producer = client.producer(topic, ProducerOptions::default()).await?;
    producer.send(Record::new(value.clone()).partition(1)).await?.await?;

    let mut reader = client.reader(topic, ReaderOptions::default().until_end(true)).await?;
    let mut events = Vec::new();
    while let Some(event) = reader.next().await? {
        events.push(event);
    }
    let is_ours = |event: &Event| match event {
        Event::Record(record) => record.value.as_deref() == Some(value.as_bytes()),
        other => matches!(other, Event::Gap { .. }),
    };
    let is_right = !events.is_empty() && events.iter().all(is_ours);
    if !is_right && !stage.ledger.borrow().over_budget {
        stage.violate(format!("{topic} should hold just `{value}`, but has {events:?}"));
    }
    if life > 0 {
        tracing::debug!("{topic} has been made again, and shows nothing old");
    }
    Ok(id)
}
