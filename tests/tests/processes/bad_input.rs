//! Each mistake gets an error that names its cause, and loses nothing.

use std::io::Write;
use std::net::TcpListener;
use std::{env, fs, thread};

use stamplog_tests::{Cluster, Process, wait_until};

use crate::support::{Fixture, binary};

#[test]
fn wrong_usage_exits_with_2_and_names_the_flag() {
    let cluster = Fixture::idle(1);
    for (arguments, words) in [
        ("topic create t --segment-size 1parsec", &["--segment-size", "parsec", "MiB"][..]),
        ("topic create t --durability strong", &["--durability", "persisted"]),
        ("topic create t --partitions 0", &["--partitions"]),
        ("topic create t --partitions 10001", &["--partitions", "1 to 10000"]),
        ("topic create t --partitions -1", &["--partitions", "1 to 10000"]),
        ("bench --partitions 10001", &["--partitions", "1 to 10000"]),
        ("topic create t --replicas 6", &["--replicas", "1 to 5"]),
        ("topic create t --segment-size 1023", &["--segment-size", "1 KiB to 2 GiB"]),
        ("topic create t --segment-size 3GiB", &["--segment-size", "1 KiB to 2 GiB"]),
        ("topic create ../x", &["name", "../x"]),
        ("topic describe a/b/c", &["name", "a/b/c"]),
        ("topic delete ..", &["name", ".."]),
        ("produce größe", &["name", "ASCII"]),
        ("consume a*", &["name", "'*'"]),
        ("dev --data-dir ~/data", &["--data-dir", "full path"]),
        ("produce t -H trace", &["--header", "NAME=VALUE"]),
        ("produce t -k a -K :", &["--key", "--key-separator"]),
        ("produce t --key-separator=", &["--key-separator", "empty"]),
        ("consume t --from middle", &["--from", "start"]),
        ("cluster status --wait soon", &["--wait", "soon"]),
        ("bench --batch 0", &["--batch"]),
        ("topic rename t", &["rename"]),
    ] {
        assert_eq!(cluster.run(arguments).exits(2, words).text(), "");
    }
}

#[test]
fn a_wrong_connection_string_is_explained() {
    let cluster = Fixture::idle(1);
    let address = cluster.ports().client(0);
    for (url, cause) in [
        (format!("http://{address}"), "stamplog://"),
        (format!("stamplog://{address}0000"), "port"),
        (format!("stamplog://{address}?colour=red"), "colour"),
        (format!("stamplog://{address}?timeout=soon"), "soon"),
    ] {
        cluster.run(&format!("topic list --url {url}")).exits(2, &["--url", cause]);
    }
    let nobody_listens = format!("topic list --url stamplog://{address}?timeout=500ms");
    cluster.run(&nobody_listens).exits(1, &[&address, "refused"]);
}

#[test]
fn a_port_that_is_not_for_clients_is_suspected() {
    let cluster = Fixture::healthy(1);
    let peer = cluster.ports().peer(0);
    for command in ["topic list", "produce t", "consume t", "cluster status --wait 1m"] {
        cluster.run(&format!("{command} --url stamplog://{peer}")).exits(1, &[&peer, "peer port"]);
    }
    // Not even a follower waits for a cluster that it has never reached.
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("stamplog://{}?timeout=500ms", mute.local_addr().unwrap());
    cluster.run(&format!("consume t --url {url}")).exits(1, &["may not be a client port"]);
}

#[test]
fn an_advertised_address_that_fails_is_traced_to_its_node() {
    let mut cluster = Fixture::healthy(1);
    cluster.create("orders");
    cluster.produce("orders", "kept\n");
    let orders = format!("orders --url {}?timeout=2s", cluster.url());
    for advertised in [cluster.ports().client(4), cluster.ports().peer(0)] {
        cluster.terminate(0);
        cluster.start_all(&format!("--advertise {advertised}"));
        let words = ["reached the cluster", "node 0", &advertised, "--advertise"];
        cluster.feed(&format!("produce {orders}"), "x\n").exits(1, &words);
        cluster.run(&format!("consume {orders} --until-end")).exits(1, &words);
    }
}

#[test]
fn wrong_topics_and_partitions_are_named() {
    let cluster = Fixture::healthy(1);
    for command in ["produce", "consume", "topic describe", "topic delete"] {
        cluster.feed(&format!("{command} missing"), "x\n").exits(1, &["topic", "missing"]);
    }
    cluster.run("topic create wide --replicas 3").exits(1, &["replicas"]);
    cluster.run("topic create nowhere/orders").exits(1, &["stream", "nowhere"]);

    cluster.create("orders");
    cluster.produce("orders", "kept\n");
    cluster.run("topic create orders").exits(1, &["orders", "exists"]);
    for command in ["produce", "consume"] {
        cluster.feed(&format!("{command} orders -p 1"), "x\n").exits(1, &["partition 1"]);
    }
    cluster.run("produce orders -p 7").exits(1, &["no partition 7"]);
    assert!(!cluster.run("consume orders --from 9").exits(1, &["offset 9"]).stderr.contains("-p"));
    assert_eq!(cluster.consume("orders"), "kept\n");
    assert_eq!(cluster.json("topic list").as_array().unwrap().len(), 1);
}

#[test]
fn the_largest_record_is_taken_and_one_byte_more_is_not() {
    let cluster = Fixture::healthy(3);
    cluster.create("large");
    let largest = "x".repeat(8 << 20);
    let outcome = cluster.feed("produce large", format!("a\n{largest}\n{largest}x\nb\n"));
    outcome.exits(1, &["line 3", "8 MiB", "max-record-size", "2 lines were acknowledged"]);
    cluster.feed("produce large -k k", &largest).exits(1, &["line 1", "max-record-size"]);
    assert!(cluster.consume("large") == format!("a\n{largest}\n"));
}

#[test]
fn an_endless_line_is_refused() {
    let cluster = Fixture::healthy(1);
    cluster.create("endless");
    let mut producer = cluster.spawn("produce endless");
    let mut input = producer.take_stdin();
    let writer = thread::spawn(move || while input.write_all(&[b'x'; 1 << 16]).is_ok() {});
    producer.finish().exits(1, &["line 1", "8 MiB"]);
    writer.join().unwrap();
}

#[test]
fn lines_before_a_bad_one_are_delivered_and_lines_after_it_are_not() {
    let cluster = Fixture::healthy(1);
    cluster.create("orders");
    let json = "{\"value\":\"a\"}\n{\"amount\":3}\n{\"value\":\"b\"}\n";
    fs::write(cluster.folder().join("orders.jsonl"), json).unwrap();
    let outcome = cluster.run("produce orders --json --file orders.jsonl --print-acks");
    assert_eq!(outcome.exits(1, &["orders.jsonl line 2", "amount"]).text(), "0 0\n");

    cluster.feed("produce orders -K :", "k:c\nplain\nk:d\n").exits(1, &["line 2", "\":\""]);
    cluster.feed("produce orders", b"\xff\xfe\0\0e\0\0\0").exits(1, &["UTF-32"]);
    cluster.run("produce orders --file absent.txt").exits(1, &["absent.txt", "no such file"]);
    assert_eq!(cluster.consume("orders"), "a\nc\n");
}

#[test]
fn a_port_in_use_is_named() {
    let cluster = Fixture::idle(3);
    for address in [cluster.ports().client(0), cluster.ports().peer(0)] {
        let _occupant = TcpListener::bind(&address).unwrap();
        let mut node = Process::spawn(&mut cluster.node_command(0, &cluster.data_dir(0)));
        node.wait().exits(1, &[&address, "in use"]);
    }
}

#[test]
fn a_data_directory_serves_only_its_own_node() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("orders");
    cluster.produce("orders", "kept\n");
    let start_on_node_1s_data = |cluster: &Fixture| {
        Process::spawn(&mut cluster.node_command(0, &cluster.data_dir(1))).wait()
    };

    cluster.kill(0);
    start_on_node_1s_data(&cluster).exits(1, &["node-1"]);
    cluster.kill(1);
    let mut one_level_up = Process::spawn(&mut cluster.node_command(0, cluster.folder()));
    one_level_up.wait().exits(1, &[cluster.data_dir(0).to_str().unwrap()]);
    start_on_node_1s_data(&cluster).exits(1, &["node-1", "node 1", "node 0"]);

    cluster.start(0);
    cluster.start(1);
    cluster.wait_healthy();
    assert_eq!(cluster.consume("orders"), "kept\n");
}

#[test]
fn another_clusters_data_directory_is_refused() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("orders");
    cluster.produce("orders", "ours\n");
    let mut other = Cluster::new(&binary(), 3, &env::temp_dir());
    other.start_all("");
    other.run("topic create orders").succeeds();
    other.feed("produce orders", "theirs\n").succeeds();
    other.kill_all();

    // One peer's word does not show which of the two is wrong, so it only earns a warning.
    cluster.kill(0);
    cluster.kill(2);
    let mut stranger = Process::spawn(&mut cluster.node_command(0, &other.data_dir(0)));
    let dir = other.data_dir(0).display().to_string();
    let words = ["WARN", "node 1 belongs to another cluster", &dir, "correct the data directory"];
    wait_until("the warning", || {
        stranger.stderr().lines().any(|line| words.iter().all(|word| line.contains(word)))
    });
    cluster.start(2);
    stranger.wait().exits(1, &[&format!("cannot use {dir}: it holds the data of another cluster")]);

    cluster.start(0);
    cluster.wait_healthy();
    assert_eq!(cluster.consume("orders"), "ours\n");
    other.start_all("");
    assert_eq!(other.run("consume orders --until-end").succeeds().text(), "theirs\n");
}

#[test]
fn wrong_settings_stop_a_node_before_it_touches_anything() {
    let cluster = Fixture::idle(3);
    fs::write(cluster.folder().join("node.toml"), "# Tuning\r\nshard = 2\r\n").unwrap();
    let node = |id| cluster.node_command(id, &cluster.data_dir(0));
    let refused = |command, words: &[&str]| Process::spawn(command).wait().exits(2, words);

    let mut commands = [node(0), node(0), node(0), node(4)];
    let [unknown_key, wrong_variable, no_shards, not_a_peer] = &mut commands;
    refused(unknown_key.args(["--config", "node.toml"]), &["node.toml line 2", "`shard`"]);
    refused(wrong_variable.env("STAMPLOG_DISK_RESERVE", "lots"), &["STAMPLOG_DISK_RESERVE"]);
    refused(no_shards.args(["--shards", "0"]), &["--shards", "1 to 256"]);
    refused(not_a_peer, &["peers", "4"]);
    assert!(!cluster.data_dir(0).exists());
}
