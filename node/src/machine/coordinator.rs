//! A coordinator group's state machine: consumer groups, lone consumers, their positions, and
//! transactions.
//!
//! A command is judged when it is applied, in log order, so every replica reaches the same verdict
//! whatever the proposer knew. Members and ownership are part of the state, so a new primary goes
//! on where the last one stopped. Only the timers are the primary's own.

mod assignor;
mod check;
mod classic;
pub(crate) mod consumer_protocol;
mod group;
mod native;
mod owners;
mod producer;
mod producers;
mod snapshot;
mod state;
#[cfg(test)]
mod tests;

use std::ops::Range;

use prost::Message;
use stamplog_proto::peer::GroupCommand;
use stamplog_vsr::{Entry, Offset, OpNumber};
use tokio::sync::watch;

pub(crate) use check::{
    CHECKPOINT_TIMEOUT_MS, DEFAULT_TRANSACTION_TIMEOUT_MS, GROUP_COMMAND_FORMAT,
    MAX_OFFSET_METADATA_BYTES, SESSION_TIMEOUT_MS, TRANSACTION_TIMEOUT_MS, check_group_command,
    check_kafka_member,
};
pub(crate) use classic::{Classic, Denial};
pub(crate) use group::{Group, Key, report_checkpoint, without_stream};
pub(crate) use producer::{coordinator_of_producer, is_undecided, unknown_producer};
pub(crate) use producers::{Producers, replaced};
pub(crate) use state::{Denied, State, member_id, unknown_group, unknown_member};

use super::gap_of;
use super::uncommitted::Uncommitted;

/// A topic's id, and a partition's number.
pub(crate) type Partition = (u64, u32);

/// When a command takes effect.
#[derive(Clone, Copy)]
struct Moment {
    /// The end offset of its entry. Epochs and versions are made of it, so none is ever reused.
    at: u64,
    ms: i64,
}

#[derive(Default)]
pub(crate) struct Coordinator {
    /// Its watchers are woken only when an assignment changes, and not by every commit.
    state: watch::Sender<State>,
    gaps: Vec<Range<Offset>>,
    uncommitted: Uncommitted,
}

impl Coordinator {
    /// The committed state, now and from now on.
    pub(crate) fn watch(&self) -> watch::Receiver<State> {
        self.state.subscribe()
    }

    pub(super) fn gaps(&self) -> &[Range<Offset>] {
        &self.gaps
    }

    pub(super) fn on_append(&mut self, entry: &Entry) {
        self.uncommitted.push(entry);
    }

    pub(super) fn on_cut(&mut self, head: OpNumber) {
        self.uncommitted.cut(head);
    }

    pub(super) fn on_commit(&mut self, commit: OpNumber) -> Result<(), String> {
        while let Some(entry) = self.uncommitted.pop_through(commit) {
            let now = Moment { at: entry.end_offset.0, ms: entry.append_time_ms };
            if let Some(gap) = gap_of(&entry) {
                self.gaps.push(gap);
                self.state.send_modify(|state| state.skip(now.at));
            } else {
                let command = decode(&entry)?;
                self.state.send_if_modified(|state| state.apply(entry.op, now, command));
            }
        }
        Ok(())
    }
}

fn decode(entry: &Entry) -> Result<GroupCommand, String> {
    match GroupCommand::decode(entry.payload.clone()) {
        Ok(command) if command.format <= GROUP_COMMAND_FORMAT && command.action.is_some() => {
            Ok(command)
        }
        _ => Err(format!(
            "entry {} is not a command of format {GROUP_COMMAND_FORMAT}, so a later release wrote \
             it; upgrade this node",
            entry.op
        )),
    }
}
