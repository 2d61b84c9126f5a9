//! What a start would derive from a log.

use stamplog_storage::{GroupId, Inspector, Replay};

use crate::machine::Machine;

/// The committed state, as far as the log can be read and understood.
pub(super) fn replay(inspector: &Inspector, group: GroupId) -> Machine {
    let commit = inspector.record(group).map(|record| record.state.commit).unwrap_or_default();
    let mut machine = Machine::new(group);
    inspector.replay(group, |item| match item {
        Replay::Checkpoint { state, .. } => {
            Machine::restore(group, state).into_iter().for_each(|restored| machine = restored);
        }
        Replay::Entry(entry) if entry.op <= commit => {
            machine.on_append(entry);
            let _ = machine.on_commit(entry.op);
        }
        Replay::Entry(_) => {}
    });
    machine
}
