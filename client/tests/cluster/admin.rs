//! Connecting, and calls that any node answers.

use std::time::Duration;

use stamplog_client::{Durability, ErrorCode, ErrorKind, TopicSettings};
use tokio::time::Instant;

use crate::mock::{Cluster, Health};

#[tokio::test(start_paused = true)]
async fn a_failed_connect_names_each_address_and_its_cause() {
    let cluster = Cluster::start(1);
    cluster.set(0, Health::Killed);
    let error = cluster.connect("stamplog://n0,void").await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot connect to n0:7400: connection refused; \
         cannot connect to void:7400: no answer within 3s"
    );
}

#[tokio::test(start_paused = true)]
async fn security_that_is_asked_for_is_not_silently_left_out() {
    let cluster = Cluster::start(1);
    for (url, cause) in [
        ("stamplog://me:hunter2@n0?ca=missing.pem", "cannot read the ca missing.pem"),
        ("stamplog://me@n0?secret-file=missing", "cannot read the secret-file missing"),
    ] {
        let message = cluster.connect(url).await.unwrap_err().to_string();
        assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn silent_addresses_delay_a_call_only_briefly() {
    let cluster = Cluster::start(1);
    cluster.set(0, Health::Silent);
    let start = Instant::now();
    let client = cluster.connect("stamplog://void,n0,n1").await.unwrap();
    assert_eq!(client.list_topics().await.unwrap()[0].durability, Durability::Persisted);
    assert!(start.elapsed() < Duration::from_millis(1100), "{:?}", start.elapsed());

    let start = Instant::now();
    assert_eq!(client.describe_topic("t").await.unwrap().partitions[0].gaps[0], 3..9);
    assert_eq!(start.elapsed(), Duration::ZERO, "the node that answered is asked first");
}

#[tokio::test(start_paused = true)]
async fn retries_repeat_the_request_id() {
    let cluster = Cluster::start(1);
    let client = cluster.client().await;
    cluster.data().refusals.extend([ErrorCode::OutcomeUnknown, ErrorCode::Unavailable]);
    client.create_topic("t", TopicSettings::default()).await.unwrap();
    client.delete_topic("t").await.unwrap();

    let ids = cluster.data().request_ids.clone();
    assert!(matches!(ids[..], [a, b, c, d] if a != 0 && a == b && b == c && c != d), "{ids:?}");
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_not_retried() {
    let cluster = Cluster::start(1);
    let client = cluster.client().await;
    cluster.data().refusals.push_back(ErrorCode::TopicExists);
    let error = client.create_topic("t", TopicSettings::default()).await.unwrap_err();
    assert_eq!((error.kind(), error.code()), (ErrorKind::Invalid, Some(ErrorCode::TopicExists)));
    assert_eq!(client.delete_topic("../x").await.unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(cluster.data().request_ids.len(), 1);

    assert_eq!(client.offsets("u", 0).await.unwrap_err().code(), Some(ErrorCode::UnknownTopic));
    assert!(client.cluster_status().await.unwrap_err().to_string().contains("check the port"));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_gives_the_most_telling_cause_and_admits_doubt() {
    let cluster = Cluster::start(1);
    cluster.set(1, Health::Killed);
    cluster.set(2, Health::Killed);
    let client = cluster.client().await;
    cluster.data().refusals.extend([ErrorCode::Unavailable; 1000]);
    let error = client.delete_topic("t").await.unwrap_err();
    assert_eq!(error.to_string(), "could not delete default/t within 10s: no quorum");
    assert_eq!(error.kind(), ErrorKind::Retry);

    cluster.data().refusals.push_front(ErrorCode::OutcomeUnknown);
    assert_eq!(client.delete_topic("t").await.unwrap_err().kind(), ErrorKind::Unknown);
}

#[tokio::test(start_paused = true)]
async fn one_seed_leads_to_the_other_nodes() {
    let cluster = Cluster::start(2);
    cluster.write(1, &["a", "b"]);
    let client = cluster.connect("stamplog://n0").await.unwrap();
    assert_eq!(client.offsets("t", 1).await, Ok(0..2));
    cluster.set(0, Health::Killed);
    assert_eq!(client.offsets("t", 1).await, Ok(0..2));
}
