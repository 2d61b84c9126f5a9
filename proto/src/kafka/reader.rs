//! Takes a message apart, and believes none of its lengths.

use bytes::{Buf, Bytes, TryGetError};

/// The most elements that all arrays of a message may have together. An element can be far larger
/// in memory than on the wire.
pub const MAX_ELEMENTS: usize = 250_000;

/// What is wrong with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Malformed {
    /// A field reaches past the end.
    #[error("it ends within a field")]
    Short,
    /// A length cannot be one.
    #[error("a length is out of range")]
    Length,
    /// A field is null, and may not be.
    #[error("a field that must have a value is null")]
    Null,
    /// It has more than [`MAX_ELEMENTS`].
    #[error("its arrays have more than {MAX_ELEMENTS} elements")]
    TooMany,
}

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self::Short
    }
}

/// The rest of a message.
pub struct Reader {
    pub(super) input: Bytes,
    pub(super) version: i16,
    /// Whether lengths are varints, and structs end in tagged fields.
    pub(super) flexible: bool,
    elements_left: usize,
}

impl Reader {
    pub(super) fn new(input: Bytes, version: i16, flexible: bool) -> Self {
        Self { input, version, flexible, elements_left: MAX_ELEMENTS }
    }

    fn varint(&mut self) -> Result<usize, Malformed> {
        let mut value = 0_u64;
        for shift in [0, 7, 14, 21, 28] {
            let byte = self.input.try_get_u8()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return i32::try_from(value).map(|it| it as usize).map_err(|_| Malformed::Length);
            }
        }
        Err(Malformed::Length)
    }

    /// `None` for null. Only that of a string is `short`, and only in the older layout.
    pub(super) fn length(&mut self, short: bool) -> Result<Option<usize>, Malformed> {
        let length = match (self.flexible, short) {
            (true, _) => return Ok(self.varint()?.checked_sub(1)),
            (false, true) => self.input.try_get_i16()?.into(),
            (false, false) => self.input.try_get_i32()?,
        };
        Ok(usize::try_from(length).ok())
    }

    pub(super) fn take(&mut self, length: usize) -> Result<Bytes, Malformed> {
        if length > self.input.len() {
            return Err(Malformed::Short);
        }
        Ok(self.input.split_to(length))
    }

    pub(super) fn count_elements(&mut self, count: usize) -> Result<(), Malformed> {
        self.elements_left = self.elements_left.checked_sub(count).ok_or(Malformed::TooMany)?;
        Ok(())
    }

    /// No tagged field of the served versions changes what a request means.
    pub(super) fn skip_tags(&mut self) -> Result<(), Malformed> {
        if self.flexible {
            let count = self.varint()?;
            self.count_elements(count)?;
            for _ in 0..count {
                let (_tag, length) = (self.varint()?, self.varint()?);
                self.take(length)?;
            }
        }
        Ok(())
    }
}
