//! An operator's decision that a group goes on without its quorum.
//!
//! The replicas that are left, the *voters*, start again from the best of their logs, after a
//! large gap. The others are *excused*: their nodes must come back empty, and then copy the log
//! without counting. Meanwhile a quorum is all voters, and only synced entries count, since there
//! is no copy to spare. The primary ends the waiver once an ordinary quorum holds every commit,
//! which is the one thing that ordinary quorums need.

use crate::{Configuration, NodeId, View};

/// The latest such decision. The default is that there has been none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Waiver {
    /// The first view after the decision. It also orders the decisions.
    pub view: View,
    /// A bit for each excused member, in the configuration's order. 0 once the waiver has ended.
    pub excused: u8,
    /// Whether the voters keep records that they do not know to be committed. The lost replicas
    /// may have acknowledged those, or may have given their offsets to other records.
    pub keeps_uncommitted: bool,
}

impl Waiver {
    /// How far the views jump, so as to pass any that the lost replicas reached.
    const VIEW_STRIDE: u64 = 1 << 20;

    /// A decision to go on with `voters`, of which none has passed `highest_view`.
    pub fn new(
        configuration: &Configuration,
        voters: &[NodeId],
        highest_view: View,
        keeps_uncommitted: bool,
    ) -> Self {
        let members = configuration.nodes().iter().enumerate();
        let excused = members.filter(|(_, node)| !voters.contains(node)).map(|(at, _)| 1 << at);
        let view = View(highest_view.0.saturating_add(Self::VIEW_STRIDE));
        Self { view, excused: excused.sum(), keeps_uncommitted }
    }

    /// Whether the group still does without an ordinary quorum.
    pub fn is_open(self) -> bool {
        self.excused != 0
    }

    /// Whether it names members only, and leaves a voter.
    pub fn fits(self, configuration: &Configuration) -> bool {
        u32::from(self.excused) < (1 << configuration.nodes().len()) - 1
    }

    /// Whether `node` is a member that counts.
    pub fn counts(self, configuration: &Configuration, node: NodeId) -> bool {
        let at = configuration.nodes().iter().position(|member| *member == node);
        at.is_some_and(|at| self.excused & (1 << at) == 0)
    }

    /// Orders waivers: by their decisions, and an ended one after its open form.
    pub fn recency(self) -> (View, bool) {
        (self.view, !self.is_open())
    }

    pub(crate) fn quorums(self, configuration: &Configuration) -> Quorums {
        let all = configuration.nodes().len() - self.excused.count_ones() as usize;
        let quorum = if self.is_open() { all } else { configuration.quorum() };
        Quorums { all, quorum, witnesses: all - quorum + 1 }
    }
}

/// Numbers of the members that count.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quorums {
    pub(crate) all: usize,
    pub(crate) quorum: usize,
    /// The fewest that include a member of every quorum.
    pub(crate) witnesses: usize,
}
