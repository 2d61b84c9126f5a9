//! Answers calls, as a coordinator's primary.

use std::time::Duration;

use prost::Message;
use stamplog_proto::peer::coordinator_call::Call;
use stamplog_proto::peer::group_command::Action;
use stamplog_proto::peer::{
    CoordinateRequest, CoordinatorAnswer, CoordinatorHeartbeat, GroupCommand, GroupKey,
    StoredGroup, TransactionSerials,
};
use stamplog_proto::v1::{Assignment, Error, ErrorCode};
use stamplog_storage::GroupId;
use stamplog_vsr::OpNumber;
use stamplog_vsr::planted::Bug;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::invalid;
use crate::broker::Broker;
use crate::machine::{
    Group, Intent, Key, State, check_group_command, coordinators, report_checkpoint, unknown_group,
    unknown_member,
};

pub(super) const MAX_HEARTBEAT_WAIT: Duration = Duration::from_secs(2);
/// For a transaction or a checkpoint to end. Well within a node's patience with a call.
const LONGEST_WAIT: Duration = Duration::from_millis(1500);

/// Short enough that a member can give up on a node, and reach another within its session.
pub(super) fn heartbeat_wait(session_timeout_ms: u32) -> Duration {
    Duration::from_millis((session_timeout_ms / 5).into()).min(MAX_HEARTBEAT_WAIT)
}

impl Broker {
    /// A call that another node has passed on.
    pub(crate) async fn coordinate(
        &self,
        request: CoordinateRequest,
    ) -> Result<CoordinatorAnswer, Error> {
        let coordinator = coordinators().find(|group| group.partition == request.coordinator);
        let (coordinator, call) =
            coordinator.zip(request.call.and_then(|c| c.call)).ok_or_else(|| {
                invalid(
                    "the coordinator does not know this call; run the same release on all nodes",
                )
            })?;
        match request.passes_on {
            true => Box::pin(self.find_and_call(coordinator, call, true)).await,
            false => self.serve(coordinator, call).await,
        }
    }

    pub(in crate::broker) async fn serve(
        &self,
        coordinator: GroupId,
        call: Call,
    ) -> Result<CoordinatorAnswer, Error> {
        let mut answer = CoordinatorAnswer::default();
        match call {
            Call::Command(command) => return self.execute(coordinator, command).await,
            Call::EnlistForUser(call) => return self.enlist_for_user(coordinator, call).await,
            Call::Heartbeat(heartbeat) => {
                answer.assignment = self.hold_heartbeat(coordinator, heartbeat).await?;
            }
            Call::Read(key) => {
                if !Bug::StalePositions.is_planted() {
                    self.confirmed(coordinator).await?;
                }
                let state = self.state(coordinator)?;
                let state = state.borrow();
                answer.group = stored(&state, &key);
                let timers = self.groups.desk(coordinator).timers.lock().unwrap();
                let members =
                    state.group(&state.resolve(&key)).into_iter().flat_map(Group::members);
                answer.silences = members.filter_map(|it| timers.silence(it)).collect();
            }
            Call::List(stream_id) => {
                self.confirmed(coordinator).await?;
                let state = self.state(coordinator)?;
                let state = state.borrow();
                let groups = state.groups().filter(|(key, _)| key.stream_id == stream_id);
                answer.groups = groups.map(|(key, group)| group.summary(key)).collect();
            }
            Call::ListTransactions(stream_id) => {
                self.confirmed(coordinator).await?;
                let state = self.state(coordinator)?;
                let state = state.borrow();
                let own = state.producers().iter().filter(|(key, _)| key.stream_id == stream_id);
                answer.transactions = own.map(|(_, producer)| producer.summary()).collect();
            }
            Call::FindEnded(TransactionSerials { mut serials }) => {
                self.confirmed(coordinator).await?;
                let state = self.state(coordinator)?;
                serials.retain(|&serial| state.borrow().producers().transaction(serial).is_none());
                answer.ended = Some(TransactionSerials { serials });
            }
            Call::ListCheckpoints(key) => {
                self.confirmed(coordinator).await?;
                let state = self.state(coordinator)?;
                let state = state.borrow();
                let group =
                    state.group(&state.resolve(&key)).ok_or_else(|| unknown_group(&key.name))?;
                answer.checkpoints =
                    group.taken().iter().map(|it| report_checkpoint(it, false)).collect();
            }
            Call::Locate(_) => {
                self.confirmed(coordinator).await?;
                answer.primary = self.context.id().0;
            }
        }
        Ok(answer)
    }

    pub(in crate::broker) fn state(
        &self,
        coordinator: GroupId,
    ) -> Result<watch::Receiver<State>, Error> {
        let state = self.context.coordinators.lock().unwrap().get(&coordinator).cloned();
        state.ok_or_else(|| self.absent(coordinator))
    }

    /// Commits a command, whose verdict the state then has.
    pub(in crate::broker) async fn append(
        &self,
        coordinator: GroupId,
        command: &GroupCommand,
    ) -> Result<OpNumber, Error> {
        // Every replica stops at an entry that it cannot apply, so none may get into the log.
        check_group_command(command)?;
        let pending =
            self.submit(coordinator, command.encode_to_vec().into(), Intent::Command).await?;
        Ok(pending.outcome().await?.op)
    }

    pub(in crate::broker) async fn execute(
        &self,
        coordinator: GroupId,
        command: GroupCommand,
    ) -> Result<CoordinatorAnswer, Error> {
        let op = self.append(coordinator, &command).await?;
        match command.action {
            Some(Action::Transaction(_)) => self.answer_transaction(coordinator, op, command).await,
            Some(Action::Checkpoint(_)) => self.answer_checkpoint(coordinator, op, command).await,
            _ => self.answer(coordinator, op, command),
        }
    }

    /// Waits until `holds`, but not so long that the caller would give up on this node. Says whether
    /// it does.
    pub(in crate::broker) async fn await_state(
        &self,
        coordinator: GroupId,
        holds: impl Fn(&State) -> bool,
    ) -> Result<bool, Error> {
        let deadline = Instant::now() + LONGEST_WAIT;
        loop {
            // Its commands have committed, so it must not say that they had no effect.
            let deposed = |error| Error { code: ErrorCode::OutcomeUnknown.into(), ..error };
            let progress = self.led(coordinator);
            if holds(&self.state(coordinator).map_err(deposed)?.borrow()) {
                return Ok(true);
            }
            match timeout_at(deadline, progress.map_err(deposed)?.1.changed()).await {
                Ok(Ok(())) => {}
                // The node is stopping.
                Ok(Err(_)) => return Err(deposed(self.absent(coordinator))),
                Err(_) => return Ok(false),
            }
        }
    }

    fn answer(
        &self,
        coordinator: GroupId,
        op: OpNumber,
        command: GroupCommand,
    ) -> Result<CoordinatorAnswer, Error> {
        let state = self.state(coordinator)?;
        let state = state.borrow();
        let refused = state.verdict(op).ok_or_else(forgotten)?.clone()?;
        let mut answer = CoordinatorAnswer {
            fenced: refused.fenced,
            superseded: refused.superseded,
            ..CoordinatorAnswer::default()
        };
        let (wire, id) = (command.key.unwrap_or_default(), command.id);
        let key = Key::from_wire(&wire);
        let group = state.group(&key);
        match command.action {
            Some(Action::Join(_)) => {
                let group = group.filter(|group| group.member(id).is_some());
                answer.assignment =
                    Some(group.ok_or_else(|| unknown_member(&key, id))?.assignment(id));
            }
            Some(Action::Attach(_))
                if group.is_some_and(|it| it.kept_waiting().any(|m| m == id)) =>
            {
                let why = format!("a transaction is about to store positions of {}", key.name);
                return Err(Error::new(ErrorCode::TransactionEnding, why));
            }
            Some(Action::Attach(_)) => answer.assignment = group.map(|group| group.assignment(id)),
            Some(Action::Seek(_)) => answer.group = stored(&state, &wire),
            _ => {}
        }
        Ok(answer)
    }

    /// Writes nothing, and as a rule asks no quorum. What a deposed primary tells is at worst old,
    /// which the version shows, and it is the commits that are fenced.
    async fn hold_heartbeat(
        &self,
        coordinator: GroupId,
        heartbeat: CoordinatorHeartbeat,
    ) -> Result<Option<Assignment>, Error> {
        let CoordinatorHeartbeat { key, member: id, version: known, at_once } = heartbeat;
        let (key, desk) = (Key::from_wire(&key.unwrap_or_default()), self.groups.desk(coordinator));
        let version = |state: &State| Some(state.group(&key)?.member(id)?.version);
        let deposed = desk.deposed.notified();
        self.led(coordinator)?;
        let mut state = self.state(coordinator)?;
        // A deposed primary would otherwise send away a member that its successor took in.
        if version(&state.borrow()).is_none_or(|version| version < known) {
            self.confirmed(coordinator).await?;
        }

        let wait = {
            let state = state.borrow();
            let member = state.group(&key).and_then(|group| group.member(id));
            let member = member.ok_or_else(|| unknown_member(&key, id))?;
            desk.timers.lock().unwrap().on_heartbeat(member, Instant::now());
            heartbeat_wait(member.session_timeout_ms)
        };
        if !at_once {
            let is_news = |state: &State| version(state).is_none_or(|version| version > known);
            let news = async { _ = state.wait_for(is_news).await };
            tokio::select! {
                biased;
                () = news => {}
                () = deposed => {}
                () = sleep(wait) => {}
            }
        }
        self.led(coordinator)?;
        let state = state.borrow();
        let is_news = version(&state).ok_or_else(|| unknown_member(&key, id))? > known;
        Ok(state.group(&key).filter(|_| is_news).map(|group| group.assignment(id)))
    }
}

pub(in crate::broker) fn forgotten() -> Error {
    Error::new(ErrorCode::OutcomeUnknown, "too many commands came at once")
}

fn stored(state: &State, key: &GroupKey) -> Option<StoredGroup> {
    let key = state.resolve(key);
    Some(state.group(&key)?.to_stored(&key))
}
