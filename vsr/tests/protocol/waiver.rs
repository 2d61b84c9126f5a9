//! Going on without a quorum, by an operator's decision.

use stamplog_vsr::Durability::{Persisted, Replicated};
use stamplog_vsr::Ending::Clean;
use stamplog_vsr::{Obstacle, Offset, Role, Suspicion};

use crate::harness::{A, B, C, Cluster, D, E, Kind};

/// Far above any offset that the lost replicas can have reached.
const FAR: Offset = Offset(1 << 40);

/// C, with "a" committed, is all that is left of three.
fn lone_survivor() -> Cluster {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.append("a");
    cluster.converge();
    cluster.isolate(C);
    cluster.append("lost");
    cluster.give_up(&[A, B]);
    cluster.reconnect(C);
    cluster.expect_no_primary();
    cluster.overrule(&[C], false);
    cluster.await_primary(C);
    cluster
}

/// As that, with A back and trusted, but one write behind a disk that stalls.
fn replacement_just_behind() -> Cluster {
    let mut cluster = lone_survivor();
    cluster.network.lose(|m| m.acknowledges());
    cluster.start(A);
    cluster.run_until(|c| c[A].replica().suspicion().is_none());
    cluster.settle();
    cluster[A].ailments.syncs_stall = true;
    cluster.append("b");
    cluster.network.release();
    cluster
}

#[test]
fn a_lone_survivor_goes_on_after_a_gap_and_syncs_all_that_it_acknowledges() {
    let mut cluster = lone_survivor();
    let offset = cluster.append("b");
    assert!(offset > FAR);
    cluster.cut_power(C);
    cluster.start(C);
    cluster.append("c");
    cluster.expect_records(&["a", "b", "c"]);
}

#[test]
fn the_waiver_ends_once_a_replacement_has_the_log_and_then_one_replica_is_too_few() {
    let mut cluster = lone_survivor();
    cluster.append("b");
    cluster.start(A);
    cluster
        .run_until(|c| !c[A].replica().waiver().is_open() && c[A].replica().suspicion().is_none());
    cluster.append("c");
    cluster.kill(A);
    cluster.settle();
    cluster.expect_no_primary();

    cluster.start(A);
    cluster.start(B);
    cluster.converge();
    cluster.kill(C);
    cluster.append("d");
    cluster.expect_records(&["a", "b", "c", "d"]);
}

#[test]
fn the_waiver_ends_under_writes_that_a_replacement_is_always_behind() {
    let mut cluster = replacement_just_behind();
    for _ in 0..5 {
        cluster.propose(C, "x");
        // Each of its syncs began before the latest write.
        cluster[A].ailments.syncs_stall = false;
        let synced = cluster[A].disk.synced;
        cluster.run_at_most(1, |c| c[A].disk.synced > synced);
        cluster[A].ailments.syncs_stall = true;
    }
    assert!(!cluster[C].replica().waiver().is_open());
}

#[test]
fn a_replacement_whose_disk_hangs_delays_commits_only_for_a_moment() {
    let mut cluster = replacement_just_behind();
    cluster.run(cluster.limits.heartbeat_ticks);
    let began = cluster.now();
    cluster.append("c");
    assert!((1..=cluster.limits.handover_ticks).contains(&(cluster.now() - began)));
    assert!(cluster[C].replica().waiver().is_open());
}

#[test]
fn replacements_do_not_go_on_without_the_voter() {
    let mut cluster = lone_survivor();
    cluster.network.lose(|m| m.acknowledges());
    cluster.start(A);
    cluster.start(B);
    cluster.run_until(|c| [A, B].iter().all(|&id| c[id].replica().suspicion().is_none()));
    cluster.isolate(C);
    cluster.append("only on C");
    cluster.kill(C);
    cluster.expect_no_primary();
}

#[test]
fn uncommitted_records_are_kept_or_dropped_as_the_operator_says() {
    for keep in [true, false] {
        let mut cluster = Cluster::new(3, Persisted);
        cluster.append("a");
        cluster.append("in doubt");
        cluster.give_up(&[A, B]);
        assert!(cluster[C].replica().has_uncommitted_records());
        cluster.overrule(&[C], keep);
        // The decision outlives a crash that comes before the cut.
        cluster.input(C, stamplog_vsr::Input::Flush);
        cluster.kill_after_saves(C, cluster[C].disk.pending_saves());
        cluster.start(C);

        assert!(cluster.append("b") >= FAR);
        cluster.expect_records(if keep { &["a", "in doubt", "b"] } else { &["a", "b"] });
    }
}

#[test]
fn two_survivors_of_five_take_the_better_log_and_need_each_other() {
    let mut cluster = Cluster::new(5, Replicated);
    cluster.isolate(D);
    cluster.append("a");
    cluster.converge_on(E);
    cluster.give_up(&[A, B, C]);
    cluster.reconnect(D);
    cluster.overrule(&[D, E], false);
    cluster.append("b");
    cluster.expect_records(&["a", "b"]);

    cluster.kill(D);
    cluster.settle();
    cluster.expect_no_primary();
    [D, A, B, C].into_iter().for_each(|id| cluster.start(id));
    cluster.expect_records(&["a", "b"]);
    cluster.run_until(|c| c.ids().all(|id| !c[id].replica().waiver().is_open()));
}

#[test]
fn a_group_in_doubt_goes_on_once_the_operator_has_decided() {
    let mut cluster = Cluster::new(3, Persisted);
    cluster.network.lose(|m| m.from == A && m.kind() == Kind::Entries && m.message.view.0 == 0);
    cluster.propose(A, "never committed");
    cluster.isolate(A);
    cluster.await_primary(B);
    cluster.append("read by someone");
    for id in [B, C] {
        cluster.wipe(id);
        cluster.start(id);
    }
    cluster.reconnect(A);
    cluster.expect_no_primary();
    assert_eq!(cluster.role(A), Role::Unavailable(Obstacle::InDoubt));

    cluster.overrule(&[A, B, C], false);
    assert!(cluster.append("next") >= FAR);
    cluster.expect_records(&["next"]);
}

#[test]
fn a_voter_that_loses_its_log_does_not_lead_until_the_operator_decides_again() {
    for wiped in [true, false] {
        let mut cluster = lone_survivor();
        cluster.append("b");
        cluster.network.lose(|m| m.kind() == Kind::Recovery && m.message.view.0 < 2 << 20);
        cluster.start(A);
        cluster.converge_on(A);
        cluster.rest();
        if wiped {
            cluster.wipe(C)
        } else {
            cluster.damage(C, 1, Clean)
        }
        cluster.start(C);
        cluster.expect_no_primary();
        assert_eq!(cluster[A].replica().suspicion(), Some(Suspicion::Wiped));

        cluster.overrule(&[A, C], false);
        cluster.append("c");
        cluster.expect_records(&["a", "b", "c"]);
    }
}

#[test]
fn survivors_that_know_nothing_of_each_other_go_on_at_different_offsets() {
    let offsets = [A, B, C].map(|survivor| {
        let mut cluster = Cluster::new(3, Persisted);
        let lost: Vec<_> = cluster.ids().filter(|&id| id != survivor).collect();
        cluster.give_up(&lost);
        cluster.overrule(&[survivor], false);
        cluster.append("a").0
    });
    assert!(offsets.windows(2).all(|pair| pair[0] >= pair[1] + (1 << 35)), "{offsets:?}");
}

#[test]
fn a_lone_survivors_rotten_tail_that_passes_for_a_torn_one_costs_no_offset_twice() {
    let mut cluster = lone_survivor();
    cluster.append("b");
    let lost = cluster.append("rots before its mark is saved");
    cluster.cut_power(C);
    cluster.damage(C, 3, stamplog_vsr::Ending::Broken);
    assert_eq!(cluster.stored_suspicion(C), Some(Suspicion::Tail));
    cluster.start(C);
    assert!(cluster.append("next") > lost);
}
