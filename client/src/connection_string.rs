//! Connection strings. No error and no `Debug` output repeats a credential.

use std::borrow::Cow;
use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use stamplog_proto::name::{DEFAULT_STREAM, check_stream};

use crate::Error;
use crate::time::parse_duration;

const SCHEME: &str = "stamplog://";
const DEFAULT_PORT: u16 = 7400;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// Where a cluster is, and how to talk to it:
/// `stamplog://[USER:PASSWORD@ | TOKEN@]HOST[:PORT][,HOST[:PORT]…][/STREAM][?OPTION=VALUE&…]`.
///
/// Any one node is enough; more let the client start while some are down. The options are:
///
/// - `timeout`: how long a request is retried.
/// - `tls=true`: uses TLS, and trusts the system's authorities.
/// - `ca=FILE`: uses TLS, and trusts the authorities in this PEM file instead.
/// - `secret-file=FILE`: its first line is the password of `USER@`, or without a user a token.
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
    pub(crate) credentials: Credentials,
    pub(crate) secret_file: Option<PathBuf>,
    pub(crate) tls: bool,
    pub(crate) ca: Option<PathBuf>,
}

/// What stands before the `@`: nothing, one part, or the two around the first colon.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Credentials(pub(crate) Vec<String>);

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_empty() { "none" } else { "hidden" })
    }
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
            Some((given, hosts)) => (parse_credentials(given)?, hosts),
            None => (Credentials::default(), authority),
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

        let (timeout, (secret_file, tls, ca)) = (DEFAULT_TIMEOUT, Default::default());
        let mut url = Self { addresses, stream, timeout, credentials, secret_file, tls, ca };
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
        if url.ca.is_some() && !url.tls && seen.iter().any(|name| name == "tls") {
            return Err("ca needs TLS, but tls is false".into());
        }
        url.tls |= url.ca.is_some();
        if url.secret_file.is_some() && url.credentials.0.len() > 1 {
            return Err("it has both a password and a secret-file; keep one".into());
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
            "ca" | "secret-file" if value.is_empty() => {
                return Err(format!("{name} must name a file"));
            }
            "ca" => self.ca = Some(value.into()),
            "secret-file" => self.secret_file = Some(value.into()),
            _ => {
                let all = "timeout, tls, ca and secret-file";
                return Err(format!("unknown option {name:?}; there are {all}"));
            }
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

fn parse_credentials(text: &str) -> Result<Credentials, String> {
    let parts = text.splitn(2, ':').map(|part| match decode(part)? {
        part if part.is_empty() => Err("before '@' there must be USER:PASSWORD or a token"),
        part => Ok(part.into_owned()),
    });
    Ok(Credentials(parts.collect::<Result<_, _>>()?))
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
