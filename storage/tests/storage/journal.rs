use std::ops::Range;
use std::path::Path;

use stamplog_storage::memory::MemoryDisk;
use stamplog_storage::{
    DataDir, GroupId, GroupRecord, Journal, JournalState, OpenError, WriteError,
};
use stamplog_vsr::{
    Configuration, Durability, HardState, NodeId, Offset, OpNumber, Suspicion, View,
};

use crate::support::*;

fn group(topic: u64) -> GroupId {
    GroupId { topic, partition: topic as u32 % 3 }
}

fn record(view: u64) -> GroupRecord {
    let suspicions = [
        None,
        Some(Suspicion::Tail),
        Some(Suspicion::Damaged),
        Some(Suspicion::Wiped),
        Some(Suspicion::Overruled),
    ];
    GroupRecord {
        configuration: Configuration::new(4, vec![NodeId(3), NodeId(1), NodeId(2)]).unwrap(),
        durability: [Durability::Replicated, Durability::Persisted][view as usize % 2],
        segment_bytes: 1 << 30,
        state: HardState {
            view: View(view),
            log_view: View(11),
            log_view_op: OpNumber(12),
            mark: OpNumber(14),
            commit: OpNumber(13),
            ceiling: Offset(15),
            suspicion: suspicions[view as usize % 5],
            waiver: stamplog_vsr::Waiver {
                view: View(9),
                excused: view % 7,
                keeps_uncommitted: view % 3 == 1,
            },
        },
        deleting: false,
        is_at_rest: false,
        redo_epoch: 0,
    }
}

fn state(topics: Range<u64>, view: u64) -> JournalState {
    let groups = topics.map(|topic| (group(topic), record(view))).collect();
    JournalState { groups, deleted_through: 0 }
}

fn start(dir: &DataDir, state: &JournalState, shards: usize) -> Result<Vec<Journal>, OpenError> {
    Journal::start(dir, state, shards, |group| group.topic as usize % shards)
}

fn start_one(disk: &MemoryDisk) -> (DataDir, Journal) {
    let dir = data_dir(disk);
    let journal = start(&dir, &JournalState::default(), 1).unwrap().remove(0);
    (dir, journal)
}

fn commit(journal: &mut Journal) -> Result<(), WriteError> {
    let job = journal.begin_commit().unwrap();
    journal.finish_commit(job.run())
}

fn commit_view(journal: &mut Journal, topics: Range<u64>, view: u64) -> Result<(), WriteError> {
    topics.for_each(|topic| journal.put(group(topic), record(view)));
    commit(journal)
}

fn recover(dir: &DataDir) -> JournalState {
    Journal::recover(dir).unwrap().unwrap()
}

fn durable(disk: &MemoryDisk) -> JournalState {
    recover(&data_dir(&disk.synced_view()))
}

/// Where each frame of a copy starts.
fn frame_starts(disk: &MemoryDisk, path: &Path) -> Vec<u64> {
    let bytes = disk.contents(path).unwrap();
    (0..).zip(bytes.windows(4)).filter(|(_, word)| word == b"FRAM").map(|(at, _)| at).collect()
}

/// Leaves a journal of one group whose next commit compacts it.
fn ripe_for_compaction(disk: &MemoryDisk) -> (DataDir, Journal) {
    let (dir, mut journal) = start_one(disk);
    // One large frame of removals fills it sooner than many commits would.
    (2..21_000).for_each(|topic| journal.remove(group(topic)));
    commit_view(&mut journal, 1..2, 1).unwrap();
    (dir, journal)
}

#[test]
fn records_survive_a_change_in_the_number_of_shards() {
    let disk = MemoryDisk::new(0);
    assert_eq!(Journal::recover(&data_dir(&disk)).unwrap(), None);
    let mut expected = state(0..9, 0);
    for (view, shards) in [(1, 4), (2, 1), (3, 12)] {
        let mut journals = start(&data_dir(&disk), &expected, shards).unwrap();
        commit_view(&mut journals[5 % shards], 5..6, view).unwrap();
        expected.groups.insert(group(5), record(view));
        disk.power_cut();
        assert_eq!(recover(&data_dir(&disk)), expected);
        assert_eq!(disk.files().len(), 2 * shards);
    }
}

#[test]
fn puts_during_a_commit_wait_for_the_next() {
    let disk = MemoryDisk::new(0);
    let (_dir, mut journal) = start_one(&disk);
    assert!(journal.begin_commit().is_none());
    journal.put(group(1), record(1));
    journal.put(group(1), record(2));
    let job = journal.begin_commit().unwrap();
    journal.put(group(1), record(3));
    assert!(journal.begin_commit().is_none());

    let (syncs, used) = (disk.syncs(), disk.used_bytes());
    journal.finish_commit(std::thread::spawn(|| job.run()).join().unwrap()).unwrap();
    assert_eq!((disk.syncs(), disk.used_bytes()), (syncs + 2, used));
    assert_eq!(durable(&disk), state(1..2, 2));
    commit(&mut journal).unwrap();
    assert_eq!(durable(&disk), state(1..2, 3));
}

#[test]
fn a_deletion_is_remembered_after_its_record_is_gone() {
    let disk = MemoryDisk::new(0);
    let dir = data_dir(&disk);
    let mut journals = start(&dir, &state(8..10, 1), 2).unwrap();
    for topic in [8, 9] {
        let journal = &mut journals[topic as usize % 2];
        journal.put(group(topic), GroupRecord { deleting: true, ..record(1) });
        journal.remove(group(topic));
        commit(journal).unwrap();
    }
    let expected = JournalState { deleted_through: 9, ..JournalState::default() };
    assert_eq!(durable(&disk), expected);
    start(&dir, &expected, 3).unwrap();
    assert_eq!(durable(&disk), expected);
}

#[test]
fn an_interrupted_start_leaves_the_old_state_or_the_new() {
    for old in [None, Some(state(0..6, 1))] {
        at_every_crash_point(
            |disk| {
                let dir = data_dir(disk);
                old.iter().for_each(|old| drop(start(&dir, old, 3).unwrap()));
                dir
            },
            |dir| start(&dir, &state(2..8, 2), 2).is_ok(),
            |disk, started| {
                let dir = data_dir(disk);
                let found = Journal::recover(&dir).unwrap();
                assert!(found == Some(state(2..8, 2)) || (!started && found == old));
                start(&dir, &state(0..2, 3), 1).unwrap();
                assert_eq!(durable(disk), state(0..2, 3));
                assert_eq!(disk.synced_view().files().len(), 2);
            },
        );
    }
}

/// Whichever copy is lost as well, the state is the one before the commit or the one after.
fn check_interrupted_commit(disk: &MemoryDisk, committed: bool, topics: Range<u64>) {
    let dir = data_dir(disk);
    let check = |dir: &DataDir| {
        let found = recover(dir);
        assert!(found == state(topics.clone(), 2) || (!committed && found == state(1..2, 1)));
    };
    check(&dir);
    for copy in [".a", ".b"] {
        let view = disk.synced_view();
        view.remove_file(&files(&view, copy)[0].0).unwrap();
        check(&data_dir(&view));
    }
}

#[test]
fn an_interrupted_commit_is_all_or_nothing() {
    // The larger commit also has to extend the files.
    for topics in [1..12, 1..400] {
        at_every_crash_point(
            |disk| {
                let (_, mut journal) = start_one(disk);
                commit_view(&mut journal, 1..2, 1).unwrap();
                journal
            },
            |mut journal| commit_view(&mut journal, topics.clone(), 2).is_ok(),
            |disk, committed| check_interrupted_commit(disk, committed, topics.clone()),
        );
    }
}

#[test]
fn an_interrupted_compaction_is_all_or_nothing() {
    at_every_crash_point(
        |disk| ripe_for_compaction(disk).1,
        |mut journal| commit_view(&mut journal, 1..3, 2).is_ok(),
        |disk, committed| {
            assert!(!committed || disk.used_bytes() < 100_000, "the journal was not compacted");
            check_interrupted_commit(disk, committed, 1..3);
        },
    );
}

#[test]
fn a_busy_journal_stays_small() {
    let disk = MemoryDisk::new(0);
    let (_dir, mut journal) = start_one(&disk);
    for view in 0..200 {
        commit_view(&mut journal, 0..50, view).unwrap();
        assert!(disk.used_bytes() < 600 << 10);
    }
    assert_eq!(durable(&disk), state(0..50, 199));
}

#[test]
fn compaction_waits_while_descriptors_are_short() {
    let disk = MemoryDisk::new(0);
    let (_dir, mut journal) = ripe_for_compaction(&disk);
    disk.set_out_of_descriptors(true);
    commit_view(&mut journal, 1..2, 2).unwrap();
    assert_eq!(durable(&disk), state(1..2, 2));
    disk.set_out_of_descriptors(false);
    commit_view(&mut journal, 1..2, 3).unwrap();
    assert_eq!(durable(&disk), state(1..2, 3));
    assert!(disk.used_bytes() < 100_000);
}

#[test]
fn records_stay_buffered_while_the_disk_is_full() {
    let disk = MemoryDisk::new(0);
    let (_dir, mut journal) = start_one(&disk);
    disk.set_capacity(disk.used_bytes() + 100);
    commit_view(&mut journal, 0..1, 1).expect("a small frame fits in the zeros");

    (0..500).for_each(|topic| journal.put(group(topic), record(2)));
    let job = journal.begin_commit().unwrap();
    journal.put(group(7), record(3));
    assert!(!journal.finish_commit(job.run()).unwrap_err().is_fatal());
    assert_eq!(durable(&disk), state(0..1, 1));

    disk.set_capacity(u64::MAX);
    commit(&mut journal).unwrap();
    let mut expected = state(0..500, 2);
    expected.groups.insert(group(7), record(3));
    assert_eq!(durable(&disk), expected);
}

#[test]
fn a_frame_that_reached_only_one_copy_is_superseded_in_both() {
    let disk = MemoryDisk::new(0);
    let (_dir, mut journal) = start_one(&disk);
    // Without its zeros, the second copy needs space even for a small frame.
    disk.truncate_file(&files(&disk, ".b")[0].0, 100).unwrap();
    disk.set_capacity(disk.used_bytes());
    assert!(!commit_view(&mut journal, 1..3, 1).unwrap_err().is_fatal());

    disk.set_capacity(u64::MAX);
    commit_view(&mut journal, 1..3, 2).unwrap();
    disk.power_cut();
    check_interrupted_commit(&disk, true, 1..3);
}

#[test]
fn a_failed_sync_is_fatal() {
    let disk = MemoryDisk::new(0);
    let (_dir, mut journal) = start_one(&disk);
    disk.fail_next_sync();
    assert!(commit_view(&mut journal, 0..1, 1).unwrap_err().is_fatal());
}

fn four_frames(disk: &MemoryDisk) -> DataDir {
    let (dir, mut journal) = start_one(disk);
    (1..4).for_each(|topic| commit_view(&mut journal, topic..topic + 1, 1).unwrap());
    // Most of the zeros would only make the tests slow.
    disk.files().iter().for_each(|(path, _)| disk.truncate_file(path, 800).unwrap());
    dir
}

#[test]
fn no_damage_to_one_copy_loses_anything() {
    let disk = MemoryDisk::new(0);
    let dir = four_frames(&disk);
    for (path, len) in disk.files() {
        let intact = disk.contents(&path).unwrap();
        for at in 0..len {
            disk.flip_byte(&path, at).unwrap();
            assert_eq!(recover(&dir), state(1..4, 1));
            disk.truncate_file(&path, at).unwrap();
            assert_eq!(recover(&dir), state(1..4, 1));
            overwrite(&disk, &path, 0, &intact);
        }
    }
}

#[test]
fn different_frames_damaged_in_each_copy_are_merged() {
    let disk = MemoryDisk::new(0);
    let dir = four_frames(&disk);
    let copies = disk.files();
    for (frame, start) in frame_starts(&disk, &copies[0].0).into_iter().enumerate() {
        // The length field, so that the next frame has to be searched for.
        disk.flip_byte(&copies[frame % 2].0, start + 26).unwrap();
    }
    assert_eq!(recover(&dir), state(1..4, 1));
}

#[test]
fn a_frame_lost_from_both_copies_is_an_error_unless_it_is_the_last() {
    for (frame, words) in [(0, "no readable copy"), (2, "frame 3 of shard 0 is bad in both")] {
        let disk = MemoryDisk::new(0);
        let dir = four_frames(&disk);
        for (path, _) in disk.files() {
            disk.flip_byte(&path, frame_starts(&disk, &path)[frame] + 40).unwrap();
        }
        assert_fails_with(Journal::recover(&dir), words);
    }

    let disk = MemoryDisk::new(0);
    let dir = four_frames(&disk);
    for (path, _) in disk.files() {
        disk.flip_byte(&path, frame_starts(&disk, &path)[3] + 40).unwrap();
    }
    assert_eq!(recover(&dir), state(1..3, 1));
}

#[test]
fn a_shard_without_files_is_missed() {
    let disk = MemoryDisk::new(0);
    let dir = data_dir(&disk);
    start(&dir, &state(0..4, 1), 2).unwrap();
    disk.files()[2..].iter().for_each(|(path, _)| disk.remove_file(path).unwrap());
    assert_fails_with(Journal::recover(&dir), "shard 1 has no readable copy");
    disk.files().iter().for_each(|(path, _)| disk.remove_file(path).unwrap());
    assert_fails_with(Journal::recover(&dir), "its files are missing");
}

#[test]
fn a_newer_journal_is_refused() {
    let disk = MemoryDisk::new(0);
    let dir = four_frames(&disk);
    make_newer(&disk, &disk.files()[1].0);
    assert!(matches!(Journal::recover(&dir), Err(OpenError::NewerFormat(_))));
}

#[test]
fn the_first_journal_is_durable_though_a_killed_start_made_it() {
    for calls in 0.. {
        let disk = MemoryDisk::new(calls);
        let dir = data_dir(&disk);
        disk.crash_after(calls);
        let finished = Journal::prepare(&dir).is_ok();
        disk.kill();

        Journal::prepare(&data_dir(&disk)).unwrap();
        assert_eq!(durable(&disk), JournalState::default(), "killed after {calls} calls");
        if finished {
            break;
        }
    }
}
