//! Kafka's group requests. Only a coordinator's primary answers them, as in Kafka.
//!
//! They cannot be passed on like Stamplog's own, because a Kafka commit has no sequence. A node that
//! woke from a pause and passed on what it had been sent meanwhile, or a repeat whose original was
//! only late, would undo the commits made since. Proposed once, and only by the primary of one view,
//! a command is in the log before all that later primaries take, or never. One primary keeps the order
//! of each connection, and none between connections: as in Kafka, a commit that waits behind a long
//! poll on a closed connection may still run after one that its client has sent on a new one.

mod members;
mod offsets;
mod reports;
mod timers;

use std::collections::BTreeMap;
use std::sync::MutexGuard;
use std::time::Duration;

use stamplog_proto::name;
use stamplog_proto::peer::coordinator_call::Call;
use stamplog_proto::peer::group_command::Action;
use stamplog_proto::peer::kafka_action::Request;
use stamplog_proto::peer::{DeleteAction, KafkaAction};
use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_storage::GroupId;
use stamplog_vsr::{NodeId, View};
use tokio::task::coop::consume_budget;
use tokio::time::timeout;

pub(crate) use members::{Generation, Joining};
pub(crate) use offsets::{Position, Wanted};
pub(super) use reports::report_members;
pub(crate) use timers::Timers;

use super::command;
use super::serve::forgotten;
use crate::broker::Broker;
use crate::machine::{Denial, Denied, Group, Key, coordinator_of};

/// Kafka's `offsets.commit.timeout.ms`, which bounds all its writes for groups.
const WRITE_PATIENCE: Duration = Duration::from_secs(5);

/// A group, which need not exist, whose coordinator this node led a moment ago.
struct Seat {
    coordinator: GroupId,
    view: View,
    key: Key,
}

impl Broker {
    /// The node that answers for each of these groups or transactional ids. It waits out a failover.
    pub(crate) async fn kafka_coordinators(
        &self,
        stream: &str,
        groups: &[String],
    ) -> Result<Vec<Result<NodeId, Error>>, Error> {
        let stream_id = self.stream_id(stream).await?;
        self.ensure_coordinators().await?;
        let (mut located, mut nodes) = (BTreeMap::new(), Vec::new());
        for name in groups {
            consume_budget().await;
            let key = Key { stream_id, name: name.clone(), lone: false };
            let coordinator = coordinator_of(&key.to_wire());
            let node = match located.remove(&coordinator) {
                Some(node) => node,
                None => {
                    self.call(coordinator, Call::Locate(true)).await.map(|it| NodeId(it.primary))
                }
            };
            nodes.push(node.clone());
            located.insert(coordinator, node);
        }
        Ok(nodes)
    }

    pub(crate) async fn kafka_delete_group(
        &self,
        (stream, group): (&str, &str),
    ) -> Result<(), Denial> {
        let Seat { coordinator, key, .. } = self.seat(stream, group).await?;
        let delete = command(Some(&key), self.new_request_id(), Action::Delete(DeleteAction {}));
        Ok(patiently(self.execute(coordinator, delete)).await.map(drop)?)
    }

    /// Heartbeats go on while there is no controller, so only an unknown stream needs its word.
    pub(in crate::broker) async fn stream_id(&self, stream: &str) -> Result<u64, Error> {
        match self.catalog().stream(stream) {
            Ok(stream) => Ok(stream.id),
            Err(_) => Ok(self.confirmed_catalog().await?.stream(stream)?.id),
        }
    }

    async fn seat(&self, stream: &str, group: &str) -> Result<Seat, Denial> {
        name::check_group(group).or(Err(Denial::InvalidGroup))?;
        let stream_id = self.stream_id(stream).await?;
        let key = Key { stream_id, name: group.to_owned(), lone: false };
        let coordinator = coordinator_of(&key.to_wire());
        Ok(Seat { coordinator, view: self.led(coordinator)?.0.view, key })
    }

    /// If another node has led in between, that may have taken the client's later requests.
    fn check_seat(&self, seat: &Seat) -> Result<(), Error> {
        let is_kept = self.led(seat.coordinator)?.0.view == seat.view;
        is_kept
            .then_some(())
            .ok_or_else(|| Error::new(ErrorCode::NotPrimary, "the coordinator has moved"))
    }

    async fn propose_kafka(&self, seat: &Seat, request: Request) -> Result<Denied, Denial> {
        self.check_seat(seat)?;
        let command = command(Some(&seat.key), 0, action(request));
        let verdict = patiently(self.append(seat.coordinator, &command)).await;
        let verdict = verdict.map_err(Denial::from).and_then(|op| {
            let state = self.state(seat.coordinator)?;
            let state = state.borrow();
            state.kafka_verdict(op).ok_or_else(forgotten)?.clone()
        });
        verdict.inspect_err(|denial| log_refusal(seat, denial))
    }

    /// Looks at the group as this replica has it.
    fn peek<T>(&self, seat: &Seat, look: impl FnOnce(Option<&Group>) -> T) -> Result<T, Error> {
        let state = self.state(seat.coordinator)?;
        let state = state.borrow();
        Ok(look(state.group(&seat.key)))
    }

    /// Asks a quorum only before a refusal: a deposed primary would otherwise send away a member that
    /// its successor took in. What it allows in error does no harm, since the log fences commits.
    async fn judge<T>(
        &self,
        seat: &Seat,
        look: impl Fn(Option<&Group>) -> Result<T, Denial>,
    ) -> Result<T, Denial> {
        if let Ok(allowed) = self.peek(seat, &look)? {
            return Ok(allowed);
        }
        self.confirmed(seat.coordinator).await?;
        self.peek(seat, look)?
    }

    fn kafka_timers(&self, seat: &Seat) -> MutexGuard<'_, Timers> {
        self.groups.desk(seat.coordinator).kafka_timers.lock().unwrap()
    }
}

pub(super) fn action(request: Request) -> Action {
    Action::Kafka(KafkaAction { request: Some(request) })
}

/// Kafka's answers have no room for a reason.
fn log_refusal(seat: &Seat, denial: &Denial) {
    if let Denial::Failed(error) = denial
        && matches!(error.code(), ErrorCode::LimitExceeded | ErrorCode::InvalidArgument)
    {
        tracing::warn!(group = seat.key.name, "a Kafka request is refused: {}", error.message);
    }
}

pub(in crate::broker) async fn patiently<T>(
    write: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let late = || Error::new(ErrorCode::OutcomeUnknown, "the coordinator's log does not commit");
    timeout(WRITE_PATIENCE, write).await.unwrap_or_else(|_| Err(late()))
}
