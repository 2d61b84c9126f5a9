//! What Prometheus is told.

use std::collections::BTreeSet;

use serde_json::json;
use stamplog_tests::{Http, wait_until};

use crate::support::{Fixture, array, text};

/// A node's metrics, of which each series is a name with its labels, and a value.
pub(crate) struct Scrape(String);

impl Scrape {
    #[track_caller]
    pub(crate) fn of(http: &Http) -> Scrape {
        let reply = http.get("/metrics");
        assert!(reply.status == 200 && reply.body.ends_with("\n# EOF\n"), "{reply:?}");
        Scrape(reply.body)
    }

    /// The values of the series with this name, or with this name and these labels.
    fn values(&self, name: &str) -> Vec<u64> {
        let rests =
            self.0.lines().filter_map(|line| line.strip_prefix("stamplog_")?.strip_prefix(name));
        let rests = rests.filter(|rest| rest.starts_with([' ', '{']));
        rests.map(|rest| rest.rsplit(' ').next().unwrap().parse().expect(rest)).collect()
    }

    #[track_caller]
    pub(crate) fn sum(&self, name: &str) -> u64 {
        let values = self.values(name);
        assert!(!values.is_empty(), "{name} is not in {}", self.0);
        values.iter().sum()
    }
}

/// Over all nodes that run.
fn total(cluster: &Fixture, name: &str) -> u64 {
    let running = cluster.nodes().filter(|&node| cluster.is_started(node));
    running.flat_map(|node| Scrape::of(&cluster.http(node)).values(name)).sum()
}

#[test]
fn they_count_records_lag_and_failovers() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("orders --durability persisted");
    cluster.produce("orders", text(0..100));
    assert_eq!(total(&cluster, "written_records_total"), 100);
    assert_eq!(
        total(&cluster, r#"topic_written_records_total{stream="default",topic="orders"}"#),
        100
    );
    assert!(total(&cluster, r#"commit_duration_seconds_count{durability="persisted"}"#) > 0);
    assert_eq!(total(&cluster, r#"commit_duration_seconds_count{durability="replicated"}"#), 0);
    assert!(total(&cluster, "sync_duration_seconds_count") > 0);
    cluster.consume("orders");
    assert_eq!(total(&cluster, "read_records_total"), 100);
    assert_eq!(total(&cluster, "read_bytes_total"), total(&cluster, "written_bytes_total"));

    cluster.run(r#"group seek a"}\b --topic orders --to 70"#).succeeds();
    let lag =
        r#"consumer_lag_records{stream="default",group="a\"}\\b",kind="group",topic="orders"}"#;
    wait_until("the lag", || total(&cluster, lag) == 30);
    for node in cluster.nodes() {
        let expected = json!([{"stream": "default", "group": "a\"}\\b", "kind": "group", "topic": "orders", "lag": 30}]);
        wait_until("every node to know it", || {
            cluster.http(node).get("/api/lags").json() == expected
        });
    }

    wait_until("whole groups", || total(&cluster, "under_replicated_partitions") == 0);
    let primary = cluster.primary("orders");
    let own = Scrape::of(&cluster.http(primary)).sum("view_changes_total");
    let view_changes = total(&cluster, "view_changes_total") - own;
    cluster.kill(primary);
    // The partition, the metadata and four coordinators.
    wait_until("the successors", || total(&cluster, "under_replicated_partitions") == 6);
    assert!(total(&cluster, "view_changes_total") > view_changes);
    assert_eq!(total(&cluster, &format!(r#"peer_up{{peer="{primary}"}}"#)), 0);
    assert_eq!((total(&cluster, "peer_up"), total(&cluster, "controller")), (2, 1));
    let successor = cluster.primary("orders");
    let activity = cluster.http(successor).get("/api/activity").json();
    let partition = &activity["topics"][0]["partitions"][0];
    assert_eq!(
        (&partition["primary"], &partition["absent"]),
        (&json!(successor), &json!([primary]))
    );
}

#[test]
fn their_number_is_bounded_and_each_is_documented() {
    let cluster = Fixture::healthy(1);
    let http = cluster.http(0);
    http.send("POST /api/topics", json!({"name": "wide", "partitions": 300})).json();
    for topic in 0..202 {
        http.send("POST /api/topics", json!({"name": format!("t{topic}")})).json();
        let records = json!({"records": vec![json!({"value": "x"}); 1 + topic]});
        http.send(&format!("POST /api/topics/default/t{topic}/records"), records).json();
        for group in 0..3 {
            let seek = json!({"to": "start", "topic": format!("t{topic}")});
            http.send(&format!("POST /api/group/seek?name=g{group}"), seek).json();
        }
    }
    let scrape = Scrape::of(&http);
    let written = scrape.values("topic_written_records_total");
    assert_eq!(written, Vec::from_iter((3..=202).rev()));
    let lags = scrape.values("consumer_lag_records");
    assert_eq!((lags.len(), lags[0], lags[499]), (500, 202, 36));
    assert_eq!(scrape.values("omitted"), [2, 106]);
    assert!(scrape.0.lines().count() < 1600);

    let manual = include_str!("../../../../docs/http.md");
    let types =
        scrape.0.lines().filter_map(|line| line.strip_prefix("# TYPE stamplog_")?.split_once(' '));
    let names = types
        .map(|(name, kind)| format!("`{name}{}`", if kind == "counter" { "_total" } else { "" }));
    let missing: BTreeSet<_> = names.filter(|name| !manual.contains(name)).collect();
    assert!(missing.is_empty(), "{missing:?}");
    for route in array(&http.get("/api").json()["routes"]) {
        assert!(manual.contains(&format!("`{}`", route.as_str().unwrap())), "{route}");
    }
}

#[test]
fn a_short_page_counts_only_its_own_batches() {
    let cluster = Fixture::healthy(1);
    cluster.create("t");
    let (http, path) = (cluster.http(0), "/api/topics/default/t/records");
    for _ in 0..20 {
        http.send(&format!("POST {path}"), json!({"records": vec![json!({}); 10]})).json();
    }
    let page = http.get(&format!("{path}?from=15&limit=10")).json();
    assert_eq!((array(&page["records"]).len(), &page["next_offset"]), (10, &json!(25)));
    assert_eq!(total(&cluster, "read_records_total"), 20);
}

#[test]
fn a_partition_whose_only_node_is_down_counts_on_the_others() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("t --replicas 1");
    wait_until("its primary", || total(&cluster, "unavailable_partitions") == 0);
    let holder = cluster.primary("t");
    cluster.kill(holder);
    wait_until("both to miss it", || total(&cluster, "unavailable_partitions") == 2);
}
