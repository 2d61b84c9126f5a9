//! What a group tells the operator, in the log and in `cluster status`.

use stamplog_vsr::{Notice, OpNumber, Role, Suspicion};

use super::{Group, Services};
use crate::context::Context;
use crate::shard::{Inspection, Progress};

impl Group {
    pub(super) fn inspect(&self, through: OpNumber, io: &Services) -> Inspection {
        let suspect = self.replica.suspicion().map(|suspicion| {
            let cause = match suspicion {
                Suspicion::Tail => "it may have lost its unsynced entries",
                Suspicion::Damaged => "its log was damaged",
                Suspicion::Wiped if self.record.configuration.epoch() > 0 => {
                    "it is new, or its disk is"
                }
                Suspicion::Wiped => "its disk is new",
                Suspicion::Overruled => "a recovery is under way",
            };
            format!("the replica is suspect until it has caught up: {cause}")
        });
        let waiver = self.replica.waiver();
        let waived = (waiver.is_open() && self.replica.role() == Role::Primary).then(|| {
            let mut members = self.record.configuration.nodes().iter();
            let remedy = match members.any(|&node| io.context.roster.is_written_off(node)) {
                true => "start the lost nodes with empty data directories, or decommission them",
                false => "that ends once the other replicas have copied its whole log",
            };
            format!("it goes on without a quorum; {remedy}")
        });
        let problems =
            [suspect, waived, io.context.holes.first(self.id), self.write_failure.clone()];
        Inspection {
            gaps: self.machine.gaps().to_vec(),
            behind: self.replica.backups_behind(through),
            trouble: io.context.holes.first(self.id).or(self.write_failure.clone()),
            problems: problems.into_iter().flatten().collect(),
            stored: match self.replica.has_uncommitted_records() {
                true => self.replica.head().end_offset,
                false => self.replica.commit().end_offset,
            },
            suspicion: self.replica.suspicion(),
            waiver,
            configuration: self.record.configuration.clone(),
        }
    }

    pub(super) fn log_role(&self, context: &Context, before: Progress, now: Progress) {
        if now.role == Role::Primary && (before.role, before.view) != (now.role, now.view) {
            let (group, led_view) = (self.id, now.view.0);
            let what = context.describe(group);
            // A new topic may have thousands of partitions, and their first view is no news.
            if led_view == 0 {
                tracing::debug!(%group, led_view, "this node now leads {what}");
            } else {
                context.metrics.view_changes.inc();
                tracing::info!(%group, led_view, "this node now leads {what}");
            }
        } else if now.role != before.role {
            tracing::debug!(group = %self.id, view = %now.view, role = ?now.role, "a role changed");
        }
    }

    pub(super) fn log_notice(&self, context: &Context, notice: &Notice) {
        let (group, what) = (self.id, context.describe(self.id));
        context.metrics.on_notice(notice);
        match notice {
            Notice::Trusted => tracing::info!(%group, "this replica of {what} is trusted again"),
            Notice::Loss(gap) => tracing::error!(
                %group,
                "{what} may have lost acknowledged records from offset {}, and goes on at {}",
                gap.start,
                gap.end,
            ),
            Notice::Overruled => {
                tracing::warn!(%group, "an operator lets {what} go on without its quorum")
            }
            Notice::QuorumRestored => tracing::info!(%group, "{what} has a quorum again"),
            Notice::SteppedDown(why) => tracing::warn!(%group, "this node gives up {what}: {why}"),
            Notice::Violation { from, reason } => {
                tracing::error!(%group, violation = reason, "dropped a message from node {from}");
            }
        }
    }
}
