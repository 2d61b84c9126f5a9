//! Which replicas are sound: neither wiped, damaged nor suspect. That decides whether a wipe or
//! damage is within the budget, and which nodes must suffice for writes to go on.

use std::collections::{BTreeMap, BTreeSet};

use stamplog_storage::{GroupId, JournalState};
use stamplog_vsr::{Configuration, NodeId};

use super::disks::journal;
use super::stage::Stage;

#[derive(Default)]
struct Replicas {
    /// All that some replica is in. Any of them may yet be needed.
    configurations: Vec<Configuration>,
    sound: BTreeSet<usize>,
}

/// A look at the synced journals. It errs on the side of unsound.
pub(super) struct Survey {
    pub(super) journals: Vec<Option<JournalState>>,
    groups: BTreeMap<GroupId, Replicas>,
}

impl Survey {
    pub(super) fn take(stage: &Stage) -> Self {
        let journals: Vec<_> = stage.disks.iter().map(journal).collect();
        let (mut groups, mut ledger) = (BTreeMap::new(), stage.ledger.borrow_mut());
        for (node, journal) in journals.iter().enumerate() {
            let Some(journal) = journal else { continue };
            let harm = &mut ledger.harm[node];
            harm.note_repairs(&stage.disks[node], journal, stage.sent());
            for (&group, record) in journal.groups.iter().filter(|(_, record)| !record.deleting) {
                let replicas: &mut Replicas = groups.entry(group).or_default();
                replicas.configurations.push(record.configuration.clone());
                let is_sound = record.state.suspicion.is_none()
                    && harm.unjudged_since.is_none()
                    && !harm.holes.contains_key(&group);
                replicas.sound.extend(is_sound.then_some(node));
            }
        }
        Self { journals, groups }
    }

    /// Whether the nodes that `counts` accepts have a quorum of sound replicas of `group`.
    pub(super) fn has_quorum(&self, group: GroupId, counts: impl Fn(usize) -> bool) -> bool {
        self.groups.get(&group).is_some_and(|replicas| {
            let is_sound = |node: &&NodeId| {
                let node = node.0 as usize;
                let own = self.journals[node].as_ref().and_then(|it| it.groups.get(&group));
                let stays = |it: &Configuration| {
                    own.is_some_and(|own| {
                        it.epoch() <= own.configuration.epoch()
                            || it.member(NodeId(node as u32)).is_none()
                            || it.keeps(&own.configuration, NodeId(node as u32))
                    })
                };
                counts(node)
                    && replicas.sound.contains(&node)
                    && replicas.configurations.iter().all(stays)
            };
            let mut sides =
                replicas.configurations.iter().flat_map(|it| [it.voters(), it.next_voters()]);
            sides.all(|side| 2 * side.iter().filter(is_sound).count() > side.len())
        })
    }

    /// Whether every group can spare `node`. So must a topic that no journal has heard of yet,
    /// wherever its replicas are, and it can spare only `spare` of them.
    pub(super) fn can_spare_node(&self, node: usize, spare: usize) -> bool {
        let unsound = |replicas: &Replicas| {
            (0..self.journals.len()).filter(|n| *n == node || !replicas.sound.contains(n)).count()
        };
        self.groups.get(&GroupId::METADATA).is_some_and(|replicas| unsound(replicas) <= spare)
            && self.groups.keys().all(|&group| self.has_quorum(group, |other| other != node))
    }

    /// Whether some other node would remember the cluster. Otherwise a wipe just founds a new one.
    pub(super) fn is_remembered_without(&self, node: usize) -> bool {
        let remembers = |other: usize| {
            self.journals[other].as_ref().is_some_and(|journal| !journal.groups.is_empty())
        };
        (0..self.journals.len()).any(|other| other != node && remembers(other))
    }
}
