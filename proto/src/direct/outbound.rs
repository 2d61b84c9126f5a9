//! Encodes messages as a body whose large fields are the messages' own bytes.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::buf::UninitSlice;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use http_body::Frame;
use prost::Message;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{HeaderMap, HeaderValue};
use tonic::codegen::tokio_stream::{self, Stream};

use super::LARGE_BYTES;
use super::inbound::PREFIX_BYTES;

/// Enough for what lies between the large fields of a message that has little else.
const FIRST_BYTES: usize = 1 << 10;

pub(super) fn request<M: Message>(messages: impl Stream<Item = M> + Send + 'static) -> Body {
    Body::new(Outbound { messages: Box::pin(messages), pieces: VecDeque::new(), trailers: None })
}

pub(super) fn response<M: Message + 'static>(message: M) -> Body {
    let trailers = HeaderMap::from_iter([(Status::GRPC_STATUS, HeaderValue::from_static("0"))]);
    let messages = Box::pin(tokio_stream::once(message));
    Body::new(Outbound { messages, pieces: VecDeque::new(), trailers: Some(trailers) })
}

struct Outbound<S> {
    messages: Pin<Box<S>>,
    pieces: VecDeque<Bytes>,
    trailers: Option<HeaderMap>,
}

impl<S: Stream<Item: Message>> http_body::Body for Outbound<S> {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if self.pieces.is_empty() {
            match ready!(self.messages.as_mut().poll_next(cx)) {
                Some(message) => encode(&message, &mut self.pieces)?,
                None => return Poll::Ready(self.trailers.take().map(|it| Ok(Frame::trailers(it)))),
            }
        }
        Poll::Ready(self.pieces.pop_front().map(|piece| Ok(Frame::data(piece))))
    }
}

fn encode(message: &impl Message, pieces: &mut VecDeque<Bytes>) -> Result<(), Status> {
    let length = message.encoded_len();
    let prefix = u32::try_from(length).map_err(|_| Status::internal("a message exceeds 4 GiB"))?;
    let left = PREFIX_BYTES + length;
    let open = BytesMut::with_capacity(if length < LARGE_BYTES { left } else { FIRST_BYTES });
    let mut cutter = Cutter { pieces, open, left };
    cutter.put_u8(0);
    cutter.put_u32(prefix);
    message.encode(&mut cutter).expect("it has room for anything");
    cutter.cut();
    Ok(())
}

/// Gathers what prost writes, but lets each large field be a piece of its own.
struct Cutter<'a> {
    pieces: &'a mut VecDeque<Bytes>,
    open: BytesMut,
    /// How much of the message is yet to come.
    left: usize,
}

impl Cutter<'_> {
    fn cut(&mut self) {
        if !self.open.is_empty() {
            self.pieces.push_back(self.open.split().freeze());
        }
    }

    /// Grows once at most, so that nothing large is moved.
    #[inline]
    fn make_room(&mut self, bytes: usize) {
        if self.open.capacity() - self.open.len() < bytes {
            self.open.reserve(self.left);
        }
        self.left = self.left.saturating_sub(bytes);
    }
}

// SAFETY: the three methods that the trait's contract is about are those of `open`.
#[allow(unsafe_code, reason = "prost writes only to a `BufMut`, which is an unsafe trait")]
unsafe impl BufMut for Cutter<'_> {
    fn remaining_mut(&self) -> usize {
        self.open.remaining_mut()
    }

    fn chunk_mut(&mut self) -> &mut UninitSlice {
        self.open.chunk_mut()
    }

    unsafe fn advance_mut(&mut self, count: usize) {
        // SAFETY: the caller has initialised that much of what `chunk_mut` gave it.
        unsafe { self.open.advance_mut(count) }
    }

    #[inline]
    fn put_slice(&mut self, bytes: &[u8]) {
        self.make_room(bytes.len());
        self.open.put_slice(bytes);
    }

    fn put<B: Buf>(&mut self, mut field: B) {
        let length = field.remaining();
        if length < LARGE_BYTES {
            self.make_room(length);
            return self.open.put(field);
        }
        self.cut();
        self.left = self.left.saturating_sub(length);
        self.pieces.push_back(field.copy_to_bytes(length));
    }
}
