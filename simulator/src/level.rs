//! What the command line needs of a way to simulate.

use stamplog_client::Durability;

use crate::Report;

/// What the user fixes for every seed. The seed decides the rest.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Overrides the durability that the seed would choose.
    pub durability: Option<Durability>,
    /// Put every event in the report's timeline, and not only those that explain a failure.
    /// This must not change the trace hash.
    pub trace: bool,
}

/// One depth at which Stamplog is simulated.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    /// Its name for `--level`.
    pub name: &'static str,
    /// Runs a seed on this thread. A panic is reported as a violation.
    pub run: fn(u64, &Options) -> Report,
    /// Every key that [`Report::paths`] can have. The summary names those that no seed reached.
    pub paths: fn() -> Vec<&'static str>,
    /// Whether a seed replays exactly only in a process of its own: see [`crate::run_child`].
    pub needs_process: bool,
}
