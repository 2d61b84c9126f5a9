//! Scanning and opening a log after kills, power cuts and failed syncs.

use std::cell::Cell;
use std::path::PathBuf;

use stamplog_storage::Log;
use stamplog_storage::entry_format::encode_header;
use stamplog_storage::memory::MemoryDisk;
use stamplog_vsr::{Ending, OpNumber, Position};

use crate::support::*;

const FILE_HEADER: u64 = 52;
/// The stored size of the entries that most of these tests use, and of a segment with three.
const ENTRY: u64 = 64 + 36;
const SEGMENT: u64 = FILE_HEADER + 3 * ENTRY;

type Files = [(PathBuf, u64)];

fn durable(disk: &MemoryDisk) -> Found {
    scan(&data_dir(&disk.synced_view()))
}

#[test]
fn an_unused_log_has_no_files() {
    let (disk, dir, log) = synced_log(&[], SEGMENT);
    assert_eq!((log.head(), scan(&dir).scan.ending), (Position::default(), Ending::Clean));
    assert!(read_all(&log).is_empty());
    assert!(disk.files().is_empty());
}

#[test]
fn a_restart_reads_only_the_tail_and_syncs_nothing() {
    let all = entries(3000, 2000);
    let (disk, _, mut log) = synced_log(&all, 2 << 20);
    checkpoint(&mut log, &all[..2990]);
    disk.power_cut();

    let (read, syncs) = (disk.bytes_read(), disk.syncs());
    let found = scan(&data_dir(&disk));
    assert_eq!(found.checkpoint, Some((all[2989].position(), b"state".to_vec())));
    assert_same(&found.entries, &all[2990..]);
    let log = found.scan.open(OpNumber(3000), 2 << 20).unwrap();
    assert!(disk.bytes_read() - read < 50_000, "read {} bytes", disk.bytes_read() - read);
    assert_eq!(disk.syncs(), syncs);
    assert_same(&read_all(&log), &all);
}

#[test]
fn any_prefix_of_the_last_file_is_clean_or_short() {
    let all = entries(6, 36);
    for len in 0..SEGMENT {
        let (disk, dir, _) = synced_log(&all, SEGMENT);
        disk.truncate_file(&files(&disk, ".log")[1].0, len).unwrap();
        let whole = len.saturating_sub(FILE_HEADER) / ENTRY;
        let clean = whole > 0 && len == FILE_HEADER + whole * ENTRY;
        let kept = 3 + whole as usize;

        let found = scan(&dir);
        assert_eq!(found.scan.ending, if clean { Ending::Clean } else { Ending::Short }, "{len}");
        assert_eq!(found.scan.damage.is_none(), clean);
        assert_same(&found.entries, &all[..kept]);
        let mut log = found.scan.open(OpNumber(3), SEGMENT).unwrap();
        assert_eq!(durable(&disk).scan.ending, Ending::Clean);
        log.append(&all[kept..]).unwrap();
        assert_same(&scan(&dir).entries, &all);
    }
}

#[test]
fn anything_else_is_broken() {
    let all = entries(6, 36);
    let expect_broken = |kept: usize, damage: &dyn Fn(&MemoryDisk, &Files)| {
        let (disk, dir, _) = synced_log(&all, SEGMENT);
        damage(&disk, &files(&disk, ".log"));
        let found = scan(&dir);
        assert_eq!(found.scan.ending, Ending::Broken);
        assert_same(&found.entries, &all[..kept]);
    };
    expect_broken(2, &|disk, logs| disk.truncate_file(&logs[0].0, SEGMENT - 1).unwrap());
    expect_broken(2, &|disk, logs| disk.truncate_file(&logs[0].0, SEGMENT - ENTRY).unwrap());
    expect_broken(0, &|disk, logs| disk.remove_file(&logs[0].0).unwrap());
    expect_broken(6, &|disk, logs| overwrite(disk, &logs[1].0, SEGMENT, &[0; 20]));
    // Intact headers: one of the wrong op, one of a view that has passed.
    let lower_view = entry_after(head_of(&all), 0, 0);
    for header in [encode_header(&all[1]), encode_header(&lower_view)] {
        expect_broken(6, &|disk, logs| overwrite(disk, &logs[1].0, SEGMENT, &header));
    }
}

#[test]
fn entries_above_the_mark_are_saved_even_after_a_failed_sync() {
    let all = entries(30, 100_000);
    for (mark, segment_bytes) in [(0, u64::MAX), (2, u64::MAX), (2, 1 << 20)] {
        let (disk, _, mut log) = synced_log(&all[..mark], segment_bytes);
        log.append(&all[mark..]).unwrap();
        disk.fail_next_sync();
        assert!(log.sync_job().run().unwrap_err().is_fatal());
        disk.kill();

        open(&data_dir(&disk), mark as u64, segment_bytes);
        assert_same(&durable(&disk).entries, &all);
    }
}

#[test]
fn a_cut_that_a_kill_left_unsynced_is_synced_on_opening() {
    let all = entries(8, 36);
    let (disk, _, mut log) = synced_log(&all, SEGMENT);
    log.cut(OpNumber(2)).unwrap();
    disk.kill();

    open(&data_dir(&disk), 2, SEGMENT);
    assert_same(&durable(&disk).entries, &all[..2]);
    let syncs = disk.syncs();
    open(&data_dir(&disk), 2, SEGMENT);
    assert_eq!(disk.syncs(), syncs);
}

#[test]
fn an_interrupted_open_keeps_what_was_synced_and_can_be_repeated() {
    let all = entries(14, 9_000);
    let segment_bytes = 30_000;
    at_every_crash_point(
        |disk| {
            let mut log = open(&data_dir(disk), 0, segment_bytes);
            log.append(&all[..5]).unwrap();
            log.sync_job().run().unwrap();
            checkpoint(&mut log, &all[..1]);
            log.append(&all[5..]).unwrap();
            disk.kill();
            disk.flip_byte(&files(disk, "checkpoint")[0].0, 30).unwrap();
            disk.flip_byte(&files(disk, ".log")[2].0, 20_000).unwrap();
            scan(&data_dir(disk)).scan
        },
        // The mark lags: entries 3 to 5 are synced, and rewriting them must not put them at risk.
        |scan| scan.open(OpNumber(2), segment_bytes).is_ok(),
        |disk, opened| {
            let found = scan(&data_dir(disk));
            let kept = found.entries.len();
            assert!((if opened { 8 } else { 5 }..=8).contains(&kept), "{kept} entries");
            assert!(!opened || found.scan.ending == Ending::Clean);
            let log = found.scan.open(OpNumber(2), segment_bytes).unwrap();
            assert_same(&read_all(&log), &all[..kept]);
            assert_same(&durable(disk).entries, &all[..kept]);
            assert_eq!(durable(disk).scan.ending, Ending::Clean);
            assert!(files(disk, "checkpoint").is_empty());
        },
    );
}

#[test]
fn an_interrupted_append_cut_or_checkpoint_leaves_a_prefix() {
    let all = entries(11, 36);
    let promised = Cell::new(0);
    at_every_crash_point(
        |disk| {
            promised.set(0);
            open(&data_dir(disk), 0, SEGMENT)
        },
        |mut log| {
            let mut run = || {
                log.append(&all)?;
                log.sync_job().run()?;
                promised.set(5);
                for prefix in [&all[..2], &all[..4]] {
                    log.checkpoint_job(head_of(prefix), views_of(prefix), Vec::new()).run()?;
                }
                log.cut(OpNumber(5))?;
                log.sync_job().run()
            };
            run().is_ok()
        },
        |disk, finished| {
            let found = scan(&data_dir(disk));
            let kept = found.scan.head.op.0 as usize;
            assert!(kept >= promised.get());
            assert!(!finished || (kept, found.entries.len()) == (5, 1));
            assert_same(&read_all(&found.scan.open(OpNumber(0), SEGMENT).unwrap()), &all[..kept]);
        },
    );
}

#[test]
fn a_log_opens_on_a_full_disk() {
    let all = entries(20, 9_000);
    let (disk, _, mut log) = synced_log(&all[..5], u64::MAX);
    log.append(&all[5..]).unwrap();
    disk.kill();
    disk.set_capacity(0);
    assert_same(&read_all(&open(&data_dir(&disk), 5, u64::MAX)), &all);
}

#[test]
fn removal_can_be_interrupted_and_repeated() {
    let all = entries(7, 9_000);
    at_every_crash_point(
        |disk| {
            let dir = data_dir(disk);
            Log::remove(&dir, GROUP).expect("there is nothing to remove yet");
            let mut log = open(&dir, 0, 30_000);
            log.append(&all).unwrap();
            log.sync_job().run().unwrap();
            checkpoint(&mut log, &all);
            dir
        },
        |dir| Log::remove(&dir, GROUP).is_ok(),
        |disk, removed| {
            assert!(!removed || disk.files().is_empty());
            Log::remove(&data_dir(disk), GROUP).unwrap();
            assert_eq!(disk.synced_view().files(), []);
        },
    );
}

#[test]
fn a_log_that_loses_its_end_after_the_scan_is_not_opened_shorter() {
    let written = entries(5, 10);
    let (disk, dir, log) = synced_log(&written, 1 << 20);
    drop(log);
    let (path, len) = files(&disk, ".log").remove(0);
    let found = scan(&dir);

    disk.truncate_file(&path, len - (len - FILE_HEADER) / 5).unwrap();
    assert_fails_with(found.scan.open(OpNumber(5), 1 << 20), "has lost its end");
}

#[test]
fn entries_that_vanish_after_a_kill_are_missed_though_the_mark_is_behind() {
    let (all, mark) = (entries(5, 36), OpNumber(1));
    let (disk, dir, mut log) = synced_log(&all, u64::MAX);
    log.cut(OpNumber(4)).unwrap();
    drop(log);
    assert_eq!(scan(&dir).scan.judged_ending(true), Ending::Clean);

    // Nor does a start in between forget them.
    drop(open(&dir, mark.0, u64::MAX));
    let (path, len) = files(&disk, ".log").remove(0);
    for short_by in [1, 100, 250] {
        disk.truncate_file(&path, len - short_by).unwrap();
        let found = scan(&dir).scan;
        assert_eq!(found.judged_ending(true), Ending::Broken);
        assert_eq!(found.judged_ending(false), found.ending);
    }
}

#[test]
fn a_log_that_stalls_after_a_power_cut_forgets_how_far_it_was_written() {
    let (disk, dir, _) = synced_log(&entries(3, 36), u64::MAX);
    disk.flip_byte(&files(&disk, ".log")[0].0, FILE_HEADER).unwrap();
    for (survived, owed) in [(true, 3), (false, 1)] {
        scan(&dir).scan.into_broken(survived).unwrap();
        assert_eq!(scan(&dir).scan.owed(OpNumber(1), true), OpNumber(owed));
    }
}
