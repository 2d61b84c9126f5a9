//! TLS over any connection. Nodes use it too.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use rustls::client::WantsClientCert;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::{self, cipher_suite};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{CertificateError, ClientConfig, ConfigBuilder, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use super::Io;

/// The name by which gRPC's two ends agree on HTTP/2.
pub const HTTP2: &[u8] = b"h2";

/// How much is encrypted before it is written, so that many records share a system call.
pub const SEND_BYTES: usize = 256 << 10;

const LEAST_READ_BYTES: usize = 4 << 10;
const MOST_READ_BYTES: usize = 256 << 10;

/// The cryptography, with its fastest cipher first.
pub fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "its lack of a post-quantum key exchange is a stated limit")]
    let mut provider = ring::default_provider();
    provider.cipher_suites.sort_by_key(|suite| *suite != cipher_suite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
}

/// The authorities in a PEM file.
pub fn roots_of(pem: &[u8]) -> Result<RootCertStore, &'static str> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).map_while(Result::ok));
    if roots.is_empty() { Err("it has no certificate in PEM") } else { Ok(roots) }
}

/// The authorities that the system trusts.
pub fn system_roots() -> Result<RootCertStore, &'static str> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() { Err("the system trusts no certificate authority") } else { Ok(roots) }
}

/// The beginning of a client's settings.
pub fn client(roots: Arc<RootCertStore>) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let builder = ClientConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions();
    builder.expect("the provider has the default versions").with_root_certificates(roots)
}

/// What the certificate at `HOST:PORT` has to name.
pub fn server_name(address: &str) -> io::Result<ServerName<'static>> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
    name.map_err(|_| {
        io::Error::new(io::ErrorKind::InvalidData, "no certificate can name this host")
    })
}

/// Secures a connection to `HOST:PORT`. An error of the kind `InvalidData` would come again.
pub async fn connect(
    config: Arc<ClientConfig>,
    address: &str,
    io: Box<dyn Io>,
) -> io::Result<client::TlsStream<ReadAhead>> {
    let connecting = TlsConnector::from(config).connect(server_name(address)?, ReadAhead::new(io));
    let mut secured = connecting.await.map_err(|error| {
        let advice = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(
                CertificateError::UnknownIssuer | CertificateError::BadSignature,
            )) => "; give the file of the authority that signed the node's certificate as the CA",
            Some(rustls::Error::InvalidMessage(_)) | None => "; the node may not be set up for TLS",
            Some(_) => "",
        };
        io::Error::new(error.kind(), format!("the TLS handshake failed: {error}{advice}"))
    })?;
    secured.get_mut().1.set_buffer_limit(Some(SEND_BYTES));
    Ok(secured)
}

/// Secures a connection that another has made.
pub async fn accept(
    config: Arc<ServerConfig>,
    io: ReadAhead,
) -> io::Result<server::TlsStream<ReadAhead>> {
    let mut secured = TlsAcceptor::from(config).accept(io).await?;
    secured.get_mut().1.set_buffer_limit(Some(SEND_BYTES));
    Ok(secured)
}

/// Reads many TLS records with one system call, where rustls would make one or more for each. Its
/// buffer grows with the traffic, and an idle connection has none.
pub struct ReadAhead {
    io: Box<dyn Io>,
    buffer: BytesMut,
    next_bytes: usize,
}

impl ReadAhead {
    /// With nothing read yet.
    pub fn new(io: Box<dyn Io>) -> Self {
        Self { io, buffer: BytesMut::new(), next_bytes: LEAST_READ_BYTES }
    }

    /// Whether the other end's first byte is that of a handshake. It stays unread.
    pub async fn begins_tls(&mut self) -> io::Result<bool> {
        std::future::poll_fn(|cx| self.poll_fill(cx)).await?;
        self.buffer.first().map(|&byte| byte == 0x16).ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.buffer.is_empty() {
            let mut buffer = std::mem::take(&mut self.buffer);
            buffer.reserve(self.next_bytes);
            let read = ready!(std::pin::pin!(self.io.read_buf(&mut buffer)).poll(cx))?;
            self.next_bytes = (4 * read).clamp(LEAST_READ_BYTES, MOST_READ_BYTES);
            self.buffer = buffer;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for ReadAhead {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_fill(cx))?;
        let length = self.buffer.len().min(buf.remaining());
        buf.put_slice(&self.buffer[..length]);
        self.buffer.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ReadAhead {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
