//! What a partition's committed orders say of its end and of its records in the object store.
//!
//! All of it only moves forward. So obeying an order again changes nothing, and a state that is
//! ahead of its log, as a base's may be, leads to the same one.

use std::sync::Arc;

use stamplog_proto::peer::{Control, PartitionHistory, Upload};
use stamplog_vsr::Offset;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct History {
    /// Where its records end for good.
    pub(crate) closed_at: Option<Offset>,
    /// Those that end above the start, in order. They leave no offset out.
    pub(crate) uploads: Arc<Vec<Upload>>,
    pub(crate) uploaded: Offset,
    /// Once a restore is complete: below this, the log has only stand-ins.
    pub(crate) restored: Option<Offset>,
}

impl History {
    /// Whether `control` concerns it.
    pub(super) fn heeds(control: &Control) -> bool {
        control.closes || control.upload.is_some() || control.restored_offset.is_some()
    }

    /// The order lies at the offset `end`.
    pub(super) fn obey(&mut self, control: &Control, end: Offset) {
        self.closed_at = self.closed_at.or(control.closes.then_some(end));
        self.restored = self.restored.or(control.restored_offset.map(Offset));
        if let Some(upload) = control.upload.filter(|it| it.end_offset > self.uploaded.0) {
            self.uploaded = Offset(upload.end_offset);
            Arc::make_mut(&mut self.uploads).push(upload);
        }
    }

    pub(super) fn forget_below(&mut self, start: Offset) {
        let gone = self.uploads.partition_point(|upload| upload.end_offset <= start.0);
        if gone > 0 {
            Arc::make_mut(&mut self.uploads).drain(..gone);
        }
    }

    /// Takes what another state of the same log knows beyond this one.
    pub(super) fn catch_up(&mut self, other: &Self) {
        self.closed_at = self.closed_at.or(other.closed_at);
        self.restored = self.restored.or(other.restored);
        if other.uploaded > self.uploaded {
            (self.uploads, self.uploaded) = (other.uploads.clone(), other.uploaded);
        }
    }

    /// The first offset that can be read, if the log's own begin at `local`.
    pub(crate) fn first_offset(&self, local: Offset) -> Offset {
        let first = self.uploads.first().filter(|_| self.uploaded >= local);
        first.map_or(local, |first| local.min(Offset(first.start_offset)))
    }

    /// The uploads from the one that holds `offset` on.
    pub(crate) fn uploads_from(&self, offset: Offset) -> &[Upload] {
        &self.uploads[self.uploads.partition_point(|upload| upload.end_offset <= offset.0)..]
    }

    pub(super) fn to_wire(&self) -> PartitionHistory {
        PartitionHistory {
            closed_at: self.closed_at.map(|it| it.0),
            uploads: self.uploads.to_vec(),
            uploaded_offset: self.uploaded.0,
            restored_offset: self.restored.map(|it| it.0),
        }
    }

    pub(super) fn from_wire(wire: PartitionHistory) -> Self {
        Self {
            closed_at: wire.closed_at.map(Offset),
            uploads: Arc::new(wire.uploads),
            uploaded: Offset(wire.uploaded_offset),
            restored: wire.restored_offset.map(Offset),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn orders_that_are_replayed_on_any_later_state_lead_to_the_same_one() {
        let upload = |start_offset, end_offset, nonce| Control {
            upload: Some(Upload { start_offset, end_offset, nonce, ..Default::default() }),
            ..Default::default()
        };
        let close = Control { closes: true, ..Default::default() };
        let orders =
            [upload(0, 5, 1), upload(0, 5, 2), close, upload(0, 8, 3), close, upload(8, 9, 4)];
        let after = |mut history: History, orders: std::ops::Range<usize>, all: &[Control]| {
            orders.for_each(|at| history.obey(&all[at], Offset(10 + at as u64)));
            history
        };
        let whole = after(History::default(), 0..orders.len(), &orders);
        assert_eq!(Vec::from_iter(whole.uploads.iter().map(|it| it.nonce)), [1, 3, 4]);
        assert_eq!(
            (whole.closed_at, whole.uploads_from(Offset(5))[0].nonce),
            (Some(Offset(12)), 3)
        );
        for known in 0..=orders.len() {
            let ahead = History::from_wire(after(History::default(), 0..known, &orders).to_wire());
            for from in 0..=known {
                assert_eq!(after(ahead.clone(), from..orders.len(), &orders), whole);
            }
        }
    }
}
