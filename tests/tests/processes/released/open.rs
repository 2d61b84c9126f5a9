//! This build opens each release's specimen whole, and goes on from there.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::{Map, Value};
use stamplog_client::Client;
use stamplog_tests::{Login, Mechanism, Process, wait_until};

use super::specimen::{self, FLAGS, PASSWORD, TOPICS, ask, padding, write_once};
use crate::security::grpc::block_on;
use crate::support::{Fixture, array, text};
use crate::synchronizer::Settings;

#[test]
fn the_data_of_every_release_opens_whole() {
    let files = fs::read_dir(super::folder()).unwrap().map(|entry| entry.unwrap().path());
    let archives: Vec<_> = files.filter(|it| it.extension().is_some_and(|it| it == "gz")).collect();
    assert!(!archives.is_empty());
    archives.iter().for_each(|archive| check(archive));
}

/// `SAVE_SPECIMEN=FILE` keeps it, for a release.
#[test]
fn a_specimen_of_this_build_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let archive = folder.path().join("specimen.tar.gz");
    specimen::write(&archive);
    check(&archive);
    if let Some(name) = std::env::var_os("SAVE_SPECIMEN").map(PathBuf::from) {
        fs::copy(archive, super::folder().join(name)).unwrap();
    }
}

/// Its nodes have new addresses, and are not started yet.
pub(super) fn unpack(archive: &Path) -> Fixture {
    let mut cluster = Fixture::idle(1);
    (1..3).for_each(|node| cluster.set_join(node, 0));
    let mut tar = Command::new("tar");
    Process::run(tar.arg("-xzf").arg(archive).current_dir(cluster.folder()), b"").succeeds();
    cluster
}

fn check(archive: &Path) {
    let mut cluster = unpack(archive);
    for node in cluster.nodes() {
        cluster.run(&format!("inspect node-{node}")).succeeds();
    }
    specimen::start_with(&mut cluster, "");
    let answers = fs::read(cluster.folder().join("answers.json")).unwrap();
    let answers: Map<_, _> = serde_json::from_slice(&answers).unwrap();
    for (question, then) in &answers {
        assert_holds(&ask(&cluster, question), then, question);
    }
    check_logins(&cluster);
    check_what_expires(&cluster);
    check_open_transactions(&cluster);
    check_shared_value(&cluster);
    assert_eq!(array(&cluster.json("topic describe moving")["partitions"][0]["replicas"]).len(), 3);

    // The answers must not rest on the copy that leads at first.
    for node in cluster.nodes() {
        cluster.terminate(node).succeeds();
        let needs_all = |it: &str| it == "cluster status" || it.contains("stranded");
        for (question, then) in answers.iter().filter(|(it, _)| !needs_all(it)) {
            assert_holds(&ask(&cluster, question), then, question);
        }
        cluster.start_with(node, &format!("{FLAGS} --rack r{node}"));
        cluster.wait_healthy();
    }
    for topic in TOPICS {
        cluster.produce(&format!("{topic} -k new"), "written later\n");
        assert!(cluster.consume(topic).contains("written later\n"), "{topic}");
    }
    cluster.run("group restore billing noon").succeeds();
    assert_eq!(cluster.consume("t -g billing").lines().count(), 1202 - 100);
    cluster.run("topic restore copy --from archive").succeeds();
    assert!(cluster.consume("copy").starts_with(&text(0..400)));
}

/// A later release may answer with further fields.
#[track_caller]
fn assert_holds(now: &Value, then: &Value, path: &str) {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            for (key, then) in then {
                let path = format!("{path}.{key}");
                assert_holds(now.get(key).expect(&path), then, &path);
            }
        }
        (Value::Array(now), Value::Array(then)) => {
            assert_eq!(now.len(), then.len(), "the length of {path}");
            for (index, (now, then)) in now.iter().zip(then).enumerate() {
                assert_holds(now, then, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(now, then, "{path}"),
    }
}

fn check_logins(cluster: &Fixture) {
    let token = fs::read_to_string(cluster.folder().join("token")).unwrap();
    for login in [token.trim(), &format!("clerk:{PASSWORD}")] {
        let url = cluster.url_as(login);
        cluster.run(&format!("consume shop/ledger -n 1 --url {url}")).succeeds();
        cluster.run(&format!("consume t -n 1 --url {url}")).exits(1, &["clerk"]);
    }
    for mechanism in [Mechanism::ScramSha256, Mechanism::ScramSha512] {
        Login::new(mechanism, "clerk", PASSWORD).run(&mut cluster.kafka(0)).unwrap();
    }
}

/// Producers and transactional ids are forgotten after 7 days, so only a young specimen shows them.
fn check_what_expires(cluster: &Fixture) {
    let written = fs::metadata(cluster.folder().join("token")).unwrap().modified().unwrap();
    if written.elapsed().is_ok_and(|age| age > Duration::from_secs(6 * 24 * 3600)) {
        return;
    }
    assert_eq!(write_once(cluster)["records"][0]["offset"], 200);
    let ids = cluster.json("transaction list");
    let names: Vec<_> = array(&ids).iter().map(|it| it["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["cashier", "idler", "late-stager", "sleeper", "stager", "teller"]);
}

fn check_open_transactions(cluster: &Fixture) {
    let all = format!("before\nopen\n{}\nopen too\nbehind\n", padding());
    assert_eq!(cluster.consume("pending --read-uncommitted"), all);
    // In a specimen that is older than their timeout, the cluster aborts them first.
    for id in ["sleeper", "idler"] {
        cluster.run(&format!("transaction abort {id}"));
    }
    let committed = format!("before\n{}\nbehind\n", padding());
    wait_until("the aborts", || cluster.consume("pending") == committed);
}

fn check_shared_value(cluster: &Fixture) {
    block_on(async {
        let client = Client::connect(&cluster.url()).await.unwrap();
        let shared = client.synchronizer::<Settings>("shared").await.unwrap();
        assert_eq!(shared.state().0["last"], format!("49{}", padding()));
    });
}
