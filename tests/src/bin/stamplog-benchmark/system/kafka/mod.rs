//! Apache Kafka: three JVMs, each a broker and a KRaft controller.
//!
//! A JVM takes minutes to reach its speed, so one cluster serves all runs. Between its turns it has
//! no topics and is stopped by SIGSTOP, so that it costs the others nothing but its memory.

mod client;
mod connection;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, ensure};
use stamplog_proto::kafka::*;
use stamplog_tests::{Ports, Process, Signal};
use tempfile::TempDir;

pub(crate) use client::Brokers;

use super::{NODES, Producer, Reader, Servers, Topic, check_running, retry, tethered};
use crate::machine::files;
use crate::options::Options;
use crate::workload::Batch;
use client::check;

pub(crate) const JAVA_FLAGS: &str = "-Xms1g -Xmx1g -XX:+UseParallelGC -XX:+UseTransparentHugePages";

/// What differs from Kafka's defaults, beside addresses. No timeout does.
const SETTINGS: &str = "\
process.roles=broker,controller
controller.listener.names=CONTROLLER
auto.create.topics.enable=false
min.insync.replicas=2
socket.send.buffer.bytes=-1
socket.receive.buffer.bytes=-1
replica.socket.receive.buffer.bytes=-1
replica.fetch.max.bytes=8388608
log.segment.delete.delay.ms=500
log.initial.task.delay.ms=1000
";

/// After a freeze the controllers elect a leader, which may fence brokers until their next
/// heartbeat. Those come every 2 s.
const STEADY: Duration = Duration::from_millis(2500);

pub(crate) struct Kafka {
    processes: Vec<Process>,
    pub(crate) is_warm: bool,
    brokers: Brokers,
    topics: Vec<Topic>,
    jars: PathBuf,
    java_flags: String,
    folder: TempDir,
    _ports: Ports,
}

impl Kafka {
    pub(crate) fn start(options: &Options) -> anyhow::Result<Kafka> {
        let ports = Ports::reserve();
        let folder = TempDir::with_prefix_in("kafka-", std::path::absolute(&options.dir)?)?;
        let voters: Vec<_> =
            (0..NODES).map(|node| format!("{node}@{}", ports.peer(node))).collect();
        for node in 0..NODES {
            let data = folder.path().join(node.to_string());
            let settings = format!(
                "{SETTINGS}node.id={node}\nlog.dirs={}\ncontroller.quorum.voters={}\n\
                 listeners=PLAINTEXT://{},CONTROLLER://{}\n{}\n",
                data.display(),
                voters.join(","),
                ports.kafka(node),
                ports.peer(node),
                options.kafka_setting.join("\n"),
            );
            fs::write(data.with_extension("properties"), settings)?;
        }
        let mut kafka = Kafka {
            processes: Vec::new(),
            is_warm: false,
            brokers: Brokers::at(&ports),
            topics: Vec::new(),
            jars: options.kafka.clone().context("no --kafka is given")?,
            java_flags: options.java_flags.clone(),
            folder,
            _ports: ports,
        };
        let format = |node| {
            let mut command = kafka.java("-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool");
            command.args(["format", "--cluster-id", "c3RhbXBsb2ctYmVuY2htYQ", "--config"]);
            Process::spawn(command.arg(kafka.settings(node)))
        };
        for process in (0..NODES).map(format).collect::<Vec<_>>() {
            process.finish().succeeds();
        }
        kafka.processes = (0..NODES).map(|node| kafka.spawn(node)).collect();
        kafka.wait_steady(Duration::ZERO)?;
        Ok(kafka)
    }

    pub(crate) fn version(&self) -> String {
        let version = |(path, _): &(PathBuf, u64)| {
            Some(path.file_stem()?.to_str()?.strip_prefix("kafka_2.13-")?.to_owned())
        };
        let java = Process::run(Command::new(java()).arg("--version"), b"");
        let kafka = files(&self.jars).iter().find_map(version).unwrap_or_default();
        format!("{kafka} on {}", java.text().split(' ').take(2).collect::<Vec<_>>().join(" "))
    }

    /// Replaces a node that a run has killed, deletes all topics, and stops the processes.
    pub(crate) fn freeze(&mut self) -> anyhow::Result<()> {
        for node in 0..NODES {
            if !self.processes[node].is_running() {
                self.processes[node] = self.spawn(node);
            }
        }
        self.wait_steady(Duration::ZERO)?;
        self.delete_topics()?;
        self.processes.iter_mut().for_each(|process| process.signal(Signal::STOP));
        Ok(())
    }

    pub(crate) fn thaw(&mut self) -> anyhow::Result<()> {
        self.processes.iter_mut().for_each(|process| process.signal(Signal::CONT));
        self.wait_steady(STEADY)
    }

    /// Returns once their files are gone.
    pub(crate) fn delete_topics(&mut self) -> anyhow::Result<()> {
        for topic in std::mem::take(&mut self.topics) {
            let topics = vec![TopicToDelete { name: Some(topic.name.clone()), id: 0 }];
            let request = DeleteTopicsRequest { topics, timeout_ms: 60_000, names: Vec::new() };
            let answer = self.brokers.connect(0)?.call(&request)?;
            answer.topics.iter().try_for_each(|topic| check(topic.error_code))?;
            retry("a topic's files to go", || {
                for node in 0..NODES {
                    for entry in fs::read_dir(self.folder().join(node.to_string()))? {
                        let name = entry?.file_name();
                        ensure!(!name.to_string_lossy().starts_with(&topic.name), "{name:?} stays");
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Waits until every broker has known all three for `time`.
    fn wait_steady(&mut self, time: Duration) -> anyhow::Result<()> {
        let request = MetadataRequest { topics: Some(Vec::new()), ..Default::default() };
        let mut since = Instant::now();
        retry("Kafka's brokers", || {
            if let Err(exited) = self.processes.iter_mut().try_for_each(check_running) {
                return Ok(Err(exited));
            }
            let known = |node| Ok(self.brokers.connect(node)?.call(&request)?.brokers.len());
            if !(0..NODES).map(known).all(|it: anyhow::Result<_>| it.is_ok_and(|n| n == NODES)) {
                since = Instant::now();
                anyhow::bail!("a broker is missing");
            }
            ensure!(since.elapsed() >= time, "the brokers come and go");
            Ok(Ok(()))
        })?
    }

    fn spawn(&self, node: usize) -> Process {
        Process::spawn(self.java(&self.java_flags, "kafka.Kafka").arg(self.settings(node)))
    }

    fn settings(&self, node: usize) -> PathBuf {
        self.folder().join(format!("{node}.properties"))
    }

    fn java(&self, flags: &str, class: &str) -> Command {
        let mut command = tethered(java());
        command.args(flags.split_whitespace()).arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
        // A compiler thread that ends would take its CPU time out of the count.
        command.arg("-XX:-UseDynamicNumberOfCompilerThreads");
        command.arg("-cp").arg(self.jars.join("*")).arg(class);
        command
    }
}

fn java() -> PathBuf {
    env::var_os("JAVA_HOME").map_or("java".into(), |home| Path::new(&home).join("bin/java"))
}

impl Servers for Kafka {
    fn process(&mut self, node: usize) -> &mut Process {
        &mut self.processes[node]
    }

    fn folder(&self) -> &Path {
        self.folder.path()
    }

    fn create(&mut self, topic: &Topic) -> anyhow::Result<()> {
        // Spelled out, so that the leaders are spread evenly whichever brokers were fenced lately.
        let assign = |index| NewTopicAssignment {
            index,
            nodes: (index..).take(NODES).map(|node| node % NODES as i32).collect(),
        };
        let flush = GivenConfig { name: "flush.messages".into(), value: Some("1".into()) };
        let topics = vec![NewTopic {
            name: topic.name.clone(),
            assignments: (0..topic.partitions as i32).map(assign).collect(),
            configs: topic.persisted.then_some(flush).into_iter().collect(),
            ..Default::default()
        }];
        let request = CreateTopicsRequest { topics, timeout_ms: 60_000, validate_only: false };
        let answer = self.brokers.connect(0)?.call(&request)?;
        answer.topics.iter().try_for_each(|topic| check(topic.error_code))?;
        self.topics.push(topic.clone());
        self.brokers.wait_for_leaders(topic)
    }

    fn stored(&self, topic: &Topic) -> anyhow::Result<u64> {
        let is_up = |&node: &usize| self.brokers.connect(node).is_ok();
        self.brokers.stored(topic, (0..NODES).find(is_up).context("no broker is up")?)
    }

    fn primary(&self, topic: &Topic) -> anyhow::Result<usize> {
        Ok(self.brokers.leaders(topic, 0)?[0])
    }

    fn producer(
        &self,
        topic: &Topic,
        batch: Batch,
        doomed: Option<usize>,
    ) -> anyhow::Result<Box<dyn Producer>> {
        self.brokers.producer(topic, batch, doomed)
    }

    fn reader(&self, topic: &Topic, partition: u32) -> anyhow::Result<Box<dyn Reader>> {
        self.brokers.reader(topic, partition)
    }
}
