//! The members of a group that speaks Stamplog's own protocol, and what each owns.
//!
//! A partition that must move is first revoked. Its heir gets it only once its owner has released
//! it or is gone, so it never has two owners, and the heir sees the owner's last commit.

use std::collections::{BTreeMap, BTreeSet};

use stamplog_proto::peer::StoredMember;

use super::Partition;
use super::assignor::assign;
use super::owners::{Owner, Owners, Topics};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Native {
    pub(super) members: BTreeMap<u64, StoredMember>,
    pub(super) owners: Owners,
    pub(super) revocations: BTreeMap<Partition, Revocation>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Revocation {
    /// May be the owner itself, if the member that it was revoked for has left.
    pub(super) heir: u64,
    pub(super) at: u64,
}

impl Native {
    pub(super) fn subscribes_to(&self, topic: &str) -> bool {
        let is_among = |topics: &[String]| topics.binary_search_by(|t| (**t).cmp(topic)).is_ok();
        self.members.values().any(|member| is_among(&member.topics))
    }

    /// Ends the ownerships that `ends` picks, without waiting for their release.
    pub(super) fn take_away(&mut self, at: u64, ends: impl Fn(Partition, Owner) -> bool) {
        for (partition, owner) in self.owners.extract_if(.., |p, owner| ends(*p, *owner)) {
            self.revocations.remove(&partition);
            self.members.entry(owner.member).and_modify(|member| member.version = at);
        }
    }

    /// Passes an owned partition to its heir. One that was not revoked stays, under a new epoch.
    pub(super) fn release(&mut self, partition: Partition, at: u64) {
        let owner = self.owners[&partition].member;
        let heir = self.revocations.remove(&partition).map_or(owner, |revocation| revocation.heir);
        self.notify(owner, at);
        self.grant(partition, heir, at);
    }

    /// Follows a change of the members or the topics. Releases then only carry this plan out.
    pub(super) fn rebalance(&mut self, topics: &Topics, idle: &BTreeSet<Partition>, at: u64) {
        let mut members: Vec<_> = self.members.values().collect();
        members.sort_by_key(|member| member.joined_at);
        let ids: Vec<_> = members.iter().map(|member| member.id).collect();
        let index: BTreeMap<_, _> = ids.iter().copied().zip(0..).collect();
        let subscription = |member: &&StoredMember| {
            member.topics.iter().filter_map(|name| Some(topics.get(name)?.id)).collect()
        };
        let subscriptions: Vec<_> = members.iter().map(subscription).collect();

        let kept = self.owners.iter().filter(|(p, _)| !self.revocations.contains_key(p));
        let kept: Vec<_> = kept.map(|(p, owner)| (*p, index[&owner.member])).collect();
        let all = topics.values().flat_map(|topic| (0..topic.partitions).map(|p| (topic.id, p)));
        // What can be given at once goes to those who have least.
        let unowned = all.filter(|it| !self.owners.contains_key(it) && !idle.contains(it));
        let free: Vec<_> = unowned.chain(self.revocations.keys().copied()).collect();

        for (partition, member) in assign(&subscriptions, &kept, &free) {
            let heir = ids[member];
            match (self.owners.get(&partition), self.revocations.get_mut(&partition)) {
                (None, _) => self.grant(partition, heir, at),
                (_, Some(revocation)) => revocation.heir = heir,
                (Some(owner), None) if owner.member != heir => {
                    self.notify(owner.member, at);
                    self.revocations.insert(partition, Revocation { heir, at });
                }
                _ => {}
            }
        }
    }

    fn grant(&mut self, partition: Partition, member: u64, at: u64) {
        self.owners.insert(partition, Owner { member, epoch: at });
        self.notify(member, at);
    }

    pub(super) fn notify_owners(&mut self, topic_id: u64, at: u64) {
        for (_, owner) in self.owners.range((topic_id, 0)..=(topic_id, u32::MAX)) {
            self.members.entry(owner.member).and_modify(|member| member.version = at);
        }
    }

    pub(super) fn notify(&mut self, member: u64, at: u64) {
        self.members.entry(member).and_modify(|member| member.version = at);
    }
}
