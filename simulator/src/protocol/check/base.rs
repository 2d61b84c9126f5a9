//! What a base must hold, and when a log may take one up.

use bytes::Bytes;
use stamplog_storage::{ReadError, Snapshot};
use stamplog_vsr::{Entry, EntryKind, NodeId, OpNumber, View};

use super::{Checker, Promise};

/// The state that these entries leave, for a checkpoint or a base.
pub(in crate::protocol) fn state_of(prefix: &[Entry]) -> Vec<u8> {
    let numbers = prefix.iter().flat_map(|e| [e.view.0, e.end_offset.0, e.checksum.into()]);
    let mix = |hash: u64, number: u64| (hash ^ number).wrapping_mul(0x100_0000_01b3);
    numbers.fold(1, mix).to_le_bytes().into()
}

impl Checker {
    /// The compacted records of a base that stands for `prefix`. Some bases keep none, and the
    /// others about half, with gaps for the rest.
    pub(in crate::protocol) fn records_of(&self, prefix: &[Entry]) -> Vec<Entry> {
        let keeps = self.compacts && !prefix.len().is_multiple_of(4);
        let spans = prefix.iter().filter(|entry| keeps && entry.base_offset < entry.end_offset);
        let compact = |(op, entry): (u64, &Entry)| {
            let entry = Entry { op: OpNumber(op), view: View(0), ..entry.clone() };
            if entry.checksum.is_multiple_of(2) {
                return entry;
            }
            let (kind, payload) = (EntryKind::Gap, Bytes::new());
            Entry { kind, max_timestamp_ms: -1, checksum: 0, payload, ..entry }
        };
        (1..).zip(spans).map(compact).collect()
    }

    pub(in crate::protocol) fn on_base_read(
        &mut self,
        node: NodeId,
        read: &Result<(Snapshot, Vec<Entry>), ReadError>,
    ) {
        let copy = &self.copies[node.0 as usize];
        let prefix = &copy.log()[..copy.base];
        match read {
            Ok((snapshot, records))
                if snapshot.state != state_of(prefix) || *records != self.records_of(prefix) =>
            {
                self.fail(Promise::Base, format!("that of node {node} is not of its log"));
            }
            Err(error @ ReadError::Damaged { .. }) if copy.damaged_at.is_none() => {
                self.fail(Promise::Kept, format!("on node {node}, for no cause: {error}"));
            }
            _ => {}
        }
    }

    /// `node` is about to take up a base that stands for `prefix`. A crash may leave it in place.
    pub(in crate::protocol) fn before_rebase(&mut self, node: NodeId, prefix: &[Entry]) {
        let (copy, op) = (&self.copies[node.0 as usize], prefix.len());
        let objection = if !self.committed().starts_with(prefix) {
            "is not of the committed history"
        } else if !prefix.iter().zip(copy.log()).all(|(theirs, ours)| theirs == ours) {
            "is not of its log"
        } else if op <= copy.len && op > copy.synced.min(copy.commit.0 as usize) {
            "it has not committed and synced"
        } else {
            let copy = self.copy(node);
            if op > copy.len {
                copy.appended.extend(prefix.iter().map(|e| (e.op, e.view, e.checksum)));
                copy.installing = prefix.to_vec();
            }
            return;
        };
        self.fail(Promise::Base, format!("node {node} takes one at op {op}, which {objection}"));
    }

    pub(in crate::protocol) fn on_rebased(&mut self, node: NodeId, prefix: &[Entry]) {
        let copy = self.copy(node);
        (copy.base, copy.rebases) = (prefix.len(), copy.rebases + 1);
        if prefix.len() > copy.len {
            let beyond = prefix[copy.len..].to_vec();
            copy.commit = OpNumber(prefix.len() as u64);
            self.on_written(node, beyond);
        }
    }
}
