//! Going on when too few replicas are trusted, and saying what may be lost.

use stamplog_vsr::Durability::{Persisted, Replicated};
use stamplog_vsr::Ending::{Broken, Clean, Short};
use stamplog_vsr::{NodeId, Obstacle, Offset, Role, Suspicion, View};

use crate::harness::{A, B, C, Cluster, Kind};

fn cut_power_and_start(cluster: &mut Cluster, nodes: &[NodeId]) {
    nodes.iter().for_each(|&id| cluster.cut_power(id));
    nodes.iter().for_each(|&id| cluster.start(id));
}

fn wipe_and_start(cluster: &mut Cluster, nodes: &[NodeId]) {
    nodes.iter().for_each(|&id| cluster.wipe(id));
    nodes.iter().for_each(|&id| cluster.start(id));
}

#[test]
fn a_power_cut_everywhere_leaves_a_persisted_log_whole() {
    for ending in [Clean, Broken] {
        let mut cluster = Cluster::new(3, Persisted);
        cluster.append("a");
        cluster.ids().for_each(|id| cluster.cut_power_keeping(id, 0, ending));
        cluster.ids().for_each(|id| cluster.start(id));

        assert_eq!(cluster.append("b"), Offset(1));
        cluster.expect_records(&["a", "b"]);
        assert_eq!(cluster.checker.reported, []);
    }
}

/// B starts with the same log and the same suspicion whether or not the entry was acknowledged.
#[test]
fn a_torn_tail_beside_a_wiped_replica_is_reported_as_it_may_be_a_rotten_one() {
    for (has_rotted, ending) in [(true, Broken), (false, Broken), (true, Short), (false, Short)] {
        let mut cluster = Cluster::new(3, Persisted);
        cluster.append("a");
        cluster.isolate(C);
        let lost = has_rotted.then(|| cluster.append("rots before its mark is saved"));
        cluster.cut_power(B);
        cluster.damage(B, 1, ending);
        assert_eq!(
            (cluster.stored(B), cluster.stored_suspicion(B)),
            (vec!["a"], Some(Suspicion::Tail))
        );
        wipe_and_start(&mut cluster, &[A]);
        cluster.start(B);
        cluster.reconnect(C);

        let next = cluster.append("next");
        assert!(Some(next) > lost, "{next} has named another record");
        cluster.expect_records(&["a", "next"]);
        assert_eq!(cluster.checker.reported, std::slice::from_ref(&(Offset(1)..next)));
    }
}

#[test]
fn after_a_power_cut_everywhere_a_replicated_log_skips_and_reports_what_it_lost() {
    for size in 1..=5 {
        let mut cluster = Cluster::new(size, Replicated);
        cluster.append("synced");
        cluster.rest();
        let lost = cluster.append("lost");
        let all: Vec<_> = cluster.ids().collect();
        cut_power_and_start(&mut cluster, &all);

        let next = cluster.append("next");
        cluster.expect_records(&["synced", "next"]);
        assert_eq!(cluster.checker.reported, std::slice::from_ref(&(lost..next)));
        assert_eq!(next, Offset(1 + cluster.limits.ceiling_step));
    }
}

#[test]
fn suspects_wait_for_every_replica_and_take_the_best_log() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.append("a");
    cluster.cut_power_keeping(C, 1, Clean);
    cut_power_and_start(&mut cluster, &[A, B]);
    cluster.expect_no_primary();
    assert_eq!(cluster.role(A), Role::Unavailable(Obstacle::TooFewTrusted));

    cluster.start(C);
    cluster.await_primary(C);
    cluster.expect_records(&["a"]);
}

#[test]
fn one_suspect_of_two_is_no_loss() {
    let mut cluster = Cluster::new(2, Replicated);
    cluster.append("a");
    wipe_and_start(&mut cluster, &[A]);

    assert_eq!(cluster.append("b"), Offset(1));
    cluster.expect_records(&["a", "b"]);
}

#[test]
fn a_damaged_log_does_not_rank_by_a_view_whose_entries_it_has_lost() {
    let mut cluster = Cluster::new(3, Persisted);
    cluster.append("a");
    cluster.append("b");
    cluster.rest();
    cluster.kill(A);
    cluster.await_primary(B);
    cluster.rest();
    cluster.damage(B, 1, Clean);
    cluster.damage(C, 0, Broken);
    cluster.ids().for_each(|id| cluster.start(id));

    cluster.await_primary(A);
    cluster.expect_records(&["a", "b"]);
}

#[test]
fn a_tail_that_a_lost_view_may_have_replaced_is_neither_served_nor_cut() {
    let mut cluster = Cluster::new(3, Persisted);
    cluster.network.lose(|m| m.from == A && m.kind() == Kind::Entries);
    cluster.propose(A, "never committed");
    cluster.isolate(A);
    cluster.await_primary(B);
    assert_eq!(cluster.append("read by someone"), Offset(0));
    wipe_and_start(&mut cluster, &[B, C]);
    cluster.reconnect(A);

    cluster.expect_no_primary();
    assert_eq!(cluster.roles(), [Some(Role::Unavailable(Obstacle::InDoubt)); 3]);
    assert_eq!(cluster.stored(A), ["never committed"]);
}

#[test]
fn a_pardon_does_not_outlive_the_run_that_voted() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.append("a");
    cut_power_and_start(&mut cluster, &[A, B, C]);
    cluster.append("b");
    cluster.converge();
    assert_eq!(cluster.primary(), Some(B));

    cluster.network.lose(|m| m.kind() == Kind::RecoveryResponse);
    cut_power_and_start(&mut cluster, &[C]);
    cluster.run(100);
    assert_eq!(cluster[C].replica().suspicion(), Some(Suspicion::Tail));
}

#[test]
fn a_crash_before_the_gap_is_synced_does_not_bring_the_offsets_back() {
    let mut cluster = Cluster::new(3, Replicated);
    let lost = cluster.append("lost");
    cut_power_and_start(&mut cluster, &[A, B, C]);
    cluster.run_until(|c| !c.checker.reported.is_empty());
    cut_power_and_start(&mut cluster, &[A, B, C]);

    assert!(cluster.append("next") > lost);
    cluster.expect_records(&["next"]);
}

#[test]
fn a_candidate_that_cannot_write_the_gap_does_not_spin_through_views() {
    let mut cluster = Cluster::new(1, Replicated);
    cluster.append("lost");
    cluster[A].ailments.appends_fail = true;
    cut_power_and_start(&mut cluster, &[A]);
    cluster.expect_no_primary();
    assert!(cluster.view(A) < View(20));

    cluster[A].ailments.appends_fail = false;
    assert!(cluster.append("next") > Offset(0));
}

#[test]
fn offsets_are_not_reused_even_when_every_disk_is_wiped_again_and_again() {
    for size in [1, 3] {
        let mut cluster = Cluster::new(size, Persisted);
        let all: Vec<_> = cluster.ids().collect();
        let offsets = [(); 3].map(|()| {
            let offset = cluster.append("lost");
            wipe_and_start(&mut cluster, &all);
            offset
        });
        assert!(offsets[0] < offsets[1] && offsets[1] < offsets[2], "{offsets:?}");
    }
}

#[test]
fn repeated_elections_after_one_wipe_do_not_use_up_the_offsets_of_the_next() {
    let mut cluster = Cluster::new(1, Persisted);
    wipe_and_start(&mut cluster, &[A]);
    cluster[A].ailments.syncs_stall = true;
    for _ in 0..3 {
        cluster.settle(); // The gap raises the ceiling, and is then lost.
        cut_power_and_start(&mut cluster, &[A]);
    }
    cluster[A].ailments.syncs_stall = false;
    let lost = cluster.append("lost");

    wipe_and_start(&mut cluster, &[A]);
    assert!(cluster.append("next") > lost);
}

#[test]
fn a_gap_that_a_kill_left_uncommitted_does_not_put_the_group_in_doubt() {
    let mut cluster = Cluster::new(1, Persisted);
    let lost = cluster.append("lost");
    cluster[A].ailments.syncs_stall = true;
    wipe_and_start(&mut cluster, &[A]);
    cluster.run_until(|c| !c.checker.reported.is_empty());
    cluster.kill(A);
    cluster[A].ailments.syncs_stall = false;
    cluster.start(A);

    assert!(cluster.append("next") > lost);
}
