//! `stamplog transaction`.

use serde_json::json;
use stamplog_client::{ConnectionString, TransactionInfo, TransactionOptions, TransactionState};
use stamplog_proto::name::{DEFAULT_STREAM, NameError, parse_transactional_id};

use super::connection::connect;
use super::failure::{Failure, Result};
use super::names::parse_stream;
use super::output::{Format, or_dash, table, time};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the transactional ids of a stream, each with its open or last transaction
    List {
        /// The connection's stream, if none is named
        #[arg(value_parser = parse_stream)]
        stream: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Abort an id's open transaction, and fence its producer
    Abort {
        /// STREAM/NAME, or NAME in the connection's stream if it has no slash
        #[arg(value_parser = parse_id)]
        id: String,
        #[command(flatten)]
        format: Format,
    },
}

pub(super) fn parse_id(text: &str) -> Result<String, NameError> {
    parse_transactional_id(text, DEFAULT_STREAM).map(|_| text.to_owned())
}

pub(super) async fn run(url: ConnectionString, command: Command) -> Result {
    let client = connect(&url).await?;
    match command {
        Command::List { stream, format } => {
            let all = client.list_transactions(stream.as_deref().unwrap_or(url.stream())).await?;
            // The producer id is text, since many readers of JSON round numbers of 64 bits.
            let json = |it: &TransactionInfo| {
                json!({
                    "name": it.name,
                    "state": it.state.to_string(),
                    "producer_id": it.producer_id.to_string(),
                    "timeout_ms": it.timeout.as_millis() as u64,
                    "begin_time": it.begin_time_ms,
                    "partition_count": it.partitions,
                })
            };
            let row = |it: &TransactionInfo| {
                let timeout = humantime::format_duration(it.timeout).to_string();
                let began = or_dash(it.begin_time_ms.map(time));
                [it.name.clone(), it.state.to_string(), began, timeout, it.partitions.to_string()]
            };
            let text =
                table(["ID", "STATE", "BEGAN", "TIMEOUT", "PARTITIONS"], all.iter().map(row));
            format.print(all.iter().map(json).collect(), text)
        }
        Command::Abort { id, format } => {
            let (stream, name) =
                parse_transactional_id(&id, url.stream()).map_err(Failure::usage)?;
            let found =
                client.list_transactions(stream).await?.into_iter().find(|it| it.name == name);
            let why = match found.map(|it| it.state) {
                Some(TransactionState::Open | TransactionState::Preparing) => {
                    // It is not closed, so that the fenced producer can learn of its transaction's end.
                    client.transactional_producer(&id, TransactionOptions::default()).await?;
                    let text = format!("Fenced the producer of {id}, and aborted what it had open");
                    return format.print(json!({"name": id, "fenced": true}), text);
                }
                Some(state) => format!("{id} has no transaction to abort: its state is {state}"),
                None => format!(
                    "there is no transactional id {id}; `stamplog transaction list` shows them"
                ),
            };
            Err(Failure::failed(why))
        }
    }
}
