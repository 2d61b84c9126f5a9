//! Nodes that run out of file descriptors.

use std::net::TcpStream;
use std::process::Command;

use stamplog_tests::wait_until;

use crate::support::{Fixture, text};

const LIMIT: usize = 64;
const REFUSAL: &str = "cannot accept a connection";

/// `ulimit` lowers the hard limit too, which a node would otherwise raise the soft one to.
fn start_limited(cluster: &mut Fixture, node: usize) {
    let plain = cluster.node_command(node, &cluster.data_dir(node));
    let mut limited = Command::new("sh");
    limited.args(["-c", &format!("ulimit -n {LIMIT} && exec \"$@\""), "sh"]);
    limited.arg(plain.get_program()).args(plain.get_args());
    for (name, _) in plain.get_envs() {
        limited.env_remove(name);
    }
    cluster.start_as(node, &mut limited);
}

fn limited(nodes: usize) -> Fixture {
    let mut cluster = Fixture::idle(nodes);
    cluster.nodes().for_each(|node| start_limited(&mut cluster, node));
    cluster.wait_healthy();
    cluster
}

#[test]
fn idle_connections_that_take_every_descriptor_delay_writes_and_end_no_node() {
    let mut cluster = limited(3);
    cluster.create("orders --segment-size 1KiB --durability persisted");
    let mut producer = cluster.spawn("produce orders --print-acks");
    producer.write(text(0..100).as_bytes());
    wait_until("the first acknowledgements", || producer.lines_printed() == 100);

    let addresses = cluster.nodes().flat_map(|node| vec![cluster.ports().client(node); LIMIT]);
    let idle: Vec<_> = addresses.map(|address| TcpStream::connect(address).unwrap()).collect();
    for node in cluster.nodes() {
        wait_until("a refusal", || cluster.process(node).stderr().contains(REFUSAL));
    }
    // These need new segments.
    producer.write(text(100..200).as_bytes());
    wait_until("a write to fail", || {
        let says_why =
            |node| cluster.process(node).stderr().contains("raise the limit on open files");
        (0..3).any(says_why)
    });

    drop(idle);
    producer.finish().succeeds();
    cluster.wait_healthy();
    cluster.assert_holds("orders", &text(0..200));
    // A loop without a pause would have been refused many thousand times.
    let refusals = cluster.process(0).stderr().matches(REFUSAL).count();
    assert!(refusals < 1000, "{refusals} refusals");
}

#[test]
fn a_failed_write_is_not_held_against_a_node_for_ever() {
    let mut cluster = limited(1);
    cluster.create("orders --segment-size 1KiB");
    let url = format!("--url {}?timeout=2s", cluster.url());
    let mut producer = cluster.spawn(&format!("produce orders --print-acks {url}"));
    producer.write(text(0..100).as_bytes());
    wait_until("the first acknowledgements", || producer.lines_printed() == 100);
    let connect = |_| TcpStream::connect(cluster.ports().client(0)).unwrap();
    let idle: Vec<_> = (0..2 * LIMIT).map(connect).collect();
    wait_until("a refusal", || cluster.process(0).stderr().contains(REFUSAL));
    // A sealed segment gives its descriptor back, so one write may not be enough.
    wait_until("a write to fail", || {
        producer.write(text(0..100).as_bytes());
        !producer.is_running()
    });

    drop(idle);
    cluster.wait_healthy();
}

#[test]
fn more_partitions_than_descriptors_take_writes_and_restart() {
    let mut cluster = limited(1);
    let keyed: String = (0..2000).map(|number| format!("{number}={number}\n")).collect();
    for durability in ["replicated", "persisted"] {
        cluster
            .create(&format!("{durability} --partitions {} --durability {durability}", 2 * LIMIT));
        cluster.feed(&format!("produce {durability} -K ="), keyed.clone()).succeeds();
    }
    cluster.kill(0);
    start_limited(&mut cluster, 0);
    cluster.wait_healthy();
    for topic in ["replicated", "persisted"] {
        cluster.feed(&format!("produce {topic} -K ="), keyed.clone()).succeeds();
        assert_eq!(cluster.consume(topic).lines().count(), 4000);
    }
}
