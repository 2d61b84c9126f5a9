//! What a running log costs, and how its jobs get along with appends and cuts.

use stamplog_storage::Seek;
use stamplog_vsr::{Ending, Offset, OpNumber};

use crate::support::*;

#[test]
fn a_segment_rolls_before_it_passes_its_size_but_always_takes_one_entry() {
    let mut all = entries(3, 36);
    all.extend(entries_after(head_of(&all), 1, 1, 1000));
    all.extend(entries_after(head_of(&all), 1, 1, 36));
    let (disk, _, _) = synced_log(&all, 252);
    let names =
        |(op, offset, len)| (format!("{ROOT}/groups/7-2/{op:020}-{offset:020}.log").into(), len);
    assert_eq!(
        files(&disk, ".log"),
        [(1, 0, 252), (3, 6, 152), (4, 9, 1116), (5, 12, 152)].map(names)
    );
}

#[test]
fn a_steady_append_is_one_write_and_a_note_of_the_head_and_its_sync_is_one_sync() {
    let all = entries(60, 100);
    let (disk, _, mut log) = synced_log(&all[..20], 1 << 20);
    log.cut(OpNumber(10)).unwrap();
    log.sync_job().run().unwrap();

    let syncs = disk.syncs();
    disk.crash_after(3);
    log.append(&all[10..]).unwrap();
    log.sync_job().run().unwrap();
    assert_eq!((disk.syncs(), disk.has_crashed()), (syncs + 1, false));
}

#[test]
fn reads_take_little_more_from_the_disk_than_they_return() {
    for (count, bytes) in [(40, 256 << 10), (40_000, 100)] {
        let all = entries(count, bytes);
        let (disk, _, log) = synced_log(&all, u64::MAX);
        let last = count as u64;
        for (from, through) in [(last, last), (last - 9, last - 8), (7, 9), (last / 2, last)] {
            let before = disk.bytes_read();
            let seek = Seek::Offset(Offset(from * 3 - 1));
            let found = log.read_job(seek, OpNumber(through), 1 << 20).run().unwrap();
            assert_eq!(found[0].op.0, from);
            let returned = (found.len() * (64 + bytes)) as u64;
            assert!(disk.bytes_read() - before < returned + 36_000, "ops {from} to {through}");
            for pair in found.windows(2) {
                let distance = pair[1].payload.as_ptr().addr() - pair[0].payload.as_ptr().addr();
                assert_eq!(distance, 64 + bytes, "payloads share one buffer");
            }
        }
    }
}

#[test]
fn a_failed_append_leaves_nothing_and_can_be_repeated() {
    let all = entries(9, 36);
    for room in (0..800).step_by(7) {
        let (disk, dir, mut log) = synced_log(&all[..2], 352);
        let before = files(&disk, ".log");
        disk.set_capacity(disk.used_bytes() + room);
        let error = log.append(&all[2..]).unwrap_err();
        assert!(!error.is_fatal() && error.to_string().contains("free some space"), "{error}");
        assert_eq!((log.head(), files(&disk, ".log")), (all[1].position(), before));

        disk.set_capacity(u64::MAX);
        log.append(&all[2..]).unwrap();
        assert_same(&scan(&dir).entries, &all);
    }
}

#[test]
fn a_sync_or_cut_without_descriptors_can_be_repeated() {
    let all = entries(20, 36);
    let (disk, _, mut log) = synced_log(&[], 352);
    log.append(&all).unwrap();
    let job = log.sync_job();
    disk.set_out_of_descriptors(true);
    for error in [job.run().unwrap_err(), log.cut(OpNumber(2)).unwrap_err()] {
        assert!(!error.is_fatal() && error.to_string().contains("open files"), "{error}");
    }
    disk.set_out_of_descriptors(false);
    job.run().unwrap();
    assert_same(&scan(&data_dir(&disk.synced_view())).entries, &all);
    assert_same(&read_all(&log), &all);
}

#[test]
fn jobs_made_before_a_cut_still_work_after_it() {
    let all = entries(40, 9_000);
    let (disk, _, mut log) = synced_log(&all[..4], 50_000);
    log.append(&all[4..]).unwrap();
    let sync = log.sync_job();
    let save = log.checkpoint_job(all[3].position(), views_of(&all[..4]), vec![1]);
    let across = log.read_job(Seek::Op(OpNumber(6)), ALL, usize::MAX);
    let beyond = log.read_job(Seek::Op(OpNumber(9)), ALL, usize::MAX);

    log.cut(OpNumber(7)).unwrap();
    sync.run().unwrap();
    save.run().unwrap();
    log.sync_job().run().unwrap();
    let durable = scan(&data_dir(&disk.synced_view()));
    assert_eq!(durable.scan.ending, Ending::Clean);
    assert_same(&durable.entries, &all[4..7]);

    log.append(&entries_after(all[6].position(), 2, 9, 9_000)).unwrap();
    assert_same(&across.run().unwrap(), &all[5..7]);
    assert_same(&beyond.run().unwrap(), &[]);
}

#[test]
fn a_cut_takes_its_index_points_with_it() {
    let all = entries(30, 9_000);
    let (disk, _, mut log) = synced_log(&all, u64::MAX);
    log.cut(OpNumber(10)).unwrap();
    checkpoint(&mut log, &all[..10]);

    let (uncut, _, mut log) = synced_log(&all[..10], u64::MAX);
    checkpoint(&mut log, &all[..10]);
    let path = files(&disk, ".index").remove(0).0;
    assert_eq!(disk.synced_view().contents(&path).unwrap(), uncut.contents(&path).unwrap());
}

#[test]
fn a_late_read_does_not_write_into_a_log_that_was_dropped() {
    let all = entries(10, 9_000);
    let (disk, _, log) = synced_log(&all, 50_000);
    disk.remove_file(&files(&disk, ".index")[0].0).unwrap();
    let job = log.read_job(Seek::Op(OpNumber(4)), ALL, 0);
    drop(log);
    assert_same(&job.run().unwrap(), &all[3..4]);
    assert_eq!(files(&disk, ".index"), []);
}

#[test]
fn an_active_segment_that_is_deleted_is_written_again_from_the_open_file() {
    let all = entries(9, 300_000);
    let (disk, dir, mut log) = synced_log(&all[..6], u64::MAX);
    assert_eq!(log.rescue().unwrap(), None);
    let (path, _) = files(&disk, ".log").remove(0);
    disk.remove_file(path.parent().unwrap()).unwrap();

    disk.set_capacity(1_500_000);
    assert!(!log.rescue().unwrap_err().is_fatal());
    disk.set_capacity(u64::MAX);
    assert_eq!(log.rescue().unwrap(), Some(path));
    log.append(&all[6..]).unwrap();
    log.sync_job().run().unwrap();

    drop((log, dir));
    disk.power_cut();
    assert_same(&read_all(&open(&data_dir(&disk), 9, u64::MAX)), &all);
}

#[test]
fn a_sync_that_fails_in_a_repair_fails_the_next_one_with_the_same_cause() {
    let all = entries(4, 36);
    let (disk, _dir, mut log) = synced_log(&all[..3], u64::MAX);
    log.append(&all[3..]).unwrap();
    disk.flip_byte(&files(&disk, ".log")[0].0, 20).unwrap();
    disk.fail_next_sync();
    let first = log.rescue().unwrap_err();
    let next = log.sync_job().run().unwrap_err();
    assert!(next.is_fatal());
    assert_eq!(next.to_string(), first.to_string());
}

#[test]
fn a_flip_in_the_header_of_the_active_segment_is_mended() {
    let (disk, _, mut log) = synced_log(&entries(3, 36), u64::MAX);
    let (path, _) = files(&disk, ".log").remove(0);
    let whole = disk.contents(&path).unwrap();
    for position in 0..52 {
        disk.flip_byte(&path, position).unwrap();
        assert_eq!(log.rescue().unwrap().as_ref(), Some(&path), "byte {position}");
        assert_eq!(disk.synced_view().contents(&path).unwrap(), whole, "byte {position}");
    }
}
