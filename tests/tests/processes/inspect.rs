//! `stamplog inspect`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use stamplog_tests::wait_until;

use crate::support::{Fixture, array, files_containing, position};

const BATCHES: [&str; 3] = ["größe\tone\n", "two\n", "three\nfour\n"];

/// A stopped node with three entries in partition 1 of `orders`.
fn stopped_node() -> Fixture {
    let mut cluster = Fixture::healthy(1);
    cluster.create("orders --partitions 2 --durability persisted");
    cluster.create("other");
    BATCHES.iter().for_each(|batch| cluster.produce("orders -p 1", batch));
    cluster.produce("other", "elsewhere\n");
    cluster.terminate(0).succeeds();
    cluster
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let read = |path: PathBuf| (path.clone(), fs::read(path).unwrap());
    files_containing(folder, "").into_iter().map(read).collect()
}

#[test]
fn a_whole_directory_is_described_and_left_as_it_was() {
    let cluster = stopped_node();
    let before = contents(&cluster.data_dir(0));
    let report = cluster.json("inspect node-0");
    assert_eq!((&report["whole"], &report["identity"]["node"]), (&json!(true), &json!(0)));
    let groups = array(&report["groups"]).iter();
    let ends: Vec<_> =
        groups.map(|g| json!([g["topic"], g["partition"], g["end_offset"]])).collect();
    let orders = "default/orders";
    assert_eq!(
        json!(ends),
        json!([[null, 0, 2], [orders, 0, 0], [orders, 1, 4], ["default/other", 0, 1]])
    );

    let text = cluster.run("inspect node-0").succeeds();
    assert!(text.text().contains("node 0 of cluster") && text.text().ends_with("\nwhole\n"));
    let entries = cluster.run("inspect node-0 --entries").succeeds();
    assert!(entries.text().contains("create topic default/orders"), "{}", entries.text());
    let records = cluster.run("inspect node-0 --records --topic orders -p 1").succeeds();
    assert_eq!(records.text().lines().next(), Some("default/orders\t1\t0\t\tgröße\\tone"));
    assert_eq!(records.text().lines().count(), 4);
    assert!(contents(&cluster.data_dir(0)) == before);
}

#[test]
fn damage_is_named_and_what_follows_it_can_be_salvaged() {
    let mut cluster = stopped_node();
    let segment = files_containing(&cluster.data_dir(0), "three").remove(0);
    let mut bytes = fs::read(&segment).unwrap();
    let at = position(&bytes, "two").unwrap();
    bytes[at] ^= 1;
    fs::write(&segment, bytes).unwrap();

    let text = cluster.run("inspect node-0").exits(1, &["damaged in 1 place"]);
    let name = segment.file_name().unwrap().to_str().unwrap();
    for words in [name, "at byte", "op 2 (offset 1)", "does not start"] {
        assert!(text.text().contains(words), "no {words:?} in:\n{}", text.text());
    }
    let report = cluster.run("inspect node-0 --json").exits(1, &[]).json();
    assert_eq!((&report["whole"], &report["findings"][0]["damage"]), (&json!(false), &json!(true)));
    cluster.run("inspect node-0 --topic other").succeeds();

    let salvage = cluster.run("inspect node-0 --records --json --topic orders").exits(1, &[name]);
    cluster.start(0);
    wait_until("the node to serve", || cluster.run("topic list").status.success());
    cluster.create("salvaged");
    cluster.produce("salvaged --json", &salvage.stdout);
    cluster.assert_holds("salvaged", &[BATCHES[0], BATCHES[2]].concat());
}

#[test]
fn what_cannot_be_inspected_is_refused_with_the_reason() {
    let mut cluster = stopped_node();
    cluster.run("inspect nowhere").exits(1, &["no such directory"]);
    assert!(!cluster.folder().join("nowhere").exists());
    cluster.run("inspect node-0/identity.a").exits(1, &["it is a file"]);
    cluster.run("inspect node-0/groups").exits(1, &["no node's data directory"]);
    cluster.run("inspect .").exits(1, &["./node-0"]);
    fs::write(cluster.folder().join("nodes"), "1\n").unwrap();
    cluster.run("inspect .").exits(1, &["stamplog dev", "./node-0"]);
    cluster.run("inspect node-0 --topic nothing").exits(1, &["no replica", "nothing"]);
    cluster.run("inspect node-0 --topic orders -p 2").exits(1, &["partition 2"]);
    cluster.run("inspect node-0 --topic a/b/c").exits(2, &["--topic"]);
    cluster.run("inspect node-0 -p 0").exits(2, &["--topic"]);
    cluster.start_all("");
    cluster.run("inspect node-0").exits(1, &["a running node holds it"]);
}
