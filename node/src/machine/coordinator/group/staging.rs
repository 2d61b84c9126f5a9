//! Positions that a group stores only if their transaction commits.
//!
//! Ownership is checked when they are staged. The transaction may commit after the partition has
//! moved on, so its next owner learns of it only once that is settled.

use std::collections::BTreeMap;

use stamplog_proto::peer::{CommitAction, StoredOffset, TransactionRef};
use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_vsr::planted::Bug;

use super::{Group, Membership, Owner, stored};
use crate::machine::coordinator::{Moment, Partition};

/// What a position counts for beside its metadata.
pub(in crate::machine::coordinator) const POSITION_BYTES: usize = 64;

/// By producer id and serial.
pub(in crate::machine::coordinator) type Staged =
    BTreeMap<(i64, u64), BTreeMap<Partition, StoredOffset>>;

impl Group {
    pub(crate) fn staging(&self) -> impl Iterator<Item = TransactionRef> {
        self.staged.keys().map(|&(producer_id, serial)| TransactionRef { producer_id, serial })
    }

    pub(crate) fn staged_in(&self, partition: Partition) -> impl Iterator<Item = &StoredOffset> {
        self.staged.values().filter_map(move |positions| positions.get(&partition))
    }

    pub(super) fn all_staged(&self) -> impl Iterator<Item = &StoredOffset> {
        self.staged.values().flat_map(BTreeMap::values)
    }

    pub(super) fn staged_bytes(&self) -> usize {
        self.all_staged().map(|position| POSITION_BYTES + position.metadata.len()).sum()
    }

    /// Whether the owner with this epoch must wait for an earlier one's transaction.
    pub(super) fn withholds(&self, partition: Partition, epoch: u64) -> bool {
        self.staged_in(partition).any(|staged| staged.epoch != epoch)
            && !Bug::AssignWhileStaged.is_planted()
    }

    /// The members that wait so.
    pub(crate) fn kept_waiting(&self) -> impl Iterator<Item = u64> {
        self.all_staged().filter_map(|staged| {
            let owner = self.owner((staged.topic_id, staged.partition))?;
            (owner.epoch != staged.epoch).then_some(owner.member)
        })
    }

    pub(in crate::machine::coordinator) fn stage(
        &mut self,
        member: u64,
        transaction: TransactionRef,
        commit: CommitAction,
        now: Moment,
    ) -> Result<(), Error> {
        let (key, mut positions) = ((transaction.producer_id, transaction.serial), Vec::new());
        for each in commit.partitions {
            let (partition, epoch) = ((each.topic_id, each.partition), each.epoch);
            let is_repeated = self.staged.get(&key).is_some_and(|it| it.contains_key(&partition));
            let Some(offset) = each.position.filter(|_| !is_repeated) else { continue };
            if self.owner(partition) != Some(Owner { member, epoch })
                && !Bug::UnfencedStaging.is_planted()
            {
                let why = format!("its consumer no longer owns partition {}", each.partition);
                return Err(Error::new(ErrorCode::Fenced, why));
            }
            let position = stored(partition, offset, now);
            positions
                .push((partition, StoredOffset { epoch, sequence: commit.sequence, ..position }));
        }
        self.staged.entry(key).or_default().extend(positions);
        Ok(())
    }

    pub(in crate::machine::coordinator) fn settle(
        &mut self,
        transaction: TransactionRef,
        commits: bool,
        now: Moment,
    ) {
        let waiting: Vec<_> = self.kept_waiting().collect();
        let staged = self.staged.remove(&(transaction.producer_id, transaction.serial));
        for (partition, staged) in staged.into_iter().flatten().filter(|_| commits) {
            let last = self.positions.get(&partition).filter(|last| last.epoch == staged.epoch);
            if last.is_none_or(|last| last.sequence <= staged.sequence) {
                self.store(partition, Some(StoredOffset { commit_time_ms: now.ms, ..staged }));
            }
        }
        if let Membership::Native(native) = &mut self.membership {
            waiting.into_iter().for_each(|member| native.notify(member, now.at));
        }
        self.finish_checkpoint();
    }
}
