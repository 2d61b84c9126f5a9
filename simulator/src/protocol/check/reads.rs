//! What a read of committed entries must give.

use stamplog_storage::{ReadError, Seek};
use stamplog_vsr::{Entry, NodeId, OpNumber};

use super::history::describe;
use super::{Checker, Promise};

pub(in crate::protocol) struct ExpectedRead {
    source: Source,
    commit: OpNumber,
    /// The replica, unless its log was damaged. Only its reads of a whole log have to succeed.
    whole_run: Option<u64>,
    rebases: u64,
}

enum Source {
    /// From this entry on, if there is one.
    Log(Option<OpNumber>),
    /// The first of these records of the base.
    Compacted(Vec<Entry>),
    Trimmed,
}

impl Checker {
    pub(in crate::protocol) fn expect_read(
        &self,
        node: NodeId,
        from: Seek,
        commit: OpNumber,
    ) -> ExpectedRead {
        let copy = &self.copies[node.0 as usize];
        let is_wanted = |entry: &Entry| match from {
            Seek::Op(op) => entry.op >= op,
            Seek::Offset(offset) => entry.end_offset > offset,
            Seek::Time(time, from) => {
                entry.max_timestamp_ms >= time && entry.end_offset > from.max(entry.base_offset)
            }
        };
        let (below, above) = copy.log()[..commit.0 as usize].split_at(copy.base);
        let mut records =
            if matches!(from, Seek::Op(_)) { Vec::new() } else { self.records_of(below) };
        let source = match records.iter().position(is_wanted) {
            Some(first) => Source::Compacted(records.split_off(first)),
            None if !matches!(from, Seek::Time(..)) && below.iter().any(is_wanted) => {
                Source::Trimmed
            }
            None => Source::Log(above.iter().find(|entry| is_wanted(entry)).map(|entry| entry.op)),
        };
        let whole_run = copy.damaged_at.is_none().then_some(copy.run);
        ExpectedRead { source, commit, whole_run, rebases: copy.rebases }
    }

    pub(in crate::protocol) fn on_read(
        &mut self,
        node: NodeId,
        expected: &ExpectedRead,
        result: &Result<Vec<Entry>, ReadError>,
    ) {
        let copy = &self.copies[node.0 as usize];
        let is_whole = copy.damaged_at.is_none() && expected.whole_run == Some(copy.run);
        let is_overtaken = copy.rebases != expected.rebases;
        let (entries, first) = match (result, &expected.source) {
            (Ok(entries), Source::Log(first)) => (entries, *first),
            (Ok(found), Source::Compacted(rest))
                if !found.is_empty() && rest.starts_with(found) =>
            {
                return;
            }
            (Ok(_), _) => {
                let how = format!("node {node} serves what its base does not hold");
                return self.fail(Promise::OneValue, how);
            }
            (Err(ReadError::Trimmed), Source::Log(_) | Source::Compacted(_)) if !is_overtaken => {
                return self.fail(Promise::Kept, format!("node {node} calls live entries trimmed"));
            }
            (Err(error @ ReadError::Damaged { .. }), _) if is_whole => {
                return self.fail(Promise::Kept, format!("on node {node}, for no cause: {error}"));
            }
            (Err(_), _) => return,
        };
        let is_consecutive = entries.windows(2).all(|pair| pair[1].op == pair[0].op.next());
        if entries.first().map(|entry| entry.op) != first || !is_consecutive {
            let ops: Vec<_> = entries.iter().map(|entry| entry.op.0).collect();
            let how = format!("node {node} reads ops {ops:?} when asked for {first:?}");
            return self.fail(Promise::OneValue, how);
        }
        let is_wrong = |e: &&Entry| e.op > expected.commit || !self.history.was_committed(e);
        if let Some(wrong) = entries.iter().find(is_wrong) {
            let how = format!("node {node} serves {}, which is not committed", describe(wrong));
            self.fail(Promise::OneValue, how);
        }
    }
}
