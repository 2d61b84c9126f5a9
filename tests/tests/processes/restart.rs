//! Nodes stop, cleanly or not, and start again on their data.

use std::fs;

use serde_json::json;
use stamplog_tests::{Process, Signal, wait_until};

use crate::support::{Fixture, files_containing, text};

#[test]
fn every_acknowledged_record_survives_the_kill_of_all_nodes() {
    let mut cluster = Fixture::healthy(3);
    let topics = ["replicated", "persisted"];
    let mut producers = topics.map(|topic| {
        cluster.create(&format!("{topic} --durability {topic}"));
        let mut producer = cluster.spawn(&format!("produce {topic} --print-acks"));
        producer.write(text(0..5_000).as_bytes());
        wait_until("the first records", || producer.lines_printed() == 5_000);
        producer
    });
    let in_flight = text(5_000..20_000);
    producers.iter_mut().for_each(|producer| producer.write(in_flight.as_bytes()));
    cluster.kill_all();
    // A producer that lived on would write again whatever the cluster had lost.
    let acknowledged = producers.map(|mut producer| {
        producer.signal(Signal::KILL);
        producer.wait();
        producer.lines_printed()
    });

    cluster.start_all("");
    for (topic, acknowledged) in topics.into_iter().zip(acknowledged) {
        let kept = cluster.partitions(topic, "end_offset")[0];
        assert!(kept >= acknowledged, "{topic} kept {kept} of {acknowledged} records");
        cluster.assert_holds(topic, &text(0..kept));
    }
    assert_eq!(cluster.json("cluster status")["losses"], json!([]));
}

#[test]
fn a_cluster_of_one_keeps_its_records_through_a_kill() {
    let mut cluster = Fixture::healthy(1);
    cluster.create("solo");
    cluster.produce("solo", text(0..1_000));
    cluster.kill(0);
    cluster.start_all("");
    cluster.produce("solo", text(1_000..2_000));
    cluster.assert_holds("solo", &text(0..2_000));
}

#[test]
fn a_record_that_only_the_redo_log_has_synced_survives_a_power_cut() {
    let mut cluster = Fixture::healthy(1);
    cluster.create("solo --durability persisted");
    cluster.produce("solo", "first\n");
    let (root, mut lines) = (cluster.data_dir(0), "first\n".to_owned());
    let segment = files_containing(&root.join("groups"), "first").remove(0);
    // On a slow machine, the segment may be synced before the kill.
    let synced_len = (0..5).find_map(|_| {
        let len = fs::metadata(&segment).unwrap().len();
        cluster.produce("solo", "later\n");
        lines.push_str("later\n");
        cluster.kill(0);
        if cluster.run("inspect node-0").succeeds().text().contains("in 1 record;") {
            return Some(len);
        }
        cluster.start_all("");
        None
    });
    let file = fs::File::options().write(true).open(&segment).unwrap();
    file.set_len(synced_len.expect("the redo log takes a small write")).unwrap();
    let _ = fs::remove_file(root.join("page-cache"));

    assert_eq!(cluster.json("inspect node-0")["whole"], json!(true));
    cluster.start_all("");
    cluster.assert_holds("solo", &lines);
    cluster.produce("solo", "last\n");
    cluster.terminate(0).succeeds();
    assert_eq!(files_containing(&root, "STMPREDO"), Vec::<std::path::PathBuf>::new());
}

#[test]
fn sigterm_is_a_clean_stop_for_one_node_and_for_all() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("orders");
    cluster.produce("orders", text(0..100));

    let primary = cluster.primary("orders");
    let log = cluster.terminate(primary).succeeds().stderr;
    assert!(!log.is_empty() && !log.contains('\u{1b}'), "a log in a file has no colours:\n{log}");
    cluster.produce("orders", text(100..200));

    for node in cluster.nodes().filter(|&node| node != primary) {
        cluster.terminate(node).succeeds();
    }
    cluster.start_all("");
    cluster.assert_holds("orders", &text(0..200));
}

#[test]
fn the_number_of_shards_may_change_between_starts() {
    let mut cluster = Fixture::idle(3);
    cluster.start_all("--shards 3");
    cluster.create("spread --partitions 4");
    for (round, shards) in [[1, 2, 4], [2, 4, 1]].into_iter().enumerate() {
        for partition in 0..4 {
            cluster.produce(&format!("spread -p {partition}"), text(round * 50..(round + 1) * 50));
        }
        cluster.kill_all();
        for node in cluster.nodes() {
            cluster.start_with(node, &format!("--shards {}", shards[node]));
        }
        cluster.wait_healthy();
    }
    for partition in 0..4 {
        cluster.assert_holds(&format!("spread -p {partition}"), &text(0..100));
    }
}

#[test]
fn a_node_takes_its_settings_from_flags_variables_and_a_file() {
    let cluster = Fixture::idle(1);
    let (listen, peer) = (cluster.ports().client(0), cluster.ports().peer(0));
    let file = format!("data-dir = 'a'\nlisten = '{listen}'\npeer-listen = '{peer}'\nid = 7\n");
    fs::write(cluster.folder().join("node.toml"), file).unwrap();
    let mut command = cluster.command("node --stop-with-stdin --config node.toml --data-dir c");
    let node = Process::spawn(command.env("STAMPLOG_DATA_DIR", "b").env("STAMPLOG_ID", "4"));

    assert_eq!(cluster.json("cluster status --wait 60s")["nodes"][0]["id"], 4);
    let created = ["a", "b", "c"].map(|name| cluster.folder().join(name).exists());
    assert_eq!(created, [false, false, true]);
    node.finish().succeeds();
}

#[test]
fn a_node_with_old_metadata_never_resolves_a_name_to_a_replaced_topic() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("orders --replicas 1");
    cluster.produce("orders", "old\n");
    let stale = cluster.primary("orders");
    cluster.wait_healthy();
    cluster.terminate(stale);
    cluster.run("topic delete orders").succeeds();
    cluster.create("orders --replicas 1");
    for node in cluster.nodes().filter(|&node| node != stale) {
        cluster.terminate(node);
    }

    cluster.start(stale);
    let url = format!("--url stamplog://{}?timeout=1s", cluster.ports().client(stale));
    wait_until("the old topic to be open", || {
        let description = cluster.run(&format!("topic describe orders --json {url}"));
        description.status.success() && description.json()["partitions"][0]["end_offset"] == 1
    });
    cluster.feed(&format!("produce orders {url}"), "new\n").exits(1, &["quorum"]);
    assert_eq!(cluster.run(&format!("consume orders -n 1 {url}")).exits(1, &["quorum"]).text(), "");
}
