//! The settings of security. No message here quotes a secret.

use std::fs::File;
use std::io::Read;

use super::{Given, Sources, values};
use crate::cli::encoding::Decoder;
use crate::{Secret, Security, TlsFiles};

const MAX_SECRET_FILE_BYTES: u64 = 64 << 10;

impl Sources<'_> {
    pub(super) fn set_security(&self, security: &mut Security) -> Result<(), String> {
        let mut passwords = self.secrets("admin-password")?;
        security.admin_password = passwords.pop();
        if !passwords.is_empty() {
            return Err(self.blame("admin-password-file", "it has several lines; keep one"));
        }
        security.cluster_secrets = self.secrets("cluster-secret")?;
        security.peer_hosts = self.get("peer-hosts", values::hosts)?.unwrap_or_default();
        let switch = |name| self.get(name, values::switch);
        security.auth = switch("auth")?.unwrap_or(security.admin_password.is_some());
        security.reset_admin = switch("reset-admin")?.unwrap_or(false);
        security.insecure = switch("insecure")?.unwrap_or(false);
        security.tls = match (self.path("tls-cert")?, self.path("tls-key")?, self.path("tls-ca")?) {
            (Some(cert), Some(key), ca) => Some(TlsFiles { cert, key, ca }),
            (None, None, None) => None,
            _ => {
                return Err(
                    "TLS needs both tls-cert and tls-key; `stamplog certs` makes them".into()
                );
            }
        };
        Ok(())
    }

    /// The setting itself, or the lines of the file that its twin names.
    pub(super) fn secrets(&self, name: &str) -> Result<Vec<Secret>, String> {
        let twin = format!("{name}-file");
        match (self.find(name), self.path(&twin)?) {
            (None, None) => Ok(Vec::new()),
            (Some(Given { origin, .. }), Some(_)) => {
                Err(self.blame(&twin, &format!("{origin} is set too; keep one")))
            }
            (Some(Given { text, origin, .. }), None) => {
                let text = text.into_string().map_err(|_| format!("{origin} is not UTF-8"))?;
                Ok(vec![text.into()])
            }
            (None, Some(path)) => {
                let (mut saved, mut bytes) = (Vec::new(), Vec::new());
                let read = |file: File| file.take(MAX_SECRET_FILE_BYTES).read_to_end(&mut saved);
                File::open(path)
                    .and_then(read)
                    .map_err(|error| self.blame(&twin, &error.to_string()))?;
                let decoded = Decoder::default().push(&saved, true, &mut bytes).ok();
                let text = decoded.and_then(|()| str::from_utf8(&bytes).ok());
                let text = text.ok_or_else(|| self.blame(&twin, "it is not text"))?;
                let lines = text.lines().filter(|line| !line.is_empty());
                let secrets: Vec<_> = lines.map(|line| line.to_owned().into()).collect();
                if secrets.is_empty() { Err(self.blame(&twin, "it is empty")) } else { Ok(secrets) }
            }
        }
    }
}
