//! When a view ends, and when it must not.

use stamplog_vsr::Durability::{Persisted, Replicated};
use stamplog_vsr::{Notice, Obstacle, Role, View};

use crate::harness::{A, B, C, Cluster, D, E, Kind};

#[test]
fn a_dead_primary_is_replaced_without_waiting_for_a_timeout() {
    for durability in [Replicated, Persisted] {
        let mut cluster = Cluster::new(3, durability);
        cluster.append("a");
        cluster.kill(A);

        assert_eq!(cluster.await_primary(B), 0);
        assert_eq!(cluster.records(B), ["a"]);
    }
}

#[test]
fn a_hung_primary_on_a_reachable_node_is_replaced_after_the_silence() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.append("a");
    cluster[A].ailments.paused = true;
    assert_eq!(cluster.await_primary(B), cluster.limits.silence_ticks);

    cluster.append("b");
    cluster[A].ailments.paused = false;
    cluster.expect_records(&["a", "b"]);
    assert_eq!(cluster.role(A), Role::Backup(B));
}

#[test]
fn a_replica_that_was_cut_off_does_not_disturb_the_view() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.isolate(C);
    cluster.run(300);
    assert_eq!(cluster.role(C), Role::Unavailable(Obstacle::NoQuorum { reachable: 1, quorum: 2 }));

    cluster.reconnect(C);
    cluster.append("a");
    cluster.expect_records(&["a"]);
    assert_eq!(cluster.view(C), View(0));
}

#[test]
fn a_backup_that_misses_only_the_primary_does_not_disturb_the_view() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.separate(A, C);
    cluster.run(300);

    cluster.append("a");
    assert!(cluster.sent(|m| m.is(Kind::PreVote, C, B)) > 1, "pre-votes are repeated");
    assert_eq!([A, B, C].map(|id| cluster.view(id)), [View(0); 3]);
}

#[test]
fn a_pre_vote_expires() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.separate(A, C);
    cluster.settle();
    cluster.join(A, C);
    cluster.run(3 * cluster.limits.heartbeat_ticks);

    cluster.separate(A, B);
    cluster.run(100);
    assert_eq!([A, B, C].map(|id| cluster.view(id)), [View(0); 3]);
}

#[test]
fn a_node_that_is_deaf_or_mute_causes_at_most_one_view_change() {
    for (victim, deaf) in [(A, true), (A, false), (B, true), (B, false)] {
        let mut cluster = Cluster::new(3, Replicated);
        for peer in cluster.ids().filter(|&peer| peer != victim) {
            let (from, to) = if deaf { (peer, victim) } else { (victim, peer) };
            cluster.block(from, to);
        }
        for _ in 0..10 {
            cluster.append("x");
            cluster.run(30);
        }
        assert_eq!(cluster.records(C), ["x"; 10]);
        assert_eq!(cluster.view(C), View(u64::from(victim == A)));
    }
}

#[test]
fn a_primary_that_hears_from_no_quorum_steps_down() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.network.lose(|m| m.to == A);

    let ticks = cluster.run_until(|c| c.role(A) != Role::Primary);
    assert_eq!(ticks, cluster.limits.silence_ticks);
    assert_eq!(cluster[A].notices, [Notice::SteppedDown("no quorum of trusted replicas answers")]);
    assert_eq!(cluster.await_successor(A), 0);
}

#[test]
fn a_minority_elects_nobody_and_the_majority_goes_on() {
    let mut cluster = Cluster::new(5, Persisted);
    for (one, other) in [A, B].into_iter().flat_map(|one| [C, D, E].map(|other| (one, other))) {
        cluster.separate(one, other);
    }
    cluster.await_primary(C);
    cluster.append("a");
    cluster.run(200);

    let no_quorum = Role::Unavailable(Obstacle::NoQuorum { reachable: 2, quorum: 3 });
    assert_eq!([A, B].map(|id| (cluster.role(id), cluster.view(id))), [(no_quorum, View(0)); 2]);
}

#[test]
fn no_vote_leaves_before_its_view_is_durable() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster[C].ailments.saves_stall = true;
    cluster.kill(A);
    cluster.run(10);
    assert_eq!(cluster.view(C), View(1));
    assert_eq!(cluster.sent(|m| m.from == C && m.message.view > View(0)), 0);

    cluster[C].ailments.saves_stall = false;
    assert_eq!(cluster.await_primary(B), 0);
}

#[test]
fn a_voter_that_restarts_does_not_return_to_the_old_primary() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster[A].ailments.paused = true;
    cluster.network.lose(|m| m.to == A || m.is(Kind::Vote, C, B));
    cluster.run_until(|c| c.sent(|m| m.is(Kind::Vote, C, B) && m.message.view == View(1)) > 0);
    cluster.restart(C);
    cluster.network.lose(|m| m.from == B);
    cluster.settle();

    cluster[A].ailments.paused = false;
    cluster.propose(A, "late");
    let start_view = cluster.network.sent.iter().find(|m| m.is(Kind::StartView, A, C));
    cluster.deliver(start_view.expect("A started view 0").clone());
    cluster.run(10);
    assert_eq!(cluster.sent(|m| m.is(Kind::Entries, A, C)), 1);
    assert_eq!(cluster.view(C), View(1));
    assert!(cluster.stored(C).is_empty());
}

#[test]
fn a_vote_counts_for_its_own_view_only() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.network.hold(|m| m.kind() == Kind::Vote);
    cluster.kill(A);
    cluster.run_until(|c| c.view(B) == View(4)); // B's turn again.
    cluster.settle();

    for vote in cluster.network.held.clone() {
        if vote.message.view < View(4) {
            cluster.deliver(vote);
        }
    }
    cluster.settle();
    assert_eq!(cluster.primary(), None);
    cluster.network.release();
    assert_eq!(cluster.await_primary(B), 0);
}

#[test]
fn view_changes_that_fail_are_given_longer_and_longer() {
    let mut cluster = Cluster::new(3, Replicated);
    cluster.network.lose(|m| m.kind() == Kind::Vote);
    cluster.kill(A);
    cluster.settle();

    let lengths = [(); 5].map(|()| {
        let view = cluster.view(B).max(cluster.view(C));
        cluster.run_until(|c| c.view(B).min(c.view(C)) > view) / cluster.limits.view_change_ticks
    });
    assert_eq!(lengths, [1, 2, 4, 8, 8]);
}

#[test]
fn a_primary_whose_disk_hangs_makes_way_for_backups_whose_disks_do_not() {
    let mut cluster = Cluster::new(3, Persisted);
    cluster.separate(A, C); // So A needs its own sync, and B sees nothing wrong with it.
    cluster[A].ailments.syncs_stall = true;
    cluster.propose(A, "a");

    cluster.await_primary(B);
    assert_eq!(cluster.records(B), ["a"]);
    assert_eq!(cluster[A].notices, [Notice::SteppedDown("its disk makes no progress")]);
}

#[test]
fn a_primary_stays_while_every_disk_is_as_slow_as_its_own() {
    for size in 1..=3 {
        let mut cluster = Cluster::new(size, Persisted);
        cluster.nodes.iter_mut().for_each(|node| node.ailments.syncs_stall = true);
        cluster.propose(A, "a");
        cluster.run(300);
        assert_eq!((cluster.role(A), cluster.view(A)), (Role::Primary, View(0)));
    }
}
