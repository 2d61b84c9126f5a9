//! Replication while the primary stays.

use stamplog_vsr::Durability::{Persisted, Replicated};
use stamplog_vsr::{Ending, Input, Limits, Offset, OpNumber, Suspicion, View};

use crate::harness::{A, B, C, Cluster, Kind, limits};

/// Room for four entries with one-letter records.
fn small_window() -> Limits {
    Limits { window_bytes: 4 * 65, ..limits() }
}

#[test]
fn groups_of_every_size_commit_in_order() {
    for size in 1..=5 {
        for durability in [Replicated, Persisted] {
            let mut cluster = Cluster::new(size, durability);
            let offsets = ["a", "b", "c"].map(|record| cluster.append(record));

            assert_eq!(offsets, [Offset(0), Offset(1), Offset(2)]);
            assert_eq!(cluster.now(), 0, "no commit waits for a tick");
            cluster.expect_records(&["a", "b", "c"]);
        }
    }
}

#[test]
fn a_batch_takes_one_op_and_an_offset_for_each_record() {
    let mut cluster = Cluster::new(3, Replicated);
    assert_eq!(cluster.request(A, 10, "ten"), (OpNumber(1), Offset(0)));
    assert_eq!(cluster.request(A, 0, "none"), (OpNumber(2), Offset(10)));
    assert_eq!(cluster.request(A, 1, "one"), (OpNumber(3), Offset(10)));

    cluster.converge();
    assert_eq!(cluster[C].replica().commit().end_offset, Offset(11));
}

#[test]
fn prepares_are_pipelined_and_one_acknowledgement_commits_them_all() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.network.hold(|m| m.kind() == Kind::PrepareOk);
    ["a", "b", "c"].iter().for_each(|record| cluster.propose(A, record));
    assert_eq!(cluster.stored(B), ["a", "b", "c"]);
    assert!(cluster.records(A).is_empty());

    let last = cluster.network.held.pop().expect("the backups have answered");
    cluster.deliver(last);
    cluster.settle();
    assert_eq!(cluster.records(A), ["a", "b", "c"]);
}

#[test]
fn a_full_window_stops_requests_until_something_commits() {
    let mut cluster = Cluster::with_limits(3, Replicated, small_window());
    cluster.network.hold(|m| m.kind() == Kind::PrepareOk);
    ["a", "b", "c", "d"].iter().for_each(|record| cluster.propose(A, record));
    assert!(!cluster[A].replica().accepts_requests());

    cluster.network.release();
    cluster.settle();
    assert!(cluster[A].replica().accepts_requests());
}

#[test]
fn an_entry_larger_than_the_window_is_committed() {
    let mut cluster = Cluster::with_limits(3, Replicated, small_window());
    let large = "x".repeat(1_000);
    cluster.append(&large);
    cluster.expect_records(&[&large]);
}

#[test]
fn a_stalled_backup_is_neither_waited_for_nor_sent_more_than_a_window() {
    let mut cluster = Cluster::with_limits(3, Persisted, small_window());
    cluster[C].ailments.paused = true;
    for _ in 0..50 {
        cluster.append("x");
    }
    assert_eq!(cluster.now(), 0);
    assert_eq!(cluster.sent(|m| m.is(Kind::Entries, A, C)), 4);

    cluster[C].ailments.paused = false;
    cluster.expect_records(&["x"; 50]);
}

#[test]
fn writes_that_arrive_during_a_sync_share_the_next() {
    let mut cluster = Cluster::new(3, Persisted);
    cluster.nodes.iter_mut().for_each(|node| node.ailments.syncs_stall = true);
    (0..20).for_each(|_| cluster.propose(A, "x"));
    cluster.nodes.iter_mut().for_each(|node| node.ailments.syncs_stall = false);

    cluster.expect_records(&["x"; 20]);
    assert_eq!([A, B, C].map(|id| cluster[id].syncs), [2, 2, 2]);
}

#[test]
fn a_persisted_record_waits_for_a_quorum_of_syncs_which_need_not_include_the_primary() {
    let mut cluster = Cluster::new(3, Persisted);
    cluster[A].ailments.syncs_stall = true;
    cluster[B].ailments.syncs_stall = true;
    cluster.propose(A, "a");
    cluster.run(30);
    assert!(cluster.records(A).is_empty());

    cluster[B].ailments.syncs_stall = false;
    cluster.settle();
    assert_eq!(cluster.records(A), ["a"]);
}

#[test]
fn a_replicated_record_is_acknowledged_unsynced_and_synced_in_time() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.append("a");
    assert_eq!([A, B, C].map(|id| cluster[id].syncs), [0, 0, 0]);

    let ticks = cluster.run_until(|c| c.nodes.iter().all(|node| node.disk.synced == 1));
    assert_eq!(ticks, cluster.limits.sync_ticks);
}

#[test]
fn much_unsynced_data_starts_a_sync_early() {
    let mut cluster = Cluster::with_limits(3, Replicated, Limits { sync_bytes: 500, ..limits() });
    cluster.append(&"x".repeat(500));
    assert_eq!([A, B, C].map(|id| cluster[id].disk.synced), [1, 1, 1]);
}

#[test]
fn a_lost_prepare_is_noticed_at_the_next() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.network.lose(|m| m.kind() == Kind::Entries);
    cluster.propose(A, "a");
    cluster.network.clear_rules();

    cluster.propose(A, "b");
    assert_eq!(cluster.records(A), ["a", "b"]);
}

#[test]
fn the_last_prepare_or_its_answer_is_repeated_after_a_heartbeat() {
    for kind in [Kind::Entries, Kind::PrepareOk] {
        let mut cluster = Cluster::new(3, Persisted);
        cluster.network.lose(move |m| m.kind() == kind);
        cluster.propose(A, "a");
        cluster.network.clear_rules();

        let ticks = cluster.run_until(|c| c.records(A) == ["a"]);
        assert_eq!(ticks, cluster.limits.heartbeat_ticks);
    }
}

#[test]
fn messages_that_come_again_in_reverse_change_nothing() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.append("a");
    cluster.append("b");
    for envelope in cluster.network.sent.clone().into_iter().rev() {
        cluster.deliver(envelope);
        cluster.settle();
    }

    cluster.append("c");
    cluster.expect_records(&["a", "b", "c"]);
    assert_eq!(cluster.view(A), View(0));
}

#[test]
fn backups_hear_of_a_commit_at_once_only_if_that_is_asked_for() {
    for announce in [false, true] {
        let mut cluster = Cluster::stopped(3, Persisted, limits());
        cluster.announce_commits = announce;
        [A, B, C].into_iter().for_each(|id| cluster.start(id));
        cluster.append("a");
        assert_eq!(cluster.records(B).len(), usize::from(announce));
    }
}

#[test]
fn an_idle_group_stays_in_its_view() {
    let mut cluster = Cluster::new(5, Replicated);
    cluster.run(500);
    assert_eq!(cluster.sent(|m| m.message.view > View(0) || m.kind() == Kind::PreVote), 0);
}

#[test]
fn a_closed_replica_has_synced_everything() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.append("a");
    cluster.input(A, Input::Close);
    assert!(!cluster[A].replica().is_closed());

    assert_eq!(cluster.run_until(|c| c[A].replica().is_closed()), 0);
    cluster.cut_power(A);
    cluster.start(A);
    assert_eq!(cluster.records(A), ["a"]);
    assert_eq!(cluster[A].replica().suspicion(), None);
}

#[test]
fn a_long_sync_interval_does_not_delay_the_mark_of_a_persisted_log() {
    let limits = Limits { sync_ticks: 100_000, ..limits() };
    let mut cluster = Cluster::with_limits(3, Persisted, limits);
    cluster.append("a");
    cluster.append("b");
    cluster.run(limits.mark_ticks + 1);
    cluster.cut_power(B);
    cluster.damage(B, 1, Ending::Clean);
    assert_eq!(cluster.stored_suspicion(B), Some(Suspicion::Damaged));
}
