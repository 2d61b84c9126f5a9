//! Faults of the network.

use stamplog_vsr::NodeId;

use super::Fault;
use crate::protocol::agenda::TICK;
use crate::protocol::network::Condition;
use crate::protocol::plan::pick;
use crate::protocol::world::World;

type Links = Vec<(NodeId, NodeId)>;

/// Both directions of each link from one of `these` to one of `those`.
fn between(these: &[NodeId], those: &[NodeId]) -> Links {
    these.iter().flat_map(|&a| those.iter().flat_map(move |&b| [(a, b), (b, a)])).collect()
}

impl World {
    pub(super) fn strike_links(&mut self, node: NodeId, fault: Fault) {
        let peers: Vec<_> = self.peers_of(node).collect();
        if peers.is_empty() {
            return;
        }
        let peer = pick(&mut self.random, &peers);
        let victims = if self.chance(0.5) { &peers[..] } else { &[peer] };
        let (name, links, condition) = match fault {
            Fault::Isolate => ("isolation", between(&[node], &peers), Condition::Blocked),
            Fault::Split => {
                let (mut these, mut those) = (vec![node], vec![peer]);
                for &other in peers.iter().filter(|&&other| other != peer) {
                    if self.chance(0.5) { &mut these } else { &mut those }.push(other);
                }
                ("partition", between(&these, &those), Condition::Blocked)
            }
            Fault::OneWay => {
                let (mut links, outgoing) = (between(&[node], victims), self.chance(0.5));
                links.retain(|&(from, _)| (from == node) == outgoing);
                ("one-way partition", links, Condition::Blocked)
            }
            // `node` is the only one that reaches both halves.
            Fault::Bridge => {
                let (these, those) = peers.split_at(peers.len() / 2);
                ("bridge", between(these, those), Condition::Blocked)
            }
            Fault::Flap => {
                let period = TICK / 2 + self.up_to(10 * TICK);
                ("flapping link", between(&[node], victims), Condition::Flapping(period))
            }
            Fault::SlowLink => {
                ("slow link", between(&[node], victims), Condition::Slow(self.up_to(10 * TICK)))
            }
            _ => return self.reset_connection(node, peer),
        };
        self.impose(node, name, links, condition);
    }

    /// `node` reaches `peer`, and nobody else.
    pub(super) fn tether(&mut self, node: NodeId, peer: NodeId) {
        let others: Vec<_> = self.peers_of(node).filter(|&other| other != peer).collect();
        self.set_links(&between(&[node], &[peer]), Condition::Sound);
        self.impose(node, "bridge", between(&[node], &others), Condition::Blocked);
    }

    fn impose(&mut self, node: NodeId, name: &'static str, links: Links, condition: Condition) {
        let shown: Vec<_> = links.iter().map(|(from, to)| (from.0, to.0)).collect();
        self.trace.fault(node, name, format_args!(" {shown:?}"));
        self.set_links(&links, condition);
        self.cure_later(move |world| {
            world.trace.tell(node, format_args!("the {name} ends {shown:?}"));
            world.set_links(&links, Condition::Sound);
        });
    }

    fn set_links(&mut self, links: &Links, condition: Condition) {
        links.iter().for_each(|&(from, to)| self.network.link(from, to).condition = condition);
    }

    fn reset_connection(&mut self, node: NodeId, peer: NodeId) {
        self.trace.fault(node, "reset connection", format_args!(" to node {peer}"));
        for (from, to) in between(&[node], &[peer]) {
            self.network.link(from, to).connection += 1;
            if self[from].is_awake() {
                self.on_node(from, |world| world.set_reachable(from, to, false));
            }
        }
    }
}
