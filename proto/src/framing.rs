//! Hands tonic each gRPC message's prefix apart from its payload.
//!
//! tonic appends a whole HTTP/2 frame to its buffer, reads the prefix, and then reserves the
//! message's length *on top of* what it already holds. With large frames that reallocates, which
//! copies each message a second time, into twice the memory. Given the prefix alone, it reserves
//! exactly and copies once.
//!
//! Wrap a generated server in [`AlignedRequests`], and a channel in [`AlignedResponses`].

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Frame;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tonic::codegen::{BoxFuture, Service};
use tonic::server::NamedService;

/// A flag for compression, and the payload's length in four bytes.
const PREFIX_BYTES: usize = 5;

/// A server whose requests are aligned.
#[derive(Clone, Debug)]
pub struct AlignedRequests<S>(pub S);

impl<S: NamedService> NamedService for AlignedRequests<S> {
    const NAME: &'static str = S::NAME;
}

impl<S: Service<Request<Body>>> Service<Request<Body>> for AlignedRequests<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Body>) -> S::Future {
        self.0.call(request.map(align))
    }
}

/// A channel whose responses are aligned.
#[derive(Clone, Debug)]
pub struct AlignedResponses<S>(pub S);

impl<S> Service<Request<Body>> for AlignedResponses<S>
where
    S: Service<Request<Body>, Response = Response<Body>>,
    S::Future: Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = BoxFuture<Response<Body>, S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let response = self.0.call(request);
        Box::pin(async move { Ok(response.await?.map(align)) })
    }
}

fn align(inner: Body) -> Body {
    Body::new(Aligned { inner, data: Bytes::new(), position: Position::default() })
}

struct Aligned {
    inner: Body,
    /// What is left of the last frame.
    data: Bytes,
    position: Position,
}

impl http_body::Body for Aligned {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let this = &mut *self;
        while this.data.is_empty() {
            match ready!(Pin::new(&mut this.inner).poll_frame(cx)) {
                Some(Ok(frame)) => match frame.into_data() {
                    Ok(data) => this.data = data,
                    Err(trailers) => return Poll::Ready(Some(Ok(trailers))),
                },
                end => return Poll::Ready(end),
            }
        }
        let length = this.position.advance(&this.data);
        Poll::Ready(Some(Ok(Frame::data(this.data.split_to(length)))))
    }
}

/// A place in a sequence of gRPC messages.
#[derive(Default)]
struct Position {
    prefix: [u8; PREFIX_BYTES],
    prefix_seen: usize,
    payload_left: usize,
}

impl Position {
    /// Moves through `data` up to the next end of a prefix or a payload, and returns how far.
    fn advance(&mut self, data: &[u8]) -> usize {
        if self.payload_left > 0 {
            let length = self.payload_left.min(data.len());
            self.payload_left -= length;
            return length;
        }
        let length = (PREFIX_BYTES - self.prefix_seen).min(data.len());
        self.prefix[self.prefix_seen..][..length].copy_from_slice(&data[..length]);
        self.prefix_seen += length;
        if self.prefix_seen == PREFIX_BYTES {
            let [_compressed, payload_bytes @ ..] = self.prefix;
            self.payload_left = u32::from_be_bytes(payload_bytes) as usize;
            self.prefix_seen = 0;
        }
        length
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_fall_after_each_prefix_and_payload_however_frames_are_split() {
        let messages = b"\0\0\0\0\x03abc\0\0\0\0\0\0\0\0\0\x01d";
        for frame_bytes in 1..=messages.len() {
            let mut position = Position::default();
            let mut cuts = vec![0];
            for mut frame in messages.chunks(frame_bytes) {
                while !frame.is_empty() {
                    let length = position.advance(frame);
                    frame = &frame[length..];
                    cuts.push(cuts[cuts.len() - 1] + length);
                }
            }
            let expected: Vec<_> = (0..=messages.len())
                .filter(|at| at % frame_bytes == 0 || [5, 8, 13, 18, 19].contains(at))
                .collect();
            assert_eq!(cuts, expected);
        }
    }
}
