//! The reader, from the mock's logs to `next`.

use std::time::Duration;

use stamplog_client::{
    Bytes, ErrorCode, ErrorKind, Event, Header, ProducerOptions, ReadRecord, Reader, ReaderOptions,
    Record, Start,
};
use stamplog_proto::batch;
use tokio::time::{advance, sleep, timeout};

use crate::mock::{Cluster, Health, NOW_MS};

const SECOND: Duration = Duration::from_secs(1);

async fn open(cluster: &Cluster, options: ReaderOptions) -> Reader {
    cluster.client().await.reader("t", options).await.unwrap()
}

async fn record(reader: &mut Reader) -> ReadRecord {
    match reader.next().await {
        Ok(Some(Event::Record(record))) => record,
        other => panic!("expected a record, got {other:?}"),
    }
}

async fn value(reader: &mut Reader) -> Bytes {
    record(reader).await.value.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_record_comes_back_as_it_was_sent() {
    let cluster = Cluster::start(1);
    let producer = cluster.client().await.producer("t", ProducerOptions::default()).await.unwrap();
    producer.send(Record::null().key("k").header("h", "1").null_header("h")).await.unwrap();
    producer.send(Record::new("").timestamp_ms(-5)).await.unwrap();

    let mut reader = open(&cluster, ReaderOptions::default()).await;
    let header = |value| Header { name: "h".into(), value };
    let mut expected = ReadRecord::new(0, 0, NOW_MS);
    expected.key = Some("k".into());
    expected.headers = vec![header(Some("1".into())), header(None)];
    assert_eq!(record(&mut reader).await, expected);
    let second = record(&mut reader).await;
    assert_eq!((second.timestamp_ms, second.key, second.value), (-5, None, Some("".into())));
}

#[tokio::test(start_paused = true)]
async fn a_bounded_read_starts_inside_a_batch_and_crosses_a_gap() {
    let cluster = Cluster::start(1);
    cluster.write(0, &["a", "b"]);
    cluster.data().logs[0].push(100, Bytes::new());
    cluster.write(0, &["c"]);
    let options = ReaderOptions::default().from(Start::Offset(1)).until_end(true);
    let mut reader = open(&cluster, options).await;
    cluster.write(0, &["too late"]);

    assert_eq!(reader.remaining(), Some(102));
    assert_eq!(value(&mut reader).await, "b");
    let gap = reader.try_next().unwrap().unwrap();
    assert!(
        matches!(&gap, Event::Gap { partition: 0, offsets, .. } if *offsets == (2..102)),
        "{gap:?}"
    );
    assert_eq!(record(&mut reader).await.offset, 102);
    assert_eq!((reader.next().await, reader.remaining()), (Ok(None), Some(0)));
}

#[tokio::test(start_paused = true)]
async fn what_compaction_removed_is_passed_in_silence() {
    let cluster = Cluster::start(1);
    cluster.write(0, &["0", "1", "2", "3", "4"]);
    cluster.data().logs[0].push(0, Bytes::new());
    cluster.write(0, &["5", "6"]);
    cluster.write(0, &["7", "8"]);
    cluster.write(0, &["9"]);
    for chunk in cluster.data().logs[0].chunks.iter_mut().filter(|chunk| !chunk.gap) {
        let stays = |delta, _: &_| [1, 3, 7].contains(&(chunk.base_offset + u64::from(delta)));
        chunk.batch = batch::retain(&chunk.batch, stays).unwrap().unwrap_or_default();
    }

    for from in 0..=10 {
        let options = ReaderOptions::default().from(Start::Offset(from)).until_end(true);
        let mut reader = open(&cluster, options).await;
        for offset in [1, 3, 7].into_iter().filter(|&offset| offset >= from) {
            let record = record(&mut reader).await;
            assert_eq!((record.offset, record.value), (offset, Some(offset.to_string().into())));
            assert_eq!(reader.remaining(), Some(9 - offset));
        }
        assert_eq!((reader.next().await, reader.remaining()), (Ok(None), Some(0)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_start_that_does_not_exist_is_an_error() {
    let client = Cluster::start(1).client().await;
    let code = async |options| client.reader("t", options).await.unwrap_err().code().unwrap();
    let options = ReaderOptions::default();
    assert_eq!(code(options.clone().partition(1)).await, ErrorCode::UnknownPartition);
    assert_eq!(code(options.clone().from(Start::Offset(1))).await, ErrorCode::OffsetOutOfRange);
    assert_eq!(client.reader("t", options.until_end(true)).await.unwrap().next().await, Ok(None));
}

#[tokio::test(start_paused = true)]
async fn an_idle_reader_is_woken_by_a_commit() {
    let cluster = Cluster::start(1);
    cluster.write(0, &["old"]);
    let mut reader = open(&cluster, ReaderOptions::default().from(Start::End)).await;
    assert!(timeout(SECOND * 61 / 2, reader.next()).await.is_err());
    assert_eq!(cluster.data().fetches, 31);

    cluster.write(0, &["new"]);
    assert_eq!(timeout(SECOND / 1000, value(&mut reader)).await.unwrap(), "new");
}

#[tokio::test(start_paused = true)]
async fn partitions_take_turns_and_prefetching_is_bounded() {
    let cluster = Cluster::start(4);
    for _ in 0..50 {
        cluster.write(0, &["v"]);
        cluster.write(3, &["v"]);
    }
    let mut reader = open(&cluster, ReaderOptions::default().max_bytes(1).until_end(true)).await;
    sleep(60 * SECOND).await;
    assert_eq!(cluster.data().fetches, 2);

    for turn in 0..100 {
        let record = record(&mut reader).await;
        assert_eq!((u64::from(record.partition), record.offset), (turn % 2 * 3, turn / 2));
    }
}

#[tokio::test(start_paused = true)]
async fn reading_follows_a_failover_to_a_node_that_is_being_polled() {
    for (fault, limit) in [(Health::Killed, SECOND / 10), (Health::Silent, SECOND / 4)] {
        let cluster = Cluster::start(3);
        cluster.write(0, &["a"]);
        let mut reader = open(&cluster, ReaderOptions::default()).await;
        assert_eq!(value(&mut reader).await, "a");

        cluster.set(0, fault);
        sleep(SECOND * 11 / 10).await;
        cluster.elect(0, Some(2));
        cluster.write(0, &["b"]);
        assert_eq!(timeout(limit, value(&mut reader)).await.unwrap(), "b");

        sleep(10 * SECOND).await;
        cluster.data().fetches = 0;
        sleep(10 * SECOND).await;
        assert_eq!(cluster.data().fetches, 20, "one long poll for each live node");
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_reported_and_can_be_waited_out() {
    let cluster = Cluster::start(1);
    let mut reader = open(&cluster, ReaderOptions::default()).await;
    cluster.elect(0, None);
    assert!(timeout(9 * SECOND, reader.next()).await.is_err());
    let error = timeout(2 * SECOND, reader.next()).await.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Retry);
    assert_eq!(error.to_string(), "could not read partition 0 of default/t within 10s: no quorum");

    cluster.elect(0, Some(1));
    cluster.write(0, &["a"]);
    assert_eq!(value(&mut reader).await, "a");
}

#[tokio::test(start_paused = true)]
async fn a_reader_whose_own_process_was_stopped_blames_no_node() {
    let cluster = Cluster::start(1);
    let mut reader = open(&cluster, ReaderOptions::default()).await;
    sleep(SECOND / 2).await;
    cluster.set(0, Health::Silent);
    advance(3600 * SECOND).await;
    cluster.elect(0, Some(1));
    cluster.write(0, &["a"]);
    assert_eq!(value(&mut reader).await, "a");
}

#[tokio::test(start_paused = true)]
async fn damage_comes_after_the_good_records_and_is_final() {
    let cluster = Cluster::start(1);
    cluster.write(0, &["good"]);
    let mut flipped = cluster.data().logs[0].chunks[0].batch.to_vec();
    flipped[67] ^= 1;
    cluster.data().logs[0].push(1, flipped.into());

    let mut reader = open(&cluster, ReaderOptions::default()).await;
    assert_eq!(value(&mut reader).await, "good");
    let error = reader.next().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Damaged && error.to_string().contains("checksum"));
    assert_eq!(reader.next().await, Err(error));

    for code in [ErrorCode::Damaged, ErrorCode::OffsetOutOfRange, ErrorCode::UnknownTopic] {
        cluster.data().refusals.push_back(code);
        let mut reader = open(&cluster, ReaderOptions::default()).await;
        assert_eq!(reader.next().await.unwrap_err().code(), Some(code));
    }
}
