//! The reader as a state machine without I/O: which node to ask for what, and what answers mean.
//!
//! A node has at most one long poll outstanding, for all the partitions that it leads. A partition
//! that moves there meanwhile does not wait for that poll's end, nor cancel it: it is read by
//! fetches that return at once, until it has caught up, and then joins the next long poll.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use stamplog_proto::name::TopicName;
use stamplog_proto::v1::{self, FetchPosition, FetchRequest, FetchResponse};
use tokio::time::Instant;

use super::piece::Piece;
use super::{ReaderOptions, Reset};
use crate::error::Cause;
use crate::locate::{Located, deleted};
use crate::pool::Failure;
use crate::route::{Hint, Route, STALL};
use crate::time::after;
use crate::{Error, ErrorCode, Overtaken};

/// A commit ends a long poll at once. This bounds how long a silent primary goes unnoticed.
const LONG_POLL: Duration = Duration::from_secs(1);

/// Names a fetch among those that are outstanding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slot {
    pub(super) node: u32,
    long: bool,
}

/// What is handed to the reader: the pieces, then the error.
#[derive(Default)]
pub(crate) struct Parcel {
    pub(crate) pieces: Vec<Piece>,
    pub(crate) error: Option<Error>,
}

/// What to read of a partition.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub(crate) offsets: Range<u64>,
    /// It begins wherever the records do, so it misses none that are removed before its first.
    pub(crate) floats: bool,
}

/// What `tick` asks of the driver.
#[derive(Default)]
pub(super) struct Plan {
    pub(super) fetches: Vec<(Slot, FetchRequest)>,
    /// A partition has been without a primary for the timeout. The search goes on.
    pub(super) error: Option<Error>,
    /// When to tick again.
    pub(super) alarm: Option<Instant>,
    /// Whether some partition's primary is in doubt.
    pub(super) probe: bool,
}

struct Cursor {
    route: Route,
    /// What is still to be fetched.
    offsets: Range<u64>,
    /// It began wherever the records did, and has got none yet. So it misses none that are removed.
    floats: bool,
    /// The fetch that covers it, and since when.
    asked: Option<(Slot, Instant)>,
    /// Whether the target's last answer was that it has no more.
    caught_up: bool,
    /// The time spent on failures since the last success. It is added up rather than read off the
    /// clock, so that a caller who stops reading for a while does not use up the timeout.
    lost: Duration,
    cause: Cause,
    /// When it last got records, counted in answers. Those served longest ago are asked first.
    served: u64,
}

impl Cursor {
    fn new(route: Route, Span { offsets, floats }: Span) -> Self {
        Self {
            route,
            offsets,
            floats,
            asked: None,
            caught_up: false,
            lost: Duration::ZERO,
            cause: Cause::default(),
            served: 0,
        }
    }

    /// Moves past what has been removed from a partition that now has the offsets `left`.
    fn skip(&mut self, partition: u32, left: Range<u64>, reset: Reset) -> Result<Piece, Overtaken> {
        let offset = self.offsets.start;
        let next = match reset {
            _ if self.floats => left.start,
            Reset::Start => left.start,
            Reset::End => left.end.max(left.start),
            Reset::Fail => return Err(Overtaken { partition, offset, start_offset: left.start }),
        };
        self.offsets.start = next.min(self.offsets.end);
        Ok(Piece::skipped(partition, offset..self.offsets.start, !self.floats))
    }

    /// Leaves its fetch without a result.
    fn give_up(&mut self, now: Instant) {
        if let Some((_, since)) = self.asked.take() {
            self.lost += self.route.paused_until(now).unwrap_or(now) - since;
        }
        self.caught_up = false;
    }
}

pub(super) struct State {
    topic: TopicName,
    topic_id: u64,
    max_bytes: u32,
    read_uncommitted: bool,
    reset: Reset,
    timeout: Duration,
    long_poll: Duration,
    /// By partition. One that has been fetched to its end is removed.
    cursors: BTreeMap<u32, Cursor>,
    outstanding: BTreeSet<Slot>,
    answers: u64,
    /// When `tick` last asked to be called.
    alarm: Option<Instant>,
}

impl State {
    pub(super) fn new(topic: &Located, options: &ReaderOptions, timeout: Duration) -> Self {
        Self {
            topic: topic.name.clone(),
            topic_id: topic.id,
            max_bytes: options.max_bytes as u32,
            reset: options.reset,
            read_uncommitted: options.read_uncommitted,
            timeout,
            long_poll: LONG_POLL.min(timeout / 2),
            cursors: BTreeMap::new(),
            outstanding: BTreeSet::new(),
            answers: 0,
            alarm: None,
        }
    }

    pub(super) fn add(&mut self, partition: u32, route: Route, span: Span) {
        if !span.offsets.is_empty() {
            self.cursors.insert(partition, Cursor::new(route, span));
        }
    }

    pub(super) fn remove(&mut self, partition: u32) {
        self.cursors.remove(&partition);
    }

    pub(super) fn end_at(&mut self, partition: u32, end: u64) {
        let Some(Cursor { offsets, .. }) = self.cursors.get_mut(&partition) else { return };
        offsets.end = offsets.end.min(end);
        if offsets.is_empty() {
            self.remove(partition);
        }
    }

    pub(super) fn has(&self, partition: u32) -> bool {
        self.cursors.contains_key(&partition)
    }

    pub(super) fn is_done(&self) -> bool {
        self.cursors.is_empty()
    }

    /// Plans fetches and checks the timeout. Not called while the reader is behind.
    pub(super) fn tick(&mut self, now: Instant) -> Plan {
        self.discount_absence(now);
        let error = self.check_timeout(now);
        let mut plan = Plan { fetches: self.start_fetches(now), error, ..Plan::default() };
        for cursor in self.cursors.values() {
            let (overdue, expiry) = match cursor.asked {
                Some((slot, since)) => (
                    Some(since + self.wait(slot) + STALL),
                    Some(after(since, self.timeout.saturating_sub(cursor.lost))),
                ),
                None => (None, None),
            };
            plan.probe |=
                cursor.lost >= cursor.route.patience() || overdue.is_some_and(|at| at <= now);
            let times = [overdue, expiry, cursor.route.paused_until(now), plan.alarm];
            plan.alarm = times.into_iter().flatten().filter(|&at| at > now).min();
        }
        self.alarm = plan.alarm;
        plan
    }

    /// An alarm that is long past means that this process was stopped, or its runtime blocked,
    /// say on a full pipe. That time is not held against the nodes.
    fn discount_absence(&mut self, now: Instant) {
        if let Some(alarm) = self.alarm.take_if(|alarm| now > *alarm + STALL) {
            for (_, since) in self.cursors.values_mut().flat_map(|cursor| &mut cursor.asked) {
                *since += now - alarm;
            }
        }
    }

    fn wait(&self, slot: Slot) -> Duration {
        if slot.long { self.long_poll } else { Duration::ZERO }
    }

    fn check_timeout(&mut self, now: Instant) -> Option<Error> {
        let (partition, cursor) = self.cursors.iter_mut().find(|(_, cursor)| {
            let waiting = cursor.asked.map_or(Duration::ZERO, |(_, since)| now - since);
            cursor.lost + waiting >= self.timeout
        })?;
        cursor.cause.note_silence(format_args!("node {}", cursor.route.target()));
        let what = format!("could not read partition {partition} of {}", self.topic);
        let error = cursor.cause.timed_out(what, self.timeout);
        // One error stands for all the partitions that share the outage.
        for cursor in self.cursors.values_mut() {
            cursor.lost = Duration::ZERO;
            cursor.asked = cursor.asked.map(|(slot, _)| (slot, now));
        }
        Some(error)
    }

    fn start_fetches(&mut self, now: Instant) -> Vec<(Slot, FetchRequest)> {
        let mut turns: BTreeMap<Slot, Vec<(u64, FetchPosition)>> = BTreeMap::new();
        for (&partition, cursor) in &mut self.cursors {
            let node = cursor.route.target();
            let slot = Slot { node, long: !self.outstanding.contains(&Slot { node, long: true }) };
            if cursor.asked.is_none()
                && cursor.route.paused_until(now).is_none()
                && (slot.long || !(cursor.caught_up || self.outstanding.contains(&slot)))
            {
                cursor.asked = Some((slot, now));
                let position = FetchPosition { partition, offset: cursor.offsets.start };
                turns.entry(slot).or_default().push((cursor.served, position));
            }
        }
        self.outstanding.extend(turns.keys());
        let requests = turns.into_iter().map(|(slot, mut turns)| {
            turns.sort_by_key(|&(served, _)| served);
            let request = FetchRequest {
                topic_id: self.topic_id,
                positions: turns.into_iter().map(|(_, position)| position).collect(),
                max_bytes: self.max_bytes,
                max_wait_ms: self.wait(slot).as_millis() as u32,
                read_uncommitted: self.read_uncommitted,
                auto_commit: None,
            };
            (slot, request)
        });
        requests.collect()
    }

    /// Takes the end of a fetch. An error in the parcel is final.
    pub(super) fn on_answer(
        &mut self,
        slot: Slot,
        answer: Result<FetchResponse, Failure>,
        now: Instant,
    ) -> Parcel {
        self.discount_absence(now);
        self.outstanding.remove(&slot);
        self.answers += 1;
        let (partitions, failure) = match answer {
            Ok(response) => (response.partitions, None),
            Err(failure) => (Vec::new(), Some(failure)),
        };
        let mut fetched: BTreeMap<_, _> =
            partitions.into_iter().map(|fetched| (fetched.partition, fetched)).collect();

        let mut parcel = Parcel::default();
        for (&partition, cursor) in &mut self.cursors {
            if cursor.asked.is_none_or(|(asked, _)| asked != slot) {
                continue;
            }
            let mut fetched = fetched.remove(&partition).unwrap_or_default();
            // Records beyond what auto-commit has stored would be delivered again after a crash.
            let end = cursor.offsets.end.min(fetched.committed.unwrap_or(u64::MAX));
            for chunk in fetched.chunks.iter().filter(|it| it.base_offset != it.end_offset) {
                if cursor.offsets.start >= end {
                    break;
                }
                match Piece::new(partition, chunk, cursor.offsets.start..end) {
                    Ok(piece) => {
                        cursor.offsets.start = piece.end();
                        cursor.served = self.answers;
                        cursor.floats = false;
                        parcel.pieces.push(piece);
                    }
                    Err(error) => return Parcel { error: Some(error), ..parcel },
                }
            }
            let start = fetched.error.as_ref().and_then(|error| error.start_offset);
            let start = start.filter(|&start| start > cursor.offsets.start);
            if let Some(start) = start.filter(|_| !cursor.offsets.is_empty()) {
                match cursor.skip(partition, start..fetched.end_offset, self.reset) {
                    Ok(piece) => parcel.pieces.push(piece),
                    Err(it) => return Parcel { error: Some(it.into_error(&self.topic)), ..parcel },
                }
                fetched.error = None;
            }
            match fetched.error.as_ref().map(Failure::from).or_else(|| failure.clone()) {
                // Trouble beyond the end is none of this reader's.
                _ if cursor.offsets.is_empty() => {}
                None => {
                    cursor.route.on_success();
                    cursor.asked = None;
                    cursor.caught_up = fetched.chunks.is_empty() && start.is_none();
                    cursor.lost = Duration::ZERO;
                    cursor.cause = Cause::default();
                }
                // The sequence is stale if another commit of the consumer came first.
                Some(Failure { error, hint })
                    if error.is_transient() || error.code() == Some(ErrorCode::StaleSequence) =>
                {
                    cursor.cause.note(&error);
                    cursor.route.on_error(&error, hint, now);
                    cursor.give_up(now);
                }
                // The node knows no name for a topic that is gone.
                Some(Failure { error, .. }) if error.code() == Some(ErrorCode::UnknownTopic) => {
                    return Parcel { error: Some(deleted(&self.topic)), ..parcel };
                }
                Some(Failure { error, .. }) => return Parcel { error: Some(error), ..parcel },
            }
        }
        self.cursors.retain(|_, cursor| !cursor.offsets.is_empty());
        parcel
    }

    pub(super) fn on_routes(&mut self, routes: &[v1::Route], now: Instant) {
        self.discount_absence(now);
        for route in routes {
            let Some(cursor) = self.cursors.get_mut(&route.partition) else { continue };
            cursor.route.set_replicas(&route.replicas);
            if Hint::of(route).is_some_and(|hint| cursor.route.follow(hint)) {
                cursor.give_up(now);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::locate::Rules;

    #[test]
    fn a_reader_whose_replicas_have_moved_away_asks_the_way_at_once() {
        let on = |node, view| v1::Route {
            partition: 0,
            replicas: vec![node],
            primary: Some(node),
            view,
        };
        let topic = Located {
            name: TopicName::parse("t", "s").unwrap(),
            id: 1,
            routes: Vec::new(),
            max_record_bytes: 100,
            rules: Rules::of(&v1::Topic::default()),
            ranges: None,
        };
        let mut state = State::new(&topic, &ReaderOptions::default(), Duration::from_secs(30));
        state.add(0, Route::new(&on(0, 0)).unwrap(), Span { offsets: 0..9, floats: false });
        let now = Instant::now();
        let plan = state.tick(now);
        assert!(!plan.probe);

        let refusal = Error::coded(ErrorCode::NotPrimary, "it is on other nodes");
        state.on_answer(plan.fetches[0].0, Err(refusal.into()), now);
        assert!(state.tick(now).probe);

        state.on_routes(&[on(4, 1)], now);
        let plan = state.tick(now);
        assert_eq!((plan.probe, plan.fetches[0].0.node), (false, 4));
    }
}
