//! A node's settings.

mod exposure;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use stamplog_proto::MESSAGE_ALLOWANCE_BYTES;
use stamplog_storage::Card;
use stamplog_vsr::{Limits, MAX_REPLICAS, NodeId};

use crate::cluster::check_card;
use crate::memory::{LEAST_BUDGET_BYTES, Shares};
use crate::{Security, StoreSettings};

/// The unit of time of every replica.
pub(crate) const TICK: Duration = Duration::from_millis(50);

/// How often an idle node looks at its clock.
pub const BEAT: Duration = Duration::from_millis(250);

/// The highest limit on a record that a node can be given. Peers accept entries up to this size
/// whatever their own setting, so that nodes with different settings can still replicate.
pub(crate) const RECORD_BYTES_CAP: usize = 64 << 20;

const MAX_SHARDS: usize = 256;
const MAX_CONNECTIONS: usize = 1_000_000;

const KAFKA_PORT: u64 = 9092;
const HTTP_PORT: u64 = 7600;

/// Where a node has a listener that it can do without.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Listen {
    /// On the host of `listen`, at the protocol's usual port + id. If that is taken, the node warns
    /// and goes without.
    Default,
    /// At this `HOST:PORT`.
    At(String),
    /// Nowhere.
    Off,
}

/// A node's settings. Start from [`Config::new`].
#[derive(Clone, Debug)]
pub struct Config {
    /// This node's id.
    pub id: u32,
    /// Where it keeps its data.
    pub data_dir: PathBuf,
    /// The peer address of every founder, this one included. Empty for a cluster of one. Later on,
    /// they are only where it looks for those nodes first.
    pub peers: BTreeMap<u32, String>,
    /// The peer address of any member of the cluster that it is to join, instead of `peers`.
    pub join: Option<String>,
    /// The `HOST` or `HOST:PORT` at which its peers reach it, if not as `peers` or `peer_listen` say.
    pub peer_advertise: Option<String>,
    /// The nodes that may fail together with it have the same. Empty for none.
    pub rack: String,
    /// How fast it copies replicas that are moving, beside what is being written to them.
    pub move_bytes_per_second: u64,
    /// Where it listens for clients.
    pub listen: String,
    /// Where it listens for the other nodes.
    pub peer_listen: String,
    /// The `HOST` or `HOST:PORT` at which clients reach it, if not `listen`.
    pub advertise: Option<String>,
    /// Where it listens for Kafka's clients.
    pub kafka_listen: Listen,
    /// The `HOST` or `HOST:PORT` at which those reach it, if not at the host of `advertise`.
    pub kafka_advertise: Option<String>,
    /// Where it serves probes, metrics, JSON and the console.
    pub http_listen: Listen,
    /// The `HOST` or `HOST:PORT` at which browsers reach that, if not at the host of `advertise`.
    pub http_advertise: Option<String>,
    /// Whether a Kafka client that asks about a missing topic may have it created.
    pub auto_create_topics: bool,
    /// How many threads run its groups.
    pub shards: usize,
    /// The limit on one record's key, value and headers together.
    pub max_record_bytes: usize,
    /// Records are refused below this much free disk space, which is left for the journal,
    /// metadata and control entries.
    pub reserve_bytes: u64,
    /// The longest that a `replicated` record waits for its sync to start, or
    /// [`Config::SYNC_OFF`].
    pub sync_interval: Duration,
    /// How fast the logs are read in the background, in search of damage. 0 turns that off.
    pub scrub_bytes_per_second: u64,
    /// The pause between two such passes over all logs.
    pub scrub_interval: Duration,
    /// The protocol's timeouts and bounds. `sync_interval` overrides their `sync_ticks`.
    pub limits: Limits,
    /// How much a partition's log grows between checkpoints, which bounds what a restart reads.
    pub checkpoint_bytes: u64,
    /// How much the log of the metadata or of a coordinator grows between snapshots.
    pub snapshot_bytes: u64,
    /// The memory for the keys of a compaction. More keys than fit take further passes.
    pub compaction_bytes: u64,
    /// The most that each shard's redo log takes on the disk. 0 turns it off.
    pub redo_bytes: u64,
    /// How many files its logs keep open.
    pub open_files: usize,
    /// How long a group without members keeps its positions.
    pub group_retention: Duration,
    /// Who may connect, and how.
    pub security: Security,
    /// The budget of the buffers that clients fill.
    pub memory_bytes: usize,
    /// The limit on clients' connections, over all listeners.
    pub max_connections: usize,
    /// Where tiered topics keep their old records.
    pub object_store: Option<StoreSettings>,
    /// The most of an object that is fetched at once. It applies to those that this node writes.
    pub block_bytes: usize,
}

impl Config {
    /// The `sync_interval` at which neither age nor size starts a sync. It is finite, so that it can
    /// be added to a time.
    pub const SYNC_OFF: Duration = Duration::from_secs(u32::MAX as u64);

    /// A cluster of one on loopback, with the default ports for `id`.
    pub fn new(id: u32, data_dir: impl Into<PathBuf>) -> Self {
        Self {
            id,
            data_dir: data_dir.into(),
            peers: BTreeMap::new(),
            join: None,
            peer_advertise: None,
            rack: String::new(),
            move_bytes_per_second: 64 << 20,
            listen: format!("127.0.0.1:{}", 7400 + u64::from(id)),
            peer_listen: format!("127.0.0.1:{}", 7500 + u64::from(id)),
            advertise: None,
            kafka_listen: Listen::Default,
            kafka_advertise: None,
            http_listen: Listen::Default,
            http_advertise: None,
            auto_create_topics: false,
            shards: 1,
            max_record_bytes: 8 << 20,
            reserve_bytes: 128 << 20,
            sync_interval: Duration::from_secs(1),
            scrub_bytes_per_second: 4 << 20,
            scrub_interval: Duration::from_secs(60),
            limits: Limits::default(),
            checkpoint_bytes: 64 << 20,
            snapshot_bytes: 4 << 20,
            compaction_bytes: 32 << 20,
            redo_bytes: 64 << 20,
            open_files: stamplog_storage::DEFAULT_OPEN_FILES,
            group_retention: Duration::from_secs(7 * 24 * 3600),
            security: Security::default(),
            memory_bytes: 1 << 30,
            max_connections: 10_000,
            object_store: None,
            block_bytes: crate::tier::object::BLOCK_BYTES,
        }
    }

    /// Says what is wrong with these settings, if anything. A start also checks their security.
    pub fn check(&self) -> Result<(), String> {
        if !self.peers.is_empty() && !self.peers.contains_key(&self.id) {
            let id = self.id;
            return Err(format!(
                "peers does not list this node; add {id}=HOST:PORT, or correct id"
            ));
        }
        if let Some(id) = self.nodes().iter().find(|id| i32::try_from(id.0).is_err()) {
            return Err(format!("a node has the id {id}; give ids up to {}", i32::MAX));
        }
        if self.peers.len() > MAX_REPLICAS {
            let nodes = self.peers.len();
            return Err(format!(
                "peers lists {nodes} nodes; a cluster is founded by at most {MAX_REPLICAS}, and further ones use join"
            ));
        }
        if self.join.is_some() && !self.peers.is_empty() {
            return Err(
                "both peers and join are set; peers founds a cluster, and join enters one".into()
            );
        }
        check_card(&self.card(0).address, &self.rack)?;
        if self.move_bytes_per_second < 1 << 10 {
            return Err(format!(
                "move-rate is {} bytes; give 1KiB or more",
                self.move_bytes_per_second
            ));
        }
        if !(1..=MAX_SHARDS).contains(&self.shards) {
            return Err(format!("shards is {}; give 1 to {MAX_SHARDS}", self.shards));
        }
        if !(1..=RECORD_BYTES_CAP).contains(&self.max_record_bytes) {
            let bytes = self.max_record_bytes;
            return Err(format!("max-record-size is {bytes} bytes; give 1 byte to 64MiB"));
        }
        if !(TICK..=Duration::from_secs(24 * 3600)).contains(&self.sync_interval)
            && self.sync_interval != Self::SYNC_OFF
        {
            return Err(format!(
                "sync-interval is {:?}; give 50ms to 1 day, or off",
                self.sync_interval
            ));
        }
        if self.scrub_interval < TICK {
            return Err(format!("scrub-interval is {:?}; give 50ms or more", self.scrub_interval));
        }
        if self.checkpoint_bytes == 0 {
            return Err("checkpoint-size is 0; give 1 byte or more".to_owned());
        }
        if self.snapshot_bytes == 0 {
            return Err("snapshot-size is 0; give 1 byte or more".to_owned());
        }
        if self.group_retention < Duration::from_secs(1) {
            return Err(format!("group-retention is {:?}; give 1s or more", self.group_retention));
        }
        let least = LEAST_BUDGET_BYTES.max(8 * self.max_batch_bytes());
        if self.memory_bytes < least {
            return Err(format!(
                "memory-budget is {} bytes; give {}MiB or more, which is at least 128MiB and room \
                 for eight requests of the max-record-size",
                self.memory_bytes,
                least.div_ceil(1 << 20)
            ));
        }
        if !(1..=MAX_CONNECTIONS).contains(&self.max_connections) {
            return Err(format!(
                "max-connections is {}; give 1 to {MAX_CONNECTIONS}",
                self.max_connections
            ));
        }
        if !(Duration::from_secs(1)..=Duration::from_secs(3600))
            .contains(&self.security.login_timeout)
        {
            return Err(format!(
                "login-timeout is {:?}; give 1s to 1h",
                self.security.login_timeout
            ));
        }
        if self.client_host().is_none() {
            return Err(format!(
                "listen is {}, which clients cannot be sent to; set advertise to this host's name",
                self.listen
            ));
        }
        Ok(())
    }

    /// The largest batch, and the largest gRPC request.
    pub(crate) fn max_batch_bytes(&self) -> usize {
        self.max_record_bytes + MESSAGE_ALLOWANCE_BYTES
    }

    pub(crate) fn shares(&self) -> Shares {
        Shares(self.memory_bytes)
    }

    pub(crate) fn has_peers(&self) -> bool {
        self.join.is_some() || self.others().next().is_some()
    }

    /// What it tells its peers of itself, given the port that `peer_listen` was bound to.
    pub(crate) fn card(&self, port: u16) -> Card {
        let given = self.peer_advertise.as_ref().or(self.peers.get(&self.id)).map(String::as_str);
        let host = given.or(first_host([Some(&self.peer_listen)])).or(self.client_host());
        Card {
            revision: 0,
            address: with_port(host.unwrap_or_default(), port),
            rack: self.rack.clone(),
        }
    }

    /// The ids of the founders, in order.
    pub(crate) fn nodes(&self) -> Vec<NodeId> {
        if self.peers.is_empty() {
            return vec![NodeId(self.id)];
        }
        self.peers.keys().copied().map(NodeId).collect()
    }

    /// The other founders and their peer addresses.
    pub(crate) fn others(&self) -> impl Iterator<Item = (NodeId, &str)> {
        let others = self.peers.iter().filter(|(id, _)| **id != self.id);
        others.map(|(id, address)| (NodeId(*id), address.as_str()))
    }

    pub(crate) fn replica_limits(&self) -> Limits {
        let sync_ticks = (self.sync_interval.as_millis() / TICK.as_millis()) as u64;
        let is_off = self.sync_interval == Self::SYNC_OFF;
        let sync_bytes = if is_off { u64::MAX } else { self.limits.sync_bytes };
        Limits { sync_ticks, sync_bytes, ..self.limits }
    }

    /// The address that clients are sent to, given the port that `listen` was bound to.
    pub(crate) fn client_address(&self, port: u16) -> String {
        match self.advertise.as_deref() {
            Some(address) => with_port(address, port),
            None => with_port(self.client_host().unwrap_or_default(), port),
        }
    }

    fn client_host(&self) -> Option<&str> {
        first_host([self.advertise.as_ref(), Some(&self.listen), self.peers.get(&self.id)])
    }

    pub(crate) fn kafka_bind_address(&self) -> Option<String> {
        self.bind_address(&self.kafka_listen, KAFKA_PORT)
    }

    pub(crate) fn http_bind_address(&self) -> Option<String> {
        self.bind_address(&self.http_listen, HTTP_PORT)
    }

    fn bind_address(&self, listen: &Listen, usual_port: u64) -> Option<String> {
        let (host, port) = (split_port(&self.listen), usual_port + u64::from(self.id));
        match listen {
            Listen::Default => Some(format!("{}:{port}", host?)),
            Listen::At(address) => Some(address.clone()),
            Listen::Off => None,
        }
    }

    /// The address that Kafka's clients are sent to.
    pub(crate) fn kafka_address(&self, port: u16) -> String {
        self.advertised(self.kafka_advertise.as_deref(), self.kafka_bind_address(), port)
    }

    /// The same for browsers.
    pub(crate) fn http_address(&self, port: u16) -> String {
        self.advertised(self.http_advertise.as_deref(), self.http_bind_address(), port)
    }

    fn advertised(&self, own: Option<&str>, bound: Option<String>, port: u16) -> String {
        let host = first_host([self.advertise.as_ref(), bound.as_ref()]).or(self.client_host());
        with_port(own.or(host).unwrap_or_default(), port)
    }
}

/// The host of the first address that a client could dial.
fn first_host<const N: usize>(addresses: [Option<&String>; N]) -> Option<&str> {
    let usable = |address: &&String| {
        !address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_unspecified())
    };
    let address = addresses.into_iter().flatten().find(usable)?;
    Some(split_port(address).unwrap_or(address))
}

/// Adds `port`, unless the address has one.
fn with_port(address: &str, port: u16) -> String {
    match split_port(address) {
        Some(_) => address.to_owned(),
        None if address.contains(':') && !address.starts_with('[') => format!("[{address}]:{port}"),
        None => format!("{address}:{port}"),
    }
}

/// The host of `HOST:PORT`. `None` if there is no port, as in a bare IPv6 address.
pub(crate) fn split_port(address: &str) -> Option<&str> {
    let (host, port) = address.rsplit_once(':')?;
    (port.parse::<u16>().is_ok() && (!host.contains(':') || host.ends_with(']'))).then_some(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(listen: &str, advertise: Option<&str>, own_peer: Option<&str>) -> Option<String> {
        let config = Config {
            listen: listen.into(),
            advertise: advertise.map(Into::into),
            peers: own_peer.map(|address| (0, address.into())).into_iter().collect(),
            ..Config::new(0, "data")
        };
        config.check().ok().map(|()| config.client_address(7))
    }

    #[test]
    fn clients_are_sent_to_an_address_that_they_can_dial() {
        assert_eq!(address("a:0", None, None).unwrap(), "a:7");
        assert_eq!(address("[::1]:7", None, None).unwrap(), "[::1]:7");
        assert_eq!(address("0.0.0.0:7", None, Some("b:9")).unwrap(), "b:7");
        assert_eq!(address("[::]:7", Some("fe80::1"), Some("b:9")).unwrap(), "[fe80::1]:7");
        assert_eq!(address("a:7", Some("proxy:443"), None).unwrap(), "proxy:443");
        assert_eq!(address("0.0.0.0:7", None, None), None);
    }

    #[test]
    fn kafkas_clients_are_sent_to_the_same_host_unless_they_have_their_own() {
        let mut config = Config { listen: "a:7".into(), ..Config::new(2, "data") };
        assert_eq!(config.kafka_bind_address().unwrap(), "a:9094");
        config.kafka_listen = Listen::At("0.0.0.0:8".into());
        assert_eq!(config.kafka_address(8), "a:8");
        config.kafka_listen = Listen::At("b:8".into());
        assert_eq!(config.kafka_address(8), "b:8");
        config.advertise = Some("proxy:443".into());
        assert_eq!(config.kafka_address(8), "proxy:8");
        config.kafka_advertise = Some("c:9".into());
        assert_eq!(config.kafka_address(8), "c:9");
    }
}
