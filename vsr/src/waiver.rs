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
    pub excused: u64,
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
        let excused = configuration.everyone() & !configuration.set_of(voters.iter().copied());
        let view = View(highest_view.0.saturating_add(Self::VIEW_STRIDE));
        Self { view, excused, keeps_uncommitted }
    }

    /// Whether the group still does without an ordinary quorum.
    pub fn is_open(self) -> bool {
        self.excused != 0
    }

    /// Whether it names members only, and leaves a voter.
    pub fn fits(self, configuration: &Configuration) -> bool {
        self.excused < configuration.everyone()
    }

    /// Whether `node` is a member that is not excused.
    pub fn counts(self, configuration: &Configuration, node: NodeId) -> bool {
        configuration.set_of([node]) & !self.excused != 0
    }

    /// Orders waivers: by their decisions, and an ended one after its open form.
    pub fn recency(self) -> (View, bool) {
        (self.view, !self.is_open())
    }

    /// The same decision in a later configuration, which excuses those who have come since. `None`
    /// if all its voters have gone.
    pub(crate) fn carried(self, from: &Configuration, to: &Configuration) -> Option<Self> {
        let stays =
            |&node: &NodeId| !self.is_open() || (to.keeps(from, node) && self.counts(from, node));
        let voters = to.set_of(to.nodes().iter().copied().filter(stays));
        (voters != 0).then_some(Self { excused: to.everyone() & !voters, ..self })
    }
}
