//! The nodes that have come and gone, and the configurations of the groups that have moved.
//!
//! This is the one order of each group's configurations. The epoch of each is the end offset of the
//! entry that made it. The members of the metadata group are the nodes of the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use stamplog_proto::peer::member_change::Change;
use stamplog_proto::peer::{
    self, Changed, Drain, GroupStep, MemberChange, Moved, Placement, StoredMembers, group_step,
};
use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_storage::{GroupId, Member};
use stamplog_vsr::{Configuration, Durability, Incarnation, MAX_MEMBERS, NodeId, Step};

use super::{Catalog, Outcome, coordinators, invalid};
use crate::cluster::{
    MAX_NODE_IDS, configuration_from_wire, configuration_to_wire, group_from_wire, group_to_wire,
    member_from_wire, member_to_wire,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Members {
    /// As each was last added or removed.
    pub(crate) nodes: BTreeMap<NodeId, Member>,
    pub(crate) draining: BTreeSet<NodeId>,
    /// The end offset of the entry that started the rebalance under way.
    pub(crate) rebalance: Option<u64>,
    /// The metadata and the coordinators, once they have changed. Topics keep their own.
    internal: BTreeMap<GroupId, Configuration>,
}

impl Catalog {
    pub(crate) fn members(&self) -> &Arc<Members> {
        &self.members
    }

    /// `None` for a group that does not exist, and for the metadata while it has only its founders.
    pub(crate) fn configuration(&self, group: GroupId) -> Option<Configuration> {
        if !group.is_internal() {
            let topic = self.by_id.get(&group.topic)?;
            let exists =
                group.partition < topic.partitions && topic.removed_at(group.partition).is_none();
            return exists.then(|| topic.configuration(group.partition));
        }
        let first = || self.coordinators()?.first_configuration(group);
        self.members.internal.get(&group).cloned().or_else(first)
    }

    /// The cluster's own groups are `persisted`.
    pub(crate) fn durability(&self, group: GroupId) -> Durability {
        self.by_id.get(&group.topic).map_or(Durability::Persisted, |topic| topic.durability)
    }

    /// Those of the coordinators, if there are any, and of all partitions.
    pub(crate) fn configurations(&self) -> impl Iterator<Item = (GroupId, Configuration)> {
        let groups = coordinators().chain(self.topics().flat_map(|topic| topic.groups()));
        groups.filter_map(|group| Some((group, self.configuration(group)?)))
    }

    /// Whether a replica has entered this configuration by an entry that a recovery has lost.
    pub(crate) fn has_lost(&self, group: GroupId, epoch: u64) -> bool {
        let known = self.configuration(group).map(|it| it.epoch());
        let known = known.or((group == GroupId::METADATA).then_some(0));
        epoch <= self.end_offset() && !self.has_applied(epoch) && known.is_some_and(|it| it < epoch)
    }

    /// A node may have been removed since a proposer named it. Others fill in as far as `replicas`
    /// need them. Nobody has vouched for their incarnations, so their replicas start as wiped ones.
    pub(super) fn without_gone(&self, nodes: &[Placement], replicas: u32) -> Vec<Placement> {
        let is_gone = |node| self.members.nodes.get(&NodeId(node)).is_some_and(|it| it.is_gone);
        let mut kept: Vec<_> = nodes.iter().copied().filter(|it| !is_gone(it.node)).collect();
        let missing = nodes.len().min(replicas as usize).saturating_sub(kept.len());
        let all =
            self.members.internal.get(&GroupId::METADATA).map_or(&[][..], Configuration::nodes);
        let others = all.iter().filter(|node| nodes.iter().all(|it| it.node != node.0));
        kept.extend(others.take(missing).map(|node| Placement { node: node.0, incarnation: 0 }));
        kept
    }

    pub(super) fn change_members(
        &mut self,
        MemberChange { metadata, change }: MemberChange,
    ) -> Outcome {
        let malformed = || invalid("the change of members is malformed");
        let told = metadata.as_ref().and_then(configuration_from_wire).ok_or_else(malformed)?;
        let metadata = match self.configuration(GroupId::METADATA) {
            Some(known) if !self.has_lost(GroupId::METADATA, told.epoch()) => known,
            _ if told.epoch() < self.end_offset() => told,
            _ => return Err(malformed()),
        };
        self.place(GroupId::METADATA, metadata.clone());
        let at = self.end_offset();
        match change.ok_or_else(malformed)? {
            Change::Add(node) => {
                self.add_node(&metadata, member_from_wire(&node).ok_or_else(malformed)?)?
            }
            Change::Drain(drain) => self.drain(&metadata, drain)?,
            Change::Remove(node) => {
                self.remove_node(&metadata, member_from_wire(&node).ok_or_else(malformed)?)?
            }
            Change::Rebalance(starts) => self.members_mut().rebalance = starts.then_some(at),
            Change::Rebalanced(began) => {
                _ = self.members_mut().rebalance.take_if(|it| *it == began)
            }
            Change::Steps(all) => all.steps.into_iter().for_each(|step| _ = self.take_step(step)),
        }
        Ok(Changed::default())
    }

    fn members_mut(&mut self) -> &mut Members {
        Arc::make_mut(&mut self.members)
    }

    fn add_node(&mut self, metadata: &Configuration, mut node: Member) -> Result<(), Error> {
        if metadata.member(node.node).is_some() {
            return Ok(());
        }
        let known = self.members.nodes.get(&node.node).map(|it| it.incarnation.next());
        let has_room = known.is_some() || self.members.nodes.len() + MAX_MEMBERS < MAX_NODE_IDS;
        let grown =
            metadata.after(Step::Observe(node.node), self.end_offset(), true, Incarnation(0));
        let grown = grown.filter(|_| has_room).ok_or_else(|| {
            let why = match has_room {
                true => format!("a cluster has at most {MAX_MEMBERS} nodes"),
                false => {
                    "the cluster has had too many different ids; take that of a decommissioned node"
                        .into()
                }
            };
            Error::new(ErrorCode::LimitExceeded, why)
        })?;
        node.incarnation = node.incarnation.max(known.unwrap_or_default());
        self.place(GroupId::METADATA, grown);
        self.members_mut().nodes.insert(node.node, node);
        Ok(())
    }

    /// Refuses what the controller could never finish.
    fn drain(
        &mut self,
        metadata: &Configuration,
        Drain { node, cancel }: Drain,
    ) -> Result<(), Error> {
        let node = NodeId(node);
        if metadata.member(node).is_none() {
            let is_done = !cancel && self.members.nodes.get(&node).is_some_and(|it| it.is_gone);
            return is_done
                .then_some(())
                .ok_or_else(|| invalid(format!("the cluster has no node {node}")));
        }
        if cancel {
            self.members_mut().draining.remove(&node);
            return Ok(());
        }
        let stays = |other: &&NodeId| **other != node && !self.members.draining.contains(other);
        let left = metadata.nodes().iter().filter(stays).count();
        if left == 0 {
            return Err(invalid(format!("node {node} is the last one; add another first")));
        }
        if let Some(topic) = self.topics().find(|topic| topic.replicas as usize > left) {
            let (name, replicas) = (&topic.name, topic.replicas);
            return Err(invalid(format!(
                "{name} has {replicas} replicas, and only {left} of the nodes would be left; add a \
                 node first, or run `stamplog topic alter {name} --replicas {left}`"
            )));
        }
        self.members_mut().draining.insert(node);
        Ok(())
    }

    fn remove_node(&mut self, metadata: &Configuration, node: Member) -> Result<(), Error> {
        let is_drained = self.members.draining.contains(&node.node)
            && self.configurations().all(|(_, group)| group.member(node.node).is_none());
        let shrunk =
            metadata.after(Step::Dismiss(node.node), self.end_offset(), true, node.incarnation);
        let shrunk = shrunk.filter(|_| is_drained);
        self.place(GroupId::METADATA, shrunk.ok_or_else(|| invalid("the node is not drained"))?);
        self.members_mut().draining.remove(&node.node);
        self.members_mut().nodes.insert(node.node, node);
        Ok(())
    }

    fn take_step(&mut self, GroupStep { group, epoch, step }: GroupStep) -> Option<()> {
        let group = group_from_wire(group?);
        let from = self.configuration(group)?;
        let (step, departed) = match step? {
            group_step::Step::Recall(lost) => {
                let lost =
                    configuration_from_wire(&lost).filter(|it| self.has_lost(group, it.epoch()))?;
                self.place(group, lost);
                return Some(());
            }
            group_step::Step::Begin(peer::BeginMove { leaving, joining }) => {
                let (leaving, joining) = (leaving.map(NodeId), joining.map(NodeId));
                let nodes = self.configuration(GroupId::METADATA)?;
                joining.is_none_or(|it| nodes.member(it).is_some()).then_some(())?;
                (Step::Begin { leaving, joining }, 0)
            }
            group_step::Step::Join(_) => (Step::Join, 0),
            group_step::Step::Finish(departed) => (Step::Finish, departed),
            group_step::Step::Abandon(departed) => (Step::Abandon, departed),
            group_step::Step::Prefer(node) => (Step::Prefer(NodeId(node)), 0),
        };
        (from.epoch() == epoch).then_some(())?;
        let next =
            from.after(step, self.end_offset(), group == GroupId::METADATA, Incarnation(departed))?;
        self.place(group, next);
        Some(())
    }

    /// The group exists.
    fn place(&mut self, group: GroupId, configuration: Configuration) {
        let Some(mut topic) = self.by_id.remove(&group.topic) else {
            if self.members.internal.get(&group) != Some(&configuration) {
                self.members_mut().internal.insert(group, configuration);
            }
            return;
        };
        // With no other holder, an entry's further steps copy the topic no more.
        self.by_name.remove(&topic.name);
        Arc::make_mut(&mut Arc::make_mut(&mut topic).moved).insert(group.partition, configuration);
        self.by_name.insert(topic.name.clone(), topic.clone());
        self.by_id.insert(group.topic, topic);
    }

    pub(super) fn store_members(&self) -> StoredMembers {
        let moved = |group, configuration: &Configuration| Moved {
            group: Some(group_to_wire(group)),
            configuration: Some(configuration_to_wire(configuration)),
        };
        let Members { nodes, draining, rebalance, internal } = &*self.members;
        let partitions = self.topics().flat_map(|topic| topic.moved_groups());
        let groups = internal.iter().map(|(group, it)| (*group, it)).chain(partitions);
        StoredMembers {
            nodes: nodes.values().map(member_to_wire).collect(),
            draining: draining.iter().map(|node| node.0).collect(),
            rebalance: rebalance.unwrap_or(0),
            moved: groups.map(|(group, it)| moved(group, it)).collect(),
        }
    }

    /// The topics and the coordinators have been restored.
    pub(super) fn restore_members(&mut self, stored: StoredMembers) -> Option<()> {
        let nodes = stored.nodes.iter().map(|it| member_from_wire(it).map(|it| (it.node, it)));
        *self.members_mut() = Members {
            nodes: nodes.collect::<Option<_>>()?,
            draining: stored.draining.into_iter().map(NodeId).collect(),
            rebalance: Some(stored.rebalance).filter(|&began| began > 0),
            internal: BTreeMap::new(),
        };
        for Moved { group, configuration } in stored.moved {
            let group = group_from_wire(group?);
            let topic = self.by_id.get(&group.topic);
            let exists = topic.is_some_and(|it| group.partition < it.partitions)
                || group == GroupId::METADATA
                || self.configuration(group).is_some();
            let configuration = configuration_from_wire(&configuration?).filter(|_| exists)?;
            self.place(group, configuration);
        }
        Some(())
    }
}
