//! Reads batches. Validating and decoding share one parser, so what is stored can be read.

use std::ops::Range;

use bytes::Bytes;

use super::error::MAX_HEADERS;
use super::{BatchError, BatchHeader, Codec, HEADER_BYTES, Header, Part, Record, varint};
use crate::MESSAGE_ALLOWANCE_BYTES;

/// Checks that `batch` is exactly one batch that a producer may send, and so is not sparse. It
/// allocates only to decompress.
///
/// `max_record_bytes` limits each record's [size](Record::size).
///
/// The result has the records' true max timestamp. Some producers leave the batch's own unset:
/// [`retime`](super::retime) corrects it.
pub fn validate(batch: &[u8], max_record_bytes: usize) -> Result<BatchHeader, BatchError> {
    check(batch, max_record_bytes, false)
}

/// As [`validate`], for a compacted topic: every record needs a key.
pub fn validate_keyed(batch: &[u8], max_record_bytes: usize) -> Result<BatchHeader, BatchError> {
    check(batch, max_record_bytes, true)
}

fn check(batch: &[u8], max_record_bytes: usize, keyed: bool) -> Result<BatchHeader, BatchError> {
    let (header, base_timestamp_ms) = BatchHeader::verify(batch)?;
    if header.offsets != header.records {
        return Err(BatchError::Malformed("its last offset delta does not match its count"));
    }
    if header.log_append_time {
        return Err(BatchError::Malformed("only a primary may set its log-append-time attribute"));
    }
    if header.part == Part::Marker {
        return Err(BatchError::Unsupported("control"));
    }
    let decompressed;
    let mut input = &batch[HEADER_BYTES..];
    if header.codec != Codec::None {
        decompressed = header.codec.decompress(input)?;
        input = &decompressed;
    }
    let max_encoded_bytes = max_record_bytes.saturating_add(MESSAGE_ALLOWANCE_BYTES);
    let mut max_timestamp_ms = i64::MIN;
    for index in 0..header.records {
        let (mut size, mut headers, before) = (0, 0, input.len());
        let record = take_record(&mut input, index..index + 1, |name, value| {
            size += name.len() + value.map_or(0, <[u8]>::len);
            headers += 1;
        })
        .map_err(|cause| BatchError::MalformedRecord { index, cause })?;
        if keyed && record.key.is_none() {
            return Err(BatchError::NoKey);
        }
        size += record.key.map_or(0, <[u8]>::len) + record.value.map_or(0, <[u8]>::len);
        if size > max_record_bytes {
            return Err(BatchError::RecordTooLarge { size, limit: max_record_bytes });
        }
        // Empty headers have no size, and compression would let millions of them in.
        if before - input.len() > max_encoded_bytes {
            let size = before - input.len();
            return Err(BatchError::RecordTooLarge { size, limit: max_record_bytes });
        }
        if headers > MAX_HEADERS {
            return Err(BatchError::TooManyHeaders(headers));
        }
        let timestamp_ms = base_timestamp_ms.wrapping_add(record.timestamp_delta);
        max_timestamp_ms = max_timestamp_ms.max(timestamp_ms);
    }
    if !input.is_empty() {
        return Err(BatchError::Malformed("bytes follow its last record"));
    }
    Ok(BatchHeader { max_timestamp_ms, ..header })
}

/// Checks the batch's header and checksum, and decodes its records one at a time, each with its
/// offset delta: its offset less that of the batch.
///
/// Keys and values are slices of `batch`, or of its decompressed records. Those are made when the
/// first is asked for, so batches that wait for their turn stay small.
pub fn records(batch: &Bytes) -> Result<Records, BatchError> {
    let (header, base_timestamp_ms) = BatchHeader::verify(batch)?;
    let body = batch.slice(HEADER_BYTES..);
    Ok(Records { body, header, base_timestamp_ms, last: 0..0, index: 0, next_delta: 0 })
}

/// The records of a batch, with their offset deltas. It ends after its first error.
#[derive(Clone, Debug)]
pub struct Records {
    /// What follows the header. Decompressed once `index` is above 0.
    body: Bytes,
    header: BatchHeader,
    base_timestamp_ms: i64,
    /// Where in `body` the last record was.
    last: Range<usize>,
    index: u32,
    /// The lowest offset delta that the next record may have.
    next_delta: u32,
}

impl Records {
    /// The header of the batch.
    pub fn header(&self) -> BatchHeader {
        self.header
    }

    pub(super) fn base_timestamp_ms(&self) -> i64 {
        self.base_timestamp_ms
    }

    /// The bytes of the record that was returned last.
    pub(super) fn last_encoded(&self) -> &[u8] {
        &self.body[self.last.clone()]
    }

    #[inline]
    fn decode(&mut self) -> Result<(u32, Record), BatchError> {
        let index = self.index;
        if index == 0 && self.header.codec != Codec::None {
            self.body = self.header.codec.decompress(&self.body)?.into();
        }
        let share = |field: Option<&[u8]>| field.map(|bytes| self.body.slice_ref(bytes));
        let mut input = &self.body[self.last.end..];
        let mut headers = Vec::new();
        // Each later record needs an offset too.
        let deltas = self.next_delta..self.header.offsets - (self.header.records - index - 1);
        let RawRecord { offset_delta, timestamp_delta, key, value } =
            take_record(&mut input, deltas, |name, value| {
                headers.push(Header { name: name.to_owned(), value: share(value) });
            })
            .map_err(|cause| BatchError::MalformedRecord { index, cause })?;
        self.last = self.last.end..self.body.len() - input.len();
        self.next_delta = offset_delta + 1;
        let timestamp_ms = match self.header.log_append_time {
            true => self.header.max_timestamp_ms,
            false => self.base_timestamp_ms.wrapping_add(timestamp_delta),
        };
        Ok((offset_delta, Record { key: share(key), value: share(value), headers, timestamp_ms }))
    }
}

impl Iterator for Records {
    type Item = Result<(u32, Record), BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.index == self.header.records {
            return None;
        }
        let decoded = self.decode();
        self.index = if decoded.is_ok() { self.index + 1 } else { self.header.records };
        Some(decoded)
    }
}

struct RawRecord<'a> {
    offset_delta: u32,
    timestamp_delta: i64,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
}

#[inline(always)]
fn take_record<'a>(
    input: &mut &'a [u8],
    offset_deltas: Range<u32>,
    mut on_header: impl FnMut(&'a str, Option<&'a [u8]>),
) -> Result<RawRecord<'a>, &'static str> {
    let body = &mut take_field(input).flatten().ok_or("its length does not fit the batch")?;
    if body.split_off_first() != Some(&0) {
        return Err("its attributes are not zero");
    }
    let timestamp_delta = varint::take::<64>(body).ok_or("its timestamp is unreadable")?;
    let offset_delta = varint::take::<32>(body)
        .and_then(|delta| u32::try_from(delta).ok())
        .filter(|delta| offset_deltas.contains(delta))
        .ok_or("its offset delta does not fit its place in the batch")?;
    let key = take_field(body).ok_or("its key does not fit it")?;
    let value = take_field(body).ok_or("its value does not fit it")?;
    let headers = varint::take::<32>(body).filter(|&count| count >= 0);
    for _ in 0..headers.ok_or("its count of headers is unreadable")? {
        let name = take_field(body).flatten().ok_or("a header's name does not fit it")?;
        let name = str::from_utf8(name).map_err(|_| "a header's name is not UTF-8")?;
        on_header(name, take_field(body).ok_or("a header's value does not fit it")?);
    }
    if !body.is_empty() {
        return Err("bytes follow its headers");
    }
    Ok(RawRecord { offset_delta, timestamp_delta, key, value })
}

/// Takes a length and that many bytes. `Some(None)` is a null field, and `None` a broken one.
#[inline(always)]
fn take_field<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint::take::<32>(input)? {
        -1 => Some(None),
        length => input.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}
