//! What only the Rust client's `Consumer` can do, on a real node.

use std::collections::BTreeSet;
use std::time::Duration;

use stamplog_client::{Client, Consumer, ConsumerEvent, ConsumerOptions, ErrorCode};
use stamplog_tests::PATIENCE;
use tokio::time::{sleep, timeout};

use crate::support::Fixture;

const SECOND: Duration = Duration::from_secs(1);

async fn next(consumer: &mut Consumer) -> ConsumerEvent {
    timeout(PATIENCE, consumer.next()).await.expect("an event").unwrap().unwrap()
}

/// The topic and offset of the next record.
async fn record(consumer: &mut Consumer) -> (String, u64) {
    loop {
        match next(consumer).await {
            ConsumerEvent::Record { topic, record, .. } => {
                return (topic.to_string(), record.offset);
            }
            event => assert!(matches!(event, ConsumerEvent::Assigned(_)), "{event:?}"),
        }
    }
}

async fn committed(client: &Client) -> Vec<u64> {
    let group = client.describe_group("g", None).await.unwrap();
    group.partitions.iter().map(|partition| partition.committed.unwrap()).collect()
}

// The heartbeats need a thread of their own while this one waits for commands.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_slow_member_keeps_its_place_and_commits_before_it_hands_a_topic_over() {
    let cluster = Fixture::healthy(1);
    for topic in ["a", "b"] {
        cluster.create(topic);
        cluster.produce(topic, "0\n");
    }
    let client = Client::connect(&cluster.url()).await.unwrap();
    let options = ConsumerOptions::default().session_timeout(2 * SECOND);
    let mut first = client.join_group("g", &["a", "b"], options.clone()).await.unwrap();
    let read = BTreeSet::from([record(&mut first).await, record(&mut first).await]);
    assert_eq!(read, [("default/a".into(), 0), ("default/b".into(), 0)].into());

    let mut second = client.join_group("g", &["a", "b"], options).await.unwrap();
    let ConsumerEvent::Revoked(revoked) = next(&mut first).await else { panic!("no revocation") };
    let [moved] = &revoked[..] else { panic!("{revoked:?} is not a half") };
    assert!(timeout(3 * SECOND, second.next()).await.is_err(), "it is still the first one's");
    first.commit().await.unwrap();
    ["a", "b"].iter().for_each(|topic| cluster.produce(topic, "1\n"));

    let (kept, offset) = record(&mut first).await;
    assert!(*kept != *moved.topic && offset == 1, "{kept} {offset}");
    assert_eq!(record(&mut second).await, (moved.topic.to_string(), 1));
    // Closing commits nothing.
    first.close().await.unwrap();
    assert_eq!(record(&mut second).await, (kept, 1));
}

#[tokio::test]
async fn a_member_that_keeps_a_revoked_partition_is_fenced() {
    let cluster = Fixture::healthy(1);
    cluster.create("t --partitions 2");
    cluster.produce("t -p 0", "0\n");
    let client = Client::connect(&cluster.url()).await.unwrap();
    let options = ConsumerOptions::default().release_timeout(SECOND);
    let mut stuck = client.join_group("g", &["t"], options).await.unwrap();
    record(&mut stuck).await;

    let mut other = client.join_group("g", &["t"], ConsumerOptions::default()).await.unwrap();
    assert_eq!(record(&mut other).await.1, 0);
    assert_eq!(stuck.commit().await.unwrap_err().code(), Some(ErrorCode::Fenced));
    assert!(matches!(next(&mut stuck).await, ConsumerEvent::Lost(lost) if lost.len() == 2));
    assert_eq!(committed(&client).await, [0, 0]);
    other.close().await.unwrap();
    assert_eq!(record(&mut stuck).await.1, 0);
}

#[tokio::test]
async fn auto_commit_fetches_only_on_demand_and_hands_the_rest_back() {
    let cluster = Fixture::healthy(1);
    cluster.create("t");
    cluster.produce("t", "x\n".repeat(10));
    let client = Client::connect(&cluster.url()).await.unwrap();
    let options = ConsumerOptions::default().auto_commit(true).max_records(3);
    let mut consumer = client.join_group("g", &["t"], options).await.unwrap();
    for (offset, stored) in [(0, 3), (1, 3), (2, 3), (3, 6)] {
        assert_eq!(record(&mut consumer).await.1, offset);
        // Time for a fetch that should not be made.
        sleep(SECOND / 20).await;
        assert_eq!(committed(&client).await, [stored]);
    }
    consumer.close().await.unwrap();
    assert_eq!(committed(&client).await, [4]);
}
