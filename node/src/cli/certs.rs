//! `stamplog certs`.

mod authority;
mod folder;
mod host;

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::value_parser;
use serde_json::{Value, json};

use super::failure::{Failure, Result};
use super::folders::refuse_tilde;
use super::output::{Format, count, join, shell_word, time};
use authority::Authority;
use folder::{Folder, Paths};
use host::Host;

/// The stem of the CA's files.
const CA: &str = "ca";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(clap::Args)]
#[command(after_help = "Makes DIR/ca.pem and DIR/ca.key unless they are there, and DIR/HOST.pem \
                        and DIR/HOST.key for each host. Run it again to renew or to add hosts.")]
pub(super) struct Args {
    /// Where to keep the files; created if missing
    #[arg(value_parser = PathBufValueParser::new().try_map(refuse_tilde))]
    dir: PathBuf,
    /// One for each node: all the names and IP addresses at which peers and clients reach it
    #[arg(value_name = "HOST[,ALT...]", required = true, value_parser = Host::parse)]
    hosts: Vec<Host>,
    /// How long the hosts' certificates last
    #[arg(long, value_name = "N", default_value_t = 730, allow_negative_numbers = true)]
    #[arg(value_parser = value_parser!(u32).range(1..=3650))]
    days: u32,
    #[command(flatten)]
    format: Format,
}

/// What a run has written.
struct Report {
    ca: Paths,
    is_ca_new: bool,
    hosts: Vec<(Host, Paths)>,
    expire_time_ms: i64,
}

pub(super) fn run(args: Args) -> Result {
    for (index, host) in args.hosts.iter().enumerate() {
        if args.hosts[..index].iter().any(|earlier| earlier.stem() == host.stem()) {
            return Err(Failure::usage(format!(
                "{} is given twice; give each host once, with its other names after commas",
                host.stem()
            )));
        }
    }
    let folder = Folder::lock(&args.dir)?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let now = Duration::from_secs(now.as_secs());
    let end = now + DAY * args.days;

    let ca = folder.paths(CA);
    let (authority, is_ca_new) = match Authority::read(&ca)? {
        Some(authority) => (authority, false),
        None => {
            let (authority, pair) = Authority::generate(now)?;
            folder.write(&ca, &pair)?;
            (authority, true)
        }
    };
    let mut hosts = Vec::new();
    for host in args.hosts {
        let paths = folder.paths(host.stem());
        folder.write(&paths, &authority.issue(&host, now..end)?)?;
        hosts.push((host, paths));
    }
    let report = Report { ca, is_ca_new, hosts, expire_time_ms: end.as_millis() as i64 };
    args.format.print(report.json(), report.text())
}

impl Report {
    fn json(&self) -> Value {
        let hosts = self.hosts.iter().map(|(host, paths)| {
            json!({
                "names": host.names(),
                "cert": paths.cert.to_string_lossy(),
                "key": paths.key.to_string_lossy(),
                "expire_time": self.expire_time_ms,
            })
        });
        json!({
            "ca": self.ca.cert.to_string_lossy(),
            "ca_key": self.ca.key.to_string_lossy(),
            "ca_created": self.is_ca_new,
            "hosts": hosts.collect::<Value>(),
        })
    }

    fn text(&self) -> String {
        let word = |path: &Path| shell_word(path.as_os_str());
        let hosts = self.hosts.iter().map(|(host, Paths { cert, key })| {
            format!(
                "For the node at {}:\n  --tls-cert {} --tls-key {} --tls-ca {}\n",
                join(host.names(), ", "),
                word(cert),
                word(key),
                word(&self.ca.cert)
            )
        });
        let ca = self.ca.cert.to_string_lossy();
        let url = format!("stamplog://{}?ca={}", self.hosts[0].0.in_url(), percent_encode(&ca));
        format!(
            "Made {} with {} CA, valid until {}.\n\n\
             {}\n\
             For clients:\n  --url {}\n\
             For Kafka clients:\n  ssl.ca.location={ca}\n\n\
             {} can sign for any node. Keep it to renew, and copy it to none of them.",
            count(self.hosts.len() as u64, "certificate"),
            if self.is_ca_new { "a new" } else { "the existing" },
            time(self.expire_time_ms),
            hosts.collect::<String>(),
            shell_word(url.as_ref()),
            self.ca.key.display(),
        )
    }
}

fn percent_encode(text: &str) -> String {
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"/._-".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}
