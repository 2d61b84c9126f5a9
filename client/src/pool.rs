//! The nodes that a client knows, with one connection to each, opened on demand.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use stamplog_proto::direct::Channel;
use stamplog_proto::v1::transactions_client::TransactionsClient;
use stamplog_proto::v1::users_client::UsersClient;
use stamplog_proto::v1::{self, groups_client::GroupsClient, stamplog_client::StamplogClient};
use tokio::time::Instant;
use tonic::Status;

use crate::identity::Identity;
use crate::route::Hint;
use crate::transport::{Environment, open_channel};
use crate::{ConnectionString, Error, ErrorKind};

const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
/// For this long, a failed dial answers everyone who wants the same address.
const REDIAL_AFTER: Duration = Duration::from_millis(100);
/// Further nodes are not remembered.
const MAX_NODES: usize = 1024;
/// The limit on any answer but a fetch's.
const MAX_RESPONSE_BYTES: usize = 64 << 20;

pub(crate) type Stub = StamplogClient<Channel>;
pub(crate) type GroupsStub = GroupsClient<Channel>;
pub(crate) type TransactionsStub = TransactionsClient<Channel>;
pub(crate) type UsersStub = UsersClient<Channel>;

type Dial = Shared<BoxFuture<'static, Result<Channel, (Error, Instant)>>>;

pub(crate) struct Pool {
    pub(crate) env: Arc<dyn Environment>,
    pub(crate) url: ConnectionString,
    identity: Identity,
    book: Mutex<Book>,
}

#[derive(Default)]
struct Book {
    nodes: BTreeMap<u32, String>,
    dials: BTreeMap<String, Dial>,
    /// The address to ask first: the last to accept a first connection, or to serve a call.
    preferred: Option<String>,
    /// Whether any node has answered, be it with a refusal.
    reached: bool,
}

/// Why one attempt failed, and where to try next if the node said so.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) error: Error,
    pub(crate) hint: Option<Hint>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, hint: None }
    }
}

impl From<&v1::Error> for Failure {
    fn from(error: &v1::Error) -> Self {
        let hint = error.primary.as_ref().map(|node| Hint { node: node.id, view: error.view });
        Self { error: Error::from_node(error), hint }
    }
}

pub(crate) struct Connection {
    pub(crate) stub: Stub,
    pub(crate) address: String,
    channel: Channel,
    dial: Dial,
}

impl Connection {
    pub(crate) fn groups(&self) -> GroupsStub {
        GroupsClient::new(self.channel.clone()).max_decoding_message_size(MAX_RESPONSE_BYTES)
    }

    pub(crate) fn transactions(&self) -> TransactionsStub {
        TransactionsClient::new(self.channel.clone()).max_decoding_message_size(MAX_RESPONSE_BYTES)
    }

    pub(crate) fn users(&self) -> UsersStub {
        UsersClient::new(self.channel.clone()).max_decoding_message_size(MAX_RESPONSE_BYTES)
    }
}

impl Pool {
    pub(crate) fn new(url: ConnectionString, env: Arc<dyn Environment>) -> Result<Self, Error> {
        Ok(Self { identity: Identity::load(&url)?, env, url, book: Mutex::default() })
    }

    fn book(&self) -> MutexGuard<'_, Book> {
        self.book.lock().expect("no panic under the pool's lock")
    }

    /// All known addresses, once each: that of `first`, the last to answer, and then the rest.
    pub(crate) fn addresses(&self, first: Option<u32>) -> Vec<String> {
        let book = self.book();
        let first = first.and_then(|node| book.nodes.get(&node));
        let known = self.url.addresses().iter().chain(book.nodes.values());
        let mut addresses = Vec::new();
        for address in first.into_iter().chain(&book.preferred).chain(known) {
            if !addresses.contains(address) {
                addresses.push(address.clone());
            }
        }
        addresses
    }

    pub(crate) fn prefer(&self, address: String) {
        self.book().preferred = Some(address);
    }

    /// Notes that the node at `address` has served a call.
    pub(crate) fn on_answer(&self, address: String) {
        self.book().reached = true;
        self.prefer(address);
    }

    pub(crate) fn has_reached_cluster(&self) -> bool {
        self.book().reached
    }

    /// Whether only the cluster has named `address`, and not the connection string.
    fn is_advertised(&self, address: &str) -> bool {
        !self.url.addresses().iter().any(|given| given == address)
    }

    /// Says where an unusable address came from, if the user did not give it.
    fn trace_address(&self, address: &str, error: Error) -> Error {
        let book = self.book();
        let node = book.nodes.iter().find(|(_, known)| *known == address);
        match node.filter(|_| self.is_advertised(address)) {
            Some((node, _)) => error
                .context(format_args!(
                    "reached the cluster, but not node {node} at the address that it advertises"
                ))
                .advise("if that node is up, set its --advertise to where clients can reach it"),
            None => error,
        }
    }

    pub(crate) fn learn<'a>(&self, nodes: impl IntoIterator<Item = &'a v1::Node>) {
        let mut book = self.book();
        for node in nodes.into_iter().filter(|node| !node.address.is_empty()) {
            let changed = match book.nodes.get(&node.id) {
                Some(known) => *known != node.address,
                None => book.nodes.len() < MAX_NODES,
            };
            if changed && let Some(old) = book.nodes.insert(node.id, node.address.clone()) {
                book.dials.remove(&old);
            }
        }
    }

    pub(crate) async fn connect_to_node(&self, node: u32) -> Result<Connection, Error> {
        let address = self.book().nodes.get(&node).cloned();
        let unknown = || Error::new(ErrorKind::Retry, format!("node {node} has no known address"));
        self.connect(&address.ok_or_else(unknown)?).await
    }

    pub(crate) async fn connect(&self, address: &str) -> Result<Connection, Error> {
        let dial = self.dial(address);
        let channel =
            dial.clone().await.map_err(|(error, _)| self.trace_address(address, error))?;
        let stub =
            StamplogClient::new(channel.clone()).max_decoding_message_size(MAX_RESPONSE_BYTES);
        Ok(Connection { stub, address: address.to_owned(), channel, dial })
    }

    fn dial(&self, address: &str) -> Dial {
        let mut book = self.book();
        if let Some(dial) = book.dials.get(address) {
            match dial.peek() {
                Some(Err((_, failed))) if failed.elapsed() >= REDIAL_AFTER => {}
                _ => return dial.clone(),
            }
        }
        let (env, identity, target) = (self.env.clone(), self.identity.clone(), address.to_owned());
        // A dial that used up the request's whole timeout would end too late to be its cause.
        let share = if self.is_advertised(address) { 2 } else { 1 };
        let timeout = DIAL_TIMEOUT.min(self.url.timeout() / share);
        let dial = async move {
            let (authorization, address) = (identity.authorization.clone(), target.clone());
            let connect = move || identity.clone().connect(env.clone(), address.clone());
            let channel = open_channel(&target, timeout, connect).await;
            let channel = channel.map(|it| Channel::new(it).authorized(authorization));
            channel.map_err(|error| (error.into(), Instant::now()))
        };
        let dial = dial.boxed().shared();
        // It goes on when its first caller gives up, or the next would find it long timed out.
        tokio::spawn(dial.clone());
        book.dials.insert(address.to_owned(), dial.clone());
        dial
    }

    /// Explains a failed call. A connection that is to blame is not handed out again.
    pub(crate) fn failure(&self, connection: &Connection, status: &Status) -> Failure {
        if let Some(error) = v1::Error::from_status(status) {
            self.book().reached = true;
            self.learn(&error.primary);
            return Failure::from(&error);
        }
        let mut book = self.book();
        if book.dials.get(&connection.address).is_some_and(|dial| dial.ptr_eq(&connection.dial)) {
            book.dials.remove(&connection.address);
        }
        drop(book);
        match Error::from_transport(&connection.address, status) {
            // A connection that breaks says nothing against its address.
            error if error.kind() == ErrorKind::Unknown => error.into(),
            error => self.trace_address(&connection.address, error).into(),
        }
    }
}
