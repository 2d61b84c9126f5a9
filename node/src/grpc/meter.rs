//! Charges a connection for what HTTP/2 holds on its behalf.
//!
//! HTTP/2 reads whatever its windows allow, whether or not a call takes it, and keeps what a client
//! does not read. So requests are counted from the socket on, and answers until their bytes are freed.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use tonic::Status;
use tonic::body::Body;

use super::visitor::Unread;
use crate::broker::Visit;
use crate::memory::{Account, Lease, Side};

const PREFACE_BYTES: usize = 24;
const HEADER_BYTES: usize = 9;
const DATA: u8 = 0;

/// No other frame needs to be as large as data, and HTTP/2 may keep the buffer of the largest.
const MAX_OTHER_BYTES: usize = 32 << 10;

/// Follows the frames in a client's bytes.
pub(super) struct Frames {
    header: Vec<u8>,
    payload_left: usize,
    /// `None` within the preface.
    kind: Option<u8>,
    /// What has come of the current frame.
    partial: Lease,
}

impl Frames {
    pub(super) fn new(account: &Arc<Account>) -> Self {
        let (header, partial) = (Vec::with_capacity(HEADER_BYTES), account.lease(Side::Requests));
        Self { header, payload_left: PREFACE_BYTES, kind: None, partial }
    }

    pub(super) fn has_begun(&self) -> bool {
        self.kind.is_some()
    }

    /// Offers the charge of each whole frame of a request's body to `on_data`.
    pub(super) fn scan(&mut self, mut bytes: &[u8], on_data: impl Fn(&Lease)) -> io::Result<()> {
        while !bytes.is_empty() {
            let wanted = match self.payload_left {
                0 => HEADER_BYTES - self.header.len(),
                left => left,
            };
            let (part, rest) = bytes.split_at(wanted.min(bytes.len()));
            bytes = rest;
            if self.payload_left == 0 {
                self.header.extend_from_slice(part);
                if let [a, b, c, kind, _, _, _, _, _] = self.header[..] {
                    (self.payload_left, self.kind) =
                        (u32::from_be_bytes([0, a, b, c]) as usize, Some(kind));
                    self.header.clear();
                    if kind != DATA && self.payload_left > MAX_OTHER_BYTES {
                        return Err(io::ErrorKind::InvalidData.into());
                    }
                }
                continue;
            }
            self.payload_left -= part.len();
            self.partial.grow(part.len());
            if self.payload_left == 0 {
                if self.kind == Some(DATA) {
                    on_data(&self.partial);
                }
                self.partial.clear();
            }
        }
        Ok(())
    }
}

/// A body that shows a function its every piece, and `None` when it has to wait for one.
struct Metered<F> {
    body: Body,
    watch: F,
}

/// Its bytes become the call's as the call takes them.
pub(super) fn request(body: Body, unread: Unread, visit: Arc<Visit>) -> Body {
    let watch = move |data: Option<&mut Bytes>| match data {
        Some(data) => visit.request.take_over(unread.lease(), data.len()),
        None => unread.on_drained(),
    };
    Body::new(Metered { body, watch })
}

/// Records stay charged until the last piece has been written, since the pieces share their buffers.
/// Whatever else there is goes piece by piece.
pub(super) fn response(body: Body, visit: Arc<Visit>) -> Body {
    let mut prepaid = visit.answer.bytes();
    let watch = move |data: Option<&mut Bytes>| {
        let Some(data) = data else { return };
        let lease = visit.answer.account.lease(Side::Answers);
        lease.grow(data.len().saturating_sub(prepaid));
        prepaid = prepaid.saturating_sub(data.len());
        *data = Bytes::from_owner(Charged {
            data: std::mem::take(data),
            _charges: (lease, visit.clone()),
        });
    };
    Body::new(Metered { body, watch })
}

struct Charged {
    data: Bytes,
    _charges: (Lease, Arc<Visit>),
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl<F: FnMut(Option<&mut Bytes>) + Unpin> http_body::Body for Metered<F> {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let mut polled = Pin::new(&mut self.body).poll_frame(cx);
        match &mut polled {
            Poll::Ready(Some(Ok(frame))) if frame.is_data() => (self.watch)(frame.data_mut()),
            Poll::Pending => (self.watch)(None),
            Poll::Ready(_) => {}
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;
    use crate::memory::{LEAST_BUDGET_BYTES, Memory, Shares};

    #[test]
    fn bodies_and_a_half_frame_are_counted_however_the_bytes_are_cut() {
        let frame = |kind, length: u16| {
            let [high, low] = length.to_be_bytes();
            [vec![0, high, low, kind, 0, 0, 0, 0, 1], vec![0; length.into()]].concat()
        };
        let frames = [frame(4, 0), frame(1, 40), frame(DATA, 300), frame(DATA, 0), frame(DATA, 7)];
        let bytes = [&[0; PREFACE_BYTES][..], &frames.concat(), &frame(99, 500)[..109]].concat();
        let memory = Arc::new(Memory::new(Shares(LEAST_BUDGET_BYTES)));
        for step in 1..=bytes.len() {
            let mut frames = Frames::new(&memory.open_account(Ipv4Addr::LOCALHOST.into()));
            let data = frames.partial.account.lease(Side::Requests);
            for part in bytes.chunks(step) {
                frames.scan(part, |frame| data.take_over(frame, frame.bytes())).unwrap();
            }
            assert_eq!((data.bytes(), frames.partial.bytes()), (307, 100), "{step}");
            assert!(frames.scan(&[vec![0; 400], frame(99, u16::MAX)].concat(), |_| {}).is_err());
        }
    }
}
