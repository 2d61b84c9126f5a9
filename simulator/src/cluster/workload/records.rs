//! Producers and readers.

use std::time::Duration;

use rand::RngExt;
use stamplog_client::{
    Client, Delivery, Error, ErrorKind, Event, Producer, ProducerOptions, ReaderOptions, Record,
    Start,
};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::{PAUSE, TOPIC, choices, connect, pause, persist};
use crate::cluster::nodes::Stage;
use crate::cluster::plan::{pick, up_to};
use crate::history::ReadLog;
use crate::history::RecordId;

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
        while let Some((id, delivery)) = deliveries.recv().await {
            settle(stage, id, delivery).await;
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
            let longest = if random.random_ratio(1, 100) { 2000 } else { 60 };
            sleep(up_to(random, Duration::from_millis(longest))).await;
        }
    };
    tokio::join!(sending, futures_util::future::join_all(settling));

    for partition in 0..stage.plan.partitions {
        loop {
            let (id, delivery) = send(stage, &producer, index, partition).await;
            if settle(stage, id, delivery).await {
                break;
            }
            sleep(PAUSE).await;
        }
    }
}

async fn send(
    stage: &Stage,
    producer: &Producer,
    index: usize,
    partition: u32,
) -> (RecordId, Delivery) {
    let id = stage.history.borrow_mut().on_sent(index, partition);
    let sent = producer.send(Record::new(id.value()).partition(partition)).await;
    (id, sent.expect("the record is small and its partition exists"))
}

/// Records how a write ended. Says whether it was acknowledged.
async fn settle(stage: &Stage, id: RecordId, delivery: Delivery) -> bool {
    let result = delivery.await;
    let mut history = stage.history.borrow_mut();
    match &result {
        Ok(ack) => {
            tracing::debug!("record {} is acknowledged at {}@{}", id.0, ack.partition, ack.offset);
            history.on_acknowledged(id, ack.offset);
            let mut ledger = stage.ledger.borrow_mut();
            if let Err(why) =
                ledger.check_synced(id, ack.partition, ack.offset, &stage.plan, &stage.disks)
            {
                history.violate(why);
            }
        }
        Err(error) => {
            tracing::debug!("record {}: {error}", id.0);
            match error.kind() {
                ErrorKind::Unknown => {}
                ErrorKind::Retry => history.on_failed(id),
                _ => history.violate(format!("record {} was refused: {error}", id.0)),
            }
        }
    }
    result.is_ok()
}

/// Follows a partition for ever, and checks that its confirmed end is never stale.
pub(super) async fn follow(stage: &Stage, partition: u32) {
    let client = connect(stage, 30 + u64::from(partition)).await;
    let reading = async {
        let mut log = ReadLog::new(partition);
        loop {
            if let Err(error) = read(stage, &client, partition, &mut log, false).await {
                pause(stage, &error).await;
            }
        }
    };
    let asking = async {
        loop {
            let known = stage.history.borrow().acknowledged_end(partition);
            match client.offsets(TOPIC, partition).await {
                Ok(offsets) if offsets.end < known => stage.history.borrow_mut().violate(format!(
                    "partition {partition} is said to end at {}, below the acknowledged {known}",
                    offsets.end
                )),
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

pub(super) async fn read_all(stage: &Stage, client: &Client, partition: u32) -> ReadLog {
    let mut log = ReadLog::new(partition);
    while let Err(error) = read(stage, client, partition, &mut log, true).await {
        pause(stage, &error).await;
    }
    log
}

/// Extends `log`, checking that no offset is skipped or repeated.
async fn read(
    stage: &Stage,
    client: &Client,
    partition: u32,
    log: &mut ReadLog,
    until_end: bool,
) -> Result<(), Error> {
    let options =
        ReaderOptions::default().partition(partition).from(Start::Offset(log.next_offset()));
    let mut reader = client.reader(TOPIC, options.until_end(until_end).max_bytes(20_000)).await?;
    while let Some(event) = reader.next().await? {
        let mut history = stage.history.borrow_mut();
        match event {
            Event::Record(record) => {
                _ = history.on_record(log, record.offset, record.value.as_deref())
            }
            Event::Gap { offsets, .. } => history.on_gap(log, offsets),
        }
    }
    Ok(())
}
