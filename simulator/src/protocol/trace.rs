//! The record of a run: a hash of its events, counters, and a timeline if one is wanted.

use std::collections::BTreeMap;
use std::fmt;

use stamplog_vsr::{Body, Message, NodeId, Output};

use super::agenda::{TICK, Time};
use crate::{Counters, Report, TraceHash};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Detail {
    Nothing,
    /// Faults, starts, views, repairs and acknowledgements.
    Story,
    /// Also each input and output of each replica.
    Everything,
}

pub(super) struct Trace {
    detail: Detail,
    pub(super) now: Time,
    hash: TraceHash,
    lines: Vec<String>,
    faults: BTreeMap<&'static str, usize>,
    paths: BTreeMap<&'static str, usize>,
}

impl Trace {
    pub(super) fn new(detail: Detail) -> Self {
        let (hash, lines, faults, paths) = Default::default();
        Self { detail, now: 0, hash, lines, faults, paths }
    }

    pub(super) fn tell(&mut self, node: impl Into<Option<NodeId>>, text: fmt::Arguments<'_>) {
        self.write(Detail::Story, node.into(), text);
    }

    pub(super) fn detail(&mut self, node: NodeId, text: fmt::Arguments<'_>) {
        self.write(Detail::Everything, Some(node), text);
    }

    fn write(&mut self, detail: Detail, node: Option<NodeId>, text: fmt::Arguments<'_>) {
        if detail <= self.detail {
            let who = node.map(|node| format!("node {node}")).unwrap_or_default();
            self.lines.push(format!("{:4}.{:02} {who:6} {text}", self.now / TICK, self.now % TICK));
        }
    }

    pub(super) fn fault(&mut self, node: NodeId, name: &'static str, more: fmt::Arguments<'_>) {
        self.hash(node, &[]);
        self.hash.add(name.as_bytes());
        self.count_fault(name);
        self.tell(node, format_args!("FAULT {name}{more}"));
    }

    /// For a fault too common for the timeline.
    pub(super) fn count_fault(&mut self, name: &'static str) {
        *self.faults.entry(name).or_default() += 1;
    }

    pub(super) fn reach(&mut self, path: &'static str) {
        *self.paths.entry(path).or_default() += 1;
    }

    /// For a path that belongs in the timeline too.
    pub(super) fn reach_at(&mut self, node: NodeId, path: &'static str) {
        self.reach(path);
        self.tell(node, format_args!("{path}"));
    }

    pub(super) fn output(&mut self, node: NodeId, output: &Output) {
        self.detail(node, format_args!("  -> {}", Brief(output)));
        let numbers = match output {
            Output::Send { to, message: Message { view, body, .. } } => {
                let (kind, op) = match body {
                    Body::Prepare(prepare) => (10, prepare.after.0 + prepare.entries.len() as u64),
                    Body::PrepareOk(ok) => (20, ok.acknowledged.map_or(0, |op| op.0)),
                    Body::StartViewChange(standing) => (30, standing.head.0),
                    Body::DoViewChange(vote) => (40, vote.standing.head.0),
                    Body::StartView(start) => (50, start.start.0),
                    Body::Recovery { .. } | Body::RecoveryResponse { .. } => (60, 0),
                    Body::Wake | Body::Configuration(_) => (70, 0),
                };
                [kind + u64::from(to.0), view.0, op]
            }
            Output::Append { entry, .. } => [1, entry.op.0, entry.checksum.into()],
            Output::Cut(head) => [2, head.0, 0],
            Output::Sync(id) => [3, id.0, 0],
            Output::Save { state, .. } => [4, state.view.0, state.mark.0],
            Output::Load { first, last, .. } => [5, first.0, last.0],
            Output::Commit(op) => [6, op.0, 0],
            Output::Confirmed(ticket) => [7, ticket.0, 0],
            Output::Notice(_) => [8, 0, 0],
        };
        self.hash(node, &numbers);
    }

    pub(super) fn hash(&mut self, node: NodeId, numbers: &[u64]) {
        for &number in [self.now, node.0.into()].iter().chain(numbers) {
            // Most numbers are small, and their zeros would take most of the hashing.
            let bytes = 8 - (number | 1).leading_zeros() as usize / 8;
            self.hash.add(&number.to_le_bytes()[..bytes]);
        }
    }

    pub(super) fn into_report(self) -> Report {
        let named = |counts: BTreeMap<&str, usize>| -> Counters {
            counts.into_iter().map(|(name, count)| (name.to_owned(), count)).collect()
        };
        Report {
            trace_hash: self.hash.to_string(),
            faults: named(self.faults),
            paths: named(self.paths),
            timeline: self.lines,
            ..Report::default()
        }
    }
}

/// A value's `Debug` form, without the payloads of its entries.
pub(super) struct Brief<T>(pub(super) T);

impl<T: fmt::Debug> fmt::Display for Brief<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("{:?}", self.0);
        let mut rest = &text[..];
        while let Some((before, after)) = rest.split_once(", append_time_ms") {
            f.write_str(before)?;
            rest = after.split_once("\" }").map_or("", |(_, rest)| rest);
            f.write_str(" }")?;
        }
        f.write_str(rest)
    }
}
