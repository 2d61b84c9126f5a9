//! `stamplog bench`. These tests check what is reported, not how fast it is.

use serde_json::{Value, json};
use stamplog_tests::{Signal, wait_until};

use crate::support::{Fixture, array};

#[track_caller]
fn figure(report: &Value, name: &str) -> f64 {
    report[name].as_f64().unwrap_or_else(|| panic!("no {name} in {report}"))
}

#[test]
fn it_reports_what_was_acknowledged_and_deletes_its_topic() {
    let cluster = Fixture::healthy(3);
    let report = cluster.json(
        "bench --duration 500ms --durability persisted --record-size 100 --batch 10 \
         --producers 2 --partitions 3 --in-flight 2 --consumers 2",
    );
    let records_per_s = figure(&report, "records_per_s");
    assert!(records_per_s > 0.0, "{report}");
    assert!((figure(&report, "mb_per_s") * 1e6 / records_per_s - 100.0).abs() < 1e-6, "{report}");
    let latencies = ["p50_ms", "p99_ms", "p999_ms"].map(|name| figure(&report, name));
    assert!(latencies[0] > 0.0 && latencies.is_sorted(), "{report}");
    assert_eq!(figure(&report, "records_consumed"), 2.0 * figure(&report, "records"));
    assert_eq!(cluster.json("topic list"), json!([]));
}

#[test]
fn a_rate_bounds_the_records_that_are_sent() {
    let cluster = Fixture::healthy(1);
    let report = cluster.json("bench --duration 1s --rate 200 --producers 2");
    assert!((1.0..=200.0).contains(&figure(&report, "records")), "{report}");
}

#[test]
fn it_deletes_its_topic_when_it_is_interrupted() {
    let cluster = Fixture::healthy(1);
    let mut bench = cluster.spawn("bench --duration 1h --rate 100");
    wait_until("the topic", || array(&cluster.json("topic list")).len() == 1);
    bench.signal(Signal::INT);
    bench.finish().exits(1, &["interrupted"]);
    assert_eq!(cluster.json("topic list"), json!([]));
}
