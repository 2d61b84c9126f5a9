//! Nodes fail while the cluster serves.

use std::fs;

use serde_json::json;
use stamplog_tests::{Process, wait_until};

use crate::support::{Fixture, array, number, text};

const PART_LINES: usize = 10_000;

/// A `produce --print-acks` that is fed a part of a text at a time, so that a fault can strike
/// while records are in flight.
struct Writer {
    process: Process,
    lines: usize,
}

impl Writer {
    fn start(cluster: &Fixture, topic: &str) -> Writer {
        Writer { process: cluster.spawn(&format!("produce {topic} --print-acks")), lines: 0 }
    }

    fn send_part(&mut self) {
        self.process.write(text(self.lines..self.lines + PART_LINES).as_bytes());
        self.lines += PART_LINES;
    }

    #[track_caller]
    fn wait_acknowledged(&mut self) {
        wait_until("the acknowledgements", || {
            assert!(self.process.is_running(), "produce gave up");
            self.process.lines_printed() == self.lines
        });
    }

    /// Checks that every line got the next offset, and returns the text.
    #[track_caller]
    fn finish(self) -> String {
        let outcome = self.process.finish().succeeds();
        assert_eq!(outcome.text().lines().count(), self.lines);
        for (offset, ack) in outcome.text().lines().enumerate() {
            assert_eq!(ack, format!("0 {offset}"));
        }
        text(0..self.lines)
    }
}

/// Streams a text through a topic while its primary twice fails and returns.
fn text_survives(durability: &str, fail: fn(&mut Fixture, usize), mend: fn(&mut Fixture, usize)) {
    let mut cluster = Fixture::healthy(3);
    cluster.create(&format!("book --durability {durability} --segment-size 1MiB"));
    let follower = cluster.spawn(&format!("consume book -n {}", 7 * PART_LINES));
    let mut writer = Writer::start(&cluster, "book");
    writer.send_part();
    writer.wait_acknowledged();

    for _ in 0..2 {
        let primary = cluster.primary("book");
        writer.send_part();
        fail(&mut cluster, primary);
        writer.send_part();
        writer.wait_acknowledged();
        assert_ne!(cluster.primary("book"), primary);

        mend(&mut cluster, primary);
        writer.send_part();
        cluster.wait_healthy();
    }

    let written = writer.finish();
    cluster.assert_holds("book", &written);
    assert!(follower.finish().succeeds().text() == written, "the follower read something else");
}

#[test]
fn a_replicated_text_survives_the_kill_of_its_primary() {
    text_survives("replicated", |c, node| c.kill(node), |c, node| c.start(node));
}

#[test]
fn a_persisted_text_survives_the_kill_of_its_primary() {
    text_survives("persisted", |c, node| c.kill(node), |c, node| c.start(node));
}

#[test]
fn a_replicated_text_survives_the_silence_of_its_primary() {
    text_survives("replicated", |c, node| c.pause(node), |c, node| c.resume(node));
}

#[test]
fn a_persisted_text_survives_the_silence_of_its_primary() {
    text_survives("persisted", |c, node| c.pause(node), |c, node| c.resume(node));
}

#[test]
fn nothing_is_acknowledged_without_a_quorum_and_writes_resume_with_one() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("orders");
    let mut patient = cluster.spawn("produce orders --print-acks");
    let url = cluster.url();
    let mut hasty = cluster.spawn(&format!("produce orders --print-acks --url {url}?timeout=4s"));
    for (producer, line) in [(&mut patient, b"first\n"), (&mut hasty, b"other\n")] {
        producer.write(line);
        wait_until("the first acknowledgement", || producer.lines_printed() == 1);
    }

    let survivor = cluster.primary("orders");
    let others = [(survivor + 1) % 3, (survivor + 2) % 3];
    others.into_iter().for_each(|node| cluster.kill(node));
    patient.write(b"patient\n");
    hasty.write(b"hasty\n");
    let refused = hasty.finish().exits(1, &["quorum", "line 2", "1 line was acknowledged"]);
    assert_eq!(refused.text(), "0 1\n");
    wait_until("a note on the wait", || patient.stderr().contains("waiting"));
    assert_eq!(patient.lines_printed(), 1);

    let status = cluster.run("cluster status --json").exits(1, &[]).json();
    assert_eq!(status["healthy"], false);
    assert_eq!(array(&status["nodes"]).iter().filter(|node| node["up"] == true).count(), 1);

    cluster.start(others[0]);
    assert_eq!(patient.finish().succeeds().text().lines().count(), 2);
    // The line whose outcome was unknown may be there or not.
    assert_eq!(cluster.consume("orders").replacen("hasty\n", "", 1), "first\nother\npatient\n");
}

#[test]
fn every_node_in_turn_is_wiped_and_refills() {
    let mut cluster = Fixture::healthy(3);
    let written = text(0..30_000);
    fs::write(cluster.folder().join("input"), &written).unwrap();
    for durability in ["replicated", "persisted"] {
        cluster.create(&format!("{durability} --durability {durability} --segment-size 1MiB"));
        cluster.run(&format!("produce {durability} --file input")).succeeds();
    }

    // After this no copy is left that a producer wrote: all came from refills.
    for node in cluster.nodes() {
        cluster.kill(node);
        cluster.wipe(node);
        cluster.start(node);
        cluster.wait_healthy();
    }

    cluster.assert_holds("replicated", &written);
    cluster.assert_holds("persisted", &written);
    assert_eq!(cluster.json("cluster status")["losses"], json!([]));
}

#[test]
fn five_nodes_outlive_two() {
    let mut cluster = Fixture::healthy(5);
    cluster.create("wide --replicas 5");
    cluster.produce("wide", text(0..100));
    for round in 1..=2 {
        let primary = cluster.primary("wide");
        cluster.kill(primary);
        cluster.produce("wide", text(round * 100..(round + 1) * 100));
    }
    cluster.assert_holds("wide", &text(0..300));
}

#[test]
fn primaries_spread_evenly_and_return_after_a_failure() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("spread --partitions 6");
    let description = cluster.json("topic describe spread");
    let preferred: Vec<_> = array(&description["partitions"])
        .iter()
        .map(|partition| number(&partition["replicas"][0]).unwrap())
        .collect();
    for node in cluster.nodes() {
        assert_eq!(preferred.iter().filter(|&&primary| primary == node).count(), 2);
    }
    wait_until("the preferred primaries", || cluster.partitions("spread", "primary") == preferred);

    cluster.kill(1);
    assert!(!cluster.partitions("spread", "primary").contains(&1));
    cluster.produce("spread", text(0..600));

    cluster.start(1);
    wait_until("the primaries to return", || cluster.partitions("spread", "primary") == preferred);
    assert_eq!(cluster.partitions("spread", "end_offset").iter().sum::<usize>(), 600);
}

#[test]
fn a_node_learns_of_a_topic_that_was_created_while_it_was_down() {
    let mut cluster = Fixture::healthy(3);
    cluster.kill(0);
    cluster.create("late --partitions 3");
    for partition in 0..3 {
        cluster.produce(&format!("late -p {partition}"), text(0..100));
    }

    cluster.start(0);
    cluster.wait_healthy();
    cluster.kill(1);
    for partition in 0..3 {
        cluster.produce(&format!("late -p {partition}"), text(100..200));
        cluster.assert_holds(&format!("late -p {partition}"), &text(0..200));
    }
}
