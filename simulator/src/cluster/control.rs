//! A simulated cluster, moved on one millisecond at a time by whoever directs the run.

use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::sync::{mpsc, oneshot};
use turmoil::Sim;

use super::audit::Audit;
use super::nodes::{Death, Process};
use super::paths;
use super::plan::{CLIENTS, up_to};
use super::stage::Stage;
use super::timeline::{Cue, Timeline};
use super::trouble::Troubles;
use crate::Counters;

/// How long a cluster may take over anything that it should be able to do.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);
const AUDIT_INTERVAL_MS: u128 = 2000;

/// Ends a run. The history has the broken promise.
pub(super) struct Broken;

pub(super) type Outcome<T = ()> = Result<T, Broken>;

/// The result of work that runs on the clients' machine.
pub(super) type Task<T> = oneshot::Receiver<T>;

pub(super) struct Cluster {
    pub(super) stage: Rc<Stage>,
    pub(super) sim: Sim<'static>,
    pub(super) timeline: Timeline,
    pub(super) processes: Vec<Process>,
    pub(super) troubles: Troubles,
    pub(super) audit: Audit,
    pub(super) faults: Counters,
    /// What the nodes did in the last step.
    pub(super) cues: Vec<Cue>,
    /// A scenario starts its new nodes itself, until all is healed.
    pub(super) is_scripted: bool,
    tasks: mpsc::UnboundedSender<LocalBoxFuture<'static, ()>>,
}

impl Cluster {
    /// Starts the plan's nodes.
    pub(super) fn new(stage: Rc<Stage>, timeline: Timeline) -> Self {
        let plan = &stage.plan;
        let mut sim = turmoil::Builder::new()
            .rng_seed(plan.seed)
            .epoch(UNIX_EPOCH + Duration::from_secs(1_800_000_000))
            .simulation_duration(Duration::MAX)
            .max_message_latency(plan.max_latency)
            .tcp_capacity(4096)
            .enable_random_order()
            .build();
        let processes = (0..plan.nodes).map(|node| Process::new(&stage, &mut sim, node)).collect();
        let (tasks, mut inbox) = mpsc::unbounded_channel();
        sim.client(CLIENTS, async move {
            while let Some(task) = inbox.recv().await {
                tokio::task::spawn_local(task);
            }
            Ok(())
        });
        let mut cluster = Self {
            troubles: Troubles::new(plan.random(3)),
            audit: Audit::default(),
            faults: Counters::new(),
            cues: Vec::new(),
            is_scripted: plan.fault_time.is_zero(),
            stage: stage.clone(),
            sim,
            timeline,
            processes,
            tasks,
        };
        let (plan, random) = (&stage.plan, &mut stage.plan.random(501));
        for node in plan.founders.unwrap_or(plan.nodes)..plan.nodes {
            cluster.end(
                node,
                Death::Kill,
                cluster.time_to_join(up_to(random, plan.fault_time / 2)),
            );
        }
        cluster
    }

    pub(super) fn time_to_join(&self, delay: Duration) -> Duration {
        if self.is_scripted { Duration::MAX } else { delay }
    }

    pub(super) fn now(&self) -> Duration {
        self.sim.elapsed()
    }

    /// Counts a fault, and puts it in the timeline.
    pub(super) fn announce(&mut self, fault: &str, what: &str) {
        tracing::info!("FAULT {what}");
        *self.faults.entry(fault.into()).or_default() += 1;
    }

    pub(super) fn fail<T>(&self, why: String) -> Outcome<T> {
        self.stage.violate(why);
        Err(Broken)
    }

    /// Resets all connections between two hosts.
    pub(super) fn reset_connections(&self, a: usize, b: usize) {
        for (from, to) in [(a, b), (b, a)] {
            self.stage.conditions[from].reset_connections(self.stage.plan.host_name(to));
        }
    }

    pub(super) fn step(&mut self) -> Outcome {
        self.troubles.apply(&self.sim, &self.stage);
        self.stage.history.borrow_mut().set_time(self.now());
        self.sim.step().map(drop).or_else(|error| self.fail(error.to_string()))?;

        let mut record = self.timeline.record();
        record.now = self.sim.elapsed();
        self.cues = std::mem::take(&mut record.cues);
        let mut violations = std::mem::take(&mut record.violations);
        let repeated_views = std::mem::take(&mut record.repeated_views);
        drop(record);
        for (group, why) in repeated_views {
            let ledger = self.stage.ledger.borrow();
            let counts = ledger.lasting_groups().any(|lasting| lasting.to_string() == group);
            violations.extend((counts && !ledger.over_budget).then_some(why));
        }
        let broken = std::mem::take(&mut self.stage.bank.books().violations);
        broken.into_iter().for_each(|why| self.stage.violate_within_budget(why));
        violations.into_iter().for_each(|why| self.stage.violate(why));

        for node in 0..self.processes.len() {
            let serves = self.cues.iter().any(|cue| (cue.path, cue.node) == (paths::STARTED, node));
            self.tend(node, serves)?;
        }
        if self.now().as_millis().is_multiple_of(AUDIT_INTERVAL_MS) {
            self.check_disks()?;
        }
        if self.stage.history.borrow().violations().is_empty() { Ok(()) } else { Err(Broken) }
    }

    pub(super) fn check_disks(&mut self) -> Outcome {
        self.audit.check(&self.stage).or_else(|why| self.fail(why))
    }

    pub(super) fn run_for(&mut self, span: Duration) -> Outcome {
        self.run_until(span, |_| None::<()>).map(drop)
    }

    /// Steps until `look` finds something, or for `limit`.
    pub(super) fn run_until<T>(
        &mut self,
        limit: Duration,
        mut look: impl FnMut(&Self) -> Option<T>,
    ) -> Outcome<Option<T>> {
        let deadline = self.now() + limit;
        loop {
            let found = look(self);
            if found.is_some() || self.now() >= deadline {
                return Ok(found);
            }
            self.step()?;
        }
    }

    /// Starts work on the clients' machine.
    pub(super) fn spawn<T: 'static>(
        &self,
        work: impl AsyncFnOnce(&Stage) -> T + 'static,
    ) -> Task<T> {
        let ((done, task), stage) = (oneshot::channel(), self.stage.clone());
        let work = async move { _ = done.send(work(&stage).await) };
        assert!(self.tasks.send(work.boxed_local()).is_ok(), "the clients' machine never fails");
        task
    }

    /// Steps until `task` has ended, or for `limit`.
    pub(super) fn wait<T>(&mut self, task: &mut Task<T>, limit: Duration) -> Outcome<Option<T>> {
        self.run_until(limit, |_| task.try_recv().ok())
    }

    /// Steps until `task` has ended. If it does not, the failure begins with `otherwise`.
    pub(super) fn finish<T>(&mut self, task: Task<T>, otherwise: &str) -> Outcome<T> {
        self.finish_within(PATIENCE, task, otherwise)
    }

    pub(super) fn finish_within<T>(
        &mut self,
        limit: Duration,
        mut task: Task<T>,
        otherwise: &str,
    ) -> Outcome<T> {
        match self.wait(&mut task, limit)? {
            Some(value) => Ok(value),
            None => {
                let problems = self.problems()?;
                self.fail(format!("{otherwise} within {limit:?}; the status says: {problems}"))
            }
        }
    }
}
