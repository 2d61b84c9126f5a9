//! The same code on the real file system.

use std::sync::Arc;
use std::thread;

use stamplog_storage::{DataDir, Disk, Identity, Journal, JournalState, Log, OsDisk, Seek};
use stamplog_vsr::{Ending, NodeId, OpNumber};

use crate::support::*;

#[test]
fn a_directory_is_created_with_its_parents_and_locked() {
    let temp = tempfile::tempdir().unwrap();
    let root = temp.path().join("a/b/data");
    let dir = DataDir::open(Arc::new(OsDisk), &root).unwrap();
    assert!(dir.available_bytes().unwrap() > 0);
    assert_fails_with(DataDir::open(Arc::new(OsDisk), &root), "another process is using it");
    drop(dir);
    assert!(DataDir::open(Arc::new(OsDisk), &root).is_ok());
}

#[test]
fn a_file_is_not_taken_for_a_data_directory() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert_fails_with(DataDir::open(Arc::new(OsDisk), file.path()), "check the path");
}

#[test]
fn every_kind_of_file_round_trips() {
    let temp = tempfile::tempdir().unwrap();
    let identity = Identity { node: NodeId(1), directory: 2, cluster: None };
    let state = JournalState { deleted_through: 3, ..JournalState::default() };
    // More buffers in one append than one system call takes, some of them empty.
    let mut all = entries(1500, 100);
    all.extend(entries_after(head_of(&all), 2, 3, 0));
    all.extend(entries_after(head_of(&all), 2, 6, 256 << 10));
    {
        let dir = DataDir::open(Arc::new(OsDisk), temp.path()).unwrap();
        dir.store_identity(&identity).unwrap();
        Journal::start(&dir, &state, 2, |_| 0).unwrap();
        dir.record_page_cache().unwrap();
        let mut log = open(&dir, 0, 1 << 20);
        log.append(&all).unwrap();
        log.sync_job().run().unwrap();
        checkpoint(&mut log, &all[..1000]);
    }

    let dir = DataDir::open(Arc::new(OsDisk), temp.path()).unwrap();
    assert_eq!(dir.load_identity().unwrap(), Some(identity));
    assert_eq!(Journal::recover(&dir).unwrap(), Some(state));
    assert_eq!(dir.page_cache_survived(), OsDisk.cache_identity(temp.path()).is_some());
    let found = scan(&dir);
    assert_eq!(found.scan.ending, Ending::Clean);
    assert_same(&found.entries, &all[1000..]);
    assert_same(&read_all(&found.scan.open(OpNumber(1200), 1 << 20).unwrap()), &all);
    Log::remove(&dir, GROUP).unwrap();
    assert!(OsDisk.list(&temp.path().join("groups")).unwrap().is_empty());
}

#[test]
fn reads_on_another_thread_see_only_entries_that_were_there_when_they_were_made() {
    let temp = tempfile::tempdir().unwrap();
    let dir = DataDir::open(Arc::new(OsDisk), temp.path()).unwrap();
    let mut log = open(&dir, 0, 200_000);
    let mut all = Vec::new();
    for view in 1..60 {
        let keep = all.len() + 2;
        let more = entries_after(head_of(&all), view, 30, 9_000);
        log.append(&more).unwrap();
        all.extend(more);
        let job = log.read_job(Seek::Op(OpNumber(keep as u64)), ALL, usize::MAX);
        let reader = thread::spawn(|| job.run());
        log.cut(OpNumber(keep as u64)).unwrap();

        let found = reader.join().unwrap().unwrap();
        assert_same(&found, &all[keep - 1..][..found.len().max(1)]);
        all.truncate(keep);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_recent_kernel_names_its_page_cache() {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|n| n.parse().ok()).collect();
    let identity = OsDisk.cache_identity(&std::env::temp_dir());
    assert!(identity.is_some() || version < vec![6, 8], "Linux {release} has unique mount ids");
    assert_eq!(identity, OsDisk.cache_identity(&std::env::temp_dir()));
}
