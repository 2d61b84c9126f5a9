//! Splits input into lines of bytes, in memory that is bounded however long a line is.
//!
//! LF and CRLF end a line, and the last one needs neither.

use std::io::{self, Read};

use bytes::{Buf, Bytes};

use crate::cli::encoding::Decoder;

const READ_BYTES: usize = 128 * 1024;

#[derive(Debug)]
pub(super) enum LineError {
    TooLong,
    Encoding(&'static str),
    Read(io::Error),
}

pub(super) struct Lines<R> {
    input: R,
    max_line_bytes: usize,
    buffer: Box<[u8]>,
    /// Whole lines, which are handed out as slices of it.
    whole: Bytes,
    /// The start of the line after those.
    partial: Vec<u8>,
    decoder: Decoder,
    /// What is wrong with the line after the whole ones.
    flaw: Option<&'static str>,
    ended: bool,
    has_line_feed: bool,
    has_only_carriage_returns: bool,
    bytes_read: u64,
}

impl<R: Read> Lines<R> {
    pub(super) fn new(input: R, max_line_bytes: usize) -> Self {
        Lines {
            input,
            max_line_bytes,
            buffer: vec![0; READ_BYTES].into(),
            whole: Bytes::new(),
            partial: Vec::new(),
            decoder: Decoder::default(),
            flaw: None,
            ended: false,
            has_line_feed: false,
            has_only_carriage_returns: false,
            bytes_read: 0,
        }
    }

    /// Whether the next line can be had without reading, which might block.
    pub(super) fn has_line(&self) -> bool {
        !self.whole.is_empty()
    }

    /// How many bytes of the input lie before the next line. For UTF-16 it is an estimate.
    pub(super) fn position(&self) -> u64 {
        self.bytes_read.saturating_sub((self.whole.len() + self.partial.len()) as u64)
    }

    /// Whether the input has ended as one line, although it has what old Macs end lines with.
    pub(super) fn has_only_carriage_returns(&self) -> bool {
        self.has_only_carriage_returns
    }

    pub(super) fn next_line(&mut self) -> Result<Option<Bytes>, LineError> {
        while !self.has_line() {
            if let Some(flaw) = self.flaw {
                return Err(LineError::Encoding(flaw));
            }
            if self.ended {
                return Ok(None);
            }
            self.read()?;
        }
        let line = match memchr::memchr(b'\n', &self.whole) {
            Some(end) => {
                let length = end - usize::from(self.whole[..end].ends_with(b"\r"));
                let line = self.whole.slice(..length);
                self.whole.advance(end + 1);
                self.has_line_feed = true;
                line
            }
            None => {
                self.has_only_carriage_returns = !self.has_line_feed && self.whole.contains(&b'\r');
                std::mem::take(&mut self.whole)
            }
        };
        if line.len() > self.max_line_bytes {
            return Err(LineError::TooLong);
        }
        Ok(Some(line))
    }

    fn read(&mut self) -> Result<(), LineError> {
        // The one byte more may be the CR of a CRLF.
        if self.partial.len() > self.max_line_bytes + 1 {
            return Err(LineError::TooLong);
        }
        let length = match self.input.read(&mut self.buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            result => result.map_err(LineError::Read)?,
        };
        self.ended = length == 0;
        self.bytes_read += length as u64;
        let searched = self.partial.len();
        self.flaw = self.decoder.push(&self.buffer[..length], self.ended, &mut self.partial).err();

        let end = match memchr::memrchr(b'\n', &self.partial[searched..]) {
            Some(index) => searched + index + 1,
            None if self.ended && self.flaw.is_none() => self.partial.len(),
            None => return Ok(()),
        };
        let rest = self.partial.split_off(end);
        self.whole = std::mem::replace(&mut self.partial, rest).into();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::seeded;

    /// Gives its input a few bytes at a time, as a slow pipe does.
    struct Trickle<'a>(&'a [u8], usize);

    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(&mut buffer[..self.1])
        }
    }

    fn split(input: &[u8], step: usize, limit: usize) -> Result<Vec<Bytes>, LineError> {
        let mut lines = Lines::new(Trickle(input, step), limit);
        let all = std::iter::from_fn(|| lines.next_line().transpose()).collect::<Result<_, _>>()?;
        assert_eq!(lines.position(), input.len() as u64);
        Ok(all)
    }

    #[test]
    fn lines_end_as_documented() {
        for (input, expected) in [
            ("", &[][..]),
            ("\n", &[""]),
            ("a\r\n\nb", &["a", "", "b"]),
            ("a\rb\r\r\nc\r", &["a\rb\r", "c\r"]),
            ("\u{feff}", &[]),
            ("\u{feff}\u{feff}a\n\u{feff}b\n", &["\u{feff}a", "\u{feff}b"]),
        ] {
            for step in [1, 2, 100] {
                assert_eq!(split(input.as_bytes(), step, 10).unwrap(), expected, "{input:?}");
            }
        }
    }

    #[test]
    fn a_flaw_in_utf16_is_met_at_its_line() {
        for step in [1, 100] {
            let mut lines = Lines::new(Trickle(b"\xff\xfea\0\r\0\n\0b\0c", step), 10);
            assert_eq!(lines.next_line().unwrap().unwrap(), "a");
            assert!(matches!(lines.next_line(), Err(LineError::Encoding(_))));
        }
    }

    #[test]
    fn an_endless_line_is_refused_after_the_lines_before_it() {
        let mut lines = Lines::new(Read::chain(&b"first\n"[..], io::repeat(b'x')), 1 << 20);
        assert_eq!(lines.next_line().unwrap().unwrap(), "first");
        assert!(matches!(lines.next_line(), Err(LineError::TooLong)));
        assert!(lines.partial.len() <= (1 << 20) + 1 + READ_BYTES);
    }

    #[test]
    fn a_line_is_given_without_waiting_for_more_input() {
        let mut lines = Lines::new(Trickle(b"\nlater", 1), 10);
        assert_eq!(lines.next_line().unwrap().unwrap(), "");
        assert_eq!(lines.bytes_read, 1);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn lines_come_back_however_the_input_is_cut(
            lines in vec((vec(select(&b"a\r\0\xef\xbb\xff"[..]), 0..9), any::<bool>()), 0..8),
            marked: bool,
            step in 1..40_usize,
            limit in 4..12_usize,
        ) {
            let mut input = if marked { b"\xef\xbb\xbf".to_vec() } else { Vec::new() };
            for (line, crlf) in &lines {
                input.extend(line);
                input.extend(if *crlf || line.ends_with(b"\r") { &b"\r\n"[..] } else { b"\n" });
            }
            let expected: Vec<_> = lines.into_iter().map(|(line, _)| line).collect();
            let result = split(&input, step, limit);
            if expected.iter().all(|line| line.len() <= limit) {
                prop_assert_eq!(result.unwrap(), expected);
            } else {
                prop_assert!(matches!(result, Err(LineError::TooLong)));
            }
        }
    }
}
