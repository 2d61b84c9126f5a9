//! The time from a producer to a reader that follows, at a fixed rate.

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use super::{REPLAY_MEGABYTES, Trial, agree, costs, wait_for_compilers};
use crate::load::{self, in_parallel, percentiles_ms};
use crate::machine::{Meter, evict, files};
use crate::results::{Figures, figures};
use crate::system::{Reader, Servers, Topic};
use crate::workload::BULK;

/// Smaller files are indexes and bookkeeping, which a busy server would keep cached.
const DATA_FILE_BYTES: u64 = 1 << 18;

impl Trial<'_> {
    /// Each partition has a producer and a reader. A latency starts when its batch is due, so a
    /// stall counts against every batch that it delays.
    pub(super) fn follow(
        &self,
        servers: &mut dyn Servers,
        beside_replay: bool,
    ) -> anyhow::Result<Figures> {
        let mut replay = beside_replay.then(|| self.cold_replay(servers)).transpose()?;
        let topic = Topic::new(BULK.partitions, false);
        servers.create(&topic)?;
        let mut producers = servers.producers(&topic, BULK)?;
        let readers = (0..topic.partitions).map(|partition| servers.reader(&topic, partition));
        let mut readers = readers.collect::<anyhow::Result<Vec<_>>>()?;
        wait_for_compilers(&servers.ids())?;
        self.settle(BULK)?;

        let spacing = BULK.batch.megabytes(BULK.batch.records) / self.follow_mb_per_s;
        let period = spacing * f64::from(topic.partitions);
        let batches_in = |time: Duration| (time.as_secs_f64() / period).ceil() as u64;
        let unmeasured = batches_in(self.options.lead_in());
        let batches = unmeasured + batches_in(self.options.duration);
        let (meter, began) = (Meter::start(servers.ids())?, Instant::now());
        let due = |partition: u32, batch: u64| {
            began + Duration::from_secs_f64(batch as f64 * period + f64::from(partition) * spacing)
        };
        let is_over = AtomicBool::new(false);
        let (written, latencies, replayed) = thread::scope(|scope| {
            let replayed = scope.spawn(|| replay.as_mut().map(|it| it.run(&is_over)).transpose());
            let latencies = scope.spawn(|| {
                in_parallel(&mut readers, |partition, reader| {
                    let mut latencies = Vec::new();
                    load::read(&mut **reader, batches * BULK.batch.records, |read| {
                        let arrived = latencies.len() as u64..read / BULK.batch.records;
                        latencies.extend(arrived.map(|batch| due(partition, batch).elapsed()));
                        true
                    })?;
                    Ok(latencies.split_off(unmeasured as usize))
                })
            });
            let written = in_parallel(&mut producers, |partition, producer| {
                (0..batches).try_for_each(|batch| {
                    sleep(due(partition, batch).saturating_duration_since(Instant::now()));
                    producer.send(&[partition])
                })
            });
            let latencies = latencies.join();
            is_over.store(true, Ordering::Relaxed);
            (written, latencies.expect("no load panics"), replayed.join().expect("no load panics"))
        });
        let usage = meter.read()?;
        written?;

        let records = batches * BULK.batch.records * u64::from(topic.partitions);
        let [p50_ms, p99_ms] = percentiles_ms(latencies?.concat(), [50, 99]);
        let mut all = costs(BULK.batch.megabytes(records), usage.seconds, usage);
        all.extend(agree(servers, &topic, records)?);
        all.extend(figures([
            ("offered_mb_per_s", self.follow_mb_per_s),
            ("p50_ms", p50_ms),
            ("p99_ms", p99_ms),
        ]));
        if let Some(records) = replayed? {
            all.extend(figures([
                ("replay_mb_per_s", BULK.batch.megabytes(records) / usage.seconds),
                ("disk_mb_per_s", usage.disk_read_mb / usage.seconds),
            ]));
        }
        Ok(all)
    }

    fn cold_replay(&self, servers: &mut dyn Servers) -> anyhow::Result<ColdReplay> {
        let filled = self.fill(servers, REPLAY_MEGABYTES)?;
        let large =
            files(servers.folder()).into_iter().filter(|(_, size)| *size >= DATA_FILE_BYTES);
        let files: Vec<_> = large.flat_map(|(path, _)| File::open(path)).collect();
        for file in &files {
            file.sync_data()?;
            evict(file)?;
        }
        let readers =
            (0..BULK.partitions).map(|partition| servers.reader(&filled.topic, partition));
        Ok(ColdReplay {
            readers: readers.collect::<Result<_, _>>()?,
            records: filled.records,
            files,
        })
    }
}

/// Reads one partition after another as fast as it can, never from the page cache.
struct ColdReplay {
    readers: Vec<Box<dyn Reader>>,
    records: u64,
    files: Vec<File>,
}

impl ColdReplay {
    fn run(&mut self, is_over: &AtomicBool) -> anyhow::Result<u64> {
        let (goes_on, mut read) = (|| !is_over.load(Ordering::Relaxed), 0);
        loop {
            for reader in &mut self.readers {
                reader.rewind()?;
                read += load::read(&mut **reader, self.records, |_| goes_on())?;
                if !goes_on() {
                    return Ok(read);
                }
            }
            self.files.iter().try_for_each(evict)?;
        }
    }
}
