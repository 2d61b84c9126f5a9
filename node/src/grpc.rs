//! The gRPC listeners: one for clients and one for peers. They translate, and nothing else.

mod client;
mod connection;
mod groups;
mod guard;
mod meter;
mod peer;
mod produce;
mod transactions;
mod users;
mod visitor;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use stamplog_proto::peer::peer_server::PeerServer;
use stamplog_proto::v1::Error;
use stamplog_proto::v1::groups_server::{self, GroupsServer};
use stamplog_proto::v1::stamplog_server::{SERVICE_NAME, StamplogServer};
use stamplog_proto::v1::transactions_server::TransactionsServer;
use stamplog_proto::v1::users_server::UsersServer;
use stamplog_proto::{CLIENT_DESCRIPTOR, direct};
use tokio_util::sync::CancellationToken;
use tonic::Request;
use tonic::transport::Server;
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};

use crate::broker::{Broker, Permit, Rule, Visit};
use crate::gate::Gate;
use crate::peer::{MAX_MESSAGE_BYTES, admit};
use crate::security::Protocol;
use crate::{Listener, door};
use connection::Connection;
use guard::Guard;

/// The limit on a request that needs no login.
const OPEN_MESSAGE_BYTES: usize = 64 << 10;

/// With HTTP/2's default of 16 KiB, bulk throughput halves.
const FRAME_BYTES: u32 = 1 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 8 << 20;
const MAX_METADATA_BYTES: u32 = 16 << 10;

/// How many calls a client's connection may have open.
const CLIENT_CALLS: u32 = 1024;
/// One connection carries the open heartbeats of all members that use that node.
const PEER_CALLS: u32 = 65_536;

/// A client's request that its rule allows.
struct Admitted<'a, R> {
    broker: &'a Broker,
    request: R,
    permit: Permit,
    visit: Arc<Visit>,
}

fn visit_of<R>(request: &Request<R>) -> Arc<Visit> {
    request.extensions().get().cloned().expect("the guard gives each call one")
}

impl Gate {
    async fn admit<R: Rule>(&self, request: Request<R>) -> Result<Admitted<'_, R>, Error> {
        let (broker, visit, request) = (self.broker()?, visit_of(&request), request.into_inner());
        let permit = broker.admit(visit.caller, &request).await?;
        Ok(Admitted { broker, request, permit, visit })
    }
}

/// What gRPC's health service says.
#[derive(Clone)]
pub(crate) struct Health(HealthReporter);

impl Health {
    pub(crate) async fn not_serving() -> Self {
        let health = Self(HealthReporter::new());
        health.set(false).await;
        health
    }

    pub(crate) async fn set(&self, is_serving: bool) {
        let status = if is_serving { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in ["", SERVICE_NAME, groups_server::SERVICE_NAME] {
            self.0.set_service_status(service, status).await;
        }
    }
}

fn server() -> Server {
    Server::builder()
        .max_frame_size(FRAME_BYTES)
        .http2_max_header_list_size(MAX_METADATA_BYTES)
        .initial_stream_window_size(4 << 20)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_concurrent_streams(CLIENT_CALLS)
        // By default, 21 calls that were cancelled while this node paused would end the connection.
        .http2_max_pending_accept_reset_streams(Some(CLIENT_CALLS as usize))
        .http2_keepalive_interval(Some(Duration::from_secs(20)))
        .http2_keepalive_timeout(Some(Duration::from_secs(20)))
}

/// Serves clients until `close`, and then until their calls have ended.
pub(crate) async fn serve_clients(
    gate: Arc<Gate>,
    health: Health,
    listener: Listener,
    close: CancellationToken,
) {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(CLIENT_DESCRIPTOR)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let valid = "the descriptors are built in";
    let (limit, guarded) = (gate.context.config.max_batch_bytes(), gate.clone());
    let guests = door::admit(gate.context.clone(), listener, Protocol::Grpc);
    let connections = guests.map(Connection::of_client).map(Ok::<_, Infallible>);
    let served = server()
        // tonic sets no limit, and each such reset takes memory until it is sent.
        .http2_max_local_error_reset_streams(Some(CLIENT_CALLS as usize))
        .layer(tower::layer::layer_fn(move |inner| Guard { gate: guarded.clone(), inner }))
        .add_service(
            HealthServer::new(HealthService::from_health_reporter(health.0))
                .max_decoding_message_size(OPEN_MESSAGE_BYTES),
        )
        .add_service(
            reflection().build_v1().expect(valid).max_decoding_message_size(OPEN_MESSAGE_BYTES),
        )
        .add_service(
            reflection()
                .build_v1alpha()
                .expect(valid)
                .max_decoding_message_size(OPEN_MESSAGE_BYTES),
        )
        .add_service(
            GroupsServer::new(groups::Service(gate.clone())).max_decoding_message_size(limit),
        )
        .add_service(
            TransactionsServer::new(transactions::Service(gate.clone()))
                .max_decoding_message_size(limit),
        )
        .add_service(
            UsersServer::new(users::Service(gate.clone())).max_decoding_message_size(limit),
        )
        .add_service(direct::Server::new(
            StamplogServer::new(client::Service(gate)).max_decoding_message_size(limit),
            "Produce",
        ))
        .serve_with_incoming_shutdown(connections, close.cancelled());
    if let Err(error) = served.await {
        tracing::error!(%error, "the client listener failed");
    }
}

pub(crate) async fn serve_peers(gate: Arc<Gate>, listener: Listener) {
    let connections = admit(gate.context.clone(), listener).map(Connection::of_peer);
    let service = PeerServer::new(peer::Service(gate)).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let served = server()
        .max_concurrent_streams(PEER_CALLS)
        .http2_max_pending_accept_reset_streams(Some(PEER_CALLS as usize))
        .add_service(direct::Server::new(service, "Replicate"))
        .serve_with_incoming(connections.map(Ok::<_, Infallible>));
    if let Err(error) = served.await {
        tracing::error!(%error, "the peer listener failed");
    }
}
