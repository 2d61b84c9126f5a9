//! The names of topic configs, the values that each takes, and its default.

use std::collections::BTreeSet;

use Kind::{Bool, Int, Long, OneOf, Policy, Ratio, Replicas};

/// What a config's text must be.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Bool,
    /// From the first number to the second.
    Int(i32, i32),
    /// At least this.
    Long(i64),
    /// From 0 to 1.
    Ratio,
    OneOf(&'static [&'static str]),
    /// A list of `compact` and `delete`.
    Policy,
    /// `*`, or a list of `PARTITION:NODE`.
    Replicas,
}

pub(super) struct Config {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    /// `None` for one that is shown only where it is set.
    pub(super) default: Option<&'static str>,
    /// The broker config that holds its default.
    pub(super) synonym: Option<&'static str>,
}

const fn config(
    name: &'static str,
    kind: Kind,
    default: &'static str,
    synonym: &'static str,
) -> Config {
    let synonym = if synonym.is_empty() { None } else { Some(synonym) };
    Config { name, kind, default: Some(default), synonym }
}

const fn unlisted(name: &'static str, kind: Kind) -> Config {
    Config { name, kind, default: None, synonym: None }
}

const MAX: i32 = i32::MAX;
const NEVER: &str = "9223372036854775807";
const CODECS: &[&str] = &["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"];

/// A default is what holds here, which is not always Kafka's. Those of `max.message.bytes` and
/// `min.insync.replicas` depend on the node and the topic.
#[rustfmt::skip]
pub(super) const CONFIGS: &[Config] = &[
    // These are a topic's settings.
    config("cleanup.policy", Policy, "delete", "log.cleanup.policy"),
    config("delete.retention.ms", Long(0), "86400000", "log.cleaner.delete.retention.ms"),
    config("durability", OneOf(&["replicated", "persisted"]), "replicated", ""),
    config("max.compaction.lag.ms", Long(1), "3600000", "log.cleaner.max.compaction.lag.ms"),
    config("max.message.bytes", Int(0, MAX), "", "message.max.bytes"),
    config("message.timestamp.type", OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime", "log.message.timestamp.type"),
    config("min.compaction.lag.ms", Long(0), "0", "log.cleaner.min.compaction.lag.ms"),
    config("retention.bytes", Long(i64::MIN), "-1", "log.retention.bytes"),
    config("retention.ms", Long(-1), "-1", "log.retention.ms"),
    config("segment.bytes", Int(1024, MAX), "268435456", "log.segment.bytes"),
    // These are promises, and are refused where the topic would not keep them.
    config("flush.messages", Long(1), NEVER, "log.flush.interval.messages"),
    config("flush.ms", Long(0), NEVER, "log.flush.interval.ms"),
    config("min.insync.replicas", Int(1, MAX), "", "min.insync.replicas"),
    config("remote.storage.enable", Bool, "false", ""),
    // These have no effect.
    config("compression.gzip.level", Int(-1, 9), "-1", "compression.gzip.level"),
    config("compression.lz4.level", Int(1, 17), "9", "compression.lz4.level"),
    config("compression.type", OneOf(CODECS), "producer", "compression.type"),
    config("compression.zstd.level", Int(-131_072, 22), "3", "compression.zstd.level"),
    config("errors.deadletterqueue.group.enable", Bool, "false", ""),
    config("file.delete.delay.ms", Long(0), "60000", "log.segment.delete.delay.ms"),
    config("follower.replication.throttled.replicas", Replicas, "", ""),
    config("index.interval.bytes", Int(0, MAX), "4096", "log.index.interval.bytes"),
    config("leader.replication.throttled.replicas", Replicas, "", ""),
    config("local.retention.bytes", Long(-2), "-2", "log.local.retention.bytes"),
    config("local.retention.ms", Long(-2), "-2", "log.local.retention.ms"),
    config("max.decompressed.message.bytes", Int(1, MAX), "16777216", "max.decompressed.message.bytes"),
    config("message.timestamp.after.max.ms", Long(0), NEVER, "log.message.timestamp.after.max.ms"),
    config("message.timestamp.before.max.ms", Long(0), NEVER, "log.message.timestamp.before.max.ms"),
    config("min.cleanable.dirty.ratio", Ratio, "0.5", "log.cleaner.min.cleanable.ratio"),
    config("preallocate", Bool, "false", "log.preallocate"),
    config("remote.copy.lag.bytes", Long(-1), "-1", "log.remote.copy.lag.bytes"),
    config("remote.copy.lag.ms", Long(-1), "0", "log.remote.copy.lag.ms"),
    config("remote.log.copy.disable", Bool, "false", ""),
    config("remote.log.delete.on.disable", Bool, "false", ""),
    config("segment.index.bytes", Int(4, MAX), "10485760", "log.index.size.max.bytes"),
    config("segment.jitter.ms", Long(0), "0", "log.roll.jitter.ms"),
    config("segment.ms", Long(1), "604800000", "log.roll.ms"),
    config("unclean.leader.election.enable", Bool, "false", "unclean.leader.election.enable"),
    unlisted("internal.segment.bytes", Int(i32::MIN, MAX)),
    // Kafka 4 has dropped these, but topics that are copied from Kafka 3 may have them.
    unlisted("message.downconversion.enable", Bool),
    unlisted("message.timestamp.difference.max.ms", Long(0)),
];

pub(super) fn named(name: &str) -> Result<&'static Config, String> {
    let config = CONFIGS.iter().find(|config| config.name == name);
    config.ok_or_else(|| format!("there is no topic config {name:.100}"))
}

/// The items of a list.
pub(super) fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl Config {
    /// The value as Kafka would show it.
    pub(super) fn check(&self, text: &str) -> Result<String, String> {
        let text = text.trim();
        let within = |least: i64, most: i64| {
            let number = text.parse().ok().filter(|number| (least..=most).contains(number));
            number.map(|it| it.to_string()).ok_or(format!("a number from {least} to {most}"))
        };
        let checked = match self.kind {
            Bool => match text.to_ascii_lowercase() {
                text if text == "true" || text == "false" => Ok(text),
                _ => Err("true or false".into()),
            },
            Int(least, most) => within(least.into(), most.into()),
            Long(least) => within(least, i64::MAX),
            Ratio => match text.parse::<f64>() {
                Ok(ratio @ 0.0..=1.0) => Ok(format!("{ratio:?}")),
                _ => Err("a number from 0 to 1".into()),
            },
            OneOf(words) => match words.iter().find(|word| word.eq_ignore_ascii_case(text)) {
                Some(&word) => Ok(word.into()),
                None => Err(format!("one of {}", words.join(", "))),
            },
            Policy => list(text, |item| item == "compact" || item == "delete")
                .ok_or("compact, delete, or both".into()),
            Replicas => list(text, |item| text == "*" || is_replica(item))
                .ok_or("*, or a list of PARTITION:NODE".into()),
        };
        checked.map_err(|expected| format!("{} is {expected}, not `{text:.100}`", self.name))
    }
}

/// The list without spaces and repeats, if all its items are valid.
fn list(text: &str, is_valid: impl Fn(&str) -> bool) -> Option<String> {
    let mut seen = BTreeSet::new();
    let distinct = || items(text).filter(|item| seen.insert(*item)).collect::<Vec<_>>().join(",");
    items(text).all(is_valid).then(distinct)
}

fn is_replica(item: &str) -> bool {
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    item.split_once(':').is_some_and(|(partition, node)| is_number(partition) && is_number(node))
}

impl Kind {
    pub(super) fn is_list(self) -> bool {
        matches!(self, Policy | Replicas)
    }

    /// Its number in the protocol.
    pub(super) fn to_wire(self) -> i8 {
        match self {
            Bool => 1,
            OneOf(_) => 2,
            Int(..) => 3,
            Long(_) => 5,
            Ratio => 6,
            Policy | Replicas => 7,
        }
    }
}
