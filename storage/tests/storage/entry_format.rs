use bytes::Bytes;
use rand::{RngExt, SeedableRng};
use stamplog_storage::entry_format::{
    FormatError, HEADER_BYTES, MAX_PAYLOAD_BYTES, checksum, decode, encode_header,
};
use stamplog_vsr::{Entry, EntryKind, Offset, OpNumber, View};

use crate::support::{Random, entries};

fn sample() -> Entry {
    entries(2, 40).remove(1)
}

fn reseal(header: &mut [u8; HEADER_BYTES]) {
    let crc = checksum(&header[..60]);
    header[60..].copy_from_slice(&crc.to_le_bytes());
}

#[test]
fn the_checksum_is_crc32c() {
    assert_eq!(checksum(b"123456789"), 0xE306_9283);
    assert_eq!(checksum(b""), 0);
}

#[test]
fn entries_round_trip() {
    let gap = Entry { kind: EntryKind::Gap, payload: Bytes::new(), checksum: 0, ..sample() };
    let extreme = Entry { view: View((1 << 62) - 1), max_timestamp_ms: i64::MIN, ..sample() };
    let marker = Entry { kind: EntryKind::Barrier, ..sample() };
    let barrier = Entry { kind: EntryKind::Barrier, end_offset: gap.base_offset, ..gap.clone() };
    for entry in [sample(), gap, extreme, marker, barrier] {
        assert_eq!(decode(&encode_header(&entry), entry.payload.clone()), Ok(entry));
    }
}

#[test]
fn every_flipped_bit_is_noticed() {
    let entry = sample();
    let whole = [&encode_header(&entry), &entry.payload[..]].concat();
    for bit in 0..whole.len() * 8 {
        let mut bytes = whole.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        let (header, payload) = bytes.split_at(HEADER_BYTES);
        let in_header = bit / 8 < HEADER_BYTES;
        let error =
            if in_header { FormatError::HeaderChecksum } else { FormatError::PayloadChecksum };
        assert_eq!(decode(header, Bytes::copy_from_slice(payload)), Err(error));
    }
}

#[test]
fn a_payload_damaged_in_memory_is_not_stamped_as_good() {
    let entry = Entry { payload: vec![0; 40].into(), ..sample() };
    assert_eq!(decode(&encode_header(&entry), entry.payload), Err(FormatError::PayloadChecksum));
}

#[test]
fn impossible_fields_are_refused_despite_good_checksums() {
    for (entry, field) in [
        (Entry { op: OpNumber(0), ..sample() }, "op number"),
        (Entry { op: OpNumber(1 << 62), ..sample() }, "op number"),
        (Entry { view: View(1 << 62), ..sample() }, "view"),
        (Entry { end_offset: Offset(2), ..sample() }, "offset range"),
        (Entry { end_offset: Offset(1 << 62), ..sample() }, "offset range"),
        (Entry { kind: EntryKind::Gap, ..sample() }, "payload length"),
    ] {
        assert_eq!(decode(&encode_header(&entry), entry.payload), Err(FormatError::Field(field)));
    }
    for (at, value, field) in
        [(48, MAX_PAYLOAD_BYTES as u32 + 1, "payload length"), (56, 6, "kind")]
    {
        let mut header = encode_header(&sample());
        header[at..at + 4].copy_from_slice(&value.to_le_bytes());
        reseal(&mut header);
        assert_eq!(decode(&header, sample().payload), Err(FormatError::Field(field)));
    }
    assert_eq!(
        decode(&encode_header(&sample()), sample().payload.slice(1..)),
        Err(FormatError::PayloadLength { expected: 40, found: 39 })
    );
}

#[test]
fn garbage_is_an_error_or_means_what_it_says() {
    let mut random = Random::seed_from_u64(1);
    for _ in 0..2000 {
        let garbage: Vec<u8> = (0..random.random_range(0..100)).map(|_| random.random()).collect();
        assert!(decode(&garbage, Bytes::new()).is_err());

        let mut header = encode_header(&sample());
        header[random.random_range(0..60)] = random.random();
        reseal(&mut header);
        if let Ok(entry) = decode(&header, sample().payload) {
            assert_eq!(encode_header(&entry), header);
        }
    }
}
