//! Logs that lose their start: to retention, truncation, compaction or a snapshot.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use serde_json::Value;
use stamplog_client::{Client, ProducerOptions, Record};
use stamplog_tests::{wait_for, wait_until};

use crate::support::{Fixture, files_containing, number, position, text};

fn holders(cluster: &Fixture, marker: &str) -> Vec<PathBuf> {
    files_containing(cluster.folder(), marker)
}

fn start(cluster: &Fixture, topic: &str) -> usize {
    cluster.partitions(topic, "start_offset")[0]
}

fn preferred(cluster: &Fixture, topic: &str) -> usize {
    number(&cluster.json(&format!("topic describe {topic}"))["partitions"][0]["replicas"][0])
        .unwrap()
}

/// Each hundred is exactly one batch, and so one small segment. `produce` would now and then split it.
fn fill(cluster: &Fixture, topic: &str, hundreds: std::ops::Range<usize>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let client = Client::connect(&cluster.url()).await.unwrap();
        let producer = client.producer(topic, ProducerOptions::default()).await.unwrap();
        for at in hundreds {
            let lines = text(at * 100..at * 100 + 100);
            let records: Vec<_> = lines.lines().map(|line| Record::new(line.to_owned())).collect();
            producer.send_batch(0, &records).await.unwrap().await.unwrap();
        }
    });
}

#[test]
fn a_replica_that_retention_has_left_behind_catches_up_and_serves() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("orders --segment-size 1KiB --retention-size 20KiB");
    let absent = preferred(&cluster, "orders");
    fill(&cluster, "orders", 0..1);
    cluster.kill(absent);
    fill(&cluster, "orders", 1..6);
    // Each hundred is a segment of over 10 KiB.
    wait_until("retention", || start(&cluster, "orders") == 400);
    wait_until("the disks to be freed", || holders(&cluster, "line 300:").is_empty());

    cluster.start(absent);
    cluster.wait_healthy();
    wait_until("its old segment to go", || holders(&cluster, "line 0:").is_empty());
    wait_until("the preferred primary", || cluster.primary("orders") == absent);
    cluster.assert_holds("orders", &text(400..600));
    cluster.run("consume orders --from 399 -n 1").exits(1, &["starts at 400"]);
    assert!(cluster.partitions("orders", "bytes")[0] < 40 << 10);

    cluster.kill_all();
    cluster.run("inspect node-0").succeeds();
}

#[test]
fn a_quiet_topic_expires_to_its_last_record_and_its_offsets_go_on() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("orders");
    let years_ahead = r#"{"value":"from the future","timestamp":9000000000000}"#;
    cluster.produce("orders --json", years_ahead);
    fill(&cluster, "orders", 0..1);
    cluster.run("topic alter orders --retention-time 1s").succeeds();
    wait_until("the disks to be freed", || holders(&cluster, "from the future").is_empty());
    wait_until("expiry", || start(&cluster, "orders") == 101);
    cluster.run("topic alter orders --retention-time unlimited").succeeds();

    for _ in 0..2 {
        cluster.kill_all();
        cluster.start_all("");
    }
    cluster.assert_holds("orders", "");
    assert_eq!(cluster.feed("produce orders --print-acks", "next").succeeds().text(), "0 101\n");
}

#[test]
fn truncation_hides_records_at_once_and_frees_whole_segments() {
    let mut cluster = Fixture::healthy(1);
    cluster.create("orders --segment-size 1KiB");
    fill(&cluster, "orders", 0..3);
    cluster.run("topic truncate orders --before 301").exits(1, &["ends at 300"]);
    cluster.run("topic truncate orders --before 150").succeeds();
    cluster.assert_holds("orders", &text(150..300));
    cluster.assert_holds("orders --from @0", &text(150..300));
    wait_until("the first segment to go", || holders(&cluster, "line 0:").is_empty());

    cluster.terminate(0).succeeds();
    let salvaged = cluster.run("inspect node-0 --topic orders --records");
    assert_eq!(salvaged.succeeds().text().lines().count(), 150);

    // One copy of the base is enough.
    let mut bases = holders(&cluster, "STMPBASE");
    assert_eq!(bases.len(), 2);
    fs::write(bases.remove(0), "rot").unwrap();
    cluster.start_all("");
    cluster.run("topic truncate orders --before 10").succeeds();
    cluster.assert_holds("orders", &text(150..300));

    cluster.run("topic truncate orders --before end").succeeds();
    cluster.assert_holds("orders", "");
    wait_until("the last segment to go", || holders(&cluster, "line 298:").is_empty());
}

/// Damages the one file of `node` that has `marker`, once no older one is left.
fn flip(cluster: &Fixture, node: usize, marker: &str) {
    let files = || files_containing(&cluster.data_dir(node), marker).try_into().ok();
    let [path]: [PathBuf; 1] = wait_for("one file", files);
    let at = position(&fs::read(&path).unwrap(), marker).unwrap();
    let file = fs::File::options().write(true).open(path).unwrap();
    file.write_all_at(b"?", at as u64).unwrap();
}

/// Each record's key, with its offset and value.
fn records(cluster: &Fixture) -> Vec<(String, (u64, Value))> {
    let record = |line| {
        let record: Value = serde_json::from_str(line).unwrap();
        let offset = record["offset"].as_u64().unwrap();
        (record["key"].as_str().unwrap().to_owned(), (offset, record["value"].clone()))
    };
    cluster.consume("prices --json").lines().map(record).collect()
}

#[test]
fn compaction_keeps_the_last_value_of_each_key_through_a_wipe_and_rot() {
    // Memory for 40 keys, of which there are 100.
    let flags = "--compaction-memory 1KiB";
    let mut cluster = Fixture::idle(3);
    cluster.start_all(flags);
    cluster.create("prices --segment-size 1KiB");
    for (round, codec) in ["none", "zstd", "none", "lz4", "gzip", "none"].into_iter().enumerate() {
        let keys = (0..100).filter(|key| key % (round + 1) == 0);
        let lines: String =
            keys.map(|key| format!("key{key}=value {key} of round {round}\n")).collect();
        cluster.produce(&format!("prices -K = -z {codec}"), lines);
    }
    cluster.produce("prices --json", r#"{"key":"key7","value":null}"#);
    let mut last: Vec<_> = BTreeMap::from_iter(records(&cluster)).into_iter().collect();
    last.sort_by_key(|(_, (offset, _))| *offset);
    assert_eq!(last.len(), 100);

    cluster.run("topic alter prices --compact --compaction-delay 100ms").succeeds();
    wait_until("compaction", || records(&cluster) == last);
    cluster.run("topic alter prices --tombstone-time 100ms").succeeds();
    last.retain(|(key, _)| key != "key7");
    wait_until("the tombstone to go", || records(&cluster) == last);
    wait_until("all disks to be freed", || holders(&cluster, "value 7 of round 0").is_empty());

    let node = preferred(&cluster, "prices");
    cluster.kill(node);
    fs::remove_dir_all(cluster.data_dir(node)).unwrap();
    cluster.start_with(node, flags);
    cluster.wait_healthy();
    wait_until("the preferred primary", || cluster.primary("prices") == node);
    assert_eq!(records(&cluster), last);

    flip(&cluster, node, "value 1 of round 0");
    assert_eq!(records(&cluster), last);
    assert!(cluster.process(node).stderr().contains("found damage"));
}

#[test]
fn a_truncation_past_damage_in_the_only_copy_lets_compaction_go_on() {
    let cluster = Fixture::healthy(1);
    cluster.create("prices --compact --compaction-delay 100ms");
    for lines in ["a=first of a\n", "b=first of b\nc=first of c\n", "c=second of c\n"] {
        cluster.produce("prices -K =", lines);
    }
    wait_until("compaction", || holders(&cluster, "first of c").is_empty());
    flip(&cluster, 0, "first of a");
    cluster.run("consume prices --until-end").exits(1, &["damaged", "stamplog inspect"]);

    cluster.produce("prices -K =", "c=third of c\n");
    cluster.run("topic truncate prices --before 1").succeeds();
    wait_until("compaction", || holders(&cluster, "second of c").is_empty());
    assert_eq!(cluster.run("consume prices -n 2").succeeds().text(), "first of b\nthird of c\n");
}

#[test]
fn a_node_that_missed_the_metadata_gets_a_snapshot_and_deletes_only_what_was_deleted() {
    let flags = "--snapshot-size 1KiB";
    let mut cluster = Fixture::idle(3);
    cluster.start_all(flags);
    for topic in ["kept", "doomed"] {
        cluster.create(topic);
        cluster.produce(topic, format!("a record of {topic}\n"));
    }
    cluster.wait_healthy();
    cluster.kill(2);
    cluster.run("topic delete doomed").succeeds();
    let has_forgotten =
        |node| files_containing(&cluster.data_dir(node).join("groups/0-0"), "doomed");
    let is_log = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "log");
    wait_until("snapshots to replace the deletion", || {
        cluster.run("topic alter kept --retention-time 7d").succeeds();
        !(0..2).flat_map(has_forgotten).any(|path| is_log(&path))
    });

    cluster.start_with(2, flags);
    cluster.wait_healthy();
    wait_until("the deletion", || holders(&cluster, "a record of doomed").is_empty());

    // With neither copy of its snapshot, a node knows of no topic until it has another's.
    cluster.kill(2);
    cluster.run("inspect node-2 --topic kept").succeeds();
    for copy in ["base.a", "base.b"] {
        fs::write(cluster.data_dir(2).join("groups/0-0").join(copy), "rot").unwrap();
    }
    let kept = files_containing(&cluster.data_dir(2), "a record of kept");
    cluster.start_with(2, flags);
    cluster.wait_healthy();
    assert_eq!(files_containing(&cluster.data_dir(2), "a record of kept"), kept);
    assert_eq!(kept.len(), 1);
}
