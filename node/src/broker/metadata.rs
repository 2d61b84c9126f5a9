//! Changes and confirmed reads of the metadata. Any node takes them, and asks the controller.

use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use stamplog_proto::peer::command::Change;
use stamplog_proto::peer::{Changed, Command, ProposeRequest};
use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_storage::GroupId;
use stamplog_vsr::{NodeId, Obstacle, OpNumber, Role};
use tokio::time::{Instant, sleep, timeout_at};

use super::Broker;
use crate::machine::{COMMAND_FORMAT, Catalog, Intent};

/// How long a call waits for a controller, before the client should try another node.
pub(super) const PATIENCE: Duration = Duration::from_millis(2500);

const RETRY: Duration = Duration::from_millis(20);

impl Broker {
    /// For a change that may have to be repeated.
    pub(crate) fn new_request_id(&self) -> u64 {
        self.context.environment.random().max(1)
    }

    /// The caller's, unless it gave none.
    pub(super) fn request_id(&self, given: u64) -> u64 {
        if given == 0 { self.new_request_id() } else { given }
    }

    /// Commits a change.
    pub(super) async fn change(&self, request_id: u64, change: Change) -> Result<Changed, Error> {
        let request_id = self.request_id(request_id);
        let command = Command { format: COMMAND_FORMAT, request_id, change: Some(change) };
        let catalog = self.through_controller(Some(command), PATIENCE).await?;
        let forgotten = || Error::new(ErrorCode::OutcomeUnknown, "too many changes came at once");
        catalog.outcome(request_id).ok_or_else(forgotten)?.clone()
    }

    /// This node's own catalog, once it shows every change acknowledged before this call.
    pub(super) async fn current_catalog(&self, patience: Duration) -> Result<Arc<Catalog>, Error> {
        self.through_controller(None, patience).await
    }

    /// The controller, if this node is in touch with one. Only then is its catalog kept up to date.
    pub(crate) fn controller(&self) -> Option<NodeId> {
        self.shards.live_progress(GroupId::METADATA)?.primary(self.context.id())
    }

    async fn through_controller(
        &self,
        command: Option<Command>,
        patience: Duration,
    ) -> Result<Arc<Catalog>, Error> {
        let deadline = Instant::now() + patience;
        let group = GroupId::METADATA;
        let mut in_doubt = false;
        let mut error = loop {
            let mut watch = self.shards.progress(group).ok_or_else(|| self.absent(group))?;
            let progress = *watch.borrow_and_update();
            let attempt = async {
                let applied = match progress.role {
                    Role::Backup(controller) => self.forward(controller, command.clone()).await?,
                    _ => self.propose(command.clone()).await?,
                };
                let mut catalog = self.context.catalog.subscribe();
                let caught_up = catalog.wait_for(|catalog| catalog.applied() >= applied).await;
                Ok(caught_up.expect("the context holds the sender").clone())
            };
            let unanswered = || {
                let silent =
                    Error::new(ErrorCode::OutcomeUnknown, "the controller does not answer");
                self.context.explain(group, silent)
            };
            let error: Error = tokio::select! {
                biased;
                result = timeout_at(deadline, attempt) => match result {
                    Ok(Ok(catalog)) => return Ok(catalog),
                    Ok(Err(error)) => error,
                    Err(_) => unanswered(),
                },
                _ = watch.wait_for(|now| now.view != progress.view) => unanswered(),
            };
            in_doubt |= error.code() == ErrorCode::OutcomeUnknown;
            let hopeless = matches!(
                progress.role,
                Role::Unavailable(Obstacle::NoQuorum { .. } | Obstacle::Closed)
            );
            if hopeless || Instant::now() + RETRY >= deadline {
                break error;
            }
            sleep(RETRY).await;
        };
        let unknown = in_doubt && command.is_some();
        error.set_code(if unknown { ErrorCode::OutcomeUnknown } else { ErrorCode::Unavailable });
        Err(Error { primary: None, view: 0, ..error })
    }

    async fn forward(
        &self,
        controller: NodeId,
        command: Option<Command>,
    ) -> Result<OpNumber, Error> {
        let Some(mut client) = self.context.liveness.client(controller) else {
            let why = format!("the controller, node {controller}, is down");
            return Err(Error::new(ErrorCode::Unavailable, why));
        };
        let request = ProposeRequest { sender: Some(self.context.roster.sender()), command };
        match client.propose(request).await {
            Ok(response) => Ok(OpNumber(response.into_inner().applied)),
            Err(status) => Err(Error::from_status(&status).unwrap_or_else(|| {
                let why = format!("the connection to the controller, node {controller}, broke");
                Error::new(ErrorCode::OutcomeUnknown, why)
            })),
        }
    }

    /// As the controller: commits `command`, if any, and gives the op that a copy of the metadata
    /// must apply to be current.
    pub(crate) async fn propose(&self, command: Option<Command>) -> Result<OpNumber, Error> {
        let Some(command) = command else {
            return Ok(self.confirmed(GroupId::METADATA).await?.commit.op);
        };
        // Every node stops at an entry that it cannot apply, so none may get into the log.
        if command.format != COMMAND_FORMAT || command.change.is_none() {
            let why =
                "the controller does not know this command; run the same release on all nodes";
            return Err(Error::new(ErrorCode::InvalidArgument, why));
        }
        let pending =
            self.submit(GroupId::METADATA, command.encode_to_vec().into(), Intent::Command).await?;
        Ok(pending.outcome().await?.op)
    }
}

/// For an outcome that is of another kind than its command.
pub(super) fn reused_request_id() -> Error {
    let why = "another request had this request id; use a new random one for each";
    Error::new(ErrorCode::InvalidArgument, why)
}
