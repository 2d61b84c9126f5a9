//! The clients that wait on one group: for room in its window, for a commit, or for a quorum.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use stamplog_proto::batch;
use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_storage::entry_format;
use stamplog_vsr::{Offset, OpNumber, Replica, Ticket, View};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use crate::machine::Intent;

const STEPPED_DOWN: &str = "the primary stepped down before the write committed";

pub(crate) type Reply<T> = oneshot::Sender<Result<T, Error>>;

/// A checked payload on its way into a log.
pub(crate) struct Write {
    pub(crate) payload: Bytes,
    pub(crate) checksum: u32,
    pub(crate) intent: Intent,
    pub(crate) reply: Reply<Committed>,
    /// Its share of the node's budget, which bounds all queues that it can be in.
    pub(crate) budget: OwnedSemaphorePermit,
    /// When it began to wait for that share.
    pub(crate) since: Instant,
}

impl Write {
    /// Gives the batch the time of its append, if it is to have that. Done any earlier, the times
    /// could fall from one offset to the next.
    pub(super) fn stamp_time(&mut self, now_ms: i64) {
        let Intent::Batch(header, _) = &mut self.intent else { return };
        if !header.log_append_time {
            return;
        }
        header.max_timestamp_ms = now_ms;
        let payload = std::mem::take(&mut self.payload);
        self.payload = batch::retime(payload, now_ms, true).expect("the batch was validated");
        self.checksum = entry_format::checksum(&self.payload);
    }

    /// The answer, once the entry with this write's payload has committed.
    pub(super) fn answer(&self, op: OpNumber, base_offset: Offset, appended_ms: i64) -> Committed {
        let log_append_time_ms =
            self.intent.batch().filter(|it| it.log_append_time).map(|_| appended_ms);
        Committed { op, base_offset, log_append_time_ms }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Committed {
    pub(crate) op: OpNumber,
    pub(crate) base_offset: Offset,
    /// The timestamp that the records got in place of their own.
    pub(crate) log_append_time_ms: Option<i64>,
}

struct Waiter {
    op: OpNumber,
    answer: Result<Committed, Box<Error>>,
    /// Another view may commit a different entry under the same op.
    view: Option<View>,
    reply: Reply<Committed>,
    _budget: OwnedSemaphorePermit,
    /// For a batch of records.
    since: Option<Instant>,
}

pub(super) enum Confirmation {
    Answer(Reply<()>),
    Refuse(Write, Box<Error>),
    /// A refusal that rests on how the log ends, and so also waits until the entry that this view
    /// made at this op has committed.
    Conflict(Write, Box<Error>, OpNumber, Option<View>),
}

#[derive(Default)]
pub(super) struct Requests {
    /// Writes that have no op yet.
    pub(super) queued: VecDeque<Write>,
    /// In the order of their ops.
    waiters: VecDeque<Waiter>,
    confirmations: VecDeque<(Ticket, Confirmation)>,
    last_ticket: Ticket,
}

impl Requests {
    pub(super) fn is_empty(&self) -> bool {
        !self.has_writes() && self.confirmations.is_empty()
    }

    pub(super) fn has_writes(&self) -> bool {
        !self.queued.is_empty() || !self.waiters.is_empty()
    }

    pub(super) fn shrink(&mut self) {
        self.queued.shrink_to_fit();
        self.waiters.shrink_to_fit();
        self.confirmations.shrink_to_fit();
    }

    /// Frees what is held for clients that have gone, or each retry against a group that cannot
    /// commit would take more of the budget.
    pub(super) fn drop_abandoned(&mut self) {
        self.queued.retain(|write| !write.reply.is_closed());
        self.waiters.retain(|waiter| !waiter.reply.is_closed());
    }

    /// Answers `write` once the entry that `view` made at `entry.op` has committed.
    pub(super) fn await_commit(&mut self, write: Write, entry: Committed, view: Option<View>) {
        self.wait(write, entry.op, view, Ok(entry));
    }

    fn wait(
        &mut self,
        write: Write,
        op: OpNumber,
        view: Option<View>,
        answer: Result<Committed, Box<Error>>,
    ) {
        let place = self.waiters.partition_point(|waiter| waiter.op <= op);
        let since = write.intent.batch().map(|_| write.since);
        let waiter = Waiter { op, answer, view, reply: write.reply, _budget: write.budget, since };
        self.waiters.insert(place, waiter);
    }

    pub(super) fn await_quorum(&mut self, confirmation: Confirmation) -> Ticket {
        self.last_ticket = self.last_ticket.next();
        self.confirmations.push_back((self.last_ticket, confirmation));
        self.last_ticket
    }

    /// Tells `observe` how long each acknowledged batch has waited.
    pub(super) fn answer_committed(&mut self, replica: &Replica, observe: impl Fn(Duration)) {
        while let Some(waiter) = self.waiters.pop_front_if(|w| w.op <= replica.commit().op) {
            let ours = replica.views().view_of(waiter.op) == waiter.view;
            let replaced = || Error::new(ErrorCode::OutcomeUnknown, STEPPED_DOWN);
            let answer = if ours { waiter.answer.map_err(|it| *it) } else { Err(replaced()) };
            waiter.since.filter(|_| answer.is_ok()).inspect(|since| observe(since.elapsed()));
            let _ = waiter.reply.send(answer);
        }
    }

    pub(super) fn answer_confirmed(&mut self, confirmed: Ticket) {
        while let Some((_, waiting)) = self.confirmations.pop_front_if(|(t, _)| *t <= confirmed) {
            match waiting {
                Confirmation::Answer(reply) => drop(reply.send(Ok(()))),
                Confirmation::Refuse(write, error) => drop(write.reply.send(Err(*error))),
                Confirmation::Conflict(write, error, op, view) => {
                    self.wait(write, op, view, Err(error))
                }
            }
        }
    }

    /// Ends the wait of all writes. `doubt` is for those that have an op: their entries may still
    /// commit, in this view or the next, so they have not failed.
    pub(super) fn fail_writes(&mut self, doubt: &str, refusal: &Error) {
        for waiter in self.waiters.drain(..) {
            let unknown =
                Error::new(ErrorCode::OutcomeUnknown, format!("{doubt}; {}", refusal.message));
            let _ = waiter.reply.send(Err(Error { fault: refusal.fault.clone(), ..unknown }));
        }
        for write in self.queued.drain(..) {
            let _ = write.reply.send(Err(refusal.clone()));
        }
    }

    /// This replica is not the primary, and `refusal` says why.
    pub(super) fn fail_all(&mut self, refusal: &Error) {
        self.fail_writes(STEPPED_DOWN, refusal);
        for (_, waiting) in self.confirmations.drain(..) {
            match waiting {
                Confirmation::Answer(reply) => drop(reply.send(Err(refusal.clone()))),
                Confirmation::Refuse(write, _) | Confirmation::Conflict(write, ..) => {
                    let _ = write.reply.send(Err(refusal.clone()));
                }
            }
        }
    }
}
