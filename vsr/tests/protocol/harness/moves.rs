//! Whoever orders the group's configurations, and how the nodes hear of them.

use stamplog_vsr::{Durability, Incarnation, Input, NodeId, Step};

use super::{Cluster, limits};

impl Cluster {
    /// A group that A leads, on the first `size` of five nodes.
    pub(crate) fn with_spares(size: usize, durability: Durability) -> Self {
        let mut cluster = Self::stopped_among(size, 5, durability, limits());
        cluster.ids().for_each(|id| cluster.start(id));
        cluster.settle();
        cluster
    }

    /// Whether a new replica of `id` can have had no predecessor.
    pub(super) fn is_founder(&self, id: NodeId) -> bool {
        let member = self.configuration.member(id);
        self[id].incarnation() == Incarnation(1) && member.is_some_and(|it| it.since == 0)
    }

    /// Whether a primary has served in the latest epoch.
    pub(crate) fn has_served(&self) -> bool {
        self.checker.served == self.configuration.epoch()
    }

    /// Decides on a step, which no node hears of yet. False if it cannot be taken.
    pub(crate) fn decide(&mut self, step: Step) -> bool {
        let after = |departed| {
            self.configuration.after(step, self.configuration.epoch() + 1, false, departed)
        };
        let Some(next) = after(Incarnation(1)) else { return false };
        let gone = self.configuration.nodes().iter().find(|&&id| next.member(id).is_none());
        self.configuration = gone.and_then(|&id| after(self[id].incarnation())).unwrap_or(next);
        self.note(NodeId(0), format!("{step:?} leads to {:?}", self.configuration));
        self.checker.on_configuration(self.configuration.clone());
        true
    }

    /// Lets a node act on the latest configuration.
    pub(crate) fn inform(&mut self, id: NodeId) {
        if self[id].is_running() {
            self.input(id, Input::Reconfigure(self.configuration.clone()));
        }
        let running = self[id].process.as_ref().map(|process| &process.replica);
        let own = running.map(|it| it.configuration()).or(self[id].disk.configuration.as_ref());
        let has_left = running.is_none_or(|replica| replica.is_retired());
        if has_left && own.is_some_and(|own| !self.configuration.keeps(own, id)) {
            self.kill(id);
            self.note(id, "deletes its replica".into());
            self[id].disk.delete();
        }
    }

    /// Takes a step, tells all nodes of it, starts a newcomer, and waits for a primary there.
    #[track_caller]
    pub(crate) fn take(&mut self, step: Step) {
        assert!(self.decide(step), "{step:?} cannot follow {:?}", self.configuration);
        self.ids().for_each(|id| self.inform(id));
        if let Step::Begin { joining: Some(id), .. } = step {
            self.start(id);
        }
        self.run_until(Self::has_served);
        self.settle();
        self.ids().for_each(|id| self.inform(id));
    }

    /// A whole move, as the controller makes it.
    #[track_caller]
    pub(crate) fn replace(&mut self, leaving: Option<NodeId>, joining: Option<NodeId>) {
        self.take(Step::Begin { leaving, joining });
        if let Some(id) = joining {
            self.run_until(|cluster| cluster[id].replica().suspicion().is_none());
            self.take(Step::Join);
        }
        self.take(Step::Finish);
    }
}
