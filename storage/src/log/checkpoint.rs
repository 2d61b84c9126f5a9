//! The checkpoint: the state derived from a log up to one entry, and where that entry is, so that
//! a restart reads only what follows it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::BufMut;
use stamplog_vsr::{OpNumber, Position, View, ViewStart, ViewTable};

use super::index::Point;
use super::{Contents, Log, segment};
use crate::WriteError;
use crate::error::Context;
use crate::file_format::{ENVELOPE_BYTES, Fields, Format, MAX_WHOLE_FILE_BYTES};
use crate::files::{self, Staged};

/// The body of a checkpoint file.
pub(super) struct Checkpoint<'a> {
    /// The last entry that `state` reflects.
    pub(super) point: Point,
    pub(super) views: ViewTable,
    pub(super) state: &'a [u8],
}

impl<'a> Checkpoint<'a> {
    fn encode(&self) -> Vec<u8> {
        let mut body = Vec::new();
        self.point.encode(&mut body);
        encode_views(&self.views, &mut body);
        body.put_slice(self.state);
        body
    }

    pub(super) fn decode(body: &'a [u8]) -> Option<Self> {
        let mut fields = Fields(body);
        let point = Point::decode(&mut fields)?;
        let checkpoint = Self { point, views: decode_views(&mut fields)?, state: fields.0 };
        checkpoint.views_end_at_entry().then_some(checkpoint)
    }

    fn views_end_at_entry(&self) -> bool {
        let last = self.views.rows().last();
        last.is_some_and(|row| row.view == self.point.view && row.op <= self.point.cursor.op)
    }
}

pub(super) fn encode_views(views: &ViewTable, out: &mut Vec<u8>) {
    out.put_u32_le(views.rows().len() as u32);
    for row in views.rows() {
        out.put_u64_le(row.view.0);
        out.put_u64_le(row.op.0);
    }
}

pub(super) fn decode_views(fields: &mut Fields<'_>) -> Option<ViewTable> {
    let row = |f: &mut Fields<'_>| Some(ViewStart { view: View(f.u64()?), op: OpNumber(f.u64()?) });
    ViewTable::from_rows(fields.list(row)?)
}

impl Log {
    /// Removes the checkpoint if a scan from it would not see entry `op`.
    pub fn expose(&self, op: OpNumber) -> Result<(), WriteError> {
        let dir = &*self.contents.dir;
        if op <= self.checkpoint { files::remove(dir.disk(), &dir.checkpoint()) } else { Ok(()) }
    }

    /// Prepares a checkpoint of `state` as of `position`, which must be committed and synced;
    /// `views` is the table cut to it. Let each job finish before making the next.
    ///
    /// # Panics
    ///
    /// If `position` is beyond the head or below an earlier checkpoint.
    pub fn checkpoint_job(
        &mut self,
        position: Position,
        views: ViewTable,
        state: Vec<u8>,
    ) -> CheckpointJob {
        let allowed = self.checkpoint..=self.head().op;
        assert!(allowed.contains(&position.op), "checkpoint {position:?} is not in {allowed:?}");
        self.checkpoint = position.op;
        self.flush_index();
        let indexed = Arc::clone(&self.indexed);
        CheckpointJob { contents: self.contents.clone(), indexed, position, views, state }
    }
}

/// A blocking replacement of the checkpoint.
#[must_use = "a job does nothing until it is run"]
pub struct CheckpointJob {
    contents: Contents,
    indexed: Arc<AtomicU64>,
    position: Position,
    views: ViewTable,
    state: Vec<u8>,
}

impl CheckpointJob {
    /// Syncs the indexes up to the position, then replaces the checkpoint file. A crash or an
    /// error leaves the old checkpoint or the new one. At the base there is nothing to save.
    pub fn run(self) -> Result<(), WriteError> {
        let Self { contents, indexed, position, views, state } = self;
        if position.op <= contents.base.position().op {
            return Ok(());
        }
        let (dir, disk) = (&*contents.dir, contents.dir.disk());
        let path = dir.checkpoint();
        let (search, header) = match contents.find_op(position.op) {
            Err(_) if contents.is_outdated() => return Ok(()),
            found => found.map_err(|error| error.blocks("write", &path))?,
        };
        let point = Point::new(search.reader.cursor, &header);
        drop(search);
        let checkpoint = Checkpoint { point, views, state: &state };
        assert_eq!(header.end_offset, position.end_offset, "op {} ends elsewhere", position.op);
        assert!(checkpoint.views_end_at_entry(), "the views do not end at op {}", position.op);
        let body = checkpoint.encode();
        if (ENVELOPE_BYTES + body.len()) as u64 > MAX_WHOLE_FILE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into()).or_retry("write", &path);
        }

        let first = segment::holding(&contents.segments, OpNumber(indexed.load(Ordering::Acquire)));
        let last = segment::holding(&contents.segments, position.op);
        for &segment in &contents.segments[first..=last] {
            files::sync_file(disk, &dir.index(segment))?;
        }
        Staged::write(disk, &path, &Format::CHECKPOINT.wrap(&body))?.install(disk)?;
        files::sync_dir(disk, dir.path())?;
        indexed.store(position.op.0, Ordering::Release);
        Ok(())
    }
}
