//! Planned changes of primary.

use stamplog_vsr::Durability::{Persisted, Replicated};
use stamplog_vsr::{Input, Limits, Role, View};

use crate::harness::{A, B, C, Cluster, Kind};

#[test]
fn a_stopping_primary_commits_what_it_took_and_then_hands_over() {
    let mut cluster = Cluster::new(3, Persisted);
    cluster.network.hold(|m| m.kind() == Kind::PrepareOk);
    cluster.propose(A, "a");
    cluster.input(A, Input::Willing(false));
    cluster.settle();
    assert_eq!(cluster.role(A), Role::Primary);
    assert!(cluster[A].replica().is_handing_over() && !cluster[A].replica().accepts_requests());

    cluster.network.release();
    cluster.run_until(|c| c.role(A) != Role::Primary);
    assert_eq!(cluster.records(A), ["a"]);
    assert_eq!(cluster.run_until(|c| !c[A].replica().is_handing_over()), 0);
    cluster.kill(A);
    assert_eq!(cluster.await_primary(B), 0);
}

#[test]
fn a_handover_passes_over_a_backup_that_is_away_or_unwilling() {
    for away in [true, false] {
        let mut cluster = Cluster::new(3, Replicated);
        if away {
            cluster.kill(B);
        } else {
            cluster.input(B, Input::Willing(false));
        }
        cluster.append("a");
        cluster.input(A, Input::Willing(false));
        assert_eq!(cluster.await_primary(C), 0);
    }
}

#[test]
fn an_unwilling_primary_without_a_successor_goes_on() {
    let mut cluster = Cluster::new(3, Replicated);
    [C, B].into_iter().for_each(|id| cluster.input(id, Input::Willing(false)));
    cluster.settle();
    cluster.input(A, Input::Willing(false));

    cluster.append("a");
    assert_eq!(cluster.view(A), View(0));
    assert!(!cluster[A].replica().is_handing_over());
}

#[test]
fn a_handover_to_a_backup_that_hangs_is_given_up_for_another() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster[B].ailments.paused = true;
    cluster.append("a");
    cluster.input(A, Input::Willing(false));

    let ticks = cluster.await_primary(C);
    assert!(ticks <= cluster.limits.handover_ticks + 1, "it took {ticks} ticks");
}

#[test]
fn the_preferred_replica_leads_again_once_it_has_kept_up_for_a_while() {
    let mut cluster = Cluster::with_limits(3, Replicated, Limits::default());
    cluster.kill(A);
    cluster.append("a");
    cluster.start(A);

    let ticks = cluster.await_primary(A);
    let Limits { return_ticks, heartbeat_ticks, .. } = cluster.limits;
    assert!((return_ticks..=return_ticks + heartbeat_ticks).contains(&ticks), "{ticks} ticks");
    cluster.run(300);
    cluster.expect_records(&["a"]);
    assert_eq!(cluster.view(A), View(3));
}

#[test]
fn a_preferred_replica_that_keeps_failing_waits_and_lets_its_group_sleep() {
    let mut cluster = Cluster::with_limits(3, Replicated, Limits::default());
    cluster.kill(A);
    cluster.append("a");
    cluster.input(B, Input::Steady(false));
    cluster.start(A);

    cluster.run(cluster.limits.idle_ticks + 300);
    assert_eq!(cluster.view(A), View(1));
    assert!(cluster[B].replica().is_asleep());

    cluster.input(B, Input::Steady(true));
    cluster.await_primary(A);
}

#[test]
fn a_stopping_primary_passes_over_a_preferred_replica_that_keeps_failing() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.kill(A);
    cluster.append("a");
    cluster.input(B, Input::Steady(false));
    cluster.start(A);
    cluster.run(100);

    cluster.input(B, Input::Willing(false));
    cluster.await_primary(C);
    assert_eq!(cluster.view(C), View(2));
}

#[test]
fn the_preferred_replica_does_not_lead_while_it_is_behind() {
    let mut cluster = Cluster::with_limits(3, Replicated, Limits::default());
    cluster.kill(A);
    cluster.append("a");
    cluster.network.lose(|m| m.kind() == Kind::Entries && m.to == A);
    cluster.start(A);

    let paused = cluster.run_at_most(300, |c| !c[B].replica().accepts_requests());
    assert!(!paused, "B stopped taking requests for a replica that cannot take over");
    cluster.network.clear_rules();
    cluster.await_primary(A);
}
