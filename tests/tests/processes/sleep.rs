//! Partitions that nobody writes to fall asleep, and still survive their nodes.

use std::collections::BTreeSet;

use stamplog_tests::wait_until;

use crate::support::{Fixture, text};

const FLAGS: &str = "--log-level debug";
const PARTITIONS: usize = 12;

/// The groups that a line of the node's log has named with `begins`, and none since with `ends`.
fn groups(cluster: &mut Fixture, node: usize, begins: &str, ends: &str) -> BTreeSet<String> {
    let mut groups = BTreeSet::new();
    for line in cluster.process(node).stderr().lines() {
        let Some(group) = line.split(' ').find(|word| word.starts_with("group=")) else { continue };
        if line.contains(begins) {
            groups.insert(group.to_owned());
        } else if line.contains(ends) {
            groups.remove(group);
        }
    }
    groups
}

/// Goes by the logs, since a request would wake the groups.
#[track_caller]
fn wait_asleep(cluster: &mut Fixture, nodes: &[usize]) {
    wait_until("the partitions and the metadata to fall asleep", || {
        let mut sleepers = |node| groups(cluster, node, "falls asleep", "a replica wakes").len();
        nodes.iter().all(|&node| sleepers(node) == PARTITIONS + 1)
    });
}

#[test]
fn sleeping_partitions_fail_over_unasked_and_survive_a_restart() {
    let mut cluster = Fixture::idle(3);
    cluster.start_all(FLAGS);
    cluster.create_led(&format!("notes --partitions {PARTITIONS}"));
    cluster.produce("notes -p 0", text(0..100));
    let primary = cluster.primary("notes");
    wait_asleep(&mut cluster, &[0, 1, 2]);

    // Watching them does not wake them.
    let wakings = cluster.logs().matches("a replica wakes").count();
    cluster.http(0).wait_ready();
    for path in ["/metrics", "/api/activity", "/api/lags"] {
        assert_eq!(cluster.http(1).get(path).status, 200);
    }
    assert_eq!(cluster.logs().matches("a replica wakes").count(), wakings);

    cluster.kill(primary);
    let others: Vec<_> = cluster.nodes().filter(|&node| node != primary).collect();
    wait_until("the others to lead every group", || {
        let led = |&node| groups(&mut cluster, node, "this node now leads", "a role changed");
        others.iter().flat_map(led).collect::<BTreeSet<_>>().len() == PARTITIONS + 1
    });
    wait_asleep(&mut cluster, &others);

    // These two make a quorum only if both are trusted, even where a restart loses the page cache.
    for &node in &others {
        cluster.kill(node);
        // Older kernels have none.
        let _ = std::fs::remove_file(cluster.data_dir(node).join("page-cache"));
    }
    others.iter().for_each(|&node| cluster.start_with(node, FLAGS));
    wait_asleep(&mut cluster, &others);
    cluster.produce("notes -p 0", text(100..200));
    cluster.start(primary);
    cluster.wait_healthy();
    cluster.assert_holds("notes -p 0", &text(0..200));
}
