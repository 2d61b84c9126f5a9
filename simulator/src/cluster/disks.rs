//! Looks at what a disk really holds, whatever its node says. Nothing here changes a disk.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use stamplog_proto::batch;
use stamplog_storage::entry_format::{self, HEADER_BYTES};
use stamplog_storage::memory::MemoryDisk;
use stamplog_storage::{DataDir, GroupId, Journal, JournalState, Log, Replay};
use stamplog_vsr::{Entry, OpNumber};

use super::plan::DATA_DIR;
use super::timeline::quietly;
use crate::history::RecordId;

const SEGMENT_HEADER_BYTES: usize = 52;

/// How many files of `topics` are on a disk.
pub(super) fn files_of(disk: &MemoryDisk, topics: &[u64]) -> usize {
    let topic_of =
        |path: &Path| path.parent()?.file_name()?.to_str()?.split_once('-')?.0.parse().ok();
    disk.files()
        .iter()
        .filter(|(path, _)| topic_of(path).is_some_and(|id| topics.contains(&id)))
        .count()
}

/// A copy of what a power cut would leave at the least.
fn synced_dir(disk: &MemoryDisk) -> DataDir {
    DataDir::open(Arc::new(disk.synced_view()), Path::new(DATA_DIR)).expect("a copy is free")
}

/// The synced journal, unless there is none or it cannot be read.
pub(super) fn journal(disk: &MemoryDisk) -> Option<JournalState> {
    quietly(|| Journal::recover(&synced_dir(disk))).0.ok().flatten()
}

/// What a start would complain of in the identity, the journal and the checkpoints.
pub(super) fn complaints(disk: &MemoryDisk) -> Vec<String> {
    let (read, mut warnings) = quietly(|| {
        let dir = synced_dir(disk);
        dir.load_identity()?;
        let mut groups = Journal::recover(&dir)?.unwrap_or_default().groups.into_keys();
        groups.try_for_each(|group| Log::scan(&dir, group, |_| {}).map(drop))
    });
    warnings.extend(read.err().map(|error| error.to_string()));
    warnings
}

/// An intact entry, and where it lies.
pub(super) struct Stored {
    pub(super) path: Arc<Path>,
    pub(super) bytes: Range<u64>,
    pub(super) entry: Entry,
}

/// A log from its first entry up to its first flaw. It is read by `docs/formats.md`, without the
/// recovery code, so it shares none of that code's mistakes.
#[derive(Default)]
pub(super) struct StoredLog {
    pub(super) entries: Vec<Stored>,
    pub(super) flaw: Option<String>,
}

impl StoredLog {
    /// As a process would read it. Give a `synced_view` for the synced part.
    pub(super) fn of(disk: &MemoryDisk, group: GroupId) -> Self {
        let prefix = format!("{DATA_DIR}/groups/{group}/");
        let is_segment = |path: &str| path.starts_with(&prefix) && path.ends_with(".log");
        let mut log = Self::default();
        for (path, _) in disk.files() {
            if is_segment(&path.to_string_lossy()) {
                let bytes = disk.contents(&path).expect("the file is listed");
                if let Err(position) = log.extend(path.as_path().into(), &bytes.into()) {
                    log.flaw = Some(format!("{} is damaged at byte {position}", path.display()));
                    break;
                }
            }
        }
        log
    }

    /// Fails with the position of the first flaw.
    fn extend(&mut self, path: Arc<Path>, file: &Bytes) -> Result<(), usize> {
        let number = |at: usize| u32::from_le_bytes(file[at..at + 4].try_into().expect("4 bytes"));
        let sum = |bytes: Range<usize>| entry_format::checksum(&file[bytes]);
        let mut at = SEGMENT_HEADER_BYTES;
        if file.len() < at || [number(12), number(16), number(20)] != [sum(0..12), 28, sum(24..at)]
        {
            return Err(0);
        }
        while at < file.len() {
            let header = file.get(at..at + HEADER_BYTES).ok_or(at)?;
            let payload = at + HEADER_BYTES..at + HEADER_BYTES + number(at + 48) as usize;
            let end = Some(payload.end).filter(|end| *end <= file.len()).ok_or(at)?;
            let entry = entry_format::decode(header, file.slice(payload)).ok();
            let entry = entry.filter(|entry| entry.op == self.head().next()).ok_or(at)?;
            self.entries.push(Stored { path: path.clone(), bytes: at as u64..end as u64, entry });
            at = end;
        }
        Ok(())
    }

    pub(super) fn head(&self) -> OpNumber {
        OpNumber(self.entries.len() as u64)
    }

    pub(super) fn holdings(self) -> Holdings {
        let batches = self.entries.into_iter().map(|s| (s.entry.base_offset.0, s.entry.payload));
        Holdings { checkpoint: 0, batches: batches.collect() }
    }
}

/// The records in one log.
#[derive(Clone, Default)]
pub(super) struct Holdings {
    /// All below the checkpoint is committed, so there the offset alone names the record.
    checkpoint: u64,
    batches: BTreeMap<u64, Bytes>,
}

impl Holdings {
    /// What a restart would find for certain after a power cut.
    pub(super) fn synced(disk: &MemoryDisk, group: GroupId) -> Self {
        let mut holdings = Self::default();
        let visit = |item: Replay<'_>| match item {
            Replay::Checkpoint { position, .. } => holdings.checkpoint = position.end_offset.0,
            Replay::Entry(entry) => {
                holdings.batches.insert(entry.base_offset.0, entry.payload.clone());
            }
        };
        quietly(|| Log::scan(&synced_dir(disk), group, visit)).0.expect("a copy is readable");
        holdings
    }

    pub(super) fn has(&self, offset: u64, id: RecordId) -> bool {
        let found = || {
            let (base, batch) = self.batches.range(..=offset).next_back()?;
            let mut records = batch::records(batch).ok()?.flatten();
            let (_, record) = records.find(|(delta, _)| base + u64::from(*delta) == offset)?;
            RecordId::of(record.value.as_deref())
        };
        offset < self.checkpoint || found() == Some(id)
    }
}
