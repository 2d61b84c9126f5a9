//! How much a partition is written to, and where in its range.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use stamplog_proto::v1::{KeyRange, Rates, ScaleBy};
use stamplog_proto::{batch, keys};
use stamplog_vsr::View;
use tokio::time::Instant;

use crate::machine::Scaling;

/// The window moves in this many steps.
const BUCKETS: u32 = 8;
/// So many batches of a window are looked at, and so many records of each.
const SAMPLED_BATCHES: u32 = 64;
const SAMPLED_RECORDS: usize = 16;
/// A split that leaves more of the load in one piece gains too little. So it ends at a hot key.
const LARGEST_PIECE: f64 = 0.8;

/// A key's hash, or for a record without a key any number, and how much of the load it stands for.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    place: Result<u32, u32>,
    weight: u64,
}

/// It knows only what one primary has seen, in one view.
pub(super) struct Meter {
    view: View,
    by: ScaleBy,
    window: Duration,
    /// When the last bucket began.
    since: Instant,
    /// Bytes and records, the oldest first. The last is not complete.
    buckets: VecDeque<(u64, u64)>,
    next_sample: Instant,
    samples: VecDeque<Vec<Sample>>,
}

impl Meter {
    pub(super) fn new(view: View, scaling: &Scaling, now: Instant) -> Self {
        let (window, buckets) = (Duration::from_millis(scaling.window_ms), [(0, 0)].into());
        Self {
            view,
            by: scaling.by,
            window,
            since: now,
            buckets,
            next_sample: now,
            samples: VecDeque::new(),
        }
    }

    pub(super) fn is_for(&self, view: View, scaling: &Scaling) -> bool {
        (self.view, self.by, self.window)
            == (view, scaling.by, Duration::from_millis(scaling.window_ms))
    }

    fn advance(&mut self, now: Instant) {
        let step = self.window / BUCKETS;
        let passed = (now - self.since).as_nanos() / step.as_nanos();
        self.since =
            now - Duration::from_nanos_u128((now - self.since).as_nanos() % step.as_nanos());
        self.buckets.extend(std::iter::repeat_n((0, 0), passed.min(BUCKETS as u128 + 1) as usize));
        self.buckets.drain(..self.buckets.len().saturating_sub(BUCKETS as usize + 1));
    }

    /// Says whether this batch is to be sampled.
    pub(super) fn count(&mut self, bytes: u64, records: u64, now: Instant) -> bool {
        self.advance(now);
        let last = self.buckets.back_mut().expect("there is always one");
        *last = (last.0 + bytes, last.1 + records);
        let is_due = self.next_sample <= now;
        if is_due {
            self.next_sample = now + self.window / SAMPLED_BATCHES;
        }
        is_due
    }

    pub(super) fn add(&mut self, samples: Vec<Sample>) {
        self.samples.push_back(samples);
        self.samples.drain(..self.samples.len().saturating_sub(SAMPLED_BATCHES as usize));
    }

    /// And whether they span a whole window.
    pub(super) fn rates(&mut self, now: Instant) -> (Rates, bool) {
        self.advance(now);
        let complete = self.buckets.len() as u32 - 1;
        let is_ripe = complete == BUCKETS;
        let (counted, span) = match is_ripe {
            true => (complete, self.window),
            false => (complete + 1, self.window / BUCKETS * complete + (now - self.since)),
        };
        let (bytes, records) = self
            .buckets
            .iter()
            .take(counted as usize)
            .fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        let seconds = span.as_secs_f64().max(1.0);
        let rate = |count: u64| (count as f64 / seconds).round() as u64;
        (Rates { bytes_per_s: rate(bytes), records_per_s: rate(records) }, is_ripe)
    }

    /// The hashes that cut `range` into at most so many pieces of like load, if that is worth it.
    pub(super) fn cuts(&self, range: &KeyRange, pieces: u32) -> Vec<u32> {
        let place =
            |it: &Sample| it.place.unwrap_or_else(|any| range.low + any % (range.high - range.low));
        let mut all: Vec<_> =
            self.samples.iter().flatten().map(|it| (place(it), it.weight)).collect();
        all.retain(|(hash, _)| range.contains(*hash));
        all.sort_unstable();
        let total: u64 = all.iter().map(|(_, weight)| weight).sum();
        // Each possible cut, with the load below it.
        let (mut between, mut below) = (Vec::new(), 0);
        for pair in all.windows(2) {
            below += pair[0].1;
            between.extend(
                (pair[0].0 < pair[1].0).then(|| (pair[0].0.midpoint(pair[1].0) + 1, below)),
            );
        }
        let nearest = |piece: u32| {
            let ideal = total / u64::from(pieces) * u64::from(piece);
            between.iter().min_by_key(|(_, below)| below.abs_diff(ideal)).copied()
        };
        let mut cuts: Vec<_> = (1..pieces).filter_map(nearest).collect();
        cuts.dedup();
        let bounds: Vec<_> =
            [0].into_iter().chain(cuts.iter().map(|cut| cut.1)).chain([total]).collect();
        let is_even =
            bounds.windows(2).all(|it| (it[1] - it[0]) as f64 <= LARGEST_PIECE * total as f64);
        cuts.into_iter().map(|(hash, _)| hash).filter(|_| is_even).collect()
    }
}

/// Some records of a batch, evenly spaced.
pub(super) fn sample(batch: &Bytes, by: ScaleBy, seed: u64) -> Vec<Sample> {
    let Ok(records) = batch::records(batch) else { return Vec::new() };
    let stride = (records.header().records as usize).div_ceil(SAMPLED_RECORDS).max(1);
    let sample = |(delta, record): (u32, batch::Record)| {
        let any = || keys::hash(&(seed ^ u64::from(delta)).to_le_bytes());
        let size = if by == ScaleBy::Bytes { record.size() + 1 } else { 1 };
        Sample {
            place: record.key.as_deref().map(keys::hash).ok_or_else(any),
            weight: (size * stride) as u64,
        }
    };
    records.map_while(Result::ok).skip(seed as usize % stride).step_by(stride).map(sample).collect()
}

#[cfg(test)]
mod tests {
    use stamplog_proto::batch::BatchBuilder;

    use super::*;

    const WHOLE: KeyRange =
        KeyRange { low: 0, high: keys::SPACE, phase: 0, end_offset: 0, final_offset: 0 };

    fn meter(now: Instant) -> Meter {
        Meter::new(View(0), &Scaling { window_ms: 8_000, ..Scaling::default() }, now)
    }

    fn fed(key: impl Fn(u64) -> Option<u64>) -> Meter {
        let mut meter = meter(Instant::now());
        for seed in 0..100 {
            let mut batch = BatchBuilder::new();
            for number in 50 * seed..50 * (seed + 1) {
                let key = key(number).map(|key| key.to_string().into());
                batch.push(&batch::Record { key, ..Default::default() });
            }
            meter.add(sample(
                &batch.finish(None),
                ScaleBy::Records,
                seed.wrapping_mul(0x9e37_79b9_7f4a_7c15),
            ));
        }
        meter
    }

    #[test]
    fn rates_are_those_of_the_last_window() {
        let began = Instant::now();
        let (mut meter, at) = (meter(began), |ms| began + Duration::from_millis(ms));
        let records =
            |meter: &mut Meter, ms| (meter.rates(at(ms)).0.records_per_s, meter.rates(at(ms)).1);
        (0..400).for_each(|step| _ = meter.count(0, 10, at(10 * step)));
        assert_eq!(records(&mut meter, 4_000), (1_000, false));
        assert_eq!(records(&mut meter, 8_000), (500, true));
        assert_eq!(records(&mut meter, 10_500), (250, true));
        assert_eq!(records(&mut meter, 9_000_000), (0, true));
    }

    #[test]
    fn cuts_share_the_load_of_keys_and_of_keyless_records() {
        for meter in [fed(Some), fed(|_| None)] {
            let cuts = meter.cuts(&WHOLE, 4);
            let is_near = |(cut, even): (&u32, u32)| cut.abs_diff(even) < keys::SPACE / 10;
            assert_eq!(
                cuts.iter()
                    .zip(keys::even_cuts(0, keys::SPACE, 4))
                    .filter(|&it| is_near(it))
                    .count(),
                3
            );
        }
        let (low, high) =
            (keys::hash(b"0").min(keys::hash(b"1")), keys::hash(b"0").max(keys::hash(b"1")));
        let cuts = fed(|number| Some(number % 2)).cuts(&WHOLE, 16);
        assert!(matches!(cuts[..], [cut] if low < cut && cut <= high), "{cuts:?}");
    }

    #[test]
    fn a_hot_key_is_no_cause_for_a_split() {
        assert_eq!(fed(|_| Some(7)).cuts(&WHOLE, 2), [0; 0]);
        assert_eq!(
            fed(|number| Some(if number % 11 == 0 { number } else { 7 })).cuts(&WHOLE, 4),
            [0; 0]
        );
        assert_eq!(meter(Instant::now()).cuts(&WHOLE, 2), [0; 0]);
    }
}
