use std::path::Path;
use std::sync::Arc;

use stamplog_storage::memory::MemoryDisk;
use stamplog_storage::{
    Card, Cluster, DataDir, Disk, Identity, Journal, JournalState, Member, OpenError,
};
use stamplog_vsr::{Configuration, Incarnation, NodeId};

use crate::support::*;

fn identity(incarnation: u64) -> Identity {
    let card = Card { revision: 3, address: "höst:7".into(), rack: "a".into() };
    let member = Member {
        node: NodeId(2),
        directory: 9,
        incarnation: Incarnation(incarnation),
        is_gone: true,
        card,
    };
    let metadata = Configuration::new(4, vec![NodeId(1)]).unwrap();
    let cluster = Cluster { id: u128::MAX - 1, members: vec![member], metadata };
    Identity { node: NodeId(1), directory: 1 << 100, cluster: (incarnation > 0).then_some(cluster) }
}

fn with_identity(disk: &MemoryDisk) -> DataDir {
    let dir = data_dir(disk);
    dir.store_identity(&identity(1)).unwrap();
    dir
}

#[test]
fn the_lock_lasts_until_the_last_clone_or_the_process_goes() {
    let disk = MemoryDisk::new(0);
    let try_open = || DataDir::open(Arc::new(disk.clone()), Path::new(ROOT));
    let first = data_dir(&disk);
    let clone = first.clone();
    drop(first);
    assert!(matches!(try_open(), Err(OpenError::Locked { .. })));

    disk.kill();
    let second = try_open().unwrap();
    drop(clone);
    assert_fails_with(try_open(), "another process is using it");
    drop(second);
    assert!(try_open().is_ok());
}

#[test]
fn the_directory_becomes_durable_even_if_its_creation_was_interrupted() {
    at_every_crash_point(
        MemoryDisk::clone,
        |disk| DataDir::open(Arc::new(disk), Path::new(ROOT)).is_ok(),
        |disk, _| {
            drop(data_dir(disk));
            assert!(disk.synced_view().list(Path::new(ROOT)).is_ok());
        },
    );
}

#[test]
fn only_an_unused_directory_has_no_identity() {
    let disk = MemoryDisk::new(0);
    let dir = data_dir(&disk);
    disk.create_dir(&dir.path().join("lost+found")).unwrap();
    assert_eq!(dir.load_identity().unwrap(), None);

    Journal::start(&dir, &JournalState::default(), 1, |_| 0).unwrap();
    assert!(matches!(dir.load_identity(), Err(OpenError::IdentityLost { .. })));

    let (_, dir, _) = synced_log(&entries(1, 10), 1000);
    assert!(matches!(dir.load_identity(), Err(OpenError::IdentityLost { .. })));

    let disk = MemoryDisk::new(0);
    let dir = with_identity(&disk);
    disk.files().iter().for_each(|(path, _)| disk.flip_byte(path, 30).unwrap());
    assert!(matches!(dir.load_identity(), Err(OpenError::IdentityLost { .. })));
}

#[test]
fn a_damaged_or_missing_copy_of_the_identity_is_rewritten() {
    let disk = MemoryDisk::new(0);
    let dir = with_identity(&disk);
    assert_eq!(disk.files().len(), 2);
    for (path, len) in disk.files() {
        let intact = disk.contents(&path).unwrap();
        let expect_repair = || {
            assert_eq!(dir.load_identity().unwrap(), Some(identity(1)));
            assert_eq!(disk.synced_view().contents(&path).unwrap(), intact);
        };
        for at in 0..len {
            disk.flip_byte(&path, at).unwrap();
            expect_repair();
            disk.truncate_file(&path, at).unwrap();
            expect_repair();
        }
        disk.remove_file(&path).unwrap();
        expect_repair();
    }
}

#[test]
fn the_newer_copy_of_the_identity_wins() {
    for stale in ["identity.a", "identity.b"] {
        let disk = MemoryDisk::new(0);
        let dir = with_identity(&disk);
        let path = dir.path().join(stale);
        let old = disk.contents(&path).unwrap();
        dir.store_identity(&identity(2)).unwrap();
        overwrite(&disk, &path, 0, &old);
        assert_eq!(dir.load_identity().unwrap(), Some(identity(2)));
    }
}

#[test]
fn an_interrupted_store_leaves_one_identity_which_then_stays() {
    for before in [None, Some(identity(0))] {
        at_every_crash_point(
            |disk| {
                let dir = data_dir(disk);
                before.iter().for_each(|before| dir.store_identity(before).unwrap());
                dir
            },
            |dir| dir.store_identity(&identity(2)).is_ok(),
            |disk, stored| {
                let found = data_dir(disk).load_identity().unwrap();
                assert!(found == Some(identity(2)) || (!stored && found == before), "{found:?}");
                assert_eq!(data_dir(&disk.synced_view()).load_identity().unwrap(), found);
            },
        );
    }
}

#[test]
fn a_full_disk_keeps_the_old_identity_and_still_loads_it() {
    let disk = MemoryDisk::new(0);
    let dir = with_identity(&disk);
    disk.set_capacity(disk.used_bytes() * 7 / 4);
    let error = dir.store_identity(&identity(2)).unwrap_err();
    assert!(!error.is_fatal() && error.to_string().contains("free some space"), "{error}");

    disk.flip_byte(&dir.path().join("identity.b"), 0).unwrap();
    disk.set_capacity(0);
    assert_eq!(dir.available_bytes().unwrap(), 0);
    assert_eq!(dir.load_identity().unwrap(), Some(identity(1)));
}

#[test]
fn a_newer_identity_is_refused_and_left_alone() {
    let disk = MemoryDisk::new(0);
    let dir = with_identity(&disk);
    make_newer(&disk, &dir.path().join("identity.b"));
    assert_fails_with(dir.load_identity(), "identity.b: it has format version 2");
    assert_fails_with(dir.load_identity(), "run the newer release");
}

#[test]
fn a_newer_page_cache_token_is_refused() {
    let disk = MemoryDisk::new(0);
    data_dir(&disk).record_page_cache().unwrap();
    make_newer(&disk, &Path::new(ROOT).join("page-cache"));
    let opened = DataDir::open(Arc::new(disk), Path::new(ROOT));
    assert_fails_with(opened, "page-cache: it has format version 2");
}

#[test]
fn the_page_cache_is_trusted_only_on_an_intact_token_from_this_boot() {
    let disk = MemoryDisk::new(0);
    let dir = data_dir(&disk);
    assert!(!dir.page_cache_survived());
    dir.record_page_cache().unwrap();
    disk.kill();
    let dir = data_dir(&disk);
    assert!(dir.page_cache_survived());

    let (token, len) = disk.files().remove(0);
    for at in 0..len {
        disk.flip_byte(&token, at).unwrap();
        assert!(!dir.page_cache_survived());
        dir.record_page_cache().unwrap();
    }
    dir.distrust_page_cache();
    assert!(!dir.page_cache_survived());

    dir.record_page_cache().unwrap();
    disk.open(&token).unwrap().sync().unwrap();
    disk.sync_dir(dir.path()).unwrap();
    disk.power_cut();
    assert!(!data_dir(&disk).page_cache_survived());
}
