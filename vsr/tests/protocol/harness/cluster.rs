//! The replicas of one group, and the events that move them.

use std::ops::{Index, IndexMut};

use bytes::Bytes;
use stamplog_vsr::{
    Configuration, Durability, EntryKind, Input, Limits, NodeId, Offset, OpNumber, Request, Ticket,
};

use super::checker::Checker;
use super::network::Network;
use super::node::Node;
use super::trace::Trace;

/// Something that can happen without time passing.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    Flush(NodeId),
    /// The message at this place in the network arrives.
    Deliver(usize),
    /// This many of a node's saves become durable.
    Saves(NodeId, usize),
    Sync(NodeId),
    Load(NodeId),
    /// The first node finds out whether it can reach the second.
    Probe(NodeId, NodeId),
}

pub(crate) struct Cluster {
    /// The latest. Nodes may not have heard of it.
    pub(crate) configuration: Configuration,
    pub(crate) durability: Durability,
    pub(crate) limits: Limits,
    pub(crate) announce_commits: bool,
    pub(crate) nodes: Vec<Node>,
    pub(crate) network: Network,
    pub(crate) checker: Checker,
    pub(super) trace: Trace,
    /// Counts the runs of all nodes, for their nonces.
    pub(super) runs: u64,
}

impl Index<NodeId> for Cluster {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }
}

impl IndexMut<NodeId> for Cluster {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0 as usize]
    }
}

impl Cluster {
    /// A new group, none of whose nodes has been started.
    pub(crate) fn stopped(size: usize, durability: Durability, limits: Limits) -> Self {
        Self::stopped_among(size, size, durability, limits)
    }

    /// The same on the first of so many `nodes`.
    pub(crate) fn stopped_among(
        size: usize,
        nodes: usize,
        durability: Durability,
        limits: Limits,
    ) -> Self {
        let ids: Vec<_> = (0..nodes as u32).map(NodeId).collect();
        let configuration = Configuration::new(1, ids[..size].to_vec()).expect("1 to 5 replicas");
        Self {
            checker: Checker::new(configuration.clone(), durability),
            configuration,
            durability,
            limits,
            announce_commits: false,
            nodes: ids.into_iter().map(|id| Node::new(id, nodes)).collect(),
            network: Network::default(),
            trace: Trace::default(),
            runs: 0,
        }
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    pub(crate) fn now(&self) -> u64 {
        self.trace.now
    }

    pub(crate) fn history(&self) -> String {
        self.trace.render(usize::MAX)
    }

    /// What could happen next, the most urgent first.
    pub(crate) fn events(&self) -> Vec<Event> {
        let (mut events, mut completions) = (Vec::new(), Vec::new());
        for node in &self.nodes {
            let Some(process) = node.process.as_ref().filter(|_| node.is_running()) else {
                continue;
            };
            for peer in self.ids().filter(|&peer| peer != node.id) {
                if process.reachable.contains(&peer) != self.can_reach(node.id, peer) {
                    events.push(Event::Probe(node.id, peer));
                }
            }
            if process.needs_flush {
                events.push(Event::Flush(node.id));
            }
            if node.disk.pending_saves() > 0 && !node.ailments.saves_stall {
                completions.push(Event::Saves(node.id, node.disk.pending_saves()));
            }
            if node.disk.is_syncing() && !node.ailments.syncs_stall {
                completions.push(Event::Sync(node.id));
            }
            if !process.loads.is_empty() && !node.ailments.loads_stall {
                completions.push(Event::Load(node.id));
            }
        }
        let in_flight = self.network.in_flight.iter().enumerate();
        let arrivals = in_flight.filter(|(_, envelope)| !self[envelope.to].ailments.paused);
        events.extend(arrivals.map(|(index, _)| Event::Deliver(index)));
        events.extend(completions);
        events
    }

    pub(super) fn can_reach(&self, from: NodeId, to: NodeId) -> bool {
        // Later than a backup that is awake gives up, so that this is tested too.
        let hangs = self[to].ailments.paused
            && self[to].ailments.paused_ticks > 2 * self.limits.silence_ticks;
        self[to].is_up()
            && !hangs
            && self.network.carries(from, to)
            && self.network.carries(to, from)
    }

    pub(crate) fn perform(&mut self, event: Event) {
        match event {
            Event::Flush(id) => self.input(id, Input::Flush),
            Event::Deliver(index) => {
                let envelope = self.network.in_flight.remove(index).expect("it is in flight");
                if self.network.carries(envelope.from, envelope.to) {
                    self.deliver(envelope);
                }
            }
            Event::Saves(id, count) => {
                let save = self[id].disk.finish_saves(count).expect("a save is under way");
                self.input(id, Input::Saved(save));
            }
            Event::Sync(id) => {
                let sync = self[id].disk.finish_sync();
                self.input(id, Input::Synced(sync));
            }
            Event::Load(id) => self.finish_load(id),
            Event::Probe(id, peer) => self.probe(id, peer),
        }
    }

    /// One tick passes on every running node that `keeps_time`.
    pub(crate) fn tick(&mut self, mut keeps_time: impl FnMut(NodeId) -> bool) {
        self.trace.now += 1;
        for id in self.ids() {
            let ailments = &mut self[id].ailments;
            ailments.paused_ticks = if ailments.paused { ailments.paused_ticks + 1 } else { 0 };
            if self[id].is_running() && keeps_time(id) {
                self.input(id, Input::Tick);
            }
        }
    }

    /// Gives `id` an entry of so many records, and says where it puts it.
    pub(crate) fn request(&mut self, id: NodeId, records: u32, text: &str) -> (OpNumber, Offset) {
        self.request_as(id, EntryKind::Data, records, text)
    }

    /// Likewise, a barrier that takes so many offsets.
    pub(crate) fn barrier(&mut self, id: NodeId, offsets: u32) -> (OpNumber, Offset) {
        self.request_as(id, EntryKind::Barrier, offsets, "")
    }

    fn request_as(
        &mut self,
        id: NodeId,
        kind: EntryKind,
        records: u32,
        text: &str,
    ) -> (OpNumber, Offset) {
        let head = self[id].replica().head();
        let request = Request {
            kind,
            records,
            append_time_ms: self.now() as i64,
            max_timestamp_ms: -1,
            checksum: 0,
            payload: Bytes::copy_from_slice(text.as_bytes()),
        };
        self.input(id, Input::Request(request));
        (head.op.next(), head.end_offset)
    }

    pub(crate) fn confirm(&mut self, id: NodeId) -> Ticket {
        let ticket = self.checker.next_ticket();
        self.input(id, Input::Confirm(ticket));
        ticket
    }
}
