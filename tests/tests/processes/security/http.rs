//! Logins and TLS on the HTTP listener.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::json;
use stamplog_tests::{PATIENCE, Tls, wait_until};

use super::support::{ADMIN_PASSWORD, revocation_of, user};
use super::tls::{OWN, tls_flags};
use crate::support::{Fixture, array};

const RECORDS: &str = "/api/topics/default/orders/records";

#[test]
fn a_login_counts_on_whichever_node_leads_and_sees_only_its_own() {
    let (mut cluster, admin) = Fixture::secure(3, "");
    ["orders", "secrets"].iter().for_each(|topic| _ = admin.add_topic(topic));
    admin.add_stream("hidden");
    for (group, topic) in [("billing", "orders"), ("billing", "secrets"), ("spies", "secrets")] {
        cluster.run(&format!("group seek {group} --topic {topic} --to start")).succeeds();
    }
    let held = ["write topic orders", "read topic orders", "describe group billing"];
    let token = admin.add_user(user("ann", &held)).token;
    let backup = (cluster.primary("orders") + 1) % 3;
    let (http, write) = (cluster.http(backup).as_user(&token), format!("POST {RECORDS}"));
    let record = json!({"records": [{"value": "paid"}]});
    assert_eq!(http.send(&write, &record).json()["records"][0]["offset"], 0);
    assert_eq!(http.get(RECORDS).json()["records"][0]["value"], "paid");
    assert_eq!(http.get("/api").json()["user"], "ann");

    for (path, shown) in [
        ("/api/streams", "default"),
        ("/api/topics", "orders"),
        ("/api/groups", "billing"),
        ("/api/group?name=billing", "orders"),
    ] {
        let text = http.get(path).json().to_string();
        assert!(text.contains(shown), "{text}");
        assert!(!["secrets", "hidden", "spies"].iter().any(|it| text.contains(it)), "{text}");
    }

    admin.run("Users/RevokeToken", &revocation_of("ann"));
    let refused = http.send(&write, &record);
    refused.fails(401, "revoked");
    assert!(refused.header("www-authenticate").unwrap().starts_with("Bearer"));
    http.as_user("admin:wrong-password").get("/api").fails(401, "wrong");
    http.with("authorization", "Digest x").get("/api").fails(401, "`Bearer`");

    // What an operator looks at still works without a quorum.
    (0..3).filter(|&node| node != backup).for_each(|node| cluster.kill(node));
    let operator = http.as_user(&format!("admin:{ADMIN_PASSWORD}"));
    assert_eq!(operator.get("/api/cluster").json()["healthy"], false);
    assert_eq!(array(&operator.get("/api/activity").json()["nodes"]).len(), 3);
    assert!(operator.get("/metrics").body.contains("\nstamplog_refused_logins_total 2\n"));
}

#[test]
fn it_speaks_only_tls_and_its_probes_and_page_need_no_login() {
    let mut cluster = Fixture::with_certificates(1);
    cluster.start_with(0, &format!("{} --admin-password {ADMIN_PASSWORD}", tls_flags(OWN)));
    let http = cluster.http(0).within(Tls::trusting(&cluster.file("tls/ca.pem")));
    http.wait_ready();
    assert_eq!(http.get("/health/live").body, "live\n");
    assert!(http.get("/").body.contains("<title>Stamplog</title>"));
    http.get("/metrics").fails(401, "needs a login");
    cluster.http(0).get("/health/live").fails(400, "use https://");
}

#[test]
fn a_stranger_cannot_keep_its_connection_by_asking_a_probe() {
    let (cluster, _) = Fixture::secure(1, "--login-timeout 1s");
    let mut socket = BufReader::new(TcpStream::connect(cluster.ports().http(0)).unwrap());
    socket.get_ref().set_read_timeout(Some(PATIENCE)).unwrap();
    let mut answers = 0;
    wait_until("the node to hang up", || {
        let _ = socket.get_mut().write_all(b"GET /health/live HTTP/1.1\r\nhost: a\r\n\r\n");
        let is_answered = socket.by_ref().lines().map_while(Result::ok).any(|line| line == "live");
        answers += u32::from(is_answered);
        !is_answered
    });
    assert!(answers > 0);
}
