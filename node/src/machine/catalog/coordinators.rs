//! Where the coordinator groups are. They are made on first use, and never deleted.

use stamplog_proto::peer::{Changed, CreateCoordinators, GroupKey};
use stamplog_proto::v1::Error;
use stamplog_storage::GroupId;
use stamplog_storage::entry_format::checksum;
use stamplog_vsr::Configuration;

use super::{Catalog, Cohort, Outcome};

/// With the hash in `coordinator_of`, this says where every stored position is. It cannot change.
pub(crate) const COORDINATORS: u32 = 4;

/// Where there are enough nodes.
pub(crate) const COORDINATOR_REPLICAS: usize = 3;

/// They follow the metadata group, as further partitions of the topic 0.
pub(crate) fn coordinators() -> impl Iterator<Item = GroupId> {
    (1..=COORDINATORS).map(|partition| GroupId { partition, ..GroupId::METADATA })
}

/// The kind does not count, so that one coordinator can tell whether a name is a group's.
pub(crate) fn coordinator_of(key: &GroupKey) -> GroupId {
    let hash = checksum(&[&key.stream_id.to_le_bytes(), key.name.as_bytes()].concat());
    GroupId { partition: 1 + hash % COORDINATORS, ..GroupId::METADATA }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Coordinators {
    pub(crate) cohort: Cohort,
}

impl Coordinators {
    pub(super) fn new(created_at: u64, create: CreateCoordinators) -> Result<Self, Error> {
        let CreateCoordinators { replicas, nodes } = create;
        Cohort::check_placement(&nodes, replicas)?;
        Ok(Self { cohort: Cohort { created_at, partitions: 1..COORDINATORS + 1, nodes, replicas } })
    }

    pub(super) fn to_wire(&self) -> CreateCoordinators {
        CreateCoordinators { replicas: self.cohort.replicas, nodes: self.cohort.nodes.clone() }
    }

    pub(super) fn first_configuration(&self, group: GroupId) -> Option<Configuration> {
        let is_one = self.cohort.partitions.contains(&group.partition);
        is_one.then(|| self.cohort.configuration(group.partition))
    }
}

impl Catalog {
    pub(crate) fn coordinators(&self) -> Option<&Coordinators> {
        self.coordinators.as_ref()
    }

    /// Several nodes may ask at once. The first one's placement holds.
    pub(super) fn create_coordinators(&mut self, create: CreateCoordinators) -> Outcome {
        if self.coordinators.is_none() {
            let create = CreateCoordinators {
                nodes: self.without_gone(&create.nodes, create.replicas),
                ..create
            };
            self.coordinators = Some(Coordinators::new(self.end_offset(), create)?);
        }
        Ok(Changed::default())
    }
}

#[cfg(test)]
mod tests {
    use stamplog_proto::peer::command::Change;
    use stamplog_proto::peer::{Command, Placement};
    use stamplog_vsr::{Offset, OpNumber, Position};

    use super::*;

    #[test]
    fn the_first_placement_holds_and_survives_a_snapshot() {
        let mut catalog = Catalog::default();
        for (op, nodes) in [(1, 0..5), (2, 2..5)] {
            let nodes = nodes.map(|node| Placement { node, incarnation: 1 }).collect();
            let change = Change::CreateCoordinators(CreateCoordinators { replicas: 3, nodes });
            let command = Command { format: 1, request_id: op, change: Some(change) };
            catalog.apply(Position { op: OpNumber(op), end_offset: Offset(op) }, command);
        }
        let groups = catalog.configurations();
        assert_eq!(groups.map(|(_, c)| c.nodes()[0].0).collect::<Vec<_>>(), [1, 2, 3, 4]);
        assert_eq!(Catalog::restore(&catalog.snapshot()).unwrap(), catalog);
    }
}
