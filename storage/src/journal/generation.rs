//! A generation is the journals of all shards from one start of the node. It appears whole, by a
//! rename, so groups can move between shards without a moment in which two files disagree. The
//! shards' redo logs lie in its directory too, and end with it.

use std::path::{Path, PathBuf};

use crate::{DataDir, ReadError, files};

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

/// One of the two files of a shard's redo log, which lie beside its journal.
pub(crate) fn redo_path(directory: &Path, shard: u32, half: usize) -> PathBuf {
    directory.join(format!("{shard}-{half}.redo"))
}

/// The shard whose redo log has a file called `name`.
pub(crate) fn redo_shard_in(name: &str) -> Option<u32> {
    let stem = name.strip_suffix("-0.redo").or_else(|| name.strip_suffix("-1.redo"))?;
    stem.parse().ok().filter(|shard: &u32| shard.to_string() == stem)
}
