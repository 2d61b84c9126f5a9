//! What a process knows of its peers: who answers, and as which incarnation.

use stamplog_storage::{Cluster, Identity, Member};
use stamplog_vsr::{Incarnation, Input, NodeId};

use super::survivable;
use crate::protocol::network::Envelope;
use crate::protocol::paths;
use crate::protocol::world::{Outcome, World};

pub(super) fn identity(node: NodeId, incarnations: &[Incarnation]) -> Identity {
    let member = |(id, &incarnation): (u32, &Incarnation)| Member {
        node: NodeId(id),
        directory: incarnation.0.into(),
        incarnation,
        is_gone: false,
        card: Default::default(),
    };
    let members: Vec<_> = (0..).zip(incarnations).map(member).collect();
    let directory = members[node.0 as usize].directory;
    let metadata = stamplog_vsr::Configuration::new(0, members.iter().map(|it| it.node).collect());
    let metadata = metadata.expect("the plan has 1 to 5 nodes");
    Identity { node, directory, cluster: Some(Cluster { id: 1, members, metadata }) }
}

impl World {
    pub(in crate::protocol) fn arrive(&mut self, envelope: Envelope) -> Outcome {
        let Envelope { from, to, incarnation, .. } = envelope;
        if self[to].process.is_none() || !self.is_delivered(&envelope) {
            return Ok(());
        }
        if incarnation < self[to].incarnation_of(from) {
            self.trace.reach(paths::SUPERSEDED);
        } else if self.admit(to, from, incarnation)? && self[to].running().is_some() {
            self.sight_message(to, &envelope.message);
            self.step(to, Input::Message { from, message: envelope.message })?;
            self.flush_soon(to);
        }
        Ok(())
    }

    pub(super) fn watch_peers(&mut self, node: NodeId) -> Outcome {
        for peer in self.peers_of(node) {
            let reachable = self.can_reach(node, peer);
            if reachable != self[node].process().reachable[peer.0 as usize]
                && self.chance(self.plan.vigilance)
                && (!reachable || self.admit(node, peer, self[peer].incarnation_of(peer))?)
            {
                self.set_reachable(node, peer, reachable)?;
            }
        }
        Ok(())
    }

    pub(in crate::protocol) fn set_reachable(
        &mut self,
        node: NodeId,
        peer: NodeId,
        reachable: bool,
    ) -> Outcome {
        self[node].process().reachable[peer.0 as usize] = reachable;
        self.step(node, Input::Reachable(peer, reachable))
    }

    /// Stores what the driver's contract asks before `node` listens to `peer`, and no more. False
    /// if the disk does not allow that now.
    fn admit(&mut self, node: NodeId, peer: NodeId, incarnation: Incarnation) -> Outcome<bool> {
        let introduces = self[node].incarnation_of(node) > Incarnation(1)
            && incarnation == self[peer].incarnation_of(peer)
            && !self[node].process().introduced[peer.0 as usize];
        if !introduces && incarnation == self[node].incarnation_of(peer) {
            return Ok(true);
        }
        let mut known = self[node].incarnations.clone();
        known[peer.0 as usize] = incarnation;
        if introduces {
            known.iter_mut().zip(&self[peer].incarnations).for_each(|(a, b)| *a = *b.max(a));
        }
        if known != self[node].incarnations {
            let stored = self[node].process().dir.store_identity(&identity(node, &known));
            if survivable(stored)?.is_err() {
                return Ok(false);
            }
            self[node].incarnations = known;
            self.tell_of_incarnations(node)?;
        }
        self[node].process().introduced[peer.0 as usize] |= introduces;
        Ok(true)
    }

    /// Has `node` refuse the old disks of the `lost` nodes. False if it cannot store that.
    pub(in crate::protocol) fn write_off(
        &mut self,
        node: NodeId,
        lost: &[NodeId],
    ) -> Outcome<bool> {
        for &peer in lost {
            if !self.admit(node, peer, self[peer].incarnation_of(peer))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn tell_of_incarnations(&mut self, node: NodeId) -> Outcome {
        self.nodes().try_for_each(|member| {
            self.step(node, Input::Incarnation(member, self[node].incarnation_of(member)))
        })
    }

    /// Gives a replica that has just started all that its process knows.
    pub(super) fn tell_of_nodes(&mut self, node: NodeId) -> Outcome {
        self.tell_of_incarnations(node)?;
        for peer in self.peers_of(node) {
            if self[node].process().reachable[peer.0 as usize] {
                self.step(node, Input::Reachable(peer, true))?;
            }
        }
        self.tell_of_willingness(node)
    }
}
