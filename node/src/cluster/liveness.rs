//! What the heartbeats say about the other nodes.

use std::collections::BTreeMap;
use std::sync::Mutex;

use stamplog_proto::direct::Channel;
use stamplog_proto::peer::peer_client::PeerClient;
use stamplog_vsr::NodeId;
use tokio::sync::watch;
use tokio::time::Instant;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PeerState {
    /// Whether each of its shards makes progress. Empty while the node is down.
    pub(crate) shards: Vec<bool>,
    /// Counts the times that it may have had something to say and could not. Each wakes all groups.
    pub(crate) lapses: u64,
    /// It has failed so often of late that no primary returns to it.
    pub(crate) is_on_probation: bool,
    /// Empty until it has been heard from.
    pub(crate) client_address: String,
    /// The same, and also if it has no Kafka listener.
    pub(crate) kafka_address: String,
    /// The same for HTTP.
    pub(crate) http_address: String,
    /// Where its peer listener last answered.
    pub(crate) peer_address: String,
    /// The version of its program, and the latest of the peer protocol that it speaks.
    pub(crate) release: String,
    pub(crate) protocol: u32,
    /// Why it counts as down.
    pub(crate) trouble: String,
    /// The cluster that it belongs to, if that is not ours.
    pub(crate) foreign_cluster: Option<u128>,
}

impl PeerState {
    pub(crate) fn is_up(&self) -> bool {
        !self.shards.is_empty()
    }
}

#[derive(Default)]
pub(crate) struct Liveness {
    peers: watch::Sender<BTreeMap<NodeId, PeerState>>,
    /// The heartbeat connections of the nodes that are up. Small calls share them.
    clients: Mutex<BTreeMap<NodeId, PeerClient<Channel>>>,
    /// When this node last reached none of several others, which suggests that the fault was its own.
    pub(crate) alone_at: Mutex<Option<Instant>>,
}

impl Liveness {
    pub(crate) fn subscribe(&self) -> watch::Receiver<BTreeMap<NodeId, PeerState>> {
        self.peers.subscribe()
    }

    pub(crate) fn get(&self, node: NodeId) -> PeerState {
        self.peers.borrow().get(&node).cloned().unwrap_or_default()
    }

    /// Changes what is known of `node`. Says whether that is news.
    pub(crate) fn update(&self, node: NodeId, change: impl FnOnce(&mut PeerState)) -> bool {
        self.peers.send_if_modified(|peers| {
            let state = peers.entry(node).or_default();
            let before = state.clone();
            change(state);
            *state != before
        })
    }

    pub(crate) fn client(&self, node: NodeId) -> Option<PeerClient<Channel>> {
        self.clients.lock().unwrap().get(&node).cloned()
    }

    pub(crate) fn set_client(&self, node: NodeId, client: Option<PeerClient<Channel>>) {
        let mut clients = self.clients.lock().unwrap();
        match client {
            Some(client) => clients.insert(node, client),
            None => clients.remove(&node),
        };
    }
}
