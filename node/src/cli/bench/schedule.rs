//! When one producer's records are due, and where its batches go.

use std::time::Duration;

use tokio::time::Instant;

/// The producers take turns: with three, the second has records and batches 1, 4, 7 and so on.
pub(super) struct Schedule {
    began: Instant,
    end: Instant,
    /// Records a second over all producers.
    rate: Option<u64>,
    index: u64,
    producers: u64,
}

impl Schedule {
    pub(super) fn new(
        began: Instant,
        duration: Duration,
        rate: Option<u64>,
        index: u32,
        producers: u32,
    ) -> Schedule {
        let (index, producers) = (index.into(), producers.into());
        Schedule { began, end: began + duration, rate, index, producers }
    }

    /// When this producer's record is due. Without a rate, any time will do.
    pub(super) fn due(&self, record: u64) -> Option<Instant> {
        let nanos = u128::from(self.turn(record)) * 1_000_000_000 / u128::from(self.rate?);
        Some(self.began + Duration::from_nanos_u128(nanos))
    }

    /// How many records from `first` on are due, up to `most`.
    pub(super) fn count_due(&self, first: u64, most: usize, now: Instant) -> usize {
        match self.rate {
            Some(_) => (first..).take(most).take_while(|&n| self.due(n) <= Some(now)).count(),
            None => most,
        }
    }

    /// Whether the run is over before `record` can be sent.
    pub(super) fn ends_before(&self, record: u64, now: Instant) -> bool {
        self.due(record).map_or(now, |due| due.max(now)) >= self.end
    }

    pub(super) fn partition(&self, batch: u64, partitions: u32) -> u32 {
        (self.turn(batch) % u64::from(partitions)) as u32
    }

    fn turn(&self, own: u64) -> u64 {
        own * self.producers + self.index
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn records_fall_due_at_the_rate_however_late_the_producer_is() {
        let began = Instant::now();
        let second_of_two = Schedule::new(began, 100 * MS, Some(100), 1, 2);
        assert_eq!(second_of_two.due(1), Some(began + 30 * MS));
        assert_eq!(second_of_two.count_due(0, 256, began), 0);
        assert_eq!(second_of_two.count_due(1, 256, began + 70 * MS), 3);
        assert_eq!(second_of_two.count_due(1, 2, began + 70 * MS), 2);
        assert!(!second_of_two.ends_before(4, began));
        assert!(second_of_two.ends_before(5, began));
        assert!(second_of_two.ends_before(0, began + 100 * MS));
    }

    #[test]
    fn producers_cover_all_partitions_and_keep_to_one_if_there_are_as_many() {
        let partitions = |index, producers, partitions| {
            let schedule = Schedule::new(Instant::now(), MS, None, index, producers);
            [0, 1, 2].map(|batch| schedule.partition(batch, partitions))
        };
        assert_eq!(partitions(2, 4, 4), [2, 2, 2]);
        assert_eq!([partitions(0, 2, 6), partitions(1, 2, 6)], [[0, 2, 4], [1, 3, 5]]);
    }
}
