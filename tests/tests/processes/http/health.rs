//! The probes, through a node's life.

use stamplog_tests::{wait_for, wait_until};

use super::Scrape;
use crate::support::{Fixture, text};

#[test]
fn a_node_is_ready_once_it_has_caught_up_and_stays_so_without_a_quorum() {
    let mut cluster = Fixture::idle(3);
    let http = cluster.http(0);
    let probes = || ["live", "ready"].map(|it| http.get(&format!("/health/{it}")).status);
    cluster.start(0);
    http.wait_listening();
    assert_eq!(probes(), [200, 503]);
    http.get("/api/topics").fails(503, "is starting");
    (1..3).for_each(|node| cluster.start(node));
    http.wait_ready();
    cluster.wait_healthy();

    cluster.create("notes --partitions 3");
    cluster.terminate(0);
    cluster.produce("notes", text(0..20_000));
    cluster.wipe(0);
    cluster.start(0);
    http.wait_ready();
    let scrape = Scrape::of(&http);
    let state = ["replicas", "suspect_replicas", "replica_lag_records"].map(|it| scrape.sum(it));
    assert_eq!(state, [4, 0, 0]);

    (1..3).for_each(|node| cluster.kill(node));
    wait_until("the node to miss its quorum", || {
        Scrape::of(&http).sum("unavailable_replicas") == 4
    });
    wait_until("a ready node", || probes() == [200, 200]);
}

#[test]
fn a_wiped_node_shows_its_suspect_replicas_until_it_can_refill_them() {
    let mut cluster = Fixture::healthy(5);
    cluster.create_led("t --replicas 3");
    let replicas = cluster.json("topic describe t")["partitions"][0]["replicas"].take();
    let [wiped, away] = [0, 1].map(|index| replicas[index].as_u64().unwrap() as usize);
    cluster.produce("t", "kept\n");
    [wiped, away].into_iter().for_each(|node| cluster.kill(node));
    cluster.wipe(wiped);
    cluster.start(wiped);
    let http = cluster.http(wiped);
    http.wait_listening();
    wait_until("its metrics", || http.get("/metrics").status == 200);
    wait_until("a suspect", || Scrape::of(&http).sum("suspect_replicas") > 0);
    cluster.start(away);
    wait_until("none", || Scrape::of(&http).sum("suspect_replicas") == 0);
}

#[test]
fn a_node_is_not_ready_while_one_of_its_partitions_has_no_primary() {
    let mut cluster = Fixture::healthy(3);
    cluster.create_led("pairs --partitions 3 --replicas 2");
    cluster.terminate(2);
    cluster.terminate(0);
    cluster.start(0);
    let http = cluster.http(0);
    http.wait_listening();
    wait_until("the metadata's quorum", || http.get("/api/topics").status == 200);
    assert_eq!(http.get("/health/ready").body, "not ready\n");
    cluster.start(2);
    http.wait_ready();
}

#[test]
fn a_node_that_joins_is_ready_before_its_replicas_have_come_and_is_seen_by_all() {
    let mut cluster = Fixture::idle(1);
    cluster.start_all("--move-rate 1KiB");
    cluster.create("notes");
    cluster.produce("notes", text(0..60_000));
    cluster.join(1, 0, "");
    let http = cluster.http(1);
    // A node that has only just joined may know no controller yet, and then asks for another try.
    let altered = wait_for("an answer", || {
        Some(http.send("PATCH /api/topics/default/notes", r#"{"replicas": 2}"#))
            .filter(|reply| reply.status != 503)
    });
    assert_eq!(altered.json()["replicas"], 2);
    wait_until("the move", || Scrape::of(&http).sum("replicas") == 2);
    http.wait_ready();
    let scrape = Scrape::of(&http);
    assert_eq!(
        ["moves", "replica_lag_records", "suspect_replicas"].map(|it| scrape.sum(it)),
        [1, 0, 0]
    );
    assert_eq!(http.get("/api/topics/default/notes/records?from=-1").json()["next_offset"], 60_000);
    for http in [cluster.http(0), http] {
        assert_eq!(Scrape::of(&http).sum("peer_up"), 1);
        assert_eq!(http.get("/api").json()["consoles"][1]["node"], 1);
    }
}
