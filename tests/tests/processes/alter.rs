//! `topic alter`, and the clients that run meanwhile.

use serde_json::{Value, json};
use stamplog_tests::wait_until;

use crate::support::{Fixture, array};

fn settings(topic: &Value) -> Value {
    let fields =
        ["retention_ms", "retention_bytes", "compact", "tombstone_ms", "compaction_delay_ms"];
    fields.iter().map(|field| topic[field].clone()).collect()
}

#[test]
fn settings_change_one_by_one_and_outlast_a_restart() {
    let mut cluster = Fixture::healthy(1);
    let plain = cluster.json("topic create plain");
    assert_eq!(settings(&plain), json!([null, null, false, 86_400_000, 3_600_000]));
    cluster.create("t --partitions 2 --retention-time 1h --retention-size 1GiB --compact");
    cluster.feed("produce t", "no key\n").exits(1, &["line 1", "no key", "compacted"]);
    cluster.produce("t -k key", "keyed\n");

    for (flags, status, words) in [
        ("", 2, "nothing to alter"),
        ("--replicas 2", 1, "replicas, not 2"),
        ("--durability persisted", 2, "cannot be altered"),
        ("--retention-size 0", 2, "unlimited"),
        ("--partitions 1 --retention-size 1MB", 1, "only be added"),
    ] {
        cluster.run(&format!("topic alter t {flags}")).exits(status, &[words]);
    }
    cluster.json("topic alter t --retention-time Unlimited --no-compact --tombstone-time 5s");
    cluster.json("topic alter t --compaction-delay 2m");
    cluster.kill(0);
    cluster.start_all("");
    let altered = cluster.json("topic describe t");
    assert_eq!(settings(&altered), json!([null, 1 << 30, false, 5000, 120_000]));

    // This producer opens while no key is needed, so it is the node that refuses.
    let mut producer = cluster.spawn("produce t --print-acks");
    producer.write(b"no key\n");
    wait_until("the acknowledgement", || producer.lines_printed() == 1);
    cluster.json("topic alter t --compact");
    producer.write(b"no key again\n");
    producer.finish().exits(1, &["no key", "compacted"]);
}

#[test]
fn running_clients_take_up_partitions_that_are_added_while_a_node_is_down() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("t");
    // The deletion of a later topic is no reason to distrust this one's new replicas, of which two
    // must make a quorum.
    cluster.create("later");
    cluster.json("topic delete later");
    cluster.wait_healthy();
    cluster.kill_all();
    cluster.start_all("");
    let replicas =
        |cluster: &Fixture| cluster.json("topic describe t")["partitions"][0]["replicas"].clone();
    let before = replicas(&cluster);
    let (mut producer, consumer) =
        (cluster.spawn("produce t --print-acks"), cluster.spawn("consume t"));
    producer.write(b"record\n");
    wait_until("the first record", || consumer.lines_printed() == 1);

    cluster.kill(2);
    assert_eq!(cluster.json("topic alter t --partitions 4")["partitions"], 4);
    let mut sent = 1;
    wait_until("a record in each added partition", || {
        producer.write(b"record\n");
        sent += 1;
        wait_until("its acknowledgement", || producer.lines_printed() == sent);
        let acks = String::from_utf8(producer.stdout()).unwrap();
        ["1 0", "2 0", "3 0"].iter().all(|first| acks.lines().any(|ack| ack == *first))
    });
    producer.finish().succeeds();
    wait_until("every record to be read", || consumer.lines_printed() == sent);

    cluster.start(2);
    cluster.wait_healthy();
    assert_eq!(replicas(&cluster), before);
    assert!(array(&cluster.json("cluster status")["losses"]).is_empty());
}
