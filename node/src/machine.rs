//! The state that a group derives from its log.
//!
//! It is a function of the log alone: every replica computes the same, and a restart computes it
//! again from a checkpoint and the entries after it.

mod catalog;
mod coordinator;
mod history;
mod intent;
mod metadata;
mod partition;
mod producers;
mod transactions;
mod uncommitted;

use std::ops::Range;

pub(crate) use catalog::{COORDINATOR_REPLICAS, COORDINATORS, coordinator_of, coordinators};
pub(crate) use catalog::{Catalog, PARTITIONS, SEGMENT_BYTES, Topic, TopicSettings};
pub(crate) use catalog::{LONGEST_MS, Notes, notes_to_wire};
pub(crate) use catalog::{OPEN_PARTITIONS, SCALE_FACTORS, Scaling};
pub(crate) use catalog::{Object, Users, administration, allows, check_permission, right_name};
pub(crate) use coordinator::{
    CHECKPOINT_TIMEOUT_MS, Classic, Coordinator, DEFAULT_TRANSACTION_TIMEOUT_MS, Denial, Denied,
    GROUP_COMMAND_FORMAT, Group, Key, MAX_OFFSET_METADATA_BYTES, SESSION_TIMEOUT_MS, State,
    TRANSACTION_TIMEOUT_MS, check_group_command, check_kafka_member, consumer_protocol,
    coordinator_of_producer, is_undecided, member_id, replaced, report_checkpoint, unknown_group,
    unknown_member, unknown_producer, without_stream,
};
pub(crate) use history::History;
pub(crate) use intent::{Enlistment, Intent, Terms};
pub(crate) use metadata::{COMMAND_FORMAT, Metadata};
pub(crate) use partition::{CONTROL_FORMAT, Order, Partition};
pub(crate) use producers::{Admission, Opening};
use stamplog_storage::GroupId;
use stamplog_vsr::{Entry, EntryKind, Offset, OpNumber, Position, View};
pub(crate) use transactions::{Aborted, AbortedSet, Open};

pub(crate) enum Machine {
    Metadata(Metadata),
    Coordinator(Coordinator),
    Partition(Partition),
}

impl Machine {
    pub(crate) fn new(group: GroupId) -> Self {
        match group {
            GroupId::METADATA => Self::Metadata(Metadata::default()),
            _ if group.is_internal() => Self::Coordinator(Coordinator::default()),
            _ => Self::Partition(Partition::default()),
        }
    }

    /// The committed state as of `at`. Only a partition's can be had for an earlier position than
    /// the commit.
    pub(crate) fn snapshot(&self, at: Position) -> Vec<u8> {
        match self {
            Self::Metadata(metadata) => metadata.snapshot(),
            Self::Coordinator(coordinator) => coordinator.snapshot(),
            Self::Partition(partition) => partition.snapshot(at),
        }
    }

    pub(crate) fn restore(group: GroupId, snapshot: &[u8]) -> Result<Self, String> {
        match Self::new(group) {
            Self::Metadata(_) => Metadata::restore(snapshot).map(Self::Metadata),
            Self::Coordinator(_) => Coordinator::restore(snapshot).map(Self::Coordinator),
            Self::Partition(_) => Partition::restore(snapshot).map(Self::Partition),
        }
    }

    pub(crate) fn partition(&self) -> Option<&Partition> {
        if let Self::Partition(partition) = self { Some(partition) } else { None }
    }

    /// The kind of entry that a write becomes, and how many offsets it takes.
    pub(crate) fn shape(&self, intent: &Intent, payload: &[u8], end: Offset) -> (EntryKind, u32) {
        self.partition().map_or((EntryKind::Data, 1), |it| it.shape(intent, payload, end))
    }

    /// Where the committed orders have put the start.
    pub(crate) fn start(&self) -> Offset {
        if let Self::Partition(partition) = self { partition.start() } else { Offset(0) }
    }

    /// The last committed order to compact.
    pub(crate) fn order(&self) -> Option<Order> {
        if let Self::Partition(partition) = self { partition.order() } else { None }
    }

    /// What the primary should do with a write, given the whole log so far.
    pub(crate) fn admit(&self, intent: &Intent, view: View, end: Offset, now_ms: i64) -> Admission {
        self.partition().map_or(Admission::Append, |it| it.admit(intent, view, end, now_ms))
    }

    /// The log has a new last entry, which may yet be cut.
    pub(crate) fn on_append(&mut self, entry: &Entry) {
        match self {
            Self::Metadata(metadata) => metadata.on_append(entry),
            Self::Coordinator(coordinator) => coordinator.on_append(entry),
            Self::Partition(partition) => partition.on_append(entry),
        }
    }

    /// The entries above `head` are gone.
    pub(crate) fn on_cut(&mut self, head: OpNumber) {
        match self {
            Self::Metadata(metadata) => metadata.on_cut(head),
            Self::Coordinator(coordinator) => coordinator.on_cut(head),
            Self::Partition(partition) => partition.on_cut(head),
        }
    }

    /// Fails if an entry was written by a later release. Going on would make this copy differ.
    pub(crate) fn on_commit(&mut self, commit: OpNumber) -> Result<(), String> {
        match self {
            Self::Metadata(metadata) => metadata.on_commit(commit),
            Self::Coordinator(coordinator) => coordinator.on_commit(commit),
            Self::Partition(partition) => partition.on_commit(commit),
        }
    }

    /// The committed gaps.
    pub(crate) fn gaps(&self) -> &[Range<Offset>] {
        match self {
            Self::Metadata(metadata) => metadata.gaps(),
            Self::Coordinator(coordinator) => coordinator.gaps(),
            Self::Partition(partition) => partition.gaps(),
        }
    }
}

fn gap_of(entry: &Entry) -> Option<Range<Offset>> {
    (entry.kind == EntryKind::Gap).then_some(entry.base_offset..entry.end_offset)
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use stamplog_proto::peer::command::Change;
    use stamplog_proto::peer::{CatalogSnapshot, Command, Control};

    use super::*;

    const PARTITION: GroupId = GroupId { topic: 1, partition: 0 };

    fn commit(group: GroupId, kind: EntryKind, message: impl Message) -> Result<(), String> {
        let mut machine = Machine::new(group);
        machine.on_append(&Entry {
            op: OpNumber(1),
            view: View(0),
            kind,
            base_offset: Offset(0),
            end_offset: Offset(u64::from(kind == EntryKind::Data)),
            append_time_ms: 0,
            max_timestamp_ms: 0,
            checksum: 0,
            payload: message.encode_to_vec().into(),
        });
        machine.on_commit(OpNumber(1))
    }

    #[test]
    fn entries_of_a_later_release_are_refused() {
        let change = Some(Change::CreateStream(Default::default()));
        let command = |format| Command { format, change: change.clone(), ..Default::default() };
        let change = |format| commit(GroupId::METADATA, EntryKind::Data, command(format));
        let control = |format| Control { format, ..Default::default() };
        let order = |format| commit(PARTITION, EntryKind::Control, control(format));
        assert_eq!((change(COMMAND_FORMAT), order(CONTROL_FORMAT)), (Ok(()), Ok(())));
        for refusal in [change(COMMAND_FORMAT + 1), order(CONTROL_FORMAT + 1)] {
            assert!(refusal.unwrap_err().contains("upgrade this node"));
        }
    }

    #[test]
    fn snapshots_of_a_later_release_are_refused() {
        let catalog = CatalogSnapshot { format: 2, ..Default::default() }.encode_to_vec();
        for (group, snapshot) in [(GroupId::METADATA, &*catalog), (PARTITION, &[2, 0])] {
            let refusal = Machine::restore(group, snapshot).err().unwrap();
            assert!(refusal.contains("upgrade this node"), "{refusal}");
        }
    }
}
