//! Elastic topics.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stamplog_proto::kafka::Code;
use stamplog_tests::{wait_for, wait_until};

use crate::kafka_support::*;
use crate::support::{Fixture, array};

/// Lines of `KEY:KEY NUMBER`.
fn keyed(numbers: std::ops::Range<usize>, keys: usize) -> String {
    numbers.map(|number| format!("k{0}:k{0} {number}\n", number % keys)).collect()
}

/// Asserts that the lines have each of `numbers` once, and each key's in order.
#[track_caller]
fn assert_ordered(lines: &str, numbers: std::ops::Range<usize>) {
    let (mut latest, mut all) = (BTreeMap::new(), Vec::new());
    for line in lines.lines() {
        let (key, number) = line.split_once(' ').unwrap();
        let number: usize = number.parse().unwrap();
        assert!(latest.insert(key, number) < Some(number), "{line} comes late");
        all.push(number);
    }
    all.sort_unstable();
    assert!(all.iter().copied().eq(numbers.clone()), "{} records for {numbers:?}", all.len());
}

fn phases(cluster: &Fixture) -> Vec<String> {
    let topic = cluster.json("topic describe t");
    array(&topic["partitions"])
        .iter()
        .map(|it| it["range"]["phase"].as_str().unwrap().into())
        .collect()
}

fn open(cluster: &Fixture) -> usize {
    phases(cluster).iter().filter(|phase| *phase == "open").count()
}

#[test]
fn every_kind_of_reader_keeps_each_keys_order_across_splits_and_merges() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("t --scale-by manual");
    let followers = ["", "-g live", "--consumer alone", "-g auto --auto-commit"];
    let mut followers = followers.map(|flags| cluster.spawn(&format!("consume t {flags}")));
    let mut producer = cluster.spawn("produce t -K :");
    for (round, event) in
        ["split t 0", "split t 2", "merge t 3 1", "merge t 4 5"].into_iter().enumerate()
    {
        producer.write(keyed(round * 500..round * 500 + 250, 40).as_bytes());
        cluster.run(&format!("topic {event}")).succeeds();
        producer.write(keyed(round * 500 + 250..round * 500 + 500, 40).as_bytes());
        if round == 1 {
            cluster.terminate(0).succeeds();
            cluster.start(0);
        }
    }
    producer.finish().succeeds();
    for follower in &mut followers {
        wait_until("a follower to have all", || follower.lines_printed() >= 2000);
        assert_ordered(str::from_utf8(&follower.stdout()).unwrap(), 0..2000);
    }
    for flags in ["", "-g late", "--consumer late-alone", "-g late-auto --auto-commit"] {
        assert_ordered(&cluster.consume(&format!("t {flags}")), 0..2000);
    }
    assert_eq!(cluster.consume("t -g late"), "");

    let topic = cluster.json("topic describe t");
    let events: Vec<Value> = array(&topic["scale_events"])
        .iter()
        .map(|it| json!([it["parents"], it["children"]]))
        .collect();
    assert_eq!(json!(events), json!([[[0], [1, 2]], [[2], [3, 4]], [[1, 3], [5]], [[5, 4], [6]]]));
    assert_eq!(
        topic["partitions"][6]["range"],
        json!({"low": 0, "high": 1_u32 << 31, "phase": "open", "sealed_at": null})
    );
    assert!(cluster.run("topic describe t").text().contains("50.00% to 75.00%"));
}

#[test]
fn a_topic_follows_its_load_but_not_a_hot_key() {
    let cluster = Fixture::healthy(1);
    cluster.create("t --scale-by records --scale-target 20 --scale-window 1s --max-partitions 4");
    cluster.create("hot --scale-by bytes --scale-target 100B/s --scale-window 1s");
    let [mut producer, mut hot] =
        ["t", "hot"].map(|topic| cluster.spawn(&format!("produce {topic} -K :")));
    let mut sent = 0;
    wait_until("four partitions", || {
        producer.write(keyed(sent..sent + 100, 97).as_bytes());
        hot.write(keyed(0..100, 1).as_bytes());
        sent += 100;
        open(&cluster) == 4
    });
    assert_eq!(cluster.json("topic describe hot")["scale_events"], json!([]));
    producer.finish().succeeds();
    wait_until("one partition", || open(&cluster) == 1);
    assert_ordered(&cluster.consume("t -g all"), 0..sent);
    cluster.run("topic alter t --min-partitions 3").succeeds();
    wait_until("the least number", || open(&cluster) == 3);
}

#[test]
fn a_transaction_and_a_checkpoint_span_a_scale_event() {
    let cluster = Fixture::healthy(1);
    cluster.create("t --scale-by manual");
    cluster.produce("t -K :", keyed(0..100, 9));
    assert_ordered(&cluster.consume("t -g g -n 60"), 0..60);
    cluster.run("group checkpoint g before").succeeds();

    let mut producer = cluster.spawn("produce t -K : --transaction");
    producer.write(keyed(100..200, 9).as_bytes());
    wait_until("the first half", || cluster.partitions("t", "end_offset")[0] == 200);
    cluster.run("topic split t 0").succeeds();
    producer.write(keyed(200..300, 9).as_bytes());
    assert_ordered(&cluster.consume("t"), 0..100);
    producer.finish().succeeds();

    assert_ordered(&cluster.consume("t -g g"), 60..300);
    cluster.run("group restore g before").succeeds();
    assert_ordered(&cluster.consume("t -g g"), 60..300);
}

#[test]
fn a_sealed_partition_goes_once_it_is_empty_and_kafka_only_reads() {
    let cluster = Fixture::healthy(1);
    cluster.create("t --scale-by manual --scale-window 1s --scale-factor 3");
    cluster.produce("t -K :", keyed(0..10, 3));
    cluster.run("topic split t 0").succeeds();
    cluster.produce("t -K :", keyed(10..20, 3));
    let mut kafka = cluster.kafka(0);
    assert_eq!(records(&fetch(&mut kafka, &read("t", 0))).len(), 10);
    let refusal = kafka.call(&write("t", batch_of(&[record("no", 1)], None)));
    assert_eq!(outcome(&refusal).0, Code::INVALID_RECORD);
    assert!(refusal.topics[0].partitions[0].error_message.as_ref().unwrap().contains("elastic"));

    cluster.run("topic alter t --retention-time 1s").succeeds();
    wait_until("the removal", || phases(&cluster) == ["removed", "open", "open", "open"]);
    cluster.run("topic alter t --retention-time unlimited").succeeds();
    let partitions =
        wait_for("leaders", || Some(kafka.call(&about(&["t"])).topics.pop()?.partitions));
    assert!(partitions.len() == 4 && partitions.iter().all(|it| it.leader_id == 0));
    assert_eq!(fetch(&mut kafka, &read("t", 3)).error_code, Code::OFFSET_OUT_OF_RANGE);
    let at_end = fetch(&mut kafka, &read("t", 10));
    assert_eq!((at_end.error_code, at_end.high_watermark), (Code::NONE, 10));

    cluster.produce("t -K :", keyed(20..30, 3));
    assert!(cluster.consume("t -g new").contains("k2 29"));
    cluster.run("group seek new --to start").succeeds();
    assert!(cluster.consume("t -g new").contains("k2 29"));
    assert!(cluster.json("cluster status")["healthy"] == true);
}

#[test]
fn what_an_elastic_topic_cannot_do_is_refused_by_name() {
    let cluster = Fixture::healthy(1);
    cluster.create("fixed");
    cluster.create("t --scale-by manual --min-partitions 3 --max-partitions 3");
    for (command, status, words) in [
        ("topic create u --scale-by bytes", 1, "--scale-target"),
        ("topic create u --scale-target 5", 1, "--scale-by"),
        ("topic create u --scale-by keys", 2, "`bytes`, `records` or `manual`"),
        ("topic create u --scale-by manual --compact", 1, "both elastic and compacted"),
        ("topic create u --scale-by manual --scale-window 10ms", 1, "1s or more"),
        ("topic alter fixed --scale-by manual", 1, "from its creation"),
        ("topic alter t --partitions 5", 1, "--min-partitions"),
        ("topic split fixed 0", 1, "not elastic"),
        ("topic split t 7", 1, "not open"),
        ("topic split t 0", 1, "--max-partitions"),
        ("topic merge t 0 2", 1, "no neighbours"),
        ("produce t -p 0", 1, "cannot name its partition"),
    ] {
        cluster.feed(command, "x\n").exits(status, &[words]);
    }
    cluster.produce("fixed -k key", "copied\n");
    cluster.produce("t --json", cluster.consume("fixed --json"));
    cluster.assert_holds("t", "copied\n");
}

#[test]
fn a_new_groups_start_is_fixed_for_all_generations_at_once() {
    let cluster = Fixture::healthy(1);
    cluster.create("t --scale-by manual");
    cluster.produce("t -K :", keyed(0..10, 1));
    cluster.run("topic split t 0").succeeds();
    cluster.produce("t -K :", keyed(10..20, 1));
    assert_eq!(cluster.consume("t -g g --from -2 -n 1"), "k0 8\n");
    cluster.produce("t -K :", keyed(20..40, 1));
    assert_ordered(cluster.consume("t -g g --from -2").strip_prefix("k0 9\n").unwrap(), 18..40);
}
