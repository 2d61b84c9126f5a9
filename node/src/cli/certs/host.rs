//! The names in one certificate. The first is safe as the name of a file.

use std::net::{IpAddr, SocketAddr};

use rustls::pki_types::DnsName;

use super::CA;

/// What a file's name leaves beside its extension.
const MAX_STEM_BYTES: usize = 251;

/// At least one name, each a DNS name in lower case or an IP address.
#[derive(Clone)]
pub(super) struct Host(Vec<String>);

impl Host {
    /// Reads `HOST[,ALT...]`.
    pub(super) fn parse(text: &str) -> Result<Host, String> {
        let mut names = Vec::new();
        for name in text.split(',') {
            let name = parse_name(name.trim())?;
            if !names.contains(&name) {
                names.push(name);
            }
        }
        let flaw = match names[0].as_str() {
            CA => "would take the place of the CA's",
            stem if stem.starts_with('*') => "cannot have a * in their names",
            stem if stem.len() > MAX_STEM_BYTES => "cannot have names so long",
            _ => return Ok(Host(names)),
        };
        Err(format!("its files {flaw}; put another name first, as in node-0,{}", names[0]))
    }

    pub(super) fn names(&self) -> &[String] {
        &self.0
    }

    /// What its files are called.
    pub(super) fn stem(&self) -> &str {
        &self.0[0]
    }

    pub(super) fn in_url(&self) -> String {
        match self.stem() {
            ipv6 if ipv6.contains(':') => format!("[{ipv6}]"),
            name => name.to_owned(),
        }
    }
}

fn parse_name(text: &str) -> Result<String, String> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    if let Ok(ip) = bare.parse::<IpAddr>() {
        return match ip.is_unspecified() {
            true => Err(format!("nobody connects to {ip}; give the node's own name or address")),
            false => Ok(ip.to_string()),
        };
    }
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let fixed = name.strip_prefix("*.").unwrap_or(&name);
    if !fixed.ends_with('.') && DnsName::try_from(fixed).is_ok() {
        return Ok(name);
    }
    let has_port = text.parse::<SocketAddr>().is_ok()
        || text.split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    Err(match text {
        "" => "a name is empty; put commas only between names".into(),
        _ if has_port => format!("{text:?} has a port, which no certificate names; leave it out"),
        _ if !text.is_ascii() => format!("{text:?} is not ASCII; give its form with xn--"),
        _ => format!(
            "{text:?} is neither a host name nor an IP address; write one like node-0.example.com \
             or 10.0.0.5"
        ),
    })
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    #[test]
    fn names_are_brought_into_one_form() {
        let host = Host::parse("Node-0.Example., [0::1],::1,10.0.0.5,*.svc.local").unwrap();
        assert_eq!(host.names(), ["node-0.example", "::1", "10.0.0.5", "*.svc.local"]);
    }

    #[test]
    fn a_wrong_name_names_its_cause() {
        for (text, cause) in [
            ("a,", "empty"),
            ("CA.", "the CA's"),
            ("*.example.com", "another name first"),
            ("a:7400", "port"),
            ("[::1]:7400", "port"),
            ("0.0.0.0", "nobody connects"),
            ("bücher.example", "xn--"),
            ("10.0.0.256", "neither"),
            ("a..", "neither"),
            ("../a", "neither"),
            ("/etc/a", "neither"),
        ] {
            let error = Host::parse(text).err().expect(text);
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_host_never_leads_out_of_the_folder(text in r"[a1./\\:*,\[\] -]{0,6}") {
            if let Ok(host) = Host::parse(&text) {
                prop_assert_eq!(Path::new(host.stem()).file_name(), Some(host.stem().as_ref()));
            }
        }
    }
}
