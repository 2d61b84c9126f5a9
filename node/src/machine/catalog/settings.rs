//! The settings of a topic that can be altered.

use std::ops::RangeInclusive;

use stamplog_proto::v1::{self, Error};

use super::invalid;

pub(crate) const SEGMENT_BYTES: RangeInclusive<u64> = 1 << 10..=2 << 30;

const HOUR_MS: u64 = 60 * 60 * 1000;

/// A thousand years, so that a duration can be added to any clock's time.
pub(crate) const LONGEST_MS: u64 = 1000 * 366 * 24 * HOUR_MS;

/// How the API says that there is no limit.
const UNLIMITED: i64 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TopicSettings {
    pub(crate) segment_bytes: u64,
    pub(crate) retention_ms: Option<u64>,
    /// For each partition.
    pub(crate) retention_bytes: Option<u64>,
    pub(crate) compact: bool,
    /// How long compaction keeps a tombstone.
    pub(crate) tombstone_ms: u64,
    /// The longest that a superseded record waits for a compaction to start.
    pub(crate) compaction_delay_ms: u64,
    /// Compaction leaves younger records alone.
    pub(crate) compaction_min_age_ms: u64,
    /// Limits a batch as it is sent.
    pub(crate) max_batch_bytes: Option<u64>,
    /// Records get the time of their append in place of their own.
    pub(crate) log_append_time: bool,
}

impl Default for TopicSettings {
    /// Commands in the log leave these out, so other defaults need another `COMMAND_FORMAT`.
    fn default() -> Self {
        Self {
            segment_bytes: 256 << 20,
            retention_ms: None,
            retention_bytes: None,
            compact: false,
            tombstone_ms: 24 * HOUR_MS,
            compaction_delay_ms: HOUR_MS,
            compaction_min_age_ms: 0,
            max_batch_bytes: None,
            log_append_time: false,
        }
    }
}

impl TopicSettings {
    /// The size at which a segment rolls. One that is larger than the retention size could never
    /// be deleted in time.
    pub(crate) fn roll_bytes(&self) -> u64 {
        self.segment_bytes.min(self.retention_bytes.unwrap_or(u64::MAX).max(*SEGMENT_BYTES.start()))
    }

    /// These settings, with those that `change` gives in their place.
    pub(crate) fn altered(self, change: Option<v1::TopicSettings>) -> Result<Self, Error> {
        let change = change.unwrap_or_default();
        let limit = |what, given: Option<i64>, current| match given {
            None => Ok(current),
            Some(UNLIMITED) => Ok(None),
            Some(limit @ 1..) => Ok(Some(limit as u64)),
            // To some, 0 means that nothing is kept, and to others that everything is.
            Some(other) => Err(invalid(format!(
                "the {what} is above 0, or unlimited ({UNLIMITED} in the API), not {other}"
            ))),
        };
        let new = Self {
            segment_bytes: change.segment_bytes.unwrap_or(self.segment_bytes),
            retention_ms: limit("retention time", change.retention_ms, self.retention_ms)?,
            retention_bytes: limit("retention size", change.retention_bytes, self.retention_bytes)?,
            compact: change.compact.unwrap_or(self.compact),
            tombstone_ms: change.tombstone_ms.unwrap_or(self.tombstone_ms),
            compaction_delay_ms: change.compaction_delay_ms.unwrap_or(self.compaction_delay_ms),
            compaction_min_age_ms: change
                .compaction_min_age_ms
                .unwrap_or(self.compaction_min_age_ms),
            max_batch_bytes: limit("batch size", change.max_batch_bytes, self.max_batch_bytes)?,
            log_append_time: change.log_append_time.unwrap_or(self.log_append_time),
        };
        if !SEGMENT_BYTES.contains(&new.segment_bytes) {
            let bytes = new.segment_bytes;
            return Err(invalid(format!("a segment is 1KiB to 2GiB, not {bytes} bytes")));
        }
        for (what, ms) in [
            ("retention time", new.retention_ms.unwrap_or(0)),
            ("tombstone time", new.tombstone_ms),
            ("compaction delay", new.compaction_delay_ms),
            ("minimum age for compaction", new.compaction_min_age_ms),
        ] {
            if ms > LONGEST_MS {
                return Err(invalid(format!("the {what} is at most 1000 years, not {ms} ms")));
            }
        }
        Ok(new)
    }

    pub(crate) fn to_wire(self) -> v1::TopicSettings {
        let limit = |limit: Option<u64>| Some(limit.map_or(UNLIMITED, |limit| limit as i64));
        v1::TopicSettings {
            segment_bytes: Some(self.segment_bytes),
            retention_ms: limit(self.retention_ms),
            retention_bytes: limit(self.retention_bytes),
            compact: Some(self.compact),
            tombstone_ms: Some(self.tombstone_ms),
            compaction_delay_ms: Some(self.compaction_delay_ms),
            compaction_min_age_ms: Some(self.compaction_min_age_ms),
            max_batch_bytes: limit(self.max_batch_bytes),
            log_append_time: Some(self.log_append_time),
        }
    }
}
