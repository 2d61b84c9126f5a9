//! Streams as namespaces.

use serde_json::{Value, json};
use stamplog_tests::wait_until;

use crate::support::{Fixture, array, files_containing};

fn each(list: &Value, field: &str) -> Value {
    array(list).iter().map(|item| item[field].clone()).collect()
}

#[test]
fn a_stream_has_its_own_topics_and_takes_them_off_every_disk() {
    let mut cluster = Fixture::healthy(3);
    let in_dev = format!("--url {}/dev", cluster.url());
    cluster.run("topic create dev/orders").exits(1, &["stream create dev"]);
    let first = cluster.json("stream create dev");
    cluster.run("stream create dev").exits(1, &["exists"]);
    cluster.run("stream create a/b").exits(2, &["stream name"]);
    cluster.create(&format!("orders {in_dev}"));
    cluster.create("orders");
    cluster.produce("dev/orders", "a test order\n");
    cluster.produce(&format!("default/orders {in_dev}"), "a real order\n");

    assert_eq!(cluster.consume(&format!("orders {in_dev}")), "a test order\n");
    assert_eq!(each(&cluster.json("stream list"), "name"), json!(["default", "dev"]));
    assert_eq!(each(&cluster.json("topic list --all"), "stream"), json!(["default", "dev"]));
    let topics = cluster.json("topic list dev");
    assert_eq!(each(&topics, "stream"), json!(["dev"]));
    assert_eq!(cluster.json(&format!("topic list {in_dev}")), topics);
    assert_eq!(cluster.json(&format!("stream describe {in_dev}"))["topics"], topics);
    cluster.wait_healthy();
    assert_eq!(files_containing(cluster.folder(), "a test order").len(), 3);

    // One node sees the deletion only after it returns.
    cluster.kill(2);
    cluster.run("stream delete dev").exits(1, &["a topic", "--force"]);
    cluster.run("stream delete default --force").exits(1, &["cannot be deleted"]);
    assert_eq!(cluster.json("stream delete dev --force")["deleted"], true);
    assert_ne!(cluster.json("stream create dev")["id"], first["id"]);
    assert_eq!(cluster.json("topic list dev"), json!([]));
    cluster.start(2);
    wait_until("the files to go", || files_containing(cluster.folder(), "a test order").is_empty());
    assert_eq!(cluster.consume("orders"), "a real order\n");
}
