//! The driver's side of the contract: starting replicas, feeding them, carrying out their outputs.

use std::collections::{BTreeSet, VecDeque};

use stamplog_vsr::{Incarnation, Input, NodeId, OpNumber, Output, Replica, Setup, WriteId};

use super::node::{Load, Process};
use super::trace::Line;
use super::{Cluster, Envelope};

impl Cluster {
    /// Starts a node that is down, from whatever its disk holds. One that has no replica, and is to
    /// have none, stays down.
    pub(crate) fn start(&mut self, id: NodeId) {
        assert!(!self[id].is_up(), "node {id} is up already");
        let latest = self.configuration.member(id).map(|_| self.configuration.clone());
        let Some(configuration) = self[id].disk.configuration.clone().or(latest) else { return };
        let is_founder = self.is_founder(id);
        self.runs += 1;
        let nonce = self.runs;
        let setup = Setup {
            last_id: WriteId(0),
            id,
            configuration,
            durability: self.durability,
            limits: self.limits,
            announce_commits: self.announce_commits,
            nonce,
        };
        let opened = self[id].disk.open(setup.durability);
        self.trace.push(id, Line::Fault(format!("start from {:?}", self[id].disk.state)));
        let replica = match opened {
            Some((state, log)) => Replica::restart(setup, state, log),
            None => Replica::create(setup, is_founder),
        };
        self[id].process = Some(Process {
            replica,
            nonce,
            reachable: BTreeSet::new(),
            loads: VecDeque::new(),
            needs_flush: true,
        });
        self.checker.on_start(&self.nodes[id.0 as usize]);
        if self[id].disk.base > 0 {
            self.input(id, Input::Trimmed(OpNumber(self[id].disk.base as u64)));
        }
        self.tell_of_nodes(id);
    }

    fn tell_of_nodes(&mut self, id: NodeId) {
        for (member, incarnation) in self.ids().zip(self[id].incarnations.clone()) {
            if incarnation > Incarnation(1) {
                self.input(id, Input::Incarnation(member, incarnation));
            }
        }
        for peer in self[id].process().reachable.clone() {
            self.input(id, Input::Reachable(peer, true));
        }
    }

    pub(crate) fn input(&mut self, id: NodeId, input: Input) {
        self.trace.push(id, Line::Input(input.clone()));
        let mut outputs = Vec::new();
        let process = self[id].process();
        process.needs_flush = !matches!(input, Input::Flush);
        let epoch = process.replica.configuration().epoch();
        process.replica.step(input, &mut outputs);
        let has_moved_on = process.replica.configuration().epoch() != epoch;
        process.needs_flush |= has_moved_on;

        let mut report = None;
        for output in outputs {
            let failed = matches!(report, Some(Input::AppendFailed));
            if failed && matches!(output, Output::Append { .. }) {
                continue;
            }
            self.trace.push(id, Line::Output(output.clone()));
            self.checker.on_output(&self.nodes, id, &output);
            report = self.carry_out(id, output).or(report);
        }
        match report {
            Some(report) => self.input(id, report),
            None => self.checker.after_step(&self.nodes, id),
        }
        if has_moved_on {
            self.tell_of_nodes(id);
        }
    }

    /// Returns the report that is owed for an append.
    fn carry_out(&mut self, from: NodeId, output: Output) -> Option<Input> {
        let node = &mut self.nodes[from.0 as usize];
        match output {
            Output::Send { to, message } => {
                self.network.send(Envelope { from, to, incarnation: node.incarnation(), message });
            }
            Output::Append { .. } if node.ailments.appends_fail => {
                node.disk.cut(node.disk.head().op);
                return Some(Input::AppendFailed);
            }
            Output::Append { id, entry } => {
                node.disk.log.push(entry);
                return Some(Input::Written(id));
            }
            Output::Cut(head) => node.disk.cut(head),
            Output::Sync(id) => {
                node.syncs += 1;
                node.disk.begin_sync(id);
            }
            Output::Save { id, state, configuration } => {
                node.disk.begin_save(id, state, configuration)
            }
            Output::Load { id, first, last, max_bytes, .. } => {
                node.process().loads.push_back(Load { id, ops: first..=last, max_bytes });
            }
            Output::Commit(_) => {}
            Output::Confirmed(ticket) => node.confirmed = ticket,
            Output::Notice(notice) => node.notices.push(notice),
        }
        None
    }

    pub(super) fn finish_load(&mut self, id: NodeId) {
        let node = &mut self[id];
        let load = node.process().loads.pop_front().expect("a load is under way");
        let fails = node.ailments.loads_fail || load.ops.start().0 <= node.disk.base as u64;
        let mut bytes = 0;
        let entries = (node.disk.log.iter().skip(load.ops.start().0 as usize - 1))
            .take_while(|entry| {
                bytes += entry.extent().bytes;
                let fits = bytes <= load.max_bytes || entry.op == *load.ops.start();
                fits && load.ops.contains(&entry.op) && !fails
            })
            .cloned()
            .collect();
        self.input(id, Input::Loaded { id: load.id, entries });
    }

    /// Hands a message to its receiver now, whatever the network's rules.
    pub(crate) fn deliver(&mut self, Envelope { from, to, incarnation, message }: Envelope) {
        if !self[to].is_up() {
            return;
        }
        self.meet(to, from, incarnation);
        if incarnation == self[to].incarnations[from.0 as usize] {
            self.input(to, Input::Message { from, message });
        }
    }

    pub(super) fn probe(&mut self, id: NodeId, peer: NodeId) {
        let reachable = self.can_reach(id, peer);
        if reachable {
            self.meet(id, peer, self[peer].incarnation());
            self[id].process().reachable.insert(peer);
        } else {
            self[id].process().reachable.remove(&peer);
        }
        self.input(id, Input::Reachable(peer, reachable));
    }

    /// `id` hears from this incarnation of `peer`, and stores no more than the contract asks.
    fn meet(&mut self, id: NodeId, peer: NodeId, incarnation: Incarnation) {
        self.store_incarnation(id, peer, incarnation);
        let wiped = !self.is_founder(id);
        if wiped && incarnation == self[peer].incarnation() && self[id].introduced.insert(peer) {
            for (member, known) in self.ids().zip(self[peer].incarnations.clone()) {
                self.store_incarnation(id, member, known);
            }
        }
    }

    pub(super) fn store_incarnation(
        &mut self,
        id: NodeId,
        member: NodeId,
        incarnation: Incarnation,
    ) {
        let stored = &mut self[id].incarnations[member.0 as usize];
        if incarnation > *stored {
            *stored = incarnation;
            if self[id].is_up() {
                self.input(id, Input::Incarnation(member, incarnation));
            }
        }
    }
}
