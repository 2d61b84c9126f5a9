//! What the workload's topic removes: by age, by size, by truncation and by compaction.

use std::time::Duration;

use rand::RngExt;
use stamplog_client::TopicSettings;

use super::plan::{Random, pick};
use crate::history::{Key, RecordId, Retention};

/// By default nothing is removed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Policy {
    pub(crate) retention: Retention,
    pub(crate) compaction: Option<Compaction>,
    /// An operator truncates it now and then.
    pub(crate) is_truncated: bool,
    /// An operator changes its limits, and turns its compaction off and on.
    pub(crate) is_altered: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Compaction {
    pub(crate) keys: u32,
    pub(crate) delay: Duration,
    pub(crate) tombstone_time: Duration,
}

impl Policy {
    /// A third keep everything, so that each record is there to be read in the end.
    pub(crate) fn draw(random: &mut Random) -> Self {
        if random.random_ratio(1, 3) {
            return Self::default();
        }
        let compaction = random.random::<bool>().then(|| Compaction {
            keys: pick(random, &[3, 20, 200]),
            delay: Duration::from_millis(pick(random, &[300, 2000])),
            tombstone_time: Duration::from_millis(pick(random, &[0, 700, 2500])),
        });
        let is_limited = compaction.is_none() || random.random_ratio(1, 3);
        let retention = if is_limited { draw_retention(random) } else { Retention::default() };
        let keeps_all = compaction.is_none() && retention == Retention::default();
        Self {
            retention,
            compaction,
            is_truncated: keeps_all || random.random_ratio(1, 4),
            is_altered: random.random_ratio(1, 4),
        }
    }

    pub(crate) fn apply(&self, settings: TopicSettings) -> TopicSettings {
        let Retention { time, bytes } = self.retention;
        let settings = settings.retention_time(time).retention_bytes(bytes);
        match self.compaction {
            None => settings,
            Some(Compaction { delay, tombstone_time, .. }) => {
                settings.compact(true).compaction_delay(delay).tombstone_time(tombstone_time)
            }
        }
    }

    /// Whether a partition may come to start above 0.
    pub(crate) fn moves_start(&self) -> bool {
        self.retention != Retention::default() || self.is_truncated || self.is_altered
    }

    /// One record in five is a tombstone.
    pub(crate) fn key_of(&self, id: RecordId) -> Option<Key> {
        let mixed = ((id.0 as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32;
        let number = mixed / 5 % self.compaction?.keys;
        Some(Key { number, is_tombstone: mixed % 5 == 4 })
    }

    /// Words for a run's setup, each with a comma after it.
    pub(crate) fn describe(&self) -> String {
        let words = [
            self.retention.time.map(|time| format!("kept for {time:?}, ")),
            self.retention.bytes.map(|bytes| format!("kept to {bytes} bytes, ")),
            self.compaction.map(|compaction| format!("compacted to {} keys, ", compaction.keys)),
            self.is_truncated.then(|| "truncated, ".into()),
            self.is_altered.then(|| "altered, ".into()),
        ];
        words.into_iter().flatten().collect()
    }
}

pub(crate) fn draw_retention(random: &mut Random) -> Retention {
    Retention {
        time: pick(random, &[None, None, Some(1000), Some(4000)]).map(Duration::from_millis),
        bytes: pick(random, &[None, None, Some(3000), Some(20_000)]),
    }
}
