//! Refuses the settings that would leave a node open by accident.

use std::net::SocketAddr;

use super::Config;
use crate::security::credentials::check_password;

const LEAST_SECRET_BYTES: usize = 16;

impl Config {
    /// Says what is wrong with the settings of security, which depend on each other and on where
    /// the node listens.
    pub(crate) fn check_security(&self) -> Result<(), String> {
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
