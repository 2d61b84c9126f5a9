//! Zigzag varints: seven bits a byte, lowest first, with the sign in the lowest bit.

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

/// How many bytes [`put`] writes.
#[inline]
pub(super) fn len(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline]
pub(super) fn put(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// Takes a number of `BITS` bits from the front of `input`. `None` if it is cut short or too wide.
#[inline(always)]
pub(super) fn take<const BITS: u32>(input: &mut &[u8]) -> Option<i64> {
    // A record has six numbers, and nearly all of them are this short.
    let (value, rest) = match **input {
        [low @ ..0x80, ref rest @ ..] => (u64::from(low), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => take_long::<BITS>(input)?,
    };
    *input = rest;
    Some((value >> 1) as i64 ^ -((value & 1) as i64))
}

fn take_long<const BITS: u32>(mut input: &[u8]) -> Option<(u64, &[u8])> {
    let mut value = 0;
    let mut shift = 0;
    loop {
        let byte = u64::from(*input.split_off_first()?);
        if shift + 7 > BITS && byte >> (BITS - shift) != 0 {
            return None;
        }
        value |= (byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((value, input));
        }
        shift += 7;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_at_every_width_come_back_if_they_fit() {
        for value in (0..64).flat_map(|bit| [i64::MAX >> bit, i64::MIN >> bit, 1 << bit]) {
            let mut bytes = Vec::new();
            put(&mut bytes, value);
            assert_eq!(bytes.len(), len(value));
            assert_eq!(take::<64>(&mut &bytes[..]), Some(value));
            assert_eq!(take::<32>(&mut &bytes[..]), i32::try_from(value).ok().map(i64::from));
            assert_eq!(take::<64>(&mut &bytes[..bytes.len() - 1]), None);
        }
        assert_eq!(take::<64>(&mut &[0x80; 20][..]), None);
    }
}
