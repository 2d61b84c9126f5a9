//! The Kafka listener. It translates, and nothing else.
//!
//! `login` opens a connection, `connection` keeps its requests in order, and `dispatch` gives each to
//! the method of [`Session`] that answers it.

mod access;
mod acls;
mod admin;
mod configs;
mod connection;
mod directions;
mod dispatch;
mod errors;
mod fetch;
mod frames;
mod groups;
mod items;
mod login;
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
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::broker::{Broker, Permit, Visit};
use crate::context::Context;
use crate::security::Protocol;
use crate::{Listener, door};
use openings::Openings;

/// What the requests of one connection share.
struct Session {
    broker: Arc<Broker>,
    /// Its leases are those of the request that is being answered.
    visit: Visit,
    /// As of the latest request.
    permit: Mutex<Permit>,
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
    let (mut guests, connections) =
        (pin!(door::admit(context.clone(), listener, Protocol::Kafka)), TaskTracker::new());
    while let Some(Some(guest)) = close.run_until_cancelled(guests.next()).await {
        context.spawn(connections.track_future(connection::serve(broker(), guest, close.clone())));
    }
    connections.close();
    connections.wait().await;
}
