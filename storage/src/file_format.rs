//! The bytes that all files share: a preamble, and for most a checksummed block after it.
//!
//! The preamble has its own checksum and keeps its layout in every version, so that a flipped bit
//! is never taken for a newer format, nor a newer format for damage.

use std::path::Path;

use bytes::BufMut;

use crate::NewerFormat;
use crate::entry_format::checksum;

pub(crate) const PREAMBLE_BYTES: usize = 16;
/// The preamble, then the block's length and checksum.
pub(crate) const ENVELOPE_BYTES: usize = PREAMBLE_BYTES + 8;
/// The most that is ever read from one file into memory.
pub(crate) const MAX_WHOLE_FILE_BYTES: u64 = 1 << 30;

/// One kind of file.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    magic: &'static [u8; 8],
    version: u32,
}

impl Format {
    pub(crate) const IDENTITY: Self = Self { magic: b"STMPIDNT", version: 1 };
    pub(crate) const PAGE_CACHE: Self = Self { magic: b"STMPPAGE", version: 1 };
    pub(crate) const JOURNAL: Self = Self { magic: b"STMPJRNL", version: 1 };
    pub(crate) const REDO: Self = Self { magic: b"STMPREDO", version: 1 };
    pub(crate) const SEGMENT: Self = Self { magic: b"STMPSEGM", version: 1 };
    pub(crate) const INDEX: Self = Self { magic: b"STMPINDX", version: 1 };
    pub(crate) const WITNESS: Self = Self { magic: b"STMPHEAD", version: 1 };
    pub(crate) const CHECKPOINT: Self = Self { magic: b"STMPCKPT", version: 1 };
    pub(crate) const BASE: Self = Self { magic: b"STMPBASE", version: 1 };
    pub(crate) const OBJECT: Self = Self { magic: b"STMPOBJT", version: 1 };
    pub(crate) const MANIFEST: Self = Self { magic: b"STMPTOPC", version: 1 };

    pub(crate) fn preamble(self) -> Vec<u8> {
        let mut bytes = self.magic.to_vec();
        bytes.put_u32_le(self.version);
        bytes.put_u32_le(checksum(&bytes));
        bytes
    }

    /// Whether `bytes`, from the start of the file at `path`, begin with an intact preamble.
    pub(crate) fn check(self, path: &Path, bytes: &[u8]) -> Result<bool, NewerFormat> {
        let Some(&[.., a, b, c, d]) = bytes.first_chunk::<12>() else { return Ok(false) };
        let found = u32::from_le_bytes([a, b, c, d]);
        let intact = bytes.starts_with(&Self { version: found, ..self }.preamble());
        if intact && found > self.version {
            return Err(NewerFormat { path: path.to_owned(), found, supported: self.version });
        }
        Ok(intact && found == self.version)
    }

    /// The preamble and a block that holds `body`.
    pub(crate) fn wrap(self, body: &[u8]) -> Vec<u8> {
        let mut bytes = self.preamble();
        bytes.put_u32_le(u32::try_from(body.len()).expect("callers bound the body"));
        bytes.put_u32_le(checksum(body));
        bytes.put_slice(body);
        bytes
    }

    /// The body of a whole file made by [`wrap`](Self::wrap), or `None` if it is damaged.
    pub(crate) fn body<'a>(
        self,
        path: &Path,
        bytes: &'a [u8],
    ) -> Result<Option<&'a [u8]>, NewerFormat> {
        if !self.check(path, bytes)? || bytes.len() < ENVELOPE_BYTES {
            return Ok(None);
        }
        let (block, body) = bytes[PREAMBLE_BYTES..].split_at(8);
        let intact = block[..4] == (body.len() as u32).to_le_bytes()
            && block[4..] == checksum(body).to_le_bytes();
        Ok(intact.then_some(body))
    }
}

/// Takes little-endian fields off the front of untrusted bytes. `None` when they run out.
pub(crate) struct Fields<'a>(pub(crate) &'a [u8]);

impl<'a> Fields<'a> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    pub(crate) fn u8(&mut self) -> Option<u8> {
        self.take().map(u8::from_le_bytes)
    }

    pub(crate) fn bool(&mut self) -> Option<bool> {
        self.u8().filter(|&byte| byte <= 1).map(|byte| byte == 1)
    }

    pub(crate) fn u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_le_bytes)
    }

    pub(crate) fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_le_bytes)
    }

    pub(crate) fn i64(&mut self) -> Option<i64> {
        self.take().map(i64::from_le_bytes)
    }

    pub(crate) fn u128(&mut self) -> Option<u128> {
        self.take().map(u128::from_le_bytes)
    }

    /// A length and that many bytes.
    pub(crate) fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.u32()? as usize;
        self.0.split_off(..len)
    }

    /// A count and that many items. Memory follows the bytes that are there, not the count.
    pub(crate) fn list<T>(&mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        for _ in 0..self.u32()? {
            items.push(item(self)?);
        }
        Some(items)
    }
}
