//! Apache Iggy: three processes, of which node 0 leads everything until it fails.

mod client;
mod connection;

use std::collections::BTreeMap;
use std::env;
use std::net::TcpStream;
use std::path::Path;

use anyhow::Context;
use bytes::{Buf, BufMut};
use stamplog_tests::{Ports, Process};
use tempfile::TempDir;

use super::{NODES, Producer, Reader, Servers, Topic, check_running, retry, tethered};
use crate::options::Options;
use crate::workload::Batch;
use client::{IggyProducer, IggyReader};
use connection::{Connection, Operation, PASSWORD, USER, put_id, put_name, put_option};

/// What differs from Iggy's defaults, beside addresses. The caller's own variables override these.
const SETTINGS: [(&str, &str); 6] = [
    ("IGGY_HTTP_ENABLED", "false"),
    ("IGGY_QUIC_ENABLED", "false"),
    ("IGGY_WEBSOCKET_ENABLED", "false"),
    ("IGGY_SYSTEM_LOGGING_LEVEL", "warn"),
    // All three nodes would pin their shards to the same cores.
    ("IGGY_SYSTEM_SHARDING_PIN_CORES", "false"),
    ("IGGY_SYSTEM_SHARDING_CPU_ALLOCATION", "numa:auto"),
];

/// The size of a partition's description, which ends in its count of records.
const PARTITION_BYTES: usize = 40;

pub(crate) struct Iggy {
    processes: Vec<Process>,
    admin: Connection,
    stream: u32,
    /// By name, the encoded ids of each topic's stream and of itself.
    topics: BTreeMap<String, Vec<u8>>,
    folder: TempDir,
    ports: Ports,
}

impl Iggy {
    pub(crate) fn start(options: &Options) -> anyhow::Result<Iggy> {
        let binary = options.iggy.as_ref().context("no --iggy is given")?.join("iggy-server");
        let folder = TempDir::with_prefix_in("iggy-", std::path::absolute(&options.dir)?)?;
        let ports = Ports::reserve();
        let mut processes = Vec::new();
        // A node dials those with higher ids, and waits 5 s before it tries again.
        for node in (0..NODES).rev() {
            let mut process = spawn(&std::path::absolute(&binary)?, folder.path(), &ports, node);
            retry("Iggy to listen", || match check_running(&mut process) {
                Ok(()) => Ok(TcpStream::connect(ports.client(node)).map(|_| Ok(()))?),
                exited => Ok(exited),
            })??;
            processes.insert(0, process);
        }
        let mut admin = retry("Iggy's cluster", || Connection::open(&ports.client(0)))?;
        let mut request = Vec::new();
        put_name(&mut request, "benchmark");
        let stream = admin.call(Operation::CreateStream, &request, &[])?.try_get_u32_le()?;
        Ok(Iggy { processes, admin, stream, topics: BTreeMap::new(), folder, ports })
    }

    pub(crate) fn version(&self) -> String {
        self.admin.server_version.clone()
    }

    fn addresses(&self) -> [String; NODES] {
        std::array::from_fn(|node| self.ports.client(node))
    }
}

fn spawn(binary: &Path, folder: &Path, ports: &Ports, node: usize) -> Process {
    let mut command = tethered(binary);
    command.args(["--replica-id", &node.to_string()]).current_dir(folder);
    command.envs(SETTINGS.into_iter().filter(|(name, _)| env::var_os(name).is_none()));
    command.envs([("IGGY_ROOT_USERNAME", USER), ("IGGY_ROOT_PASSWORD", PASSWORD)]);
    command.env("IGGY_SYSTEM_PATH", folder.join(node.to_string()));
    command.env("IGGY_TCP_ADDRESS", ports.client(node)).env("IGGY_CLUSTER_ENABLED", "true");
    for peer in 0..NODES {
        let port = |address: String| address.rsplit(':').next().unwrap_or_default().to_owned();
        for (name, value) in [
            ("NAME", format!("node-{peer}")),
            ("IP", "127.0.0.1".into()),
            ("REPLICA_ID", peer.to_string()),
            ("PORTS_TCP", port(ports.client(peer))),
            ("PORTS_TCP_REPLICA", port(ports.peer(peer))),
        ] {
            command.env(format!("IGGY_CLUSTER_NODES_{peer}_{name}"), value);
        }
    }
    Process::spawn(&mut command)
}

impl Servers for Iggy {
    fn process(&mut self, node: usize) -> &mut Process {
        &mut self.processes[node]
    }

    fn folder(&self) -> &Path {
        self.folder.path()
    }

    fn create(&mut self, topic: &Topic) -> anyhow::Result<()> {
        let mut ids = Vec::new();
        put_id(&mut ids, self.stream);
        let mut request = ids.clone();
        request.put_u32_le(topic.partitions);
        put_name(&mut request, &topic.name);
        if topic.persisted {
            put_option(&mut request, "enforce_fsync", "true");
            put_option(&mut request, "messages_required_to_save", "1");
        }
        put_id(&mut ids, self.admin.call(Operation::CreateTopic, &request, &[])?.try_get_u32_le()?);
        self.topics.insert(topic.name.clone(), ids.clone());
        // Each node makes the partitions in its own time.
        for address in self.addresses() {
            let connection = retry("a session", || Connection::open(&address))?;
            let mut reader = IggyReader { connection, topic: ids.clone(), partition: 0, offset: 0 };
            for partition in (0..topic.partitions).rev().take(4) {
                reader.partition = partition;
                retry("Iggy's partitions", || reader.read())?;
            }
        }
        Ok(())
    }

    fn stored(&self, topic: &Topic) -> anyhow::Result<u64> {
        // A node counts what it knows to be committed, and the primary knows most.
        let count = |address: &String| -> anyhow::Result<u64> {
            let mut connection = Connection::open(address)?;
            let answer = connection.call(Operation::GetTopic, &self.topics[&topic.name], &[])?;
            let partitions = answer.rchunks_exact(PARTITION_BYTES).take(topic.partitions as usize);
            Ok(partitions.map(|it| (&it[PARTITION_BYTES - 8..]).get_u64_le()).sum())
        };
        retry("the end offsets", || {
            self.addresses().iter().flat_map(count).max().context("no node answers")
        })
    }

    fn primary(&self, _: &Topic) -> anyhow::Result<usize> {
        Ok(0)
    }

    fn producer(
        &self,
        topic: &Topic,
        batch: Batch,
        doomed: Option<usize>,
    ) -> anyhow::Result<Box<dyn Producer>> {
        let (ids, resent) = (self.topics[&topic.name].clone(), topic.resent.clone());
        Ok(Box::new(IggyProducer::open(self.addresses(), ids, batch, doomed, resent)?))
    }

    fn reader(&self, topic: &Topic, partition: u32) -> anyhow::Result<Box<dyn Reader>> {
        let connection = Connection::open(&self.ports.client(0))?;
        let topic = self.topics[&topic.name].clone();
        Ok(Box::new(IggyReader { connection, topic, partition, offset: 0 }))
    }
}
