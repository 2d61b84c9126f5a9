//! A topic's scaling policy.

use std::ops::RangeInclusive;

use stamplog_proto::v1::{self, Error, Rates, ScaleBy};

use super::invalid;

pub(crate) const SCALE_FACTORS: RangeInclusive<u32> = 2..=16;
pub(crate) const OPEN_PARTITIONS: RangeInclusive<u32> = 1..=1_000;
const LEAST_WINDOW_MS: u64 = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Scaling {
    pub(crate) by: ScaleBy,
    /// A second, for each partition.
    pub(crate) target: u64,
    pub(crate) factor: u32,
    pub(crate) min_partitions: u32,
    pub(crate) max_partitions: u32,
    pub(crate) window_ms: u64,
}

impl Default for Scaling {
    fn default() -> Self {
        Self {
            by: ScaleBy::Fixed,
            target: 0,
            factor: 2,
            min_partitions: 1,
            max_partitions: 64,
            window_ms: 5 * 60_000,
        }
    }
}

impl Scaling {
    /// The rate that the target is for, with its unit.
    pub(crate) fn measure(&self, rates: Rates) -> Option<(u64, &'static str)> {
        match self.by {
            ScaleBy::Bytes => Some((rates.bytes_per_s, "bytes")),
            ScaleBy::Records => Some((rates.records_per_s, "records")),
            ScaleBy::Fixed | ScaleBy::Manual => None,
        }
    }

    /// How many successors a split makes while so many partitions are open.
    pub(crate) fn pieces(&self, open: usize) -> u32 {
        self.factor.min((self.max_partitions + 1).saturating_sub(open as u32))
    }

    pub(super) fn altered(self, change: &v1::TopicSettings) -> Result<Self, Error> {
        let by = change.scale_by.map(|by| {
            ScaleBy::try_from(by).map_err(|_| invalid(format!("there is no scaling policy {by}")))
        });
        let new = Self {
            by: by.transpose()?.unwrap_or(self.by),
            target: change.scale_target.unwrap_or(self.target),
            factor: change.scale_factor.unwrap_or(self.factor),
            min_partitions: change.min_partitions.unwrap_or(self.min_partitions),
            max_partitions: change.max_partitions.unwrap_or(self.max_partitions),
            window_ms: change.scale_window_ms.unwrap_or(self.window_ms),
        };
        for (what, number, range) in [
            ("scale factor", new.factor, SCALE_FACTORS),
            ("least number of partitions", new.min_partitions, OPEN_PARTITIONS),
            ("greatest number of partitions", new.max_partitions, OPEN_PARTITIONS),
        ] {
            if !range.contains(&number) {
                let (least, most) = range.into_inner();
                return Err(invalid(format!("the {what} is {least} to {most}, not {number}")));
            }
        }
        if new.window_ms < LEAST_WINDOW_MS {
            return Err(invalid(format!(
                "the scale window is 1s or more, not {} ms",
                new.window_ms
            )));
        }
        Ok(new)
    }

    pub(super) fn check_whole(&self) -> Result<(), Error> {
        let Self { min_partitions: least, max_partitions: most, .. } = *self;
        Err(invalid(match self.by {
            ScaleBy::Fixed if *self != Self::default() => {
                "the settings of scaling are for a topic that was created with --scale-by".into()
            }
            ScaleBy::Bytes | ScaleBy::Records if self.target == 0 => {
                "a topic that scales by its load needs a --scale-target above 0".into()
            }
            _ if least > most => {
                format!("the least number of partitions, {least}, is above the greatest, {most}")
            }
            _ => return Ok(()),
        }))
    }
}
