//! Producers and readers.

use std::time::Duration;

use futures_util::future::join_all;
use rand::RngExt;
use rand::seq::IteratorRandom;
use stamplog_client::{
    Client, Delivery, Error, ErrorKind, Event, Producer, ProducerOptions, ReaderOptions, Record,
    Start,
};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::{PAUSE, TOPIC, choices, connect, judge, pause, persist};
use crate::cluster::plan::{pick, up_to};
use crate::cluster::stage::Stage;
use crate::history::{ReadLog, RecordId};

/// A record on its way.
pub(in crate::cluster) struct Sent(RecordId, Result<Delivery, Error>);

/// Writes in bursts while the faults last, and then until every partition has taken a record.
pub(super) async fn produce(stage: &Stage, index: usize) {
    let purpose = 20 + index as u64;
    let (client, random) = (connect(stage, purpose).await, &mut choices(stage, purpose));
    let options = ProducerOptions::default()
        .in_flight(pick(random, &[1, 2, 5, 5]))
        .batch_bytes(pick(random, &[100, 4000]))
        .deadline(Duration::from_millis(pick(random, &[700, 3000, 10_000])));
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
    let id = stage.history.borrow_mut().on_sent(index, partition);
    Sent(id, producer.send(Record::new(id.value()).partition(partition)).await)
}

/// Records how a write ended, and gives its offset.
pub(in crate::cluster) async fn settle(
    stage: &Stage,
    Sent(id, delivery): Sent,
) -> Result<u64, Error> {
    let result = async { delivery?.await }.await;
    match &result {
        Ok(ack) => {
            tracing::debug!(acked_partition = ack.partition, acked_offset = ack.offset, "{id}");
            stage.history.borrow_mut().on_acknowledged(id, ack.offset);
            stage.on_committed(id, ack.partition, ack.offset);
        }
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
        loop {
            if let Err(error) =
                read(stage, &client, &mut log, ReaderOptions::default(), usize::MAX).await
            {
                pause(stage, &error).await;
            }
        }
    };
    let asking = async {
        loop {
            let known = stage.history.borrow().acknowledged_end(partition);
            match client.offsets(TOPIC, partition).await {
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
        read(stage, &client, log, options, 1).await.unwrap_or_else(|error| judge(stage, &error));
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
    while let Err(error) = read(stage, &client, log, options(), usize::MAX).await {
        pause(stage, &error).await;
    }
}

/// Extends `log` by at most `count` records and gaps.
async fn read(
    stage: &Stage,
    client: &Client,
    log: &mut ReadLog,
    options: ReaderOptions,
    count: usize,
) -> Result<(), Error> {
    let options = options.partition(log.partition).from(Start::Offset(log.next_offset()));
    let mut reader = client.reader(TOPIC, options).await?;
    for _ in 0..count {
        match reader.next().await? {
            Some(Event::Record(record)) => {
                let id = stage.history.borrow_mut().on_record(
                    log,
                    record.offset,
                    record.value.as_deref(),
                );
                id.inspect(|&id| stage.on_committed(id, log.partition, record.offset));
            }
            Some(Event::Gap { offsets, .. }) => stage.history.borrow_mut().on_gap(log, offsets),
            Some(Event::Skipped { .. }) => unreachable!("the reader was told not to skip"),
            None => break,
        }
    }
    Ok(())
}
