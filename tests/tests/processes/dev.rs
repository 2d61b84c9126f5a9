//! `stamplog dev`.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use rustix::process::{Pid, kill_process};
use serde_json::Value;
use stamplog_tests::{Process, Signal, wait_until};

use crate::support::{Fixture, array};

/// `dev` on the fixture's ports, so that the fixture's other commands reach its nodes.
fn dev(cluster: &Fixture, flags: &str) -> Command {
    cluster.command(&format!("dev --port-offset {} {flags}", cluster.ports().dev_offset()))
}

/// Starts `dev`, and waits for its report.
#[track_caller]
fn ready(command: &mut Command) -> Process {
    let mut dev = Process::spawn(command);
    wait_until("the report", || {
        assert!(dev.is_running(), "dev has exited");
        dev.lines_printed() > 0
    });
    dev
}

fn nodes_listening(cluster: &Fixture) -> usize {
    cluster.nodes().filter(|&node| TcpStream::connect(cluster.ports().client(node)).is_ok()).count()
}

#[test]
fn it_serves_stops_on_a_signal_and_keeps_its_data() {
    let cluster = Fixture::idle(3);
    let mut first = ready(&mut dev(&cluster, ""));
    cluster.create("notes");
    cluster.produce("notes", "kept\n");
    assert_eq!(cluster.http(2).get("/api").json()["node"], 2);
    first.signal(Signal::INT);
    assert!(first.finish().succeeds().text().contains(&cluster.url()));
    assert_eq!(nodes_listening(&cluster), 0);
    assert!(cluster.folder().join("stamplog-data/node-2.log").is_file());

    Process::spawn(&mut dev(&cluster, "--nodes 5")).finish().exits(1, &["3 nodes", "--nodes"]);

    let root = cluster.folder().join("stamplog-data");
    let files = || [&root, &root.join("node-0")].map(|dir| fs::read_dir(dir).unwrap().count());
    let before = files();
    let mut node = Process::spawn(&mut cluster.node_command(0, &root));
    node.wait().exits(1, &["stamplog dev", "stamplog-data/node-0"]);
    let nested = Process::spawn(&mut dev(&cluster, "--data-dir stamplog-data/node-0")).finish();
    nested.exits(1, &["one node's data directory", "use --data-dir"]);
    assert_eq!(files(), before);

    // Settings that are meant for a lone `stamplog node` do not reach these.
    let mut command = dev(&cluster, "");
    command.env("STAMPLOG_PEER_LISTEN", cluster.ports().peer(4)).env("STAMPLOG_CONFIG", "absent");
    let mut second = ready(&mut command);
    assert_eq!(cluster.consume("notes"), "kept\n");
    second.signal(Signal::TERM);
    second.finish().succeeds();
    assert_eq!(nodes_listening(&cluster), 0);
}

#[test]
fn a_node_that_dies_is_reported_and_the_printed_command_starts_it_again() {
    let cluster = Fixture::idle(3);
    let mut dev = ready(dev(&cluster, "--json --data-dir").arg("Ann's data"));
    let report: Value = serde_json::from_slice(&dev.stdout()).unwrap();
    assert_eq!(report["url"], cluster.url());
    let node = &array(&report["nodes"])[1];

    let pid = Pid::from_raw(node["pid"].as_i64().unwrap().try_into().unwrap()).unwrap();
    kill_process(pid, Signal::KILL).unwrap();
    wait_until("the report of the death", || dev.stderr().contains("node 1"));
    cluster.create("notes");

    let by_hand = format!("exec {}", node["command"].as_str().unwrap());
    let _restarted = Process::spawn(Command::new("/bin/sh").env_clear().args(["-c", &by_hand]));
    cluster.run("cluster status --wait 1m").succeeds();
    dev.signal(Signal::TERM);
    dev.finish().succeeds();
}

#[test]
fn its_nodes_do_not_outlive_it() {
    let cluster = Fixture::idle(3);
    let mut dev = ready(&mut dev(&cluster, ""));
    assert_eq!(nodes_listening(&cluster), 3);
    dev.signal(Signal::KILL);
    wait_until("the nodes to stop", || nodes_listening(&cluster) == 0);
}

#[test]
fn a_node_that_cannot_start_stops_the_rest() {
    let cluster = Fixture::idle(3);
    let occupant = TcpListener::bind(cluster.ports().peer(2)).unwrap();
    let outcome = Process::spawn(&mut dev(&cluster, "")).finish();
    outcome.exits(1, &[&cluster.ports().peer(2), "--port-offset"]);
    drop(occupant);

    fs::create_dir(cluster.folder().join("data")).unwrap();
    fs::write(cluster.folder().join("data/node-1"), "a file, where a folder belongs").unwrap();
    let outcome = Process::spawn(&mut dev(&cluster, "--data-dir data")).finish();
    outcome.exits(1, &["node 1", "node-1.log ends with"]);
    assert_eq!(nodes_listening(&cluster), 0);
}
