//! The producer as a state machine without I/O: records, answers and time go in, requests come out.
//!
//! Requests are pulled by each node's stream when it can take one. Until then a batch goes on
//! filling, and nothing is queued outside the buffer's budget.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use stamplog_proto::batch::{BatchBuilder, ProducerStamp};
use stamplog_proto::v1::{self, produce_ack};
use tokio::time::Instant;

use super::ledger::{Config, Ledger};
use super::partition::Partition;
use super::tiling::Tiling;
use super::{BATCH_FRAMING_BYTES, Delivery, ProducerOptions, Record, max_batch_bytes};
use crate::locate::Located;
use crate::pool::Failure;
use crate::route::{Hint, Route};
use crate::transport::Environment;
use crate::{Error, ErrorCode, ErrorKind};

/// Batches share a request up to this size, which every node accepts.
const REQUEST_BYTES: usize = stamplog_proto::MESSAGE_ALLOWANCE_BYTES;

/// The low bits of an attempt's id are its partition, which leads the answer back there.
const PARTITION_BITS: u32 = 20;

pub(super) fn transaction_over() -> Error {
    Error::coded(ErrorCode::InvalidTransactionState, "the transaction has been ended")
}

pub(super) struct State {
    config: Config,
    ledger: Ledger,
    /// The transaction that its batches belong to, and whether that still takes records.
    transaction: Option<(ProducerStamp, bool)>,
    partitions: Vec<Partition>,
    /// If the topic is elastic.
    tiling: Option<Tiling>,
    /// By node, the partitions that may have a batch for it, in the order of their turns.
    ready: BTreeMap<u32, VecDeque<u32>>,
    /// By partition, the node in whose list it is.
    listed: Vec<Option<u32>>,
    round_robin: u32,
    attempts: u64,
    alarm: Option<Instant>,
    /// The nodes that have gained something to send. For the driver to drain.
    pub(super) nudged: Vec<u32>,
    /// Whether `tick` is needed earlier than it last said. For the driver to reset.
    pub(super) alarm_moved: bool,
}

/// What `tick` asks of the driver.
pub(super) struct Plan {
    /// When to tick again.
    pub(super) alarm: Option<Instant>,
    /// Whether some partition is overdue, so that its primary may have changed unnoticed.
    pub(super) probe: bool,
    /// Whether records wait for news of a scale event.
    pub(super) is_blocked: bool,
}

impl State {
    pub(super) fn new(
        topic: &Located,
        options: &ProducerOptions,
        default_deadline: Duration,
        env: Arc<dyn Environment>,
        now: Instant,
    ) -> Self {
        // Producers that each send a few records should not all begin with partition 0.
        let round_robin = (env.random() % u64::from(topic.partitions())) as u32;
        let ledger = Ledger { env, buffered: 0, failure: None, stopped: None, fault: None };
        let (stamp, part) = ledger.first_stamp(None);
        let partitions = (0..).zip(&topic.routes).map(|(id, route)| {
            let mut partition = Partition::new(id, route.clone(), stamp, part, now);
            partition.expected = options.expected.filter(|it| it.0 == id).map(|it| it.1);
            partition
        });
        Self {
            config: Config {
                topic: topic.name.clone(),
                topic_id: topic.id,
                batch_bytes: options
                    .batch_bytes
                    .min(max_batch_bytes(topic))
                    .min(topic.rules.max_batch_bytes),
                linger: options.linger,
                in_flight: options.in_flight,
                buffer_bytes: options.buffer_bytes,
                deadline: options.deadline.unwrap_or(default_deadline),
                stop_on_failure: options.stop_on_failure || options.expected.is_some(),
            },
            ledger,
            transaction: None,
            partitions: partitions.collect(),
            tiling: topic.ranges.clone().map(Tiling::new),
            ready: BTreeMap::new(),
            listed: vec![None; topic.routes.len()],
            round_robin,
            attempts: 0,
            alarm: None,
            nudged: Vec::new(),
            alarm_moved: false,
        }
    }

    /// `id` follows the last partition.
    pub(super) fn add_partition(&mut self, id: u32, route: Route, now: Instant) {
        let (stamp, part) = self.ledger.first_stamp(self.transaction.map(|(stamp, _)| stamp));
        self.partitions.push(Partition::new(id, route, stamp, part, now));
        self.listed.push(None);
    }

    /// Starts afresh, with batches that belong to this transaction.
    pub(super) fn begin(&mut self, transaction: ProducerStamp, now: Instant) {
        self.abort(&transaction_over());
        self.each_partition(now, |partition, _, _| partition.begin(transaction));
        (self.ledger.failure, self.ledger.stopped) = (None, None);
        (self.transaction, self.config.stop_on_failure) = (Some((transaction, true)), true);
    }

    /// Takes no more records for its transaction.
    pub(super) fn seal(&mut self) {
        self.transaction.iter_mut().for_each(|(_, is_open)| *is_open = false);
    }

    /// Whether a handle that was made for this transaction, or for none, may add records.
    pub(super) fn check_transaction(
        &self,
        transaction: Option<ProducerStamp>,
    ) -> Result<(), Error> {
        let is_open = self.transaction == transaction.map(|stamp| (stamp, true));
        if is_open { Ok(()) } else { Err(transaction_over()) }
    }

    /// Batches never grow again: news of a higher limit may come from a node that is behind.
    pub(super) fn limit_batches(&mut self, bytes: usize) {
        self.config.batch_bytes = self.config.batch_bytes.min(bytes);
    }

    /// Whether `add` and `add_batch` may be called. The last record may overfill the buffer, so
    /// that one of any size gets its turn.
    pub(super) fn has_room(&self) -> Result<bool, Error> {
        match &self.ledger.stopped {
            Some(error) => Err(error.clone()),
            None => Ok(self.ledger.buffered < self.config.buffer_bytes),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ledger.buffered == 0
    }

    /// Adds a record to `partition`, or else to the next in turn, or in an elastic topic by its key.
    /// Few records need the `clock`.
    pub(super) fn add(
        &mut self,
        partition: Option<u32>,
        record: &Record,
        now_ms: i64,
        clock: impl FnOnce() -> Instant,
    ) -> Delivery {
        let id = partition.unwrap_or_else(|| match &self.tiling {
            Some(tiling) => {
                tiling.partition_for(record.content.key.as_deref(), &mut self.round_robin)
            }
            None => {
                self.round_robin = (self.round_robin + 1) % self.partitions.len() as u32;
                self.round_robin
            }
        });
        let partition = &mut self.partitions[id as usize];
        if let Some(delivery) = partition.try_add(record, now_ms, &self.config, &mut self.ledger) {
            return delivery;
        }
        let now = clock();
        let mut builder = partition.builder_for(record, &self.config);
        record.encode(&mut builder, now_ms);
        let delivery = partition.push(builder, now, &self.config, &mut self.ledger);
        self.review(id, now);
        delivery
    }

    pub(super) fn add_batch(
        &mut self,
        id: u32,
        builder: BatchBuilder,
        expected: Option<u64>,
        now: Instant,
    ) -> Delivery {
        let partition = &mut self.partitions[id as usize];
        let delivery = partition.push(builder, now, &self.config, &mut self.ledger);
        expected.into_iter().for_each(|offset| partition.make_last_conditional(offset));
        partition.close(now);
        self.review(id, now);
        delivery
    }

    /// Ends all lingering.
    pub(super) fn hurry(&mut self, now: Instant) {
        if !self.config.linger.is_zero() {
            self.each_partition(now, |partition, _, _| partition.close(now));
        }
    }

    /// One delivery for each queued batch.
    pub(super) fn deliveries(&self) -> Vec<Delivery> {
        self.partitions.iter().flat_map(Partition::deliveries).collect()
    }

    /// A failure since the last call, or the one that stopped the producer.
    pub(super) fn take_failure(&mut self) -> Option<Error> {
        self.ledger.failure.take().or_else(|| self.ledger.stopped.clone())
    }

    /// The nodes that have something to send.
    pub(super) fn wanted_nodes(&self) -> Vec<u32> {
        self.ready.keys().copied().collect()
    }

    /// The next request for `node`, which counts as sent from now on.
    pub(super) fn take_request(&mut self, node: u32, now: Instant) -> Option<v1::ProduceRequest> {
        let mut batches = Vec::new();
        let mut bytes = 0;
        while let Some(&id) = self.ready.get(&node).and_then(VecDeque::front) {
            let partition = &mut self.partitions[id as usize];
            if let Some((_, len)) =
                partition.next_send(now, &self.config).filter(|&(at, _)| at <= now)
            {
                bytes += len + BATCH_FRAMING_BYTES;
                if bytes > REQUEST_BYTES && !batches.is_empty() {
                    break;
                }
                self.attempts += 1;
                let attempt = (self.attempts << PARTITION_BITS) | u64::from(id);
                let (batch, expected_offset) = partition.send(attempt, &self.config);
                let topic_id = self.config.topic_id;
                batches.push(v1::ProduceBatch {
                    id: attempt,
                    topic_id,
                    partition: id,
                    batch,
                    expected_offset,
                });
            }
            self.unlist(id);
            self.review(id, now);
        }
        (!batches.is_empty()).then_some(v1::ProduceRequest { batches })
    }

    pub(super) fn on_ack(&mut self, ack: &v1::ProduceAck, now: Instant) {
        let answer = match &ack.result {
            Some(produce_ack::Result::BaseOffset(offset)) => Ok(*offset),
            Some(produce_ack::Result::Error(error)) => Err(Failure::from(error)),
            None => Err(Error::new(ErrorKind::Unknown, "an acknowledgement is empty").into()),
        };
        if let Some(fault) = answer.as_ref().err().and_then(|failure| failure.error.fault()) {
            self.ledger.fault = Some((now, fault.clone()));
        }
        let id = (ack.id % (1 << PARTITION_BITS)) as u32;
        if id as usize >= self.partitions.len() {
            return;
        }
        let was_running = self.ledger.stopped.is_none();
        self.partitions[id as usize].on_answer(ack.id, answer, now, &self.config, &mut self.ledger);
        self.review(id, now);
        self.alarm_moved |= self.partitions[id as usize].is_blocked();
        if self.move_on(now) || was_running {
            self.enforce_stop(now);
        }
    }

    /// It has all their partitions already.
    pub(super) fn on_ranges(&mut self, ranges: v1::KeyRanges, now: Instant) {
        self.tiling.iter_mut().zip([ranges]).for_each(|(tiling, ranges)| tiling.update(ranges));
        self.move_on(now);
        self.enforce_stop(now);
    }

    /// Takes the records that sealed partitions do not have to their successors. Says whether any
    /// partition was left.
    fn move_on(&mut self, now: Instant) -> bool {
        let mut has_moved = false;
        for id in self.tiling.as_ref().map(|tiling| tiling.leaving().to_vec()).unwrap_or_default() {
            let Some(batches) = self.partitions[id as usize].vacate(&mut self.ledger) else {
                continue;
            };
            self.tiling.iter_mut().for_each(|tiling| tiling.hand_over(id));
            self.review(id, now);
            for batch in batches {
                let outcome = batch.outcome.clone();
                let add = |record| self.add(None, &Record::again(record), 0, || now);
                outcome.move_to(batch.into_records().map(add).collect());
            }
            has_moved = true;
        }
        if has_moved {
            // They have lingered once, and a flush may be waiting.
            self.hurry(now);
        }
        has_moved
    }

    /// The stream to `node` is over. Nothing more is taken for it or heard from it.
    pub(super) fn on_link_failure(&mut self, node: u32, error: &Error, now: Instant) {
        for id in self.ready.remove(&node).into_iter().flatten() {
            self.listed[id as usize] = None;
        }
        self.each_partition(now, |partition, _, _| partition.on_link_failure(node, error, now));
    }

    pub(super) fn on_routes(&mut self, routes: &[v1::Route], now: Instant) {
        for route in routes {
            let Some(partition) = self.partitions.get_mut(route.partition as usize) else {
                continue;
            };
            partition.on_replicas(&route.replicas);
            if let Some(hint) = Hint::of(route) {
                partition.on_hint(hint);
                self.review(route.partition, now);
            }
        }
    }

    pub(super) fn tick(&mut self, now: Instant) -> Plan {
        self.alarm = None;
        self.each_partition(now, |partition, config, ledger| partition.expire(now, config, ledger));
        self.move_on(now);
        self.enforce_stop(now);
        self.alarm_moved = false;
        let mut stalls = self.partitions.iter().filter_map(Partition::stalls_at);
        let is_blocked = self.partitions.iter().any(Partition::is_blocked);
        Plan { alarm: self.alarm, probe: stalls.any(|at| at <= now), is_blocked }
    }

    /// Fails everything, now and from now on.
    pub(super) fn abort(&mut self, error: &Error) {
        self.ledger.stopped.get_or_insert_with(|| error.clone());
        for partition in &mut self.partitions {
            partition.abandon(true, error, &mut self.ledger);
        }
    }

    /// Batches that other partitions have already sent still get their answers.
    fn enforce_stop(&mut self, now: Instant) {
        if let Some(error) = self.ledger.stopped.clone() {
            self.each_partition(now, |partition, _, ledger| {
                partition.abandon(false, &error, ledger)
            });
        }
    }

    fn each_partition(&mut self, now: Instant, f: impl Fn(&mut Partition, &Config, &mut Ledger)) {
        for id in 0..self.partitions.len() {
            f(&mut self.partitions[id], &self.config, &mut self.ledger);
            self.review(id as u32, now);
        }
    }

    /// Brings `ready` and `alarm` up to date with a partition that has changed.
    fn review(&mut self, id: u32, now: Instant) {
        let partition = &self.partitions[id as usize];
        let send_at = partition.next_send(now, &self.config).map(|(at, _)| at);
        let coming = [send_at, partition.stalls_at()].into_iter().flatten().filter(|&at| at > now);
        if let Some(alarm) = coming.chain(partition.deadline()).min()
            && self.alarm.is_none_or(|set| alarm < set)
        {
            self.alarm = Some(alarm);
            self.alarm_moved = true;
        }

        let node = send_at.is_some_and(|at| at <= now).then(|| partition.target());
        if node != self.listed[id as usize] {
            self.unlist(id);
            if let Some(node) = node {
                self.listed[id as usize] = Some(node);
                self.ready.entry(node).or_default().push_back(id);
                if !self.nudged.contains(&node) {
                    self.nudged.push(node);
                }
            }
        }
    }

    fn unlist(&mut self, id: u32) {
        let Some(node) = self.listed[id as usize].take() else { return };
        let list = self.ready.get_mut(&node).expect("a listed partition's node has a list");
        list.remove(list.iter().position(|&listed| listed == id).expect("it is in that list"));
        if list.is_empty() {
            self.ready.remove(&node);
        }
    }
}
