//! When a group needs ticks. Its core decides for itself, and the driver has a few timers of its own.

use std::mem::{replace, take};

use stamplog_vsr::{Input, Role};

use super::{Group, Services};
use crate::NodeError;
use crate::machine::Machine;

#[derive(Default)]
pub(super) struct Clock {
    /// The shard has it among the groups that it ticks.
    is_enlisted: bool,
    /// Its progress has changed, and the upkeep has yet to be told.
    pub(super) has_news: bool,
    /// As of the last turn.
    is_asleep: bool,
    /// It serves or follows, and has nothing to commit, sync or answer. Such a group waits 10 s for
    /// its sleep, and takes a heartbeat's ticks at once meanwhile.
    is_quiet: bool,
    owed_ticks: u64,
}

impl Group {
    pub(in crate::shard) fn tick(&mut self, io: &mut Services) -> Result<(), NodeError> {
        self.clock.owed_ticks += 1;
        if self.clock.is_quiet && self.clock.owed_ticks < io.context.config.limits.heartbeat_ticks {
            return Ok(());
        }
        for _ in 0..take(&mut self.clock.owed_ticks) {
            self.on_tick();
            self.step(Input::Tick, io)?;
        }
        self.flush(io)
    }

    /// Says whether the shard must begin to tick it.
    pub(in crate::shard) fn enlist(&mut self) -> bool {
        self.needs_ticks() && !replace(&mut self.clock.is_enlisted, true)
    }

    /// Says whether the shard must go on.
    pub(in crate::shard) fn stays_enlisted(&mut self) -> bool {
        self.clock.is_enlisted = self.needs_ticks();
        self.clock.is_enlisted
    }

    pub(in crate::shard) fn take_news(&mut self) -> bool {
        take(&mut self.clock.has_news)
    }

    fn needs_ticks(&self) -> bool {
        !self.replica.is_asleep()
            || self.clock.has_news
            || !self.requests.is_empty()
            || self.failure_ticks > 0
            || self.sync_quiet_ticks > 0
    }

    /// Ends a turn.
    pub(super) fn note_sleep(&mut self) {
        let head = self.replica.head();
        self.clock.is_quiet = (self.replica.commit(), self.replica.synced()) == (head, head)
            && self.requests.is_empty()
            && !matches!(self.replica.role(), Role::Unavailable(_));
        let (group, is_asleep) = (self.id, self.replica.is_asleep());
        match (replace(&mut self.clock.is_asleep, is_asleep), is_asleep) {
            (false, true) => {
                tracing::debug!(%group, "a replica falls asleep");
                self.log.close_files();
                self.requests.shrink();
                if let Machine::Partition(partition) = &mut self.machine {
                    partition.shrink();
                }
            }
            (true, false) => {
                tracing::debug!(role = ?self.replica.role(), %group, "a replica wakes")
            }
            _ => {}
        }
    }
}
