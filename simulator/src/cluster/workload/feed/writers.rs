//! Two plain writers with many batches in flight, and one that uses transactions.

use std::collections::VecDeque;
use std::time::Duration;

use rand::RngExt;
use stamplog_client::{
    Ack, Error, ErrorKind, ProducerOptions, TransactionOptions, TransactionalProducer,
};
use tokio::time::sleep;

use super::note;
use crate::bank::{TRANSACTION_TIMEOUT, is_replaced};
use crate::cluster::feed::{FEED, Fate};
use crate::cluster::plan::{Random, pick, up_to};
use crate::cluster::stage::Stage;
use crate::cluster::workload::{PAUSE, choices, connect, persist};

const KEYS: u8 = 8;

pub(super) async fn run(stage: &Stage) {
    tokio::join!(write(stage, 0), write(stage, 1), stage.calm.run_until_cancelled(transact(stage)));
}

fn key(writer: u8, random: &mut Random) -> u8 {
    writer * KEYS + random.random_range(0..KEYS)
}

async fn write(stage: &Stage, writer: u8) {
    let purpose = 411 + u64::from(writer);
    let (client, random) = (connect(stage, purpose).await, &mut choices(stage, purpose));
    let deadline = Duration::from_secs(pick(random, &[2, 20]));
    let options =
        ProducerOptions::default().deadline(deadline).batch_bytes(pick(random, &[200, 1500]));
    let producer = persist(stage, || client.producer(FEED, options.clone())).await;
    let settle = |number, result: Result<Ack, Error>| {
        let fate = match result {
            Ok(ack) => Fate::Written(ack),
            Err(error) if error.kind() == ErrorKind::Unknown => Fate::Unknown,
            Err(error) => {
                crate::cluster::workload::judge(stage, &error);
                Fate::Void
            }
        };
        note(stage, |register| register.settle(number, fate));
    };
    let (mut waiting, mut pace) = (VecDeque::new(), PAUSE);
    while !stage.calm.is_cancelled() {
        // The load rises and falls.
        if random.random::<f64>() < pace.as_secs_f64() / 5.0 {
            pace = pick(random, &[PAUSE, PAUSE, 15 * PAUSE]);
        }
        for _ in 0..random.random_range(1..=3) {
            let (number, record) = stage.feed.borrow_mut().next(key(writer, random));
            match producer.send(record).await {
                Ok(delivery) => waiting.push_back((number, delivery)),
                Err(error) => settle(number, Err(error)),
            }
        }
        waiting.retain(|(number, delivery)| {
            delivery.result().map(|result| settle(*number, result)).is_none()
        });
        sleep(up_to(random, pace)).await;
    }
    let _ = producer.flush().await;
    for (number, delivery) in waiting {
        match delivery.result() {
            Some(result) => settle(number, result),
            None => {
                stage.violate(format!("a flush waits for every record: {number} has no result"))
            }
        }
    }
}

async fn transact(stage: &Stage) {
    if !stage.plan.has_consumers {
        return;
    }
    let (client, random) = (connect(stage, 413).await, &mut choices(stage, 413));
    let options = TransactionOptions::default().timeout(TRANSACTION_TIMEOUT);
    loop {
        let Ok(mut producer) = client.transactional_producer(FEED, options.clone()).await else {
            sleep(PAUSE).await;
            continue;
        };
        while !transaction(stage, &mut producer, random)
            .await
            .is_err_and(|error| is_replaced(&error))
        {
            sleep(up_to(random, 3 * PAUSE)).await;
        }
    }
}

async fn transaction(
    stage: &Stage,
    producer: &mut TransactionalProducer,
    random: &mut Random,
) -> Result<(), Error> {
    let (mut transaction, mut numbers) = (producer.begin().await?, Vec::new());
    let writing = async {
        let producer = transaction.producer(FEED).await?;
        for _ in 0..random.random_range(1..=4) {
            let (number, record) = stage.feed.borrow_mut().next(key(2, random));
            numbers.push(number);
            let ack = producer.send(record).await?.await?;
            note(stage, |register| register.settle(number, Fate::Staged(ack)));
            sleep(up_to(random, PAUSE)).await;
        }
        Ok::<_, Error>(())
    };
    let written = writing.await;
    let commits = written.is_ok() && random.random_ratio(2, 3);
    let ended = if commits { transaction.commit().await } else { transaction.abort().await };
    for number in numbers {
        note(stage, |register| match (&ended, register.fate(number)) {
            (Ok(()), Fate::Staged(ack)) if commits => register.settle(number, Fate::Written(ack)),
            (Err(error), _)
                if commits && (error.kind() == ErrorKind::Unknown || is_replaced(error)) =>
            {
                Ok(())
            }
            _ => register.settle(number, Fate::Void),
        });
    }
    ended
}
