//! What one node's disk should hold, going by what was written to it, and what it does hold.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stamplog_storage::entry_format::{HEADER_BYTES, encode_header};
use stamplog_storage::memory::MemoryDisk;
use stamplog_storage::{DataDir, Disk, Log, Replay, Scan};
use stamplog_vsr::{Ending, Entry, NodeId, OpNumber, View, WriteId};

use super::{Checker, state_of};
use crate::protocol::node::{DATA_DIR, GROUP, LOG_DIR, read_base};

/// The highest that a node has sent or saved.
#[derive(Clone, Copy, Default)]
pub(super) struct Shown {
    pub(super) view: View,
    pub(super) log_view: View,
}

/// An entry that a fault has taken from a log.
pub(super) struct Taken {
    pub(super) entry: Entry,
    pub(super) was_synced: bool,
}

pub(super) struct Copy {
    disk: MemoryDisk,
    /// The log is the first `len` of these. The others were missed by a scan, and a repair may
    /// bring them back until the log is next opened.
    pub(super) entries: Vec<Entry>,
    pub(super) len: usize,
    /// How many of them lie under its base, and how many bases it has taken up.
    pub(super) base: usize,
    pub(super) rebases: u64,
    /// What the last base beyond its head stood for.
    pub(super) installing: Vec<Entry>,
    /// How many of them a sync has covered.
    pub(super) synced: usize,
    /// The sync under way, and how many it will cover.
    pub(super) sync: Option<(WriteId, usize)>,
    /// Every entry that was ever given to this disk, by op, view and checksum.
    pub(super) appended: BTreeSet<(OpNumber, View, u32)>,
    pub(super) taken: Vec<Taken>,
    /// How much the group had committed when the replica started.
    pub(super) committed_at_start: usize,
    /// Entries that damage took in a way that no start can tell from a crash.
    pub(super) unnoticed: Vec<Entry>,
    /// The length of the log when a segment or the base was last damaged, unless it has been whole since.
    pub(super) damaged_at: Option<usize>,
    pub(super) has_lost_power: bool,
    pub(super) shown: Shown,
    pub(super) mark: OpNumber,
    pub(super) commit: OpNumber,
    pub(super) run: u64,
    pub(super) wipes: u32,
}

impl Copy {
    pub(super) fn new(disk: MemoryDisk) -> Self {
        Self {
            disk,
            entries: Vec::new(),
            len: 0,
            base: 0,
            rebases: 0,
            installing: Vec::new(),
            synced: 0,
            sync: None,
            appended: BTreeSet::new(),
            taken: Vec::new(),
            committed_at_start: 0,
            unnoticed: Vec::new(),
            damaged_at: None,
            has_lost_power: false,
            shown: Shown::default(),
            mark: OpNumber(0),
            commit: OpNumber(0),
            run: 0,
            wipes: 0,
        }
    }

    pub(super) fn log(&self) -> &[Entry] {
        &self.entries[..self.len]
    }

    pub(super) fn holds(&self, entry: &Entry) -> bool {
        self.log().get(entry.op.0 as usize - 1) == Some(entry)
    }

    pub(super) fn has_lost(&self, entry: &Entry) -> bool {
        self.taken.iter().any(|taken| taken.entry == *entry)
    }

    /// A fault may come between a replica's acknowledgement and the commit, so this and
    /// [`has_synced`](Self::has_synced) count what a fault has taken too.
    pub(super) fn has_written(&self, entry: &Entry) -> bool {
        self.holds(entry) || self.has_lost(entry)
    }

    pub(super) fn has_synced(&self, entry: &Entry) -> bool {
        let was_synced = self.holds(entry) && entry.op.0 <= self.synced as u64;
        let is_on_disk = || {
            look_for(&self.disk.synced_view(), entry).is_some_and(|place| place.has_payload)
                || (entry.op.0 <= self.base as u64
                    && (self.scan_synced(None)).is_some_and(|scan| entry.op <= scan.base().op))
        };
        (self.holds(entry) && is_on_disk())
            || (was_synced && self.damaged_at.is_some())
            || self.taken.iter().any(|taken| taken.was_synced && taken.entry == *entry)
    }

    /// A fault has taken the entries after the first `kept`.
    pub(super) fn lose_all_but(&mut self, kept: usize) {
        for (index, entry) in self.entries[..self.len].iter().enumerate().skip(kept) {
            self.taken.push(Taken { entry: entry.clone(), was_synced: index < self.synced });
        }
        self.shorten(kept);
    }

    fn shorten(&mut self, kept: usize) {
        let covered = self.sync.as_mut().map(|(_, covered)| covered);
        let lengths = [&mut self.len, &mut self.synced].into_iter().chain(covered);
        lengths.chain(&mut self.damaged_at).for_each(|len| *len = kept.min(*len));
    }

    /// Scans the synced part from the base on, without the file `ignored`. `None` unless all that it
    /// finds is of this log.
    fn scan_synced(&self, ignored: Option<&str>) -> Option<Scan> {
        let view = self.disk.synced_view();
        for name in ignored.into_iter().chain(["checkpoint"]) {
            let _ = view.remove(&Path::new(LOG_DIR).join(name));
        }
        let dir = DataDir::open(Arc::new(view), Path::new(DATA_DIR)).ok()?;
        let mut agrees = true;
        let scan = Log::scan(&dir, GROUP, |item| {
            agrees &= match item {
                Replay::Entry(entry) => self.holds(entry),
                Replay::Checkpoint { position, state } => {
                    let prefix = self.log().get(..position.op.0 as usize);
                    prefix.is_some_and(|prefix| state_of(prefix) == state)
                }
            };
        });
        scan.ok().filter(|_| agrees)
    }

    /// Whether the synced part has all that it should, even without the weak copy of its base.
    fn is_whole(&self, weak_copy: &str) -> bool {
        let base_on = |disk: &MemoryDisk| {
            ["base.a", "base.b"].map(|name| disk.contents(&Path::new(LOG_DIR).join(name)).ok())
        };
        // The synced part shows neither a new base, nor that a file of later entries has no name.
        let mut unsynced = self.log().iter().skip(self.base.max(self.synced));
        if base_on(&self.disk) != base_on(&self.disk.synced_view())
            || unsynced.any(|entry| look_for(&self.disk, entry).is_none())
        {
            return false;
        }
        let Some(scan) = self.scan_synced(Some(&format!("base.{weak_copy}"))) else { return false };
        let (head, base) = (scan.head.op, scan.base().op.0 as usize);
        let has_base = |log: Log| base == 0 || read_base(&log.view()).is_ok();
        (scan.ending, base) == (Ending::Clean, self.base)
            && head.0 >= self.synced as u64
            && scan.open(head, u64::MAX).is_ok_and(has_base)
    }
}

const FILE_HEADER_BYTES: usize = 52;

/// `None` unless it is a segment's name.
fn first_op(name: &str) -> Option<u64> {
    name.strip_suffix(".log")?.split_once('-')?.0.parse().ok()
}

/// Where an entry lies.
struct Place {
    path: PathBuf,
    bytes: Range<u64>,
    has_payload: bool,
}

/// Looks for the entry's header in the file that should hold it, without the help of `storage`.
fn look_for(disk: &MemoryDisk, entry: &Entry) -> Option<Place> {
    let names = disk.list(Path::new(LOG_DIR)).ok()?;

    let name = names.iter().rfind(|name| first_op(name).is_some_and(|op| op <= entry.op.0))?;
    let path = Path::new(LOG_DIR).join(name);
    let (file, header) = (disk.contents(&path).ok()?, encode_header(entry));
    let start = memchr::memmem::rfind(&file, &header)?;
    let end = start + header.len() + entry.payload.len();
    let has_payload = file[start + header.len()..].starts_with(&entry.payload);
    Some(Place { path, bytes: start as u64..end as u64, has_payload })
}

impl Checker {
    /// The entries that were written to the log of `node`, and neither cut nor lost.
    pub(in crate::protocol) fn log_of(&self, node: NodeId) -> &[Entry] {
        self.copies[node.0 as usize].log()
    }

    /// The mark in the journal of `node`, as far as it was confirmed.
    pub(in crate::protocol) fn mark_of(&self, node: NodeId) -> OpNumber {
        self.copies[node.0 as usize].mark
    }

    pub(in crate::protocol) fn on_written(&mut self, node: NodeId, entries: Vec<Entry>) {
        let copy = self.copy(node);
        // Having an entry again, a replica has no more excuse for lacking it.
        copy.taken.retain(|taken| taken.was_synced || !entries.contains(&taken.entry));
        copy.entries.truncate(copy.len);
        copy.entries.extend(entries);
        copy.len = copy.entries.len();
    }

    pub(in crate::protocol) fn on_cut(&mut self, node: NodeId, head: OpNumber) {
        self.copy(node).shorten(head.0 as usize);
    }

    pub(in crate::protocol) fn on_sync_begun(&mut self, node: NodeId, id: WriteId) {
        let copy = self.copy(node);
        copy.sync = Some((id, copy.len));
    }

    pub(in crate::protocol) fn on_synced(&mut self, node: NodeId, id: WriteId) {
        let copy = self.copy(node);
        if let Some((_, covered)) = copy.sync.take_if(|(sync, _)| *sync == id) {
            copy.synced = covered;
            let synced = &copy.entries[..covered];
            let is_back = |entry: &Entry| synced.get(entry.op.0 as usize - 1) == Some(entry);
            copy.taken.retain(|taken| !is_back(&taken.entry));
            copy.unnoticed.retain(|entry| !is_back(entry));
        }
    }

    pub(in crate::protocol) fn on_damage(&mut self, node: NodeId) {
        let copy = self.copy(node);
        copy.damaged_at = Some(copy.len);
    }

    pub(in crate::protocol) fn on_wipe(&mut self, node: NodeId) {
        let copy = self.copy(node);
        copy.lose_all_but(0);
        let (taken, wipes) = (std::mem::take(&mut copy.taken), copy.wipes + 1);
        *copy = Copy { taken, wipes, ..Copy::new(copy.disk.clone()) };
    }

    pub(in crate::protocol) fn is_damaged(&self, node: NodeId) -> bool {
        let copy = &self.copies[node.0 as usize];
        copy.damaged_at.is_some() || !copy.unnoticed.is_empty()
    }

    pub(in crate::protocol) fn has_header_of(&self, node: NodeId, entry: &Entry) -> bool {
        look_for(&self.copies[node.0 as usize].disk, entry).is_some()
    }

    /// Whether entry `op` belongs in the last segment of `node`, and that ends too early for it.
    pub(in crate::protocol) fn ends_before(&self, node: NodeId, op: OpNumber) -> bool {
        let copy = &self.copies[node.0 as usize];
        let segment =
            |(path, len): (PathBuf, u64)| Some((first_op(path.file_name()?.to_str()?)?, len));
        let last = copy.disk.files().into_iter().filter_map(segment).next_back();
        last.is_some_and(|(first, len)| {
            let entries = copy.log().iter().filter(|entry| (first..=op.0).contains(&entry.op.0));
            let bytes: usize = entries.map(|entry| HEADER_BYTES + entry.payload.len()).sum();
            first <= op.0 && len < (FILE_HEADER_BYTES + bytes) as u64
        })
    }

    /// The file and the bytes of an entry of `node`, if it is whole.
    pub(in crate::protocol) fn place_of(
        &self,
        node: NodeId,
        op: OpNumber,
    ) -> Option<(PathBuf, Range<u64>)> {
        let entry = self.log_of(node).get(op.0 as usize - 1)?;
        let place = look_for(&self.copies[node.0 as usize].disk, entry)?;
        place.has_payload.then_some((place.path, place.bytes))
    }

    /// A peer whose log differs from that of `node`, and the first op at which it does.
    pub(in crate::protocol) fn fork_of(&self, node: NodeId) -> Option<(NodeId, OpNumber)> {
        (0..).zip(&self.copies).find_map(|(peer, copy)| {
            let pairs = self.log_of(node).iter().zip(copy.log()).rev();
            let (entry, _) = pairs.take_while(|(ours, theirs)| ours.view != theirs.view).last()?;
            Some((NodeId(peer), entry.op))
        })
    }

    /// Forgets the damage to a running replica's log, if the disk shows that it is repaired.
    pub(in crate::protocol) fn examine(&mut self, node: NodeId, weak_copy: &str) {
        let copy = self.copy(node);
        if copy.damaged_at.is_some_and(|len| copy.synced >= len) && copy.is_whole(weak_copy) {
            copy.damaged_at = None;
        }
    }
}
