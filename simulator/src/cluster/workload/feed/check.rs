//! What must hold of the feed once all is healed.

use std::collections::BTreeMap;
use std::ops::Range;

use prost::Message;
use stamplog_client::{
    Ack, Client, Durability, ErrorCode, Event, Phase, ReaderOptions, ScaleBy, Start,
    TopicDescription, TopicSettings,
};
use stamplog_proto::peer::StoredTopic;
use stamplog_storage::object_format::Envelope;
use tokio::time::sleep;

use super::note;
use super::readers::{FOLLOWER, GROUP, LONER, consume};
use crate::cluster::feed::{FEED, LOCAL_BYTES};
use crate::cluster::stage::Stage;
use crate::cluster::workload::{PAUSE, choices, connect, pause, persist};

const COPY: &str = "feed-copy";
/// What one batch and a few orders may add to the local retention.
const LOCAL_SLACK_BYTES: u64 = 2 << 10;

/// Waits until no event or transaction is under way, all is uploaded, and all else is deleted.
pub(in crate::cluster) async fn settle(stage: &Stage) {
    let client = connect(stage, 430).await;
    if stage.plan.feed.is_some_and(|feed| feed.scale_by.is_some()) {
        persist(stage, || {
            client.alter_topic(FEED, TopicSettings::default().scale_by(ScaleBy::Manual))
        })
        .await;
    }
    while let Err(why) = check_rest(stage, &persist(stage, || client.describe_topic(FEED)).await) {
        stage.feed.borrow_mut().unsettled = why;
        sleep(5 * PAUSE).await;
    }
}

fn check_rest(
    stage: &Stage,
    TopicDescription { topic, partitions, .. }: &TopicDescription,
) -> Result<(), String> {
    let (objects, id) = (stage.store.objects(), topic.id.to_string());
    let parts = objects.iter().map(|(name, object)| (name.split('/').collect::<Vec<_>>(), object));
    let own: Vec<_> = parts.filter(|(parts, _)| parts[1] == id).collect();
    for partition in partitions {
        let (phase, id) = (partition.range.as_ref().map(|it| it.phase), partition.id.to_string());
        let stored =
            own.iter().filter(|(parts, _)| parts[2] == id && !parts[3].starts_with("start-"));
        let stored: u64 = stored.map(|(_, object)| object.len() as u64).sum();
        let is_emptied = partition
            .range
            .as_ref()
            .and_then(|it| it.sealed_at)
            .is_some_and(|end| partition.start_offset >= Some(end));
        let (uploaded, bytes) =
            partition.tier.as_ref().map_or((0, 0), |it| (it.uploaded_offset, it.uploaded_bytes));
        let flaws = [
            ("has no primary", partition.end_offset.is_none()),
            ("is pending", phase == Some(Phase::Pending)),
            ("is sealed and empty", phase == Some(Phase::Sealed) && is_emptied),
            ("has an open transaction", partition.stable_offset < partition.end_offset),
            ("has other objects than its log records", stored != bytes),
            (
                "is not uploaded",
                topic.tiering.is_some()
                    && Some(uploaded).max(partition.start_offset) < partition.end_offset,
            ),
            (
                "keeps too much",
                topic.tiering.is_some() && partition.bytes > Some(LOCAL_BYTES + LOCAL_SLACK_BYTES),
            ),
        ];
        if let Some((flaw, _)) = flaws.iter().find(|(_, has)| *has) {
            return Err(format!(
                "partition {id} {flaw}, with {stored} bytes in the store: {partition:?}"
            ));
        }
    }
    let manifest = own.iter().rfind(|(parts, _)| parts[2].starts_with("topic-"));
    let manifest = manifest.and_then(|(_, object)| {
        StoredTopic::decode(Envelope::Manifest.open("", object).ok()??).ok()
    });
    let described =
        manifest.and_then(|it| Some((it.topic?.partitions, it.elastic.and_then(|it| it.ranges))));
    let removed = |id: u32| partitions[id as usize].replicas.is_empty();
    let is_current = described.is_some_and(|(count, ranges)| {
        count == topic.partitions
            && ranges.iter().flat_map(|it| it.iter()).all(|(id, range)| {
                removed(id) == (range.phase() == stamplog_proto::v1::key_range::Phase::Removed)
            })
    });
    if is_current || topic.tiering.is_none() {
        Ok(())
    } else {
        Err("its manifest is out of date".into())
    }
}

/// Each record's number and place, and the gaps.
async fn read(
    stage: &Stage,
    client: &Client,
    topic: &str,
    reader: &'static str,
) -> (BTreeMap<usize, Ack>, Vec<(u32, Range<u64>)>) {
    let mut all =
        persist(stage, || client.reader(topic, ReaderOptions::default().until_end(true))).await;
    let (mut log, mut gaps) = (BTreeMap::new(), Vec::new());
    loop {
        match all.next().await {
            Ok(Some(Event::Record(record))) => {
                let place = Ack::new(record.partition, record.offset);
                log.extend(
                    note(stage, |it| it.on_read(reader, false, &record))
                        .map(|number| (number, place)),
                );
            }
            Ok(Some(
                Event::Gap { partition, offsets, .. } | Event::Skipped { partition, offsets, .. },
            )) => gaps.push((partition, offsets)),
            Ok(Some(event)) => unreachable!("{event:?} is not checked"),
            Ok(None) => return (log, gaps),
            Err(error) => pause(stage, &error).await,
        }
    }
}

pub(in crate::cluster) async fn read_back(stage: &Stage) {
    let client = connect(stage, 431).await;
    let (log, mut gaps) = read(stage, &client, FEED, "the last reader").await;
    gaps.retain(|_| stage.plan.durability == Durability::Replicated);
    let middle = log.iter().nth(log.len() / 3).map(|(&number, &place)| (number, place));
    stage.feed.borrow_mut().log = log;
    note(stage, |register| register.check_log(&gaps).and(register.check_sight(FOLLOWER, false)));

    // A record's timestamp is its number.
    if let Some((number, place)) = middle.filter(|_| !stage.plan.log_append_time) {
        let options =
            ReaderOptions::default().partition(place.partition).from(Start::Time(number as i64));
        let mut reader =
            persist(stage, || client.reader(FEED, options.clone().until_end(true))).await;
        let due = stage
            .feed
            .borrow()
            .log
            .range(number..)
            .filter(|(_, it)| it.partition == place.partition)
            .map(|(_, it)| it.offset)
            .min();
        let found = loop {
            match reader.next().await {
                Ok(Some(Event::Record(record))) => break Some(record.offset),
                Ok(None) => break None,
                Ok(Some(_)) => {}
                Err(error) => pause(stage, &error).await,
            }
        };
        if found.is_none() || found > due {
            stage.violate(format!(
                "a search by time passes no later record: {found:?} for {number}, and not {due:?}"
            ));
        }
    }
    for name in [GROUP, LONER].into_iter().filter(|_| stage.plan.has_consumers) {
        while let Err(error) = consume(stage, &client, name, true, &mut choices(stage, 431)).await {
            pause(stage, &error).await;
        }
        note(stage, |register| register.check_sight(name, true));
    }
}

pub(in crate::cluster) async fn restore(stage: &Stage) {
    let client = connect(stage, 432).await;
    while let Err(error) = client.restore_topic(COPY, FEED, None).await {
        if error.code() == Some(ErrorCode::TopicExists) {
            break;
        }
        pause(stage, &error).await;
    }
    let (copy, _) = read(stage, &client, COPY, "the reader of the restored topic").await;
    let log = &stage.feed.borrow().log;
    if let Some(odd) =
        log.iter().chain(&copy).find(|(number, _)| log.get(number) != copy.get(number))
    {
        stage.violate(format!(
            "a restored topic has the same records at the same offsets: {odd:?} differs"
        ));
    }
}

pub(in crate::cluster) async fn delete(stage: &Stage) {
    let client = connect(stage, 433).await;
    for topic in [FEED, COPY] {
        persist(stage, || client.delete_topic(topic)).await;
    }
    while stage.store.objects().keys().any(|name| name.split('/').count() > 2) {
        sleep(PAUSE).await;
    }
}
