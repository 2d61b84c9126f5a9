//! Disks with less room than the reserve, or none at all.

use std::fs;

use stamplog_tests::{Mount, wait_until};

use crate::http::Scrape;
use crate::support::{Fixture, files_containing, text};

/// More than any disk has free, so that a node takes itself for full.
const NO_ROOM: &str = "--disk-reserve 100000GiB";

#[test]
fn full_backups_refuse_records_clearly_and_leave_the_rest_working() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("kept");
    cluster.create("spare");
    cluster.produce("kept", text(0..100));
    cluster.wait_healthy();
    for node in [1, 2] {
        cluster.terminate(node);
        cluster.start_with(node, NO_ROOM);
    }
    wait_until("the node with room to lead", || cluster.primary("kept") == 0);

    let url = format!("--url {}?timeout=2s", cluster.url());
    cluster.feed(&format!("produce kept {url}"), "refused\n").exits(1, &["disk is full"]);
    cluster.assert_holds("kept", &text(0..100));
    cluster.run("topic delete spare").succeeds();
    let scrape = Scrape::of(&cluster.http(1));
    assert!((1..scrape.sum("disk_reserve_bytes")).contains(&scrape.sum("disk_free_bytes")));

    cluster.terminate(1);
    cluster.start(1);
    cluster.produce("kept", text(100..200));
    cluster.assert_holds("kept", &text(0..200));
    wait_until("the full node to show its lag", || {
        let scrape = Scrape::of(&cluster.http(2));
        ["replica_lag_records", "replica_max_lag_records"].map(|it| scrape.sum(it)) == [100; 2]
    });
}

#[test]
fn a_disk_that_another_program_fills_to_the_last_byte_is_survived() {
    let mut cluster = Fixture::idle(1);
    let _disk = match Mount::new("tmpfs", "size=16m", "tmpfs", &cluster.data_dir(0)) {
        Ok(disk) => disk,
        Err(error) => return eprintln!("skipped: cannot mount a small file system: {error}"),
    };
    let flags = "--disk-reserve 2MiB";
    cluster.start_all(flags);
    cluster.create("kept --durability persisted");
    cluster.create("spare");
    cluster.produce("kept", text(0..100));
    cluster.produce("spare", "spare record\n".repeat(200_000));
    let filler = cluster.data_dir(0).join("filler");
    let filled = fs::write(&filler, vec![0; 16 << 20]).unwrap_err();
    assert_eq!(filled.kind(), std::io::ErrorKind::StorageFull);

    let refused = format!("produce kept --url {}?timeout=2s", cluster.url());
    cluster.feed(&refused, "refused ".repeat(10_000)).exits(1, &["space"]);
    assert!(Scrape::of(&cluster.http(0)).sum("disk_write_failures_total") > 0);
    cluster.assert_holds("kept", &text(0..100));

    // A start writes a new journal, for which the reserve would have kept room.
    cluster.kill(0);
    cluster.start_with(0, flags);
    cluster.reap(0).exits(1, &["journal", "free some space"]);
    let filler = fs::File::options().write(true).open(filler).unwrap();
    filler.set_len(filler.metadata().unwrap().len() - (1 << 20)).unwrap();
    cluster.start_with(0, flags);
    wait_until("the node to serve", || cluster.run("topic list").status.success());
    cluster.feed(&refused, "refused\n").exits(1, &["disk is full"]);
    cluster.assert_holds("kept", &text(0..100));
    cluster.run("topic delete spare").succeeds();
    wait_until("its files to go", || {
        files_containing(&cluster.data_dir(0), "spare rec").is_empty()
    });

    cluster.produce("kept", text(100..200));
    cluster.assert_holds("kept", &text(0..200));
    cluster.terminate(0).succeeds();
    cluster.run("inspect node-0").succeeds();
}
