//! Replicas that come and go.

use stamplog_vsr::Durability::{Persisted, Replicated};
use stamplog_vsr::{Obstacle, Offset, Role, Step};

use crate::harness::{A, B, C, Cluster, D, E, Kind};

#[test]
fn a_group_grows_from_one_and_leaves_all_its_first_nodes_without_waiting_for_a_tick() {
    let mut cluster = Cluster::with_spares(1, Replicated);
    cluster.append("a");
    cluster.replace(None, Some(B));
    cluster.replace(None, Some(C));
    cluster.append("b");
    cluster.replace(Some(A), Some(D));
    let began = cluster.now();
    cluster.take(Step::Begin { leaving: Some(B), joining: None });
    cluster.take(Step::Finish);
    assert_eq!(cluster.now(), began);
    cluster.append("c");
    cluster.expect_records(&["a", "b", "c"]);
    assert_eq!(cluster.configuration.nodes(), [D, C]);
    assert!(!cluster[A].is_up() && cluster.stored(A).is_empty());
}

#[test]
fn a_newcomer_that_is_still_copying_neither_holds_up_a_commit_nor_counts_for_one() {
    let mut cluster = Cluster::with_spares(3, Replicated);
    cluster.kill(C);
    cluster.isolate(D);
    cluster.take(Step::Begin { leaving: Some(C), joining: Some(D) });
    cluster.append("a");
    cluster.reconnect(D);
    cluster.converge();
    cluster.network.lose(|m| m.is(Kind::Entries, A, B));
    cluster.propose(A, "b");
    assert_eq!((cluster.stored(D), cluster.records(A)), (vec!["a", "b"], vec!["a"]));
}

#[test]
fn a_primary_lets_its_entries_commit_before_it_enters_an_epoch() {
    let mut cluster = Cluster::with_spares(3, Replicated);
    cluster.network.hold(|m| m.acknowledges());
    cluster.propose(A, "a");
    cluster.decide(Step::Begin { leaving: None, joining: Some(D) });
    [B, C, A].into_iter().for_each(|id| cluster.inform(id));
    cluster.settle();
    assert_eq!(cluster.roles()[..2], [Some(Role::Primary), Some(Role::Backup(A))]);
    assert!(!cluster[A].replica().accepts_requests());
    cluster.network.release();
    cluster.run_until(|c| c[A].replica().configuration().epoch() == 2);
    assert_eq!(cluster.records(A), ["a"]);
}

#[test]
fn a_record_that_only_the_leaver_and_a_forgetful_replica_had_survives_the_move() {
    let mut cluster = Cluster::with_spares(3, Replicated);
    cluster.isolate(B);
    cluster.append("a");
    cluster.cut_power(A);
    cluster.start(A);
    cluster.reconnect(B);
    cluster.replace(Some(C), None);
    cluster.expect_records(&["a"]);
    assert!(cluster.checker.reported.is_empty());
}

#[test]
fn the_old_voters_cannot_go_on_without_the_new_and_retire_once_they_hear() {
    let mut cluster = Cluster::with_spares(3, Persisted);
    cluster.kill(C);
    cluster.replace(Some(A), Some(D));
    cluster.append("a");
    // C knows only the first epoch, and A has deleted its replica.
    cluster.start(C);
    cluster.expect_records(&["a"]);
    cluster.take(Step::Begin { leaving: Some(C), joining: None });
    cluster.isolate(C);
    cluster.decide(Step::Finish);
    cluster.inform(B);
    cluster.run_until(Cluster::has_served);
    cluster.reconnect(C);
    cluster.run_until(|c| c.role(C) == Role::Unavailable(Obstacle::Moved));
}

#[test]
fn a_joint_move_whose_newcomer_has_died_is_abandoned() {
    let mut cluster = Cluster::with_spares(1, Replicated);
    cluster.take(Step::Begin { leaving: None, joining: Some(B) });
    cluster.append("a");
    cluster.take(Step::Join);
    cluster.kill(B);
    cluster.settle();
    cluster.expect_no_primary();
    cluster.take(Step::Abandon);
    cluster.append("b");
    cluster.expect_records(&["a", "b"]);
}

#[test]
fn a_newcomer_with_the_last_copy_leads_and_hands_over() {
    let mut cluster = Cluster::with_spares(1, Persisted);
    cluster.append("a");
    cluster.take(Step::Begin { leaving: None, joining: Some(B) });
    cluster.converge();
    cluster.wipe(A);
    cluster.start(A);
    cluster.await_primary(A);
    assert!(cluster.append("b") >= Offset(1 << 40));
    cluster.expect_records(&["a", "b"]);
}

#[test]
fn a_lone_survivor_replaces_the_lost_nodes_and_its_waiver_ends() {
    let mut cluster = Cluster::with_spares(3, Replicated);
    cluster.append("a");
    cluster.converge();
    cluster.give_up(&[A, B]);
    cluster.overrule(&[C], false);
    cluster.await_primary(C);
    cluster.replace(Some(A), Some(D));
    cluster.append("b");
    cluster.run_until(|c| !c[C].replica().waiver().is_open());
    cluster.replace(Some(B), Some(E));
    cluster.kill(C);
    cluster.append("c");
    cluster.expect_records(&["a", "b", "c"]);
}
