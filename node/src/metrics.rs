//! What a node counts while it runs. What it can look up at any time is in `broker::vitals`.
//!
//! Each node has its own, and times are tokio's, so a simulation stays deterministic.

mod traffic;

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::Histogram;
use stamplog_vsr::{Durability, Notice};

use traffic::Tally;

/// In seconds, from a write to the page cache to a wait through an election.
const BUCKETS: [f64; 16] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0,
];

#[derive(Clone, Copy)]
pub(crate) enum SyncedFile {
    Segment,
    Redo,
    Journal,
}

pub(crate) struct Latency(pub(crate) Histogram);

impl Default for Latency {
    fn default() -> Self {
        Self(Histogram::new(BUCKETS))
    }
}

#[derive(Default)]
pub(crate) struct Metrics {
    pub(crate) traffic: Tally,
    /// For `replicated` and for `persisted` topics.
    pub(crate) commits: [Latency; 2],
    /// In the order of [`SyncedFile`].
    pub(crate) syncs: [Latency; 3],
    pub(crate) view_changes: Counter,
    pub(crate) step_downs: Counter,
    pub(crate) losses: Counter,
    pub(crate) repairs: Counter,
    pub(crate) appended_bytes: Counter,
    pub(crate) write_failures: Counter,
    pub(crate) store_requests: Counter,
    pub(crate) store_failures: Counter,
    pub(crate) uploaded_bytes: Counter,
    pub(crate) downloaded_bytes: Counter,
    pub(crate) refused_logins: Counter,
}

impl Metrics {
    pub(crate) fn on_commit(&self, durability: Durability, wait: Duration) {
        self.commits[usize::from(durability == Durability::Persisted)]
            .0
            .observe(wait.as_secs_f64());
    }

    pub(crate) fn on_sync(&self, file: SyncedFile, wait: Duration) {
        self.syncs[file as usize].0.observe(wait.as_secs_f64());
    }

    pub(crate) fn on_notice(&self, notice: &Notice) {
        match notice {
            Notice::Loss(_) => self.losses.inc(),
            Notice::SteppedDown(_) => self.step_downs.inc(),
            _ => return,
        };
    }
}
