//! Tells a job what has been cut since it was made.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use stamplog_vsr::OpNumber;

const NOTHING_CUT: OpNumber = OpNumber(u64::MAX);

/// The time between two cuts. Once it has ended, it holds the head that the cut left and the next
/// era. A log keeps only its current era, so the past lasts only as long as some job needs it.
#[derive(Default)]
pub(super) struct Era(Mutex<Option<(OpNumber, Arc<Era>)>>);

impl Era {
    /// Begins a new era. Call it before touching the files.
    pub(super) fn cut(current: &mut Arc<Self>, head: OpNumber) {
        let next = Arc::new(Self::default());
        *current.end() = Some((head, Arc::clone(&next)));
        *current = next;
    }

    /// Keeps existing jobs from changing any more files, without taking entries from them.
    pub(super) fn fence(current: &mut Arc<Self>) {
        Self::cut(current, NOTHING_CUT);
    }

    /// The entries up to this op have not been cut since the era began.
    pub(super) fn intact_through(&self) -> OpNumber {
        let mut lowest = NOTHING_CUT;
        let mut end = self.end().clone();
        while let Some((head, next)) = end {
            lowest = lowest.min(head);
            end = next.end().clone();
        }
        lowest
    }

    /// Runs `change` unless the era has ended. A cut waits for it, so it must not sync.
    pub(super) fn unless_ended<T>(&self, change: impl FnOnce() -> T) -> Option<T> {
        let end = self.end();
        end.is_none().then(change)
    }

    fn end(&self) -> MutexGuard<'_, Option<(OpNumber, Arc<Self>)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
