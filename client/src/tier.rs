//! Tiered topics: their settings, and what the cluster says of them.

use std::time::Duration;

use stamplog_proto::v1;

/// A tiered topic's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tiering {
    /// How much each replica keeps on its disk, once the rest is uploaded.
    pub local_retention_bytes: u64,
    /// The longest that a record waits for its upload to start.
    pub upload_delay: Duration,
}

impl Tiering {
    pub(crate) fn of(settings: &v1::TopicSettings) -> Option<Self> {
        settings.tiered().then(|| Self {
            local_retention_bytes: settings.local_retention_bytes(),
            upload_delay: Duration::from_millis(settings.upload_delay_ms()),
        })
    }
}

/// Where a tiered topic's partition has its records.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TierState {
    /// The primary's disk has those from this offset on.
    pub local_offset: u64,
    /// The object store has those below this.
    pub uploaded_offset: u64,
    /// What they take there.
    pub uploaded_bytes: u64,
    /// It serves nothing until its objects have been copied.
    pub restoring: bool,
    /// Why its last work with the store failed, if it did.
    pub problem: Option<String>,
}

impl TierState {
    pub(crate) fn from_answer(state: v1::TierState) -> Self {
        let v1::TierState { local_offset, uploaded_offset, uploaded_bytes, restoring, problem } =
            state;
        let problem = Some(problem).filter(|problem| !problem.is_empty());
        Self { local_offset, uploaded_offset, uploaded_bytes, restoring, problem }
    }
}
