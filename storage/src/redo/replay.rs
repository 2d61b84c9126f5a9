//! Puts the redo logs' records into their segments, before a start judges any log.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use stamplog_vsr::planted::Bug;

use super::read::{Found, Loss, RedoFiles};
use crate::error::Context;
use crate::log::{LogDir, open_for_replay};
use crate::{DataDir, File, JournalState, OpenError, files};

/// What belongs in one segment, and where.
pub(super) type Writes = Vec<(u64, Bytes)>;

/// Writes and syncs what the redo logs hold, and changes `state` to say what the logs must have
/// now, and which may have lost something. `state` is what [`Journal::recover`](crate::Journal::recover)
/// gave. Repeating it does no harm, until [`Journal::start`](crate::Journal::start) ends these redo logs.
pub fn replay_redo(dir: &DataDir, state: &mut JournalState) -> Result<(), OpenError> {
    let Some(redo) = RedoFiles::list(dir)?.filter(|_| !Bug::NoRedoReplay.is_planted()) else {
        return Ok(());
    };
    let (page_cache_survived, mut has_loss) = (dir.page_cache_survived(), false);
    for &shard in &redo.shards {
        let found = redo.read(dir, shard, state)?;
        let (path, records) = (found.path.display(), found.records.len());
        match found.worst_loss() {
            Some(Loss::Damaged) => tracing::error!(%path, "the redo log is damaged"),
            Some(Loss::Torn) => tracing::info!(%path, "the redo log ends in a torn frame"),
            None => {}
        }
        if records > 0 {
            tracing::info!(%path, records, "replaying the redo log");
        }
        // Even a page cache that has survived gets them again, since a write-back may have failed.
        found.for_each_segment(dir, |path, file, writes| {
            for (position, entries) in writes {
                files::write(&*file, position, &entries).or_retry("write", &path)?;
            }
            Ok(file.sync().or_fatal("sync", &path)?)
        })?;
        found.judge(state, page_cache_survived);
        has_loss |= found.loss.is_some();
    }
    // The page cache has what the lost frames had, and the marks call it synced.
    if has_loss && page_cache_survived {
        let users = state.groups.iter().filter(|(group, record)| record.uses_redo(**group));
        for (&group, _) in users {
            sync_segments(dir, LogDir::new(dir, group).path())?;
        }
    }
    Ok(())
}

fn sync_segments(dir: &DataDir, directory: &Path) -> Result<(), OpenError> {
    let mut segments =
        files::list(dir.disk(), directory)?.into_iter().filter(|name| name.ends_with(".log"));
    Ok(segments.try_for_each(|name| files::sync_file(dir.disk(), &directory.join(name)))?)
}

impl Found {
    pub(super) fn worst_loss(&self) -> Option<Loss> {
        self.records
            .iter()
            .filter_map(|record| record.entries.as_ref().err().copied())
            .max()
            .max(self.loss)
    }

    /// Leaves out the segments that are gone: a base has replaced them, or the scan will miss them.
    pub(super) fn for_each_segment(
        &self,
        dir: &DataDir,
        mut visit: impl FnMut(PathBuf, Arc<dyn File>, Writes) -> Result<(), OpenError>,
    ) -> Result<(), OpenError> {
        let mut segments = BTreeMap::<_, Writes>::new();
        for record in &self.records {
            let writes = segments.entry((record.row.group, record.row.segment)).or_default();
            writes.extend(record.entries.clone().map(|entries| (record.row.position, entries)));
        }
        for ((group, segment), writes) in segments {
            if let Some((path, file)) = open_for_replay(dir, group, segment)? {
                visit(path, file, writes)?;
            }
        }
        Ok(())
    }

    /// A record that was synced raises its log's mark, so a log that lacks it is short or has a hole.
    pub(super) fn judge(&self, state: &mut JournalState, page_cache_survived: bool) {
        let suspicion = |loss: Loss| (!page_cache_survived).then(|| loss.suspicion());
        for found in &self.records {
            let Some(record) = state.groups.get_mut(&found.row.group) else { continue };
            let state = &mut record.state;
            match found.entries {
                Err(Loss::Torn) => state.suspicion = state.suspicion.max(suspicion(Loss::Torn)),
                // A mark never passes the journal's view, and nothing of a later one was acknowledged.
                _ if found.row.last_view > state.view => {}
                Ok(_) | Err(Loss::Damaged) => state.mark = state.mark.max(found.row.last_op),
            }
        }
        let users = state.groups.iter_mut().filter(|(group, record)| record.uses_redo(**group));
        for (_, record) in users.filter(|(_, record)| !record.is_at_rest) {
            record.state.suspicion = record.state.suspicion.max(self.loss.and_then(suspicion));
        }
    }
}
