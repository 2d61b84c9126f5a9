//! What `topic` takes and shows of elastic topics.

use std::time::Duration;

use stamplog_client::{Phase, ScaleBy, ScaleEvent, Scaling, TopicDescription, TopicSettings};
use stamplog_proto::keys::SPACE;

use super::parse_count;
use crate::cli::output::{join, or_dash, table, time};
use crate::machine::{OPEN_PARTITIONS, SCALE_FACTORS};
use crate::notation::units::{format_size, parse_duration, parse_size};

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Elastic topics")]
pub(in crate::cli) struct Policy {
    /// Split and merge partitions by their load; only a new topic can become elastic
    #[arg(long, value_name = "bytes|records|manual")]
    scale_by: Option<ScaleBy>,
    /// The bytes or records a second above which a partition splits, such as 10MiB or 5000
    #[arg(long, value_name = "RATE", value_parser = parse_rate, allow_negative_numbers = true)]
    scale_target: Option<u64>,
    /// How many partitions a split makes [at first: 2]
    #[arg(long, value_name = "N", value_parser = |text: &str| parse_count(text, SCALE_FACTORS))]
    scale_factor: Option<u32>,
    /// The least number of open partitions [at first: 1]
    #[arg(long, value_name = "N", value_parser = |text: &str| parse_count(text, OPEN_PARTITIONS))]
    min_partitions: Option<u32>,
    /// The greatest number of open partitions [at first: 64]
    #[arg(long, value_name = "N", value_parser = |text: &str| parse_count(text, OPEN_PARTITIONS))]
    max_partitions: Option<u32>,
    /// The span over which the load is averaged, and so the cool-down [at first: 5m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    scale_window: Option<Duration>,
}

impl Policy {
    pub(super) fn add_to(&self, mut settings: TopicSettings) -> TopicSettings {
        settings = self.scale_by.into_iter().fold(settings, TopicSettings::scale_by);
        settings = self.scale_target.into_iter().fold(settings, TopicSettings::scale_target);
        settings = self.scale_factor.into_iter().fold(settings, TopicSettings::scale_factor);
        settings = self.min_partitions.into_iter().fold(settings, TopicSettings::min_partitions);
        settings = self.max_partitions.into_iter().fold(settings, TopicSettings::max_partitions);
        self.scale_window.into_iter().fold(settings, TopicSettings::scale_window)
    }
}

fn parse_rate(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let rate = parse_size(text.strip_suffix("/s").unwrap_or(&text))?;
    Some(rate).filter(|&rate| rate > 0).ok_or("a target is above 0".into())
}

pub(super) fn policy_text(scaling: &Scaling) -> String {
    let Scaling { target, factor, min_partitions: least, max_partitions: most, window, .. } =
        *scaling;
    let window = humantime::format_duration(window);
    let when = match scaling.by {
        ScaleBy::Bytes => format!("above {}/s over {window}", format_size(target)),
        ScaleBy::Records => format!("above {target} records/s over {window}"),
        _ => "by hand".to_owned(),
    };
    format!("\nelastic: {least} to {most} open partitions; one splits into {factor} {when}")
}

/// "0 into 1, 2".
pub(super) fn event_text(event: &ScaleEvent) -> String {
    format!("{} into {}", join(&event.parents, ", "), join(&event.children, ", "))
}

/// The tables of the ranges and of the scale events.
pub(super) fn tables(description: &TopicDescription) -> Vec<String> {
    let share = |hash: u32| f64::from(hash) / f64::from(SPACE) * 100.0;
    let rows = description.partitions.iter().filter_map(|partition| {
        let range = partition.range.as_ref().filter(|range| range.phase != Phase::Removed)?;
        let bytes = partition.rates.map(|it| indicatif::HumanBytes(it.bytes_per_s).to_string());
        Some([
            partition.id.to_string(),
            format!("{:.2}% to {:.2}%", share(range.hashes.start), share(range.hashes.end)),
            range.phase.to_string(),
            or_dash(bytes),
            or_dash(partition.rates.map(|rates| rates.records_per_s)),
        ])
    });
    let event = |it: &ScaleEvent| [time(it.time_ms), event_text(it), it.cause.clone()];
    let events = &description.scale_events;
    let ranges = table(["PARTITION", "KEY HASHES", "PHASE", "BYTES/S", "RECORDS/S"], rows);
    let events = (!events.is_empty())
        .then(|| table(["SCALED AT", "PARTITIONS", "CAUSE"], events.iter().map(event)));
    description.topic.scaling.as_ref().map(|_| ranges).into_iter().chain(events).collect()
}
