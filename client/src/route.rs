//! The search for one partition's primary.

use std::time::Duration;

use stamplog_proto::v1;
use tokio::time::Instant;

use crate::{Error, ErrorCode};

/// A request that is overdue by this much starts the probing of other nodes.
pub(crate) const STALL: Duration = Duration::from_millis(250);

const MAX_GUESSES: usize = 8;
const BACKOFF_STEP: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_millis(40);

/// A node's word that `node` is the primary of `view`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hint {
    pub(crate) node: u32,
    pub(crate) view: u64,
}

impl Hint {
    pub(crate) fn of(route: &v1::Route) -> Option<Self> {
        route.primary.map(|node| Self { node, view: route.view })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Route {
    replicas: Vec<u32>,
    /// Where requests go now.
    target: u32,
    /// The highest view of any hint.
    view: Option<u64>,
    /// The place in `replicas` of the last blind guess. It is kept apart from `target`, or a
    /// replica that keeps naming a dead primary would hide the replicas after it.
    guess: usize,
    backoff: Duration,
    not_before: Option<Instant>,
    /// Whether a node has said that it is no replica, so that guessing may never find the primary.
    is_outdated: bool,
}

impl Route {
    /// `None` if the route has no replicas.
    pub(crate) fn new(route: &v1::Route) -> Option<Self> {
        let hint = Hint::of(route);
        let preferred = *route.replicas.first()?;
        Some(Self {
            replicas: route.replicas.clone(),
            target: hint.map_or(preferred, |hint| hint.node),
            view: hint.map(|hint| hint.view),
            guess: 0,
            backoff: Duration::ZERO,
            not_before: None,
            is_outdated: false,
        })
    }

    pub(crate) fn target(&self) -> u32 {
        self.target
    }

    /// The end of the backoff, if it is still to come.
    pub(crate) fn paused_until(&self, now: Instant) -> Option<Instant> {
        self.not_before.filter(|&end| end > now)
    }

    /// How long requests may get nowhere before all nodes are asked for the way.
    pub(crate) fn patience(&self) -> Duration {
        if self.is_outdated { Duration::ZERO } else { STALL }
    }

    pub(crate) fn on_success(&mut self) {
        (self.backoff, self.is_outdated) = (Duration::ZERO, false);
    }

    /// As [`Self::on_failure`], for an error that a request has met. The end of the pause that this
    /// begins wakes a producer, which then finds its patience gone.
    pub(crate) fn on_error(&mut self, error: &Error, hint: Option<Hint>, now: Instant) {
        // A replica that names no primary calls its partition unavailable.
        self.is_outdated |= hint.is_none() && error.code() == Some(ErrorCode::NotPrimary);
        self.on_failure(hint, now);
    }

    /// The target could not serve a request. Only news of a later view is followed at once.
    pub(crate) fn on_failure(&mut self, hint: Option<Hint>, now: Instant) {
        let failed = self.target;
        let news = hint.is_some_and(|hint| Some(hint.view) > self.view);
        if !hint.is_some_and(|hint| self.follow(hint)) {
            self.guess = (self.guess + 1) % self.replicas.len();
            if self.replicas[self.guess] == failed {
                self.guess = (self.guess + 1) % self.replicas.len();
            }
            self.target = self.replicas[self.guess];
        } else if news {
            return;
        }
        self.pause(now);
    }

    /// Takes a node's word on the replicas, which may have moved.
    pub(crate) fn set_replicas(&mut self, replicas: &[u32]) {
        if !replicas.is_empty() {
            replicas.clone_into(&mut self.replicas);
            self.is_outdated = false;
        }
    }

    /// Holds requests back for a little longer than the last time.
    pub(crate) fn pause(&mut self, now: Instant) {
        self.backoff = MAX_BACKOFF.min(self.backoff + BACKOFF_STEP);
        self.not_before = Some(now + self.backoff);
    }

    /// Takes a hint unless a later view is known, and says whether the target changed.
    ///
    /// A hint of the known view counts too: the target may be a guess that never answers.
    pub(crate) fn follow(&mut self, hint: Hint) -> bool {
        if Some(hint.view) < self.view {
            return false;
        }
        self.view = Some(hint.view);
        // The replicas that it knows may all move away in time.
        if !self.replicas.contains(&hint.node) {
            self.replicas.insert(0, hint.node);
            self.replicas.truncate(MAX_GUESSES);
        }
        let moved = self.target != hint.node;
        if moved {
            self.target = hint.node;
            self.not_before = None;
        }
        moved
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn led_by_0_in_view_5() -> Route {
        let replicas = vec![0, 1, 2, 3, 4];
        Route::new(&v1::Route { partition: 0, replicas, primary: Some(0), view: 5 }).unwrap()
    }

    #[test]
    fn only_a_later_view_is_followed_without_a_pause() {
        let (mut route, now) = (led_by_0_in_view_5(), Instant::now());
        route.on_failure(Some(Hint { node: 3, view: 6 }), now);
        assert_eq!((route.target(), route.paused_until(now)), (3, None));

        route.on_failure(Some(Hint { node: 0, view: 5 }), now);
        assert_eq!((route.target(), route.paused_until(now)), (1, Some(now + BACKOFF_STEP)));

        route.on_failure(Some(Hint { node: 3, view: 6 }), now);
        assert_eq!((route.target(), route.paused_until(now)), (3, Some(now + 2 * BACKOFF_STEP)));
    }

    #[test]
    fn only_a_node_that_is_no_replica_ends_the_patience() {
        let (mut route, now) = (led_by_0_in_view_5(), Instant::now());
        let not_primary = Error::coded(ErrorCode::NotPrimary, "ask another");
        route.on_error(&Error::coded(ErrorCode::Unavailable, "electing"), None, now);
        route.on_error(&not_primary, Some(Hint { node: 3, view: 6 }), now);
        assert_eq!(route.patience(), STALL);

        route.on_error(&not_primary, None, now);
        assert_eq!(route.patience(), Duration::ZERO);
        route.set_replicas(&[5, 6, 7]);
        assert_eq!(route.patience(), STALL);
    }

    #[test]
    fn hints_at_a_dead_primary_do_not_hide_other_replicas() {
        let (mut route, now) = (led_by_0_in_view_5(), Instant::now());
        let mut tried = Vec::new();
        for _ in 0..9 {
            route.on_failure((route.target() != 0).then_some(Hint { node: 0, view: 5 }), now);
            tried.push(route.target());
        }
        assert_eq!(tried, [1, 0, 2, 0, 3, 0, 4, 0, 1]);
        assert_eq!(route.paused_until(now), Some(now + MAX_BACKOFF));
    }
}
