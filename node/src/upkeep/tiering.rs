//! A tiered partition's work with the object store.
//!
//! A visit finds what is due, and leaves it as an errand. Those run apart from the visits, one at a
//! time for a group, so that a slow store holds up no other upkeep.

mod restore;
mod sweep;
mod upload;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use stamplog_proto::peer::Control;
use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_storage::GroupId;
use stamplog_vsr::{Offset, View};
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;

use super::failure::Failure;
use super::rounds::Rounds;
use crate::broker::Broker;
use crate::context::Context;
use crate::machine::Intent;
use crate::shard::{Chore, Command, Survey};
use crate::tier::{Objects, names};

const CONCURRENT_ERRANDS: usize = 16;
pub(super) const RETRY: Duration = Duration::from_secs(1);

/// What is asked of the store for one replica, and what has been done.
#[derive(Clone, Copy, Default)]
pub(super) struct Ledger {
    /// The records below this are to be uploaded.
    pub(super) upload_to: Offset,
    /// The replica wants to drop the records below this.
    pub(super) check_to: Offset,
    /// It has seen in the store the objects that hold those below this.
    pub(super) checked: Offset,
    /// The view and the start that the last sweep covered.
    swept: Option<(View, Offset)>,
    pub(super) rounds: Option<Rounds>,
    /// The store has been seen to have a manifest with this partition.
    is_described: bool,
    /// An errand waits or runs.
    pub(super) is_queued: bool,
    not_before: Option<Instant>,
}

impl Ledger {
    pub(super) fn owes_sweep(&self, survey: &Survey) -> bool {
        self.swept != Some((survey.view, survey.start)) || self.rounds.is_none_or(|it| it.is_due())
    }
}

pub(super) struct Errands {
    ledgers: Mutex<BTreeMap<GroupId, Ledger>>,
    queue: Mutex<VecDeque<GroupId>>,
    bell: Notify,
    /// The bytes of the objects that are being made.
    room: Semaphore,
    room_bytes: usize,
}

impl Errands {
    pub(super) fn new(room_bytes: usize) -> Self {
        let (ledgers, queue, bell) = Default::default();
        Self { ledgers, queue, bell, room: Semaphore::new(room_bytes), room_bytes }
    }

    pub(super) fn ledger<T>(&self, group: GroupId, change: impl FnOnce(&mut Ledger) -> T) -> T {
        change(self.ledgers.lock().unwrap().entry(group).or_default())
    }

    /// The replica has been deleted.
    pub(super) fn forget(&self, context: &Context, group: GroupId) {
        self.ledgers.lock().unwrap().remove(&group);
        context.tier.set_problem(group, None);
    }

    /// Does nothing for a moment after a failure, so the asker must come back.
    pub(super) fn want(&self, group: GroupId) {
        let is_new = self.ledger(group, |ledger| {
            ledger.not_before.is_none_or(|at| at <= Instant::now())
                && !std::mem::replace(&mut ledger.is_queued, true)
        });
        if is_new {
            self.enqueue(group);
        }
    }

    fn enqueue(&self, group: GroupId) {
        self.queue.lock().unwrap().push_back(group);
        self.bell.notify_one();
    }

    pub(super) async fn run(self: Arc<Self>, context: Arc<Context>, broker: Arc<Broker>) {
        let (context, broker, errands) = (&*context, &*broker, &*self);
        let mut running = FuturesUnordered::new();
        loop {
            while running.len() < CONCURRENT_ERRANDS
                && let Some(group) = self.queue.lock().unwrap().pop_front()
            {
                let folder = names::partition_folder(broker.cluster_id(), group);
                let objects = &context.tier.objects;
                running.push(Errand { context, broker, errands, objects, group, folder }.run());
            }
            tokio::select! {
                biased;
                Some(()) = running.next() => {}
                () = self.bell.notified() => {}
            }
        }
    }
}

struct Errand<'a> {
    context: &'a Context,
    broker: &'a Broker,
    errands: &'a Errands,
    objects: &'a Objects,
    group: GroupId,
    folder: String,
}

impl Errand<'_> {
    async fn run(self) {
        let (group, outcome) = (self.group, self.work().await);
        if self.broker.shards().progress(group).is_none() {
            return self.errands.forget(self.context, group);
        }
        let not_before = outcome.is_err().then(|| Instant::now() + RETRY);
        let has_more = matches!(outcome, Ok(true));
        match outcome {
            Ok(_) => _ = self.context.tier.set_problem(group, None),
            Err(Failure::Other(problem)) => {
                if self.context.tier.set_problem(group, Some(problem.clone())) {
                    let what = self.context.describe(group);
                    tracing::warn!(%group, "the tiering of {what} has to wait: {problem}");
                }
            }
            Err(Failure::Read(error)) => _ = self.context.holes.report_read(group, &error),
            Err(Failure::Later | Failure::Write(_)) => {}
        }
        // Only now, or a visit could forget the problem before it is set.
        self.ledger(|ledger| (ledger.is_queued, ledger.not_before) = (has_more, not_before));
        if has_more {
            self.errands.enqueue(group);
        }
    }

    /// Says whether there is more to do.
    async fn work(&self) -> Result<bool, Failure> {
        let topic = self.broker.topic_with_id(self.group.topic).map_err(|_| Failure::Later)?;
        self.objects.check_anchor(self.broker.cluster_id()).await?;
        let survey = self.survey().await?;
        if survey.is_restoring(&topic, self.group) {
            if let Some(origin) = topic.origin_of(self.group.partition).filter(|_| survey.leads) {
                self.restore(origin, &survey).await?;
            }
            return Ok(false);
        }
        // Each goes on though another fails: a missing object must not stop the uploads.
        let checked = self.check(&survey).await;
        if !survey.leads {
            return checked.map(|()| false);
        }
        let mut swept = Ok(());
        if self.ledger(|ledger| ledger.owes_sweep(&survey)) {
            swept = self.sweep(&survey).await;
        }
        // A restore must be told why the first object begins late.
        if swept.is_err() && survey.start > survey.uploaded() {
            return swept.map(|()| false);
        }
        let has_more = self.upload(&topic, &survey).await?;
        checked.and(swept).map(|()| has_more)
    }

    /// A node with the wrong store, or with none that works, must keep its copy.
    async fn check(&self, survey: &Survey) -> Result<(), Failure> {
        let Ledger { checked, check_to, .. } = self.ledger(|ledger| *ledger);
        let history = survey.history.clone().unwrap_or_default();
        let unchecked = history.uploads_from(checked.max(survey.local));
        for upload in unchecked.iter().take_while(|it| it.start_offset < check_to.0) {
            self.objects.index(&self.folder, upload).await?;
            let seen = Offset(upload.end_offset).min(check_to);
            self.ledger(|ledger| ledger.checked = ledger.checked.max(seen));
        }
        Ok(())
    }

    fn ledger<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        self.errands.ledger(self.group, change)
    }

    async fn survey(&self) -> Result<Survey, Failure> {
        let survey = |reply| Command::Upkeep(Chore::Survey(reply));
        self.broker.shards().ask(self.group, survey).await.ok_or(Failure::Later)
    }

    /// Commits an order, unless another view has begun.
    async fn order(&self, view: View, control: Control) -> Result<(), Failure> {
        let ordered = self.broker.control_as(self.group, control, Intent::InView(view)).await;
        ordered.map_err(|_| Failure::Later)
    }
}

impl From<Error> for Failure {
    /// For an error of the store.
    fn from(error: Error) -> Self {
        debug_assert!(matches!(error.code(), ErrorCode::Unavailable | ErrorCode::Damaged));
        Self::Other(error.message)
    }
}
