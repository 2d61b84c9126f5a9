//! The Kafka listener. It translates, and nothing else.
//!
//! `connection` frames requests and keeps their order, and `dispatch` gives each to the method of
//! [`Session`] that answers it.

mod admin;
mod configs;
mod connection;
mod directions;
mod dispatch;
mod errors;
mod fetch;
mod groups;
mod items;
mod metadata;
mod names;
mod offsets;
mod openings;
mod produce;
mod transactions;

use std::net::IpAddr;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use stamplog_proto::name::DEFAULT_STREAM;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Listener;
use crate::broker::Broker;
use crate::context::Context;
use openings::Openings;

/// What the requests of one connection share.
struct Session {
    broker: Arc<Broker>,
    /// The one stream whose topics and groups it sees.
    stream: String,
    /// The client's host.
    peer: IpAddr,
    /// Whether the controller has confirmed this node's catalog since the connection was made.
    is_confirmed: AtomicBool,
    openings: Mutex<Openings>,
}

/// Serves clients until `close`, and then until their writes are answered. While there is no
/// `broker` it hangs up on them, so that they try another node.
pub(crate) async fn serve(
    context: Arc<Context>,
    listener: Listener,
    broker: impl Fn() -> Option<Arc<Broker>>,
    close: CancellationToken,
) {
    let (mut accepted, connections) = (pin!(listener.accept()), TaskTracker::new());
    while let Some(Some((io, peer))) = close.run_until_cancelled(accepted.next()).await {
        let Some(broker) = broker() else { continue };
        let (stream, (is_confirmed, openings)) = (DEFAULT_STREAM.to_owned(), Default::default());
        let session = Session { broker, stream, peer, is_confirmed, openings };
        context.spawn(connections.track_future(connection::serve(session, io, close.clone())));
    }
    connections.close();
    connections.wait().await;
}
