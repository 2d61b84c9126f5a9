//! Several pieces of memory, read as one.

use bytes::{Buf, BufMut, Bytes, BytesMut};

pub(super) struct Pieces<'a> {
    /// The first is being read. None is empty.
    pieces: &'a [Bytes],
    /// What is left of the first.
    chunk: &'a [u8],
    remaining: usize,
}

impl<'a> Pieces<'a> {
    pub(super) fn new(pieces: &'a [Bytes]) -> Self {
        let chunk = pieces.first().map_or(&[][..], |first| first);
        Self { pieces, chunk, remaining: pieces.iter().map(Bytes::len).sum() }
    }
}

impl Buf for Pieces<'_> {
    #[inline]
    fn remaining(&self) -> usize {
        self.remaining
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        self.chunk
    }

    #[inline]
    fn advance(&mut self, mut count: usize) {
        self.remaining -= count;
        while count >= self.chunk.len() && self.pieces.len() > 1 {
            count -= self.chunk.len();
            self.pieces = &self.pieces[1..];
            self.chunk = &self.pieces[0];
        }
        self.chunk = &self.chunk[count..];
    }

    /// Copies only what lies in more than one piece.
    fn copy_to_bytes(&mut self, length: usize) -> Bytes {
        if (1..=self.chunk.len()).contains(&length) {
            let shared = self.pieces[0].slice_ref(&self.chunk[..length]);
            self.advance(length);
            return shared;
        }
        let mut copy = BytesMut::with_capacity(length);
        copy.put(self.take(length));
        copy.freeze()
    }
}
