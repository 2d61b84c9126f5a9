//! `stamplog cluster recover`.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};

use serde_json::{Value, json};
use stamplog_client::{Client, ConnectionString, RecoveryPlan, StuckLog, Uncommitted};
use stamplog_vsr::NodeId;
use tokio::time::{Instant, sleep};

use super::POLL_INTERVAL;
use crate::cli::connection::try_connect;
use crate::cli::failure::{Failure, Result};
use crate::cli::output::{Format, count, join, note, table};
use crate::error::name_nodes;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Only show what would be done
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Do it without asking
    #[arg(long)]
    yes: bool,
    /// What to do with records that the remaining replicas do not know to be committed
    #[arg(long, value_enum, ignore_case = true, value_name = "CHOICE")]
    uncommitted: Option<Choice>,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Choice {
    /// Lose none of them; readers may have seen other records at their offsets
    Keep,
    /// No offset ever names two records; these may have been acknowledged
    Drop,
}

pub(super) async fn run(url: ConnectionString, args: Args) -> Result {
    let client = try_connect(&url).await?;
    let show = |plan: &_| {
        args.format.print(plan_json(plan), plan_text(plan)).map_err(Failure::never_success)
    };
    let mut plan = client.plan_recovery().await?;
    show(&plan)?;
    if args.dry_run || plan.logs.is_empty() {
        return Ok(());
    }
    if !plan.can_help() {
        return Err(Failure::failed(
            "a recovery cannot help: none of these has a replica that is up",
        ));
    }
    let lost_nodes = plan.lost_nodes.clone();
    loop {
        client.recover(&plan, approve(&args, &plan)?).await?;
        plan = await_elections(&client, &plan).await?;
        if !plan.can_help() {
            break;
        }
        note("those have recovered, and the recovered metadata shows more:");
        show(&plan)?;
    }
    note("recovered; `stamplog cluster status` lists the skipped offsets");
    if !lost_nodes.is_empty() {
        note(format_args!(
            "to have copies again, start {} with empty data directories",
            nodes(&lost_nodes)
        ));
    }
    Ok(())
}

/// Makes sure that the operator wants this plan, and gives their choice.
fn approve(args: &Args, plan: &RecoveryPlan) -> Result<Option<Uncommitted>> {
    let refuse =
        |remedy: &str| Err(Failure::failed(format!("this plan was not carried out; {remedy}")));
    if plan.has_uncommitted() && args.uncommitted.is_none() {
        return refuse(
            "decide about its uncommitted records with `--uncommitted keep` or `--uncommitted drop`",
        );
    }
    if !args.yes {
        if !io::stdin().is_terminal() {
            return refuse("add `--yes` to go on");
        }
        note("Type `recover` to go on:");
        let mut answer = String::new();
        if io::stdin().read_line(&mut answer).is_err() || answer.trim() != "recover" {
            return refuse("the answer was not `recover`");
        }
    }
    Ok(args.uncommitted.map(|choice| match choice {
        Choice::Keep => Uncommitted::Keep,
        Choice::Drop => Uncommitted::Drop,
    }))
}

/// Waits until the logs of `done` have primaries, and gives the plan for any that are stuck then.
async fn await_elections(client: &Client, done: &RecoveryPlan) -> Result<RecoveryPlan> {
    let (began, patience) = (Instant::now(), client.connection_string().timeout());
    let helped = done.logs.iter().filter(|log| !log.survivors.is_empty());
    let helped: BTreeSet<_> = helped.map(|log| (&log.topic, log.partition)).collect();
    loop {
        let plan = client.plan_recovery().await?;
        let is_pending = |log: &&StuckLog| helped.contains(&(&log.topic, log.partition));
        let waiting = match plan.logs.iter().find(is_pending) {
            Some(log) => name(log),
            None if plan.electing > 0 => count(plan.electing, "log"),
            None => return Ok(plan),
        };
        if began.elapsed() >= patience {
            return Err(Failure::failed(format!(
                "there is still no primary for {waiting}; `stamplog cluster status` says why"
            )));
        }
        sleep(POLL_INTERVAL).await;
    }
}

fn nodes(ids: &[u32]) -> String {
    name_nodes(&ids.iter().copied().map(NodeId).collect::<Vec<_>>())
}

fn name(log: &StuckLog) -> String {
    match log.topic.as_str() {
        "" if log.partition > 0 => format!("group coordinator {}", log.partition),
        "" => "the cluster's metadata".to_owned(),
        topic => format!("partition {} of {topic}", log.partition),
    }
}

fn plan_json(plan: &RecoveryPlan) -> Value {
    let logs = plan.logs.iter().map(|log| {
        json!({
            "topic": log.topic,
            "partition": log.partition,
            "survivors": log.survivors,
            "kept_offset": log.uncommitted.start,
            "stored_offset": log.uncommitted.end,
            "damaged": log.damaged,
        })
    });
    json!({"lost_nodes": plan.lost_nodes, "logs": logs.collect::<Value>()})
}

fn plan_text(plan: &RecoveryPlan) -> String {
    if plan.logs.is_empty() {
        return "nothing to recover: every log has a primary, or can elect one".to_owned();
    }
    let span = |start: u64, end: u64| {
        if start < end { format!("{start}-{}", end - 1) } else { "none".into() }
    };
    let rows = plan.logs.iter().map(|log| {
        let (kept, stored) = (log.uncommitted.start, log.uncommitted.end);
        let cause = if log.damaged { ", cut at damage" } else { "" };
        match log.survivors.is_empty() {
            true => [
                name(log),
                "none".into(),
                "-".into(),
                "-".into(),
                "all, if its nodes return empty".into(),
            ],
            false => [
                name(log),
                join(&log.survivors, ","),
                span(0, kept),
                span(kept, stored),
                format!("from {stored} on{cause}"),
            ],
        }
    });
    let mut parts = vec![table(["LOG", "LEFT ON", "KEPT", "UNCOMMITTED", "MAY BE LOST"], rows)];
    if plan.can_help() {
        parts.push(
            "Acknowledged records that only the other replicas have will be lost, and so will topics\n\
             that only they know of. Each log then skips at least 4,294,967,296 offsets, so that none\n\
             is used twice."
                .to_owned(),
        );
    }
    if plan.has_uncommitted() {
        parts.push(
            "The uncommitted records may have been acknowledged. Keeping them is right unless the other\n\
             replicas went on without these before they failed: readers may then have seen different\n\
             records at those offsets."
                .to_owned(),
        );
    }
    if plan
        .logs
        .iter()
        .any(|log| log.topic.is_empty() && log.partition == 0 && !log.uncommitted.is_empty())
    {
        parts.push(
            "The metadata's uncommitted entries create or delete topics. Dropping a creation loses that\n\
             topic with all its records."
                .to_owned(),
        );
    }
    if plan.logs.iter().any(|log| log.topic.is_empty() && log.partition > 0) {
        parts.push(
            "A group coordinator keeps the positions of groups and consumers. Where it loses commits,\n\
             they read records again."
                .to_owned(),
        );
    }
    if plan.logs.iter().any(|log| log.damaged) {
        parts.push(
            "A cut at damage also destroys the whole records after it. To save them first, stop the\n\
             node and run `stamplog inspect DATA_DIR --records`."
                .to_owned(),
        );
    }
    if !plan.lost_nodes.is_empty() {
        parts.push(format!(
            "This gives up {} with all their data. If they can be started again, do that instead,\n\
             and nothing is lost. Otherwise make sure that they have stopped, and cannot start again\n\
             on their data directories: while they reach no survivor, they would take writes.",
            nodes(&plan.lost_nodes),
        ));
    }
    parts.join("\n\n")
}
