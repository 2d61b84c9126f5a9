//! Takes a call to a coordinator's primary, wherever that is, and repeats it through a failover.

use std::sync::Arc;
use std::time::Duration;

use stamplog_proto::direct::Channel;
use stamplog_proto::peer::command::Change;
use stamplog_proto::peer::coordinator_call::Call;
use stamplog_proto::peer::group_command::Action;
use stamplog_proto::peer::peer_client::PeerClient;
use stamplog_proto::peer::{
    CoordinateRequest, CoordinatorAnswer, CoordinatorCall, CreateCoordinators, GroupKey,
};
use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_storage::GroupId;
use stamplog_vsr::NodeId;
use tokio::time::{Instant, sleep, timeout_at};
use tonic::{Response, Status};

use super::serve::MAX_HEARTBEAT_WAIT;
use super::wire_command;
use crate::broker::Broker;
use crate::broker::metadata::PATIENCE;
use crate::machine::{COORDINATOR_REPLICAS, Catalog, check_group_command, coordinator_of};
use crate::peer::dial_node;
use crate::shard::shard_of;

const RETRY: Duration = Duration::from_millis(20);

impl Broker {
    /// Commits a command. The first one in a cluster's life makes the coordinators.
    pub(in crate::broker) async fn command(
        &self,
        key: GroupKey,
        id: u64,
        action: Action,
    ) -> Result<CoordinatorAnswer, Error> {
        let coordinator = coordinator_of(&key);
        let command = wire_command(Some(key), id, action);
        check_group_command(&command)?;
        self.ensure_coordinators().await?;
        self.call(coordinator, Call::Command(command)).await
    }

    pub(in crate::broker) async fn ensure_coordinators(&self) -> Result<(), Error> {
        if self.catalog_for_groups().await?.coordinators().is_some() {
            return Ok(());
        }
        let replicas = self.usable_nodes().len().min(COORDINATOR_REPLICAS);
        let create =
            CreateCoordinators { replicas: replicas as u32, nodes: self.placement(replicas) };
        let created = self.change(0, Change::CreateCoordinators(create)).await;
        created.map(drop).map_err(|mut error| {
            // Whatever came of it, the caller's own request has had no effect.
            error.set_code(ErrorCode::Unavailable);
            error
        })
    }

    /// The coordinators are never deleted, so only their absence needs the controller's word.
    async fn catalog_for_groups(&self) -> Result<Arc<Catalog>, Error> {
        match self.catalog() {
            catalog if catalog.coordinators().is_some() => Ok(catalog),
            _ => self.current_catalog(PATIENCE).await,
        }
    }

    /// The answer is `None` if there are no coordinators yet, and so no groups.
    pub(in crate::broker) async fn ask(
        &self,
        coordinator: GroupId,
        call: Call,
    ) -> Result<Option<CoordinatorAnswer>, Error> {
        match self.catalog_for_groups().await?.coordinators() {
            Some(_) => self.call(coordinator, call).await.map(Some),
            None => Ok(None),
        }
    }

    pub(in crate::broker) async fn call(
        &self,
        coordinator: GroupId,
        call: Call,
    ) -> Result<CoordinatorAnswer, Error> {
        self.find_and_call(coordinator, call, false).await
    }

    /// A call that `is_passed_on` by another node goes no further round, and ends once each replica
    /// has had its turn: that node may know a better way.
    pub(super) async fn find_and_call(
        &self,
        coordinator: GroupId,
        mut call: Call,
        is_passed_on: bool,
    ) -> Result<CoordinatorAnswer, Error> {
        let configuration = self.catalog().configuration(coordinator);
        let configuration = configuration.ok_or_else(|| self.absent(coordinator))?;
        let mut replicas = configuration.nodes().iter().copied().cycle();
        let (own, desk) = (self.context.id(), self.groups.desk(coordinator));
        let deadline = Instant::now() + PATIENCE;
        let (mut hint, mut in_doubt, mut detours) = (None, false, 0..);
        let mut turns = if is_passed_on { configuration.nodes().len() + 1 } else { usize::MAX };
        let mut error = loop {
            let known = || self.shards.live_progress(coordinator)?.primary(own);
            let node = hint.or_else(known).or_else(|| *desk.primary.lock().unwrap());
            let node = node.or_else(|| replicas.next()).expect("a group has replicas");
            let waits = matches!(&call, Call::Heartbeat(heartbeat) if !heartbeat.at_once);
            let limit = if waits { deadline + MAX_HEARTBEAT_WAIT } else { deadline };
            let is_cut_off = !is_passed_on && !self.is_up(node);
            let via = is_cut_off.then(|| self.go_between(detours.next()?)).flatten();
            let way = via.map_or((node, false), |via| (via, true));
            let error = match self.attempt(way, coordinator, call.clone(), limit).await {
                Ok(answer) => {
                    *desk.primary.lock().unwrap() = Some(node);
                    return Ok(answer);
                }
                Err(error) => error,
            };
            match error.code() {
                ErrorCode::NotPrimary | ErrorCode::Unavailable => {}
                ErrorCode::OutcomeUnknown => in_doubt = true,
                _ => return Err(error),
            }
            desk.primary.lock().unwrap().take();
            turns -= 1;
            if turns == 0 || Instant::now() + RETRY >= deadline {
                break error;
            }
            // Only one hint in a row is followed, and that at once.
            let primary = error.primary.filter(|_| hint.is_none());
            hint = primary.map(|primary| NodeId(primary.id));
            if hint.is_none() && !is_passed_on {
                sleep(RETRY).await;
                if let Call::Heartbeat(heartbeat) = &mut call {
                    heartbeat.at_once = true;
                }
            }
        };
        let unknown = in_doubt && matches!(call, Call::Command(_));
        error.set_code(if unknown { ErrorCode::OutcomeUnknown } else { ErrorCode::Unavailable });
        Err(Error { primary: None, view: 0, ..error })
    }

    /// One of the other nodes that are up, in turn. Two primaries that lose only each other both keep
    /// their quorums, so no election would bring them together again.
    pub(in crate::broker) fn go_between(&self, turn: usize) -> Option<NodeId> {
        let up: Vec<_> = self.context.roster.others().filter(|&it| self.is_up(it)).collect();
        let node = up[turn.checked_rem(up.len())?];
        tracing::debug!(%node, "passing a call on");
        Some(node)
    }

    async fn attempt(
        &self,
        (node, passes_on): (NodeId, bool),
        coordinator: GroupId,
        call: Call,
        deadline: Instant,
    ) -> Result<CoordinatorAnswer, Error> {
        let silent =
            || self.failed(node, coordinator, ErrorCode::OutcomeUnknown, "does not answer");
        if node == self.context.id() {
            let answer = timeout_at(deadline, self.serve(coordinator, call)).await;
            return answer.map_err(|_| silent())?;
        }

        let request = CoordinateRequest {
            sender: Some(self.context.roster.sender()),
            coordinator: coordinator.partition,
            call: Some(CoordinatorCall { call: Some(call) }),
            passes_on,
        };
        let send =
            |mut client: PeerClient<Channel>| async move { client.coordinate(request).await };
        self.call_peer(node, coordinator, deadline, send).await
    }

    /// One call to another node about `group`. It ends as soon as that group's shard there stops.
    pub(in crate::broker) async fn call_peer<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        node: NodeId,
        group: GroupId,
        deadline: Instant,
        send: impl FnOnce(PeerClient<Channel>) -> F,
    ) -> Result<T, Error> {
        let failed = |code, what| self.failed(node, group, code, what);
        let silent = || failed(ErrorCode::OutcomeUnknown, "does not answer");
        let runs = |shards: &[bool]| !shards.is_empty() && shards[shard_of(group, shards.len())];
        if !runs(&self.context.liveness.get(node).shards) {
            return Err(failed(ErrorCode::Unavailable, "is down"));
        }
        let client = self.connection(node).await?;
        let mut liveness = self.context.liveness.subscribe();
        let stopped = async {
            _ = liveness
                .wait_for(|all| all.get(&node).is_none_or(|peer| !runs(&peer.shards)))
                .await;
        };
        let error = tokio::select! {
            biased;
            answer = timeout_at(deadline, send(client)) => match answer {
                Ok(Ok(answer)) => return Ok(answer.into_inner()),
                Ok(Err(status)) => match Error::from_status(&status) {
                    Some(error) => return Err(error),
                    None => failed(ErrorCode::OutcomeUnknown, "broke the connection"),
                },
                Err(_) => silent(),
            },
            () = stopped => silent(),
        };
        self.disconnect(node);
        Err(error)
    }

    fn failed(&self, node: NodeId, group: GroupId, code: ErrorCode, what: &str) -> Error {
        let name = self.context.describe(group);
        Error::new(code, format!("node {node}, which was asked for {name}, {what}"))
    }

    pub(super) async fn connection(&self, node: NodeId) -> Result<PeerClient<Channel>, Error> {
        if let Some(client) = self.groups.connections.lock().unwrap().get(&node) {
            return Ok(client.clone());
        }
        let dialed = dial_node(&self.context, node).await;
        let client = dialed.map_err(|why| Error::new(ErrorCode::Unavailable, why))?;
        Ok(self.groups.connections.lock().unwrap().entry(node).or_insert(client).clone())
    }

    /// The next call dials anew. Those under way keep their connection.
    pub(super) fn disconnect(&self, node: NodeId) {
        self.groups.connections.lock().unwrap().remove(&node);
    }
}
