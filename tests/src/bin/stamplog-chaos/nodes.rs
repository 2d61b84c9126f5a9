//! Starting nodes, and asking how they and their files are.

use std::os::unix::process::CommandExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use stamplog_client::{Client, ClusterStatus};
use stamplog_tests::{Cluster, Outcome, Process};

use crate::session::Session;

/// In a process group of its own, a node is out of reach of the terminal's Ctrl-C. And if this
/// program is killed, the kernel wakes a paused one, which then ends too.
pub(crate) fn start(cluster: &mut Cluster, node: usize, flags: &str) {
    let mut command = cluster.node_command(node, &cluster.data_dir(node));
    cluster.start_as(node, command.args(flags.split_whitespace()).process_group(0));
}

/// Fails if a node has exited by itself.
pub(crate) fn check_running(cluster: &mut Cluster) -> Result<()> {
    for node in cluster.nodes() {
        if cluster.is_started(node) && !cluster.process(node).is_running() {
            bail!("node {node} {}", describe_exit(&cluster.reap(node)));
        }
    }
    Ok(())
}

/// Stops a node that is serving with SIGTERM.
pub(crate) fn stop(cluster: &mut Cluster, node: usize) -> Result<()> {
    check_running(cluster)?;
    let outcome = cluster.terminate(node);
    ensure!(outcome.status.success(), "on SIGTERM, node {node} {}", describe_exit(&outcome));
    Ok(())
}

pub(crate) fn describe_exit(outcome: &Outcome) -> String {
    let lines: Vec<_> = outcome.stderr.lines().collect();
    format!("ended with {}: {}", outcome.status, lines[lines.len().saturating_sub(3)..].join(" / "))
}

/// A client that gives up soon, so that its caller can look at the nodes between attempts.
pub(crate) async fn connect(url: &str) -> Result<Client, stamplog_client::Error> {
    Client::connect(&format!("{url}?timeout=3s")).await
}

pub(crate) fn wait_healthy(session: &Session, cluster: &mut Cluster) -> Result<ClusterStatus> {
    let url = cluster.url();
    session.wait_for("a healthy cluster", || {
        check_running(cluster)?;
        Ok(match session.block_on(async { connect(&url).await?.cluster_status().await })? {
            Ok(status) if status.healthy => Ok(status),
            Ok(status) => Err(status.problems.join("; ")),
            Err(error) => Err(error.to_string()),
        })
    })
}

/// Runs `stamplog inspect`, and fails unless it comes to a verdict.
pub(crate) fn inspect(cluster: &Cluster, data_dir: &Path, flags: &str) -> Result<Outcome> {
    let mut command = cluster.command(&format!("inspect --json {flags}"));
    let outcome = Process::run(command.arg(data_dir), b"");
    let has_verdict = outcome.status.success() || outcome.stderr.contains("is damaged in");
    ensure!(has_verdict, "inspect {}", describe_exit(&outcome));
    Ok(outcome)
}

/// The report on a directory that is whole, or else its first damage.
pub(crate) fn check_files(cluster: &Cluster, data_dir: &Path) -> Result<Result<Value, String>> {
    let report = inspect(cluster, data_dir, "")?.json();
    let mut findings = report["findings"].as_array().into_iter().flatten();
    Ok(match findings.find(|finding| finding["damage"] == true) {
        Some(finding) => Err(finding.to_string()),
        None => Ok(report),
    })
}
