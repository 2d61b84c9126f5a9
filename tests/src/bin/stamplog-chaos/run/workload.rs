//! Producers and readers on the Rust client, which tell the history all that they do and see.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;
use rand::RngExt;
use stamplog_client::{
    Client, Delivery, Durability, Error, ErrorKind, Event, Producer, ProducerOptions,
    ReaderOptions, Record, Start, TopicSettings,
};
use stamplog_sim::history::{History, ReadLog, RecordId};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::session::{Random, Session};

const TOPICS: [(&str, Durability); 2] =
    [("replicated", Durability::Replicated), ("persisted", Durability::Persisted)];
const TOPIC_PARTITIONS: u32 = 2;
/// The history numbers the partitions of both topics in one series.
pub(super) const PARTITIONS: u32 = TOPICS.len() as u32 * TOPIC_PARTITIONS;
const SEGMENT_BYTES: u64 = 64 << 10;
/// Each topic has a producer that outwaits the faults, and one whose writes fail or end unknown.
const DEADLINES: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(1)];
const LONGEST_BURST: u32 = 7;
const PAUSE: Duration = Duration::from_millis(100);

/// The topic of a partition of the history, and its number there.
pub(super) fn place(partition: u32) -> (&'static str, u32) {
    (TOPICS[(partition / TOPIC_PARTITIONS) as usize].0, partition % TOPIC_PARTITIONS)
}

pub(super) fn is_persisted(partition: u32) -> bool {
    TOPICS[(partition / TOPIC_PARTITIONS) as usize].1 == Durability::Persisted
}

#[derive(Clone, Default)]
pub(super) struct Shared(Arc<Mutex<History>>);

impl Shared {
    pub(super) fn lock(&self) -> MutexGuard<'_, History> {
        self.0.lock().unwrap()
    }
}

pub(super) struct Workload {
    calm: CancellationToken,
    producers: Vec<JoinHandle<()>>,
    readers: JoinSet<()>,
}

impl Workload {
    /// Makes the topics, and starts to write `rate` records a second.
    pub(super) async fn start(
        session: &Session,
        url: &str,
        history: &Shared,
        rate: u32,
    ) -> Result<Self> {
        let (calm, mut producers, mut readers) =
            (CancellationToken::new(), Vec::new(), JoinSet::new());
        let bursts = f64::from(rate) / f64::from(1 + LONGEST_BURST) * 2.0;
        let interval = Duration::from_secs_f64((TOPICS.len() * DEADLINES.len()) as f64 / bursts);
        let client = Client::connect(url).await?;
        for (first, (topic, durability)) in (0..).step_by(TOPIC_PARTITIONS as usize).zip(TOPICS) {
            let settings = TopicSettings::default().durability(durability);
            let settings = settings.partitions(TOPIC_PARTITIONS).replicas(session.nodes as u32);
            client.create_topic(topic, settings.segment_bytes(SEGMENT_BYTES)).await?;
            for deadline in DEADLINES {
                let options = ProducerOptions::default().deadline(deadline);
                let producer = Client::connect(url).await?.producer(topic, options).await?;
                let writer =
                    Writer { index: producers.len(), first, producer, history: history.clone() };
                let random = session.random(10 + writer.index as u64);
                producers.push(tokio::spawn(writer.run(random, interval, calm.clone())));
            }
        }
        for partition in 0..PARTITIONS {
            readers.spawn(follow(client.clone(), history.clone(), partition));
        }
        readers.spawn(read_again(Client::connect(url).await?, history.clone()));
        Ok(Self { calm, producers, readers })
    }

    /// Asks the producers to end, which each does once all its partitions have taken a last record.
    pub(super) fn has_ended(&self) -> bool {
        self.calm.cancel();
        self.producers.iter().all(JoinHandle::is_finished)
    }

    /// Passes on the panic of a task, which would otherwise only make the run quieter.
    pub(super) async fn finish(mut self) -> Result<()> {
        for producer in self.producers {
            producer.await?;
        }
        Ok(self.readers.try_join_next().unwrap_or(Ok(()))?)
    }
}

struct Writer {
    index: usize,
    /// The history's number for partition 0 of its topic.
    first: u32,
    producer: Producer,
    history: Shared,
}

impl Writer {
    async fn run(self, mut random: Random, interval: Duration, calm: CancellationToken) {
        let mut pending = JoinSet::new();
        while !calm.is_cancelled() {
            for _ in 0..random.random_range(1..=LONGEST_BURST) {
                let (id, delivery) = self.send(random.random_range(0..TOPIC_PARTITIONS)).await;
                pending.spawn(settle(self.history.clone(), id, delivery));
            }
            while pending.try_join_next().is_some() {}
            sleep(interval.mul_f64(random.random_range(0.0..2.0))).await;
        }
        pending.join_all().await;
        for partition in 0..TOPIC_PARTITIONS {
            loop {
                let (id, delivery) = self.send(partition).await;
                if settle(self.history.clone(), id, delivery).await {
                    break;
                }
                sleep(PAUSE).await;
            }
        }
    }

    async fn send(&self, partition: u32) -> (RecordId, Delivery) {
        let id = self.history.lock().on_sent(self.index, self.first + partition);
        let sent = self.producer.send(Record::new(id.value()).partition(partition)).await;
        (id, sent.expect("the record is small and its partition exists"))
    }
}

/// Records how a write ended. Says whether it was acknowledged.
async fn settle(history: Shared, id: RecordId, delivery: Delivery) -> bool {
    let result = delivery.await;
    let mut history = history.lock();
    match &result {
        Ok(ack) => history.on_acknowledged(id, ack.offset),
        Err(error) => match error.kind() {
            ErrorKind::Unknown => {}
            ErrorKind::Retry => history.on_failed(id),
            _ => history.violate(format!("{id} was refused: {error}")),
        },
    }
    result.is_ok()
}

/// Follows a partition for ever, and checks that its confirmed end is never stale.
async fn follow(client: Client, history: Shared, partition: u32) {
    let reading = async {
        let mut log = ReadLog::new(partition);
        loop {
            judge_read(&history, read(&client, &history, &mut log, false).await).await;
        }
    };
    let asking = async {
        let (topic, number) = place(partition);
        loop {
            let known = history.lock().acknowledged_end(partition);
            let offsets = client.offsets(topic, number).await;
            if let Some(end) =
                offsets.as_ref().ok().map(|offsets| offsets.end).filter(|&end| end < known)
            {
                let said = format!("partition {partition} is said to end at {end}");
                history.lock().violate(format!("{said}, below the acknowledged {known}"));
            }
            judge_read(&history, offsets.map(drop)).await;
            sleep(3 * PAUSE).await;
        }
    };
    tokio::join!(reading, asking);
}

/// Reads whole partitions over and over, and so meets old damage before the scrub does.
async fn read_again(client: Client, history: Shared) {
    for partition in (0..PARTITIONS).cycle() {
        let began = Instant::now();
        judge_read(&history, read(&client, &history, &mut ReadLog::new(partition), true).await)
            .await;
        // However long the logs grow, this takes a small share of the time.
        sleep((began.elapsed() * 10).clamp(5 * PAUSE, 100 * PAUSE)).await;
    }
}

/// Within the budget of faults, a reader may have to wait, but gets no other error.
async fn judge_read(history: &Shared, result: Result<(), Error>) {
    let Err(error) = result else { return };
    if error.kind() != ErrorKind::Retry {
        history.lock().violate(format!("a reader got an error that is final: {error}"));
    }
    sleep(PAUSE).await;
}

/// Extends `log` from where it ends.
pub(super) async fn read(
    client: &Client,
    history: &Shared,
    log: &mut ReadLog,
    until_end: bool,
) -> Result<(), Error> {
    let (topic, partition) = place(log.partition);
    let options = ReaderOptions::default().partition(partition).until_end(until_end);
    let mut reader = client.reader(topic, options.from(Start::Offset(log.next_offset()))).await?;
    while let Some(event) = reader.next().await? {
        match event {
            Event::Record(record) => {
                history.lock().on_record(log, record.offset, record.value.as_deref());
            }
            Event::Gap { offsets, .. } => history.lock().on_gap(log, offsets),
            _ => unreachable!("a reader that was told not to skip got {event:?}"),
        }
    }
    Ok(())
}
