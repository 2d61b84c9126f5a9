//! Turns a primary's queued writes into entries, or refuses them.

use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_vsr::planted::Bug;
use stamplog_vsr::{Input, Request, Role};

use super::{Group, Services};
use crate::NodeError;
use crate::machine::Admission;
use crate::shard::requests::{Confirmation, Write};

/// How long writes wait in silence behind a failing disk.
const STUCK_TICKS: u32 = 5;

impl Group {
    pub(super) fn admit_queued(&mut self, io: &mut Services) -> Result<(), NodeError> {
        while !self.requests.queued.is_empty() {
            // Full backups may keep the window shut for good, so that refusal does not wait for it.
            let in_the_way = self.full_backups();
            let is_refused = in_the_way.is_some() && self.requests.queued[0].intent.needs_room();
            if !is_refused && !self.replica.accepts_requests() {
                break;
            }
            let no_room = in_the_way.or_else(|| self.full_here(io));
            let write = self.requests.queued.pop_front().expect("the queue is not empty");
            self.admit(write, no_room.as_ref(), io)?;
        }
        Ok(())
    }

    /// Tells the writes that wait behind a failing disk why, or their producers would reach their
    /// deadlines without any answer. A retry finds its batch in the log and waits again; a retry
    /// of a command would be appended again, so the broker times those itself.
    pub(super) fn refuse_stuck(&mut self, io: &Services) {
        if self.stuck_ticks < STUCK_TICKS || self.id.is_internal() {
            return;
        }
        let is_failing = self.is_sync_waiting || self.cut.is_some() || io.journal.is_failing;
        let failing = || {
            let why = format!("{} waits for its disk", io.context.describe(self.id));
            io.context.explain(self.id, Error::new(ErrorCode::Unavailable, why))
        };
        if let Some(refusal) = is_failing.then(failing).or_else(|| self.full_backups()) {
            self.requests.fail_writes("the write has not committed yet", &refusal);
            self.stuck_ticks = 0;
        }
    }

    fn full_backups(&self) -> Option<Error> {
        let full = self.replica.full_backups_in_the_way();
        if full.is_empty() || self.id.is_internal() || self.replica.role() != Role::Primary {
            return None;
        }
        let nodes: Vec<_> = full.iter().map(|node| format!("node {node}")).collect();
        let why = format!(
            "no quorum has room for records: the disk is full on {}; delete a topic or add space",
            nodes.join(" and "),
        );
        Some(disk_full(why))
    }

    fn full_here(&self, io: &Services) -> Option<Error> {
        (io.space.is_short() && !self.id.is_internal()).then(|| {
            let why = format!("node {} takes no records: {}", io.context.id(), io.space.explain());
            disk_full(why)
        })
    }

    fn admit(
        &mut self,
        mut write: Write,
        no_room: Option<&Error>,
        io: &mut Services,
    ) -> Result<(), NodeError> {
        let now_ms = io.context.environment.now_ms();
        let (head, view) = (self.replica.head(), self.replica.view());
        let end = if Bug::ConditionOnCommit.is_planted() { self.replica.commit() } else { head };
        match self.machine.admit(&write.intent, view, end.end_offset, now_ms) {
            Admission::Duplicate { op, base_offset, append_time_ms }
                if Bug::EarlyDuplicate.is_planted() =>
            {
                let entry = write.answer(op, base_offset, append_time_ms);
                let _ = write.reply.send(Ok(entry));
                Ok(())
            }
            Admission::Duplicate { op, base_offset, append_time_ms } => {
                let committed = op <= self.replica.commit().op;
                tracing::debug!(committed, group = %self.id, "the log has this batch already");
                let view = self.replica.views().view_of(op);
                let entry = write.answer(op, base_offset, append_time_ms);
                self.requests.await_commit(write, entry, view);
                Ok(())
            }
            Admission::Refuse(error)
                if matches!(
                    error.code(),
                    ErrorCode::OffsetConflict | ErrorCode::PartitionSealed
                ) =>
            {
                let view = self.replica.views().view_of(head.op);
                self.confirm(Confirmation::Conflict(write, error.into(), head.op, view), io)
            }
            Admission::Refuse(error) => self.confirm(Confirmation::Refuse(write, error.into()), io),
            Admission::Append
                if let Some(refusal) = no_room.filter(|_| write.intent.needs_room()) =>
            {
                let _ = write.reply.send(Err(refusal.clone()));
                Ok(())
            }
            Admission::Append => {
                write.stamp_time(now_ms);
                let (kind, records) =
                    self.machine.shape(&write.intent, &write.payload, head.end_offset);
                if let Some(batch) = write.intent.batch() {
                    let (records, bytes) = (batch.records.into(), write.payload.len());
                    io.context.metrics.traffic.on_written(self.id.topic, records, bytes);
                }
                let request = Request {
                    kind,
                    records,
                    append_time_ms: now_ms,
                    max_timestamp_ms: write
                        .intent
                        .batch()
                        .map_or(-1, |batch| batch.max_timestamp_ms),
                    checksum: write.checksum,
                    payload: write.payload.clone(),
                };
                let entry = write.answer(head.op.next(), head.end_offset, now_ms);
                self.requests.await_commit(write, entry, Some(view));
                self.step(Input::Request(request), io)
            }
        }
    }
}

fn disk_full(why: String) -> Error {
    Error { fault: why.clone(), ..Error::new(ErrorCode::DiskFull, why) }
}
