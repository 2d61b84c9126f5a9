use stamplog_proto::peer::member_change::Change as Of;
use stamplog_proto::peer::{BeginMove, Drain, GroupStep, Member, MemberChange, Steps, group_step};
use stamplog_storage::GroupId;
use stamplog_vsr::Configuration;

use super::*;
use crate::cluster::{configuration_to_wire, group_to_wire};

fn change(change: Of) -> Change {
    let founders = Configuration::new(0, (0..3).map(NodeId).collect()).unwrap();
    Change::Members(MemberChange {
        metadata: Some(configuration_to_wire(&founders)),
        change: Some(change),
    })
}

fn node(node: u32, is_gone: bool) -> Member {
    Member {
        node,
        directory: vec![0; 16].into(),
        incarnation: 1 + 64 * u64::from(is_gone),
        is_gone,
        ..Member::default()
    }
}

fn step(group: GroupId, epoch: u64, step: group_step::Step) -> Change {
    let step = GroupStep { group: Some(group_to_wire(group)), epoch, step: Some(step) };
    change(Of::Steps(Steps { steps: vec![step] }))
}

fn swap(leaving: u32, joining: u32) -> group_step::Step {
    group_step::Step::Begin(BeginMove { leaving: Some(leaving), joining: Some(joining) })
}

impl Catalog {
    fn take(&mut self, group: GroupId, next: group_step::Step) {
        let epoch = self.configuration(group).unwrap().epoch();
        self.run(step(group, epoch, next)).unwrap();
    }

    fn replace(&mut self, group: GroupId, leaving: u32, joining: u32) {
        let steps =
            [swap(leaving, joining), group_step::Step::Join(true), group_step::Step::Finish(1)];
        steps.into_iter().for_each(|next| self.take(group, next));
    }
}

/// Three founders with a topic, and node 3.
fn grown() -> (Catalog, GroupId) {
    let mut catalog = Catalog::default();
    let topic = catalog.topic(creation("t", 1, 3, &[0, 1, 2])).id;
    catalog.run(change(Of::Add(node(3, false)))).unwrap();
    (catalog, GroupId { topic, partition: 0 })
}

#[test]
fn a_late_step_of_a_deposed_controller_is_ignored() {
    let (mut catalog, group) = grown();
    catalog.take(group, swap(0, 3));
    catalog.take(group, group_step::Step::Join(true));
    let joint = catalog.configuration(group).unwrap().epoch();
    for next in [group_step::Step::Abandon(1), swap(0, 3), group_step::Step::Join(true)] {
        catalog.take(group, next);
    }
    catalog.run(step(group, joint, group_step::Step::Finish(1))).unwrap();
    assert!(catalog.configuration(group).unwrap().is_joint());
}

#[test]
fn a_node_is_removed_only_once_drained_and_a_late_creation_does_without_it() {
    let (mut catalog, group) = grown();
    catalog.run(change(Of::Drain(Drain { node: 0, cancel: false }))).unwrap();
    let second = catalog.run(change(Of::Drain(Drain { node: 1, cancel: false })));
    assert_eq!(second, Err(ErrorCode::InvalidArgument));
    catalog.replace(GroupId::METADATA, 0, 3);
    assert_eq!(catalog.run(change(Of::Remove(node(0, true)))), Err(ErrorCode::InvalidArgument));
    catalog.replace(group, 0, 3);
    catalog.run(change(Of::Remove(node(0, true)))).unwrap();

    let late = catalog.topic(creation("late", 1, 3, &[0, 1, 2])).configuration(0);
    assert!(late.member(NodeId(0)).is_none() && late.member(NodeId(3)).is_some());
    catalog.run(change(Of::Add(node(0, false)))).unwrap();
    assert_eq!(catalog.members().nodes[&NodeId(0)].incarnation, Incarnation(66));
}

#[test]
fn only_an_epoch_that_lies_in_a_gap_is_recalled() {
    let (mut catalog, group) = grown();
    let mut lost = catalog.clone();
    lost.replace(group, 0, 3);
    let recall =
        group_step::Step::Recall(configuration_to_wire(&lost.configuration(group).unwrap()));
    catalog.take(group, recall.clone());
    assert_eq!(catalog.configuration(group).unwrap().epoch(), 0);
    let end = catalog.next(1000);
    catalog.skip(end, Offset(catalog.end_offset())..end.end_offset);
    catalog.take(group, recall);
    assert_eq!(catalog.configuration(group), lost.configuration(group));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn replicas_are_only_ever_on_members_and_a_snapshot_keeps_them(
        commands in vec((0..12_u8, 0..6_u32, 0..6_u32, any::<bool>()), 0..80),
    ) {
        let (mut catalog, partition) = grown();
        for (kind, one, other, flag) in commands {
            let group = if flag { partition } else { GroupId::METADATA };
            match kind {
                0 => _ = catalog.run(change(Of::Add(node(one, false)))),
                1 => _ = catalog.run(change(Of::Drain(Drain { node: one, cancel: flag }))),
                2 => _ = catalog.run(change(Of::Remove(node(one, true)))),
                3 => _ = catalog.run(change(Of::Rebalance(flag))),
                4 => catalog.take(group, swap(one, other)),
                5 => catalog.take(group, group_step::Step::Join(true)),
                6 => catalog.take(group, group_step::Step::Finish(1)),
                7 => catalog.take(group, group_step::Step::Abandon(1)),
                8 => catalog.take(group, group_step::Step::Prefer(one)),
                9 => {
                    let nodes = placed(&[0, 1, 2, 3], 1);
                    let alter = AlterTopic { name: "t".into(), replicas: Some(one), nodes, ..Default::default() };
                    _ = catalog.run(Change::AlterTopic(alter));
                }
                _ => catalog.replace(group, one, other),
            }
            let members = catalog.configuration(GroupId::METADATA).unwrap();
            let replicas = catalog.configuration(partition).unwrap();
            prop_assert!(replicas.nodes().iter().all(|&node| members.member(node).is_some()));
        }
        prop_assert_eq!(Catalog::restore(&catalog.snapshot()), Ok(catalog));
    }
}
