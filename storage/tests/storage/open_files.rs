//! Logs share a bounded number of descriptors.

use stamplog_storage::memory::MemoryDisk;
use stamplog_storage::{DataDir, GroupId, Log, Patched, ReadError, Seek};
use stamplog_vsr::{Lack, Offer, OpNumber};

use crate::support::*;

const SEGMENT_BYTES: u64 = 1 << 20;

fn open_partition(dir: &DataDir, partition: u32) -> Log {
    let scan = Log::scan(dir, GroupId { partition, ..GROUP }, |_| {}).unwrap();
    scan.open(OpNumber(0), SEGMENT_BYTES).unwrap()
}

#[test]
fn many_logs_stay_within_the_limit_and_lose_nothing() {
    let (disk, all) = (MemoryDisk::new(0), entries(4, 100));
    let dir = data_dir(&disk);
    dir.limit_open_files(8);
    let mut logs: Vec<_> = (0..50).map(|partition| open_partition(&dir, partition)).collect();
    for entry in all.chunks(1) {
        for log in &mut logs {
            log.append(entry).unwrap();
            assert!(dir.open_file_count() <= 8);
        }
    }
    for log in &mut logs {
        assert_same(&read_all(log), &all);
        log.sync_job().run().unwrap();
    }
    let dir = data_dir(&disk.synced_view());
    (0..50).for_each(|partition| assert_same(&read_all(&open_partition(&dir, partition)), &all));
}

#[test]
fn an_unsynced_file_closes_only_after_its_sync() {
    let all = entries(2, 100);
    let (_disk, dir, mut log) = synced_log(&all[..1], SEGMENT_BYTES);
    log.append(&all[1..]).unwrap();
    log.close_files();
    assert_eq!(dir.open_file_count(), 1);
    log.sync_job().run().unwrap();
    assert_eq!(dir.open_file_count(), 0);
    assert_same(&read_all(&log), &all);
    assert_eq!(dir.open_file_count(), 0);
}

#[test]
fn a_failed_early_sync_fails_the_logs_own_too() {
    let disk = MemoryDisk::new(0);
    let dir = data_dir(&disk);
    dir.limit_open_files(4);
    let mut logs: Vec<_> = (0..4).map(|partition| open_partition(&dir, partition)).collect();
    for log in &mut logs {
        assert!(dir.early_sync().is_none());
        log.append(&entries(1, 100)).unwrap();
    }
    disk.fail_next_sync();
    assert!(dir.early_sync().unwrap().run().unwrap_err().is_fatal());
    assert!(logs[0].sync_job().run().unwrap_err().is_fatal());
}

#[test]
fn a_file_that_is_deleted_cut_or_replaced_while_closed_is_a_hole() {
    let all = entries(4, 100);
    for harm in 0..4 {
        let (disk, dir, mut log) = synced_log(&all[..3], SEGMENT_BYTES);
        log.close_files();
        let (path, len) = files(&disk, ".log").remove(0);
        match harm {
            0 => disk.remove_file(&path).unwrap(),
            1 => disk.truncate_file(&path, len - 1).unwrap(),
            2 => disk.truncate_file(&path, 0).unwrap(),
            _ => {
                open_partition(&dir, 9).append(&all[..3]).unwrap();
                let (other, _) = files(&disk, ".log").remove(1);
                overwrite(&disk, &path, 0, &disk.contents(&other).unwrap());
            }
        }
        let before = disk.files();
        let op = log.append(&all[3..]).unwrap_err().hole().expect("it is damage").op();
        assert_eq!(disk.files(), before);
        assert!(matches!(read_one(&log, Seek::Op(op)), Err(ReadError::Damaged { .. })));

        let mut patch = log.mend_job(op, &views_of(&all), ALL).run().unwrap().unwrap();
        let entries = all[patch.op().0 as usize - 1..].to_vec();
        let offer = Offer { entries, commit: ALL, otherwise: Lack::Unknown };
        assert_eq!(patch.apply(&offer).unwrap(), Patched::Done);
        log.append(&all[3..]).unwrap();
        assert_same(&read_all(&log), &all);
    }
}
