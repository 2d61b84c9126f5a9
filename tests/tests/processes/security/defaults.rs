//! A node does not listen beyond loopback while anyone could use it.

use std::net::{Ipv4Addr, SocketAddr};

use stamplog_tests::Outcome;
use tokio::net::TcpSocket;

use super::support::CLUSTER_SECRET;
use crate::support::Fixture;

/// An address for documentation that this machine does not have. A node that gets past its guard
/// fails to bind there, so nothing listens on it, and nothing dials it.
fn foreign_address() -> SocketAddr {
    let hosts = [Ipv4Addr::new(203, 0, 113, 1), Ipv4Addr::new(198, 51, 100, 1)];
    let is_foreign =
        |&host: &Ipv4Addr| TcpSocket::new_v4().unwrap().bind((host, 0).into()).is_err();
    (hosts.into_iter().find(is_foreign).expect("an address that cannot be bound"), 7400).into()
}

/// Runs a node with one listener beyond loopback.
fn exposing(cluster: &Fixture, listener: &str, flags: &str) -> Outcome {
    let ports = cluster.ports();
    let own = [
        ("listen", ports.client(0)),
        ("kafka-listen", ports.kafka(0)),
        ("http-listen", ports.http(0)),
        ("peer-listen", ports.peer(0)),
    ];
    let listeners = own.map(|(name, address)| match name == listener {
        true => format!("--{name} {}", foreign_address()),
        false => format!("--{name} {address}"),
    });
    let listeners = listeners.join(" ");
    cluster.run(&format!("node --stop-with-stdin --id 0 --data-dir node-0 {listeners} {flags}"))
}

#[test]
fn a_listener_beyond_loopback_needs_logins_or_the_word_insecure() {
    let cluster = Fixture::idle(2);
    cluster.run("certs tls 127.0.0.1").succeeds();
    let server_tls = "--tls-cert tls/127.0.0.1.pem --tls-key tls/127.0.0.1.key";
    let secret = format!("--cluster-secret {CLUSTER_SECRET}");
    let peers = format!("--peers 0={},1={}", cluster.ports().peer(0), cluster.ports().peer(1));

    for listener in ["listen", "kafka-listen", "http-listen"] {
        for flags in ["", &secret, server_tls, "--admin-password long-enough --auth=false"] {
            exposing(&cluster, listener, flags).exits(2, &[listener, "--auth", "--insecure"]);
        }
    }
    let remedies = ["cluster-secret", "tls-ca", "--insecure"];
    for flags in ["", "--auth", server_tls] {
        exposing(&cluster, "peer-listen", &format!("{peers} {flags}")).exits(2, &remedies);
    }
    // Logins are worth nothing while any local user can pose as a peer.
    exposing(&cluster, "none", &format!("{peers} --auth")).exits(2, &remedies);
    assert!(!cluster.data_dir(0).exists());

    for (listener, flags) in [
        ("listen", "--insecure"),
        ("listen", "--auth"),
        ("kafka-listen", "--admin-password long-enough"),
        ("peer-listen", &format!("{peers} --insecure")),
        ("peer-listen", &format!("{peers} {secret}")),
        ("peer-listen", &format!("{peers} {server_tls} --tls-ca tls/ca.pem")),
    ] {
        exposing(&cluster, listener, flags).exits(1, &[&foreign_address().to_string()]);
    }
}
