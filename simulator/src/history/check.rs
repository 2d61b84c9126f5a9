//! Judges a history against the logs that the cluster serves at the end.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{History, Outcome, ReadLog, RecordId};

/// Something that the cluster has reported as lost. Only the caller knows the durability and the
/// faults, and so whether they excuse it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Loss {
    /// A gap in a final log, which may hide no record at all.
    Gap {
        /// Its partition.
        partition: u32,
        /// Its offsets.
        offsets: Range<u64>,
    },
    /// A record that was acknowledged or read, and now lies in a gap.
    Record {
        /// Which.
        id: RecordId,
        /// Its partition.
        partition: u32,
        /// Where it was.
        offset: u64,
    },
}

/// The end result of a run.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    /// How many records were acknowledged.
    pub acked: usize,
    /// How many of those are gone, whether or not that is excused.
    pub lost: usize,
    /// All broken promises, including those that were found during the run.
    pub violations: Vec<String>,
}

impl History {
    /// Judges the partitions of `logs`, each of which was read to its end after the last write.
    ///
    /// `excuse` allows a reported loss, or says why not, in words that can follow "though". A loss
    /// that is not reported is never excused.
    pub fn check(&self, logs: &[ReadLog], excuse: impl Fn(&Loss) -> Result<(), String>) -> Verdict {
        let acked = self.acknowledged().count();
        let mut verdict = Verdict { acked, lost: 0, violations: self.violations.clone() };
        for log in logs {
            self.check_present(log, &excuse, &mut verdict);
            self.check_missing(log, &excuse, &mut verdict);
            verdict.violations.extend(self.check_unmarked(log, &excuse));
        }
        verdict.violations.extend(self.check_removals(&excuse));
        verdict
    }

    fn check_present(
        &self,
        log: &ReadLog,
        excuse: impl Fn(&Loss) -> Result<(), String>,
        verdict: &mut Verdict,
    ) {
        // What has been removed since it was read counts too. A lost record may be sent again.
        let (partition, mut records) = (log.partition, log.records.clone());
        for (&(_, offset), &id) in self.seen.range((partition, 0)..=(partition, u64::MAX)) {
            if (offset < log.start || self.writes[id.0].key.is_some())
                && !records.contains_key(&offset)
                && excuse(&Loss::Record { id, partition, offset }).is_err()
            {
                records.insert(offset, id);
            }
        }
        // Ids rise in the order of sending, so this finds a doubled record too.
        let mut latest = BTreeMap::new();
        for (offset, id) in records {
            let write = &self.writes[id.0];
            let mut broken = |what: &str| {
                verdict.violations.push(format!("{id} at {}@{offset} {what}", log.partition));
            };
            match write.outcome {
                Outcome::Failed => broken("had failed for certain"),
                Outcome::Acknowledged { offset: given } if given != offset => {
                    broken(&format!("was acknowledged at offset {given}"));
                }
                _ => {}
            }
            if let Some(before) = latest.insert(write.producer, id).filter(|before| *before >= id) {
                broken(&format!("follows {before} of the same producer"));
            }
        }
    }

    fn check_missing(
        &self,
        log: &ReadLog,
        excuse: impl Fn(&Loss) -> Result<(), String>,
        verdict: &mut Verdict,
    ) {
        let partition = log.partition;
        for offsets in &log.gaps {
            if let Err(why) = excuse(&Loss::Gap { partition, offsets: offsets.clone() }) {
                let gap = format!("partition {partition} reports the loss of {offsets:?}");
                verdict.violations.push(format!("{gap}, though {why}"));
            }
        }

        let was_acknowledged =
            |id: RecordId, offset| self.writes[id.0].outcome == Outcome::Acknowledged { offset };
        let acknowledged = self.acknowledged().filter(|write| write.1 == partition);
        let read = self.seen.range((partition, 0)..=(partition, u64::MAX));
        let only_read = read
            .map(|(&(_, offset), &id)| (id, partition, offset))
            .filter(|&(id, _, offset)| !was_acknowledged(id, offset));
        let keyed = self.keyed(partition);
        for (id, _, offset) in acknowledged.chain(only_read) {
            if log.records.get(&offset) == Some(&id)
                || (log.is_partial && offset >= log.next_offset)
            {
                continue;
            }
            let is_gap = match offset < log.start {
                true => self.removals.has_gap_at(partition, offset),
                false => log.gaps.iter().any(|gap| gap.contains(&offset)),
            };
            // `check_removals` judges each start.
            let is_removed = offset < log.start || keyed.explains(log, offset, id, self.moment());
            let is_alone = self.seen.get(&(partition, offset)).is_none_or(|seen| *seen == id);
            if is_removed && is_alone && !is_gap {
                continue;
            }
            verdict.lost += usize::from(was_acknowledged(id, offset));
            let excused = match is_gap {
                true => excuse(&Loss::Record { id, partition, offset }),
                false => Err("no loss is reported there".into()),
            };
            if let Err(why) = excused {
                let record = format!("{id}, committed at {partition}@{offset},");
                verdict.violations.push(format!("{record} is lost, though {why}"));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two records of one producer, and a final log of these ids from offset 0, then perhaps a gap.
    fn violations(outcomes: [Outcome; 2], ids: &[usize], gap: bool) -> String {
        let (mut history, mut log) = (History::default(), ReadLog::new(0));
        for outcome in outcomes {
            let id = history.on_sent(0, 0);
            history.writes[id.0].outcome = outcome;
        }
        for (offset, &id) in (0..).zip(ids) {
            history.on_record(&mut log, offset, Some(&RecordId(id).value()));
        }
        if gap {
            history.on_gap(&mut log, ids.len() as u64..9);
        }
        history.check(&[log], |_| Err("nothing excuses it".into())).violations.join("; ")
    }

    #[test]
    fn each_broken_promise_is_named() {
        let at = |offset| Outcome::Acknowledged { offset };
        let (both, unknown) = ([at(0), at(1)], [Outcome::Unknown; 2]);
        assert_eq!(violations(both, &[0, 1], false), "");
        assert_eq!(violations(unknown, &[1], false), "");
        assert!(violations(both, &[0], false).contains("no loss is reported"));
        assert!(violations(both, &[0], true).contains("is lost, though nothing excuses it"));
        assert!(violations(both, &[0, 1], true).contains("reports the loss of 2..9"));
        assert!(violations([at(0), at(5)], &[0, 1], false).contains("acknowledged at offset 5"));
        assert!(violations(unknown, &[0, 0], false).contains("follows record 0"));
        assert!(violations(unknown, &[1, 0], false).contains("follows record 1"));
        assert!(violations(unknown, &[7], false).contains("nobody sent"));
        assert!(violations([Outcome::Failed; 2], &[0], false).contains("had failed"));
    }

    #[test]
    fn readers_must_agree_and_skip_nothing() {
        let mut history = History::default();
        let [a, b] = [0, 1].map(|producer| history.on_sent(producer, 0).value());
        history.on_record(&mut ReadLog::new(0), 0, Some(&a));
        history.on_record(&mut ReadLog::new(0), 0, Some(&b));
        history.on_record(&mut ReadLog::new(0), 1, Some(&b));
        let verdict = history.check(&[ReadLog::new(0)], |_| Ok(()));
        assert_eq!(verdict.violations[0], "0@0 was record 0, and now is record 1");
        assert_eq!(verdict.violations[1], "a reader of partition 0 at 0 got 1..2");
        assert!(verdict.violations[2].contains("record 0, committed at 0@0, is lost"));
    }
}
