//! When a partition writes a checkpoint, which bounds what a restart must read.

use stamplog_storage::{CheckpointJob, Log};
use stamplog_vsr::{Entry, Position, Replica, ViewTable};

use crate::machine::Machine;

/// A slow partition gets a checkpoint after this long or when it falls asleep, at a 64th of the
/// usual size. Otherwise a node with thousands of them would read nearly a full interval of each.
const PATIENCE_TICKS: u64 = 600;

/// What an entry costs a restart. A small one costs more than its bytes.
pub(super) fn weight(entry: &Entry) -> u64 {
    entry.extent().bytes.max(1 << 10)
}

pub(super) struct Checkpoints {
    interval: u64,
    tail_weight: u64,
    ticks_waited: u64,
    last: Position,
    stage: Stage,
}

enum Stage {
    Idle,
    /// Taken at the commit number, and waiting for the log to be synced that far.
    Taken {
        views: ViewTable,
        state: Vec<u8>,
    },
    Writing,
}

impl Checkpoints {
    pub(super) fn new(interval: u64, tail_weight: u64) -> Self {
        Self {
            interval,
            tail_weight,
            ticks_waited: 0,
            last: Position::default(),
            stage: Stage::Idle,
        }
    }

    pub(super) fn on_append(&mut self, entry: &Entry) {
        self.tail_weight += weight(entry);
    }

    pub(super) fn on_tick(&mut self) {
        self.ticks_waited += u64::from(self.tail_weight >= self.interval / 64);
    }

    pub(super) fn is_writing(&self) -> bool {
        matches!(self.stage, Stage::Writing)
    }

    /// A failed checkpoint is not tried again: the one before still holds, and another will come.
    pub(super) fn on_written(&mut self) {
        self.stage = Stage::Idle;
    }

    pub(super) fn next_job(
        &mut self,
        replica: &Replica,
        machine: &Machine,
        log: &mut Log,
    ) -> Option<CheckpointJob> {
        let due = self.tail_weight >= self.interval
            || self.ticks_waited >= PATIENCE_TICKS
            || (replica.is_asleep() && self.tail_weight >= self.interval / 64);
        if due && matches!(self.stage, Stage::Idle) && replica.commit() > self.last {
            self.last = replica.commit();
            (self.tail_weight, self.ticks_waited) = (0, 0);
            let mut views = replica.views().clone();
            views.cut(self.last.op);
            self.stage = Stage::Taken { views, state: machine.snapshot(self.last) };
        }
        match std::mem::replace(&mut self.stage, Stage::Writing) {
            Stage::Taken { views, state } if replica.synced() >= self.last => {
                Some(log.checkpoint_job(self.last, views, state))
            }
            stage => {
                self.stage = stage;
                None
            }
        }
    }
}
