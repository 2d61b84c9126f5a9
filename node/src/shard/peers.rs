//! A shard's side of the other nodes: its links to them, and the reads that wait for those links.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use stamplog_storage::{GroupId, ReadJob};
use stamplog_vsr::{NodeId, WriteId};
use tokio::sync::Notify;

use super::jobs::{Done, Jobs};
use super::shard_of;
use crate::cluster::{Pace, PeerState};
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
    is_on_probation: bool,
    waiting: VecDeque<GroupId>,
    /// Those whose replicas are moving there. They come last, and wait for the [`Pace`].
    paced: VecDeque<GroupId>,
    /// The latest read for each waiting group. A replica ignores the answer to an earlier one.
    loads: BTreeMap<GroupId, (WriteId, ReadJob)>,
    loading: usize,
}

/// For the rest of the node to look at.
pub(super) type Links = Arc<Mutex<BTreeMap<NodeId, Link>>>;

pub(super) struct Peers {
    links: Links,
    peers: BTreeMap<NodeId, Peer>,
    pub(super) changed: Arc<Notify>,
}

impl Peers {
    pub(super) fn new(context: &Arc<Context>) -> Self {
        let (links, peers, changed) = Default::default();
        let mut all = Self { links, peers, changed };
        all.open_links(context);
        all
    }

    /// One to a node that has gone stays, and waits for its id to be used again.
    pub(super) fn open_links(&mut self, context: &Arc<Context>) {
        for node in context.roster.others() {
            self.peers.entry(node).or_insert_with(|| {
                let link = Link::open(context, node, self.changed.clone());
                self.links.lock().unwrap().insert(node, link.clone());
                let (shards, waiting, paced, loads) = Default::default();
                Peer {
                    link,
                    shards,
                    lapses: 0,
                    is_on_probation: false,
                    waiting,
                    paced,
                    loads,
                    loading: 0,
                }
            });
        }
    }

    pub(super) fn links(&self) -> Links {
        self.links.clone()
    }

    /// Looks at the heartbeats and the links. Gives the nodes whose groups must hear of a change.
    pub(super) fn refresh(&mut self, context: &Context) -> Vec<NodeId> {
        let mut changed = Vec::new();
        for (&node, peer) in &mut self.peers {
            let PeerState { mut shards, lapses, is_on_probation, .. } = context.liveness.get(node);
            if !peer.link.is_connected() {
                shards.clear();
            }
            let has_lapsed = lapses != peer.lapses && !shards.is_empty();
            if shards != peer.shards || has_lapsed || is_on_probation != peer.is_on_probation {
                changed.push(node);
            }
            (peer.shards, peer.lapses, peer.is_on_probation) = (shards, lapses, is_on_probation);
        }
        changed
    }

    /// Whether the shard that has `group` on another node can be reached.
    pub(super) fn reaches(&self, node: NodeId, group: GroupId) -> bool {
        let answers = |shards: &[bool]| !shards.is_empty() && shards[shard_of(group, shards.len())];
        self.peers.get(&node).is_some_and(|peer| answers(&peer.shards))
    }

    pub(super) fn is_steady(&self, node: NodeId) -> bool {
        self.peers.get(&node).is_none_or(|peer| !peer.is_on_probation)
    }

    pub(super) fn send(&self, to: NodeId, message: Addressed) {
        if let Some(peer) = self.peers.get(&to) {
            peer.link.send(wire::encode(message));
        }
    }

    pub(super) fn flush(&self) {
        self.peers.values().for_each(|peer| peer.link.flush());
    }

    pub(super) fn queue_load(
        &mut self,
        to: NodeId,
        group: GroupId,
        load: (WriteId, ReadJob),
        is_paced: bool,
    ) {
        let Some(peer) = self.peers.get_mut(&to) else { return };
        let is_new = peer.loads.insert(group, load).is_none();
        // Commits may be waiting for a newcomer that counts by now.
        let hurries = !is_new && !is_paced && peer.paced.contains(&group);
        if hurries {
            peer.paced.retain(|other| *other != group);
        }
        if is_new || hurries {
            if is_paced { &mut peer.paced } else { &mut peer.waiting }.push_back(group);
        }
    }

    pub(super) fn on_loaded(&mut self, to: NodeId) {
        self.peers.entry(to).and_modify(|peer| peer.loading -= 1);
    }

    pub(super) fn start_loads(&mut self, jobs: &mut Jobs, pace: &Pace) {
        for (&to, peer) in &mut self.peers {
            while peer.loading < LOADS_PER_PEER && !peer.loads.is_empty() && peer.link.has_room() {
                let is_paced = peer.waiting.is_empty();
                let paced = || peer.paced.pop_front_if(|_| pace.delay().is_zero());
                let Some(group) = peer.waiting.pop_front().or_else(paced) else { break };
                let (id, job) = peer.loads.remove(&group).expect("a waiting group has a read");
                peer.loading += 1;
                jobs.start(move || Done::Load { group, id, to, is_paced, result: job.run() });
            }
        }
    }
}
