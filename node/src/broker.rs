//! The one interface that all listeners call. It authorises a request, checks it, and routes it to
//! its group.

mod access;
mod borrow;
mod control;
mod deadlines;
mod fetch;
mod find;
mod glance;
mod groups;
mod layout;
mod members;
mod metadata;
mod moves;
mod plain;
mod read;
mod readiness;
mod recovery;
mod relay;
mod report;
mod restore;
mod revise;
mod scaling;
mod status;
mod streams;
mod topics;
mod transactions;
mod users;
mod vitals;
mod write;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use stamplog_proto::v1::{Error, ErrorCode, Gap};
use stamplog_storage::GroupId;
use stamplog_vsr::{NodeId, Offset, View};
use tokio::sync::{Semaphore, oneshot, watch};

use access::Access;
pub(crate) use access::{Caller, Credentials, Permit, Rule, Visit};
pub(crate) use fetch::{Appetite, Haul, MAX_WAIT};
use glance::Glances;
use groups::Groups;
pub(crate) use groups::kafka as kafka_groups;
pub(crate) use layout::{KafkaNode, Lead};
pub(crate) use plain::MAX_READ_RECORDS;
pub(crate) use read::Isolation;
use readiness::Readiness;
pub(crate) use relay::{Parcel, Reading};
pub(crate) use revise::{Revision, persist};
use scaling::Meters;
pub(crate) use topics::Extras;
use transactions::Bells;
pub(crate) use transactions::ProducerReport;
pub(crate) use vitals::Vitals;
use write::Budget;
pub(crate) use write::{Clearance, Pending};

use crate::Config;
use crate::context::Context;
use crate::host::offload;
use crate::machine::{Catalog, Topic};
use crate::security::random_bytes;
use crate::shard::{Command, Progress, Question, Shards};

/// The most that unanswered changes of the metadata may hold. They have a budget of their own, since
/// stuck records must not hold up the deletion that frees them.
const METADATA_BUDGET_BYTES: usize = 1 << 20;

/// The same for the coordinators' commands, so that stuck records hold up no commit either.
const COORDINATOR_BUDGET_BYTES: usize = 2 << 20;

pub(crate) struct Broker {
    context: Arc<Context>,
    shards: Shards,
    access: Access,
    /// The password that the node was given has yet to take effect.
    is_making_administrator: AtomicBool,
    write_budget: Budget,
    metadata_budget: Budget,
    coordinator_budget: Budget,
    groups: Groups,
    bells: Bells,
    meters: Meters,
    glances: Glances,
    readiness: Readiness,
    /// What the readers of a removed partition wait on.
    unchanging: watch::Sender<Progress>,
    /// The last catalog that another node gave, while this one has no controller.
    borrowed: Mutex<Option<Arc<Catalog>>>,
    reads: Semaphore,
    /// Turns for the answers that come from other nodes, which are charged only once they are here.
    relayed_reads: Semaphore,
    decompressions: Arc<Semaphore>,
}

impl Broker {
    pub(crate) fn new(context: Arc<Context>, shards: Shards) -> Self {
        let shares = context.config.shares();
        Self {
            access: Access::new(&context.config, random_bytes(&*context.environment)),
            is_making_administrator: context.config.security.admin_password.is_some().into(),
            context,
            shards,
            write_budget: Budget::new(shares.writes()),
            metadata_budget: Budget::new(METADATA_BUDGET_BYTES),
            coordinator_budget: Budget::new(COORDINATOR_BUDGET_BYTES),
            groups: Groups::default(),
            bells: Bells::default(),
            meters: Meters::default(),
            glances: Glances::default(),
            readiness: Readiness::default(),
            unchanging: watch::Sender::new(Progress::of_removed(Offset(0))),
            borrowed: Mutex::default(),
            reads: Semaphore::new(shares.reads()),
            relayed_reads: Semaphore::new(shares.reads()),
            decompressions: Arc::new(Semaphore::new(shares.decompressions())),
        }
    }

    pub(crate) fn config(&self) -> &Config {
        &self.context.config
    }

    pub(crate) fn now_ms(&self) -> i64 {
        self.context.environment.now_ms()
    }

    /// Logs what a client has done wrong.
    pub(crate) fn complain(&self, complaint: std::fmt::Arguments) {
        self.context.seats.complaints.log(complaint);
    }

    pub(crate) fn shards(&self) -> &Shards {
        &self.shards
    }

    /// Runs a job that decompresses batches, once it has its turn. Even a tiny batch can take so long
    /// that heartbeats would be late, so it runs on another thread.
    pub(crate) async fn decompressing<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        self.in_turn(&self.decompressions, job).await
    }

    async fn in_turn<T: Send + 'static>(
        &self,
        turns: &Arc<Semaphore>,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let turn = turns.clone().acquire_owned().await;
        // The job keeps the turn, because it runs on if its caller hangs up.
        let job = move || {
            let _turn = turn;
            job()
        };
        offload(&*self.context.host, job).await
    }

    /// This node's copy of the metadata, which may be behind.
    pub(crate) fn catalog(&self) -> Arc<Catalog> {
        self.context.catalog.borrow().clone()
    }

    fn client_address(&self, node: NodeId) -> String {
        match node == self.context.id() {
            true => self.context.client_address.clone(),
            false => self.context.liveness.get(node).client_address,
        }
    }

    /// The partition that a client names. No client may name the metadata or a coordinator.
    fn partition(topic: u64, partition: u32) -> Result<GroupId, Error> {
        if topic == GroupId::METADATA.topic {
            return Err(Error::new(ErrorCode::UnknownTopic, "there is no topic with id 0"));
        }
        Ok(GroupId { topic, partition })
    }

    /// The view in which this node leads `group`, as far as it knows.
    pub(crate) fn led_view(&self, group: GroupId) -> Result<View, Error> {
        self.served(group).map(|(progress, _)| progress.view)
    }

    /// What any node shows of a partition that has been removed.
    fn removed(&self, group: GroupId) -> Option<Progress> {
        let end =
            self.context.catalog.borrow().with_id(group.topic).ok()?.removed_at(group.partition);
        end.map(|end| Progress::of_removed(Offset(end)))
    }

    /// As [`Self::led`], for a partition that a client names.
    fn served(&self, group: GroupId) -> Result<(Progress, watch::Receiver<Progress>), Error> {
        if let Some(progress) = self.removed(group) {
            return Ok((progress, self.unchanging.subscribe()));
        }
        let (progress, watch) = self.led(group)?;
        let has_origin = |topic: &Arc<Topic>| topic.origin_of(group.partition).is_some();
        if !progress.is_restored
            && self.context.catalog.borrow().with_id(group.topic).is_ok_and(has_origin)
        {
            let mut why = format!("{} is being restored", self.context.describe(group));
            why.extend(self.context.tier.problem(group).map(|problem| format!(", but {problem}")));
            return Err(Error::new(ErrorCode::Unavailable, why));
        }
        Ok((progress, watch))
    }

    /// The progress of a group that this node leads, with its current value marked as seen.
    fn led(&self, group: GroupId) -> Result<(Progress, watch::Receiver<Progress>), Error> {
        let mut watch = self.shards.progress(group).ok_or_else(|| self.absent(group))?;
        let progress = *watch.borrow_and_update();
        // A reader at the end would otherwise be told for ever that there is nothing new.
        if self.shards.is_hung(group) {
            let (own, what) = (self.context.id(), self.context.describe(group));
            let why = format!("the shard that has {what} on node {own} makes no progress");
            return Err(Error::new(ErrorCode::Unavailable, why));
        }
        progress.check_primary(&self.context, group)?;
        Ok((progress, watch))
    }

    /// The progress of a group that this node still led after the call began. Without that, a
    /// deposed primary could report an end that the log has long passed.
    async fn confirmed(&self, group: GroupId) -> Result<Progress, Error> {
        let (_, watch) = self.led(group)?;
        self.shards.ask(group, Command::Confirm).await.ok_or_else(|| self.absent(group))??;
        Ok(*watch.borrow())
    }

    /// Asks this node's replica of a partition.
    pub(crate) async fn question<T>(
        &self,
        group: GroupId,
        question: impl FnOnce(oneshot::Sender<T>) -> Question,
    ) -> Result<T, Error> {
        let answer = self.shards.ask(group, |reply| Command::Transactions(question(reply))).await;
        answer.ok_or_else(|| self.absent(group))
    }

    /// Why this node has no replica of `group` to serve from.
    fn absent(&self, group: GroupId) -> Error {
        let own = self.context.id();
        if group == GroupId::METADATA {
            return Error::new(ErrorCode::Unavailable, format!("node {own} is stopping"));
        }
        if group.is_internal() {
            let why = format!("node {own} does not serve {}", self.context.describe(group));
            return Error::new(ErrorCode::NotPrimary, why);
        }
        let topic = match self.catalog().with_id(group.topic) {
            Ok(topic) => topic.clone(),
            Err(error) => return error,
        };
        let (name, partition) = (&topic.name, group.partition);
        if partition >= topic.partitions {
            let last = topic.partitions - 1;
            let why =
                format!("{name} has no partition {partition}; its partitions are 0 to {last}");
            return Error::new(ErrorCode::UnknownPartition, why);
        }
        if topic.removed_at(partition).is_some() {
            let why = format!("partition {partition} of {name} has just been removed");
            return Error::new(ErrorCode::Unavailable, why);
        }
        let replicas: Vec<_> = topic.configuration(partition).nodes().iter().map(|n| n.0).collect();
        let why = format!(
            "node {own} does not serve partition {partition} of {name}, which is on the nodes {replicas:?}"
        );
        // Its replica may be one that could not be created.
        self.context.explain(group, Error::new(ErrorCode::NotPrimary, why))
    }
}

fn gap_to_wire(gap: &std::ops::Range<Offset>) -> Gap {
    Gap { start_offset: gap.start.0, end_offset: gap.end.0 }
}
