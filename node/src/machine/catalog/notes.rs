//! Named texts that are kept with a topic. The Kafka listener keeps configs here as they were set.

use std::collections::BTreeMap;

use stamplog_proto::peer::{self, Note};
use stamplog_proto::v1::Error;

use super::invalid;

/// Every node holds all topics' notes in memory, and in each snapshot.
const MAX_NOTES: usize = 64;
const MAX_BYTES: usize = 4 << 10;

pub(crate) type Notes = BTreeMap<String, String>;

pub(super) fn from_wire(wire: Option<&peer::Notes>) -> Result<Notes, Error> {
    let notes = wire.map_or(&[][..], |wire| &wire.notes);
    let bytes: usize = notes.iter().map(|note| note.name.len() + note.text.len()).sum();
    if notes.len() > MAX_NOTES || bytes > MAX_BYTES {
        return Err(invalid(format!(
            "a topic keeps at most {MAX_NOTES} configs of {MAX_BYTES} bytes together, not {} of \
             {bytes} bytes",
            notes.len()
        )));
    }
    Ok(notes.iter().map(|note| (note.name.clone(), note.text.clone())).collect())
}

pub(crate) fn notes_to_wire(notes: Notes) -> peer::Notes {
    peer::Notes { notes: notes.into_iter().map(|(name, text)| Note { name, text }).collect() }
}
