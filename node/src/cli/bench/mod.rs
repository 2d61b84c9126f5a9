//! `stamplog bench`: loads a topic, and counts only what is acknowledged.

mod load;
mod report;
mod schedule;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use clap::value_parser;
use futures_util::future::try_join_all;
use stamplog_client::{
    Client, Codec, ConnectionString, Producer, ProducerOptions, ReaderOptions, Record, Start,
};
use stamplog_proto::batch::MAX_DECOMPRESSED_BYTES;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::connection::connect;
use super::failure::{Failure, Result};
use super::output::{Format, note};
use super::progress::Progress;
use super::signals::stop_on_signal;
use super::topic::{Safety, parse_partitions, parse_topic};
use crate::notation::units::{format_size, parse_duration, parse_memory_size};
use load::{Latencies, Load};
use report::Report;
use schedule::Schedule;

/// More than the batches in flight can fill, so that only `--in-flight` holds a producer back.
const BUFFER_BYTES: usize = 1 << 30;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(super) struct Args {
    /// Write to this topic and keep it, instead of making one and deleting it
    #[arg(long, value_parser = parse_topic)]
    #[arg(conflicts_with_all = ["partitions", "replicas", "durability"])]
    topic: Option<String>,
    #[command(flatten)]
    safety: Safety,
    /// How many partitions the topic has
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = parse_partitions)]
    #[arg(allow_negative_numbers = true)]
    partitions: u32,
    /// How many producers write, each on connections of its own
    #[arg(long, value_name = "N", default_value_t = 4)]
    #[arg(value_parser = value_parser!(u32).range(1..=10_000))]
    producers: u32,
    /// How many consumers read, each all that is written
    #[arg(long, value_name = "N", default_value_t = 0)]
    #[arg(value_parser = value_parser!(u32).range(..=10_000))]
    consumers: u32,
    /// The size of each record's value
    #[arg(long, value_name = "SIZE", default_value = "1KiB", value_parser = parse_memory_size)]
    record_size: usize,
    /// Records in a batch
    #[arg(long, value_name = "N", default_value_t = 256)]
    #[arg(value_parser = value_parser!(u32).range(1..=1_000_000))]
    batch: u32,
    /// Unacknowledged batches for each producer
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u8).range(1..=5))]
    in_flight: u8,
    /// Compress batches of values that are half zeros: none, gzip, snappy, lz4 or zstd
    #[arg(short = 'z', long, value_name = "CODEC", default_value_t)]
    compression: Codec,
    /// Records a second over all producers; latency then counts from when a record was due
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    rate: Option<u64>,
    /// How long to write
    #[arg(long, default_value = "10s", value_parser = parse_run_time)]
    duration: Duration,
    #[command(flatten)]
    format: Format,
}

fn parse_run_time(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?).filter(|time| !time.is_zero()).ok_or("must be above zero".into())
}

pub(super) async fn run(url: ConnectionString, args: Args) -> Result {
    let client = connect(&url).await?;
    let stop = stop_on_signal()?;
    let topic =
        args.topic.clone().unwrap_or_else(|| format!("bench-{:016x}", rand::random::<u64>()));
    if args.topic.is_none() {
        client.create_topic(&topic, args.safety.settings(Some(args.partitions))).await?;
    }

    let result = stop.run_until_cancelled(measure(&client, &topic, &args)).await;
    if args.topic.is_none()
        && let Err(error) = client.delete_topic(&topic).await
    {
        note(format!("warning: {error}; remove it with `stamplog topic delete {topic}`"));
    }
    let report = result.unwrap_or_else(|| Err(Failure::failed("interrupted")))?;
    args.format.print(report.json(), report.text())
}

async fn measure(client: &Client, topic: &str, args: &Args) -> Result<Report> {
    let url = client.connection_string();
    // The clock starts only when every partition has a primary.
    for partition in 0..client.partitions(topic).await? {
        client.offsets(topic, partition).await?;
    }
    let producers = try_join_all((0..args.producers).map(|_| open(url, topic, args))).await?;
    let batch = batch(args, producers[0].max_record_bytes())?;

    let total = watch::Sender::new(u64::MAX);
    let mut consumers = JoinSet::new();
    for _ in 0..args.consumers {
        let reader =
            connect(url).await?.reader(topic, ReaderOptions::default().from(Start::End)).await?;
        consumers.spawn(load::consume(reader, total.subscribe()));
    }

    let began = Instant::now();
    let acknowledged = Arc::new(AtomicU64::new(0));
    let mut loads = JoinSet::new();
    for (index, producer) in (0..).zip(producers) {
        let load = Load {
            producer,
            schedule: Schedule::new(began, args.duration, args.rate, index, args.producers),
            batch: batch.clone(),
            in_flight: args.in_flight.into(),
            acknowledged: acknowledged.clone(),
        };
        loads.spawn(load.run());
    }
    let latencies = tokio::select! {
        latencies = gather(loads) => latencies?,
        // Until the total is known, only a failure ends a consumer.
        Some(Ok(Err(failure))) = consumers.join_next() => return Err(failure),
        never = show_progress(args, began, &acknowledged) => match never {},
    };
    let writing = began.elapsed().max(args.duration);

    total.send_replace(latencies.len());
    let consumed = consumers.join_all().await.into_iter().sum::<Result<u64>>()?;
    let reading = (args.consumers > 0).then(|| (consumed, began.elapsed().max(writing)));
    Ok(Report { record_bytes: args.record_size, latencies, writing, reading })
}

async fn open(url: &ConnectionString, topic: &str, args: &Args) -> Result<Producer> {
    let options =
        ProducerOptions::default().in_flight(args.in_flight.into()).compression(args.compression);
    Ok(connect(url).await?.producer(topic, options.buffer_bytes(BUFFER_BYTES)).await?)
}

/// The records of every batch. They are made once, so that making them costs nothing.
fn batch(args: &Args, max_record_bytes: usize) -> Result<Arc<[Record]>> {
    if args.record_size > max_record_bytes {
        let limit = format_size(max_record_bytes as u64);
        return Err(Failure::failed(format!(
            "--record-size is above the limit of {limit}; lower it, or raise the nodes' \
             max-record-size"
        )));
    }
    // One value, repeated, would compress to almost nothing.
    let (values, random_bytes) = match args.compression {
        Codec::None => (1, args.record_size),
        _ => (1 + MAX_DECOMPRESSED_BYTES / args.record_size.max(1), args.record_size.div_ceil(2)),
    };
    let record = |_| {
        let mut value = vec![0; args.record_size];
        rand::fill(&mut value[..random_bytes]);
        Record::new(Bytes::from(value))
    };
    let records: Vec<_> = (0..values.min(args.batch as usize)).map(record).collect();
    Ok(records.iter().cycle().take(args.batch as usize).cloned().collect())
}

async fn gather(mut loads: JoinSet<Result<Latencies>>) -> Result<Latencies> {
    let mut all = load::no_latencies();
    while let Some(latencies) = loads.join_next().await {
        all += latencies.expect("a producer does not panic")?;
    }
    Ok(all)
}

async fn show_progress(
    args: &Args,
    began: Instant,
    acknowledged: &AtomicU64,
) -> std::convert::Infallible {
    let progress = Progress::new(Some(args.duration.as_millis() as u64), "{msg}");
    loop {
        sleep(PROGRESS_INTERVAL).await;
        let bytes = acknowledged.load(Ordering::Relaxed) as f64 * args.record_size as f64;
        let elapsed = began.elapsed();
        let speed = format!("{:.1} MB/s", bytes / 1e6 / elapsed.as_secs_f64());
        progress.update(elapsed.as_millis() as u64, speed);
    }
}
