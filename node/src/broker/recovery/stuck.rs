//! Whether a group needs an operator, and what its remaining replicas hold.

use stamplog_proto::peer::{Remains, ReplicaReport, Suspicion};
use stamplog_vsr::{Configuration, NodeId, Quorums, View, Waiver};

use crate::cluster::configuration_from_wire;
use crate::peer::wire::decode_waiver;

/// A group that cannot get a primary with the nodes that are up.
#[derive(Debug)]
pub(super) struct Stuck {
    pub(super) configuration: Configuration,
    pub(super) survivors: Vec<NodeId>,
    /// The records below this stay in any case.
    pub(super) kept_offset: u64,
    /// Those up to here stay only if the operator says so.
    pub(super) stored_offset: u64,
    pub(super) damaged: bool,
    highest_view: View,
}

impl Stuck {
    /// `None` if the group has a primary, or will get one by itself.
    pub(super) fn judge(
        configuration: Configuration,
        up: &[NodeId],
        reports: &[(NodeId, &ReplicaReport)],
    ) -> Option<Self> {
        // Replicas may be ahead of this node's catalog. Those that are behind catch up in moments.
        let of = |(_, report): &(NodeId, &ReplicaReport)| {
            configuration_from_wire(report.configuration.as_ref()?)
        };
        let latest = reports.iter().filter_map(of).chain([configuration]);
        let configuration =
            latest.max_by_key(Configuration::epoch).expect("there is the catalog's");
        let members = configuration.nodes();
        let quorums = Quorums::new(&configuration, Waiver::default());
        let replicas: Vec<(NodeId, Remains)> = (reports.iter())
            .filter(|(node, _)| members.contains(node))
            .map(|(node, report)| (*node, report.remains.unwrap_or_default()))
            .collect();
        let waiver_of = |remains: &Remains| decode_waiver(remains.waiver).unwrap_or_default();
        let waivers = replicas.iter().map(|(_, remains)| waiver_of(remains));
        let waiver = waivers.max_by_key(|waiver| waiver.recency()).unwrap_or_default();
        let those = |test: &dyn Fn(NodeId, &Remains) -> bool| {
            configuration
                .set_of(replicas.iter().filter(|(node, it)| test(*node, it)).map(|it| it.0))
        };

        let takes_part = |node, remains: &Remains| {
            !remains.stalled
                && waiver.counts(&configuration, node)
                && waiver_of(remains).view == waiver.view
        };
        let trusted = those(&|node, r| takes_part(node, r) && r.suspicion() == Suspicion::None);
        // A node that is up will soon open the replica that it does not report yet.
        let is_coming = |node: &NodeId| match replicas.iter().find(|(other, _)| other == node) {
            Some((_, remains)) => takes_part(*node, remains),
            None => up.contains(node) && waiver == Waiver::default(),
        };
        let all_take_part =
            members.iter().filter(|&&node| waiver.counts(&configuration, node)).all(is_coming);
        let is_undecided = those(&|_, r| r.in_doubt || r.suspicion() == Suspicion::Overruled) > 0;
        let has_quorum = !waiver.is_open() && quorums.is_met(trusted);
        if reports.iter().any(|(_, report)| report.leads)
            || has_quorum
            || (all_take_part && !is_undecided)
        {
            return None;
        }

        let committed = reports.iter().map(|(_, report)| report.end_offset).max().unwrap_or(0);
        let stored_offset = replicas.iter().map(|(_, r)| r.stored_offset).fold(committed, u64::max);
        // Only a quorum that the survivors are no part of can have replaced their records.
        let remembering =
            those(&|_, r| !r.stalled && matches!(r.suspicion(), Suspicion::None | Suspicion::Tail));
        let is_latest =
            members.len() == 1 || (!waiver.is_open() && quorums.is_witnessed(remembering));
        Some(Self {
            survivors: replicas.iter().map(|(node, _)| *node).collect(),
            kept_offset: if is_latest { stored_offset } else { committed },
            stored_offset,
            damaged: those(&|_, remains| remains.stalled) > 0,
            highest_view: View(reports.iter().map(|(_, report)| report.view).max().unwrap_or(0)),
            configuration,
        })
    }

    pub(super) fn has_doubtful_records(&self) -> bool {
        self.stored_offset > self.kept_offset
    }

    pub(super) fn waiver(&self, keeps_uncommitted: bool) -> Waiver {
        Waiver::new(&self.configuration, &self.survivors, self.highest_view, keeps_uncommitted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Committed to offset 5, and stored to 8.
    fn replica(suspicion: Suspicion) -> ReplicaReport {
        let remains =
            Remains { stored_offset: 8, suspicion: suspicion.into(), ..Remains::default() };
        ReplicaReport { end_offset: 5, remains: Some(remains), ..ReplicaReport::default() }
    }

    /// The kept offset of a stuck group of `size`, whose first nodes are up with these replicas.
    fn kept(size: u32, replicas: &[ReplicaReport]) -> Option<u64> {
        let configuration = Configuration::new(0, (0..size).map(NodeId).collect()).unwrap();
        let reports: Vec<_> = (0..).map(NodeId).zip(replicas).collect();
        let up: Vec<_> = reports.iter().map(|(node, _)| *node).collect();
        Stuck::judge(configuration, &up, &reports).map(|stuck| stuck.kept_offset)
    }

    #[test]
    fn a_group_that_can_elect_by_itself_is_left_alone() {
        assert_eq!(kept(3, &[Suspicion::None; 2].map(replica)), None);
        assert_eq!(kept(3, &[Suspicion::Tail; 3].map(replica)), None);
    }

    #[test]
    fn uncommitted_records_are_in_doubt_only_if_a_quorum_could_have_replaced_them() {
        assert_eq!(kept(3, &[replica(Suspicion::None)]), Some(5));
        assert_eq!(kept(3, &[Suspicion::None, Suspicion::Wiped].map(replica)), Some(5));
        assert_eq!(kept(3, &[Suspicion::None, Suspicion::Tail].map(replica)), Some(8));
        assert_eq!(kept(2, &[replica(Suspicion::None)]), Some(8));
    }
}
