//! Replaces the journals of all shards with a new [`generation`].

use super::generation::{self, Shard};
use super::writer::Writer;
use super::{Changes, Journal, JournalState};
use crate::error::Context;
use crate::{DataDir, GroupId, OpenError, files};

impl Journal {
    /// Makes sure that a node which has yet to join a cluster has a durable journal.
    pub fn prepare(dir: &DataDir) -> Result<(), OpenError> {
        // One that is found may be the work of a process that was killed before it synced it.
        Self::start(dir, &Self::recover(dir)?.unwrap_or_default(), 1, |_| 0).map(drop)
    }

    /// Replaces whatever journal there is by one that holds `state`, durably, and returns each
    /// shard's part. A crash leaves the old journal or the new one. The old one's redo logs go with it,
    /// so [replay](crate::replay_redo) them first.
    ///
    /// # Panics
    ///
    /// If `shards` is 0, or `shard_of` names a shard beyond it.
    pub fn start(
        dir: &DataDir,
        state: &JournalState,
        shards: usize,
        shard_of: impl Fn(GroupId) -> usize,
    ) -> Result<Vec<Journal>, OpenError> {
        let count = u32::try_from(shards).ok().filter(|&count| count > 0);
        let count = count.unwrap_or_else(|| panic!("a node cannot have {shards} shards"));
        let deleting = state.groups.iter().filter(|(_, record)| record.deleting);
        let deleted_through = deleting.fold(state.deleted_through, |top, (g, _)| top.max(g.topic));
        let mut parts = vec![JournalState { deleted_through, ..JournalState::default() }; shards];
        for (&group, record) in &state.groups {
            parts[shard_of(group)].groups.insert(group, record.clone());
        }

        let disk = dir.disk();
        let older = generation::list(dir)?;
        let generation = older.last().map_or(1, |last| last.saturating_add(1));
        let staging = dir.journal_path().join("new");
        files::ensure_dir(disk, &dir.journal_path())?;
        files::remove_dir(disk, &staging)?;
        files::ensure_dir(disk, &staging)?;
        let mut journals = Vec::with_capacity(shards);
        for (index, part) in (0..).zip(parts) {
            let writer = Writer::create(dir, Shard { generation, index, count }, &staging, part)?;
            journals.push(Self { buffered: Changes::new(), deleted_through, writer: Some(writer) });
        }
        files::sync_dir(disk, &staging)?;
        disk.rename(&staging, &generation::path(dir, generation)).or_retry("rename", &staging)?;
        files::sync_dir(disk, &dir.journal_path())?;
        files::sync_dir(disk, dir.path())?;

        for &generation in &older {
            files::remove_dir(disk, &generation::path(dir, generation))?;
        }
        // An old generation that came back would pass for the latest if the new one were lost.
        if !older.is_empty() {
            files::sync_dir(disk, &dir.journal_path())?;
        }
        Ok(journals)
    }
}
