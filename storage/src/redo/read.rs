//! Finds the frames that a start needs, and what is missing from them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use memchr::memmem;
use stamplog_vsr::Suspicion;

use super::frame::{FIRST_FRAME, Frame, HEADER_BYTES, Owner};
use crate::error::Context;
use crate::file_format::Format;
use crate::log::Row;
use crate::{DataDir, JournalState, ReadError, files, journal};

/// What one shard's files hold.
pub(super) struct Found {
    /// The file with the last frame, or else any.
    pub(super) path: PathBuf,
    /// Those that count, oldest first.
    pub(super) records: Vec<FoundRecord>,
    /// Frames are unreadable, and nothing says whose records they had.
    pub(super) loss: Option<Loss>,
}

pub(super) struct FoundRecord {
    pub(super) row: Row,
    pub(super) entries: Result<Bytes, Loss>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Loss {
    /// In the last frame, where a crash looks the same as damage.
    Torn,
    /// In a frame that a later one shows to have been synced.
    Damaged,
}

impl Loss {
    pub(super) fn suspicion(self) -> Suspicion {
        match self {
            Self::Torn => Suspicion::Tail,
            Self::Damaged => Suspicion::Damaged,
        }
    }
}

/// The redo logs of the journal's latest generation, which `state` was recovered from.
pub(super) struct RedoFiles {
    generation: u64,
    directory: PathBuf,
    pub(super) shards: BTreeSet<u32>,
}

impl RedoFiles {
    pub(super) fn list(dir: &DataDir) -> Result<Option<Self>, ReadError> {
        let Some((generation, directory)) = journal::latest(dir)? else { return Ok(None) };
        let names = files::list(dir.disk(), &directory)?;
        let shards = names.iter().filter_map(|name| journal::redo_shard_in(name)).collect();
        Ok(Some(Self { generation, directory, shards }))
    }

    pub(super) fn read(
        &self,
        dir: &DataDir,
        shard: u32,
        state: &JournalState,
    ) -> Result<Found, ReadError> {
        let paths = [0, 1].map(|half| journal::redo_path(&self.directory, shard, half));
        let read = |path: &Path| -> Result<_, ReadError> {
            let mut body = Bytes::from(
                files::read_whole(dir.disk(), path).or_unreadable(path)?.unwrap_or_default(),
            );
            let header = body.split_to(body.len().min(FIRST_FRAME as usize));
            let named = Format::REDO.body(path, &header)?.and_then(Owner::decode);
            // No client's bytes ever lie at the place of the first frame.
            let owner = named.or_else(|| Frame::decode(&body).and(Owner::decode(&body)));
            Ok((owner.filter(|it| (it.generation, it.shard) == (self.generation, shard)), body))
        };
        let ((first_owner, first), (second_owner, second)) = (read(&paths[0])?, read(&paths[1])?);
        let (owner, bodies) = (first_owner.or(second_owner), [first, second]);
        let mut found = Found {
            path: paths[usize::from(bodies[0].is_empty())].clone(),
            records: Vec::new(),
            loss: None,
        };
        let Some(marker) = owner.map(Owner::encode) else {
            // A file's header is synced before its first frame is written.
            found.loss = (!bodies.iter().all(|body| is_blank(body))).then_some(Loss::Damaged);
            return Ok(found);
        };

        let mut frames = BTreeMap::new();
        for (body, path) in bodies.iter().zip(&paths) {
            let decoded =
                memmem::find_iter(body, &marker).filter_map(|at| Frame::decode(&body.slice(at..)));
            frames.extend(decoded.map(|frame| (frame.header.number, (frame, path))));
        }
        // A frame that was begun lies after the last one, or at the start of a file.
        let is_torn = |body: &Bytes| {
            !(is_blank(body) || (body.starts_with(&marker) && Frame::decode(body).is_some()))
        };
        found.loss = bodies.iter().any(is_torn).then_some(Loss::Torn);
        let Some((frame, path)) = frames.values().next_back() else { return Ok(found) };
        let last = frame.header;
        found.path = (*path).clone();

        let needed = frames.split_off(&last.needed_from);
        if needed.len() as u64 != last.number + 1 - last.needed_from {
            found.loss = Some(Loss::Damaged);
        }
        for (number, (frame, _)) in needed {
            let loss = if number == last.number { Loss::Torn } else { Loss::Damaged };
            let table = frame.table();
            if table.as_ref().is_none_or(|table| number == last.number && !is_blank(&table.after)) {
                found.loss = found.loss.max(Some(loss));
            }
            for (row, entries) in table.into_iter().flat_map(|table| table.records) {
                let record = state.groups.get(&row.group);
                if record.is_some_and(|record| record.redo_epoch == row.epoch && !record.deleting) {
                    found.records.push(FoundRecord { row, entries: entries.ok_or(loss) });
                }
            }
        }
        Ok(found)
    }
}

/// Whether no frame's header was begun at the start of `bytes`.
fn is_blank(bytes: &[u8]) -> bool {
    bytes.iter().take(HEADER_BYTES).all(|&byte| byte == 0)
}
