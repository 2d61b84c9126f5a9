//! The producer, from `send` to the mock's logs.

use std::sync::Arc;
use std::time::Duration;

use stamplog_client::{
    Ack, Delivery, Error, ErrorCode, ErrorKind, Producer, ProducerOptions, Record,
    partition_for_key,
};
use tokio::time::{Instant, sleep, timeout};

use crate::mock::{Cluster, Health, MAX_RECORD_BYTES};

const SECOND: Duration = Duration::from_secs(1);

async fn start(partitions: u32, options: ProducerOptions) -> (Arc<Cluster>, Producer) {
    let cluster = Cluster::start(partitions);
    let producer = cluster.client().await.producer("t", options).await.unwrap();
    (cluster, producer)
}

async fn send(producer: &Producer, value: &'static str) -> Delivery {
    producer.send(Record::new(value)).await.unwrap()
}

async fn write(producer: &Producer, value: &'static str) -> Result<u64, Error> {
    Ok(producer.send(Record::new(value)).await?.await?.offset)
}

#[tokio::test(start_paused = true)]
async fn a_record_goes_by_number_or_key_or_turn() {
    let (cluster, producer) = start(4, ProducerOptions::default()).await;
    for _ in 0..8 {
        send(&producer, "turn").await;
    }
    producer.flush().await.unwrap();
    assert!((0..4).all(|partition| cluster.values(partition).len() == 2));

    let (keyed, partition) = (Record::new("v").key("k"), partition_for_key(b"k", 4));
    assert_eq!(producer.send(keyed.clone()).await.unwrap().await, Ok(Ack::new(partition, 2)));
    let partition = (partition + 1) % 4;
    let delivery = producer.send(keyed.partition(partition)).await.unwrap();
    assert_eq!(delivery.await, Ok(Ack::new(partition, 2)));
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_written_is_refused_at_once() {
    let (cluster, producer) = start(1, ProducerOptions::default()).await;
    let largest = Record::new(vec![0; MAX_RECORD_BYTES]);
    let code = |result: Result<Delivery, Error>| result.unwrap_err().code().unwrap();
    assert_eq!(code(producer.send(largest.clone().key("k")).await), ErrorCode::RecordTooLarge);
    assert_eq!(code(producer.send(Record::null().partition(1)).await), ErrorCode::UnknownPartition);
    assert_eq!(code(producer.send_batch(0, &[]).await), ErrorCode::InvalidArgument);
    let two = [largest.clone(), largest];
    assert_eq!(code(producer.send_batch(0, &two).await), ErrorCode::RecordTooLarge);
    let options = ProducerOptions::default().in_flight(6);
    assert!(cluster.client().await.producer("t", options).await.is_err());

    for record in two {
        producer.send(record).await.unwrap();
    }
    producer.flush().await.unwrap();
    assert_eq!(cluster.data().batches_per_request, [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn lingering_gathers_records_and_partitions() {
    let (cluster, producer) = start(4, ProducerOptions::default().linger(SECOND)).await;
    let start = Instant::now();
    let mut deliveries = Vec::new();
    for partition in [0, 3, 0, 3] {
        deliveries.push(producer.send(Record::new("v").partition(partition)).await.unwrap());
    }
    assert_eq!(deliveries.pop().unwrap().await, Ok(Ack::new(3, 1)));
    assert_eq!(start.elapsed(), SECOND);
    assert_eq!(cluster.data().batches_per_request, [2]);

    send(&producer, "flushed").await;
    producer.flush().await.unwrap();
    let batch = producer.send_batch(0, &[Record::new("a"), Record::new("b")]).await.unwrap();
    batch.await.unwrap();
    let last = send(&producer, "left behind").await;
    drop(producer);
    last.await.unwrap();
    assert_eq!(start.elapsed(), SECOND, "none of these three lingers");
}

#[tokio::test(start_paused = true)]
async fn writes_resume_soon_after_an_election_and_none_is_doubled() {
    for fault in [Health::Killed, Health::Silent] {
        let (cluster, producer) = start(1, ProducerOptions::default().batch_bytes(1)).await;
        let values = ["a", "b", "c", "d", "e", "f", "g"];
        cluster.data().mute = true;
        for value in values {
            send(&producer, value).await;
        }
        sleep(SECOND / 10).await;
        assert_eq!(cluster.values(0), values[..5], "five are in flight");
        cluster.set(0, fault);
        cluster.data().mute = false;

        sleep(SECOND).await;
        cluster.elect(0, Some(2));
        timeout(Duration::from_millis(110), producer.flush()).await.unwrap().unwrap();
        assert_eq!(cluster.values(0), values);
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_stalls_for_ever_is_replaced() {
    let (cluster, producer) = start(1, ProducerOptions::default()).await;
    assert_eq!(write(&producer, "a").await, Ok(0));
    cluster.set(0, Health::Silent);
    sleep(SECOND).await;
    cluster.set(0, Health::Up);
    assert_eq!(timeout(5 * SECOND, write(&producer, "b")).await, Ok(Ok(1)));
}

#[tokio::test(start_paused = true)]
async fn a_producer_that_was_forgotten_starts_a_new_epoch() {
    let (cluster, producer) = start(1, ProducerOptions::default().batch_bytes(1)).await;
    write(&producer, "a").await.unwrap();
    cluster.data().logs[0].producers.clear();
    send(&producer, "b").await;
    send(&producer, "c").await;
    producer.flush().await.unwrap();

    assert_eq!(cluster.values(0), ["a", "b", "c"]);
    let (_, batches) = cluster.data().logs[0].producers.pop_first().unwrap();
    let stamps: Vec<_> = batches.iter().map(|(stamp, ..)| (stamp.epoch, stamp.sequence)).collect();
    assert_eq!(stamps, [(1, 0), (1, 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_deadline_says_why_and_whether_the_record_may_be_written() {
    let (cluster, producer) = start(1, ProducerOptions::default().deadline(SECOND)).await;
    cluster.set(1, Health::Killed);
    cluster.set(2, Health::Killed);
    cluster.elect(0, None);
    let error = write(&producer, "refused").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Retry);
    assert_eq!(
        error.to_string(),
        "could not write to partition 0 of default/t within 1s: no quorum"
    );
    assert_eq!(producer.flush().await, Err(error));
    assert_eq!(producer.flush().await, Ok(()));

    cluster.elect(0, Some(0));
    cluster.data().mute = true;
    assert_eq!(write(&producer, "unanswered").await.unwrap_err().kind(), ErrorKind::Unknown);
    cluster.data().mute = false;
    assert_eq!(write(&producer, "next").await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn one_failure_can_stop_every_partition() {
    let options = ProducerOptions::default().stop_on_failure(true).linger(SECOND);
    let (cluster, producer) = start(2, options).await;
    cluster.data().refusals.push_back(ErrorCode::LimitExceeded);
    let lingering = producer.send(Record::new("b").partition(1)).await.unwrap();
    let refused = producer.send_batch(0, &[Record::new("a")]).await.unwrap();

    assert_eq!(refused.await.unwrap_err().code(), Some(ErrorCode::LimitExceeded));
    assert!(lingering.await.unwrap_err().to_string().starts_with("an earlier batch failed"));
    assert!(write(&producer, "c").await.is_err());
    assert!(producer.flush().await.is_err() && producer.flush().await.is_err());
    assert!(cluster.values(0).is_empty() && cluster.values(1).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_full_buffer_holds_the_sender_back() {
    let (cluster, producer) = start(1, ProducerOptions::default().buffer_bytes(10_000)).await;
    cluster.elect(0, None);
    let record = Record::new(vec![0; 1000]);
    for _ in 0..10 {
        producer.send(record.clone()).await.unwrap();
    }
    assert!(timeout(SECOND, producer.send(record.clone())).await.is_err());

    cluster.elect(0, Some(1));
    assert_eq!(producer.send(record).await.unwrap().await.unwrap().offset, 10);
}

#[test]
fn a_delivery_ends_with_its_runtime() {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    let (_producer, delivery) = runtime.block_on(async {
        let (cluster, producer) = start(1, ProducerOptions::default()).await;
        cluster.data().mute = true;
        let delivery = send(&producer, "a").await;
        sleep(SECOND).await;
        (producer, delivery)
    });
    drop(runtime);
    assert_eq!(delivery.result().unwrap().unwrap_err().kind(), ErrorKind::Unknown);
}
