//! The one list of settings, from which their flags, variables and keys all follow.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use clap::{Arg, ArgMatches, Command, ValueHint, value_parser};

/// The setting that names the file, and so is no key of it.
pub(super) const CONFIG: &str = "config";

/// The kind of value of a setting whose bare flag means `true`.
const SWITCH: &str = "true|false";

/// Name, kind of value, help.
pub(super) const SETTINGS: &[(&str, &str, &str)] = &[
    ("id", "N", "This node's id in its cluster [default: 0 in a cluster of one]"),
    ("data-dir", "DIR", "Where the node keeps its data; created if missing"),
    (
        "peers",
        "ID=HOST:PORT,...",
        "The peer address of each node that founds the cluster, this one's included [default: a cluster \
         of one]",
    ),
    ("join", "HOST:PORT", "Join a running cluster, by the peer address of any member"),
    (
        "rack",
        "NAME",
        "The rack or zone that this node may fail with; replicas are spread over them",
    ),
    ("listen", "HOST:PORT", "Where to listen for clients [default: 127.0.0.1, port 7400 + id]"),
    (
        "peer-listen",
        "HOST:PORT",
        "Where to listen for peers [default: this node's entry in --peers, or else 127.0.0.1, \
         port 7500 + id]",
    ),
    ("peer-advertise", "HOST[:PORT]", "Where peers reach this node, if not at --peer-listen"),
    ("advertise", "HOST[:PORT]", "Where clients reach this node, if not at --listen"),
    (
        "kafka-listen",
        "HOST:PORT|off",
        "Where to listen for Kafka clients [default: the host of --listen, port 9092 + id, if that \
         is free]",
    ),
    (
        "kafka-advertise",
        "HOST[:PORT]",
        "Where Kafka clients reach this node, if not at the host of --advertise",
    ),
    (
        "http-listen",
        "HOST:PORT|off",
        "Where to serve probes, metrics, JSON and the console [default: the host of --listen, port \
         7600 + id, if that is free]",
    ),
    (
        "http-advertise",
        "HOST[:PORT]",
        "Where browsers reach this node, if not at the host of --advertise",
    ),
    ("auto-create-topics", SWITCH, "Create a topic that a Kafka client asks for [default: false]"),
    ("shards", "N", "Threads that run partitions [default: half the cores, 1 to 8]"),
    ("max-record-size", "SIZE", "The limit on a record's key, value and headers [default: 8MiB]"),
    ("disk-reserve", "SIZE", "Free disk space that records may not use [default: 128MiB]"),
    (
        "sync-interval",
        "DURATION",
        "How soon a `replicated` write starts to sync, or off [default: 1s]",
    ),
    ("move-rate", "SIZE", "Bytes a second sent to replicas that are moving [default: 64MiB]"),
    ("scrub-rate", "SIZE", "Bytes a second read in search of damage; 0 for none [default: 4MiB]"),
    ("scrub-interval", "DURATION", "The pause between two such passes over the logs [default: 1m]"),
    ("checkpoint-size", "SIZE", "How much a log grows between checkpoints [default: 64MiB]"),
    ("snapshot-size", "SIZE", "How much an internal log grows between snapshots [default: 4MiB]"),
    ("compaction-memory", "SIZE", "The memory for a compaction's keys [default: 32MiB]"),
    ("group-retention", "DURATION", "How long an empty group keeps its positions [default: 7d]"),
    (
        "object-store",
        "DIR|s3://BUCKET[/PREFIX]",
        "Where tiered topics keep old records; the same on all nodes",
    ),
    ("s3-endpoint", "URL", "The S3 server, unless it is Amazon's"),
    ("s3-region", "NAME", "The bucket's region [default: us-east-1]"),
    (
        "s3-access-key",
        "ID",
        "The access key [default: the AWS_* variables, or else the instance's role]",
    ),
    ("s3-secret-key", "TEXT", "Its secret"),
    ("s3-secret-key-file", "FILE", "The same from a file"),
    ("memory-budget", "SIZE", "The memory for clients' requests and answers [default: 1GiB]"),
    ("max-connections", "N", "The limit on clients' connections [default: 10000]"),
    ("auth", SWITCH, "Require clients to log in [default: true with an admin password]"),
    (
        "admin-password",
        "TEXT",
        "Makes the user admin if there is no administrator [default: generated]",
    ),
    (
        "admin-password-file",
        "FILE",
        "The same from a file, which other users cannot see as they do a flag",
    ),
    ("reset-admin", SWITCH, "Give admin that password and its permission again [default: false]"),
    ("login-timeout", "DURATION", "How long a connection has for TLS and its login [default: 10s]"),
    (
        "cluster-secret",
        "TEXT",
        "What all nodes prove to each other that they know; 16 bytes or more",
    ),
    ("cluster-secret-file", "FILE", "The same from a file; further lines are accepted too"),
    ("tls-cert", "FILE", "This node's certificate chain in PEM; all listeners then use TLS"),
    ("tls-key", "FILE", "Its private key in PEM"),
    (
        "tls-ca",
        "FILE",
        "The authority of the peers' certificates; without a cluster secret, for mutual TLS",
    ),
    ("peer-hosts", "HOST,...", "With mutual TLS, the hosts that may join through this node"),
    (
        "insecure",
        SWITCH,
        "Listen beyond loopback without logins or a peer's proof [default: false]",
    ),
    ("log-level", "LEVEL", "off, error, warn, info, debug or trace [default: info]"),
    ("log-format", "text|json", "How each line of the log is written [default: text]"),
    (CONFIG, "FILE", "A TOML file of these settings"),
];

/// The keys of the settings file.
pub(super) fn keys() -> impl Iterator<Item = &'static str> {
    SETTINGS.iter().map(|(name, ..)| *name).filter(|name| *name != CONFIG)
}

pub(super) fn variable_name(setting: &str) -> String {
    format!("STAMPLOG_{}", setting.to_ascii_uppercase().replace('-', "_"))
}

/// The settings that were given as flags, not yet parsed.
#[derive(Default)]
pub(in crate::cli) struct Flags(pub(super) BTreeMap<&'static str, OsString>);

impl Flags {
    pub(super) fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(name).map(OsString::as_os_str)
    }
}

impl clap::Args for Flags {
    fn augment_args(command: Command) -> Command {
        command.args(SETTINGS.iter().map(|&(name, kind, help)| {
            let flag = Arg::new(name)
                .long(name)
                .value_name(kind)
                .help(help)
                .allow_negative_numbers(true)
                .value_parser(value_parser!(OsString));
            match kind {
                SWITCH => flag.num_args(0..=1).default_missing_value("true"),
                // clap would otherwise quote a secret that begins with a hyphen as an unknown flag.
                "TEXT" => flag.allow_hyphen_values(true),
                "FILE" => flag.value_hint(ValueHint::FilePath),
                "DIR" => flag.value_hint(ValueHint::DirPath),
                _ => flag,
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Flags::augment_args(command)
    }
}

impl clap::FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Flags, clap::Error> {
        let mut flags = Flags::default();
        flags.update_from_arg_matches(matches)?;
        Ok(flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for &(name, ..) in SETTINGS {
            self.0.extend(matches.get_one::<OsString>(name).map(|text| (name, text.clone())));
        }
        Ok(())
    }
}
