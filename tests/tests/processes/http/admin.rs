//! Streams, topics and groups, in the shapes that the commands print.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use stamplog_tests::Process;

use crate::support::{Fixture, array};

#[test]
fn topics_and_groups_are_managed_and_shown_as_the_commands_do() {
    let cluster = Fixture::healthy(1);
    let (http, path) = (cluster.http(0), "/api/topics/shop/orders");
    assert_eq!(http.send("POST /api/streams", json!({"name": "shop"})).status, 201);
    let topic = json!({
        "name": "shop/orders", "partitions": 2, "durability": "persisted", "retention_ms": 86_400_000,
        "retention_bytes": 1 << 30, "timestamps": "append",
    });
    let created = http.send("POST /api/topics", &topic).json();
    for field in ["partitions", "durability", "retention_ms", "retention_bytes", "timestamps"] {
        assert_eq!(created[field], topic[field]);
    }
    http.send("POST /api/topics", &topic).fails(409, "topic_exists");
    let altered =
        http.send(&format!("PATCH {path}"), json!({"retention_ms": null, "partitions": 3})).json();
    assert_eq!(
        [&altered["retention_ms"], &altered["retention_bytes"]],
        [&json!(null), &json!(1 << 30)]
    );
    cluster.produce("shop/orders -p 2", "a\nb\nc\n");
    assert_eq!(http.get(path).json(), cluster.json("topic describe shop/orders"));
    assert_eq!(http.get("/api/topics").json(), cluster.json("topic list --all"));
    assert_eq!(http.get("/api/streams").json(), cluster.json("stream list"));
    assert_eq!(http.get("/api/cluster").json(), cluster.json("cluster status"));

    let name = "shop/../<b>&é?#";
    let named = format!("?name={}", utf8_percent_encode(name, NON_ALPHANUMERIC));
    let moved =
        http.send(&format!("POST /api/group/seek{named}"), json!({"to": "-2", "topic": "orders"}));
    assert_eq!(moved.json()["partitions"][2]["committed"], 1);
    let group = http.get(&format!("/api/group{named}")).json();
    assert_eq!(group, cluster.json(&format!("group describe {name}")));
    assert_eq!(group["lag"], 2);
    assert_eq!(http.get("/api/groups?stream=shop").json()[0]["name"], name[5..]);
    http.send(&format!("DELETE /api/group{named}"), "").json();
    http.get(&format!("/api/group{named}")).fails(404, "unknown_group");

    http.send("DELETE /api/streams/shop", "").fails(409, "stream_not_empty");
    http.send(&format!("DELETE {path}"), "").json();
    http.get(path).fails(404, "unknown_topic");
    http.send("DELETE /api/streams/shop", "").json();
    assert_eq!(array(&http.get("/api/streams").json()).len(), 1);
}

#[test]
fn the_log_can_be_json_down_to_the_error_that_ends_the_node() {
    let mut cluster = Fixture::idle(1);
    cluster.start_all("--log-format JSON");
    let mut second = cluster.node_command(0, &cluster.folder().join("second"));
    let failed = Process::spawn(second.args(["--log-format", "json"])).wait();
    let log = cluster.terminate(0).stderr + &failed.exits(1, &[]).stderr;
    let lines: Vec<Value> =
        log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let has = |level: &str, words| {
        lines
            .iter()
            .any(|it| it["level"] == level && it["message"].as_str().unwrap().contains(words))
    };
    assert!(has("INFO", "serving HTTP at") && has("ERROR", "cannot listen"), "{log}");
    assert!(lines.iter().all(|line| line["timestamp"].is_string()));
}
