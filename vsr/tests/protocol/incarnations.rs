//! What a wiped node's predecessor said must not count for it.

use stamplog_vsr::Durability::Persisted;
use stamplog_vsr::{Ending, NodeId, View};

use crate::harness::{A, B, C, Cluster, D, E, Envelope, Kind};

/// `voter` moves to view 1 on pre-votes that nobody else hears. Returns its vote, which B has not
/// received.
fn vote_alone(cluster: &mut Cluster, voter: NodeId) -> Envelope {
    let backups: Vec<_> = cluster.ids().skip(1).collect();
    cluster.network.hold(move |m| m.from == voter && m.kind() == Kind::Vote);
    cluster.network.lose(move |m| m.kind() == Kind::PreVote && m.to != voter);
    cluster.network.lose(|m| m.from == A);
    let deaf = cluster.limits.silence_ticks;
    for _ in 0..deaf {
        cluster.tick(|id| backups.contains(&id));
        cluster.settle();
    }
    let mut held = cluster.network.clear_rules().into_iter();
    held.find(|m| m.to == B && m.message.view == View(1)).expect("it has voted")
}

/// Wipes `id`, and lets its successor recover in view 0.
fn replace(cluster: &mut Cluster, id: NodeId) {
    cluster.wipe(id);
    cluster.start(id);
    cluster.run_until(|c| c[id].replica().suspicion().is_none());
    cluster.settle();
    assert_eq!((cluster.view(id), cluster.primary()), (View(0), Some(A)));
}

/// From now on B hears of view 1, and can tell it to `ally` alone.
fn confine_view_one(cluster: &mut Cluster, ally: NodeId) {
    let inside = move |id| id == B || id == ally;
    cluster.network.lose(move |m| inside(m.from) != inside(m.to));
}

#[test]
fn a_vote_that_was_counted_is_discarded_when_another_shows_its_voter_wiped() {
    let mut cluster = Cluster::new(5, Persisted);
    let stale = vote_alone(&mut cluster, E);
    cluster.wipe(E);
    cluster.separate(B, E);
    cluster.network.lose(|m| m.from == B);
    cluster.deliver(stale);
    replace(&mut cluster, E); // A, C and D vouch for it. B never hears of it.

    // With E's old vote, B and C would be a quorum, while A, D and the new E are one too.
    cluster.network.clear_rules();
    confine_view_one(&mut cluster, C);
    cluster.append("a");
    cluster.run(10);
    assert!(cluster.sent(|m| m.is(Kind::Vote, C, B) && m.message.view == View(1)) > 0);
    assert_eq!(cluster.sent(|m| m.from == B && m.kind() == Kind::StartView), 0);

    cluster.network.clear_rules();
    cluster.reconnect(B);
    cluster.expect_records(&["a"]);
}

#[test]
fn a_vote_that_arrives_after_the_news_of_its_voters_wipe_is_not_counted() {
    let mut cluster = Cluster::new(5, Persisted);
    let stale = vote_alone(&mut cluster, E);
    cluster.separate(B, E);
    replace(&mut cluster, E);

    // B is moved to view 1 by the stale vote, and gets it again after C's.
    confine_view_one(&mut cluster, C);
    cluster.deliver(stale.clone());
    cluster.settle();
    cluster.deliver(stale);
    cluster.run(10);
    assert_eq!(cluster.view(C), View(1));
    assert_eq!(cluster.sent(|m| m.from == B && m.kind() == Kind::StartView), 0);
}

#[test]
fn the_news_of_a_wipe_survives_the_wipe_of_a_witness() {
    let mut cluster = Cluster::new(5, Persisted);
    let stale = vote_alone(&mut cluster, E);
    cluster.separate(B, E);
    replace(&mut cluster, E); // A, C and D vouch for it.
    cluster.separate(C, E);
    replace(&mut cluster, C); // A, B and D vouch for it, and B still knows nothing of E.
    cluster.restart(C);
    cluster.restart(B);

    confine_view_one(&mut cluster, C);
    cluster.deliver(stale);
    cluster.run(10);
    assert_eq!(cluster.view(C), View(1));
    assert_eq!(cluster.sent(|m| m.from == B && m.kind() == Kind::StartView), 0);
}

#[test]
fn an_answer_from_a_witness_that_has_been_wiped_since_does_not_end_a_suspicion() {
    let mut cluster = Cluster::new(5, Persisted);
    cluster.network.lose(|m| m.is(Kind::RecoveryResponse, B, E));
    cluster.network.lose(|m| m.is(Kind::RecoveryResponse, C, E));
    cluster.wipe(E);
    cluster.start(E);
    cluster.run(10); // A and D have answered.
    cluster.separate(D, E);
    replace(&mut cluster, D);

    cluster.network.clear_rules();
    cluster.network.lose(|m| m.is(Kind::RecoveryResponse, C, E));
    cluster.run(30);
    assert!(cluster[E].replica().suspicion().is_some(), "only A and B count");
    cluster.join(D, E);
    cluster.converge();
}

#[test]
fn a_wiped_primary_does_not_lead_its_view_again() {
    let mut cluster = Cluster::new(3, Persisted);
    cluster.append("a");
    cluster.wipe(A);
    cluster.start(A);

    cluster.append("b");
    cluster.expect_records(&["a", "b"]);
    assert_eq!(cluster.primary(), Some(B));
}

#[test]
fn a_wiped_primary_does_not_lead_its_view_again_when_no_log_shows_that_view() {
    let mut cluster = Cluster::new(3, Persisted);
    cluster.append("a");
    cluster.rest();
    cluster.kill(A);
    cluster.await_primary(B);
    cluster.append("b");
    let acknowledgement = cluster.network.sent.iter().rfind(|m| m.is(Kind::PrepareOk, C, B));
    let acknowledgement = acknowledgement.expect("C has answered").clone();
    cluster.rest();

    cluster.damage(C, 0, Ending::Clean);
    [A, B].into_iter().for_each(|id| cluster.wipe(id));
    [A, B, C].into_iter().for_each(|id| cluster.start(id));
    cluster.converge();
    assert!(cluster.view(C) > View(1));
    // In view 1 this would vouch for an entry that C has never seen.
    cluster.deliver(acknowledgement);
    cluster.append("c");
    cluster.expect_records(&["c"]);
}
