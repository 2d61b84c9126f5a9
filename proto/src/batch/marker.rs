//! The batch that ends a transaction in one partition: Kafka's control batch.

use bytes::Bytes;

use super::{BatchBuilder, Part, ProducerStamp, Record, records};

/// A version of 0, and the kind of control record.
const ABORT_KEY: [u8; 4] = [0, 0, 0, 0];
const COMMIT_KEY: [u8; 4] = [0, 0, 0, 1];

/// Kafka's value is a version and a coordinator's epoch, both 0 here. The serial follows them.
const VALUE_FRONT: [u8; 6] = [0; 6];

/// The end of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    /// Whose transaction it is. Not negative.
    pub producer_id: i64,
    /// That producer's epoch in it. Not negative.
    pub epoch: i16,
    /// Its number at its coordinator, which tells it from the producer's others.
    pub serial: u64,
    /// Whether it is committed, or else aborted.
    pub commits: bool,
}

impl Marker {
    /// A batch of one control record.
    pub fn encode(&self, timestamp_ms: i64) -> Bytes {
        let key = Bytes::from_static(if self.commits { &COMMIT_KEY } else { &ABORT_KEY });
        let value = [&VALUE_FRONT[..], &self.serial.to_be_bytes()].concat().into();
        let mut builder = BatchBuilder::new();
        builder.push(&Record { key: Some(key), value: Some(value), headers: vec![], timestamp_ms });
        let stamp = ProducerStamp { id: self.producer_id, epoch: self.epoch, sequence: -1 };
        builder.finish_as(Part::Marker, Some(stamp))
    }

    /// `None` for any other batch.
    pub fn decode(batch: &Bytes) -> Option<Self> {
        let mut records = records(batch).ok().filter(|it| it.header().part == Part::Marker)?;
        let (stamp, (_, record)) = (records.header().producer?, records.next()?.ok()?);
        let commits = match record.key.as_deref()?.try_into().ok()? {
            COMMIT_KEY => true,
            ABORT_KEY => false,
            _ => return None,
        };
        let serial = record.value.as_deref()?.strip_prefix(&VALUE_FRONT)?.try_into().ok()?;
        let serial = u64::from_be_bytes(serial);
        Some(Self { producer_id: stamp.id, epoch: stamp.epoch, serial, commits })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::{BatchError, validate};

    #[test]
    fn a_marker_reads_back_and_no_producer_may_send_one() {
        for commits in [false, true] {
            let marker = Marker { producer_id: 7, epoch: 3, serial: 1 << 40, commits };
            let batch = marker.encode(5);
            assert_eq!(Marker::decode(&batch), Some(marker));
            assert_eq!(validate(&batch, 100), Err(BatchError::Unsupported("control")));
        }
    }

    #[test]
    fn a_record_that_looks_like_one_is_none() {
        let real = Marker { producer_id: 7, epoch: 3, serial: 1, commits: true }.encode(5);
        let mut builder = BatchBuilder::new();
        builder.push(&records(&real).unwrap().next().unwrap().unwrap().1);
        let stamp = ProducerStamp { id: 7, epoch: 3, sequence: 0 };
        assert_eq!(Marker::decode(&builder.finish_as(Part::Records, Some(stamp))), None);
    }
}
