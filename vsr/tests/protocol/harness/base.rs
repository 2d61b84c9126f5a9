//! The driver's side of a base. The model disk keeps the entries under it, for the checker.

use stamplog_vsr::{Entry, Input, NodeId, Position, ViewTable};

use super::Cluster;

impl Cluster {
    /// Replaces all that `id` has committed by a base, once that is synced.
    pub(crate) fn trim(&mut self, id: NodeId) {
        let commit = self[id].replica().commit().op;
        self.input(id, Input::Hasten);
        self.run_until(|cluster| cluster[id].replica().synced().op >= commit);
        self[id].disk.base = commit.0 as usize;
        self.input(id, Input::Trimmed(commit));
    }

    pub(crate) fn base(&self, id: NodeId) -> (Position, ViewTable) {
        let (prefix, mut views) = (self.under_base(id), ViewTable::default());
        prefix.iter().for_each(|entry| views.push(entry.op, entry.view));
        (prefix.last().expect("it has a base").position(), views)
    }

    /// Says whether `id` has taken the base of `lender`. Nothing follows from it yet.
    pub(crate) fn install(&mut self, id: NodeId, lender: NodeId) -> bool {
        let ((position, views), prefix) = (self.base(lender), self.under_base(lender).to_vec());
        if !self[id].replica().accepts_base(position, &views) {
            return false;
        }
        self.checker.on_install(id, &prefix);
        (self[id].disk.base, self[id].disk.log) = (prefix.len(), prefix);
        self.input(id, Input::Installed(position));
        true
    }

    fn under_base(&self, id: NodeId) -> &[Entry] {
        &self[id].disk.log[..self[id].disk.base]
    }
}
