//! What it would cost to go on without a lost quorum.

use std::ops::Range;

use stamplog_proto::v1;

/// What [`Client::recover`](crate::Client::recover) would do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecoveryPlan {
    /// The nodes that would be given up. They could then return only with empty data directories.
    pub lost_nodes: Vec<u32>,
    /// The logs that cannot get a primary by themselves.
    pub logs: Vec<StuckLog>,
    /// How many other logs have no primary yet, but are expected to elect one.
    pub electing: u32,
    fingerprint: u32,
}

/// A partition, or the cluster's metadata, that cannot get a primary.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StuckLog {
    /// `STREAM/TOPIC`. Empty for the cluster's own metadata.
    pub topic: String,
    /// The partition.
    pub partition: u32,
    /// The nodes whose replicas would go on. With none, a recovery cannot help.
    pub survivors: Vec<u32>,
    /// The records that the survivors hold, but do not know to be committed. All before them would
    /// stay, and any after them would be lost.
    pub uncommitted: Range<u64>,
    /// A survivor's log would be cut at damage that nobody can repair.
    pub damaged: bool,
}

/// What a recovery does with [uncommitted](StuckLog::uncommitted) records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Uncommitted {
    /// Loses no record that a survivor has. But if the lost replicas went on without the
    /// survivors, readers may have seen other records at these offsets.
    Keep,
    /// No offset ever names two records. But these may have been acknowledged.
    Drop,
}

impl RecoveryPlan {
    /// Whether a recovery would do anything.
    pub fn can_help(&self) -> bool {
        self.logs.iter().any(|log| !log.survivors.is_empty())
    }

    /// Whether a recovery must be told what to do with [`Uncommitted`] records.
    pub fn has_uncommitted(&self) -> bool {
        self.logs.iter().any(|log| !log.uncommitted.is_empty())
    }

    pub(crate) fn from_answer(answer: v1::RecoveryPlan) -> Self {
        let logs = answer.logs.into_iter().map(|log| StuckLog {
            topic: log.topic,
            partition: log.partition,
            survivors: log.survivors,
            uncommitted: log.kept_offset..log.stored_offset,
            damaged: log.damaged,
        });
        let v1::RecoveryPlan { lost_nodes, electing, fingerprint, .. } = answer;
        Self { lost_nodes, logs: logs.collect(), electing, fingerprint }
    }

    pub(crate) fn to_request(&self, uncommitted: Option<Uncommitted>) -> v1::RecoverRequest {
        let uncommitted = match uncommitted {
            None => v1::Uncommitted::Unspecified,
            Some(Uncommitted::Keep) => v1::Uncommitted::Keep,
            Some(Uncommitted::Drop) => v1::Uncommitted::Drop,
        };
        v1::RecoverRequest { fingerprint: self.fingerprint, uncommitted: uncommitted.into() }
    }
}
