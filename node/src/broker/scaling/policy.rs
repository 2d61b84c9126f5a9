//! Which scale event an elastic topic needs next, if any.
//!
//! Only a partition whose rates span a whole window is judged by them. That is the cool-down: no
//! successor is split or merged for a window, nor any partition for a window after a failover.

use std::collections::BTreeMap;

use stamplog_proto::keys::even_cuts;
use stamplog_proto::peer::{BeginScale, Load};
use stamplog_proto::v1::{KeyRange, KeyRanges};

use crate::machine::{PARTITIONS, Scaling};

/// Neighbours merge below this share of the target, so that their successor is far from a split.
const COLD_SHARE: u64 = 2;

/// A partition that `loads` lacks has no primary, and is left alone.
pub(super) fn decide(
    ranges: &KeyRanges,
    scaling: &Scaling,
    loads: &BTreeMap<u32, Load>,
) -> Option<BeginScale> {
    let event = |parents: &[u32], cuts, cause| BeginScale {
        parents: parents.into(),
        cuts,
        cause,
        time_ms: 0,
    };
    let (open, target) = (ranges.open(), scaling.target);
    let led = || open.iter().filter_map(|(id, range)| Some((*id, range, loads.get(id)?)));
    let rate = |load: &Load| scaling.measure(load.rates.unwrap_or_default());
    let pairs = || {
        open.windows(2).filter_map(|it| {
            Some(([it[0].0, it[1].0], [loads.get(&it[0].0)?, loads.get(&it[1].0)?]))
        })
    };
    let sum = |pair: [&Load; 2]| {
        pair.iter().filter_map(|load| rate(load)).fold(0, |sum, it| it.0.saturating_add(sum))
    };

    // That takes a recovery of the metadata, which has lost the event that closed it.
    if let Some((id, ..)) = led().find(|(.., load)| load.is_closed) {
        return Some(event(&[id], Vec::new(), "its log was closed".into()));
    }
    let numbers = PARTITIONS.end().saturating_sub(ranges.partitions.len() as u32);
    if numbers < scaling.factor {
        return None;
    }
    let (count, Scaling { min_partitions: least, max_partitions: most, .. }) =
        (open.len() as u32, *scaling);
    if count < least {
        let (id, &KeyRange { low, high, .. }, _) =
            led().max_by_key(|(_, it, _)| it.high - it.low)?;
        let cuts = even_cuts(low, high, scaling.factor.min(least - count + 1));
        return Some(event(&[id], cuts, format!("the topic is to have at least {least}")));
    }
    if count > most {
        let (parents, _) = pairs().min_by_key(|(_, pair)| sum(*pair))?;
        return Some(event(&parents, Vec::new(), format!("the topic is to have at most {most}")));
    }

    let unit = scaling.measure(Default::default())?.1;
    let splittable = led().filter(|(.., load)| load.is_ripe && !load.cuts.is_empty());
    let splittable = splittable.filter(|(.., load)| count + load.cuts.len() as u32 <= most);
    let hottest = splittable
        .filter_map(|(id, _, load)| Some((rate(load)?.0, id, load)))
        .max_by_key(|it| it.0);
    if let Some((rate, id, load)) = hottest.filter(|(rate, ..)| *rate > target) {
        return Some(event(
            &[id],
            load.cuts.clone(),
            format!("{rate} {unit}/s is above the target of {target}"),
        ));
    }
    let ripe = pairs().filter(|(_, pair)| count > least && pair.iter().all(|load| load.is_ripe));
    let (parents, rate) = ripe.map(|(parents, pair)| (parents, sum(pair))).min_by_key(|it| it.1)?;
    let cause = format!("{rate} {unit}/s together is under half the target of {target}");
    (rate.saturating_mul(COLD_SHARE) < target).then(|| event(&parents, Vec::new(), cause))
}

#[cfg(test)]
mod tests {
    use stamplog_proto::keys::SPACE;
    use stamplog_proto::v1::{Rates, ScaleBy};

    use super::*;

    /// The parents and the number of children, for open partitions with these rates and a target of 100.
    fn next(
        rates: &[u64],
        bounds: (u32, u32),
        change: impl Fn(&mut Load),
    ) -> Option<(Vec<u32>, usize)> {
        let ends = [&[0][..], &even_cuts(0, SPACE, rates.len() as u32), &[SPACE]].concat();
        let range = |it: &[u32]| KeyRange { low: it[0], high: it[1], ..Default::default() };
        let ranges = KeyRanges { version: 1, partitions: ends.windows(2).map(range).collect() };
        let load = |(partition, &records_per_s)| {
            let rates = Some(Rates { records_per_s, bytes_per_s: 0 });
            let mut load =
                Load { partition, rates, is_ripe: true, cuts: vec![1], ..Load::default() };
            change(&mut load);
            (partition, load)
        };
        let (min_partitions, max_partitions) = bounds;
        let scaling = Scaling {
            by: ScaleBy::Records,
            target: 100,
            min_partitions,
            max_partitions,
            ..Scaling::default()
        };
        let event = decide(&ranges, &scaling, &(0..).zip(rates).map(load).collect())?;
        Some((event.parents, event.cuts.len() + 1))
    }

    #[test]
    fn the_hottest_splits_and_the_coldest_neighbours_merge() {
        assert_eq!(next(&[101, 300, 0, 0], (1, 9), |_| {}), Some((vec![1], 2)));
        assert_eq!(next(&[0, 100, 20, 25, 20], (1, 9), |_| {}), Some((vec![2, 3], 1)));
        assert_eq!(next(&[0, 100, 25, 25], (1, 9), |_| {}), None);
    }

    #[test]
    fn young_partitions_and_hot_keys_are_left_alone() {
        assert_eq!(next(&[300, 0, 0], (1, 9), |load| load.is_ripe = false), None);
        assert_eq!(next(&[300, 0], (1, 9), |load| load.cuts.clear()), None);
    }

    #[test]
    fn the_bounds_come_before_the_load() {
        assert_eq!(next(&[300, 300], (1, 2), |_| {}), None);
        assert_eq!(next(&[0, 0], (2, 9), |_| {}), None);
        assert_eq!(next(&[0], (3, 9), |load| load.is_ripe = false), Some((vec![0], 2)));
        assert_eq!(next(&[900, 300, 300], (1, 2), |_| {}), Some((vec![1, 2], 1)));
        assert_eq!(next(&[50], (1, 1), |load| load.is_closed = true), Some((vec![0], 1)));
    }
}
