//! Reads the latest generation back, taking each frame from whichever copy has it intact.

use std::collections::BTreeMap;
use std::path::Path;

use super::frame;
use super::generation::{self, Shard};
use super::{Journal, JournalState};
use crate::error::Context;
use crate::file_format::Format;
use crate::{DataDir, Disk, OpenError, files};

impl Journal {
    /// What all shards committed, or `None` if there is no journal. Changes nothing, and what it
    /// returns is not certain to be durable until [`start`](Self::start) has written it again.
    pub fn recover(dir: &DataDir) -> Result<Option<JournalState>, OpenError> {
        let Some(generation) = generation::list(dir)?.pop() else { return Ok(None) };
        let path = generation::path(dir, generation);
        let names = files::list(dir.disk(), &path)?;
        let Some(count) = names.iter().filter_map(|name| Shard::count_in(name)).max() else {
            return Err(OpenError::JournalLost { path, cause: "its files are missing".into() });
        };

        let mut state = JournalState::default();
        for index in 0..count {
            let part = recover_shard(dir.disk(), &path, Shard { generation, index, count })?;
            state.groups.extend(part.groups);
            state.deleted_through = state.deleted_through.max(part.deleted_through);
        }
        Ok(Some(state))
    }
}

fn recover_shard(
    disk: &dyn Disk,
    directory: &Path,
    shard: Shard,
) -> Result<JournalState, OpenError> {
    let mut frames = BTreeMap::new();
    let mut unreadable = None;
    for path in shard.copies(directory) {
        let bytes = files::read_whole(disk, &path).or_unreadable(&path).unwrap_or_else(|error| {
            unreadable = Some(error);
            None
        });
        let bytes = bytes.unwrap_or_default();
        // Frames vouch for themselves, so those after a damaged preamble still count.
        let preamble_intact = Format::JOURNAL.check(&path, &bytes)?;
        let found = frame::decode_all(shard, &bytes);
        if !preamble_intact || found.is_empty() {
            tracing::warn!(path = %path.display(), "this copy of the journal is missing or damaged");
        }
        frames.extend(found.into_iter().map(|frame| (frame.number, frame)));
    }

    // A copy that the system refused to read may be whole, so its error has the better remedy.
    let lost = |cause| match unreadable {
        Some(error) => error.into(),
        None => OpenError::JournalLost { path: directory.to_owned(), cause },
    };
    let Some(first) = frames.values().rfind(|frame| frame.full).map(|frame| frame.number) else {
        return Err(lost(format!("shard {} has no readable copy", shard.index)));
    };
    let mut state = JournalState::default();
    for (expected, (number, frame)) in (first..=u64::MAX).zip(frames.split_off(&first)) {
        // Only the last frame can be torn: a later one shows that this one had been confirmed.
        if number != expected {
            let index = shard.index;
            return Err(lost(format!("frame {expected} of shard {index} is bad in both copies")));
        }
        state.apply(frame.changes, frame.deleted_through);
    }
    Ok(state)
}
