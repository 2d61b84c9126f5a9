//! A log's summary: the first op of each view. Two summaries show where their logs part.

use crate::{OpNumber, View};

/// The first entry that one view's primary added to a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ViewStart {
    /// The view.
    pub view: View,
    /// Its first entry.
    pub op: OpNumber,
}

/// The view of every entry of a log, with one row for each view that added any.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ViewTable(Vec<ViewStart>);

impl ViewTable {
    /// Takes rows from a file or a peer. `None` unless they start at op 1 and both columns rise.
    pub fn from_rows(rows: Vec<ViewStart>) -> Option<Self> {
        let rises = rows.windows(2).all(|w| w[0].view < w[1].view && w[0].op < w[1].op);
        let starts = rows.first().is_none_or(|row| row.op == OpNumber(1));
        (rises && starts).then_some(Self(rows))
    }

    /// The rows, oldest first.
    pub fn rows(&self) -> &[ViewStart] {
        &self.0
    }

    /// The view of the log's last entry.
    pub fn last_view(&self) -> Option<View> {
        self.0.last().map(|row| row.view)
    }

    /// Notes the log's next entry.
    pub fn push(&mut self, op: OpNumber, view: View) {
        let last = self.last_view();
        assert!(last <= Some(view), "op {op} of view {view} follows one of view {last:?}");
        if last != Some(view) {
            self.0.push(ViewStart { view, op });
        }
    }

    /// Forgets the entries above `head`.
    pub fn cut(&mut self, head: OpNumber) {
        self.0.retain(|row| row.op <= head);
    }

    /// The view of entry `op`, taking the last row to go on for ever.
    pub fn view_of(&self, op: OpNumber) -> Option<View> {
        let rows_before = self.0.partition_point(|row| row.op <= op);
        self.0[..rows_before].last().map(|row| row.view)
    }

    /// The last op up to `head` through which this log and `other` hold the same entries.
    pub fn common_prefix(&self, head: OpNumber, other: &Self) -> OpNumber {
        // Two logs can only begin to differ where one of them begins a view.
        let starts = self.0.iter().chain(&other.0).map(|row| row.op);
        starts
            .filter(|&op| op <= head && self.view_of(op) != other.view_of(op))
            .min()
            .map_or(head, |op| OpNumber(op.0 - 1))
    }
}
