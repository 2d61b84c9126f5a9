//! One shard's long-lived stream to one peer.
//!
//! Whatever the shard has queued when the stream can take more leaves as one frame. The queue is
//! bounded: a full or broken link drops messages, and the protocol sends them again.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use futures_util::{StreamExt, stream};
use prost::Message;
use stamplog_proto::direct;
use stamplog_proto::peer::{Envelope, Frame};
use stamplog_vsr::NodeId;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::{REDIAL, SILENCE, dial_node};
use crate::context::Context;

/// A frame is closed once it is this large.
const FRAME_BYTES: usize = 512 << 10;

/// Large messages are dropped while this much is queued.
const QUEUE_BYTES: usize = 16 << 20;

/// Votes and acknowledgements are small, and get as much room again, so entries cannot crowd
/// them out.
const SMALL_BYTES: usize = 256;

#[derive(Default)]
struct Queue {
    envelopes: VecDeque<(Envelope, usize)>,
    bytes: usize,
    connected: bool,
    /// Counts the connections, so that the stream of an earlier one takes nothing.
    connection: u64,
    waker: Option<Waker>,
}

#[derive(Clone)]
pub(crate) struct Link {
    queue: Arc<Mutex<Queue>>,
    /// Tells the shard that the link has connected, broken, or found room.
    changed: Arc<Notify>,
}

impl Link {
    /// Keeps a stream open to `node` whenever its heartbeats say that it is up.
    pub(crate) fn open(context: &Arc<Context>, node: NodeId, changed: Arc<Notify>) -> Self {
        let link = Self { queue: Arc::default(), changed };
        context.spawn(link.clone().maintain(context.clone(), node));
        link
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.queue.lock().unwrap().connected
    }

    /// Whether entries read from the disk now would find room.
    pub(crate) fn has_room(&self) -> bool {
        self.queue.lock().unwrap().bytes < QUEUE_BYTES / 2
    }

    /// Queues a message, or drops it. It may wait for [`Self::flush`].
    pub(crate) fn send(&self, envelope: Envelope) {
        let bytes = envelope.encoded_len();
        let limit = if bytes <= SMALL_BYTES { 2 * QUEUE_BYTES } else { QUEUE_BYTES };
        let mut queue = self.queue.lock().unwrap();
        if queue.connected && queue.bytes < limit {
            queue.bytes += bytes;
            queue.envelopes.push_back((envelope, bytes));
        }
    }

    pub(crate) fn flush(&self) {
        let mut queue = self.queue.lock().unwrap();
        let waker = if queue.envelopes.is_empty() { None } else { queue.waker.take() };
        drop(queue);
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    async fn maintain(self, context: Arc<Context>, node: NodeId) {
        let mut peers = context.liveness.subscribe();
        loop {
            let _ = peers.wait_for(|peers| peers.get(&node).is_some_and(|p| p.is_up())).await;
            tokio::select! {
                () = self.stream(&context, node) => {}
                _ = peers.wait_for(|peers| peers.get(&node).is_none_or(|p| !p.is_up())) => {}
            }
            self.disconnect();
            sleep(REDIAL).await;
        }
    }

    /// Returns when the stream cannot be opened, or has ended.
    async fn stream(&self, context: &Context, node: NodeId) {
        let Ok(mut client) = dial_node(context, node).await else { return };
        let members = context.roster.to_wire();
        let hello = Frame { sender: Some(context.roster.sender()), members, envelopes: Vec::new() };
        let (link, connection) = (self.clone(), self.queue.lock().unwrap().connection);
        let frames = stream::poll_fn(move |cx| link.next_frame(connection, cx.waker()));
        let call = client.replicate(direct::send(stream::iter([hello]).chain(frames)));
        let Ok(Ok(answer)) = timeout(2 * SILENCE, call).await else { return };
        self.queue.lock().unwrap().connected = true;
        self.changed.notify_one();
        if let Err(status) = answer.into_inner().message().await {
            tracing::debug!(%node, "a link ended: {}", status.message());
        }
    }

    fn disconnect(&self) {
        let mut queue = self.queue.lock().unwrap();
        let waker = queue.waker.take();
        *queue = Queue { connection: queue.connection + 1, ..Queue::default() };
        drop(queue);
        waker.into_iter().for_each(Waker::wake);
        self.changed.notify_one();
    }

    fn next_frame(&self, connection: u64, waker: &Waker) -> Poll<Option<Frame>> {
        let mut queue = self.queue.lock().unwrap();
        if queue.connection != connection {
            return Poll::Ready(None);
        }
        if queue.envelopes.is_empty() {
            queue.waker = Some(waker.clone());
            return Poll::Pending;
        }
        if queue.bytes >= QUEUE_BYTES / 2 {
            self.changed.notify_one();
        }
        let (mut envelopes, mut frame_bytes) = (Vec::new(), 0);
        while frame_bytes < FRAME_BYTES
            && let Some((envelope, bytes)) = queue.envelopes.pop_front()
        {
            envelopes.push(envelope);
            frame_bytes += bytes;
        }
        queue.bytes -= frame_bytes;
        Poll::Ready(Some(Frame { envelopes, ..Frame::default() }))
    }
}
