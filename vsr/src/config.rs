//! When a group's replicas acknowledge, and the limits that they run under.

/// When a replica acknowledges an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// Once it is in the page cache.
    Replicated,
    /// Once it is synced.
    Persisted,
}

/// Timeouts and bounds. The defaults suit a tick of 50 ms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// How soon a primary tells a backup of a commit, and anyone repeats an unanswered message.
    pub heartbeat_ticks: u64,
    /// The silence within a group after which a backup wants a new view and a primary steps down.
    /// A failed node is noticed sooner, through [`Input::Reachable`](crate::Input::Reachable).
    pub silence_ticks: u64,
    /// How long a view change may take. It doubles, up to eight times, while they fail.
    pub view_change_ticks: u64,
    /// How long a handover may keep a primary from taking requests.
    pub handover_ticks: u64,
    /// How long the preferred replica must keep up before it is made primary again. With
    /// `u64::MAX` it never is.
    pub return_ticks: u64,
    /// The longest that a `replicated` entry waits for its sync to start.
    pub sync_ticks: u64,
    /// How often the mark is saved while it moves.
    pub mark_ticks: u64,
    /// A sync starts early once this much is unsynced, since a view change must wait for it.
    pub sync_bytes: u64,
    /// How long a log stays unchanged before its ceiling is lowered to its head.
    pub idle_ticks: u64,
    /// How far the ceiling is raised above the head.
    pub ceiling_step: u64,
    /// The most that a primary leaves uncommitted, or on its way to one backup, plus one entry.
    pub window_bytes: u64,
    /// The size of one read for a backup that is catching up.
    pub transfer_bytes: u64,
}

impl Limits {
    /// How often a primary writes to a backup that has confirmed all there is, or that it cannot
    /// reach. Thousands of groups that wait for their sleep would otherwise do little but that.
    pub(crate) fn calm_ticks(&self) -> u64 {
        self.heartbeat_ticks * (self.silence_ticks / 3 / self.heartbeat_ticks).max(1)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            heartbeat_ticks: 4,
            silence_ticks: 60,
            view_change_ticks: 20,
            handover_ticks: 10,
            return_ticks: 60,
            sync_ticks: 19,
            mark_ticks: 19,
            sync_bytes: 32 << 20,
            idle_ticks: 200,
            ceiling_step: 1 << 24,
            window_bytes: 8 << 20,
            transfer_bytes: 1 << 20,
        }
    }
}
