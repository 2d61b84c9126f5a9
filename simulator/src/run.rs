//! One seed, from start to verdict.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::check::{FinalLog, check};
use crate::history::Outcome;
use crate::nemesis::Nemesis;
use crate::nodes::Stage;
use crate::timeline::Timeline;
use crate::{Plan, workload};

/// How long after the last fault the cluster has to take writes, be healthy and be read.
const RECOVERY_LIMIT: Duration = Duration::from_secs(60);

/// How one seed went.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// The seed.
    pub seed: u64,
    /// Whether every promise held.
    pub ok: bool,
    /// A hash of the timeline. A replay gives the same one.
    pub trace_hash: String,
    /// How many records were acknowledged.
    pub acked: usize,
    /// How many of those are gone. `replicated` allows that after a quorum has lost power.
    pub lost: usize,
    /// How many times a group got a primary after its first view.
    pub view_changes: usize,
    /// How often each kind of fault was injected.
    pub faults: BTreeMap<String, usize>,
    /// The cluster and the topic.
    pub setup: String,
    /// The broken promises.
    pub violations: Vec<String>,
    /// The faults, the nodes' logs and the clients' results, in order.
    #[serde(skip)]
    pub timeline: Vec<String>,
}

impl Report {
    pub(crate) fn blank(plan: &Plan) -> Self {
        let Plan { seed, nodes, replicas, partitions, durability, .. } = *plan;
        let setup =
            format!("nodes {nodes}, replicas {replicas}, partitions {partitions}, {durability}");
        Self { seed, setup, ..Self::default() }
    }
}

/// Runs `plan` on this thread. Only a process's first run replays exactly: see
/// [`run_child`](crate::run_child).
pub fn run(plan: Plan) -> Report {
    let mut report = Report::blank(&plan);
    let timeline = Timeline::default();
    let simulate = AssertUnwindSafe(|| simulate(plan, &timeline, &mut report));
    if let Err(panic) = timeline.record(|| catch_unwind(simulate)) {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("see above");
        report.violations.push(format!("a panic: {text}"));
    }

    let record = std::mem::take(&mut *timeline.0.lock().unwrap());
    let mut hasher = DefaultHasher::new();
    record.lines.hash(&mut hasher);
    report.violations.extend(record.violations);
    Report {
        ok: report.violations.is_empty(),
        trace_hash: format!("{:016x}", hasher.finish()),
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
    let logs: Rc<Cell<Vec<FinalLog>>> = Rc::default();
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
            Ok(_) if !stage.history.borrow().violations.is_empty() => break Err(None),
            Ok(true) => break Ok(()),
            Ok(false) if sim.elapsed() > limit => {
                break Err(Some(format!("the cluster did not recover within {RECOVERY_LIMIT:?}")));
            }
            Ok(false) => {}
        }
    };

    let history = stage.history.take();
    report.faults = nemesis.injected;
    let is_acknowledged = |outcome| matches!(outcome, Outcome::Acknowledged { .. });
    report.acked = history.writes.iter().filter(|write| is_acknowledged(write.outcome)).count();
    report.violations.clone_from(&history.violations);
    match ended {
        Err(why) => report.violations.extend(why),
        Ok(()) => {
            let verdict = check(&stage.plan, &history, &logs.take());
            report.lost = verdict.lost;
            report.violations.extend(verdict.violations);
        }
    }
}
