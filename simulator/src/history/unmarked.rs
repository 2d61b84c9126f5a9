//! Clients that are not told of gaps, as Kafka's are not. What they pass over, and each sign of a
//! loss that they are given, is judged at the end against the gaps that other readers were told of.

use std::ops::Range;

use super::removal::Moment;
use super::{History, Loss, ReadLog};

/// Offsets that must lie in a gap.
#[derive(Debug)]
pub(super) struct Unmarked {
    partition: u32,
    offsets: Range<u64>,
    moment: Moment,
    /// `None` if a reader only found nothing there, which compaction may explain too.
    sign: Option<&'static str>,
}

impl History {
    /// The reader of `log` goes on at `offset`, and is not told why.
    pub(crate) fn on_passed(&mut self, log: &mut ReadLog, offset: u64) {
        if offset > log.next_offset {
            let (partition, offsets) = (log.partition, log.next_offset..offset);
            self.unmarked.push(Unmarked { partition, offsets, moment: self.moment(), sign: None });
            log.next_offset = offset;
        }
    }

    /// A client was given `sign`, which is right only if `offsets` are lost.
    pub(crate) fn on_sign_of_loss(
        &mut self,
        sign: &'static str,
        partition: u32,
        offsets: Range<u64>,
    ) {
        let (moment, sign) = (self.moment(), Some(sign));
        self.unmarked.push(Unmarked { partition, offsets, moment, sign });
    }

    /// Gives the first that is wrong in the partition of `log`, which was read at the end.
    pub(super) fn check_unmarked(
        &self,
        log: &ReadLog,
        excuse: impl Fn(&Loss) -> Result<(), String>,
    ) -> Option<String> {
        let (partition, keyed) = (log.partition, self.keyed(log.partition));
        let read = log.start..if log.is_partial { log.next_offset } else { u64::MAX };
        self.unmarked.iter().filter(|it| it.partition == partition).find_map(|unmarked| {
            let Unmarked { offsets, moment, sign, .. } = unmarked;
            // Where the last read did not look, there may have been a gap that nobody was told of.
            let offsets = match excuse(&Loss::Gap { partition, offsets: offsets.clone() }) {
                Ok(()) => offsets.start.max(read.start)..offsets.end.min(read.end),
                Err(_) => offsets.clone(),
            };
            let mut rest = self.removals.outside_gaps(partition, offsets).into_iter();
            let at = moment.at;
            let Some(sign) = sign else {
                let missed = rest.find(|offsets| !keyed.may_be_empty(offsets.clone(), *moment))?;
                return Some(format!("after {at:?}, a reader passed over {partition}@{missed:?}"));
            };
            let kept = rest.next()?;
            Some(format!("after {at:?}, a client got {sign}, but {partition}@{kept:?} is no gap"))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::history::Key;

    /// The final log has two records of one key, and then a gap up to offset 9.
    fn violations(is_compacted: bool, note: impl Fn(&mut History)) -> String {
        let (mut history, mut log) = (History::default(), ReadLog::new(0));
        if is_compacted {
            history.allow_compaction(Duration::ZERO);
        }
        for offset in 0..2 {
            let id = history.on_sent(0, 0);
            history.set_key(id, Key { number: 0, is_tombstone: false });
            history.on_record(&mut log, offset, Some(&id.value()));
        }
        history.on_gap(&mut log, 2..9);
        note(&mut history);
        history.check(&[log], |_| Ok(())).violations.join("; ")
    }

    #[test]
    fn a_reader_passes_over_only_gaps_and_what_compaction_may_remove() {
        let passing = |is_compacted, from, to| {
            violations(is_compacted, |it| it.on_passed(&mut ReadLog::starting_at(0, from), to))
        };
        assert_eq!(passing(false, 3, 9), "");
        assert!(passing(false, 1, 9).contains("passed over 0@1..2"));
        assert!(passing(false, 3, 10).contains("passed over 0@9..10"));
        assert!(passing(false, 0, 1).contains("passed over 0@0..1"));
        assert_eq!(passing(true, 0, 1), "");
        assert!(passing(true, 0, 2).contains("passed over 0@0..2"));
    }

    #[test]
    fn only_a_gap_explains_a_sign_of_loss() {
        let sign = |to: Range<u64>| violations(true, |it| it.on_sign_of_loss("it", 0, to.clone()));
        assert_eq!(sign(2..5), "");
        assert!(sign(0..1).contains("got it, but 0@0..1 is no gap"));
    }
}
