//! `stamplog-elastic`: a load rises tenfold and falls again on an elastic topic, while nodes are
//! killed and a group reads. It checks every record, and shows how long each scale event took.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use clap::Parser;
use stamplog_client::{
    Client, ConsumerEvent, ConsumerOptions, Phase, ProducerOptions, ReaderOptions, Record, ScaleBy,
    TopicSettings,
};
use stamplog_tests::Cluster;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

const TOPIC: &str = "elastic";
const KEYS: u64 = 1_000;
const TICK: Duration = Duration::from_millis(5);
/// How long after a kill a wait is put down to the failover.
const FAILOVER_MS: i64 = 1_500;

#[derive(Parser)]
#[command(about)]
struct Args {
    /// The binary to run
    stamplog: PathBuf,
    /// Records a second at first. The target of a partition is 2.2 times as many
    #[arg(long, default_value_t = 2_000)]
    rate: u64,
    /// The size of a record
    #[arg(long, default_value_t = 1_000)]
    record_bytes: usize,
}

#[derive(Default)]
struct Tally {
    /// Records a second. 0 ends the writer.
    rate: AtomicU64,
    /// When each tick's records were sent, and how long the slowest took.
    waits: Mutex<Vec<(i64, Duration)>>,
    /// By key, how many the group has had.
    read: Mutex<BTreeMap<u64, u64>>,
}

fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}

fn number_of(value: Option<&[u8]>) -> u64 {
    value.and_then(<[u8]>::first_chunk).map_or(u64::MAX, |bytes| u64::from_le_bytes(*bytes))
}

/// Gives how many it has written.
async fn write(client: Client, tally: Arc<Tally>, record_bytes: usize) -> Result<u64> {
    let (producer, mut ticks, mut sent) =
        (client.producer(TOPIC, ProducerOptions::default()).await?, interval(TICK), 0);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Burst);
    while let rate @ 1.. = tally.rate.load(Relaxed) {
        ticks.tick().await;
        let (at, began, mut deliveries) = (now_ms(), Instant::now(), Vec::new());
        for _ in 0..(rate * TICK.as_millis() as u64).div_ceil(1_000) {
            let mut value = u64::to_le_bytes(sent).to_vec();
            value.resize(record_bytes.max(8), b'.');
            deliveries
                .push(producer.send(Record::new(value).key((sent % KEYS).to_string())).await?);
            sent += 1;
        }
        let tally = tally.clone();
        tokio::spawn(async move {
            futures_util::future::join_all(deliveries).await;
            tally.waits.lock().unwrap().push((at, began.elapsed()));
        });
    }
    producer.flush().await?;
    Ok(sent)
}

/// A record may come again, after a failover of the group's coordinator, but none may come early.
async fn read(client: Client, tally: Arc<Tally>) -> Result<()> {
    let mut consumer = client.join_group("checkers", &[TOPIC], ConsumerOptions::default()).await?;
    while let Some(event) = consumer.next().await? {
        if let ConsumerEvent::Record { record, .. } = event {
            let number = number_of(record.value.as_deref());
            let mut read = tally.read.lock().unwrap();
            let had = read.entry(number % KEYS).or_default();
            ensure!(
                number / KEYS <= *had,
                "record {number} has come before an earlier one of its key"
            );
            *had += u64::from(number / KEYS == *had);
        } else {
            consumer.commit().await?;
        }
    }
    Ok(())
}

async fn count_open(client: &Client) -> Result<usize> {
    let partitions = client.describe_topic(TOPIC).await?.partitions;
    Ok(partitions
        .iter()
        .flat_map(|it| &it.range)
        .filter(|range| range.phase == Phase::Open)
        .count())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Args { stamplog, rate, record_bytes } = Args::parse();
    let mut cluster = Cluster::new(&stamplog.canonicalize()?, 3, &std::env::temp_dir());
    cluster.start_all("");
    let (client, tally) = (Client::connect(&cluster.url()).await?, Arc::<Tally>::default());
    let settings = TopicSettings::default().scale_by(ScaleBy::Records).scale_target(rate * 11 / 5);
    client.create_topic(TOPIC, settings.scale_window(Duration::from_secs(2))).await?;
    tally.rate.store(rate, Relaxed);
    let writer = tokio::spawn(write(client.clone(), tally.clone(), record_bytes));
    let readers = [(); 2].map(|()| tokio::spawn(read(client.clone(), tally.clone())));

    let (mut kills, mut most) = (Vec::new(), 0);
    for (factor, seconds) in [(1, 5), (10, 25), (1, 40)] {
        tally.rate.store(factor * rate, Relaxed);
        for second in 1..=seconds {
            sleep(Duration::from_secs(1)).await;
            most = most.max(count_open(&client).await?);
            if second % 10 == 3 {
                cluster.kill(kills.len() % 3);
                kills.push(now_ms());
            } else if second % 10 == 4 {
                cluster.start((kills.len() - 1) % 3);
            }
        }
        println!("at {} records/s: {} open partitions", factor * rate, count_open(&client).await?);
    }
    tally.rate.store(0, Relaxed);
    let (sent, deadline) = (writer.await??, Instant::now() + Duration::from_secs(30));
    while tally.read.lock().unwrap().values().sum::<u64>() < sent && Instant::now() < deadline {
        sleep(TICK).await;
    }
    for reader in readers.into_iter().filter(|reader| reader.is_finished()) {
        reader.await??;
    }
    ensure!(tally.read.lock().unwrap().values().sum::<u64>() == sent, "the group has not read all");

    let (mut reader, mut stored) =
        (client.reader(TOPIC, ReaderOptions::default().until_end(true)).await?, 0);
    while reader.next().await?.is_some() {
        stored += 1;
    }
    ensure!(stored == sent, "{sent} records were acknowledged, and the topic has {stored}");
    ensure!(
        most >= 4 && count_open(&client).await? == 1,
        "the topic went to {most} partitions, and not back"
    );

    for event in client.describe_topic(TOPIC).await?.scale_events {
        let (during, waits) =
            (event.time_ms - 100..event.time_ms + 500, tally.waits.lock().unwrap());
        let wait = waits.iter().filter(|(at, _)| during.contains(at)).map(|(_, wait)| *wait).max();
        let near_kill = kills.iter().any(|&at| at < during.end && during.start < at + FAILOVER_MS);
        let (parents, children, note) =
            (event.parents, event.children, if near_kill { ", beside a kill" } else { "" });
        println!(
            "{parents:?} into {children:?}: the longest write took {:.0?}{note}",
            wait.unwrap_or_default()
        );
    }
    println!("{sent} records, each stored once and read in its key's order; {} kills", kills.len());
    Ok(())
}
