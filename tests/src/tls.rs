//! The client's side of TLS, with any certificate or none.

use std::io;
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::kafka::dial;

/// Whom a client trusts, and who it says it is. It expects a certificate for 127.0.0.1.
#[derive(Clone)]
pub struct Tls(pub Arc<ClientConfig>);

impl Tls {
    /// Trusts the CA in this file, and has no certificate.
    pub fn trusting(ca: &Path) -> Tls {
        Tls::new(ca, None)
    }

    /// Trusts the CA in this file, and shows the certificate and the key in those.
    pub fn mutual(ca: &Path, certificate: &Path, key: &Path) -> Tls {
        Tls::new(ca, Some((certificate, key)))
    }

    fn new(ca: &Path, own: Option<(&Path, &Path)>) -> Tls {
        let read = |path| CertificateDer::from_pem_file(path).expect("read a certificate");
        let mut roots = RootCertStore::empty();
        roots.add(read(ca)).expect("a CA's certificate");
        let builder =
            ClientConfig::builder_with_provider(stamplog_client::transport::tls::provider())
                .with_safe_default_protocol_versions()
                .expect("ring has the default versions")
                .with_root_certificates(roots);
        let mut config = match own {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => {
                let key = PrivateKeyDer::from_pem_file(key).expect("read a key");
                builder.with_client_auth_cert(vec![read(certificate)], key).expect("a pair")
            }
        };
        // A resumed session would tell of the certificate that the node had at its start.
        config.resumption = rustls::client::Resumption::disabled();
        Tls(config.into())
    }

    /// Connects to `HOST:PORT`. The error is that of the handshake.
    #[track_caller]
    pub fn connect(&self, address: &str) -> io::Result<StreamOwned<ClientConnection, TcpStream>> {
        let mut socket = dial(address);
        let mut connection = ClientConnection::new(self.0.clone(), Ipv4Addr::LOCALHOST.into())
            .map_err(io::Error::other)?;
        while connection.is_handshaking() {
            connection.complete_io(&mut socket)?;
        }
        Ok(StreamOwned::new(connection, socket))
    }
}
