//! Producers and readers whose topic gains partitions or loses its oldest records.

use std::time::Duration;

use stamplog_client::{
    ErrorCode, Event, ProducerOptions, Reader, ReaderOptions, Record, Reset, Start,
    partition_for_key,
};
use tokio::time::{sleep, timeout};

use crate::mock::{Cluster, Health, Log};

const SECONDS: Duration = Duration::from_secs(6);

async fn open(cluster: &Cluster, options: ReaderOptions) -> Reader {
    cluster.client().await.reader("t", options).await.unwrap()
}

async fn place(reader: &mut Reader) -> (u32, u64) {
    match timeout(SECONDS, reader.next()).await {
        Ok(Ok(Some(Event::Record(record)))) => (record.partition, record.offset),
        other => panic!("expected a record, got {other:?}"),
    }
}

fn add_partition(cluster: &Cluster) {
    cluster.data().logs.push(Log { primary: Some(1), ..Log::default() });
}

/// Writes four records to partition 0, and removes all but the last two before anyone sees them.
fn overtake(cluster: &Cluster) {
    cluster.write(0, &["a", "b", "c", "d"]);
    let log = &mut cluster.data().logs[0];
    log.start = log.end() - 2;
}

async fn skipped(reader: &mut stamplog_client::Reader) -> std::ops::Range<u64> {
    match reader.next().await {
        Ok(Some(Event::Skipped { partition: 0, offsets, .. })) => offsets,
        other => panic!("expected a skip, not {other:?}"),
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_producer_takes_up_added_partitions_while_a_node_is_silent() {
    let cluster = Cluster::start(1);
    let producer = cluster.client().await.producer("t", ProducerOptions::default()).await.unwrap();
    cluster.set(0, Health::Silent);
    cluster.elect(0, Some(2));
    let waiting = producer.send(Record::new("early")).await.unwrap();
    add_partition(&cluster);
    add_partition(&cluster);
    sleep(SECONDS).await;

    assert_eq!(waiting.await.unwrap().partition, 0);
    let send = async |record| producer.send(record).await.unwrap().await.unwrap().partition;
    let mut in_turn = Vec::new();
    for key in ["a", "b", "c"] {
        assert_eq!(send(Record::null().key(key)).await, partition_for_key(key.as_bytes(), 3));
        in_turn.push(send(Record::null()).await);
    }
    in_turn.sort();
    assert_eq!(in_turn, [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn only_a_reader_of_all_partitions_takes_up_an_added_one_and_from_its_beginning() {
    let cluster = Cluster::start(1);
    let mut all = open(&cluster, ReaderOptions::default().from(Start::End)).await;
    let mut one = open(&cluster, ReaderOptions::default().partition(0)).await;
    add_partition(&cluster);
    cluster.write(1, &["new"]);

    assert_eq!(place(&mut all).await, (1, 0));
    assert!(timeout(SECONDS, one.next()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn an_overtaken_reader_fails_or_says_what_it_skips() {
    let cluster = Cluster::start(1);
    cluster.write(0, &["first"]);
    let mut readers = Vec::new();
    for reset in [Reset::Fail, Reset::Start, Reset::End] {
        let mut reader = open(&cluster, ReaderOptions::default().reset(reset)).await;
        assert_eq!(place(&mut reader).await, (0, 0));
        readers.push(reader);
    }
    let [failing, at_start, at_end] = &mut readers[..] else { unreachable!() };
    overtake(&cluster);

    let error = failing.next().await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::OffsetOutOfRange));
    assert_eq!(error.overtaken().map(|it| (it.offset, it.start_offset)), Some((1, 3)));
    for (reader, next) in [(&mut *at_start, 3), (&mut *at_end, 5)] {
        assert_eq!(skipped(reader).await, 1..next);
    }
    cluster.write(0, &["last"]);
    assert_eq!((place(at_start).await, place(at_end).await), ((0, 3), (0, 5)));
}

#[tokio::test(start_paused = true)]
async fn a_reader_from_the_start_that_has_got_nothing_just_starts_later() {
    let cluster = Cluster::start(1);
    cluster.write(0, &["a", "b", "c"]);
    let options = ReaderOptions::default().reset(Reset::End).until_end(true);
    let mut reader = open(&cluster, options).await;
    cluster.data().logs[0].start = 2;

    assert_eq!(place(&mut reader).await, (0, 2));
    assert_eq!(reader.next().await, Ok(None));
}

#[tokio::test(start_paused = true)]
async fn a_removed_offset_is_refused_at_opening_unless_the_reader_may_skip() {
    let cluster = Cluster::start(1);
    overtake(&cluster);
    let options = ReaderOptions::default().from(Start::Offset(1)).until_end(true);
    let error = cluster.client().await.reader("t", options.clone()).await.unwrap_err();
    assert_eq!(error.overtaken().map(|it| it.start_offset), Some(2));

    let mut reader = open(&cluster, options.reset(Reset::Start)).await;
    overtake(&cluster);
    assert_eq!(skipped(&mut reader).await, 1..4);
    assert_eq!(reader.next().await, Ok(None));
}
