//! The flags of `stamplog consume`.

use std::path::PathBuf;
use std::time::Duration;

use stamplog_client::{ConsumerOptions, Error, ErrorKind, Position, ReaderOptions, Reset, Start};

use crate::cli::group::parse_name;
use crate::cli::topic::parse_topic;
use crate::machine::SESSION_TIMEOUT_MS;
use crate::notation::start::{parse_reset, parse_start};
use crate::notation::units::parse_duration_in;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("stored").conflicts_with("from_position"))]
pub(in crate::cli) struct Args {
    /// STREAM/TOPIC, or TOPIC in the connection's stream
    #[arg(value_parser = parse_topic)]
    pub(super) topic: String,
    /// Where to start in each partition that has no stored position; -N is the last N, and TIME is
    /// RFC 3339, a date or milliseconds [default: start]
    #[arg(long, value_name = "start|end|OFFSET|-N|@TIME")]
    #[arg(value_parser = parse_start, allow_negative_numbers = true)]
    pub(super) from: Option<Start>,
    /// What to do when retention removes records before they are read: fail, or warn and go on at
    /// the start or the end
    #[arg(long, value_name = "fail|start|end", default_value = "fail", value_parser = parse_reset)]
    reset: Reset,
    /// Read only this partition
    #[arg(short, long, conflicts_with = "group")]
    pub(super) partition: Option<u32>,
    /// Stop after this many records
    #[arg(short = 'n', long)]
    pub(super) count: Option<u64>,
    /// Stop at the end that the topic has now, instead of following it
    #[arg(long)]
    until_end: bool,
    /// Print the records of open and aborted transactions too
    #[arg(long)]
    read_uncommitted: bool,
    /// Share the partitions with this group's other members, from its stored positions
    #[arg(short, long, group = "stored", value_parser = parse_name)]
    pub(super) group: Option<String>,
    /// Read alone, from the positions that are stored under this name
    #[arg(long, group = "stored", value_name = "NAME", value_parser = parse_name)]
    pub(super) consumer: Option<String>,
    /// Have the cluster store the position before it returns the records: none is printed twice,
    /// but a crash can skip some
    #[arg(long, requires = "stored")]
    pub(super) auto_commit: bool,
    /// How long the group waits for this member once it falls silent, 1s to 30m [default: 5s]
    #[arg(long, value_name = "DURATION", requires = "group", conflicts_with = "consumer")]
    #[arg(value_parser = parse_session_timeout)]
    session_timeout: Option<Duration>,
    /// Keep the position after the printed records in this file
    #[arg(long, value_name = "FILE")]
    pub(super) export_position: Option<PathBuf>,
    /// Start at the position in this file, which may be missing if it is also --export-position
    #[arg(long, value_name = "FILE")]
    pub(super) from_position: Option<PathBuf>,
    /// Print each record as JSON, with its partition, offset, timestamp, key and headers
    #[arg(long)]
    pub(super) json: bool,
}

fn parse_session_timeout(text: &str) -> Result<Duration, String> {
    parse_duration_in(text, SESSION_TIMEOUT_MS)
}

impl Args {
    pub(super) fn is_endless(&self) -> bool {
        !self.until_end && self.count.is_none()
    }

    /// Whoever follows a topic without end wants to sit out an outage.
    pub(super) fn sits_out(&self, error: &Error) -> bool {
        matches!(error.kind(), ErrorKind::Retry | ErrorKind::Unknown) && self.is_endless()
    }

    pub(super) fn keeps_position(&self) -> bool {
        self.group.is_some() || self.consumer.is_some() || self.export_position.is_some()
    }

    pub(super) fn reader_options(&self, position: Option<Position>) -> ReaderOptions {
        let options = ReaderOptions::default().from(self.from.unwrap_or_default());
        let options = options.reset(self.reset).until_end(self.until_end);
        let options = options.read_uncommitted(self.read_uncommitted);
        let options = self.partition.into_iter().fold(options, ReaderOptions::partition);
        position.into_iter().fold(options, ReaderOptions::resume)
    }

    pub(super) fn consumer_options(&self) -> ConsumerOptions {
        let options = ConsumerOptions::default()
            .from(self.from.unwrap_or_default())
            .reset(self.reset)
            .until_end(self.until_end)
            .read_uncommitted(self.read_uncommitted)
            .auto_commit(self.auto_commit)
            .member_name(member_name());
        let options = self.partition.into_iter().fold(options, ConsumerOptions::partition);
        let count = self.count.and_then(|count| count.try_into().ok());
        let options = count.into_iter().fold(options, ConsumerOptions::max_records);
        self.session_timeout.into_iter().fold(options, ConsumerOptions::session_timeout)
    }
}

fn member_name() -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let host: String = host.chars().filter(char::is_ascii_graphic).collect();
    format!("{host} pid {}", std::process::id()).trim_start().to_owned()
}
