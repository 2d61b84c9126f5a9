//! Who leads the next view, and with which log.

use stamplog_vsr::Durability::{Persisted, Replicated};
use stamplog_vsr::{Input, Offset, View};

use crate::harness::{A, B, C, Cluster, D, E, Kind};

#[test]
fn a_dead_candidate_is_skipped() {
    let mut cluster = Cluster::new(5, Replicated);
    cluster.append("a");
    cluster.kill(A);
    cluster.kill(B);

    assert_eq!(cluster.await_primary(C), 0);
    assert_eq!(cluster.sent(|m| m.message.view == View(1)), 0);
}

#[test]
fn an_acknowledged_record_survives_a_lagging_successor() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.isolate(B);
    for _ in 0..100 {
        cluster.append("x");
    }
    cluster.kill(A);
    cluster.reconnect(B);

    assert_eq!(cluster.await_primary(C), 0);
    assert_eq!(cluster.sent(|m| m.message.view == View(1)), 0);
    cluster.expect_records(&["x"; 100]);
}

#[test]
fn a_suspect_candidate_is_skipped() {
    let mut cluster = Cluster::new(5, Replicated);
    cluster.append("a");
    cluster.kill(A);
    cluster.cut_power(B);
    cluster.start(B);

    assert_eq!(cluster.await_primary(C), 0);
    cluster.expect_records(&["a"]);
}

#[test]
fn an_unwilling_candidate_leads_only_if_nobody_else_can() {
    for lagging in [false, true] {
        let mut cluster = Cluster::new(3, Replicated);
        cluster.input(B, Input::Willing(false));
        cluster.network.lose(move |m| lagging && m.is(Kind::Entries, A, C));
        cluster.append("a");
        cluster.kill(A);

        // Even then it hands over as soon as it can.
        assert_eq!(cluster.await_primary(C), 0);
        assert_eq!(cluster.sent(|m| m.is(Kind::StartView, B, C)) > 0, lagging);
    }
}

#[test]
fn a_candidate_that_has_fallen_behind_since_the_pre_vote_passes_its_turn() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.network.hold(|m| m.kind() == Kind::PreVote);
    cluster.separate(A, C);
    cluster.settle(); // C's pre-vote shows an empty log.
    cluster.join(A, C);
    cluster.settle();
    cluster.separate(A, B);
    cluster.append("a");
    cluster.kill(A);

    let stale = cluster.network.held.iter().find(|m| m.is(Kind::PreVote, C, B)).cloned();
    cluster.deliver(stale.expect("C has missed A"));
    cluster.await_primary(C);
    assert!(cluster.sent(|m| m.message.view == View(1)) > 0, "B had its turn");
    cluster.expect_records(&["a"]);
}

#[test]
fn a_later_view_outranks_a_longer_log() {
    let mut cluster = Cluster::new(3, Persisted);
    cluster.network.lose(|m| m.is(Kind::Entries, A, B) || m.is(Kind::Entries, A, C));
    ["x", "y", "z"].iter().for_each(|record| cluster.propose(A, record));
    cluster.isolate(A);
    cluster.await_primary(B);
    cluster.append("a");

    cluster.kill(B);
    cluster.reconnect(A);
    cluster.await_primary(C);
    cluster.expect_records(&["a"]);
}

#[test]
fn a_view_that_added_no_entry_still_outranks_the_ones_before() {
    let mut cluster = Cluster::new(3, Persisted);
    cluster.network.lose(|m| m.kind() == Kind::Entries);
    cluster.propose(A, "old");
    cluster.kill(A);
    cluster.network.clear_rules();
    cluster.await_primary(B);

    cluster.kill(B);
    cluster.start(A);
    cluster.await_primary(C);
    cluster.expect_records(&[]);
}

#[test]
fn a_record_that_only_the_successor_has_is_kept() {
    let mut cluster = Cluster::new(5, Persisted);
    cluster.network.lose(|m| m.kind() == Kind::Entries && m.from == A && m.to != B);
    cluster.propose(A, "unknown");
    cluster.kill(A);

    assert_eq!(cluster.append("b"), Offset(1));
    assert_eq!(cluster.stored(D), ["unknown", "b"]);
}

#[test]
fn killing_every_node_at_once_loses_nothing() {
    for size in [1, 3, 5] {
        let mut cluster = Cluster::new(size, Replicated);
        cluster.append("a");
        cluster.ids().for_each(|id| cluster.kill_while_writing(id));
        cluster.ids().take(size / 2 + 1).for_each(|id| cluster.start(id));

        cluster.expect_records(&["a"]); // With no further write.
        assert_eq!(cluster.append("b"), Offset(1));
    }
}

#[test]
fn a_candidate_whose_disk_hangs_does_not_win_for_ever_with_the_best_log() {
    let mut cluster = Cluster::new(5, Replicated);
    cluster.append("a");
    cluster[B].ailments.syncs_stall = true;
    cluster.network.lose(|m| m.kind() == Kind::Entries && m.from == A && m.to != B);
    cluster.propose(A, "on A and B only");
    // Every quorum of pre-votes includes B's, as if the others were always a little later.
    cluster.network.lose(|m| m.kind() == Kind::PreVote && m.from == E && m.to != B);
    cluster.network.lose(|m| m.kind() == Kind::PreVote && m.to == E && m.from != B);
    cluster.kill(A);
    cluster.run(cluster.limits.silence_ticks);
    assert!(cluster.view(B) > View(1) && cluster.primary().is_none(), "B has had several turns");

    let votes = cluster.sent(|m| m.from == B);
    cluster.network.clear_rules();
    cluster.run(2 * cluster.limits.heartbeat_ticks);
    assert_eq!(cluster.sent(|m| m.from == B), votes, "B has withdrawn");
    cluster.append("b");
    assert_eq!(cluster.stored(C), ["a", "b"]);
}

#[test]
fn a_replica_that_reaches_no_quorum_is_passed_over() {
    let mut cluster = Cluster::new(5, Replicated);
    cluster.append("a");
    // Only C reaches a quorum. To C, B looks fit to lead, and is next in turn.
    cluster.separate(B, D);
    cluster.separate(B, E);
    cluster.separate(D, E);
    cluster.settle();

    cluster.kill(A);
    assert!(cluster.await_primary(C) < cluster.limits.view_change_ticks);
}

#[test]
fn the_best_log_is_passed_over_if_its_replica_reaches_no_quorum() {
    let mut cluster = Cluster::new(5, Replicated);
    cluster.append("a");
    [B, C, D, E].into_iter().for_each(|id| cluster.separate(A, id));
    cluster.request(A, 1, "only on A");
    cluster.kill(C);
    cluster.join(A, B);
    // B hears A and D first, which makes a quorum in which only A's log is good enough.
    cluster.network.hold(|m| (m.from == E || m.to == E) && m.kind() == Kind::PreVote);
    cluster.run(cluster.limits.silence_ticks);
    assert_eq!(cluster.view(B).0, 0, "a view was tried that could not start");
    cluster.network.release();
    cluster.await_successor(A);
}

#[test]
fn a_candidate_hears_all_whom_it_reaches_before_it_passes_the_turn() {
    let mut cluster = Cluster::new(5, Replicated);
    cluster.append("a");
    cluster.network.lose(|m| m.kind() == Kind::Entries && m.to != E);
    cluster.propose(A, "only on A and E");
    cluster.network.hold(|m| m.is(Kind::Vote, D, B));
    cluster.network.lose(|m| m.kind() == Kind::PreVote && (m.from == E || m.to == E));
    cluster.kill(A);
    cluster.settle();
    assert_eq!(cluster.view(B), View(1));

    cluster.network.release();
    assert_eq!(cluster.await_primary(B), 0);
}

#[test]
fn a_candidate_that_got_no_quorum_of_votes_is_not_chosen_again_at_once() {
    let mut cluster = Cluster::new(5, Replicated);
    cluster.append("a");
    cluster.network.lose(|m| m.kind() == Kind::Entries && m.to != B);
    cluster.propose(A, "only on A and B");
    // B reaches everyone, yet hears too few votes. C hears a quorum in which only B will do.
    cluster.network.lose(|m| m.kind() == Kind::Vote && m.to == B && m.from != C);
    cluster.network.lose(|m| m.kind() == Kind::PreVote && (m.from == E || m.to == E));
    cluster.kill(A);
    cluster.run(3 * cluster.limits.view_change_ticks);
    assert_eq!(cluster.view(C), View(1));

    cluster.network.release();
    cluster.await_successor(A);
}
