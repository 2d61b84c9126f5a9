//! Shards: each is one thread that owns some groups, their logs and one journal.
//!
//! The rest of the node reaches a group through [`Shards`]: it sends commands and peers' messages
//! to the owning shard's bounded inboxes, and watches the group's [`Progress`] without asking.

mod checkpoint;
mod group;
mod jobs;
mod journal;
mod judge;
mod peers;
mod progress;
mod recover;
mod redo;
mod requests;
mod space;
mod stalled;
mod worker;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Range, RangeInclusive};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, RwLock};

use futures_util::future::join_all;
pub(crate) use group::{Adoption, Capture, Chore, Question, Rebase, Survey};
pub(crate) use progress::Progress;
pub(crate) use requests::{Committed, Reply, Write};
use stamplog_storage::{GroupId, MendJob, ReadJob, Seek};
use stamplog_vsr::{
    Configuration, Incarnation, NodeId, Offer, Offset, OpNumber, Suspicion, View, ViewTable, Waiver,
};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::NodeError;
use crate::config::BEAT;
use crate::context::Context;
use crate::host::offload;
use crate::machine::History;
use crate::peer::wire::Addressed;
use crate::peer::{Link, SILENCE};
use worker::Worker;

/// A full inbox makes its senders wait: a client's call, or a peer's stream.
const COMMAND_QUEUE: usize = 1024;
const FRAME_QUEUE: usize = 16;

/// What a group can be asked. If the shard does not have the group, the reply is dropped.
pub(crate) enum Command {
    Write(Write),
    /// Answered once a quorum has confirmed, after now, that this replica is the primary.
    Confirm(Reply<()>),
    /// Prepares a read of committed entries, for the caller to run.
    Read {
        from: Seek,
        max_bytes: usize,
        reply: oneshot::Sender<ReadJob>,
    },
    Views(oneshot::Sender<ViewTable>),
    History(oneshot::Sender<History>),
    /// `through` is the op that a primary's backups should have.
    Inspect {
        through: OpNumber,
        reply: oneshot::Sender<Inspection>,
    },
    /// Prepares a read for a peer that has a hole. The offer comes without its entries.
    Lend {
        op: OpNumber,
        waiver_view: View,
        max_bytes: usize,
        reply: oneshot::Sender<(ReadJob, Offer)>,
    },
    /// Prepares the repair of the hole that keeps this entry from being read.
    Mend {
        op: OpNumber,
        reply: oneshot::Sender<Mending>,
    },
    /// Writes the active segment again, if its file has been deleted or its header is damaged.
    Rescue,
    /// The hole that was reported at this entry is gone.
    Mended(OpNumber),
    /// Gives up the hole at this entry, and with it the rest of the log. The replica restarts as
    /// a damaged one.
    CutAtHole(OpNumber),
    /// An operator's decision. A stalled replica first gives up its hole.
    Overrule(Waiver, Configuration),
    Upkeep(Chore),
    Transactions(Question),
}

pub(crate) struct Mending {
    pub(crate) job: MendJob,
    pub(crate) configuration: Configuration,
    pub(crate) waiver: Waiver,
    /// False if the hole keeps the replica from starting.
    pub(crate) is_running: bool,
}

pub(crate) struct Inspection {
    pub(crate) gaps: Vec<Range<Offset>>,
    /// The replicas that it cannot vouch for.
    pub(crate) behind: Vec<NodeId>,
    pub(crate) problems: Vec<String>,
    /// The one that keeps it from reading or writing its log.
    pub(crate) trouble: Option<String>,
    /// Where the records end, committed or not.
    pub(crate) stored: Offset,
    pub(crate) suspicion: Option<Suspicion>,
    pub(crate) waiver: Waiver,
    pub(crate) configuration: Configuration,
}

/// What one frame from a peer holds for one shard.
struct Delivery {
    from: NodeId,
    /// The sender's, which may be superseded while the frame waits in the inbox.
    incarnation: Incarnation,
    messages: VecDeque<Addressed>,
}

type Registry = RwLock<BTreeMap<GroupId, watch::Receiver<Progress>>>;

#[derive(Clone)]
struct Handle {
    commands: mpsc::Sender<(GroupId, Command)>,
    deliveries: mpsc::Sender<Delivery>,
    last_tick: Arc<Mutex<Instant>>,
    is_idle: Arc<AtomicBool>,
    links: peers::Links,
}

impl Handle {
    fn beats(&self) -> bool {
        self.last_tick.lock().unwrap().elapsed() < SILENCE
    }
}

#[derive(Clone)]
pub(crate) struct Shards {
    handles: Vec<Handle>,
    registry: Arc<Registry>,
    /// The groups that have come, gone or changed their progress.
    news: Arc<Mutex<BTreeSet<GroupId>>>,
    stopping: CancellationToken,
}

/// Which of a node's `shards` owns `group`. A node's primaries are every third or fifth partition,
/// and the last term spreads those too.
pub(crate) fn shard_of(group: GroupId, shards: usize) -> usize {
    let (partition, shards) = (u64::from(group.partition), shards as u64);
    (group.topic.wrapping_add(partition + partition / shards) % shards) as usize
}

fn partitions_of(topic: u64) -> RangeInclusive<GroupId> {
    GroupId { topic, partition: 0 }..=GroupId { topic, partition: u32::MAX }
}

impl Shards {
    /// Recovers all groups from the disk, and starts the shards.
    pub(crate) async fn start(context: &Arc<Context>) -> Result<Self, NodeError> {
        let (dir, count) = (context.dir.clone(), context.config.shards);
        let recovered = offload(&*context.host, move || recover::recover(&dir, count)).await?;
        let mut shards = Self {
            handles: Vec::new(),
            registry: Arc::default(),
            news: Arc::default(),
            stopping: CancellationToken::new(),
        };
        for (index, recovered) in recovered.into_iter().enumerate() {
            let (worker, handle) = Worker::new(context, index, recovered, &shards)?;
            let run = context.ended.clone().run_until_cancelled_owned(worker.run());
            let started = context.host.spawn_shard(index, count, Box::pin(async { _ = run.await }));
            started.map_err(NodeError::Shard)?;
            shards.handles.push(handle);
        }
        Ok(shards)
    }

    /// Hands primaries over, makes every log durable, and waits for the shards to end.
    pub(crate) async fn stop(&self) {
        self.stopping.cancel();
        join_all(self.handles.iter().map(|handle| handle.commands.closed())).await;
    }

    /// Whether each shard is making progress.
    pub(crate) fn pulses(&self) -> Vec<bool> {
        self.handles.iter().map(Handle::beats).collect()
    }

    /// When a shard will count as hung unless it goes on, if that is within a beat.
    pub(crate) fn next_to_hang(&self) -> Option<Instant> {
        let now = Instant::now();
        let deadlines = self.handles.iter().map(|it| *it.last_tick.lock().unwrap() + SILENCE);
        deadlines.filter(|deadline| (now..now + BEAT).contains(deadline)).min()
    }

    /// Whether all groups are asleep.
    pub(crate) fn are_idle(&self) -> bool {
        self.handles.iter().all(|handle| handle.is_idle.load(Ordering::Relaxed))
    }

    /// Whether every shard can send to `node`.
    pub(crate) fn is_linked(&self, node: NodeId) -> bool {
        self.handles
            .iter()
            .all(|handle| handle.links.lock().unwrap().get(&node).is_some_and(Link::is_connected))
    }

    /// The groups that have come, gone or changed their progress since the last call, as of the
    /// shards' last ticks. Only the upkeep asks.
    pub(crate) fn take_news(&self) -> BTreeSet<GroupId> {
        std::mem::take(&mut self.news.lock().unwrap())
    }

    /// If the shard of `group` hangs, its progress stands still while the others elect a primary.
    pub(crate) fn is_hung(&self, group: GroupId) -> bool {
        !self.handles[shard_of(group, self.handles.len())].beats()
    }

    /// The progress of `group` as it is now, unless this node has no replica of it that runs.
    pub(crate) fn live_progress(&self, group: GroupId) -> Option<Progress> {
        self.progress(group).filter(|_| !self.is_hung(group)).map(|watch| *watch.borrow())
    }

    /// `None` if this node has no replica of `group`.
    pub(crate) fn progress(&self, group: GroupId) -> Option<watch::Receiver<Progress>> {
        self.registry.read().unwrap().get(&group).cloned()
    }

    pub(crate) fn groups(&self) -> Vec<GroupId> {
        self.registry.read().unwrap().keys().copied().collect()
    }

    pub(crate) fn groups_of(&self, topic: u64) -> Vec<GroupId> {
        self.registry.read().unwrap().range(partitions_of(topic)).map(|(id, _)| *id).collect()
    }

    /// Waits for room in the inbox.
    pub(crate) async fn command(&self, group: GroupId, command: Command) {
        let handle = &self.handles[shard_of(group, self.handles.len())];
        let _ = handle.commands.send((group, command)).await;
    }

    /// Sends a command and waits for its reply. `None` if the group is gone.
    pub(crate) async fn ask<T>(
        &self,
        group: GroupId,
        command: impl FnOnce(oneshot::Sender<T>) -> Command,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.command(group, command(reply)).await;
        answer.await.ok()
    }

    /// Hands a frame's messages to their shards.
    pub(crate) async fn deliver(
        &self,
        from: NodeId,
        incarnation: Incarnation,
        messages: Vec<Addressed>,
    ) {
        let mut shares = vec![Vec::new(); self.handles.len()];
        for message in messages {
            shares[shard_of(message.group, self.handles.len())].push(message);
        }
        for (handle, share) in
            self.handles.iter().zip(shares).filter(|(_, share)| !share.is_empty())
        {
            let delivery = Delivery { from, incarnation, messages: share.into() };
            let mut sent = std::pin::pin!(handle.deliveries.send(delivery));
            // A shard that hangs loses its messages, so that it cannot hold up the others.
            loop {
                let deadline = *handle.last_tick.lock().unwrap() + SILENCE;
                let waited = tokio::time::timeout_at(deadline, &mut sent).await;
                if waited.is_ok() || !handle.beats() {
                    break;
                }
            }
        }
    }
}
