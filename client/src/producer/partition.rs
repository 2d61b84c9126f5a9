//! One partition's batches: written in order and at most once, whatever is retried.
//!
//! The oldest unacknowledged batch, the *head*, decides everything. An error for a later batch is
//! usually an echo of the head's, so that batch just waits to be sent again.

use std::collections::VecDeque;

use bytes::Bytes;
use stamplog_proto::batch::{BatchBuilder, HEADER_BYTES, Part, ProducerStamp};
use stamplog_proto::v1::ErrorCode;
use tokio::time::Instant;

use super::batch::{Attempt, Batch};
use super::delivery::{Ack, Delivery};
use super::ledger::{Config, Ledger};
use super::record::Record;
use crate::error::Cause;
use crate::locate::deleted;
use crate::pool::Failure;
use crate::route::{Hint, Route};
use crate::time::after;
use crate::{Error, ErrorKind};

pub(super) struct Partition {
    id: u32,
    route: Route,
    /// The head first. A later batch that is acknowledged keeps its place until the head leaves,
    /// because the primary's memory of five batches is counted from the head.
    queue: VecDeque<Batch>,
    next_stamp: ProducerStamp,
    /// In a transaction the stamp is the transaction's, and no other may take its place.
    part: Part,
    /// The offset that the next batch to be sent must get, if all are conditional.
    pub(super) expected: Option<u64>,
    /// After an error only the head is sent until it is acknowledged, so that the search for the
    /// primary does not carry a whole window from node to node.
    cautious: bool,
    /// When a head was last acknowledged.
    progress: Instant,
    cause: Cause,
    /// The length of the last batch sent: the best guess at the next one's.
    last_len: usize,
    /// It has refused the head for good. So it has none of the queued batches, and gets no more.
    is_sealed: bool,
}

impl Partition {
    pub(super) fn new(
        id: u32,
        route: Route,
        stamp: ProducerStamp,
        part: Part,
        now: Instant,
    ) -> Self {
        Self {
            id,
            route,
            queue: VecDeque::new(),
            next_stamp: stamp,
            part,
            expected: None,
            cautious: false,
            progress: now,
            cause: Cause::default(),
            last_len: 0,
            is_sealed: false,
        }
    }

    /// It has no batches.
    pub(super) fn begin(&mut self, transaction: ProducerStamp) {
        (self.next_stamp, self.part, self.cause) = (transaction, Part::Records, Cause::default());
    }

    pub(super) fn make_last_conditional(&mut self, offset: u64) {
        self.queue.back_mut().expect("a batch has just been pushed").expected = Some(offset);
    }

    pub(super) fn target(&self) -> u32 {
        self.route.target()
    }

    pub(super) fn deliveries(&self) -> impl Iterator<Item = Delivery> {
        self.queue.iter().map(|batch| Delivery::new(batch.outcome.clone(), 0))
    }

    /// Adds a record to the last batch, if that has room.
    pub(super) fn try_add(
        &mut self,
        record: &Record,
        now_ms: i64,
        config: &Config,
        ledger: &mut Ledger,
    ) -> Option<Delivery> {
        let max_len = config.batch_bytes.saturating_sub(record.content.max_encoded_len());
        let (delivery, grown) =
            self.queue.back_mut()?.try_add(max_len, |builder| record.encode(builder, now_ms))?;
        ledger.buffered += grown;
        Some(delivery)
    }

    /// A builder for the next batch, which starts with `record`.
    pub(super) fn builder_for(&self, record: &Record, config: &Config) -> BatchBuilder {
        let guess = self.queue.back().map_or(0, Batch::len).max(self.last_len);
        let guess = config.batch_bytes.min(guess + guess / 4);
        BatchBuilder::with_capacity(guess.max(HEADER_BYTES + record.content.max_encoded_len()))
    }

    /// Queues a batch, and returns the delivery of its first record.
    pub(super) fn push(
        &mut self,
        builder: BatchBuilder,
        now: Instant,
        config: &Config,
        ledger: &mut Ledger,
    ) -> Delivery {
        self.close(now);
        let due = if builder.len() < config.batch_bytes { after(now, config.linger) } else { now };
        let batch = Batch::new(builder, due, after(after(now, config.linger), config.deadline));
        ledger.buffered += batch.cost();
        let delivery = Delivery::new(batch.outcome.clone(), 0);
        self.queue.push_back(batch);
        delivery
    }

    /// Ends the last batch, so that it is sent as soon as it can be.
    pub(super) fn close(&mut self, now: Instant) {
        if let Some(last) = self.queue.back_mut() {
            last.close(now);
        }
    }

    /// The place of the batch that is next to be sent, if the window has room for it.
    fn next_index(&self, config: &Config) -> Option<usize> {
        let window = if self.cautious { 1 } else { config.in_flight };
        let window = if self.is_sealed { 0 } else { window };
        let waits = |batch: &Batch| batch.current.is_none() && !batch.outcome.is_settled();
        self.queue.iter().take(window).position(waits)
    }

    /// When the next batch can be sent, and its length.
    pub(super) fn next_send(&self, now: Instant, config: &Config) -> Option<(Instant, usize)> {
        let batch = &self.queue[self.next_index(config)?];
        Some((batch.due.max(self.route.paused_until(now).unwrap_or(now)), batch.len()))
    }

    /// Sends the batch of `next_send` to the target as attempt `id`, with its condition.
    pub(super) fn send(&mut self, id: u64, config: &Config) -> (Bytes, Option<u64>) {
        let index = self.next_index(config).expect("a batch is ready");
        let batch = &mut self.queue[index];
        batch.current = Some(id);
        batch.unanswered.push(Attempt { id, node: self.route.target(), led: index == 0 });
        self.last_len = batch.len();
        if let Some(next) = self.expected.as_mut().filter(|_| !batch.was_sent()) {
            *next = batch.expected.get_or_insert(*next).saturating_add(batch.records.into());
        }
        (batch.stamped(&mut self.next_stamp, self.part), batch.expected)
    }

    /// From when the head is overdue.
    pub(super) fn stalls_at(&self) -> Option<Instant> {
        Some(self.queue.front()?.due.max(self.progress) + self.route.patience())
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        Some(self.queue.front()?.deadline)
    }

    pub(super) fn on_answer(
        &mut self,
        id: u64,
        answer: Result<u64, Failure>,
        now: Instant,
        config: &Config,
        ledger: &mut Ledger,
    ) {
        let found =
            self.queue.iter().take(config.in_flight).enumerate().find_map(|(index, batch)| {
                Some((index, batch.unanswered.iter().position(|attempt| attempt.id == id)?))
            });
        let Some((index, place)) = found else { return };
        let batch = &mut self.queue[index];
        let attempt = batch.unanswered.swap_remove(place);

        let Failure { error, hint } = match answer {
            Ok(offset) => {
                batch.outcome.settle(Ok(Ack { partition: self.id, offset }));
                return self.advance(now, ledger);
            }
            Err(failure) => failure,
        };
        // A batch that is too old to be remembered was written, for all that the primary knows.
        batch.in_doubt |=
            error.kind() == ErrorKind::Unknown || error.code() == Some(ErrorCode::StaleSequence);
        // The partition has gone past its place and does not have it, so no attempt will succeed.
        if batch.current == Some(id) && error.end_offset() > batch.expected {
            (batch.in_doubt, batch.unanswered) = (false, Vec::new());
        }
        if batch.current != Some(id) || batch.outcome.is_settled() {
            return;
        }
        self.rewind(index);
        if index > 0 {
            return;
        }
        let is_unwritten = !self.queue[0].in_doubt && self.queue[0].unanswered.is_empty();
        match error.code() {
            Some(ErrorCode::PartitionSealed) => self.seal(&error),
            Some(ErrorCode::PartitionRemoved) if is_unwritten => self.seal(&error),
            Some(ErrorCode::OutOfOrderSequence) if attempt.led && self.part == Part::Records => {
                self.fail_head(&error.context("the partition has lost records"), config, ledger);
            }
            // It followed the last acknowledged batch, so the partition has forgotten that one.
            Some(ErrorCode::OutOfOrderSequence) if attempt.led => {
                self.cause.note(&error);
                self.start_epoch(ledger);
                self.route.pause(now);
            }
            // It overtook a batch that has been acknowledged since.
            Some(ErrorCode::OutOfOrderSequence) => {}
            _ if error.is_transient() => {
                self.cause.note(&error);
                self.route.on_error(&error, hint, now);
            }
            Some(ErrorCode::UnknownTopic) => {
                self.fail_head(&deleted(&config.topic), config, ledger);
            }
            _ => self.fail_head(&error, config, ledger),
        }
    }

    fn seal(&mut self, refusal: &Error) {
        self.is_sealed = true;
        self.cause.note(refusal);
        for batch in &mut self.queue {
            (batch.in_doubt, batch.unanswered) = (false, Vec::new());
        }
    }

    /// Whether its batches wait for news of its successors.
    pub(super) fn is_blocked(&self) -> bool {
        self.is_sealed && !self.queue.is_empty()
    }

    /// For a partition that is sealed: takes all its batches, unless it may have some of them.
    pub(super) fn vacate(&mut self, ledger: &mut Ledger) -> Option<Vec<Batch>> {
        if !self.is_sealed && self.queue.front().is_some_and(Batch::was_sent) {
            return None;
        }
        ledger.buffered -= self.queue.iter().map(Batch::cost).sum::<usize>();
        Some(
            std::mem::take(&mut self.queue)
                .into_iter()
                .filter(|it| !it.outcome.is_settled())
                .collect(),
        )
    }

    /// The stream to `node` broke or could not be opened. No answer will come from it.
    pub(super) fn on_link_failure(&mut self, node: u32, error: &Error, now: Instant) {
        for batch in self.queue.iter_mut().take_while(|batch| batch.was_sent()) {
            let before = batch.unanswered.len();
            batch.unanswered.retain(|attempt| attempt.node != node);
            batch.in_doubt |= batch.unanswered.len() < before;
        }
        if self.route.target() == node && !self.queue.is_empty() {
            self.cause.note(error);
            self.route.on_failure(None, now);
            self.rewind(0);
        }
    }

    pub(super) fn on_replicas(&mut self, replicas: &[u32]) {
        self.route.set_replicas(replicas);
    }

    pub(super) fn on_hint(&mut self, hint: Hint) {
        if self.route.follow(hint) && !self.queue.is_empty() {
            self.rewind(0);
        }
    }

    /// Fails the batches whose deadline has passed.
    pub(super) fn expire(&mut self, now: Instant, config: &Config, ledger: &mut Ledger) {
        while self.deadline().is_some_and(|deadline| deadline <= now) {
            self.cause.note_silence(format_args!("node {}", self.route.target()));
            if let Some((at, fault)) = &ledger.fault
                && now <= after(*at, config.deadline)
            {
                self.cause.note_nearby(fault);
            }
            let what = format!("could not write to partition {} of {}", self.id, config.topic);
            self.fail_head(&self.cause.timed_out(what, config.deadline), config, ledger);
        }
    }

    /// Fails the batches that were never sent, or all of them.
    pub(super) fn abandon(&mut self, sent_too: bool, error: &Error, ledger: &mut Ledger) {
        while let Some(batch) = self.queue.pop_back_if(|batch| sent_too || !batch.was_sent()) {
            ledger.fail(&batch, error);
        }
    }

    /// Drops the acknowledged batches at the front.
    fn advance(&mut self, now: Instant, ledger: &mut Ledger) {
        while let Some(batch) = self.queue.pop_front_if(|batch| batch.outcome.is_settled()) {
            ledger.buffered -= batch.cost();
            self.cautious = false;
            self.progress = now;
            self.cause = Cause::default();
            self.route.on_success();
        }
    }

    /// Abandons the attempts of the batches from `index` on, so that they are sent again in order.
    fn rewind(&mut self, index: usize) {
        self.cautious = true;
        for batch in self.queue.range_mut(index..).take_while(|batch| batch.was_sent()) {
            batch.current = None;
        }
    }

    /// The batches that were sent behind the head fail with it. Under a new epoch the primary
    /// would not know them again, and one that had been written would be written twice.
    fn fail_head(&mut self, error: &Error, config: &Config, ledger: &mut Ledger) {
        let head = self.queue.pop_front().expect("there is a head to fail");
        ledger.fail(&head, error);
        let echo = error.clone().context("an earlier batch failed");
        if config.stop_on_failure {
            ledger.stopped.get_or_insert_with(|| echo.clone());
        }
        while let Some(batch) = self.queue.pop_front_if(|batch| batch.was_sent()) {
            ledger.fail(&batch, &echo);
        }
        if head.was_sent() && self.part == Part::None {
            self.start_epoch(ledger);
        }
    }

    /// Starts again at sequence 0. The first batch of the new epoch shuts out late old ones.
    fn start_epoch(&mut self, ledger: &mut Ledger) {
        self.next_stamp = match self.next_stamp.epoch.checked_add(1) {
            Some(epoch) => ProducerStamp { id: self.next_stamp.id, epoch, sequence: 0 },
            None => ProducerStamp { id: ledger.new_producer_id(), epoch: 0, sequence: 0 },
        };
        for batch in self.queue.iter_mut().take_while(|batch| batch.was_sent()) {
            batch.stamp = None;
        }
    }
}
