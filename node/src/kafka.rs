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
mod verdict;

use std::net::IpAddr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

use crate::broker::{Broker, Permit, Visit};
use crate::gate::Gate;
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

/// Serves clients until `close`, and then until their writes are answered.
pub(crate) async fn serve(gate: Arc<Gate>, listener: Listener, close: CancellationToken) {
    let serve = |guest| connection::serve(gate.opened(), guest, close.clone());
    door::host(&gate.context, (listener, Protocol::Kafka), &close, serve).await;
}
