//! When a primary may answer a client.

use stamplog_vsr::Durability::{Persisted, Replicated};
use stamplog_vsr::{Input, Notice, Obstacle, Offset, OpNumber, Role, Ticket, View};

use crate::harness::{A, B, C, Cluster, D, E, Kind, limits};

#[test]
fn a_restarted_primary_never_resumes_its_view() {
    for size in [1, 3] {
        let mut cluster = Cluster::new(size, Persisted);
        cluster.append("a");
        cluster.restart(A);
        assert!(!cluster[A].replica().accepts_requests());

        cluster.append("b");
        cluster.expect_records(&["a", "b"]);
        assert!(cluster[A].disk.log[1].view > View(0));
    }
}

#[test]
fn an_entry_that_its_primary_sent_and_then_lost_keeps_its_place() {
    let mut cluster = Cluster::new(3, Persisted);
    cluster[A].ailments.syncs_stall = true;
    cluster.append("a");
    cluster.cut_power(A);
    cluster[A].ailments.syncs_stall = false;
    cluster.start(A);

    assert_eq!(cluster.append("b"), Offset(1));
    cluster.expect_records(&["a", "b"]);
}

#[test]
fn a_new_primary_serves_nothing_until_its_starting_log_is_committed() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.append("a");
    cluster.network.hold(|m| m.kind() == Kind::PrepareOk);
    cluster.kill(A);
    cluster.settle();
    let ticket = cluster.confirm(B);
    cluster.run(10);
    assert_eq!(cluster.role(B), Role::Unavailable(Obstacle::CatchingUp));
    assert!(!cluster[B].replica().accepts_requests());
    assert!(cluster[B].confirmed < ticket);

    cluster.network.release();
    cluster.run_until(|c| c[B].confirmed == ticket);
    assert_eq!(cluster.records(B), ["a"]);
}

#[test]
fn a_confirmation_takes_a_round_begun_after_it_was_asked_for() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.network.hold(|m| m.kind() == Kind::PrepareOk);
    let first = cluster.confirm(A);
    cluster.settle();
    let early_answers = std::mem::take(&mut cluster.network.held);
    let second = cluster.confirm(A);
    cluster.settle();

    early_answers.into_iter().for_each(|answer| cluster.deliver(answer));
    cluster.settle();
    assert_eq!(cluster[A].confirmed, first);
    cluster.network.release();
    cluster.settle();
    assert_eq!(cluster[A].confirmed, second);
}

#[test]
fn confirmations_that_are_asked_for_together_share_a_round() {
    let mut cluster = Cluster::new(3, Replicated);
    let before = cluster.sent(|m| m.from == A);
    let tickets = [(); 10].map(|()| cluster.confirm(A));
    cluster.settle();

    assert_eq!(cluster[A].confirmed, tickets[9]);
    assert_eq!(cluster.sent(|m| m.from == A) - before, 2);
}

#[test]
fn a_deposed_primary_that_does_not_know_it_confirms_and_commits_nothing() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster[A].ailments.paused = true;
    cluster.network.lose(|m| m.to == A);
    cluster.await_primary(B);
    cluster.append("b");

    cluster[A].ailments.paused = false;
    assert_eq!(cluster.role(A), Role::Primary);
    cluster.confirm(A);
    cluster.propose(A, "a");
    cluster.run(10);
    assert_eq!((cluster[A].confirmed, cluster.records(A)), (Ticket(0), vec![]));

    cluster.network.clear_rules();
    cluster.expect_records(&["b"]);
}

#[test]
fn a_suspect_confirms_no_primary() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.network.lose(|m| m.from == B);
    cluster.wipe(C);
    cluster.start(C);
    cluster.run(10);
    assert_eq!(cluster.role(C), Role::Backup(A));

    cluster.confirm(A);
    cluster.run(10);
    assert_eq!(cluster[A].confirmed, Ticket(0));
}

#[test]
fn a_primary_whose_write_fails_steps_down_and_the_outcome_is_unknown() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster[A].ailments.appends_fail = true;
    cluster.request(A, 1, "sent, but not written");
    assert_eq!(cluster[A].notices, [Notice::SteppedDown("it cannot write its log")]);

    assert_eq!(cluster.await_successor(A), 0);
    cluster[A].ailments.appends_fail = false;
    cluster.expect_records(&["sent, but not written"]);
}

#[test]
fn a_lone_replica_takes_writes_again_once_its_disk_has_room() {
    let mut cluster = Cluster::new(1, Persisted);
    cluster.append("a");
    cluster[A].ailments.appends_fail = true;
    cluster.propose(A, "refused");
    assert_eq!((cluster.role(A), cluster.records(A)), (Role::Primary, vec!["a"]));

    cluster[A].ailments.appends_fail = false;
    assert_eq!(cluster.append("b"), Offset(1));
}

#[test]
fn full_backups_are_in_the_way_only_when_the_rest_make_no_quorum() {
    let mut cluster = Cluster::new(3, Replicated);
    let in_the_way = |cluster: &mut Cluster| {
        cluster.settle();
        cluster[A].replica().full_backups_in_the_way()
    };
    cluster.input(B, Input::Full(true));
    assert_eq!(in_the_way(&mut cluster), []);
    cluster.input(C, Input::Full(true));
    assert_eq!(in_the_way(&mut cluster), [B, C]);
    cluster.input(C, Input::Full(false));
    assert_eq!(in_the_way(&mut cluster), []);
    cluster.kill(C);
    assert_eq!(in_the_way(&mut cluster), [B]);
}

/// A leads, and reaches only B and C, whose disk is full.
fn with_a_full_backup_in_the_way() -> Cluster {
    let mut cluster = Cluster::new(5, Replicated);
    cluster.append("a");
    cluster.input(C, Input::Full(true));
    cluster.input(C, Input::Willing(false));
    cluster.separate(A, D);
    cluster.separate(A, E);
    cluster.settle();
    assert_eq!(cluster[A].replica().full_backups_in_the_way(), [C]);
    cluster
}

#[test]
fn a_primary_whose_quorum_needs_a_full_backup_makes_way_for_one_with_room() {
    let mut cluster = with_a_full_backup_in_the_way();
    cluster.await_successor(A);
    let primary = cluster.primary().unwrap();
    assert_eq!(cluster[primary].replica().full_backups_in_the_way(), []);
}

#[test]
fn entries_that_commit_from_the_reserve_do_not_keep_a_primary_that_refuses_records() {
    let mut cluster = with_a_full_backup_in_the_way();
    let leads = |cluster: &Cluster| cluster.role(A) == Role::Primary;
    for _ in 0..5 * limits().silence_ticks {
        if leads(&cluster) {
            cluster.barrier(A, 0);
        }
        cluster.run(1);
    }
    assert!(cluster[A].replica().commit().op > OpNumber(10), "the entries did commit");
    let primary = cluster.primary().unwrap();
    assert_eq!(cluster[primary].replica().full_backups_in_the_way(), []);
    assert_ne!(primary, A);
}

#[test]
fn a_primary_that_has_stepped_down_vouches_for_no_backup() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.append("a");
    cluster.converge();
    assert_eq!(cluster[A].replica().backups_behind(OpNumber(1)), []);

    cluster.isolate(A);
    cluster.run_until(|cluster| cluster.role(A) != Role::Primary);
    assert_eq!(cluster[A].replica().backups_behind(OpNumber(1)), [B, C]);
}
