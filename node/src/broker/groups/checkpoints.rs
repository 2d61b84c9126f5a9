//! Taking, listing, restoring and deleting checkpoints.

use std::time::Duration;

use stamplog_proto::peer::checkpoint_action::Step;
use stamplog_proto::peer::coordinator_call::Call;
use stamplog_proto::peer::group_command::Action;
use stamplog_proto::peer::{
    BeginCheckpoint, CheckpointAction, ConfirmCheckpoint, CoordinatorAnswer, GroupCommand,
};
use stamplog_proto::v1::{
    Checkpoint, CheckpointGroupRequest, ConfirmCheckpointRequest, Error, ListCheckpointsRequest,
    NamedCheckpoint,
};
use stamplog_storage::GroupId;
use stamplog_vsr::OpNumber;

use super::{command, forgotten, invalid, open};
use crate::broker::{Broker, Permit};
use crate::machine::{State, coordinator_of, report_checkpoint, unknown_group};

const DEFAULT_TIMEOUT_MS: u32 = 30_000;

fn action(step: Step) -> Action {
    Action::Checkpoint(CheckpointAction { step: Some(step) })
}

impl Broker {
    /// `None` while the members have yet to confirm it.
    pub(crate) async fn checkpoint_group(
        &self,
        permit: &Permit,
        request: CheckpointGroupRequest,
    ) -> Result<Option<Checkpoint>, Error> {
        let named = request.checkpoint.ok_or_else(|| invalid("the request names no checkpoint"))?;
        let timeout_ms =
            if request.timeout_ms == 0 { DEFAULT_TIMEOUT_MS } else { request.timeout_ms };
        let (id, step) =
            (named.request_id, |name| Step::Begin(BeginCheckpoint { name, timeout_ms }));
        Ok(self.on_checkpoint(named, id, step).await?.map(|it| permit.show_checkpoint(it)))
    }

    pub(crate) async fn restore_group(
        &self,
        permit: &Permit,
        named: NamedCheckpoint,
    ) -> Result<Checkpoint, Error> {
        let id = self.request_id(named.request_id);
        let restored = self.on_checkpoint(named, id, Step::Restore).await?;
        Ok(permit.show_checkpoint(restored.unwrap_or_default()))
    }

    pub(crate) async fn delete_checkpoint(&self, named: NamedCheckpoint) -> Result<(), Error> {
        let id = self.request_id(named.request_id);
        self.on_checkpoint(named, id, Step::Delete).await.map(drop)
    }

    async fn on_checkpoint(
        &self,
        NamedCheckpoint { group, kind, name, .. }: NamedCheckpoint,
        id: u64,
        step: impl FnOnce(String) -> Step,
    ) -> Result<Option<Checkpoint>, Error> {
        let named = self.group_named(&group, kind).await?;
        if named.catalog.coordinators().is_none() {
            return Err(named.unknown());
        }
        let mut checkpoint =
            self.command(named.key, id, action(step(name))).await?.checkpoints.pop();
        if let Some(checkpoint) = &mut checkpoint {
            checkpoint.positions.retain(|it| !named.catalog.is_deleted(it.topic_id));
        }
        Ok(checkpoint)
    }

    pub(crate) async fn confirm_checkpoint(
        &self,
        request: ConfirmCheckpointRequest,
    ) -> Result<(), Error> {
        let (key, member) = open(request.session.as_ref())?;
        let confirm = ConfirmCheckpoint { id: request.checkpoint_id, positions: request.positions };
        self.command(key.to_wire(), member, action(Step::Confirm(confirm))).await.map(drop)
    }

    pub(crate) async fn list_checkpoints(
        &self,
        permit: &Permit,
        request: ListCheckpointsRequest,
    ) -> Result<Vec<Checkpoint>, Error> {
        let named = self.group_named(&request.group, request.kind).await?;
        let call = Call::ListCheckpoints(named.key.clone());
        let answer = self.ask(coordinator_of(&named.key), call).await?;
        let all = answer.ok_or_else(|| named.unknown())?.checkpoints;
        Ok(all.into_iter().map(|it| permit.show_checkpoint(it)).collect())
    }

    /// As the primary, which has committed `command` at `op`.
    pub(super) async fn answer_checkpoint(
        &self,
        coordinator: GroupId,
        op: OpNumber,
        command: GroupCommand,
    ) -> Result<CoordinatorAnswer, Error> {
        let state = self.state(coordinator)?;
        state.borrow().verdict(op).ok_or_else(forgotten)?.clone()?;
        let (wire, id) = (command.key.unwrap_or_default(), command.id);
        let key = state.borrow().resolve(&wire);
        let Some(Action::Checkpoint(CheckpointAction { step: Some(step) })) = command.action else {
            unreachable!("the command was checked");
        };
        if let Step::Begin(_) = step {
            let is_over = |state: &State| {
                state.group(&key).and_then(|it| it.taking()).is_none_or(|it| it.request_id != id)
            };
            self.await_state(coordinator, is_over).await?;
        }
        let state = state.borrow();
        let group = || state.group(&key).ok_or_else(|| unknown_group(&key.name));
        let cut = match step {
            Step::Begin(_) => group()?.checkpoint_for(id)?,
            Step::Restore(name) => Some(group()?.checkpoint(&name)?),
            _ => None,
        };
        let checkpoints = cut.map(|cut| report_checkpoint(cut, true)).into_iter().collect();
        Ok(CoordinatorAnswer { checkpoints, ..CoordinatorAnswer::default() })
    }

    /// A new primary gives the members their whole time again.
    pub(super) fn overdue_checkpoints(
        &self,
        coordinator: GroupId,
        state: &State,
    ) -> Vec<GroupCommand> {
        let mut deadlines = self.groups.desk(coordinator).checkpoint_deadlines.lock().unwrap();
        let (mut is_due, mut overdue) = (deadlines.sweep(), Vec::new());
        for (key, taking) in state.groups().filter_map(|(key, group)| Some((key, group.taking()?)))
        {
            let timeout = Duration::from_millis(taking.timeout_ms.into());
            if is_due(taking.id, timeout) && overdue.len() < super::COMMANDS_AT_ONCE {
                tracing::info!(group = key.name, name = taking.name, "a checkpoint's time is up");
                overdue.push(command(Some(key), 0, action(Step::TimeOut(taking.id))));
            }
        }
        overdue
    }
}
