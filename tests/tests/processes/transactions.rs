//! Transactions, through `produce --transaction` and the Rust client.

use std::collections::BTreeSet;
use std::time::Duration;

use stamplog_client::{
    Client, Consumer, ConsumerEvent, ConsumerOptions, ErrorCode, Record, TransactionOptions,
};
use stamplog_tests::{PATIENCE, Process, Signal, wait_until};
use tokio::time::timeout;

use crate::support::{Fixture, array, files_containing, text};

impl Fixture {
    /// A `produce --transaction` whose `lines` are acknowledged, and whose input stays open.
    #[track_caller]
    pub(crate) fn open_transaction(&self, topic_and_flags: &str, lines: &str) -> Process {
        let mut writer =
            self.spawn(&format!("produce {topic_and_flags} --transaction --print-acks"));
        writer.write(lines.as_bytes());
        wait_until("its lines", || writer.lines_printed() == lines.lines().count());
        writer
    }

    fn transaction_states(&self) -> Vec<String> {
        let all = self.json("transaction list");
        array(&all).iter().map(|it| it["state"].as_str().unwrap().to_owned()).collect()
    }
}

#[test]
fn an_open_transaction_holds_readers_back_and_survives_the_death_of_every_node() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("t --partitions 3");
    cluster.produce("t -p 0", "before\n");
    let mut writer = cluster.open_transaction("t -K : --transaction-timeout 10m", "");
    let mut written = BTreeSet::from(["before".to_owned()]);
    for node in cluster.nodes() {
        cluster.kill(node);
        for number in node * 30..node * 30 + 30 {
            writer.write(format!("{number}:{number}\n").as_bytes());
            written.insert(number.to_string());
        }
        wait_until("its lines", || writer.lines_printed() == node * 30 + 30);
        cluster.start(node);
        cluster.wait_healthy();
    }
    cluster.kill_all();
    cluster.start_all("");
    cluster.produce("t -p 0", "behind\n");
    written.insert("behind".into());

    wait_until("the note on why it stops", || {
        let held = cluster.run("consume t --until-end").succeeds();
        assert_eq!(held.text(), "before\n");
        held.stderr.contains("open transaction, at offset 1 of partition 0")
    });
    assert_eq!(cluster.consume("t --read-uncommitted").lines().count(), written.len());
    assert_eq!(cluster.partitions("t", "stable_offset"), [1, 0, 0]);
    assert_eq!(cluster.transaction_states(), ["open"]);

    writer.finish().succeeds();
    let read = cluster.consume("t");
    assert_eq!(read.lines().count(), written.len());
    assert_eq!(read.lines().map(str::to_owned).collect::<BTreeSet<_>>(), written);
    assert_eq!(cluster.transaction_states(), [""; 0], "an id without a name is forgotten");
}

#[test]
fn produce_writes_nothing_if_it_does_not_get_to_the_end_of_its_input() {
    let cluster = Fixture::healthy(1);
    cluster.create("t");
    let bad = format!("{}no JSON\n", "{\"value\":\"doomed\"}\n".repeat(5000));
    let words = ["line 5001", "no line is committed"];
    cluster.feed("produce t --transaction --json", bad).exits(1, &words);

    let mut stopped = cluster.open_transaction("t", "stopped\n");
    stopped.signal(Signal::TERM);
    stopped.wait().exits(1, &["no line is committed"]);

    let mut slow = cluster.open_transaction("t --transaction-timeout 1s", "slow\n");
    wait_until("its timeout", || cluster.transaction_states() == ["aborted"]);
    slow.write(b"late\n");
    slow.finish().exits(1, &["--transaction-timeout", "no line is committed"]);

    cluster.open_transaction("t --transaction-timeout 1s", "killed\n").kill();
    cluster.produce("t --transaction", "kept\n");
    assert_eq!(cluster.run("consume t -n 1").succeeds().text(), "kept\n");
    assert_eq!(cluster.consume("t"), "kept\n");
    assert!(cluster.consume("t --read-uncommitted").ends_with("stopped\nslow\nkilled\nkept\n"));

    cluster.produce("t --transaction", "");
    cluster.run("produce t --transaction-timeout 1s").exits(2, &["--transaction"]);
    cluster.run("produce t --transaction --transaction-timeout 1h").exits(2, &["15m"]);
    cluster.run("produce missing --transaction").exits(1, &["missing"]);
}

#[test]
fn a_newer_producer_or_an_operator_fences_the_older() {
    let cluster = Fixture::healthy(1);
    cluster.create("t");
    let mut zombie = cluster.open_transaction("t --transactional-id load", "old\n");
    cluster.produce("t --transaction --transactional-id load", "new\n");
    zombie.write(b"older\n");
    zombie.finish().exits(1, &["newer producer", "no line is committed"]);
    cluster.assert_holds("t", "new\n");

    let stuck = cluster.open_transaction("t --transactional-id load", "stuck\n");
    cluster.produce("t", "behind\n");
    cluster.run("transaction abort load").succeeds();
    cluster.assert_holds("t", "new\nbehind\n");
    stuck.finish().exits(1, &["no line is committed"]);
    cluster.run("transaction abort load").exits(1, &["no transaction to abort"]);
    cluster.run("transaction abort other").exits(1, &["no transactional id"]);
}

#[test]
fn compaction_keeps_the_committed_value_and_drops_the_aborted_ones() {
    let mut cluster = Fixture::healthy(1);
    cluster.create("t --compact --compaction-delay 1s --segment-size 1KiB");
    cluster.produce("t -K : --transaction", "a:replaced-value\nb:last-b\n");
    cluster.produce("t -K : --transaction", "a:last-a\n");
    let mut doomed = cluster.open_transaction("t -K :", "a:aborted-value\nb:aborted-value\n");
    doomed.signal(Signal::TERM);
    doomed.wait().exits(1, &[]);
    // Compaction leaves the whole segment of an open transaction alone, so this one must end.
    let filler = "x".repeat(2000);
    cluster.produce("t -k filler", &filler);
    let open = cluster.open_transaction("t -K :", "b:open-b\n");

    let has = |cluster: &Fixture, marker| !files_containing(cluster.folder(), marker).is_empty();
    wait_until("compaction", || {
        !cluster.consume("t --read-uncommitted").contains("-value") && has(&cluster, "last-b")
    });
    cluster.kill(0);
    cluster.start_all("");
    cluster.assert_holds("t", &format!("last-b\nlast-a\n{filler}\n"));
    open.finish().succeeds();
    wait_until("compaction", || cluster.consume("t") == format!("last-a\n{filler}\nopen-b\n"));
}

#[test]
fn retention_waits_for_an_open_transaction() {
    let cluster = Fixture::healthy(1);
    for topic in ["t", "plain"] {
        cluster.create(&format!("{topic} --segment-size 1KiB --retention-size 4KiB"));
    }
    let open = cluster.open_transaction("t", "first\n");
    for topic in ["t", "plain"] {
        (0..4).for_each(|at| cluster.produce(topic, text(at * 100..at * 100 + 100)));
    }
    wait_until("retention", || cluster.partitions("plain", "start_offset")[0] > 0);
    assert_eq!(cluster.partitions("t", "start_offset"), [0]);
    open.finish().succeeds();
    wait_until("retention", || cluster.partitions("t", "start_offset")[0] > 0);
}

#[test]
fn a_transaction_whose_topic_is_deleted_ends_in_the_others() {
    let cluster = Fixture::healthy(1);
    ["a", "b"].iter().for_each(|topic| cluster.create(topic));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let client = Client::connect(&cluster.url()).await.unwrap();
        let options = TransactionOptions::default();
        let mut producer = client.transactional_producer("p", options).await.unwrap();
        let mut transaction = producer.begin().await.unwrap();
        for topic in ["a", "b"] {
            transaction.send(topic, Record::new("x")).await.unwrap().await.unwrap();
        }
        client.delete_topic("b").await.unwrap();
        transaction.commit().await.unwrap();
    });
    cluster.assert_holds("a", "x\n");
}

async fn next_value(consumer: &mut Consumer) -> String {
    loop {
        let event = timeout(PATIENCE, consumer.next()).await.expect("an event").unwrap();
        if let Some(ConsumerEvent::Record { record, .. }) = event {
            return String::from_utf8(record.value.unwrap().into()).unwrap();
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_position_is_stored_if_and_only_if_its_transaction_commits() {
    let cluster = Fixture::healthy(1);
    ["in", "out"].iter().for_each(|topic| cluster.create(topic));
    cluster.produce("in", "0\n1\n");
    let client = Client::connect(&cluster.url()).await.unwrap();
    let options = TransactionOptions::default().timeout(Duration::from_secs(3));
    let mut producer = client.transactional_producer("p", options).await.unwrap();
    let mut input = client.lone_consumer("c", "in", ConsumerOptions::default()).await.unwrap();
    let stored = || cluster.json("group describe c")["partitions"][0]["committed"].as_u64();

    let mut late = producer.begin().await.unwrap();
    late.send("out", Record::new(next_value(&mut input).await)).await.unwrap().await.unwrap();
    wait_until("its timeout", || cluster.transaction_states() == ["aborted"]);
    let error = late.commit_with(&mut input).await.unwrap_err();
    assert_eq!((error.code(), stored()), (Some(ErrorCode::TransactionAborted), Some(0)), "{error}");

    let mut again = producer.begin().await.unwrap();
    again.send("out", Record::new(next_value(&mut input).await)).await.unwrap();
    again.commit_with(&mut input).await.unwrap();
    assert_eq!(stored(), Some(1));

    let mut deposed = producer.begin().await.unwrap();
    deposed.send("out", Record::new(next_value(&mut input).await)).await.unwrap();
    let mut heir = client.lone_consumer("c", "in", ConsumerOptions::default()).await.unwrap();
    deposed.commit_with(&mut input).await.unwrap_err();
    assert_eq!((&*next_value(&mut heir).await, stored()), ("1", Some(1)));

    let mut dropped = producer.begin().await.unwrap();
    dropped.send("out", Record::new("dropped")).await.unwrap().await.unwrap();
    drop(dropped);
    assert_eq!(producer.settle().await.unwrap(), Some(false));

    let mut skipping = producer.begin().await.unwrap();
    skipping.send("out", Record::new("without 1")).await.unwrap();
    let error = skipping.commit_with(&mut heir).await.unwrap_err();
    assert!(error.to_string().contains("not rewound"), "{error}");

    let mut incomplete = producer.begin().await.unwrap();
    incomplete.send("out", Record::new(next_value(&mut heir).await)).await.unwrap();
    incomplete.send("out", Record::new("lost").partition(9)).await.unwrap_err();
    let error = incomplete.commit_with(&mut heir).await.unwrap_err();
    assert!(error.to_string().contains("a send failed"), "{error}");

    let mut last = producer.begin().await.unwrap();
    last.send("out", Record::new(next_value(&mut heir).await)).await.unwrap();
    last.commit_with(&mut heir).await.unwrap();
    assert_eq!(stored(), Some(2));
    cluster.assert_holds("out", "0\n1\n");
}

#[test]
fn the_example_handles_each_order_once_though_it_and_nodes_are_killed() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("orders --partitions 2");
    ["invoices", "shipments"].iter().for_each(|topic| cluster.create(topic));
    let orders = 6000;
    cluster
        .produce("orders -K :", (0..orders).map(|it| format!("{it}:{it}\n")).collect::<String>());
    let billed = |cluster: &Fixture| cluster.partitions("invoices", "end_offset")[0];

    let mut clerk = cluster.example("transaction clerk");
    wait_until("some work", || billed(&cluster) > 500);
    clerk.kill();
    let (before, mut clerk) = (billed(&cluster), cluster.example("transaction clerk"));
    wait_until("more work", || billed(&cluster) > before + 500 || !clerk.is_running());
    let primary = cluster.primary("invoices");
    cluster.kill(primary);
    clerk.wait().succeeds();

    for (topic, verb) in [("invoices", "bill "), ("shipments", "ship ")] {
        let read = cluster.consume(topic);
        let mut numbers: Vec<usize> =
            read.lines().map(|it| it.strip_prefix(verb).unwrap().parse().unwrap()).collect();
        numbers.sort_unstable();
        assert!(numbers.iter().copied().eq(0..orders), "{topic} has {} records", numbers.len());
    }
}

#[test]
fn inspect_leaves_out_aborted_records_and_warns_of_open_ones() {
    let mut cluster = Fixture::healthy(1);
    cluster.create("t");
    let _replaced = cluster.open_transaction("t --transactional-id p", "aborted\n");
    cluster.produce("t --transaction --transactional-id p", "committed\n");
    let _open = cluster.open_transaction("t", "open\n");
    cluster.terminate(0).succeeds();
    let printed = cluster.run("inspect node-0 --topic t --records").exits(0, &["from offset 4 on"]);
    assert_eq!(printed.text(), "default/t\t0\t2\t\tcommitted\ndefault/t\t0\t4\t\topen\n");
    let entries = cluster.run("inspect node-0 --entries").succeeds();
    assert!(entries.text().contains("offsets 1..2: abort"), "{}", entries.text());
}
