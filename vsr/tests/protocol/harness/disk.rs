//! One replica's log and journal, with what a crash would leave of each.

use std::collections::{BTreeSet, VecDeque};

use stamplog_vsr::{
    Configuration, Durability, Ending, Entry, HardState, OpNumber, Position, StoredLog, View,
    ViewTable, WriteId,
};

#[derive(Debug)]
struct Sync {
    id: WriteId,
    entries: usize,
    covers_cut: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Disk {
    /// The log as the page cache has it.
    pub(crate) log: Vec<Entry>,
    /// How many of those entries lie under its base, and cannot be read.
    pub(super) base: usize,
    /// How many of those entries would survive a power cut.
    pub(crate) synced: usize,
    /// What an unsynced cut has removed. A power cut may bring it back.
    pub(super) cut_off: Option<Vec<Entry>>,
    sync: Option<Sync>,
    /// The journal's durable state.
    pub(crate) state: Option<HardState>,
    /// What was saved with it.
    pub(crate) configuration: Option<Configuration>,
    saves: VecDeque<(WriteId, HardState, Configuration)>,
    /// What the next restart finds after the last whole entry, unless that is nothing.
    pub(super) ending: Option<Ending>,
    pub(super) page_cache_lost: bool,
    /// The entries that a fault has taken, and those of them that were synced.
    lost: BTreeSet<(OpNumber, View)>,
    lost_synced: BTreeSet<(OpNumber, View)>,
    /// Those of replicas that moved away, and whether they were synced.
    deleted: BTreeSet<(OpNumber, View, bool)>,
}

impl Disk {
    pub(super) fn head(&self) -> Position {
        self.log.last().map(Entry::position).unwrap_or_default()
    }

    pub(super) fn holds(&self, entry: &Entry) -> bool {
        self.log.get(entry.op.0 as usize - 1) == Some(entry)
    }

    /// Whether `entry` is stored as `durability` asks, or was until a fault took it.
    pub(super) fn has_stored(&self, entry: &Entry, durability: Durability) -> bool {
        let (stored, lost) = match durability {
            Durability::Replicated => (self.log.len(), &self.lost),
            Durability::Persisted => (self.synced, &self.lost_synced),
        };
        let was_deleted = |synced| self.deleted.contains(&(entry.op, entry.view, synced));
        (self.holds(entry) && entry.op.0 <= stored as u64)
            || lost.contains(&(entry.op, entry.view))
            || was_deleted(true)
            || was_deleted(durability == Durability::Persisted)
    }

    pub(super) fn has_lost(&self, entry: &Entry) -> bool {
        self.lost.contains(&(entry.op, entry.view))
    }

    pub(super) fn cut(&mut self, head: OpNumber) {
        let kept = head.0 as usize;
        let mut removed = self.log.split_off(kept);
        removed.extend(self.cut_off.take().unwrap_or_default());
        self.cut_off = Some(removed);
        self.synced = self.synced.min(kept);
        if let Some(sync) = &mut self.sync {
            sync.entries = sync.entries.min(kept);
            sync.covers_cut = false;
        }
    }

    pub(crate) fn is_syncing(&self) -> bool {
        self.sync.is_some()
    }

    pub(super) fn begin_sync(&mut self, id: WriteId) {
        self.sync = Some(Sync { id, entries: self.log.len(), covers_cut: true });
    }

    pub(super) fn finish_sync(&mut self) -> WriteId {
        let sync = self.sync.take().expect("a sync is under way");
        self.synced = sync.entries;
        self.cut_off.take_if(|_| sync.covers_cut);
        sync.id
    }

    pub(crate) fn pending_saves(&self) -> usize {
        self.saves.len()
    }

    pub(super) fn begin_save(
        &mut self,
        id: WriteId,
        state: HardState,
        configuration: Configuration,
    ) {
        self.saves.push_back((id, state, configuration));
    }

    /// Makes the oldest `count` saves durable, and names the last of them.
    pub(super) fn finish_saves(&mut self, count: usize) -> Option<WriteId> {
        let (id, state, configuration) = self.saves.drain(..count).next_back()?;
        (self.state, self.configuration) = (Some(state), Some(configuration));
        Some(id)
    }

    /// The latest state that was given to the journal.
    pub(super) fn latest_state(&self) -> Option<HardState> {
        self.saves.back().map(|(_, state, _)| *state).or(self.state)
    }

    /// The process is gone, and with it whatever it had under way.
    pub(super) fn abandon(&mut self) {
        self.saves.clear();
        self.sync = None;
    }

    /// How many entries a power cut may or may not leave after the synced ones.
    pub(crate) fn entries_at_risk(&self) -> usize {
        self.log.len() - self.synced + self.cut_off.as_ref().map_or(0, Vec::len)
    }

    pub(super) fn lose_power(&mut self, kept: usize) {
        self.log.extend(self.cut_off.take().unwrap_or_default());
        self.lose_all_but(self.synced + kept);
        self.synced = self.log.len();
        self.page_cache_lost = true;
    }

    pub(super) fn lose_all_but(&mut self, kept: usize) {
        for entry in self.log.drain(kept..) {
            self.lost.insert((entry.op, entry.view));
            if entry.op.0 <= self.synced as u64 {
                self.lost_synced.insert((entry.op, entry.view));
            }
        }
        self.synced = self.synced.min(kept);
        self.base = if kept < self.base { 0 } else { self.base };
        self.cut_off = None;
    }

    pub(super) fn wipe(&mut self) {
        self.lose_all_but(0);
        (self.state, self.configuration) = (None, None);
    }

    /// Unlike a wipe, this excuses no loss.
    pub(super) fn delete(&mut self) {
        let Self { log, synced, lost, lost_synced, mut deleted, .. } = std::mem::take(self);
        deleted.extend(log.iter().map(|it| (it.op, it.view, it.op.0 <= synced as u64)));
        *self = Self { lost, lost_synced, deleted, ..Self::default() };
    }

    /// The state that a restart would go on from.
    pub(super) fn state_after_restart(&self, durability: Durability) -> Option<HardState> {
        let ending = self.ending.unwrap_or(Ending::Clean);
        Some(self.state?.after_restart(durability, self.head(), ending, !self.page_cache_lost))
    }

    /// Does what the driver's contract asks before a restart. `None` if no state was ever saved.
    pub(super) fn open(&mut self, durability: Durability) -> Option<(HardState, StoredLog)> {
        self.state = self.state_after_restart(durability);
        (self.ending, self.page_cache_lost) = (None, false);
        (self.synced, self.cut_off) = (self.log.len(), None);

        let state = self.state?;
        let mut views = ViewTable::default();
        self.log.iter().for_each(|entry| views.push(entry.op, entry.view));
        let (committed, uncommitted) = self.log.split_at(self.base.max(state.commit.0 as usize));
        let commit = committed.last().map(Entry::position).unwrap_or_default();
        let uncommitted = uncommitted.iter().map(Entry::extent).collect();
        Some((state, StoredLog { views, commit, uncommitted }))
    }
}
