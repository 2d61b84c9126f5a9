//! Runs one case, and judges how it ends.

use std::fs;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use stamplog_tests::Cluster;

use super::cases::Case;
use super::data::{self, FLAGS, RECORDS, TOPICS};
use crate::session::Session;
use crate::{harm, nodes};

/// The good ways for a case to end. Only a cluster of one may end in an error.
pub(super) const ENDINGS: [&str; 3] = ["whole", "read_fails", "start_fails"];

pub(super) fn run(
    session: &Session,
    cluster: &mut Cluster,
    pristine: &[impl AsRef<Path>],
    case: &Case,
) -> Result<&'static str> {
    for node in cluster.nodes() {
        data::copy(pristine[node].as_ref(), &cluster.data_dir(node))?;
    }
    let victim = cluster.data_dir(case.node);
    case.harm.apply(&victim.join(&case.file))?;
    if case.is_rebooted && victim.join("page-cache").exists() {
        fs::remove_file(victim.join("page-cache"))?;
    }
    let is_in_log = matches!(harm::kind(&case.file), Some("segment" | "metadata"));
    let is_reported = nodes::check_files(cluster, &victim)?.is_err();
    ensure!(is_reported || !is_in_log, "inspect reports no damage");

    cluster.nodes().for_each(|node| nodes::start(cluster, node, FLAGS));
    if session.nodes == 1 && is_in_log {
        let ending = only_copy(session, cluster)?;
        if ending != "whole" {
            return Ok(ending);
        }
    }
    check_served(session, cluster)?;
    check_repaired(session, cluster, case.node)?;
    Ok("whole")
}

/// A lone node may refuse to start or to read, if it names the damaged place.
fn only_copy(session: &Session, cluster: &mut Cluster) -> Result<&'static str> {
    let (url, groups) = (cluster.url(), cluster.data_dir(0).join("groups").display().to_string());
    let mut failed = 0;
    for (topic, _) in TOPICS {
        let ending = session.wait_for("the records or a clear error", || {
            if !cluster.process(0).is_running() {
                return Ok(Ok("start_fails"));
            }
            Ok(match session.block_on(data::read(&url, topic))?? {
                Ok(()) => Ok("whole"),
                Err(error) if error.to_string().contains(&groups) => Ok("read_fails"),
                Err(error) => Err(error.to_string()),
            })
        })?;
        if ending == "start_fails" {
            let outcome = cluster.reap(0);
            let is_clear = outcome.status.code() == Some(1) && outcome.stderr.contains(&groups);
            ensure!(is_clear, "the node {}", nodes::describe_exit(&outcome));
            return Ok(ending);
        }
        failed += usize::from(ending == "read_fails");
    }
    ensure!(failed < TOPICS.len(), "damage to one file has made every topic unreadable");
    nodes::check_running(cluster)?;
    Ok(if failed == 0 { "whole" } else { "read_fails" })
}

fn check_served(session: &Session, cluster: &mut Cluster) -> Result<()> {
    let url = cluster.url();
    nodes::wait_healthy(session, cluster)?;
    for (topic, _) in TOPICS {
        session.wait_for("every record", || {
            nodes::check_running(cluster)?;
            Ok(session.block_on(data::read(&url, topic))??.map_err(|error| error.to_string()))
        })?;
        let offset = session.block_on(data::append(&url, topic))??;
        ensure!(offset == RECORDS, "the next record of {topic} gets offset {offset}");
    }
    Ok(())
}

/// The node must mend its own files while it runs, without the help of a restart.
fn check_repaired(session: &Session, cluster: &mut Cluster, node: usize) -> Result<()> {
    let (own, copy) = (cluster.data_dir(node), cluster.folder().join("copy"));
    session.wait_for("the repair", || {
        nodes::check_running(cluster)?;
        // A running node's directory is locked. A copy that catches it mid-write is taken again.
        match data::copy(&own, &copy) {
            Ok(()) => Ok(nodes::check_files(cluster, &copy)?.map(drop)),
            Err(error) => Ok(Err(error.to_string())),
        }
    })?;
    let losses = nodes::wait_healthy(session, cluster)?.losses;
    ensure!(losses.is_empty(), "losses are reported: {losses:?}");
    nodes::stop(cluster, node)?;

    let outcome = nodes::inspect(cluster, &own, "--records")?;
    ensure!(outcome.status.success(), "the stopped node is damaged: {}", outcome.stderr);
    let mut records = outcome.json_lines().into_iter();
    for (topic, _) in TOPICS {
        for offset in 0..=RECORDS {
            let is_right =
                |record: &serde_json::Value| record["value"] == data::value(topic, offset);
            let lack = || anyhow!("its own copy lacks offset {offset} of {topic}");
            records.next().filter(is_right).ok_or_else(lack)?;
        }
    }
    ensure!(records.next().is_none(), "its own copy has records that nobody wrote");
    Ok(())
}
