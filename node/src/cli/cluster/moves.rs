//! `stamplog cluster rebalance`, `decommission` and `moves`.

use std::time::Duration;

use serde_json::{Value, json};
use stamplog_client::{Client, ConnectionString, ErrorKind, Move, Moves};
use tokio::time::{Instant, sleep};

use super::log_name;
use crate::cli::connection::connect;
use crate::cli::failure::{Failure, Result};
use crate::cli::output::{Format, count, join, or_dash, table};
use crate::cli::progress::Progress;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// An obstacle that passes sooner, as an election does, is not worth a line.
const NOTEWORTHY: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// Return at once; `cluster moves` shows how far it is
    #[arg(long)]
    no_wait: bool,
    /// Start no more of its moves
    #[arg(long, conflicts_with = "no_wait")]
    cancel: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn rebalance(
    url: ConnectionString,
    Options { no_wait, cancel, format }: Options,
) -> Result {
    let client = connect(&url).await?;
    let (state, text) = if cancel {
        client.cancel_rebalance().await?;
        ("cancelled", "Cancelled the rebalance; the moves under way will finish")
    } else if no_wait {
        client.rebalance().await?;
        ("started", "Started a rebalance")
    } else {
        client.rebalance().await?;
        follow(&client, |moves| moves.rebalancing).await?;
        ("ended", "The rebalance has ended")
    };
    format.print(json!({"state": state}), text)
}

pub(super) async fn decommission(
    url: ConnectionString,
    node: u32,
    Options { no_wait, cancel, format }: Options,
) -> Result {
    let client = connect(&url).await?;
    let (state, text) = if cancel {
        client.cancel_decommission(node).await?;
        ("cancelled", format!("Node {node} stays; `stamplog cluster rebalance` fills it again"))
    } else if no_wait {
        client.decommission(node).await?;
        ("started", format!("Started to decommission node {node}"))
    } else {
        client.decommission(node).await?;
        follow(&client, |moves| moves.draining.contains(&node)).await?;
        // This tells a node that is gone from one whose decommission was cancelled.
        match client.cluster_status().await?.nodes.iter().any(|it| it.id == node && !it.draining) {
            true => {
                return Err(Failure::failed(format!(
                    "the decommission of node {node} was cancelled"
                )));
            }
            false => ("ended", format!("Node {node} has left the cluster")),
        }
    };
    format.print(json!({"node": node, "state": state}), text)
}

/// Shows the progress for as long as it `goes_on`. Interrupting this stops no move.
async fn follow(client: &Client, goes_on: impl Fn(&Moves) -> bool) -> Result {
    let progress = Progress::new(None, "moving replicas: {wide_msg}");
    let mut obstacle: Option<(String, Option<Instant>)> = None;
    loop {
        let now = match client.moves().await {
            Ok(moves) if !goes_on(&moves) => return Ok(()),
            Ok(moves) => {
                let lag: u64 =
                    moves.moves.iter().filter(|it| it.has_begun).filter_map(|it| it.lag).sum();
                progress.update(
                    0,
                    format!("{} to go, {lag} offsets to copy now", count(moves.remaining, "log")),
                );
                moves
                    .moves
                    .iter()
                    .find_map(|it| Some(format!("{}: {}", name(it), it.obstacle.as_ref()?)))
            }
            Err(error) if error.kind() == ErrorKind::Invalid => return Err(error.into()),
            Err(error) => Some(error.to_string()),
        };
        obstacle = now.map(|why| {
            obstacle.take().filter(|it| it.0 == why).unwrap_or((why, Some(Instant::now())))
        });
        if let Some((why, since)) = &mut obstacle
            && since.take_if(|since| since.elapsed() >= NOTEWORTHY).is_some()
        {
            progress.note(format!("waiting: {why}"));
        }
        sleep(POLL_INTERVAL).await;
    }
}

pub(super) async fn list(url: ConnectionString, format: Format) -> Result {
    let Moves { moves, remaining, draining, rebalancing, .. } =
        connect(&url).await?.moves().await?;
    let one = |it: &Move| {
        json!({
            "topic": it.topic,
            "partition": it.partition,
            "from": it.from_node,
            "to": it.to_node,
            "begun": it.has_begun,
            "lag": it.lag,
            "obstacle": it.obstacle,
        })
    };
    let row = |it: &Move| {
        let state =
            it.obstacle.as_deref().unwrap_or(if it.has_begun { "under way" } else { "waiting" });
        [name(it), or_dash(it.from_node), or_dash(it.to_node), or_dash(it.lag), state.to_owned()]
    };
    let mut lines = vec![format!("{} to move", count(remaining, "log"))];
    lines.extend(rebalancing.then(|| "a rebalance is under way".to_owned()));
    lines.extend(
        (!draining.is_empty()).then(|| format!("decommissioning: {}", join(&draining, ", "))),
    );
    lines.extend(
        (!moves.is_empty())
            .then(|| table(["LOG", "FROM", "TO", "LAG", "STATE"], moves.iter().map(row))),
    );
    let moves: Value = moves.iter().map(one).collect();
    let json = json!({"remaining": remaining, "rebalancing": rebalancing, "draining": draining, "moves": moves});
    format.print(json, lines.join("\n"))
}

fn name(it: &Move) -> String {
    log_name(&it.topic, it.partition)
}
