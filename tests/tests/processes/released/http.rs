//! The shapes of the HTTP listener: each route with all that it takes, and the metrics.

use serde_json::{Value, json};

use super::shape::Shape;
use crate::support::{Fixture, array};

/// Each route as `GET /api` lists it, a query and a body, in an order in which each succeeds.
fn requests() -> Vec<(&'static str, &'static str, Value)> {
    let topic = json!({
        "name": "web/clicks", "partitions": 1, "replicas": 3, "durability": "persisted",
        "segment_bytes": 4096, "retention_ms": 1_000_000, "retention_bytes": 1_000_000, "compact": false,
        "tombstone_ms": 1000, "compaction_delay_ms": 1000, "compaction_min_age_ms": 1,
        "max_batch_bytes": 4096, "timestamps": "append",
        "scaling": {
            "by": "records", "target": 1000, "factor": 2, "min_partitions": 1, "max_partitions": 4,
            "window_ms": 600_000,
        },
        "tiering": {"local_retention_bytes": 1_000_000, "upload_delay_ms": 1000},
    });
    let record = json!({
        "key": {"base64": "/w=="}, "value": "v", "headers": [{"name": "h", "value": "1"}],
        "timestamp": 1, "partition": 0,
    });
    let write = json!({
        "records": [record, {"key": "k"}], "partition": 0, "expected_offset": 0,
        "producer": {"id": 1, "sequence": 0},
    });
    let (group, none) = ("?name=web/audit&kind=consumer", Value::Null);
    vec![
        ("GET /api", "", none.clone()),
        ("GET /api/cluster", "", none.clone()),
        ("GET /api/activity", "", none.clone()),
        ("GET /api/lags", "", none.clone()),
        ("POST /api/streams", "", json!({"name": "web"})),
        ("GET /api/streams", "", none.clone()),
        ("POST /api/topics", "", topic),
        ("GET /api/topics", "?stream=web", none.clone()),
        ("PATCH /api/topics/{stream}/{topic}", "", json!({"segment_bytes": 8192})),
        ("POST /api/topics/{stream}/{topic}/records", "", write),
        (
            "GET /api/topics/{stream}/{topic}/records",
            "?partition=0&from=-2&limit=2&wait=1s&uncommitted=true",
            none.clone(),
        ),
        (
            "POST /api/group/seek",
            group,
            json!({"to": "start", "topic": "web/clicks", "partition": 0}),
        ),
        ("GET /api/groups", "?stream=web", none.clone()),
        ("GET /api/group", group, none.clone()),
        ("DELETE /api/group", group, none.clone()),
        ("POST /api/topics/{stream}/{topic}/scale", "", json!({"partitions": [0]})),
        ("GET /api/topics/{stream}/{topic}", "", none.clone()),
        ("DELETE /api/topics/{stream}/{topic}", "", none.clone()),
        ("DELETE /api/streams/{stream}", "?force=true", none),
    ]
}

pub(super) fn add_routes(shape: &mut Shape, cluster: &Fixture) {
    let http = cluster.http(cluster.primary("t"));
    for path in ["/health/live", "/health/ready", "/metrics", "/"] {
        shape.add(format!("GET {path} status"), http.get(path).status);
    }
    let mut untried = array(&http.get("/api").json()["routes"]).to_vec();
    for (route, query, body) in requests() {
        let request = route.replace("{stream}", "web").replace("{topic}", "clicks") + query;
        let reply =
            http.send(&request, if body.is_null() { String::new() } else { body.to_string() });
        assert!(reply.status < 300, "{request}: {}", reply.body);
        shape.add(format!("{route} status"), reply.status);
        shape.add_json(&format!("{route} $"), &reply.json());
        untried.retain(|it| it != route);
    }
    assert_eq!(untried, ["GET /metrics"]);

    let across_gap = http.get("/api/topics/default/lossy/records?from=1").json();
    shape.add_json("GET /api/topics/{stream}/{topic}/records $", &across_gap);
    let stale = json!({"records": [{}], "partition": 0, "expected_offset": 0});
    let conflict = http.send("POST /api/topics/default/t/records", stale);
    shape.add_json("HTTP error $", &conflict.fails(409, "offset_conflict"));
    let deleted = http.get("/api/topics/default/trimmed/records?from=0");
    shape.add_json("HTTP error $", &deleted.fails(416, "offset_out_of_range"));
}

pub(super) fn add_metrics(shape: &mut Shape, cluster: &Fixture) {
    for page in cluster.nodes().map(|node| cluster.http(node).get("/metrics").body) {
        for line in page.lines() {
            if let Some((name, kind)) =
                line.strip_prefix("# TYPE ").and_then(|it| it.split_once(' '))
            {
                shape.add(format!("metric {name}"), kind);
            } else if let Some((name, labels)) =
                line.split_once('{').filter(|_| !line.starts_with('#'))
            {
                for label in labels.split(',').filter_map(|it| it.split_once('=')) {
                    shape.add(format!("metric {name} {}", label.0), "label");
                }
            }
        }
    }
}
