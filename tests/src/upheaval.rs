//! What an operator does to a cluster while it is under load, with no client noticing.

mod traffic;

use std::time::Duration;

use anyhow::Result;

use self::traffic::Traffic;
use crate::Cluster;

const TOPIC: &str = "load";
const CREATION: &str = "topic create load --partitions 6 --durability";

/// What the clients went through. Each record was stored once, and read in its key's order.
#[derive(Debug)]
pub struct Report {
    /// How many were written.
    pub records: u64,
    /// What was done, with the longest that a write took meanwhile.
    pub steps: Vec<(String, Duration)>,
}

/// Takes a cluster of one that has not started to 3 nodes and to 5, kills node 1 for good, and
/// removes it and node 0. The clients are given only the address of node 0.
pub fn grow_and_shrink(cluster: &mut Cluster, durability: &str, rate: u64) -> Result<Report> {
    cluster.start_all("");
    cluster.run(&format!("{CREATION} {durability}")).succeeds();
    let mut traffic = Traffic::start(cluster.url(), rate)?;
    traffic.during("nodes 1 and 2 join", || {
        [1, 2].into_iter().for_each(|node| cluster.join(node, 0, ""));
        cluster.wait_healthy();
    });
    traffic.during("the topic goes to 3 replicas", || {
        cluster.run("topic alter load --replicas 3").succeeds();
        cluster.wait_healthy();
    });
    traffic.during("nodes 3 and 4 join", || {
        [3, 4].into_iter().for_each(|node| cluster.join(node, node - 1, ""));
        cluster.wait_healthy();
    });
    traffic.during("a rebalance", || drop(cluster.run("cluster rebalance").succeeds()));
    traffic.during("node 1 is killed", || cluster.kill(1));
    for node in [1, 0] {
        let command = format!("cluster decommission {node}");
        traffic.during(&command, || drop(cluster.run(&command).succeeds()));
    }
    traffic.during("node 0 exits", || drop(cluster.reap(0).succeeds()));
    cluster.wait_healthy();
    traffic.finish()
}

/// Starts a cluster, and then stops and starts each node in turn, so many times.
pub fn rolling_restart(
    cluster: &mut Cluster,
    durability: &str,
    rate: u64,
    rounds: usize,
) -> Result<Report> {
    cluster.start_all("");
    cluster.run(&format!("{CREATION} {durability}")).succeeds();
    let mut traffic = Traffic::start(cluster.url(), rate)?;
    for node in cluster.nodes().cycle().take(rounds * cluster.nodes().len()) {
        traffic.during(&format!("node {node} restarts"), || {
            cluster.terminate(node).succeeds();
            cluster.start(node);
            cluster.wait_healthy();
        });
    }
    traffic.finish()
}
