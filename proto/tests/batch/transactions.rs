//! Transactional batches, and the markers that end them.

use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stamplog_proto::batch::{
    self, BatchBuilder, BatchHeader, Codec, Marker, Part, ProducerStamp, Record,
};

use super::{STAMP, any_records, build, decode, refusal, reseal, sample};

fn transactional(records: &[Record], stamp: Option<ProducerStamp>) -> Bytes {
    let mut builder = BatchBuilder::new();
    records.iter().for_each(|record| builder.push(record));
    builder.finish_as(Part::Records, stamp)
}

#[test]
fn a_transactional_batch_differs_only_in_kafkas_attribute() {
    let mut plain = build(&sample(), Some(STAMP)).to_vec();
    plain[22] = 0x10;
    assert_eq!(transactional(&sample(), Some(STAMP)), reseal(plain));
}

#[test]
fn a_transactional_batch_needs_a_producer_and_a_sequence() {
    assert!(refusal(&transactional(&sample(), None)).contains("has no producer"));
    let unnumbered = ProducerStamp { sequence: -1, ..STAMP };
    assert!(refusal(&transactional(&sample(), Some(unnumbered))).contains("negative"));
}

#[test]
fn a_batch_stays_in_its_transaction_however_it_is_rewritten() {
    let original = transactional(&sample(), Some(STAMP));
    let zeros = Record { value: Some(vec![0; 1000].into()), ..Record::default() };
    let compressed = batch::compress(&transactional(&[zeros], Some(STAMP)), Codec::Lz4).unwrap();
    assert_eq!(BatchHeader::parse(&compressed).unwrap().codec, Codec::Lz4);
    let sparse = batch::retain(&original, |delta, _| delta == 1).unwrap().unwrap();
    let retimed = batch::retime(original, 7, true).unwrap();
    for rewritten in [compressed, sparse, retimed] {
        let header = batch::records(&rewritten).unwrap().header();
        assert_eq!((header.part, header.producer), (Part::Records, Some(STAMP)));
    }
}

#[test]
fn a_marker_begins_as_kafkas_control_record_does() {
    for (commits, kind) in [(false, 0), (true, 1)] {
        let bytes = Marker { producer_id: 7, epoch: 3, serial: 9, commits }.encode(5);
        assert_eq!(bytes[21..23], [0, 0x30]);
        let stamp = ProducerStamp { id: 7, epoch: 3, sequence: -1 };
        assert_eq!(BatchHeader::parse(&bytes).unwrap().producer, Some(stamp));

        let records = decode(&bytes).unwrap();
        assert_eq!(records.len(), 1);
        assert_eq!(records[0].key, Some(Bytes::from(vec![0, 0, 0, kind])));
        assert!(records[0].value.as_ref().unwrap().starts_with(&[0; 6]));
    }
}

#[test]
fn a_damaged_marker_is_none_rather_than_another_verdict() {
    let good = Marker { producer_id: 7, epoch: 3, serial: 9, commits: false }.encode(5);
    for bit in 17 * 8..good.len() * 8 {
        let mut bytes = good.to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(Marker::decode(&Bytes::from(bytes)), None, "bit {bit}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn transactional_records_come_back_and_are_no_marker(records in any_records()) {
        let bytes = transactional(&records, Some(STAMP));
        prop_assert_eq!(batch::validate(&bytes, usize::MAX).map(|it| it.part), Ok(Part::Records));
        prop_assert_eq!(Marker::decode(&bytes), None);
        prop_assert_eq!(decode(&bytes), Ok(records));
    }

    #[test]
    fn any_marker_comes_back(
        producer_id in 0..=i64::MAX,
        epoch in 0..=i16::MAX,
        (serial, commits, timestamp_ms) in any::<(u64, bool, i64)>(),
    ) {
        let marker = Marker { producer_id, epoch, serial, commits };
        prop_assert_eq!(Marker::decode(&marker.encode(timestamp_ms)), Some(marker));
    }
}
