//! What a partition's primary makes of a write, before it has an op number.

use prost::Message;
use stamplog_proto::batch::{BatchHeader, Part};
use stamplog_proto::peer::Control;
use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_vsr::planted::Bug;
use stamplog_vsr::{EntryKind, Offset, View};

use super::Partition;
use crate::machine::producers::{Admission, Opening, Producer};
use crate::machine::{Intent, Terms};

impl Partition {
    /// The kind of entry that a write becomes, and how many offsets it takes.
    pub(in crate::machine) fn shape(
        &self,
        intent: &Intent,
        payload: &[u8],
        end: Offset,
    ) -> (EntryKind, u32) {
        match intent {
            Intent::Batch(header, _) => (EntryKind::Data, header.records),
            Intent::StandIn(to) => {
                (EntryKind::Data, to.0.saturating_sub(end.0).min(i32::MAX as u64) as u32)
            }
            Intent::Command | Intent::InView(_) => match Control::decode(payload) {
                Ok(it) if it.closes || it.restored_offset.is_some() => (EntryKind::Barrier, 0),
                Ok(it) if it.seals => (EntryKind::Seal, 0),
                _ => (EntryKind::Control, 0),
            },
            Intent::Begin(_) => (EntryKind::Control, 0),
            Intent::Prepare => (EntryKind::Barrier, 0),
            Intent::End(marker) => {
                let ends = self.transactions.as_ref().is_some_and(|all| all.is_ended_by(marker));
                (EntryKind::Barrier, ends.into())
            }
        }
    }

    /// `end` is where the log ends, in `view`.
    pub(in crate::machine) fn admit(
        &self,
        intent: &Intent,
        view: View,
        end: Offset,
        now_ms: i64,
    ) -> Admission {
        let again = |why: &str| Admission::Refuse(Error::new(ErrorCode::Unavailable, why));
        match *intent {
            Intent::Batch(batch, Terms { opening, expected, is_sealed }) => {
                let is_closed = is_sealed
                    || self.closing.is_some()
                    || self.history().is_some_and(|it| it.closed_at.is_some());
                let is_stray = batch.producer.is_some_and(|it| !self.takes(it.id, it.epoch));
                match (self.admit_sequence(&batch, opening, now_ms), expected) {
                    _ if is_closed && Bug::SealForgetsBatches.is_planted() => sealed(),
                    (duplicate @ Admission::Duplicate { .. }, _) => duplicate,
                    // It may be in the log, and must not be sent on to the successors.
                    (Admission::Refuse(old), _)
                        if old.code() == ErrorCode::StaleSequence && is_closed =>
                    {
                        Admission::Refuse(old)
                    }
                    _ if is_closed => sealed(),
                    // The retry asks the coordinator, which knows why.
                    _ if batch.part == Part::Records && is_stray => {
                        again("the batch's transaction is not open in the partition")
                    }
                    (Admission::Append, Some(expected)) if expected != end => {
                        let why = format!("the partition ends at offset {end}, not at {expected}");
                        let conflict = Error::new(ErrorCode::OffsetConflict, why);
                        Admission::Refuse(Error { end_offset: end.0, ..conflict })
                    }
                    (admission, _) => admission,
                }
            }
            Intent::Begin(begin) if begin.asked_at.0 != view => again("the primary has changed"),
            Intent::Begin(begin) => {
                let checked = self.transactions.as_ref().map(|all| all.check_begin(&begin));
                checked.and_then(Result::err).map_or(Admission::Append, Admission::Refuse)
            }
            Intent::InView(given) if given != view => again("the primary has changed"),
            Intent::StandIn(to) if to <= end => again("the log is that long already"),
            Intent::Command | Intent::InView(_) | Intent::StandIn(_) => Admission::Append,
            Intent::Prepare | Intent::End(_) => Admission::Append,
        }
    }

    pub(super) fn admit_sequence(
        &self,
        batch: &BatchHeader,
        opening: Opening,
        now_ms: i64,
    ) -> Admission {
        let Some(stamp) = batch.producer else { return Admission::Append };
        match self.at_head.get(&stamp.id).or_else(|| self.producers.get(stamp.id)) {
            Some(producer) => producer.admit(stamp, batch.records),
            None => match self.producers.check_room(now_ms) {
                Ok(()) if opening == Opening::Anywhere => Admission::Append,
                Ok(()) => Producer::default().admit(stamp, batch.records),
                Err(error) => Admission::Refuse(error),
            },
        }
    }
}

fn sealed() -> Admission {
    let why = "a scale event has sealed the partition; write to its successors";
    Admission::Refuse(Error::new(ErrorCode::PartitionSealed, why))
}
