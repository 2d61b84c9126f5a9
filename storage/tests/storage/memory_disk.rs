//! The simulated disk really does what the other tests rely on it to do.

use std::collections::BTreeSet;
use std::io::IoSlice;
use std::path::Path;

use stamplog_storage::Disk;
use stamplog_storage::memory::MemoryDisk;

/// What a power cut leaves of 1,000 synced ones followed by 2,000 unsynced twos.
fn after_power_cut(seed: u64) -> Option<Vec<u8>> {
    let disk = MemoryDisk::new(seed);
    let file = disk.create(Path::new("f")).unwrap();
    file.write_at(0, &[IoSlice::new(&[1; 1000])]).unwrap();
    file.sync().unwrap();
    file.write_at(1000, &[IoSlice::new(&[2; 2000])]).unwrap();
    disk.power_cut();
    assert!(file.len().is_err());
    disk.contents(Path::new("f")).ok()
}

#[test]
fn a_power_cut_has_every_outcome_and_the_same_one_for_a_seed() {
    let mut outcomes = BTreeSet::new();
    for seed in 0..300 {
        let left = after_power_cut(seed);
        assert_eq!(left, after_power_cut(seed));
        outcomes.insert(match left.as_ref().map(|bytes| bytes.strip_prefix(&[1; 1000]).unwrap()) {
            None => "unnamed",
            Some([]) => "lost",
            Some(tail) if tail.len() < 2000 => "torn",
            Some(tail) if !tail.contains(&2) => "zeros",
            Some(tail) if tail.contains(&0) => "holes",
            Some(_) => "kept",
        });
    }
    assert_eq!(outcomes.len(), 6, "{outcomes:?}");
}

#[test]
fn writes_before_a_failed_sync_stay_visible_but_are_never_saved() {
    let disk = MemoryDisk::new(0);
    let path = Path::new("/f");
    let file = disk.create(path).unwrap();
    disk.sync_dir(Path::new("/")).unwrap();
    file.write_at(0, &[IoSlice::new(b"abc")]).unwrap();
    disk.fail_next_sync();
    assert!(file.sync().is_err());
    file.sync().unwrap();
    assert_eq!(disk.contents(path).unwrap(), b"abc");
    assert_eq!(disk.synced_view().contents(path).unwrap(), [0; 3]);

    disk.wipe();
    assert_eq!(disk.files(), []);
}
