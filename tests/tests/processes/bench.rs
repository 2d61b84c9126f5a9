//! `stamplog bench`, and the benchmark beside the peers. These tests check what is reported, not how fast it is.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use stamplog_tests::{Outcome, Process, Signal, wait_until};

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

#[test]
fn it_keeps_a_topic_that_it_is_given_and_reads_only_what_it_wrote() {
    let cluster = Fixture::healthy(1);
    cluster.run("bench --topic kept").exits(1, &["kept"]);
    cluster.run("bench --topic kept --partitions 2").exits(2, &["--partitions"]);
    cluster.run("topic create kept").succeeds();
    cluster.feed("produce kept", "earlier\n").succeeds();
    let report = cluster.json("bench --topic kept --duration 200ms --batch 2 --consumers 1");
    assert_eq!(report["records_consumed"], report["records"]);
    let partition = &cluster.json("topic describe kept")["partitions"][0];
    assert_eq!(figure(partition, "end_offset"), figure(&report, "records") + 1.0);
}

/// Runs `stamplog-benchmark` in the cluster's folder, with its results in `out`.
fn benchmark(cluster: &Fixture, arguments: &str) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stamplog-benchmark"));
    command.args(arguments.split_whitespace()).args(["--out", "out"]).current_dir(cluster.folder());
    if arguments.starts_with("run") {
        command.args(
            "--duration 60ms --rest 0s --touch-gib 0 --shrink 250 --follow-rate 5".split(' '),
        );
        command.args(["--rounds", "1", "--stamplog", env!("CARGO_BIN_EXE_stamplog-under-test")]);
    }
    Process::run(&mut command, b"")
}

#[test]
fn the_benchmark_adds_up_its_parts_and_counts_what_is_stored() {
    let cluster = Fixture::idle(1);
    for part in [
        "-w single -s relay,stamplog-nosync",
        "-w many-persisted",
        "-w replay,follow-replay,kill-1000 -s stamplog-kafka",
        "-w idle,follow,data,kill,kill-asleep -s stamplog",
        "-w single -s relay",
    ] {
        benchmark(&cluster, &format!("run {part}")).succeeds();
    }
    let read = |name| fs::read_to_string(cluster.folder().join("out").join(name)).unwrap();
    let results: Value = serde_json::from_str(&read("results.json")).unwrap();
    let runs = array(&results["runs"]);
    assert_eq!(runs.len(), 14, "the last part replaces a run, and the relay has two layouts");
    for run in runs {
        let [acknowledged, resent, stored] =
            ["acknowledged", "resent", "stored"].map(|name| figure(&run["figures"], name));
        assert!(acknowledged > 0.0 && (0.0..=resent).contains(&(stored - acknowledged)), "{run}");
        assert!(resent == 0.0 || run["system"] == "stamplog-kafka", "{run}");
    }
    assert_eq!(fs::read_dir(cluster.folder()).unwrap().count(), 1, "data was left behind");

    let (table, chart) = (read("table.md"), read("chart.svg"));
    for words in [
        "### Failover",
        "| Relay | --shrink 250 | many-persisted, single |",
        "| Stamplog, Kafka listener |",
        "≥ 4 × Kafka |  | not measured",
    ] {
        assert!(table.contains(words), "no {words:?} in\n{table}");
    }
    assert!(chart.contains(">256 partitions, persisted<") && !chart.contains("NaN"), "{chart}");
    assert_eq!(benchmark(&cluster, "report").succeeds().text(), table);
}

#[test]
fn the_benchmark_judges_by_medians_and_by_the_faster_relay() {
    let cluster = Fixture::idle(1);
    let rounds = |system, shared_file, speeds: [f64; 3]| {
        speeds.map(|speed| {
            json!({"workload": "bulk", "system": system, "shared_file": shared_file, "round": 1,
                   "call": if system == "iggy" { 2 } else { 1 }, "figures": {"mb_per_s": speed}})
        })
    };
    let runs = [
        rounds("relay", false, [100.0, 2000.0, 100.0]),
        rounds("relay", true, [500.0, 400.0, 600.0]),
        rounds("stamplog", false, [300.0, 1200.0, 250.0]),
        rounds("kafka", false, [150.0; 3]),
        rounds("iggy", false, [100.0; 3]),
    ];
    let results =
        json!({"calls": 2, "machine": "", "versions": {}, "warm_up": [], "runs": runs.concat()});
    benchmark(&cluster, "report").exits(1, &["no results"]);
    fs::create_dir(cluster.folder().join("out")).unwrap();
    fs::write(cluster.folder().join("out/results.json"), results.to_string()).unwrap();
    let table = benchmark(&cluster, "report").succeeds();
    for words in [
        "| Stamplog | 300 (250 to 1,200) | 0.600 | 2.00 |",
        "| ≥ 0.7 × Relay | 0.600 | **missed** |",
        "| ≥ 2 × Kafka | 2.00 | met |",
        "| ≥ 2 × Iggy | 3.00 | measured apart |",
    ] {
        assert!(table.text().contains(words), "no {words:?} in\n{}", table.text());
    }
}

#[test]
fn the_benchmark_records_a_failed_run_and_goes_on() {
    let cluster = Fixture::idle(1);
    benchmark(&cluster, "run -s iggy").exits(1, &["--iggy"]);
    let outcome = benchmark(&cluster, "run -w single -s relay,stamplog --node-flags --nonsense");
    let table = outcome.exits(1, &["1 of the runs failed"]);
    for words in ["| One at a time, replicated | Relay |", "| single | Stamplog | 1 |"] {
        assert!(table.text().contains(words), "no {words:?} in\n{}", table.text());
    }
}
