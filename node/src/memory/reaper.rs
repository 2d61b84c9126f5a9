//! Closes the connections that sit on memory while its pool is full. Their clients connect again and
//! retry. While there is room, a connection may be as slow as it likes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::sleep;

use super::{ALLOWANCE_BYTES, Account, Memory, QUARTERS, Side};

const ROUND: Duration = Duration::from_millis(250);

/// A round counts against a connection that moves less than this part of what it holds.
const LEAST_PROGRESS: usize = 32;

/// Stalled clients come back in waves, so the pressure is over only after this many rounds without.
const CALM_ROUNDS: u32 = 8;

const PATIENCE_ROUNDS: u32 = 2;
/// A request may be held up by the full pool itself, so a client with a record gets longer.
const PROVEN_PATIENCE_ROUNDS: u32 = 8;

/// For each connection that holds memory: all that it has moved, and its rounds without progress.
type Watchlist = BTreeMap<u64, (usize, u32)>;

impl Memory {
    /// Runs for as long as the node. It asks for thrift in each round under pressure, and always
    /// with a tight budget.
    pub(crate) async fn watch_pressure(self: Arc<Self>, set_thrift: impl Fn(bool)) {
        if self.shares.is_tight() {
            set_thrift(true);
        }
        loop {
            self.pressure.notified().await;
            let mut lists = [Side::Requests, Side::Answers].map(|side| (side, Watchlist::new()));
            let mut calm_rounds = 0;
            while calm_rounds < CALM_ROUNDS {
                calm_rounds += 1;
                for (side, list) in &mut lists {
                    if self.reap(*side, list) {
                        calm_rounds = 0;
                    }
                }
                if calm_rounds == 0 {
                    set_thrift(true);
                }
                sleep(ROUND).await;
            }
            set_thrift(self.shares.is_tight());
        }
    }

    /// One round. Says whether the pool is under pressure.
    fn reap(&self, side: Side, list: &mut Watchlist) -> bool {
        let former = std::mem::take(list);
        let is_pressed = self.pools[side as usize].is_pressed.swap(false, SeqCst);
        if !is_pressed && self.used(side) <= self.shares.pool() {
            return false;
        }
        let accounts: Vec<_> = self.accounts.lock().unwrap().values().cloned().collect();
        let mut stalled = Vec::new();
        for account in accounts.iter().filter_map(Weak::upgrade) {
            let (held, moved) = (account.share(side), account.moved(side));
            if held < ALLOWANCE_BYTES || account.is_excused(side) {
                continue;
            }
            let idle = former.get(&account.id).filter(|it| moved - it.0 < held / LEAST_PROGRESS);
            let rounds = idle.map_or(0, |(_, rounds)| rounds + 1);
            list.insert(account.id, (moved, rounds));
            if rounds >= patience(&account, side) {
                stalled.push((held, account));
            }
        }
        self.close_largest(side, stalled);
        // Whoever still has to wait says so again. The favour passes on, too.
        match side {
            Side::Answers => (0..QUARTERS.len()).rev().for_each(|tier| self.wake_readers(tier)),
            _ => self.blocked.lock().unwrap().wake_all(),
        }
        true
    }

    /// The smallest are likely to be long polls, or to be waiting for the memory of the largest.
    fn close_largest(&self, side: Side, mut stalled: Vec<(usize, Arc<Account>)>) {
        stalled.sort_by_key(|(held, _)| Reverse(*held));
        let total: usize = stalled.iter().map(|(held, _)| held).sum();
        if total < self.shares.pool() / 8 {
            return;
        }
        let (mut freed, mut count) = (0, 0);
        while freed < total - total / 4 {
            let (held, account) = &stalled[count];
            account.close();
            (freed, count) = (freed + held, count + 1);
        }
        let (what, first) =
            (if side == Side::Requests { "requests" } else { "answers" }, stalled[0].1.from);
        tracing::warn!(
            "the memory for {what} is full, so {count} stalled connections are closed, the largest \
             from {first}; if they are only slow, raise memory-budget"
        );
    }
}

fn patience(account: &Account, side: Side) -> u32 {
    match side == Side::Requests && account.is_proven(side) {
        true => PROVEN_PATIENCE_ROUNDS,
        false => PATIENCE_ROUNDS,
    }
}
