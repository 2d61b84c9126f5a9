//! The promises. They are checked against the disks and against what was written to them, not
//! against what the replicas say of themselves.

mod base;
mod copy;
mod history;
mod reads;
mod restart;

use std::collections::BTreeMap;

use stamplog_storage::memory::MemoryDisk;
use stamplog_vsr::{
    Body, Configuration, Durability, HardState, Message, NodeId, Notice, Output, Replica, View,
};

pub(super) use self::base::state_of;
use self::copy::Copy;
use self::history::History;
pub(super) use self::restart::Found;
use super::paths;
use super::plan::Plan;
use super::trace::Trace;
use crate::Report;

#[derive(Clone, Copy)]
pub(super) enum Promise {
    Kept,
    Once,
    OneValue,
    Agreement,
    OnePrimary,
    Monotonic,
    Quorum,
    Persisted,
    Barrier,
    Reported,
    FreshEnd,
    Restart,
    Base,
    Trust,
    Liveness,
    Repair,
    Sleep,
    Protocol,
}

impl Promise {
    fn text(self) -> &'static str {
        match self {
            Self::Kept => "an acknowledged record is kept",
            Self::Once => "a producer's records appear once and in order",
            Self::OneValue => "an offset has one value",
            Self::Agreement => "replicas agree on what is committed",
            Self::OnePrimary => "a view has one primary",
            Self::Monotonic => "views and commits never fall",
            Self::Quorum => "a replicated record is written on a quorum",
            Self::Persisted => "a persisted record is synced on a quorum",
            Self::Barrier => "a barrier is synced on a quorum",
            Self::Reported => "a loss is reported",
            Self::FreshEnd => "a confirmed end is current",
            Self::Restart => "a restart finds what was stored",
            Self::Base => "a base stands for committed entries",
            Self::Trust => "a trusted replica has forgotten no record",
            Self::Liveness => "writes commit again",
            Self::Repair => "all replicas become whole again",
            Self::Sleep => "a quiet group falls asleep",
            Self::Protocol => "no replica gets a message that is impossible",
        }
    }
}

pub(super) struct Checker {
    configuration: Configuration,
    durability: Durability,
    compacts: bool,
    copies: Vec<Copy>,
    history: History,
    /// The disk and the run of the replica that has led each view.
    leaders: BTreeMap<View, (u32, u64)>,
    /// Whether wipes and damage have ever hit more replicas than the group can spare.
    pub(super) is_over_budget: bool,
    /// The run has left the faults that the promises cover.
    is_void: bool,
    violation: Option<String>,
}

impl Checker {
    pub(super) fn new(plan: &Plan, disks: impl Iterator<Item = MemoryDisk>) -> Self {
        Self {
            configuration: plan.configuration.clone(),
            durability: plan.durability,
            compacts: plan.bases.compacts,
            copies: disks.map(Copy::new).collect(),
            history: History::default(),
            leaders: BTreeMap::new(),
            is_over_budget: false,
            is_void: false,
            violation: None,
        }
    }

    /// Only the first counts: the rest usually follow from it.
    pub(super) fn fail(&mut self, promise: Promise, how: String) {
        if !self.is_done() {
            self.violation = Some(format!("{}: {how}", promise.text()));
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.violation.is_some() || self.is_void
    }

    pub(super) fn complete(self, report: Report) -> Report {
        let (acked, lost) = self.history.count_records();
        let view_changes = self.leaders.keys().filter(|view| view.0 > 0).count();
        Report { acked, lost, view_changes, violations: Vec::from_iter(self.violation), ..report }
    }

    fn copy(&mut self, node: NodeId) -> &mut Copy {
        &mut self.copies[node.0 as usize]
    }

    /// Called before `output` is carried out.
    pub(super) fn on_output(
        &mut self,
        node: NodeId,
        replica: &Replica,
        output: &Output,
        trace: &mut Trace,
    ) {
        let view = replica.view();
        match output {
            Output::Send { message, .. } if *message == Message::wake() => {}
            Output::Send { message, .. } => {
                let log_view = match &message.body {
                    Body::Prepare(_) | Body::StartView(_) => {
                        self.on_leading(node, message.view, trace);
                        message.view
                    }
                    Body::PrepareOk(ok) if ok.acknowledged.is_some() => message.view,
                    Body::StartViewChange(standing) => standing.log_view,
                    Body::DoViewChange(vote) => vote.standing.log_view,
                    _ => View(0),
                };
                let shown = &mut self.copy(node).shown;
                let before = shown.view;
                (shown.view, shown.log_view) =
                    (before.max(message.view), shown.log_view.max(log_view));
                if message.view < before {
                    let how = format!("node {node} sends in view {} after {before}", message.view);
                    self.fail(Promise::Monotonic, how);
                }
            }
            Output::Append { entry, .. } => {
                self.copy(node).appended.insert((entry.op, entry.view, entry.checksum));
            }
            Output::Notice(Notice::Trusted) => self.on_trusted(node, view),
            Output::Save { state, .. } => self.check_views(node, state, "saves"),
            Output::Commit(op) => self.on_commit(node, *op, replica.waiver(), trace),
            Output::Confirmed(ticket) => {
                trace.reach(paths::CONFIRMED);
                self.on_confirmed(node, *ticket, replica.commit().end_offset);
            }
            Output::Notice(Notice::Loss(offsets)) => self.history.reported.push(offsets.clone()),
            Output::Notice(Notice::QuorumRestored) => self.on_quorum_restored(node),
            Output::Notice(Notice::Violation { from, reason }) => {
                self.fail(Promise::Protocol, format!("node {node} says of node {from}: {reason}"));
            }
            _ => {}
        }
    }

    /// The journal has confirmed `state`.
    pub(super) fn on_durable(&mut self, node: NodeId, state: &HardState) {
        let copy = self.copy(node);
        copy.shown.view = copy.shown.view.max(state.view);
        copy.shown.log_view = copy.shown.log_view.max(state.log_view);
        copy.mark = state.mark;
    }

    fn check_views(&mut self, node: NodeId, state: &HardState, verb: &str) {
        let shown = self.copy(node).shown;
        if state.view < shown.view || state.log_view < shown.log_view {
            let how = format!(
                "node {node} {verb} view {} and log view {}, after {} and {}",
                state.view, state.log_view, shown.view, shown.log_view
            );
            self.fail(Promise::Monotonic, how);
        }
    }

    pub(super) fn on_leading(&mut self, node: NodeId, view: View, trace: &mut Trace) {
        let copy = &self.copies[node.0 as usize];
        let leader = (copy.wipes, copy.run);
        let earlier = self.leaders.insert(view, leader);
        if node != self.configuration.primary(view) {
            return self.fail(Promise::OnePrimary, format!("node {node} leads view {view}"));
        }
        if earlier == Some(leader) {
            return;
        }
        // Wipes can take every trace of a view with them.
        if earlier.is_some_and(|(wipes, _)| wipes == leader.0 || !self.is_over_budget) {
            self.fail(Promise::OnePrimary, format!("node {node} leads view {view} a second time"));
        }
        self.check_unnoticed_damage(node, trace);
    }
}
