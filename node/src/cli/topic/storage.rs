//! The flags that say what a topic keeps, which `create` and `alter` share.

use std::time::Duration;

use stamplog_client::{TopicInfo, TopicSettings};

use crate::cli::output::note;
use crate::machine::SEGMENT_BYTES;
use crate::notation::units::{format_size, parse_duration, parse_size};

const UNLIMITED: &str = "unlimited";

/// `None` is no limit. The alias keeps clap from reading it as a flag that may lack its value.
type Limit<T> = Option<T>;

#[derive(clap::Args, Default, PartialEq)]
pub(in crate::cli) struct Storage {
    /// The size at which a partition starts a new file, 1KiB to 2GiB [at first: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_segment_size)]
    #[arg(allow_negative_numbers = true)]
    segment_size: Option<u64>,
    /// How long records are kept [at first: unlimited]
    #[arg(long, value_name = "DURATION|unlimited", allow_negative_numbers = true)]
    #[arg(value_parser = |text: &str| parse_limit(text, parse_duration))]
    retention_time: Option<Limit<Duration>>,
    /// How much each partition keeps [at first: unlimited]
    #[arg(long, value_name = "SIZE|unlimited", allow_negative_numbers = true)]
    #[arg(value_parser = |text: &str| parse_limit(text, parse_size))]
    retention_size: Option<Limit<u64>>,
    /// Keep only the last record of each key, and refuse records without one
    #[arg(long)]
    compact: bool,
    /// Keep every record of a key [at first]
    #[arg(long, conflicts_with = "compact")]
    no_compact: bool,
    /// How long compaction keeps a tombstone, a record without a value [at first: 1d]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    tombstone_time: Option<Duration>,
    /// The longest that a superseded record waits for a compaction to start [at first: 1h]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    compaction_delay: Option<Duration>,
    /// How old a record must be for compaction to look at it [at first: 0s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    compaction_min_age: Option<Duration>,
    /// The limit on a batch as it is sent, beside that of the nodes [at first: unlimited]
    #[arg(long, value_name = "SIZE|unlimited", allow_negative_numbers = true)]
    #[arg(value_parser = |text: &str| parse_limit(text, parse_size))]
    max_batch_size: Option<Limit<u64>>,
    /// Whose time new records have [at first: producer]
    #[arg(long, value_name = "FROM", ignore_case = true)]
    timestamps: Option<Timestamps>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Timestamps {
    /// The timestamp that they are sent with
    Producer,
    /// The time at which the primary appends them
    Append,
}

impl Storage {
    pub(super) fn add_to(&self, mut settings: TopicSettings) -> TopicSettings {
        settings = self.segment_size.into_iter().fold(settings, TopicSettings::segment_bytes);
        settings = self.retention_time.into_iter().fold(settings, TopicSettings::retention_time);
        settings = self.retention_size.into_iter().fold(settings, TopicSettings::retention_bytes);
        settings = self.tombstone_time.into_iter().fold(settings, TopicSettings::tombstone_time);
        settings =
            self.compaction_delay.into_iter().fold(settings, TopicSettings::compaction_delay);
        settings =
            self.compaction_min_age.into_iter().fold(settings, TopicSettings::compaction_min_age);
        settings = self.max_batch_size.into_iter().fold(settings, TopicSettings::max_batch_bytes);
        let log_append_time = self.timestamps.map(|from| from == Timestamps::Append);
        settings = log_append_time.into_iter().fold(settings, TopicSettings::log_append_time);
        if self.compact || self.no_compact { settings.compact(self.compact) } else { settings }
    }

    /// The summary of a topic that is not compacted leaves these settings out.
    pub(super) fn note_idle_flags(&self, topic: &TopicInfo) {
        let flags = [
            ("--tombstone-time", self.tombstone_time),
            ("--compaction-delay", self.compaction_delay),
            ("--compaction-min-age", self.compaction_min_age),
        ];
        for (flag, time) in flags {
            if let Some(time) = time.filter(|_| !topic.compact).map(humantime::format_duration) {
                note(format!(
                    "note: {flag} is now {time}, but has no effect until the topic has --compact"
                ));
            }
        }
    }
}

fn parse_segment_size(text: &str) -> Result<u64, String> {
    let [least, most] = [*SEGMENT_BYTES.start(), *SEGMENT_BYTES.end()].map(format_size);
    let bytes = Some(parse_size(text)?).filter(|bytes| SEGMENT_BYTES.contains(bytes));
    bytes.ok_or_else(|| format!("give a size from {least} to {most}"))
}

fn parse_limit<T: Default + PartialEq>(
    text: &str,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Limit<T>, String> {
    if text.trim().eq_ignore_ascii_case(UNLIMITED) {
        return Ok(None);
    }
    match parse(text) {
        Ok(limit) if limit != T::default() => Ok(Some(limit)),
        Ok(_) => Err(format!("a limit is above 0; for none, say {UNLIMITED}")),
        Err(why) => Err(format!("{why}; for no limit, say {UNLIMITED}")),
    }
}

/// "unlimited", "7days", or "7days or 1 GiB".
pub(super) fn retention(topic: &TopicInfo) -> String {
    let time = topic.retention_time.map(|time| humantime::format_duration(time).to_string());
    let limits = time.into_iter().chain(topic.retention_bytes.map(format_size));
    limits.reduce(|time, size| format!("{time} or {size}")).unwrap_or(UNLIMITED.into())
}

pub(super) fn compaction(topic: &TopicInfo) -> String {
    let [delay, tombstones, age] =
        [topic.compaction_delay, topic.tombstone_time, topic.compaction_min_age]
            .map(humantime::format_duration);
    match topic.compact {
        true if topic.compaction_min_age.is_zero() => {
            format!("starts within {delay}, and keeps tombstones for {tombstones}")
        }
        true => format!(
            "waits until records are {age} old, starts within {delay} more, and keeps tombstones \
             for {tombstones}"
        ),
        false => "off".into(),
    }
}

/// A line for each setting about writes that is not the default.
pub(super) fn writes(topic: &TopicInfo) -> String {
    let limit = topic.max_batch_bytes.map(|it| format!("\nbatches: at most {}", format_size(it)));
    let time = topic.log_append_time.then(|| "\ntimestamps: the time of the append".to_owned());
    limit.into_iter().chain(time).collect()
}
