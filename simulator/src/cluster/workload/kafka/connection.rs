//! One connection, on which requests may overlap. Each API is spoken in its newest version.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use stamplog_client::transport::Io;
use stamplog_proto::kafka::{Call, decode_response, encode_request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout_at};

use super::{Attempt, NETWORK_EXCEPTION};

/// It is of no more use once a call on it has failed.
pub(super) struct Connection {
    io: Box<dyn Io>,
    input: BytesMut,
    last_id: i32,
    /// The correlation id and the deadline of each request that has no answer yet.
    unanswered: VecDeque<(i32, Instant)>,
}

impl Connection {
    pub(super) fn new(io: Box<dyn Io>) -> Self {
        Self { io, input: BytesMut::new(), last_id: 0, unanswered: VecDeque::new() }
    }

    pub(super) fn in_flight(&self) -> usize {
        self.unanswered.len()
    }

    pub(super) async fn send<C: Call>(&mut self, request: &C, patience: Duration) -> Attempt {
        self.last_id += 1;
        let deadline = Instant::now() + patience;
        self.unanswered.push_back((self.last_id, deadline));
        let mut frame = encode_request(*C::API.versions.end(), self.last_id, "dynamic", request);
        let bytes = frame.copy_to_bytes(frame.remaining());
        let sent = timeout_at(deadline, self.io.write_all(&bytes)).await;
        sent.ok().and_then(Result::ok).ok_or(NETWORK_EXCEPTION)
    }

    /// The answer to the oldest request. Nothing is lost if this is cancelled.
    pub(super) async fn receive<C: Call>(&mut self) -> Attempt<C::Response> {
        let &(id, deadline) = self.unanswered.front().expect("a request has been sent");
        let frame = loop {
            if let Some(frame) = self.take_frame() {
                break frame;
            }
            self.input.reserve(4096);
            let read = timeout_at(deadline, self.io.read_buf(&mut self.input)).await;
            if !matches!(read, Ok(Ok(1..))) {
                tracing::debug!("Kafka's {} gets no answer: {read:?}", C::API.name);
                return Err(NETWORK_EXCEPTION);
            }
        };
        self.unanswered.pop_front();
        let (answered, response) = decode_response::<C>(*C::API.versions.end(), frame)
            .unwrap_or_else(|error| panic!("the answer to {} is malformed: {error}", C::API.name));
        assert_eq!(answered, id, "answers come in the order of their requests");
        Ok(response)
    }

    fn take_frame(&mut self) -> Option<Bytes> {
        let length = 4 + u32::from_be_bytes(*self.input.first_chunk()?) as usize;
        (self.input.len() >= length).then(|| self.input.split_to(length).freeze().slice(4..))
    }
}
