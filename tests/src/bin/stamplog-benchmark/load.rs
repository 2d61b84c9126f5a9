//! The load that every system gets: a thread for each producer and each reader.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde::Deserialize;
use stamplog_tests::PATIENCE;

use crate::system::{Producer, Reader};
use crate::workload::Shape;

/// What was acknowledged, named as in `stamplog bench --json`.
#[derive(Deserialize)]
pub(crate) struct Written {
    pub(crate) records: u64,
    pub(crate) seconds: f64,
    pub(crate) p50_ms: f64,
    pub(crate) p99_ms: f64,
}

/// When producers stop.
#[derive(Clone, Copy)]
pub(crate) enum Until {
    Elapsed(Duration),
    /// Each has sent this many.
    Batches(u64),
}

/// Has each producer send one batch at a time, to the partitions in turn as `stamplog bench` does.
pub(crate) fn write(
    producers: &mut [Box<dyn Producer>],
    shape: Shape,
    until: Until,
) -> anyhow::Result<Written> {
    let began = Instant::now();
    let latencies = in_parallel(producers, |index, producer| {
        let mut latencies = Vec::new();
        loop {
            let (batches, sent) = (latencies.len() as u64, Instant::now());
            match until {
                Until::Elapsed(time) if batches > 0 && sent - began >= time => {
                    return Ok(latencies);
                }
                Until::Batches(count) if batches == count => return Ok(latencies),
                _ => {}
            }
            let turn = batches * u64::from(shape.producers) + u64::from(index);
            producer.send(&[(turn % u64::from(shape.partitions)) as u32])?;
            latencies.push(sent.elapsed());
        }
    })?;
    let seconds = began.elapsed().as_secs_f64();
    let latencies = latencies.concat();
    let records = latencies.len() as u64 * shape.batch.records;
    let [p50_ms, p99_ms] = percentiles_ms(latencies, [50, 99]);
    Ok(Written { records, seconds, p50_ms, p99_ms })
}

/// Reads `records` records, and tells `on_read` the count so far after each answer. That may end
/// it early, by returning false. Returns the count.
pub(crate) fn read(
    reader: &mut dyn Reader,
    records: u64,
    mut on_read: impl FnMut(u64) -> bool,
) -> anyhow::Result<u64> {
    let (mut read, mut progressed) = (0, Instant::now());
    while read < records {
        match reader.read()? {
            0 => ensure!(progressed.elapsed() < PATIENCE, "read only {read} of {records} records"),
            count => (read, progressed) = (records.min(read + count), Instant::now()),
        }
        if !on_read(read) {
            break;
        }
    }
    Ok(read)
}

/// Gives each item a thread and its index.
pub(crate) fn in_parallel<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(u32, I) -> anyhow::Result<T> + Sync,
) -> anyhow::Result<Vec<T>> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> =
            (0..).zip(items).map(|(index, item)| scope.spawn(move || work(index, item))).collect();
        threads.into_iter().map(|thread| thread.join().expect("no load panics")).collect()
    })
}

/// # Panics
///
/// If there are no samples.
pub(crate) fn percentiles_ms<const N: usize>(
    mut samples: Vec<Duration>,
    percents: [usize; N],
) -> [f64; N] {
    samples.sort_unstable();
    percents.map(|percent| samples[(samples.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3)
}
