//! A node's settings of security.

use std::path::PathBuf;
use std::time::Duration;

use crate::Secret;

/// Files in the PEM format, which are read again while the node runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsFiles {
    /// The node's certificate, followed by any intermediate ones.
    pub cert: PathBuf,
    /// Its private key.
    pub key: PathBuf,
    /// The authorities of its peers' certificates. Without it, those that the system trusts, and
    /// peers need a cluster secret.
    pub ca: Option<PathBuf>,
}

/// Who may connect to a node, and how. The default suits loopback.
#[derive(Clone, Debug)]
pub struct Security {
    /// Whether clients must log in. Otherwise one that does not may do anything.
    pub auth: bool,
    /// Makes the user `admin`, if there is no administrator.
    pub admin_password: Option<Secret>,
    /// Gives `admin` that password and its permission at this start, whatever it had.
    pub reset_admin: bool,
    /// What peers prove that they know. The first is used to dial, and all are accepted.
    pub cluster_secrets: Vec<Secret>,
    /// With mutual TLS, the hosts of nodes that may join through this one.
    pub peer_hosts: Vec<String>,
    /// With them, all listeners speak only TLS.
    pub tls: Option<TlsFiles>,
    /// Lets it listen beyond loopback to clients or peers that prove nothing.
    pub insecure: bool,
    /// How long a connection may take for its TLS handshake and its first login.
    pub login_timeout: Duration,
    /// Makes hashes too fast to protect anything, for a simulation.
    pub cheap_hashes: bool,
}

impl Default for Security {
    fn default() -> Self {
        Self {
            auth: false,
            admin_password: None,
            reset_admin: false,
            cluster_secrets: Vec::new(),
            peer_hosts: Vec::new(),
            tls: None,
            insecure: false,
            login_timeout: Duration::from_secs(10),
            cheap_hashes: false,
        }
    }
}

impl Security {
    pub(crate) fn has_mutual_tls(&self) -> bool {
        self.cluster_secrets.is_empty() && self.tls.as_ref().is_some_and(|it| it.ca.is_some())
    }

    pub(crate) fn has_peer_credentials(&self) -> bool {
        !self.cluster_secrets.is_empty() || self.has_mutual_tls()
    }
}
