//! The words that scenarios are written in. Events take no time, and happen in order.

use stamplog_vsr::{Durability, EntryKind, Limits, NodeId, Offset, Role, View};

use super::{A, Cluster, Envelope, limits};

/// How long a scenario waits for anything.
const PATIENCE_TICKS: u64 = 1_000;
/// More events than this within one tick are a livelock.
const MAX_EVENTS: usize = 100_000;

impl Cluster {
    /// A group that A leads, with B next in turn.
    pub(crate) fn new(size: usize, durability: Durability) -> Self {
        Self::with_limits(size, durability, limits())
    }

    pub(crate) fn with_limits(size: usize, durability: Durability, limits: Limits) -> Self {
        let mut cluster = Self::stopped(size, durability, limits);
        cluster.ids().for_each(|id| cluster.start(id));
        cluster.settle();
        assert_eq!(cluster.primary(), Some(A), "a new group starts without waiting for a tick");
        cluster
    }

    fn settle_until(&mut self, done: &impl Fn(&Self) -> bool) -> bool {
        for _ in 0..MAX_EVENTS {
            if done(self) {
                return true;
            }
            let Some(&event) = self.events().first() else { return false };
            self.perform(event);
        }
        panic!("the replicas never come to rest");
    }

    /// Runs whatever can happen without time passing.
    pub(crate) fn settle(&mut self) {
        self.settle_until(&|_| false);
    }

    /// Stops at the very event that makes `done` true, and says whether one did within `ticks`.
    pub(crate) fn run_at_most(&mut self, ticks: u64, done: impl Fn(&Self) -> bool) -> bool {
        for _ in 0..ticks {
            if self.settle_until(&done) {
                return true;
            }
            self.tick(|_| true);
        }
        self.settle_until(&done)
    }

    pub(crate) fn run(&mut self, ticks: u64) {
        self.run_at_most(ticks, |_| false);
    }

    /// Returns the ticks that it took.
    #[track_caller]
    pub(crate) fn run_until(&mut self, done: impl Fn(&Self) -> bool) -> u64 {
        let began = self.now();
        let happened = self.run_at_most(PATIENCE_TICKS, done);
        assert!(happened, "gave up waiting, with roles {:?}", self.roles());
        self.now() - began
    }

    /// Runs until `id` serves as primary, and on until all is quiet. Returns the ticks it took.
    #[track_caller]
    pub(crate) fn await_primary(&mut self, id: NodeId) -> u64 {
        let ticks = self.run_until(|cluster| cluster.primary() == Some(id));
        self.settle();
        ticks
    }

    /// As [`Self::await_primary`], for any node but `id`.
    #[track_caller]
    pub(crate) fn await_successor(&mut self, id: NodeId) -> u64 {
        let ticks = self.run_until(|cluster| cluster.primary().is_some_and(|new| new != id));
        self.settle();
        ticks
    }

    /// Runs for longer than any timeout, during which nobody may serve.
    #[track_caller]
    pub(crate) fn expect_no_primary(&mut self) {
        let served = self.run_at_most(PATIENCE_TICKS, |cluster| cluster.primary().is_some());
        assert!(!served, "there is a primary, with roles {:?}", self.roles());
    }

    /// Runs until every node that is up is trusted and has committed the primary's whole log.
    #[track_caller]
    pub(crate) fn converge(&mut self) {
        self.run_until(Self::has_converged);
        self.settle();
    }

    /// Runs until `id` has committed the primary's whole log.
    #[track_caller]
    pub(crate) fn converge_on(&mut self, id: NodeId) {
        self.run_until(|c| {
            c.primary().is_some_and(|p| c[id].replica().commit() == c[p].replica().head())
        });
    }

    pub(crate) fn has_converged(&self) -> bool {
        self.primary().is_some_and(|primary| {
            let head = self[primary].replica().head();
            self.nodes.iter().filter(|node| node.is_running()).all(|node| {
                let replica = node.replica();
                let follows = node.id == primary || replica.role() == Role::Backup(primary);
                follows && replica.commit() == head && replica.suspicion().is_none()
            })
        })
    }

    /// Whether every node that is running is asleep.
    pub(crate) fn sleeps(&self) -> bool {
        self.nodes.iter().filter(|node| node.is_running()).all(|node| node.replica().is_asleep())
    }

    /// Returns the ticks that it took.
    #[track_caller]
    pub(crate) fn await_sleep(&mut self) -> u64 {
        self.run_until(|cluster| cluster.sleeps() && cluster.events().is_empty())
    }

    /// Runs until every log is synced, and the journals say so.
    pub(crate) fn rest(&mut self) {
        self.run(self.limits.sync_ticks + self.limits.mark_ticks + 2);
    }

    pub(crate) fn role(&self, id: NodeId) -> Role {
        self[id].replica().role()
    }

    pub(crate) fn roles(&self) -> Vec<Option<Role>> {
        self.ids().map(|id| self[id].is_up().then(|| self.role(id))).collect()
    }

    pub(crate) fn view(&self, id: NodeId) -> View {
        self[id].replica().view()
    }

    /// The running node that serves in the latest view.
    pub(crate) fn primary(&self) -> Option<NodeId> {
        let serving =
            self.ids().filter(|&id| self[id].is_running() && self.role(id) == Role::Primary);
        serving.max_by_key(|&id| self.view(id))
    }

    /// Gives `id` one record, and runs only what follows at once.
    pub(crate) fn propose(&mut self, id: NodeId, record: &str) {
        self.request(id, 1, record);
        self.settle();
    }

    /// Waits for a primary, gives it one record, and waits until it acknowledges it.
    #[track_caller]
    pub(crate) fn append(&mut self, record: &str) -> Offset {
        self.settle();
        self.run_until(|c| c.primary().is_some_and(|id| c[id].replica().accepts_requests()));
        let primary = self.primary().expect("it has just accepted requests");
        let (op, offset) = self.request(primary, 1, record);
        self.run_until(|cluster| cluster[primary].replica().commit().op >= op);
        self.settle();
        assert_eq!(self.records(primary).last(), Some(&record));
        offset
    }

    /// The records in the log of `id`, committed or not.
    pub(crate) fn stored(&self, id: NodeId) -> Vec<&str> {
        self.records_among(id, self[id].disk.log.len())
    }

    /// The records that `id` would give a reader.
    pub(crate) fn records(&self, id: NodeId) -> Vec<&str> {
        self.records_among(id, self[id].replica().commit().op.0 as usize)
    }

    fn records_among(&self, id: NodeId, entries: usize) -> Vec<&str> {
        let data = self[id].disk.log[..entries].iter().filter(|e| e.kind == EntryKind::Data);
        data.map(|entry| str::from_utf8(&entry.payload).expect("records are text")).collect()
    }

    /// Waits until all running nodes agree, on exactly these records.
    #[track_caller]
    pub(crate) fn expect_records(&mut self, records: &[&str]) {
        self.converge();
        for id in self.ids().filter(|&id| self[id].is_running()) {
            assert_eq!(self.records(id), records, "on node {id}");
        }
    }

    /// How many such messages were ever sent.
    pub(crate) fn sent(&self, filter: impl Fn(&Envelope) -> bool) -> usize {
        self.network.sent.iter().filter(|envelope| filter(envelope)).count()
    }
}
