//! Stamplog, through its own client or through its Kafka listener.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, bail, ensure};
use stamplog_client::{self as client, Client, Event, ProducerOptions, ReaderOptions, Record};
use stamplog_tests::{Cluster, Process};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use super::kafka::Brokers;
use super::{FETCH_BYTES, FETCH_WAIT, NODES, Producer, Reader, Servers, System, Topic, Writer};
use super::{retry, writer_of};
use crate::options::Options;
use crate::workload::{Batch, Kind, Shape};

pub(crate) struct Stamplog {
    cluster: Cluster,
    flags: String,
    /// Present if the load goes through the Kafka listener.
    brokers: Option<Brokers>,
}

impl Stamplog {
    pub(crate) fn start(options: &Options, system: System, kind: Kind) -> Stamplog {
        let sync = if system == System::StamplogNosync { "--sync-interval off" } else { "" };
        // An idle node scrubs most of the time, but would not see a new topic for a minute.
        let scrub = if matches!(kind, Kind::Idle { .. }) { "--scrub-interval 1s" } else { "" };
        let flags = format!("{sync} {scrub} {}", options.node_flags);
        let mut cluster = Cluster::new(&options.stamplog, NODES, &options.dir);
        cluster.start_all(&flags);
        let brokers = (system == System::StamplogKafka).then(|| Brokers::at(cluster.ports()));
        Stamplog { cluster, flags, brokers }
    }

    pub(crate) fn version(&self) -> String {
        self.cluster.run("--version").text().replace("stamplog", "").trim().to_owned()
    }

    /// The seconds from the start of a killed node until the cluster is healthy.
    pub(crate) fn time_restart(&mut self) -> f64 {
        self.cluster.kill(0);
        let began = Instant::now();
        self.cluster.start_with(0, &self.flags);
        self.cluster.wait_healthy();
        began.elapsed().as_secs_f64()
    }

    /// A client that runs on whichever thread calls it.
    fn connect(&self) -> anyhow::Result<(Runtime, Client)> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let client = runtime.block_on(Client::connect(&self.cluster.url()))?;
        Ok((runtime, client))
    }

    fn describe(&self, topic: &Topic) -> anyhow::Result<Vec<client::PartitionState>> {
        let (runtime, client) = self.connect()?;
        Ok(runtime.block_on(client.describe_topic(&topic.name))?.partitions)
    }
}

impl Servers for Stamplog {
    fn process(&mut self, node: usize) -> &mut Process {
        self.cluster.process(node)
    }

    fn folder(&self) -> &Path {
        self.cluster.folder()
    }

    fn create(&mut self, topic: &Topic) -> anyhow::Result<()> {
        let Topic { name, partitions, persisted, .. } = topic;
        let durability = if *persisted { "persisted" } else { "replicated" };
        let flags =
            format!("--partitions {partitions} --replicas {NODES} --durability {durability}");
        self.cluster.run(&format!("topic create {name} {flags}")).succeeds();
        self.cluster.wait_healthy();
        self.brokers.as_ref().map_or(Ok(()), |brokers| brokers.wait_for_leaders(topic))
    }

    fn stored(&self, topic: &Topic) -> anyhow::Result<u64> {
        retry("the end offsets", || {
            let ends = self.describe(topic)?.into_iter().map(|partition| partition.end_offset);
            ends.sum::<Option<u64>>().context("a partition has no primary")
        })
    }

    fn primary(&self, topic: &Topic) -> anyhow::Result<usize> {
        retry("a primary", || {
            Ok(self.describe(topic)?[0].primary.context("there is none")? as usize)
        })
    }

    fn producer(
        &self,
        topic: &Topic,
        batch: Batch,
        doomed: Option<usize>,
    ) -> anyhow::Result<Box<dyn Producer>> {
        if let Some(brokers) = &self.brokers {
            return brokers.producer(topic, batch, doomed);
        }
        let (runtime, client) = self.connect()?;
        let producer =
            runtime.block_on(client.producer(&topic.name, ProducerOptions::default()))?;
        let records = vec![Record::new(batch.value()); batch.records as usize];
        Ok(Box::new(NativeProducer { producer, records, runtime }))
    }

    fn reader(&self, topic: &Topic, partition: u32) -> anyhow::Result<Box<dyn Reader>> {
        if let Some(brokers) = &self.brokers {
            return brokers.reader(topic, partition);
        }
        let (runtime, client) = self.connect()?;
        let options = ReaderOptions::default().partition(partition).max_bytes(FETCH_BYTES);
        let reader = runtime.block_on(client.reader(&topic.name, options.clone()))?;
        Ok(Box::new(NativeReader { reader, client, topic: topic.name.clone(), options, runtime }))
    }

    /// The native figures are those that a user gets from `stamplog bench`.
    fn writer(&self, topic: &Topic, shape: Shape) -> anyhow::Result<Writer> {
        if self.brokers.is_some() {
            return Ok(writer_of(self.producers(topic, shape)?, shape));
        }
        let Shape { batch: Batch { records, record_bytes }, producers, .. } = shape;
        let arguments = format!(
            "bench --json --url {} --topic {} --producers {producers} --batch {records} \
             --record-size {record_bytes} --in-flight 1 --duration",
            self.cluster.url(),
            topic.name
        );
        let binary = self.cluster.command("").get_program().to_owned();
        Ok(Box::new(move |time| {
            let time = format!("{}ms", time.as_millis().max(1));
            let output = Command::new(&binary).args(arguments.split(' ')).arg(time).output()?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            Ok(serde_json::from_slice(&output.stdout)?)
        }))
    }
}

struct NativeProducer {
    producer: client::Producer,
    records: Vec<Record>,
    runtime: Runtime,
}

impl Producer for NativeProducer {
    fn send(&mut self, partitions: &[u32]) -> anyhow::Result<()> {
        self.runtime.block_on(async {
            let mut deliveries = Vec::new();
            for &partition in partitions {
                deliveries.push(self.producer.send_batch(partition, &self.records).await?);
            }
            for delivery in deliveries {
                delivery.await?;
            }
            Ok(())
        })
    }
}

struct NativeReader {
    reader: client::Reader,
    client: Client,
    topic: String,
    options: ReaderOptions,
    runtime: Runtime,
}

impl Reader for NativeReader {
    fn read(&mut self) -> anyhow::Result<u64> {
        self.runtime.block_on(async {
            let Ok(first) = timeout(FETCH_WAIT, self.reader.next()).await else { return Ok(0) };
            let (mut next, mut records) = (first?, 0);
            while let Some(event) = next {
                let Event::Record(_) = event else { bail!("the reader met {event:?}") };
                records += 1;
                next = self.reader.try_next()?;
            }
            Ok(records)
        })
    }

    fn rewind(&mut self) -> anyhow::Result<()> {
        self.reader =
            self.runtime.block_on(self.client.reader(&self.topic, self.options.clone()))?;
        Ok(())
    }
}
