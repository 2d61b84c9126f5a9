//! Which `replicated` records a power cut of a quorum may have taken: only recent ones.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use stamplog_sim::history::{History, RecordId};

/// A sync starts within a second. The rest allows for pauses, restarts and a slow disk.
const SYNCED_AFTER: Duration = Duration::from_secs(20);

/// For each partition, the offset after its last acknowledged record.
type Ends = BTreeMap<u32, u64>;

#[derive(Default)]
pub(super) struct Excuses {
    recent: VecDeque<(Instant, Ends)>,
    /// The latest of those that is old enough to be synced.
    synced: Ends,
    /// For each cut, what was synced by then, and how many records had been sent.
    cuts: Vec<(Ends, usize)>,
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

    pub(super) fn allow_gaps(&self) -> bool {
        !self.cuts.is_empty()
    }

    pub(super) fn allow_loss(&self, id: RecordId, partition: u32, offset: u64) -> bool {
        let is_synced = |synced: &Ends| synced.get(&partition).is_some_and(|&end| offset < end);
        self.cuts.iter().any(|(synced, sent)| id.0 < *sent && !is_synced(synced))
    }
}
