//! What a start would derive from a log.

use stamplog_storage::{GroupId, Inspector, Replay};
use stamplog_vsr::Offset;

use crate::machine::Machine;

/// The committed state, as far as the log can be read and understood, and the offset that it reaches.
pub(super) fn replay(inspector: &Inspector, group: GroupId) -> (Machine, Offset) {
    let commit = inspector.record(group).map(|record| record.state.commit).unwrap_or_default();
    let (mut machine, mut end) = (Machine::new(group), Offset(0));
    inspector.replay(group, |item| match item {
        Replay::Checkpoint { position, state } => {
            if let Ok(restored) = Machine::restore(group, state) {
                (machine, end) = (restored, position.end_offset);
            }
        }
        Replay::Entry(entry) if entry.op <= commit => {
            machine.on_append(entry);
            let _ = machine.on_commit(entry.op);
            end = entry.end_offset;
        }
        Replay::Entry(_) => {}
    });
    (machine, end)
}
