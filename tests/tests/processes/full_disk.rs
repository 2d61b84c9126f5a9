//! Disks with less room than the reserve.

use stamplog_tests::wait_until;

use crate::support::{Fixture, text};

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

    cluster.terminate(1);
    cluster.start(1);
    cluster.produce("kept", text(100..200));
    cluster.assert_holds("kept", &text(0..200));
}
