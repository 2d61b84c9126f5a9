//! Nodes that join, move and leave.

use serde_json::{Value, json};
use stamplog_proto::kafka::ListPartitionReassignmentsRequest;
use stamplog_tests::upheaval::{grow_and_shrink, rolling_restart};
use stamplog_tests::{Process, wait_for, wait_until};

use crate::support::{Fixture, array, files_containing, text};

fn of_nodes(cluster: &Fixture, field: &str) -> Value {
    let status = cluster.run("cluster status --json").json();
    array(&status["nodes"]).iter().map(|node| node[field].clone()).collect()
}

#[test]
fn a_cluster_grows_from_one_to_five_and_loses_its_first_nodes_under_load() {
    let mut cluster = Fixture::idle(1);
    grow_and_shrink(&mut cluster, "replicated", 200).unwrap();
    assert_eq!(of_nodes(&cluster, "id"), json!([2, 3, 4]));
    assert_eq!(of_nodes(&cluster, "replicas"), json!([6, 6, 6]));

    // The dead node's directory is of no use, but its id can be had again.
    cluster.set_join(1, 4);
    cluster.start(1);
    assert!(cluster.reap(1).succeeds().stderr.contains("has been decommissioned"));
    cluster.wipe(1);
    cluster.join(1, 4, "");
    cluster.wait_healthy();
    assert_eq!(of_nodes(&cluster, "id"), json!([1, 2, 3, 4]));
}

#[test]
fn a_rolling_restart_gives_no_client_an_error() {
    let report = rolling_restart(&mut Fixture::idle(3), "persisted", 200, 1).unwrap();
    assert_eq!(report.steps.len(), 3);
}

#[test]
fn a_rebalance_spreads_over_racks_and_frees_the_old_disks() {
    let mut cluster = Fixture::idle(2);
    cluster.start_all("--rack left");
    cluster.create("t --partitions 4");
    cluster.produce("t -p 0", "needle\n");
    cluster.join(2, 1, "--rack right");
    cluster.join(3, 2, "--rack right");
    assert_eq!(cluster.json("cluster rebalance"), json!({"state": "ended"}));
    cluster.wait_healthy();
    assert_eq!(of_nodes(&cluster, "rack"), json!(["left", "left", "right", "right"]));
    assert_eq!(of_nodes(&cluster, "replicas"), json!([2, 2, 2, 2]));
    for partition in array(&cluster.json("topic describe t")["partitions"]) {
        let left = array(&partition["replicas"]).iter().filter(|node| node.as_u64() < Some(2));
        assert_eq!(left.count(), 1, "{partition}");
    }
    let holds = |node| !files_containing(&cluster.data_dir(node), "needle").is_empty();
    wait_until("two copies of the record", || (0..4).filter(|&node| holds(node)).count() == 2);
    cluster.assert_holds("t", "needle\n");
}

#[test]
fn a_throttled_move_shows_its_lag_and_its_obstacle_and_survives_a_kill_of_all() {
    let (mut cluster, records) = (Fixture::idle(1), text(0..60_000));
    cluster.start_all("--move-rate 1KiB");
    cluster.create("t");
    cluster.produce("t", &records);
    cluster.join(1, 0, "");
    cluster.run("topic alter t --replicas 2").succeeds();
    let first = |cluster: &Fixture| cluster.json("cluster moves")["moves"][0].clone();
    let lag = wait_for("the first part to be copied", || {
        first(&cluster)["lag"].as_u64().filter(|&lag| lag < 60_000)
    });
    assert!(lag > 0);
    assert!(cluster.run("cluster status").text().contains("replicas are moving"));
    let listed = cluster.kafka(0).call(&ListPartitionReassignmentsRequest::default());
    assert_eq!(listed.topics[0].partitions[0].adding, [1]);
    cluster.kill(1);
    wait_until("an obstacle", || first(&cluster)["obstacle"] == "node 1 is down");
    cluster.produce("t", "meanwhile\n");

    cluster.kill(0);
    cluster.start_all("");
    cluster.run("topic alter t --replicas 1").succeeds();
    cluster.run("cluster decommission 0").succeeds();
    cluster.reap(0).succeeds();
    cluster.assert_holds("t", &(records + "meanwhile\n"));
}

#[test]
fn a_majority_that_is_wiped_comes_back_with_join() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("kept --durability persisted");
    cluster.produce("kept", text(0..10));
    // As in a grown cluster, one has `peers` and one `join`, and then both have `join`.
    for joining in [2, 1] {
        cluster.wait_healthy();
        (1..3).for_each(|node| _ = cluster.terminate(node));
        (1..3).for_each(|node| cluster.wipe(node));
        cluster.set_join(joining, 0);
        (1..3).for_each(|node| cluster.start(node));
    }
    cluster.wait_healthy();
    cluster.assert_holds("kept", &text(0..10));
}

#[test]
fn a_wiped_lone_founder_rejoins_the_cluster_that_has_grown_from_it() {
    let mut cluster = Fixture::healthy(1);
    cluster.create("t");
    cluster.produce("t", "a\n");
    [1, 2].into_iter().for_each(|node| cluster.join(node, 0, ""));
    cluster.run("topic alter t --replicas 3").succeeds();
    cluster.wait_healthy();
    cluster.kill(0);
    cluster.wipe(0);
    cluster.start(0);
    cluster.wait_healthy();
    assert_eq!(of_nodes(&cluster, "replicas"), json!([1, 1, 1]));
    cluster.assert_holds("t", "a\n");
}

/// Starts node 2 with the peer port of node 4, by name.
fn start_elsewhere(cluster: &mut Fixture) {
    let (ports, dir) = (cluster.ports(), cluster.data_dir(2));
    let (listen, peer, member) =
        (ports.client(2), ports.peer(4).replace("127.0.0.1", "localhost"), ports.peer(0));
    let flags =
        format!("--id 2 --listen {listen} --peer-listen {peer} --join {member} --kafka-listen off");
    let mut command =
        cluster.command(&format!("node --stop-with-stdin {flags} --data-dir {}", dir.display()));
    cluster.start_as(2, &mut command);
    wait_until("node 2 to serve", || cluster.process(2).stderr().contains("serving clients"));
    cluster.wait_healthy();
}

#[test]
fn a_founders_id_joins_again_from_another_address() {
    let mut cluster = Fixture::healthy(3);
    cluster.run("cluster decommission 2").succeeds();
    cluster.reap(2).succeeds();
    cluster.wipe(2);
    start_elsewhere(&mut cluster);
    assert_eq!(of_nodes(&cluster, "up"), json!([true, true, true]));
}

#[test]
fn a_node_is_found_at_a_new_address() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("t");
    cluster.terminate(2).succeeds();
    start_elsewhere(&mut cluster);
    // It is remembered, though `--peers` still has the old one.
    cluster.kill(0);
    cluster.kill(1);
    cluster.start(1);
    cluster.produce("t", "a\n");
}

#[test]
fn what_cannot_work_is_refused_with_its_remedy() {
    let mut cluster = Fixture::healthy(2);
    cluster.create("t");
    cluster.run("cluster decommission 7").exits(1, &["no node 7"]);
    cluster.run("cluster decommission 1").exits(1, &["topic alter default/t --replicas 1"]);
    cluster.run("topic alter t --replicas 3").exits(1, &["1 to 2 replicas, not 3"]);

    let (ports, folder) = (cluster.ports(), cluster.folder().join("twin"));
    let flags =
        format!("--listen {} --peer-listen {} --kafka-listen off", ports.client(2), ports.peer(2));
    let twin = format!(
        "node --stop-with-stdin {flags} --data-dir {} --join {}",
        folder.display(),
        ports.peer(0)
    );
    let process = Process::spawn(&mut cluster.command(&format!("{twin} --id 1")));
    wait_until("the mistake to be named", || {
        process.stderr().contains("node 1 is running already")
    });
    cluster.wait_healthy();
    assert!(cluster.run(&twin).stderr.contains("no id is set"));
}
