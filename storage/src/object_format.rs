//! The bytes of what a tiered topic keeps in an object store.
//!
//! An object of records is an index in an envelope, and then entries as a segment has them. A
//! topic's manifest is an envelope alone. What the envelopes hold is the caller's affair.

use std::path::Path;

use bytes::{Buf, Bytes};
use stamplog_vsr::Entry;

use crate::NewerFormat;
use crate::entry_format::{HEADER_BYTES, Header};
use crate::file_format::{self, Format, PREAMBLE_BYTES};

/// What an envelope takes beside its body.
pub const ENVELOPE_BYTES: usize = file_format::ENVELOPE_BYTES;

/// What begins an object.
#[derive(Clone, Copy)]
pub enum Envelope {
    /// The index of the entries that follow.
    Index,
    /// A topic's description.
    Manifest,
}

impl Envelope {
    fn format(self) -> Format {
        match self {
            Self::Index => Format::OBJECT,
            Self::Manifest => Format::MANIFEST,
        }
    }

    /// Puts `body` into one.
    pub fn wrap(self, body: &[u8]) -> Vec<u8> {
        self.format().wrap(body)
    }

    /// The size, body included, that the first [`ENVELOPE_BYTES`] of one claim. It is not checked.
    pub fn claimed_bytes(head: &[u8]) -> Option<u64> {
        let body_bytes = head.get(PREAMBLE_BYTES..)?.try_get_u32_le().ok()?;
        Some(ENVELOPE_BYTES as u64 + u64::from(body_bytes))
    }

    /// The checked body of the envelope that begins the object `name`, or `None` if it is damaged.
    pub fn open<'a>(self, name: &str, bytes: &'a [u8]) -> Result<Option<&'a [u8]>, NewerFormat> {
        self.format().body(Path::new(name), bytes)
    }
}

/// Checks the whole entries that `bytes` are. Their payloads are slices of it.
pub fn entries(mut bytes: Bytes) -> Result<Vec<Entry>, crate::entry_format::FormatError> {
    let mut entries = Vec::new();
    while !bytes.is_empty() {
        let header = Header::decode(&bytes.split_to(HEADER_BYTES.min(bytes.len())))?;
        let payload_bytes = (header.entry_bytes() - HEADER_BYTES).min(bytes.len());
        entries.push(header.with_payload(bytes.split_to(payload_bytes))?);
    }
    Ok(entries)
}
