//! What a power cut may cost: recent `replicated` records if it strikes a quorum, and in a
//! `persisted` log a gap, but no record, if it strikes before a wiped node has caught up.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::time::{Duration, Instant};

use stamplog_sim::history::{History, RecordId};

/// A sync starts within a second. The rest allows for pauses, restarts and a slow disk.
const SYNCED_AFTER: Duration = Duration::from_secs(20);

/// For each partition, the offset after its last acknowledged record.
type Ends = BTreeMap<u32, u64>;

/// A gap's topic, partition, start and end.
pub(super) type Gap = (String, u32, u64, u64);

#[derive(Default)]
pub(super) struct Excuses {
    recent: VecDeque<(Instant, Ends)>,
    /// The latest of those that is old enough to be synced.
    synced: Ends,
    /// For each cut, what was synced by then, and how many records had been sent.
    cuts: Vec<(Ends, usize)>,
    /// A power cut has followed a wipe since the cluster was last seen healthy.
    is_in_doubt: bool,
    /// Each listed gap, and whether it first showed after that.
    listed: BTreeMap<Gap, bool>,
}

impl Excuses {
    pub(super) fn note_progress(&mut self, history: &History) {
        let mut ends = Ends::new();
        for (_, partition, offset) in history.acknowledged() {
            let end = ends.entry(partition).or_default();
            *end = (offset + 1).max(*end);
        }
        self.recent.push_back((Instant::now(), ends));
    }

    pub(super) fn on_quorum_cut(&mut self, history: &History) {
        while let Some((_, ends)) = self.recent.pop_front_if(|(at, _)| at.elapsed() >= SYNCED_AFTER)
        {
            self.synced = ends;
        }
        self.cuts.push((self.synced.clone(), history.writes().len()));
    }

    /// A torn tail looks like an acknowledged entry that has rotted, whose only other copy may have
    /// been on the wiped disk. The group must then skip its offset.
    pub(super) fn on_cut_beside_wipe(&mut self) {
        self.is_in_doubt = true;
    }

    pub(super) fn on_healthy(&mut self, gaps: impl IntoIterator<Item = Gap>) {
        let was_in_doubt = take(&mut self.is_in_doubt);
        gaps.into_iter().for_each(|gap| _ = self.listed.entry(gap).or_insert(was_in_doubt));
    }

    /// Of any durability, since it first showed after a cut beside a wipe.
    pub(super) fn allow_gap_after_wipe(&self, gap: &Gap) -> bool {
        self.listed.get(gap) == Some(&true)
    }

    pub(super) fn allow_gaps(&self) -> bool {
        !self.cuts.is_empty()
    }

    pub(super) fn allow_loss(&self, id: RecordId, partition: u32, offset: u64) -> bool {
        let is_synced = |synced: &Ends| synced.get(&partition).is_some_and(|&end| offset < end);
        self.cuts.iter().any(|(synced, sent)| id.0 < *sent && !is_synced(synced))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_beside_a_wiped_disk_excuses_no_earlier_or_later_gap() {
        let gaps = [1, 2, 3, 4].map(|start| ("t".to_owned(), 0, start, start + 1));
        let mut excuses = Excuses::default();
        excuses.on_healthy(gaps[..1].to_vec());
        excuses.on_cut_beside_wipe();
        excuses.on_healthy(gaps[..2].to_vec());
        excuses.on_healthy(gaps[..3].to_vec());
        assert_eq!(gaps.map(|gap| excuses.allow_gap_after_wipe(&gap)), [false, true, false, false]);
    }
}
