//! `stamplog group`.

mod checkpoint;

use serde_json::json;
use stamplog_client::{
    Client, ConnectionString, ErrorCode, ErrorKind, GroupDescription, GroupInfo, GroupKind,
    GroupMember, KafkaGroup, PartitionLag, Seek, Start, StoredPosition,
};
use stamplog_proto::name::{DEFAULT_STREAM, NameError, TopicName, parse_group};

use super::connection::connect;
use super::failure::{Failure, Result};
use super::names::parse_stream;
use super::output::{Format, count, join, note, or_dash, table};
use super::topic::parse_topic;
use crate::machine::member_id;
use crate::notation::json::{self, owned, total};
use crate::notation::start::parse_start;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the groups and lone consumers of a stream
    List {
        /// The connection's stream, if none is named
        #[arg(value_parser = parse_stream)]
        stream: Option<String>,
        /// List those of all streams
        #[arg(long, conflicts_with = "stream")]
        all: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Show the members, and the stored position and lag in each partition
    Describe {
        #[command(flatten)]
        group: Named,
        #[command(flatten)]
        format: Format,
    },
    /// Move the stored positions of a group that has no members, or of a lone consumer
    Seek {
        #[command(flatten)]
        group: Named,
        /// Where to, in each partition: an offset, the last N records, or a time
        #[arg(long, value_name = "start|end|OFFSET|-N|@TIME")]
        #[arg(value_parser = parse_start, allow_negative_numbers = true)]
        to: Start,
        /// Only in this topic, which need not have been read yet [default: all that have]
        #[arg(long, value_parser = parse_topic)]
        topic: Option<String>,
        /// Only in this partition; may be repeated
        #[arg(short, long, requires = "topic")]
        partition: Vec<u32>,
        #[command(flatten)]
        format: Format,
    },
    /// Forget a group that has no members, or a lone consumer, with its positions and checkpoints
    Delete {
        #[command(flatten)]
        group: Named,
        #[command(flatten)]
        format: Format,
    },
    #[command(flatten)]
    Checkpoints(checkpoint::Command),
}

#[derive(clap::Args)]
pub(super) struct Named {
    /// A group or a lone consumer: STREAM/NAME, or NAME in the connection's stream if it has no slash
    #[arg(value_name = "GROUP", value_parser = parse_name)]
    name: String,
    /// Mean the lone consumer of that name, even if there is such a group or neither
    #[arg(long)]
    lone: bool,
}

impl Named {
    fn kind(&self) -> Option<GroupKind> {
        self.lone.then_some(GroupKind::LoneConsumer)
    }

    /// Its full name as a reader of `topic`, if it does not exist.
    async fn unknown_beside(
        &self,
        client: &Client,
        url: &ConnectionString,
        topic: &str,
    ) -> Result<Option<String>> {
        let topic = TopicName::parse(topic, url.stream()).map_err(Failure::usage)?;
        let (stream, name) = parse_group(&self.name, topic.stream()).map_err(Failure::usage)?;
        let name = format!("{stream}/{name}");
        match client.describe_group(&name, self.kind()).await {
            Err(error) if error.code() == Some(ErrorCode::UnknownGroup) => Ok(Some(name)),
            Err(error) if error.kind() == ErrorKind::Retry => Err(error.into()),
            // The seek itself says best what else is wrong.
            _ => Ok(None),
        }
    }
}

/// Leaves the name as it was written: the client knows the stream of one that has none.
pub(super) fn parse_name(text: &str) -> Result<String, NameError> {
    parse_group(text, DEFAULT_STREAM).map(|_| text.to_owned())
}

pub(super) async fn run(url: ConnectionString, command: Command) -> Result {
    let client = connect(&url).await?;
    match command {
        Command::List { stream, all, format } => {
            let groups = match stream {
                Some(stream) => client.list_groups_in(&stream).await?,
                None if all => client.list_all_groups().await?,
                None => client.list_groups().await?,
            };
            format.print(groups.iter().map(json::group).collect(), list_text(&groups, all))
        }
        Command::Describe { group, format } => {
            let description = client.describe_group(&group.name, group.kind()).await?;
            format.print(json::group_description(&description), description_text(&description))
        }
        Command::Seek { group, to, topic, partition, format } => {
            let created = match &topic {
                Some(topic) => group.unknown_beside(&client, &url, topic).await?,
                None => None,
            };
            let seek = topic.into_iter().fold(Seek::to(to), Seek::topic).partitions(partition);
            let moved = client.seek_group(&group.name, group.kind(), seek).await?;
            if let Some(name) = &created {
                let kind = if group.lone { "lone consumer" } else { "group" };
                note(format!("note: created the {kind} {name}, which did not exist"));
            }
            let json = json!({"created": created.is_some(), "partitions": json::positions(&moved)});
            format.print(json, positions_text(&moved))
        }
        Command::Checkpoints(command) => checkpoint::run(&client, command).await,
        Command::Delete { group, format } => {
            client.delete_group(&group.name, group.kind()).await?;
            format.print(
                json!({"name": group.name, "deleted": true}),
                format!("Deleted {}", group.name),
            )
        }
    }
}

fn positions_text(positions: &[StoredPosition]) -> String {
    let row =
        |it: &StoredPosition| [it.topic.clone(), it.partition.to_string(), it.offset.to_string()];
    table(["TOPIC", "PARTITION", "COMMITTED"], positions.iter().map(row))
}

fn list_text(groups: &[GroupInfo], with_streams: bool) -> String {
    let row = |group: &GroupInfo| {
        let GroupInfo { stream, name, kind, state, members, topics, .. } = group;
        // Each is shown as the other commands take it.
        let name = if with_streams || name.contains('/') {
            format!("{stream}/{name}")
        } else {
            name.clone()
        };
        let [state, members] = match kind {
            GroupKind::LoneConsumer => ["-".into(), "-".into()],
            _ => [state.to_string(), members.to_string()],
        };
        let kind = if group.kafka.is_some() { "kafka-group".into() } else { kind.to_string() };
        [name, kind, state, members, topics.join(",")]
    };
    table(["NAME", "KIND", "STATE", "MEMBERS", "TOPICS"], groups.iter().map(row))
}

fn description_text(description: &GroupDescription) -> String {
    let GroupDescription { group, members, partitions, .. } = description;
    let lag = total(description, |it| it.lag).map_or("unknown".into(), |lag| lag.to_string());
    let name = format!("{}/{}", group.stream, group.name);
    let mut parts = vec![match group.kind {
        GroupKind::LoneConsumer => format!("Lone consumer {name}: lag {lag}"),
        _ => {
            format!("Group {name}: {}, {}, lag {lag}", group.state, count(group.members, "member"))
        }
    }];
    if let Some(KafkaGroup { protocol_type, protocol, generation, .. }) = &group.kafka {
        parts[0] += &match (&**protocol_type, &**protocol) {
            ("", _) => "\nKafka: commits without membership".into(),
            (_, "") => format!("\nKafka: type {protocol_type}, generation {generation}"),
            _ => format!(
                "\nKafka: type {protocol_type}, generation {generation}, assignor {protocol}"
            ),
        };
    }
    let missed = partitions.iter().filter_map(|it| it.missed).fold(0, u64::saturating_add);
    if missed > 0 {
        parts[0] += &format!(
            "\nIt has missed {}, removed before being read. Its readers fail until they are given \
             --reset, or `stamplog group seek` moves it.",
            count(missed, "record")
        );
    }
    let row = |member: &GroupMember| {
        let partitions = owned(description, member).count().to_string();
        [member_id(member.id), member.name.clone(), partitions]
    };
    let kafka_row = |member: &GroupMember| {
        let ([id, name, partitions], kafka) = (row(member), member.kafka.clone()?);
        Some([id, name, or_dash(kafka.instance_id), kafka.host, partitions])
    };
    match (members.is_empty(), &group.kafka) {
        (true, _) => {}
        (_, None) => parts.push(table(["MEMBER", "NAME", "PARTITIONS"], members.iter().map(row))),
        (_, Some(_)) => {
            let headings = ["MEMBER", "NAME", "INSTANCE", "HOST", "PARTITIONS"];
            parts.push(table(headings, members.iter().filter_map(kafka_row)));
        }
    }
    let row = |it: &PartitionLag| {
        let [committed, start, end, lag, missed] =
            [it.committed, it.start_offset, it.end_offset, it.lag, it.missed].map(or_dash);
        let member = or_dash(it.member.map(member_id));
        [it.topic.clone(), it.partition.to_string(), committed, start, end, lag, missed, member]
    };
    let headings = ["TOPIC", "PARTITION", "COMMITTED", "START", "END", "LAG", "MISSED", "MEMBER"];
    parts.push(table(headings, partitions.iter().map(row)));
    join(parts, "\n\n")
}
