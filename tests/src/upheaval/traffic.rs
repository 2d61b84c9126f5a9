//! A steady writer and a group that reads after it, on a thread of their own.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use stamplog_client::{
    Client, ConsumerEvent, ConsumerOptions, ProducerOptions, ReaderOptions, Record,
};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio::time::{Instant, interval};

use super::{Report, TOPIC};
use crate::wait_until;

const KEYS: u64 = 1_000;
const RECORD_BYTES: usize = 1_000;
const TICK: Duration = Duration::from_millis(5);

#[derive(Default)]
struct Tally {
    /// Records a second. 0 ends the writer.
    rate: AtomicU64,
    sent: AtomicU64,
    acknowledged: AtomicU64,
    longest: Mutex<Duration>,
    /// By key, how many the group has had.
    read: Mutex<BTreeMap<u64, u64>>,
}

pub(super) struct Traffic {
    runtime: Runtime,
    client: Client,
    tally: Arc<Tally>,
    writer: JoinHandle<Result<()>>,
    reader: JoinHandle<Result<()>>,
    steps: Vec<(String, Duration)>,
}

impl Traffic {
    pub(super) fn start(url: String, rate: u64) -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let client = runtime.block_on(Client::connect(&url))?;
        let tally = Arc::new(Tally { rate: rate.into(), ..Tally::default() });
        let writer = runtime.spawn(write(client.clone(), tally.clone()));
        let reader = runtime.spawn(read(client.clone(), tally.clone()));
        let mut traffic = Self { runtime, client, tally, writer, reader, steps: Vec::new() };
        traffic.during("the clients start", || {});
        traffic.steps.clear();
        Ok(traffic)
    }

    /// Notes the longest write during `act`, and the second's worth of writes after it.
    pub(super) fn during(&mut self, what: &str, act: impl FnOnce()) {
        act();
        let goal = self.tally.sent.load(Relaxed) + self.tally.rate.load(Relaxed);
        wait_until("the writes to go on", || {
            self.tally.acknowledged.load(Relaxed) >= goal || self.writer.is_finished()
        });
        self.steps.push((what.to_owned(), std::mem::take(&mut self.tally.longest.lock().unwrap())));
    }

    /// Fails if a client has had any error, or the topic does not have each record once.
    pub(super) fn finish(self) -> Result<Report> {
        let Self { runtime, client, tally, writer, reader, steps } = self;
        tally.rate.store(0, Relaxed);
        runtime.block_on(writer)??;
        let records = tally.sent.load(Relaxed);
        let has_read_all = || tally.read.lock().unwrap().values().sum::<u64>() == records;
        wait_until("the group to read all", || has_read_all() || reader.is_finished());
        if reader.is_finished() {
            runtime.block_on(reader)??;
        }
        runtime.block_on(async {
            let mut reader = client.reader(TOPIC, ReaderOptions::default().until_end(true)).await?;
            let (mut had, mut stored) = (BTreeMap::new(), 0);
            while let Some(event) = reader.next().await? {
                let stamplog_client::Event::Record(record) = event else {
                    anyhow::bail!("a reader got {event:?}")
                };
                ensure!(take(&mut had, record.value.as_deref())?, "a record is stored twice");
                stored += 1;
            }
            ensure!(
                stored == records,
                "{records} records were acknowledged, and the topic has {stored}"
            );
            Ok(Report { records, steps })
        })
    }
}

/// Says whether a record is its key's next. It may have come before, but must not come early.
fn take(had: &mut BTreeMap<u64, u64>, value: Option<&[u8]>) -> Result<bool> {
    let number = value.and_then(<[u8]>::first_chunk).map_or(u64::MAX, |it| u64::from_le_bytes(*it));
    let had = had.entry(number % KEYS).or_default();
    ensure!(number / KEYS <= *had, "record {number} has come before an earlier one of its key");
    let is_next = number / KEYS == *had;
    *had += u64::from(is_next);
    Ok(is_next)
}

async fn write(client: Client, tally: Arc<Tally>) -> Result<()> {
    let producer = client.producer(TOPIC, ProducerOptions::default()).await?;
    let (mut ticks, mut waiting) = (interval(TICK), tokio::task::JoinSet::new());
    while let rate @ 1.. = tally.rate.load(Relaxed) {
        let (due, mut deliveries): (Instant, _) = (ticks.tick().await, Vec::new());
        for _ in 0..(rate * TICK.as_millis() as u64).div_ceil(1_000) {
            let number = tally.sent.fetch_add(1, Relaxed);
            let mut value = number.to_le_bytes().to_vec();
            value.resize(RECORD_BYTES, b'.');
            deliveries
                .push(producer.send(Record::new(value).key((number % KEYS).to_string())).await?);
        }
        let tally = tally.clone();
        waiting.spawn(async move {
            let count = futures_util::future::try_join_all(deliveries).await?.len();
            let mut longest = tally.longest.lock().unwrap();
            *longest = due.elapsed().max(*longest);
            tally.acknowledged.fetch_add(count as u64, Relaxed);
            anyhow::Ok(())
        });
        while let Some(outcome) = waiting.try_join_next() {
            outcome??;
        }
    }
    waiting.join_all().await.into_iter().collect()
}

async fn read(client: Client, tally: Arc<Tally>) -> Result<()> {
    let mut consumer = client.join_group("checkers", &[TOPIC], ConsumerOptions::default()).await?;
    let mut count = 0_u64;
    while let Some(event) = consumer.next().await? {
        if let ConsumerEvent::Record { record, .. } = event {
            let is_next = take(&mut tally.read.lock().unwrap(), record.value.as_deref())?;
            ensure!(is_next, "the group's only member has had a record twice");
            count += 1;
            if count.is_multiple_of(100) {
                consumer.commit().await?;
            }
        }
    }
    anyhow::bail!("the group's member has ended")
}
