//! `stamplog cluster`.

mod moves;
mod recover;

use std::time::Duration;

use serde_json::json;
use stamplog_client::{ClusterStatus, ConnectionString, Error, ErrorCode, ErrorKind, Loss};
use tokio::time::{Instant, sleep, timeout_at};

use super::connection::try_connect;
use super::failure::{Failure, Result};
use super::output::{Format, gap, table};
use super::progress::Progress;
use crate::notation::json;
use crate::notation::units::parse_duration;

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The first answer gets this long even if `--wait` is shorter: a node without a quorum takes a
/// few seconds to say so.
const FIRST_ANSWER: Duration = Duration::from_secs(5);

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show the cluster's health; exit 0 if all nodes are up and every replica is caught up
    Status {
        /// Keep asking for this long, until the cluster is healthy
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        wait: Option<Duration>,
        #[command(flatten)]
        format: Format,
    },
    /// Spread replicas and primaries evenly over the nodes and their racks
    Rebalance(moves::Options),
    /// Move every replica off a node, alive or dead, and remove it from the cluster
    Decommission {
        /// Its id
        node: u32,
        #[command(flatten)]
        options: moves::Options,
    },
    /// Show the replicas that are moving, and why any cannot go on
    Moves {
        #[command(flatten)]
        format: Format,
    },
    /// Go on without a lost quorum, after showing what may be lost
    Recover(recover::Args),
}

/// The cluster's answer, or why there is none.
type Answer = Result<ClusterStatus, NoAnswer>;

struct NoAnswer {
    summary: &'static str,
    cause: String,
}

impl NoAnswer {
    fn silence(cause: String) -> Self {
        Self { summary: "not healthy: no node answers", cause }
    }
}

impl From<Error> for NoAnswer {
    fn from(error: Error) -> Self {
        let cause = error.to_string();
        match error.code() {
            Some(ErrorCode::Unauthenticated | ErrorCode::PermissionDenied) => {
                Self { summary: "health unknown: the cluster refuses this caller", cause }
            }
            Some(ErrorCode::Unavailable) => Self { summary: "not healthy: no node serves", cause },
            _ => Self::silence(cause),
        }
    }
}

pub(super) async fn run(url: ConnectionString, command: Command) -> Result {
    match command {
        Command::Status { wait, format } => status(url, wait, format).await,
        Command::Rebalance(options) => moves::rebalance(url, options).await,
        Command::Decommission { node, options } => moves::decommission(url, node, options).await,
        Command::Moves { format } => moves::list(url, format).await,
        Command::Recover(args) => recover::run(url, args).await,
    }
}

async fn status(url: ConnectionString, wait: Option<Duration>, format: Format) -> Result {
    let answer = match wait {
        Some(wait) => wait_for_health(&url, wait).await,
        None => ask(&url).await.map_err(NoAnswer::from),
    };
    match answer {
        Ok(status) if status.healthy => format.print(json::cluster(&status), status_text(&status)),
        Ok(status) => {
            let printed = format.print(json::cluster(&status), status_text(&status));
            printed.map_err(Failure::never_success)?;
            Err(Failure::failed(format!("the cluster is not healthy: {}", first_problem(&status))))
        }
        Err(NoAnswer { summary, cause }) => {
            let json = json!({"healthy": false, "nodes": [], "problems": [cause], "losses": []});
            format.print(json, summary).map_err(Failure::never_success)?;
            Err(Failure::Failed(cause))
        }
    }
}

pub(super) async fn ask(url: &ConnectionString) -> Result<ClusterStatus, Error> {
    try_connect(url).await?.cluster_status().await
}

pub(super) fn first_problem(status: &ClusterStatus) -> &str {
    status.problems.first().map_or("no problem is named", String::as_str)
}

/// Returns the first healthy answer, or the last of the others.
async fn wait_for_health(url: &ConnectionString, wait: Duration) -> Answer {
    let began = Instant::now();
    let progress = Progress::new(None, "waiting: {wide_msg}");
    progress.update(0, "for an answer");
    let mut last = Err(NoAnswer::silence(format!("no answer from {}", url.addresses().join(", "))));
    let mut limit = wait.max(FIRST_ANSWER);
    while let Ok(answer) = timeout_at(began + limit, ask(url)).await {
        match &answer {
            Ok(status) if !status.healthy => progress.update(0, first_problem(status)),
            Err(error) if error.kind() != ErrorKind::Invalid => progress.update(0, error),
            _ => return answer.map_err(NoAnswer::from),
        }
        last = answer.map_err(NoAnswer::from);
        limit = wait;
        if began.elapsed() >= wait {
            break;
        }
        sleep(POLL_INTERVAL).await;
    }
    last
}

fn status_text(status: &ClusterStatus) -> String {
    let rows = status.nodes.iter().map(|node| {
        let state = match (node.up, status.controller == Some(node.id)) {
            (true, true) => "up, controller",
            (true, false) => "up",
            (false, _) => "down",
        };
        [
            node.id.to_string(),
            if node.draining { format!("{state}, leaving") } else { state.to_owned() },
            node.address.clone(),
            node.replicas.to_string(),
            node.primaries.to_string(),
            node.release.clone(),
            node.rack.clone(),
        ]
    });
    let mut lines = vec![
        if status.healthy { "healthy" } else { "not healthy" }.to_owned(),
        table(["NODE", "STATE", "ADDRESS", "REPLICAS", "PRIMARIES", "RELEASE", "RACK"], rows),
    ];
    lines.extend(status.problems.iter().map(|problem| format!("problem: {problem}")));
    let loss =
        |loss: &Loss| format!("loss: {} {}", log_name(&loss.topic, loss.partition), gap(&loss.gap));
    lines.extend(status.losses.iter().map(loss));
    lines.join("\n")
}

/// The cluster's own logs have no topic.
fn log_name(topic: &str, partition: u32) -> String {
    match (topic, partition) {
        ("", 0) => "the cluster's metadata".to_owned(),
        ("", _) => format!("group coordinator {partition}"),
        _ => format!("partition {partition} of {topic}"),
    }
}
