//! The cluster level: real nodes and clients, which talk gRPC over turmoil's network and clock and
//! write to disks in memory.

mod disks;
mod host;
mod ledger;
mod nemesis;
mod nodes;
mod plan;
mod timeline;
mod workload;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use self::nemesis::Nemesis;
use self::nodes::Stage;
use self::plan::Plan;
use self::timeline::Timeline;
use crate::history::ReadLog;
use crate::{Level, Options, Report, TraceHash};

pub(crate) const LEVEL: Level =
    Level { name: "cluster", run, paths: Vec::new, needs_process: true };

/// How long after the last fault the cluster has to take writes, be healthy and be read.
const RECOVERY_LIMIT: Duration = Duration::from_secs(60);

fn run(seed: u64, options: &Options) -> Report {
    let plan = Plan::new(seed, options.durability);
    let Plan { nodes, replicas, partitions, durability, .. } = plan;
    let setup =
        format!("nodes {nodes}, replicas {replicas}, partitions {partitions}, {durability}");
    let mut report = Report { seed, setup, ..Report::default() };
    let timeline = Timeline::default();
    let simulate = AssertUnwindSafe(|| simulate(plan, &timeline, &mut report));
    if let Err(panic) = timeline.record(|| catch_unwind(simulate)) {
        report.on_panic(&*panic);
    }

    let record = std::mem::take(&mut *timeline.0.lock().unwrap());
    let mut hasher = TraceHash::default();
    record.lines.iter().for_each(|line| hasher.add(line.as_bytes()));
    report.violations.extend(record.violations);
    Report {
        ok: report.violations.is_empty(),
        trace_hash: hasher.to_string(),
        view_changes: record.view_changes,
        timeline: record.lines,
        ..report
    }
}

fn simulate(plan: Plan, timeline: &Timeline, report: &mut Report) {
    let limit = plan.fault_time + RECOVERY_LIMIT;
    let mut sim = turmoil::Builder::new()
        .rng_seed(plan.seed)
        .epoch(UNIX_EPOCH + Duration::from_secs(1_800_000_000))
        .simulation_duration(2 * limit)
        .max_message_latency(plan.max_latency)
        .tcp_capacity(4096)
        .enable_random_order()
        .build();
    let stage = Stage::new(plan, &mut sim);
    let logs: Rc<Cell<Vec<ReadLog>>> = Rc::default();
    let (results, clients) = (logs.clone(), workload::run(stage.clone()));
    sim.client(workload::CLIENTS, async move {
        results.set(clients.await);
        Ok(())
    });

    let mut nemesis = Nemesis::new(stage.clone());
    let ended = loop {
        timeline.0.lock().unwrap().now = sim.elapsed();
        nemesis.act(&mut sim);
        match sim.step() {
            Err(error) => break Err(Some(error.to_string())),
            Ok(_) if !stage.history.borrow().violations().is_empty() => break Err(None),
            Ok(true) => break Ok(()),
            Ok(false) if sim.elapsed() > limit => {
                break Err(Some(format!("the cluster did not recover within {RECOVERY_LIMIT:?}")));
            }
            Ok(false) => {}
        }
    };

    let ledger = stage.ledger.borrow();
    let verdict =
        stage.history.borrow().check(&logs.take(), |loss| ledger.excuse(&stage.plan, loss));
    report.faults = nemesis.injected;
    (report.acked, report.lost, report.violations) =
        (verdict.acked, verdict.lost, verdict.violations);
    report.violations.extend(ended.err().flatten());
}
