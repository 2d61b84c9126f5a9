//! Heeds the byte-order mark at the start of an input, and drops it. UTF-16 becomes UTF-8, and an
//! input without a mark stays the bytes that it is.

const BROKEN_UTF16: &str = "the input starts with a UTF-16 byte-order mark, but has half a \
                            character here; save it again, as UTF-8";
const UTF32: &str = "the input is UTF-32; save it as UTF-8, or convert it with `iconv -f UTF-32 \
                     -t UTF-8`";

#[derive(Clone, Copy)]
enum Encoding {
    Bytes,
    Utf16(fn([u8; 2]) -> u16),
    Utf32,
}

/// A mark comes before any that is its prefix.
const MARKS: [(&[u8], Encoding); 6] = [
    (b"\xff\xfe\0\0", Encoding::Utf32),
    (b"\0\0\xfe\xff", Encoding::Utf32),
    (b"\xff\xfe", Encoding::Utf16(u16::from_le_bytes)),
    (b"\xfe\xff", Encoding::Utf16(u16::from_be_bytes)),
    (b"\xef\xbb\xbf", Encoding::Bytes),
    (b"", Encoding::Bytes),
];

/// Converts an input piece by piece. It never holds back a line's end.
#[derive(Default)]
pub(super) struct Decoder {
    encoding: Option<Encoding>,
    /// The start of a mark or of a character.
    held: Vec<u8>,
}

impl Decoder {
    /// Appends the next piece to `out`. After an error, `out` has all that came before the flaw.
    pub(super) fn push(
        &mut self,
        piece: &[u8],
        is_last: bool,
        out: &mut Vec<u8>,
    ) -> Result<(), &'static str> {
        if let Some(Encoding::Bytes) = self.encoding {
            out.extend_from_slice(piece);
            return Ok(());
        }
        let held = &mut self.held;
        held.extend_from_slice(piece);
        if self.encoding.is_none() {
            let fits = |mark| held.starts_with(mark) || !is_last && mark.starts_with(held);
            let (mark, encoding) = MARKS.into_iter().find(|it| fits(it.0)).expect("the last fits");
            if mark.len() <= held.len() {
                held.drain(..mark.len());
                self.encoding = Some(encoding);
            }
        }
        match self.encoding {
            None => {}
            Some(Encoding::Bytes) => out.append(held),
            Some(Encoding::Utf32) => return Err(UTF32),
            Some(Encoding::Utf16(unit)) => {
                let (mut units, _) = held.as_chunks();
                if units.last().is_some_and(|&last| (0xd800..0xdc00).contains(&unit(last))) {
                    // The second half of this character is yet to come.
                    units = &units[..units.len() - 1];
                }
                for character in char::decode_utf16(units.iter().copied().map(unit)) {
                    let character = character.or(Err(BROKEN_UTF16))?;
                    out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                }
                held.drain(..2 * units.len());
            }
        }
        if is_last && !held.is_empty() { Err(BROKEN_UTF16) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::seeded;

    fn decode(input: &[u8], step: usize) -> (Vec<u8>, Result<(), &'static str>) {
        let (mut decoder, mut out) = (Decoder::default(), Vec::new());
        let mut pieces = input.chunks(step).chain([&[][..]]);
        let result = pieces.try_for_each(|piece| decoder.push(piece, piece.is_empty(), &mut out));
        (out, result)
    }

    #[test]
    fn only_a_whole_mark_counts_and_a_flaw_is_named() {
        for (input, out, result) in [
            (&b"\xff"[..], &b"\xff"[..], Ok(())),
            (b"\0\0\xfe", b"\0\0\xfe", Ok(())),
            (b"\xef\xbb\n", b"\xef\xbb\n", Ok(())),
            (b"\xff\xfe", b"", Ok(())),
            (b"\xff\xfe\0\x01", b"\xc4\x80", Ok(())),
            (b"\xff\xfe\0\0a\0\0\0", b"", Err(UTF32)),
            (b"\0\0\xfe\xff\0\0\0a", b"", Err(UTF32)),
            (b"\xff\xfea\0b", b"a", Err(BROKEN_UTF16)),
            (b"\xfe\xff\0a\xd8\0", b"a", Err(BROKEN_UTF16)),
            (b"\xfe\xff\0a\xd8\0\0b", b"a", Err(BROKEN_UTF16)),
        ] {
            for step in [1, 3, 100] {
                assert_eq!(decode(input, step), (out.to_vec(), result), "{input:x?}");
            }
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn utf16_comes_back_however_it_is_cut(text in "\\PC*", step in 1..9_usize) {
            for order in [u16::to_le_bytes, u16::to_be_bytes] {
                let input: Vec<_> = format!("\u{feff}{text}").encode_utf16().flat_map(order).collect();
                prop_assert_eq!(decode(&input, step), (text.clone().into_bytes(), Ok(())));
            }
        }

        #[test]
        fn the_cuts_never_matter(
            mark in select(MARKS.map(|it| it.0).to_vec()),
            rest in vec(select(&b"a\0\xd8\xdc\xfe\xff"[..]), 0..10),
            step in 1..5_usize,
        ) {
            let input = [mark, &rest].concat();
            prop_assert_eq!(decode(&input, step), decode(&input, 100));
        }
    }
}
