//! The work that a shard hands off because it waits for the disk.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use stamplog_storage::{
    CommitOutcome, DataDir, GroupId, ReadError, RedoOutcome, SyncJob, WriteError,
};
use stamplog_vsr::{Entry, NodeId, WriteId};
use tokio::time::Instant;

use super::judge::{Judged, Opened};
use crate::host::offload;
use crate::metrics::{Metrics, SyncedFile};
use crate::{Host, NodeError};

/// The sync that a redo record stands for.
pub(super) type Tag = (GroupId, WriteId);

/// How many of the groups' jobs run at once. Each group has only a few, so the rest can wait.
const RUNNING_LIMIT: usize = 32;

/// How many files are synced at once so that they can be closed.
const EARLY_SYNC_LIMIT: usize = 8;

pub(super) enum Done {
    Journal(CommitOutcome),
    Sync {
        group: GroupId,
        id: WriteId,
        job: SyncJob,
        result: Result<(), WriteError>,
    },
    EarlySync(Result<(), WriteError>),
    Redo(RedoOutcome<Tag>),
    /// Some of the redo log's segments are synced.
    Settled(Result<(), WriteError>),
    /// So is the segment that a group's redo records of this epoch belong in.
    Needless {
        group: GroupId,
        epoch: u64,
        result: Result<(), WriteError>,
    },
    Load {
        group: GroupId,
        id: WriteId,
        to: NodeId,
        is_paced: bool,
        result: Result<Vec<Entry>, ReadError>,
    },
    Checkpoint {
        group: GroupId,
        result: Result<(), WriteError>,
    },
    /// The two steps by which a stalled replica starts.
    Judged {
        group: GroupId,
        result: Box<Result<Judged, NodeError>>,
    },
    Opened {
        group: GroupId,
        result: Box<Result<Opened, NodeError>>,
    },
    Removal {
        group: GroupId,
        result: Result<(), WriteError>,
    },
}

type Job = Box<dyn FnOnce() -> Done + Send>;

pub(super) struct Jobs {
    host: Arc<dyn Host>,
    metrics: Arc<Metrics>,
    running: FuturesUnordered<BoxFuture<'static, Done>>,
    waiting: VecDeque<Job>,
    /// Jobs that failed for want of something, such as a file descriptor.
    after_tick: Vec<Job>,
    early_syncs: usize,
}

impl Jobs {
    pub(super) fn new(host: Arc<dyn Host>, metrics: Arc<Metrics>) -> Self {
        Self {
            host,
            metrics,
            running: FuturesUnordered::new(),
            waiting: VecDeque::new(),
            after_tick: Vec::new(),
            early_syncs: 0,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    /// Runs a job now, however many others are waiting.
    pub(super) fn start(&mut self, job: impl FnOnce() -> Done + Send + 'static) {
        let (metrics, began) = (self.metrics.clone(), Instant::now());
        let observe = move |done: &Done| match done {
            Done::Sync { .. } => metrics.on_sync(SyncedFile::Segment, began.elapsed()),
            Done::Redo(_) => metrics.on_sync(SyncedFile::Redo, began.elapsed()),
            Done::Journal(_) => metrics.on_sync(SyncedFile::Journal, began.elapsed()),
            _ => {}
        };
        self.running.push(offload(&*self.host, job).inspect(observe).boxed());
    }

    pub(super) fn queue(&mut self, job: impl FnOnce() -> Done + Send + 'static) {
        self.waiting.push_back(Box::new(job));
        self.start_waiting();
    }

    pub(super) fn retry(&mut self, job: impl FnOnce() -> Done + Send + 'static) {
        self.after_tick.push(Box::new(job));
    }

    /// Syncs files before their turn while too many of the open ones are unsynced.
    pub(super) fn sync_early(&mut self, dir: &DataDir) {
        while self.early_syncs < EARLY_SYNC_LIMIT
            && let Some(job) = dir.early_sync()
        {
            self.early_syncs += 1;
            self.start(move || Done::EarlySync(job.run()));
        }
    }

    pub(super) fn on_tick(&mut self) {
        self.waiting.extend(self.after_tick.drain(..));
        self.start_waiting();
    }

    /// The next job to finish, or `None` if none is running. Safe to cancel.
    pub(super) async fn next(&mut self) -> Option<Done> {
        let done = self.running.next().await?;
        self.early_syncs -= usize::from(matches!(done, Done::EarlySync(_)));
        self.start_waiting();
        Some(done)
    }

    fn start_waiting(&mut self) {
        while self.running.len() < RUNNING_LIMIT
            && let Some(job) = self.waiting.pop_front()
        {
            self.start(job);
        }
    }
}

pub(super) fn sync(group: GroupId, id: WriteId, job: SyncJob) -> impl FnOnce() -> Done {
    move || Done::Sync { group, id, result: job.run(), job }
}
