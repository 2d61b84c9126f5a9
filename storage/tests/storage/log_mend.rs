//! Holes are filled with a peer's entries, and with nothing that was not there before.

use std::path::Path;

use stamplog_storage::memory::MemoryDisk;
use stamplog_storage::{DataDir, GroupId, Log, Patch, Patched, Seek};
use stamplog_vsr::{Ending, Entry, Lack, Offer, OpNumber};

use crate::support::*;

const FILE_HEADER: u64 = 52;
const ENTRY: u64 = 64 + 36;
const SEGMENT: u64 = FILE_HEADER + 3 * ENTRY;

/// A peer with this log and commit number, which sends `at_a_time` entries.
#[derive(Clone, Copy)]
struct Peer<'a> {
    log: &'a [Entry],
    commit: u64,
    at_a_time: usize,
}

impl Peer<'_> {
    fn fill(self, mut patch: Patch) -> Patched {
        loop {
            let rest = self.log.iter().filter(|entry| entry.op >= patch.op());
            let entries = rest.take(self.at_a_time).cloned().collect();
            let offer = Offer { entries, commit: OpNumber(self.commit), otherwise: Lack::Lost };
            match patch.apply(&offer).unwrap() {
                Patched::Part => {}
                end => return end,
            }
        }
    }

    /// Repairs whatever keeps a running log's entries from being read.
    fn mend_running(self, log: &Log, own: &[Entry]) {
        for entry in own {
            let job = log.mend_job(entry.op, &views_of(own), head_of(own).op);
            if let Some(patch) = job.run().unwrap() {
                assert_eq!(self.fill(patch), Patched::Done, "op {}", entry.op);
            }
        }
    }

    /// Repairs the hole that a scan stops at.
    fn mend_stopped(self, dir: &DataDir, commit: u64) -> Patched {
        let broken = scan(dir).scan.into_broken(true).unwrap();
        self.fill(broken.mend_job(OpNumber(commit)).run().unwrap().expect("there is a hole"))
    }
}

fn uncommitted(log: &[Entry]) -> Peer<'_> {
    Peer { log, commit: 0, at_a_time: usize::MAX }
}

fn synced(disk: &MemoryDisk, path: &Path) -> Vec<u8> {
    disk.synced_view().contents(path).unwrap()
}

#[test]
fn any_flipped_byte_of_a_running_log_is_restored_durably() {
    let all = entries(9, 36);
    let (disk, _, log) = synced_log(&all, SEGMENT);
    for (segment, (path, len)) in files(&disk, ".log").into_iter().enumerate() {
        let intact = synced(&disk, &path);
        // The header of the file that is open for appends is read only by a start.
        for at in if segment == 2 { FILE_HEADER } else { 0 }..len {
            disk.flip_byte(&path, at).unwrap();
            Peer { at_a_time: 1, ..uncommitted(&all) }.mend_running(&log, &all);
            assert!(synced(&disk, &path) == intact, "byte {at} of segment {segment}");
        }
    }
}

#[test]
fn any_flipped_byte_that_stops_a_scan_is_restored_even_if_nothing_is_committed() {
    let all = entries(9, 36);
    let (disk, dir, _) = synced_log(&all, SEGMENT);
    for (path, len) in files(&disk, ".log") {
        let intact = synced(&disk, &path);
        for at in 0..len {
            disk.flip_byte(&path, at).unwrap();
            assert!(scan(&dir).scan.stopped_at_hole(OpNumber(9), false));
            let peer = Peer { at_a_time: 1, ..uncommitted(&all) };
            assert_eq!(peer.mend_stopped(&dir, 0), Patched::Done, "byte {at}");
            assert!(synced(&disk, &path) == intact, "byte {at}");
        }
    }
}

#[test]
fn a_missing_or_short_old_segment_is_filled() {
    let all = entries(12, 36);
    let peer = Peer { log: &all, commit: 12, at_a_time: 1 };
    for segment in 0..3 {
        for len in [None, Some(0), Some(FILE_HEADER), Some(SEGMENT - ENTRY), Some(SEGMENT - 1)] {
            for when in ["running", "below the checkpoint", "in the tail", "uncommitted"] {
                let (disk, dir, mut log) = synced_log(&all, SEGMENT);
                if when == "below the checkpoint" {
                    checkpoint(&mut log, &all);
                }
                let path = files(&disk, ".log").remove(segment).0;
                len.map_or_else(|| disk.remove_file(&path), |len| disk.truncate_file(&path, len))
                    .unwrap();
                match when {
                    "running" => peer.mend_running(&log, &all),
                    "below the checkpoint" => peer.mend_running(&open(&dir, 12, SEGMENT), &all),
                    "in the tail" => assert_eq!(peer.mend_stopped(&dir, 12), Patched::Done),
                    _ => assert_eq!(uncommitted(&all).mend_stopped(&dir, 0), Patched::Done),
                }
                drop((log, dir));
                disk.power_cut();
                assert_same(&read_all(&open(&data_dir(&disk), 12, SEGMENT)), &all);
            }
        }
    }
}

#[test]
fn a_wiped_stretch_is_proven_by_a_header_after_it_or_by_both_commit_numbers() {
    let all = entries(8, 36);
    let (disk, dir, _) = synced_log(&all, u64::MAX);
    let path = files(&disk, ".log").remove(0).0;
    let intact = synced(&disk, &path);
    for (at_a_time, ours, theirs, outcome) in [
        (3, 0, 0, Patched::Done),
        (2, 0, 8, Patched::Nothing),
        (2, 8, 0, Patched::Nothing),
        (1, 8, 8, Patched::Done),
    ] {
        overwrite(&disk, &path, FILE_HEADER + ENTRY, &[0; 3 * ENTRY as usize]);
        let peer = Peer { log: &all, commit: theirs, at_a_time };
        assert_eq!(peer.mend_stopped(&dir, ours), outcome);
        assert_eq!(synced(&disk, &path) == intact, outcome == Patched::Done);
    }
}

#[test]
fn another_views_entry_fills_no_hole() {
    let all = entries(6, 36);
    let other = [&all[..3], &entries_after(head_of(&all[..3]), 2, 3, 36)].concat();
    let peer = Peer { log: &other, commit: 6, at_a_time: usize::MAX };
    let (disk, dir, log) = synced_log(&all, u64::MAX);
    let path = files(&disk, ".log").remove(0).0;
    for at in FILE_HEADER + 3 * ENTRY..FILE_HEADER + 4 * ENTRY {
        disk.flip_byte(&path, at).unwrap();
        let damaged = synced(&disk, &path);
        let running = log.mend_job(OpNumber(4), &views_of(&all), OpNumber(6)).run().unwrap();
        assert_eq!(peer.fill(running.unwrap()), Patched::Nothing);
        assert_eq!(peer.mend_stopped(&dir, 3), Patched::Nothing, "byte {at}");
        assert!(disk.contents(&path).unwrap() == damaged);
        disk.flip_byte(&path, at).unwrap();
    }
}

#[test]
fn a_whole_entry_is_never_replaced_by_another_whatever_the_commit_numbers_say() {
    let all = entries(4, 36);
    let other = [&all[..1], &entries_after(head_of(&all[..1]), 2, 3, 36)].concat();
    let (disk, dir, _) = synced_log(&all, u64::MAX);
    disk.flip_byte(&files(&disk, ".log")[0].0, FILE_HEADER + 70).unwrap();
    Peer { log: &other, commit: 4, at_a_time: 4 }.mend_stopped(&dir, 4);
    assert_same(&scan(&dir).entries, &all);
}

#[test]
fn a_repair_does_not_hide_that_the_last_file_was_cut_short() {
    let all = entries(6, 36);
    let (disk, dir, _) = synced_log(&all, u64::MAX);
    let path = files(&disk, ".log").remove(0).0;
    disk.truncate_file(&path, FILE_HEADER + 4 * ENTRY + 10).unwrap();
    disk.flip_byte(&path, FILE_HEADER + ENTRY + 70).unwrap();
    Peer { log: &all, commit: 6, at_a_time: 6 }.mend_stopped(&dir, 6);
    let found = scan(&dir);
    assert_same(&found.entries, &all[..4]);
    assert_eq!(found.scan.ending, Ending::Short);
    assert!(!found.scan.stopped_at_hole(OpNumber(6), true));
}

#[test]
fn a_torn_write_is_no_hole() {
    let (disk, dir, _) = synced_log(&entries(3, 36), u64::MAX);
    disk.flip_byte(&files(&disk, ".log")[0].0, FILE_HEADER + 2 * ENTRY + 70).unwrap();
    assert!(!scan(&dir).scan.stopped_at_hole(OpNumber(2), false));
    assert!(scan(&dir).scan.stopped_at_hole(OpNumber(2), true));
}

#[test]
fn bytes_after_the_end_of_an_old_segment_are_removed() {
    let all = entries(6, 36);
    let (disk, dir, _) = synced_log(&all, SEGMENT);
    overwrite(&disk, &files(&disk, ".log")[0].0, SEGMENT, b"stray");
    assert_eq!(uncommitted(&[]).mend_stopped(&dir, 0), Patched::Done);
    assert_same(&scan(&dir).entries, &all);
}

#[test]
fn nothing_of_another_groups_file_outlives_its_repair() {
    let all = entries(6, 36);
    let (disk, dir, log) = synced_log(&all, SEGMENT);
    let scan = Log::scan(&dir, GroupId { partition: 3, ..GROUP }, |_| {}).unwrap();
    let foreign = entries_after(head_of(&[]), 5, 3, 36);
    scan.open(OpNumber(0), SEGMENT).unwrap().append(&foreign).unwrap();
    let logs = files(&disk, ".log");
    overwrite(&disk, &logs[0].0, 0, &disk.contents(&logs[2].0).unwrap());
    Peer { at_a_time: 1, ..uncommitted(&all) }.mend_running(&log, &all);
    assert_same(&read_all(&log), &all);
}

#[test]
fn a_patch_from_before_a_cut_writes_nothing() {
    let all = entries(4, 36);
    let (disk, _, mut log) = synced_log(&all, u64::MAX);
    disk.flip_byte(&files(&disk, ".log")[0].0, FILE_HEADER + 2 * ENTRY + 70).unwrap();
    let late = log.mend_job(OpNumber(3), &views_of(&all), OpNumber(4)).run().unwrap().unwrap();

    log.cut(OpNumber(1)).unwrap();
    let new = [&all[..1], &entries_after(head_of(&all[..1]), 2, 3, 50)].concat();
    log.append(&new[1..]).unwrap();
    uncommitted(&all).fill(late);
    assert_same(&read_all(&log), &new);
}

#[test]
fn a_cut_behind_a_hole_waits_for_its_repair() {
    let all = entries(4, 36);
    let (disk, _, mut log) = synced_log(&all, u64::MAX);
    disk.flip_byte(&files(&disk, ".log")[0].0, FILE_HEADER + ENTRY).unwrap();
    let error = log.cut(OpNumber(3)).unwrap_err();
    assert_eq!((error.is_fatal(), error.hole().unwrap().op()), (false, OpNumber(2)));
    uncommitted(&all[..3]).mend_running(&log, &all[..3]);
    log.cut(OpNumber(3)).unwrap();
    assert_same(&read_all(&log), &all[..3]);
}

#[test]
fn a_broken_log_lends_the_entries_before_its_hole() {
    let all = entries(9, 36);
    let (disk, dir, mut log) = synced_log(&all, SEGMENT);
    checkpoint(&mut log, &all[..5]);
    disk.flip_byte(&files(&disk, ".log")[2].0, FILE_HEADER + ENTRY + 70).unwrap();
    let broken = scan(&dir).scan.into_broken(true).unwrap();
    assert_eq!(broken.stop(), OpNumber(8));
    let read = |op| broken.read_job(Seek::Op(OpNumber(op)), usize::MAX).run().unwrap();
    assert_same(&[read(1), read(4), read(7), read(8)].concat(), &all[..7]);
}

#[test]
fn a_crash_during_a_repair_leaves_at_worst_the_hole() {
    let all = entries(9, 36);
    let offer = |from: OpNumber| Offer {
        entries: all[from.0 as usize - 1..].to_vec(),
        commit: OpNumber(9),
        otherwise: Lack::Leads,
    };
    let patch = |dir: &DataDir| {
        let broken = scan(dir).scan.into_broken(true).unwrap();
        (broken.mend_job(OpNumber(9)).run().unwrap(), broken)
    };
    at_every_crash_point(
        |disk| {
            let dir = data_dir(disk);
            let mut log = open(&dir, 0, SEGMENT);
            log.append(&all).unwrap();
            log.sync_job().run().unwrap();
            disk.remove_file(&files(disk, ".log")[0].0).unwrap();
            patch(&dir)
        },
        |(patch, _broken)| patch.unwrap().apply(&offer(OpNumber(1))).is_ok(),
        |disk, succeeded| {
            let dir = data_dir(disk);
            if let (Some(mut patch), _broken) = patch(&dir) {
                assert!(!succeeded, "a finished repair was lost");
                assert_eq!(patch.apply(&offer(patch.op())).unwrap(), Patched::Done);
            }
            assert_same(&scan(&dir).entries, &all);
        },
    );
}
