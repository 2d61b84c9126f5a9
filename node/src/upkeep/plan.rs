//! What a topic's settings ask of one partition now.
//!
//! Age is reckoned from when the primary appended a record, never from the record's own timestamp.

use std::sync::Arc;

use stamplog_proto::peer::{Compaction, Control, Upload};
use stamplog_storage::Span;
use stamplog_vsr::{Offset, OpNumber};

use super::stretches::Stretches;
use crate::machine::TopicSettings;

/// A segment takes appends for at most this share of the retention time, so a record outlives that
/// time by no more.
const ROLLS_PER_RETENTION: u64 = 8;
/// An append time that lies this far ahead came from a wrong clock, and says nothing.
pub(super) const CLOCK_SLACK_MS: i64 = 60_000;
/// Unless as much again is new, compacted records are written again no faster than this.
const REWRITE_BYTES_PER_MS: u64 = 1 << 10;

/// A partition as its primary has it.
pub(super) struct Shape {
    pub(super) uploads: Arc<Vec<Upload>>,
    /// Where the log's own records begin.
    pub(super) local: Offset,
    pub(super) stretches: Stretches,
    pub(super) spans: Vec<Span>,
    pub(super) base: OpNumber,
    pub(super) start: Offset,
    pub(super) commit: OpNumber,
    /// Where the open transactions' records begin, if there are any. They are left alone.
    pub(super) open_from: Option<Offset>,
    /// The last order to compact has not been carried out yet.
    pub(super) is_compacting: bool,
}

impl Shape {
    fn is_settled(&self, span: &Span) -> bool {
        span.end.op <= self.commit && self.open_from.is_none_or(|from| span.end.end_offset <= from)
    }
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Plan {
    pub(super) control: Option<Control>,
    /// When the passing of time alone could change the plan.
    pub(super) due_ms: Option<i64>,
}

/// What can be deleted as a whole.
struct Piece {
    end: Offset,
    bytes: u64,
    appended_ms: Option<i64>,
    is_committed: bool,
}

pub(super) fn has_policy(settings: &TopicSettings) -> bool {
    settings.compact
        || settings.tiered
        || settings.retention_ms.is_some()
        || settings.retention_bytes.is_some()
}

struct Clock {
    now_ms: i64,
    due_ms: Option<i64>,
}

impl Clock {
    /// Whether `wait_ms` have passed since `since_ms`. If not, notes when they will have.
    fn has_passed(&mut self, since_ms: i64, wait_ms: u64) -> bool {
        let due_ms = since_ms.saturating_add_unsigned(wait_ms);
        if due_ms > self.now_ms {
            self.due_ms = Some(self.due_ms.map_or(due_ms, |earlier| earlier.min(due_ms)));
        }
        due_ms <= self.now_ms
    }

    fn is_ahead(&self, time_ms: i64) -> bool {
        time_ms > self.now_ms.saturating_add(CLOCK_SLACK_MS)
    }

    /// Whether the compacted records may be written again.
    fn is_rested(&mut self, stretches: &Stretches) -> bool {
        let pause_ms = stretches.bytes() / REWRITE_BYTES_PER_MS;
        self.has_passed_or_is_ahead(stretches.compacted_ms(), pause_ms)
    }

    /// For work that does no harm if it comes early.
    fn has_passed_or_is_ahead(&mut self, since_ms: i64, wait_ms: u64) -> bool {
        self.is_ahead(since_ms) || self.has_passed(since_ms, wait_ms)
    }
}

pub(super) fn plan(shape: &Shape, settings: &TopicSettings, now_ms: i64) -> Plan {
    let mut clock = Clock { now_ms, due_ms: None };
    let mut control = Control::default();
    let start = new_start(shape, settings, &mut clock);
    control.start_offset = (start > shape.start).then_some(start.0);
    if let Some(active) = shape.spans.last()
        && let Some((first_ms, _)) = active.appended_ms
    {
        let is_old = |ms| clock.has_passed_or_is_ahead(first_ms, ms / ROLLS_PER_RETENTION);
        control.seals = start >= active.end.end_offset || settings.retention_ms.is_some_and(is_old);
    }
    if settings.compact && !shape.is_compacting {
        compact(shape, settings, &mut clock, &mut control);
    }
    Plan { control: (control != Control::default()).then_some(control), due_ms: clock.due_ms }
}

fn new_start(shape: &Shape, settings: &TopicSettings, clock: &mut Clock) -> Offset {
    let compacted = shape.stretches.iter().map(|stretch| Piece {
        end: Offset(stretch.end_offset),
        bytes: stretch.bytes,
        appended_ms: Some(stretch.appended_ms),
        is_committed: true,
    });
    let segments = shape.spans.iter().map(|span| Piece {
        end: span.end.end_offset,
        bytes: live_bytes(span),
        appended_ms: span.appended_ms.map(|(_, last)| last),
        is_committed: shape.is_settled(span),
    });
    let remote = shape.uploads.iter().take_while(|it| it.start_offset < shape.local.0).map(|it| {
        // The part that the log has too must not count twice.
        let end = it.end_offset.min(shape.local.0);
        let bytes = u128::from(it.bytes) * u128::from(end - it.start_offset)
            / u128::from(it.end_offset.saturating_sub(it.start_offset).max(1));
        let appended_ms = Some(it.appended_ms).filter(|&time_ms| time_ms > 0);
        Piece { end: Offset(end), bytes: bytes as u64, appended_ms, is_committed: true }
    });
    let local = compacted.chain(segments).filter(|piece| piece.end > shape.local);
    let pieces: Vec<_> = remote.chain(local).filter(|p| p.end > shape.start).collect();
    let committed = || pieces.iter().take_while(|piece| piece.is_committed);

    let mut start = shape.start;
    if let Some(retention_ms) = settings.retention_ms {
        for piece in committed() {
            // A piece of unknown age goes with the first later one that has expired.
            match piece.appended_ms.filter(|&time_ms| !clock.is_ahead(time_ms)) {
                Some(time_ms) if clock.has_passed(time_ms, retention_ms) => start = piece.end,
                Some(_) => break,
                None => {}
            }
        }
    }
    if let Some(limit) = settings.retention_bytes {
        let mut left = pieces.iter().fold(0, |sum, piece| piece.bytes.saturating_add(sum));
        for piece in committed() {
            left = left.saturating_sub(piece.bytes);
            if left < limit.max(1) {
                break;
            }
            start = start.max(piece.end);
        }
    }
    start
}

/// What compaction has taken in must not count twice.
fn live_bytes(span: &Span) -> u64 {
    span.bytes.saturating_sub(span.spent_bytes)
}

fn compact(shape: &Shape, settings: &TopicSettings, clock: &mut Clock, control: &mut Control) {
    let tombstone_ms = settings.tombstone_ms;
    let order = |through: OpNumber| Some(Compaction { through: through.0, tombstone_ms });
    let oldest = shape.spans.iter().find_map(|span| span.appended_ms);
    let is_overdue = |(ms, _)| clock.has_passed_or_is_ahead(ms, settings.compaction_delay_ms);
    let is_overdue = oldest.is_some_and(is_overdue) && shape.commit > shape.base;
    let min_age_ms = settings.compaction_min_age_ms;
    if is_overdue && min_age_ms == 0 && shape.open_from.is_none() {
        (control.compaction, control.seals) = (order(shape.commit), true);
        return;
    }
    let Some((active, sealed)) = shape.spans.split_last() else { return };
    let mut sealed = &sealed[..sealed.partition_point(|span| shape.is_settled(span))];
    if min_age_ms > 0 || shape.open_from.is_some() {
        // A segment comes of age, or is left by transactions, as a whole. It never would while it
        // takes appends.
        let is_due = |(ms, _)| clock.has_passed_or_is_ahead(ms, settings.compaction_delay_ms);
        control.seals |= active.appended_ms.is_some_and(is_due);
    }
    if min_age_ms > 0 {
        sealed = of_age(sealed, min_age_ms, clock);
    }
    let bytes: u64 = sealed.iter().filter(|s| s.appended_ms.is_some()).map(live_bytes).sum();
    let is_large = bytes >= shape.stretches.bytes();
    if bytes > 0 && (is_overdue || is_large || clock.is_rested(&shape.stretches)) {
        control.compaction = sealed.last().and_then(|last| order(last.end.op));
    }
}

/// The first of `spans` whose records are all `age_ms` old. One of unknown age goes with a later one.
fn of_age<'a>(spans: &'a [Span], age_ms: u64, clock: &mut Clock) -> &'a [Span] {
    let mut count = 0;
    for (at, span) in spans.iter().enumerate() {
        match span.appended_ms.filter(|&(_, last_ms)| !clock.is_ahead(last_ms)) {
            Some((_, last_ms)) if clock.has_passed(last_ms, age_ms) => count = at + 1,
            Some(_) => break,
            None => {}
        }
    }
    &spans[..count]
}

/// If compacted records are to be written again now, without those below `start` and the old
/// tombstones, how long a tombstone stays. Otherwise, when the passing of time could change that.
pub(super) fn waste(
    stretches: &Stretches,
    start: Offset,
    settings: &TopicSettings,
    now_ms: i64,
) -> Result<u64, Option<i64>> {
    let mut clock = Clock { now_ms, due_ms: None };
    let tombstone_ms = if settings.compact { settings.tombstone_ms } else { u64::MAX };
    let has_waste = stretches.iter().any(|stretch| {
        stretch.end_offset <= start.0
            || (stretch.has_tombstones && clock.has_passed(stretch.compacted_ms, tombstone_ms))
    });
    // The primary's stretches may end elsewhere, so its start may never pass the rest of this one.
    let oldest = stretches.iter().next().filter(|_| start > stretches.start());
    let has_expired = (oldest.zip(settings.retention_ms))
        .is_some_and(|(stretch, retention_ms)| clock.has_passed(stretch.appended_ms, retention_ms));
    if (has_waste || has_expired) && clock.is_rested(stretches) {
        Ok(tombstone_ms)
    } else {
        Err(clock.due_ms)
    }
}

#[cfg(test)]
mod tests {
    use stamplog_proto::peer::Stretch;
    use stamplog_vsr::Position;

    use super::*;
    use crate::upkeep::stretches;

    const HOUR: i64 = 3_600_000;

    /// Segments of ten records and 1,000 bytes, each appended at one moment.
    fn shape(times: &[Option<i64>]) -> Shape {
        let span = |(at, time): (u64, &Option<i64>)| Span {
            end: Position { op: OpNumber(at), end_offset: Offset(at * 10) },
            bytes: 1000,
            spent_bytes: 0,
            appended_ms: time.map(|time| (time, time)),
            max_timestamp_ms: i64::MAX,
        };
        Shape {
            uploads: Arc::default(),
            local: Offset(0),
            stretches: Stretches::default(),
            spans: (1..).zip(times).map(span).collect(),
            base: OpNumber(0),
            start: Offset(0),
            commit: OpNumber(times.len() as u64),
            open_from: None,
            is_compacting: false,
        }
    }

    fn for_an_hour() -> TopicSettings {
        TopicSettings { retention_ms: Some(HOUR as u64), ..TopicSettings::default() }
    }

    fn start(shape: &Shape, settings: &TopicSettings, now_ms: i64) -> Option<u64> {
        plan(shape, settings, now_ms).control?.start_offset
    }

    #[test]
    fn a_quiet_partition_expires_on_time_and_to_its_last_record() {
        let shape = shape(&[Some(0), Some(100)]);
        assert_eq!(start(&shape, &for_an_hour(), HOUR - 1), None);
        assert_eq!(plan(&shape, &for_an_hour(), HOUR - 1).due_ms, Some(HOUR));
        assert_eq!(start(&shape, &for_an_hour(), HOUR), Some(10));
        let last = plan(&shape, &for_an_hour(), HOUR + 100).control.unwrap();
        assert_eq!((last.start_offset, last.seals), (Some(20), true));
    }

    #[test]
    fn an_object_goes_as_a_whole_or_not_at_all() {
        let settings = TopicSettings { retention_bytes: Some(2500), ..TopicSettings::default() };
        let object = |start_offset, end_offset| {
            let bytes = (end_offset - start_offset) * 100;
            Upload { start_offset, end_offset, bytes, ..Upload::default() }
        };
        for (border, expected) in [(10, Some(10)), (30, None)] {
            let uploads = Arc::new(vec![object(0, border), object(border, 40)]);
            let shape = Shape { uploads, local: Offset(40), ..shape(&[Some(0); 5]) };
            assert_eq!(start(&shape, &settings, 0), expected);
        }
    }

    #[test]
    fn a_trickle_of_records_does_not_keep_its_first_one_for_ever() {
        let shape = shape(&[Some(0)]);
        assert_eq!(plan(&shape, &for_an_hour(), 0), Plan { control: None, due_ms: Some(HOUR / 8) });
        assert!(plan(&shape, &for_an_hour(), HOUR / 8).control.unwrap().seals);
    }

    #[test]
    fn a_segment_of_unknown_age_goes_with_a_later_one_and_never_before() {
        for unknown in [None, Some(1000 * HOUR)] {
            let shape = shape(&[unknown, Some(HOUR), Some(2 * HOUR)]);
            assert_eq!(start(&shape, &for_an_hour(), 2 * HOUR - 1), None);
            assert_eq!(start(&shape, &for_an_hour(), 2 * HOUR), Some(20));
        }
    }

    #[test]
    fn size_retention_keeps_at_least_its_limit_and_all_that_is_uncommitted() {
        let limited = |bytes| TopicSettings { retention_bytes: Some(bytes), ..Default::default() };
        let mut shape = shape(&[Some(0); 4]);
        assert_eq!(start(&shape, &limited(3001), 0), None);
        assert_eq!(start(&shape, &limited(2000), 0), Some(20));
        assert_eq!(start(&shape, &limited(0), 0), Some(30));
        shape.commit = OpNumber(1);
        assert_eq!(start(&shape, &limited(0), 0), Some(10));
    }

    #[test]
    fn size_retention_does_not_count_what_compaction_has_replaced() {
        let limited = TopicSettings { retention_bytes: Some(1500), ..Default::default() };
        let mut shape = shape(&[Some(0); 3]);
        assert_eq!(start(&shape, &limited, 0), Some(10));
        shape.spans[1].spent_bytes = 900;
        assert_eq!(start(&shape, &limited, 0), None);
    }

    #[test]
    fn compaction_takes_sealed_segments_at_once_and_the_last_after_its_delay() {
        let settings = TopicSettings { compact: true, ..TopicSettings::default() };
        let through = |shape: &Shape, now_ms| {
            plan(shape, &settings, now_ms).control.map(|c| (c.compaction.unwrap().through, c.seals))
        };
        assert_eq!(through(&shape(&[Some(0); 3]), 0), Some((2, false)));
        assert_eq!(through(&shape(&[Some(0)]), HOUR - 1), None);
        assert_eq!(through(&shape(&[Some(0)]), HOUR), Some((1, true)));
        assert_eq!(through(&shape(&[None]), HOUR), None);
        assert_eq!(through(&Shape { is_compacting: true, ..shape(&[Some(0); 3]) }, HOUR), None);
    }

    #[test]
    fn an_expired_stretch_that_the_start_lies_in_is_written_again_once() {
        let waste = |kept_from, now_ms| {
            let stretch = Stretch { end_offset: 92, bytes: 1, ..Stretch::default() };
            let notes = stretches::encode(vec![stretch], OpNumber(0), Offset(kept_from), 0);
            waste(&Stretches::decode(notes), Offset(91), &for_an_hour(), now_ms)
        };
        assert_eq!(waste(0, 1), Err(Some(HOUR)));
        assert!(waste(0, HOUR).is_ok());
        assert_eq!(waste(91, HOUR), Err(None));
    }

    #[test]
    fn neither_retention_nor_compaction_touches_an_open_transaction() {
        let shape = Shape { open_from: Some(Offset(15)), ..shape(&[Some(0); 3]) };
        assert_eq!(start(&shape, &for_an_hour(), HOUR), Some(10));
        let settings = TopicSettings { compact: true, ..TopicSettings::default() };
        let control = plan(&shape, &settings, HOUR).control.unwrap();
        assert_eq!((control.compaction.unwrap().through, control.seals), (1, true));
    }

    #[test]
    fn a_transaction_holds_back_the_segment_of_its_first_record_and_no_earlier_one() {
        let open_from = |from| Shape { open_from: Some(Offset(from)), ..shape(&[Some(0); 4]) };
        let limited = TopicSettings { retention_bytes: Some(0), ..Default::default() };
        let compacted = TopicSettings { compact: true, ..Default::default() };
        for (from, segments) in [(9, None), (10, Some(1)), (19, Some(1)), (20, Some(2))] {
            assert_eq!(start(&open_from(from), &limited, 0), segments.map(|count| count * 10));
            let order = plan(&open_from(from), &compacted, HOUR).control.unwrap().compaction;
            assert_eq!(order.map(|it| it.through), segments);
        }
    }

    #[test]
    fn compaction_leaves_records_alone_until_they_are_of_age_whatever_its_delay() {
        let compaction_min_age_ms = 5 * HOUR as u64;
        let settings = TopicSettings { compact: true, compaction_min_age_ms, ..Default::default() };
        let shape = shape(&[None, Some(0), Some(HOUR), Some(5 * HOUR)]);
        let order = |now_ms| {
            let control = plan(&shape, &settings, now_ms).control?;
            Some((control.compaction.map(|it| it.through), control.seals))
        };
        assert_eq!(order(5 * HOUR - 1), None);
        assert_eq!(plan(&shape, &settings, 5 * HOUR - 1).due_ms, Some(5 * HOUR));
        assert_eq!(order(5 * HOUR), Some((Some(2), false)));
        assert_eq!(order(6 * HOUR), Some((Some(3), true)));
    }
}
