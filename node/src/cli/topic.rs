//! `stamplog topic`.

mod elastic;
mod storage;
mod tier;
mod truncate;

use std::ops::RangeInclusive;

use serde_json::json;
use stamplog_client::{
    ConnectionString, Durability, PartitionState, TopicDescription, TopicInfo, TopicSettings,
};
use stamplog_proto::name::{DEFAULT_STREAM, NameError, TopicName};
use stamplog_vsr::MAX_REPLICAS;

use super::connection::connect;
use super::failure::{Failure, Result};
use super::names::parse_stream;
use super::output::{Format, count, gap, join, or_dash, table};
use crate::machine::PARTITIONS;
use crate::notation::json;
use crate::notation::units::format_size;
use elastic::Policy;
use storage::Storage;
use tier::Tier;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Create a topic
    Create {
        /// STREAM/TOPIC, or TOPIC in the connection's stream
        #[arg(value_parser = parse_topic)]
        topic: String,
        /// How many partitions it has, up to 10000 [default: 1, or --min-partitions]
        #[arg(long, value_name = "N", value_parser = parse_partitions)]
        #[arg(allow_negative_numbers = true)]
        partitions: Option<u32>,
        #[command(flatten)]
        safety: Safety,
        #[command(flatten)]
        storage: Storage,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        policy: Policy,
        #[command(flatten)]
        tier: Tier,
    },
    /// Change a topic's settings, or add partitions
    Alter {
        /// STREAM/TOPIC, or TOPIC in the connection's stream
        #[arg(value_parser = parse_topic)]
        topic: String,
        /// Raise the number of partitions to N; most keys then go to another partition
        #[arg(long, value_name = "N", value_parser = parse_partitions)]
        #[arg(allow_negative_numbers = true)]
        partitions: Option<u32>,
        /// Give each partition N replicas; `cluster moves` shows how far that is
        #[arg(long, value_name = "N", value_parser = parse_replicas)]
        #[arg(allow_negative_numbers = true)]
        replicas: Option<u32>,
        #[arg(long, hide = true, value_parser = refuse_change)]
        durability: Option<String>,
        #[command(flatten)]
        storage: Storage,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        policy: Policy,
        #[command(flatten)]
        tier: Tier,
    },
    /// List the topics of a stream
    List {
        /// The connection's stream, if none is named
        #[arg(value_parser = parse_stream)]
        stream: Option<String>,
        /// List the topics of all streams
        #[arg(long, conflicts_with = "stream")]
        all: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Show a topic's settings, and each partition's primary, offsets and size
    Describe {
        /// STREAM/TOPIC, or TOPIC in the connection's stream
        #[arg(value_parser = parse_topic)]
        topic: String,
        #[command(flatten)]
        format: Format,
    },
    /// Split a partition of an elastic topic into equal ranges
    Split {
        /// STREAM/TOPIC, or TOPIC in the connection's stream
        #[arg(value_parser = parse_topic)]
        topic: String,
        /// An open partition
        partition: u32,
        #[command(flatten)]
        format: Format,
    },
    /// Merge two partitions of an elastic topic
    Merge {
        /// STREAM/TOPIC, or TOPIC in the connection's stream
        #[arg(value_parser = parse_topic)]
        topic: String,
        /// An open partition
        #[arg(value_name = "PARTITION")]
        one: u32,
        /// Another, whose range touches its range
        #[arg(value_name = "PARTITION")]
        other: u32,
        #[command(flatten)]
        format: Format,
    },
    /// Make a topic from what the object store has of a tiered one
    Restore(tier::Restore),
    /// Delete the records before an offset
    Truncate(truncate::Args),
    /// Delete a topic and all its records
    Delete {
        /// STREAM/TOPIC, or TOPIC in the connection's stream
        #[arg(value_parser = parse_topic)]
        topic: String,
        #[command(flatten)]
        format: Format,
    },
}

/// The flags that say how well a new topic keeps its records.
#[derive(clap::Args)]
pub(super) struct Safety {
    /// How many nodes hold each partition [default: 3, or all nodes if there are fewer]
    #[arg(long, value_name = "N", value_parser = parse_replicas)]
    #[arg(allow_negative_numbers = true)]
    replicas: Option<u32>,
    /// Acknowledge once a quorum has written a record (replicated) or synced it (persisted)
    #[arg(long, default_value_t)]
    durability: Durability,
}

impl Safety {
    pub(super) fn settings(&self, partitions: Option<u32>) -> TopicSettings {
        let settings = TopicSettings::default().durability(self.durability);
        let settings = partitions.into_iter().fold(settings, TopicSettings::partitions);
        self.replicas.into_iter().fold(settings, TopicSettings::replicas)
    }
}

/// Leaves the name as it was written: the connection knows the stream of one that has none.
pub(super) fn parse_topic(text: &str) -> Result<String, NameError> {
    TopicName::parse(text, DEFAULT_STREAM).map(|_| text.to_owned())
}

pub(super) fn parse_partitions(text: &str) -> Result<u32, String> {
    parse_count(text, PARTITIONS)
}

fn parse_replicas(text: &str) -> Result<u32, String> {
    parse_count(text, 1..=MAX_REPLICAS as u32)
}

fn parse_count(text: &str, range: RangeInclusive<u32>) -> Result<u32, String> {
    let count = text.trim().parse().ok().filter(|count| range.contains(count));
    count.ok_or_else(|| format!("give a number from {} to {}", range.start(), range.end()))
}

fn refuse_change(_: &str) -> Result<String, &'static str> {
    Err("this cannot be altered; create another topic, and copy the records to it")
}

pub(super) async fn run(url: ConnectionString, command: Command) -> Result {
    if let Command::Alter { partitions: None, replicas: None, storage, policy, tier, .. } = &command
        && (storage, policy, tier) == (&Storage::default(), &Policy::default(), &Tier::default())
    {
        return Err(Failure::usage(
            "nothing to alter; `stamplog topic alter --help` lists the flags",
        ));
    }
    let client = connect(&url).await?;
    match command {
        Command::Create { topic, partitions, safety, storage, format, policy, tier } => {
            let settings = tier.add_to(policy.add_to(storage.add_to(safety.settings(partitions))));
            let topic = client.create_topic(&topic, settings).await?;
            storage.note_idle_flags(&topic);
            tier.note_idle_flags(&topic);
            format.print(json::topic(&topic), format!("Created {}", summary(&topic)))
        }
        Command::Alter { topic, partitions, replicas, storage, format, policy, tier, .. } => {
            let settings = tier.add_to(policy.add_to(storage.add_to(TopicSettings::default())));
            let settings = partitions.into_iter().fold(settings, TopicSettings::partitions);
            let settings = replicas.into_iter().fold(settings, TopicSettings::replicas);
            let topic = client.alter_topic(&topic, settings).await?;
            storage.note_idle_flags(&topic);
            tier.note_idle_flags(&topic);
            format.print(json::topic(&topic), format!("Altered {}", summary(&topic)))
        }
        Command::List { stream, all, format } => {
            let topics = match stream {
                Some(stream) => client.describe_stream(&stream).await?.topics,
                None if all => client.list_all_topics().await?,
                None => client.list_topics().await?,
            };
            format.print(topics.iter().map(json::topic).collect(), list_text(&topics, all))
        }
        Command::Describe { topic, format } => {
            describe(&client.describe_topic(&topic).await?, &format)
        }
        Command::Split { topic, partition, format } => {
            let event = client.split_partition(&topic, partition).await?;
            format.print(
                json::scale_event(&event),
                format!("Split partition {}", elastic::event_text(&event)),
            )
        }
        Command::Merge { topic, one, other, format } => {
            let event = client.merge_partitions(&topic, one, other).await?;
            format.print(
                json::scale_event(&event),
                format!("Merged partitions {}", elastic::event_text(&event)),
            )
        }
        Command::Restore(args) => tier::restore(&client, args).await,
        Command::Truncate(args) => truncate::run(&client, args).await,
        Command::Delete { topic, format } => {
            client.delete_topic(&topic).await?;
            format.print(json!({"name": topic, "deleted": true}), format!("Deleted {topic}"))
        }
    }
}

fn describe(description: &TopicDescription, format: &Format) -> Result {
    format.print(json::topic_description(description), description_text(description))
}

fn summary(topic: &TopicInfo) -> String {
    format!(
        "{}/{}: {}, {}, {}, segments of {}\nretention: {}; compaction: {}{}{}{}",
        topic.stream,
        topic.name,
        count(topic.partitions, "partition"),
        count(topic.replicas, "replica"),
        topic.durability,
        format_size(topic.segment_bytes),
        storage::retention(topic),
        storage::compaction(topic),
        storage::writes(topic),
        topic.scaling.as_ref().map(elastic::policy_text).unwrap_or_default(),
        topic.tiering.as_ref().map(tier::settings_text).unwrap_or_default(),
    )
}

pub(super) fn list_text(topics: &[TopicInfo], with_streams: bool) -> String {
    let rows = topics.iter().map(|topic| {
        [
            if with_streams {
                format!("{}/{}", topic.stream, topic.name)
            } else {
                topic.name.clone()
            },
            topic.partitions.to_string(),
            topic.replicas.to_string(),
            topic.durability.to_string(),
            format_size(topic.segment_bytes),
            storage::retention(topic),
            if topic.compact { "yes" } else { "no" }.into(),
        ]
    });
    table(
        ["TOPIC", "PARTITIONS", "REPLICAS", "DURABILITY", "SEGMENT SIZE", "RETENTION", "COMPACTED"],
        rows,
    )
}

fn description_text(description: &TopicDescription) -> String {
    let kept = description.partitions.iter().filter(|partition| !partition.replicas.is_empty());
    let rows = kept.map(|partition| {
        [
            partition.id.to_string(),
            or_dash(partition.primary.map(u64::from)),
            partition.view.to_string(),
            join(&partition.replicas, ","),
            or_dash(partition.start_offset),
            or_dash(partition.end_offset),
            or_dash(partition.bytes.map(indicatif::HumanBytes)),
            partition
                .unavailable_reason
                .as_ref()
                .map_or("available".into(), |reason| format!("unavailable: {reason}")),
        ]
    });
    let mut lines = vec![
        summary(&description.topic),
        table(["PARTITION", "PRIMARY", "VIEW", "REPLICAS", "START", "END", "SIZE", "STATE"], rows),
    ];
    let tables = elastic::tables(description).into_iter().chain(tier::state_table(description));
    lines.extend(tables.map(|table| format!("\n{table}")));
    for PartitionState { id, gaps, stable_offset, end_offset, .. } in &description.partitions {
        lines.extend(stable_offset.filter(|_| stable_offset < end_offset).map(|offset| {
            format!(
                "partition {id} has an open transaction, and its readers wait at offset {offset}"
            )
        }));
        lines.extend(gaps.iter().map(|offsets| format!("partition {id} {}", gap(offsets))));
    }
    lines.join("\n")
}
