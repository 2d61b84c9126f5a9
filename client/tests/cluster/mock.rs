//! Three nodes that share one topic's logs, and the faults that a test can give them.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::stream;
use stamplog_client::transport::{BoxFuture, Environment, Io};
use stamplog_client::{Bytes, Client, Error, ErrorCode};
use stamplog_proto::MESSAGE_ALLOWANCE_BYTES;
use stamplog_proto::batch::{self, BatchBuilder, ProducerStamp, Record};
use stamplog_proto::v1::stamplog_server::StamplogServer;
use stamplog_proto::v1::{self, Chunk};
use tokio::io::{DuplexStream, copy_bidirectional, duplex};
use tokio::sync::{mpsc, watch};
use tonic::transport::Server;

use crate::service::Node;

pub(crate) const NODES: u32 = 3;
pub(crate) const MAX_RECORD_BYTES: usize = 2 << 20;
pub(crate) const NOW_MS: i64 = 1_700_000_000_000;
const PIPE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Health {
    Up,
    /// Connections are closed and refused.
    Killed,
    /// Connections are accepted, but those it has or gets never carry another byte.
    Silent,
}

#[derive(Default)]
pub(crate) struct Log {
    /// `None` while there is no quorum.
    pub(crate) primary: Option<u32>,
    pub(crate) view: u64,
    /// The offsets below it count as removed.
    pub(crate) start: u64,
    pub(crate) chunks: Vec<Chunk>,
    /// By producer, the stamp, count and offset of each batch.
    pub(crate) producers: BTreeMap<i64, Vec<(ProducerStamp, u32, u64)>>,
}

impl Log {
    pub(crate) fn end(&self) -> u64 {
        self.chunks.last().map_or(0, |chunk| chunk.end_offset)
    }

    /// An empty `batch` makes a gap.
    pub(crate) fn push(&mut self, offsets: u64, batch: Bytes) -> u64 {
        let base_offset = self.end();
        let gap = batch.is_empty();
        self.chunks.push(Chunk { base_offset, end_offset: base_offset + offsets, batch, gap });
        base_offset
    }
}

#[derive(Default)]
pub(crate) struct Data {
    pub(crate) logs: Vec<Log>,
    /// The next batches, fetched partitions or admin calls get these errors.
    pub(crate) refusals: VecDeque<ErrorCode>,
    /// Whether batches are written without being acknowledged.
    pub(crate) mute: bool,
    pub(crate) request_ids: Vec<u64>,
    pub(crate) batches_per_request: Vec<usize>,
    pub(crate) fetches: usize,
}

pub(crate) struct Cluster {
    data: Mutex<Data>,
    /// Wakes long polls.
    pub(crate) changed: watch::Sender<()>,
    health: Vec<watch::Sender<Health>>,
    listeners: Vec<mpsc::UnboundedSender<io::Result<DuplexStream>>>,
    random: AtomicU64,
}

impl Cluster {
    /// Its one topic is `t`, whose partition N starts out on node N modulo 3.
    pub(crate) fn start(partitions: u32) -> Arc<Self> {
        let log = |partition| Log { primary: Some(partition % NODES), ..Log::default() };
        let (listeners, incoming): (_, Vec<_>) =
            (0..NODES).map(|_| mpsc::unbounded_channel()).unzip();
        let cluster = Arc::new(Self {
            data: Mutex::new(Data { logs: (0..partitions).map(log).collect(), ..Data::default() }),
            changed: watch::Sender::new(()),
            health: (0..NODES).map(|_| watch::Sender::new(Health::Up)).collect(),
            listeners,
            random: AtomicU64::new(0),
        });
        for (id, mut incoming) in (0..).zip(incoming) {
            let service = StamplogServer::new(Node { id, cluster: cluster.clone() })
                .max_decoding_message_size(MAX_RECORD_BYTES + MESSAGE_ALLOWANCE_BYTES);
            let incoming = stream::poll_fn(move |cx| incoming.poll_recv(cx));
            tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
        }
        cluster
    }

    pub(crate) async fn connect(&self, url: &str) -> Result<Client, Error> {
        let env = Network {
            health: self.health.clone(),
            listeners: self.listeners.clone(),
            random: AtomicU64::new(self.random.fetch_add(1 << 32, Relaxed)),
        };
        Client::connect_with(url.parse()?, Arc::new(env)).await
    }

    pub(crate) async fn client(&self) -> Client {
        self.connect("stamplog://n0,n1,n2?timeout=10s").await.unwrap()
    }

    pub(crate) fn data(&self) -> MutexGuard<'_, Data> {
        self.data.lock().unwrap()
    }

    pub(crate) fn set(&self, node: u32, health: Health) {
        self.health[node as usize].send_replace(health);
    }

    pub(crate) fn elect(&self, partition: usize, primary: Option<u32>) {
        let log = &mut self.data().logs[partition];
        (log.primary, log.view) = (primary, log.view + 1);
        self.changed.send_replace(());
    }

    /// Commits one batch.
    pub(crate) fn write(&self, partition: usize, values: &[&str]) {
        let mut builder = BatchBuilder::new();
        for value in values {
            builder.push(&Record { value: Some(value.to_string().into()), ..Record::default() });
        }
        self.data().logs[partition].push(values.len() as u64, builder.finish(None));
        self.changed.send_replace(());
    }

    pub(crate) fn values(&self, partition: usize) -> Vec<Bytes> {
        let log = &self.data().logs[partition];
        let records = log.chunks.iter().flat_map(|chunk| batch::records(&chunk.batch).unwrap());
        records.map(|record| record.unwrap().1.value.unwrap()).collect()
    }
}

pub(crate) fn node(id: u32) -> v1::Node {
    v1::Node { id, address: format!("n{id}:7400") }
}

struct Network {
    health: Vec<watch::Sender<Health>>,
    listeners: Vec<mpsc::UnboundedSender<io::Result<DuplexStream>>>,
    random: AtomicU64,
}

impl Environment for Network {
    /// An address that is no node's never answers.
    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Box<dyn Io>>> {
        let Some(id) = (0..NODES).position(|id| node(id).address == address) else {
            return Box::pin(std::future::pending());
        };
        let mut health = self.health[id].subscribe();
        if *health.borrow() == Health::Killed {
            return Box::pin(async { Err(io::ErrorKind::ConnectionRefused.into()) });
        }
        let ((client, mut near), (mut far, server)) = (duplex(PIPE_BYTES), duplex(PIPE_BYTES));
        self.listeners[id].send(Ok(server)).unwrap();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = health.wait_for(|&health| health != Health::Up) => {}
                _ = copy_bidirectional(&mut near, &mut far) => return,
            }
            drop(health.wait_for(|&health| health == Health::Killed).await);
        });
        Box::pin(async { Ok(Box::new(client) as Box<dyn Io>) })
    }

    fn now_ms(&self) -> i64 {
        NOW_MS
    }

    fn random(&self) -> u64 {
        self.random.fetch_add(2, Relaxed)
    }
}
