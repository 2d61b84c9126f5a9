//! One run of one workload on one system. Each ends by comparing the records that were
//! acknowledged with those that are stored.

mod failover;
mod follow;
mod warm_up;

use std::sync::atomic::Ordering;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::ensure;

pub(crate) use warm_up::warm_up;

use crate::load::{self, Until, in_parallel};
use crate::machine::{Meter, Usage, settle};
use crate::options::Options;
use crate::results::{Figures, figures};
use crate::system::relay::{Relay, Storage};
use crate::system::{Servers, Topic, Writer};
use crate::workload::{BULK, Kind, SINGLE, Shape};

/// How much a replay reads.
const REPLAY_MEGABYTES: u64 = 1000;

pub(crate) struct Trial<'a> {
    pub(crate) options: &'a Options,
    pub(crate) follow_mb_per_s: f64,
}

/// A topic that holds bulk batches.
struct Filled {
    topic: Topic,
    /// In each partition.
    records: u64,
    seconds: f64,
}

impl Trial<'_> {
    pub(crate) fn run(&self, servers: &mut dyn Servers, kind: Kind) -> anyhow::Result<Figures> {
        match kind {
            Kind::Write { shape, persisted } => {
                let shape =
                    Shape { partitions: self.options.partitions(shape.partitions), ..shape };
                let topic = Topic::new(shape.partitions, persisted);
                servers.create(&topic)?;
                let (writer, ids) = (servers.writer(&topic, shape)?, servers.ids());
                self.write(writer, shape, ids, |records| agree(servers, &topic, records))
            }
            Kind::Replay => self.replay(servers),
            Kind::Follow { beside_replay } => self.follow(servers, beside_replay),
            Kind::Failover { partitions, fault } => {
                self.failover(servers, self.options.partitions(partitions), fault)
            }
            Kind::Idle { partitions } => self.idle(servers, self.options.partitions(partitions)),
            Kind::Data { megabytes } => self.data(servers, megabytes),
        }
    }

    pub(crate) fn relay(
        &self,
        shape: Shape,
        sync: bool,
        shared_file: bool,
    ) -> anyhow::Result<Figures> {
        let relay = Relay::start(&self.options.dir, Storage { sync, shared_file }, shape)?;
        self.write(relay.writer()?, shape, relay.ids(), |records| {
            compare(records, 0, relay.stored())
        })
    }

    fn write(
        &self,
        mut writer: Writer,
        shape: Shape,
        servers: Vec<u32>,
        agree: impl FnOnce(u64) -> anyhow::Result<Figures>,
    ) -> anyhow::Result<Figures> {
        self.settle(shape)?;
        let lead_in = writer(self.options.lead_in())?;
        wait_for_compilers(&servers)?;
        let meter = Meter::start(servers)?;
        let written = writer(self.options.duration)?;
        let usage = meter.read()?;
        let mut all = costs(shape.batch.megabytes(written.records), written.seconds, usage);
        all.extend(agree(lead_in.records + written.records)?);
        all.extend(figures([
            ("records_per_s", written.records as f64 / written.seconds),
            ("p50_ms", written.p50_ms),
            ("p99_ms", written.p99_ms),
        ]));
        Ok(all)
    }

    fn replay(&self, servers: &mut dyn Servers) -> anyhow::Result<Figures> {
        let filled = self.fill(servers, REPLAY_MEGABYTES)?;
        // Writing back would compete with the readers.
        settle(&self.options.dir, 0)?;
        filled.replay(servers, Duration::ZERO)?;
        wait_for_compilers(&servers.ids())?;
        let mut all = filled.replay(servers, self.options.duration)?;
        all.extend(filled.agree(servers)?);
        Ok(all)
    }

    fn data(&self, servers: &mut dyn Servers, megabytes: u64) -> anyhow::Result<Figures> {
        let meter = Meter::start(servers.ids())?;
        let filled = self.fill(servers, megabytes)?;
        let writing_mib = meter.read()?.peak_mib;
        let replay = filled.replay(servers, Duration::ZERO)?;
        let mut all = filled.agree(servers)?;
        all.extend(figures([
            ("write_s", filled.seconds),
            ("replay_s", replay["seconds"]),
            ("memory_mib", writing_mib.max(replay["memory_mib"])),
        ]));
        Ok(all)
    }

    fn idle(&self, servers: &mut dyn Servers, partitions: u32) -> anyhow::Result<Figures> {
        let (topic, began) = (Topic::new(partitions, false), Instant::now());
        servers.create(&topic)?;
        let (create_s, began) = (began.elapsed().as_secs_f64(), Instant::now());
        servers.producer(&topic, SINGLE.batch, None)?.send(&Vec::from_iter(0..partitions))?;
        let write_s = began.elapsed().as_secs_f64();
        sleep(self.options.rest);
        let meter = Meter::start(servers.ids())?;
        // The kernel counts CPU time in hundredths of a second, of which an idle node uses few.
        sleep(3 * self.options.duration);
        let usage = meter.read()?;
        let mut all = agree(servers, &topic, partitions.into())?;
        all.extend(figures([
            ("cpu_percent", 100.0 * usage.server_cpu_seconds / usage.seconds),
            ("memory_mib", usage.resident_mib),
            ("create_s", create_s),
            ("write_s", write_s),
        ]));
        Ok(all)
    }

    fn fill(&self, servers: &mut dyn Servers, megabytes: u64) -> anyhow::Result<Filled> {
        let bytes = megabytes * 1_000_000 / u64::from(self.options.shrink * BULK.partitions);
        let batches = bytes.div_ceil(BULK.batch.bytes() as u64);
        let topic = Topic::new(BULK.partitions, false);
        servers.create(&topic)?;
        let mut producers = servers.producers(&topic, BULK)?;
        self.settle(BULK)?;
        let seconds = load::write(&mut producers, BULK, Until::Batches(batches))?.seconds;
        Ok(Filled { topic, records: batches * BULK.batch.records, seconds })
    }

    /// Touches memory only for a shape that fills much of it.
    fn settle(&self, shape: Shape) -> anyhow::Result<()> {
        settle(&self.options.dir, if shape.batch.records > 1 { self.options.touch_gib } else { 0 })
    }
}

impl Filled {
    /// A reader for each partition reads all of it, and again until `time` has passed.
    fn replay(&self, servers: &mut dyn Servers, time: Duration) -> anyhow::Result<Figures> {
        let readers = (0..self.topic.partitions).map(|it| servers.reader(&self.topic, it));
        let mut readers = readers.collect::<anyhow::Result<Vec<_>>>()?;
        let (meter, began) = (Meter::start(servers.ids())?, Instant::now());
        let read = in_parallel(&mut readers, |_, reader| {
            let mut read = load::read(&mut **reader, self.records, |_| true)?;
            while began.elapsed() < time {
                reader.rewind()?;
                read += load::read(&mut **reader, self.records, |_| began.elapsed() < time)?;
            }
            Ok(read)
        })?;
        let usage = meter.read()?;
        Ok(costs(BULK.batch.megabytes(read.iter().sum()), usage.seconds, usage))
    }

    fn agree(&self, servers: &dyn Servers) -> anyhow::Result<Figures> {
        agree(servers, &self.topic, self.records * u64::from(self.topic.partitions))
    }
}

/// A thaw and a new topic take a JVM down rare paths. It compiles those now, and not under load.
fn wait_for_compilers(servers: &[u32]) -> anyhow::Result<()> {
    for _ in 0..50 {
        let meter = Meter::start(servers.to_vec())?;
        if !meter.sees_compilers() {
            break;
        }
        sleep(Duration::from_millis(100));
        if meter.read()?.compiler_cpu_seconds < 0.025 {
            break;
        }
    }
    Ok(())
}

fn costs(megabytes: f64, seconds: f64, usage: Usage) -> Figures {
    let mut all = figures([
        ("seconds", seconds),
        ("mb_per_s", megabytes / seconds),
        ("server_cpu_s_per_gb", usage.server_cpu_seconds / megabytes * 1e3),
        ("generator_cpu_s_per_gb", usage.generator_cpu_seconds / megabytes * 1e3),
        ("memory_mib", usage.peak_mib),
    ]);
    if usage.compiler_cpu_seconds > 0.0 {
        all.insert("compiler_percent".into(), usage.compiler_percent());
    }
    all
}

fn agree(servers: &dyn Servers, topic: &Topic, acknowledged: u64) -> anyhow::Result<Figures> {
    compare(acknowledged, topic.resent.load(Ordering::Relaxed), servers.stored(topic)?)
}

fn compare(acknowledged: u64, resent: u64, stored: u64) -> anyhow::Result<Figures> {
    ensure!(
        (acknowledged..=acknowledged + resent).contains(&stored),
        "{acknowledged} records were acknowledged and {resent} sent again, but {stored} are stored"
    );
    let counts = [("acknowledged", acknowledged), ("resent", resent), ("stored", stored)];
    Ok(figures(counts.map(|(name, count)| (name, count as f64))))
}
