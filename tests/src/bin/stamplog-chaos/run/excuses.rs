//! What a power cut may cost: recent `replicated` records if it strikes a quorum, and in a
//! `persisted` log a gap, but no record, if it strikes while a replica of that log is wiped or damaged.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::take;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use stamplog_sim::history::{History, RecordId};

use crate::harm;

/// A sync starts within a second. The rest allows for pauses, restarts and a slow disk.
const SYNCED_AFTER: Duration = Duration::from_secs(20);

/// The folder of a data directory that has one for each group.
const LOGS: &str = "groups";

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
    /// The folders whose logs were harmed at a power cut since the cluster was last seen healthy.
    in_doubt: BTreeSet<PathBuf>,
    /// Each listed gap, and whether its log was in doubt when it first showed.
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
    /// been on the harmed disk. The group must then skip its offset.
    pub(super) fn on_cut_beside_wipe(&mut self) {
        self.in_doubt.insert(LOGS.into());
    }

    /// The same, if `file` holds entries. A redo log has those of any group.
    pub(super) fn on_cut_beside_damage(&mut self, file: &Path) {
        self.in_doubt.extend(match harm::kind(file) {
            Some("redo") => Some(LOGS.into()),
            Some("segment" | "metadata") => file.parent().map(Path::to_owned),
            _ => None,
        });
    }

    /// Each gap comes with the id of its topic.
    pub(super) fn on_healthy(&mut self, gaps: impl IntoIterator<Item = (Gap, u64)>) {
        let in_doubt = take(&mut self.in_doubt);
        for (gap, topic) in gaps {
            let folder = Path::new(LOGS).join(format!("{topic}-{}", gap.1));
            self.listed.entry(gap).or_insert(in_doubt.iter().any(|it| folder.starts_with(it)));
        }
    }

    /// Whatever its durability.
    pub(super) fn allow_gap_beside_harm(&self, gap: &Gap) -> bool {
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
        let gaps = [1, 2, 3, 4].map(|start| (("t".to_owned(), 0, start, start + 1), 1));
        let mut excuses = Excuses::default();
        excuses.on_healthy(gaps[..1].to_vec());
        excuses.on_cut_beside_wipe();
        excuses.on_healthy(gaps[..2].to_vec());
        excuses.on_healthy(gaps[..3].to_vec());
        assert_eq!(
            gaps.map(|(gap, _)| excuses.allow_gap_beside_harm(&gap)),
            [false, true, false, false]
        );
    }

    #[test]
    fn a_cut_beside_a_damaged_file_excuses_only_the_logs_whose_entries_it_held() {
        let excused = |file: &str| {
            let gaps = [1, 10].map(|partition| (("t".to_owned(), partition, 5, 6), 2));
            let mut excuses = Excuses::default();
            excuses.on_cut_beside_damage(Path::new(file));
            excuses.on_healthy(gaps.clone());
            gaps.map(|(gap, _)| excuses.allow_gap_beside_harm(&gap))
        };
        assert_eq!(excused("journal/3/0-0.redo"), [true, true]);
        assert_eq!(excused("groups/2-1/1-0.log"), [true, false]);
        for file in ["groups/3-1/1-0.log", "groups/2-1/1-0.index", "groups/2-1/checkpoint"] {
            assert_eq!(excused(file), [false, false], "{file}");
        }
    }
}
