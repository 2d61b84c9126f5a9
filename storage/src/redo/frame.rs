//! The bytes of a redo log: a header, a table of the records, and their entries.
//!
//! The table has a checksum of its own, so damage to entries is known to concern one group only.

use std::io::IoSlice;

use bytes::{BufMut, Bytes};
use stamplog_vsr::{Offset, OpNumber, View};

use crate::GroupId;
use crate::entry_format::{self, NUMBER_LIMIT, checksum, encode_header};
use crate::file_format::{ENVELOPE_BYTES, Fields, Format};
use crate::log::{Record, Row};
use crate::place::Segment;

const OWNER_BYTES: usize = 20;
pub(super) const FIRST_FRAME: u64 = (ENVELOPE_BYTES + OWNER_BYTES) as u64;
pub(super) const HEADER_BYTES: usize = OWNER_BYTES + 28;
const ROW_BYTES: usize = 68;

/// Begins each frame, so that a reader finds the next one after damage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Owner {
    /// Random, or a client could write a record that passes for a frame.
    pub(super) salt: u64,
    pub(super) generation: u64,
    pub(super) shard: u32,
}

impl Owner {
    pub(super) fn encode(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put_u64_le(self.salt);
        bytes.put_u64_le(self.generation);
        bytes.put_u32_le(self.shard);
        bytes
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        Some(Self { salt: fields.u64()?, generation: fields.u64()?, shard: fields.u32()? })
    }

    pub(super) fn file_header(self) -> Vec<u8> {
        Format::REDO.wrap(&self.encode())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Header {
    /// From 1, without a gap.
    pub(super) number: u64,
    /// The segments hold, synced, what the frames before this one have.
    pub(super) needed_from: u64,
}

impl Record {
    pub(super) fn stored_bytes(&self) -> u64 {
        ROW_BYTES as u64 + u64::from(self.row.bytes)
    }
}

/// All of a frame but the payloads, which are neither copied nor read.
pub(super) struct Encoded {
    front: Vec<u8>,
    entry_headers: Vec<[u8; entry_format::HEADER_BYTES]>,
}

impl Encoded {
    pub(super) fn new(owner: Owner, header: Header, records: &[&Record]) -> Self {
        let (mut table, mut entry_headers) = (Vec::new(), Vec::new());
        for Record { row, entries } in records {
            let first = entry_headers.len();
            entry_headers.extend(entries.iter().map(encode_header));
            table.put_u64_le(row.group.topic);
            table.put_u32_le(row.group.partition);
            let Segment { first_op, base_offset } = row.segment;
            for number in [row.epoch, first_op.0, base_offset.0, row.position, row.last_op.0] {
                table.put_u64_le(number);
            }
            table.put_u64_le(row.last_view.0);
            table.put_u32_le(row.bytes);
            // A torn write may leave whole entries of an earlier turn in the place of these.
            let fields = entry_headers[first..].iter().map(|header| &header[..]);
            table.put_u32_le(checksum_of_headers(fields));
        }
        let mut front = owner.encode();
        front.put_u64_le(header.number);
        front.put_u64_le(header.needed_from);
        front.put_u32_le(records.len() as u32);
        front.put_u32_le(checksum(&table));
        front.put_u32_le(checksum(&front));
        front.extend(table);
        Self { front, entry_headers }
    }

    pub(super) fn parts<'a>(&'a self, records: &[&'a Record]) -> Vec<IoSlice<'a>> {
        let entries = records.iter().flat_map(|record| &record.entries).zip(&self.entry_headers);
        let entries = entries.flat_map(|(entry, header)| [&header[..], &entry.payload]);
        [&self.front[..]].into_iter().chain(entries).map(IoSlice::new).collect()
    }
}

/// Without their own checksums: a CRC over bytes and their CRC is the same for all bytes.
fn checksum_of_headers<'a>(headers: impl Iterator<Item = &'a [u8]>) -> u32 {
    checksum(&headers.map(|header| &header[..header.len() - 4]).collect::<Vec<_>>().concat())
}

/// A frame whose header is intact.
pub(super) struct Frame {
    pub(super) header: Header,
    rows: usize,
    table_checksum: u32,
    /// From the table to the end of the file.
    rest: Bytes,
}

/// What a frame's intact table says.
pub(super) struct Table {
    /// Each record's entries as a segment stores them, unless they are damaged.
    pub(super) records: Vec<(Row, Option<Bytes>)>,
    /// What follows the frame in its file.
    pub(super) after: Bytes,
}

impl Frame {
    /// The frame that `bytes` begin with, whoever owns it.
    pub(super) fn decode(bytes: &Bytes) -> Option<Self> {
        let mut fields = Fields(bytes.get(OWNER_BYTES..HEADER_BYTES)?);
        let header = Header { number: fields.u64()?, needed_from: fields.u64()? };
        let (rows, table_checksum) = (fields.u32()? as usize, fields.u32()?);
        let is_intact = fields.u32()? == checksum(&bytes[..HEADER_BYTES - 4])
            && header.needed_from <= header.number
            && header.number < NUMBER_LIMIT;
        is_intact.then(|| Self { header, rows, table_checksum, rest: bytes.slice(HEADER_BYTES..) })
    }

    pub(super) fn table(&self) -> Option<Table> {
        let mut after = self.rest.clone();
        let len = self.rows.checked_mul(ROW_BYTES).filter(|&len| len <= after.len())?;
        let table =
            Some(after.split_to(len)).filter(|table| checksum(table) == self.table_checksum)?;
        let record = |row| {
            let mut fields = Fields(row);
            let row = Row {
                group: GroupId { topic: fields.u64()?, partition: fields.u32()? },
                epoch: fields.u64()?,
                segment: Segment {
                    first_op: OpNumber(fields.u64()?),
                    base_offset: Offset(fields.u64()?),
                },
                position: fields.u64().filter(|&position| position < NUMBER_LIMIT)?,
                last_op: OpNumber(fields.u64().filter(|&op| op < NUMBER_LIMIT)?),
                last_view: View(fields.u64()?),
                bytes: fields.u32()?,
            };
            let (entries, sum) =
                (after.split_to(after.len().min(row.bytes as usize)), fields.u32()?);
            let is_whole =
                entries.len() == row.bytes as usize && check_entries(&entries) == Some(sum);
            Some((row, is_whole.then_some(entries)))
        };
        let records = table.chunks(ROW_BYTES).map(record).collect::<Option<_>>()?;
        Some(Table { records, after })
    }
}

/// The checksum of their headers, if all are whole.
fn check_entries(entries: &Bytes) -> Option<u32> {
    let (mut rest, mut headers) = (&entries[..], Vec::new());
    while !rest.is_empty() {
        let bytes = rest.split_off(..entry_format::HEADER_BYTES)?;
        let header = entry_format::Header::decode(bytes).ok()?;
        let payload = rest.split_off(..header.entry_bytes() - bytes.len())?;
        header.with_payload(entries.slice_ref(payload)).ok()?;
        headers.push(bytes);
    }
    Some(checksum_of_headers(headers.into_iter()))
}
