//! Damage to a log's files is noticed, and never served.

use stamplog_storage::{GroupId, Log, OpenError, ReadError, Seek};
use stamplog_vsr::{Ending, Entry, Offset, OpNumber};

use crate::support::*;

const FILE_HEADER: u64 = 52;
const ENTRY: u64 = 64 + 36;
const SEGMENT: u64 = FILE_HEADER + 3 * ENTRY;

fn seeks(entry: &Entry) -> [Seek; 3] {
    let offset = Offset(entry.base_offset.0 + 1);
    [Seek::Op(entry.op), Seek::Offset(offset), Seek::Time(entry.max_timestamp_ms, Offset(0))]
}

fn assert_finds(log: &Log, entries: &[Entry]) {
    for entry in entries {
        for seek in seeks(entry) {
            assert_same(read_one(log, seek).unwrap().as_slice(), std::slice::from_ref(entry));
        }
    }
}

#[test]
fn a_scan_stops_at_any_flipped_byte_and_calls_it_broken() {
    let all = entries(9, 36);
    let (disk, dir, _) = synced_log(&all, SEGMENT);
    for (segment, (path, len)) in files(&disk, ".log").into_iter().enumerate() {
        for at in 0..len {
            disk.flip_byte(&path, at).unwrap();
            let found = scan(&dir);
            let whole = at.saturating_sub(FILE_HEADER) / ENTRY;
            assert_eq!(found.scan.ending, Ending::Broken, "byte {at}");
            assert_same(&found.entries, &all[..segment * 3 + whole as usize]);
            let start = if at < FILE_HEADER { 0 } else { FILE_HEADER + whole * ENTRY };
            let place = format!("{} at byte {start}:", path.display());
            assert!(found.scan.damage.unwrap().starts_with(&place));
            disk.flip_byte(&path, at).unwrap();
        }
    }
}

#[test]
fn a_read_gives_the_entries_before_a_flipped_byte_and_then_an_error() {
    let all = entries(6, 36);
    let (disk, _, log) = synced_log(&all, SEGMENT);
    let (path, len) = files(&disk, ".log").remove(0);
    for at in 0..len {
        disk.flip_byte(&path, at).unwrap();
        let good = (at.saturating_sub(FILE_HEADER) / ENTRY) as usize;
        if good > 0 {
            assert_same(
                &log.read_job(Seek::Op(OpNumber(1)), ALL, 9999).run().unwrap(),
                &all[..good],
            );
        }
        let start = if at < FILE_HEADER { 0 } else { FILE_HEADER + good as u64 * ENTRY };
        for seek in seeks(&all[good]) {
            let place = format!("{} is damaged at byte {start}:", path.display());
            assert_fails_with(read_one(&log, seek), &place);
        }
        disk.flip_byte(&path, at).unwrap();
    }
}

#[test]
fn a_missing_or_short_old_segment_is_an_error() {
    let all = entries(12, 36);
    for segment in 0..3 {
        for len in [None, Some(0), Some(FILE_HEADER), Some(SEGMENT - ENTRY), Some(SEGMENT - 1)] {
            let (disk, dir, mut running) = synced_log(&all, SEGMENT);
            checkpoint(&mut running, &all);
            let path = files(&disk, ".log").remove(segment).0;
            len.map_or_else(|| disk.remove_file(&path), |len| disk.truncate_file(&path, len))
                .unwrap();

            for log in [running, open(&dir, 12, SEGMENT)] {
                for seek in seeks(&all[segment * 3 + 2]) {
                    let result = read_one(&log, seek);
                    assert!(matches!(result, Err(ReadError::Damaged { .. })), "{result:?}");
                }
                assert_finds(&log, &all[..segment * 3]);
                let next = &all[segment * 3 + 3];
                assert_eq!(read_one(&log, Seek::Op(next.op)).unwrap().as_ref(), Some(next));
            }
        }
    }
}

#[test]
fn another_groups_segment_is_not_served() {
    let all = entries(6, 36);
    let (disk, dir, log) = synced_log(&all, SEGMENT);
    let other = GroupId { partition: 3, ..GROUP };
    let scan = Log::scan(&dir, other, |_| {}).unwrap();
    scan.open(OpNumber(0), SEGMENT).unwrap().append(&all).unwrap();
    let logs = files(&disk, ".log");
    overwrite(&disk, &logs[0].0, 0, &disk.contents(&logs[2].0).unwrap());
    assert_fails_with(read_one(&log, Seek::Op(OpNumber(1))), "another segment's");
}

#[test]
fn a_damaged_index_gives_right_answers_and_is_rebuilt() {
    let all = entries(14, 9_000);
    let (disk, dir, mut log) = synced_log(&all, 70_000);
    checkpoint(&mut log, &all);
    let log = open(&dir, 14, 70_000);
    let indexes = files(&disk, ".index");
    assert_eq!(indexes.len(), 2, "one of a sealed segment and one of the active");
    for (path, len) in indexes {
        let intact = disk.contents(&path).unwrap();
        let expect_repair = || {
            assert_finds(&log, &all);
            assert_eq!(disk.contents(&path).unwrap(), intact);
        };
        for at in 0..len {
            disk.flip_byte(&path, at).unwrap();
            expect_repair();
        }
        disk.truncate_file(&path, len - 60).unwrap();
        expect_repair();
        disk.remove_file(&path).unwrap();
        expect_repair();
    }
}

#[test]
fn an_intact_index_of_other_entries_misleads_nobody() {
    let old = entries(10, 9_000);
    let (disk, _, mut log) = synced_log(&old, 100_000);
    log.append(&entries_after(head_of(&old), 1, 1, 50_000)).unwrap();
    let path = files(&disk, ".index").remove(0).0;
    let stale = disk.contents(&path).unwrap();

    // The same ops, offsets and positions, but a late timestamp near the start.
    let mut new = entries_after(head_of(&[]), 2, 14, 9_000);
    new[1].max_timestamp_ms = 5_000;
    log.cut(OpNumber(0)).unwrap();
    log.sync_job().run().unwrap();
    log.append(&new).unwrap();
    let fresh = disk.contents(&path).unwrap();
    overwrite(&disk, &path, 0, &stale);

    assert_eq!(
        read_one(&log, Seek::Time(5_000, Offset(0))).unwrap().map(|e| e.op),
        Some(OpNumber(2))
    );
    assert_eq!(disk.contents(&path).unwrap(), fresh);
}

#[test]
fn a_damaged_checkpoint_means_reading_the_whole_log() {
    let all = entries(8, 36);
    let (disk, dir, mut log) = synced_log(&all, SEGMENT);
    checkpoint(&mut log, &all[..5]);
    let (path, len) = files(&disk, "checkpoint").remove(0);
    for at in 0..len {
        disk.flip_byte(&path, at).unwrap();
        let found = scan(&dir);
        assert_eq!((found.checkpoint, found.scan.ending), (None, Ending::Clean));
        assert_same(&found.entries, &all);
        disk.flip_byte(&path, at).unwrap();
    }
}

#[test]
fn a_checkpoint_whose_entry_is_gone_is_deleted() {
    let all = entries(6, 36);
    let (disk, dir, mut log) = synced_log(&all, SEGMENT);
    checkpoint(&mut log, &all);
    disk.truncate_file(&files(&disk, ".log")[1].0, SEGMENT - ENTRY).unwrap();

    let found = scan(&dir);
    assert_eq!(found.checkpoint, None);
    assert_same(&found.entries, &all[..5]);
    found.scan.open(OpNumber(5), SEGMENT).unwrap();
    assert_eq!(files(&disk.synced_view(), "checkpoint"), []);
}

#[test]
fn damage_below_the_checkpoint_does_not_block_the_tail() {
    let all = entries(8, 36);
    let (disk, dir, mut log) = synced_log(&all, u64::MAX);
    checkpoint(&mut log, &all[..5]);
    disk.flip_byte(&files(&disk, ".log")[0].0, FILE_HEADER + ENTRY).unwrap();

    let mut log = open(&dir, 8, u64::MAX);
    assert_same(&log.read_job(Seek::Op(OpNumber(6)), ALL, 9999).run().unwrap(), &all[5..]);
    log.cut(OpNumber(5)).unwrap();
    assert_eq!(log.head(), all[4].position());
    assert_fails_with(read_one(&log, Seek::Op(OpNumber(2))), "does not match its checksum");
}

#[test]
fn files_of_a_newer_format_are_refused() {
    let all = entries(9, 9_000);
    for suffix in [".log", ".index", "checkpoint"] {
        let (disk, dir, mut log) = synced_log(&all, 30_000);
        checkpoint(&mut log, &all[..1]);
        make_newer(&disk, &files(&disk, suffix)[0].0);
        if suffix != "checkpoint" {
            assert_fails_with(read_one(&log, Seek::Op(OpNumber(3))), "format version 2");
        }
        let opened = Log::scan(&dir, GROUP, |_| {}).and_then(|scan| scan.open(ALL, 30_000));
        assert!(matches!(opened, Err(OpenError::NewerFormat(_))), "{suffix}");
    }

    let (disk, dir, _) = synced_log(&all, 30_000);
    disk.flip_byte(&files(&disk, ".log")[0].0, 100).unwrap();
    make_newer(&disk, &files(&disk, ".log")[2].0);
    assert!(matches!(Log::scan(&dir, GROUP, |_| {}), Err(OpenError::NewerFormat(_))));
}

#[test]
fn a_rebuilt_index_is_made_durable_by_a_scrub_or_a_sync_and_never_by_a_cut() {
    let written = entries(40, 16 << 10);
    let scrub = |log: &Log| log.read_job(Seek::Op(OpNumber(1)), ALL, usize::MAX).scrub_and_sync();
    for is_lost in [false, true] {
        let (disk, dir, mut log) = synced_log(&written, 256 << 10);
        checkpoint(&mut log, &written[..1]);
        let (index, len) = files(&disk, ".index").remove(0);
        let whole = disk.contents(&index).ok();
        let damage = || match is_lost {
            true => disk.remove_file(&index).unwrap(),
            false => disk.truncate_file(&index, len / 8).unwrap(),
        };
        let durable = || disk.synced_view().contents(&index).ok();

        damage();
        scrub(&log).unwrap().unwrap();
        assert!(durable() == whole, "a scrub's own rebuild is not durable");

        damage();
        read_one(&log, Seek::Op(OpNumber(10))).unwrap();
        disk.set_out_of_descriptors(true);
        log.sync_job().run().expect("an index holds up no sync");
        disk.set_out_of_descriptors(false);
        scrub(&log).unwrap().unwrap();
        assert!(durable() == whole, "a read's rebuild is not durable");

        damage();
        let syncs = disk.syncs();
        log.cut(OpNumber(10)).unwrap();
        assert_eq!(disk.syncs(), syncs, "a cut runs on the shard");
        log.sync_job().run().unwrap();
        assert!(durable() == disk.contents(&index).ok(), "a cut's rebuild is not durable");

        checkpoint(&mut log, &written[..10]);
        drop(log);
        let log = open(&dir, 10, 256 << 10);
        damage();
        disk.fail_next_sync();
        assert!(scrub(&log).is_err_and(|error| error.is_fatal()));
    }
}
