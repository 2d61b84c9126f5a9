//! Tiered topics, in a directory. `tests/s3.sh` has a real S3 server.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use stamplog_tests::{files_under, wait_for, wait_until};

use crate::http::Scrape;
use crate::kafka_support::*;
use crate::support::{Fixture, files_containing, position, text};

const TIERED: &str = "t --tiered --local-retention 64KiB --upload-delay 200ms";

fn start(nodes: usize, store: &Path) -> Fixture {
    let mut cluster = Fixture::idle(nodes);
    cluster.start_all(&format!("--object-store {}", store.display()));
    cluster
}

/// In many batches.
fn fill(cluster: &Fixture, numbers: std::ops::Range<usize>) {
    for first in numbers.step_by(200) {
        cluster.produce("t", text(first..first + 200));
    }
}

fn await_upload(cluster: &Fixture) -> Value {
    wait_for("the upload", || {
        let partition = cluster.json("topic describe t")["partitions"][0].take();
        let tier = &partition["tier"];
        (tier["uploaded_offset"] == partition["end_offset"]
            && tier["local_offset"].as_u64() > Some(200))
        .then_some(partition)
    })
}

fn holders(folder: &Path, line: usize) -> Vec<PathBuf> {
    files_containing(folder, &format!("line {line}:"))
}

/// Whether some partition under `folder` has the object that gives this start.
fn has_start(folder: &Path, offset: u64) -> bool {
    files_under(folder).any(|path| path.ends_with(format!("start-{offset:020}")))
}

#[test]
fn old_records_leave_the_disks_and_are_read_as_before() {
    let store = tempfile::tempdir().unwrap();
    let mut cluster = start(3, store.path());
    cluster.create(TIERED);
    // Retention deletes whole objects, and a fast writer would get all of its records into one.
    fill(&cluster, 0..200);
    wait_until("the first object", || {
        cluster.json("topic describe t")["partitions"][0]["tier"]["uploaded_offset"] == 200
    });
    fill(&cluster, 200..2000);
    let uploaded = await_upload(&cluster);
    let scrape = Scrape::of(&cluster.http(cluster.primary("t")));
    assert!(
        Some(scrape.sum("tier_uploaded_bytes_total"))
            >= uploaded["tier"]["uploaded_bytes"].as_u64()
    );
    assert_eq!(scrape.sum("tier_backlog_records"), 0);
    wait_until("all replicas to drop the first records", || {
        holders(cluster.folder(), 1).is_empty()
    });
    assert_eq!(holders(store.path(), 1).len(), 1);
    cluster.assert_holds("t", &text(0..2000));
    cluster.assert_holds("t --from 150", &text(150..2000));
    let lines = cluster.run("consume t --json --from 400 -n 1").succeeds().json_lines();
    cluster.assert_holds(&format!("t --from @{}", lines[0]["timestamp"]), &text(400..2000));
    let mut kafka = cluster.kafka(cluster.primary("t"));
    assert_eq!(
        records(&fetch(&mut kafka, &read("t", 0)))[1].1.value.as_ref().unwrap(),
        text(1..2).trim_end()
    );

    cluster.kill(1);
    cluster.wipe(1);
    cluster.start_with(1, &format!("--object-store {}", store.path().display()));
    cluster.wait_healthy();
    assert!(holders(&cluster.data_dir(1), 1).is_empty());
    cluster.kill(0);
    cluster.assert_holds("t", &text(0..2000));

    cluster.run("topic alter t --retention-size 100KiB").succeeds();
    wait_until("retention to delete objects", || holders(store.path(), 1).is_empty());
    let rest = cluster.consume("t");
    assert!(rest.len() > 90_000 && text(0..2000).ends_with(&rest));
    // What a crash during an upload leaves.
    let object = holders(store.path(), 1900).pop().unwrap();
    let draft = format!("{}#1", object.display());
    fs::copy(&object, &draft).unwrap();
    fs::File::open(draft).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    cluster.run("topic delete t").succeeds();
    wait_until("the deletion of all objects", || files_containing(store.path(), "STMP").is_empty());
}

#[test]
fn a_new_cluster_restores_a_topic_with_its_offsets() {
    let store = tempfile::tempdir().unwrap();
    let cluster = start(1, store.path());
    cluster.create(TIERED);
    fill(&cluster, 0..1200);
    cluster.run("topic truncate t --before 130").succeeds();
    await_upload(&cluster);
    wait_until("the store to know of the truncation", || has_start(store.path(), 130));
    drop(cluster);

    let mut cluster = start(3, store.path());
    cluster.run("topic restore other").exits(1, &["has no topic default/other"]);
    let restored = cluster.json("topic restore t --replicas 3");
    assert_eq!(
        (&restored["partitions"][0]["start_offset"], &restored["partitions"][0]["end_offset"]),
        (&130.into(), &1200.into())
    );
    cluster.run("topic restore t").exits(1, &["exists already"]);
    fill(&cluster, 1200..2000);
    await_upload(&cluster);
    let primary = cluster.primary("t");
    cluster.kill(primary);
    cluster.assert_holds("t", &text(130..2000));
    cluster.assert_holds("t --from 1100", &text(1100..2000));

    let refusal =
        cluster.run("topic restore copy --from t").exits(1, &["2 topics named default/t"]).stderr;
    let folder = refusal.split_whitespace().last().unwrap();
    cluster.run(&format!("topic restore copy --from {folder}")).succeeds();
    assert!(cluster.consume("copy").starts_with(&text(130..1200)));
}

#[test]
fn a_failing_store_loses_nothing_and_is_reported() {
    let store = tempfile::tempdir().unwrap();
    let (objects, away) = (store.path().join("objects"), store.path().join("away"));
    let mut cluster = start(1, &objects);
    cluster.create(TIERED);
    fill(&cluster, 0..1200);
    await_upload(&cluster);

    let object = holders(&objects, 1).pop().unwrap();
    let intact = fs::read(&object).unwrap();
    let mut damaged = intact.clone();
    damaged[position(&intact, "line 1:").unwrap()] ^= 1;
    fs::write(&object, damaged).unwrap();
    cluster.run("consume t --until-end").exits(1, &["damaged object", "checksum"]);
    fs::write(&object, intact).unwrap();

    // As a mount point without its volume.
    fs::rename(&objects, &away).unwrap();
    fs::create_dir(&objects).unwrap();
    fill(&cluster, 1200..2400);
    cluster.assert_holds("t --from 1200", &text(1200..2400));
    let status = cluster.run("cluster status").exits(1, &[]);
    assert!(status.text().contains("not the one that this cluster has used"), "{}", status.text());
    assert!(!holders(cluster.folder(), 1201).is_empty());
    wait_until("the metrics to show it", || {
        let scrape = Scrape::of(&cluster.http(0));
        ["tier_backlog_records", "tier_troubled_replicas"].map(|it| scrape.sum(it)) == [1200, 1]
    });
    fs::remove_dir(&objects).unwrap();
    fs::rename(&away, &objects).unwrap();
    wait_until("the backlog to go", || holders(cluster.folder(), 1201).is_empty());
    cluster.wait_healthy();
    cluster.assert_holds("t", &text(0..2400));
}

#[test]
fn what_tiering_cannot_do_is_refused_by_name() {
    let mut cluster = Fixture::healthy(1);
    cluster.run("topic create t --tiered").exits(1, &["--object-store"]);
    for (flags, words) in [
        ("--object-store gs://bucket", "s3://BUCKET"),
        ("--object-store s3://", "a bucket"),
        ("--s3-region here", "no s3://BUCKET"),
        ("--object-store s3://b --s3-access-key a", "s3-secret-key"),
        (
            "--object-store s3://b --s3-access-key a --s3-secret-key s --s3-endpoint host:1",
            "expected a URL",
        ),
    ] {
        cluster.run(&format!("node --data-dir unused {flags}")).exits(2, &[words]);
    }
    cluster.kill(0);
    cluster.start_all("--object-store objects");
    cluster.run("topic create t --tiered --compact").exits(1, &["both tiered and compacted"]);
    cluster.run("topic create t --tiered --local-retention 1").exits(1, &["4KiB or more"]);
    cluster.create("t");
    fill(&cluster, 0..1000);
    cluster.run(&format!("topic alter {TIERED}")).succeeds();
    fill(&cluster, 1000..2000);
    await_upload(&cluster);
    cluster.assert_holds("t", &text(0..2000));
    cluster.run("topic alter t --compact").exits(1, &["both tiered and compacted"]);
}

#[test]
fn a_restore_keeps_the_key_ranges_and_tells_of_a_parents_missing_end() {
    let store = tempfile::tempdir().unwrap();
    let cluster = start(1, store.path());
    cluster.create(&format!("{TIERED} --scale-by manual"));
    for (line, splits) in [(0, false), (1, true), (2, false)] {
        cluster.produce("t -k key", text(line..line + 1));
        wait_until("the upload", || !holders(store.path(), line).is_empty());
        if splits {
            cluster.run("topic split t 0").succeeds();
        }
    }
    wait_until("the manifest", || !files_containing(store.path(), "by hand").is_empty());
    assert_eq!(cluster.run("topic restore whole --from t").succeeds().stderr, "");
    cluster.assert_holds("whole", &text(0..3));

    cluster.run("topic delete whole").succeeds();
    let second = wait_for("one copy", || Some(holders(store.path(), 1)).filter(|it| it.len() == 1));
    fs::remove_file(&second[0]).unwrap();
    cluster
        .run("topic restore holed --from t")
        .exits(0, &["lacks the offsets 1 to 1 of partition 0"]);
    cluster.produce("holed -k key", text(3..4));
    cluster.assert_holds("holed", &(text(0..1) + &text(2..4)));
}

#[test]
fn a_plain_s3_endpoint_needs_no_ca_certificates() {
    let mut cluster = Fixture::idle(1);
    let endpoint = format!("http://{}", cluster.ports().http(1));
    let mut node = cluster.node_command(0, &cluster.data_dir(0));
    node.args(["--object-store", "s3://bucket", "--s3-endpoint", &endpoint]);
    node.args(["--s3-access-key", "id", "--s3-secret-key", "secret"]);
    node.env("SSL_CERT_FILE", "/dev/null").env("SSL_CERT_DIR", cluster.folder().join("none"));
    cluster.start_as(0, &mut node);
    cluster.wait_healthy();
}
