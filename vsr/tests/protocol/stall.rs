//! A primary that is answered, but cannot commit.

use stamplog_vsr::Durability::Persisted;
use stamplog_vsr::{Input, Limits, NodeId, Notice, View};

use crate::harness::{A, B, C, Cluster, D, E, limits};

const GAVE_UP: Notice = Notice::SteppedDown("its entries do not commit");

fn resignations(cluster: &Cluster) -> usize {
    cluster.nodes.iter().flat_map(|node| &node.notices).filter(|n| **n == GAVE_UP).count()
}

/// Each sync of `id` takes `ticks`. Gives how many records commit during `syncs` of them.
fn write_with_slow_syncs(cluster: &mut Cluster, id: NodeId, ticks: u64, syncs: usize) -> usize {
    let before = cluster.records(id).len();
    for _ in 0..syncs {
        cluster[id].ailments.syncs_stall = true;
        cluster.run_until(|c| c.primary().is_some());
        cluster.propose(cluster.primary().unwrap(), "x");
        cluster.run(ticks);
        cluster[id].ailments.syncs_stall = false;
        cluster.settle();
    }
    cluster.converge();
    cluster.records(id).len() - before
}

#[test]
fn a_primary_whose_quorum_needs_a_backup_with_hung_syncs_makes_way() {
    let mut cluster = Cluster::new(5, Persisted);
    cluster.append("a");
    cluster[B].ailments.syncs_stall = true;
    cluster.separate(A, D);
    cluster.separate(A, E);

    // B keeps receiving, and C keeps hearing from A, so D and E cannot elect without it.
    for _ in 0..4 {
        assert_eq!(resignations(&cluster), 0);
        cluster.propose(A, "x");
        cluster.run(cluster.limits.silence_ticks);
    }
    cluster.run(cluster.limits.heartbeat_ticks); // B reported the first entry that much later.
    assert_eq!(cluster[A].notices, [GAVE_UP]);
    cluster.await_successor(A);
    cluster.append("b");
    assert_eq!(cluster.stored(D), ["a", "x", "x", "x", "x", "b"]);
}

#[test]
fn a_primary_stays_if_every_other_quorum_needs_the_hung_backup_too() {
    let mut cluster = Cluster::new(3, Persisted);
    cluster[B].ailments.syncs_stall = true;
    cluster.separate(A, C);
    cluster.propose(A, "a");
    cluster.run(20 * cluster.limits.silence_ticks);
    assert_eq!((cluster.primary(), cluster.view(A)), (Some(A), View(0)));
}

#[test]
fn a_primary_waits_for_a_backup_that_is_catching_up_however_long_it_takes() {
    for is_new_view in [false, true] {
        let limits = Limits { transfer_bytes: 1, window_bytes: 1, ..limits() };
        let mut cluster = Cluster::with_limits(3, Persisted, limits);
        cluster.isolate(C);
        for _ in 0..20 {
            cluster.append("x");
        }
        let (primary, dead) = if is_new_view { (B, A) } else { (A, B) };
        cluster[primary].ailments.loads_stall = true;
        cluster.reconnect(C);
        cluster.settle();
        cluster.kill(dead);
        if !is_new_view {
            cluster.propose(A, "y");
        }

        for copied in 1..=20 {
            cluster.run(3 * limits.silence_ticks);
            cluster[primary].ailments.loads_stall = false;
            cluster.run_until(|c| c.stored(C).len() == copied);
            cluster[primary].ailments.loads_stall = true;
        }
        cluster[primary].ailments.loads_stall = false;
        cluster.converge();
        assert_eq!((cluster.primary(), resignations(&cluster)), (Some(primary), 0));
    }
}

#[test]
fn a_slow_disk_in_the_only_quorum_costs_a_few_view_changes_and_then_none() {
    let mut cluster = Cluster::new(5, Persisted);
    cluster.kill(D);
    cluster.kill(E);
    cluster.input(C, Input::Willing(false));
    let slow = 10 * cluster.limits.silence_ticks;
    assert_eq!(write_with_slow_syncs(&mut cluster, C, slow, 6), 6);
    let early = resignations(&cluster);
    assert!(early > 0);

    assert_eq!(write_with_slow_syncs(&mut cluster, C, slow, 6), 6);
    assert_eq!(resignations(&cluster), early);

    // One quick commit makes it as watchful as before.
    cluster.append("quick");
    write_with_slow_syncs(&mut cluster, C, slow, 1);
    assert_eq!(resignations(&cluster), early + 1);
}
