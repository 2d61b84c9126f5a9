//! A node without the cluster's credentials can neither join nor have a request answered.

use std::error::Error;
use std::net::Ipv4Addr;
use std::{fs, io};

use bytes::Bytes;
use ring::hmac;
use stamplog_tests::{Tls, wait_until};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_rustls::TlsConnector;

use super::grpc::{Grpc, block_on};
use super::support::{ADMIN_PASSWORD, CLUSTER_SECRET};
use super::tls::{OWN, tls_flags};
use crate::support::{Fixture, files_containing};

const DEFINITION: &str = include_str!("../../../../proto/proto/stamplog/peer/v1/peer.proto");
const WRONG_SECRET: &str = "the-secret-of-another-cluster";
const RECORD: &str = "for members only";

/// Proves `secret` as a node does, but goes on whatever the verdict.
async fn prove<S>(mut socket: S, secret: &str, session: [u8; 32]) -> io::Result<S>
where
    S: AsyncRead + AsyncWrite + Unpin,
{
    let (own, mut theirs) = (rand::random::<[u8; 32]>(), [0; 32]);
    socket.write_all(&[&b"stamplog1"[..], &own].concat()).await?;
    socket.read_exact(&mut theirs).await?;
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    let proof = hmac::sign(&key, &[&b"dial"[..], &own, &theirs, &session].concat());
    socket.write_all(proof.as_ref()).await?;
    socket.read_exact(&mut theirs).await?;
    Ok(socket)
}

fn with_secret(address: &str, secret: &'static str) -> Grpc {
    Grpc::over(address, move |socket| prove(socket, secret, [0; 32]))
}

fn with_tls(address: &str, tls: &Tls, secret: &'static str) -> Grpc {
    let connector = TlsConnector::from(tls.0.clone());
    Grpc::over(address, move |socket| {
        let handshake = connector.connect(Ipv4Addr::LOCALHOST.into(), socket);
        async move {
            let (socket, label) = (handshake.await?, b"EXPORTER-stamplog-peer");
            let session = socket.get_ref().1.export_keying_material([0; 32], label, None).unwrap();
            prove(socket, secret, session).await
        }
    })
}

/// Sends an empty request to every method. Even a refusal of it is an answer.
#[track_caller]
fn assert_answered(caller: &Grpc, expected: bool, who: &str) {
    let methods =
        DEFINITION.lines().filter_map(|it| it.trim().strip_prefix("rpc ")?.split_once('('));
    assert!(methods.clone().any(|(method, _)| method == "Replicate"));
    for (method, _) in methods {
        let path = format!("/stamplog.peer.v1.Peer/{method}");
        let result = block_on(caller.exchange(&path, Bytes::new()));
        let is_answered = result.as_ref().err().is_none_or(|status| status.source().is_none());
        assert_eq!(is_answered, expected, "{method} of {who}: {result:?}");
    }
}

fn start_with_a_record(cluster: &mut Fixture, flags: &str) {
    cluster.start_all(flags);
    cluster.create("orders");
    cluster.produce("orders", format!("{RECORD}\n"));
    cluster.kill(2);
    cluster.wipe(2);
}

/// An empty node takes the place of node 2.
#[track_caller]
fn assert_cannot_join(cluster: &mut Fixture, flags: &str) {
    cluster.start_with(2, flags);
    cluster.wait_for_log(2, "not founded yet");
    let members = cluster.url().replace(&format!(",{}", cluster.ports().client(2)), "");
    let status =
        cluster.run(&format!("cluster status --json --url {members}")).exits(1, &[]).json();
    assert_eq!(status["nodes"][2]["up"], false, "{flags}");
    cluster.kill(2);
    assert!(files_containing(&cluster.data_dir(2), "orders").is_empty(), "{flags}");
    cluster.wipe(2);
}

#[track_caller]
fn assert_joins(cluster: &mut Fixture, flags: &str) {
    cluster.start_with(2, flags);
    cluster.wait_healthy();
    assert!(!files_containing(&cluster.data_dir(2), RECORD).is_empty());
}

#[test]
fn only_a_node_with_the_cluster_secret_is_heard() {
    let mut cluster = Fixture::idle(3);
    let next = "the-secret-that-comes-next";
    fs::write(cluster.file("secrets"), format!("{CLUSTER_SECRET}\n{next}\n")).unwrap();
    start_with_a_record(&mut cluster, "--cluster-secret-file secrets");

    let address = cluster.ports().peer(0);
    let mut later = std::net::TcpStream::connect(&address).unwrap();
    io::Write::write_all(&mut later, b"stamplog2").unwrap();
    cluster.wait_for_log(0, "it runs a later release");
    assert_answered(&with_secret(&address, CLUSTER_SECRET), true, "a member");
    assert_answered(&Grpc::plain(&address), false, "one that offers no proof");
    assert_answered(&with_secret(&address, ""), false, "one with an empty secret");
    assert_answered(&with_secret(&address, WRONG_SECRET), false, "one with another secret");
    cluster.wait_for_log(0, "refused a peer");

    assert_cannot_join(&mut cluster, "");
    assert_cannot_join(&mut cluster, &format!("--cluster-secret {WRONG_SECRET}"));
    assert!(cluster.logs().contains("does not have this node's cluster-secret"));

    // A secret is replaced without a pause: this node dials with the next, and accepts both.
    fs::write(cluster.file("turned"), format!("{next}\n{CLUSTER_SECRET}\n")).unwrap();
    assert_joins(&mut cluster, "--cluster-secret-file turned");
    let logs = cluster.logs();
    assert!([CLUSTER_SECRET, WRONG_SECRET, next].iter().all(|secret| !logs.contains(secret)));
}

#[test]
fn only_a_node_with_the_certificate_of_a_peer_is_heard() {
    let mut cluster = Fixture::with_certificates(3);
    start_with_a_record(&mut cluster, &tls_flags(OWN));

    let (address, ca) = (cluster.ports().peer(0), cluster.file("tls/ca.pem"));
    let strangers = ["foreign/127.0.0.1", "tls/elsewhere.example"];
    for pair in [OWN, strangers[0], strangers[1]] {
        let [certificate, key] = ["pem", "key"].map(|it| cluster.file(&format!("{pair}.{it}")));
        let tls = Tls::mutual(&ca, &certificate, &key);
        assert_answered(&with_tls(&address, &tls, ""), pair == OWN, pair);
    }
    let anonymous = Tls::trusting(&ca);
    assert_answered(&with_tls(&address, &anonymous, ""), false, "one without a certificate");
    assert_answered(&with_secret(&address, ""), false, "one without TLS");
    assert_answered(&Grpc::plain(&address), false, "one without anything");

    assert_cannot_join(&mut cluster, "");
    strangers.iter().for_each(|pair| assert_cannot_join(&mut cluster, &tls_flags(pair)));
    assert_joins(&mut cluster, &tls_flags(OWN));
}

#[test]
fn tls_is_no_substitute_for_a_secret_and_a_lone_node_with_logins_has_no_peers() {
    let mut cluster = Fixture::with_certificates(1);
    let (address, ca) = (cluster.ports().peer(0), cluster.file("tls/ca.pem"));
    cluster.start_all(&format!("{} --cluster-secret {CLUSTER_SECRET}", tls_flags(OWN)));
    let tls = Tls::trusting(&ca);
    assert_answered(&with_tls(&address, &tls, CLUSTER_SECRET), true, "a member");
    assert_answered(&with_tls(&address, &tls, ""), false, "one with TLS alone");
    assert_answered(&Grpc::tls(&address, &tls), false, "one that offers no proof");
    assert_answered(&with_secret(&address, CLUSTER_SECRET), false, "one without TLS");

    cluster.terminate(0).succeeds();
    cluster.start_with(0, &format!("--admin-password {ADMIN_PASSWORD}"));
    let admin = cluster.grpc(0, &format!("admin:{ADMIN_PASSWORD}"));
    wait_until("the node to serve", || admin.login_refusal().is_none());
    assert_answered(&Grpc::plain(&address), false, "one that offers no proof");
    assert_answered(&with_secret(&address, ""), false, "one with an empty secret");
}

#[test]
fn a_node_without_logins_cannot_join_a_cluster_with_them_and_a_member_is_warned_of() {
    let (mut cluster, _) = Fixture::secure(1, "");
    let open = format!("--cluster-secret {CLUSTER_SECRET}");
    cluster.set_join(1, 0);
    cluster.start_with(1, &open);
    cluster.reap(1).exits(1, &["demands logins", "auth"]);

    cluster.join(1, 0, &format!("{open} --auth"));
    cluster.terminate(1).succeeds();
    cluster.start_with(1, &open);
    wait_until("both to warn", || {
        cluster.nodes().all(|node| cluster.process(node).stderr().contains("node 1 lets anyone in"))
    });
}
