//! Replicas that may have forgotten something, while the others have not.

use stamplog_vsr::Durability::{Persisted, Replicated};
use stamplog_vsr::Ending::{Broken, Clean, Short};
use stamplog_vsr::Suspicion::{Damaged, Tail, Wiped};
use stamplog_vsr::{Durability, Notice, Obstacle, Offset, Role, Suspicion};

use crate::harness::{A, B, C, Cluster, D, E, Kind};

type Fault = fn(&mut Cluster);

#[test]
fn a_restart_suspects_exactly_the_replicas_that_may_have_forgotten() {
    let cases: [(Fault, Option<Suspicion>, Option<Suspicion>); 8] = [
        (|c| c.kill(C), None, None),
        (|c| c.kill_while_writing(C), None, None),
        (|c| c.cut_power(C), Some(Tail), None),
        (|c| c.cut_power_keeping(C, 0, Short), Some(Tail), Some(Tail)),
        (|c| c.cut_power_keeping(C, 0, Broken), Some(Tail), Some(Tail)),
        (|c| c.damage(C, 1, Broken), Some(Damaged), Some(Damaged)),
        (|c| c.damage(C, 0, Clean), Some(Damaged), Some(Damaged)),
        (|c| c.wipe(C), Some(Wiped), Some(Wiped)),
    ];
    for (case, (fault, replicated, persisted)) in cases.into_iter().enumerate() {
        for (durability, expected) in [(Replicated, replicated), (Persisted, persisted)] {
            let mut cluster = Cluster::new(3, durability);
            cluster.append("below the mark");
            cluster.rest();
            cluster[C].ailments.saves_stall = true;
            cluster.append("above it");
            fault(&mut cluster);
            cluster[C].ailments.saves_stall = false;
            cluster.start(C);

            assert_eq!(cluster[C].replica().suspicion(), expected, "case {case}, {durability:?}");
            cluster.expect_records(&["below the mark", "above it"]);
            assert_eq!(cluster[C].notices.contains(&Notice::Trusted), expected.is_some());
        }
    }
}

#[test]
fn suspicion_outlives_a_restart_that_finds_nothing_wrong() {
    let mut cluster = Cluster::new(3, Persisted);
    cluster.append("a");
    cluster.isolate(C);
    cluster.damage(C, 0, Broken);
    cluster.start(C);
    cluster.rest();

    cluster.restart(C);
    assert_eq!(cluster[C].replica().suspicion(), Some(Damaged));
}

/// A and B acknowledge a record, A forgets it, and A meets C while B is away.
fn a_forgetful_witness_waits_for_the_other(durability: Durability, marked: bool, fault: Fault) {
    let mut cluster = Cluster::new(3, durability);
    cluster.isolate(C);
    cluster.append("a");
    if marked {
        cluster.rest();
    }
    fault(&mut cluster);
    cluster.start(A);
    assert!(cluster.stored(A).is_empty());
    cluster.isolate(B);
    cluster.join(A, C);

    cluster.expect_no_primary();
    assert_eq!(cluster.role(C), Role::Unavailable(Obstacle::TooFewTrusted));
    cluster.reconnect(B);
    cluster.expect_records(&["a"]);
    assert_eq!(cluster.append("b"), Offset(1));
}

#[test]
fn a_witness_that_lost_power_waits_for_the_other() {
    a_forgetful_witness_waits_for_the_other(Replicated, false, |c| c.cut_power(A));
}

#[test]
fn a_witness_that_was_wiped_waits_for_the_other() {
    a_forgetful_witness_waits_for_the_other(Persisted, false, |c| c.wipe(A));
}

#[test]
fn a_witness_whose_last_entry_is_damaged_waits_for_the_other() {
    a_forgetful_witness_waits_for_the_other(Persisted, false, |c| c.damage(A, 0, Broken));
}

#[test]
fn a_witness_whose_log_is_cut_short_waits_for_the_other() {
    a_forgetful_witness_waits_for_the_other(Persisted, true, |c| c.damage(A, 0, Clean));
}

#[test]
fn an_entry_that_survived_a_kill_unsynced_is_synced_before_it_is_acknowledged() {
    let mut cluster = Cluster::new(3, Persisted);
    cluster.isolate(C);
    cluster[B].ailments.syncs_stall = true;
    cluster.propose(A, "a");
    cluster.restart(B);
    cluster[B].ailments.syncs_stall = false;
    cluster.run_until(|c| c.records(A) == ["a"]);

    cluster.cut_power(B);
    cluster.kill(A);
    cluster.start(B);
    cluster.reconnect(C);
    cluster.expect_records(&["a"]);
}

#[test]
fn a_suspect_recovers_in_an_idle_group_and_later_backs_a_failover() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.append("a");
    cluster.cut_power(B);
    cluster.run(300);
    cluster.start(B);
    cluster.converge();

    cluster.kill(A);
    assert_eq!(cluster.await_primary(B), 0);
    assert_eq!(cluster.records(B), ["a"]);
}

#[test]
fn a_suspect_copies_entries_but_acknowledges_none() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.network.lose(|m| m.from == B);
    cluster.wipe(C);
    cluster.start(C);
    cluster.propose(A, "a");
    cluster.run(30);

    assert_eq!(cluster.stored(C), ["a"]);
    assert_eq!(cluster[C].replica().suspicion(), Some(Wiped), "the primary's word is not enough");
    assert!(cluster.records(A).is_empty());
}

#[test]
fn a_suspect_needs_three_answers_of_five_with_the_primary_among_them() {
    for (silent, recovers) in [(vec![D], true), (vec![C, D], false), (vec![A], false)] {
        let mut cluster = Cluster::new(5, Replicated);
        cluster.append("a");
        cluster
            .network
            .lose(move |m| m.kind() == Kind::RecoveryResponse && silent.contains(&m.from));
        cluster.cut_power(E);
        cluster.start(E);

        cluster.run(100);
        assert_eq!(cluster[E].replica().suspicion().is_none(), recovers);
    }
}

#[test]
fn suspects_do_not_vouch_for_each_other() {
    let mut cluster = Cluster::new(5, Replicated);
    cluster.append("a");
    cluster.network.lose(|m| m.is(Kind::RecoveryResponse, C, D));
    cluster.network.lose(|m| m.is(Kind::RecoveryResponse, C, E));
    for id in [D, E] {
        cluster.cut_power(id);
        cluster.start(id);
    }

    cluster.run(100);
    assert_eq!([D, E].map(|id| cluster[id].replica().suspicion()), [Some(Tail); 2]);
}

#[test]
fn a_suspect_is_trusted_only_once_it_has_synced_up_to_the_head_it_was_given() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.append("a");
    cluster.cut_power(C);
    cluster[C].ailments.syncs_stall = true;
    cluster.start(C);
    cluster.run(100);
    assert_eq!((cluster.stored(C), cluster[C].replica().suspicion()), (vec!["a"], Some(Tail)));

    cluster[C].ailments.syncs_stall = false;
    cluster.settle();
    assert_eq!(cluster[C].replica().suspicion(), None);
}

#[test]
fn answers_to_an_earlier_run_do_not_count() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.append("a");
    cluster.cut_power(C);
    cluster.start(C);
    cluster.converge();
    let old: Vec<_> = cluster
        .network
        .sent
        .iter()
        .filter(|m| m.kind() == Kind::RecoveryResponse)
        .cloned()
        .collect();
    cluster.append("b");

    cluster.network.lose(|m| m.kind() == Kind::RecoveryResponse);
    cluster.cut_power(C);
    cluster.start(C);
    cluster.run(10);
    old.into_iter().for_each(|answer| cluster.deliver(answer));
    cluster.rest();
    assert_eq!(cluster[C].replica().suspicion(), Some(Tail));
}

#[test]
fn a_log_is_cut_at_a_hole_only_if_the_rest_is_not_needed_or_was_never_safe() {
    use stamplog_vsr::Lack::{Leads, Lost, NeverSynced, Unknown};
    use stamplog_vsr::{Configuration, Lack, NodeId, View, Waiver, is_worth_cutting};

    let cuts = |lacks: &[Lack]| {
        let nodes = (0..=lacks.len() as u32).map(NodeId).collect();
        let lacks: Vec<_> = (1..).map(NodeId).zip(lacks.iter().copied()).collect();
        is_worth_cutting(&Configuration::new(0, nodes).unwrap(), Waiver::default(), &lacks)
    };
    assert!(cuts(&[Leads, Unknown]));
    assert!(cuts(&[NeverSynced, NeverSynced]));
    assert!(cuts(&[NeverSynced, NeverSynced, NeverSynced, Lost]));
    assert!(!cuts(&[]));
    let three = Configuration::new(0, vec![A, B, C]).unwrap();
    let alone = Waiver::new(&three, &[A], View(0), true);
    assert!(!is_worth_cutting(&three, alone, &[(B, NeverSynced), (C, NeverSynced)]));
    assert!(!cuts(&[NeverSynced, Lost]));
    assert!(!cuts(&[NeverSynced, NeverSynced, NeverSynced, Unknown]));
}
