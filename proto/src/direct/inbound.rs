//! Decodes the messages of a body, whose large fields stay in the frames that brought them.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::Pin;

use bytes::{Buf, Bytes, BytesMut};
use http_body::Body as _;
use prost::Message;
use tonic::body::Body;
use tonic::codegen::http::HeaderMap;
use tonic::{Code, Status};

use super::LARGE_BYTES;
use super::pieces::Pieces;
use crate::limits::{self, Counted};

/// A flag for compression, and the message's length in four bytes.
pub(super) const PREFIX_BYTES: usize = 5;

/// A frame of this size is likely one of many, as from a library that sends 16 KiB at a time.
const CHOPPED_BYTES: usize = 8 << 10;

/// The messages of a request or a response.
pub struct Inbound<M> {
    body: Body,
    is_response: bool,
    limit: usize,
    /// What is left of the last frame.
    data: Bytes,
    prefix: Vec<u8>,
    /// How much of the message is yet to come, once its prefix is whole.
    missing: usize,
    pieces: Vec<Bytes>,
    /// Follows the pieces. Small frames are copied, or each could pin a large buffer of HTTP/2.
    gathered: BytesMut,
    last_bytes: usize,
    message: PhantomData<fn() -> M>,
}

impl<M: Message + Counted + Default> Inbound<M> {
    pub(super) fn of_request(body: Body, limit: usize) -> Self {
        let (data, prefix, missing, pieces, gathered, last_bytes, message) = Default::default();
        Self {
            body,
            is_response: false,
            limit,
            data,
            prefix,
            missing,
            pieces,
            gathered,
            last_bytes,
            message,
        }
    }

    pub(super) fn of_response(body: Body, limit: usize) -> Self {
        Self { is_response: true, ..Self::of_request(body, limit) }
    }

    /// The next message. Safe to cancel. Do not call it again after `None` or an error.
    pub async fn message(&mut self) -> Result<Option<M>, Status> {
        loop {
            if self.take_data()? {
                return self.decode().map(Some);
            }
            let trailers = match poll_fn(|cx| Pin::new(&mut self.body).poll_frame(cx)).await {
                Some(Ok(frame)) => match frame.into_data() {
                    Ok(data) => {
                        self.data = data;
                        continue;
                    }
                    Err(frame) => frame.into_trailers().ok(),
                },
                Some(Err(status)) if status.code() == Code::Cancelled && !self.is_response => {
                    return Ok(None);
                }
                Some(Err(status)) => return Err(status),
                None => None,
            };
            if self.is_response {
                check_status(trailers.unwrap_or_default())?;
            }
            return match self.prefix.is_empty() {
                true => Ok(None),
                false => Err(Status::internal("the stream ends inside a message")),
            };
        }
    }

    /// How much of the body the last message took.
    pub fn last_bytes(&self) -> usize {
        self.last_bytes
    }

    /// Uses up `data`, or as much as makes the message whole. Says whether it is.
    fn take_data(&mut self) -> Result<bool, Status> {
        if self.prefix.len() < PREFIX_BYTES {
            let length = self.data.len().min(PREFIX_BYTES - self.prefix.len());
            self.prefix.extend_from_slice(&self.data[..length]);
            self.data.advance(length);
            self.missing = match self.prefix[..] {
                [0, a, b, c, d] => u32::from_be_bytes([a, b, c, d]) as usize,
                [_, _, _, _, _] => return Err(Status::internal("a message is compressed")),
                _ => return Ok(false),
            };
            self.last_bytes = PREFIX_BYTES + self.missing;
            if self.missing > self.limit {
                let (length, limit) = (self.missing, self.limit);
                let why = format!("a message of {length} bytes is over the limit of {limit}");
                return Err(Status::out_of_range(why));
            }
        }
        let piece = self.data.split_to(self.missing.min(self.data.len()));
        if piece.len() >= LARGE_BYTES {
            self.end_gathered();
            self.pieces.push(piece.clone());
        } else {
            // Only once for each message, or a sender could make it reserve that again and again.
            if piece.len() >= CHOPPED_BYTES && self.pieces.is_empty() {
                self.gathered.reserve(self.missing);
            }
            self.gathered.extend_from_slice(&piece);
        }
        self.missing -= piece.len();
        if self.data.is_empty() {
            // Even an empty slice would keep HTTP/2 from using its buffer again.
            self.data = Bytes::new();
        }
        Ok(self.missing == 0)
    }

    fn end_gathered(&mut self) {
        if !self.gathered.is_empty() {
            self.pieces.push(std::mem::take(&mut self.gathered).freeze());
        }
    }

    fn decode(&mut self) -> Result<M, Status> {
        self.end_gathered();
        self.prefix.clear();
        limits::check::<M>(Pieces::new(&self.pieces))?;
        let decoded = M::decode(Pieces::new(&self.pieces));
        self.pieces.clear();
        decoded.map_err(|error| Status::internal(error.to_string()))
    }
}

fn check_status(mut trailers: HeaderMap) -> Result<(), Status> {
    // tonic panics at details that are not base64. A node that fails a call before it has answered
    // puts its details in the headers.
    trailers.remove(Status::GRPC_STATUS_DETAILS);
    match Status::from_header_map(&trailers) {
        Some(status) if status.code() == Code::Ok => Ok(()),
        Some(status) => Err(status),
        None => Err(Status::unknown("the response has no status")),
    }
}
