//! `stamplog dev`: a cluster of real `node` processes on loopback.

mod child;
mod layout;

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::value_parser;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::cluster::{POLL_INTERVAL, ask, first_problem};
use super::connection;
use super::failure::{Failure, Result};
use super::folders::refuse_tilde;
use super::output::{Format, count, note};
use super::progress::Progress;
use super::signals::stop_on_signal;
use child::{NodeProcess, ignored_variables};
use layout::{Layout, MAX_NODES, MAX_PORT_OFFSET};

const NOTE_AFTER: Duration = Duration::from_secs(10);
/// How long nodes may take to stop before they are killed.
const STOP_LIMIT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(super) struct Args {
    /// How many nodes to run [default: 3, or as many as the data directory has]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=MAX_NODES.into()))]
    nodes: Option<u16>,
    /// Where to keep the nodes' data and logs
    #[arg(long, value_name = "DIR", default_value = "stamplog-data")]
    #[arg(value_parser = PathBufValueParser::new().try_map(refuse_tilde))]
    data_dir: PathBuf,
    /// Add this to every port: node N listens on 7400+N for clients, 7500+N for peers, 7600+N for HTTP and 9092+N for Kafka clients
    #[arg(long, value_name = "N", default_value_t = 0)]
    #[arg(value_parser = value_parser!(u16).range(..=i64::from(MAX_PORT_OFFSET)))]
    port_offset: u16,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(args: Args) -> Result {
    let stop = stop_on_signal()?;
    let layout = Layout::prepare(&args.data_dir, args.nodes, args.port_offset)?;
    let ignored = ignored_variables();
    if !ignored.is_empty() {
        note(format!(
            "note: ignoring {}: `dev` listens on loopback, without TLS, and asks for no login; \
             `stamplog node` takes these settings",
            ignored.join(", ")
        ));
    }
    let mut nodes = Vec::new();
    let serving = serve(&layout, &mut nodes, &args.format);
    let result = stop.run_until_cancelled(serving).await.unwrap_or(Ok(()));
    result.and(stop_all(nodes).await)
}

/// Runs until no node is left, or one fails to start.
async fn serve(layout: &Layout, nodes: &mut Vec<NodeProcess>, format: &Format) -> Result {
    for id in 0..layout.nodes {
        let unstarted = |error| Failure::failed(format!("cannot start node {id}: {error}"));
        nodes.push(NodeProcess::spawn(layout, id).map_err(unstarted)?);
    }
    tokio::select! {
        healthy = wait_for_health(layout) => healthy?,
        (_, report) = next_exit(nodes) => return Err(Failure::Failed(report)),
    }
    format.print(report_json(layout, nodes), report_text(layout, nodes))?;

    while !nodes.is_empty() {
        let (node, report) = next_exit(nodes).await;
        note(format!("warning: {report}\nTo start it again:\n  {}", node.command));
    }
    Err(Failure::failed("all the nodes that this command started have ended"))
}

/// Has no deadline, since a wiped node may take any time to refill.
async fn wait_for_health(layout: &Layout) -> Result {
    let url = connection::parse(&layout.url())?;
    let progress = Progress::new(None, "starting: {wide_msg}");
    let mut next_note = Instant::now() + NOTE_AFTER;
    loop {
        let problem = match ask(&url).await {
            Ok(status) if status.healthy => return Ok(()),
            Ok(status) => first_problem(&status).to_owned(),
            Err(error) => error.to_string(),
        };
        if next_note <= Instant::now() {
            progress.note(format!("note: still waiting for the cluster: {problem}"));
            next_note = Instant::now() + NOTE_AFTER;
        }
        progress.update(0, problem);
        sleep(POLL_INTERVAL).await;
    }
}

/// Takes the first node that exits out of `nodes`, and says how it ended.
async fn next_exit(nodes: &mut Vec<NodeProcess>) -> (NodeProcess, String) {
    loop {
        let mut statuses = nodes.iter_mut().map(NodeProcess::exit_status).enumerate();
        if let Some((index, status)) = statuses.find_map(|(index, status)| Some((index, status?))) {
            let node = nodes.remove(index);
            let report = format!("node {} ended ({status}); {}", node.id, node.log_tail());
            return (node, report);
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn stop_all(mut nodes: Vec<NodeProcess>) -> Result {
    nodes.iter_mut().for_each(NodeProcess::ask_to_stop);
    let deadline = Instant::now() + STOP_LIMIT;
    while nodes.iter_mut().any(|node| node.exit_status().is_none()) && Instant::now() < deadline {
        sleep(POLL_INTERVAL / 10).await;
    }
    nodes.iter_mut().try_for_each(|node| {
        let end = match node.exit_status() {
            Some(status) if status.success() => return Ok(()),
            Some(status) => format!("did not stop cleanly ({status})"),
            None => format!("did not stop within {STOP_LIMIT:?}, and was killed"),
        };
        Err(Failure::failed(format!("node {} {end}; {}", node.id, node.log_tail())))
    })
}

fn report_json(layout: &Layout, nodes: &[NodeProcess]) -> Value {
    let nodes = nodes.iter().map(|node| {
        json!({
            "id": node.id,
            "pid": node.pid(),
            "address": layout.listen(node.id),
            "kafka_address": layout.kafka_listen(node.id),
            "http_address": layout.http_listen(node.id),
            "data_dir": layout.data_dir(node.id).to_string_lossy(),
            "log": layout.log(node.id).to_string_lossy(),
            "command": node.command,
        })
    });
    json!({"url": layout.url(), "kafka": layout.kafka_servers(), "nodes": nodes.collect::<Value>()})
}

fn report_text(layout: &Layout, nodes: &[NodeProcess]) -> String {
    let nodes = nodes.iter().map(|node| {
        format!("Node {} has pid {}. To start it again:\n  {}\n", node.id, node.pid(), node.command)
    });
    format!(
        "A cluster of {} is ready. Its data and logs are in {}.\n\n\
         {}\n\
         In another terminal:\n  \
           export STAMPLOG_URL={}\n  \
           stamplog topic create greetings\n  \
           echo hello | stamplog produce greetings\n  \
           stamplog consume greetings --until-end\n\n\
         For Kafka clients:\n  \
           bootstrap.servers={}\n\n\
         The console:\n  \
           http://{}/\n\n\
         Ctrl-C stops the cluster, and keeps its data.",
        count(layout.nodes, "node"),
        layout.root.display(),
        nodes.collect::<String>(),
        layout.url(),
        layout.kafka_servers(),
        layout.http_listen(0),
    )
}
