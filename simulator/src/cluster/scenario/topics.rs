//! Scenarios in which topics are created and deleted.

use futures_util::future::{join_all, try_join_all};
use stamplog_client::{Client, Error, ErrorCode, Event, ProducerOptions, ReaderOptions, Record};

use super::script::{SECOND, Script};
use crate::cluster::control::Outcome;
use crate::cluster::disks::files_of;
use crate::cluster::nodes::Death;

const DOOMED_TOPICS: usize = 200;

/// Writes to a topic other than the one that the history is about.
pub(super) async fn put(client: &Client, topic: &str, record: Record) -> Result<u64, Error> {
    let producer = client.producer(topic, ProducerOptions::default()).await?;
    Ok(producer.send(record).await?.await?.offset)
}

/// How many files the topics have, on all disks together.
fn files(s: &Script<'_>, topics: &[u64]) -> usize {
    s.cluster.stage.disks.iter().map(|disk| files_of(disk, topics)).sum()
}

pub(super) fn create_while_down(s: &mut Script<'_>) -> Outcome {
    s.kill(1);
    let settings = s.cluster.stage.plan.topic_settings().partitions(3);
    s.call(async |client| client.create_topic("new", settings).await)?;
    s.say("a topic is created, one of whose three partitions would rather be led by node 1");
    let created_at = s.cluster.now();
    s.call(async |client| {
        try_join_all((0..3).map(|p| put(&client, "new", Record::new("first").partition(p)))).await
    })?;
    s.expect(s.cluster.now() < created_at + SECOND, "each has taken a write within a second")?;
    s.write(10).map(drop)
}

pub(super) fn recreated(s: &mut Script<'_>) -> Outcome {
    let create = |s: &mut Script<'_>, value: &'static str| {
        let settings = s.cluster.stage.plan.topic_settings().partitions(3);
        let id = s.call(async move |client| {
            let id = client.create_topic("events", settings).await?.id;
            try_join_all((0..3).map(|p| put(&client, "events", Record::new(value).partition(p))))
                .await?;
            Ok(id)
        })?;
        s.say(&format!(
            "the topic `events` is created, and each of its partitions takes `{value}`"
        ));
        Ok(id)
    };
    let old = create(s, "old")?;
    s.kill(2);
    s.call(async |client| client.delete_topic("events").await)?;
    s.say("`events` is deleted");
    create(s, "new")?;
    s.start(&[2]);
    s.await_health()?;
    s.kill(0);
    let values = s.call(async |client| {
        let mut reader = client.reader("events", ReaderOptions::default().until_end(true)).await?;
        let mut values = Vec::new();
        while let Some(Event::Record(record)) = reader.next().await? {
            values.push(record.value.unwrap_or_default());
        }
        Ok(values)
    })?;
    s.expect(values == ["new"; 3], "a reader gets only the three new records")?;
    s.until("the old topic's files are gone from every disk", |s| files(s, &[old]) == 0)?;
    s.write(10).map(drop)
}

pub(super) fn kill_while_deleting(s: &mut Script<'_>) -> Outcome {
    let names = || (0..DOOMED_TOPICS).map(|number| format!("doomed-{number}"));
    let settings = s.cluster.stage.plan.topic_settings();
    s.write(10)?;
    let ids = s.call(async move |client| {
        let fill = async |name: String| {
            let id = client.create_topic(&name, settings.clone()).await?.id;
            put(&client, &name, Record::new("doomed")).await.map(|_| id)
        };
        try_join_all(names().map(fill)).await
    })?;
    // Each of three replicas has a segment and the note of its head.
    let all = 3 * 2 * DOOMED_TOPICS;
    s.until(&format!("{DOOMED_TOPICS} more topics have {all} files"), |s| files(s, &ids) == all)?;

    let client = s.client.clone();
    let deleting = s.cluster.spawn(async move |_| {
        let delete = async |name: String| {
            while client
                .delete_topic(&name)
                .await
                .is_err_and(|e| e.code() != Some(ErrorCode::UnknownTopic))
            {}
        };
        join_all(names().map(delete)).await;
    });
    s.until("they are being deleted", |s| files(s, &ids) < all)?;
    s.end_nodes(&[0, 1, 2], Death::Kill);
    let left = files(s, &ids);
    s.expect(left > 0, &format!("{left} of the files are left"))?;
    s.start(&[0, 1, 2]);
    s.cluster.finish(deleting, "the deletions did not end")?;
    s.until("all of the files are gone", |s| files(s, &ids) == 0)
}
