//! Puts a message together, without copying its large parts.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, BufMut, Bytes, BytesMut};

/// Below this, a copy is cheaper than another slice in a vectored write.
const SHARED_BYTES: usize = 4 << 10;

/// A message so far.
pub struct Writer {
    parts: VecDeque<Bytes>,
    pub(super) tail: BytesMut,
    pub(super) version: i16,
    pub(super) flexible: bool,
}

impl Writer {
    pub(super) fn new(version: i16, flexible: bool) -> Self {
        let mut tail = BytesMut::with_capacity(128);
        tail.put_u32(0);
        Self { parts: VecDeque::new(), tail, version, flexible }
    }

    /// As [`Reader::length`](super::Reader).
    pub(super) fn length(&mut self, length: Option<usize>, short: bool) {
        if self.flexible {
            let mut value = length.map_or(0, |length| length + 1);
            while value >= 0x80 {
                self.tail.put_u8(value as u8 | 0x80);
                value >>= 7;
            }
            self.tail.put_u8(value as u8);
        } else {
            self.tail.put_int(length.map_or(-1, |length| length as i64), if short { 2 } else { 4 });
        }
    }

    pub(super) fn put(&mut self, bytes: &Bytes) {
        if bytes.len() < SHARED_BYTES {
            return self.tail.put_slice(bytes);
        }
        self.parts.extend([self.tail.split().freeze(), bytes.clone()]);
    }

    pub(super) fn no_tags(&mut self) {
        if self.flexible {
            self.tail.put_u8(0);
        }
    }

    pub(super) fn finish(self) -> Frame {
        let Self { mut parts, tail, .. } = self;
        parts.push_back(tail.freeze());
        parts.retain(|part| !part.is_empty());
        let remaining = parts.iter().map(Bytes::len).sum::<usize>();
        let mut first = BytesMut::from(parts.pop_front().expect("it begins with a length"));
        first[..4].copy_from_slice(&((remaining - 4) as u32).to_be_bytes());
        parts.push_front(first.freeze());
        Frame { parts, remaining }
    }
}

/// A whole message after its length, to be written to a socket.
#[derive(Debug)]
pub struct Frame {
    /// None is empty.
    parts: VecDeque<Bytes>,
    remaining: usize,
}

impl Buf for Frame {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn chunk(&self) -> &[u8] {
        self.parts.front().map_or(&[], |part| part)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        slices.iter_mut().zip(&self.parts).map(|(slice, part)| *slice = IoSlice::new(part)).count()
    }

    fn advance(&mut self, mut count: usize) {
        self.remaining -= count;
        while let Some(part) = self.parts.pop_front_if(|part| part.len() <= count) {
            count -= part.len();
        }
        if let Some(part) = self.parts.front_mut() {
            part.advance(count);
        }
    }
}
