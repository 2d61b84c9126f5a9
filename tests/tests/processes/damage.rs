//! Bytes of a segment change on disk.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use stamplog_tests::wait_until;

use crate::http::Scrape;
use crate::support::{Fixture, files_containing, position, text};

const PAYEES: [&str; 3] = ["Ann", "Bob", "Cyd"];

/// Fills the topic `ledger`, with a payment in each of three entries. Returns its text.
fn fill_ledger(cluster: &mut Fixture) -> String {
    cluster.create("ledger --durability persisted --segment-size 64KiB");
    let part = |n: usize| format!("pay 100 to {}\n{}", PAYEES[n], text(n * 1000..(n + 1) * 1000));
    let parts = [text(5000..5100), part(0), part(1), part(2)];
    parts.iter().for_each(|part| cluster.produce("ledger", part));
    cluster.wait_healthy();
    parts.concat()
}

/// A stopped cluster in which nodes 0 and 1 alone have the payments, and their text.
fn killed_after_paying_on_two() -> (Fixture, String) {
    let mut cluster = Fixture::healthy(3);
    cluster.create("ledger --durability persisted");
    cluster.wait_healthy();
    cluster.kill(2);
    let lines = PAYEES.map(|payee| format!("pay 100 to {payee}\n"));
    lines.iter().for_each(|line| cluster.produce("ledger", line));
    cluster.kill(0);
    cluster.kill(1);
    remove_redo_logs(&cluster);
    (cluster, lines.concat())
}

/// A replay would mend the damage before a start could meet it.
fn remove_redo_logs(cluster: &Fixture) {
    let files = files_containing(cluster.folder(), "STMPREDO");
    files.iter().for_each(|path| fs::remove_file(path).unwrap());
}

fn segment_with(cluster: &Fixture, node: usize, payee: &str) -> Option<PathBuf> {
    files_containing(&cluster.data_dir(node).join("groups"), &format!("pay 100 to {payee}")).pop()
}

fn raise_the_payment(cluster: &Fixture, node: usize, payee: &str) {
    let segment = segment_with(cluster, node, payee).expect("the payment is stored");
    let digit = position(&fs::read(&segment).unwrap(), &format!("100 to {payee}")).unwrap();
    File::options().write(true).open(segment).unwrap().write_all_at(b"9", digit as u64).unwrap();
}

fn is_whole(cluster: &Fixture, node: usize) -> bool {
    PAYEES.iter().all(|payee| segment_with(cluster, node, payee).is_some())
}

#[test]
fn the_only_copy_is_not_served_once_it_is_damaged() {
    let mut cluster = Fixture::healthy(1);
    fill_ledger(&mut cluster);
    raise_the_payment(&cluster, 0, "Ann");
    let outcome =
        cluster.run("consume ledger --until-end").exits(1, &["checksum", "no other replica"]);
    assert_eq!(outcome.text(), text(5000..5100));
    assert!(cluster.run("cluster status").exits(1, &[]).text().contains("checksum"));
    assert_eq!(Scrape::of(&cluster.http(0)).sum("holes"), 1);
}

#[test]
fn a_damaged_only_copy_stops_its_partition_and_nothing_else() {
    let mut cluster = Fixture::healthy(1);
    fill_ledger(&mut cluster);
    cluster.create("other");
    cluster.terminate(0);
    raise_the_payment(&cluster, 0, "Ann");
    cluster.start(0);
    wait_until("the node to serve", || cluster.run("topic list").status.success());

    cluster.produce("other", "still working\n");
    cluster.run("consume ledger --until-end").exits(1, &["checksum", ".log"]);
    assert!(segment_with(&cluster, 0, "Cyd").is_some(), "what follows the damage was cut");
    cluster.run("topic delete ledger").succeeds();
    cluster.wait_healthy();
    wait_until("the files to go", || segment_with(&cluster, 0, "Cyd").is_none());
}

#[test]
fn a_reader_gets_the_right_bytes_from_a_damaged_primary_which_repairs_itself() {
    let mut cluster = Fixture::idle(3);
    cluster.start_all("--scrub-rate 0");
    let written = fill_ledger(&mut cluster);
    let primary = cluster.primary("ledger");
    raise_the_payment(&cluster, primary, "Ann");
    fs::remove_file(segment_with(&cluster, primary, "Bob").unwrap()).unwrap();

    cluster.assert_holds("ledger", &written);
    assert!(is_whole(&cluster, primary));
    assert_eq!(cluster.primary("ledger"), primary);
    assert!(Scrape::of(&cluster.http(primary)).sum("repairs_total") >= 2);
}

#[test]
fn the_scrub_repairs_what_nobody_reads() {
    let mut cluster = Fixture::idle(3);
    cluster.start_all("--scrub-interval 100ms");
    fill_ledger(&mut cluster);
    for node in cluster.nodes() {
        raise_the_payment(&cluster, node, PAYEES[node]);
    }
    wait_until("all three repairs", || cluster.nodes().all(|node| is_whole(&cluster, node)));
    cluster.wait_healthy();
}

#[test]
fn replicas_that_all_start_with_different_damage_repair_each_other() {
    let mut cluster = Fixture::healthy(3);
    let written = fill_ledger(&mut cluster);
    cluster.kill_all();
    remove_redo_logs(&cluster);
    for node in cluster.nodes() {
        raise_the_payment(&cluster, node, PAYEES[node]);
    }
    cluster.start_all("--scrub-rate 0");

    assert!(cluster.nodes().all(|node| is_whole(&cluster, node)));
    cluster.assert_holds("ledger", &written);
    assert_eq!(cluster.json("cluster status")["losses"], serde_json::json!([]));
}

#[test]
fn damaged_metadata_is_repaired_and_deletes_nothing() {
    let mut cluster = Fixture::healthy(3);
    let written = fill_ledger(&mut cluster);
    cluster.create("later");
    cluster.wait_healthy();
    cluster.terminate(1);
    let log = files_containing(&cluster.data_dir(1).join("groups/0-0"), "ledger").remove(0);
    let intact = fs::read(&log).unwrap();
    let name = position(&intact, "ledger").unwrap() as u64;
    File::options().write(true).open(&log).unwrap().write_all_at(b"h", name).unwrap();
    cluster.start(1);
    cluster.wait_healthy();

    assert!(fs::read(&log).unwrap() == intact);
    assert!(is_whole(&cluster, 1));
    cluster.assert_holds("ledger", &written);
}

#[test]
fn a_replica_does_not_cut_what_another_damaged_one_needs() {
    let (mut cluster, written) = killed_after_paying_on_two();

    let segment = segment_with(&cluster, 0, "Ann").unwrap();
    let (first_entry, end) = (52, position(&fs::read(&segment).unwrap(), "Bob").unwrap());
    let file = File::options().write(true).open(segment).unwrap();
    file.write_all_at(&vec![0; end - first_entry], first_entry as u64).unwrap();
    raise_the_payment(&cluster, 1, "Cyd");
    cluster.start_all("");
    cluster.assert_holds("ledger", &written);
}

#[test]
fn a_log_that_is_cut_short_just_after_a_kill_does_not_outvote_the_record() {
    let (mut cluster, written) = killed_after_paying_on_two();
    let segment =
        File::options().write(true).open(segment_with(&cluster, 0, "Cyd").unwrap()).unwrap();
    segment.set_len(segment.metadata().unwrap().len() - 1).unwrap();

    cluster.start(0);
    cluster.start(2);
    wait_until("the two to wait for the third", || {
        cluster.run("topic describe ledger").text().contains("no quorum of trusted replicas")
    });
    cluster.start(1);
    cluster.assert_holds("ledger", &written);
}
