//! Writing, reading and finding records by Kafka's protocol.

use serde_json::json;
use stamplog_proto::batch::{self, Codec, Header, ProducerStamp, Record};
use stamplog_proto::kafka::*;
use stamplog_tests::{Kafka, wait_for, wait_until};

use crate::kafka_support::*;
use crate::support::Fixture;

fn offset_at(kafka: &mut Kafka, topic: &str, timestamp: i64) -> (i64, i64) {
    let partitions = vec![ListOffsetsPartition { timestamp, ..Default::default() }];
    let topics = vec![ListOffsetsTopic { name: topic.into(), partitions }];
    let response = kafka.call(&ListOffsetsRequest { topics, ..Default::default() });
    let found = &response.topics[0].partitions[0];
    assert_eq!(found.error_code, Code::NONE);
    (found.offset, found.timestamp)
}

fn epoch_end(kafka: &mut Kafka, leader_epoch: i32) -> i64 {
    let partitions = vec![EpochPartition { leader_epoch, ..Default::default() }];
    let topics = vec![EpochTopic { name: "t".into(), partitions }];
    let response = kafka.call(&OffsetForLeaderEpochRequest { topics, ..Default::default() });
    assert_eq!(response.topics[0].partitions[0].error_code, Code::NONE);
    response.topics[0].partitions[0].end_offset
}

fn stamped(id: i64, epoch: i16, sequence: i32) -> ProduceRequest {
    let stamp = ProducerStamp { id, epoch, sequence };
    write("t", batch_of(&[record(&format!("{epoch}.{sequence}"), 1)], Some(stamp)))
}

/// The leader of partition 0 of `t`, and its epoch.
fn leader(cluster: &Fixture, asked: usize, is_wanted: impl Fn(usize) -> bool) -> (usize, i32) {
    wait_for("a leader", || {
        let partition =
            cluster.kafka(asked).try_call(&about(&["t"]))?.topics.pop()?.partitions.pop()?;
        let leader = usize::try_from(partition.leader_id).ok().filter(|&node| is_wanted(node))?;
        Some((leader, partition.leader_epoch))
    })
}

#[test]
fn what_one_protocol_writes_the_other_reads() {
    let cluster = Fixture::healthy(1);
    cluster.create_led("t");
    let mut kafka = cluster.kafka(0);
    let header =
        |value: Option<&'static str>| Header { name: "h".into(), value: value.map(Into::into) };
    let written = [
        Record { key: Some("".into()), value: None, headers: vec![], timestamp_ms: 7 },
        Record { headers: vec![header(Some("a")), header(None)], ..record(&"v".repeat(9000), 5) },
    ];
    for (index, codec) in (0..).zip(Codec::ALL) {
        let batch = batch::compress(&batch_of(&written, None), codec).unwrap();
        let response = kafka.call_as(3 + index, &write("t", batch));
        assert_eq!(outcome(&response), (Code::NONE, 2 * i64::from(index)));
    }
    let lines = cluster.consume("t --json");
    let first: serde_json::Value = serde_json::from_str(lines.lines().next().unwrap()).unwrap();
    let expected = json!({"partition": 0, "offset": 0, "timestamp": 7, "key": "", "value": null, "headers": []});
    assert_eq!(first, expected);

    cluster.create_led("copy");
    cluster.produce("copy --json", lines);
    let expected: Vec<_> = (0..10).zip(written.iter().cloned().cycle()).collect();
    for version in FetchRequest::API.versions.clone() {
        for topic in ["t", "copy"] {
            let response = kafka.call_as(version, &read(topic, 0));
            let fetched = &response.topics[0].partitions[0];
            assert_eq!(records(fetched), expected, "{topic} in version {version}");
            assert_eq!((fetched.high_watermark, fetched.last_stable_offset), (10, 10));
        }
    }
}

#[test]
fn a_fetch_keeps_to_its_limits_but_always_gets_somewhere() {
    let cluster = Fixture::healthy(1);
    cluster.create_led("t");
    cluster.create_led("u");
    let mut kafka = cluster.kafka(0);
    let batch = batch_of(&[record("a", 1), record("b", 2)], None);
    for topic in ["t", "t", "u"] {
        kafka.call(&write(topic, batch.clone()));
    }
    let mut both = FetchRequest { max_bytes: 1, ..read("t", 1) };
    both.topics.extend(read("u", 0).topics);
    let counts = |response: FetchResponse| -> Vec<_> {
        response.topics.iter().map(|topic| records(&topic.partitions[0]).len()).collect()
    };
    assert_eq!(counts(kafka.call(&both)), [2, 0]);
    both.max_bytes = 1 << 20;
    assert_eq!(counts(kafka.call(&both)), [4, 2]);
    both.topics[0].partitions[0].max_bytes = 1;
    assert_eq!(counts(kafka.call(&both)), [2, 2]);
    both.topics[1].partitions[0].max_bytes = batch.len() as i32;
    assert_eq!(counts(kafka.call(&both)), [2, 2]);
    both.topics[1].partitions[0].max_bytes -= 1;
    assert_eq!(counts(kafka.call(&both)), [2, 0]);

    for (topic, offset, code) in [
        ("t", 5, Code::OFFSET_OUT_OF_RANGE),
        ("t", -1, Code::OFFSET_OUT_OF_RANGE),
        ("none", 0, Code::UNKNOWN_TOPIC_OR_PARTITION),
        ("default/t", 0, Code::UNKNOWN_TOPIC_OR_PARTITION),
    ] {
        let request = FetchRequest { max_wait_ms: i32::MAX, ..read(topic, offset) };
        assert_eq!(fetch(&mut kafka, &request).error_code, code, "{topic} at {offset}");
    }
    assert_eq!(fetch(&mut kafka, &read("t", 4)).high_watermark, 4);
    let in_session = FetchRequest { session_id: 1, session_epoch: 1, ..read("t", 0) };
    assert_eq!(kafka.call(&in_session).error_code, Code::FETCH_SESSION_ID_NOT_FOUND);
}

#[test]
fn a_long_poll_waits_for_its_bytes_and_the_writes_behind_it_go_ahead() {
    let cluster = Fixture::healthy(1);
    cluster.create_led("t");
    let mut kafka = cluster.kafka(0);
    let poll =
        kafka.send(12, &FetchRequest { max_wait_ms: 60_000, min_bytes: 5000, ..read("t", 0) });
    let small = kafka.send(9, &write("t", batch_of(&[record("small", 1)], None)));
    wait_until("the first write", || cluster.consume("t") == "small\n");
    let large = kafka.send(9, &write("t", batch_of(&[record(&"x".repeat(5000), 1)], None)));
    assert_eq!(records(&kafka.receive(poll).topics[0].partitions[0]).len(), 2);
    assert_eq!(outcome(&kafka.receive(small)), (Code::NONE, 0));
    assert_eq!(outcome(&kafka.receive(large)), (Code::NONE, 1));
}

#[test]
fn a_write_does_not_overtake_the_truncation_that_was_sent_before_it() {
    let cluster = Fixture::healthy(1);
    cluster.create_led("t");
    cluster.produce("t", "old\n");
    let mut kafka = cluster.kafka(0);
    let partitions = vec![PartitionToTruncate { index: 0, offset: -1 }];
    let topics = vec![TopicToTruncate { name: "t".into(), partitions }];
    let delay = kafka.send(12, &FetchRequest { max_wait_ms: 200, ..read("t", 1) });
    let truncation = kafka.send(2, &DeleteRecordsRequest { topics, timeout_ms: 30_000 });
    let written = kafka.send(9, &write("t", batch_of(&[record("new", 1)], None)));
    kafka.receive(delay);
    kafka.receive(truncation);
    assert_eq!(outcome(&kafka.receive(written)), (Code::NONE, 1));
    assert_eq!(cluster.consume("t"), "new\n");
}

#[test]
fn writes_without_acknowledgement_outlive_their_connection_and_a_failure_closes_it() {
    let cluster = Fixture::healthy(1);
    cluster.create_led("t --durability persisted");
    let unacknowledged = |topic, value: &str| ProduceRequest {
        acks: 0,
        ..write(topic, batch_of(&[record(value, 1)], None))
    };
    let mut kafka = cluster.kafka(0);
    (0..1000).for_each(|number| _ = kafka.send(9, &unacknowledged("t", &number.to_string())));
    drop(kafka);
    let expected: String = (0..1000).map(|number| format!("{number}\n")).collect();
    wait_until("all writes", || cluster.consume("t") == expected);

    let mut kafka = cluster.kafka(0);
    kafka.send(9, &unacknowledged("t", "silent"));
    let wrong = ProduceRequest { acks: 2, ..unacknowledged("t", "wrong") };
    assert_eq!(outcome(&kafka.call(&wrong)), (Code::INVALID_REQUIRED_ACKS, -1));
    kafka.send(9, &unacknowledged("none", "lost"));
    assert_eq!(kafka.read_frame(), None);
}

#[test]
fn offsets_are_found_by_time_and_clients_get_past_what_is_gone() {
    let cluster = Fixture::healthy(1);
    cluster.create_led("t");
    let mut kafka = cluster.kafka(0);
    assert_eq!(offset_at(&mut kafka, "t", -3), (-1, -1));
    for times in [[900, 20], [10, 50], [70, 70]] {
        kafka.call(&write("t", batch_of(&times.map(|time| record("r", time)), None)));
    }
    assert_eq!(offset_at(&mut kafka, "t", -3), (0, 900));
    cluster.run("topic truncate t --before 1").succeeds();
    let found = [-2, -1, -3, 0, 21, 71].map(|time| offset_at(&mut kafka, "t", time));
    assert_eq!(found, [(1, -1), (6, -1), (4, 70), (1, 20), (3, 50), (-1, -1)]);
    assert_eq!(fetch(&mut kafka, &read("t", 0)).error_code, Code::OFFSET_OUT_OF_RANGE);
    assert_eq!(fetch(&mut kafka, &read("t", 1)).log_start_offset, 1);

    cluster.create_led("c --compact --tombstone-time 100ms --compaction-delay 100ms");
    let keyed = |value: Option<&'static str>| Record {
        key: Some("k".into()),
        value: value.map(Into::into),
        ..record("", 1)
    };
    assert_eq!(
        outcome(&kafka.call(&write("c", batch_of(&[record("no key", 1)], None)))).0,
        Code::INVALID_RECORD
    );
    kafka.call(&write("c", batch_of(&[keyed(Some("v")), keyed(None)], None)));
    let emptied = wait_for("a compaction that leaves nothing", || {
        batches(&fetch(&mut kafka, &read("c", 0)))
            .pop()
            .filter(|(.., batch)| batch.len() == batch::HEADER_BYTES)
    });
    assert_eq!((emptied.0, emptied.1), (1, -1));
}

#[test]
fn an_idempotent_producer_is_recognised_by_the_next_primary() {
    let mut cluster = Fixture::healthy(3);
    cluster.create_led("t");
    let (first, epoch) = leader(&cluster, 0, |_| true);
    let (mut kafka, mut other) = (cluster.kafka(first), cluster.kafka((first + 1) % 3));
    let id = other.call(&InitProducerIdRequest::default()).producer_id;
    assert_ne!(id, other.call(&InitProducerIdRequest::default()).producer_id);
    assert_eq!(outcome(&other.call(&stamped(id, 0, 0))), (Code::NOT_LEADER_OR_FOLLOWER, -1));
    let sent: Vec<_> = (0..7).map(|sequence| kafka.send(9, &stamped(id, 0, sequence))).collect();
    for (offset, sent) in (0..).zip(sent) {
        assert_eq!(outcome(&kafka.receive(sent)), (Code::NONE, offset));
    }

    cluster.kill(first);
    let (next, next_epoch) = leader(&cluster, (first + 1) % 3, |node| node != first);
    assert!(next_epoch > epoch);
    let mut kafka = cluster.kafka(next);
    let retried = wait_for("the new primary to serve", || {
        Some(outcome(&kafka.call(&stamped(id, 0, 2))))
            .filter(|(code, _)| *code != Code::NOT_LEADER_OR_FOLLOWER)
    });
    assert_eq!(retried, (Code::NONE, 2));
    for (epoch, sequence, expected) in [
        (0, 1, (Code::OUT_OF_ORDER_SEQUENCE_NUMBER, -1)),
        (0, 8, (Code::OUT_OF_ORDER_SEQUENCE_NUMBER, -1)),
        (0, 7, (Code::NONE, 7)),
        (1, 3, (Code::OUT_OF_ORDER_SEQUENCE_NUMBER, -1)),
        (1, 0, (Code::NONE, 8)),
        (0, 8, (Code::INVALID_PRODUCER_EPOCH, -1)),
    ] {
        assert_eq!(
            outcome(&kafka.call(&stamped(id, epoch, sequence))),
            expected,
            "{epoch}.{sequence}"
        );
    }

    let epochs: Vec<_> = batches(&fetch(&mut kafka, &read("t", 6))).iter().map(|it| it.1).collect();
    assert_eq!(epochs, [epoch, next_epoch, next_epoch]);
    assert_eq!([epoch, next_epoch, next_epoch + 1].map(|it| epoch_end(&mut kafka, it)), [7, 9, -1]);
    for (epoch, code) in
        [(epoch, Code::FENCED_LEADER_EPOCH), (next_epoch + 1, Code::UNKNOWN_LEADER_EPOCH)]
    {
        let mut request = read("t", 0);
        request.topics[0].partitions[0].current_leader_epoch = epoch;
        assert_eq!(fetch(&mut kafka, &request).error_code, code);
    }
}

#[test]
fn a_producer_counts_on_into_a_new_topic_but_no_batch_overtakes_a_refused_one() {
    let cluster = Fixture::healthy(1);
    let mut kafka = cluster.kafka(0);
    assert_eq!(outcome(&kafka.call(&stamped(5, 0, 40))).0, Code::UNKNOWN_TOPIC_OR_PARTITION);
    cluster.create_led("t");
    leader(&cluster, 0, |_| true);
    assert_eq!(outcome(&kafka.call(&stamped(5, 0, 41))).0, Code::OUT_OF_ORDER_SEQUENCE_NUMBER);
    assert_eq!(outcome(&kafka.call(&stamped(5, 0, 40))), (Code::NONE, 0));
    assert_eq!(outcome(&kafka.call(&stamped(5, 0, 41))), (Code::NONE, 1));
}

#[test]
fn any_node_knows_every_leader_and_creates_topics_only_where_it_may() {
    let mut cluster = Fixture::idle(3);
    cluster.start_with(0, "--auto-create-topics true");
    (1..3).for_each(|node| cluster.start(node));
    cluster.wait_healthy();
    cluster.create_led("single --partitions 3 --replicas 1");
    cluster.run("stream create other").succeeds();
    cluster.create_led("other/hidden");
    let primaries: Vec<_> = cluster.partitions("single", "primary");
    let mut kafka = cluster.kafka(1);
    for version in MetadataRequest::API.versions.clone() {
        let all = MetadataRequest { topics: (version == 0).then(Vec::new), ..Default::default() };
        wait_until("all leaders", || {
            let MetadataResponse { brokers, topics, .. } = kafka.call_as(version, &all);
            assert_eq!(topics.iter().flat_map(|it| &it.name).collect::<Vec<_>>(), ["single"]);
            let addresses = brokers.iter().map(|it| format!("{}:{}", it.host, it.port));
            addresses.eq(cluster.nodes().map(|node| cluster.ports().kafka(node)))
                && topics[0].partitions.iter().map(|it| it.leader_id as usize).eq(primaries.clone())
        });
    }

    let codes = |response: MetadataResponse| -> Vec<_> {
        response.topics.iter().map(|it| it.error_code).collect()
    };
    let asked = about(&["single", "single", "new", "other/hidden"]);
    let refused = [Code::NONE, Code::UNKNOWN_TOPIC_OR_PARTITION, Code::INVALID_TOPIC_EXCEPTION];
    assert_eq!(codes(kafka.call(&asked)), refused);
    let mut creator = cluster.kafka(0);
    assert_eq!(
        codes(creator.call(&MetadataRequest { allow_auto_topic_creation: false, ..asked.clone() })),
        refused
    );
    assert_eq!(
        codes(creator.call(&asked)),
        [Code::NONE, Code::NONE, Code::INVALID_TOPIC_EXCEPTION]
    );

    let id = kafka.call(&about(&["new"])).topics[0].id;
    let by_id = MetadataRequest {
        topics: Some(vec![WantedTopic { id, name: None }]),
        ..Default::default()
    };
    assert_eq!(kafka.call(&by_id).topics[0].name.as_deref(), Some("new"));
    cluster.run("topic delete new").succeeds();
    assert_eq!(codes(kafka.call(&by_id)), [Code::UNKNOWN_TOPIC_ID]);

    let described = kafka.call(&DescribeClusterRequest::default());
    assert_eq!(Some(described.cluster_id), creator.call(&about(&[])).cluster_id);
    cluster.kill(2);
    wait_until("a partition without a leader", || {
        let MetadataResponse { brokers, topics, .. } = kafka.call(&about(&["single"]));
        let lost = topics[0].partitions.iter().find(|it| it.offline_replicas == [2]);
        brokers.len() == 2
            && lost
                .is_some_and(|it| (it.leader_id, it.error_code) == (-1, Code::LEADER_NOT_AVAILABLE))
    });
}
