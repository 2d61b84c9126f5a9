//! An inspection reports whatever is wrong with a directory, and finds all that is still whole.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use rand::{RngExt, SeedableRng};
use stamplog_storage::entry_format::{HEADER_BYTES, checksum, encode_header};
use stamplog_storage::memory::MemoryDisk;
use stamplog_storage::{
    Cluster, Disk, Effect, Finding, GroupRecord, Identity, Inspector, Journal, JournalState,
    Observer, OpenError, Seek,
};
use stamplog_vsr::{Configuration, Durability, Entry, HardState, NodeId, OpNumber, View};

use crate::support::{
    ALL, GROUP, ROOT, Random, assert_same, checkpoint, data_dir, entries, entries_after, files,
    head_of, make_newer, open, overwrite, synced_log,
};

const SEGMENT_BYTES: u64 = 40 << 10;

#[derive(Default)]
struct Seen {
    findings: Vec<Finding>,
    entries: Vec<Entry>,
    places: Vec<(PathBuf, u64)>,
}

impl Observer for Seen {
    fn on_finding(&mut self, finding: Finding) {
        self.findings.push(finding);
    }

    fn on_entry(&mut self, entry: &Entry, path: &Path, position: u64) {
        self.entries.push(entry.clone());
        self.places.push((path.to_owned(), position));
    }
}

impl Seen {
    fn effects(&self) -> Vec<Effect> {
        self.findings.iter().map(|finding| finding.effect).collect()
    }
}

fn inspect(disk: &MemoryDisk) -> Seen {
    let contents = || -> BTreeMap<_, _> {
        disk.files()
            .into_iter()
            .map(|(path, _)| (path.clone(), disk.contents(&path).unwrap()))
            .collect()
    };
    let (before, mut seen) = (contents(), Seen::default());
    let inspector = Inspector::open(Arc::new(disk.clone()), Path::new(ROOT), &mut seen).unwrap();
    inspector.groups().for_each(|group| drop(inspector.check_log(group, &mut seen)));
    assert!(contents() == before, "the inspection changed something");
    seen
}

fn record(replicas: u32, mark: usize) -> GroupRecord {
    let mark = OpNumber(mark as u64);
    GroupRecord {
        configuration: Configuration::new(0, (0..replicas).map(NodeId).collect()).unwrap(),
        durability: Durability::Persisted,
        segment_bytes: SEGMENT_BYTES,
        state: HardState { view: View(1), mark, commit: mark, ..HardState::default() },
        deleting: false,
        is_at_rest: false,
        redo_epoch: 0,
    }
}

/// A stopped node whose journal has three frames, and whose log is synced, with a checkpoint after
/// `checkpointed` entries.
fn node(log_entries: &[Entry], checkpointed: usize, replicas: u32) -> MemoryDisk {
    let disk = MemoryDisk::new(0);
    let dir = data_dir(&disk);
    let metadata = stamplog_vsr::Configuration::new(0, vec![NodeId(1)]).unwrap();
    let cluster = Some(Cluster { id: 9, members: Vec::new(), metadata });
    dir.store_identity(&Identity { node: NodeId(0), directory: 5, cluster }).unwrap();
    let mut log = open(&dir, 0, SEGMENT_BYTES);
    log.append(log_entries).unwrap();
    log.sync_job().run().unwrap();
    checkpoint(&mut log, &log_entries[..checkpointed]);
    let mut journal = Journal::start(&dir, &JournalState::default(), 1, |_| 0).unwrap().remove(0);
    for mark in [1, log_entries.len()] {
        journal.put(GROUP, record(replicas, mark));
        let outcome = journal.begin_commit().unwrap().run();
        journal.finish_commit(outcome).unwrap();
    }
    dir.record_page_cache().unwrap();
    disk
}

fn sample() -> Vec<Entry> {
    entries(24, 4000)
}

#[test]
fn a_whole_directory_has_no_finding_and_shows_every_entry() {
    let seen = inspect(&node(&sample(), 15, 3));
    assert_eq!(seen.findings, []);
    assert_same(&seen.entries, &sample());
}

#[test]
fn a_flip_of_any_byte_is_reported_in_its_file_and_hides_one_entry_at_most() {
    let (written, random) = (sample(), &mut Random::seed_from_u64(1));
    let disk = node(&written, written.len(), 3);
    let places = inspect(&disk).places;
    for (path, len) in disk.files() {
        let headers = places.iter().filter(|(file, _)| *file == path).step_by(4);
        let headers = headers.flat_map(|(_, at)| *at..at + HEADER_BYTES as u64);
        let others: Vec<_> = (0..20).map(|_| random.random_range(0..len)).collect();
        let is_journal = path.to_string_lossy().contains("journal");
        let start = 0..len.min(if is_journal { 400 } else { 150 });
        for position in start.chain(headers).chain(others).chain([len - 1]) {
            let byte = disk.contents(&path).unwrap()[position as usize];
            overwrite(&disk, &path, position, &[byte ^ 1 << random.random_range(0..8)]);
            let seen = inspect(&disk);
            overwrite(&disk, &path, position, &[byte]);

            let what = format!("byte {position} of {path:?}: {:?}", seen.findings);
            let found = seen.findings.iter().find(|finding| finding.path == path).expect(&what);
            assert!(found.position <= Some(position), "{what}");
            // A journal's last byte that is not 0 can become one, as if its write had been cut.
            let may_be_torn = path.ends_with("page-cache")
                || path.ends_with("head")
                || (is_journal && byte.count_ones() == 1);
            assert!(found.effect.is_damage() || may_be_torn, "{what}");
            assert!(seen.entries.len() >= written.len() - 1, "{what}");
            assert!(seen.entries.iter().all(|entry| written[entry.op.0 as usize - 1] == *entry));
        }
    }
}

#[test]
fn a_cut_or_deleted_file_is_reported() {
    let (written, random) = (sample(), &mut Random::seed_from_u64(2));
    let whole = || node(&written, written.len(), 3);
    let places = inspect(&whole()).places;
    for (path, len) in whole().files() {
        let between_entries = places.iter().filter(|(file, _)| *file == path).map(|(_, at)| *at);
        let others: Vec<_> = (0..10).map(|_| random.random_range(0..len)).collect();
        let lengths = [0, 16, len - 1].into_iter().chain(between_entries).chain(others);
        for keep in lengths.map(Some).chain([None]) {
            let disk = whole();
            let bytes = disk.contents(&path).unwrap();
            match keep {
                Some(keep) => disk.truncate_file(&path, keep).unwrap(),
                None => disk.remove_file(&path).unwrap(),
            }
            let findings = inspect(&disk).findings;
            let what = format!("{path:?} cut to {keep:?}: {findings:?}");
            // A log need not have these.
            if keep.is_none() && (path.ends_with("checkpoint") || path.ends_with("head")) {
                assert_eq!(findings, []);
                continue;
            }
            let name = path.file_name().unwrap().to_str().unwrap();
            let names_it =
                |finding: &&Finding| finding.path == path || finding.cause.contains(name);
            let found = findings.iter().find(names_it).expect(&what);
            let only_zeros = path.to_string_lossy().contains("journal")
                && bytes[keep.unwrap_or(0) as usize..].iter().all(|&byte| byte == 0);
            assert!(
                found.effect.is_damage() || only_zeros || ["page-cache", "head"].contains(&name),
                "{what}"
            );
        }
    }
}

#[test]
fn heavy_damage_panics_nothing_and_shows_no_wrong_entry() {
    let written = sample();
    for seed in 0..300 {
        let random = &mut Random::seed_from_u64(seed);
        let disk = node(&written, random.random_range(0..written.len()), 3);
        for _ in 0..random.random_range(1..12) {
            let all = disk.files();
            let [(path, len), (other, _)] =
                [(); 2].map(|()| &all[random.random_range(0..all.len())]);
            let (at, other) = (random.random_range(0..=*len), disk.contents(other).unwrap());
            let some = random.random_range(0..=other.len());
            match random.random_range(0..6) {
                0 => disk.truncate_file(path, at).unwrap(),
                1 => disk.remove_file(path).unwrap(),
                2 => overwrite(&disk, path, at, &vec![0; some]),
                3 => overwrite(&disk, path, 0, &other),
                4 => overwrite(&disk, path, at, &other[some..]),
                _ => overwrite(&disk, path, at, &[0xff; 70]),
            }
        }
        let seen = inspect(&disk);
        assert!(seen.entries.iter().all(|entry| written[entry.op.0 as usize - 1] == *entry));
        if seen.entries != written {
            assert!(seen.effects().into_iter().any(Effect::is_damage), "seed {seed}");
        }
    }
}

#[test]
fn every_hole_is_listed_with_what_a_start_would_do() {
    let cases = [
        (3, [Effect::RepairsLater, Effect::WaitsForRepair]),
        (1, [Effect::ReadsFail, Effect::ReplicaStops]),
    ];
    for (replicas, effects) in cases {
        let disk = node(&sample(), 15, replicas);
        let places = inspect(&disk).places;
        overwrite(&disk, &places[2].0, places[2].1 + 10, &[0; 9000]);
        disk.flip_byte(&places[21].0, places[21].1 + 100).unwrap();

        let seen = inspect(&disk);
        assert_eq!(seen.effects(), effects);
        assert_eq!(seen.findings[0].position, Some(places[2].1));
        assert!(seen.findings[0].cause.contains("ops 3 to 5 (offsets 6 to 14)"));
        assert!(seen.findings[1].cause.contains("op 22 (offsets 63 to 65)"));
        assert_eq!(seen.entries.len(), 20);
    }
}

#[test]
fn whatever_a_crash_leaves_of_unsynced_writes_is_no_damage() {
    let (synced, mut torn) = (sample(), 0);
    for seed in 0..200 {
        let disk = node(&synced, 15, 3);
        let dir = data_dir(&disk);
        let state = Journal::recover(&dir).unwrap().unwrap();
        let mut journal = Journal::start(&dir, &state, 1, |_| 0).unwrap().remove(0);
        let mut log = open(&dir, synced.len() as u64, SEGMENT_BYTES);
        disk.crash_after(seed % 20);
        let _ = log.append(&entries_after(head_of(&synced), 1, 12, 3000 + seed as usize));
        journal.put(GROUP, record(3, synced.len()));
        drop(journal.begin_commit().unwrap().run());
        drop((log, journal, dir));
        if seed < 20 {
            disk.kill()
        } else {
            disk.power_cut()
        }

        let seen = inspect(&disk);
        assert!(!seen.effects().into_iter().any(Effect::is_damage), "{seed}: {:?}", seen.findings);
        torn += seen.effects().iter().filter(|e| matches!(e, Effect::CutsTornTail { .. })).count();
    }
    assert!(torn > 0);
}

#[test]
fn a_log_that_ends_below_its_mark_is_damaged() {
    let disk = node(&sample(), 15, 3);
    let (path, position) = inspect(&disk).places.pop().unwrap();
    disk.truncate_file(&path, position).unwrap();
    let seen = inspect(&disk);
    assert_eq!(seen.effects(), [Effect::Refills]);
    assert!(seen.findings[0].cause.contains("ends at op 23, but was written through op 24"));
}

#[test]
fn an_entry_inside_a_record_is_not_taken_for_the_next_one() {
    let mut written = entries(3, 500);
    let fake = Entry { payload: Bytes::new(), checksum: 0, ..written[1].clone() };
    let payload = Bytes::copy_from_slice(&encode_header(&fake));
    written[0] = Entry { checksum: checksum(&payload), payload, ..written[0].clone() };
    let disk = node(&written, 0, 3);
    let (path, position) = inspect(&disk).places.remove(0);
    disk.flip_byte(&path, position + 9).unwrap();
    assert_same(&inspect(&disk).entries, &written[1..]);
}

#[test]
fn logs_are_still_read_when_the_identity_and_the_journal_are_gone() {
    let disk = node(&sample(), 15, 3);
    for (path, _) in [files(&disk, ".a"), files(&disk, ".b")].concat() {
        disk.remove_file(&path).unwrap();
    }
    let seen = inspect(&disk);
    assert_eq!(seen.effects(), [Effect::NodeStops; 3]);
    assert_same(&seen.entries, &sample());
}

#[test]
fn strays_are_no_damage_but_a_newer_format_stops_the_node() {
    let disk = node(&sample(), 15, 3);
    for name in ["notes", "identity.a.new", "journal/1/x", "groups/x", "groups/7-2/checkpoint.new"]
    {
        disk.create(&Path::new(ROOT).join(name)).unwrap();
    }
    assert_eq!(inspect(&disk).effects(), [Effect::Ignored; 5]);
    data_dir(&disk).record_page_cache().unwrap();
    for path in [files(&disk, ".log").remove(0).0, Path::new(ROOT).join("page-cache")] {
        make_newer(&disk, &path);
        let newer = inspect(&disk).findings.into_iter().find(|it| it.path == path).unwrap();
        assert!(newer.effect == Effect::NodeStops && newer.cause.contains("later release"));
    }
}

#[test]
fn a_directory_that_a_node_holds_is_refused() {
    let disk = node(&sample(), 15, 3);
    let _held = data_dir(&disk);
    let opened = Inspector::open(Arc::new(disk), Path::new(ROOT), &mut Seen::default());
    assert!(matches!(opened, Err(OpenError::Locked { .. })));
}

#[test]
fn a_scrub_rebuilds_an_index_whichever_of_its_points_is_damaged() {
    let written = entries(40, 16 << 10);
    let (disk, dir, mut log) = synced_log(&written, 1 << 20);
    checkpoint(&mut log, &written);
    drop(log);
    let log = open(&dir, 40, 1 << 20);
    let (index, len) = files(&disk, ".index").remove(0);
    let whole = disk.contents(&index).unwrap();
    for position in (0..len).step_by(48) {
        disk.flip_byte(&index, position).unwrap();
        let mut next = OpNumber(1);
        while let Some(last) = log.read_job(Seek::Op(next), ALL, 256 << 10).scrub().unwrap().last()
        {
            next = last.op.next();
        }
        assert!(disk.contents(&index).unwrap() == whole, "byte {position} is still damaged");
    }
}

#[test]
fn whole_entries_that_are_gone_above_the_mark_are_damage_after_a_kill() {
    let written = entries(4, 36);
    let disk = node(&written[..3], 1, 3);
    let (path, len) = files(&disk, ".log").remove(0);
    open(&data_dir(&disk), 3, SEGMENT_BYTES).append(&written[3..]).unwrap();
    disk.truncate_file(&path, len).unwrap();
    let effects: Vec<_> = inspect(&disk).findings.iter().map(|finding| finding.effect).collect();
    assert_eq!(effects, [Effect::Refills]);
}
