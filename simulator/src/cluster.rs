//! The cluster level: real nodes and clients, which talk gRPC over turmoil's network and clock and
//! write to disks in memory.
//!
//! `control` steps the cluster, for one of two directors: `nemesis` draws faults from the seed
//! while `workload` runs, and a `scenario` follows its script. Both finish with `ending`.

mod audit;
mod control;
mod damage;
mod disks;
mod ending;
mod feed;
mod host;
mod kafka;
mod ledger;
mod nemesis;
mod nodes;
mod operator;
mod paths;
mod plan;
mod policy;
mod positions;
mod scenario;
mod socket;
mod stage;
mod store;
mod survey;
mod timeline;
mod trouble;
mod upkeep;
mod users;
mod waivers;
mod workload;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use self::control::{Cluster, Outcome, PATIENCE};
use self::nemesis::Nemesis;
use self::plan::Plan;
pub use self::scenario::{SCENARIOS, Scenario};
use self::stage::Stage;
use self::timeline::Timeline;
use self::trouble::Trouble;
use crate::history::ReadLog;
use crate::{Level, Options, Report, TraceHash};

pub(crate) const LEVEL: Level =
    Level { name: "cluster", run, paths: paths::names, needs_process: true };

fn run(seed: u64, options: &Options) -> Report {
    simulate(Plan::new(seed, options.durability), options, direct)
}

fn direct(cluster: &mut Cluster) -> Outcome<Vec<ReadLog>> {
    let (stage, mut nemesis) = (cluster.stage.clone(), Nemesis::new(cluster));
    let (work, banking) = (cluster.spawn(workload::run), cluster.spawn(workload::bank::run));
    let probing = stage.plan.has_users.then(|| cluster.spawn(workload::users::run));
    let feeding = stage.plan.feed.map(|_| cluster.spawn(workload::feed::run));
    let mut weather = store::Weather::new(&stage.plan);
    while cluster.now() < stage.plan.fault_time {
        nemesis.act(cluster);
        weather.act(cluster);
        cluster.step()?;
    }
    cluster.heal_quorum(&mut nemesis);
    stage.calm.cancel();
    if stage.ledger.borrow().over_budget {
        return cluster.conclude_over_budget(work);
    }
    let writing = cluster.spawn(async |stage| stage.written.cancelled().await);
    cluster.finish(writing, "writes did not commit again")?;
    // A primary that commits stays, even if it reads slowly or cannot open its older segments.
    cluster.troubles.lift(|trouble| matches!(trouble, Trouble::NoFiles(_) | Trouble::SlowDisk(..)));
    let topics = cluster.finish(work, "a group was not assigned, or some reader kept a lag")?;
    if let Some(probing) = probing {
        cluster.finish(probing, "changes of the users did not commit again")?;
    }
    let logs = cluster.conclude()?;
    workload::groups::check_delivered(&stage, &logs);
    let check = cluster.spawn(async |stage| workload::admin::check_topics(stage, topics).await);
    cluster.finish(check, "the files of deleted topics were not removed")?;
    if stage.plan.has_users {
        let check = cluster.spawn(workload::users::check);
        // They are tried in turn, and a node holds each refusal back on purpose.
        let throttled = users::LONGEST_REFUSAL * stage.users.borrow().known().len() as u32;
        cluster.finish_within(PATIENCE + throttled, check, "the nodes did not answer the users")?;
    }
    if stage.plan.has_bank {
        let accounts = cluster.finish(banking, "the bank's clients did not stop")?;
        let closing = cluster.spawn(async |stage| workload::bank::close(stage, accounts).await);
        cluster.finish(
            closing,
            "every transfer is posted, and no transaction hangs: the bank did not close",
        )?;
    }
    if let Some(feeding) = feeding {
        cluster.close_feed(feeding)?;
    }
    // The others would spend most of their time waiting for their ceilings to be lowered.
    if stage.plan.settings.limits.idle_ticks <= 20 {
        cluster.await_sleep()?;
    }
    Ok(logs)
}

/// Starts the plan's cluster, lets `direct` run it, and judges the logs that it read in the end.
fn simulate(
    plan: Plan,
    options: &Options,
    direct: impl FnOnce(&mut Cluster) -> Outcome<Vec<ReadLog>>,
) -> Report {
    let Plan { seed, nodes, replicas, partitions, durability, .. } = plan;
    let shape = format!("nodes {nodes}, replicas {replicas}, partitions {partitions}");
    let groups = if plan.has_consumers { "consumers, " } else { "" };
    let bank = if plan.has_bank { "transactions, " } else { "" };
    let kafka = if plan.has_kafka { "Kafka clients, " } else { "" };
    let users = if plan.has_users { "users, " } else { "" };
    let secret = if plan.settings.security.cluster_secrets.is_empty() { "" } else { "a secret, " };
    let limit = if plan.max_batch_bytes.is_some() { "small batches, " } else { "" };
    let time = if plan.log_append_time { "append times, " } else { "" };
    let founders = plan.founders.map_or(String::new(), |count| format!("{count} founders, "));
    let feed = plan.feed.map_or("", |feed| feed.describe());
    let setup = format!(
        "{shape}, {founders}{groups}{bank}{kafka}{users}{feed}{secret}{limit}{time}{}{durability}",
        plan.policy.describe()
    );
    let mut report = Report { seed, setup, ..Report::default() };
    let (stage, timeline) = (Rc::new(Stage::new(plan)), Timeline::default());
    let run = AssertUnwindSafe(|| {
        let mut cluster = Cluster::new(stage.clone(), timeline.clone());
        let logs = direct(&mut cluster).unwrap_or_default();
        report.faults = cluster.faults;
        logs
    });
    let logs = timeline.listen(|| catch_unwind(run)).unwrap_or_else(|panic| {
        report.on_panic(&*panic);
        Vec::new()
    });

    let (ledger, mut record) = (stage.ledger.borrow(), timeline.record());
    let verdict = stage.history.borrow().check(&logs, |loss| ledger.excuse(loss));
    report.violations.extend(verdict.violations);
    let mut hash = TraceHash::default();
    record.hash(&mut hash);
    Report {
        ok: report.violations.is_empty(),
        trace_hash: hash.to_string(),
        acked: verdict.acked,
        lost: verdict.lost,
        view_changes: record.view_changes,
        paths: std::mem::take(&mut record.paths),
        timeline: if options.trace {
            record.trace()
        } else {
            record.digest(ledger.lasting_groups())
        },
        ..report
    }
}
