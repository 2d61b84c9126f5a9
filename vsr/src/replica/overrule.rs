//! Taking up a [`Waiver`], from the operator or from a peer, and ending it.

use super::{Replica, Status};
use crate::{Durability, NodeId, Notice, OpNumber, Quorums, Suspicion, View, Waiver};

impl Replica {
    pub(super) fn on_overrule(&mut self, waiver: Waiver) {
        let configuration = &self.setup.configuration;
        let applies = waiver.fits(configuration) && waiver.counts(configuration, self.setup.id);
        if !applies || waiver.view <= self.hard.view || matches!(self.status, Status::Closed) {
            return;
        }
        let first = configuration.nodes().iter().find(|&&node| waiver.counts(configuration, node));
        let view = configuration.next_view_of(*first.expect("we count"), View(waiver.view.0 - 1));
        (self.hard.waiver, self.hard.suspicion) = (waiver, Some(Suspicion::Overruled));
        self.enter_view_change(view);
        self.notice(Notice::Overruled);
    }

    /// Whether a message that carries `waiver` belongs to our history, taking it up if it is news.
    pub(super) fn accept_waiver(&mut self, waiver: Waiver) -> bool {
        let own = self.hard.waiver;
        if waiver == own {
            return true;
        }
        let configuration = &self.setup.configuration;
        if waiver.recency() <= own.recency() || !waiver.fits(configuration) {
            return false;
        }
        if waiver.view > own.view {
            // A log from before the decision may hold what the voters have replaced. And a voter
            // that has since been wiped must not lead the others with nothing.
            let is_voter = waiver.is_open() && waiver.counts(configuration, self.setup.id);
            if is_voter || self.log.head().op > OpNumber(0) {
                return false;
            }
            self.hard.suspicion = Some(Suspicion::Wiped);
        }
        self.hard.waiver = waiver;
        self.save();
        true
    }

    /// Repeated before every vote, so that a crash cannot bring the records back.
    pub(super) fn drop_uncommitted(&mut self) {
        let must = self.hard.suspicion == Some(Suspicion::Overruled)
            && !self.hard.waiver.keeps_uncommitted
            && matches!(self.status, Status::ViewChange(_) | Status::Resigned);
        if must && self.has_uncommitted_records() {
            self.cut(self.log.certain());
        }
    }

    pub(super) fn end_waiver(&mut self) {
        self.hard.waiver.excused = 0;
        self.save();
        self.notice(Notice::QuorumRestored);
    }

    /// Whether `node` is a member that is not excused.
    pub(super) fn takes_part(&self, node: NodeId) -> bool {
        self.hard.waiver.counts(&self.setup.configuration, node)
    }

    /// Whether `node` counts towards a quorum, given that it is trusted.
    pub(super) fn counts(&self, node: NodeId) -> bool {
        self.set_of([node]) & self.quorums().voters() != 0
    }

    pub(super) fn quorums(&self) -> Quorums {
        Quorums::new(&self.setup.configuration, self.hard.waiver)
    }

    pub(super) fn set_of(&self, nodes: impl IntoIterator<Item = NodeId>) -> u64 {
        self.setup.configuration.set_of(nodes)
    }

    /// The members that can be reached, this one included.
    pub(super) fn within_reach(&self) -> u64 {
        self.set_of(self.reachable.iter().copied())
    }

    pub(super) fn reaches_quorum(&self) -> bool {
        self.quorums().is_met(self.within_reach())
    }

    pub(super) fn durability(&self) -> Durability {
        if self.hard.waiver.is_open() { Durability::Persisted } else { self.setup.durability }
    }
}
