//! The bytes of one commit.

use std::ops::Range;

use bytes::BufMut;
use stamplog_vsr::{Durability, HardState, Offset, OpNumber, Suspicion, View, Waiver};

use super::Changes;
use super::generation::Shard;
use crate::entry_format::checksum;
use crate::file_format::Fields;
use crate::{GroupId, GroupRecord, configuration_format};

/// Starts each frame, so that a reader finds the next one after damage.
pub(super) const MARKER: &[u8; 4] = b"FRAM";
const HEADER_BYTES: usize = 37;

/// One commit, decoded.
pub(super) struct Frame {
    /// Where it lies in its copy.
    pub(super) place: Range<usize>,
    pub(super) number: u64,
    /// It holds the shard's whole state, not only what changed.
    pub(super) full: bool,
    pub(super) deleted_through: u64,
    pub(super) changes: Changes,
}

pub(super) fn encode<'a>(
    shard: Shard,
    number: u64,
    full: bool,
    deleted_through: u64,
    changes: impl ExactSizeIterator<Item = (&'a GroupId, Option<&'a GroupRecord>)>,
) -> Vec<u8> {
    let mut body = Vec::new();
    body.put_u64_le(deleted_through);
    body.put_u32_le(changes.len() as u32);
    for (group, record) in changes {
        body.put_u64_le(group.topic);
        body.put_u32_le(group.partition);
        body.put_u8(record.is_some().into());
        if let Some(record) = record {
            encode_record(record, &mut body);
        }
    }

    let mut frame = Vec::with_capacity(HEADER_BYTES + body.len());
    frame.put_slice(MARKER);
    frame.put_u64_le(shard.generation);
    frame.put_u32_le(shard.index);
    frame.put_u64_le(number);
    frame.put_u8(full.into());
    frame.put_u32_le(body.len() as u32);
    frame.put_u32_le(checksum(&body));
    frame.put_u32_le(checksum(&frame));
    frame.put_slice(&body);
    frame
}

/// The intact frames of `shard` in one copy, whatever lies between them.
pub(super) fn decode_all(shard: Shard, mut bytes: &[u8]) -> Vec<Frame> {
    let (mut frames, len) = (Vec::new(), bytes.len());
    while let Some(start) = bytes.iter().position(|&byte| byte == MARKER[0]) {
        bytes = &bytes[start..];
        let Some(header) = Header::decode(shard, bytes) else {
            bytes = &bytes[1..];
            continue;
        };
        let Some((body, rest)) = bytes[HEADER_BYTES..].split_at_checked(header.body_bytes) else {
            break;
        };
        frames.extend(header.with_body(body, len - bytes.len()..len - rest.len()));
        bytes = rest;
    }
    frames
}

struct Header {
    number: u64,
    full: bool,
    body_bytes: usize,
    body_checksum: u32,
}

impl Header {
    fn decode(shard: Shard, bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes.strip_prefix(MARKER)?);
        let ours = fields.u64()? == shard.generation && fields.u32()? == shard.index;
        let header = Self {
            number: fields.u64()?,
            full: fields.bool()?,
            body_bytes: fields.u32()? as usize,
            body_checksum: fields.u32()?,
        };
        (ours && fields.u32()? == checksum(&bytes[..HEADER_BYTES - 4])).then_some(header)
    }

    fn with_body(self, body: &[u8], place: Range<usize>) -> Option<Frame> {
        if checksum(body) != self.body_checksum {
            return None;
        }
        let mut fields = Fields(body);
        let deleted_through = fields.u64()?;
        let changes = fields.list(|fields| {
            let group = GroupId { topic: fields.u64()?, partition: fields.u32()? };
            Some((group, if fields.bool()? { Some(decode_record(fields)?) } else { None }))
        })?;
        let changes = changes.into_iter().collect();
        let frame = Frame { place, number: self.number, full: self.full, deleted_through, changes };
        fields.0.is_empty().then_some(frame)
    }
}

fn encode_record(record: &GroupRecord, out: &mut Vec<u8>) {
    let GroupRecord {
        configuration,
        durability,
        segment_bytes,
        state,
        deleting,
        is_at_rest,
        redo_epoch,
    } = record;
    let HardState { view, log_view, log_view_op, mark, commit, ceiling, suspicion, waiver } = state;
    configuration_format::encode(configuration, out);
    out.put_u8(match durability {
        Durability::Replicated => 0,
        Durability::Persisted => 1,
    });
    out.put_u64_le(*segment_bytes);
    for number in [view.0, log_view.0, log_view_op.0, mark.0, commit.0, ceiling.0] {
        out.put_u64_le(number);
    }
    out.put_u8(match suspicion {
        None => 0,
        Some(Suspicion::Tail) => 1,
        Some(Suspicion::Damaged) => 2,
        Some(Suspicion::Wiped) => 3,
        Some(Suspicion::Overruled) => 4,
    });
    out.put_u64_le(waiver.view.0);
    out.put_u64_le(waiver.excused);
    out.put_u8(waiver.keeps_uncommitted.into());
    out.put_u8((*deleting).into());
    out.put_u8((*is_at_rest).into());
    out.put_u64_le(*redo_epoch);
}

fn decode_record(fields: &mut Fields<'_>) -> Option<GroupRecord> {
    let record = GroupRecord {
        configuration: configuration_format::decode(fields)?,
        durability: if fields.bool()? { Durability::Persisted } else { Durability::Replicated },
        segment_bytes: fields.u64()?,
        state: HardState {
            view: View(fields.u64()?),
            log_view: View(fields.u64()?),
            log_view_op: OpNumber(fields.u64()?),
            mark: OpNumber(fields.u64()?),
            commit: OpNumber(fields.u64()?),
            ceiling: Offset(fields.u64()?),
            suspicion: match fields.u8()? {
                0 => None,
                1 => Some(Suspicion::Tail),
                2 => Some(Suspicion::Damaged),
                3 => Some(Suspicion::Wiped),
                4 => Some(Suspicion::Overruled),
                _ => return None,
            },
            waiver: Waiver {
                view: View(fields.u64()?),
                excused: fields.u64()?,
                keeps_uncommitted: fields.bool()?,
            },
        },
        deleting: fields.bool()?,
        is_at_rest: fields.bool()?,
        redo_epoch: fields.u64()?,
    };
    record.state.waiver.fits(&record.configuration).then_some(record)
}
