//! The settings of a topic that bear on writes: its size limit, and whose time its records have.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use stamplog_tests::wait_until;

use crate::support::{Fixture, text};

fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

fn timestamps(cluster: &Fixture, topic_and_flags: &str) -> Vec<i64> {
    let lines = cluster.consume(&format!("{topic_and_flags} --json"));
    let record = |line| serde_json::from_str::<Value>(line).unwrap();
    lines.lines().map(|line| record(line)["timestamp"].as_i64().unwrap()).collect()
}

#[test]
fn a_producer_keeps_its_batches_within_the_limit_of_its_topic() {
    let cluster = Fixture::healthy(1);
    assert_eq!(cluster.json("topic create t --max-batch-size 1000")["max_batch_bytes"], 1000);
    cluster.produce("t", text(0..500));
    cluster.assert_holds("t", &text(0..500));

    // A batch's header takes 61 bytes, and this record's own fields 9.
    cluster.produce("t", "x".repeat(930));
    cluster
        .feed("produce t", "x".repeat(931))
        .exits(1, &["line 1", "1001 bytes", "max-batch-size"]);

    let altered = cluster.json("topic alter t --max-batch-size unlimited");
    assert_eq!(altered["max_batch_bytes"], json!(null));
    // This producer opens while there is no limit, so it is the node that refuses.
    let mut producer = cluster.spawn("produce t --print-acks");
    let line = format!("{}\n", "x".repeat(2000));
    producer.write(line.as_bytes());
    wait_until("the acknowledgement", || producer.lines_printed() == 1);
    cluster.json("topic alter t --max-batch-size 1KiB");
    producer.write(line.as_bytes());
    producer.finish().exits(1, &["limit of 1024 bytes"]);
}

#[test]
fn append_times_replace_the_timestamps_in_reads_searches_and_compaction() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("t");
    let dated =
        |key: &str| format!("{}\n", json!({"key": key, "value": "v".repeat(200), "timestamp": 5}));
    cluster.produce("t --json", dated("early"));
    assert_eq!(cluster.json("topic alter t --timestamps Append")["timestamps"], "append");
    // A node's copy of the metadata catches up before it answers.
    for node in cluster.nodes() {
        cluster.json(&format!("topic list --url stamplog://{}", cluster.ports().client(node)));
    }

    let before = now_ms();
    cluster.produce("t --json -z zstd", ["a", "b", "a"].map(dated).concat());
    let found = timestamps(&cluster, "t");
    assert_eq!((found.len(), found[0]), (4, 5));
    assert!(found[1..].iter().all(|time| (before..=now_ms()).contains(time)), "{found:?}");
    assert_eq!(timestamps(&cluster, "t --from @2020-01-01T00:00:00Z"), found[1..]);

    let primary = cluster.primary("t");
    cluster.kill(primary);
    cluster.json("topic alter t --compact --compaction-delay 1ms");
    wait_until("compaction", || timestamps(&cluster, "t") == [5, found[2], found[3]]);
}

#[test]
fn compaction_waits_for_the_minimum_age() {
    let cluster = Fixture::healthy(1);
    for (topic, age) in [("young", "1h"), ("old", "1ms")] {
        cluster.create(&format!(
            "{topic} --compact --compaction-delay 1ms --compaction-min-age {age}"
        ));
        cluster.produce(&format!("{topic} -k key"), "first\nsecond\n");
    }
    wait_until("compaction", || cluster.consume("old") == "second\n");
    cluster.assert_holds("young", "first\nsecond\n");
    cluster.json("topic alter young --compaction-min-age 0s");
    wait_until("compaction", || cluster.consume("young") == "second\n");
}
