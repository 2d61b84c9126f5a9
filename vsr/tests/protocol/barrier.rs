//! Barriers, which make a `replicated` log durable as far as they reach.

use stamplog_vsr::Durability::Replicated;
use stamplog_vsr::{EntryKind, OpNumber};

use crate::harness::{A, B, C, Cluster};

fn has_barrier_everywhere(cluster: &Cluster, op: OpNumber) -> bool {
    cluster.nodes.iter().all(|node| node.disk.log[op.0 as usize - 1].kind == EntryKind::Barrier)
}

#[test]
fn a_barrier_and_all_after_it_wait_for_a_quorum_of_syncs() {
    for offsets in [0, 1] {
        let mut cluster = Cluster::new(3, Replicated);
        cluster[A].ailments.syncs_stall = true;
        cluster[B].ailments.syncs_stall = true;
        cluster.append("before");
        cluster.barrier(A, offsets);
        cluster.propose(A, "after");
        cluster.run(30);
        assert_eq!(cluster[A].replica().commit().op, OpNumber(1));

        cluster[B].ailments.syncs_stall = false;
        cluster.settle();
        assert_eq!(cluster.records(A), ["before", "after"]);
    }
}

#[test]
fn a_power_cut_everywhere_takes_only_what_follows_a_committed_barrier() {
    for size in 1..=5 {
        for offsets in [0, 1] {
            let mut cluster = Cluster::new(size, Replicated);
            cluster.append("a");
            cluster.append("b");
            let (barrier, _) = cluster.barrier(A, offsets);
            let ticks = cluster.run_until(|c| c[A].replica().commit().op == barrier);
            assert_eq!(ticks, 0, "a barrier does not wait for the periodic sync");
            let lost = cluster.append("lost");
            cluster.ids().for_each(|id| cluster.cut_power(id));
            cluster.ids().for_each(|id| cluster.start(id));

            let next = cluster.append("next");
            cluster.expect_records(&["a", "b", "next"]);
            assert!(has_barrier_everywhere(&cluster, barrier));
            assert_eq!(cluster.checker.reported, std::slice::from_ref(&(lost..next)));
        }
    }
}

#[test]
fn a_barrier_survives_a_power_cut_everywhere_whichever_replica_had_not_synced_it() {
    for slow in [A, B, C] {
        let mut cluster = Cluster::new(3, Replicated);
        cluster[slow].ailments.syncs_stall = true;
        cluster.append("a");
        let (barrier, _) = cluster.barrier(A, 0);
        cluster.run_until(|c| c[A].replica().commit().op == barrier);
        cluster.ids().for_each(|id| cluster.cut_power(id));
        assert!(cluster.stored(slow).is_empty());

        cluster[slow].ailments.syncs_stall = false;
        cluster.ids().for_each(|id| cluster.start(id));
        cluster.append("next");
        cluster.expect_records(&["a", "next"]);
        assert!(has_barrier_everywhere(&cluster, barrier));
    }
}
