//! A user's byte rates.

use std::thread;
use std::time::{Duration, Instant};

use stamplog_proto::kafka::Code;
use stamplog_proto::v1::*;

use super::support::{Account, append, change_of, user};
use crate::kafka_support::{batch_of, outcome, read, record, records, write};
use crate::support::Fixture;

const RATE: u64 = 256 << 10;
const PIECE_BYTES: usize = 64 << 10;
const PIECES: u64 = 10;
/// Four pieces are the burst, and the last may be paid for after its answer.
const LEAST: Duration = Duration::from_millis(1200);

#[test]
fn a_quota_slows_its_user_over_all_connections_on_either_listener() {
    let (cluster, admin) = Fixture::secure(1, "");
    let (source, sink) = (admin.add_topic("source"), admin.add_topic("sink"));
    let piece = "x".repeat(PIECE_BYTES);
    let batch = batch_of(&[record(&piece, 1)], None);
    (0..PIECES).for_each(|_| admin.run("Stamplog/Append", &append("source", &piece)));

    // Each moves one piece on a new connection. Kafka's give the throttle time.
    let produce = |user: &Account, _| {
        let batch = ProduceBatch { topic_id: sink, batch: batch.clone(), ..Default::default() };
        let request = ProduceRequest { batches: vec![batch] };
        let answer: ProduceResponse =
            cluster.grpc(0, &user.token).call("Stamplog/Produce", &request);
        assert!(matches!(answer.acks[0].result, Some(produce_ack::Result::BaseOffset(_))));
        None
    };
    let plain_append = |user: &Account, _| {
        cluster.grpc(0, &user.token).run("Stamplog/Append", &append("sink", &piece));
        None
    };
    let kafka_produce = |user: &Account, _| {
        let answer = cluster.kafka_as(0, user).call(&write("sink", batch.clone()));
        assert_eq!(outcome(&answer).0, Code::NONE);
        Some(answer.throttle_time_ms)
    };
    // A read that may not wait for its quota comes back empty.
    let max_wait_ms = 60_000;
    let fetch = |user: &Account, offset| {
        let positions = vec![FetchPosition { partition: 0, offset }];
        let request = FetchRequest {
            topic_id: source,
            positions,
            max_bytes: 1,
            max_wait_ms,
            ..Default::default()
        };
        let answer: FetchResponse = cluster.grpc(0, &user.token).call("Stamplog/Fetch", &request);
        assert_eq!(answer.partitions[0].chunks.len(), 1);
        None
    };
    let plain_read = |user: &Account, offset| {
        let request = ReadRequest {
            topic: "source".into(),
            offset,
            max_bytes: 1,
            max_wait_ms,
            ..Default::default()
        };
        let answer: ReadResponse = cluster.grpc(0, &user.token).call("Stamplog/Read", &request);
        assert_eq!(answer.records.len(), 1);
        None
    };
    let kafka_fetch = |user: &Account, offset| {
        let mut request = read("source", offset as i64);
        (request.max_bytes, request.max_wait_ms) = (1, max_wait_ms as i32);
        let answer = cluster.kafka_as(0, user).call(&request);
        assert_eq!(records(&answer.topics[0].partitions[0]).len(), 1);
        Some(answer.throttle_time_ms)
    };

    type Way<'a> = &'a (dyn Fn(&Account, u64) -> Option<i32> + Sync);
    let ways: [(&str, Way, _); 6] = [
        ("produce", &produce, (RATE, 0)),
        ("append", &plain_append, (RATE, 0)),
        ("kafka-produce", &kafka_produce, (RATE, 0)),
        ("fetch", &fetch, (0, RATE)),
        ("read", &plain_read, (0, RATE)),
        ("kafka-fetch", &kafka_fetch, (0, RATE)),
    ];
    thread::scope(|scope| {
        for (name, way, (write_rate, read_rate)) in ways {
            let user = user(name, &["read topic source", "write topic sink"]);
            let user = admin.add_user(CreateUserRequest { write_rate, read_rate, ..user });
            let admin = &admin;
            scope.spawn(move || {
                let began = Instant::now();
                let throttled = (0..PIECES).map(|piece| way(&user, piece)).max().flatten();
                assert!(began.elapsed() >= LEAST, "{name} took {:?}", began.elapsed());
                assert_ne!(throttled, Some(0), "{name}");

                let (write_rate, read_rate) = (Some(0), Some(0));
                let lift = AlterUserRequest { write_rate, read_rate, ..change_of(name) };
                admin.run("Users/AlterUser", &lift);
                assert!((0..PIECES).all(|piece| way(&user, piece).unwrap_or(0) == 0), "{name}");
            });
        }
    });
}
