//! Starts and ends the simulated nodes.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use stamplog_storage::memory::MemoryDisk;
use tokio_util::sync::CancellationToken;
use turmoil::Sim;

use crate::cluster::disks::Holdings;
use crate::cluster::host::{Machine, World};
use crate::cluster::ledger::{Blow, Ledger};
use crate::cluster::plan::{Plan, Random, node_name};
use crate::history::History;

/// What the nemesis, the nodes and the clients share.
pub(crate) struct Stage {
    pub(crate) plan: Plan,
    pub(crate) disks: Vec<MemoryDisk>,
    pub(crate) history: RefCell<History>,
    pub(crate) ledger: RefCell<Ledger>,
    /// Cancelled once the faults are over and healed.
    pub(crate) calm: CancellationToken,
    stops: Vec<RefCell<CancellationToken>>,
}

/// What becomes of a node's disk when the node dies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Death {
    Kill,
    PowerCut,
    Wipe,
}

impl Stage {
    /// Adds the plan's nodes to `sim`, and starts them.
    pub(crate) fn new(plan: Plan, sim: &mut Sim<'_>) -> Rc<Self> {
        let mut random = plan.random(1);
        let stage = Rc::new(Self {
            disks: (0..plan.nodes).map(|_| MemoryDisk::new(random.random())).collect(),
            stops: (0..plan.nodes).map(|_| RefCell::default()).collect(),
            history: RefCell::default(),
            ledger: RefCell::default(),
            calm: CancellationToken::new(),
            plan,
        });
        for node in 0..stage.plan.nodes {
            let (stage, seeds) = (stage.clone(), RefCell::new(Random::from_rng(&mut random)));
            sim.host(node_name(node), move || {
                stage.clone().run_node(node, Random::from_rng(&mut *seeds.borrow_mut()))
            });
        }
        stage
    }

    async fn run_node(self: Rc<Self>, node: usize, mut random: Random) -> turmoil::Result {
        let settings = self.plan.node_settings(node, random.random_range(1..=3));
        let disk = self.disks[node].clone();
        let max_disk_delay = self.plan.max_disk_delay;
        let machine = Machine { world: World::new(random), disk: disk.clone(), max_disk_delay };
        let stop = CancellationToken::new();
        self.stops[node].replace(stop.clone());
        match stamplog::run(settings, Arc::new(machine), stop).await {
            Err(error) if !disk.has_crashed() => {
                Err(format!("node {node} gave up: {error}").into())
            }
            _ => Ok(()),
        }
    }

    /// Asks a node to stop, as SIGTERM does.
    pub(crate) fn stop(&self, node: usize) {
        self.stops[node].borrow().cancel();
    }

    pub(crate) fn end(&self, sim: &mut Sim<'_>, node: usize, death: Death) {
        sim.crash(node_name(node));
        let disk = &self.disks[node];
        disk.kill();
        if death == Death::Kill {
            return;
        }

        let (history, mut ledger) = (self.history.borrow(), self.ledger.borrow_mut());
        let groups = ledger.groups(&self.plan);
        let before: Vec<_> = groups.iter().map(|&group| Holdings::of(disk, group)).collect();
        let wiped = death == Death::Wipe;
        if wiped {
            disk.wipe();
            ledger.on_wiped(node);
        } else {
            disk.power_cut();
        }
        for (group, before) in groups.into_iter().zip(before) {
            let (partition, sent) = (group.partition, history.writes().len());
            for (holder, disk) in self.disks.iter().enumerate() {
                ledger.on_synced(&history, holder, partition, &Holdings::all_synced(disk, group));
            }
            let after = Holdings::of(&disk.synced_view(), group);
            ledger.blows.push(Blow { node, partition, sent, wiped, before, after });
        }
    }
}
