//! What a partition remembers of its producers, so that a retry is never written twice.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::{Buf, BufMut, TryGetError};
use stamplog_proto::batch::{ProducerStamp, sequence_after};
use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_vsr::{Offset, OpNumber};

/// How many of a producer's batches are remembered, and so how many it may have in flight.
const REMEMBERED_BATCHES: usize = 5;

/// A producer is remembered for at least this long after its last batch.
const EXPIRY_HOURS: i64 = 7 * 24;

/// Nobody is forgotten while there are fewer than this, so a wrong clock rarely costs anything.
const ALWAYS_KEPT: usize = 1024;

/// Beyond this, new producers are refused: forgetting one early could double its records.
const MAX_PRODUCERS: usize = 1_000_000;

/// What a primary should do with a batch.
#[derive(Debug, PartialEq)]
pub(crate) enum Admission {
    Append,
    /// It is in the log already. Answer once `op` has committed.
    Duplicate {
        op: OpNumber,
        base_offset: Offset,
        append_time_ms: i64,
    },
    /// Say so only once a quorum has confirmed this primary: a deposed one may lack the batch
    /// before, and the producer would wrongly conclude that this one is not in the log.
    Refuse(Error),
}

/// Where the sequences of a producer that a partition does not know may start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Opening {
    /// A later batch cannot then overtake a first one that has failed.
    AtZero,
    /// Kafka's clients count on through an expiry, and into a topic that was made again.
    Anywhere,
}

/// One batch of an idempotent producer, as the log has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Batch {
    pub(super) stamp: ProducerStamp,
    pub(super) records: u32,
    pub(super) op: OpNumber,
    pub(super) base_offset: Offset,
    pub(super) append_time_ms: i64,
}

/// A producer's latest batches, all of one epoch, oldest first. Never empty once stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Producer(VecDeque<Batch>);

impl Producer {
    pub(super) fn last(&self) -> Option<&Batch> {
        self.0.back()
    }

    pub(super) fn push(&mut self, batch: Batch) {
        if self.last().is_some_and(|last| last.stamp.epoch != batch.stamp.epoch) {
            self.0.clear();
        }
        if self.0.len() == REMEMBERED_BATCHES {
            self.0.pop_front();
        }
        self.0.push_back(batch);
    }

    pub(super) fn admit(&self, stamp: ProducerStamp, records: u32) -> Admission {
        let refuse = |code, why| {
            let ProducerStamp { id, epoch, sequence } = stamp;
            let batch = format!("producer {id} sent sequence {sequence} of epoch {epoch}");
            Error::new(code, format!("{batch}, but {why}"))
        };
        let expected = match self.last() {
            Some(last) if stamp.epoch < last.stamp.epoch => {
                let why = format!("it has moved on to epoch {}", last.stamp.epoch);
                return Admission::Refuse(Error {
                    old_epoch: true,
                    ..refuse(ErrorCode::StaleSequence, why)
                });
            }
            Some(last) if stamp.epoch == last.stamp.epoch => {
                sequence_after(last.stamp.sequence, last.records)
            }
            _ => 0,
        };
        if stamp.sequence == expected {
            return Admission::Append;
        }
        if let Some(original) = self.0.iter().find(|b| (b.stamp, b.records) == (stamp, records)) {
            let &Batch { op, base_offset, append_time_ms, .. } = original;
            return Admission::Duplicate { op, base_offset, append_time_ms };
        }
        // Sequences wrap, so "earlier" means less than half the circle behind.
        let behind = expected.wrapping_sub(stamp.sequence) & i32::MAX < 1 << 30;
        let same_epoch = self.last().is_some_and(|last| last.stamp.epoch == stamp.epoch);
        let code = if behind && same_epoch {
            ErrorCode::StaleSequence
        } else {
            ErrorCode::OutOfOrderSequence
        };
        Admission::Refuse(refuse(code, format!("{expected} is next")))
    }
}

/// The producers of a partition's committed log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Producers {
    by_id: BTreeMap<i64, Producer>,
    /// The hour of each producer's last batch, and its id.
    by_age: BTreeSet<(i64, i64)>,
}

fn hour(time_ms: i64) -> i64 {
    time_ms / 3_600_000
}

impl Producers {
    pub(super) fn get(&self, id: i64) -> Option<&Producer> {
        self.by_id.get(&id)
    }

    pub(super) fn last_batches(&self) -> impl Iterator<Item = Batch> {
        self.by_id.values().filter_map(Producer::last).copied()
    }

    /// Refuses a new producer if the table is full and nobody has expired.
    pub(super) fn check_room(&self, now_ms: i64) -> Result<(), Error> {
        if self.by_id.len() < MAX_PRODUCERS || self.expired(now_ms).is_some() {
            return Ok(());
        }
        Err(Error::new(
            ErrorCode::LimitExceeded,
            format!("the partition has had {MAX_PRODUCERS} producers in 7 days; reuse producers"),
        ))
    }

    fn expired(&self, now_ms: i64) -> Option<(i64, i64)> {
        self.by_age.first().copied().filter(|(last, _)| hour(now_ms) - last > EXPIRY_HOURS)
    }

    pub(super) fn apply(&mut self, batch: Batch) {
        self.insert(batch);
        // Two go for each one that can come, so the table shrinks without a pause for a sweep.
        for _ in 0..2 {
            if self.by_id.len() > ALWAYS_KEPT
                && let Some((_, id)) = self.expired(batch.append_time_ms)
            {
                self.by_age.pop_first();
                self.by_id.remove(&id);
            }
        }
    }

    fn insert(&mut self, batch: Batch) {
        let (id, now) = (batch.stamp.id, hour(batch.append_time_ms));
        let producer = self.by_id.entry(id).or_default();
        let before = producer.last().map(|last| hour(last.append_time_ms));
        if before != Some(now) {
            if let Some(before) = before {
                self.by_age.remove(&(before, id));
            }
            self.by_age.insert((now, id));
        }
        producer.push(batch);
    }

    /// Leaves out the batches after op `through`. Replaying those brings the whole table back.
    pub(super) fn encode(&self, through: OpNumber, out: &mut Vec<u8>) {
        let batches = self.by_id.values().flat_map(|producer| &producer.0);
        for batch in batches.filter(|batch| batch.op <= through) {
            out.put_i64_le(batch.stamp.id);
            out.put_i16_le(batch.stamp.epoch);
            out.put_i32_le(batch.stamp.sequence);
            out.put_u32_le(batch.records);
            out.put_u64_le(batch.op.0);
            out.put_u64_le(batch.base_offset.0);
            out.put_i64_le(batch.append_time_ms);
        }
    }

    /// Reads all of `bytes`.
    pub(super) fn decode(mut bytes: &[u8]) -> Result<Self, TryGetError> {
        let mut producers = Self::default();
        while !bytes.is_empty() {
            producers.insert(Batch {
                stamp: ProducerStamp {
                    id: bytes.try_get_i64_le()?,
                    epoch: bytes.try_get_i16_le()?,
                    sequence: bytes.try_get_i32_le()?,
                },
                records: bytes.try_get_u32_le()?,
                op: OpNumber(bytes.try_get_u64_le()?),
                base_offset: Offset(bytes.try_get_u64_le()?),
                append_time_ms: bytes.try_get_i64_le()?,
            });
        }
        Ok(producers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(id: i64, epoch: i16, sequence: i32, append_time_ms: i64) -> Batch {
        let (op, base_offset) = (OpNumber(sequence as u64), Offset(sequence as u64));
        let stamp = ProducerStamp { id, epoch, sequence };
        Batch { stamp, records: 1, op, base_offset, append_time_ms }
    }

    fn refusal(producer: &Producer, epoch: i16, sequence: i32) -> Option<ErrorCode> {
        match producer.admit(ProducerStamp { id: 1, epoch, sequence }, 1) {
            Admission::Refuse(error) => Some(error.code()),
            _ => None,
        }
    }

    #[test]
    fn only_the_next_batch_is_taken_and_the_last_five_are_recognised() {
        let mut producer = Producer::default();
        assert_eq!(refusal(&producer, 0, 1), Some(ErrorCode::OutOfOrderSequence));
        (0..7).for_each(|sequence| producer.push(batch(1, 3, sequence, 0)));

        let admit = |sequence| producer.admit(ProducerStamp { id: 1, epoch: 3, sequence }, 1);
        assert_eq!(admit(7), Admission::Append);
        assert_eq!(
            admit(2),
            Admission::Duplicate { op: OpNumber(2), base_offset: Offset(2), append_time_ms: 0 }
        );
        assert_eq!(refusal(&producer, 3, 1), Some(ErrorCode::StaleSequence));
        assert_eq!(refusal(&producer, 3, 8), Some(ErrorCode::OutOfOrderSequence));
        assert_eq!(refusal(&producer, 2, 7), Some(ErrorCode::StaleSequence));
        assert_eq!(refusal(&producer, 4, 7), Some(ErrorCode::OutOfOrderSequence));
        assert_eq!(refusal(&producer, 4, 0), None);
    }

    #[test]
    fn sequences_wrap() {
        let mut producer = Producer::default();
        producer.push(batch(1, 0, i32::MAX, 0));
        assert_eq!(refusal(&producer, 0, 0), None);
        assert_eq!(refusal(&producer, 0, 1), Some(ErrorCode::OutOfOrderSequence));
        assert_eq!(refusal(&producer, 0, i32::MAX - 9), Some(ErrorCode::StaleSequence));
    }

    #[test]
    fn a_producer_is_forgotten_only_after_seven_days() {
        let week_ms = EXPIRY_HOURS * 3_600_000;
        let mut producers = Producers::default();
        (0..2000).for_each(|id| producers.apply(batch(id, 0, 0, 0)));

        (0..2000).for_each(|sequence| producers.apply(batch(5000, 0, sequence, week_ms)));
        assert_eq!(producers.by_id.len(), 2001);
        (0..2000).for_each(|sequence| producers.apply(batch(5000, 1, sequence, 2 * week_ms)));
        assert_eq!((producers.by_id.len(), producers.by_age.len()), (ALWAYS_KEPT, ALWAYS_KEPT));
        assert!(producers.get(5000).is_some());
    }
}
