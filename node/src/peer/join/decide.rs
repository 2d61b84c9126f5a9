//! What a node with an empty data directory does about its peers' answers.

use std::collections::BTreeMap;

use stamplog_storage::{Cluster, Member};
use stamplog_vsr::{Incarnation, NodeId, Quorums, Waiver};

use crate::cluster::{NO_DIRECTORY, merge};

#[derive(Clone, Debug)]
pub(super) enum Answer {
    /// It has not joined, and would found a cluster with this node.
    Empty(Member),
    /// It has not joined, and can only do that.
    Waiting,
    /// `is_current` is false until it has read its journal.
    Member { cluster: Cluster, is_current: bool },
}

impl Answer {
    pub(super) fn members(&self) -> &[Member] {
        match self {
            Self::Empty(_) | Self::Waiting => &[],
            Self::Member { cluster, .. } => &cluster.members,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Found(Vec<Member>),
    Join(Cluster),
    /// The cluster has no place for this node.
    Enlist,
    Claim {
        cluster: u128,
        incarnation: Incarnation,
    },
    Wait(&'static str),
    /// No node that answers is in a cluster, and it is not for this one to found it now.
    Unfounded,
    /// The nodes that answer are in more than one cluster.
    Divided,
}

/// `founders` are in order, and none for a node that may only join.
pub(super) fn decide(
    own: &Member,
    founders: &[NodeId],
    answers: &BTreeMap<NodeId, Answer>,
) -> Step {
    let (mut clusters, mut current, mut members) = (Vec::new(), Vec::new(), Vec::new());
    let mut empty = vec![own.clone()];
    for (&node, answer) in answers {
        match answer {
            Answer::Member { cluster, is_current } => {
                clusters.push(cluster);
                current.extend(is_current.then_some(node));
                cluster.members.iter().for_each(|member| _ = merge(&mut members, member));
            }
            Answer::Empty(member) => _ = merge(&mut empty, member),
            Answer::Waiting => {}
        }
    }
    let Some(latest) = clusters.iter().max_by_key(|cluster| cluster.metadata.epoch()) else {
        let is_complete = empty.iter().map(|member| &member.node).eq(founders);
        return if is_complete && founders[0] == own.node {
            Step::Found(empty)
        } else {
            Step::Unfounded
        };
    };
    if clusters.iter().any(|cluster| cluster.id != latest.id) {
        return Step::Divided;
    }

    let merged = Cluster { members, ..Cluster::clone(latest) };
    let account = |cluster: &Cluster| {
        let member = cluster.members.iter().find(|it| it.node == own.node && !it.is_gone);
        member.map(|it| (it.incarnation, it.directory))
    };
    let Some((known, _)) = account(&merged) else { return Step::Enlist };
    if merged.metadata.member(own.node).is_none() {
        let behind = Step::Wait("the peers that answer have no place for it in the metadata");
        return if founders.is_empty() { Step::Enlist } else { behind };
    }
    let mut accounts = clusters.iter().filter_map(|cluster| account(cluster));
    let rivals =
        accounts.any(|(incarnation, directory)| incarnation == known && directory != own.directory);
    if !rivals && known == Incarnation(1) {
        return Step::Join(merged);
    }
    // Any two such sets of nodes overlap, so each incarnation finds the number of the one before. And
    // each meets every quorum, so the metadata has had no primary in an epoch later than theirs.
    let quorums = Quorums::new(&merged.metadata, Waiver::default());
    let heard = merged.metadata.set_of(current.iter().copied());
    let suffice =
        quorums.is_witnessed(heard) && quorums.is_met(heard | merged.metadata.set_of([own.node]));
    // A node that was given up cannot know of a later one, and may never answer.
    let is_heard = |member: &Member| {
        let is_empty =
            matches!(answers.get(&member.node), Some(Answer::Empty(_) | Answer::Waiting));
        member.node == own.node
            || member.directory == NO_DIRECTORY
            || is_empty
            || current.contains(&member.node)
    };
    if !suffice && !merged.members.iter().all(is_heard) {
        return Step::Wait("its data directory is empty, and too few peers answer for it to join");
    }
    if !rivals && clusters.iter().all(|cluster| account(cluster) == Some((known, own.directory))) {
        return Step::Join(merged);
    }
    Step::Claim { cluster: merged.id, incarnation: if rivals { known.next() } else { known } }
}

#[cfg(test)]
mod tests {
    use stamplog_vsr::Configuration;

    use super::*;

    const FOUNDERS: [NodeId; 3] = [NodeId(0), NodeId(1), NodeId(2)];

    fn member(node: u32, (directory, incarnation): (u128, u64)) -> Member {
        let (node, incarnation) = (NodeId(node), Incarnation(incarnation));
        Member { node, directory, incarnation, is_gone: false, card: Default::default() }
    }

    /// A cluster of three, given as the directory and incarnation of each node.
    fn cluster(members: [(u128, u64); 3]) -> Cluster {
        let members = (0..).zip(members).map(|(node, it)| member(node, it)).collect();
        Cluster { id: 7, members, metadata: Configuration::new(0, FOUNDERS.into()).unwrap() }
    }

    fn node_0_on(directory: u128, answers: &[Answer]) -> Step {
        let answers = (1..).map(NodeId).zip(answers.iter().cloned()).collect();
        decide(&member(0, (directory, 1)), &FOUNDERS, &answers)
    }

    fn of(cluster: Cluster) -> Answer {
        Answer::Member { cluster, is_current: true }
    }

    fn knowing(directory: u128, incarnation: u64) -> Answer {
        of(cluster([(directory, incarnation), (11, 1), (12, 1)]))
    }

    fn claim(incarnation: u64) -> Step {
        Step::Claim { cluster: 7, incarnation: Incarnation(incarnation) }
    }

    #[test]
    fn a_cluster_is_founded_only_by_its_lowest_node_and_with_all_nodes() {
        let empty = |node| Answer::Empty(member(node, (10 + u128::from(node), 1)));
        assert_eq!(node_0_on(10, &[empty(1)]), Step::Unfounded);
        let founded = Step::Found(cluster([(10, 1), (11, 1), (12, 1)]).members);
        assert_eq!(node_0_on(10, &[empty(1), empty(2)]), founded);

        let answers = [0, 2].map(|node| (NodeId(node), empty(node))).into();
        assert_eq!(decide(&member(1, (11, 1)), &FOUNDERS, &answers), Step::Unfounded);
        assert_eq!(decide(&member(0, (10, 1)), &[], &BTreeMap::new()), Step::Unfounded);
    }

    #[test]
    fn a_node_that_can_only_join_is_heard_but_founds_nothing() {
        assert_eq!(node_0_on(20, &[knowing(10, 1), Answer::Waiting]), claim(2));
        assert_eq!(node_0_on(10, &[Answer::Waiting, Answer::Waiting]), Step::Unfounded);
    }

    #[test]
    fn peers_in_two_clusters_are_joined_in_neither() {
        let other = of(Cluster { id: 8, ..cluster([(10, 1), (11, 1), (12, 1)]) });
        assert_eq!(node_0_on(10, &[knowing(10, 1), other]), Step::Divided);
    }

    #[test]
    fn a_founder_joins_on_the_word_of_one_member() {
        let joined = Step::Join(cluster([(10, 1), (11, 1), (12, 1)]));
        assert_eq!(node_0_on(10, &[knowing(10, 1)]), joined);
    }

    #[test]
    fn a_wiped_node_joins_only_when_both_others_have_stored_its_next_incarnation() {
        assert!(matches!(node_0_on(20, &[knowing(10, 1)]), Step::Wait(_)));
        assert_eq!(node_0_on(20, &[knowing(10, 1), knowing(10, 1)]), claim(2));
        assert_eq!(node_0_on(20, &[knowing(20, 2), knowing(10, 1)]), claim(2));
        assert!(matches!(node_0_on(20, &[knowing(20, 2)]), Step::Wait(_)));
        let stored = [knowing(20, 2), knowing(20, 2)];
        assert_eq!(node_0_on(20, &stored), Step::Join(cluster([(20, 2), (11, 1), (12, 1)])));
    }

    #[test]
    fn a_peer_that_has_not_read_its_journal_is_no_witness() {
        let starting =
            Answer::Member { cluster: cluster([(10, 1), (11, 1), (12, 1)]), is_current: false };
        assert!(matches!(node_0_on(20, &[knowing(10, 1), starting]), Step::Wait(_)));
    }

    #[test]
    fn a_wiped_node_waits_for_the_voters_of_the_latest_epoch() {
        let mut later = cluster([(10, 1), (11, 1), (12, 1)]);
        later.members.extend([member(3, (13, 2)), member(4, (14, 2))]);
        later.metadata = Configuration::new(9, [0, 3, 4].map(NodeId).into()).unwrap();
        assert!(matches!(node_0_on(20, &[knowing(10, 1), of(later)]), Step::Wait(_)));
    }

    #[test]
    fn a_decommissioned_node_must_be_added_again() {
        let mut later = cluster([(NO_DIRECTORY, 65), (11, 1), (12, 1)]);
        later.members[0].is_gone = true;
        assert_eq!(node_0_on(20, &[knowing(10, 1), of(later)]), Step::Enlist);
    }

    #[test]
    fn a_replacement_does_not_wait_for_a_node_that_was_given_up() {
        let survivor = |own| of(cluster([own, (11, 1), (NO_DIRECTORY, 2)]));
        assert_eq!(node_0_on(20, &[survivor((NO_DIRECTORY, 2))]), claim(3));
        assert!(matches!(node_0_on(20, &[survivor((20, 3))]), Step::Join(_)));
    }

    #[test]
    fn a_number_that_another_directory_has_claimed_is_skipped() {
        assert_eq!(node_0_on(30, &[knowing(20, 2), knowing(30, 2)]), claim(3));
    }

    #[test]
    fn two_empty_nodes_beside_a_member_found_nothing() {
        assert_eq!(node_0_on(20, &[Answer::Empty(member(1, (21, 1))), knowing(10, 1)]), claim(2));
    }
}
