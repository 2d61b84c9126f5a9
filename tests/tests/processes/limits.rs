//! A node's limits on connections, on the time to log in, on requests and on memory.

use std::io::Read;
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use stamplog_client::{Client, Codec, Event, ProducerOptions, ReaderOptions, Record};
use stamplog_proto::batch::{self, ProducerStamp};
use stamplog_proto::kafka::{ApiVersionsRequest, Code};
use stamplog_proto::v1::ListStreamsRequest;
use stamplog_tests::crowd::*;
use stamplog_tests::{PATIENCE, wait_for, wait_until};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::kafka_support::{about, batch_of, record};
use crate::support::Fixture;

/// No connection in these tests lives long enough to be closed for want of a login.
const LEAST_MEMORY: &str = "--memory-budget 128MiB --login-timeout 10m";
const PAUSE: Duration = Duration::from_millis(20);

#[track_caller]
fn node(flags: &str) -> (Fixture, Target) {
    let mut cluster = Fixture::idle(1);
    let target = Target::start(&mut cluster, flags);
    (cluster, target)
}

async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("waited in vain for {what}"))
}

async fn retry<T>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> T {
    let attempts = async {
        loop {
            match attempt().await {
                Ok(value) => return value,
                Err(error) => println!("{what}: {error:#}"),
            }
            sleep(PAUSE).await;
        }
    };
    soon(what, attempts).await
}

async fn list(link: &GrpcLink) -> Result<()> {
    soon("an answer", link.call("Stamplog/ListStreams", &ListStreamsRequest {})).await
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, code: tonic::Code, words: &str) {
    let refusal = result.err().expect("a refusal").to_string();
    let has_code = refusal.starts_with(&format!("status {}:", code as i32));
    assert!(has_code && refusal.contains(words), "expected {code:?} and {words:?} in {refusal:?}");
}

#[track_caller]
fn wait_for_log(cluster: &mut Fixture, words: &str) {
    wait_until(&format!("{words:?} in the log"), || cluster.process(0).stderr().contains(words));
}

#[tokio::test]
async fn both_listeners_share_max_connections_and_a_closed_one_makes_room() {
    let (cluster, target) = node("--max-connections 4");
    // The connections of the set-up may have yet to end.
    let grpc = async || retry("room for gRPC", async || GrpcLink::login(&target).await).await;
    let kafka = async || retry("room for Kafka", async || KafkaLink::login(&target).await).await;
    let assert_full = async || {
        assert_refused(GrpcLink::login(&target).await, tonic::Code::Unavailable, "max-connections");
        match KafkaLink::connect(&target).await {
            Ok(mut link) => soon("the node to hang up", link.closed()).await,
            Err(error) => assert!(error.to_string().contains("reset"), "{error}"),
        }
    };
    let (first_grpc, second_grpc) = (grpc().await, grpc().await);
    let (mut first_kafka, second_kafka) = (kafka().await, kafka().await);
    assert_full().await;
    let command = format!("topic list --url {}?timeout=500ms", target.url());
    cluster.run(&command).exits(1, &["max-connections"]);
    list(&first_grpc).await.unwrap();
    first_kafka.call(&about(&[])).await.unwrap();

    drop(second_kafka);
    let _third_grpc = grpc().await;
    assert_full().await;
    drop(second_grpc);
    let _third_kafka = kafka().await;
    assert_full().await;
}

#[tokio::test]
async fn only_a_login_keeps_a_connection_beyond_the_login_timeout() {
    let (_cluster, target) = node("--login-timeout 1s");
    let grpc = retry("a login", async || GrpcLink::login(&target).await).await;
    let mut kafka = retry("a login", async || KafkaLink::login(&target).await).await;

    let silent = async |address: &String| {
        let as_if_kafka = Target { kafka: address.clone(), ..target.clone() };
        KafkaLink::connect(&as_if_kafka).await.unwrap().closed().await;
    };
    let busy_kafka = async {
        let mut link = KafkaLink::connect(&target).await.unwrap();
        while link.call(&ApiVersionsRequest::default()).await.is_ok() {
            sleep(PAUSE).await;
        }
    };
    let busy_grpc = async {
        let link = GrpcLink::connect(&target).await.unwrap();
        while !link.is_closed() {
            list(&link).await.unwrap_err();
            sleep(PAUSE).await;
        }
    };
    let all = async {
        tokio::join!(silent(&target.grpc), silent(&target.kafka), busy_kafka, busy_grpc);
    };
    soon("the node to hang up", all).await;

    // These are older than the ones that were closed.
    list(&grpc).await.unwrap();
    kafka.call(&about(&[])).await.unwrap();
}

#[test]
fn the_login_timeout_ends_a_tls_handshake_that_never_starts() {
    let mut cluster = Fixture::idle(1);
    cluster.run("certs certs localhost").succeeds();
    let tls = "--tls-cert certs/localhost.pem --tls-key certs/localhost.key --tls-ca certs/ca.pem";
    cluster.start_with(0, &format!("{tls} --login-timeout 1s"));
    let sockets = [cluster.ports().client(0), cluster.ports().kafka(0)]
        .map(|address| wait_for("the listener", || TcpStream::connect(&address).ok()));
    for mut socket in sockets {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.read_to_end(&mut Vec::new()).expect("the node hangs up");
    }
    assert!(cluster.process(0).is_running());
}

#[tokio::test]
async fn an_oversized_kafka_request_is_refused_for_its_length_alone() {
    let (mut cluster, target) = node(LEAST_MEMORY);
    let stranger = KafkaLink::connect(&target).await.unwrap();
    let user = KafkaLink::login(&target).await.unwrap();
    for (mut link, limit) in [(stranger, 64 << 10), (user, 16 << 20)] {
        link.write(&produce_head(limit + 1)[..]).await.unwrap();
        soon("the node to hang up", link.closed()).await;
        wait_for_log(&mut cluster, &format!("{} bytes, and the limit is {limit}", limit + 1));
    }

    // Just within that limit, it is read and answered.
    target.create("t").await.unwrap();
    let mut link = KafkaLink::login(&target).await.unwrap();
    for (bytes, code) in [((16 << 20) - 200, Code::MESSAGE_TOO_LARGE), (8 << 20, Code::NONE)] {
        let batch = batch_of(&[record(&"x".repeat(bytes), 1)], None);
        assert_eq!(soon("an answer", link.produce("t", batch)).await.unwrap().error_code, code);
    }
}

#[tokio::test]
async fn an_oversized_grpc_request_is_refused_for_its_length_alone() {
    let (_cluster, target) = node(LEAST_MEMORY);
    let claim = async |link: &GrpcLink, method: &str, length| {
        let (answer, _body) = link.begin(method, [message_head(length)]).await.unwrap();
        soon(method, GrpcLink::receive(answer)).await
    };
    let stranger = GrpcLink::connect(&target).await.unwrap();
    let user = GrpcLink::login(&target).await.unwrap();
    let limit = 9 << 20;
    for method in ["Stamplog/Produce", "Stamplog/Append", "Groups/Commit", "Users/CreateToken"] {
        assert_refused(claim(&stranger, method, limit).await, tonic::Code::Unauthenticated, "");
        assert_refused(claim(&user, method, limit + 1).await, tonic::Code::OutOfRange, "limit");
    }
    let refusal = claim(&stranger, "grpc.health.v1.Health/Check", (64 << 10) + 1).await;
    assert_refused(refusal, tonic::Code::OutOfRange, "limit");
    // This one ends its stream without saying why.
    let reflection = "grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
    assert_eq!(claim(&stranger, reflection, (64 << 10) + 1).await.unwrap(), b"");
    list(&user).await.unwrap();
}

#[tokio::test]
async fn bombs_are_refused_in_every_codec_and_both_protocols() {
    let (_cluster, target) = node(LEAST_MEMORY);
    let topic = target.create("t").await.unwrap();
    let mut bombers = JoinSet::new();
    for bomb in bombs().unwrap() {
        for make in [Nuisance::KafkaBomb, Nuisance::GrpcBomb] {
            let (nuisance, target) = (make(topic.clone(), bomb.clone()), target.clone());
            bombers.spawn(async move { nuisance.commit(&target).await.unwrap() });
        }
    }
    soon("the refusals", bombers.join_all()).await;
    let mut link = KafkaLink::login(&target).await.unwrap();
    let written = link.produce("t", batch_of(&[record("first", 1)], None)).await.unwrap();
    assert_eq!((written.error_code, written.base_offset), (Code::NONE, 0));
}

/// Keeps that many connections of a nuisance open, which together want more than the whole budget.
/// Normal clients work each time that the node has closed one, four times over.
async fn outlast(cluster: &mut Fixture, target: &Target, nuisance: Nuisance, connections: usize) {
    let mut native = NormalNative::connect(target, "native").await.unwrap();
    let mut kafka = NormalKafka::connect(target, "kafka").await.unwrap();
    let logged = cluster.process(0).stderr().len();
    let (closing, mut closings) = mpsc::unbounded_channel();
    let mut crowd = JoinSet::new();
    for _ in 0..connections {
        let (nuisance, target, closing) = (nuisance.clone(), target.clone(), closing.clone());
        crowd.spawn(async move { while closing.send(nuisance.commit(&target).await).is_ok() {} });
    }
    for _ in 0..4 {
        soon("the node to close one", closings.recv()).await.unwrap().unwrap();
        let rounds = async { tokio::try_join!(native.round(), kafka.round()) };
        soon("the normal clients", rounds).await.unwrap();
    }
    let log = cluster.process(0).stderr();
    assert!(log[logged..].contains("memory") && !log.contains("panicked"), "{log}");
}

async fn crowded_node() -> (Fixture, Target) {
    let (cluster, target) = node(LEAST_MEMORY);
    for topic in ["native", "kafka"] {
        target.create(topic).await.unwrap();
    }
    (cluster, target)
}

#[tokio::test]
async fn stalled_readers_are_closed_and_normal_clients_are_served() {
    let (mut cluster, target) = crowded_node().await;
    let backlog = target.create_backlog("backlog", Codec::None).await.unwrap();
    outlast(&mut cluster, &target, Nuisance::KafkaStalled(backlog.clone()), 24).await;
    outlast(&mut cluster, &target, Nuisance::GrpcStalled(backlog.clone()), 8).await;
    outlast(&mut cluster, &target, Nuisance::GrpcDeaf(backlog), 8).await;
}

#[tokio::test]
async fn half_sent_requests_are_closed_and_normal_clients_are_served() {
    let (mut cluster, target) = crowded_node().await;
    outlast(&mut cluster, &target, Nuisance::KafkaHalfSent, 40).await;
    outlast(&mut cluster, &target, Nuisance::GrpcHalfSent, 8).await;
}

/// Of each protocol. Their writes, and their first fetches, would each take the whole budget.
const HONEST_CLIENTS: usize = 6;
const HONEST_RECORDS: usize = 4;
const HONEST_RECORD_BYTES: usize = 3 << 20;

fn honest_value(topic: usize, number: usize) -> Bytes {
    vec![(topic * HONEST_RECORDS + number) as u8; HONEST_RECORD_BYTES].into()
}

async fn write_natively(target: Target, topic: usize) -> Result<()> {
    let client = Client::connect(&target.url()).await?;
    let producer = client.producer(&format!("t{topic}"), ProducerOptions::default()).await?;
    for number in 0..HONEST_RECORDS {
        producer.send(Record::new(honest_value(topic, number))).await?;
    }
    Ok(producer.flush().await?)
}

async fn read_natively(target: Target, topic: usize) -> Result<()> {
    let client = Client::connect(&target.url()).await?;
    let options = ReaderOptions::default().max_bytes(16 << 20);
    let mut reader = client.reader(&format!("t{topic}"), options).await?;
    for number in 0..HONEST_RECORDS {
        let is_next = matches!(reader.next().await?, Some(Event::Record(record))
            if record.value == Some(honest_value(topic, number)));
        ensure!(is_next, "record {number} of t{topic} differs");
    }
    Ok(())
}

/// Like Kafka's clients, it is idempotent, and comes back if a busy machine has made it look stalled.
async fn write_as_kafka(target: Target, topic: usize) -> Result<()> {
    for number in 0..HONEST_RECORDS {
        let record = batch::Record { value: Some(honest_value(topic, number)), ..record("", 1) };
        let stamp = ProducerStamp { id: 1, epoch: 0, sequence: number as i32 };
        let batch = batch_of(&[record], Some(stamp));
        let written = loop {
            let mut link = KafkaLink::login(&target).await?;
            if let Ok(written) = link.produce(&format!("t{topic}"), batch.clone()).await {
                break (written.error_code, written.base_offset);
            }
        };
        ensure!(written == (Code::NONE, number as i64), "a write got {written:?}");
    }
    Ok(())
}

async fn read_as_kafka(target: Target, topic: usize) -> Result<()> {
    let (mut link, mut number) = (KafkaLink::login(&target).await?, 0);
    while number < HONEST_RECORDS {
        let batches = match link.fetch(&format!("t{topic}"), number as u64, 16 << 20).await {
            Err(error) if error.is::<std::io::Error>() => {
                link = KafkaLink::login(&target).await?;
                continue;
            }
            result => result?,
        };
        for batch in batches {
            for record in batch::records(&batch)? {
                let is_next = record?.1.value == Some(honest_value(topic, number));
                ensure!(is_next, "record {number} of t{topic} differs");
                number += 1;
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_overload_of_honest_writers_and_readers_loses_nothing() {
    let (cluster, target) = node(LEAST_MEMORY);
    let topics = 0..2 * HONEST_CLIENTS;
    for topic in topics.clone() {
        target.create(&format!("t{topic}")).await.unwrap();
    }
    // The first readers follow the writers, and the second find everything waiting.
    for has_writers in [true, false] {
        let mut clients = JoinSet::new();
        for topic in topics.clone() {
            let is_native = topic < HONEST_CLIENTS;
            if has_writers && is_native {
                clients.spawn(write_natively(target.clone(), topic));
            } else if has_writers {
                clients.spawn(write_as_kafka(target.clone(), topic));
            }
            if is_native == has_writers {
                clients.spawn(read_as_kafka(target.clone(), topic));
            } else {
                clients.spawn(read_natively(target.clone(), topic));
            }
        }
        soon("the clients", clients.join_all()).await.into_iter().for_each(Result::unwrap);
    }
    for topic in topics {
        let description = cluster.json(&format!("topic describe t{topic} --url {}", target.url()));
        assert_eq!(description["partitions"][0]["end_offset"], HONEST_RECORDS);
    }
}
