//! The `topic` and `cluster` commands.

use serde_json::json;
use stamplog_tests::wait_until;

use crate::support::{Fixture, array, files_containing, number, text};

#[test]
fn topics_are_listed_and_described_with_their_settings() {
    let cluster = Fixture::healthy(3);
    assert_eq!(cluster.json("topic list"), json!([]));
    let plain = json!({
        "name": "007", "stream": "default", "partitions": 1, "replicas": 3,
        "durability": "replicated",
    });
    let tuned = json!({
        "name": "tuned", "stream": "default", "partitions": 2, "replicas": 2,
        "durability": "persisted", "segment_bytes": 2 << 20,
    });
    let created = [
        cluster.json("topic create 007"),
        cluster.json(
            "topic create default/tuned --partitions 2 --replicas 2 --durability PERSISTED \
             --segment-size 2mib",
        ),
    ];
    for (created, expected) in created.iter().zip([plain, tuned]) {
        for (field, value) in expected.as_object().unwrap() {
            assert_eq!(&created[field], value, "{field}");
        }
    }
    assert_eq!(cluster.json("topic list"), json!(created));

    cluster.produce("tuned -p 1", text(0..10));
    assert_eq!(cluster.partitions("tuned", "id"), [0, 1]);
    assert_eq!(cluster.partitions("tuned", "start_offset"), [0, 0]);
    assert_eq!(cluster.partitions("tuned", "end_offset"), [0, 10]);
    let description = cluster.json("topic describe tuned");
    assert_eq!(description["name"], "tuned");
    assert_eq!(description["durability"], "persisted");
    let partition = &description["partitions"][1];
    assert_eq!(array(&partition["replicas"]).len(), 2);
    assert!(partition["view"].is_u64());

    for command in ["topic list", "topic describe tuned"] {
        let table = cluster.run(command).succeeds();
        assert!(["tuned", "persisted", "2 MiB"].iter().all(|word| table.text().contains(word)));
    }
}

#[test]
fn a_deleted_topic_leaves_the_disks_and_its_name_starts_afresh() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("orders");
    cluster.produce("orders", "an old order\n");
    cluster.wait_healthy();
    assert_eq!(files_containing(cluster.folder(), "an old order").len(), 3);

    // One node sees the deletion only after it returns.
    cluster.kill(2);
    assert_eq!(cluster.json("topic delete orders")["deleted"], true);
    cluster.run("consume orders --until-end").exits(1, &["orders"]);
    cluster.create("orders");
    cluster.start(2);
    cluster.wait_healthy();

    assert_eq!(cluster.consume("orders"), "");
    assert_eq!(cluster.feed("produce orders --print-acks", "new\n").succeeds().text(), "0 0\n");
    assert_eq!(cluster.consume("orders"), "new\n");
    wait_until("the files to go", || files_containing(cluster.folder(), "an old order").is_empty());
}

#[test]
fn status_follows_the_nodes_from_before_they_listen() {
    let mut cluster = Fixture::idle(3);
    let silent = cluster.run("cluster status --json").exits(1, &[]).json();
    assert_eq!((&silent["healthy"], &silent["nodes"]), (&json!(false), &json!([])));
    assert!(silent["problems"][0].as_str().unwrap().contains("127.0.0.1"), "{silent}");

    let waiting = cluster.spawn("cluster status --json --wait 1m");
    for (node, awaited) in [(1, "nodes 0 and 2"), (0, "node 2")] {
        cluster.start(node);
        let problem = format!("not founded yet: it waits for {awaited},");
        wait_until(&problem, || {
            cluster.run("cluster status").exits(1, &[]).text().contains(&problem)
        });
    }
    let unfounded = cluster.run("cluster status --json").exits(1, &["node 2"]).json();
    let up: Vec<_> = array(&unfounded["nodes"]).iter().map(|node| &node["up"]).collect();
    assert_eq!(up, [true, true, false]);
    cluster.start(2);
    let healthy = waiting.finish().succeeds().json();
    assert_eq!((&healthy["healthy"], &healthy["problems"]), (&json!(true), &json!([])));

    cluster.kill(1);
    let degraded = cluster.run("cluster status --json").exits(1, &[]).json();
    let nodes: Vec<_> = array(&degraded["nodes"])
        .iter()
        .map(|node| (number(&node["id"]).unwrap(), node["up"] == true))
        .collect();
    assert_eq!(nodes, [(0, true), (1, false), (2, true)]);
    assert!(degraded["problems"].to_string().contains("node 1"), "{degraded}");
    assert!(cluster.run("cluster status --wait 300ms").exits(1, &[]).text().contains("node 1"));
}

#[test]
fn any_one_node_leads_a_client_to_all() {
    let cluster = Fixture::healthy(3);
    let via = |node| format!("spread --url stamplog://{}", cluster.ports().client(node));
    cluster.create(&format!("{} --partitions 3", via(2)));
    for partition in 0..3 {
        cluster.produce(&format!("{} -p {partition}", via(1)), "same\n");
    }
    assert_eq!(cluster.consume(&via(0)), "same\n".repeat(3));
}

#[test]
fn unavailable_partitions_have_a_reason_and_share_a_problem() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("lone --partitions 3 --replicas 1");
    cluster.create("wide --partitions 12");
    cluster.wait_healthy();
    cluster.kill(1);
    let only = "its only replica is on node 1, which is down";
    for partition in array(&cluster.json("topic describe lone")["partitions"]) {
        let expected = (partition["replicas"] == json!([1])).then_some(only);
        assert_eq!(partition["unavailable_reason"], json!(expected), "{partition}");
    }
    let table = cluster.run("topic describe lone").succeeds();
    assert_eq!(table.text().matches(&format!("unavailable: {only}")).count(), 1);

    cluster.kill(2);
    let no_quorum = "no quorum: it needs 2 of its 3 replicas, and nodes 1 and 2 are down";
    assert_eq!(
        cluster.json("topic describe wide")["partitions"][11]["unavailable_reason"],
        no_quorum
    );
    let status = cluster.run("cluster status --json").exits(1, &[]).json();
    let problems = array(&status["problems"]).iter().map(|problem| problem.as_str().unwrap());
    let of_wide: Vec<_> = problems.filter(|problem| problem.contains("wide")).collect();
    assert_eq!(of_wide, [format!("partitions 0-11 of default/wide: {no_quorum}")]);
}
