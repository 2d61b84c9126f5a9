//! The settings of a topic that can be altered.

use std::ops::RangeInclusive;

use stamplog_proto::v1::{self, Error, ScaleBy};

use super::{Scaling, invalid};

pub(crate) const SEGMENT_BYTES: RangeInclusive<u64> = 1 << 10..=2 << 30;

/// A tiered topic's local retention holds at least this many segments.
const LOCAL_SEGMENTS: u64 = 4;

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
    pub(crate) scaling: Scaling,
    pub(crate) tiered: bool,
    /// For each replica.
    pub(crate) local_retention_bytes: u64,
    /// The longest that a record waits for its upload to start.
    pub(crate) upload_delay_ms: u64,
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
            scaling: Scaling::default(),
            tiered: false,
            local_retention_bytes: 1 << 30,
            upload_delay_ms: HOUR_MS / 6,
        }
    }
}

impl TopicSettings {
    /// The size at which a segment rolls. One that is larger than the retention size could never
    /// be deleted in time.
    pub(crate) fn roll_bytes(&self) -> u64 {
        let local = self.tiered.then_some(self.local_retention_bytes / LOCAL_SEGMENTS);
        let limits = [self.retention_bytes, local].into_iter().flatten();
        limits.fold(self.segment_bytes, u64::min).max(*SEGMENT_BYTES.start())
    }

    pub(crate) fn is_elastic(&self) -> bool {
        self.scaling.by != ScaleBy::Fixed
    }

    /// Refuses settings that do not go together. A change by itself cannot show that.
    pub(super) fn check_whole(&self) -> Result<(), Error> {
        let why = match self.compact {
            true if self.tiered => "a topic cannot be both tiered and compacted",
            true if self.is_elastic() => {
                "a topic cannot be both elastic and compacted, since a key's records would lie in \
                 several partitions"
            }
            _ => return self.scaling.check_whole(),
        };
        Err(invalid(why))
    }

    /// Refuses what an existing topic with these settings cannot become.
    pub(super) fn check_successor(&self, next: &Self) -> Result<(), Error> {
        if self.is_elastic() != next.is_elastic() {
            return Err(invalid(
                "a topic is fixed or elastic from its creation on; copy it to a new topic",
            ));
        }
        if self.tiered && !next.tiered {
            return Err(invalid(
                "tiering cannot be turned off, since only the store has old records",
            ));
        }
        next.check_whole()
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
            scaling: self.scaling.altered(&change)?,
            tiered: change.tiered.unwrap_or(self.tiered),
            local_retention_bytes: change
                .local_retention_bytes
                .unwrap_or(self.local_retention_bytes),
            upload_delay_ms: change.upload_delay_ms.unwrap_or(self.upload_delay_ms),
        };
        if new.local_retention_bytes < LOCAL_SEGMENTS * SEGMENT_BYTES.start() {
            let bytes = new.local_retention_bytes;
            return Err(invalid(format!("the local retention is 4KiB or more, not {bytes} bytes")));
        }
        if !SEGMENT_BYTES.contains(&new.segment_bytes) {
            let bytes = new.segment_bytes;
            return Err(invalid(format!("a segment is 1KiB to 2GiB, not {bytes} bytes")));
        }
        for (what, ms) in [
            ("retention time", new.retention_ms.unwrap_or(0)),
            ("tombstone time", new.tombstone_ms),
            ("compaction delay", new.compaction_delay_ms),
            ("minimum age for compaction", new.compaction_min_age_ms),
            ("scale window", new.scaling.window_ms),
            ("upload delay", new.upload_delay_ms),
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
            scale_by: Some(self.scaling.by.into()),
            scale_target: Some(self.scaling.target),
            scale_factor: Some(self.scaling.factor),
            min_partitions: Some(self.scaling.min_partitions),
            max_partitions: Some(self.scaling.max_partitions),
            scale_window_ms: Some(self.scaling.window_ms),
            tiered: Some(self.tiered),
            local_retention_bytes: Some(self.local_retention_bytes),
            upload_delay_ms: Some(self.upload_delay_ms),
        }
    }
}
