//! The systems under test, behind one interface.

pub(crate) mod iggy;
pub(crate) mod kafka;
pub(crate) mod relay;
pub(crate) mod stamplog;

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::ValueEnum;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use stamplog_tests::{PATIENCE, Process};

use crate::load::{self, Until, Written};
use crate::workload::{Batch, Shape};

pub(crate) const NODES: usize = 3;
/// What a reader asks for at a time: four bulk batches, which is about the default of Stamplog's
/// client and of Kafka's. At exactly 1 MiB, Kafka would send most of the fourth in vain.
const FETCH_RECORDS: u32 = 1024;
const FETCH_BYTES: usize = (1 << 20) + (11 << 10);
/// How long a reader waits for records.
const FETCH_WAIT: Duration = Duration::from_millis(500);
/// The pause before a generator tries again. The peers' own clients wait longer.
const RETRY_PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum System {
    Relay,
    Stamplog,
    StamplogNosync,
    StamplogKafka,
    Kafka,
    Iggy,
}

impl System {
    pub(crate) const ALL: [System; 6] = {
        use System::*;
        [Relay, Stamplog, StamplogNosync, StamplogKafka, Kafka, Iggy]
    };

    pub(crate) fn title(self) -> &'static str {
        match self {
            System::Relay => "Relay",
            System::Stamplog => "Stamplog",
            System::StamplogNosync => "Stamplog, sync off",
            System::StamplogKafka => "Stamplog, Kafka listener",
            System::Kafka => "Kafka",
            System::Iggy => "Iggy",
        }
    }
}

impl fmt::Display for System {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("none is hidden").get_name())
    }
}

/// With three replicas.
#[derive(Clone)]
pub(crate) struct Topic {
    pub(crate) name: String,
    pub(crate) partitions: u32,
    pub(crate) persisted: bool,
    /// The records that were sent again without idempotence, and so may be there twice.
    pub(crate) resent: Arc<AtomicU64>,
}

impl Topic {
    pub(crate) fn new(partitions: u32, persisted: bool) -> Topic {
        Topic {
            name: format!("bench-{:08x}", rand::random::<u32>()),
            partitions,
            persisted,
            resent: Arc::default(),
        }
    }
}

/// Three running nodes, and the client that speaks to them.
pub(crate) trait Servers {
    fn process(&mut self, node: usize) -> &mut Process;

    /// Holds the data of all nodes.
    fn folder(&self) -> &Path;

    /// Returns once every partition has a primary.
    fn create(&mut self, topic: &Topic) -> anyhow::Result<()>;

    /// The sum of the end offsets.
    fn stored(&self, topic: &Topic) -> anyhow::Result<u64>;

    /// The node that leads the first partition.
    fn primary(&self, topic: &Topic) -> anyhow::Result<usize>;

    /// It tries again until it is acknowledged. A peer's may use that a node is `doomed` to fail.
    fn producer(
        &self,
        topic: &Topic,
        batch: Batch,
        doomed: Option<usize>,
    ) -> anyhow::Result<Box<dyn Producer>>;

    /// From the start of the partition.
    fn reader(&self, topic: &Topic, partition: u32) -> anyhow::Result<Box<dyn Reader>>;

    fn producers(&self, topic: &Topic, shape: Shape) -> anyhow::Result<Vec<Box<dyn Producer>>> {
        (0..shape.producers).map(|_| self.producer(topic, shape.batch, None)).collect()
    }

    /// Prepares to write as fast as it can, so that logging in is not measured.
    fn writer(&self, topic: &Topic, shape: Shape) -> anyhow::Result<Writer> {
        Ok(writer_of(self.producers(topic, shape)?, shape))
    }

    fn ids(&mut self) -> Vec<u32> {
        (0..NODES).map(|node| self.process(node).id()).collect()
    }
}

/// Writes for as long as it is told, each time that it is called.
pub(crate) type Writer = Box<dyn FnMut(Duration) -> anyhow::Result<Written>>;

pub(crate) fn writer_of(mut producers: Vec<Box<dyn Producer>>, shape: Shape) -> Writer {
    Box::new(move |time| load::write(&mut producers, shape, Until::Elapsed(time)))
}

pub(crate) trait Producer: Send {
    /// Sends its batch to each of these, and waits until all are acknowledged.
    fn send(&mut self, partitions: &[u32]) -> anyhow::Result<()>;
}

pub(crate) trait Reader: Send {
    /// Goes through the next records, and returns how many there were. None, if none come soon.
    fn read(&mut self) -> anyhow::Result<u64>;

    fn rewind(&mut self) -> anyhow::Result<()>;
}

/// Calls `attempt` until it succeeds, for at most [`PATIENCE`].
fn retry<T>(what: &str, mut attempt: impl FnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(_) if began.elapsed() < PATIENCE => sleep(RETRY_PAUSE),
            result => return result.with_context(|| format!("waited in vain for {what}")),
        }
    }
}

/// A command whose process dies with this one, even while it is stopped.
fn tethered(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL"]).arg(program);
    command
}

/// Fails with the end of a server's output if it has exited.
fn check_running(process: &mut Process) -> anyhow::Result<()> {
    if process.is_running() {
        return Ok(());
    }
    let output = String::from_utf8_lossy(&process.stdout()).into_owned() + &process.stderr();
    let lines: Vec<_> = output.lines().collect();
    anyhow::bail!("a server has exited:\n{}", lines[lines.len().saturating_sub(20)..].join("\n"))
}

/// The peers keep several files open for each partition, and inherit this limit.
pub(crate) fn allow_many_files() -> anyhow::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}
