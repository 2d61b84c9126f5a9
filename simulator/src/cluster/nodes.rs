//! Starts and ends the nodes' processes, and restarts those that exit for a good reason.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use stamplog::NodeError;
use tokio_util::sync::CancellationToken;
use turmoil::Sim;

use super::control::{Cluster, Outcome};
use super::host::{Machine, World};
use super::plan::{NODE_NAMES, RESERVE_BYTES, Random};
use super::stage::Stage;
use super::trouble::Trouble;

/// As a supervisor would wait.
const RESTART_DELAY: Duration = Duration::from_millis(500);

/// What becomes of a node's disk when the node dies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Death {
    Kill,
    PowerCut,
    Wipe,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Life {
    Up,
    Stopping,
    /// It dies at its disk's crash point, or at the latest at this time.
    Doomed {
        death: Death,
        at_latest: Duration,
        downtime: Duration,
    },
    Down {
        until: Duration,
    },
}

/// What a node's task shares with the director.
#[derive(Default)]
struct Shared {
    stop: CancellationToken,
    exit: Option<Result<(), NodeError>>,
}

pub(super) struct Process {
    pub(super) life: Life,
    pub(super) started_at: Duration,
    pub(super) serves: bool,
    /// Its start has lacked descriptors or space.
    hampered: bool,
    /// A sync is set to fail: since when, and how many had succeeded by then.
    failing_sync: Option<(Duration, u64)>,
    /// When a sync was last seen to have failed, and when that was set up.
    failed_sync: Option<(Duration, Duration)>,
    shared: Rc<RefCell<Shared>>,
}

impl Process {
    pub(super) fn new(stage: &Rc<Stage>, sim: &mut Sim<'_>, node: usize) -> Self {
        let shared = Rc::<RefCell<Shared>>::default();
        let seeds = RefCell::new(stage.plan.random(100 + node as u64));
        let (stage, handle) = (stage.clone(), shared.clone());
        sim.host(NODE_NAMES[node], move || {
            let mut random = Random::from_rng(&mut *seeds.borrow_mut());
            let shards = random.random_range(stage.plan.shards.clone());
            let settings = stage.plan.node_settings(node, shards, stage.joins[node].get());
            let machine = Machine {
                world: World::new(random, stage.conditions[node].clone()),
                disk: stage.disks[node].clone(),
                store: stage.store.clone(),
                max_disk_delay: stage.plan.max_disk_delay,
            };
            handle.take();
            let (stop, shared) = (handle.borrow().stop.clone(), handle.clone());
            async move {
                let exit = stamplog::run(settings, Arc::new(machine), stop).await;
                shared.borrow_mut().exit = Some(exit);
                // turmoil closes the sockets of a host that it crashes, but not of one that ends.
                std::future::pending().await
            }
        });
        Self {
            life: Life::Up,
            started_at: Duration::ZERO,
            serves: false,
            hampered: false,
            failing_sync: None,
            failed_sync: None,
            shared,
        }
    }

    pub(super) fn has_failing_sync(&self) -> bool {
        self.failing_sync.is_some()
    }

    /// Whether it runs on, though one of its own syncs has failed.
    pub(super) fn has_ignored_failed_sync(&self) -> bool {
        self.life == Life::Up
            && self.failed_sync.is_some_and(|(_, set_at)| set_at > self.started_at)
    }
}

impl Cluster {
    pub(super) fn start(&mut self, node: usize) {
        tracing::info!("node {node} starts");
        self.troubles.lift(|trouble| trouble == Trouble::Dark(node));
        self.sim.bounce(NODE_NAMES[node]);
        let (now, process) = (self.now(), &mut self.processes[node]);
        (process.life, process.started_at) = (Life::Up, now);
        (process.serves, process.hampered) = (false, false);
    }

    /// Asks a node to stop, as SIGTERM does. It is started again once it has.
    pub(super) fn restart(&mut self, node: usize) {
        self.processes[node].shared.borrow().stop.cancel();
        self.processes[node].life = Life::Stopping;
    }

    /// Ends a node, which starts again after `downtime`.
    pub(super) fn end(&mut self, node: usize, death: Death, downtime: Duration) {
        let (now, stage) = (self.now(), self.stage.clone());
        if death != Death::Kill {
            self.troubles.impose(Trouble::Dark(node), Duration::MAX);
        }
        self.troubles
            .lift(|t| matches!(t, Trouble::Paused(n) | Trouble::HungShard(n, _) if n == node));
        self.troubles.apply(&self.sim, &stage);
        self.sim.crash(NODE_NAMES[node]);
        stage.disks[node].kill();
        self.processes[node].shared.take();
        self.processes[node].life = Life::Down { until: now.saturating_add(downtime) };
        if death != Death::Kill {
            let mut ledger = stage.ledger.borrow_mut();
            ledger.harm[node].on_forgot(now);
            ledger.strike(&stage.disks, node, death == Death::Wipe, stage.sent());
        }
        if death == Death::Wipe {
            self.audit.forget(node);
            // The founders may all have gone, and empty ones would found another cluster.
            stage.joins[node].set(stage.plan.founders.is_some());
        }
    }

    /// Empties the disk of a node that has left the cluster. That excuses no loss. It joins again
    /// after a while, or in a scenario when it is started.
    fn retire(&mut self, node: usize) {
        tracing::info!("node {node} has left the cluster, and its disk is emptied");
        self.end(node, Death::Kill, self.time_to_join(RESTART_DELAY));
        self.stage.disks[node].wipe();
        self.stage.ledger.borrow_mut().harm[node].on_emptied(self.stage.sent());
        self.stage.joins[node].set(true);
        self.audit.forget(node);
    }

    pub(super) fn fail_next_sync(&mut self, node: usize) {
        let disk = &self.stage.disks[node];
        disk.fail_next_sync();
        self.processes[node].failing_sync = Some((self.now(), disk.syncs()));
    }

    /// Called after each step. `serves` says that the node has just finished its start.
    pub(super) fn tend(&mut self, node: usize, serves: bool) -> Outcome {
        let (now, stage) = (self.now(), self.stage.clone());
        let (process, disk) = (&mut self.processes[node], &stage.disks[node]);
        if !process.serves {
            process.hampered |= self.troubles.iter().any(|trouble| match trouble {
                Trouble::NoFiles(n) => n == node,
                Trouble::Capacity(n, bytes) => {
                    n == node && bytes < disk.used_bytes() + RESERVE_BYTES / 8
                }
                _ => false,
            });
        }
        if serves {
            process.serves = true;
            stage.ledger.borrow_mut().harm[node].on_recovered(process.started_at, process.hampered);
        }
        let exit = process.shared.borrow_mut().exit.take();
        let sync_failed =
            matches!(&exit, Some(Err(error)) if error.to_string().contains("Input/output error"));
        if let Some((set_at, syncs)) = process.failing_sync {
            stage.ledger.borrow_mut().harm[node].on_forgot(now);
            if sync_failed || disk.syncs() > syncs {
                (process.failing_sync, process.failed_sync) = (None, Some((now, set_at)));
            }
        }

        match (process.life, exit) {
            (Life::Doomed { death, at_latest, downtime }, _)
                if now >= at_latest || disk.has_crashed() =>
            {
                tracing::info!("node {node} dies: {death:?}");
                self.end(node, death, downtime);
            }
            (Life::Down { until }, _) if now >= until => self.start(node),
            (_, None) => {}
            (_, Some(Ok(()))) => self.end(node, Death::Kill, Duration::ZERO),
            (_, Some(Err(NodeError::Decommissioned { .. }))) if stage.plan.founders.is_some() => {
                self.retire(node)
            }
            // A founder that was decommissioned before it had ever joined.
            (_, Some(Err(NodeError::Settings(why))))
                if stage.plan.founders.is_some() && why.contains("no member") =>
            {
                self.retire(node)
            }
            (_, Some(Err(error))) => {
                if sync_failed
                    && process.failed_sync.is_some_and(|(at, _)| at >= process.started_at)
                {
                    tracing::info!("node {node} exits after its failed sync: {error}");
                } else if !process.serves && process.hampered {
                    tracing::info!("node {node} cannot start for now: {error}");
                } else if !process.serves && stage.ledger.borrow().over_budget {
                    tracing::info!("node {node} refuses to run: {error}");
                } else {
                    return self.fail(format!("node {node} gave up: {error}"));
                }
                self.end(node, Death::Kill, RESTART_DELAY);
            }
        }
        Ok(())
    }
}
