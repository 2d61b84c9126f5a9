//! Producers and readers.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use rand::RngExt;
use rand::seq::IteratorRandom;
use stamplog_client::{
    Client, Codec, Delivery, Error, ErrorKind, Event, Header, Overtaken, Producer, ProducerOptions,
    ReadRecord, ReaderOptions, Record, Reset, Start,
};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::{PAUSE, TOPIC, choices, connect, content, judge, pause, persist};
use crate::cluster::plan::{pick, up_to};
use crate::cluster::stage::Stage;
use crate::history::{Key, ReadLog, RecordId};

/// A record on its way.
pub(in crate::cluster) struct Sent(
    pub(in crate::cluster) RecordId,
    pub(in crate::cluster) Result<Delivery, Error>,
);

/// Writes in bursts while the faults last, and then until every partition has taken a record.
pub(super) async fn produce(stage: &Stage, index: usize) {
    let purpose = 20 + index as u64;
    let (client, random) = (connect(stage, purpose).await, &mut choices(stage, purpose));
    let options = ProducerOptions::default()
        .in_flight(pick(random, &[1, 2, 5, 5]))
        .batch_bytes(pick(random, &[100, 4000]))
        .deadline(Duration::from_millis(pick(random, &[700, 3000, 10_000])));
    let codecs = [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];
    let options =
        options.compression(if random.random() { pick(random, &codecs) } else { Codec::None });
    let producer = persist(stage, || client.producer(TOPIC, options.clone())).await;

    // Each partition's deliveries come in order, so each is seen the moment that it is known.
    let (queues, deliveries): (Vec<_>, Vec<_>) =
        (0..stage.plan.partitions).map(|_| mpsc::unbounded_channel()).unzip();
    let settling = deliveries.into_iter().map(async |mut deliveries| {
        while let Some(sent) = deliveries.recv().await {
            let _ = settle(stage, sent).await;
        }
    });
    let sending = async {
        let queues = queues;
        while !stage.calm.is_cancelled() {
            for _ in 0..random.random_range(1..=4) {
                let partition = random.random_range(0..stage.plan.partitions);
                let _ =
                    queues[partition as usize].send(send(stage, &producer, index, partition).await);
            }
            let longest = match random.random_ratio(1, 100) {
                true => Duration::from_secs(2),
                false => stage.plan.max_write_interval,
            };
            sleep(up_to(random, longest)).await;
            stage.sit_out_idleness().await;
        }
    };
    tokio::join!(sending, join_all(settling));

    // The cluster owes progress, but no particular speed: a slow disk may be left on a primary.
    let patient = ProducerOptions::default();
    let producer = persist(stage, || client.producer(TOPIC, patient.clone())).await;
    let last_writes = (0..stage.plan.partitions).map(async |partition| {
        let index = stage.plan.producers + index;
        while settle(stage, send(stage, &producer, index, partition).await).await.is_err() {
            sleep(PAUSE).await;
        }
    });
    join_all(last_writes).await;
}

pub(in crate::cluster) async fn send(
    stage: &Stage,
    producer: &Producer,
    index: usize,
    partition: u32,
) -> Sent {
    let (id, record) = next_record(stage, index, partition);
    Sent(id, producer.send(record).await)
}

pub(in crate::cluster) fn next_record(
    stage: &Stage,
    index: usize,
    partition: u32,
) -> (RecordId, Record) {
    let (id, key) = next_id(stage, index, partition);
    (id, content::record(id, key).partition(partition))
}

pub(super) fn next_id(stage: &Stage, index: usize, partition: u32) -> (RecordId, Option<Key>) {
    let mut history = stage.history.borrow_mut();
    let id = history.on_sent(index, partition);
    let key = stage.plan.policy.key_of(id);
    key.inspect(|&key| history.set_key(id, key));
    (id, key)
}

pub(super) fn on_acknowledged(stage: &Stage, id: RecordId, partition: u32, offset: u64) {
    tracing::debug!(acked_partition = partition, acked_offset = offset, "{id}");
    stage.history.borrow_mut().on_acknowledged(id, offset);
    stage.on_committed(id, partition, offset);
}

/// Records how a write ended, and gives its offset.
pub(in crate::cluster) async fn settle(
    stage: &Stage,
    Sent(id, delivery): Sent,
) -> Result<u64, Error> {
    let result = async { delivery?.await }.await;
    match &result {
        Ok(ack) => on_acknowledged(stage, id, ack.partition, ack.offset),
        Err(error) => {
            tracing::debug!("{id} ends as {:?}", error.kind());
            judge(stage, error);
            if matches!(error.kind(), ErrorKind::Retry | ErrorKind::Invalid) {
                stage.history.borrow_mut().on_failed(id);
            }
        }
    }
    result.map(|ack| ack.offset)
}

/// Follows a partition for ever, and checks that its confirmed end is never stale.
pub(in crate::cluster) async fn follow(stage: &Stage, partition: u32) {
    let client = connect(stage, 30 + u64::from(partition)).await;
    let reading = async {
        let mut log = ReadLog::new(partition);
        let reset =
            pick(&mut choices(stage, 30 + u64::from(partition)), &[Reset::Fail, Reset::Start]);
        loop {
            let options = ReaderOptions::default();
            if let Err(error) = read(stage, &client, &mut log, options, reset, usize::MAX).await {
                pause(stage, &error).await;
            }
        }
    };
    let asking = async {
        loop {
            let known = stage.history.borrow().acknowledged_end(partition);
            match offsets(stage, &client, partition).await {
                Ok(offsets) if offsets.end < known => {
                    return stage.violate(format!(
                        "partition {partition} is said to end at {}, below the acknowledged {known}",
                        offsets.end
                    ));
                }
                Ok(_) => sleep(3 * PAUSE).await,
                Err(error) => pause(stage, &error).await,
            }
        }
    };
    tokio::select! {
        () = reading => {}
        () = asking => {}
    }
}

/// Asks for a partition's offsets, and has the history judge its start.
pub(in crate::cluster) async fn offsets(
    stage: &Stage,
    client: &Client,
    partition: u32,
) -> Result<Range<u64>, Error> {
    let before = stage.history.borrow().confirmed_start(partition);
    let offsets = client.offsets(TOPIC, partition).await?;
    stage.history.borrow_mut().on_confirmed_start(partition, before, offsets.start);
    Ok(offsets)
}

/// Reads a little at old offsets, for ever, and so meets damage before the scrub does.
pub(super) async fn browse(stage: &Stage) {
    let (client, random) = (connect(stage, 39).await, &mut choices(stage, 39));
    loop {
        sleep(up_to(random, Duration::from_secs(1))).await;
        let Some((_, partition, offset)) = stage.history.borrow().acknowledged().choose(random)
        else {
            continue;
        };
        let options = ReaderOptions::default().max_bytes(2000);
        let log = &mut ReadLog::starting_at(partition, offset);
        let reset = pick(random, &[Reset::Fail, Reset::Start, Reset::End]);
        read(stage, &client, log, options, reset, 1)
            .await
            .unwrap_or_else(|error| judge(stage, &error));
    }
}

/// Reads each partition from its start. One that is not done within `limit` stays partial.
pub(in crate::cluster) async fn read_all(stage: &Stage, limit: Duration) -> Vec<ReadLog> {
    let whole = (0..stage.plan.partitions).map(async |partition| {
        let mut log = ReadLog::new(partition);
        let done = timeout(limit, read_to_end(stage, &mut log)).await;
        log.is_partial = done.is_err();
        log
    });
    join_all(whole).await
}

pub(in crate::cluster) async fn read_to_end(stage: &Stage, log: &mut ReadLog) {
    let client = connect(stage, 50 + u64::from(log.partition)).await;
    let options = || ReaderOptions::default().until_end(true).max_bytes(20_000);
    while let Err(error) = read(stage, &client, log, options(), Reset::Start, usize::MAX).await {
        pause(stage, &error).await;
    }
}

/// Extends `log` by at most `count` events. A reader that is overtaken and fails ends there.
async fn read(
    stage: &Stage,
    client: &Client,
    log: &mut ReadLog,
    options: ReaderOptions,
    reset: Reset,
    count: usize,
) -> Result<(), Error> {
    let options = options.partition(log.partition).from(Start::Offset(log.next_offset()));
    let reading = async {
        let mut reader = client.reader(TOPIC, options.reset(reset)).await?;
        for _ in 0..count {
            match reader.next().await? {
                Some(Event::Record(record)) => on_record(stage, log, &record),
                Some(Event::Gap { offsets, .. }) => stage.history.borrow_mut().on_gap(log, offsets),
                Some(Event::Skipped { offsets, .. }) => match reset {
                    Reset::Start => on_overtaken(stage, log, offsets.clone(), offsets.end),
                    Reset::End => on_overtaken(stage, log, offsets.clone(), offsets.start + 1),
                    _ => stage.violate(format!("a reader skipped {offsets:?} unasked")),
                },
                Some(event) => unreachable!("{event:?} is not checked"),
                None => break,
            }
        }
        Ok(())
    };
    reading.await.or_else(|error: Error| {
        let overtaken = error.overtaken().filter(|_| reset == Reset::Fail);
        let Overtaken { offset, start_offset, .. } = overtaken.ok_or(error)?;
        on_overtaken(stage, log, offset..start_offset, start_offset);
        Ok(())
    })
}

pub(super) fn on_record(stage: &Stage, log: &mut ReadLog, record: &ReadRecord) {
    on_content(stage, log, record.offset, (&record.key, &record.value, &record.headers));
}

pub(super) fn on_content(
    stage: &Stage,
    log: &mut ReadLog,
    offset: u64,
    (key, value, headers): (&Option<Bytes>, &Option<Bytes>, &[Header]),
) {
    let partition = log.partition;
    let id = stage.history.borrow_mut().on_record(log, offset, content::identity(value, headers));
    if let Some(id) = id {
        stage.on_committed(id, partition, offset);
        if let Err(why) = content::check(stage, key, value, headers) {
            stage.violate(format!("{partition}@{offset} holds {why}"));
        }
    }
}

pub(super) fn on_overtaken(stage: &Stage, log: &mut ReadLog, offsets: Range<u64>, start: u64) {
    tracing::debug!("a reader is overtaken, and skips {}@{offsets:?}", log.partition);
    stage.history.borrow_mut().on_overtaken(log, offsets, start);
}
