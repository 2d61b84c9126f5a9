//! The record batch format, against a Kafka library's bytes and against hostile ones.

mod compression;
mod transactions;

use bytes::Bytes;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use stamplog_proto::batch::{
    self, BatchBuilder, BatchError, BatchHeader, Codec, HEADER_BYTES, Header, Part, ProducerStamp,
    Record,
};

const STAMP: ProducerStamp = ProducerStamp { id: 0x0123_4567_89ab_cdef, epoch: 3, sequence: 41 };

/// `sample()` with `STAMP`, as `DefaultRecordBatchBuilder` of kafka-python 3.0.13 encodes it.
const FROM_KAFKA_PYTHON: &str = "\
    0000000000000000000000b40000000002bf92d4c90000000000020000018bcfe568000000018bcfe569f401\
    23456789abcdef00030000002900000003540000000e6f726465722d310870616964060a7472616365046131\
    0a7472616365010e6772c3b6c39f65009c0100e80702018c01\
    7878787878787878787878787878787878787878787878787878787878787878787878\
    7878787878787878787878787878787878787878787878787878787878787878787878\
    000e00cf0f04000100";

fn sample() -> Vec<Record> {
    let header = |name: &str, value: Option<&'static str>| Header {
        name: name.into(),
        value: value.map(Bytes::from),
    };
    let headers =
        vec![header("trace", Some("a1")), header("trace", None), header("größe", Some(""))];
    let at = |timestamp_ms| Record { timestamp_ms, ..Record::default() };
    vec![
        Record {
            key: Some("order-1".into()),
            value: Some("paid".into()),
            headers,
            timestamp_ms: 1_700_000_000_000,
        },
        Record { value: Some("x".repeat(70).into()), ..at(1_700_000_000_500) },
        Record { key: Some("".into()), ..at(1_699_999_999_000) },
    ]
}

fn build(records: &[Record], stamp: Option<ProducerStamp>) -> Bytes {
    let mut builder = BatchBuilder::new();
    records.iter().for_each(|record| builder.push(record));
    builder.finish(stamp)
}

fn decode(bytes: &Bytes) -> Result<Vec<Record>, BatchError> {
    batch::records(bytes)?.map(|next| Ok(next?.1)).collect()
}

/// Makes the length and the checksum right, so that the checks behind them are reached.
fn reseal(mut bytes: Vec<u8>) -> Bytes {
    let length = bytes.len() as u32 - 12;
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    let crc = crc_fast::crc32_iscsi(&bytes[21..]);
    bytes[17..21].copy_from_slice(&crc.to_be_bytes());
    bytes.into()
}

fn refusal(bytes: &[u8]) -> String {
    batch::validate(bytes, usize::MAX).unwrap_err().to_string()
}

#[test]
fn agrees_with_a_kafka_library() {
    let theirs: Bytes = (0..FROM_KAFKA_PYTHON.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&FROM_KAFKA_PYTHON[at..at + 2], 16).unwrap())
        .collect();
    let header = BatchHeader {
        records: 3,
        offsets: 3,
        codec: Codec::None,
        max_timestamp_ms: 1_700_000_000_500,
        log_append_time: false,
        producer: Some(STAMP),
        part: Part::None,
    };
    assert_eq!(batch::validate(&theirs, 70), Ok(header));
    assert_eq!(decode(&theirs), Ok(sample()));

    // Libraries differ in the leader epoch that they leave for the broker to fill in.
    let ours = build(&sample(), Some(STAMP));
    assert_eq!((&ours[..12], &ours[16..]), (&theirs[..12], &theirs[16..]));
}

#[test]
fn each_flaw_is_refused_by_name() {
    let good = build(&sample(), Some(STAMP));
    for (at, byte, cause) in [
        (16, 1, "format version 1"),
        (21, 1, "unknown attributes"),
        (22, 0x04, "zstd data cannot be decompressed"),
        (22, 0x05, "codec is unknown"),
        (22, 0x08, "log-append-time"),
        (22, 0x20, "control"),
        (22, 0x30, "control"),
        (22, 0x40, "delete-horizon"),
        (22, 0x80, "unknown attributes"),
        (26, 1, "last offset delta"),
        (26, 3, "last offset delta"),
        (51, 0x80, "negative"),
        (53, 0x80, "negative"),
        (60, 0, "no records"),
        (61, 1, "its length"),
        (61, 0x56, "bytes follow its headers"),
        (62, 1, "attributes are not zero"),
        (64, 2, "its offset delta"),
        (65, 3, "its key"),
        (73, 0x7e, "its value"),
        (78, 1, "count of headers"),
        (80, 0xff, "not UTF-8"),
    ] {
        let mut bytes = good.to_vec();
        bytes[at] = byte;
        let message = refusal(&reseal(bytes));
        assert!(message.contains(cause), "{byte:#x} at {at}: {message}");
    }
    assert!(refusal(&good[..40]).contains("fewer than"));
    assert!(refusal(&good[..100]).contains("declares 192 bytes, but has 100"));
    assert!(refusal(&good.repeat(2)).contains("declares 192 bytes, but has 384"));
    assert!(refusal(&reseal([&good[..], &[0]].concat())).contains("follow its last record"));
    assert!(refusal(&build(&[], None)).contains("no records"));
}

#[test]
fn every_flipped_bit_under_the_checksum_is_noticed() {
    let good = build(&sample(), None);
    for bit in 17 * 8..good.len() * 8 {
        let mut bytes = good.to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        let bytes = Bytes::from(bytes);
        assert!(matches!(batch::validate(&bytes, 100), Err(BatchError::Checksum { .. })));
        assert!(matches!(decode(&bytes), Err(BatchError::Checksum { .. })));
        assert!(batch::retime(bytes.clone(), 7, true).is_err());
        assert!(matches!(batch::restamp(bytes, None), Err(BatchError::Checksum { .. })));
    }
}

#[test]
fn sequences_wrap_to_zero() {
    assert_eq!(batch::sequence_after(7, 3), 10);
    assert_eq!(batch::sequence_after(i32::MAX - 1, 1), i32::MAX);
    assert_eq!(batch::sequence_after(i32::MAX, 1), 0);
    assert_eq!(batch::sequence_after(i32::MAX - 1, 5), 3);
}

fn any_records() -> impl Strategy<Value = Vec<Record>> {
    let field = || option::of(vec(any::<u8>(), 0..150).prop_map(Bytes::from));
    let header = (".{0,5}", field()).prop_map(|(name, value)| Header { name, value });
    let record = (field(), field(), vec(header, 0..3), any::<i64>()).prop_map(
        |(key, value, headers, timestamp_ms)| Record { key, value, headers, timestamp_ms },
    );
    vec(record, 1..6)
}

fn any_stamp() -> impl Strategy<Value = Option<ProducerStamp>> {
    let parts = (0..=i64::MAX, 0..=i16::MAX, 0..=i32::MAX);
    option::of(parts.prop_map(|(id, epoch, sequence)| ProducerStamp { id, epoch, sequence }))
}

/// Whatever the server would store, a reader can decode.
fn assert_readable_if_valid(bytes: &Bytes) {
    let decoded = decode(bytes);
    if let Ok(header) = batch::validate(bytes, usize::MAX) {
        let stored = batch::retime(bytes.clone(), header.max_timestamp_ms, false).unwrap();
        assert_eq!(BatchHeader::parse(&stored), Ok(header));
        assert_eq!(decoded.unwrap().len(), header.records as usize);
    }
}

proptest! {
    #[test]
    fn records_come_back(records in any_records(), producer in any_stamp()) {
        let bytes = build(&records, producer);
        let size = records.iter().map(Record::size).max().unwrap();
        let max_timestamp_ms = records.iter().map(|record| record.timestamp_ms).max().unwrap();
        let (count, codec) = (records.len() as u32, Codec::None);
        let header = BatchHeader {
            records: count,
            offsets: count,
            codec,
            max_timestamp_ms,
            log_append_time: false,
            producer,
            part: Part::None,
        };
        prop_assert_eq!(batch::validate(&bytes, size), Ok(header));
        if let Some(limit) = size.checked_sub(1) {
            let too_large = BatchError::RecordTooLarge { size, limit };
            prop_assert_eq!(batch::validate(&bytes, limit), Err(too_large));
        }
        let bound = HEADER_BYTES + records.iter().map(Record::max_encoded_len).sum::<usize>();
        prop_assert!(bytes.len() <= bound);
        prop_assert_eq!(decode(&bytes), Ok(records));
    }

    #[test]
    fn restamping_equals_building(records in any_records(), a in any_stamp(), b in any_stamp()) {
        prop_assert_eq!(batch::restamp(build(&records, a), b), Ok(build(&records, b)));
    }

    #[test]
    fn garbage_is_refused(garbage in vec(any::<u8>(), 0..200)) {
        prop_assert!(batch::validate(&garbage, usize::MAX).is_err());
        let header = &build(&sample(), None)[..HEADER_BYTES];
        assert_readable_if_valid(&reseal([header, &garbage].concat()));
    }

    #[test]
    fn mutations_are_refused_or_readable(
        records in any_records(),
        changes in vec(any::<(prop::sample::Index, u8)>(), 1..4),
        cut in prop_oneof![Just(0), 0..8_usize],
    ) {
        let mut bytes = build(&records, Some(STAMP)).to_vec();
        for (at, byte) in changes {
            *at.get_mut(&mut bytes) = byte;
        }
        bytes.truncate(bytes.len() - cut);
        assert_readable_if_valid(&bytes.clone().into());
        assert_readable_if_valid(&reseal(bytes));
    }
}

#[test]
fn a_record_may_have_a_hundred_thousand_headers() {
    let verdict = |count| {
        let headers = vec![Header { name: String::new(), value: None }; count];
        let mut builder = BatchBuilder::new();
        builder.push(&Record { headers, ..Default::default() });
        batch::validate(&builder.finish(None), 1 << 20).map(drop)
    };
    assert_eq!(verdict(100_000), Ok(()));
    assert_eq!(verdict(100_001), Err(BatchError::TooManyHeaders(100_001)));
}
