use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stamplog_vsr::Incarnation;

use super::*;

fn sites(racks: &[&str]) -> Vec<Site> {
    let site = |(id, rack): (u32, &&str)| Site {
        node: NodeId(id),
        rack: rack.to_string(),
        is_up: true,
        is_draining: false,
    };
    (0..).zip(racks).map(site).collect()
}

/// Topics of so many partitions, each made on the first `made_on` nodes.
fn groups(topics: &[u32], made_on: u32) -> Vec<(GroupId, Configuration)> {
    let ids = (1..)
        .zip(topics)
        .flat_map(|(topic, &count)| (0..count).map(move |partition| GroupId { topic, partition }));
    ids.map(|id| (id, Configuration::new(0, (0..made_on).map(NodeId).collect()).unwrap())).collect()
}

/// Carries out a few steps of each plan, as the controller does. Gives their number.
fn settle(
    sites: &[Site],
    groups: &mut [(GroupId, Configuration)],
    replicas: usize,
    rebalances: bool,
) -> usize {
    for steps in 0.. {
        assert!(steps <= 20 * groups.len(), "the plans do not end");
        let need = |(group, it): &(GroupId, Configuration)| Need {
            group: *group,
            configuration: it.clone(),
            replicas,
        };
        let tasks = Plan::make(sites, groups.iter().map(need).collect(), rebalances);
        let Some(task) = tasks.first() else { return steps };
        let (_, it) = groups.iter_mut().find(|(group, _)| *group == task.group).unwrap();
        for step in [task.begin.unwrap().unwrap(), Step::Join, Step::Finish] {
            *it = it.after(step, it.epoch() + 1, false, Incarnation(1)).unwrap_or(it.clone());
        }
    }
    unreachable!()
}

/// The most that a node has, less the least.
fn spread(sites: &[Site], nodes: impl Iterator<Item = NodeId> + Clone) -> usize {
    let staying = sites.iter().filter(|site| !site.is_draining);
    let counts = staying.map(|site| nodes.clone().filter(|&it| it == site.node).count());
    counts.clone().max().unwrap() - counts.min().unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn a_rebalance_ends_with_even_replicas_and_none_on_a_draining_node(
        topics in prop::collection::vec(1..9_u32, 1..4),
        (made_on, replicas, spare) in (1..=3_u32, 1..=3_usize, 1..4_usize),
        drains: bool,
    ) {
        let mut sites = sites(&vec![""; 3 + spare]);
        sites[0].is_draining = drains;
        let mut groups = groups(&topics, made_on);
        settle(&sites, &mut groups, replicas, true);
        prop_assert!(groups.iter().all(|(_, it)| it.nodes().len() == replicas));
        let all = groups.iter().flat_map(|(_, it)| it.nodes().iter().copied());
        prop_assert!(!drains || all.clone().all(|node| node != NodeId(0)));
        prop_assert!(spread(&sites, all) <= 1);
        for topic in 1..=topics.len() as u64 {
            let own = groups.iter().filter(|(group, _)| group.topic == topic);
            prop_assert!(spread(&sites, own.flat_map(|(_, it)| it.nodes().iter().copied())) <= 1);
        }
    }
}

#[test]
fn a_grown_cluster_takes_the_fewest_moves_and_spreads_its_primaries() {
    let (sites, mut groups) = (sites(&[""; 5]), groups(&[20], 3));
    assert_eq!(settle(&sites, &mut groups, 3, false), 0);
    let before = groups.clone();
    settle(&sites, &mut groups, 3, true);
    let moved = |((_, now), (_, then)): (&(_, Configuration), &(_, Configuration))| {
        now.members().iter().filter(|it| !now.keeps(then, it.node)).count()
    };
    assert_eq!(groups.iter().zip(&before).map(moved).sum::<usize>(), 24);
    assert_eq!(spread(&sites, groups.iter().map(|(_, it)| it.nodes()[0])), 0);
}

#[test]
fn racks_come_before_an_even_load() {
    let (sites, mut groups) = (sites(&["a", "a", "a", "a", "b", "c"]), groups(&[8], 3));
    settle(&sites, &mut groups, 3, true);
    for (_, configuration) in &groups {
        let racks: BTreeSet<_> =
            configuration.nodes().iter().map(|it| &sites[it.0 as usize].rack).collect();
        assert_eq!(racks.len(), 3);
    }
    assert_eq!(
        spread(&sites[..4], groups.iter().flat_map(|(_, it)| it.nodes().iter().copied())),
        0
    );
}

#[test]
fn a_replica_that_no_node_can_take_stays_and_says_so() {
    let mut sites = sites(&[""; 4]);
    (sites[0].is_draining, sites[3].is_up) = (true, false);
    let (group, configuration) = groups(&[1], 3).remove(0);
    let tasks = Plan::make(&sites, vec![Need { group, configuration, replicas: 3 }], false);
    assert_eq!(tasks[0].begin, Some(Err(NO_NODE)));
}

#[test]
fn the_metadata_grows_only_to_odd_numbers_of_nodes_that_are_up() {
    let wanted = |voters, up, nodes| {
        let mut sites = sites(&vec![""; nodes]);
        sites[up..].iter_mut().for_each(|site| site.is_up = false);
        internal_replicas(&sites, &groups(&[1], voters)[0].1, 5)
    };
    assert_eq!([wanted(1, 2, 2), wanted(1, 2, 3), wanted(1, 3, 3), wanted(3, 4, 4)], [1, 1, 3, 3]);
    assert_eq!([wanted(4, 4, 4), wanted(3, 9, 9), wanted(5, 1, 5), wanted(5, 4, 4)], [4, 5, 5, 4]);
}
