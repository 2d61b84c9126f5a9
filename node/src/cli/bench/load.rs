//! The work of one producer or consumer.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use hdrhistogram::Histogram;
use stamplog_client::{Error, ErrorCode, Event, Producer, Reader, Record};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::schedule::Schedule;
use crate::cli::failure::{Failure, Result};
use crate::cli::output::gap;

/// Microseconds, one sample for each acknowledged record.
pub(super) type Latencies = Histogram<u64>;

pub(super) fn no_latencies() -> Latencies {
    Histogram::new(3).expect("three significant digits are allowed")
}

pub(super) struct Load {
    pub(super) producer: Producer,
    pub(super) schedule: Schedule,
    pub(super) batch: Arc<[Record]>,
    pub(super) in_flight: usize,
    /// Records, of all producers.
    pub(super) acknowledged: Arc<AtomicU64>,
}

impl Load {
    /// Sends until the schedule ends, and then waits for what is in flight.
    pub(super) async fn run(self) -> Result<Latencies> {
        let mut latencies = no_latencies();
        let mut deliveries = FuturesUnordered::new();
        let (mut records, mut batches) = (0, 0);
        loop {
            let now = Instant::now();
            let may_send =
                deliveries.len() < self.in_flight && !self.schedule.ends_before(records, now);
            let due = self.schedule.count_due(records, self.batch.len(), now);
            if may_send && due > 0 {
                let partition = self.schedule.partition(batches, self.producer.partitions());
                let delivery = self.producer.send_batch(partition, &self.batch[..due]).await;
                let sent = records..records + due as u64;
                (records, batches) = (sent.end, batches + 1);
                deliveries.push(delivery.map_err(explain)?.map(move |result| (result, sent, now)));
                continue;
            }
            tokio::select! {
                biased;
                Some((result, sent, sent_at)) = deliveries.next() => {
                    result?;
                    self.count(&mut latencies, sent, sent_at);
                }
                () = async { sleep_until(self.schedule.due(records).unwrap_or(now)).await },
                    if may_send => {}
                else => return Ok(latencies),
            }
        }
    }

    fn count(&self, latencies: &mut Latencies, records: Range<u64>, sent_at: Instant) {
        let now = Instant::now();
        let mut record = |since: Instant, samples| {
            let micros = (now - since).as_micros() as u64;
            latencies.record_n(micros, samples).expect("the histogram grows as needed");
        };
        let count = records.end - records.start;
        self.acknowledged.fetch_add(count, Ordering::Relaxed);
        match self.schedule.due(records.start) {
            Some(_) => records.filter_map(|n| self.schedule.due(n)).for_each(|due| record(due, 1)),
            None => record(sent_at, count),
        }
    }
}

fn explain(error: Error) -> Failure {
    match error.code() {
        Some(ErrorCode::RecordTooLarge) => {
            Failure::failed(format!("{error}; lower --batch or --record-size"))
        }
        _ => error.into(),
    }
}

/// Reads `total` records, a number that comes down from `u64::MAX` once the producers are done.
pub(super) async fn consume(mut reader: Reader, mut total: watch::Receiver<u64>) -> Result<u64> {
    let mut read = 0;
    while read < *total.borrow() {
        let mut next = tokio::select! {
            event = reader.next() => event?,
            Ok(()) = total.changed() => None,
        };
        while let Some(event) = next {
            if let Event::Gap { partition, offsets, .. } = event {
                return Err(Failure::failed(format!("partition {partition} {}", gap(&offsets))));
            }
            read += 1;
            next = reader.try_next()?;
        }
    }
    Ok(read)
}
