//! What is taken from a user is taken from its open connections, on every node.

use std::thread;
use std::time::{Duration, Instant};

use stamplog_client::{
    Client, Consumer, ConsumerEvent, ConsumerOptions, Error, Producer, ProducerOptions, Reader,
    ReaderOptions, Record,
};
use stamplog_proto::kafka::{self, Code};
use stamplog_proto::v1::{
    AlterUserRequest, CreateTokenRequest, DeleteUserRequest, ErrorCode, ReadRequest,
};
use stamplog_tests::{Kafka, Login, Mechanism, Sent, wait_for, wait_until};
use tokio::time::timeout;

use super::grpc::{Grpc, RUNTIME, block_on};
use super::support::*;
use crate::kafka_support::{about, batch_of, outcome, read, record, records, write};
use crate::support::{Fixture, number};

/// Well below the time for which the client would try again.
const PROMPTLY: Duration = Duration::from_secs(15);
/// How long a node trusts its users without word from the controller.
const LEASE: Duration = Duration::from_secs(8);

/// All that one user has open. Its topic is named like it, and has a partition on each node.
struct Open {
    name: &'static str,
    producers: Vec<Producer>,
    readers: Vec<Reader>,
    consumer: Consumer,
    grpc: Vec<Grpc>,
    kafka: Vec<(Kafka, kafka::ProduceRequest)>,
    fetches: Vec<(Kafka, Sent<kafka::FetchRequest>)>,
}

fn add_spread_topic(cluster: &Fixture, topic: &str) {
    cluster.create(&format!("{topic} --partitions 3"));
    wait_until("a primary on each node", || {
        let primaries = cluster.partitions(topic, "primary");
        cluster.nodes().all(|node| primaries.contains(&node))
    });
}

/// Writes one record to each partition.
async fn write_to_all(client: &Client, topic: &str, value: &'static str) -> Vec<Producer> {
    let mut producers = Vec::new();
    for partition in 0..3 {
        let producer = client.producer(topic, ProducerOptions::default()).await.unwrap();
        producer.send(Record::new(value).partition(partition)).await.unwrap().await.unwrap();
        producers.push(producer);
    }
    producers
}

impl Open {
    /// Each reader has read the one record of its partition, and waits for the next.
    fn new(cluster: &Fixture, name: &'static str, secret: &str) -> Open {
        let login = format!("{name}:{secret}");
        let (producers, readers, consumer) = block_on(async {
            let client = Client::connect(&cluster.url_as(&login)).await.unwrap();
            let producers = write_to_all(&client, name, "before").await;
            let mut readers = Vec::new();
            for partition in 0..3 {
                let options = ReaderOptions::default().partition(partition);
                readers.push(client.reader(name, options).await.unwrap());
                readers.last_mut().unwrap().next().await.unwrap();
            }
            let options = ConsumerOptions::default();
            let mut consumer = client.join_group(name, &[name], options).await.unwrap();
            for _ in 0..3 {
                next_record(&mut consumer).await.unwrap();
            }
            (producers, readers, consumer)
        });

        let (mut grpc, mut kafka, mut fetches) = (vec![], vec![], vec![]);
        for (index, node) in (0..).zip(cluster.partitions(name, "primary")) {
            grpc.push(cluster.grpc(node, &login));
            assert_eq!(grpc.last().unwrap().login_refusal(), None);
            let [mut waiting, idle] = [Mechanism::Plain, Mechanism::ScramSha256].map(|mechanism| {
                let mut kafka = cluster.kafka(node);
                Login::new(mechanism, name, secret).run(&mut kafka).unwrap();
                assert!(codes(&kafka.call(&about(&[name]))).is_empty());
                kafka
            });
            let mut fetch = kafka::FetchRequest { max_wait_ms: 60_000, ..read(name, 1) };
            fetch.topics[0].partitions[0].index = index;
            let sent = waiting.send(12, &fetch);
            fetches.push((waiting, sent));
            let mut produce = write(name, batch_of(&[record("refused", 1)], None));
            produce.topics[0].partitions[0].index = index;
            kafka.push((idle, produce));
        }
        Open { name, producers, readers, consumer, grpc, kafka, fetches }
    }

    /// Writes a record for each reader, which none may get, and tries every connection.
    fn assert_refused(mut self, cluster: &Fixture, code: ErrorCode) {
        let (name, is_logged_in) = (self.name, code == ErrorCode::PermissionDenied);
        for grpc in &self.grpc {
            let request = ReadRequest { topic: name.into(), ..Default::default() };
            assert_eq!(grpc.refusal("Stamplog/Read", &request), Some(code), "{name}");
        }
        for (kafka, produce) in self.kafka {
            let answer = kafka.try_call(&produce).map(|answer| outcome(&answer).0);
            assert_eq!(answer, is_logged_in.then_some(Code::TOPIC_AUTHORIZATION_FAILED), "{name}");
        }

        block_on(async {
            write_to_all(&Client::connect(&cluster.url()).await.unwrap(), name, "after").await;
            let mut errors = Vec::new();
            let failing = async {
                for (partition, producer) in (0..).zip(&self.producers) {
                    let record = Record::new("refused").partition(partition);
                    errors
                        .push(async { producer.send(record).await?.await }.await.expect_err(name));
                }
                for reader in &mut self.readers {
                    errors.push(reader.next().await.expect_err(name));
                }
                errors.push(next_record(&mut self.consumer).await.expect_err(name));
            };
            timeout(PROMPTLY, failing).await.expect("the client gives up at once");
            assert!(errors.iter().all(|error| error.code() == Some(code)), "{name}: {errors:#?}");
            drop(self.consumer);
        });
        for (mut kafka, sent) in self.fetches {
            let Some(answer) = kafka.try_receive(sent) else {
                assert!(!is_logged_in, "{name}: a missing permission closes no connection");
                continue;
            };
            let fetched = &answer.topics[0].partitions[0];
            let expected = match is_logged_in {
                true => Code::TOPIC_AUTHORIZATION_FAILED,
                // It makes a client connect again, and the login then says why.
                false => Code::NOT_LEADER_OR_FOLLOWER,
            };
            assert_eq!(fetched.error_code, expected, "{name}");
            assert_eq!(records(fetched), [], "{name}");
        }
        assert_eq!(cluster.partitions(name, "end_offset"), [2; 3], "{name}");
    }
}

async fn next_record(consumer: &mut Consumer) -> Result<(), Error> {
    while !matches!(consumer.next().await?, Some(ConsumerEvent::Record { .. })) {}
    Ok(())
}

#[test]
fn a_lost_login_or_permission_ends_what_is_open_on_every_node() {
    let (cluster, admin) = Fixture::secure(3, "");
    let held = ["read topic *", "write topic *", "read group *"];
    let [expired, revoked, changed, deleted, stripped] =
        ["expired", "revoked", "changed", "deleted", "stripped"].map(|name| {
            add_spread_topic(&cluster, name);
            admin.add_user(user_with_password(name, &held))
        });

    let open = Open::new(&cluster, "revoked", &revoked.token);
    admin.run("Users/RevokeToken", &revocation_of("revoked"));
    open.assert_refused(&cluster, ErrorCode::Unauthenticated);
    assert_eq!(admin.with(&format!("revoked:{PASSWORD}")).login_refusal(), None);

    let brief = CreateTokenRequest { lifetime_ms: Some(6000), ..token_of("expired", "brief") };
    let brief = admin.add_token(&brief);
    let heir = admin.with(&brief).add_token(&token_of("", "heir"));
    let expiring = Open::new(&cluster, "expired", &brief);

    let open = Open::new(&cluster, "changed", PASSWORD);
    let change = AlterUserRequest { password: Some("another-password".into()), ..change_of("") };
    cluster.grpc(1, &format!("changed:{PASSWORD}")).run("Users/AlterUser", &change);
    open.assert_refused(&cluster, ErrorCode::Unauthenticated);
    for login in ["changed:another-password", &changed.token] {
        assert_eq!(cluster.grpc(2, login).login_refusal(), None);
    }

    let open = Open::new(&cluster, "deleted", PASSWORD);
    admin.run("Users/DeleteUser", &DeleteUserRequest { user: "deleted".into(), request_id: 0 });
    open.assert_refused(&cluster, ErrorCode::Unauthenticated);
    admin.run("Users/CreateUser", &user("deleted", &held));
    assert_eq!(admin.with(&deleted.token).login_refusal(), UNKNOWN, "a namesake inherits nothing");

    let open = Open::new(&cluster, "stripped", &stripped.token);
    let change = AlterUserRequest { revoke: permissions(&held[..2]), ..change_of("stripped") };
    admin.run("Users/AlterUser", &change);
    open.assert_refused(&cluster, ErrorCode::PermissionDenied);

    wait_until("the token to expire", || admin.with(&brief).login_refusal() == UNKNOWN);
    expiring.assert_refused(&cluster, ErrorCode::Unauthenticated);
    assert_eq!(admin.with(&heir).login_refusal(), UNKNOWN, "it outlives the token that made it");
    assert_eq!(admin.with(&expired.token).login_refusal(), None);
}

#[test]
fn a_controller_that_slept_through_a_revocation_does_not_serve_the_token() {
    let (mut cluster, admin) = Fixture::secure(3, "");
    // With the only replica, the sleeper needs no other node to answer a read.
    cluster.create("orders --partitions 3 --replicas 1");
    let sleeper = number(&cluster.json("cluster status")["controller"]).unwrap();
    let primaries = cluster.partitions("orders", "primary");
    let partition = primaries.iter().position(|&node| node == sleeper).unwrap() as u32;
    cluster.produce(&format!("orders -p {partition}"), "confidential\n");
    let ann = admin.add_user(user("ann", &["read topic orders"]));

    let (grpc, mut kafka) = (cluster.grpc(sleeper, &ann.token), cluster.kafka_as(sleeper, &ann));
    let request = ReadRequest { topic: "orders".into(), partition, ..Default::default() };
    let mut fetch = read("orders", 0);
    fetch.topics[0].partitions[0].index = partition as i32;
    assert_eq!(grpc.refusal("Stamplog/Read", &request), None);
    assert_eq!(records(&kafka.call(&fetch).topics[0].partitions[0]).len(), 1);

    cluster.pause(sleeper);
    let asleep = Instant::now();
    let awake = cluster.ports().client((sleeper + 1) % 3);
    let login = format!("admin:{ADMIN_PASSWORD}");
    cluster
        .run(&format!("token revoke first --user ann --url stamplog://{login}@{awake}"))
        .succeeds();
    assert_eq!(Grpc::plain(&awake).with(&ann.token).login_refusal(), UNKNOWN);

    // These are the first that it reads when it wakes.
    let sent = kafka.send(12, &fetch);
    let (caller, asked) = (grpc.clone(), request.clone());
    let reading = RUNTIME.spawn(async move { caller.ask("Stamplog/Read", &asked).await });
    thread::sleep((LEASE + Duration::from_millis(200)).saturating_sub(asleep.elapsed()));
    cluster.resume(sleeper);

    block_on(reading).unwrap().expect_err("a read with the revoked token");
    for topic in kafka.try_receive(sent).map_or(vec![], |answer| answer.topics) {
        assert_eq!(records(&topic.partitions[0]), []);
    }
    let refusal = wait_for("the sleeper to hear of it", || {
        Some(grpc.refusal("Stamplog/Read", &request))
            .filter(|&it| it != Some(ErrorCode::Unavailable))
    });
    assert_eq!(refusal, UNKNOWN);
}
