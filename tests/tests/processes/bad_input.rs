//! Each mistake gets an error that names its cause, and loses nothing.

use std::io::Write;
use std::net::TcpListener;
use std::{env, fs, thread};

use stamplog_tests::{Cluster, Process};

use crate::support::{Fixture, binary};

#[test]
fn wrong_usage_exits_with_2_and_names_the_flag() {
    let cluster = Fixture::idle(1);
    for (arguments, words) in [
        ("topic create t --segment-size 1parsec", &["--segment-size", "parsec", "MiB"][..]),
        ("topic create t --durability strong", &["--durability", "persisted"]),
        ("topic create t --partitions 0", &["--partitions"]),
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
fn wrong_topics_and_partitions_are_named() {
    let cluster = Fixture::healthy(1);
    for command in ["produce", "consume", "topic describe", "topic delete"] {
        cluster.feed(&format!("{command} missing"), "x\n").exits(1, &["topic", "missing"]);
    }
    for command in ["produce", "consume", "topic create"] {
        cluster.feed(&format!("{command} ../x"), "x\n").exits(1, &["name", "../x"]);
    }
    cluster.run("topic create wide --replicas 3").exits(1, &["replicas"]);
    cluster.run("topic create nowhere/orders").exits(1, &["stream", "nowhere"]);

    cluster.create("orders");
    cluster.produce("orders", "kept\n");
    cluster.run("topic create orders").exits(1, &["orders", "exists"]);
    for command in ["produce", "consume"] {
        cluster.feed(&format!("{command} orders -p 1"), "x\n").exits(1, &["partition 1"]);
    }
    assert_eq!(cluster.consume("orders"), "kept\n");
    assert_eq!(cluster.json("topic list").as_array().unwrap().len(), 1);
}

#[test]
fn the_largest_record_is_taken_and_one_byte_more_is_not() {
    let cluster = Fixture::healthy(3);
    cluster.create("large");
    let largest = "x".repeat(8 << 20);
    let outcome = cluster.feed("produce large", format!("a\n{largest}\n{largest}x\nb\n"));
    outcome.exits(1, &["line 3", "8 MiB", "2 lines were acknowledged"]);
    cluster.feed("produce large -k k", &largest).exits(1, &["line 1", "limit"]);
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
    cluster.feed("produce orders", b"\xff\xfee\0\n\0").exits(1, &["UTF-16"]);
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

    cluster.kill(0);
    let mut stranger = Process::spawn(&mut cluster.node_command(0, &other.data_dir(0)));
    stranger.wait().exits(1, &["cluster", other.data_dir(0).to_str().unwrap()]);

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
    refused(no_shards.args(["--shards", "0"]), &["shards"]);
    refused(not_a_peer, &["peers", "4"]);
    assert!(!cluster.data_dir(0).exists());
}
