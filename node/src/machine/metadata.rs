//! The metadata group's state machine: it applies committed commands to the catalog.

use std::ops::Range;
use std::sync::Arc;

use prost::Message;
use stamplog_proto::peer::Command;
use stamplog_vsr::{Entry, Offset, OpNumber};

use super::uncommitted::Uncommitted;
use super::{Catalog, gap_of};

/// The version of the commands in the metadata log.
pub(crate) const COMMAND_FORMAT: u32 = 1;

#[derive(Default)]
pub(crate) struct Metadata {
    catalog: Arc<Catalog>,
    uncommitted: Uncommitted,
}

impl Metadata {
    pub(crate) fn catalog(&self) -> &Arc<Catalog> {
        &self.catalog
    }

    pub(super) fn gaps(&self) -> &[Range<Offset>] {
        self.catalog.gaps()
    }

    /// The committed state.
    pub(crate) fn snapshot(&self) -> Vec<u8> {
        self.catalog.snapshot()
    }

    pub(crate) fn restore(snapshot: &[u8]) -> Result<Self, String> {
        Ok(Self {
            catalog: Arc::new(Catalog::restore(snapshot)?),
            uncommitted: Uncommitted::default(),
        })
    }

    pub(super) fn on_append(&mut self, entry: &Entry) {
        self.uncommitted.push(entry);
    }

    pub(super) fn on_cut(&mut self, head: OpNumber) {
        self.uncommitted.cut(head);
    }

    pub(super) fn on_commit(&mut self, commit: OpNumber) -> Result<(), String> {
        while let Some(entry) = self.uncommitted.pop_through(commit) {
            let catalog = Arc::make_mut(&mut self.catalog);
            match gap_of(&entry) {
                Some(gap) => catalog.skip(entry.position(), gap),
                None => catalog.apply(entry.position(), decode(&entry)?),
            }
        }
        Ok(())
    }
}

fn decode(entry: &Entry) -> Result<Command, String> {
    match Command::decode(entry.payload.clone()) {
        Ok(command) if command.format <= COMMAND_FORMAT && command.change.is_some() => Ok(command),
        _ => Err(format!(
            "entry {} is not a command of format {COMMAND_FORMAT}, so a later release wrote it; \
             upgrade this node",
            entry.op
        )),
    }
}
