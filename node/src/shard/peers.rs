//! A shard's side of the other nodes: its links to them, and the reads that wait for those links.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use stamplog_storage::{GroupId, ReadJob};
use stamplog_vsr::{NodeId, WriteId};
use tokio::sync::Notify;

use super::jobs::{Done, Jobs};
use super::shard_of;
use crate::cluster::PeerState;
use crate::context::Context;
use crate::peer::Link;
use crate::peer::wire::{self, Addressed};

/// How many reads run at once for one node, however many of its replicas are catching up.
const LOADS_PER_PEER: usize = 4;

struct Peer {
    link: Link,
    /// Which of its shards answer. Empty while it is down, or the link is.
    shards: Vec<bool>,
    lapses: u64,
    waiting: VecDeque<GroupId>,
    /// The latest read for each waiting group. A replica ignores the answer to an earlier one.
    loads: BTreeMap<GroupId, (WriteId, ReadJob)>,
    loading: usize,
}

pub(super) struct Peers {
    peers: BTreeMap<NodeId, Peer>,
    pub(super) changed: Arc<Notify>,
}

impl Peers {
    pub(super) fn new(context: &Arc<Context>) -> Self {
        let changed = Arc::new(Notify::new());
        let peer = |(node, address)| {
            let link = Link::open(context, node, address, changed.clone());
            let (waiting, loads) = Default::default();
            (node, Peer { link, shards: Vec::new(), lapses: 0, waiting, loads, loading: 0 })
        };
        Self { peers: context.config.others().map(peer).collect(), changed }
    }

    pub(super) fn links(&self) -> BTreeMap<NodeId, Link> {
        self.peers.iter().map(|(&node, peer)| (node, peer.link.clone())).collect()
    }

    /// Looks at the heartbeats and the links. Gives the nodes whose groups must hear of a change.
    pub(super) fn refresh(&mut self, context: &Context) -> Vec<NodeId> {
        let mut changed = Vec::new();
        for (&node, peer) in &mut self.peers {
            let PeerState { mut shards, lapses, .. } = context.liveness.get(node);
            if !peer.link.is_connected() {
                shards.clear();
            }
            if shards != peer.shards || (lapses != peer.lapses && !shards.is_empty()) {
                changed.push(node);
            }
            (peer.shards, peer.lapses) = (shards, lapses);
        }
        changed
    }

    /// Whether the shard that has `group` on another node can be reached.
    pub(super) fn reaches(&self, node: NodeId, group: GroupId) -> bool {
        let answers = |shards: &[bool]| !shards.is_empty() && shards[shard_of(group, shards.len())];
        self.peers.get(&node).is_some_and(|peer| answers(&peer.shards))
    }

    pub(super) fn send(&self, to: NodeId, message: Addressed) {
        if let Some(peer) = self.peers.get(&to) {
            peer.link.send(wire::encode(message));
        }
    }

    pub(super) fn flush(&self) {
        self.peers.values().for_each(|peer| peer.link.flush());
    }

    pub(super) fn queue_load(&mut self, to: NodeId, group: GroupId, id: WriteId, job: ReadJob) {
        if let Some(peer) = self.peers.get_mut(&to)
            && peer.loads.insert(group, (id, job)).is_none()
        {
            peer.waiting.push_back(group);
        }
    }

    pub(super) fn on_loaded(&mut self, to: NodeId) {
        self.peers.entry(to).and_modify(|peer| peer.loading -= 1);
    }

    pub(super) fn start_loads(&mut self, jobs: &mut Jobs) {
        for (&to, peer) in &mut self.peers {
            while peer.loading < LOADS_PER_PEER
                && !peer.waiting.is_empty()
                && peer.link.has_room()
                && let Some(group) = peer.waiting.pop_front()
                && let Some((id, job)) = peer.loads.remove(&group)
            {
                peer.loading += 1;
                jobs.start(move || Done::Load { group, id, to, result: job.run() });
            }
        }
    }
}
