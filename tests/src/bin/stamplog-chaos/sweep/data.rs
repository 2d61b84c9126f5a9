//! A small data set with every kind of file, which each case starts from.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use anyhow::{Result, ensure};
use stamplog_client::{
    Client, Durability, Error, Event, ProducerOptions, ReaderOptions, Record, TopicSettings,
};
use stamplog_tests::Cluster;

use crate::session::Session;
use crate::{harm, nodes};

pub(super) const TOPICS: [(&str, Durability); 2] =
    [("replicated", Durability::Replicated), ("persisted", Durability::Persisted)];
/// Each is an entry of its own. They fill three segments, with the checkpoint in the second.
pub(super) const RECORDS: u64 = 20;
const SEGMENT_BYTES: u64 = 40 << 10;
pub(super) const FLAGS: &str = "--checkpoint-size 64KiB --scrub-interval 100ms";

pub(super) fn value(topic: &str, offset: u64) -> String {
    let words = format!("{topic} {offset} ");
    words.chars().cycle().take(4800 + offset as usize).collect()
}

/// A stopped cluster that holds the data set.
pub(super) fn prepare(session: &Session) -> Result<Cluster> {
    let mut cluster = Cluster::new(&session.binary, session.nodes, &session.parent);
    cluster.nodes().for_each(|node| nodes::start(&mut cluster, node, FLAGS));
    nodes::wait_healthy(session, &mut cluster)?;
    session.block_on(fill(&cluster.url(), session.nodes as u32))??;
    nodes::wait_healthy(session, &mut cluster)?;
    for node in cluster.nodes() {
        session.wait_for("the checkpoints", || {
            let files = harm::files(&cluster.data_dir(node));
            let found = files.iter().filter(|file| file.ends_with("checkpoint")).count();
            Ok((found == TOPICS.len()).then_some(()).ok_or(format!("node {node} has {found}")))
        })?;
    }
    cluster.nodes().try_for_each(|node| nodes::stop(&mut cluster, node))?;
    let files = harm::files(&cluster.data_dir(0));
    let kinds: BTreeSet<_> = files.iter().filter_map(|file| harm::kind(file)).collect();
    let needed = ["identity", "journal", "metadata", "segment", "index"];
    ensure!(needed.iter().all(|kind| kinds.contains(kind)), "the data set has only {kinds:?}");
    Ok(cluster)
}

async fn fill(url: &str, replicas: u32) -> Result<(), Error> {
    let client = Client::connect(url).await?;
    client.create_topic("deleted", TopicSettings::default()).await?;
    client.delete_topic("deleted").await?;
    for (topic, durability) in TOPICS {
        let settings = TopicSettings::default().durability(durability).replicas(replicas);
        client.create_topic(topic, settings.segment_bytes(SEGMENT_BYTES)).await?;
        let producer = client.producer(topic, ProducerOptions::default()).await?;
        for offset in 0..RECORDS {
            producer.send(Record::new(value(topic, offset))).await?.await?;
        }
    }
    Ok(())
}

/// Writes the record that follows the data set, and returns its offset.
pub(super) async fn append(url: &str, topic: &str) -> Result<u64, Error> {
    let producer = Client::connect(url).await?.producer(topic, ProducerOptions::default()).await?;
    Ok(producer.send(Record::new(value(topic, RECORDS))).await?.await?.offset)
}

/// Fails if a reader gets anything but the data set's records. The inner error is the reader's.
pub(super) async fn read(url: &str, topic: &str) -> Result<Result<(), Error>> {
    let mut events = Vec::new();
    let ending = async {
        let options = ReaderOptions::default().until_end(true);
        let mut reader = nodes::connect(url).await?.reader(topic, options).await?;
        while let Some(event) = reader.next().await? {
            events.push(event);
        }
        Ok(())
    };
    let ending = ending.await;
    for (offset, event) in (0..).zip(&events) {
        let is_right = matches!(event, Event::Record(record) if record.offset == offset
            && record.value.as_deref() == Some(value(topic, offset).as_bytes()));
        ensure!(is_right, "offset {offset} of {topic} is not the record that was written");
    }
    let count = events.len() as u64;
    ensure!(ending.is_err() || count == RECORDS, "{topic} has {count} of {RECORDS} records");
    Ok(ending)
}

/// Makes `to` a copy of the directory `from`.
pub(super) fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if to.exists() {
        fs::remove_dir_all(to)?;
    }
    for file in harm::files(from) {
        fs::create_dir_all(to.join(&file).parent().expect("a file has a parent"))?;
        fs::copy(from.join(&file), to.join(&file))?;
    }
    Ok(())
}
