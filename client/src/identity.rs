//! What a connection string gives a connection: whom to trust, and as whom to log in.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::ClientConfig;
use tonic::codegen::http::HeaderValue;

use crate::transport::{Environment, Io, tls};
use crate::{ConnectionString, Error};

const MAX_CA_BYTES: u64 = 4 << 20;
/// Well above any password, and well below the limit on a call's headers.
const MAX_LOGIN_BYTES: usize = 4 << 10;

#[derive(Clone, Default)]
pub(crate) struct Identity {
    tls: Option<Arc<ClientConfig>>,
    pub(crate) authorization: Option<HeaderValue>,
}

impl Identity {
    /// Reads the files that `url` names.
    pub(crate) fn load(url: &ConnectionString) -> Result<Self, Error> {
        let tls = url.tls.then(|| trust(url.ca.as_deref())).transpose().map_err(Error::invalid)?;
        Ok(Self { tls, authorization: authorization(url).map_err(Error::invalid)? })
    }

    pub(crate) async fn connect(
        self,
        env: Arc<dyn Environment>,
        address: String,
    ) -> io::Result<Box<dyn Io>> {
        let io = env.connect(&address).await?;
        match self.tls {
            Some(config) => Ok(Box::new(tls::connect(config, &address, io).await?)),
            None => Ok(io),
        }
    }
}

fn read(option: &str, path: &Path, most: u64) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|error| format!("cannot read {option} {}: {error}", path.display()))
}

fn trust(ca: Option<&Path>) -> Result<Arc<ClientConfig>, String> {
    let roots = match ca {
        Some(path) => tls::roots_of(&read("the ca", path, MAX_CA_BYTES)?)
            .map_err(|why| format!("cannot use {} as the ca: {why}", path.display()))?,
        None => tls::system_roots().map_err(|why| format!("{why}; name one with ca=FILE"))?,
    };
    let mut config = tls::client(Arc::new(roots)).with_no_client_auth();
    config.alpn_protocols.push(tls::HTTP2.into());
    Ok(Arc::new(config))
}

fn authorization(url: &ConnectionString) -> Result<Option<HeaderValue>, String> {
    let mut parts = url.credentials.0.clone();
    if let Some(path) = &url.secret_file {
        let text = String::from_utf8(read("the secret-file", path, 2 * MAX_LOGIN_BYTES as u64)?);
        let text = text.map_err(|_| format!("the secret-file {} is not UTF-8", path.display()))?;
        let line = text.trim_start_matches('\u{feff}').lines().next().filter(|it| !it.is_empty());
        let empty = || format!("the secret-file {} has an empty first line", path.display());
        parts.push(line.ok_or_else(empty)?.to_owned());
    }
    let text = match &parts[..] {
        [] => return Ok(None),
        [token] => format!("Bearer {token}"),
        _ => format!("Basic {}", BASE64_STANDARD.encode(parts.join(":"))),
    };
    let value = HeaderValue::try_from(text).ok().filter(|it| it.len() <= MAX_LOGIN_BYTES);
    let mut value = value.ok_or("the credentials are too long, or are no token")?;
    value.set_sensitive(true);
    Ok(Some(value))
}
