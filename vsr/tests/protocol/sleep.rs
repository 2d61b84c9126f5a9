//! Idle groups fall silent, and whatever needs them wakes them.

use stamplog_vsr::Durability::{Persisted, Replicated};
use stamplog_vsr::{Body, Input, Limits, Message, NodeId, Role, View};

use crate::harness::{A, B, C, Cluster, Envelope, Kind};

fn asleep() -> Cluster {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.append("a");
    cluster.await_sleep();
    cluster
}

fn is_asleep(cluster: &Cluster, id: NodeId) -> bool {
    cluster[id].replica().is_asleep()
}

fn last_sent(cluster: &Cluster, kind: Kind, from: NodeId, to: NodeId) -> Envelope {
    cluster.network.sent.iter().rfind(|m| m.is(kind, from, to)).expect("one was sent").clone()
}

#[test]
fn an_idle_group_falls_silent_once_its_ceilings_are_lowered() {
    for (size, durability) in [(1, Replicated), (3, Replicated), (3, Persisted), (5, Persisted)] {
        let mut cluster = Cluster::new(size, durability);
        cluster.append("a");
        let Limits { idle_ticks, heartbeat_ticks, .. } = cluster.limits;
        let ticks = cluster.await_sleep();
        assert!((idle_ticks..=idle_ticks + heartbeat_ticks).contains(&ticks), "{ticks} ticks");

        let sent = cluster.sent(|_| true);
        cluster.run(1_000);
        assert_eq!(cluster.sent(|_| true), sent);
    }
}

#[test]
fn a_group_that_waits_for_its_sleep_repeats_only_what_is_unanswered_at_the_usual_pace() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.append("a");
    let Limits { silence_ticks, heartbeat_ticks, .. } = cluster.limits;
    cluster.run(silence_ticks / 2);
    assert_eq!(cluster.records(B), ["a"]);

    let sent = cluster.sent(|_| true);
    cluster.run(silence_ticks);
    assert_eq!(cluster.sent(|_| true) - sent, 3 * 4, "three rounds of two heartbeats and answers");

    cluster.network.lose(|message| message.to == B);
    let heartbeats = |cluster: &Cluster| cluster.sent(|m| m.is(Kind::Heartbeat, A, B)) as u64;
    cluster.run(silence_ticks / 3);
    let before = heartbeats(&cluster);
    cluster.run(3 * heartbeat_ticks);
    assert_eq!(heartbeats(&cluster) - before, 3);
}

#[test]
fn a_write_wakes_the_group_and_no_timer_fires_for_the_time_asleep() {
    let mut cluster = asleep();
    cluster.run(1_000);
    cluster.propose(A, "b");
    assert_eq!(cluster.records(A), ["a", "b"]);
    assert!(cluster.ids().all(|id| !is_asleep(&cluster, id)));

    cluster.await_sleep();
    assert_eq!((cluster.view(A), cluster.sent(|m| m.kind() == Kind::PreVote)), (View(0), 0));
}

#[test]
fn a_confirmation_costs_one_round_and_no_tick() {
    let mut cluster = asleep();
    let sent = cluster.sent(|_| true);
    let ticket = cluster.confirm(A);
    cluster.settle();
    assert_eq!(cluster[A].confirmed, ticket);
    assert!(cluster.sleeps());
    assert_eq!(cluster.sent(|_| true), sent + 4);
}

#[test]
fn a_confirmation_whose_round_is_lost_keeps_the_primary_awake() {
    let mut cluster = asleep();
    cluster.network.lose(|_| true);
    let ticket = cluster.confirm(A);
    cluster.run(10);
    cluster.network.clear_rules();
    cluster.await_sleep();
    assert_eq!(cluster[A].confirmed, ticket);
}

#[test]
fn a_sleeping_group_fails_over_at_once_and_sleeps_again_without_the_dead() {
    let mut cluster = asleep();
    cluster.kill(A);
    assert_eq!(cluster.await_primary(B), 0);
    assert!(cluster.await_sleep() <= cluster.limits.heartbeat_ticks);

    cluster.append("b");
    cluster.await_sleep();
    cluster.start(A);
    cluster.expect_records(&["a", "b"]);
}

#[test]
fn a_restart_that_nobody_notices_wakes_the_group() {
    for restarted in [A, B] {
        let mut cluster = asleep();
        cluster.restart(restarted);
        cluster.settle();
        assert!(cluster.has_converged(), "{:?}", cluster.roles());
    }
}

#[test]
fn a_primary_that_returns_wiped_and_unnoticed_is_replaced() {
    let mut cluster = asleep();
    cluster.wipe(A);
    cluster.start(A);
    cluster.await_successor(A);
    cluster.expect_records(&["a"]);
}

#[test]
fn the_primary_stays_awake_until_every_backup_in_reach_has_answered() {
    for lost in [Kind::Heartbeat, Kind::PrepareOk] {
        let mut cluster = Cluster::new(3, Replicated);
        cluster.append("a");
        cluster.run(cluster.limits.idle_ticks - 2);
        cluster.network.lose(move |m| m.kind() == lost && (m.to == C || m.from == C));
        cluster.run(30);
        assert!(is_asleep(&cluster, B) && !is_asleep(&cluster, A));

        cluster.network.clear_rules();
        cluster.await_sleep();
        assert_eq!(cluster.view(A), View(0));
    }
}

#[test]
fn a_backup_that_is_behind_or_cannot_sync_keeps_the_primary_awake() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster[C].ailments.syncs_stall = true;
    cluster.append("a");
    assert!(!cluster.run_at_most(500, |c| is_asleep(c, A) || is_asleep(c, C)));
    cluster[C].ailments.syncs_stall = false;

    cluster.network.lose(|m| m.kind() == Kind::Entries && m.to == C);
    cluster.append("b");
    cluster.run(cluster.limits.heartbeat_ticks);
    assert!(!cluster.run_at_most(500, |c| c.ids().any(|id| is_asleep(c, id))));
    cluster.network.clear_rules();
    cluster.await_sleep();
    assert_eq!(cluster.records(C), ["a", "b"]);
}

#[test]
fn a_backup_that_wakes_alone_calls_its_primary_before_it_gives_up_on_it() {
    let mut cluster = asleep();
    let stale = last_sent(&cluster, Kind::PrepareOk, B, A);
    assert!(matches!(stale.message.body, Body::PrepareOk(ok) if ok.asleep));
    cluster.input(B, Input::Wake);
    cluster.settle();
    cluster.deliver(stale);
    cluster.settle();
    assert!(is_asleep(&cluster, A) && !is_asleep(&cluster, B));

    cluster.await_sleep();
    assert_eq!(cluster.sent(|m| m.kind() == Kind::PreVote), 0);
}

#[test]
fn a_late_lull_does_not_keep_a_backup_from_a_write_or_an_election() {
    let mut cluster = asleep();
    let lulls = [B, C].map(|id| last_sent(&cluster, Kind::Heartbeat, A, id));
    cluster.network.lose(|m| m.kind() == Kind::Entries);
    cluster.propose(A, "b");
    lulls.iter().for_each(|lull| cluster.deliver(lull.clone()));
    cluster.network.clear_rules();
    cluster.expect_records(&["a", "b"]);

    cluster.await_sleep();
    let lulls = [B, C].map(|id| last_sent(&cluster, Kind::Heartbeat, A, id));
    cluster.network.lose(|m| m.kind() == Kind::PreVote);
    cluster.kill(A);
    cluster.settle();
    lulls.into_iter().for_each(|lull| cluster.deliver(lull));
    cluster.settle();
    cluster.network.clear_rules();
    cluster.await_primary(B);
}

#[test]
fn a_primary_that_resigns_unheard_keeps_calling() {
    let mut cluster = asleep();
    cluster.network.lose(|m| m.from == A);
    cluster.propose(A, "b");
    cluster.run_until(|c| c.role(A) != Role::Primary);
    cluster.run(100);
    assert!(is_asleep(&cluster, B) && is_asleep(&cluster, C));

    cluster.network.clear_rules();
    cluster.append("c");
}

#[test]
fn a_primary_that_can_show_no_view_still_wakes_its_backups() {
    for closes in [false, true] {
        let mut cluster = asleep();
        cluster[A].ailments.saves_stall = true;
        cluster.network.lose(|m| m.kind() == Kind::Heartbeat && m.from == A);
        cluster.input(A, if closes { Input::Close } else { Input::Willing(false) });
        let Limits { silence_ticks, heartbeat_ticks, .. } = cluster.limits;
        assert!(cluster.await_successor(A) <= silence_ticks + heartbeat_ticks);
    }
}

#[test]
fn backups_that_are_called_for_a_replica_that_cannot_run_elect_another() {
    let mut cluster = asleep();
    cluster[A].ailments.paused = true;
    for id in [B, C] {
        cluster.input(id, Input::Message { from: A, message: Message::wake() });
    }
    assert_eq!(cluster.await_primary(B), cluster.limits.silence_ticks);
}

#[test]
fn a_one_way_partition_ends_sleep_in_either_direction() {
    for outgoing in [false, true] {
        let mut cluster = asleep();
        for peer in [B, C] {
            if outgoing { cluster.block(A, peer) } else { cluster.block(peer, A) }
        }
        cluster.await_primary(B);
        cluster.append("b");
    }
}

#[test]
fn a_group_does_not_sleep_before_its_preferred_replica_leads_again() {
    let mut cluster = Cluster::with_limits(3, Replicated, Limits::default());
    cluster.kill(A);
    cluster.await_primary(B);
    cluster.await_sleep();
    cluster.start(A);
    cluster.settle();

    cluster.await_sleep();
    assert_eq!(cluster.primary(), Some(A));
}

#[test]
fn a_sleeping_primary_hands_over_without_a_tick() {
    let mut cluster = asleep();
    cluster.input(A, Input::Willing(false));
    assert_eq!(cluster.await_primary(B), 0);
}

#[test]
fn a_primary_hears_of_disks_that_fill_and_empty_while_it_sleeps() {
    let mut cluster = asleep();
    cluster.input(B, Input::Full(true));
    cluster.await_sleep();
    cluster.input(C, Input::Full(true));
    cluster.run(20);
    assert_eq!(cluster[A].replica().full_backups_in_the_way(), [B, C]);
    assert!(!is_asleep(&cluster, A));

    cluster.input(B, Input::Full(false));
    cluster.await_sleep();
    assert_eq!(cluster[A].replica().full_backups_in_the_way(), []);
}

#[test]
fn a_group_stays_awake_until_its_waiver_ends() {
    let mut cluster = asleep();
    cluster.give_up(&[A, B]);
    cluster.overrule(&[C], true);
    cluster.await_primary(C);
    assert!(!cluster.run_at_most(500, Cluster::sleeps));

    [A, B].into_iter().for_each(|id| cluster.start(id));
    cluster.await_sleep();
    assert!(!cluster[C].replica().waiver().is_open());
}
