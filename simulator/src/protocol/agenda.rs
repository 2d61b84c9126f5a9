//! What is going to happen, in the order of time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Hundredths of a tick.
pub(super) type Time = u64;
pub(super) const TICK: Time = 100;

pub(super) struct Agenda<E> {
    now: Time,
    added: u64,
    /// Each event's time, its turn among those of that time, and its slot.
    order: BinaryHeap<Reverse<(Time, u64, usize)>>,
    slots: Vec<Option<E>>,
    free: Vec<usize>,
}

impl<E> Agenda<E> {
    pub(super) fn new() -> Self {
        Self { now: 0, added: 0, order: BinaryHeap::new(), slots: Vec::new(), free: Vec::new() }
    }

    pub(super) fn now(&self) -> Time {
        self.now
    }

    pub(super) fn after(&mut self, delay: Time, event: E) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(event);
        self.added += 1;
        self.order.push(Reverse((self.now + delay, self.added, slot)));
    }

    /// Moves time on to the next event, or to `limit` if there is none until then.
    pub(super) fn next(&mut self, limit: Time) -> Option<E> {
        if self.order.peek().is_none_or(|Reverse((time, ..))| *time > limit) {
            self.now = limit;
            return None;
        }
        let Reverse((time, _, slot)) = self.order.pop()?;
        self.now = time;
        self.free.push(slot);
        self.slots[slot].take()
    }
}
