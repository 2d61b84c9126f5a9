//! What all parts of a running node share.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stamplog_client::transport::Environment;
use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_storage::{Card, DataDir, GroupId, OpenError, WriteError};
use stamplog_vsr::NodeId;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::cluster::{Liveness, Pace, Roster};
use crate::config::BEAT;
use crate::faults::Faults;
use crate::holes::Holes;
use crate::machine::{Catalog, State};
use crate::memory::Memory;
use crate::metrics::Metrics;
use crate::recent::Recent;
use crate::seats::Seats;
use crate::security::Tls;
use crate::security::Trust;
use crate::tier::Tier;
use crate::{Config, Host, NodeError};

pub(crate) struct Context {
    pub(crate) config: Config,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) environment: Arc<dyn Environment>,
    pub(crate) dir: DataDir,
    pub(crate) client_address: String,
    /// Empty without a Kafka listener.
    pub(crate) kafka_address: String,
    /// Empty without an HTTP listener.
    pub(crate) http_address: String,
    /// Where this node is, for its peers.
    pub(crate) card: Card,
    pub(crate) tls: Option<Arc<Tls>>,
    pub(crate) seats: Seats,
    pub(crate) trust: Arc<Trust>,
    pub(crate) memory: Arc<Memory>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) roster: Roster,
    pub(crate) liveness: Liveness,
    /// The peer address of a cluster's member that has looked for this node before it had joined.
    pub(crate) seeker: Mutex<Option<(NodeId, String)>>,
    /// This node's copy of the metadata, as far as it is committed here.
    pub(crate) catalog: watch::Sender<Arc<Catalog>>,
    /// The controller has confirmed that copy since the start, so it is behind nothing that an
    /// earlier data directory of this node can have acted on.
    pub(crate) was_catalog_confirmed: AtomicBool,
    pub(crate) pace: Pace,
    /// Its copy of each coordinator of which it has a replica.
    pub(crate) coordinators: Mutex<BTreeMap<GroupId, watch::Receiver<State>>>,
    pub(crate) holes: Holes,
    pub(crate) faults: Faults,
    pub(crate) started: Instant,
    pub(crate) recent: Recent,
    pub(crate) tier: Tier,
    /// Cancelled when the node ends, for whatever reason.
    pub(crate) ended: CancellationToken,
    pub(crate) failures: mpsc::Sender<NodeError>,
}

impl Context {
    pub(crate) fn id(&self) -> NodeId {
        NodeId(self.config.id)
    }

    /// When the timers of an idle node next fire. They share their moments, because waking a thread
    /// costs more than the work that it then finds.
    pub(crate) fn next_beat(&self) -> Instant {
        let now = Instant::now();
        let into_beat = (now - self.started).as_nanos() % BEAT.as_nanos();
        now + BEAT - Duration::from_nanos(into_beat as u64)
    }

    /// A group's name, for people.
    pub(crate) fn describe(&self, group: GroupId) -> String {
        match self.catalog.borrow().with_id(group.topic) {
            _ if group == GroupId::METADATA => "the cluster's metadata".to_owned(),
            _ if group.is_internal() => format!("group coordinator {}", group.partition),
            Ok(topic) => format!("partition {} of {}", group.partition, topic.name),
            Err(_) => format!("partition {} of topic {}", group.partition, group.topic),
        }
    }

    /// Adds this node's recent fault, if it has one, to a refusal of `group`.
    pub(crate) fn explain(&self, group: GroupId, refusal: Error) -> Error {
        self.faults.explain(self.id(), group, refusal)
    }

    /// Runs a task for no longer than the node.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(task));
    }

    /// The answer to a caller whose news could not be stored. It will try again.
    pub(crate) fn refuse_unstored(&self, error: WriteError) -> Error {
        let refusal = Error::new(ErrorCode::Unavailable, error.to_string());
        if error.is_fatal() {
            self.fail(error);
        }
        refusal
    }

    /// Ends the node. Only the first cause is reported.
    pub(crate) fn fail(&self, error: impl Into<NodeError>) {
        let error = error.into();
        if let NodeError::Write(write) | NodeError::Open(OpenError::Write(write)) = &error
            && write.is_fatal()
        {
            // The page cache now shows data that the disk may lack, and will not write it again.
            self.dir.distrust_page_cache();
        }
        let _ = self.failures.try_send(error);
    }
}
