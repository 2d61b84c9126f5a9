//! What one connection holds of the budget.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use tokio::sync::Notify;

use super::{ALLOWANCE_BYTES, MODEST_BYTES, Memory, Side};

/// The most that is read from a socket before the pool is looked at again. It is more than the
/// buffer of a frame of HTTP/2, which is then filled without being zeroed first.
const READ_BYTES: usize = 4 << 20;

#[derive(Default)]
struct Tally {
    held: AtomicUsize,
    /// All that has come from or gone to the socket, and of requests also all that was freed.
    moved: AtomicUsize,
    most_held: AtomicUsize,
}

pub(crate) struct Account {
    memory: Arc<Memory>,
    pub(super) id: u64,
    pub(crate) from: IpAddr,
    tallies: [Tally; 3],
    /// How many of its writes wait for the node.
    excuses: AtomicUsize,
    /// Its answers have fallen below the allowance, or all answers below what it waits for.
    relieved: Arc<Notify>,
    is_closed: AtomicBool,
    /// The task that has the socket.
    waker: AtomicWaker,
}

impl Memory {
    pub(crate) fn open_account(self: &Arc<Self>, from: IpAddr) -> Arc<Account> {
        let (memory, id) = (self.clone(), self.next_id.fetch_add(1, SeqCst));
        let (tallies, excuses, relieved, is_closed, waker) = Default::default();
        let account =
            Arc::new(Account { memory, id, from, tallies, excuses, relieved, is_closed, waker });
        self.accounts.lock().unwrap().insert(id, Arc::downgrade(&account));
        account
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.memory.accounts.lock().unwrap().remove(&self.id);
        self.memory
            .readers
            .iter()
            .for_each(|waiting| drop(waiting.lock().unwrap().remove(&self.id)));
    }
}

impl Account {
    /// An empty one.
    pub(crate) fn lease(self: &Arc<Self>, side: Side) -> Lease {
        Lease { account: self.clone(), side, bytes: AtomicUsize::new(0) }
    }

    fn held(&self, side: Side) -> usize {
        self.tallies[side as usize].held.load(SeqCst)
    }

    /// All that it holds of a pool.
    pub(super) fn share(&self, pool: Side) -> usize {
        self.held(pool) + if pool == Side::Requests { self.held(Side::Calls) } else { 0 }
    }

    pub(super) fn moved(&self, side: Side) -> usize {
        self.tallies[side as usize].moved.load(SeqCst)
    }

    /// Notes progress, by which a slow client differs from a stalled one.
    pub(crate) fn on_moved(&self, side: Side, bytes: usize) {
        self.tallies[side as usize].moved.fetch_add(bytes, SeqCst);
    }

    /// Whether it has moved much more than a socket's buffers could have taken for it.
    pub(super) fn is_proven(&self, side: Side) -> bool {
        self.moved(side) > self.tallies[side as usize].most_held.load(SeqCst).saturating_mul(16)
    }

    /// While this lives, it is the node that keeps the connection's requests in memory.
    pub(crate) fn excuse(&self) -> Excuse<'_> {
        self.excuses.fetch_add(1, SeqCst);
        Excuse(&self.excuses)
    }

    pub(super) fn is_excused(&self, side: Side) -> bool {
        side == Side::Requests && self.excuses.load(SeqCst) > 0
    }

    pub(super) fn close(&self) {
        self.is_closed.store(true, SeqCst);
        self.waker.wake();
    }

    /// Ready once the connection has to go, to free its memory.
    pub(crate) fn poll_closed(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.waker.register(cx.waker());
        if self.is_closed.load(SeqCst) { Poll::Ready(()) } else { Poll::Pending }
    }

    /// How much it may hold of a pool that is full.
    fn allowance(&self, pool: Side) -> usize {
        let shares = self.memory.shares;
        let beyond = if pool == Side::Requests { shares.largest_request() } else { 0 };
        match self.memory.used(pool) < shares.pool() + beyond + shares.pool() / 4 {
            true => MODEST_BYTES,
            false => ALLOWANCE_BYTES,
        }
    }

    /// Whether even the room for one request beyond the pool is taken.
    pub(crate) fn is_overwhelmed(&self) -> bool {
        let shares = self.memory.shares;
        self.share(Side::Requests) >= self.allowance(Side::Requests)
            && self.memory.used(Side::Requests) >= shares.pool() + shares.largest_request()
    }

    /// How many bytes may be read from the socket now.
    pub(crate) fn poll_room(&self, cx: &mut Context<'_>) -> Poll<usize> {
        let memory = &self.memory;
        let has_room = || memory.used(Side::Requests) < memory.shares.pool();
        if has_room() {
            return Poll::Ready(READ_BYTES);
        }
        // Under the lock, so that no release passes unnoticed.
        let mut blocked = memory.blocked.lock().unwrap();
        match self.allowance(Side::Requests).saturating_sub(self.held(Side::Requests)) {
            _ if has_room() => Poll::Ready(READ_BYTES),
            0 if !self.is_overwhelmed() && *blocked.favoured.get_or_insert(self.id) == self.id => {
                Poll::Ready(READ_BYTES)
            }
            0 => {
                blocked.wakers.insert(self.id, cx.waker().clone());
                memory.press(Side::Requests);
                Poll::Pending
            }
            allowed => Poll::Ready(allowed),
        }
    }

    fn tier(&self) -> usize {
        match self.held(Side::Answers) >= ALLOWANCE_BYTES {
            true => 0,
            false => 1 + usize::from(self.is_proven(Side::Answers)),
        }
    }

    /// How many bytes of records it may read now, if any. Reads shrink as the pool fills.
    pub(crate) fn room_for_records(&self) -> Option<usize> {
        let free =
            self.memory.threshold(self.tier()).saturating_sub(self.memory.used(Side::Answers));
        (free > 0).then(|| (free / 4).max(ALLOWANCE_BYTES))
    }

    /// Whether these few bytes pass even so.
    pub(crate) fn is_within_allowance(&self, answer_bytes: usize) -> bool {
        self.held(Side::Answers) + answer_bytes < self.allowance(Side::Answers)
    }

    pub(crate) async fn wait_for_records(&self) {
        self.wait_for_answers(Self::tier, || self.room_for_records().is_some()).await;
    }

    /// A connection that leaves its answers in a full pool may begin no more, and nobody may in one
    /// that is far over.
    pub(crate) fn may_answer(&self) -> bool {
        let (used, pool) = (self.memory.used(Side::Answers), self.memory.shares.pool());
        used < pool || (self.held(Side::Answers) < ALLOWANCE_BYTES && used < pool + pool / 2)
    }

    pub(crate) async fn wait_for_call(&self) {
        self.wait_for_answers(|_| 2, || self.may_answer()).await;
    }

    async fn wait_for_answers(&self, tier: fn(&Self) -> usize, may_go: impl Fn() -> bool) {
        while !may_go() {
            let (relieved, awaited) = (self.relieved.notified(), tier(self));
            self.memory.readers[awaited].lock().unwrap().insert(self.id, self.relieved.clone());
            if !may_go() && tier(self) == awaited {
                self.memory.press(Side::Answers);
                relieved.await;
            }
        }
    }
}

pub(crate) struct Excuse<'a>(&'a AtomicUsize);

impl Drop for Excuse<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

/// Bytes that are charged to a connection until this is dropped. Charging never waits.
pub(crate) struct Lease {
    pub(crate) account: Arc<Account>,
    side: Side,
    bytes: AtomicUsize,
}

impl Lease {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(SeqCst)
    }

    pub(crate) fn grow(&self, bytes: usize) {
        let (account, side) = (&self.account, self.side as usize);
        account.memory.charge(self.side.pool(), bytes);
        let held = account.tallies[side].held.fetch_add(bytes, SeqCst) + bytes;
        account.tallies[side].most_held.fetch_max(held, SeqCst);
        self.bytes.fetch_add(bytes, SeqCst);
    }

    pub(crate) fn grow_to(&self, bytes: usize) {
        self.grow(bytes.saturating_sub(self.bytes()));
    }

    /// By at most what it has.
    pub(crate) fn shrink(&self, bytes: usize) {
        let (account, bytes) = (&self.account, self.take(bytes));
        if bytes == 0 {
            return;
        }
        if self.side == Side::Requests {
            account.on_moved(self.side, bytes);
        }
        let before = account.tallies[self.side as usize].held.fetch_sub(bytes, SeqCst);
        account.memory.release(self.side.pool(), account.id, bytes);
        if self.side == Side::Answers && before - bytes < ALLOWANCE_BYTES {
            account.relieved.notify_waiters();
        }
    }

    pub(crate) fn clear(&self) {
        self.shrink(usize::MAX);
    }

    /// Grows by `bytes`, with as many of them as `source` has.
    pub(crate) fn take_over(&self, source: &Self, bytes: usize) {
        let moved = source.take(bytes);
        self.bytes.fetch_add(moved, SeqCst);
        if bytes > moved {
            self.grow(bytes - moved);
        }
    }

    fn take(&self, bytes: usize) -> usize {
        let (Ok(had) | Err(had)) =
            self.bytes.try_update(SeqCst, SeqCst, |had| Some(had.saturating_sub(bytes)));
        had.min(bytes)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.clear();
    }
}
