//! What a group shows of itself to the rest of the node.

use stamplog_proto::v1::{Error, ErrorCode, Node};
use stamplog_storage::GroupId;
use stamplog_vsr::{NodeId, Obstacle, Position, Replica, Role, View};

use crate::context::Context;

/// A replica's state as of its shard's last turn. Readers wait for it to change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Progress {
    pub(crate) role: Role,
    pub(crate) view: View,
    pub(crate) commit: Position,
}

impl Progress {
    pub(super) fn of(replica: &Replica) -> Self {
        Self { role: replica.role(), view: replica.view(), commit: replica.commit() }
    }

    /// The primary, if this replica, which is on node `own`, knows of one.
    pub(crate) fn primary(&self, own: NodeId) -> Option<NodeId> {
        match self.role {
            Role::Primary => Some(own),
            Role::Backup(primary) => Some(primary),
            Role::Unavailable(_) => None,
        }
    }

    /// Says why this replica cannot serve a client, if it cannot.
    pub(crate) fn check_primary(&self, context: &Context, group: GroupId) -> Result<(), Error> {
        self.check_role(context, group).map_err(|refusal| context.explain(group, refusal))
    }

    fn check_role(&self, context: &Context, group: GroupId) -> Result<(), Error> {
        match self.role {
            Role::Primary => Ok(()),
            Role::Backup(primary) => {
                let address = context.liveness.get(primary).client_address;
                let what = context.describe(group);
                let message = format!("the primary of {what} is node {primary}, at {address}");
                Err(Error {
                    primary: Some(Node { id: primary.0, address }),
                    view: self.view.0,
                    ..Error::new(ErrorCode::NotPrimary, message)
                })
            }
            Role::Unavailable(obstacle @ Obstacle::Damaged { alone }) => {
                let damage = context.holes.first(group).unwrap_or("its log is being read".into());
                let message =
                    format!("{} is unavailable: {obstacle} ({damage})", context.describe(group));
                match alone {
                    true => Err(Error::new(
                        ErrorCode::Damaged,
                        message + "; restore its files, or run `stamplog cluster recover`",
                    )),
                    false => Err(Error::new(ErrorCode::Unavailable, message)),
                }
            }
            Role::Unavailable(obstacle) => {
                let message = format!("{} is unavailable: {obstacle}", context.describe(group));
                Err(Error::new(ErrorCode::Unavailable, message))
            }
        }
    }
}
