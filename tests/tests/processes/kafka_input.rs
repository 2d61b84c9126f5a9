//! What the Kafka listener does with requests that no client should send.

mod damage;

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use bytes::Buf;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use stamplog_proto::kafka::*;
use stamplog_tests::wait_until;

use crate::kafka_support::*;
use crate::support::Fixture;

fn bytes_of<C: Call>(version: i16, request: &C) -> Vec<u8> {
    let mut frame = encode_request(version, 1, "test", request);
    frame.copy_to_bytes(frame.remaining()).to_vec()
}

fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}

#[test]
fn a_client_that_is_too_new_is_told_the_versions_on_an_open_connection() {
    let cluster = Fixture::healthy(1);
    let mut kafka = cluster.kafka(0);
    kafka.write(&framed(b"\0\x12\0\x63\0\0\0\x09anything"));
    let frame = kafka.read_frame().unwrap().into();
    let (id, refusal) = decode_response::<ApiVersionsRequest>(0, frame).unwrap();
    assert_eq!((id, refusal.error_code), (9, Code::UNSUPPORTED_VERSION));
    let served = kafka.call(&ApiVersionsRequest::default());
    assert_eq!((served.error_code, &served.apis), (Code::NONE, &refusal.apis));
    assert!(served.apis.contains(&ApiVersion { key: 0, min_version: 0, max_version: 9 }));
}

#[test]
fn a_bad_request_closes_only_its_own_connection_and_the_log_says_why() {
    let mut cluster = Fixture::healthy(1);
    cluster.create_led("t");
    let mut good = cluster.kafka(0);
    for (bytes, words) in [
        (i32::MAX.to_be_bytes().to_vec(), "claims 2147483647 bytes"),
        (vec![0xff; 4], "claims -1 bytes"),
        (vec![0; 4], "claims 0 bytes"),
        (b"\x01\0\0\0\0\x03".to_vec(), "the limit is 8388608"),
        (b"\x16\x03\x01\x02".to_vec(), "seems to use TLS"),
        (framed(b"\x7f\0"), "the key 32512"),
        (framed(b"\0\0\0\x02\0\0\0\x01"), "version 2 of Produce"),
        (framed(b"\0\x03\0\x01\0\0\0\x01\0\0\x7f\xff\xff\xff"), "more than 250000 elements"),
        (framed(b"\0\x03\0\x01\0"), "ends within a field"),
    ] {
        let mut bad = cluster.kafka(0);
        let before = bad.send(9, &write("t", batch_of(&[record(words, 1)], None)));
        let also_before = bad.send(12, &about(&["t"]));
        bad.write(&bytes);
        assert_eq!(outcome(&bad.receive(before)).0, Code::NONE, "{words}");
        assert_eq!(bad.receive(also_before).topics.len(), 1, "{words}");
        assert_eq!(bad.read_frame(), None, "{words}");
        wait_until(words, || cluster.process(0).stderr().contains(words));
    }

    let mut flipped = batch_of(&[record("flipped", 1)], None).to_vec();
    *flipped.last_mut().unwrap() ^= 1;
    let large = batch_of(&[record(&"x".repeat(9 << 20), 1)], None);
    for (batch, code) in [
        (flipped.into(), Code::CORRUPT_MESSAGE),
        (Default::default(), Code::INVALID_RECORD),
        (large, Code::MESSAGE_TOO_LARGE),
    ] {
        assert_eq!(outcome(&good.call(&write("t", batch))), (code, -1));
    }
    assert_eq!(fetch(&mut good, &read("t", 0)).high_watermark, 9);
}

#[test]
fn requests_with_random_damage_leave_the_node_serving() {
    let mut cluster = Fixture::healthy(1);
    cluster.create_led("t");
    let partitions = vec![ListOffsetsPartition::default()];
    let times = vec![ListOffsetsTopic { name: "t".into(), partitions }];
    let epochs = vec![EpochTopic { name: "t".into(), partitions: vec![Default::default()] }];
    let whole = [
        bytes_of(9, &write("t", batch_of(&[record("r", 1)], None))),
        bytes_of(12, &FetchRequest { min_bytes: 0, ..read("t", 0) }),
        bytes_of(4, &FetchRequest { min_bytes: 0, ..read("t", 0) }),
        bytes_of(12, &about(&["t"])),
        bytes_of(7, &ListOffsetsRequest { topics: times, ..Default::default() }),
        bytes_of(2, &OffsetForLeaderEpochRequest { topics: epochs, ..Default::default() }),
    ];
    let answered = answered_if_damaged(&mut cluster, whole.into_iter().cycle().take(1500));
    assert!((500..1400).contains(&answered), "{answered} were answered");
}

/// Sends each request with one byte damaged, and checks that the topic `t` then takes a write.
fn answered_if_damaged(cluster: &mut Fixture, whole: impl IntoIterator<Item = Vec<u8>>) -> usize {
    let (mut random, mut answered) = (StdRng::seed_from_u64(1), 0);
    let next = bytes_of(12, &about(&["t"]));
    for mut bytes in whole {
        let at = random.random_range(8..bytes.len());
        bytes[at] = [0, 1, 0x7f, 0x80, 0xff][random.random_range(0..5)];
        let mut kafka = cluster.kafka(0);
        // A write may now have acks=0, and so get no answer.
        kafka.write(&[&bytes[..], &next].concat());
        answered += usize::from(kafka.read_frame().is_some());
    }
    assert!(!cluster.process(0).stderr().contains("panicked"));
    assert_eq!(
        outcome(&cluster.kafka(0).call(&write("t", batch_of(&[record("r", 1)], None)))).0,
        Code::NONE
    );
    answered
}

#[test]
fn a_kafka_port_that_was_asked_for_and_is_taken_stops_the_node() {
    let mut cluster = Fixture::idle(1);
    let _taken = TcpListener::bind(cluster.ports().kafka(0)).unwrap();
    cluster.start(0);
    cluster.reap(0).exits(1, &["kafka-listen"]);
}

#[test]
fn a_node_that_cannot_serve_resets_the_connection() {
    let mut cluster = Fixture::idle(3);
    let address = cluster.ports().kafka(0);
    let is_reset_after = |request: &[u8]| {
        let read = TcpStream::connect(&address).and_then(|mut socket| {
            socket.set_read_timeout(Some(Duration::from_secs(10)))?;
            socket.write_all(request)?;
            socket.read(&mut [0])
        });
        assert!(!matches!(read, Ok(0)), "franz-go would take this close for a wrong setting");
        read.is_err_and(|error| error.kind() == ErrorKind::ConnectionReset)
    };
    cluster.start(0);
    wait_until("a reset while it starts", || is_reset_after(b""));

    (1..3).for_each(|node| cluster.start(node));
    cluster.wait_healthy();
    (1..3).for_each(|node| cluster.kill(node));
    wait_until("a reset without a controller", || is_reset_after(&bytes_of(9, &about(&["t"]))));
}

#[test]
fn an_unknown_topic_does_not_end_the_wait_for_the_others() {
    let cluster = Fixture::healthy(1);
    cluster.create_led("t");
    let (mut kafka, mut request) = (cluster.kafka(0), read("t", 0));
    request.topics.extend(read("unknown", 0).topics);
    request.max_wait_ms = 50_000;
    let sent = kafka.send(12, &request);
    cluster.produce("t", "late\n");
    let topics = kafka.receive(sent).topics;
    assert_eq!(records(&topics[0].partitions[0]).len(), 1);
    assert_eq!(topics[1].partitions[0].error_code, Code::UNKNOWN_TOPIC_OR_PARTITION);
}
