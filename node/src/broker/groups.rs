//! Consumer groups and lone consumers. Any node takes a call, and has a coordinator's primary
//! answer it.
//!
//! `members`, `auto_commit`, `admin`, `seek` and `checkpoints` turn a request into calls, which `route` takes to
//! the primary. There `serve` answers them, and `upkeep` does what nobody asks for. Kafka's clients
//! go to the primary themselves, where `kafka` answers them.

mod admin;
mod auto_commit;
mod backlog;
mod checkpoints;
pub(crate) mod kafka;
mod lag;
mod members;
mod route;
mod seek;
mod serve;
mod timers;
mod upkeep;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use stamplog_proto::direct::Channel;
use stamplog_proto::name::{self, DEFAULT_STREAM, NameError, TopicName};
use stamplog_proto::peer::group_command::Action;
use stamplog_proto::peer::peer_client::PeerClient;
use stamplog_proto::peer::{GroupCommand, GroupKey, TopicShape};
use stamplog_proto::v1::{Error, ErrorCode, GroupKind};
use stamplog_storage::GroupId;
use stamplog_vsr::NodeId;
use tokio::sync::Notify;

use super::Broker;
use super::deadlines::Deadlines;
use crate::machine::{COORDINATORS, Catalog, GROUP_COMMAND_FORMAT, Key, Topic};
pub(super) use members::open;
pub(super) use serve::forgotten;
use timers::Timers;
pub(super) use upkeep::COMMANDS_AT_ONCE;

/// What a node keeps for the coordinators, beside their replicas.
#[derive(Default)]
pub(super) struct Groups {
    desks: [Desk; COORDINATORS as usize],
    /// Not the heartbeats' connections: calls that clients open and cancel must not disturb those.
    connections: Mutex<BTreeMap<NodeId, PeerClient<Channel>>>,
}

/// The same for one coordinator.
#[derive(Default)]
struct Desk {
    /// The node that answered last.
    primary: Mutex<Option<NodeId>>,
    timers: Mutex<Timers>,
    kafka_timers: Mutex<kafka::Timers>,
    /// This node is no longer the primary.
    deposed: Notify,
    /// When the checkpoints that are being taken fail, by their ids.
    checkpoint_deadlines: Mutex<Deadlines>,
}

impl Groups {
    fn desk(&self, coordinator: GroupId) -> &Desk {
        &self.desks[coordinator.partition as usize - 1]
    }
}

/// A group's name, resolved by a catalog that the controller has confirmed.
struct Named {
    key: GroupKey,
    stream: String,
    catalog: Arc<Catalog>,
}

impl Named {
    /// A topic that a request names beside the group.
    fn topic(&self, name: &str) -> Result<&Arc<Topic>, Error> {
        let name = TopicName::parse(name, &self.stream).map_err(misnamed)?;
        if name.stream() != self.stream {
            let (stream, group) = (&self.stream, &self.key.name);
            return Err(invalid(format!(
                "{stream}/{group} cannot read {name}: a group or a consumer reads only its own \
                 stream's topics"
            )));
        }
        self.catalog.named(&name)
    }

    fn unknown(&self) -> Error {
        crate::machine::unknown_group(&format!("{}/{}", self.stream, self.key.name))
    }
}

impl Broker {
    async fn group_named(&self, name: &str, kind: i32) -> Result<Named, Error> {
        let (stream, name) = name.split_once('/').unwrap_or((DEFAULT_STREAM, name));
        name::check_stream(stream).and(name::check_group(name)).map_err(misnamed)?;
        GroupKind::try_from(kind).map_err(|_| invalid(format!("there is no group kind {kind}")))?;
        let catalog = self.confirmed_catalog().await?;
        let found = catalog.stream(stream).map_err(|error| {
            let hint =
                format!("if the slash is part of the name, write {DEFAULT_STREAM}/{stream}/{name}");
            Error::new(error.code(), format!("{}; {hint}", error.message))
        })?;
        let key = GroupKey { stream_id: found.id, name: name.to_owned(), kind };
        Ok(Named { key, stream: stream.to_owned(), catalog })
    }
}

fn shape(topic: &Topic) -> TopicShape {
    let &Topic { id, stream_id, partitions, .. } = topic;
    let ranges = topic.layout.as_ref().map(|layout| layout.ranges.clone());
    TopicShape {
        name: topic.name.to_string(),
        id,
        stream_id,
        partitions,
        ranges,
        ..Default::default()
    }
}

fn misnamed(error: NameError) -> Error {
    invalid(error.to_string())
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::InvalidArgument, message)
}

pub(super) fn command(key: Option<&Key>, id: u64, action: Action) -> GroupCommand {
    wire_command(key.map(Key::to_wire), id, action)
}

pub(super) fn wire_command(key: Option<GroupKey>, id: u64, action: Action) -> GroupCommand {
    GroupCommand { format: GROUP_COMMAND_FORMAT, key, id, action: Some(action) }
}
