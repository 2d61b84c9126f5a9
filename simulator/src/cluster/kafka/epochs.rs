//! The leader epochs that fetched batches carry, by which Kafka's readers find a truncation.

use std::collections::BTreeMap;

/// By partition and base offset. A lost batch stays, since its offsets are never used again.
#[derive(Default)]
pub(in crate::cluster) struct Epochs(BTreeMap<(u32, u64), i32>);

impl Epochs {
    /// A batch with records was fetched. Below a base it has no epoch.
    pub(in crate::cluster) fn on_batch(
        &mut self,
        partition: u32,
        offset: u64,
        epoch: i32,
    ) -> Result<(), String> {
        if epoch < 0 {
            return Ok(());
        }
        let higher = self.0.range((partition, 0)..=(partition, offset)).next_back();
        let lower = self.0.range((partition, offset)..=(partition, u64::MAX)).next();
        match higher.filter(|it| *it.1 > epoch).or(lower.filter(|it| *it.1 < epoch)) {
            Some(((_, at), other)) => Err(format!(
                "{partition}@{offset} has the leader epoch {epoch}, but {partition}@{at} had {other}"
            )),
            None => {
                self.0.insert((partition, offset), epoch);
                Ok(())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn epochs_never_fall_along_a_log_or_change_at_an_offset() {
        let mut epochs = Epochs::default();
        for (partition, offset, epoch) in [(0, 10, 3), (0, 20, 5), (0, 10, -1), (1, 30, 0)] {
            assert_eq!(epochs.on_batch(partition, offset, epoch), Ok(()));
        }
        for (offset, epoch) in [(10, 2), (10, 4), (15, 2), (15, 6), (5, 4), (25, 4)] {
            assert!(epochs.on_batch(0, offset, epoch).is_err(), "{offset} with {epoch}");
        }
        assert_eq!(epochs.on_batch(0, 15, 4), Ok(()));
    }
}
