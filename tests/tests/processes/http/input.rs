//! Requests that are mistaken, too large, too slow, or from another site's page.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use serde_json::json;
use stamplog_tests::wait_until;

use super::Scrape;
use crate::support::Fixture;

const RECORDS: &str = "/api/topics/default/t/records";

#[test]
fn a_mistake_is_named() {
    let cluster = Fixture::healthy(1);
    cluster.create("t");
    let (http, write) = (cluster.http(0), &*format!("POST {RECORDS}"));
    let many = format!(r#"{{"records":[{}{{}}]}}"#, "{},".repeat(100_000));
    let deep = format!(r#"{{"records":[{{"value":{}"#, "[".repeat(50_000));
    for (request, body, status, words) in [
        ("GET /nowhere", "", 404, "GET /api lists"),
        ("GET /console/../../Cargo.toml", "", 404, "no such path"),
        ("PUT /api/topics", "", 405, "Allow"),
        ("GET /api/topics?steam=a", "", 400, "unknown field `steam`"),
        ("GET /api/topics/default/%ff", "", 400, "UTF-8"),
        ("GET /api/topics/default/a%2fb", "", 400, "invalid topic name"),
        ("GET /api/topics/default/u", "", 404, "unknown_topic"),
        ("GET /api/group", "", 400, "missing field `name`"),
        ("POST /api/topics", "", 400, "not a JSON object"),
        ("POST /api/topics", "{}", 400, "`name`"),
        ("POST /api/topics", r#"{"name":"u","partitons":2}"#, 400, "`partitons`"),
        ("POST /api/topics", r#"{"name":"u","partitions":0}"#, 400, "partitions"),
        ("POST /api/topics", r#"{"name":"u","durability":"x"}"#, 400, "`persisted`"),
        ("PATCH /api/topics/default/t", "{}", 400, "nothing to alter"),
        ("PATCH /api/topics/default/t", r#"{"retention_ms":0}"#, 400, "above 0"),
        ("POST /api/topics/default/t/scale", r#"{"partitions":[0]}"#, 400, "not elastic"),
        ("POST /api/group/seek?name=g", r#"{"to":"then"}"#, 400, "in `to`"),
        (write, r#"{"records":[]}"#, 400, "no records"),
        (write, r#"{"records":[{"value":3}]}"#, 400, "a string, null or"),
        (write, r#"{"records":[{}],"expected_offset":0}"#, 400, "one partition"),
        (write, r#"{"records":[{}"#, 400, "EOF"),
        (write, &many, 400, "over 100000 JSON values"),
        (write, &deep, 400, "recursion"),
    ] {
        http.send(request, body).fails(status, words);
    }
    for (query, words) in [
        ("from=soon", "in `from`"),
        ("limit=0", "1 to 10000"),
        ("wait=2m", "at most 60s"),
        ("partition=-1", "in `partition`"),
    ] {
        http.get(&format!("{RECORDS}?{query}")).fails(400, words);
    }
    http.get(&format!("{RECORDS}?partition=4294967295")).fails(404, "its partitions are 0 to 0");
    http.get(&format!("{RECORDS}?from={}", u64::MAX)).fails(416, "out of range");
    let extreme = json!({"records": [{"timestamp": i64::MIN}, {"timestamp": i64::MAX}]});
    assert_ne!(http.send(write, extreme).status, 0);
    http.with("content-type", "text/plain").send(write, "{}").fails(415, "application/json");

    http.exchange(http.head(write, 1 << 40).as_bytes()).fails(413, "over the limit");
    let chunked =
        http.head("POST /api/topics", 0).replace("content-length: 0", "transfer-encoding: chunked");
    http.exchange(format!("{chunked}10001\r\n{}\r\n0\r\n\r\n", " ".repeat(0x10001)).as_bytes())
        .fails(413, "65536");
    assert_eq!(http.exchange(b"\0\xff\r\n\r\n").status, 400);
    assert!(matches!(http.with("x", &"x".repeat(100_000)).get("/api").status, 0 | 431));
    assert_eq!(http.get("/health/live").status, 200);
}

#[test]
fn only_the_clusters_own_pages_may_call_it() {
    let cluster = Fixture::healthy(2);
    let (http, topic) = (cluster.http(0), json!({"name": "t"}));
    for origin in ["http://other.example", "http://127.0.0.1:1", "null"] {
        for request in ["POST /api/topics", "OPTIONS /api/topics"] {
            let reply = http.with("origin", origin).send(request, &topic);
            reply.fails(403, "other sites");
            assert_eq!(reply.header("access-control-allow-origin"), None);
        }
    }
    let renamed =
        http.with("host", "other.example:7600").with("origin", "http://other.example:7600");
    renamed.get("/api/topics").fails(403, "http-advertise");
    assert_eq!(renamed.get("/health/live").status, 200);
    assert_eq!(http.get("/api/topics").json(), json!([]));

    let [own, other] = [0, 1].map(|node| format!("http://{}", cluster.ports().http(node)));
    let reply = http.with("origin", &other).send("POST /api/topics", &topic);
    assert_eq!((reply.status, reply.header("access-control-allow-origin")), (201, Some(&*other)));
    let page = http.get("/");
    let policy = page.header("content-security-policy").unwrap();
    assert!(policy.starts_with("default-src 'none';"), "{policy}");
    assert!(policy.ends_with(&format!("connect-src 'self' {own} {other}")), "{policy}");
}

#[test]
fn slow_clients_lose_their_connections_and_all_share_one_limit() {
    let mut cluster = Fixture::idle(1);
    cluster.start_with(0, "--login-timeout 1s --max-connections 4");
    let http = cluster.http(0);
    http.wait_ready();
    assert_eq!(http.exchange(b"GET /api HTTP/1.1\r\nhost").status, 0);
    http.exchange(format!("{}{{", http.head("POST /api/topics", 9)).as_bytes())
        .fails(408, "has stopped");

    let mut others = Vec::new();
    wait_until("a refusal", || {
        // One that is over the limit may be reset at once.
        others.extend(TcpStream::connect(cluster.ports().kafka(0)));
        http.get("/api").body.contains("raise its max-connections")
    });
    assert_eq!(["/health/live", "/metrics"].map(|path| http.get(path).status), [200; 2]);
    others.clear();
    wait_until("room", || http.get("/api").status == 200);
}

#[test]
fn clients_that_sit_on_memory_are_closed() {
    let mut cluster = Fixture::idle(1);
    cluster.start_all("--memory-budget 128MiB --login-timeout 10m");
    cluster.create("t");
    let http = cluster.http(0);
    let ask = |request: &[u8]| {
        let mut socket = TcpStream::connect(cluster.ports().http(0)).unwrap();
        // The node may close it before it has read all.
        let _ = socket.write_all(request);
        socket
    };
    // Each is 6 MiB as JSON, and the pools have 32 MiB.
    let large = json!({"records": [{"value": "\0".repeat(1 << 20)}]}).to_string();
    let write = http.head(&format!("POST {RECORDS}"), large.len()) + &large;
    http.exchange(write.as_bytes()).json();
    let read = http.head(&format!("GET {RECORDS}"), 0);
    for (request, side) in [(&read[..], "answers"), (&write[..write.len() - 1], "requests")] {
        let mut stalled = Vec::new();
        wait_until("the reaper", || {
            stalled.extend((stalled.len() < 40).then(|| ask(request.as_bytes())));
            cluster.logs().contains(&format!("the memory for {side} is full"))
        });
        drop(stalled);
        wait_until("the memory to return", || Scrape::of(&http).sum("memory_used_bytes") < 100_000);
    }
    assert_eq!(http.get(RECORDS).json()["next_offset"], 1);
}

#[test]
fn a_port_that_is_taken_stops_the_node() {
    let mut cluster = Fixture::idle(1);
    let _taken = TcpListener::bind(cluster.ports().http(0)).unwrap();
    cluster.start(0);
    cluster.reap(0).exits(1, &["http-listen"]);
}
