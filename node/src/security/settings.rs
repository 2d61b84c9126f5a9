//! A node's settings of security, and the refusal of those that would leave it open by accident.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::credentials::check_password;
use crate::Config;

const LEAST_SECRET_BYTES: usize = 16;

/// A text that no log or message shows.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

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

impl Config {
    /// Says what is wrong with the settings of security, which depend on each other and on where
    /// the node listens.
    pub fn check_security(&self) -> Result<(), String> {
        let security = &self.security;
        match &security.admin_password {
            Some(password) => {
                check_password(password.expose())
                    .map_err(|why| format!("admin-password: {why}"))?;
            }
            None if security.reset_admin => {
                return Err("reset-admin needs the new password; set admin-password-file".into());
            }
            None => {}
        }
        if security.cluster_secrets.iter().any(|it| it.expose().len() < LEAST_SECRET_BYTES) {
            return Err(format!(
                "a cluster-secret has {LEAST_SECRET_BYTES} bytes or more; make one with `openssl \
                 rand -hex 32`"
            ));
        }
        let own = self.card(0).address;
        if let Some(join) =
            self.join.as_ref().filter(|join| is_loopback(&own) && !is_loopback(join))
        {
            return Err(format!(
                "the cluster at {join} could not reach this node on loopback; set peer-listen, or \
                 peer-advertise"
            ));
        }
        let gaps: Vec<_> = [self.client_gap(), self.peer_gap()].into_iter().flatten().collect();
        match security.insecure || gaps.is_empty() {
            true => Ok(()),
            false => Err(format!(
                "{}. On a network that only trusted hosts reach, --insecure does without. See \
                 docs/security.md",
                gaps.join(". Also, ")
            )),
        }
    }

    /// What an operator should know about settings that are allowed.
    pub(crate) fn security_warnings(&self) -> Vec<String> {
        let in_clear =
            self.exposed_to_clients().filter(|_| self.security.auth && self.security.tls.is_none());
        let in_clear = in_clear.map(|(setting, address)| {
            format!(
                "{setting} is {address}, and passwords reach it in clear; set tls-cert and tls-key"
            )
        });
        [self.client_gap(), self.peer_gap(), in_clear].into_iter().flatten().collect()
    }

    fn exposed_to_clients(&self) -> Option<(&'static str, String)> {
        let listeners = [
            ("listen", Some(self.listen.clone())),
            ("kafka-listen", self.kafka_bind_address()),
            ("http-listen", self.http_bind_address()),
        ];
        listeners
            .into_iter()
            .find_map(|(setting, it)| Some((setting, it.filter(|it| !is_loopback(it))?)))
    }

    fn client_gap(&self) -> Option<String> {
        let (setting, address) = self.exposed_to_clients().filter(|_| !self.security.auth)?;
        Some(format!(
            "{setting} is {address}, where anyone who reaches it could read and delete everything; \
             require logins with --auth, which shows a first password, or with \
             --admin-password-file FILE"
        ))
    }

    fn peer_gap(&self) -> Option<String> {
        let Self { security, peer_listen, .. } = self;
        let is_open = match security.auth {
            // Alone, it takes a secret that nobody knows.
            true => self.has_peers(),
            false => !is_loopback(peer_listen),
        };
        (is_open && !security.has_peer_credentials()).then(|| {
            format!(
                "peer-listen is {peer_listen}, where anyone who reaches it could act as a node; \
                 give all nodes the same --cluster-secret-file FILE, or run `stamplog certs` and \
                 give them --tls-cert, --tls-key and --tls-ca"
            )
        })
    }
}

/// Any other name may come to mean another address.
fn is_loopback(address: &str) -> bool {
    match address.parse::<SocketAddr>() {
        Ok(address) => address.ip().to_canonical().is_loopback(),
        Err(_) => address.rsplit_once(':').is_some_and(|it| it.0.eq_ignore_ascii_case("localhost")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_that_cannot_leave_the_host_are_loopback() {
        for address in ["127.0.0.1:1", "127.9.9.9:1", "[::1]:1", "LocalHost:1"] {
            assert!(is_loopback(address), "{address}");
        }
        for address in
            ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "localhost.example:1", "127.example:1"]
        {
            assert!(!is_loopback(address), "{address}");
        }
    }
}
