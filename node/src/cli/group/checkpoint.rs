//! The commands of `stamplog group` for checkpoints.

use std::time::Duration;

use serde_json::{Value, json};
use stamplog_client::{Checkpoint, Client};
use stamplog_proto::name::{NameError, check_checkpoint};

use super::{Named, positions_text};
use crate::cli::failure::Result;
use crate::cli::output::{Format, count, table, time};
use crate::machine::CHECKPOINT_TIMEOUT_MS;
use crate::notation::json;
use crate::notation::units::parse_duration_in;

#[derive(clap::Subcommand)]
pub(in crate::cli) enum Command {
    /// Have every member save its state, and store their positions as one named cut
    Checkpoint {
        #[command(flatten)]
        args: Args,
        /// How long the members have to confirm, at most 1h
        #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_timeout)]
        timeout: Duration,
    },
    /// Return a group that has no members to a checkpoint's positions
    Restore(Args),
    /// List a group's checkpoints
    Checkpoints {
        #[command(flatten)]
        group: Named,
        #[command(flatten)]
        format: Format,
    },
    /// Delete a checkpoint
    DeleteCheckpoint(Args),
}

#[derive(clap::Args)]
#[group(id = "checkpoint_args")]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    group: Named,
    /// The checkpoint's name
    #[arg(value_name = "NAME", value_parser = parse_name)]
    checkpoint: String,
    #[command(flatten)]
    format: Format,
}

fn parse_name(text: &str) -> Result<String, NameError> {
    check_checkpoint(text).map(|()| text.to_owned())
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    parse_duration_in(text, CHECKPOINT_TIMEOUT_MS)
}

pub(super) async fn run(client: &Client, command: Command) -> Result {
    match command {
        Command::Checkpoint { args: Args { group, checkpoint, format }, timeout } => {
            let cut =
                client.checkpoint_group(&group.name, group.kind(), &checkpoint, timeout).await?;
            let from = match cut.members {
                0 => "from its stored positions".to_owned(),
                members => format!("confirmed by {}", count(members, "member")),
            };
            print(&format, &cut, format!("Took checkpoint {checkpoint} of {}, {from}", group.name))
        }
        Command::Restore(Args { group, checkpoint, format }) => {
            let cut = client.restore_group(&group.name, group.kind(), &checkpoint).await?;
            print(&format, &cut, format!("Restored {} to checkpoint {checkpoint}", group.name))
        }
        Command::Checkpoints { group, format } => {
            let all = client.list_checkpoints(&group.name, group.kind()).await?;
            let row = |it: &Checkpoint| {
                [
                    it.name.clone(),
                    time(it.time_ms),
                    it.members.to_string(),
                    it.partitions.to_string(),
                ]
            };
            let text = table(["NAME", "TIME", "MEMBERS", "PARTITIONS"], all.iter().map(row));
            format.print(all.iter().map(summary).collect(), text)
        }
        Command::DeleteCheckpoint(Args { group, checkpoint, format }) => {
            client.delete_checkpoint(&group.name, group.kind(), &checkpoint).await?;
            let text = format!("Deleted checkpoint {checkpoint} of {}", group.name);
            format.print(json!({"name": checkpoint, "deleted": true}), text)
        }
    }
}

fn summary(cut: &Checkpoint) -> Value {
    json!({
        "name": cut.name,
        "id": cut.id,
        "time": cut.time_ms,
        "member_count": cut.members,
        "partition_count": cut.partitions,
    })
}

fn print(format: &Format, cut: &Checkpoint, heading: String) -> Result {
    let mut json = summary(cut);
    json["partitions"] = json::positions(&cut.positions);
    format.print(json, format!("{heading}\n{}", positions_text(&cut.positions)))
}
