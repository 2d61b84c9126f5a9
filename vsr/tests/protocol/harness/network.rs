//! Messages on their way, and the rules that drop them or hold them back.

use std::collections::{BTreeSet, VecDeque};

use stamplog_vsr::{Body, Incarnation, Message, NodeId};

#[derive(Clone, Debug)]
pub(crate) struct Envelope {
    pub(crate) from: NodeId,
    pub(crate) to: NodeId,
    /// The sender's.
    pub(crate) incarnation: Incarnation,
    pub(crate) message: Message,
}

/// A [`Body`] without its fields, and with heartbeats told apart from entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Entries,
    Heartbeat,
    PrepareOk,
    PreVote,
    Vote,
    StartView,
    Recovery,
    RecoveryResponse,
    Wake,
    Configuration,
}

impl Envelope {
    pub(crate) fn kind(&self) -> Kind {
        match &self.message.body {
            Body::Prepare(prepare) if prepare.entries.is_empty() => Kind::Heartbeat,
            Body::Prepare(_) => Kind::Entries,
            Body::PrepareOk(_) => Kind::PrepareOk,
            Body::StartViewChange(_) => Kind::PreVote,
            Body::DoViewChange(_) => Kind::Vote,
            Body::StartView(_) => Kind::StartView,
            Body::Recovery { .. } => Kind::Recovery,
            Body::RecoveryResponse { .. } => Kind::RecoveryResponse,
            Body::Wake => Kind::Wake,
            Body::Configuration(_) => Kind::Configuration,
        }
    }

    pub(crate) fn acknowledges(&self) -> bool {
        matches!(&self.message.body, Body::PrepareOk(ok) if ok.acknowledged.is_some())
    }

    pub(crate) fn is(&self, kind: Kind, from: NodeId, to: NodeId) -> bool {
        (self.kind(), self.from, self.to) == (kind, from, to)
    }
}

type Filter = Box<dyn Fn(&Envelope) -> bool>;

#[derive(Default)]
pub(crate) struct Network {
    pub(crate) in_flight: VecDeque<Envelope>,
    pub(crate) held: Vec<Envelope>,
    /// Every message that was ever sent, whatever became of it.
    pub(crate) sent: Vec<Envelope>,
    /// The directions, as (from, to), in which nothing arrives.
    pub(super) blocked: BTreeSet<(NodeId, NodeId)>,
    holds: Vec<Filter>,
    drops: Vec<Filter>,
}

impl Network {
    pub(super) fn send(&mut self, envelope: Envelope) {
        self.sent.push(envelope.clone());
        let matches = |filters: &[Filter]| filters.iter().any(|filter| filter(&envelope));
        if matches(&self.holds) {
            self.held.push(envelope);
        } else if !matches(&self.drops) && self.carries(envelope.from, envelope.to) {
            self.in_flight.push_back(envelope);
        }
    }

    pub(super) fn carries(&self, from: NodeId, to: NodeId) -> bool {
        !self.blocked.contains(&(from, to))
    }

    /// Holds such messages back from now on, even from a rule that would drop them.
    pub(crate) fn hold(&mut self, filter: impl Fn(&Envelope) -> bool + 'static) {
        self.holds.push(Box::new(filter));
    }

    /// Drops such messages from now on. Their nodes still seem reachable.
    pub(crate) fn lose(&mut self, filter: impl Fn(&Envelope) -> bool + 'static) {
        self.drops.push(Box::new(filter));
    }

    /// Lets new messages pass again, and hands over those that were held.
    pub(crate) fn clear_rules(&mut self) -> Vec<Envelope> {
        self.holds.clear();
        self.drops.clear();
        std::mem::take(&mut self.held)
    }

    /// Lets new messages pass again, after those that were held.
    pub(crate) fn release(&mut self) {
        let held = self.clear_rules();
        self.in_flight.extend(held);
    }
}
