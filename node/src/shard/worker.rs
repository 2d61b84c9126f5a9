//! A shard's loop.
//!
//! A turn takes all that is waiting, then flushes each group that got something. So under load one
//! acknowledgement, one sync, one journal commit and one frame serve many writes.
//!
//! A turn ends early once it has blocked on a sync to get a descriptor. What it leaves over comes
//! before any new work, but after ticks and heartbeats: thousands of such syncs in a row would
//! make a busy node look hung.

mod done;
mod lifecycle;
mod nodes;
mod restart;
mod stop;

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use stamplog_storage::{GroupId, Identity, RedoLog};
use stamplog_vsr::{Input, WriteId};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::group::{Group, Services};
use super::jobs::Jobs;
use super::journal::JournalWriter;
use super::peers::Peers;
use super::recover::Recovered;
use super::redo::Redo;
use super::space::Space;
use super::stalled::Stalled;
use super::{COMMAND_QUEUE, Command, Delivery, FRAME_QUEUE, Handle, Registry, Shards};
use crate::NodeError;
use crate::config::{BEAT, TICK};
use crate::context::Context;
use lifecycle::Lifecycle;
use stop::Phase;

type Result<T = ()> = std::result::Result<T, NodeError>;

pub(super) struct Worker {
    index: usize,
    groups: BTreeMap<GroupId, Box<Group>>,
    stalled: BTreeMap<GroupId, Stalled>,
    /// The groups that have had an input in this turn.
    touched: BTreeSet<GroupId>,
    /// The rest of a delivery that a turn has left over.
    leftover: Option<Delivery>,
    /// The node's waits for a descriptor, as of this turn's start.
    waits_for_room: u64,
    /// The groups that get the next tick. The others cost nothing until an input comes.
    awake: BTreeSet<GroupId>,
    /// Those that a stop was last seen to wait for.
    awaited: Vec<GroupId>,
    ticks: u64,
    io: Services,
    lifecycle: Lifecycle,
    phase: Phase,
    willing: bool,
    full: bool,
    commands: mpsc::Receiver<(GroupId, Command)>,
    deliveries: mpsc::Receiver<Delivery>,
    roster: watch::Receiver<Identity>,
    registry: Arc<Registry>,
    news: Arc<Mutex<BTreeSet<GroupId>>>,
    stopping: CancellationToken,
    last_tick: Arc<Mutex<Instant>>,
    /// It ticks only once a beat.
    is_idle: Arc<AtomicBool>,
}

impl Worker {
    pub(super) fn new(
        context: &Arc<Context>,
        index: usize,
        recovered: Recovered,
        shards: &Shards,
    ) -> Result<(Self, Handle)> {
        let (commands, command_inbox) = mpsc::channel(COMMAND_QUEUE);
        let (deliveries, delivery_inbox) = mpsc::channel(FRAME_QUEUE);
        let last_tick = Arc::new(Mutex::new(Instant::now()));
        let mut worker = Self {
            index,
            groups: BTreeMap::new(),
            stalled: BTreeMap::new(),
            touched: BTreeSet::new(),
            leftover: None,
            waits_for_room: 0,
            awake: BTreeSet::new(),
            awaited: Vec::new(),
            ticks: 0,
            io: Services {
                context: context.clone(),
                redo: Redo::new(RedoLog::new(
                    &recovered.journal,
                    context.config.redo_bytes,
                    context.environment.random(),
                )),
                journal: JournalWriter::new(recovered.journal),
                jobs: Jobs::new(context.host.clone(), context.metrics.clone()),
                peers: Peers::new(context),
                outputs: Vec::new(),
                space: Space::new(context.dir.clone(), context.config.reserve_bytes),
            },
            lifecycle: Lifecycle::new(recovered.deleted_through, &recovered.deleting),
            phase: Phase::Running,
            willing: true,
            full: false,
            commands: command_inbox,
            deliveries: delivery_inbox,
            roster: context.roster.subscribe(),
            registry: shards.registry.clone(),
            news: shards.news.clone(),
            stopping: shards.stopping.clone(),
            last_tick: last_tick.clone(),
            is_idle: Arc::default(),
        };
        worker.update_willingness()?;
        for (id, opened) in recovered.groups {
            worker.restart(id, opened, WriteId(0))?;
        }
        for (id, stalled) in recovered.stalled {
            worker.stall(id, stalled);
        }
        for id in recovered.deleting {
            worker.remove_files(id);
        }
        worker.create_metadata()?;
        let (is_idle, links) = (worker.is_idle.clone(), worker.io.peers.links());
        Ok((worker, Handle { commands, deliveries, last_tick, is_idle, links }))
    }

    pub(super) async fn run(mut self) {
        if let Err(error) = self.turns().await {
            self.io.context.fail(error);
        }
    }

    async fn turns(&mut self) -> Result {
        let context = self.io.context.clone();
        let (mut catalog, mut liveness) =
            (context.catalog.subscribe(), context.liveness.subscribe());
        let (links, stopping) = (self.io.peers.changed.clone(), self.stopping.clone());
        let mut tick = pin!(sleep(Duration::ZERO));
        catalog.mark_changed();
        liveness.mark_changed();
        loop {
            let is_behind = self.is_behind();
            if is_behind {
                tracing::debug!("a turn ends early, for want of descriptors");
                tokio::task::yield_now().await;
            }
            self.waits_for_room = context.dir.waits_for_room();
            tokio::select! {
                biased;
                () = &mut tick => {
                    self.on_tick()?;
                    self.flush()?;
                    // Slow ticks leave time for the rest. Nor does the clock jump after a pause,
                    // which would fire every timeout before the messages that came are read.
                    let next = (tick.deadline() + TICK).max(Instant::now() + TICK / 2);
                    let is_idle = self.has_nothing_to_time();
                    self.is_idle.store(is_idle, Ordering::Relaxed);
                    tick.as_mut().reset(if is_idle { context.next_beat() } else { next });
                }
                () = stopping.cancelled(), if matches!(self.phase, Phase::Running) => self.begin_stop()?,
                _ = self.roster.changed() => self.follow_roster()?,
                _ = liveness.changed() => self.on_peers_changed()?,
                () = links.notified() => self.on_peers_changed()?,
                _ = catalog.changed() => self.follow_catalog()?,
                Some(done) = self.io.jobs.next() => self.on_done(done)?,
                () = std::future::ready(()), if is_behind => {}
                Some(delivery) = self.deliveries.recv() => self.on_delivery(delivery)?,
                Some((id, command)) = self.commands.recv() => self.on_command(id, command)?,
            }
            self.take_waiting(is_behind)?;
            self.flush()?;
            if self.advance_stop()? {
                return Ok(());
            }
            if self.is_idle.load(Ordering::Relaxed) && !self.has_nothing_to_time() {
                self.is_idle.store(false, Ordering::Relaxed);
                *self.last_tick.lock().unwrap() = Instant::now();
                tick.as_mut().reset(Instant::now() + TICK);
            }
        }
    }

    /// The shard's other timers only retry or tidy up, and can do with slower ticks.
    fn has_nothing_to_time(&self) -> bool {
        self.awake.is_empty()
            && self.stalled.is_empty()
            && self.lifecycle.unsettled.is_empty()
            && self.io.redo.has_nothing_to_time()
    }

    fn is_behind(&self) -> bool {
        self.leftover.is_some() || !self.touched.is_empty()
    }

    fn has_blocked(&self) -> bool {
        self.io.context.dir.waits_for_room() != self.waits_for_room
    }

    /// Takes at most one queue's worth from each source, so that none can starve the others.
    fn take_waiting(&mut self, is_behind: bool) -> Result {
        while let Some(Some(done)) = self.io.jobs.next().now_or_never() {
            self.on_done(done)?;
        }
        if is_behind {
            return self.leftover.take().map_or(Ok(()), |delivery| self.on_delivery(delivery));
        }
        for _ in 0..self.deliveries.len() {
            if self.leftover.is_some() {
                break;
            }
            let Ok(delivery) = self.deliveries.try_recv() else { break };
            self.on_delivery(delivery)?;
        }
        for _ in 0..self.commands.len() {
            let Ok((id, command)) = self.commands.try_recv() else { break };
            self.on_command(id, command)?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result {
        while let Some(id) = self.touched.pop_first() {
            if let Some(group) = self.groups.get_mut(&id) {
                group.flush(&mut self.io)?;
                if group.enlist() {
                    self.awake.insert(id);
                }
            }
            if self.has_blocked() {
                break;
            }
        }
        self.io.peers.flush();
        let retires = self.full || matches!(self.phase, Phase::Closing { .. });
        self.io.redo.flush(retires, &mut self.io.jobs);
        self.io.journal.commit(&mut self.io.jobs);
        self.io.jobs.sync_early(&self.io.context.dir);
        self.io.peers.start_loads(&mut self.io.jobs, &self.io.context.pace);
        Ok(())
    }

    fn step(&mut self, id: GroupId, input: Input) -> Result {
        let Some(group) = self.groups.get_mut(&id) else { return Ok(()) };
        self.touched.insert(id);
        group.step(input, &mut self.io)
    }

    fn step_all(&mut self, input: &Input) -> Result {
        self.touched.extend(self.groups.keys());
        self.groups.values_mut().try_for_each(|group| group.step(input.clone(), &mut self.io))
    }

    fn on_tick(&mut self) -> Result {
        *self.last_tick.lock().unwrap() = Instant::now();
        self.io.journal.on_tick();
        self.io.redo.on_tick();
        self.io.jobs.on_tick();
        let is_idle = self.is_idle.load(Ordering::Relaxed);
        let ticks = if is_idle { BEAT.as_millis() / TICK.as_millis() } else { 1 };
        (0..ticks).for_each(|_| self.io.space.on_tick());
        self.io.context.recent.on_tick();
        self.io.context.faults.forget_old(Instant::now());
        if self.io.space.is_short() {
            self.io.context.faults.note(None, &self.io.space.explain());
        }
        self.update_willingness()?;
        self.retry_unsettled()?;
        self.tick_stalled();
        self.ticks += 1;
        if self.ticks.is_multiple_of(self.io.context.config.limits.heartbeat_ticks) {
            self.speak_for_stalled();
        }
        self.tick_groups()
    }

    fn tick_groups(&mut self) -> Result {
        let (mut news, mut outcome) = (Vec::new(), Ok(()));
        self.awake.retain(|id| {
            let Some(group) = self.groups.get_mut(id).filter(|_| outcome.is_ok()) else {
                return false;
            };
            outcome = group.tick(&mut self.io);
            news.extend(group.take_news().then_some(*id));
            group.stays_enlisted()
        });
        self.news.lock().unwrap().extend(news);
        outcome
    }

    fn on_command(&mut self, id: GroupId, command: Command) -> Result {
        match (self.groups.get_mut(&id), command) {
            (None, command) => self.on_stalled_command(id, command),
            (Some(_), Command::CutAtHole(op)) => self.cut_at_hole(id, op)?,
            (Some(group), command) => {
                self.touched.insert(id);
                group.on_command(command, &mut self.io)?;
            }
        }
        Ok(())
    }

    fn on_delivery(&mut self, delivery: Delivery) -> Result {
        let Delivery { from, incarnation, mut messages } = delivery;
        // The incarnations that were stored before this frame was read must be known before it.
        if self.roster.has_changed().is_ok_and(|changed| changed) {
            self.roster.mark_unchanged();
            self.follow_roster()?;
        }
        if self.io.context.roster.incarnation(from) != incarnation {
            return Ok(());
        }
        while let Some(addressed) = messages.pop_front() {
            self.step(addressed.group, Input::Message { from, message: addressed.message })?;
            if !messages.is_empty() && self.has_blocked() {
                self.leftover = Some(Delivery { from, incarnation, messages });
                break;
            }
        }
        Ok(())
    }
}
