//! Bringing a backup's log into line with the primary's.

use stamplog_vsr::Durability::{Persisted, Replicated};
use stamplog_vsr::{Body, Ending, Limits, Notice, OpNumber, Role, View};

use crate::harness::{A, B, C, Cluster, Kind, limits};

/// B leads with "a" and "b". A is cut off, and has "stale" in the place of "b".
fn with_a_stale_tail_on_a() -> Cluster {
    let mut cluster = Cluster::new(3, Persisted);
    cluster.append("a");
    cluster.network.lose(|m| m.kind() == Kind::Entries);
    cluster.propose(A, "stale");
    cluster.rest();
    cluster.isolate(A);
    cluster.network.clear_rules();
    cluster.await_primary(B);
    cluster.append("b");
    cluster
}

#[test]
fn a_long_way_is_made_up_in_bounded_chunks() {
    let limits = Limits { window_bytes: 1_300, transfer_bytes: 325, ..limits() };
    let mut cluster = Cluster::with_limits(3, Replicated, limits);
    cluster.isolate(C);
    for _ in 0..300 {
        cluster.append("x");
    }

    cluster.network.hold(|m| m.is(Kind::Entries, A, C));
    cluster.network.lose(|m| m.is(Kind::Heartbeat, A, C));
    cluster.reconnect(C);
    cluster.run(10);
    assert_eq!(cluster.network.held.len(), 4, "a window holds four chunks");
    assert_eq!(cluster[A].replica().backups_behind(OpNumber(300)), [C]);

    cluster.network.release();
    cluster.expect_records(&["x"; 300]);
    let chunks = cluster
        .sent(|m| matches!(&m.message.body, Body::Prepare(p) if m.to == C && p.entries.len() == 5));
    assert_eq!((chunks, cluster.sent(|m| m.is(Kind::Entries, A, C))), (60, 60));
    assert_eq!(cluster[A].replica().backups_behind(OpNumber(300)), []);
}

#[test]
fn a_stale_tail_is_replaced_and_the_rest_is_not_sent_again() {
    let mut cluster = with_a_stale_tail_on_a();
    cluster.reconnect(A);
    cluster.expect_records(&["a", "b"]);

    let from_the_start = cluster.sent(
        |m| matches!(&m.message.body, Body::Prepare(p) if (m.from, m.to, p.after.0) == (B, A, 0)),
    );
    assert_eq!(from_the_start, 0);
}

#[test]
fn nothing_is_appended_or_acknowledged_until_a_cut_is_synced() {
    let mut cluster = with_a_stale_tail_on_a();
    cluster[A].ailments.syncs_stall = true;
    cluster.reconnect(A);
    cluster.run(30);
    assert_eq!(cluster.stored(A), ["a"]);
    assert_eq!(cluster.sent(|m| m.is(Kind::PrepareOk, A, B)), 0);

    cluster[A].ailments.syncs_stall = false;
    cluster.expect_records(&["a", "b"]);
}

#[test]
fn a_power_cut_during_a_cut_does_not_look_like_damage() {
    for comes_back in [0, 1] {
        let mut cluster = with_a_stale_tail_on_a();
        cluster.reconnect(A);
        cluster.run_until(|c| c.stored(A) == ["a"]);
        cluster.cut_power_keeping(A, comes_back, Ending::Clean);
        cluster.start(A);

        assert_eq!(cluster[A].replica().suspicion(), None);
        cluster.expect_records(&["a", "b"]);
    }
}

#[test]
fn a_view_change_during_a_transfer_loses_nothing() {
    let mut cluster = Cluster::new(3, Persisted);
    cluster.isolate(C);
    cluster.append("a"); // On A and B, and only A knows that it is committed.

    // A learns of B's view, which ends before B sends it anything but the summary.
    cluster.network.lose(|m| matches!(m.kind(), Kind::Entries | Kind::Heartbeat));
    cluster.restart(A);
    cluster.run_until(|c| c.role(A) == Role::Backup(B));
    cluster.settle();
    cluster.kill(B);
    cluster.network.clear_rules();
    cluster.reconnect(C);

    cluster.expect_records(&["a"]);
}

#[test]
fn a_backup_counts_only_once_it_has_synced_the_starting_log() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.isolate(C);
    cluster.append("a");
    cluster.kill(A);
    cluster[C].ailments.syncs_stall = true;
    cluster.reconnect(C);
    cluster.run(30);
    assert_eq!(cluster.stored(C), ["a"]);
    assert_eq!(cluster[C].disk.state.map(|state| state.log_view), Some(View(0)));
    assert_eq!(cluster.primary(), None);

    cluster[C].ailments.syncs_stall = false;
    assert_eq!(cluster.await_primary(B), 0);
}

#[test]
fn a_late_start_view_cuts_nothing() {
    let mut cluster = Cluster::new(3, Persisted);
    cluster.append("a");
    cluster.kill(A);
    cluster.await_primary(B);
    cluster.append("b");
    let late: Vec<_> =
        cluster.network.sent.iter().filter(|m| m.kind() == Kind::StartView).cloned().collect();

    // Once to a backup in the view, and once to one that has forgotten being in it.
    for _ in 0..2 {
        late.iter().for_each(|envelope| cluster.deliver(envelope.clone()));
        cluster.network.lose(|m| m.kind() == Kind::Entries);
        cluster.settle();
        assert_eq!(cluster.stored(C), ["a", "b"]);
        cluster.restart(C);
    }
}

#[test]
fn entries_from_an_earlier_view_are_ignored() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.network.hold(|m| m.kind() == Kind::Entries);
    cluster.propose(A, "late");
    cluster.kill(A);
    cluster.await_primary(B);

    cluster.network.release();
    cluster.append("b");
    cluster.expect_records(&["b"]);
}

#[test]
fn a_backup_with_a_full_disk_is_not_flooded_and_catches_up_later() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster[C].ailments.appends_fail = true;
    cluster.append("a");
    cluster.run(10 * cluster.limits.heartbeat_ticks);
    assert!(cluster.sent(|m| m.is(Kind::Entries, A, C)) <= 11);

    cluster[C].ailments.appends_fail = false;
    cluster.expect_records(&["a"]);
}

#[test]
fn a_primary_that_cannot_read_for_one_backup_goes_on_with_the_other() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.isolate(C);
    cluster.append("a");
    cluster[A].ailments.loads_fail = true;
    cluster.reconnect(C);
    cluster.run(200);
    assert!(cluster.stored(C).is_empty());

    cluster[A].ailments.loads_fail = false;
    cluster.expect_records(&["a"]);
    assert_eq!(cluster.view(A), View(0));
}

#[test]
fn a_primary_that_still_cannot_read_for_a_backup_hands_over_to_one_that_can() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.isolate(C);
    cluster.append("a");
    cluster[A].ailments.loads_fail = true;
    cluster.reconnect(C);

    cluster.await_primary(B);
    cluster.expect_records(&["a"]);
    assert!(!cluster[A].notices.iter().any(|it| matches!(it, Notice::SteppedDown(_))));
}

#[test]
fn a_primary_that_cannot_read_what_its_quorum_lacks_makes_way() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.append("a");
    cluster[A].ailments.loads_fail = true;
    cluster.network.lose(|m| m.kind() == Kind::Entries);
    cluster.propose(A, "unreadable"); // A has the best log, and would win every election.
    cluster.network.clear_rules();

    cluster.await_primary(B);
    cluster.append("b");
    cluster.expect_records(&["a", "b"]);
    assert!(cluster[A].notices.contains(&Notice::SteppedDown("it cannot read its log")));
}

#[test]
fn a_primary_whose_reads_hang_makes_way_only_when_commits_wait_for_them() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.isolate(C);
    cluster.append("a");
    cluster[A].ailments.loads_stall = true;
    cluster.reconnect(C);
    cluster.run(500);
    cluster.append("b");
    assert_eq!(cluster.view(A), View(0));

    cluster.separate(A, B); // C still hears A, so it would never join B in a view change.
    cluster.propose(A, "stuck");
    cluster.await_primary(B);
    cluster.append("c");
    assert_eq!(cluster.records(B), ["a", "b", "c"]);
}

#[test]
fn a_primary_that_could_not_read_tries_again_if_nobody_else_can_lead() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.isolate(C);
    cluster.append("a");
    cluster[A].ailments.loads_fail = true;
    cluster.reconnect(C);
    cluster.settle();
    cluster.kill(B);
    cluster.propose(A, "b");
    cluster.run_until(|c| c[A].notices.contains(&Notice::SteppedDown("it cannot read its log")));

    cluster[A].ailments.loads_fail = false;
    cluster.expect_records(&["a", "b"]);
}
