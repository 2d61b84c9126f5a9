//! Looks at what a disk really holds, whatever its node says. Nothing here changes a disk.

mod base;
mod redo;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use stamplog_proto::batch;
use stamplog_storage::entry_format::{self, HEADER_BYTES};
use stamplog_storage::memory::MemoryDisk;
use stamplog_storage::{DataDir, GroupId, Journal, JournalState, Log, Replay, replay_redo};
use stamplog_vsr::{Entry, OpNumber, View};

pub(super) use self::base::StoredBase;
pub(super) use self::redo::Redone;
use super::plan::DATA_DIR;
use super::timeline::quietly;
use super::workload::content;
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

pub(super) fn is_redo(path: &Path) -> bool {
    path.extension().is_some_and(|end| end == "redo")
}

fn open(copy: MemoryDisk) -> DataDir {
    DataDir::open(Arc::new(copy), Path::new(DATA_DIR)).expect("a copy is free")
}

/// A copy of what a power cut would leave at the least, once a start has replayed its redo logs.
pub(super) fn durable(disk: &MemoryDisk) -> MemoryDisk {
    let copy = disk.synced_view();
    if copy.files().iter().any(|(path, _)| is_redo(path)) {
        let dir = open(copy.clone());
        quietly(|| {
            if let Ok(Some(mut state)) = Journal::recover(&dir) {
                replay_redo(&dir, &mut state).expect("a copy is readable");
            }
        });
    }
    copy
}

/// The synced journal, unless there is none or it cannot be read.
pub(super) fn journal(disk: &MemoryDisk) -> Option<JournalState> {
    quietly(|| Journal::recover(&open(disk.synced_view()))).0.ok().flatten()
}

/// What a start would complain of in the identity, the journal and the checkpoints.
pub(super) fn complaints(disk: &MemoryDisk) -> Vec<String> {
    let copy = durable(disk);
    let (read, mut warnings) = quietly(|| {
        let dir = open(copy);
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

impl Stored {
    /// Its records, by offset.
    pub(super) fn records(&self) -> impl Iterator<Item = (u64, batch::Record)> {
        let records =
            batch::records(&self.entry.payload).into_iter().flatten().map_while(Result::ok);
        records.map(|(delta, record)| (self.entry.base_offset.0 + u64::from(delta), record))
    }
}

pub(super) fn log_dir(group: GroupId) -> PathBuf {
    format!("{DATA_DIR}/groups/{group}").into()
}

/// The body of the checksummed envelope that `file` begins with.
fn envelope(file: &[u8]) -> Option<&[u8]> {
    let number = |at: usize| Some(u32::from_le_bytes(*file.get(at..)?.first_chunk()?));
    let body = file.get(24..24 + number(16)? as usize)?;
    let sums = [&file[..12], body].map(entry_format::checksum);
    (sums == [number(12)?, number(20)?]).then_some(body)
}

/// Adds a file's entries from byte `at` on, which follow `op`. Fails with its first flaw.
fn read_entries(
    disk: &MemoryDisk,
    path: &Path,
    mut at: usize,
    mut op: OpNumber,
    entries: &mut Vec<Stored>,
) -> Result<(), String> {
    let flaw = |at: usize| format!("{} is damaged at byte {at}", path.display());
    let (file, path) = (Bytes::from(disk.contents(path).unwrap_or_default()), Arc::from(path));
    if envelope(&file).is_none_or(|body| body.len() != 28) || file.len() < at {
        return Err(flaw(0));
    }
    while at < file.len() {
        let read = || {
            let header = file.get(at..at + HEADER_BYTES)?;
            let len = u32::from_le_bytes(*header[48..].first_chunk()?) as usize;
            let end = Some(at + HEADER_BYTES + len).filter(|end| *end <= file.len())?;
            let entry = entry_format::decode(header, file.slice(at + HEADER_BYTES..end)).ok()?;
            (entry.op == op.next()).then_some((entry, end))
        };
        let (entry, end) = read().ok_or_else(|| flaw(at))?;
        entries.push(Stored { path: Arc::clone(&path), bytes: at as u64..end as u64, entry });
        (at, op) = (end, op.next());
    }
    Ok(())
}

/// A log from its base up to its first flaw. It is read by `docs/formats.md`, without the recovery
/// code, so it shares none of that code's mistakes.
#[derive(Default)]
pub(super) struct StoredLog {
    pub(super) base: StoredBase,
    pub(super) entries: Vec<Stored>,
    /// One in the base, or else in the entries.
    pub(super) flaw: Option<String>,
    /// The segments that the base replaces.
    pub(super) spent: Vec<PathBuf>,
}

impl StoredLog {
    /// As a process would read it. Give a [`durable`] copy for the synced part.
    pub(super) fn of(disk: &MemoryDisk, group: GroupId) -> Self {
        let dir = log_dir(group);
        let (base, flaw) = StoredBase::of(disk, &dir);
        let first_op = |path: &Path| {
            let name = path.strip_prefix(&dir).ok()?.to_str()?.strip_suffix(".log")?;
            name.split_once('-')?.0.parse().ok().map(OpNumber)
        };
        let files = disk.files().into_iter();
        let segments: BTreeMap<_, _> =
            files.filter_map(|(path, _)| Some((first_op(&path)?, path))).collect();
        let begins_segment = segments.contains_key(&base.op.next());
        let mut log = Self { base, flaw, ..Self::default() };
        for (first_op, path) in segments {
            let at = if first_op > log.base.op {
                SEGMENT_HEADER_BYTES
            } else if first_op == log.base.segment && !begins_segment {
                log.base.next_byte
            } else {
                log.spent.push(path);
                continue;
            };
            if let Err(flaw) = read_entries(disk, &path, at, log.head(), &mut log.entries) {
                log.flaw.get_or_insert(flaw);
                break;
            }
        }
        log
    }

    pub(super) fn head(&self) -> OpNumber {
        OpNumber(self.base.op.0 + self.entries.len() as u64)
    }

    pub(super) fn holdings(self) -> Holdings {
        let batches = self.entries.into_iter().map(|s| (s.entry.base_offset.0, s.entry));
        let StoredBase { end_offset, start, gaps, .. } = self.base;
        Holdings {
            checkpoint: end_offset,
            start: start.min(end_offset),
            gaps,
            batches: batches.collect(),
        }
    }
}

/// The records in one log.
#[derive(Clone, Default)]
pub(super) struct Holdings {
    /// All below the checkpoint or the base is committed, so there the offset alone names the record.
    checkpoint: u64,
    /// Below this, a base no longer shows which offsets were lost.
    pub(super) start: u64,
    gaps: Vec<Range<u64>>,
    batches: BTreeMap<u64, Entry>,
}

impl Holdings {
    /// What a restart would find for certain after a power cut.
    pub(super) fn synced(disk: &MemoryDisk, group: GroupId) -> Self {
        let mut holdings = Self::default();
        let visit = |item: Replay<'_>| match item {
            Replay::Checkpoint { position, .. } => holdings.checkpoint = position.end_offset.0,
            Replay::Entry(entry) => {
                holdings.batches.insert(entry.base_offset.0, entry.clone());
            }
        };
        let copy = durable(disk);
        quietly(|| Log::scan(&open(copy), group, visit)).0.expect("a copy is readable");
        holdings
    }

    /// What the synced part of the redo logs holds, whatever the journal says of it.
    pub(super) fn redone(disk: &MemoryDisk, group: GroupId) -> Self {
        let own = Redone::all(&disk.synced_view()).into_iter().filter(|it| it.group == group);
        let batches = own.map(|it| (it.entry.base_offset.0, it.entry)).collect();
        Self { batches, ..Self::default() }
    }

    pub(super) fn has(&self, offset: u64, id: RecordId) -> bool {
        let is_lost = self.gaps.iter().any(|gap| gap.contains(&offset));
        (offset < self.checkpoint && !is_lost) || self.view_of(offset, id).is_some()
    }

    /// The view of the entry that has this record at this offset.
    pub(super) fn view_of(&self, offset: u64, id: RecordId) -> Option<View> {
        let (base, entry) = self.batches.range(..=offset).next_back()?;
        let mut records = batch::records(&entry.payload).ok()?.flatten();
        let (_, record) = records.find(|(delta, _)| base + u64::from(*delta) == offset)?;
        let found = RecordId::of(content::identity(&record.value, &record.headers));
        (found == Some(id)).then_some(entry.view)
    }
}
