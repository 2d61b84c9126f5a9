//! The feed: a topic that is elastic, tiered or both, and the register that judges its readers.
//!
//! Records are numbered as they are sent, and each key has one writer. So a key's records must be
//! read in the order of their numbers, whichever partitions and tiers they lie in.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use rand::RngExt;
use stamplog_client::{Ack, ReadRecord, Record, ScaleBy, TopicSettings};

use super::plan::{Random, pick};

pub(super) const FEED: &str = "feed";
pub(super) const LOCAL_BYTES: u64 = 4 << 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Feed {
    pub(super) scale_by: Option<ScaleBy>,
    pub(super) is_tiered: bool,
    /// An operator splits, merges and truncates.
    pub(super) is_operated: bool,
}

impl Feed {
    pub(super) fn draw(random: &mut Random) -> Option<Self> {
        let (manual, load) = (Some(ScaleBy::Manual), Some(ScaleBy::Records));
        let (scale_by, is_tiered) = pick(
            random,
            &[(manual, false), (load, false), (None, true), (manual, true), (load, true)],
        );
        random.random_ratio(2, 5).then_some(Self { scale_by, is_tiered, is_operated: true })
    }

    pub(super) fn describe(self) -> &'static str {
        match (self.scale_by, self.is_tiered) {
            (Some(_), true) => "an elastic and tiered feed, ",
            (Some(_), false) => "an elastic feed, ",
            (None, _) => "a tiered feed, ",
        }
    }

    pub(super) fn apply(self, mut settings: TopicSettings) -> TopicSettings {
        if let Some(by) = self.scale_by {
            settings = settings.partitions(1).scale_by(by).scale_target(15).max_partitions(5);
            settings = settings.scale_window(Duration::from_secs(1));
        }
        settings
            .tiered(self.is_tiered)
            .local_retention_bytes(LOCAL_BYTES)
            .upload_delay(Duration::from_secs(2))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    Unknown,
    /// It is acknowledged, in a transaction that may yet abort.
    Staged(Ack),
    Written(Ack),
    /// It has failed for certain, or was aborted.
    Void,
}

/// What one reader, or one group in all its lives, has been given.
#[derive(Default)]
struct Sight {
    seen: BTreeSet<usize>,
    /// By key, the highest number.
    latest: BTreeMap<u8, usize>,
    /// It may have read records that were then lost, and that their producer writes again.
    has_met_gap: bool,
}

#[derive(Default)]
pub(super) struct Register {
    /// By number: the key, and what its writer was told.
    records: Vec<(u8, Fate)>,
    /// By partition, the highest offset that an operator has tried to truncate to.
    truncated: BTreeMap<u32, u64>,
    sights: BTreeMap<&'static str, Sight>,
    /// What the last read found: each number, with its partition and offset.
    pub(super) log: BTreeMap<usize, Ack>,
    /// Why the feed has not come to rest yet.
    pub(super) unsettled: String,
}

fn value(number: usize) -> String {
    format!("{number} {}", "~".repeat(number * 37 % 90))
}

impl Register {
    pub(super) fn next(&mut self, key: u8) -> (usize, Record) {
        self.records.push((key, Fate::Unknown));
        let number = self.records.len() - 1;
        (number, Record::new(value(number)).key(vec![key]).timestamp_ms(number as i64))
    }

    pub(super) fn fate(&self, number: usize) -> Fate {
        self.records[number].1
    }

    pub(super) fn settle(&mut self, number: usize, fate: Fate) -> Result<(), String> {
        self.records[number].1 = fate;
        match self
            .sights
            .iter()
            .find(|(_, sight)| fate == Fate::Void && sight.seen.contains(&number))
        {
            Some((reader, _)) => {
                Err(format!("no failed or aborted record is read: {reader} got {number}"))
            }
            None => Ok(()),
        }
    }

    pub(super) fn on_truncation(&mut self, partition: u32, offset: u64) {
        let highest = self.truncated.entry(partition).or_default();
        *highest = offset.max(*highest);
    }

    fn is_truncated(&self, Ack { partition, offset, .. }: Ack) -> bool {
        self.truncated.get(&partition).is_some_and(|&start| offset < start)
    }

    pub(super) fn on_gap(&mut self, reader: &'static str) {
        self.sights.entry(reader).or_default().has_met_gap = true;
    }

    /// A reader that `may_repeat` goes back to its stored positions. Gives the record's number.
    pub(super) fn on_read(
        &mut self,
        reader: &'static str,
        may_repeat: bool,
        record: &ReadRecord,
    ) -> Result<usize, String> {
        let place = Ack::new(record.partition, record.offset);
        let text = String::from_utf8_lossy(record.value.as_deref().unwrap_or_default());
        let number = text.split(' ').next().and_then(|number| number.parse::<usize>().ok());
        let found = number.and_then(|number| Some((number, *self.records.get(number)?)));
        let is_ours = |&(number, (key, _)): &(usize, (u8, _))| {
            text == value(number) && record.key.as_deref() == Some(&[key])
        };
        let Some((number, (key, fate))) = found.filter(is_ours) else {
            return Err(format!("no record is changed: {reader} got {record:?}"));
        };
        // Another member may have passed over it meanwhile.
        let is_truncated = self.is_truncated(place);
        let sight = self.sights.entry(reader).or_default();
        let (is_new, latest) = (sight.seen.insert(number), sight.latest.entry(key).or_default());
        let what =
            format!("{reader} got {number} of key {key} at {}@{}", place.partition, place.offset);
        let before = std::mem::replace(latest, number.max(*latest));
        match fate {
            Fate::Void => Err(format!("no failed or aborted record is read: {what}")),
            _ if sight.has_met_gap => Ok(number),
            Fate::Written(acked) | Fate::Staged(acked) if acked != place => Err(format!(
                "a record is written once, across scale events: {what}, acknowledged at {acked:?}"
            )),
            _ if !is_new && !may_repeat => {
                Err(format!("a record is written once, across scale events: {what} again"))
            }
            _ if is_new && number < before && !is_truncated => {
                Err(format!("each key keeps its order: {what}, after {before}"))
            }
            _ => Ok(number),
        }
    }

    /// Every acknowledged record must be in the last read, but for those that `gaps` have taken.
    pub(super) fn check_log(&self, gaps: &[(u32, Range<u64>)]) -> Result<(), String> {
        for (number, (_, fate)) in self.records.iter().enumerate() {
            if let Fate::Written(at) = *fate
                && self.log.get(&number) != Some(&at)
                && !self.is_truncated(at)
                && !gaps
                    .iter()
                    .any(|(partition, gap)| *partition == at.partition && gap.contains(&at.offset))
            {
                return Err(format!(
                    "no acknowledged record of the feed is lost: {number} at {at:?}"
                ));
            }
        }
        Ok(())
    }

    /// A reader that `has_ended` must have had all of the last read, and another all before its last.
    pub(super) fn check_sight(&self, reader: &'static str, has_ended: bool) -> Result<(), String> {
        let Some(sight) = self.sights.get(reader).filter(|sight| !sight.has_met_gap) else {
            let is_blind = has_ended && !self.log.is_empty() && !self.sights.contains_key(reader);
            return if is_blind {
                Err(format!("a reader misses no record: {reader} got none"))
            } else {
                Ok(())
            };
        };
        let is_due =
            |number: usize| has_ended || sight.latest.get(&self.records[number].0) > Some(&number);
        match self.log.iter().find(|(number, at)| {
            is_due(**number) && !sight.seen.contains(number) && !self.is_truncated(**at)
        }) {
            Some((number, at)) => {
                Err(format!("a reader misses no record: {reader} never got {number} at {at:?}"))
            }
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_that_are_swapped_doubled_void_or_missing_are_caught() {
        let mut register = Register::default();
        (0..4).for_each(|_| drop(register.next(7)));
        let at = |offset| Ack::new(0, offset);
        let mut read = |reader, number: usize| {
            let mut record = ReadRecord::new(0, number as u64, 0);
            (record.key, record.value) = (Some(vec![7].into()), Some(value(number).into()));
            register.on_read(reader, reader == "group", &record).err().unwrap_or_default()
        };
        assert_eq!(
            [read("group", 0), read("group", 2), read("group", 0), read("plain", 2)],
            [""; 4]
        );
        assert!(
            read("plain", 2).contains("written once")
                && read("plain", 1).contains("keeps its order")
        );
        assert!(
            register.settle(2, Fate::Void).is_err()
                && register.settle(1, Fate::Written(at(1))).is_ok()
        );
        assert!(register.check_log(&[]).is_err() && register.check_log(&[(0, 1..2)]).is_ok());
        register.log.insert(1, at(1));
        assert!(register.check_log(&[]).is_ok() && register.check_sight("group", false).is_err());
    }
}
