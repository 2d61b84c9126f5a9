//! A node's certificates. New connections use the files as they last were in a usable state.

use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, RwLock};
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ServerConfig};
use stamplog_client::transport::tls::{self, HTTP2};
use tokio::time::sleep;

use super::{Security, TlsFiles};
use crate::Host;
use crate::host::offload;

const RELOAD: Duration = Duration::from_secs(1);
const MAX_FILE_BYTES: u64 = 4 << 20;

/// What a listener speaks within TLS.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Protocol {
    Grpc,
    Kafka,
    Peer,
    Http,
}

/// The bytes of the certificate's, the key's and the authorities' files.
type Contents = (Vec<u8>, Vec<u8>, Option<Vec<u8>>);

struct Configs {
    /// In the order of [`Protocol`].
    servers: [Arc<ServerConfig>; 4],
    dialer: Arc<ClientConfig>,
}

pub(crate) struct Tls {
    files: TlsFiles,
    is_mutual: bool,
    has_peers: bool,
    current: RwLock<(Contents, Configs)>,
}

impl Tls {
    /// It blocks on the files.
    pub(crate) fn load(security: &Security, has_peers: bool) -> Result<Option<Self>, String> {
        let Some(files) = security.tls.clone() else { return Ok(None) };
        let (contents, is_mutual) = (read_all(&files)?, security.has_mutual_tls());
        let configs = configure(&files, &contents, is_mutual, has_peers)?;
        Ok(Some(Self { files, is_mutual, has_peers, current: RwLock::new((contents, configs)) }))
    }

    pub(crate) fn server(&self, protocol: Protocol) -> Arc<ServerConfig> {
        self.current.read().unwrap().1.servers[protocol as usize].clone()
    }

    pub(crate) fn dialer(&self) -> Arc<ClientConfig> {
        self.current.read().unwrap().1.dialer.clone()
    }

    /// Follows the files for as long as the node runs.
    pub(crate) async fn follow(self: Arc<Self>, host: Arc<dyn Host>) {
        let mut reported = None;
        loop {
            sleep(RELOAD).await;
            let tls = self.clone();
            let failure = offload(&*host, move || tls.reload()).await.err();
            if let Some(why) = failure.as_ref().filter(|_| failure != reported) {
                tracing::warn!("keeping the former certificate: {why}");
            }
            reported = failure;
        }
    }

    fn reload(&self) -> Result<(), String> {
        let contents = read_all(&self.files)?;
        if contents != self.current.read().unwrap().0 {
            let configs = configure(&self.files, &contents, self.is_mutual, self.has_peers)?;
            *self.current.write().unwrap() = (contents, configs);
            tracing::info!("reloaded the certificate {}", self.files.cert.display());
        }
        Ok(())
    }
}

fn blame(setting: &str, path: &Path, cause: impl std::fmt::Display) -> String {
    format!("cannot use {} as {setting}: {cause}", path.display())
}

fn read_all(TlsFiles { cert, key, ca }: &TlsFiles) -> Result<Contents, String> {
    let read = |setting, path: &Path| {
        let mut bytes = Vec::new();
        let read = |file: std::fs::File| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes);
        let result: io::Result<_> = std::fs::File::open(path).and_then(read);
        result.map(|_| bytes).map_err(|error| blame(setting, path, error))
    };
    let ca = ca.as_ref().map(|ca| read("tls-ca", ca)).transpose()?;
    Ok((read("tls-cert", cert)?, read("tls-key", key)?, ca))
}

fn configure(
    files: &TlsFiles,
    (cert, key, ca): &Contents,
    is_mutual: bool,
    has_peers: bool,
) -> Result<Configs, String> {
    // The parser's errors quote the file, which may hold the key.
    let chain = CertificateDer::pem_slice_iter(cert).collect::<Result<Vec<_>, _>>().ok();
    let chain = chain.filter(|chain| !chain.is_empty());
    let chain =
        chain.ok_or_else(|| blame("tls-cert", &files.cert, "it has no certificate in PEM"))?;
    let key = PrivateKeyDer::from_pem_slice(key)
        .map_err(|_| blame("tls-key", &files.key, "it has no unencrypted private key in PEM"))?;
    let provider = tls::provider();
    let own = CertifiedKey::from_der(chain, key, &provider).map_err(|error| {
        let cert = files.cert.display();
        blame("tls-key", &files.key, format_args!("it is not a usable key of {cert} ({error})"))
    })?;
    let own = Arc::new(SingleCertAndKey::from(own));
    let roots = Arc::new(match files.ca.as_ref().zip(ca.as_ref()) {
        Some((path, pem)) => tls::roots_of(pem).map_err(|why| blame("tls-ca", path, why))?,
        None if has_peers => tls::system_roots().map_err(|why| format!("{why}; set tls-ca"))?,
        None => rustls::RootCertStore::empty(),
    });

    let versions = "the provider has the default versions";
    let server = |protocol| {
        let builder = ServerConfig::builder_with_provider(provider.clone());
        let builder = builder.with_safe_default_protocol_versions().expect(versions);
        let verifier = match protocol == Protocol::Peer && is_mutual {
            true => WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone())
                .build()
                .expect("there is an authority"),
            false => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config =
            builder.with_client_cert_verifier(verifier).with_cert_resolver(own.clone());
        if protocol == Protocol::Grpc {
            config.alpn_protocols.push(HTTP2.into());
        }
        // Connections last long, and each is to be judged by the certificates of its own time.
        config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Arc::new(config)
    };
    let servers = [Protocol::Grpc, Protocol::Kafka, Protocol::Peer, Protocol::Http].map(server);
    let dialer = tls::client(roots).with_client_cert_resolver(own);
    Ok(Configs { servers, dialer: Arc::new(dialer) })
}
