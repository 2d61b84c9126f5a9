//! Limits on the repeated fields of all messages that a node receives.
//!
//! An empty element takes two bytes on the wire and up to a few hundred once decoded, so a limit on
//! a message's size does not bound its memory. The codec therefore counts elements before it
//! decodes. The count allocates nothing, and steps over strings and bytes unread.
//!
//! The build script finds the repeated fields in the `.proto` files, and fails if one is missing
//! from [`LIMITS`].

mod table;
#[cfg(test)]
mod tests;

pub use table::LIMITS;

use bytes::Buf;

use crate::v1::{Error, ErrorCode};

/// A request or a response of some call.
pub trait Counted {
    /// Empty if there is nothing to count, and for the answers to clients, who trust their node.
    const FIELDS: &'static [Field];
}

/// A field that is repeated, or that leads to one which is.
pub struct Field {
    number: u64,
    /// Its row in [`LIMITS`], if it is repeated.
    row: Option<usize>,
    content: Content,
}

/// What a field holds when it comes with a length.
enum Content {
    /// One element, with these fields inside.
    One(&'static [Field]),
    /// Packed varints.
    Varints,
}

include!(concat!(env!("OUT_DIR"), "/counted.rs"));

type Counts = [usize; LIMITS.len()];

/// Refuses an encoded `M` that has too many elements, or whose elements cannot be counted.
pub(crate) fn check<M: Counted>(mut message: impl Buf) -> Result<(), Error> {
    if M::FIELDS.is_empty() {
        return Ok(());
    }
    count(M::FIELDS, &mut message, 0, &mut [0; LIMITS.len()]).map_err(|refusal| {
        let why = match refusal {
            Refusal::Malformed => "the message is not valid proto3".to_owned(),
            Refusal::TooMany { row } => {
                let (field, limit) = LIMITS[row];
                format!("one message may hold at most {limit} of {field}; send fewer at a time")
            }
        };
        Error::new(ErrorCode::InvalidArgument, why)
    })
}

#[derive(Debug, PartialEq, Eq)]
enum Refusal {
    /// Not left for prost to find: it might allocate for what follows before it objects.
    Malformed,
    TooMany {
        row: usize,
    },
}

/// Reads until `end` bytes are left. Recurses as deep as `fields` nest, whatever the input.
fn count(
    fields: &[Field],
    input: &mut impl Buf,
    end: usize,
    counts: &mut Counts,
) -> Result<(), Refusal> {
    while input.remaining() > end {
        let (number, length) = take_head(input).ok_or(Refusal::Malformed)?;
        let after = input.remaining().checked_sub(length.unwrap_or(0));
        let after = after.filter(|&after| after >= end).ok_or(Refusal::Malformed)?;
        if let Some(field) = fields.iter().find(|field| field.number == number) {
            if let Some(row) = field.row {
                counts[row] += match (&field.content, length) {
                    (Content::Varints, Some(length)) => {
                        (0..length).filter(|_| input.get_u8() < 0x80).count()
                    }
                    _ => 1,
                };
                if counts[row] > LIMITS[row].1 {
                    return Err(Refusal::TooMany { row });
                }
            }
            if let Content::One(inner @ [_, ..]) = field.content {
                count(inner, input, after, counts)?;
            }
        }
        input.advance(input.remaining() - after);
    }
    Ok(())
}

/// Gives the next field's number. It stops before the body of one that comes with a length.
fn take_head(input: &mut impl Buf) -> Option<(u64, Option<usize>)> {
    let key = take_varint(input)?;
    let length = match key & 7 {
        0 => take_varint(input).map(|_| None)?,
        1 => input.try_get_u64().map(|_| None).ok()?,
        2 => Some(usize::try_from(take_varint(input)?).ok()?),
        5 => input.try_get_u32().map(|_| None).ok()?,
        // Groups, which proto3 does not have, or no wire type at all.
        _ => return None,
    };
    Some((key >> 3, length))
}

fn take_varint(input: &mut impl Buf) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = input.try_get_u8().ok()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
