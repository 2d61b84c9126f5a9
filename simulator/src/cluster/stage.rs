//! What the nodes, the clients and whoever directs the run all share.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use rand::RngExt;
use stamplog_storage::memory::MemoryDisk;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::feed::Register;
use super::host::Condition;
use super::kafka::Kafka;
use super::ledger::Ledger;
use super::plan::Plan;
use super::positions::Positions;
use super::store::MemoryStore;
use super::users::Users;
use crate::bank::Bank;
use crate::history::{History, RecordId};

pub(super) struct Stage {
    pub(super) plan: Plan,
    pub(super) disks: Vec<MemoryDisk>,
    /// Which nodes are started with `join`.
    pub(super) joins: Vec<Cell<bool>>,
    /// Of the nodes' machines, and then of the clients'.
    pub(super) conditions: Vec<Condition>,
    pub(super) history: RefCell<History>,
    pub(super) ledger: RefCell<Ledger>,
    pub(super) positions: RefCell<Positions>,
    pub(super) kafka: RefCell<Kafka>,
    pub(super) users: RefCell<Users>,
    pub(super) feed: RefCell<Register>,
    pub(super) store: MemoryStore,
    pub(super) bank: Bank,
    /// How many clients have opened it.
    pub(super) bank_clients: Cell<u64>,
    /// Cancelled once no more faults begin.
    pub(super) calm: CancellationToken,
    /// Cancelled once the last writes have committed.
    pub(super) written: CancellationToken,
}

impl Stage {
    pub(super) fn new(plan: Plan) -> Self {
        let mut random = plan.random(0);
        Self {
            disks: (0..plan.nodes).map(|_| MemoryDisk::new(random.random())).collect(),
            joins: (0..plan.nodes)
                .map(|it| Cell::new(plan.founders.is_some_and(|count| it >= count)))
                .collect(),
            conditions: (0..=plan.nodes).map(|_| Condition::default()).collect(),
            history: RefCell::default(),
            ledger: RefCell::new(Ledger::new(&plan)),
            positions: RefCell::default(),
            kafka: RefCell::default(),
            users: RefCell::default(),
            feed: RefCell::default(),
            store: MemoryStore::new(plan.random(401)),
            bank: Bank::new("bank"),
            bank_clients: Cell::new(0),
            calm: CancellationToken::new(),
            written: CancellationToken::new(),
            plan,
        }
    }

    /// Waits until the producers' idle spell is over, if they are in one.
    pub(super) async fn sit_out_idleness(&self) {
        let Some(period) = self.plan.idle_period.map(|it| it.as_millis() as u64) else { return };
        let left = period - turmoil::elapsed().as_millis() as u64 % period;
        if left <= period / 2 {
            self.calm.run_until_cancelled(sleep(Duration::from_millis(left))).await;
        }
    }

    pub(super) fn violate(&self, why: String) {
        self.history.borrow_mut().violate(why);
    }

    /// For what a wipe over the budget can explain.
    pub(super) fn violate_within_budget(&self, why: String) {
        if !self.ledger.borrow().over_budget {
            self.violate(why);
        }
    }

    /// Has the stored positions take note of something, and judge it.
    pub(super) fn check_positions(&self, note: impl FnOnce(&mut Positions) -> Result<(), String>) {
        let mut positions = self.positions.borrow_mut();
        match note(&mut positions) {
            Ok(()) => {}
            Err(why) if self.ledger.borrow().over_budget => _ = positions.doubt.get_or_insert(why),
            Err(why) => self.violate(why),
        }
    }

    /// Has an answer about users judged.
    pub(super) fn check_users(&self, judge: impl FnOnce(&Users) -> Result<(), String>) {
        let mut users = self.users.borrow_mut();
        match judge(&users) {
            Ok(()) => {}
            Err(why) if self.ledger.borrow().over_budget => _ = users.doubt.get_or_insert(why),
            Err(why) => self.violate(why),
        }
    }

    /// How many records have been sent.
    pub(super) fn sent(&self) -> usize {
        self.history.borrow().writes().len()
    }

    /// A client was told that a record is committed, by an acknowledgement or by reading it.
    pub(super) fn on_committed(&self, id: RecordId, partition: u32, offset: u64) {
        let checked = self.ledger.borrow_mut().on_committed(id, partition, offset, &self.disks);
        checked.unwrap_or_else(|why| self.violate(why));
    }
}
