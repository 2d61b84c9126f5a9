//! When a coordinator's primary gives up on what it waits for. None of this is replicated.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

/// By the ids of what they are for.
#[derive(Default)]
pub(super) struct Deadlines(BTreeMap<u64, Instant>);

impl Deadlines {
    /// Begins a pass, which drops the deadlines that it is not asked about. Its function says
    /// whether one is due, and sets a new one after the time that it is given.
    pub(super) fn sweep(&mut self) -> impl FnMut(u64, Duration) -> bool {
        let (before, now) = (std::mem::take(&mut self.0), Instant::now());
        move |id, time_left| {
            let deadline = before.get(&id).copied().unwrap_or(now + time_left);
            self.0.insert(id, deadline);
            deadline <= now
        }
    }
}
