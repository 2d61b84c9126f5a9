//! Logs that no longer begin at op 1.

use stamplog_vsr::Durability::{Persisted, Replicated};
use stamplog_vsr::{
    Durability, Input, Limits, OpNumber, Position, Role, View, ViewTable, Waiver, is_worth_cutting,
};

use crate::harness::{A, B, C, Cluster, Kind, limits};

/// C has only "a", and has just heard that A and B have trimmed "a", "b" and "c".
fn with_c_left_behind(durability: Durability) -> Cluster {
    let mut cluster = Cluster::new(3, durability);
    cluster.append("a");
    cluster.rest();
    cluster.isolate(C);
    cluster.append("b");
    cluster.append("c");
    cluster.rest();
    cluster.trim(A);
    cluster.trim(B);
    cluster.reconnect(C);
    cluster.run_until(|cluster| cluster[C].replica().needs_base() == Some(A));
    cluster.settle();
    cluster
}

#[test]
fn a_backup_that_is_left_behind_installs_any_peers_base_and_counts_again() {
    for durability in [Replicated, Persisted] {
        let mut cluster = with_c_left_behind(durability);
        cluster.append("d");
        assert_eq!(cluster.stored(C), ["a"]);

        assert!(cluster.install(C, B));
        assert_eq!(cluster[C].replica().needs_base(), None);
        cluster.kill(B);
        cluster.append("e");
        cluster.restart(C);
        cluster.expect_records(&["a", "b", "c", "d", "e"]);
    }
}

#[test]
fn a_wiped_replica_is_trusted_again_once_it_has_synced_a_base() {
    let mut cluster = with_c_left_behind(Replicated);
    cluster.wipe(C);
    cluster.start(C);
    cluster.run_until(|cluster| cluster[C].replica().needs_base().is_some());
    cluster.rest();
    cluster[C].ailments.syncs_stall = true;
    assert!(cluster.install(C, A));
    cluster.run(3);
    assert!(cluster[C].replica().suspicion().is_some());

    cluster[C].ailments.syncs_stall = false;
    cluster.expect_records(&["a", "b", "c"]);
}

#[test]
fn a_base_from_another_history_or_beyond_the_commit_is_refused() {
    let cluster = with_c_left_behind(Persisted);
    let ((position, views), backup) = (cluster.base(A), cluster[C].replica());
    assert!(backup.accepts_base(position, &views));

    let mut forked = views.clone();
    forked.push(position.op, View(7));
    assert!(!backup.accepts_base(position, &forked));
    assert!(!backup.accepts_base(position, &ViewTable::default()));
    let beyond = Position { op: position.op.next(), ..position };
    assert!(!backup.accepts_base(beyond, &views));
    assert!(!backup.accepts_base(backup.head(), &views), "it has those entries");
}

#[test]
fn a_base_waits_while_its_backup_changes_views() {
    let mut cluster = with_c_left_behind(Persisted);
    cluster.network.hold(|m| m.is(Kind::StartView, B, C));
    cluster.kill(A);
    cluster.run_until(|cluster| cluster.view(C) > View(0));
    cluster.settle();
    assert!(!cluster.install(C, B));

    cluster.network.release();
    cluster.run_until(|cluster| cluster[C].replica().needs_base() == Some(B));
    assert!(cluster.install(C, B));
    cluster.append("d");
    cluster.expect_records(&["a", "b", "c", "d"]);
}

#[test]
fn a_power_cut_before_its_sync_takes_a_base_that_nobody_has_counted_on() {
    let mut cluster = with_c_left_behind(Persisted);
    cluster[C].ailments.syncs_stall = true;
    assert!(cluster.install(C, A));
    cluster.propose(A, "d");
    cluster.run(3);
    assert_eq!(cluster[A].replica().backups_behind(OpNumber(3)), [C]);
    assert_eq!(cluster.stored(C), ["a", "b", "c"], "nothing is appended to it yet");

    cluster.cut_power(C);
    cluster[C].ailments.syncs_stall = false;
    cluster.start(C);
    assert_eq!((cluster.stored(C), cluster[C].replica().suspicion()), (vec!["a"], None));
    cluster.run_until(|cluster| cluster[C].replica().needs_base().is_some());
    assert!(cluster.install(C, A));
    cluster.expect_records(&["a", "b", "c", "d"]);
}

#[test]
fn a_read_that_a_trim_overtakes_does_not_make_the_primary_withdraw() {
    let mut cluster = Cluster::new(3, Persisted);
    cluster.isolate(C);
    cluster.append("a");
    cluster[A].ailments.loads_fail = true;
    cluster.reconnect(C);
    cluster.run(cluster.limits.heartbeat_ticks + 1);
    // A second failure counts against a primary whose entries have not committed since the first.
    cluster[B].ailments.syncs_stall = true;
    cluster.propose(A, "b");
    cluster.input(A, Input::Mended);
    cluster.settle();
    cluster[A].ailments.loads_stall = true;
    cluster.run(cluster.limits.silence_ticks + 1);

    cluster.trim(A);
    (cluster[A].ailments.loads_fail, cluster[A].ailments.loads_stall) = (false, false);
    cluster.settle();
    assert_eq!(cluster.role(A), Role::Primary);
}

#[test]
fn an_append_does_not_put_off_a_sync_that_a_base_waits_for() {
    let mut cluster = Cluster::with_limits(3, Replicated, Limits { sync_ticks: 500, ..limits() });
    cluster.append("a");
    cluster.input(A, Input::Hasten);
    cluster.propose(A, "b");
    assert_eq!(cluster[A].replica().synced().op, OpNumber(2));
}

#[test]
fn a_hole_that_the_others_have_trimmed_is_worth_a_cut_even_without_a_primary() {
    let mut cluster = with_c_left_behind(Replicated);
    cluster.kill(C);
    cluster.append("d");
    for id in [A, B] {
        cluster.cut_power(id);
        cluster.start(id);
    }
    cluster.expect_no_primary();
    let worth = |cluster: &Cluster| {
        let lacks = [A, B].map(|id| (id, cluster[id].replica().lack()));
        is_worth_cutting(&cluster.configuration, Waiver::default(), &lacks)
    };
    assert!(worth(&cluster));

    cluster.wipe(B);
    cluster.start(B);
    assert!(!worth(&cluster), "C may have the last copy of what B had synced");
}
