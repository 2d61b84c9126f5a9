//! Carries messages between replicas, or fails to.

use stamplog_vsr::{Incarnation, MAX_REPLICAS, Message, NodeId};

use super::agenda::{TICK, Time};
use super::world::{Event, Season, World};

#[derive(Clone)]
pub(super) struct Envelope {
    pub(super) from: NodeId,
    pub(super) to: NodeId,
    pub(super) incarnation: Incarnation,
    connection: u32,
    pub(super) message: Message,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Condition {
    #[default]
    Sound,
    Blocked,
    /// It carries for this long, then not for as long, and so on.
    Flapping(Time),
    /// Messages take up to this much longer.
    Slow(Time),
}

/// One direction between two nodes.
#[derive(Default)]
pub(super) struct Link {
    pub(super) condition: Condition,
    /// No more mishaps befall its messages.
    pub(super) healed: bool,
    /// Counts resets, each of which drops what was under way.
    pub(super) connection: u32,
    last_arrival: Time,
}

#[derive(Default)]
pub(super) struct Network([[Link; MAX_REPLICAS]; MAX_REPLICAS]);

impl Network {
    pub(super) fn link(&mut self, from: NodeId, to: NodeId) -> &mut Link {
        &mut self.0[from.0 as usize][to.0 as usize]
    }
}

impl World {
    fn carries(&mut self, from: NodeId, to: NodeId) -> bool {
        match self.network.link(from, to).condition {
            Condition::Sound | Condition::Slow(_) => true,
            Condition::Blocked => false,
            Condition::Flapping(period) => (self.now() / period).is_multiple_of(2),
        }
    }

    /// Whether a heartbeat from `node` would get an answer.
    pub(super) fn can_reach(&mut self, node: NodeId, peer: NodeId) -> bool {
        self[peer].answers_heartbeats(self.now())
            && self.carries(node, peer)
            && self.carries(peer, node)
    }

    pub(super) fn is_delivered(&mut self, envelope: &Envelope) -> bool {
        let &Envelope { from, to, connection, .. } = envelope;
        self.carries(from, to) && self.network.link(from, to).connection == connection
    }

    pub(super) fn send(&mut self, from: NodeId, to: NodeId, message: Message) {
        if !self.carries(from, to) {
            return;
        }
        let &mut Link { condition, healed, connection, last_arrival } = self.network.link(from, to);
        let incarnation = self[from].incarnation_of(from);
        let envelope = Envelope { from, to, incarnation, connection, message };
        if !healed && self.chance(self.plan.mix.mishap) {
            let (repeated, lost) = (self.chance(0.6), self.chance(0.6));
            if repeated {
                let longest = if self.chance(0.3) { 60 * TICK } else { 3 * TICK };
                let delay = self.up_to(longest);
                self.agenda.after(delay, Event::Arrival(envelope.clone()));
            }
            let mishap = match (repeated, lost) {
                (true, true) => Some("late message"),
                (true, false) => Some("repeated message"),
                (false, true) => Some("lost message"),
                (false, false) => None,
            };
            if let Some(mishap) = mishap {
                self.trace.count_fault(mishap);
            }
            if lost {
                return;
            }
        }

        let slowness = if let Condition::Slow(more) = condition { more } else { 0 };
        let mut arrival = self.now() + 1 + self.up_to(self.plan.network_time + slowness);
        if arrival < last_arrival {
            if self.plan.mix.reorders && self.season == Season::Faults {
                self.trace.count_fault("reordered message");
            } else {
                arrival = last_arrival;
            }
        }
        self.network.link(from, to).last_arrival = arrival.max(last_arrival);
        self.agenda.after(arrival - self.now(), Event::Arrival(envelope));
    }
}
