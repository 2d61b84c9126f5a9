//! The group's one log, and what clients were told of it.

use std::collections::BTreeMap;
use std::ops::Range;

use stamplog_vsr::{
    Durability, Entry, EntryKind, NodeId, Offset, OpNumber, Request, Ticket, Waiver,
};

use super::{Checker, Promise};
use crate::protocol::clients::Value;
use crate::protocol::paths;
use crate::protocol::trace::Trace;

#[derive(Default)]
pub(super) struct History {
    /// As far as any replica has committed it.
    pub(super) committed: Vec<Entry>,
    /// The offsets that a primary has reported as skipped.
    pub(super) reported: Vec<Range<Offset>>,
    /// Each write that has not failed.
    requests: BTreeMap<Value, Request>,
    acknowledged: BTreeMap<(Value, Offset), Entry>,
    acknowledgements: usize,
    /// Entries that were committed, and then lost as the durability allows.
    lost: Vec<Entry>,
    /// Entries that an operator's recovery was told that it might lose.
    given_up: Vec<Entry>,
    /// The entries up to here were kept by a recovery or committed under it, and may have one copy.
    /// `None` if there has been no recovery.
    waived_through: Option<OpNumber>,
    /// The end of the last record that was ever committed, even if it was lost since.
    records_end: Offset,
    /// `records_end` when each ticket was given.
    tickets: Vec<Offset>,
}

impl History {
    fn holds(&self, entry: &Entry) -> bool {
        self.committed.get(entry.op.0 as usize - 1) == Some(entry)
    }

    pub(super) fn was_committed(&self, entry: &Entry) -> bool {
        self.holds(entry) || self.lost.contains(entry)
    }

    /// How many records were acknowledged, and how many of those are lost.
    pub(super) fn count_records(&self) -> (usize, usize) {
        let records = |entry: &Entry| (entry.end_offset.0 - entry.base_offset.0) as usize;
        let lost = self.acknowledged.values().filter(|entry| !self.holds(entry));
        (self.acknowledged.values().map(records).sum(), lost.map(records).sum())
    }
}

pub(super) fn describe(entry: &Entry) -> String {
    let Entry { op, view, base_offset, .. } = entry;
    let what = match Value::of(entry) {
        Some(Value { client, sequence }) => format!("write {client}.{sequence}"),
        None if entry.kind == EntryKind::Gap => "a gap".into(),
        None if entry.kind == EntryKind::Barrier => "a barrier".into(),
        None => "an order".into(),
    };
    format!("{what} (op {op}, view {view}, offset {base_offset})")
}

impl Checker {
    pub(in crate::protocol) fn on_request(&mut self, value: Value, request: &Request) {
        self.history.requests.insert(value, request.clone());
    }

    pub(in crate::protocol) fn on_failed(&mut self, value: Value) {
        self.history.requests.remove(&value);
    }

    pub(in crate::protocol) fn acknowledgements(&self) -> usize {
        self.history.acknowledgements
    }

    pub(in crate::protocol) fn committed(&self) -> &[Entry] {
        &self.history.committed
    }

    pub(in crate::protocol) fn on_acknowledged(
        &mut self,
        value: Value,
        op: OpNumber,
        offset: Offset,
    ) {
        self.history.acknowledgements += 1;
        match self.history.committed.get(op.0 as usize - 1) {
            Some(entry) if (Value::of(entry), entry.base_offset) == (Some(value), offset) => {
                self.history.acknowledged.insert((value, offset), entry.clone());
            }
            found => {
                let found = found.map_or("nothing".into(), describe);
                let how =
                    format!("{value:?} was given offset {offset}, where {found} is committed");
                self.fail(Promise::Kept, how);
            }
        }
    }

    pub(in crate::protocol) fn next_ticket(&mut self) -> Ticket {
        self.history.tickets.push(self.history.records_end);
        Ticket(self.history.tickets.len() as u64)
    }

    pub(super) fn on_confirmed(&mut self, node: NodeId, ticket: Ticket, end: Offset) {
        let owed = self.history.tickets[ticket.0 as usize - 1];
        if end < owed {
            let how = format!("node {node} confirms {end}, when {owed} had been reached before");
            self.fail(Promise::FreshEnd, how);
        }
    }

    pub(super) fn on_commit(
        &mut self,
        node: NodeId,
        op: OpNumber,
        waiver: Waiver,
        trace: &mut Trace,
    ) {
        let before = std::mem::replace(&mut self.copy(node).commit, op);
        if op <= before {
            let how = format!("node {node} commits op {op} after op {before}");
            return self.fail(Promise::Monotonic, how);
        }
        for index in before.0 as usize..op.0 as usize {
            let Some(entry) = self.log_of(node).get(index) else {
                let how = format!("node {node} commits op {op}, which it has not written");
                return self.fail(Promise::Agreement, how);
            };
            if !self.history.holds(entry) {
                let entry = entry.clone();
                for lost in self.history.committed.split_off(index.min(self.committed().len())) {
                    trace.reach(paths::LOSS);
                    self.on_loss(node, &entry, lost, waiver);
                }
                if waiver.is_open() {
                    trace.reach(paths::WAIVED_COMMIT);
                    self.history.waived_through = Some(entry.op);
                }
                if entry.kind == EntryKind::Barrier && self.durability == Durability::Replicated {
                    trace.reach(paths::BARRIER);
                }
                self.on_first_commit(entry, waiver);
            }
        }
    }

    /// `node` commits `entry` in the place of `lost`, or of an entry before it.
    fn on_loss(&mut self, node: NodeId, entry: &Entry, lost: Entry, waiver: Waiver) {
        let losers = self.copies.iter().filter(|copy| copy.has_lost(&lost)).count();
        let is_waived = Some(lost.op) <= self.history.waived_through;
        // No election under a waiver asks the replicas that it excuses.
        let is_asked = |id: u32| waiver.counts(&self.configuration, NodeId(id));
        let holder = (0..).zip(&self.copies).find(|(id, copy)| is_asked(*id) && copy.holds(&lost));
        let objection = if self.history.given_up.contains(&lost) {
            None
        } else if let Some((holder, _)) = holder {
            Some(format!("node {holder} still has it"))
        } else if losers < if is_waived { 1 } else { self.configuration.quorum() } {
            Some(format!("faults took it from only {losers} replicas"))
        } else if self.durability == Durability::Persisted && !self.is_over_budget {
            Some("it was persisted".to_owned())
        } else if lost.kind == EntryKind::Barrier && !self.is_over_budget {
            // No entry before a barrier can go without it.
            Some("a quorum had synced it".to_owned())
        } else {
            None
        };
        if let Some(objection) = objection {
            let was_told = self.history.acknowledged.values().any(|told| *told == lost);
            let (entry, lost) = (describe(entry), describe(&lost));
            let how = format!("node {node} commits {entry} and drops {lost}, though {objection}");
            self.fail(if was_told { Promise::Kept } else { Promise::Agreement }, how);
        }
        self.history.lost.push(lost);
    }

    /// This is the moment from which the entry may be acknowledged and read.
    fn on_first_commit(&mut self, entry: Entry, waiver: Waiver) {
        let (promise, stored): (_, fn(&super::Copy, &Entry) -> bool) = match self.durability {
            _ if entry.kind == EntryKind::Barrier => (Promise::Barrier, super::Copy::has_synced),
            Durability::Replicated if !waiver.is_open() => {
                (Promise::Quorum, super::Copy::has_written)
            }
            _ => (Promise::Persisted, super::Copy::has_synced),
        };
        let voters = (0..)
            .zip(&self.copies)
            .filter(|(id, _)| waiver.counts(&self.configuration, NodeId(*id)));
        let quorum =
            if waiver.is_open() { voters.clone().count() } else { self.configuration.quorum() };
        let copies = voters.filter(|(_, copy)| stored(copy, &entry)).take(quorum).count();
        if copies < quorum {
            let how =
                format!("{} commits on {copies} of the {quorum} disks needed", describe(&entry));
            self.fail(promise, how);
        }
        match Value::of(&entry) {
            Some(value) => self.check_record(value, &entry),
            None if entry.kind != EntryKind::Gap && entry.base_offset == entry.end_offset => {}
            None if self.history.reported.contains(&(entry.base_offset..entry.end_offset)) => {}
            None => self.fail(Promise::Reported, format!("nobody told of {}", describe(&entry))),
        }
        self.history.committed.push(entry);
    }

    /// An operator goes on without a quorum, with survivors whose journals say that the log is
    /// committed through `kept`.
    pub(in crate::protocol) fn on_recovery(&mut self, kept: OpNumber) {
        let History { committed, given_up, waived_through, .. } = &mut self.history;
        given_up.extend(committed.iter().skip(kept.0 as usize).cloned());
        *waived_through = Some(kept).max(*waived_through);
        self.is_over_budget = true;
    }

    pub(in crate::protocol) fn has_recovered(&self) -> bool {
        self.history.waived_through.is_some()
    }

    /// Whether no record in these logs has an offset at which another was committed.
    pub(in crate::protocol) fn may_keep_tails(&self, nodes: &[NodeId]) -> bool {
        let is_free = |entry: &Entry| {
            entry.op.0 as usize > self.committed().len()
                && entry.base_offset >= self.history.records_end
        };
        nodes
            .iter()
            .flat_map(|&node| self.log_of(node))
            .all(|e| self.history.holds(e) || is_free(e))
    }

    pub(super) fn on_quorum_restored(&mut self, node: NodeId) {
        let Some(last) =
            self.committed().last().filter(|last| self.copies[node.0 as usize].holds(last))
        else {
            return;
        };
        let copies = self.copies.iter().filter(|copy| copy.has_synced(last)).count();
        if copies < self.configuration.quorum() {
            let how =
                format!("node {node} ends a waiver with {} on {copies} disks", describe(last));
            self.fail(Promise::Persisted, how);
        }
    }

    fn check_record(&mut self, value: Value, entry: &Entry) {
        let records = entry.end_offset.0 - entry.base_offset.0;
        let request = self.history.requests.get(&value);
        if !request.is_some_and(|r| r.payload == entry.payload && u64::from(r.records) == records) {
            self.fail(Promise::Once, format!("{} failed, or was never sent", describe(entry)));
        }
        let values = self.committed().iter().filter_map(Value::of);
        if let Some(last) = values.rev().find(|v| v.client == value.client).filter(|&v| v >= value)
        {
            self.fail(Promise::Once, format!("{} follows {last:?}", describe(entry)));
        }
        // So the offsets of lost records can only be passed by a gap, which is reported.
        let end = std::mem::replace(&mut self.history.records_end, entry.end_offset);
        if entry.base_offset < end {
            let how = format!("{} reuses an offset below {end}", describe(entry));
            self.fail(Promise::OneValue, how);
        }
    }
}
