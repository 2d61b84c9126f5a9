//! What `topic` takes and shows of tiered topics, and `topic restore`.

use std::time::Duration;

use indicatif::HumanBytes;
use stamplog_client::{Client, Tiering, TopicDescription, TopicInfo, TopicSettings};
use tokio::time::{Instant, sleep};

use super::{describe, parse_replicas, parse_topic};
use crate::cli::failure::{Failure, Result};
use crate::cli::output::{Format, note, table};
use crate::cli::progress::Progress;
use crate::notation::units::{format_size, parse_duration, parse_size};

const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Tiered storage")]
pub(in crate::cli) struct Tier {
    /// Move old records to the nodes' object store; this cannot be undone
    #[arg(long)]
    tiered: bool,
    /// How much each replica keeps on its disk [at first: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, allow_negative_numbers = true)]
    local_retention: Option<u64>,
    /// The longest that a record waits for its upload to start [at first: 10m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    upload_delay: Option<Duration>,
}

impl Tier {
    pub(super) fn add_to(&self, mut settings: TopicSettings) -> TopicSettings {
        settings =
            self.local_retention.into_iter().fold(settings, TopicSettings::local_retention_bytes);
        settings = self.upload_delay.into_iter().fold(settings, TopicSettings::upload_delay);
        if self.tiered { settings.tiered(true) } else { settings }
    }

    pub(super) fn note_idle_flags(&self, topic: &TopicInfo) {
        if topic.tiering.is_none() && *self != Self::default() {
            note(
                "note: --local-retention and --upload-delay have no effect until the topic has --tiered",
            );
        }
    }
}

pub(super) fn settings_text(tiering: &Tiering) -> String {
    let (local, delay) = (
        format_size(tiering.local_retention_bytes),
        humantime::format_duration(tiering.upload_delay),
    );
    format!("\ntiered: each replica keeps {local}, and an upload starts within {delay}")
}

pub(super) fn state_table(description: &TopicDescription) -> Option<String> {
    let rows = description.partitions.iter().filter_map(|partition| {
        let tier = partition.tier.as_ref()?;
        let state = if tier.restoring { "restoring" } else { "ok" };
        Some([
            partition.id.to_string(),
            tier.local_offset.to_string(),
            tier.uploaded_offset.to_string(),
            HumanBytes(tier.uploaded_bytes).to_string(),
            tier.problem.clone().unwrap_or(state.into()),
        ])
    });
    description
        .topic
        .tiering
        .as_ref()
        .map(|_| table(["PARTITION", "LOCAL FROM", "UPLOADED TO", "IN THE STORE", "TIERING"], rows))
}

#[derive(clap::Args)]
pub(in crate::cli) struct Restore {
    /// The topic to make: STREAM/TOPIC, or TOPIC in the connection's stream
    #[arg(value_parser = parse_topic)]
    topic: String,
    /// The stored topic's name, or its folder in the store [default: TOPIC]
    #[arg(long, value_name = "TOPIC|CLUSTER_ID/TOPIC_ID", value_parser = parse_topic)]
    from: Option<String>,
    /// How many nodes hold each partition [default: as many as it had, or all if there are fewer]
    #[arg(long, value_name = "N", value_parser = parse_replicas, allow_negative_numbers = true)]
    replicas: Option<u32>,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn restore(
    client: &Client,
    Restore { topic, from, replicas, format }: Restore,
) -> Result {
    let restored = client.restore_topic(&topic, from.as_ref().unwrap_or(&topic), replicas).await?;
    restored.warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
    let (progress, patience) = (Progress::new(None, "{msg}"), client.connection_string().timeout());
    let (mut copied, mut advanced) = (0, Instant::now());
    loop {
        let description = client.describe_topic(&topic).await?;
        let mut kept = description.partitions.iter().filter(|it| !it.replicas.is_empty());
        if kept.all(|partition| partition.tier.as_ref().is_some_and(|tier| !tier.restoring)) {
            drop(progress);
            return describe(&description, &format);
        }
        let tiers =
            || description.partitions.iter().filter_map(|partition| partition.tier.as_ref());
        let bytes = tiers().map(|tier| tier.uploaded_bytes).sum();
        if bytes > copied {
            (copied, advanced) = (bytes, Instant::now());
        }
        let problem = tiers().find_map(|tier| tier.problem.as_ref());
        let problem =
            problem.or(description.partitions.iter().find_map(|it| it.unavailable_reason.as_ref()));
        if let Some(problem) = problem.filter(|_| advanced.elapsed() > patience) {
            return Err(Failure::failed(format!(
                "the restore of {topic} makes no progress: {problem}; the cluster goes on trying, \
                 as `stamplog topic describe` shows"
            )));
        }
        progress.update(0, format!("copied {}", HumanBytes(copied)));
        sleep(POLL).await;
    }
}
