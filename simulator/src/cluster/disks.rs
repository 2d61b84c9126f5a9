//! Looks at what a disk really holds, whatever its node says.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use stamplog_proto::batch;
use stamplog_storage::memory::MemoryDisk;
use stamplog_storage::{DataDir, GroupId, Log, Replay};

use crate::cluster::plan::DATA_DIR;
use crate::history::RecordId;

/// The records that a restart would find in one log.
#[derive(Default)]
pub(crate) struct Holdings {
    /// All below the checkpoint is committed, so there the offset alone names the record, unless
    /// a gap has taken its place.
    checkpoint: u64,
    tail: BTreeMap<u64, RecordId>,
}

impl Holdings {
    /// `disk` must have no running node: it is stopped, or a copy.
    pub(crate) fn of(disk: &MemoryDisk, group: GroupId) -> Self {
        let dir = DataDir::open(Arc::new(disk.clone()), Path::new(DATA_DIR));
        let mut holdings = Self::default();
        let visit = |item: Replay<'_>| match item {
            Replay::Checkpoint { position, .. } => holdings.checkpoint = position.end_offset.0,
            Replay::Entry(entry) => {
                let records = batch::records(&entry.payload).into_iter().flatten();
                let ids = records.map(|record| RecordId::of(record.ok()?.value.as_deref()));
                let found = (entry.base_offset.0..).zip(ids);
                holdings.tail.extend(found.filter_map(|(offset, id)| Some((offset, id?))));
            }
        };
        Log::scan(&dir.expect("the disk is free"), group, visit).expect("the disk is readable");
        holdings
    }

    /// As [`Self::of`], for the synced part of any disk, and from the start of the log.
    pub(crate) fn all_synced(disk: &MemoryDisk, group: GroupId) -> Self {
        let copy = disk.synced_view();
        let _ = copy.remove_file(Path::new(&format!("{DATA_DIR}/groups/{group}/checkpoint")));
        let holdings = Self::of(&copy, group);
        assert_eq!(holdings.checkpoint, 0, "the checkpoint has another name");
        holdings
    }

    pub(crate) fn has(&self, offset: u64, id: RecordId) -> bool {
        offset < self.checkpoint || self.tail.get(&offset) == Some(&id)
    }
}

/// How many files of `topic` are on a disk.
pub(crate) fn files_of(disk: &MemoryDisk, topic: u64) -> usize {
    let prefix = format!("{DATA_DIR}/groups/{topic}-");
    disk.files().iter().filter(|(path, _)| path.to_string_lossy().starts_with(&prefix)).count()
}
