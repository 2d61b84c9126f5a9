//! How two nodes show each other that they belong, before HTTP/2 or any message begins.
//!
//! After TLS, if they have it, each sends a nonce, and then an HMAC of both under the cluster
//! secret. The dialer's comes first, so a stranger who connects gets nothing to guess at. Within TLS
//! it also covers a value of that session, and so cannot be passed on to another. With mutual TLS
//! the key is empty, and the exchange only tells the dialer that its certificate was taken.

use std::io;
use std::sync::Arc;

use ring::hmac;
use rustls::pki_types::CertificateDer;
use stamplog_client::transport::tls::{self, ReadAhead};
use stamplog_client::transport::{Environment, Io};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Complaints, Protocol, Security, Tls, random_bytes};
use crate::Secret;

/// Its last byte is the version of the exchange.
const GREETING: &[u8; 9] = b"stamplog1";
const LABEL: &[u8] = b"EXPORTER-stamplog-peer";

type Block = [u8; 32];
const REFUSED: Block = [0; 32];

pub(crate) struct Trust {
    /// The first is for dialing. With none, there is no exchange.
    keys: Vec<hmac::Key>,
    environment: Arc<dyn Environment>,
    tls: Option<Arc<Tls>>,
    pub(crate) complaints: Complaints,
}

impl Trust {
    pub(crate) fn new(
        security: &Security,
        has_peers: bool,
        environment: Arc<dyn Environment>,
        tls: Option<Arc<Tls>>,
    ) -> Self {
        let key = |bytes: &[u8]| hmac::Key::new(hmac::HMAC_SHA256, bytes);
        let keys = match security.has_mutual_tls() {
            true => vec![key(&[])],
            false if !security.cluster_secrets.is_empty() => security
                .cluster_secrets
                .iter()
                .map(Secret::expose)
                .map(|it| key(it.as_bytes()))
                .collect(),
            // The peers' port would otherwise be a way around the logins.
            false if security.auth && !has_peers => {
                vec![key(&random_bytes::<32>(&*environment))]
            }
            false => Vec::new(),
        };
        Self { keys, environment, tls, complaints: Complaints::default() }
    }
}

fn transcript(role: &str, nonces: [Block; 2], session: Block) -> Vec<u8> {
    [role.as_bytes(), nonces.as_flattened(), &session].concat()
}

async fn send(io: &mut Box<dyn Io>, bytes: &[u8]) -> io::Result<()> {
    io.write_all(bytes).await?;
    io.flush().await
}

async fn receive<const N: usize>(io: &mut Box<dyn Io>) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    io.read_exact(&mut bytes).await.map(|_| bytes)
}

pub(crate) async fn connect(trust: Arc<Trust>, address: String) -> io::Result<Box<dyn Io>> {
    let (mut io, mut session) = (trust.environment.connect(&address).await?, Block::default());
    if let Some(own) = &trust.tls {
        let secured = tls::connect(own.dialer(), &address, io).await?;
        secured
            .get_ref()
            .1
            .export_keying_material(&mut session, LABEL, None)
            .map_err(io::Error::other)?;
        io = Box::new(secured);
    }
    let Some(key) = trust.keys.first() else { return Ok(io) };
    let exchange = async {
        let own = random_bytes(&*trust.environment);
        send(&mut io, &[&GREETING[..], &own].concat()).await?;
        let nonces = [own, receive(&mut io).await?];
        send(&mut io, hmac::sign(key, &transcript("dial", nonces, session)).as_ref()).await?;
        let proof: Block = receive(&mut io).await?;
        io::Result::Ok(hmac::verify(key, &transcript("accept", nonces, session), &proof).is_ok())
    };
    let why = match exchange.await {
        Ok(true) => return Ok(io),
        Ok(false) => "it does not have this node's cluster-secret".to_owned(),
        Err(error) => format!(
            "it did not take this node's credentials ({error}); give all nodes the same \
             cluster-secret and TLS settings, name a new host in its `peer-hosts`, and see its log"
        ),
    };
    Err(io::Error::other(why))
}

/// `is_expected` judges the certificate that the dialer shows over TLS.
pub(crate) async fn accept(
    trust: &Trust,
    mut io: Box<dyn Io>,
    is_expected: impl Fn(Option<&CertificateDer>) -> bool,
) -> io::Result<Box<dyn Io>> {
    let mut session = Block::default();
    if let Some(own) = &trust.tls {
        let secured = tls::accept(own.server(Protocol::Peer), ReadAhead::new(io)).await?;
        let connection = secured.get_ref().1;
        connection.export_keying_material(&mut session, LABEL, None).map_err(io::Error::other)?;
        let certificate = connection.peer_certificates().and_then(<[_]>::first);
        if !is_expected(certificate) {
            let why = "its certificate names no host of a member, of `peers` or of `peer-hosts`";
            return Err(io::Error::other(why));
        }
        io = Box::new(secured);
    }
    if trust.keys.is_empty() {
        return Ok(io);
    }
    match receive::<9>(&mut io).await? {
        greeting if greeting == *GREETING => {}
        [b's', b't', ..] => {
            return Err(io::Error::other("it runs a later release; upgrade this node"));
        }
        _ => return Err(io::Error::other("it has no cluster-secret, or other settings for TLS")),
    }
    let nonces = [receive(&mut io).await?, random_bytes(&*trust.environment)];
    send(&mut io, &nonces[1]).await?;
    let (proof, claim): (Block, _) = (receive(&mut io).await?, transcript("dial", nonces, session));
    let Some(key) = trust.keys.iter().find(|key| hmac::verify(key, &claim, &proof).is_ok()) else {
        send(&mut io, &REFUSED).await?;
        return Err(io::Error::other("it has another cluster-secret"));
    };
    send(&mut io, hmac::sign(key, &transcript("accept", nonces, session)).as_ref()).await?;
    Ok(io)
}
