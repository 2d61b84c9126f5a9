//! Reads batches. Validating and decoding share one parser, so what is stored can be read.

use bytes::Bytes;

use super::{BatchError, BatchHeader, HEADER_BYTES, Header, Record, varint};

/// Checks, without allocating, that `batch` is exactly one batch that is fit to be stored.
///
/// `max_record_bytes` limits each record's [size](Record::size).
pub fn validate(batch: &[u8], max_record_bytes: usize) -> Result<BatchHeader, BatchError> {
    let (header, base_timestamp_ms) = BatchHeader::verify(batch)?;
    let mut input = &batch[HEADER_BYTES..];
    let mut max_timestamp_ms = i64::MIN;
    for index in 0..header.records {
        let mut size = 0;
        let record = take_record(&mut input, index, |name, value| {
            size += name.len() + value.map_or(0, <[u8]>::len);
        })
        .map_err(|cause| BatchError::MalformedRecord { index, cause })?;
        size += record.key.map_or(0, <[u8]>::len) + record.value.map_or(0, <[u8]>::len);
        if size > max_record_bytes {
            return Err(BatchError::RecordTooLarge { size, limit: max_record_bytes });
        }
        let timestamp_ms = base_timestamp_ms.wrapping_add(record.timestamp_delta);
        max_timestamp_ms = max_timestamp_ms.max(timestamp_ms);
    }
    if !input.is_empty() {
        return Err(BatchError::Malformed("bytes follow its last record"));
    }
    if max_timestamp_ms != header.max_timestamp_ms {
        return Err(BatchError::Malformed("its max timestamp is not that of its records"));
    }
    Ok(header)
}

/// Checks the batch's header and checksum, and decodes its records one at a time. Their keys and
/// values are slices of `batch`.
pub fn records(batch: &Bytes) -> Result<Records, BatchError> {
    let (header, base_timestamp_ms) = BatchHeader::verify(batch)?;
    Ok(Records { batch: batch.clone(), header, base_timestamp_ms, at: HEADER_BYTES, index: 0 })
}

/// The records of a batch. It ends after its first error.
#[derive(Clone, Debug)]
pub struct Records {
    batch: Bytes,
    header: BatchHeader,
    base_timestamp_ms: i64,
    at: usize,
    index: u32,
}

impl Records {
    /// The header of the batch.
    pub fn header(&self) -> BatchHeader {
        self.header
    }
}

impl Iterator for Records {
    type Item = Result<Record, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        let index = self.index;
        if index == self.header.records {
            return None;
        }
        let share = |field: Option<&[u8]>| field.map(|bytes| self.batch.slice_ref(bytes));
        let mut input = &self.batch[self.at..];
        let mut headers = Vec::new();
        let taken = take_record(&mut input, index, |name, value| {
            headers.push(Header { name: name.to_owned(), value: share(value) });
        });
        Some(match taken {
            Ok(RawRecord { timestamp_delta, key, value }) => {
                self.at = self.batch.len() - input.len();
                self.index += 1;
                let timestamp_ms = self.base_timestamp_ms.wrapping_add(timestamp_delta);
                Ok(Record { key: share(key), value: share(value), headers, timestamp_ms })
            }
            Err(cause) => {
                self.index = self.header.records;
                Err(BatchError::MalformedRecord { index, cause })
            }
        })
    }
}

struct RawRecord<'a> {
    timestamp_delta: i64,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
}

#[inline]
fn take_record<'a>(
    input: &mut &'a [u8],
    index: u32,
    mut on_header: impl FnMut(&'a str, Option<&'a [u8]>),
) -> Result<RawRecord<'a>, &'static str> {
    let body = &mut take_field(input).flatten().ok_or("its length does not fit the batch")?;
    if body.split_off_first() != Some(&0) {
        return Err("its attributes are not zero");
    }
    let timestamp_delta = varint::take::<64>(body).ok_or("its timestamp is unreadable")?;
    if varint::take::<32>(body) != Some(index.into()) {
        return Err("its offset delta is not its place in the batch");
    }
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
    Ok(RawRecord { timestamp_delta, key, value })
}

/// Takes a length and that many bytes. `Some(None)` is a null field, and `None` a broken one.
#[inline]
fn take_field<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint::take::<32>(input)? {
        -1 => Some(None),
        length => input.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}
