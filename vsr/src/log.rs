//! The shape of a replica's log: how far it is appended, written, synced and committed.
//!
//! Memory grows with the uncommitted entries and the number of views, never with the log.

use std::collections::VecDeque;

use crate::planted::Bug;
use crate::{Entry, EntryKind, Extent, OpNumber, Position, ViewTable, WriteId};

/// A log as a restart found it, after syncing it.
#[derive(Clone, Debug, Default)]
pub struct StoredLog {
    /// The views of all its entries.
    pub views: ViewTable,
    /// How far it is known to be committed.
    pub commit: Position,
    /// The entries above `commit`, in order.
    pub uncommitted: Vec<Extent>,
}

/// A cut on its way to the disk. Nothing is appended until it is there: after a power cut, new
/// entries could otherwise lie mixed with the ones that they replaced.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cut {
    /// The lowered mark must be durable first, or a crash would make the cut look like damage.
    AfterSave(WriteId),
    /// Done in the page cache. Any sync with a later id covers it.
    Unsynced(WriteId),
}

#[derive(Debug)]
pub(crate) struct Log {
    pub(crate) views: ViewTable,
    pub(crate) cut: Option<Cut>,
    /// The entries up to this op can no longer be read.
    pub(crate) base: OpNumber,
    head: Position,
    written: Position,
    synced: Position,
    commit: Position,
    uncommitted: VecDeque<Extent>,
    uncommitted_bytes: u64,
    appends: VecDeque<(WriteId, Position)>,
    /// Where the log ends before each barrier that is not synced.
    barriers: VecDeque<Position>,
    sync: Option<(WriteId, Position)>,
    /// What was appended since the last sync began.
    unsynced_bytes: u64,
}

impl Log {
    pub(crate) fn new(stored: StoredLog) -> Self {
        let StoredLog { views, commit, uncommitted } = stored;
        let head = Position {
            op: OpNumber(commit.op.0 + uncommitted.len() as u64),
            end_offset: uncommitted.last().map_or(commit.end_offset, |last| last.end_offset),
        };
        Self {
            views,
            cut: None,
            base: OpNumber(0),
            head,
            written: head,
            synced: head,
            commit,
            uncommitted_bytes: uncommitted.iter().map(|extent| extent.bytes).sum(),
            uncommitted: uncommitted.into(),
            appends: VecDeque::new(),
            barriers: VecDeque::new(),
            sync: None,
            unsynced_bytes: 0,
        }
    }

    pub(crate) fn head(&self) -> Position {
        self.head
    }

    pub(crate) fn written(&self) -> Position {
        self.written
    }

    pub(crate) fn synced(&self) -> Position {
        self.synced
    }

    /// Where the log ends before its first barrier that is not synced.
    pub(crate) fn before_barrier(&self) -> Option<Position> {
        self.barriers.front().copied()
    }

    pub(crate) fn commit(&self) -> Position {
        self.commit
    }

    /// The last op before the first record that is not known to be committed.
    pub(crate) fn certain(&self) -> OpNumber {
        let gaps = self.uncommitted.iter().take_while(|extent| extent.kind == EntryKind::Gap);
        OpNumber(self.commit.op.0 + gaps.count() as u64)
    }

    pub(crate) fn uncommitted_bytes(&self) -> u64 {
        self.uncommitted_bytes
    }

    pub(crate) fn unsynced_bytes(&self) -> u64 {
        self.unsynced_bytes
    }

    /// Whether the disk holds exactly this log.
    pub(crate) fn is_synced(&self) -> bool {
        self.synced == self.head && self.cut.is_none()
    }

    pub(crate) fn append(&mut self, id: WriteId, entry: &Entry) {
        assert!(self.cut.is_none(), "op {} is appended during {:?}", entry.op, self.cut);
        assert_eq!((entry.op, entry.base_offset), (self.head.op.next(), self.head.end_offset));
        self.views.push(entry.op, entry.view);
        self.barriers.extend((entry.kind == EntryKind::Barrier).then_some(self.head));
        self.head = entry.position();
        let extent = entry.extent();
        self.uncommitted.push_back(extent);
        self.uncommitted_bytes += extent.bytes;
        self.unsynced_bytes += extent.bytes;
        self.appends.push_back((id, self.head));
    }

    pub(crate) fn on_written(&mut self, id: WriteId) {
        while let Some((_, position)) = self.appends.pop_front_if(|(append, _)| *append <= id) {
            self.written = position;
        }
    }

    /// Forgets the entries above `op`, and what any write or sync under way would say of them.
    pub(crate) fn roll_back(&mut self, op: OpNumber) {
        assert!(op >= self.commit.op, "a cut at {op} is below the commit {}", self.commit.op);
        let kept = (op.0 - self.commit.op.0) as usize;
        self.uncommitted_bytes -= self.uncommitted.drain(kept..).map(|e| e.bytes).sum::<u64>();
        let end_offset = self.uncommitted.back().map_or(self.commit.end_offset, |e| e.end_offset);
        self.head = Position { op, end_offset };
        self.views.cut(op);
        self.appends.retain(|(_, position)| position.op <= op);
        self.barriers.retain(|before| before.op < op);
        self.written = self.written.min(self.head);
        self.synced = self.synced.min(self.head);
        if let Some((_, covered)) = &mut self.sync {
            *covered = self.head.min(*covered);
        }
    }

    /// Replaces all entries by a base beyond them, which is as safe as a cut until it is synced.
    pub(crate) fn install(&mut self, id: WriteId, base: Position, views: ViewTable) {
        assert!(base.op > self.head.op, "a base at {base:?} is not beyond {:?}", self.head);
        (self.head, self.written, self.commit, self.base) = (base, base, base, base.op);
        (self.views, self.cut) = (views, Some(Cut::Unsynced(id)));
        if Bug::InstallWithoutSync.is_planted() {
            (self.synced, self.cut) = (base, None);
        }
        self.uncommitted.clear();
        self.uncommitted_bytes = 0;
        self.appends.clear();
        self.barriers.clear();
    }

    pub(crate) fn shrink(&mut self) {
        self.uncommitted.shrink_to_fit();
        self.appends.shrink_to_fit();
        self.barriers.shrink_to_fit();
    }

    pub(crate) fn is_syncing(&self) -> bool {
        self.sync.is_some()
    }

    /// Whether a sync could begin, and would gain something.
    pub(crate) fn can_sync(&self) -> bool {
        let cut_waits = matches!(self.cut, Some(Cut::Unsynced(_)));
        self.sync.is_none() && (cut_waits || self.written > self.synced)
    }

    pub(crate) fn begin_sync(&mut self, id: WriteId) {
        self.sync = Some((id, self.written));
        self.unsynced_bytes = 0;
    }

    pub(crate) fn on_synced(&mut self, id: WriteId) {
        let Some((_, covered)) = self.sync.take_if(|(sync, _)| *sync == id) else { return };
        self.synced = covered;
        self.barriers.retain(|before| before.op >= covered.op);
        self.cut.take_if(|cut| matches!(cut, Cut::Unsynced(cut_id) if *cut_id < id));
    }

    /// Raises the commit number to `op`, as far as the log is written. Says whether it rose.
    pub(crate) fn commit_through(&mut self, op: OpNumber) -> bool {
        let op = op.min(self.written.op);
        if op <= self.commit.op {
            return false;
        }
        for extent in self.uncommitted.drain(..(op.0 - self.commit.op.0) as usize) {
            self.uncommitted_bytes -= extent.bytes;
            self.commit.end_offset = extent.end_offset;
        }
        self.commit.op = op;
        true
    }
}
