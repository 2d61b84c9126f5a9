//! Compressed and sparse batches.

use std::io::Write;

use bytes::Bytes;
use lz4_flex::frame::{BlockMode, FrameEncoder, FrameInfo};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use stamplog_proto::batch::{
    self, BatchError, BatchHeader, Codec, HEADER_BYTES, Header, MAX_DECOMPRESSED_BYTES, Record,
};

use super::{
    STAMP, any_records, any_stamp, assert_readable_if_valid, build, decode, refusal, reseal,
};

fn zeros(bytes: usize) -> Record {
    Record { value: Some(vec![0; bytes].into()), ..Record::default() }
}

/// Records that every codec makes smaller.
fn compressible() -> impl Strategy<Value = Vec<Record>> {
    (any_records(), any::<Index>()).prop_map(|(mut records, at)| {
        records.insert(at.index(records.len() + 1), zeros(500));
        records
    })
}

/// The header of `plain`, and `body` as its compressed records.
fn with_body(plain: &[u8], codec: Codec, body: &[u8]) -> Bytes {
    let mut bytes = [&plain[..HEADER_BYTES], body].concat();
    bytes[22] = codec as u8;
    reseal(bytes)
}

fn snappy(bytes: &[u8]) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(bytes).unwrap()
}

fn xerial(bytes: &[u8]) -> Vec<u8> {
    let mut out = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for block in bytes.chunks(32 << 10).map(snappy) {
        out.extend((block.len() as u32).to_be_bytes());
        out.extend(block);
    }
    out
}

fn lz4(bytes: &[u8], mode: BlockMode) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(FrameInfo::new().block_mode(mode), Vec::new());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// `plain` in each form that a producer may send, made without the code under test.
fn forms(plain: &[u8]) -> [Bytes; 5] {
    let body = &plain[HEADER_BYTES..];
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(body).unwrap();
    [
        (Codec::Gzip, gzip.finish().unwrap()),
        (Codec::Snappy, snappy(body)),
        (Codec::Snappy, xerial(body)),
        (Codec::Lz4, lz4(body, BlockMode::Independent)),
        (Codec::Zstd, zstd::encode_all(body, 1).unwrap()),
    ]
    .map(|(codec, body)| with_body(plain, codec, &body))
}

#[test]
fn the_cap_holds_to_the_byte() {
    // Beside its value, such a record takes 13 bytes.
    let full = build(&[zeros(MAX_DECOMPRESSED_BYTES - 13)], None);
    assert_eq!(full.len(), HEADER_BYTES + MAX_DECOMPRESSED_BYTES);
    for form in forms(&full) {
        assert_eq!(batch::validate(&form, usize::MAX).unwrap().records, 1);
    }
    let over = build(&[zeros(MAX_DECOMPRESSED_BYTES - 12)], None);
    for bomb in forms(&over) {
        assert_eq!(batch::validate(&bomb, usize::MAX), Err(BatchError::DecompressedTooLarge));
        assert_eq!(batch::retain(&bomb, |_, _| true), Err(BatchError::DecompressedTooLarge));
    }
    assert!(batch::compress(&over, Codec::Lz4).unwrap() == over);
}

#[test]
fn claimed_sizes_are_not_believed() {
    let plain = build(&[zeros(100)], None);
    let claims_8_mib = with_body(&plain, Codec::Snappy, b"\x80\x80\x80\x04\0\0");
    assert!(refusal(&claims_8_mib).contains("claims more"));

    let with_window = |log| {
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        encoder.window_log(log).unwrap();
        encoder.write_all(&plain[HEADER_BYTES..]).unwrap();
        with_body(&plain, Codec::Zstd, &encoder.finish().unwrap())
    };
    assert_eq!(decode(&with_window(24)), decode(&plain));
    assert!(refusal(&with_window(25)).contains("too much memory"));
}

#[test]
fn compression_hides_no_large_record() {
    let headers = vec![Header { name: String::new(), value: None }; 600_000];
    for record in [zeros(1001), Record { headers, ..Record::default() }] {
        let batch = batch::compress(&build(&[record], None), Codec::Zstd).unwrap();
        assert!(batch.len() < 1000);
        assert!(matches!(batch::validate(&batch, 1000), Err(BatchError::RecordTooLarge { .. })));
    }
}

#[test]
fn what_other_readers_would_stumble_over_is_refused() {
    let plain = build(&[zeros(100)], None);
    for form in forms(&plain) {
        assert_eq!(decode(&form), decode(&plain));
        let cuts = (HEADER_BYTES..form.len()).map(|length| form[..length].to_vec());
        for bytes in cuts.chain([[&form[..], &[0]].concat()]) {
            assert!(batch::validate(&reseal(bytes.clone()), 100).is_err(), "{bytes:x?}");
        }
    }
    let linked = with_body(&plain, Codec::Lz4, &lz4(&plain[HEADER_BYTES..], BlockMode::Linked));
    assert!(refusal(&linked).contains("independent blocks"));
}

#[test]
fn a_batch_that_would_grow_stays_uncompressed() {
    let tiny = build(&[zeros(1)], None);
    for codec in Codec::ALL {
        assert_eq!(batch::compress(&tiny, codec), Ok(tiny.clone()));
        assert_eq!(codec.name().to_uppercase().parse(), Ok(codec));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn records_come_back(
        records in compressible(),
        stamp in any_stamp(),
        codec in select(&Codec::ALL),
    ) {
        let plain = build(&records, stamp);
        let bytes = batch::compress(&plain, codec).unwrap();
        let header = BatchHeader { codec, ..BatchHeader::parse(&plain).unwrap() };
        prop_assert_eq!(batch::validate(&bytes, usize::MAX), Ok(header));
        prop_assert_eq!(decode(&bytes), Ok(records));
    }

    #[test]
    fn a_wrong_max_timestamp_is_corrected(
        records in compressible(),
        codec in select(&Codec::ALL),
        wrong in prop_oneof![Just(-1), any::<i64>()],
    ) {
        let right = batch::compress(&build(&records, Some(STAMP)), codec).unwrap();
        let sent = reseal([&right[..35], &wrong.to_be_bytes(), &right[43..]].concat());
        let max_ms = batch::validate(&sent, usize::MAX).unwrap().max_timestamp_ms;
        prop_assert_eq!(&batch::retime(sent, max_ms, false).unwrap(), &right);
        let untouched = batch::retime(right.clone(), max_ms, false).unwrap();
        prop_assert_eq!(untouched.as_ptr(), right.as_ptr());
    }

    #[test]
    fn an_append_time_stands_for_every_record_even_after_compaction(
        records in compressible(),
        codec in select(&Codec::ALL),
        timestamp_ms: i64,
    ) {
        let sent = batch::compress(&build(&records, Some(STAMP)), codec).unwrap();
        let stored = batch::retime(sent.clone(), timestamp_ms, true).unwrap();
        let mut expected = sent.to_vec();
        expected[22] |= 0x08;
        expected[35..43].copy_from_slice(&timestamp_ms.to_be_bytes());
        prop_assert_eq!(&stored, &reseal(expected));

        let records: Vec<_> = records.into_iter().map(|it| Record { timestamp_ms, ..it }).collect();
        prop_assert_eq!(&decode(&stored).unwrap(), &records);
        let kept = batch::retain(&stored, |delta, _| delta == 0).unwrap().unwrap();
        prop_assert_eq!(&decode(&kept).unwrap(), &records[..1]);
        prop_assert!(BatchHeader::parse(&kept).unwrap().log_append_time);
    }

    #[test]
    fn retained_records_keep_their_places(
        records in compressible(),
        codec in select(&Codec::ALL),
        rounds in vec(any::<u8>(), 1..4),
    ) {
        let first = batch::compress(&build(&records, Some(STAMP)), codec).unwrap();
        let (mut bytes, mut expected) = (first.clone(), (0..).zip(records).collect::<Vec<_>>());
        for mask in rounds {
            let (stays, mut seen) = (|delta: u32| mask >> delta & 1 == 1, Vec::new());
            let kept = batch::retain(&bytes, |delta, record| {
                seen.push((delta, record.clone()));
                stays(delta)
            });
            prop_assert_eq!(&seen, &expected);
            expected.retain(|(delta, _)| stays(*delta));
            let Some(kept) = kept.unwrap() else {
                prop_assert!(expected.is_empty());
                break;
            };
            prop_assert_eq!(kept.as_ptr() == bytes.as_ptr(), expected.len() == seen.len());
            prop_assert_eq!(batch::validate(&kept, usize::MAX).is_ok(), kept == first);

            let header = BatchHeader {
                records: expected.len() as u32,
                max_timestamp_ms: expected.iter().map(|(_, it)| it.timestamp_ms).max().unwrap(),
                ..BatchHeader::parse(&first).unwrap()
            };
            prop_assert_eq!(BatchHeader::parse(&kept), Ok(header));
            prop_assert_eq!(&kept[27..35], &first[27..35], "the base timestamp");
            let decoded: Result<Vec<_>, _> = batch::records(&kept).unwrap().collect();
            prop_assert_eq!(&decoded.unwrap(), &expected);
            bytes = kept;
        }
    }

    #[test]
    fn mutations_are_refused_or_readable(
        records in compressible(),
        changes in vec(any::<(Index, u8)>(), 1..4),
    ) {
        let plain = build(&records, Some(STAMP));
        let sparse = batch::retain(&plain, |delta, _| delta % 2 == 1).unwrap().unwrap();
        for form in forms(&plain).into_iter().chain([sparse]) {
            let mut bytes = form.to_vec();
            for (at, byte) in &changes {
                *at.get_mut(&mut bytes) = *byte;
            }
            let bytes = reseal(bytes);
            assert_readable_if_valid(&bytes);
            if let Ok(Some(kept)) = batch::retain(&bytes, |delta, _| delta != 1) {
                let records = batch::records(&kept).unwrap();
                let end = records.header().offsets;
                let deltas = records.map(|next| next.unwrap().0).chain([end]);
                prop_assert!(deltas.is_sorted_by(|a, b| a < b));
            }
        }
    }
}
