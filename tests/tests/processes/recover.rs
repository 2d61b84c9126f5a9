//! `cluster recover`: going on without a lost quorum.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use serde_json::json;
use stamplog_tests::{Process, wait_for, wait_until};

use crate::http::Scrape;
use crate::support::{Fixture, array, files_containing, number, position, text};

#[test]
fn a_lone_survivor_goes_on_and_empty_nodes_make_the_cluster_whole_again() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("orders");
    cluster.produce("orders", text(0..100));
    assert!(cluster.run("cluster recover").succeeds().text().contains("nothing to recover"));
    cluster.wait_healthy();
    cluster.kill(1);
    cluster.kill(2);

    let plan = cluster.json("cluster recover --dry-run");
    assert_eq!(plan["lost_nodes"], json!([1, 2]));
    assert_eq!(
        (&plan["logs"][1]["topic"], &plan["logs"][1]["stored_offset"]),
        (&json!("default/orders"), &json!(100))
    );
    let refused =
        cluster.run("cluster recover --uncommitted keep").exits(1, &["not carried out", "--yes"]);
    assert!(refused.text().contains("will be lost"), "{}", refused.text());
    assert_eq!(cluster.json("cluster recover --dry-run"), plan);

    cluster.run("cluster recover --yes --uncommitted keep").succeeds();
    let ack = cluster.feed("produce orders --print-acks", "after\n").succeeds();
    assert!(ack.text()["0 ".len()..].trim().parse::<u64>().unwrap() > 100 + (1 << 32));
    cluster.create("later");
    cluster.produce("later", "new\n");
    let status = cluster.run("cluster status --json").exits(1, &[]).json();
    assert!(array(&status["losses"]).iter().any(|loss| loss["start_offset"] == 100), "{status}");
    let scrape = Scrape::of(&cluster.http(0));
    assert_eq!(
        ["losses_total", "gaps"].map(|it| scrape.sum(it)),
        [array(&status["losses"]).len() as u64; 2]
    );

    cluster.kill(0);
    cluster.start(0);
    let mut old = Process::spawn(&mut cluster.node_command(1, &cluster.data_dir(1)));
    old.wait().exits(1, &["given up", "empty directory"]);
    cluster.wipe(1);
    cluster.start(1);
    wait_until("a quorum of two", || {
        let status = cluster.run("cluster status --json").json();
        array(&status["problems"]).len() == 1 && status["nodes"][1]["up"] == true
    });
    cluster.wipe(2);
    cluster.start(2);
    cluster.wait_healthy();
    cluster.kill(0);
    cluster.assert_holds("orders", &(text(0..100) + "after\n"));
}

#[test]
fn what_a_lost_command_may_have_made_is_not_taken_to_be_new() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("old");
    cluster.wait_healthy();
    cluster.kill(1);
    cluster.kill(2);
    cluster.run("cluster recover --yes --uncommitted keep").succeeds();
    for node in [1, 2] {
        cluster.wipe(node);
        cluster.start(node);
    }
    cluster.wait_healthy();

    cluster.create("new");
    let first_offsets = ["old", "new"].map(|topic| {
        cluster.run(&format!("topic alter {topic} --partitions 2")).succeeds();
        let ack = cluster.feed(&format!("produce {topic} -p 1 --print-acks"), "x\n").succeeds();
        ack.text()["1 ".len()..].trim().parse::<u64>().unwrap()
    });
    assert!(first_offsets[0] >= 1 << 32 && first_offsets[1] == 0, "{first_offsets:?}");

    assert_eq!(cluster.consume("new -g readers"), "x\n");
    cluster.wait_healthy();
    let status = cluster.json("cluster status");
    let own = array(&status["losses"]).iter().filter(|loss| loss["topic"] == "");
    assert!(own.filter_map(|loss| number(&loss["partition"])).eq(0..5), "{status}");
}

#[test]
fn the_operator_must_decide_about_records_that_may_not_be_committed() {
    for (choice, bound) in [("keep", "stored_offset"), ("drop", "kept_offset")] {
        let mut cluster = Fixture::healthy(3);
        cluster.create("orders");
        cluster.wait_healthy();
        // So that the survivor is sure of the topic itself.
        cluster.terminate(0);
        cluster.start(0);
        cluster.wait_healthy();
        let mut written = 0;
        // A restart knows only the commit number that was last saved, which is usually behind.
        let log = wait_for("records that the survivor does not know to be committed", || {
            for _ in 0..2 {
                cluster.produce("orders", text(written..written + 1));
                written += 1;
            }
            cluster.kill_all();
            cluster.start(0);
            let plan = wait_for("a plan", || {
                let plan = cluster.run("cluster recover --dry-run --json");
                plan.status.success().then(|| plan.json())
            });
            let log = plan["logs"][1].clone();
            if log["stored_offset"] != log["kept_offset"] {
                return Some(log);
            }
            cluster.start(1);
            cluster.start(2);
            cluster.wait_healthy();
            None
        });

        cluster.run("cluster recover --yes").exits(1, &["not carried out", "--uncommitted"]);
        cluster.run(&format!("cluster recover --yes --uncommitted {choice}")).succeeds();
        cluster.assert_holds("orders", &text(0..number(&log[bound]).unwrap()));
    }
}

#[test]
fn the_only_copy_can_be_cut_at_its_damage() {
    let mut cluster = Fixture::healthy(1);
    cluster.create("orders");
    ["before\n", "rotten\n", "behind\n"].iter().for_each(|line| cluster.produce("orders", line));
    cluster.terminate(0);
    let segment = files_containing(&cluster.data_dir(0), "rotten").remove(0);
    let at = position(&fs::read(&segment).unwrap(), "rotten").unwrap() as u64;
    File::options().write(true).open(&segment).unwrap().write_all_at(b"g", at).unwrap();
    cluster.start(0);
    wait_until("the node to serve", || cluster.run("topic list").status.success());
    cluster.run("consume orders --until-end").exits(1, &["cluster recover"]);

    assert!(
        cluster.run("cluster recover --yes").succeeds().text().contains("from 1 on, cut at damage")
    );
    cluster.produce("orders", "after\n");
    cluster.assert_holds("orders", "before\nafter\n");
    cluster.wait_healthy();
}

#[test]
fn a_partition_without_any_replica_is_beyond_help_and_costs_no_node() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("single --replicas 1");
    cluster.produce("single", "kept\n");
    let node = cluster.primary("single");
    cluster.terminate(node);
    cluster.run("cluster recover --yes").exits(1, &["cannot help"]);
    cluster.start(node);
    cluster.wait_healthy();
    cluster.assert_holds("single", "kept\n");
}

#[test]
fn a_node_that_was_replaced_behind_the_survivors_back_is_given_up_too() {
    let mut cluster = Fixture::healthy(5);
    cluster.kill(0);
    cluster.kill(1);
    cluster.wipe(1);
    cluster.start(1);
    let url = format!("--url stamplog://{}", cluster.ports().client(1));
    wait_until("the replacement to join", || {
        cluster.run(&format!("topic list {url}")).status.success()
    });
    (1..5).for_each(|node| cluster.kill(node));

    cluster.start(0);
    wait_until("a plan", || cluster.run("cluster recover --dry-run").status.success());
    cluster.run("cluster recover --yes --uncommitted keep").succeeds();
    let mut old = Process::spawn(&mut cluster.node_command(1, &cluster.data_dir(1)));
    old.wait().exits(1, &["given up"]);
}

#[test]
fn one_command_also_recovers_the_topics_that_only_the_recovered_metadata_shows() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("fresh");
    cluster.produce("fresh", "kept\n");
    cluster.wait_healthy();
    cluster.kill_all();
    // The survivor is sure of the topic only if it saved its commit number before the kill.
    cluster.start(0);
    wait_until("a plan", || cluster.run("cluster recover --dry-run").status.success());
    cluster.run("cluster recover --yes --uncommitted keep").succeeds();
    cluster.assert_holds("fresh", "kept\n");
}
