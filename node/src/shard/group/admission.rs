//! Turns a primary's queued writes into entries, or refuses them.

use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_storage::GroupId;
use stamplog_vsr::planted::Bug;
use stamplog_vsr::{Input, Request, Role};

use super::{Group, Services};
use crate::NodeError;
use crate::machine::Admission;
use crate::shard::requests::{Committed, Confirmation, Write};

impl Group {
    pub(super) fn admit_queued(&mut self, io: &mut Services) -> Result<(), NodeError> {
        while !self.requests.queued.is_empty() {
            // Full backups may keep the window shut for good, so that refusal does not wait for it.
            let in_the_way = self.full_backups();
            if in_the_way.is_none() && !self.replica.accepts_requests() {
                break;
            }
            let no_room = in_the_way.or_else(|| self.full_here(io));
            let write = self.requests.queued.pop_front().expect("the queue is not empty");
            self.admit(write, no_room.as_ref(), io)?;
        }
        Ok(())
    }

    fn full_backups(&self) -> Option<Error> {
        let full = self.replica.full_backups_in_the_way();
        if full.is_empty() || self.id == GroupId::METADATA || self.replica.role() != Role::Primary {
            return None;
        }
        let nodes: Vec<_> = full.iter().map(|node| format!("node {node}")).collect();
        let why = format!(
            "no quorum has room for records: the disk is full on {}; delete a topic or add space",
            nodes.join(" and "),
        );
        Some(Error::new(ErrorCode::DiskFull, why))
    }

    fn full_here(&self, io: &Services) -> Option<Error> {
        (io.space.is_short() && self.id != GroupId::METADATA).then(|| {
            let why = format!("node {} takes no records: {}", io.context.id(), io.space.explain());
            Error::new(ErrorCode::DiskFull, why)
        })
    }

    fn admit(
        &mut self,
        write: Write,
        no_room: Option<&Error>,
        io: &mut Services,
    ) -> Result<(), NodeError> {
        let now_ms = io.context.environment.now_ms();
        match self.machine.admit(write.batch.as_ref(), now_ms) {
            Admission::Duplicate { op, base_offset } if Bug::EarlyDuplicate.is_planted() => {
                let _ = write.reply.send(Ok(Committed { op, base_offset }));
                Ok(())
            }
            Admission::Duplicate { op, base_offset } => {
                let committed = op <= self.replica.commit().op;
                tracing::debug!(committed, group = %self.id, "the log has this batch already");
                let view = self.replica.views().view_of(op);
                self.requests.await_commit(write, Committed { op, base_offset }, view);
                Ok(())
            }
            Admission::Refuse(error) => self.confirm(Confirmation::Refuse(write, error), io),
            Admission::Append if let Some(refusal) = no_room => {
                let _ = write.reply.send(Err(refusal.clone()));
                Ok(())
            }
            Admission::Append => {
                let request = Request {
                    records: write.batch.map_or(1, |batch| batch.records),
                    append_time_ms: now_ms,
                    max_timestamp_ms: write.batch.map_or(-1, |batch| batch.max_timestamp_ms),
                    checksum: write.checksum,
                    payload: write.payload.clone(),
                };
                let head = self.replica.head();
                let entry = Committed { op: head.op.next(), base_offset: head.end_offset };
                self.requests.await_commit(write, entry, Some(self.replica.view()));
                self.step(Input::Request(request), io)
            }
        }
    }
}
