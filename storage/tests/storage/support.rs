//! Builders and checks that the tests share.

use std::io::IoSlice;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use stamplog_storage::entry_format::checksum;
use stamplog_storage::memory::MemoryDisk;
use stamplog_storage::{DataDir, Disk, GroupId, Log, ReadError, Replay, Scan, Seek};
use stamplog_vsr::{Entry, EntryKind, OpNumber, Position, View, ViewTable};

pub(crate) use rand::rngs::Xoshiro256PlusPlus as Random;

pub(crate) const ROOT: &str = "/var/data";
pub(crate) const GROUP: GroupId = GroupId { topic: 7, partition: 2 };
pub(crate) const ALL: OpNumber = OpNumber(u64::MAX);

pub(crate) fn data_dir(disk: &MemoryDisk) -> DataDir {
    DataDir::open(Arc::new(disk.clone()), Path::new(ROOT)).unwrap()
}

/// An entry of three records, whose payload differs from that of any other op or view.
pub(crate) fn entry_after(head: Position, view: u64, payload_bytes: usize) -> Entry {
    let op = head.op.next();
    let pattern = [op.0.to_le_bytes(), view.to_be_bytes()].concat();
    let payload = Bytes::from(pattern.repeat(payload_bytes.div_ceil(16))).slice(..payload_bytes);
    Entry {
        op,
        view: View(view),
        kind: EntryKind::Data,
        base_offset: head.end_offset,
        end_offset: stamplog_vsr::Offset(head.end_offset.0 + 3),
        append_time_ms: 1_700_000_000_000,
        max_timestamp_ms: op.0 as i64 * 10,
        checksum: checksum(&payload),
        payload,
    }
}

pub(crate) fn entries_after(
    mut head: Position,
    view: u64,
    count: usize,
    bytes: usize,
) -> Vec<Entry> {
    let next = |_| {
        let entry = entry_after(head, view, bytes);
        head = entry.position();
        entry
    };
    (0..count).map(next).collect()
}

pub(crate) fn entries(count: usize, payload_bytes: usize) -> Vec<Entry> {
    entries_after(Position::default(), 1, count, payload_bytes)
}

pub(crate) fn head_of(entries: &[Entry]) -> Position {
    entries.last().map(Entry::position).unwrap_or_default()
}

pub(crate) fn views_of(entries: &[Entry]) -> ViewTable {
    let mut views = ViewTable::default();
    entries.iter().for_each(|entry| views.push(entry.op, entry.view));
    views
}

/// Compares without printing payloads.
#[track_caller]
pub(crate) fn assert_same(found: &[Entry], expected: &[Entry]) {
    let names = |list: &[Entry]| list.iter().map(|e| (e.op.0, e.view.0)).collect::<Vec<_>>();
    assert!(found == expected, "found {:?}, expected {:?}", names(found), names(expected));
}

/// All that a scan showed.
pub(crate) struct Found {
    pub(crate) scan: Scan,
    pub(crate) checkpoint: Option<(Position, Vec<u8>)>,
    pub(crate) entries: Vec<Entry>,
}

pub(crate) fn scan(dir: &DataDir) -> Found {
    let (mut checkpoint, mut entries) = (None, Vec::new());
    let scan = Log::scan(dir, GROUP, |replay| match replay {
        Replay::Checkpoint { position, state } => checkpoint = Some((position, state.to_vec())),
        Replay::Entry(entry) => entries.push(entry.clone()),
    });
    Found { scan: scan.unwrap(), checkpoint, entries }
}

pub(crate) fn open(dir: &DataDir, mark: u64, segment_bytes: u64) -> Log {
    scan(dir).scan.open(OpNumber(mark), segment_bytes).unwrap()
}

/// A new disk with a synced log of `entries`.
pub(crate) fn synced_log(entries: &[Entry], segment_bytes: u64) -> (MemoryDisk, DataDir, Log) {
    let disk = MemoryDisk::new(0);
    let dir = data_dir(&disk);
    let mut log = open(&dir, 0, segment_bytes);
    log.append(entries).unwrap();
    log.sync_job().run().unwrap();
    (disk, dir, log)
}

/// Saves a checkpoint at the end of `prefix`.
pub(crate) fn checkpoint(log: &mut Log, prefix: &[Entry]) {
    log.checkpoint_job(head_of(prefix), views_of(prefix), b"state".to_vec()).run().unwrap();
}

pub(crate) fn read_one(log: &Log, from: Seek) -> Result<Option<Entry>, ReadError> {
    Ok(log.read_job(from, ALL, 0).run()?.pop())
}

pub(crate) fn read_all(log: &Log) -> Vec<Entry> {
    let mut all = Vec::new();
    loop {
        let from = Seek::Op(head_of(&all).op.next());
        match log.read_job(from, ALL, usize::MAX).run().unwrap() {
            more if more.is_empty() => return all,
            more => all.extend(more),
        }
    }
}

/// The paths and lengths of the files whose names end in `suffix`.
pub(crate) fn files(disk: &MemoryDisk, suffix: &str) -> Vec<(PathBuf, u64)> {
    let mut files = disk.files();
    files.retain(|(path, _)| path.to_string_lossy().ends_with(suffix));
    files
}

pub(crate) fn overwrite(disk: &MemoryDisk, path: &Path, position: u64, bytes: &[u8]) {
    let file = disk.open(path).unwrap();
    file.write_at(position, &[IoSlice::new(bytes)]).unwrap();
    file.sync().unwrap();
}

/// Gives a file the intact preamble of a later release.
pub(crate) fn make_newer(disk: &MemoryDisk, path: &Path) {
    let mut preamble = disk.contents(path).unwrap()[..8].to_vec();
    preamble.extend(2_u32.to_le_bytes());
    preamble.extend(checksum(&preamble).to_le_bytes());
    overwrite(disk, path, 0, &preamble);
}

#[track_caller]
pub(crate) fn assert_fails_with<T>(result: Result<T, impl ToString>, words: &str) {
    let message = result.err().expect("the call should fail").to_string();
    assert!(message.contains(words), "{message:?} does not say {words:?}");
}

/// Interrupts `act` at each of its operations in turn, by a kill and by several power cuts, and
/// shows `check` the disk and whether `act` had reported success.
pub(crate) fn at_every_crash_point<T>(
    prepare: impl Fn(&MemoryDisk) -> T,
    act: impl Fn(T) -> bool,
    check: impl Fn(&MemoryDisk, bool),
) {
    for operations in 0.. {
        let mut crashed = false;
        for seed in 0..8 {
            let disk = MemoryDisk::new(operations * 8 + seed);
            let prepared = prepare(&disk);
            disk.crash_after(operations);
            let succeeded = act(prepared);
            crashed = disk.has_crashed();
            assert!(succeeded || crashed, "failed without a fault");
            if seed == 0 {
                disk.kill();
            } else {
                disk.power_cut();
            }
            println!("crash after {operations} operations, seed {seed}");
            check(&disk, succeeded);
        }
        if !crashed {
            assert!(operations > 0, "nothing was interrupted");
            return;
        }
    }
}
