//! What goes in through `produce` and comes out of `consume`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Read};

use serde_json::{Value, json};
use stamplog_tests::{Process, wait_until};

use crate::support::{Fixture, number, text};

fn records(cluster: &Fixture, topic: &str) -> Vec<Value> {
    cluster.run(&format!("consume {topic} --until-end --json")).succeeds().json_lines()
}

#[test]
fn lines_are_bytes() {
    let cluster = Fixture::healthy(1);
    cluster.create("lines");
    fs::write(cluster.folder().join("input"), b"\xef\xbb\xbfa\r\n\n \xff\0\r\t \nlast").unwrap();
    let acks = cluster.run("produce lines --file input --print-acks").succeeds();
    assert_eq!(acks.text(), "0 0\n0 1\n0 2\n0 3\n");
    assert_eq!(cluster.run("produce lines --print-acks").succeeds().text(), "");

    let output = cluster.run("consume lines --until-end").succeeds();
    assert_eq!(output.stdout, b"a\n\n \xff\0\r\t \nlast\n");
    assert_eq!(output.stderr, "");
}

#[test]
fn keys_and_headers_come_back_as_they_were_written() {
    let cluster = Fixture::healthy(1);
    cluster.create("tagged");
    cluster.produce("tagged -k -007 -H trace=a=b -H trace= -H n=1.0", "true\n");
    cluster.produce("tagged -K ::", "key::a::b\n");
    cluster.produce(r"tagged -K \t", "\t\n");
    cluster.produce("tagged", b"\xff\n");

    let mut found = records(&cluster, "tagged");
    for record in &mut found {
        let timestamp = record.as_object_mut().unwrap().remove("timestamp").unwrap();
        assert!(timestamp.as_i64().unwrap() > 1_600_000_000_000);
    }
    let headers = json!([
        {"name": "trace", "value": "a=b"},
        {"name": "trace", "value": ""},
        {"name": "n", "value": "1.0"},
    ]);
    let binary = json!({"base64": "/w=="});
    let expected = [
        json!({"partition": 0, "offset": 0, "key": "-007", "value": "true", "headers": headers}),
        json!({"partition": 0, "offset": 1, "key": "key", "value": "a::b", "headers": []}),
        json!({"partition": 0, "offset": 2, "key": "", "value": "", "headers": []}),
        json!({"partition": 0, "offset": 3, "key": null, "value": binary, "headers": []}),
    ];
    assert_eq!(found, expected);
}

#[test]
fn a_key_keeps_its_partition_and_its_order() {
    let cluster = Fixture::healthy(1);
    cluster.create("keyed --partitions 4");
    let input: String = (0..200).map(|n| format!("key-{}:{n}\n", n % 20)).collect();
    let acks = cluster.feed("produce keyed -K : --print-acks", input).succeeds();
    let acks: Vec<_> = acks.text().lines().collect();

    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for record in records(&cluster, "keyed") {
        let line: usize = record["value"].as_str().unwrap().parse().unwrap();
        assert_eq!(acks[line], format!("{} {}", record["partition"], record["offset"]));
        let partition = number(&record["partition"]).unwrap();
        by_key.entry(record["key"].to_string()).or_default().push((partition, line));
    }
    assert_eq!(by_key.len(), 20);
    for places in by_key.values() {
        assert_eq!(places.len(), 10);
        assert!(places.is_sorted() && places[0].0 == places[9].0, "{places:?}");
    }
    assert_eq!(by_key.values().map(|places| places[0].0).collect::<BTreeSet<_>>().len(), 4);
}

#[test]
fn records_without_a_key_reach_every_partition() {
    let cluster = Fixture::healthy(1);
    cluster.create("spread --partitions 3");
    cluster.produce("spread", text(0..40_000));
    let ends = cluster.partitions("spread", "end_offset");
    assert!(ends.iter().all(|&end| end > 0) && ends.iter().sum::<usize>() == 40_000, "{ends:?}");
}

#[test]
fn consume_starts_and_stops_where_it_is_told() {
    let cluster = Fixture::healthy(1);
    cluster.create("letters --partitions 2");
    cluster.produce("letters -p 1", "a\nb\nc\nd\n");
    for (flags, expected) in [
        ("", "a\nb\nc\nd\n"),
        ("-p 0", ""),
        ("-p 1 --from 2", "c\nd\n"),
        ("-p 1 --from 4", ""),
        ("--from START -n 3", "a\nb\nc\n"),
        ("--from End", ""),
        ("-n 0", ""),
        ("-n 9", "a\nb\nc\nd\n"),
    ] {
        assert_eq!(cluster.consume(&format!("letters {flags}")), expected, "{flags}");
    }
    assert_eq!(cluster.run("consume letters -p 1 --from 1 -n 2").succeeds().text(), "b\nc\n");
    cluster.run("consume letters -p 1 --from 5 --until-end").exits(1, &["offset 5"]);
    cluster.run("consume letters --from 2").exits(1, &["offset 2", "2 partitions", "with -p"]);
}

#[test]
fn a_follower_sits_out_an_outage_whether_it_starts_before_or_during_it() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("news");
    cluster.produce("news", "before\n");
    let consume = format!("consume news --url {}?timeout=1s", cluster.url());
    let early = cluster.spawn(&consume);
    wait_until("the first record", || early.lines_printed() == 1);

    cluster.kill(0);
    cluster.kill(1);
    let mut followers = [early, cluster.spawn(&consume)];
    for bound in ["--until-end", "-n 1"] {
        cluster.run(&format!("{consume} {bound}")).exits(1, &["no quorum"]);
    }
    let mut wait_for_all = |what, condition: fn(&Process) -> bool| {
        for follower in &mut followers {
            wait_until(what, || {
                assert!(follower.is_running(), "a follower has given up");
                condition(follower)
            });
        }
    };
    wait_for_all("two warnings", |follower| follower.stderr().matches("still trying").count() > 1);

    cluster.kill(2);
    cluster.start_all("");
    cluster.produce("news", "after\n");
    wait_for_all("both records", |follower| follower.stdout() == b"before\nafter\n");
}

/// util-linux's `script` provides the terminal.
#[cfg(target_os = "linux")]
#[test]
fn consume_into_a_file_shows_progress_on_a_terminal_even_while_it_waits() {
    let cluster = Fixture::healthy(1);
    cluster.create("news");
    cluster.produce("news", "a\nb\n");
    let mut script = std::process::Command::new("script");
    script.args(["-qefc", r#"exec "$BINARY" consume news -n 3 >out"#, "/dev/null"]);
    script.env("BINARY", std::path::absolute(crate::support::binary()).unwrap());
    script.env("STAMPLOG_URL", cluster.url()).env("TERM", "xterm").env("SHELL", "/bin/sh");
    let mut terminal = Process::spawn(script.current_dir(cluster.folder()));
    wait_until("the bar", || String::from_utf8_lossy(&terminal.stdout()).contains("% 2 records"));

    cluster.produce("news", "c\n");
    assert!(terminal.wait().succeeds().text().contains("read 3 records"));
    assert_eq!(fs::read(cluster.folder().join("out")).unwrap(), b"a\nb\nc\n");
}

#[test]
fn a_slow_pipe_is_served_a_line_at_a_time() {
    let cluster = Fixture::healthy(1);
    cluster.create("chat");
    let consumer = cluster.spawn("consume chat");
    let mut producer = cluster.spawn("produce chat --print-acks");
    for (lines, input) in (1..).zip(["a\nb", "\n", "c\r\n"]) {
        producer.write(input.as_bytes());
        wait_until("the acknowledgement", || producer.lines_printed() == lines);
        wait_until("the record", || consumer.lines_printed() == lines);
    }
    assert_eq!(consumer.stdout(), b"a\nb\nc\n");
    assert_eq!(producer.finish().succeeds().text(), "0 0\n0 1\n0 2\n");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let cluster = Fixture::healthy(1);
    cluster.create("news");
    cluster.produce("news", text(0..10));
    let into_closed_pipe = |arguments| {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        Process::spawn_into(&mut cluster.command(arguments), writer)
    };
    for arguments in ["consume news", "topic list", "topic describe news --json"] {
        assert_eq!(into_closed_pipe(arguments).finish().succeeds().stderr, "", "{arguments}");
    }

    // No record arrives here to make a write fail.
    let (mut reader, writer) = io::pipe().unwrap();
    let follower = Process::spawn_into(&mut cluster.command("consume news"), writer);
    reader.read_exact(&mut vec![0; text(0..10).len()]).unwrap();
    drop(reader);
    assert_eq!(follower.finish().succeeds().stderr, "");

    // Exit status 0 would claim that all of the input was acknowledged.
    let mut producer = into_closed_pipe("produce news --print-acks");
    producer.write(b"more\n");
    assert_eq!(producer.wait().exits(1, &[]).stderr, "");
}
