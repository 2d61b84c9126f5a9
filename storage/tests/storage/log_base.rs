//! Moving a log's base: over its own entries, over compacted records, and beyond its head.

use bytes::Bytes;
use stamplog_storage::memory::MemoryDisk;
use stamplog_storage::{Disk, Log, LogView, ReadError, Seek, Snapshot, WriteError};
use stamplog_vsr::{Ending, Entry, EntryKind, Offset, OpNumber};

use crate::support::*;

/// Three entries of 100 bytes fill a segment.
const SEGMENT: u64 = 600;

fn snapshot(prefix: &[Entry]) -> Snapshot {
    let state = format!("state at {}", prefix.len()).into();
    Snapshot { position: head_of(prefix), views: views_of(prefix), state }
}

/// Keeps `kept` as the compacted records.
fn rebase(log: &mut Log, prefix: &[Entry], kept: &[Entry]) -> Result<(), WriteError> {
    log.flush_index();
    let view = log.view();
    let compact = |view: &LogView| {
        let mut writer = view.begin_compacted()?;
        writer.append(kept.to_vec())?;
        writer.finish("notes".into())
    };
    let compacted = if kept.is_empty() { None } else { compact(&view)? };
    assert!(log.rebase(view.stage(&snapshot(prefix), compacted)?)?);
    log.view().sweep()
}

fn after_base(log: &Log) -> Vec<Entry> {
    let ops = log.base().op.0 + 1..=log.head().op.0;
    ops.map(|op| read_one(log, Seek::Op(OpNumber(op))).unwrap().unwrap()).collect()
}

fn payloads_by_offset(log: &Log) -> Vec<Bytes> {
    let (mut next, mut payloads) = (log.first_offset(), Vec::new());
    while let Some(entry) = read_one(log, Seek::Offset(next)).unwrap() {
        next = entry.end_offset;
        payloads.push(entry.payload);
    }
    payloads
}

fn payloads(entries: &[Entry]) -> Vec<Bytes> {
    entries.iter().map(|entry| entry.payload.clone()).collect()
}

#[test]
fn a_crash_at_any_point_leaves_the_old_log_or_the_new_one() {
    let all = entries(14, 100);
    // At a segment's end, inside one, at the head, and beyond it.
    for (base, compacts) in [(6, false), (7, true), (10, false), (14, true)] {
        let prepare = |disk: &MemoryDisk| {
            let mut log = open(&data_dir(disk), 0, SEGMENT);
            log.append(&all[..10]).unwrap();
            log.sync_job().run().unwrap();
            rebase(&mut log, &all[..2], &all[..2]).unwrap();
            log
        };
        let kept = if compacts { &all[..base] } else { &[] };
        let act = |mut log: Log| rebase(&mut log, &all[..base], kept).is_ok();
        at_every_crash_point(prepare, act, |disk, succeeded| {
            let found = scan(&data_dir(disk));
            let (position, state) = found.checkpoint.unwrap();
            let at = position.op.0 as usize;
            assert!(at == base || (at == 2 && !succeeded), "the base is at {at}");
            assert_eq!(state, snapshot(&all[..at]).state);
            assert_eq!((found.scan.ending, &found.scan.views), (Ending::Clean, &views_of(&all)));
            let mut log = found.scan.open(OpNumber(10), SEGMENT).unwrap();
            let (first, head) = (if at == base && !compacts { base } else { 0 }, at.max(10));
            assert_eq!(payloads_by_offset(&log), payloads(&all[first..head]));
            assert_eq!(files(disk, ".new"), []);
            let segments = (at..head).map(|op| op / 3).collect::<std::collections::BTreeSet<_>>();
            assert_eq!(files(disk, ".log").len(), segments.len() + usize::from(first == 0));

            let more = entries_after(log.head(), 2, 4, 100);
            log.append(&more).unwrap();
            log.sync_job().run().unwrap();
            drop(log);
            disk.power_cut();
            assert_same(&scan(&data_dir(disk)).entries, &[&all[at..head], &more].concat());
        });
    }
}

#[test]
fn a_base_compacted_records_or_a_head_of_a_newer_format_are_refused() {
    let all = entries(8, 100);
    for name in ["base.a", "base.b", "compacted-1.log", "head"] {
        let (disk, dir, mut log) = synced_log(&all, SEGMENT);
        rebase(&mut log, &all[..4], &all[..4]).unwrap();
        make_newer(&disk, &files(&disk, name)[0].0);
        let why = format!("{name}: it has format version 2");
        match name {
            // A start does not read them.
            "compacted-1.log" => assert_fails_with(read_one(&log, Seek::Offset(Offset(0))), &why),
            _ => {
                let scan = Log::scan(&dir, GROUP, |_| {});
                assert_fails_with(scan.and_then(|scan| scan.open(OpNumber(8), SEGMENT)), &why);
            }
        }
    }
}

#[test]
fn either_copy_of_the_base_is_enough_and_a_start_rewrites_the_other() {
    let all = entries(8, 100);
    let (disk, dir, mut log) = synced_log(&all, SEGMENT);
    rebase(&mut log, &all[..4], &[]).unwrap();
    drop(log);
    for copy in ["base.a", "base.b"] {
        overwrite(&disk, &files(&disk, copy)[0].0, 30, b"rot");
        assert_same(&after_base(&open(&dir, 8, SEGMENT)), &all[4..]);
    }

    for copy in ["base.a", "base.b"] {
        disk.remove(&files(&disk, copy)[0].0).unwrap();
    }
    let scan = scan(&dir).scan;
    assert!(scan.stopped_at_hole(OpNumber(8), false) && scan.head.op == OpNumber(0));
}

#[test]
fn a_read_that_a_new_base_overtakes_reports_no_damage() {
    let all = entries(8, 100);
    let (_disk, _dir, mut log) = synced_log(&all, SEGMENT);
    let early = log.read_job(Seek::Op(OpNumber(1)), ALL, 0);
    rebase(&mut log, &all[..4], &[]).unwrap();
    assert!(matches!(early.run(), Err(ReadError::Trimmed)));
    assert!(matches!(read_one(&log, Seek::Op(OpNumber(4))), Err(ReadError::Trimmed)));
    assert_eq!(read_one(&log, Seek::Time(0, Offset(0))).unwrap().as_ref(), Some(&all[4]));
}

#[test]
fn damage_below_the_base_is_never_met_and_damage_to_its_records_is_a_hole_at_it() {
    let all = entries(40, 2000);
    let (disk, dir, mut log) = synced_log(&all, 1 << 20);
    rebase(&mut log, &all[..20], &all[..20]).unwrap();
    drop(log);
    let [(segment, _), (compacted, _)] = &files(&disk, ".log")[..] else { panic!() };
    overwrite(&disk, segment, 60, &[0; 20_000]);
    disk.remove(&segment.with_extension("index")).unwrap();
    let log = open(&dir, 40, 1 << 20);
    assert_eq!(payloads_by_offset(&log), payloads(&all));

    overwrite(&disk, compacted, 500, b"rot");
    let by_offset = read_one(&log, Seek::Offset(Offset(0))).map(drop);
    let whole = log.view().open_base().unwrap().1.unwrap().read(1 << 20).map(drop);
    for error in [by_offset, whole] {
        assert!(matches!(error, Err(ReadError::Damaged { hole, .. }) if hole.op() == OpNumber(20)));
    }
}

#[test]
fn a_base_is_refused_if_a_cut_has_moved_the_entry_after_it() {
    let all = entries(4, 100);
    let (_disk, _dir, mut log) = synced_log(&all, SEGMENT + 50);
    let staged = log.view().stage(&snapshot(&all[..3]), None).unwrap();
    log.cut(OpNumber(3)).unwrap();
    log.sync_job().run().unwrap();
    // This one fits in the first segment, which the base would have had deleted.
    log.append(&entries_after(log.head(), 2, 1, 1)).unwrap();
    assert!(!log.rebase(staged).unwrap());
}

#[test]
fn a_lender_reads_its_compacted_records_to_their_end_after_they_are_replaced() {
    let all = entries(8, 100);
    let (_disk, _dir, mut log) = synced_log(&all, SEGMENT);
    rebase(&mut log, &all[..4], &all[..4]).unwrap();
    let (found, reader) = log.view().open_base().unwrap();
    rebase(&mut log, &all[..6], &[]).unwrap();
    assert_eq!(found, snapshot(&all[..4]));
    assert_eq!(payloads(&reader.unwrap().read(1 << 20).unwrap()), payloads(&all[..4]));
}

#[test]
fn a_seal_begins_a_segment_and_only_records_give_a_segment_its_age() {
    let mut all = entries(4, 10);
    (all[0].append_time_ms, all[1].append_time_ms) = (5, 6);
    (all[2].kind, all[3].kind) = (EntryKind::Control, EntryKind::Seal);
    let (_disk, _dir, log) = synced_log(&all, SEGMENT);
    let outline = log.view().outline().into_iter().map(|span| (span.end.op.0, span.appended_ms));
    assert_eq!(outline.collect::<Vec<_>>(), [(3, Some((5, 6))), (4, None)]);
}

#[test]
fn a_cut_to_a_base_that_is_not_durable_yet_loses_nothing_below_it() {
    let all = entries(6, 100);
    let prepare = |disk: &MemoryDisk| {
        let mut log = open(&data_dir(disk), 0, SEGMENT);
        log.append(&all).unwrap();
        log.sync_job().run().unwrap();
        assert!(log.rebase(log.view().stage(&snapshot(&all[..4]), None).unwrap()).unwrap());
        log
    };
    let cut = |mut log: Log| log.cut(OpNumber(4)).and_then(|()| log.sync_job().run()).is_ok();
    at_every_crash_point(prepare, cut, |disk, succeeded| {
        let head = scan(&data_dir(disk)).scan.head.op.0;
        assert!(head == 4 || (head > 4 && !succeeded), "the log ends at op {head}");
    });
}

#[test]
fn a_sync_covers_a_cut_though_a_base_has_since_reached_the_head() {
    let all = entries(6, 100);
    let (disk, _dir, mut log) = synced_log(&all, SEGMENT);
    log.cut(OpNumber(4)).unwrap();
    assert!(log.rebase(log.view().stage(&snapshot(&all[..4]), None).unwrap()).unwrap());
    log.sync_job().run().unwrap();
    assert_eq!(scan(&data_dir(&disk.synced_view())).scan.head, head_of(&all[..4]));
}

#[test]
fn a_base_is_refused_if_the_entries_that_gave_it_its_place_have_been_replaced() {
    let stale = entries(5, 100);
    let (_disk, _dir, mut log) = synced_log(&stale, 1 << 20);
    let all = [&stale[..2], &entries_after(head_of(&stale[..2]), 2, 3, 50)].concat();
    let staged = log.view().stage(&snapshot(&all[..4]), None).unwrap();
    log.cut(OpNumber(2)).unwrap();
    log.sync_job().run().unwrap();
    log.append(&all[2..]).unwrap();
    log.sync_job().run().unwrap();
    assert!(!log.rebase(staged).unwrap());
}

#[test]
fn a_base_at_the_head_passes_any_hole() {
    let all = entries(5, 100);
    let (disk, _dir, mut log) = synced_log(&all, 1 << 20);
    overwrite(&disk, &files(&disk, ".log")[0].0, 60, &[0; 300]);
    rebase(&mut log, &all, &[]).unwrap();
    assert_eq!((log.base(), files(&disk, ".log")), (head_of(&all), vec![]));
}
