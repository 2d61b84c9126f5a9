//! The node's one budget for the buffers whose size its clients decide.
//!
//! It is split into shares, so that no stage waits for memory that only a later one could free.
//! The two whose release is up to a client, requests and answers, are charged to connections. When
//! one of those is full, further bytes wait, and `reaper` closes the connections that sit on it.

mod account;
mod reaper;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};
use std::task::Waker;

pub(crate) use account::{Account, Lease};
use stamplog_proto::batch::MAX_DECOMPRESSED_BYTES;
use stamplog_proto::v1::{Error, ErrorCode};
use tokio::sync::Notify;

pub(crate) const LEAST_BUDGET_BYTES: usize = 128 << 20;

/// A connection may always hold this much, so that small requests pass whatever the others do.
const ALLOWANCE_BYTES: usize = 32 << 10;

/// And this much, while a reserve of a quarter beyond its pool lasts, so that usual batches do too.
const MODEST_BYTES: usize = 256 << 10;

/// How a budget is spent.
#[derive(Clone, Copy)]
pub(crate) struct Shares(pub(crate) usize);

impl Shares {
    /// For writes that have yet to commit. More would only make them wait longer.
    pub(crate) fn writes(self) -> usize {
        (self.0 / 8).min(64 << 20)
    }

    /// One request may exceed the share of requests by its own size.
    pub(crate) fn largest_request(self) -> usize {
        self.0 / 8
    }

    /// Each may exceed the share of answers by one batch.
    pub(crate) fn reads(self) -> usize {
        (self.0 / (64 << 20)).clamp(2, 16)
    }

    /// Each takes the records, and as much again for the decoder's window.
    pub(crate) fn decompressions(self) -> usize {
        (self.0 / 8 / (2 * MAX_DECOMPRESSED_BYTES)).clamp(1, 4)
    }

    /// For what is read from the object store, and again for what is on its way there.
    pub(crate) fn tier(self) -> usize {
        self.0 / 8
    }

    /// The largest block of an object that leaves the cache room to read ahead.
    pub(crate) fn block(self) -> usize {
        self.tier() / 16
    }

    /// The freed buffers that the allocator would keep from a sudden crowd could double such a budget.
    pub(crate) fn is_tight(self) -> bool {
        self.0 < 512 << 20
    }

    pub(crate) fn hashes(self) -> usize {
        (self.0 >> 30).clamp(1, 4)
    }

    /// For requests, and again for answers.
    pub(crate) fn pool(self) -> usize {
        self.0 / 4
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Side {
    /// From their first byte until they are answered, or queued as writes.
    Requests,
    /// From their read until the socket has taken them.
    Answers,
    /// What open calls take beside their bytes. It is in the pool of requests, but never stops a
    /// socket from being read: a long poll must not hold up a heartbeat.
    Calls,
}

impl Side {
    fn pool(self) -> Self {
        if self == Self::Calls { Self::Requests } else { self }
    }
}

#[derive(Default)]
struct Pool {
    used: AtomicUsize,
    /// It has been overfull, or someone has had to wait, since the reaper last looked.
    is_pressed: AtomicBool,
}

/// The connections that wait to read from their sockets.
#[derive(Default)]
struct Blocked {
    wakers: BTreeMap<u64, Waker>,
    /// This one may read on. Otherwise the pool could be full of requests of which none is whole.
    favoured: Option<u64>,
}

/// How many quarters of the pool of answers may be in use when a connection begins another. One that
/// has yet to take its last gets least, and the last quarter is for those known to take theirs.
const QUARTERS: [usize; 3] = [2, 3, 4];

pub(crate) struct Memory {
    shares: Shares,
    pools: [Pool; 2],
    blocked: Mutex<Blocked>,
    /// For each of [`QUARTERS`], the connections that wait for the answers to fall below it.
    readers: [Mutex<BTreeMap<u64, Arc<Notify>>>; 3],
    pressure: Notify,
    accounts: Mutex<BTreeMap<u64, Weak<Account>>>,
    next_id: AtomicU64,
}

impl Memory {
    pub(crate) fn new(shares: Shares) -> Self {
        let (pools, blocked, readers, pressure, accounts, next_id) = Default::default();
        Self { shares, pools, blocked, readers, pressure, accounts, next_id }
    }

    pub(crate) fn used(&self, side: Side) -> usize {
        self.pools[side as usize].used.load(SeqCst)
    }

    fn threshold(&self, tier: usize) -> usize {
        self.shares.pool() / 4 * QUARTERS[tier]
    }

    /// The oldest connections first. One that stalls is closed, and comes back as the youngest.
    fn wake_readers(&self, tier: usize) {
        let waiting = std::mem::take(&mut *self.readers[tier].lock().unwrap());
        waiting.into_values().for_each(|bell| bell.notify_waiters());
    }

    fn press(&self, side: Side) {
        self.pools[side as usize].is_pressed.store(true, SeqCst);
        self.pressure.notify_one();
    }

    fn charge(&self, side: Side, bytes: usize) {
        if self.pools[side as usize].used.fetch_add(bytes, SeqCst) + bytes > self.shares.pool() {
            self.press(side);
        }
    }

    fn release(&self, side: Side, account: u64, bytes: usize) {
        let before = self.pools[side as usize].used.fetch_sub(bytes, SeqCst);
        let fell_below = |threshold| (before - bytes + 1..=before).contains(&threshold);
        match side {
            Side::Answers => {
                for tier in (0..QUARTERS.len()).rev().filter(|&it| fell_below(self.threshold(it))) {
                    self.wake_readers(tier);
                }
            }
            Side::Requests if before >= self.shares.pool() => {
                let mut blocked = self.blocked.lock().unwrap();
                match fell_below(self.shares.pool()) || blocked.favoured == Some(account) {
                    true => blocked.wake_all(),
                    false => blocked.wakers.remove(&account).into_iter().for_each(Waker::wake),
                }
            }
            Side::Requests | Side::Calls => {}
        }
    }
}

impl Blocked {
    fn wake_all(&mut self) {
        std::mem::take(self).wakers.into_values().for_each(Waker::wake);
    }
}

/// For a read that cannot wait for memory, since it holds some.
pub(crate) fn no_room_for_answers() -> Error {
    Error::new(ErrorCode::Unavailable, "the node has no memory left for answers")
}
