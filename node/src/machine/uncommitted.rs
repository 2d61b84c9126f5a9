//! The commands that a log holds, and that may yet be cut from it.

use std::collections::VecDeque;

use bytes::Bytes;
use stamplog_vsr::{Entry, OpNumber};

#[derive(Default)]
pub(super) struct Uncommitted(VecDeque<Entry>);

impl Uncommitted {
    pub(super) fn push(&mut self, entry: &Entry) {
        // The payload is a slice of a whole frame or read, which must not be kept alive.
        self.0.push_back(Entry { payload: Bytes::copy_from_slice(&entry.payload), ..*entry });
    }

    pub(super) fn cut(&mut self, head: OpNumber) {
        self.0.retain(|entry| entry.op <= head);
    }

    pub(super) fn pop_through(&mut self, commit: OpNumber) -> Option<Entry> {
        self.0.pop_front_if(|entry| entry.op <= commit)
    }
}
