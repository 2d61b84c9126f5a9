//! Files as people save them, and copies of a topic through JSON.

use std::fs;

use serde_json::{Value, json};
use stamplog_client::partition_for_key;

use crate::support::Fixture;

/// A topic's records, by partition and offset.
fn records(cluster: &Fixture, topic: &str) -> Vec<Value> {
    let output = cluster.run(&format!("consume {topic} --until-end --json")).succeeds();
    let mut records = output.json_lines();
    records.sort_by_key(|record| record["partition"].as_u64());
    records
}

fn column(records: &[Value], field: &str) -> Value {
    records.iter().map(|record| record[field].clone()).collect()
}

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(order).collect()
}

#[test]
fn utf16_is_converted_from_a_file_or_a_pipe() {
    let cluster = Fixture::healthy(1);
    cluster.create("t");
    fs::write(cluster.folder().join("in"), utf16("größe\t上\r\n🙂\t", u16::to_le_bytes)).unwrap();
    cluster.run(r"produce t --file in -K \t").succeeds();
    let json =
        "{\"key\":\"größe\",\"value\":\"上\"}\r\n\r\n{\"key\":\"🙂\",\"value\":\"\"}\r\n \r\n";
    cluster.produce("t --json", utf16(json, u16::to_be_bytes));

    let found = records(&cluster, "t");
    assert_eq!(column(&found, "key"), json!(["größe", "🙂", "größe", "🙂"]));
    assert_eq!(column(&found, "value"), json!(["上", "", "上", ""]));

    let cut = [utf16("{}\n\n", u16::to_le_bytes), vec![b'{']].concat();
    cluster.feed("produce t --json", cut).exits(1, &["line 3", "UTF-16", "1 line was"]);
}

#[test]
fn a_blank_line_has_no_key_and_a_carriage_return_ends_no_line() {
    let cluster = Fixture::healthy(1);
    cluster.create("t");
    let output = cluster.feed(r"produce t -K \t --print-acks", "a\t1\r\n\r\n\t\n  \n").succeeds();
    assert_eq!((output.text(), &*output.stderr), ("0 0\n0 1\n", ""));
    cluster.feed("produce t", "b\rc\r").exits(0, &["CR but no LF"]);
    assert_eq!(cluster.consume("t"), "1\n\nb\rc\r\n");
}

#[test]
fn an_empty_value_is_a_tombstone_on_request() {
    let cluster = Fixture::healthy(1);
    cluster.create("t");
    cluster.produce("t -K : -Z", "a:1\r\na:\r\n");
    cluster.produce("t -k b --tombstones", "\n");
    cluster.produce("t -K :", "c:\n");
    let found = records(&cluster, "t");
    assert_eq!(column(&found, "key"), json!(["a", "a", "b", "c"]));
    assert_eq!(column(&found, "value"), json!(["1", null, null, ""]));
}

#[test]
fn json_copies_a_topic_without_loss() {
    let cluster = Fixture::healthy(1);
    for topic in ["source", "copy", "rekeyed"] {
        cluster.create(&format!("{topic} --partitions 3"));
    }
    cluster.create("narrow --partitions 2");
    let headers = json!([
        {"name": "h", "value": null},
        {"name": "h", "value": ""},
        {"name": "", "value": {"base64": "/w=="}},
    ]);
    let record = |partition, offset, timestamp: i64, key: Value, value: Value| {
        json!({
            "partition": partition, "offset": offset, "timestamp": timestamp,
            "key": key, "value": value, "headers": headers,
        })
    };
    let expected = [
        record(0, 0, 0, json!("k"), json!("two\r\nlines")),
        record(1, 0, -1, json!("k"), json!(null)),
        record(2, 0, i64::MAX, json!(null), json!("")),
        record(2, 1, i64::MIN, json!(""), json!({"base64": "AP8="})),
    ];
    cluster
        .produce("source --json", expected.iter().map(|it| format!("{it}\n")).collect::<String>());
    let dump = cluster.consume("source --json");
    cluster.produce("copy --json -z zstd", &dump);
    assert_eq!(records(&cluster, "copy"), expected);

    cluster.feed("produce narrow --json", &dump).exits(0, &["no partition 2", "--repartition"]);
    assert_eq!(column(&records(&cluster, "narrow"), "partition"), json!([0, 0, 0, 1]));

    cluster.produce("rekeyed --json --repartition", &dump);
    let mut keyed = records(&cluster, "rekeyed");
    keyed.retain(|record| record["key"] == "k");
    let home = partition_for_key(b"k", 3);
    assert_eq!(column(&keyed, "partition"), json!([home, home]));
}
