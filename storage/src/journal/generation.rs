//! A generation is the journals of all shards from one start of the node. It appears whole, by a
//! rename, so groups can move between shards without a moment in which two files disagree.

use std::path::{Path, PathBuf};

use super::writer::Writer;
use super::{Changes, Journal, JournalState};
use crate::error::Context;
use crate::{DataDir, GroupId, OpenError, ReadError, files};

/// Names one journal.
#[derive(Clone, Copy)]
pub(super) struct Shard {
    pub(super) generation: u64,
    pub(super) index: u32,
    /// How many shards the generation has. Each file's name says so, so that a shard whose copies
    /// are both gone is missed.
    pub(super) count: u32,
}

impl Shard {
    pub(super) fn copies(self, directory: &Path) -> [PathBuf; 2] {
        ["a", "b"].map(|copy| directory.join(format!("{}-of-{}.{copy}", self.index, self.count)))
    }

    /// The number of shards that a copy's name gives.
    pub(super) fn count_in(name: &str) -> Option<u32> {
        let stem = name.strip_suffix(".a").or_else(|| name.strip_suffix(".b"))?;
        let (index, count) = stem.split_once("-of-")?;
        let count = count.parse().ok()?;
        (index.parse::<u32>().ok()? < count).then_some(count)
    }
}

pub(super) fn path(dir: &DataDir, generation: u64) -> PathBuf {
    dir.journal_path().join(generation.to_string())
}

/// The generations on the disk, oldest first.
pub(super) fn list(dir: &DataDir) -> Result<Vec<u64>, ReadError> {
    let names = files::list(dir.disk(), &dir.journal_path())?;
    let parse = |name: &String| name.parse().ok().filter(|n: &u64| n.to_string() == *name);
    let mut generations: Vec<u64> = names.iter().filter_map(parse).collect();
    generations.sort_unstable();
    Ok(generations)
}

/// The latest generation, and its directory.
pub(crate) fn latest(dir: &DataDir) -> Result<Option<(u64, PathBuf)>, ReadError> {
    Ok(list(dir)?.pop().map(|generation| (generation, path(dir, generation))))
}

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
        let older = list(dir)?;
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
        disk.rename(&staging, &path(dir, generation)).or_retry("rename", &staging)?;
        files::sync_dir(disk, &dir.journal_path())?;
        files::sync_dir(disk, dir.path())?;

        for &generation in &older {
            files::remove_dir(disk, &path(dir, generation))?;
        }
        // An old generation that came back would pass for the latest if the new one were lost.
        if !older.is_empty() {
            files::sync_dir(disk, &dir.journal_path())?;
        }
        Ok(journals)
    }
}
