//! `stamplog topic truncate`.

use serde_json::{Value, json};
use stamplog_client::Client;

use super::parse_topic;
use crate::cli::failure::{Failure, Result};
use crate::cli::output::Format;

#[derive(Clone, Copy)]
enum Bound {
    Offset(u64),
    End,
}

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// STREAM/TOPIC, or TOPIC in the connection's stream
    #[arg(value_parser = parse_topic)]
    topic: String,
    /// The first offset to keep, or `end` to keep none
    #[arg(long, value_name = "OFFSET|end", value_parser = parse_bound, allow_negative_numbers = true)]
    before: Bound,
    /// The partition, which an offset needs if the topic has several [default: all]
    #[arg(short, long, value_name = "N")]
    partition: Option<u32>,
    #[command(flatten)]
    format: Format,
}

fn parse_bound(text: &str) -> Result<Bound, &'static str> {
    match text.trim() {
        end if end.eq_ignore_ascii_case("end") => Ok(Bound::End),
        offset => offset.parse().map(Bound::Offset).map_err(|_| "give an offset, or `end`"),
    }
}

pub(super) async fn run(
    client: &Client,
    Args { topic, before, partition, format }: Args,
) -> Result {
    let partitions = match partition {
        Some(partition) => partition..=partition,
        None => 0..=client.partitions(&topic).await? - 1,
    };
    if matches!(before, Bound::Offset(_)) && partitions.start() != partitions.end() {
        let why =
            format!("each partition of {topic} has its own offsets; name one with --partition");
        return Err(Failure::usage(why));
    }
    let mut starts = Vec::new();
    for partition in partitions {
        let offset = match before {
            Bound::Offset(offset) => offset,
            Bound::End => client.offsets(&topic, partition).await?.end,
        };
        starts.push((partition, client.truncate(&topic, partition, offset).await?));
    }
    let state = |&(id, start): &(u32, u64)| json!({"id": id, "start_offset": start});
    let line =
        |(id, start): &(u32, u64)| format!("Partition {id} of {topic} starts at offset {start}");
    format.print(
        json!({"name": topic, "partitions": starts.iter().map(state).collect::<Value>()}),
        starts.iter().map(line).collect::<Vec<_>>().join("\n"),
    )
}
