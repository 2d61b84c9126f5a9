//! Writing and reading through any node.

use std::thread;

use serde_json::{Value, json};
use stamplog_tests::wait_until;

use crate::support::{Fixture, array};

const RECORDS: &str = "/api/topics/default/orders/records";
const WRITE: &str = "POST /api/topics/default/orders/records";

fn values(read: &Value) -> Vec<&str> {
    array(&read["records"]).iter().map(|record| record["value"].as_str().unwrap()).collect()
}

#[test]
fn every_node_reads_and_writes_every_partition_as_the_commands_do() {
    let cluster = Fixture::healthy(3);
    cluster.create("orders --partitions 3 --replicas 1");
    cluster.create("copy --partitions 3");
    let records = (0..30).map(|n| {
        let headers = json!([{"name": "<h>", "value": null}, {"name": "<h>", "value": "\u{0}"}]);
        json!({"key": format!("key {n}"), "value": {"base64": "/wA="}, "headers": headers, "timestamp": n})
    });
    let records: Vec<_> = records.collect();
    for (node, some) in records.chunks(10).enumerate() {
        let written = cluster.http(node).send(WRITE, json!({"records": some})).json();
        assert_eq!(array(&written["records"]).len(), 10);
    }
    cluster.produce("copy --json", records.iter().map(|it| format!("{it}\n")).collect::<String>());
    for partition in 0..3 {
        let expected =
            cluster.run(&format!("consume copy -p {partition} --until-end --json")).json_lines();
        for node in cluster.nodes() {
            let read = cluster.http(node).get(&format!("{RECORDS}?partition={partition}")).json();
            assert_eq!(array(&read["records"]), expected);
            assert_eq!([&read["next_offset"], &read["end_offset"]], [&json!(expected.len()); 2]);
        }
    }

    let partial =
        json!({"records": [{"value": "a", "partition": 0}, {"value": "b", "partition": 3}]});
    let answer = cluster.http(0).send(WRITE, partial).fails(404, "unknown_partition");
    assert_eq!(
        (&answer["records"][0]["partition"], &answer["records"][1]),
        (&json!(0), &Value::Null)
    );
}

#[test]
fn a_reader_seeks_and_waits_and_a_writer_retries_through_a_failover() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("orders");
    let primary = cluster.primary("orders");
    let http = cluster.http((primary + 1) % 3);
    let records: Value =
        (0..5).map(|n| json!({"value": n.to_string(), "timestamp": n * 1000})).collect();
    let batch = json!({"partition": 0, "producer": {"id": 7, "sequence": 0}, "records": records});
    let written = http.send(WRITE, &batch).json();
    assert_eq!(written["records"][4], json!({"partition": 0, "offset": 4}));
    for (query, expected, next) in [
        ("limit=2", &["0", "1"][..], 2),
        ("from=3&limit=1", &["3"], 4),
        ("from=-2", &["3", "4"], 5),
        ("from=@1970-01-01T00:00:03.5Z", &["4"], 5),
        ("from=end&wait=20ms", &[], 5),
    ] {
        let read = http.get(&format!("{RECORDS}?{query}")).json();
        assert_eq!(
            (values(&read), &read["next_offset"]),
            (expected.to_vec(), &json!(next)),
            "{query}"
        );
    }
    http.get(&format!("{RECORDS}?from=6&wait=60s")).fails(416, "ends at 5");

    let waiting = http.clone();
    let waiting = thread::spawn(move || waiting.get(&format!("{RECORDS}?from=5&wait=60s")).json());
    wait_until("the long poll", || super::Scrape::of(&http).sum("connections") >= 2);
    cluster.kill(primary);
    assert_eq!(http.send(WRITE, &batch).json(), written);
    let at =
        |offset| json!({"partition": 0, "expected_offset": offset, "records": [{"value": "5"}]});
    assert_eq!(http.send(WRITE, at(4)).fails(409, "offset_conflict")["error"]["end_offset"], 5);
    http.send(WRITE, at(5)).json();
    assert_eq!(values(&waiting.join().unwrap()), ["5"]);

    cluster.run("topic truncate orders -p 0 --before 2").succeeds();
    assert_eq!(
        http.get(&format!("{RECORDS}?from=0")).fails(416, "deleted")["error"]["start_offset"],
        2
    );
}

#[test]
fn records_follow_an_elastic_topic_while_it_splits() {
    let cluster = Fixture::healthy(3);
    let http = cluster.http(1);
    http.send("POST /api/topics", json!({"name": "orders", "scaling": {"by": "manual"}})).json();
    let mut rounds = 0;
    let mut write = || {
        let records: Value = (0..8)
            .map(|key| json!({"key": key.to_string(), "value": rounds.to_string()}))
            .collect();
        rounds += 1;
        http.send(WRITE, json!({"records": records})).json()
    };
    thread::scope(|scope| {
        let scale = |partitions: Value| {
            http.send("POST /api/topics/default/orders/scale", json!({"partitions": partitions}))
                .json()
        };
        let scaling = scope.spawn(move || [scale(json!([0])), scale(json!([1, 2]))]);
        while !scaling.is_finished() {
            write();
        }
        assert_eq!(scaling.join().unwrap()[1]["children"], json!([3]));
    });
    assert_eq!(write()["records"][0]["partition"], 3);
    let read = cluster.run("consume orders --until-end --json").json_lines();
    for key in 0..8 {
        let own = read.iter().filter(|it| it["key"] == key.to_string().as_str());
        assert!(
            own.map(|it| it["value"].as_str().unwrap().parse::<u32>().unwrap()).eq(0..rounds),
            "key {key}"
        );
    }
}

#[test]
fn the_largest_record_and_many_headers_pass_through_a_backup() {
    let cluster = Fixture::healthy(3);
    cluster.create("orders");
    let http = cluster.http((cluster.primary("orders") + 1) % 3);
    let value = "x".repeat(8 << 20);
    http.send(WRITE, json!({"records": [{"value": value}]})).json();
    assert!(values(&http.get(RECORDS).json()) == [&value]);
    http.send(WRITE, json!({"records": [{"key": "k", "value": value}]}))
        .fails(413, "record_too_large");

    let headers = json!({"records": [{"value": "", "headers": vec![json!({"name": ""}); 40_000]}]});
    (0..3).for_each(|_| drop(http.send(WRITE, &headers).json()));
    assert_eq!(http.get(&format!("{RECORDS}?from=1")).json()["next_offset"], 3);
}
