//! The first moments of a group.

use stamplog_vsr::Durability::{Persisted, Replicated};
use stamplog_vsr::{Configuration, NodeId, Offset, Suspicion, View};

use crate::harness::{A, B, C, Cluster, limits};

#[test]
fn a_group_that_is_created_while_any_one_node_is_down_takes_writes_at_once() {
    for down in [A, B, C] {
        let mut cluster = Cluster::stopped(3, Replicated, limits());
        cluster.ids().filter(|&id| id != down).for_each(|id| cluster.start(id));
        cluster.append("a");
        assert_eq!(cluster.now(), 0);

        cluster.start(down);
        assert_eq!(cluster[down].replica().suspicion(), None);
        cluster.expect_records(&["a"]);
    }
}

#[test]
fn a_group_starts_at_once_when_its_preferred_replica_is_created_last() {
    let mut cluster = Cluster::stopped(3, Replicated, limits());
    cluster.network.lose(|m| m.to == A);
    cluster[A].ailments.paused = true;
    [A, B, C].into_iter().for_each(|id| cluster.start(id));
    cluster.settle();

    cluster.network.clear_rules();
    cluster[A].ailments.paused = false;
    assert_eq!(cluster.await_primary(A), 0);
    assert_eq!(cluster.view(A), View(0));
}

#[test]
fn a_new_replica_is_silent_until_its_journal_knows_of_it() {
    let mut cluster = Cluster::stopped(3, Persisted, limits());
    cluster[A].ailments.saves_stall = true;
    [A, B, C].into_iter().for_each(|id| cluster.start(id));
    cluster.run(10);
    assert_eq!(cluster.sent(|m| m.from == A), 0);

    // So it may be created a second time, and trusted.
    cluster.restart(A);
    cluster[A].ailments.saves_stall = false;
    cluster.await_primary(A);
    assert_eq!(cluster.view(A), View(0));
}

#[test]
fn an_empty_replica_on_a_wiped_node_is_not_taken_for_a_new_one() {
    let mut cluster = Cluster::stopped(3, Persisted, limits());
    [A, B].into_iter().for_each(|id| cluster.start(id));
    cluster.append("a");
    cluster.kill(B);
    cluster.wipe(A);
    [A, C].into_iter().for_each(|id| cluster.start(id));

    cluster.expect_no_primary();
    assert_eq!(cluster[A].replica().suspicion(), Some(Suspicion::Wiped));
    cluster.start(B);
    assert_eq!(cluster.append("b"), Offset(1));
}

#[test]
fn a_group_has_one_to_five_different_nodes_and_quorums_that_meet() {
    let group = |ids: &[u32]| Configuration::new(1, ids.iter().copied().map(NodeId).collect());
    assert_eq!([group(&[]), group(&[1, 2, 1]), group(&[1, 2, 3, 4, 5, 6])], [None, None, None]);

    let sizes = [1, 2, 3, 4, 5].map(|size| {
        let group = group(&[9, 7, 5, 3, 1][..size]).expect("a valid group");
        let quorums = stamplog_vsr::Quorums::new(&group, Default::default());
        (group.quorum(), (1..=size).find(|count| quorums.is_witnessed((1 << count) - 1)).unwrap())
    });
    assert_eq!(sizes, [(1, 1), (2, 1), (2, 2), (3, 2), (3, 3)]);
}
