//! A primary's judgement of which members are overdue. It is the only state of a group that is not
//! replicated, so a new primary starts it afresh.

use std::collections::BTreeMap;
use std::time::Duration;

use stamplog_proto::peer::{Silence, StoredMember};
use stamplog_vsr::View;
use tokio::time::Instant;

/// After a longer pause between two sweeps, it is this node that may not have been listening.
const STALL: Duration = Duration::from_secs(1);

/// Members are known here by when they joined, which no two of a coordinator share.
#[derive(Default)]
pub(super) struct Timers {
    sessions: BTreeMap<u64, Instant>,
    heartbeats: BTreeMap<u64, Instant>,
    /// By member, and by when the partitions were revoked.
    revocations: BTreeMap<(u64, u64), Instant>,
    last_sweep: Option<(View, Instant)>,
}

/// One pass over all members. The timers of those that it is not shown are dropped.
pub(super) struct Sweep<'a> {
    timers: &'a mut Timers,
    before: Timers,
    now: Instant,
    takes_over: bool,
}

impl Timers {
    pub(super) fn is_empty(&self) -> bool {
        self.sessions.is_empty()
    }

    pub(super) fn on_heartbeat(&mut self, member: &StoredMember, now: Instant) {
        self.sessions.insert(member.joined_at, now + millis(member.session_timeout_ms));
        self.heartbeats.insert(member.joined_at, now);
    }

    pub(super) fn silence(&self, member: &StoredMember) -> Option<Silence> {
        let ms = self.heartbeats.get(&member.joined_at)?.elapsed().as_millis();
        Some(Silence { member: member.id, ms: ms.try_into().unwrap_or(u32::MAX) })
    }

    pub(super) fn sweep(&mut self, view: View, now: Instant) -> Sweep<'_> {
        let mut before = std::mem::take(self);
        self.last_sweep = Some((view, now));
        let takes_over =
            before.last_sweep.is_none_or(|(last, at)| last != view || now > at + STALL);
        if takes_over {
            before.revocations.clear();
        }
        Sweep { timers: self, before, now, takes_over }
    }
}

impl Sweep<'_> {
    pub(super) fn is_silent(&mut self, member: &StoredMember) -> bool {
        let timeout = millis(member.session_timeout_ms);
        let known = self.before.sessions.get(&member.joined_at).copied();
        // A live member is already knocking, so it needs less than its whole timeout. A dead one
        // may have used up nearly all of it under the last primary.
        let grace = self.takes_over.then(|| self.now + timeout * 2 / 3);
        let deadline = known.max(grace).unwrap_or(self.now + timeout);
        self.timers.sessions.insert(member.joined_at, deadline);
        self.timers.heartbeats.extend(self.before.heartbeats.remove_entry(&member.joined_at));
        self.now >= deadline
    }

    pub(super) fn is_withholding(&mut self, member: &StoredMember, revoked_at: u64) -> bool {
        let key = (member.joined_at, revoked_at);
        let known = self.before.revocations.get(&key).copied();
        let deadline = known.unwrap_or(self.now + millis(member.release_timeout_ms));
        self.timers.revocations.insert(key, deadline);
        self.now >= deadline
    }
}

fn millis(ms: u32) -> Duration {
    Duration::from_millis(ms.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::groups::members::DEFAULT_SESSION_TIMEOUT_MS;

    fn member() -> StoredMember {
        let session_timeout_ms = DEFAULT_SESSION_TIMEOUT_MS;
        StoredMember { session_timeout_ms, release_timeout_ms: 2000, ..StoredMember::default() }
    }

    /// The first sweep, of one every 100 ms from `from_ms` on, that finds the member overdue.
    fn overdue_at(
        timers: &mut Timers,
        (view, start, from_ms): (u64, Instant, u32),
        is_overdue: impl Fn(&mut Sweep) -> bool,
    ) -> Option<u32> {
        let mut times = (from_ms..from_ms + 60_000).step_by(100);
        times.find(|&ms| is_overdue(&mut timers.sweep(View(view), start + millis(ms))))
    }

    #[test]
    fn a_failover_at_the_worst_moment_leaves_a_dead_member_found_within_ten_seconds() {
        let (mut first, start) = (Timers::default(), Instant::now());
        let is_silent = |sweep: &mut Sweep| sweep.is_silent(&member());
        first.on_heartbeat(&member(), start);
        assert_eq!(overdue_at(&mut first, (1, start, 0), is_silent), Some(5000));
        // The primary freezes just before that, and is replaced 1.3 s later.
        assert_eq!(overdue_at(&mut Timers::default(), (2, start, 6300), is_silent), Some(9700));
    }

    #[test]
    fn a_primary_that_was_paused_removes_nobody_for_its_own_silence() {
        let (mut timers, start) = (Timers::default(), Instant::now());
        timers.on_heartbeat(&member(), start);
        assert!(!timers.sweep(View(1), start).is_silent(&member()));
        let found = overdue_at(&mut timers, (1, start, 60_000), |sweep| sweep.is_silent(&member()));
        assert_eq!(found, Some(63_400));
    }

    #[test]
    fn each_revocation_has_its_own_time() {
        let (mut timers, start) = (Timers::default(), Instant::now());
        let found = overdue_at(&mut timers, (1, start, 0), |s| s.is_withholding(&member(), 7));
        assert_eq!(found, Some(2000));
        let found = overdue_at(&mut timers, (1, start, 2100), |s| s.is_withholding(&member(), 8));
        assert_eq!(found, Some(4100));
    }
}
