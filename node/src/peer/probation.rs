//! Keeps primaries from returning to a node that keeps failing.
//!
//! Each return would end in another failover. That costs a second of silence, and starts the timers
//! of a coordinator anew, so a rebalance that waits for a dead member might never end.

use std::time::Duration;

use tokio::time::Instant;

/// As in a restart that is tried twice.
const FREE_FAILURES: u32 = 2;
const FIRST_TERM: Duration = Duration::from_secs(10);
const LONGEST_TERM: Duration = Duration::from_secs(300);
/// It is longer than any term, or a node that fails soon after each would get a new start.
const MEMORY: Duration = Duration::from_secs(600);

/// One node's recent failures, as this one has seen them.
#[derive(Default)]
pub(super) struct Probation {
    incarnation: u64,
    failures: u32,
    up_since: Option<Instant>,
    down_since: Option<Instant>,
}

impl Probation {
    pub(super) fn on_down(&mut self, now: Instant) {
        if let Some(since) = self.up_since.take() {
            self.down_since = Some(now);
            if now - since >= MEMORY {
                self.failures = 0;
            }
        }
    }

    /// An absence counts when it ends, unless this node was alone in it, or the other is a new one.
    pub(super) fn on_up(&mut self, incarnation: u64, alone_at: Option<Instant>, now: Instant) {
        if incarnation != self.incarnation {
            *self = Self { incarnation, ..Self::default() };
        }
        if self.down_since.take().is_some_and(|since| alone_at < Some(since)) {
            self.failures = self.failures.saturating_add(1);
        }
        self.up_since.get_or_insert(now);
    }

    pub(super) fn is_over(&self, now: Instant) -> bool {
        let Some(doublings) = self.failures.checked_sub(FREE_FAILURES + 1) else { return true };
        let term = LONGEST_TERM.min(FIRST_TERM.saturating_mul(2u32.saturating_pow(doublings)));
        self.up_since.is_some_and(|since| now - since >= term)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lets the node fail and return, and gives the seconds until its probation is over.
    fn fail(probation: &mut Probation, now: &mut Instant) -> u64 {
        (0..2).for_each(|_| probation.on_down(*now));
        (0..2).for_each(|_| probation.on_up(0, None, *now));
        let term = (0..1000).find(|&it| probation.is_over(*now + Duration::from_secs(it))).unwrap();
        *now += Duration::from_secs(term + 1);
        term
    }

    #[test]
    fn the_term_doubles_from_the_third_failure_and_a_long_calm_ends_that() {
        let (mut probation, mut now) = (Probation::default(), Instant::now());
        probation.on_up(0, None, now);
        let terms: Vec<_> = (0..100).map(|_| fail(&mut probation, &mut now)).collect();
        assert_eq!(terms[..9], [0, 0, 10, 20, 40, 80, 160, 300, 300]);
        assert_eq!(terms[99], 300);

        now += MEMORY;
        assert_eq!(fail(&mut probation, &mut now), 0);
    }

    fn after_two_failures() -> (Probation, Instant) {
        let (mut probation, mut now) = (Probation::default(), Instant::now());
        probation.on_up(0, None, now);
        (0..2).for_each(|_| assert_eq!(fail(&mut probation, &mut now), 0));
        probation.on_down(now);
        (probation, now)
    }

    #[test]
    fn time_spent_down_does_not_count() {
        let (mut probation, now) = after_two_failures();
        let later = now + MEMORY;
        probation.on_up(0, Some(now - FIRST_TERM / 10), later);
        assert!(!probation.is_over(later) && probation.is_over(later + FIRST_TERM));
    }

    #[test]
    fn neither_our_own_isolation_nor_a_replaced_directory_is_held_against_a_node() {
        for (incarnation, is_alone) in [(0, true), (1, false)] {
            let (mut probation, now) = after_two_failures();
            probation.on_up(incarnation, is_alone.then_some(now), now);
            assert!(probation.is_over(now));
        }
    }
}
