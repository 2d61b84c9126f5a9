//! A replica's side of its upkeep: it shows its log, snapshots its state, and takes up a new base.

use stamplog_storage::{GroupId, LogView, Snapshot, StagedBase};
use stamplog_vsr::{
    Configuration, Input, NodeId, Offset, OpNumber, Position, Role, View, ViewTable,
};
use tokio::sync::oneshot;

use super::{Group, Services, survivable};
use crate::NodeError;
use crate::machine::{History, Machine, Order, Topic};

pub(crate) enum Chore {
    Survey(oneshot::Sender<Survey>),
    /// The asker takes on the sweep that the log is owed.
    Sweep(oneshot::Sender<LogView>),
    /// Only a partition can go back to a position before its commit. The reply is dropped if the
    /// position is not committed.
    Capture {
        at: Option<Position>,
        reply: oneshot::Sender<Capture>,
    },
    Rebase {
        rebase: Box<Rebase>,
        reply: oneshot::Sender<Adoption>,
    },
}

pub(crate) struct Survey {
    pub(crate) log: LogView,
    pub(crate) head: OpNumber,
    pub(crate) commit: Position,
    pub(crate) start: Offset,
    pub(crate) stable: Offset,
    /// Where the log's own records begin.
    pub(crate) local: Offset,
    pub(crate) history: Option<History>,
    pub(crate) order: Option<Order>,
    pub(crate) leads: bool,
    pub(crate) view: View,
    pub(crate) needs_base_from: Option<NodeId>,
    pub(crate) configuration: Configuration,
    pub(crate) waiver_view: View,
}

impl Survey {
    pub(crate) fn uploaded(&self) -> Offset {
        self.history.as_ref().map_or(Offset(0), |history| history.uploaded)
    }

    pub(crate) fn is_restoring(&self, topic: &Topic, group: GroupId) -> bool {
        topic.origin_of(group.partition).is_some()
            && self.history.as_ref().is_none_or(|history| history.restored.is_none())
    }
}

pub(crate) struct Capture {
    pub(crate) snapshot: Snapshot,
    /// The state leaves out what the entries up to here will bring back, so they must be synced.
    pub(crate) commit: OpNumber,
    pub(crate) waiver_view: View,
}

pub(crate) struct Rebase {
    pub(crate) staged: StagedBase,
    pub(crate) views: ViewTable,
    /// How far a log that keeps its later entries must be synced.
    pub(crate) synced: OpNumber,
    pub(crate) waiver_view: View,
    /// For a log that is replaced as a whole.
    pub(crate) machine: Option<Machine>,
}

pub(crate) enum Adoption {
    Done,
    NotYet(Box<Rebase>),
    Outdated,
    Failed(String),
}

impl Group {
    pub(super) fn on_chore(&mut self, chore: Chore, io: &mut Services) -> Result<(), NodeError> {
        let (commit, waiver_view) = (self.replica.commit(), self.replica.waiver().view);
        // What a visit is shown must count among the shifts, though it may be over by the flush.
        self.publish(io);
        match chore {
            Chore::Survey(reply) => drop(reply.send(Survey {
                log: self.log.view(),
                head: self.replica.head().op,
                commit,
                start: self.start(),
                stable: self.stable(),
                local: self.local_start(),
                history: self.history().cloned(),
                order: self.machine.order(),
                leads: self.replica.role() == Role::Primary,
                view: self.replica.view(),
                needs_base_from: self.replica.needs_base(),
                configuration: self.record.configuration.clone(),
                waiver_view,
            })),
            Chore::Sweep(reply) => {
                self.owes_sweep = false;
                self.publish(io);
                let _ = reply.send(self.log.view());
            }
            Chore::Capture { at: Some(at), .. } if at.op > commit.op => {}
            Chore::Capture { at, reply } => {
                let (position, mut views) = (at.unwrap_or(commit), self.replica.views().clone());
                views.cut(position.op);
                self.log.flush_index();
                let state = self.machine.snapshot(position).into();
                let snapshot = Snapshot { position, views, state };
                let _ = reply.send(Capture { snapshot, commit: commit.op, waiver_view });
            }
            Chore::Rebase { rebase, reply } => {
                let adoption = self.rebase(rebase, io)?;
                // Readers must see the new start before the files go.
                self.publish(io);
                let _ = reply.send(adoption);
            }
        }
        Ok(())
    }

    /// The first offset that readers may ask for. A base from a peer may know of a start that this
    /// replica's own commits have yet to reach, or lack records that they have yet to give up.
    pub(super) fn start(&self) -> Offset {
        let local = self.log.first_offset();
        let first = self.history().map_or(local, |history| history.first_offset(local));
        self.machine.start().min(self.replica.commit().end_offset).max(first)
    }

    pub(super) fn local_start(&self) -> Offset {
        self.log.first_offset().max(self.history().and_then(|it| it.restored).unwrap_or_default())
    }

    pub(super) fn history(&self) -> Option<&History> {
        self.machine.partition()?.history()
    }

    fn rebase(&mut self, rebase: Box<Rebase>, io: &mut Services) -> Result<Adoption, NodeError> {
        let (position, replica) = (rebase.staged.position(), &self.replica);
        let replaces_all = position.op > replica.head().op;
        let is_ours = match replaces_all {
            true => rebase.machine.is_some(),
            false => replica.views().view_of(position.op) == rebase.views.last_view(),
        };
        if !is_ours || rebase.waiver_view != replica.waiver().view {
            return Ok(Adoption::Outdated);
        }
        if replaces_all {
            if !replica.accepts_base(position, &rebase.views) {
                return Ok(Adoption::NotYet(rebase));
            }
        } else if replica.commit().op.min(replica.synced().op) < rebase.synced {
            self.step(Input::Hasten, io)?;
            return Ok(Adoption::NotYet(rebase));
        }

        let (Rebase { staged, machine, .. }, former) = (*rebase, self.log.base());
        match survivable(self.log.rebase(staged))? {
            Ok(true) => {}
            Ok(false) => return Ok(Adoption::Outdated),
            Err(failure) => return Ok(Adoption::Failed(failure)),
        }
        io.context.holes.forget_through(self.id, position.op);
        match machine {
            Some(machine) if replaces_all => {
                self.machine = machine;
                self.publish_catalog(&io.context);
                self.step(Input::Installed(position), io)?;
            }
            lent => {
                tracing::debug!(group = %self.id, "the log's base is now at op {}", position.op);
                // No base holds aborted records, but a power cut may yet bring the former one back.
                if let Machine::Partition(partition) = &mut self.machine {
                    partition.forget_aborted(former.end_offset);
                    lent.iter()
                        .flat_map(Machine::partition)
                        .for_each(|it| partition.keep_history_of(it));
                }
                self.step(Input::Trimmed(position.op), io)?;
                self.step(Input::Mended, io)?;
            }
        }
        Ok(Adoption::Done)
    }
}
