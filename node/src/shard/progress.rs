//! What a group shows of itself to the rest of the node.

use stamplog_proto::v1::{Error, ErrorCode, Node};
use stamplog_storage::GroupId;
use stamplog_vsr::{NodeId, Obstacle, Offset, OpNumber, Position, Role, View};

use crate::context::Context;

/// A replica's state as of its shard's last turn. Readers wait for it to change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Progress {
    pub(crate) role: Role,
    pub(crate) view: View,
    pub(crate) epoch: u64,
    pub(crate) commit: Position,
    /// The first offset that has not been deleted.
    pub(crate) start: Offset,
    /// The first record of the oldest open transaction, or else the end.
    pub(crate) stable: Offset,
    /// No record from here on is aborted.
    pub(crate) aborted_end: Offset,
    /// Some transaction is open, be it without records.
    pub(crate) has_open: bool,
    /// Where its records end for good.
    pub(crate) closed_at: Option<Offset>,
    /// The log has the records from here on. Any below are in the object store.
    pub(crate) local: Offset,
    /// The object store has the records below this.
    pub(crate) uploaded: Offset,
    pub(crate) is_restored: bool,
    pub(crate) base: Position,
    /// The last committed order to compact.
    pub(crate) order: OpNumber,
    /// The primary no longer has the entries that this replica needs next.
    pub(crate) needs_base: bool,
    /// A cut has left a segment that holds nothing above the base.
    pub(crate) owes_sweep: bool,
    pub(crate) is_suspect: bool,
    /// How many its log has.
    pub(crate) gaps: usize,
    /// Counts the changes of its [duties](Self::duties), which two readings of those could miss.
    /// It begins at random, so that a restart of the replica is a change too.
    pub(crate) shifts: u64,
}

impl Progress {
    /// That of a replica with nothing to show.
    pub(crate) fn idle(role: Role, view: View) -> Self {
        let (commit, start, base, order, needs_base, owes_sweep) = Default::default();
        let (stable, aborted_end, has_open, closed_at, local, uploaded, is_restored) =
            Default::default();
        Self {
            role,
            view,
            epoch: 0,
            commit,
            start,
            stable,
            aborted_end,
            has_open,
            closed_at,
            local,
            uploaded,
            is_restored,
            base,
            order,
            needs_base,
            owes_sweep,
            is_suspect: false,
            gaps: 0,
            shifts: 0,
        }
    }

    /// What any node shows of a partition that has been removed, whose log ended at `end`. Its view
    /// is above all that the partition can have had, since clients ignore news of an earlier one.
    pub(crate) fn of_removed(end: Offset) -> Self {
        let commit = Position { op: OpNumber(0), end_offset: end };
        let idle = Self::idle(Role::Primary, View(i32::MAX as u64));
        Self { commit, start: end, stable: end, local: end, is_restored: true, ..idle }
    }

    /// This, as the reading that follows `before`.
    pub(super) fn after(self, before: &Self) -> Self {
        let has_shifted = self.duties() != before.duties();
        Self { shifts: before.shifts.wrapping_add(has_shifted.into()), ..self }
    }

    /// What decides the upkeep's work, and can come and go.
    fn duties(&self) -> impl PartialEq {
        let leadership = (self.role == Role::Primary).then_some((self.view, self.has_open));
        (leadership, self.needs_base, self.owes_sweep, self.is_running())
    }

    pub(crate) fn is_running(&self) -> bool {
        !matches!(
            self.role,
            Role::Unavailable(Obstacle::Damaged { .. } | Obstacle::Closed | Obstacle::Moved)
        )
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duty_that_goes_and_comes_back_shows_and_a_commit_does_not() {
        let shows = |first: Progress, between: Progress| {
            first.after(&between.after(&first)).shifts != first.shifts
        };
        let primary = Progress::idle(Role::Primary, View(1));
        let backup = Progress::idle(Role::Backup(NodeId(1)), View(1));
        assert!(shows(primary, backup));
        assert!(shows(Progress { has_open: true, ..primary }, primary));
        assert!(shows(Progress { needs_base: true, ..backup }, backup));
        assert!(shows(Progress { owes_sweep: true, ..backup }, backup));
        assert!(shows(backup, Progress::idle(Role::Unavailable(Obstacle::Closed), View(1))));

        let commit = Position { op: OpNumber(1), end_offset: Offset(1) };
        assert!(!shows(primary, Progress { commit, ..primary }));
        assert!(!shows(backup, Progress { commit, has_open: true, view: View(2), ..backup }));
    }
}
