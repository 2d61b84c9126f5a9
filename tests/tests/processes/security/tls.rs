//! TLS on the listeners, and certificates that change under a running node.

use std::fs;
use std::path::PathBuf;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use stamplog_proto::kafka::{ApiVersionsRequest, Code};
use stamplog_tests::{Kafka, Login, Mechanism, Tls, wait_until};

use super::grpc::Grpc;
use super::support::ADMIN_PASSWORD;
use crate::kafka_support::{about, fetch, read, records};
use crate::support::Fixture;

/// What `stamplog certs` makes for one host, without the extension.
pub(super) const OWN: &str = "tls/127.0.0.1";

pub(super) fn tls_flags(pair: &str) -> String {
    format!("--tls-cert {pair}.pem --tls-key {pair}.key --tls-ca tls/ca.pem")
}

impl Fixture {
    /// Its nodes have not been started. The folders `tls` and `foreign` each have a CA.
    pub(super) fn with_certificates(nodes: usize) -> Fixture {
        let mut cluster = Fixture::idle(nodes);
        cluster.run("certs tls 127.0.0.1 elsewhere.example").succeeds();
        cluster.run("certs foreign 127.0.0.1").succeeds();
        let ca = cluster.file("tls/ca.pem");
        cluster.trust(&ca);
        cluster
    }

    pub(super) fn file(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }
}

/// Whether all listeners of node 0 show this certificate.
fn all_show(cluster: &Fixture, certificate: &CertificateDer) -> bool {
    let (ports, tls) = (cluster.ports(), Tls::trusting(&cluster.file("tls/ca.pem")));
    [ports.client(0), ports.kafka(0), ports.http(0), ports.peer(0)].iter().all(|address| {
        tls.connect(address).unwrap().conn.peer_certificates().unwrap()[0] == *certificate
    })
}

#[test]
fn every_listener_speaks_only_tls_and_takes_up_a_new_certificate() {
    let mut cluster = Fixture::with_certificates(1);
    let login = format!("admin:{ADMIN_PASSWORD}");
    cluster.log_in(&login);
    cluster.start_all(&format!("{} --admin-password {ADMIN_PASSWORD}", tls_flags(OWN)));
    cluster.create("orders");
    cluster.produce("orders", "sealed\n");
    let (client_port, kafka_port) = (cluster.ports().client(0), cluster.ports().kafka(0));
    let tls = Tls::trusting(&cluster.file("tls/ca.pem"));
    let grpc = Grpc::tls(&client_port, &tls).with(&login);
    assert_eq!(grpc.login_refusal(), None);
    let mut kafka = Kafka::connect_tls(&kafka_port, &tls).unwrap();
    Login::new(Mechanism::ScramSha256, "admin", ADMIN_PASSWORD).run(&mut kafka).unwrap();
    assert_eq!(records(&fetch(&mut kafka, &read("orders", 0))).len(), 1);

    let list = |rest: &str| cluster.run(&format!("topic list --url stamplog://{login}@{rest}"));
    list(&client_port).exits(1, &["tls=true"]);
    list(&format!("{client_port}?ca=foreign/ca.pem")).exits(2, &["certificate"]);
    list(&format!("{client_port}?tls=true")).exits(2, &["certificate"]);
    assert!(
        Kafka::connect_tls(&kafka_port, &Tls::trusting(&cluster.file("foreign/ca.pem"))).is_err()
    );
    let mut plain = cluster.kafka(0);
    plain.send(0, &ApiVersionsRequest::default());
    assert_eq!(plain.read_frame(), None);

    let [certificate, key] = ["pem", "key"].map(|it| cluster.file(&format!("{OWN}.{it}")));
    let load = || CertificateDer::from_pem_file(&certificate).unwrap();
    let first = load();
    assert!(all_show(&cluster, &first));
    for (file, content) in [
        (&key, fs::read(cluster.file("foreign/127.0.0.1.key")).unwrap()),
        (&certificate, b"-----BEGIN CERTIFICATE-----\nhalf writ".to_vec()),
    ] {
        fs::write(file, content).unwrap();
        let name = file.file_name().unwrap().display();
        cluster.wait_for_log(0, &format!("keeping the former certificate: cannot use tls/{name}"));
        assert!(all_show(&cluster, &first));
    }

    cluster.run("certs tls 127.0.0.1").succeeds();
    let renewed = load();
    assert_ne!(renewed, first);
    wait_until("the new certificate", || all_show(&cluster, &renewed));
    assert_eq!(kafka.call(&about(&["orders"])).topics[0].error_code, Code::NONE);
    assert_eq!(grpc.login_refusal(), None);
    cluster.assert_holds("orders", "sealed\n");
    let key = fs::read_to_string(&key).unwrap();
    assert!(!cluster.logs().contains(key.lines().nth(1).unwrap()));

    for extension in ["pem", "key"] {
        let [from, to] = ["tls/elsewhere.example", OWN].map(|it| format!("{it}.{extension}"));
        fs::copy(cluster.file(&from), cluster.file(&to)).unwrap();
    }
    wait_until("another host's certificate", || tls.connect(&client_port).is_err());
    cluster.run("topic list").exits(2, &["certificate", "127.0.0.1"]);

    // At a start there is no earlier pair to keep.
    cluster.terminate(0).succeeds();
    cluster.start_with(0, &format!("--tls-cert {OWN}.pem --tls-key foreign/127.0.0.1.key"));
    let refused = cluster.reap(0);
    assert!(!refused.status.success() && refused.stderr.contains("foreign/127.0.0.1.key"));

    cluster.start(0);
    let plain = format!("topic list --url stamplog://{client_port}");
    wait_until("the node to serve", || cluster.run(&plain).status.success());
    cluster.run("topic list").exits(2, &["TLS"]);
    assert!(Kafka::connect_tls(&kafka_port, &tls).is_err());
}
