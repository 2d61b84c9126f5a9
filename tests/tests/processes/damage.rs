//! A byte of a segment changes on disk.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use stamplog_tests::wait_until;

use crate::support::{Fixture, files_containing, position, text};

const PAYMENT: &str = "pay 100 to Ann\n";

/// Fills the topic `ledger`, with the payment early in its first segment. Returns its text.
fn fill_ledger(cluster: &Fixture) -> String {
    cluster.create("ledger --durability persisted --segment-size 1MiB");
    let parts = [text(0..100), PAYMENT.to_owned(), text(100..20_000)];
    parts.iter().for_each(|part| cluster.produce("ledger", part));
    parts.concat()
}

fn raise_the_payment(cluster: &Fixture, node: usize) {
    let [segment] = &files_containing(&cluster.data_dir(node), "pay 100")[..] else {
        panic!("the payment is not in exactly one file");
    };
    let digit = position(&fs::read(segment).unwrap(), "pay 100").unwrap() + "pay ".len();
    File::options().write(true).open(segment).unwrap().write_all_at(b"9", digit as u64).unwrap();
}

#[test]
fn the_only_copy_is_not_served_once_it_is_damaged() {
    let cluster = Fixture::healthy(1);
    fill_ledger(&cluster);
    raise_the_payment(&cluster, 0);
    let outcome = cluster.run("consume ledger --until-end").exits(1, &["checksum"]);
    assert!(text(0..100).starts_with(outcome.text()), "served:\n{}", outcome.text());
}

#[test]
fn a_restart_does_not_hide_the_damage_of_the_only_copy() {
    let mut cluster = Fixture::healthy(1);
    fill_ledger(&cluster);
    cluster.kill(0);
    raise_the_payment(&cluster, 0);
    cluster.start(0);
    wait_until("the node to serve or to give up", || {
        !cluster.process(0).is_running() || cluster.run("topic list").status.success()
    });

    // Who reports it depends on how far the log was marked as synced before the kill.
    if cluster.process(0).is_running() {
        let outcome = cluster.run("consume ledger --until-end");
        assert!(!outcome.text().contains("pay 900"));
        let reported = ["checksum", "lost"].iter().any(|word| outcome.stderr.contains(word));
        assert!(reported, "the log ends silently after {} lines", outcome.text().lines().count());
    } else {
        cluster.process(0).wait().exits(1, &["checksum", ".log"]);
    }
}

#[test]
fn a_damaged_copy_does_not_spread_to_the_others() {
    let mut cluster = Fixture::healthy(3);
    let written = fill_ledger(&cluster);
    cluster.wait_healthy();
    let damaged = cluster.primary("ledger");
    cluster.kill(damaged);
    raise_the_payment(&cluster, damaged);
    cluster.start(damaged);
    cluster.wait_healthy();

    cluster.kill(damaged);
    cluster.assert_holds("ledger", &written);
    for node in cluster.nodes().filter(|&node| node != damaged) {
        assert_eq!(files_containing(&cluster.data_dir(node), "pay 900").len(), 0);
    }
}
