//! Any bytes as a record batch. Whatever a node would accept, every reader must be able to read.

#![no_main]

use bytes::Bytes;
use stamplog_proto::batch::{self, HEADER_BYTES, Marker};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = batch::validate(input, 1 << 20);
    let Some(sealed) = seal(input) else { return };
    let decoded = batch::records(&sealed).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let marker = Marker::decode(&sealed);
    if let Ok(header) = batch::validate(&sealed, 1 << 20) {
        assert_eq!(marker, None, "a producer could end a transaction");
        assert_eq!(decoded.expect("it is valid").len(), header.records as usize);
        let odd = batch::retain(&sealed, |delta, _| delta % 2 == 1).expect("it is valid");
        let left = odd.map_or(0, |odd| batch::records(&odd).unwrap().map(Result::unwrap).count());
        assert_eq!(left, header.records as usize / 2);
    }
});

/// Corrects the length, the magic byte and the checksum, which no fuzzer would get past.
fn seal(input: &[u8]) -> Option<Bytes> {
    let mut batch = (input.len() >= HEADER_BYTES).then(|| input.to_vec())?;
    batch[8..12].copy_from_slice(&(input.len() as u32 - 12).to_be_bytes());
    batch[16] = 2;
    let checksum = crc_fast::crc32_iscsi(&batch[21..]);
    batch[17..21].copy_from_slice(&checksum.to_be_bytes());
    Some(batch.into())
}
