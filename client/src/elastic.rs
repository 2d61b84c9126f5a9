//! Elastic topics: their policy, and what the cluster says of them.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use stamplog_proto::v1::{self, key_range};

#[cfg(doc)]
use crate::Client;
use crate::Error;

/// What an elastic topic's partitions follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScaleBy {
    /// The bytes that are written a second, as they are sent.
    Bytes,
    /// The records that are written a second.
    Records,
    /// Nothing: only [`Client::split_partition`], [`Client::merge_partitions`] and the bounds.
    Manual,
}

impl ScaleBy {
    pub(crate) fn to_wire(self) -> v1::ScaleBy {
        match self {
            Self::Bytes => v1::ScaleBy::Bytes,
            Self::Records => v1::ScaleBy::Records,
            Self::Manual => v1::ScaleBy::Manual,
        }
    }
}

impl fmt::Display for ScaleBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Bytes => "bytes",
            Self::Records => "records",
            Self::Manual => "manual",
        })
    }
}

impl FromStr for ScaleBy {
    type Err = Error;

    /// Reads a name in any letter case.
    fn from_str(text: &str) -> Result<Self, Error> {
        [Self::Bytes, Self::Records, Self::Manual]
            .into_iter()
            .find(|by| by.to_string().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| Error::invalid("a topic scales by `bytes`, `records` or `manual`"))
    }
}

/// An elastic topic's policy. [`TopicSettings`](crate::TopicSettings) explains each field.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Scaling {
    pub by: ScaleBy,
    pub target: u64,
    pub factor: u32,
    pub min_partitions: u32,
    pub max_partitions: u32,
    pub window: Duration,
}

impl Scaling {
    pub(crate) fn of(settings: &v1::TopicSettings) -> Option<Self> {
        let by = match settings.scale_by() {
            v1::ScaleBy::Fixed => return None,
            v1::ScaleBy::Bytes => ScaleBy::Bytes,
            v1::ScaleBy::Records => ScaleBy::Records,
            v1::ScaleBy::Manual => ScaleBy::Manual,
        };
        Some(Self {
            by,
            target: settings.scale_target(),
            factor: settings.scale_factor(),
            min_partitions: settings.min_partitions(),
            max_partitions: settings.max_partitions(),
            window: Duration::from_millis(settings.scale_window_ms()),
        })
    }
}

/// Where in its life an elastic topic's partition is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// It takes no records until its predecessors are sealed.
    Pending,
    /// It takes the records of its range.
    Open,
    /// Its successors take them.
    Sealed,
    /// It was sealed, and retention has emptied it.
    Removed,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pending => "pending",
            Self::Open => "open",
            Self::Sealed => "sealed",
            Self::Removed => "removed",
        })
    }
}

/// The keys of an elastic topic's partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyRange {
    /// Their hashes, of which there are 2³¹.
    pub hashes: Range<u32>,
    /// Whether it takes them now.
    pub phase: Phase,
    /// Where its records end, once it is sealed.
    pub sealed_at: Option<u64>,
}

impl KeyRange {
    pub(crate) fn from_answer(range: v1::KeyRange) -> Self {
        let phase = match range.phase() {
            key_range::Phase::Pending => Phase::Pending,
            key_range::Phase::Open => Phase::Open,
            key_range::Phase::Sealed => Phase::Sealed,
            key_range::Phase::Removed => Phase::Removed,
        };
        Self { hashes: range.low..range.high, phase, sealed_at: range.sealed_at() }
    }
}

/// The moving averages of a partition's writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Rates {
    pub bytes_per_s: u64,
    pub records_per_s: u64,
}

/// A split or a merge.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScaleEvent {
    /// When it began, in milliseconds since 1970.
    pub time_ms: i64,
    /// The partitions that it sealed, in the order of their ranges.
    pub parents: Vec<u32>,
    /// Those that it made, likewise.
    pub children: Vec<u32>,
    /// For people.
    pub cause: String,
}

impl ScaleEvent {
    #[doc(hidden)]
    pub fn from_answer(
        v1::ScaleEvent { time_ms, parents, children, cause }: v1::ScaleEvent,
    ) -> Self {
        Self { time_ms, parents, children, cause }
    }
}
