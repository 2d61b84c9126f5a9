//! Connection strings. No error and no `Debug` output repeats a credential.

use std::borrow::Cow;
use std::net::Ipv6Addr;
use std::str::FromStr;
use std::time::Duration;

use stamplog_proto::name::{DEFAULT_STREAM, check_stream};

use crate::Error;
use crate::time::parse_duration;

const SCHEME: &str = "stamplog://";
const DEFAULT_PORT: u16 = 7400;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// Where a cluster is, and how to talk to it:
/// `stamplog://[USER:PASSWORD@ | TOKEN@]HOST[:PORT][,HOST[:PORT]…][/STREAM][?timeout=30s]`.
///
/// Any one node is enough; more let the client start while some are down. Credentials, `tls=true`
/// and `ca=FILE` are parsed, but connecting refuses them: they are not supported yet.
///
/// ```
/// # use stamplog_client::ConnectionString;
/// let url: ConnectionString = "stamplog://a,[::1]:7401/shop?timeout=5s".parse()?;
/// assert_eq!(url.addresses(), ["a:7400", "[::1]:7401"]);
/// assert_eq!((url.stream(), url.timeout().as_secs()), ("shop", 5));
/// # Ok::<(), stamplog_client::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectionString {
    addresses: Vec<String>,
    stream: String,
    timeout: Duration,
    credentials: bool,
    tls: bool,
}

impl ConnectionString {
    /// The nodes to try first, each as `HOST:PORT`. There is at least one.
    pub fn addresses(&self) -> &[String] {
        &self.addresses
    }

    /// The stream of topics that are named without one.
    pub fn stream(&self) -> &str {
        &self.stream
    }

    /// How long a request is retried: 30 s by default.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(crate) fn check_supported(&self) -> Result<(), Error> {
        let remedy = match (self.credentials, self.tls) {
            (true, _) => "credentials are not supported yet; remove the part up to '@'",
            (_, true) => "TLS is not supported yet; remove the options tls and ca",
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("{remedy} from the connection string")))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let rest = match text.split_at_checked(SCHEME.len()) {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case(SCHEME) => rest,
            _ => return Err(format!("it must start with {SCHEME}, as in {SCHEME}127.0.0.1:7400")),
        };
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        if rest.contains('@') {
            // All before it may be a secret, which the errors below would quote.
            return Err("'@' follows a '/' or '?'; in credentials write those as %2F and %3F, \
                        and elsewhere write '@' as %40"
                .into());
        }
        let (credentials, hosts) = match authority.rsplit_once('@') {
            Some((_, hosts)) => (true, hosts),
            None => (false, authority),
        };
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));

        let mut addresses = Vec::new();
        for host in hosts.split(',') {
            let address = parse_address(host)?;
            if !addresses.contains(&address) {
                addresses.push(address);
            }
        }
        let stream = match path.strip_prefix('/').unwrap_or(path) {
            "" => DEFAULT_STREAM.to_owned(),
            stream => decode(stream)?.into_owned(),
        };
        check_stream(&stream).map_err(|error| error.to_string())?;

        let mut url = Self { addresses, stream, timeout: DEFAULT_TIMEOUT, credentials, tls: false };
        let mut seen = Vec::new();
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let name = decode(name)?.to_ascii_lowercase();
            url.set_option(&name, &decode(value)?)?;
            if seen.contains(&name) {
                return Err(format!("the option {name} is given twice"));
            }
            seen.push(name);
        }
        Ok(url)
    }

    fn set_option(&mut self, name: &str, value: &str) -> Result<(), String> {
        match name {
            "timeout" => {
                self.timeout =
                    parse_duration(value).map_err(|error| format!("timeout: {error}"))?;
                if self.timeout.is_zero() {
                    return Err("timeout must be more than zero".into());
                }
            }
            "tls" if value.eq_ignore_ascii_case("true") => self.tls = true,
            "tls" if value.eq_ignore_ascii_case("false") => {}
            "tls" => return Err("tls must be true or false".into()),
            "ca" if value.is_empty() => return Err("ca must name a file".into()),
            "ca" => self.tls = true,
            _ => return Err(format!("unknown option {name:?}; there are timeout, tls and ca")),
        }
        Ok(())
    }
}

impl FromStr for ConnectionString {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text.trim())
            .map_err(|cause| Error::invalid(format!("invalid connection string: {cause}")))
    }
}

/// Its errors quote nothing: `USER:PASSWORD` without `@HOST` looks like an address.
fn parse_address(text: &str) -> Result<String, String> {
    let (host, port) = if let Some(rest) = text.strip_prefix('[') {
        let (ip, port) = rest.split_once(']').ok_or("an IPv6 address lacks its ']'")?;
        let ip: Ipv6Addr = ip.parse().map_err(|_| "what is in brackets is no IPv6 address")?;
        (format!("[{ip}]"), port)
    } else if text.matches(':').count() > 1 {
        return Err("an IPv6 address needs brackets, as in [::1]:7400".into());
    } else {
        let (host, port) = text.split_at(text.find(':').unwrap_or(text.len()));
        let host = decode(host)?;
        if host.is_empty() {
            return Err("a host is missing".into());
        }
        if let Some(c) = host.chars().find(|&c| !c.is_ascii_alphanumeric() && !"._-".contains(c)) {
            return Err(format!("a host cannot contain {c:?}"));
        }
        (host.into_owned(), port)
    };
    let port = match port {
        "" => DEFAULT_PORT,
        _ => port
            .strip_prefix(':')
            .filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))
            .and_then(|digits| digits.parse().ok())
            .filter(|&port| port != 0)
            .ok_or("a port must be a number from 1 to 65535")?,
    };
    Ok(format!("{host}:{port}"))
}

fn decode(text: &str) -> Result<Cow<'_, str>, &'static str> {
    let decoded = percent_encoding::percent_decode_str(text).decode_utf8();
    decoded.map_err(|_| "its percent-encoding is not UTF-8")
}
