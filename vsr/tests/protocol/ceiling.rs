//! The ceiling: a durable bound on what a replica can have acknowledged.

use stamplog_vsr::Durability::Replicated;
use stamplog_vsr::{Limits, NodeId, Offset, OpNumber};

use crate::harness::{A, B, C, Cluster, limits};

fn ceiling(cluster: &Cluster, id: NodeId) -> Offset {
    cluster[id].disk.state.expect("it has saved its state").ceiling
}

fn stall_saves(cluster: &mut Cluster, stall: bool) {
    cluster.nodes.iter_mut().for_each(|node| node.ailments.saves_stall = stall);
}

#[test]
fn nothing_is_acknowledged_until_the_ceiling_above_it_is_durable() {
    let mut cluster = Cluster::new(3, Replicated);
    stall_saves(&mut cluster, true);
    cluster.propose(A, "a");
    cluster.run(10);
    assert!(cluster.records(A).is_empty());

    stall_saves(&mut cluster, false);
    cluster.settle();
    assert_eq!(cluster.records(A), ["a"]);
}

#[test]
fn the_ceiling_is_raised_early_so_that_steady_writes_do_not_wait() {
    let mut cluster = Cluster::with_limits(3, Replicated, Limits { ceiling_step: 20, ..limits() });
    cluster.append("x");
    for _ in 0..10 {
        stall_saves(&mut cluster, true);
        for _ in 0..9 {
            cluster.append("x");
        }
        assert!(cluster[B].disk.pending_saves() <= 1);
        stall_saves(&mut cluster, false);
        cluster.settle();
    }
    assert_eq!(cluster.now(), 0);
}

#[test]
fn an_idle_group_lowers_its_ceilings_and_then_survives_a_power_cut_trusted() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.append("a");
    assert!(ceiling(&cluster, B) > Offset(1));
    cluster.run(cluster.limits.idle_ticks);
    assert_eq!([A, B, C].map(|id| ceiling(&cluster, id)), [Offset(1); 3]);

    [A, B, C].into_iter().for_each(|id| cluster.cut_power(id));
    [B, C].into_iter().for_each(|id| cluster.start(id));
    assert_eq!(cluster.append("b"), Offset(1));
}

#[test]
fn a_lowering_that_is_not_durable_yet_already_holds_acknowledgements_back() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.append("a");
    cluster.rest();
    stall_saves(&mut cluster, true);
    cluster.run(cluster.limits.idle_ticks);
    assert!(ceiling(&cluster, B) > Offset(2));

    cluster.propose(A, "b");
    assert_eq!(cluster.records(A), ["a"]);
}

#[test]
fn a_suspect_keeps_its_ceiling() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.append("a");
    let before = ceiling(&cluster, C);
    cluster.isolate(C);
    cluster.cut_power(C);
    cluster.start(C);

    cluster.run(2 * cluster.limits.idle_ticks);
    assert_eq!(ceiling(&cluster, C), before);
}

#[test]
fn an_entry_without_offsets_is_not_acknowledged_unsynced_at_the_ceiling() {
    let mut cluster = Cluster::new(3, Replicated);
    stall_saves(&mut cluster, true);
    cluster.request(A, 0, "control");
    cluster.settle();
    // A power cut would take it and leave a log that ends at the ceiling, above suspicion.
    assert_eq!(cluster[A].replica().commit().op, OpNumber(0));

    stall_saves(&mut cluster, false);
    cluster.settle();
    assert_eq!(cluster.records(A), ["control"]);
}
