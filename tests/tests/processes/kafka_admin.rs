//! The administration of topics and configs over the Kafka protocol.

use std::collections::BTreeMap;
use std::thread;

use serde_json::{Value, json};
use stamplog_proto::batch::{self, ProducerStamp};
use stamplog_proto::kafka::*;
use stamplog_tests::Kafka;

use crate::kafka_support::{about, batch_of, record, write};
use crate::support::{Fixture, array, text};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

const SET_ON_TOPIC: i8 = 1;
const DEFAULT: i8 = 5;

fn given(pairs: &str) -> Vec<GivenConfig> {
    let config = |pair: &str| match pair.split_once('=') {
        Some((name, value)) => GivenConfig { name: name.into(), value: Some(value.into()) },
        None => GivenConfig { name: pair.into(), value: None },
    };
    pairs.split_whitespace().map(config).collect()
}

fn new(name: &str, configs: &str) -> NewTopic {
    NewTopic { name: name.into(), configs: given(configs), ..Default::default() }
}

fn assigned(name: &str, partitions: &[(i32, &[i32])]) -> NewTopic {
    let assign =
        |&(index, nodes): &(i32, &[i32])| NewTopicAssignment { index, nodes: nodes.into() };
    NewTopic { assignments: partitions.iter().map(assign).collect(), ..new(name, "") }
}

fn create(kafka: &mut Kafka, topic: NewTopic) -> CreatedTopic {
    kafka.call(&CreateTopicsRequest { topics: vec![topic], ..Default::default() }).topics.remove(0)
}

fn metadata(kafka: &mut Kafka, name: &str) -> MetadataTopic {
    kafka.call(&about(&[name])).topics.remove(0)
}

fn describe(kafka: &mut Kafka, resource_type: i8, name: &str) -> DescribedConfigs {
    let resources = vec![WantedConfigs { resource_type, name: name.into(), keys: None }];
    let request =
        DescribeConfigsRequest { resources, include_synonyms: true, ..Default::default() };
    kafka.call(&request).resources.remove(0)
}

/// The configs that are set on a topic, in the order of their names.
fn overrides(kafka: &mut Kafka, name: &str) -> String {
    let set =
        describe(kafka, TOPIC, name).configs.into_iter().filter(|it| it.source == SET_ON_TOPIC);
    let mut pairs: Vec<_> = set.map(|it| format!("{}={}", it.name, it.value.unwrap())).collect();
    pairs.sort();
    pairs.join(" ")
}

/// A name may begin with `!` to delete, `+` to append, or `-` to subtract.
fn edits(name: &str, pairs: &str) -> IncrementalAlterConfigsRequest {
    let edit = |GivenConfig { name, value }| {
        let operation = "!+-".find(&name[..1]).map_or(0, |at| at as i8 + 1);
        ConfigEdit { name: name.trim_start_matches(['!', '+', '-']).into(), operation, value }
    };
    let configs = given(pairs).into_iter().map(edit).collect();
    let resources = vec![ConfigEdits { resource_type: TOPIC, name: name.into(), configs }];
    IncrementalAlterConfigsRequest { resources, validate_only: false }
}

fn edit(kafka: &mut Kafka, name: &str, pairs: &str) -> Code {
    kafka.call(&edits(name, pairs)).resources[0].error_code
}

fn fields(cluster: &Fixture, topic: &str, names: &str) -> Value {
    let description = cluster.json(&format!("topic describe {topic}"));
    names.split_whitespace().map(|name| description[name].clone()).collect()
}

fn replicas(cluster: &Fixture, topic: &str) -> Value {
    let description = cluster.json(&format!("topic describe {topic}"));
    array(&description["partitions"]).iter().map(|it| it["replicas"].clone()).collect()
}

#[test]
fn every_node_shows_a_creation_a_growth_and_a_deletion_at_once() {
    let cluster = Fixture::healthy(3);
    let mut nodes: Vec<_> = cluster.nodes().map(|node| cluster.kafka(node)).collect();
    for version in 0..=7 {
        let (name, at) = (format!("t{version}"), version as usize % 3);
        let topics = vec![new(&name, "retention.ms=60000")];
        let request = CreateTopicsRequest { topics, ..Default::default() };
        let created = nodes[at].call_as(version, &request).topics.remove(0);
        assert_eq!(created.error_code, Code::NONE, "{created:?}");
        let shown = metadata(&mut nodes[(at + 1) % 3], &name);
        assert_eq!((shown.partitions.len(), shown.partitions[0].replicas.len()), (1, 3));
        if version == 7 {
            assert_eq!(
                (created.id, created.partitions, created.replication_factor),
                (shown.id, 1, 3)
            );
            let configs = created.configs.unwrap();
            let set = configs.iter().filter(|it| it.source != DEFAULT).map(|it| &it.name);
            assert!(set.eq(["retention.ms"]) && configs.len() > 30);
        }

        let topics = vec![TopicToGrow { name: name.clone(), count: 2, assignments: None }];
        nodes[at].call_as(version % 4, &CreatePartitionsRequest { topics, ..Default::default() });
        assert_eq!(metadata(&mut nodes[(at + 2) % 3], &name).partitions.len(), 2);

        let (names, topics) =
            (vec![name.clone()], vec![TopicToDelete { name: None, id: shown.id }]);
        let request = DeleteTopicsRequest { names, topics, timeout_ms: 0 };
        let deleted = nodes[at].call_as(version.min(6), &request).topics.remove(0);
        assert_eq!((deleted.error_code, deleted.name), (Code::NONE, Some(name.clone())));
        let gone = metadata(&mut nodes[(at + 1) % 3], &name);
        assert_eq!(gone.error_code, Code::UNKNOWN_TOPIC_OR_PARTITION);
    }
}

#[test]
fn each_topic_of_a_request_gets_kafkas_code_for_its_own_flaw() {
    let cluster = Fixture::healthy(1);
    let kafka = &mut cluster.kafka(0);
    cluster.create_led("old");
    let long = (0..900).map(|n| format!("{n}:0,")).collect::<String>();
    let cases = [
        (new("good", "min.insync.replicas=2 segment.ms=1"), Code::NONE),
        (NewTopic { replication_factor: 3, ..new("old", "") }, Code::TOPIC_ALREADY_EXISTS),
        (new("a/b", ""), Code::INVALID_TOPIC_EXCEPTION),
        (NewTopic { partitions: 0, ..new("a", "") }, Code::INVALID_PARTITIONS),
        (NewTopic { partitions: 10_001, ..new("b", "") }, Code::INVALID_PARTITIONS),
        (NewTopic { replication_factor: 2, ..new("c", "") }, Code::INVALID_REPLICATION_FACTOR),
        (new("d", "retention.days=1"), Code::INVALID_CONFIG),
        (new("e", "retention.ms"), Code::INVALID_CONFIG),
        (new("f", &format!("leader.replication.throttled.replicas={long}")), Code::INVALID_CONFIG),
        (new("many", &"segment.ms=1 ".repeat(101)), Code::INVALID_CONFIG),
        (assigned("g", &[(1, &[0])]), Code::INVALID_REPLICA_ASSIGNMENT),
        (assigned("h", &[(0, &[-1])]), Code::INVALID_REPLICA_ASSIGNMENT),
        (assigned("i", &[(0, &[0, 0])]), Code::INVALID_REPLICA_ASSIGNMENT),
        (assigned("j", &[(0, &[])]), Code::INVALID_REPLICA_ASSIGNMENT),
        (NewTopic { partitions: 1, ..assigned("k", &[(0, &[0])]) }, Code::INVALID_REQUEST),
        (new("twice", ""), Code::INVALID_REQUEST),
    ];
    let (mut topics, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    topics.push(new("twice", ""));
    for (validate_only, count) in [(true, 1), (false, 2)] {
        let request = CreateTopicsRequest { topics: topics.clone(), timeout_ms: 0, validate_only };
        let answers = kafka.call(&request).topics;
        assert_eq!(answers.iter().map(|it| it.error_code).collect::<Vec<_>>(), expected);
        assert!(answers[6].error_message.as_ref().unwrap().contains("retention.days"));
        assert_eq!(array(&cluster.json("topic list")).len(), count);
    }

    let named = |name: &str| TopicToDelete { name: Some(name.into()), id: 0 };
    let id = metadata(kafka, "good").id;
    let (topics, expected): (Vec<_>, Vec<_>) = [
        (named("none"), Code::UNKNOWN_TOPIC_OR_PARTITION),
        (named("default/good"), Code::UNKNOWN_TOPIC_OR_PARTITION),
        (TopicToDelete { name: None, id: id ^ 1 << 100 }, Code::UNKNOWN_TOPIC_ID),
        (TopicToDelete { name: None, id: 0 }, Code::INVALID_REQUEST),
        (TopicToDelete { id, ..named("good") }, Code::INVALID_REQUEST),
        (named("old"), Code::NONE),
    ]
    .into_iter()
    .unzip();
    let answers = kafka.call(&DeleteTopicsRequest { topics, ..Default::default() }).topics;
    assert_eq!(answers.iter().map(|it| it.error_code).collect::<Vec<_>>(), expected);
    assert_eq!(array(&cluster.json("topic list")).len(), 1);
    assert_eq!(metadata(kafka, "good").id, id);
}

#[test]
fn partitions_go_where_they_are_assigned_and_stay_there() {
    let mut cluster = Fixture::healthy(3);
    let kafka = &mut cluster.kafka(0);
    assert_eq!(create(kafka, assigned("t", &[(1, &[2, 1]), (0, &[2, 0])])).error_code, Code::NONE);
    let mut grow = |name: &str, count, nodes: &[&[i32]], validate_only| {
        let nodes: Vec<_> = nodes.iter().map(|&it| AssignedNodes { nodes: it.into() }).collect();
        let assignments = (!nodes.is_empty()).then_some(nodes);
        let topics = vec![TopicToGrow { name: name.into(), count, assignments }];
        let request = CreatePartitionsRequest { topics, timeout_ms: 0, validate_only };
        kafka.call(&request).topics[0].error_code
    };
    assert_eq!(grow("none", 3, &[], false), Code::UNKNOWN_TOPIC_OR_PARTITION);
    for count in [-1, 2, 10_001, i32::MAX] {
        assert_eq!(grow("t", count, &[], false), Code::INVALID_PARTITIONS);
    }
    for nodes in [&[&[1][..]][..], &[&[1, 3]], &[&[1, 0], &[1, 0]]] {
        assert_eq!(grow("t", 3, nodes, false), Code::INVALID_REPLICA_ASSIGNMENT);
    }
    assert_eq!(grow("t", 9, &[], true), Code::NONE);
    assert_eq!(grow("t", 3, &[&[1, 0]], false), Code::NONE);

    cluster.produce("t -p 1", text(0..100));
    cluster.kill_all();
    cluster.start_all("");
    assert_eq!(replicas(&cluster, "t"), json!([[2, 0], [2, 1], [1, 0]]));
    cluster.assert_holds("t", &text(0..100));

    let sizes = |node, topics| {
        let dir = cluster.kafka(node).call(&DescribeLogDirsRequest { topics }).dirs.remove(0);
        assert!(dir.path.ends_with(&format!("node-{node}")) && dir.usable_bytes > 0, "{dir:?}");
        let partitions = dir.topics.into_iter().flat_map(|topic| topic.partitions);
        partitions.map(|it| (it.index, it.bytes > 10_000)).collect::<Vec<_>>()
    };
    assert_eq!(sizes(1, None), [(1, true), (2, false)]);
    let some = vec![NamedPartitions { name: "t".into(), partitions: vec![0, 0, 1, 7] }];
    assert_eq!(sizes(0, Some(some)), [(0, false)]);
    let moves = cluster.kafka(0).call(&ListPartitionReassignmentsRequest::default());
    assert_eq!((moves.error_code, moves.topics), (Code::NONE, vec![]));
}

#[test]
fn configs_become_settings_and_read_back_whichever_protocol_alters_them() {
    let mut cluster = Fixture::healthy(1);
    let kafka = &mut cluster.kafka(0);
    let set = "cleanup.policy=compact compression.type=zstd flush.messages=1 retention.ms=1";
    assert_eq!(create(kafka, new("t", set)).error_code, Code::NONE);
    let settings = |cluster: &Fixture| fields(cluster, "t", "durability compact retention_ms");
    assert_eq!(settings(&cluster), json!(["persisted", true, null]));

    cluster.kill(0);
    cluster.start_all("");
    let kafka = &mut cluster.kafka(0);
    assert_eq!(overrides(kafka, "t"), set.replace("flush", "durability=persisted flush"));
    let mut rehearsal = edits("t", "+cleanup.policy=delete");
    rehearsal.validate_only = true;
    assert_eq!(kafka.call(&rehearsal).resources[0].error_code, Code::NONE);
    for (pairs, code) in [
        ("+cleanup.policy=delete durability=replicated", Code::INVALID_CONFIG),
        ("+cleanup.policy=delete no.such.thing=1", Code::INVALID_CONFIG),
        ("+retention.ms=1", Code::INVALID_CONFIG),
        ("retention.ms=1 retention.ms=2", Code::INVALID_REQUEST),
        ("retention.ms", Code::INVALID_REQUEST),
        (&format!("-cleanup.policy={}", "x,".repeat(9000)), Code::INVALID_CONFIG),
        ("durability=persisted", Code::NONE),
    ] {
        assert_eq!(edit(kafka, "t", pairs), code, "{pairs}");
    }
    assert_eq!(edit(kafka, "none", "retention.ms=1"), Code::UNKNOWN_TOPIC_OR_PARTITION);
    assert_eq!(settings(&cluster), json!(["persisted", true, null]));

    assert_eq!(edit(kafka, "t", "+cleanup.policy=delete !flush.messages"), Code::NONE);
    assert_eq!(settings(&cluster), json!(["persisted", true, 1]));
    assert_eq!(edit(kafka, "t", "-cleanup.policy=compact !compression.type"), Code::NONE);
    cluster.json("topic alter t --retention-time 1s --timestamps append");
    assert_eq!(
        overrides(kafka, "t"),
        "cleanup.policy=delete durability=persisted message.timestamp.type=LogAppendTime \
         retention.ms=1000"
    );

    let configs = given("segment.bytes=1048576");
    let resources = vec![GivenConfigs { resource_type: TOPIC, name: "t".into(), configs }];
    kafka.call_as(0, &AlterConfigsRequest { resources, validate_only: false });
    assert_eq!(overrides(kafka, "t"), "durability=persisted segment.bytes=1048576");
    let found = fields(&cluster, "t", "retention_ms timestamps segment_bytes");
    assert_eq!(found, json!([null, "producer", 1 << 20]));
}

#[test]
fn a_description_gives_sources_synonyms_and_the_nodes_own_configs() {
    let cluster = Fixture::healthy(1);
    let kafka = &mut cluster.kafka(0);
    cluster.create_led("t --compact");
    let keys = Some(["cleanup.policy", "retention.ms", "unheard.of"].map(String::from).into());
    let resources = vec![WantedConfigs { resource_type: TOPIC, name: "t".into(), keys }];
    let request =
        DescribeConfigsRequest { resources, include_synonyms: true, ..Default::default() };
    let oldest = kafka.call_as(0, &request).resources.remove(0).configs;
    assert!(oldest.iter().map(|it| it.is_default).eq([false, true]));
    let policy = kafka.call(&request).resources.remove(0).configs.remove(0);
    let synonyms = policy.synonyms.iter().map(|it| (&*it.name, it.value.as_deref(), it.source));
    assert!(synonyms.eq([
        ("cleanup.policy", Some("compact"), SET_ON_TOPIC),
        ("log.cleanup.policy", Some("delete"), DEFAULT)
    ]));

    let configs = describe(kafka, BROKER, "0").configs;
    assert!(configs.iter().all(|config| config.read_only));
    let node: BTreeMap<_, _> = configs.into_iter().map(|it| (it.name, it.value.unwrap())).collect();
    let names = ["default.replication.factor", "message.max.bytes", "auto.create.topics.enable"];
    assert_eq!(names.map(|name| &node[name]), ["1", "8388608", "false"]);
    for (kind, name, code) in [
        (BROKER, "", Code::NONE),
        (BROKER, "1", Code::INVALID_REQUEST),
        (8, "0", Code::INVALID_REQUEST),
        (TOPIC, "none", Code::UNKNOWN_TOPIC_OR_PARTITION),
        (TOPIC, "no name", Code::INVALID_TOPIC_EXCEPTION),
    ] {
        let described = describe(kafka, kind, name);
        assert_eq!((described.error_code, described.configs), (code, vec![]), "{name}");
    }
    let mut request = edits("0", "log.retention.ms=1");
    request.resources[0].resource_type = BROKER;
    assert_eq!(kafka.call(&request).resources[0].error_code, Code::INVALID_REQUEST);
}

#[test]
fn edits_that_race_through_different_nodes_all_take_effect() {
    const LIST: &str = "leader.replication.throttled.replicas";
    let cluster = Fixture::healthy(3);
    cluster.create_led("t");
    thread::scope(|scope| {
        for node in cluster.nodes() {
            let mut kafka = cluster.kafka(node);
            scope.spawn(move || {
                for partition in 0..5 {
                    let append = format!("+{LIST}={partition}:{node}");
                    assert_eq!(edit(&mut kafka, "t", &append), Code::NONE);
                }
            });
        }
    });
    assert_eq!(overrides(&mut cluster.kafka(0), "t").split(',').count(), 15);
}

#[test]
fn a_creation_waits_for_the_controller_to_be_replaced() {
    let mut cluster = Fixture::healthy(3);
    let controller = cluster.kafka(0).call(&MetadataRequest::default()).controller_id as usize;
    let kafka = &mut cluster.kafka((controller + 1) % 3);
    cluster.pause(controller);
    let request = CreateTopicsRequest {
        topics: vec![new("t", "")],
        timeout_ms: 60_000,
        ..Default::default()
    };
    assert_eq!(kafka.call(&request).topics[0].error_code, Code::NONE);
    cluster.resume(controller);
    assert_eq!(metadata(kafka, "t").partitions.len(), 1);
}

#[test]
fn records_are_deleted_up_to_an_offset_unless_the_topic_only_compacts() {
    let cluster = Fixture::healthy(1);
    let kafka = &mut cluster.kafka(0);
    for topic in ["t", "compacted --compact"] {
        cluster.create_led(topic);
    }
    cluster.produce("t", text(0..10));
    cluster.produce("compacted -k key", "kept\n");
    let mut delete = |name: &str, index, offset| {
        let partitions = vec![PartitionToTruncate { index, offset }];
        let topics = vec![TopicToTruncate { name: name.into(), partitions }];
        let answer = kafka.call(&DeleteRecordsRequest { topics, timeout_ms: 0 });
        let TruncatedPartition { low_watermark, error_code, .. } = answer.topics[0].partitions[0];
        (error_code, low_watermark)
    };
    assert_eq!(delete("t", 0, 4), (Code::NONE, 4));
    assert_eq!(delete("t", 0, 2), (Code::NONE, 4));
    assert_eq!(delete("t", 0, 11), (Code::OFFSET_OUT_OF_RANGE, -1));
    assert_eq!(delete("t", 0, -2), (Code::OFFSET_OUT_OF_RANGE, -1));
    assert_eq!(delete("t", 1, 0), (Code::UNKNOWN_TOPIC_OR_PARTITION, -1));
    assert_eq!(delete(&"x".repeat(32_000), 0, 0), (Code::UNKNOWN_TOPIC_OR_PARTITION, -1));
    assert_eq!(delete("compacted", 0, 1), (Code::POLICY_VIOLATION, -1));
    cluster.assert_holds("t", &text(4..10));
    assert_eq!(delete("t", 0, -1), (Code::NONE, 10));
    cluster.assert_holds("t", "");
}

#[test]
fn a_write_gets_its_topics_limit_and_time_and_a_missing_max_timestamp() {
    let cluster = Fixture::healthy(1);
    let kafka = &mut cluster.kafka(0);
    create(kafka, new("stamped", "message.timestamp.type=LogAppendTime max.message.bytes=200"));
    create(kafka, new("plain", ""));
    cluster.partitions("stamped", "primary");
    cluster.partitions("plain", "primary");
    let mut produce = |name: &str, bytes: usize| {
        let stamp = ProducerStamp { id: 1, epoch: 0, sequence: 0 };
        let built = batch_of(&[record(&"x".repeat(bytes), 1_700_000_000_000)], Some(stamp));
        let request = write(name, batch::retime(built, -1, false).unwrap());
        kafka.call(&request).topics.remove(0).partitions.remove(0)
    };
    assert_eq!(produce("stamped", 200).error_code, Code::MESSAGE_TOO_LARGE);
    let first = produce("stamped", 1);
    let read: Value = serde_json::from_str(&cluster.consume("stamped --json")).unwrap();
    assert!(first.log_append_time_ms > 1_700_000_000_000);
    assert_eq!(read["timestamp"], first.log_append_time_ms);
    assert_eq!(produce("stamped", 1), first, "a retry gets the time of its original");

    let plain = produce("plain", 1);
    assert_eq!((plain.error_code, plain.log_append_time_ms), (Code::NONE, -1));
    cluster.assert_holds("plain --from @2020-01-01T00:00:00Z", "x\n");
}
