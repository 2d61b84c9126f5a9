//! `stamplog stream`.

use serde_json::{Value, json};
use stamplog_client::{ConnectionString, ErrorCode, StreamDescription, StreamInfo};

use super::connection::connect;
use super::failure::{Failure, Result};
use super::names::parse_stream;
use super::output::{Format, count, table};
use super::topic::list_text;
use crate::notation::json;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Create a stream
    Create {
        #[arg(value_parser = parse_stream)]
        stream: String,
        #[command(flatten)]
        format: Format,
    },
    /// List the streams
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Show a stream and its topics
    Describe {
        /// The connection's stream, if none is named
        #[arg(value_parser = parse_stream)]
        stream: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Delete a stream
    Delete {
        #[arg(value_parser = parse_stream)]
        stream: String,
        /// Delete its topics too, with all their records
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        format: Format,
    },
}

pub(super) async fn run(url: ConnectionString, command: Command) -> Result {
    let client = connect(&url).await?;
    match command {
        Command::Create { stream, format } => {
            let created = client.create_stream(&stream).await?;
            format.print(stream_json(&created), format!("Created stream {stream}"))
        }
        Command::List { format } => {
            let streams = client.list_streams().await?;
            let rows = streams.iter().map(|stream| [stream.name.clone(), stream.id.to_string()]);
            format.print(streams.iter().map(stream_json).collect(), table(["STREAM", "ID"], rows))
        }
        Command::Describe { stream, format } => {
            let StreamDescription { stream, topics, .. } =
                client.describe_stream(stream.as_deref().unwrap_or(url.stream())).await?;
            let mut json = stream_json(&stream);
            json["topics"] = topics.iter().map(json::topic).collect();
            let total = count(topics.len() as u64, "topic");
            format.print(json, format!("{}: {total}\n{}", stream.name, list_text(&topics, false)))
        }
        Command::Delete { stream, force, format } => {
            client.delete_stream(&stream, force).await.map_err(|error| match error.code() {
                Some(ErrorCode::StreamNotEmpty) => Failure::failed(format!(
                    "{error}; --force deletes the stream with its topics and all their records"
                )),
                _ => error.into(),
            })?;
            format
                .print(json!({"name": stream, "deleted": true}), format!("Deleted stream {stream}"))
        }
    }
}

fn stream_json(stream: &StreamInfo) -> Value {
    json::stream(&stream.name, stream.id)
}
