//! What a restart must find, given the faults that came before it.

use stamplog_vsr::{Durability, Entry, HardState, NodeId, OpNumber, Replica, Suspicion, View};

use super::history::describe;
use super::{Checker, Promise, state_of};
use crate::protocol::paths;
use crate::protocol::trace::Trace;

/// What a scan showed.
#[derive(Default)]
pub(in crate::protocol) struct Found {
    /// Or the base, if that is later.
    pub(in crate::protocol) checkpoint: Option<(OpNumber, Vec<u8>)>,
    pub(in crate::protocol) entries: Vec<Entry>,
}

impl Checker {
    pub(in crate::protocol) fn on_end(&mut self, node: NodeId, lost_power: bool) {
        let copy = self.copy(node);
        copy.has_lost_power |= lost_power;
        copy.sync = None;
    }

    pub(in crate::protocol) fn on_journal(&mut self, node: NodeId, state: Option<&HardState>) {
        let state = state.copied().unwrap_or_default();
        self.copy(node).mark = state.mark;
        self.check_views(node, &state, "restarts with");
    }

    /// The log of `node` is about to be opened with what a scan has found. `looks_like_crash` says
    /// that it reaches its mark, and ends in a way that its last crash can explain.
    pub(in crate::protocol) fn on_scan(
        &mut self,
        node: NodeId,
        Found { checkpoint, entries }: Found,
        looks_like_crash: bool,
        suspicion: Option<Suspicion>,
        trace: &mut Trace,
    ) {
        let durability = self.durability;
        let copy = self.copy(node);
        let skipped = checkpoint.as_ref().map_or(0, |(op, _)| op.0 as usize);
        if let Some((op, state)) = checkpoint
            && copy.entries.get(..skipped).is_none_or(|prefix| state_of(prefix) != state)
        {
            if skipped <= copy.len || state_of(&copy.installing) != state {
                let how = format!("node {node} starts from a state at op {op} that is not its own");
                return self.fail(Promise::Restart, how);
            }
            // The process ended while it installed this base.
            copy.entries = copy.installing.clone();
        }
        if let Some(stranger) =
            entries.iter().find(|e| !copy.appended.contains(&(e.op, e.view, e.checksum)))
        {
            let how = format!("node {node} has {}, which it never wrote", describe(stranger));
            return self.fail(Promise::Restart, how);
        }
        let written = copy.log().iter().skip(skipped);
        let kept = skipped + written.zip(&entries).take_while(|(a, b)| a == b).count();
        let is_damaged = copy.damaged_at.is_some();
        let owed = if copy.has_lost_power { copy.synced } else { copy.len };
        if kept < owed && !is_damaged {
            let stored = if copy.has_lost_power { "synced" } else { "written" };
            let how = format!("node {node} has {kept} of the {owed} entries that it had {stored}");
            return self.fail(Promise::Restart, how);
        }
        // A `replicated` suspect's ceiling covers whatever it has lost.
        let is_guarded = match suspicion {
            None => false,
            Some(Suspicion::Tail) => durability == Durability::Replicated,
            Some(_) => true,
        };
        if kept < owed && looks_like_crash && !is_guarded {
            trace.tell(node, format_args!("cannot tell its damage after op {kept} from a crash"));
            copy.unnoticed.extend_from_slice(&copy.entries[kept..owed]);
        }
        copy.lose_all_but(kept);
        if skipped + entries.len() > kept {
            trace.reach(paths::CUT_REVIVED);
            copy.entries.truncate(skipped);
            copy.entries.extend(entries);
            copy.len = copy.entries.len();
        } else {
            copy.len = kept;
        }
    }

    pub(in crate::protocol) fn on_open(
        &mut self,
        node: NodeId,
        replica: &Replica,
        base: OpNumber,
        run: u64,
    ) {
        let (commit, committed) = (replica.commit().op, self.committed().len());
        let copy = self.copy(node);
        copy.committed_at_start = committed;
        (copy.synced, copy.has_lost_power) = (copy.len, false);
        (copy.commit, copy.base, copy.run) = (commit, base.0 as usize, run);
        let committed = self.log_of(node).get(..commit.0 as usize);
        if !committed.is_some_and(|entries| self.history.committed.starts_with(entries)) {
            let how = format!("node {node} restarts with other commits up to op {commit}");
            self.fail(Promise::Agreement, how);
        }
    }

    /// The replica may have been one of the quorum for each record that it lost.
    pub(super) fn on_trusted(&mut self, node: NodeId, view: View) {
        let copy = &self.copies[node.0 as usize];
        let primary = &self.copies[self.configuration.primary(view).0 as usize];
        let mut owed = self.committed().iter().take(copy.committed_at_start).skip(copy.synced);
        if let Some(entry) = owed.find(|entry| copy.has_lost(entry) && primary.holds(entry)) {
            let how = format!("node {node} is trusted again without {}", describe(entry));
            self.fail(Promise::Trust, how);
        }
    }

    /// Damage above the mark can pass for a crash, and docs/durability.md promises nothing for an
    /// entry that is lost so if no other available replica has it. The run ends if that comes true.
    pub(super) fn check_unnoticed_damage(&mut self, leader: NodeId, trace: &mut Trace) {
        let log = &self.copies[leader.0 as usize];
        if self.copies.iter().flat_map(|copy| &copy.unnoticed).any(|entry| !log.holds(entry)) {
            trace.reach_at(leader, paths::UNNOTICED_DAMAGE);
            self.is_void = true;
        }
    }
}
