//! A shard's planned stop: it hands its primaries over, and then makes every log durable.

use std::time::Duration;

use stamplog_vsr::{Input, Replica};
use tokio::time::Instant;

use super::{Result, Worker};

/// How long a stopping node waits for others to take over its primaries, and then for its disk.
const HANDOVER_LIMIT: Duration = Duration::from_secs(2);
const CLOSE_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub(super) enum Phase {
    Running,
    HandingOver { until: Instant },
    Closing { until: Instant },
}

impl Worker {
    pub(super) fn begin_stop(&mut self) -> Result {
        self.phase = Phase::HandingOver { until: Instant::now() + HANDOVER_LIMIT };
        self.update_willingness()
    }

    /// Moves a stop on. Says whether it is complete.
    pub(super) fn advance_stop(&mut self) -> Result<bool> {
        match self.phase {
            Phase::Running => Ok(false),
            Phase::HandingOver { until } => {
                if self.are_all(|replica| !replica.is_handing_over()) || Instant::now() >= until {
                    self.phase = Phase::Closing { until: Instant::now() + CLOSE_LIMIT };
                    self.step_all(&Input::Close)?;
                    self.flush()?;
                }
                Ok(false)
            }
            Phase::Closing { until } if Instant::now() >= until => {
                tracing::warn!("stopping before the disk has caught up");
                Ok(true)
            }
            Phase::Closing { .. } => Ok(self.io.jobs.is_idle() && self.are_all(Replica::is_closed)),
        }
    }

    /// This is asked after every turn, so it looks at all groups only once those that it last
    /// waited for are done.
    fn are_all(&mut self, is_done: fn(&Replica) -> bool) -> bool {
        let groups = &self.groups;
        while self.awaited.pop_if(|id| groups.get(id).is_none_or(|g| is_done(&g.replica))).is_some()
        {
        }
        if self.awaited.is_empty() {
            let undone = groups.iter().filter(|(_, group)| !is_done(&group.replica));
            self.awaited.extend(undone.map(|(id, _)| *id));
        }
        self.awaited.is_empty()
    }
}
