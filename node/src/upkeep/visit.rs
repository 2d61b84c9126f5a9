//! One look at one replica's log, and the work that it calls for.

mod tiered;

use std::time::Duration;

use stamplog_storage::{Compacted, GroupId, LogView, ReadError, Snapshot};
use stamplog_vsr::{Offset, OpNumber, Position, View};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, sleep};

use super::failure::Failure;
use super::plan::{self, Shape};
use super::stretches::Stretches;
use super::tiering::Errands;
use crate::broker::Broker;
use crate::context::Context;
use crate::host::offload;
use crate::machine::{Machine, Topic};
use crate::shard::{Adoption, Capture, Chore, Command, Rebase, Survey};

const RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// Keeps a deadline that is centuries away within what the clock can count.
const LONGEST_PAUSE: Duration = Duration::from_secs(24 * 3600);
/// How long a snapshot waits, so that backups which are only a moment behind need no transfer.
const SNAPSHOT_DELAY: Duration = Duration::from_secs(1);
/// How long a staged base waits for a sync, or for a view change to end.
const ADOPTION_LIMIT: Duration = Duration::from_secs(10);
const ADOPTION_POLL: Duration = Duration::from_millis(20);

/// What one visit leaves for the next.
#[derive(Default)]
pub(super) struct Memo {
    /// When to come back even if nothing changes.
    due: Option<Instant>,
    /// After a failure, not before this whatever changes.
    not_before: Option<Instant>,
    last_failure: String,
    /// Files may be lying about that no base needs.
    pub(super) owes_sweep: bool,
    state_bytes: u64,
    /// When the open transactions are next held against their coordinators.
    pub(super) orphans_due: Option<Instant>,
    /// The first offset that has not been uploaded, and when its record was appended.
    pub(super) unuploaded: Option<(Offset, i64)>,
}

impl Memo {
    /// Asks for a visit in the next round.
    pub(super) fn come_back(&mut self) {
        self.come_back_in(Duration::ZERO);
    }

    pub(super) fn come_back_at(&mut self, due_ms: Option<i64>, now_ms: i64) {
        if let Some(due_ms) = due_ms {
            self.come_back_in(Duration::from_millis(due_ms.saturating_sub(now_ms).max(0) as u64));
        }
    }

    pub(super) fn come_back_in(&mut self, pause: Duration) {
        let due = Instant::now() + pause.min(LONGEST_PAUSE);
        self.due = Some(self.due.map_or(due, |earlier| earlier.min(due)));
    }

    /// The date has jumped, so what was reckoned from it no longer holds.
    pub(super) fn hasten(&mut self, now: Instant) {
        self.due = self.due.map(|due| due.min(now));
    }

    pub(super) fn next_visit(&self, now: Instant, has_changed: bool) -> Option<Instant> {
        let wanted = if has_changed { now } else { self.due? };
        self.not_before.max(Some(wanted))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Visit<'a> {
    pub(super) context: &'a Context,
    pub(super) broker: &'a Broker,
    /// One compaction runs at a time, so that their memory has one bound.
    pub(super) compactor: &'a Semaphore,
    pub(super) errands: &'a Errands,
    pub(super) group: GroupId,
    /// As the round saw it. This node's copy of the metadata goes back when its replica restarts.
    pub(super) topic: Option<&'a Topic>,
}

/// A base to be, and what the replica must have synced before it may take it up.
pub(super) struct Draft {
    pub(super) snapshot: Snapshot,
    pub(super) compacted: Option<Compacted>,
    pub(super) synced: OpNumber,
    pub(super) waiver_view: View,
    /// The snapshot's state, if it comes from a peer.
    pub(super) machine: Option<Machine>,
}

impl From<Capture> for Draft {
    fn from(Capture { snapshot, commit, waiver_view }: Capture) -> Self {
        Self { snapshot, compacted: None, synced: commit, waiver_view, machine: None }
    }
}

impl Visit<'_> {
    pub(super) async fn run(self, mut memo: Memo) -> Memo {
        let began = Instant::now();
        (memo.due, memo.not_before) = (None, None);
        // Each goes on though another fails: retention may be what frees the disk for compaction.
        let healed = self.heal(&mut memo).await;
        let swept = self.sweep(&mut memo).await;
        let ordered = self.order(&mut memo).await;
        let bounded = self.bound(&mut memo).await;
        let tiered = self.plan_errand(&mut memo).await;
        self.end_orphans(&mut memo).await;
        let outcomes = [healed, swept, ordered, bounded, tiered, self.sweep(&mut memo).await];
        for failure in outcomes.into_iter().filter_map(Result::err) {
            // Long work that fails is not repeated at once.
            let again = Instant::now() + RETRY.max(began.elapsed().min(LONGEST_RETRY));
            (memo.due, memo.not_before) = (Some(again), Some(again));
            self.report(failure, &mut memo);
        }
        memo
    }

    fn report(self, failure: Failure, memo: &mut Memo) {
        let (group, text) = (self.group, failure.to_string());
        // A deletion may have taken the files away under the work.
        let is_deleted = self.broker.shards().progress(group).is_none();
        match failure {
            Failure::Write(error) if error.is_fatal() => self.context.fail(error),
            Failure::Later | Failure::Read(ReadError::Trimmed) => {}
            _ if is_deleted => {}
            Failure::Read(ReadError::Damaged { hole, .. }) => {
                self.context.holes.report(group, hole.op(), &text);
            }
            Failure::Write(error) if let Some(hole) = error.hole() => {
                self.context.holes.report(group, hole.op(), &text);
            }
            _ if memo.last_failure == text => {}
            _ => {
                let what = self.context.describe(group);
                tracing::warn!(%group, "the upkeep of {what} has to wait: {text}");
                memo.last_failure = text;
            }
        }
    }

    pub(super) async fn ask<T>(
        self,
        chore: impl FnOnce(oneshot::Sender<T>) -> Chore,
    ) -> Result<T, Failure> {
        let command = |reply| Command::Upkeep(chore(reply));
        self.broker.shards().ask(self.group, command).await.ok_or(Failure::Later)
    }

    pub(super) async fn offload<T: Send + 'static>(
        self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        offload(&*self.context.host, job).await
    }

    /// Fails unless the disk has more than `least` bytes free.
    pub(super) fn check_space(self, least: u64) -> Result<(), Failure> {
        match self.context.dir.available_bytes() {
            Ok(free) if free < least => Err(Failure::Other("the disk is full".to_owned())),
            _ => Ok(()),
        }
    }

    /// As the primary: has the partition act on its topic's settings.
    async fn order(self, memo: &mut Memo) -> Result<(), Failure> {
        let Some(topic) = self.topic else { return Ok(()) };
        let survey = self.ask(Chore::Survey).await?;
        if self.group.is_internal() || !survey.leads || !plan::has_policy(&topic.settings) {
            return Ok(());
        }
        if survey.is_restoring(topic, self.group) {
            return Ok(());
        }
        let log = survey.log.clone();
        let shape = Shape {
            uploads: survey.history.clone().unwrap_or_default().uploads,
            local: survey.local,
            spans: self.offload(move || log.outline()).await,
            stretches: Stretches::of(&survey.log),
            base: survey.log.base().op,
            start: survey.start,
            commit: survey.commit.op,
            open_from: Some(survey.stable).filter(|&stable| stable < survey.commit.end_offset),
            is_compacting: survey.pending_order().is_some(),
        };
        let now_ms = self.context.environment.now_ms();
        let mut plan = plan::plan(&shape, &topic.settings, now_ms);
        if plan.control.is_some() {
            // This node's copy of the metadata may show settings that have since been relaxed.
            let topic = self.broker.current_topic(topic.id).await.map_err(|_| Failure::Later)?;
            plan = plan::plan(&shape, &topic.settings, now_ms);
        }
        memo.come_back_at(plan.due_ms, now_ms);
        let Some(control) = plan.control else { return Ok(()) };
        self.broker.control(self.group, control).await.map_err(|_| Failure::Later)
    }

    /// Deletes what the committed state no longer needs.
    async fn bound(self, memo: &mut Memo) -> Result<(), Failure> {
        let survey = self.ask(Chore::Survey).await?;
        let log = survey.log.clone();
        if self.group.is_internal() {
            if log.boundaries().next().is_none() {
                return Ok(());
            }
            // A large state is not written again for every few entries.
            let bytes = self.offload(move || log.bytes()).await;
            return if bytes < memo.state_bytes { Ok(()) } else { self.snapshot(memo).await };
        }

        let spent = survey.start.max(self.droppable(&survey, memo).await);
        let is_spent = |end: &Position| end.end_offset <= spent && end.op <= survey.commit.op;
        let compacted = log.compacted().map(|_| log.base());
        if let Some(at) = compacted.into_iter().chain(log.boundaries()).take_while(is_spent).last()
        {
            memo.come_back();
            let capture = self.ask(|reply| Chore::Capture { at: Some(at), reply }).await?;
            return self.rebase(log, capture.into(), memo).await;
        }
        let order = match survey.pending_order() {
            None => self.own_order(&survey, memo).await?,
            ordered => ordered,
        };
        let Some(order) = order else { return Ok(()) };
        memo.come_back();
        match self.compactor.try_acquire() {
            Ok(_turn) if order.through <= survey.commit.op => {
                self.compact(&survey, order, memo).await
            }
            _ => Ok(()),
        }
    }

    /// Replaces all committed entries of the metadata or a coordinator by the state that they left.
    pub(super) async fn snapshot(self, memo: &mut Memo) -> Result<(), Failure> {
        let capture = self.ask(|reply| Chore::Capture { at: None, reply }).await?;
        let state_bytes = capture.snapshot.state.len() as u64;
        sleep(SNAPSHOT_DELAY).await;
        let Survey { log, commit, .. } = self.ask(Chore::Survey).await?;
        let allowed = log.base().op.max(OpNumber(1))..=commit.op;
        if !allowed.contains(&capture.snapshot.position.op) {
            return Err(Failure::Later);
        }
        self.rebase(log, capture.into(), memo).await?;
        // Only now, or a snapshot that failed would not be tried again until the log had grown.
        memo.state_bytes = state_bytes;
        Ok(())
    }

    /// Makes `draft` the base of the log that `log` shows.
    pub(super) async fn rebase(
        self,
        log: LogView,
        draft: Draft,
        memo: &mut Memo,
    ) -> Result<(), Failure> {
        let Draft { snapshot, compacted, synced, waiver_view, machine } = draft;
        memo.owes_sweep = true;
        tracing::debug!(group = %self.group, "staging a base at op {}", snapshot.position.op);
        let views = snapshot.views.clone();
        let staged = self.offload(move || log.stage(&snapshot, compacted)).await?;
        let mut rebase = Box::new(Rebase { staged, views, synced, waiver_view, machine });
        let deadline = Instant::now() + ADOPTION_LIMIT;
        loop {
            match self.ask(|reply| Chore::Rebase { rebase, reply }).await? {
                Adoption::Done => return Ok(()),
                Adoption::Failed(why) => return Err(Failure::Other(why)),
                Adoption::NotYet(back) if Instant::now() < deadline => rebase = back,
                Adoption::NotYet(_) | Adoption::Outdated => return Err(Failure::Later),
            }
            sleep(ADOPTION_POLL).await;
        }
    }

    async fn sweep(self, memo: &mut Memo) -> Result<(), Failure> {
        let progress = self.broker.shards().progress(self.group);
        memo.owes_sweep |= progress.is_some_and(|progress| progress.borrow().owes_sweep);
        if memo.owes_sweep {
            let log = self.ask(Chore::Sweep).await?;
            self.offload(move || log.sweep()).await?;
            memo.owes_sweep = false;
        }
        Ok(())
    }
}
