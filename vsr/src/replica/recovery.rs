//! How a replica that may have forgotten something comes to be trusted again.
//!
//! It asks enough of the others to meet every quorum that it could have been part of. If they are
//! all in one view, no later view has its vote, and that view's primary holds all that it can
//! have acknowledged.

use std::collections::BTreeMap;

use super::{Replica, Status};
use crate::{Body, Incarnation, NodeId, Notice, OpNumber};

/// A suspect's progress within one view.
#[derive(Debug, Default)]
pub(super) struct Recovery {
    pub(super) asked_at: Option<u64>,
    /// Who has answered, and with which head.
    answers: BTreeMap<NodeId, Option<OpNumber>>,
    /// How far the view's log must be copied and synced.
    pub(super) target: Option<OpNumber>,
}

impl Replica {
    pub(super) fn flush_recovery(&mut self) {
        let needed = self.hard.suspicion.is_some() && self.recovery.target.is_none();
        let due = self.timers.is_due(self.recovery.asked_at, self.setup.limits.heartbeat_ticks);
        if needed && due && matches!(self.status, Status::Backup(_)) {
            self.recovery.asked_at = Some(self.timers.now);
            let incarnations = self.incarnations.clone();
            self.broadcast(&Body::Recovery { nonce: self.setup.nonce, incarnations });
        }
    }

    pub(super) fn on_recovery(&mut self, from: NodeId, nonce: u64, known: &[Incarnation]) {
        if self.accept_incarnations(from, known) && self.hard.suspicion.is_none() {
            let head = matches!(self.status, Status::Primary(_)).then_some(self.log.head().op);
            let incarnations = self.incarnations.clone();
            self.send(from, Body::RecoveryResponse { nonce, head, incarnations });
        }
    }

    pub(super) fn on_recovery_response(
        &mut self,
        from: NodeId,
        nonce: u64,
        head: Option<OpNumber>,
        known: &[Incarnation],
    ) {
        let awaited = self.hard.suspicion.is_some() && self.recovery.target.is_none();
        if !self.accept_incarnations(from, known) || nonce != self.setup.nonce || !awaited {
            return;
        }
        if self.takes_part(from) {
            self.recovery.answers.insert(from, head);
        }
        if self.quorums().is_witnessed(self.set_of(self.recovery.answers.keys().copied())) {
            self.recovery.target = self.recovery.answers.get(&self.primary_id()).copied().flatten();
        }
    }

    pub(super) fn end_suspicion(&mut self) {
        if self.hard.suspicion.take().is_some() {
            self.recovery = Recovery::default();
            self.notice(Notice::Trusted);
        }
    }

    /// Learns what a message's sender knows. False if the sender itself has been superseded.
    pub(super) fn accept_incarnations(&mut self, from: NodeId, known: &[Incarnation]) -> bool {
        if known.len() != self.incarnations.len() {
            self.violation(from, "it lists another number of replicas");
            return false;
        }
        for (index, &incarnation) in known.iter().enumerate() {
            self.learn_incarnation(self.setup.configuration.nodes()[index], incarnation);
        }
        self.index_of(from).is_some_and(|index| known[index] == self.incarnations[index])
    }

    /// A wiped node has forgotten its vote, and its successor may be back in an earlier view. So
    /// what its predecessor said stops counting, even if it was counted already.
    pub(super) fn learn_incarnation(&mut self, node: NodeId, incarnation: Incarnation) {
        let Some(index) = self.index_of(node) else { return };
        if incarnation <= self.incarnations[index] {
            return;
        }
        self.incarnations[index] = incarnation;
        self.wake();
        self.pre_votes.remove(&node);
        self.recovery.answers.remove(&node);
        if let Status::ViewChange(election) = &mut self.status {
            election.votes.remove(&node);
        }
    }
}
